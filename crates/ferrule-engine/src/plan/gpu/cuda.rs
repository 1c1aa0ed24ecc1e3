//! Chooses the toolkit and the architectures for a request.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::Env;
use ferrule_toolchain::arch::{self, Architectures};
use ferrule_toolchain::cuda::{Search, Toolkit};
use ferrule_toolchain::{Capability, Compiler, Version, gpus};

use crate::error::Error;
use crate::framework::{FRAMEWORK, triton};
use crate::observer::{Event, Observer};
use crate::request::host::Host;

const ARCH_VARIABLE: &str = FRAMEWORK.cuda_arch_variable;

/// The command that the user has put in place of the toolkit's nvcc.
pub(crate) fn nvcc_command(env: &Env) -> Result<Option<Vec<OsString>>, Error> {
    Ok(ferrule_toolchain::compilers::command_in(env, FRAMEWORK.nvcc_variable)?)
}

fn framework_version(host: &Host) -> Option<Version> {
    ferrule_toolchain::parse_version(host.framework.as_ref()?.cuda.as_ref()?)
}

pub(crate) fn toolkit_for(
    host: &Host,
    env: &Env,
    assigned: Option<&Path>,
    has_kernels: bool,
) -> Result<Toolkit, Error> {
    let needs_nvcc = has_kernels && nvcc_command(env)?.is_none();
    find_toolkit(host, env, assigned, needs_nvcc)
}

pub(crate) fn with_search<T>(
    host: &Host,
    env: &Env,
    assigned: Option<&Path>,
    needs_nvcc: bool,
    act: impl FnOnce(&Search) -> T,
) -> T {
    let (wheels, wanted) = (&host.package("nvidia"), framework_version(host));
    let (framework, nvcc_command) =
        (FRAMEWORK.name, &nvcc_command(env).ok().flatten().unwrap_or_default());
    act(&Search {
        env,
        assigned,
        wheels,
        framework,
        nvcc_command,
        python_prefix: &host.prefix,
        wanted,
        needs_nvcc,
    })
}

/// Checks that nvcc and the toolkit's headers are of one release. They can differ, as when pip
/// upgrades one wheel. Another major version is an error, and another minor one gives a warning.
pub(crate) fn check_nvcc(
    nvcc: &Compiler,
    toolkit: &Toolkit,
    host: &Host,
    env: &Env,
) -> Result<Option<String>, Error> {
    let own = nvcc.kind().version;
    let Some(headers) = toolkit.version.filter(|headers| own != (0, 0) && own != *headers) else {
        return Ok(None);
    };
    let problem = format!(
        "`{}` is CUDA {}.{}, but the headers in `{}` are CUDA {}.{}",
        nvcc.program().display(),
        own.0,
        own.1,
        toolkit.include.display(),
        headers.0,
        headers.1
    );
    let fix = with_search(host, env, None, true, |search| {
        Search { wanted: search.wanted.or(Some(headers)), ..*search }.how_to_install()
    });
    if own.0 != headers.0 {
        Err(Error::setup(problem, fix))
    } else {
        Ok(Some(format!("{problem}; if the build fails, {fix}")))
    }
}

fn find_toolkit(
    host: &Host,
    env: &Env,
    assigned: Option<&Path>,
    needs_nvcc: bool,
) -> Result<Toolkit, Error> {
    check_framework_has_cuda(host)?;
    Ok(with_search(host, env, assigned, needs_nvcc, |search| search.run())?)
}

pub(crate) fn toolkit_for_paths(
    host: &Host,
    env: &Env,
    assigned: Option<&Path>,
) -> Result<Toolkit, Error> {
    check_framework_has_cuda(host)?;
    Ok(with_search(host, env, assigned, false, |search| search.run_for_paths())?)
}

fn check_framework_has_cuda(host: &Host) -> Result<(), Error> {
    if host.framework.as_ref().is_some_and(|framework| framework.cuda.is_none()) {
        let name = FRAMEWORK.name;
        return Err(Error::setup(
            format!("this {name} was built without CUDA"),
            format!("install a CUDA build of {name}, or leave CUDA out of this extension"),
        ));
    }
    Ok(())
}

