//! Finds ROCm, its compiler and AMD's GPUs without starting a process.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_cache::os;
use ferrule_sys::{Env, Error, argv, find_program};

use crate::discover::compilers::{self, Candidate};
use crate::discover::folders::newest_first;
use crate::version::number_after;

const HEADER: &str = "include/hip/hip_runtime.h";
const HOW_TO_INSTALL: &str =
    "install ROCm (`apt install hipcc` on Debian or Ubuntu), or set ROCM_HOME";

#[derive(Clone, Debug)]
pub struct Rocm {
    pub home: PathBuf,
    pub lib: PathBuf,
    /// Such as `6.3.42134`.
    pub version: Option<String>,
}

impl Rocm {
    /// Finds ROCm. `wheels` are the folders of AMD's Python packages. If the user named a home that
    /// is unusable, that is an error, with no fallback.
    pub fn find(env: &Env, assigned: Option<&Path>, wheels: &[PathBuf]) -> Result<Self, Error> {
        let named =
            ["ROCM_HOME", "ROCM_PATH"].into_iter().find_map(|name| Some((name, env.path(name)?)));
        if let Some((variable, home)) =
            assigned.map(|home| ("ROCM_HOME", env.absolute(home))).or(named)
        {
            let problem = format!("{variable} is `{}`, which has no {HEADER}", home.display());
            return Self::at(&home)
                .ok_or_else(|| Error::setup(problem, format!("correct {variable}, or unset it")));
        }
        let hipcc =
            find_program(&env.programs(), "hipcc".as_ref()).and_then(|it| os::canonical(&it).ok());
        // Older releases keep hipcc in `hip/bin`.
        let around_hipcc = hipcc.iter().flat_map(|hipcc| hipcc.ancestors().skip(2).take(2));
        let around_hipcc = around_hipcc.filter(|home| !home.ends_with("hip")).map(PathBuf::from);
        let mut homes = wheels
            .iter()
            .cloned()
            .chain(around_hipcc)
            .chain(env.path("CONDA_PREFIX"))
            .chain(["/opt/rocm".into()]);
        homes
            .find_map(|home| Self::at(&home))
            .ok_or_else(|| Error::setup("ROCm was not found", HOW_TO_INSTALL))
    }

    fn at(home: &Path) -> Option<Self> {
        home.join(HEADER).is_file().then_some(())?;
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let libs = ["lib", "lib64", &multiarch].map(|name| home.join(name));
        let has_runtime = |lib: &&PathBuf| !newest_first(lib, "libamdhip64").is_empty();
        let text = fs_err::read(home.join("include/hip/hip_version.h")).unwrap_or_default();
        let number = |part: &str| {
            number_after(&text, &format!("#define HIP_VERSION_{part} ")).map(|it| it.to_string())
        };
        let version =
            ["MAJOR", "MINOR", "PATCH"].map(number).into_iter().collect::<Option<Vec<_>>>();
        let lib = libs.iter().find(has_runtime).unwrap_or(&libs[0]).clone();
        Some(Self { home: home.into(), lib, version: version.map(|parts| parts.join(".")) })
    }

    /// The header folders. Newer releases keep rocThrust, hipCUB and libhipcxx in a separate one.
    pub fn include_folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let include = self.home.join("include");
        let more = Some(include.join("hipccl")).filter(|folder| folder.is_dir());
        std::iter::once(include).chain(more)
    }

    /// hipcc, or else a clang with the flags that point it to this ROCm.
    pub fn compiler(&self, env: &Env) -> Result<(Candidate, Vec<OsString>), Error> {
        let found =
            |program: PathBuf| Candidate { words: vec![program.into()], ..Candidate::default() };
        if let Some(hipcc) = find_program(&[self.home.join("bin")], "hipcc".as_ref()) {
            return Ok((found(hipcc), Vec::new()));
        }
        let own = ["llvm/bin", "lib/llvm/bin", "bin"].map(|folder| self.home.join(folder));
        let folders: Vec<_> = env.path("HIP_CLANG_PATH").into_iter().chain(own).collect();
        let on_path = || Some(compilers::versions_on_path(env, "clang++").into_iter().next()?.1);
        let clang =
            find_program(&folders, "clang++".as_ref()).or_else(on_path).ok_or_else(|| {
                Error::setup(
                    format!(
                        "the ROCm in `{}` has no hipcc, and there is no clang++ on PATH",
                        self.home.display()
                    ),
                    "install hipcc or clang, or set HIP_CLANG_PATH to clang's folder",
                )
            })?;
        let mut flags = vec![argv::joined("--rocm-path=", &self.home)];
        flags.extend(self.version.as_ref().map(|version| argv::joined("--hip-version=", version)));
        let bitcode = ["amdgcn/bitcode", "lib/amdgcn/bitcode", "lib/llvm/amdgcn/bitcode"];
        let bitcode =
            bitcode.iter().map(|folder| self.home.join(folder)).find(|folder| folder.is_dir());
        flags.extend(bitcode.map(|folder| argv::joined("--rocm-device-lib-path=", folder)));
        // `-O3` is hipcc's default. Device code that is not optimised is far slower.
        flags.push("-O3".into());
        Ok((found(clang), flags))
    }
}

/// The architectures of the GPUs that ROCm's runtime would show, read from the kernel's list of
/// compute devices.
pub fn visible_gpus(env: &Env) -> BTreeSet<String> {
    let nodes = newest_first("/sys/class/kfd/kfd/topology/nodes".as_ref(), "");
    let described =
        nodes.iter().rev().filter_map(|node| fs_err::read(node.join("properties")).ok());
    let mut gpus: Vec<_> = described.filter_map(|it| architecture_in(&it)).collect();
    // Apply ROCR's list first, since HIP's indices refer to the GPUs that ROCR leaves visible.
    let hips = env.raw("HIP_VISIBLE_DEVICES").or(env.raw("CUDA_VISIBLE_DEVICES"));
    for list in
        [env.raw("ROCR_VISIBLE_DEVICES"), hips].into_iter().flatten().map(|it| it.to_string_lossy())
    {
        // Ignore a list with a GPU's UUID in it, which could mean any of the GPUs.
        if !list.contains("GPU-") {
            gpus = list
                .split(',')
                .map_while(|index| gpus.get(index.trim().parse::<usize>().ok()?).cloned())
                .collect();
        }
    }
    let version = env.get("HSA_OVERRIDE_GFX_VERSION").unwrap_or_default().to_string_lossy();
    let parts: Option<Vec<_>> = version.split('.').map(|part| part.trim().parse().ok()).collect();
    if let Some(&[major, minor, step]) = parts.as_deref() {
        gpus.fill(architecture(major, minor, step));
    }
    gpus.into_iter().collect()
}

fn architecture_in(properties: &[u8]) -> Option<String> {
    // A CPU's node has the version 0.
    let number = ferrule_sys::figure(properties, "gfx_target_version ").filter(|it| *it > 0)?;
    Some(architecture(number / 10_000, number / 100 % 100, number % 100))
}

fn architecture(major: u64, minor: u64, step: u64) -> String {
    format!("gfx{major}{minor:x}{step:x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_are_read_from_the_kernel() {
        let name =
            |number| architecture_in(format!("a 1\ngfx_target_version {number}\n").as_bytes());
        assert_eq!(
            [0, 90010, 110001].map(name),
            [None, Some("gfx90a".into()), Some("gfx1101".into())]
        );
    }
}
