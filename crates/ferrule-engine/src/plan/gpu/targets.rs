//! Takes out of nvcc's flags the targets that it no longer knows, and those that the chosen GPUs would not run.

use std::collections::BTreeSet;
use std::ffi::OsString;

use ferrule_inspect::gpu::runs_on;
use ferrule_sys::Env;
use ferrule_toolchain::arch::Architectures;
use ferrule_toolchain::targets::{self, Target};
use ferrule_toolchain::{Compiler, gpus, nvcc};

use crate::error::Error;
use crate::request::policy::STRICT;

/// The GPUs of `ferrule run --cuda-archs`, such as `sm_80 sm_90`. Only that command sets it, since only that can
/// keep a narrowed wheel out of an installer's cache.
pub const RUN_GPUS: &str = "FERRULE_RUN_GPUS";
/// The number of architectures from which a build mentions `--cuda-archs`.
const MANY: usize = 3;

/// The value of [`RUN_GPUS`] for a user's `list`.
pub fn gpus_in(list: &str, env: &Env) -> Result<String, Error> {
    let mut architectures = Architectures::parse(list)?;
    if architectures == Architectures::default() {
        return Err(Error::Invalid(
            "`--cuda-archs` needs a list such as 8.0,9.0, or `native`".into(),
        ));
    }
    if architectures.needs_gpus() {
        let visible = gpus::visible(env);
        if visible.is_empty() {
            return Err(Error::setup(
                "the architectures are `native`, and no NVIDIA GPU is visible",
                "name the GPUs that will run the code, as in `--cuda-archs 9.0`",
            ));
        }
        architectures.add_gpus(&visible, None);
    }
    Ok(architectures.gpus().join(" "))
}

/// The flags without the targets that `nvcc` refuses, if another remains, and a warning that names them.
pub(crate) fn without_retired(
    flags: &[OsString],
    nvcc: &Compiler,
    env: &Env,
) -> (Vec<OsString>, Option<String>) {
    let (retired, known): (Vec<_>, Vec<_>) =
        targets::of(flags).into_iter().partition(|it| it.is_retired_in(nvcc.kind().version));
    if retired.is_empty() || known.is_empty() || env.is_on(STRICT) {
        return (flags.into(), None);
    }
    let names =
        Vec::from_iter(BTreeSet::from_iter(retired.into_iter().map(|it| it.code))).join(", ");
    let warning = format!(
        "leaving out {names}, which {} no longer knows; {STRICT}=1 turns this off",
        nvcc.kind()
    );
    (targets::retain(flags, &known), Some(warning))
}

/// The flags with only the targets that the GPUs of `--cuda-archs` would run, unless there are none. `options` are
/// all that nvcc gets, from files and variables too.
pub(crate) fn narrowed(flags: &[OsString], options: &[OsString], env: &Env) -> Vec<OsString> {
    let gpus = env.get(RUN_GPUS).unwrap_or_default().to_string_lossy();
    let kept = run_by(gpus.split_whitespace(), flags, options);
    if kept.is_empty() { flags.into() } else { targets::retain(flags, &kept) }
}

/// What `--cuda-archs native` would save, for a compile with many architectures on a machine with one kind of GPU.
pub(crate) fn possible_saving(flags: &[OsString], env: &Env) -> Option<String> {
    let count =
        |all: Vec<Target>| BTreeSet::from_iter(all.into_iter().map(|it| it.architecture)).len();
    let all =
        Some(count(targets::of(flags))).filter(|it| *it >= MANY && env.get(RUN_GPUS).is_none())?;
    let gpu = gpus_in("native", env).ok().filter(|it| !it.contains(' '))?;
    let needed = Some(count(run_by([&*gpu].into_iter(), flags, flags))).filter(|it| *it > 0)?;
    Some(format!(
        "this build is for {all} GPU architectures, and this machine's {gpu} needs {needed}: \
         `ferrule run --cuda-archs native -- COMMAND` would save about {}% of the time for device code",
        100 * (all - needed) / all
    ))
}

/// The driver takes the newest machine code that runs on a GPU, and otherwise the newest PTX.
fn run_by<'a>(
    gpus: impl Iterator<Item = &'a str>,
    flags: &[OsString],
    options: &[OsString],
) -> Vec<Target> {
    // Relocatable code must have each target of its device link, which may be another builder's.
    let all = if nvcc::is_relocatable(options) { Vec::new() } else { targets::of(flags) };
    let rank = |it: &Target| (!it.is_ptx(), it.number());
    let of_gpu = |gpu| {
        let fitting = all.iter().filter(move |it| runs_on(&it.code, gpu));
        let best = fitting.clone().map(rank).max();
        fitting.filter(move |it| Some(rank(it)) == best).cloned()
    };
    gpus.flat_map(of_gpu).collect()
}

#[cfg(test)]
mod tests {
    use ferrule_sys::argv;

    use super::*;

    fn narrow(flags: &str, gpus: &str) -> String {
        let flags = argv::list(&Vec::from_iter(flags.split(' ')));
        let left = narrowed(&flags, &flags, &Env::of(&[(RUN_GPUS, gpus.as_ref())]));
        left.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn each_gpu_keeps_what_its_driver_would_take() {
        let flags = |codes: &str| {
            let flag = |code: &str| {
                format!("-gencode arch={},code={code}", code.replace("sm_", "compute_"))
            };
            Vec::from_iter(codes.split(' ').map(flag)).join(" ")
        };
        for (asked, gpus, kept) in [
            ("sm_75 sm_80 sm_87 sm_90", "sm_89", "sm_80"),
            ("sm_80 sm_86 sm_90 compute_86", "sm_89", "sm_86"),
            ("sm_80 sm_90 sm_90a sm_100", "sm_90", "sm_90 sm_90a"),
            ("sm_75 sm_80 sm_90", "sm_75 sm_90", "sm_75 sm_90"),
            ("compute_75 compute_80 sm_90a compute_90a", "sm_120", "compute_80"),
            ("sm_90 sm_100a sm_100f", "sm_103", "sm_100f"),
            ("sm_90 sm_100", "sm_86", "sm_90 sm_100"),
            ("sm_80 sm_90", "", "sm_80 sm_90"),
        ] {
            assert_eq!(narrow(&flags(asked), gpus), flags(kept), "{asked} on {gpus}");
        }
    }

    #[test]
    fn every_spelling_is_read_or_left_alone() {
        let (eighty, ninety) =
            ("-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90");
        for (asked, kept) in [
            (
                "--generate-code=arch=compute_80,code=[compute_80,sm_80] -O3",
                &*format!("{eighty} -O3"),
            ),
            (r#"-gencode arch=compute_80,code=\"sm_80,sm_90\""#, eighty),
            (&format!("-arch sm_90 {eighty}"), eighty),
            (&format!("-arch=sm_80 {ninety}"), "-arch=sm_80"),
        ] {
            assert_eq!(narrow(asked, "sm_86"), kept);
        }
        for other in [
            "-arch=all",
            "-arch=sm_75 -arch=sm_90",
            "-arch=compute_90 -code=sm_90",
            "-Xptxas -arch=sm_90",
        ] {
            assert_eq!(narrow(&format!("{other} {eighty}"), "sm_86"), format!("{other} {eighty}"));
        }
        let relocatable = format!("-rdc=true {eighty} {ninety}");
        assert_eq!(narrow(&relocatable, "sm_86"), relocatable);
    }
}
