//! Describes a request without reference to a compiler or toolkit, and makes the portable manifest
//! of its result.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{
    Digest, Fact, Inputs, Key, KeyBuilder, Location, PortableManifest, Root, Roots, State, Store,
    os,
};
use ferrule_sys::{Env, Platform, argv};
use ferrule_toolchain::response_files::{self, Expansion};
use ferrule_toolchain::{SYSTEM_FOLDERS, key_options, standard};

use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::plan::gpu::targets::RUN_GPUS;
use crate::plan::gpu::toolkit;
use crate::plan::steps::Plan;
use crate::request::host::{Framework, Host};
use crate::request::policy::STRICT;
use crate::request::spec::{Source, Spec};

pub(crate) struct Portable {
    /// The request's key. It leaves out the GPU architectures, since one result may serve several.
    pub request: KeyBuilder,
    /// The request's roots, whose anchors are the folders that the caller named.
    pub roots: Roots,
}

impl Portable {
    pub fn of(spec: &Spec, host: &Host, env: &Env) -> Result<Self, Error> {
        let workdir = spec.workdir(env);
        let mut deps: Vec<_> = spec.deps.iter().map(|it| it.name().to_string()).collect();
        deps.sort();
        deps.dedup();
        deps.extend(spec.libraries.iter().map(|library| library.portable_name()));
        let framework = host.framework.iter().map(|framework| {
            let gpu = framework.cuda.as_ref().or(framework.hip.as_ref()).map_or("no GPU", |it| it);
            format!("{} ({gpu}, C++11 ABI {})", framework.version, u8::from(framework.cxx11_abi))
        });
        let libc = host.glibc.as_ref().map_or("", |_| " glibc");
        // Released bundles have these strings in their keys, so they must not change.
        let system = match host.platform {
            Platform::Linux => "Linux",
            Platform::MacOs => "MacOs",
            Platform::Windows => "Windows",
        };
        let has_old_standard = || {
            let least = host.framework.as_ref().and_then(Framework::least_standard);
            least.is_some_and(|it| {
                standard::is_older(&spec.cflags, it) || standard::is_older(&spec.cuda_flags, it)
            })
        };
        let mut key = Key::builder("portable")
            .text("product", spec.product_name(host.platform))
            .text("interface", spec.conventions.name)
            .text("system", format!("{} {system}{libc}", std::env::consts::ARCH))
            .text("Python", &host.python_tag)
            .texts(FRAMEWORK.name, framework)
            .texts("dependency", deps)
            // A result with fewer targets than its flags name must not pass for the whole one.
            .texts("only for", env.get(RUN_GPUS).filter(|_| toolkit::has_kernels(spec)))
            // Nor must one with a raised standard pass for the framework's own.
            .texts("variable", (env.is_on(STRICT) && has_old_standard()).then_some(STRICT));

        let mut files = Vec::new();
        for source in &spec.sources {
            match source {
                Source::File(path) => files.push(env.absolute(path)),
                Source::Text { name, text } => {
                    key = key.text("inline", name).digest("text", Digest::of(text))
                }
            }
        }
        let folders = spec.libraries.iter().filter_map(|library| library.folder.as_deref());
        let folders = spec.include_dirs.iter().map(PathBuf::as_path).chain(folders);
        let mut flags: Vec<_> = folders.map(|it| argv::joined("-I", env.absolute(it))).collect();
        let common = spec.assigned.common_gpu_flags.clone().unwrap_or_default();
        for own in [&spec.cflags, &common, &spec.cuda_flags, &spec.ldflags] {
            flags.extend(response_files::expand(own, &workdir, Expansion::All)?);
            flags.push(OsString::new());
        }
        // `$ORIGIN` is replaced with the build folder, if there is one, so that folder is then in
        // the key.
        let has_origin = flags.iter().any(|flag| flag.as_encoded_bytes().contains_str("ORIGIN"));
        key =
            key.texts("word", spec.build_folder.as_ref().filter(|_| has_origin).map(|_| &workdir));
        let (request, roots) = key_options(key, flags, &files, &workdir, env);
        Ok(Self { request, roots })
    }