pub(crate) fn version_warning(host: &Host, toolkit: &Toolkit) -> Option<String> {
    let (found, wanted) =
        toolkit.version.zip(framework_version(host)).filter(|(found, wanted)| found != wanted)?;
    Some(format!(
        "using CUDA {}.{} from `{}`, while {} was built with CUDA {}.{}; this usually works",
        found.0,
        found.1,
        toolkit.home.display(),
        FRAMEWORK.name,
        wanted.0,
        wanted.1
    ))
}

/// The toolkit that the environment names, or else the one that a build would use.
pub fn cuda_home(host: &Host, env: &Env) -> Option<PathBuf> {
    framework_version(host)?;
    let named = env.path("CUDA_HOME").or_else(|| env.path("CUDA_PATH"));
    named.or_else(|| Some(find_toolkit(host, env, None, true).ok()?.home))
}

pub fn cuda_version(host: &Host, env: &Env) -> Option<Version> {
    find_toolkit(host, env, None, true)
        .or_else(|_| find_toolkit(host, env, None, false))
        .ok()?
        .version
}

/// The visible NVIDIA GPUs. The framework is asked first.
pub(crate) fn visible(env: &Env, observer: &mut dyn Observer) -> Vec<Capability> {
    observer.framework_gpus().unwrap_or_else(|| gpus::visible(env))
}

/// The architectures in the caller's `argument`, or else in the framework's variable.
pub(crate) fn named(argument: Option<&str>, env: &Env) -> Result<Architectures, Error> {
    if let Some(list) = argument {
        return Ok(Architectures::parse(list)?);
    }
    Architectures::parse(&env.get(ARCH_VARIABLE).unwrap_or_default().to_string_lossy())
        .map_err(|error| Error::Invalid(format!("{ARCH_VARIABLE}: {error}")))
}

#[derive(Default)]
pub(crate) struct ArchChoice {
    pub flags: Vec<OsString>,
    pub warning: Option<String>,
    /// The GPUs that nvcc will resolve `-arch=native` to.
    pub native_gpus: String,
}

pub(crate) fn choose_architectures(
    argument: Option<&str>,
    (nvcc_flags, from_variables): (&[OsString], &[OsString]),
    toolkit: Option<Version>,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<ArchChoice, Error> {
    let mut visible_gpus = || visible(env, observer);
    let is_native = |flag: &OsString| {
        flag == "native"
            || ["-arch=native", "--gpu-architecture=native"].iter().any(|it| flag == it)
    };
    let mut native_gpus = String::new();
    if nvcc_flags.iter().chain(from_variables).any(is_native) {
        native_gpus.extend(visible_gpus().iter().map(|(major, minor)| format!("{major}.{minor} ")));
    }
    if arch::is_set_by(nvcc_flags) && argument.is_some() {
        return Err(Error::Invalid(
            "the architectures are given twice: as an argument, and in the CUDA flags".into(),
        ));
    }
    if arch::is_set_by(nvcc_flags) || arch::is_set_by(from_variables) && argument.is_none() {
        return Ok(ArchChoice { flags: Vec::new(), warning: None, native_gpus });
    }
    let mut architectures = named(argument, env)?;
    if architectures.needs_gpus() {
        architectures.add_gpus(&visible_gpus(), toolkit);
    }
    let mut warning = None;
    if architectures.flags().is_empty() {
        architectures = Architectures::parse(arch::DEFAULT)?;
        warning = Some(format!(
            "no GPU is visible, so building for {}; set {ARCH_VARIABLE} to choose the architectures",
            arch::DEFAULT
        ));
    }
    Ok(ArchChoice { flags: architectures.flags(), warning, native_gpus })
}

/// The architecture flags that a build would add to `nvcc_flags`.
pub fn arch_flags(
    nvcc_flags: &[OsString],
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Vec<OsString>, Error> {
    let toolkit = find_toolkit(host, env, None, false).ok().and_then(|toolkit| toolkit.version);
    let choice = choose_architectures(None, (nvcc_flags, &[]), toolkit, env, observer)?;
    choice.warning.into_iter().for_each(|warning| observer.event(Event::Warning(warning)));
    Ok(choice.flags)
}

/// The folder with `cuda.h`: Triton's own copy, or else a toolkit's.
pub fn cuda_include_dir(host: &Host, env: &Env) -> Result<PathBuf, Error> {
    triton::bundled_cuda_headers(host)
        .map_or_else(|| Ok(toolkit_for(host, env, None, false)?.include), Ok)
}
