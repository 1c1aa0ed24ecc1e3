//! Finds where a library among the dependencies is installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::{Env, argv};
use ferrule_toolchain::newest_first;

use crate::error::Error;
use crate::plan::gpu::toolkit::Gpu;
use crate::request::host::Host;
use crate::request::library::Library;

/// Where projects keep the libraries that they vendor.
const VENDOR_FOLDERS: &[&str] = &["third_party", "3rdparty", "thirdparty", "external", "csrc"];

/// A library as it is installed.
#[derive(Debug, Default)]
pub(crate) struct Located {
    pub home: PathBuf,
    pub includes: Vec<PathBuf>,
    /// Where its shared libraries are, if it is linked through them.
    pub shared_folder: Option<PathBuf>,
    pub link_flags: Vec<OsString>,
    /// Archives for the link of relocatable device code.
    pub device_archives: Vec<PathBuf>,
    /// The `-DHAVE_NAME=1` flag, which tells the code that an optional library was found.
    pub presence_macro: Option<OsString>,
}

impl Library {
    /// Finds the library. Returns `None` if it is optional and absent. If one of its variables is
    /// set, that folder is the only one tried, and it is an error if the library is not there.
    pub(crate) fn locate(
        &self,
        host: &Host,
        env: &Env,
        gpu: Option<&Gpu>,
    ) -> Result<Option<Located>, Error> {
        let variables = self.known().map_or(&[][..], |known| known.variables);
        if let Some((variable, home)) =
            variables.iter().find_map(|name| Some((name, env.path(name)?)))
        {
            return self.at(&home).map(Some).map_err(|lack| {
                let problem = format!("{variable} is `{}`, which has no {lack}", home.display());
                Error::setup(problem, format!("correct {variable}, or unset it"))
            });
        }
        let mut passed_over = String::new();
        for home in self.homes(host, env, gpu) {
            match self.at(&home) {
                Ok(located) => return Ok(Some(located)),
                Err(lack)
                    if Some(&home) == self.folder.as_ref().map(|it| env.absolute(it)).as_ref()
                        || lack.starts_with("lib") =>
                {
                    passed_over += &format!("; `{}` has no {lack}", home.display());
                }
                Err(_) => {}
            }
        }
        if self.is_optional {
            return Ok(None);
        }
        Err(Error::setup(format!("{} was not found{passed_over}", self.name), self.how_to_get(gpu)))
    }

    fn homes(&self, host: &Host, env: &Env, gpu: Option<&Gpu>) -> Vec<PathBuf> {
        let mut homes = Vec::from_iter(self.folder.as_ref().map(|folder| env.absolute(folder)));
        let Some(known) = self.known() else { return homes };
        homes.extend(VENDOR_FOLDERS.iter().map(|folder| env.absolute(folder).join(known.name)));
        homes.extend(host.package(known.wheel.0).iter().map(|folder| folder.join(known.wheel.1)));
        homes.extend(gpu.map(|gpu| gpu.home().into()).into_iter().chain(env.path("CONDA_PREFIX")));
        homes.extend(["/usr/local", "/usr"].map(PathBuf::from));
        homes
    }

    fn how_to_get(&self, gpu: Option<&Gpu>) -> String {
        let Some(known) = self.known() else {
            return "build it first: its folder needs `lib` or `lib64`, with the library in it"
                .into();
        };
        let variable = known.variables[0];
        let major =
            gpu.and_then(Gpu::cuda).and_then(|toolkit| toolkit.version).map_or(12, |it| it.0);
        match (&self.folder, self.is_static && !known.archives.is_empty()) {
            (Some(_), _) => format!(
                "fetch and build the vendored copy (`git submodule update --init`), or set {variable}"
            ),
            (None, true) => {
                format!("wheels have no static library: set {variable} to a copy that has one")
            }
            (None, false) => {
                format!(
                    "run `{}`, or set {variable}",
                    known.how_to_install.replace("MAJOR", &major.to_string())
                )
            }
        }
    }

    /// The library as installed in `home`. The error names the file that the folder lacks.
    fn at(&self, home: &Path) -> Result<Located, String> {
        let header = self.known().map(|known| known.header);
        // Look under `build` too, where a source tree keeps what it has built.
        let bases = ["", "build", "build/src"]
            .map(|base| home.join(base).components().collect::<PathBuf>());
        let has_header =
            |base: &&PathBuf| base.join("include").join(header.unwrap_or_default()).exists();
        let include_base = bases.iter().find(has_header);
        if let (Some(header), None) = (header, include_base) {
            return Err(format!("include/{header}"));
        }
        let more = self.known().map_or(&[][..], |known| known.more_includes);
        let includes = include_base
            .into_iter()
            .flat_map(|base| ["include"].iter().chain(more).map(|it| base.join(it)));
        let mut located = Located {
            home: home.into(),
            includes: includes.filter(|folder| folder.is_dir()).collect(),
            presence_macro: self.is_optional.then(|| {
                let name = self
                    .name
                    .to_ascii_uppercase()
                    .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
                format!("-DHAVE_{name}=1").into()
            }),
            ..Located::default()
        };
        let own = [self.name.as_str()];
        let names = self
            .known()
            .map_or(&own[..], |it| if self.is_static { it.archives } else { it.shared });
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let inner = ["lib64", "lib", &multiarch, "lib/x64", ""];
        let folders: Vec<PathBuf> = bases
            .iter()
            .flat_map(|base| inner.map(|it| base.join(it).components().collect()))
            .collect();
        names.iter().try_for_each(|name| self.add_link(name, &folders, &mut located))?;
        Ok(located)
    }

    fn add_link(
        &self,
        name: &str,
        folders: &[PathBuf],
        located: &mut Located,
    ) -> Result<(), String> {
        let file = format!("lib{name}.{}", if self.is_static { "a" } else { "so" });
        let has_it = |folder: &&PathBuf| {
            let others = [format!("{name}.lib"), format!("lib{name}.dylib")];
            !newest_first(folder, &file).is_empty()
                || !self.is_static && others.iter().any(|it| folder.join(it).exists())
        };
        let folder = folders.iter().find(has_it).ok_or(file.clone())?;
        if self.is_static {
            located.link_flags.push(folder.join(&file).into());
            located
                .link_flags
                .extend(self.is_hidden.then(|| argv::joined("-Wl,--exclude-libs=", &file)));
            located.device_archives.push(folder.join(&file));
        } else {
            located.link_flags.extend([argv::joined("-L", folder), argv::joined("-l", name)]);
            located.shared_folder = Some(folder.clone());
            // NVSHMEM's device code is always in an archive, even when its host library is shared.
            let device = folder.join(format!("lib{}_device.a", self.name));
            located.device_archives.extend(device.exists().then_some(device));
        }
        Ok(())
    }
}
