//! The flags for the links, and the run paths by which the product finds its libraries.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::{Platform, argv};
use ferrule_toolchain::cuda::{provides, with_versioned_libraries};
use ferrule_toolchain::response_files::Expansion;
use ferrule_toolchain::{Kind, cuda_driver, device_lto, library_folders, nvcc};

use crate::error::Error;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::recipe::{self, Recipe};
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::spec::{PackageCall, Product, Spec};

impl Recipe<'_> {
    /// The flags for the device link. `None` unless the device code is relocatable.
    pub fn device_link_flags(
        &self,
        architectures: &[OsString],
    ) -> Result<Option<Vec<OsString>>, Error> {
        let given = self.spec.package.as_ref().and_then(|call| call.device_link_flags.as_ref());
        let options = self.all_nvcc_options();
        let Some(Gpu::Cuda(toolkit)) =
            self.gpu.as_ref().filter(|_| given.is_some() || nvcc::is_relocatable(&options))
        else {
            return Ok(None);
        };
        let mut flags = nvcc::host_compiler_flags(self.env, &self.nvcc_options)?;
        flags.extend(
            [architectures, &nvcc::for_device_link(&self.nvcc_options), &self.nvcc_host_flags()]
                .concat(),
        );
        flags.extend(given.into_iter().flatten().filter(|flag| *flag != "-dlink").cloned());
        // The user's archives may hold device code too.
        let is_library = |flag: &OsString| {
            let is_named = argv::starts_with(flag, "-l") && !argv::starts_with(flag, "-l:");
            is_named
                || argv::starts_with(flag, "-L") && flag != "-L"
                || Path::new(flag).extension().is_some_and(|it| it == "a")
                    && !argv::starts_with(flag, "-")
        };
        flags.extend(
            recipe::expand(&self.spec.ldflags, &self.workdir, Expansion::All)?
                .into_iter()
                .filter(is_library),
        );
        flags.extend(self.needs.device_archives.iter().map(OsString::from));
        flags.extend(toolkit.library_folders().map(|folder| argv::joined("-L", folder)));
        Ok(Some(device_lto::for_link(flags)))
    }

    pub fn link_flags(&self, kind: Kind, has_device_link: bool) -> Result<Vec<OsString>, Error> {
        let own = recipe::expand(&self.spec.ldflags, &self.workdir, Expansion::All)?;
        let mut flags = argv::list(match (self.spec.product, kind.platform) {
            (Product::Executable, _) => &[],
            // Python's symbols are resolved only when the library is loaded.
            (_, Platform::MacOs) => &["-shared", "-undefined", "dynamic_lookup"],
            _ => &["-shared"],
        });
        flags.extend(own.iter().map(|flag| self.with_real_origin(flag)));
        if has_device_link {
            flags.extend(
                self.needs.device_archives.iter().map(OsString::from).chain(["-lcudadevrt".into()]),
            );
        }
        flags.extend_from_slice(&self.needs.link_flags);
        if kind.platform == Platform::Windows {
            flags.extend(self.python_library(kind));
            return Ok(flags);
        }
        let mut vendors = self.needs.shared_folders.clone();
        let mut run_path = vendors.clone();
        // The framework has already loaded the GPU runtime. A run path to it would tie the library
        // to this machine.
        let has_runtime =
            self.spec.uses(Dependency::Framework) && self.spec.product != Product::Executable;
        let folders = match &self.gpu {
            Some(Gpu::Cuda(toolkit)) => toolkit.library_folders().collect(),
            Some(Gpu::Rocm(rocm)) => vec![rocm.lib.clone()],
            None => Vec::new(),
        };
        for folder in folders {
            let is_used = |flag: &OsString| flag != "-lcudart" && provides(&folder, flag);
            let is_runtime =
                ["-lcudart", "-lamdhip64"].iter().any(|it| provides(&folder, &it.into()));
            run_path.extend(
                (is_runtime && !has_runtime || own.iter().any(is_used)).then(|| folder.clone()),
            );
            vendors.push(folder);
        }
        if flags.iter().any(cuda_driver::is_named_by) {
            self.add_driver(&mut flags, &mut vendors, &mut run_path);
        }
        let package = self.spec.package.as_ref();
        let bundled = package.iter().flat_map(|call| &call.bundle);
        run_path.extend(bundled.filter_map(|file| Some(self.env.absolute(file).parent()?.into())));
        let installed = |folder: PathBuf| {
            package.and_then(|it| it.installed_run_path(&folder, self)).unwrap_or(folder.into())
        };
        let mut seen = HashSet::new();
        let run_path: Vec<_> =
            run_path.into_iter().map(installed).filter(|it| seen.insert(it.clone())).collect();
        flags.extend(run_path.iter().flat_map(|folder| run_path_flags(folder.as_ref())));
        if kind.platform == Platform::Linux
            && run_path.iter().any(|it| it.to_string_lossy().ends_with(".libs"))
        {
            // Use DT_RPATH, since DT_RUNPATH does not apply to the bundled libraries' own
            // dependencies.
            flags.push("-Wl,--disable-new-dtags".into());
        }
        Ok(with_versioned_libraries(flags, &vendors, &self.workdir))
    }

    /// Adds the folders for the CUDA driver's library. The link prefers the stub, which is the same
    /// on every machine. The run path names only the real driver, since the stub must not be
    /// loaded.
    fn add_driver(
        &self,
        flags: &mut Vec<OsString>,
        vendors: &mut Vec<PathBuf>,
        run_path: &mut Vec<PathBuf>,
    ) {
        let toolkit = self.gpu.as_ref().and_then(Gpu::cuda).map(|toolkit| toolkit.lib.clone());

        let named = library_folders(flags)
            .into_iter()
            .filter(|_| self.spec.conventions.names_driver_folder)
            .map(|it| self.workdir.join(it));
        let found = cuda_driver::find_first_in(&named.collect::<Vec<_>>(), self.env);
        let in_conda =
            || cuda_driver::stubs_in_conda(self.env, &self.host.prefix).filter(|_| found.is_none());
        let stubs = toolkit.and_then(|lib| cuda_driver::stubs_in(&lib)).or_else(in_conda);
        let folder = stubs.or_else(|| found.as_ref().map(|it| it.folder.clone()));
        flags.extend(folder.as_ref().map(|it| argv::joined("-L", it)));
        vendors.extend(folder);
        run_path
            .extend(found.filter(|it| !it.is_known_to_loader && !it.is_stub()).map(|it| it.folder));
    }

    /// The flags to link Python's library. Windows needs them, since a library there names the DLL
    /// that each symbol comes from.
    fn python_library(&self, kind: Kind) -> Vec<OsString> {
        let Some(home) =
            self.host.windows_home.as_ref().filter(|_| self.spec.product != Product::Executable)
        else {
            return Vec::new();
        };
        let folder = if kind.features().links_to_dlls { home.clone() } else { home.join("libs") };
        vec![argv::joined("-L", folder), format!("-lpython{}", self.host.python_tag).into()]
    }

    /// Replaces `$ORIGIN` in `flag` with the build folder, if there is one. The caller means that
    /// folder, but the library is loaded from the store.
    fn with_real_origin(&self, flag: &OsString) -> OsString {
        match flag.to_str().zip(self.workdir.to_str()).filter(|_| self.spec.build_folder.is_some())
        {
            Some((flag, folder)) => flag
                .replace("$$", "$")
                .replace("${ORIGIN}", folder)
                .replace("$ORIGIN", folder)
                .into(),
            None => flag.clone(),
        }
    }
}

