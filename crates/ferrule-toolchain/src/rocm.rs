//! Finds ROCm, its compiler and AMD's GPUs without starting a process.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{find_program, os};

use crate::discover::{self, Candidate};
use crate::{Env, Error, nvcc, words};

const HEADER: &str = "include/hip/hip_runtime.h";
/// Every release since ROCm 5 can compile for it.
pub const DEFAULT_ARCHITECTURE: &str = "gfx90a";
pub const HOW_TO_INSTALL: &str =
    "install ROCm (`apt install hipcc` on Debian or Ubuntu), or set ROCM_HOME";

#[derive(Clone, Debug)]
pub struct Rocm {
    pub home: PathBuf,
    pub lib: PathBuf,
    /// Such as `6.3.42134`.
    pub version: Option<String>,
}

impl Rocm {
    /// `wheels` are the folders of AMD's Python packages. A home that the user named is used or refused.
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
        let has_runtime =
            |lib: &&PathBuf| !crate::cuda::newest_first(lib, "libamdhip64").is_empty();
        let text = fs_err::read(home.join("include/hip/hip_version.h")).unwrap_or_default();
        let number = |part: &str| {
            let (_, rest) = text.split_once_str(&format!("#define HIP_VERSION_{part} "))?;
            rest.lines()
                .next()?
                .trim_ascii()
                .to_str()
                .ok()?
                .parse::<u32>()
                .ok()
                .map(|it| it.to_string())
        };
        let version =
            ["MAJOR", "MINOR", "PATCH"].map(number).into_iter().collect::<Option<Vec<_>>>();
        let lib = libs.iter().find(has_runtime).unwrap_or(&libs[0]).clone();
        Some(Self { home: home.into(), lib, version: version.map(|parts| parts.join(".")) })
    }

    /// Newer releases keep rocThrust, hipCUB and libhipcxx in a folder of their own.
    pub fn include_folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let include = self.home.join("include");
        let more = Some(include.join("hipccl")).filter(|folder| folder.is_dir());
        std::iter::once(include).chain(more)
    }

    /// hipcc, or else a clang with the flags that show it this ROCm.
    pub fn compiler(&self, env: &Env) -> Result<(Candidate, Vec<OsString>), Error> {
        let found =
            |program: PathBuf| Candidate { words: vec![program.into()], ..Candidate::default() };
        if let Some(hipcc) = find_program(&[self.home.join("bin")], "hipcc".as_ref()) {
            return Ok((found(hipcc), Vec::new()));
        }
        let own = ["llvm/bin", "lib/llvm/bin", "bin"].map(|folder| self.home.join(folder));
        let folders: Vec<_> = env.path("HIP_CLANG_PATH").into_iter().chain(own).collect();
        let on_path = || Some(discover::versions_on_path(env, "clang++").into_iter().next()?.1);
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
        let mut flags = vec![words::joined("--rocm-path=", &self.home)];
        flags.extend(self.version.as_ref().map(|version| words::joined("--hip-version=", version)));
        let bitcode = ["amdgcn/bitcode", "lib/amdgcn/bitcode", "lib/llvm/amdgcn/bitcode"];
        let bitcode =
            bitcode.iter().map(|folder| self.home.join(folder)).find(|folder| folder.is_dir());
        flags.extend(bitcode.map(|folder| words::joined("--rocm-device-lib-path=", folder)));
        // hipcc's default. Device code that is not optimised is far slower.
        flags.push("-O3".into());
        Ok((found(clang), flags))
    }
}

/// Such as `gfx90a;gfx942:xnack+`. `native` adds those that are `visible`.
pub fn parse_architectures(
    list: &str,
    visible: &mut dyn FnMut() -> BTreeSet<String>,
) -> Result<BTreeSet<String>, Error> {
    let is_separator = |letter: char| letter.is_whitespace() || ";,\"'[]".contains(letter);
    let mut names = BTreeSet::new();
    for item in list.to_ascii_lowercase().split(is_separator).filter(|item| !item.is_empty()) {
        let is_name = |rest: &str| {
            rest.starts_with(|first: char| first.is_ascii_digit())
                && rest
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || ":+-".contains(letter))
        };
        match item {
            "native" => names.extend(visible()),
            _ if item.strip_prefix("gfx").is_some_and(is_name) => drop(names.insert(item.into())),
            _ => {
                return Err(Error::Invalid(format!(
                    "unknown AMD architecture `{item}` in `{list}`: write them like gfx90a or gfx942"
                )));
            }
        }
    }
    Ok(names)
}

pub fn sets_architectures(flags: &[OsString]) -> bool {
    nvcc::has_option(flags, &["--offload-arch", "--amdgpu-target", "--cuda-gpu-arch"])
}

/// From the kernel's description of its compute devices, as ROCm's runtime would show them.
pub fn visible_gpus(env: &Env) -> BTreeSet<String> {
    let nodes = crate::cuda::newest_first("/sys/class/kfd/kfd/topology/nodes".as_ref(), "");
    let described =
        nodes.iter().rev().filter_map(|node| fs_err::read(node.join("properties")).ok());
    let mut gpus: Vec<_> = described.filter_map(|it| architecture_in(&it)).collect();
    // HIP numbers the GPUs that the runtime below it has left.
    let hips = env.raw("HIP_VISIBLE_DEVICES").or(env.raw("CUDA_VISIBLE_DEVICES"));
    for list in
        [env.raw("ROCR_VISIBLE_DEVICES"), hips].into_iter().flatten().map(|it| it.to_string_lossy())
    {
        // An entry that is a GPU's id could mean any of them.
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
    // A processor's is 0.
    let number = crate::memory::figure(properties, "gfx_target_version ").filter(|it| *it > 0)?;
    Some(architecture(number / 10_000, number / 100 % 100, number % 100))
}

fn architecture(major: u64, minor: u64, step: u64) -> String {
    format!("gfx{major}{minor:x}{step:x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_are_read_from_lists_and_from_the_kernel() {
        let parse = |list| parse_architectures(list, &mut BTreeSet::new).map(Vec::from_iter).ok();
        assert_eq!(parse("GFX942:xnack+, gfx90a;").unwrap(), ["gfx90a", "gfx942:xnack+"]);
        assert_eq!([parse("9.0"), parse("gfx"), parse("gfx90a/x")], [None, None, None]);
        let name =
            |number| architecture_in(format!("a 1\ngfx_target_version {number}\n").as_bytes());
        assert_eq!(
            [0, 90010, 110001].map(name),
            [None, Some("gfx90a".into()), Some("gfx1101".into())]
        );
    }
}
