//! Reads the targets that nvcc's flags ask for, and takes some of them out.

use std::ffi::OsString;
use std::ops::Range;

use crate::args::flags;
use crate::version::Version;

const GENERATE: [&str; 2] = ["-gencode", "--generate-code"];
const SHORTHAND: [&str; 2] = ["-arch", "--gpu-architecture"];

/// One piece of a fat binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What `cicc` compiles for, such as `compute_80`.
    pub architecture: String,
    /// Machine code such as `sm_86`, or PTX such as `compute_80`.
    pub code: String,
}

/// One option, with the indices of its words.
struct TargetOption {
    words: Range<usize>,
    targets: Vec<Target>,
    /// Whether it is `-arch=sm_80`, which stands for machine code and PTX together.
    is_shorthand: bool,
}

impl Target {
    /// Such as 90 for `sm_90a`.
    pub fn number(&self) -> u32 {
        number_in(&self.code).unwrap_or_default()
    }

    pub fn is_ptx(&self) -> bool {
        self.code.starts_with("compute_")
    }

    /// Whether this nvcc no longer knows it. CUDA 13 renamed 10.1 to 11.0.
    pub fn is_retired_in(&self, (major, _): Version) -> bool {
        let is_retired = |number| match major {
            13.. => number < 75 || number == 101,
            12 => number < 50,
            11 => number < 35,
            _ => false,
        };
        [&self.architecture, &self.code].into_iter().filter_map(|it| number_in(it)).any(is_retired)
    }
}

/// The targets that the flags name one by one. `-arch=all` and `-code` are not read.
pub fn of(flags: &[OsString]) -> Vec<Target> {
    options(flags).into_iter().flat_map(|it| it.targets).collect()
}

/// The flags without those of their targets that are not `kept`.
pub fn retain(flags: &[OsString], kept: &[Target]) -> Vec<OsString> {
    let mut flags = flags.to_vec();
    for TargetOption { words, targets, is_shorthand } in options(&flags).into_iter().rev() {
        let left = Vec::from_iter(targets.iter().filter(|it| kept.contains(it)));
        if left.is_empty() || left.len() < targets.len() && !is_shorthand {
            let flag =
                |it: &Target| format!("-gencode=arch={},code={}", it.architecture, it.code).into();
            flags.splice(words, left.into_iter().map(flag));
        }
    }
    flags
}

fn options(flags: &[OsString]) -> Vec<TargetOption> {
    let own =
        flags::with_previous(flags).enumerate().filter(|(_, (it, _))| !flags::forwards_next(it));
    let own = Vec::from_iter(own.map(|(index, (_, flag))| (index, flag)));
    // Only the last `-arch` counts, so removing it would add an earlier one's targets.
    let reads_shorthand = own.iter().filter(|(_, it)| flags::is_option(it, &SHORTHAND)).count()
        == 1
        && !flags::has_option(flags, &["-code", "--gpu-code"]);
    let read = |&(index, flag): &(usize, &std::ffi::OsStr)| {
        let is_shorthand = reads_shorthand && flags::is_option(flag, &SHORTHAND);
        (is_shorthand || flags::is_option(flag, &GENERATE)).then_some(())?;
        let (value, words) = match flag.to_str()?.split_once('=') {
            Some((_, value)) => (value, index..index + 1),
            None => (flags.get(index + 1)?.to_str()?, index..index + 2),
        };
        let (architecture, codes) = match is_shorthand {
            true => {
                let ptx = value.replace("sm_", "compute_");
                (ptx.clone(), format!("{value},{ptx}"))
            }
            false => value
                .strip_prefix("arch=")?
                .split_once(",code=")
                .map(|it| (it.0.into(), it.1.into()))?,
        };
        let target = |code: &str| {
            number_in(code).and(number_in(&architecture))?;
            Some(Target { architecture: architecture.clone(), code: code.into() })
        };
        let codes = codes.trim_matches(['[', ']', '"', '\\']).split(',');
        Some(TargetOption {
            words,
            targets: codes.map(target).collect::<Option<_>>()?,
            is_shorthand,
        })
    };
    own.iter().filter_map(read).collect()
}

fn number_in(name: &str) -> Option<u32> {
    let digits = ["sm_", "compute_", "lto_"].iter().find_map(|it| name.strip_prefix(it))?;
    digits.strip_suffix(['a', 'f']).unwrap_or(digits).parse().ok()
}