fn run_path_flags(folder: &Path) -> Vec<OsString> {
    // `-Wl,` would split the path at any comma.
    if folder.as_os_str().as_encoded_bytes().contains(&b',') {
        return vec!["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), folder.into()];
    }
    vec![argv::joined("-Wl,-rpath,", folder)]
}

impl PackageCall {
    /// The relative run path by which the installed extension finds the libraries in `folder`.
    /// `None` if it uses the folder's own path.
    fn installed_run_path(&self, folder: &Path, recipe: &Recipe) -> Option<OsString> {
        if self.is_in_place {
            return None;
        }
        let origin =
            if recipe.host.platform == Platform::MacOs { "@loader_path" } else { "$ORIGIN" };
        let relative = match in_site_packages(folder, recipe.host) {
            Some(inside) => {
                Path::new(&"../".repeat(recipe.spec.name.matches('.').count())).join(inside)
            }
            None if self.ships_from(folder, recipe) => bundle_folder(recipe.spec).into(),
            None => return None,
        };
        Some(Path::new(origin).join(relative).into())
    }

    /// Whether the libraries in `folder` must be shipped in the wheel. Those in the project's
    /// folder must, since pip deletes that folder.
    pub(crate) fn ships_from(&self, folder: &Path, recipe: &Recipe) -> bool {
        let is_named = |file: &PathBuf| recipe.env.absolute(file).parent() == Some(folder);
        in_site_packages(folder, recipe.host).is_none()
            && (folder.starts_with(&recipe.workdir) || self.bundle.iter().any(is_named))
    }
}

fn in_site_packages<'a>(folder: &'a Path, host: &Host) -> Option<&'a Path> {
    let is_site =
        |entry: &&PathBuf| entry.ends_with("site-packages") || entry.ends_with("dist-packages");
    host.import_path.iter().filter(is_site).find_map(|entry| folder.strip_prefix(entry).ok())
}

/// The folder beside the extension that holds the libraries which it ships.
pub(crate) fn bundle_folder(spec: &Spec) -> String {
    format!("{}.libs", spec.name.rsplit('.').next().unwrap_or_default())
}