    /// Makes the portable manifest from the `inputs` of the plan's steps. Returns `None` if some of
    /// their facts are no longer in the store.
    pub fn manifest(
        self,
        plan: &Plan,
        inputs: &[Inputs],
        host: &Host,
        store: &Store,
    ) -> Option<PortableManifest> {
        let roots = plan.roots();
        let place = |step: usize, root| match root {
            Root::Anchor(_) => self.place_of(&roots[step].resolve(root, "".as_ref()), plan),
            Root::Absolute | Root::Workdir => Some(Location { root, path: PathBuf::new() }),
            Root::Programs | Root::Compiler => None,
        };
        let compilers = plan.compiles.iter().map(|it| it.compilation.compiler().program());
        let mut compilers: Vec<_> = compilers.chain([plan.link.compiler().program()]).collect();
        compilers.dedup();
        let homes = compilers.into_iter().filter_map(|program| {
            Some(os::canonical(program).ok()?.ancestors().nth(2)?.to_path_buf())
        });
        let toolchain: Vec<_> = homes
            .flat_map(|home| ["include", "lib", "lib64", "libexec", "bin"].map(|it| home.join(it)))
            .chain(SYSTEM_FOLDERS.iter().map(PathBuf::from))
            .chain(plan.toolkit_folders.iter().chain(&host.include_dirs).cloned())
            .collect();
        let is_own = |fact: &Fact| match fact.location.root {
            Root::Absolute => {
                matches!(fact.state, State::Content(_))
                    && !toolchain.iter().any(|folder| fact.location.path.starts_with(folder))
            }
            _ => true,
        };

        let (compiled, linked) = inputs.split_at(plan.compiles.len());
        let mut facts = store.facts_of(compiled, place)?;
        facts.retain(|fact| match fact.state {
            State::Program(_) | State::Listing(_) => false,
            // Pin a folder's path only if the code itself holds it. A stale path in debugging
            // information is acceptable.
            State::At(_) => plan.compiles.iter().any(|it| it.compilation.names_own_path()),
            _ => true,
        });
        // Leave out shared libraries. They are bound at load time, and may differ from those that
        // the extension was linked with.
        let is_inside = |fact: &Fact| {
            let name = fact.location.path.file_name().unwrap_or_default().as_encoded_bytes();
            matches!(fact.state, State::Content(_)) && !name.contains_str(".so")
        };
        let of_links = store.facts_of(linked, |step, root| place(compiled.len() + step, root))?;
        facts.extend(of_links.into_iter().filter(is_inside));
        facts.retain(is_own);
        let architectures = code_names(&plan.architectures);
        Some(PortableManifest {
            request: self.request,
            inputs: Inputs::inline(facts),
            architectures,
        })
    }

    /// Maps one of a step's folders to a location among the caller's folders. Returns `None` for a
    /// folder of the toolchain.
    fn place_of(&self, folder: &Path, plan: &Plan) -> Option<Location> {
        if plan.toolkit_folders.iter().any(|it| folder.starts_with(it))
            || folder.starts_with("/usr/include")
        {
            return None;
        }
        let named = self.roots.anchors.iter().position(|anchor| anchor == folder);
        let around = || {
            let anchors = self.roots.anchors.iter().zip(0..);
            let mut places = anchors.filter_map(|(anchor, index)| {
                Some(Location::anchor(index).join(folder.strip_prefix(anchor).ok()?))
            });
            places.next().filter(|_| plan.library_folders.iter().any(|it| it == folder))
        };
        let workdir = (folder == self.roots.workdir).then(Location::workdir);
        named.map(|index| Location::anchor(index as u32)).or(workdir).or_else(around)
    }
}

/// The architectures that `flags` ask for, such as `sm_90a`, `compute_80` and `gfx942`.
pub(crate) fn code_names(flags: &[OsString]) -> Vec<String> {
    let flags = flags.iter().filter_map(|flag| flag.to_str());
    let chosen = flags.filter(|it| it.starts_with("-gencode") || it.starts_with("--offload-arch"));
    chosen.filter_map(|flag| Some(flag.rsplit_once('=')?.1.into())).collect()
}
