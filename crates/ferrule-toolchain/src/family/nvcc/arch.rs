//! GPU architectures, as people write them and as nvcc takes them.

use std::collections::BTreeSet;
use std::ffi::OsString;

use ferrule_sys::Error;

use crate::args::flags;
use crate::family::nvcc::options;
use crate::version::{Capability, Version};

/// The architectures for a machine with no visible GPU. The PTX lets every later generation run the
/// code too.
pub const DEFAULT: &str = "8.0+PTX";

/// What torch means by each generation's name.
const GENERATIONS: &[(&str, &str)] = &[
    ("kepler", "3.5+PTX"),
    ("kepler+tesla", "3.7"),
    ("maxwell", "5.0 5.2+PTX"),
    ("maxwell+tegra", "5.3"),
    ("pascal", "6.0 6.1+PTX"),
    ("volta", "7.0+PTX"),
    ("volta+tegra", "7.2"),
    ("turing", "7.5+PTX"),
    ("ampere", "8.0 8.6+PTX"),
    ("ampere+tegra", "8.7"),
    ("ada", "8.9+PTX"),
    ("hopper", "9.0+PTX"),
    ("blackwell", "10.0 10.3 12.0 12.1+PTX"),
    ("blackwell+tegra", "11.0"),
    ("rubin", "10.7+PTX"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    /// Such as `86` or `90a`.
    number: String,
    is_ptx: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Architectures {
    targets: BTreeSet<Target>,
    native: bool,
}

impl Architectures {
    pub fn parse(list: &str) -> Result<Self, Error> {
        let mut this = Self::default();
        let lower = list.to_ascii_lowercase();
        let lower = lower.split('+').map(str::trim).collect::<Vec<_>>().join("+");
        let is_separator = |letter: char| letter.is_whitespace() || ";,\"'[]".contains(letter);
        for item in lower.split(is_separator).filter(|item| !item.is_empty()) {
            this.add(item).ok_or_else(|| {
                Error::Invalid(format!(
                    "unknown CUDA architecture `{item}` in `{list}`: write them like 8.0, 9.0a, sm_90, 9.0+PTX, Hopper or native"
                ))
            })?;
        }
        Ok(this)
    }

    fn add(&mut self, item: &str) -> Option<()> {
        let (base, with_ptx) = item.strip_suffix("+ptx").map_or((item, false), |base| (base, true));
        if base == "native" {
            self.native = true;
            return Some(());
        }
        if let Some((_, members)) = GENERATIONS.iter().find(|(name, _)| *name == base) {
            let suffix = if with_ptx { "+ptx" } else { "" };
            let members = members.to_ascii_lowercase();
            let members = if members.ends_with(suffix) { members } else { members + suffix };
            return members.split(' ').try_for_each(|member| self.add(member));
        }
        let ptx_only = base.strip_prefix("compute_").or(base.strip_suffix("-virtual"));
        let machine_code = ["sm_", "sm"]
            .iter()
            .find_map(|prefix| base.strip_prefix(prefix))
            .or(base.strip_suffix("-real"));
        let number = number(ptx_only.or(machine_code).unwrap_or(base))?;
        if ptx_only.is_none() {
            self.targets.insert(Target { number: number.clone(), is_ptx: false });
        }
        if ptx_only.is_some() || with_ptx {
            self.targets.insert(Target { number, is_ptx: true });
        }
        Some(())
    }

    /// Whether the list says `native`, or nothing at all.
    pub fn needs_gpus(&self) -> bool {
        self.native || self.targets.is_empty()
    }

    /// Adds machine code for each GPU, and PTX for the newest. A GPU that is too new for the
    /// toolkit gets the newest code that the toolkit has, and runs it from the PTX.
    pub fn add_gpus(&mut self, gpus: &[Capability], toolkit: Option<Version>) {
        let limits = [((11, 1), (8, 0)), ((11, 8), (8, 6)), ((12, 8), (9, 0)), ((12, 9), (12, 0))];
        let limit =
            limits.iter().find(|(below, _)| toolkit.is_some_and(|version| version < *below));
        let gpus: BTreeSet<_> =
            gpus.iter().map(|&gpu| limit.map_or(gpu, |&(_, newest)| gpu.min(newest))).collect();
        let target = |(major, minor): &Capability, is_ptx| Target {
            number: format!("{major}{minor}"),
            is_ptx,
        };
        self.targets.extend(
            gpus.iter()
                .map(|gpu| target(gpu, false))
                .chain(gpus.last().map(|gpu| target(gpu, true))),
        );
    }

    /// The GPUs that the list is meant for, such as `sm_90`.
    pub fn gpus(&self) -> Vec<String> {
        let names = self
            .targets
            .iter()
            .map(|target| format!("sm_{}", target.number.trim_end_matches(['a', 'f'])));
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Sorted, so that the order in which people write a list does not change the key.
    pub fn flags(&self) -> Vec<OsString> {
        let flag = |Target { number, is_ptx }: &Target| {
            let kind = if *is_ptx { "compute" } else { "sm" };
            format!("-gencode=arch=compute_{number},code={kind}_{number}").into()
        };
        self.targets.iter().map(flag).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// `9.0a` and `90a` both give `90a`.
fn number(text: &str) -> Option<String> {
    let digits = text.strip_suffix(['a', 'f']).unwrap_or(text);
    let (major, minor) =
        digits.split_once('.').or_else(|| digits.split_at_checked(digits.len().checked_sub(1)?))?;
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_plausible = is_digits(major)
        && (3..30).contains(&major.parse::<u32>().ok()?)
        && minor.len() == 1
        && is_digits(minor);
    is_plausible
        .then(|| format!("{}{minor}{}", major.trim_start_matches('0'), &text[digits.len()..]))
}

/// Whether nvcc's flags choose the architectures themselves.
pub fn is_set_by(flags: &[OsString]) -> bool {
    flags::has_option(flags, options::ARCHITECTURE)
}

#[cfg(test)]
mod tests {
    use ferrule_sys::argv;
    use proptest::prelude::*;

    use super::*;

    fn codes(architectures: &Architectures) -> String {
        let flags = architectures.flags();
        let codes = flags.iter().map(|flag| flag.to_str().unwrap().rsplit('=').next().unwrap());
        codes.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists_are_taken_as_people_type_them() {
        for (list, expected) in [
            ("8.0;9.0", "sm_80 sm_90"),
            ("9.0 8.0", "sm_80 sm_90"),
            ("8.0, 9.0,", "sm_80 sm_90"),
            ("\"80;90-real;\"\r\n", "sm_80 sm_90"),
            ("sm_90a", "sm_90a"),
            ("10.0f SM120", "sm_100f sm_120"),
            ("9.0+PTX", "compute_90 sm_90"),
            ("9.0 + ptx", "compute_90 sm_90"),
            ("Hopper", "compute_90 sm_90"),
            ("hopper+PTX", "compute_90 sm_90"),
            ("Ampere+Tegra", "sm_87"),
            ("Ampere", "sm_80 compute_86 sm_86"),
            ("compute_90 75-virtual", "compute_75 compute_90"),
        ] {
            assert_eq!(codes(&Architectures::parse(list).unwrap()), expected, "{list}");
        }
        for list in ["8", "9.00", "8.0.1", "gfx942", "9.0b", "sm_", "+PTX", "é", "9.0+8.0"] {
            assert!(Architectures::parse(list).is_err(), "{list}");
        }
    }

    proptest! {
        #[test]
        fn spelling_and_order_do_not_matter(
            targets in prop::collection::vec((3..30u32, 0..10u32, "[af]?", any::<bool>(), 0..4, "[;, ]{1,2}"), 1..5),
        ) {
            let (mut list, mut expected) = (String::new(), BTreeSet::new());
            for (major, minor, suffix, with_ptx, style, gap) in targets {
                let number = format!("{major}{minor}{suffix}");
                list += &match style {
                    0 => format!("{major}.{minor}{suffix}"),
                    1 => format!("SM_{number}"),
                    2 => format!("{number}-real"),
                    _ => number.clone(),
                };
                list += &format!("{}{gap}", if with_ptx { "+PTX" } else { "" });
                let flag = |kind| OsString::from(format!("-gencode=arch=compute_{number},code={kind}_{number}"));
                expected.extend(with_ptx.then(|| flag("compute")).into_iter().chain([flag("sm")]));
            }
            prop_assert_eq!(Architectures::parse(&list).unwrap().flags(), Vec::from_iter(expected));
        }
    }

    #[test]
    fn gpus_are_limited_by_the_toolkit() {
        for (toolkit, expected) in
            [((12, 4), "sm_86 compute_90 sm_90"), ((13, 0), "compute_120 sm_120 sm_86")]
        {
            let mut architectures = Architectures::parse("native").unwrap();
            architectures.add_gpus(&[(12, 0), (8, 6), (8, 6)], Some(toolkit));
            assert_eq!(codes(&architectures), expected);
        }
    }

    #[test]
    fn only_real_flags_set_architectures() {
        for flags in [
            &["-arch=sm_90"][..],
            &["-gencode", "arch=compute_90,code=sm_90"],
            &["--gpu-architecture", "all"],
        ] {
            assert!(is_set_by(&argv::list(flags)));
        }
        let lookalikes =
            ["-Xcompiler", "-march=native", "-DSEARCH=1", "-I/research", "-Xptxas", "-arch=sm_90"];
        assert!(!is_set_by(&argv::list(&lookalikes)));
    }
}
