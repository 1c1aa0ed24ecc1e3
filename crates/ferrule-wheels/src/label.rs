//! The local part of a version, which says what a wheel was built against.

use ferrule_engine::{Env, Host};
use ferrule_toolchain::{Version, parse_version};

use crate::container;

/// The CUDA versions that well-known projects put in the label of a wheel for a whole major
/// version.
const CUSTOMARY_CUDA: &[Version] =
    &[(11, 8), (12, 3), (12, 2), (12, 1), (12, 4), (12, 6), (12, 8), (13, 0)];

/// The words for ROCm, and for the new and the old C++ ABI. The first spelling is Ferrule's own.
/// setuptools puts a version into lower case, but releases that rename their wheels do not.
const SPELLINGS: [[&str; 3]; 3] =
    [["rocm", "TRUE", "FALSE"], ["rocm", "true", "false"], ["hip", "TRUE", "FALSE"]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Accelerator {
    /// Some labels give only the major version.
    Cuda(u32, Option<u32>),
    Rocm(Version),
    None,
}

/// What a wheel was built against. A field that is `None` is not stated, and could be anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Label {
    accelerator: Option<Accelerator>,
    torch: Option<Version>,
    /// The release of NVIDIA's container, which labels give in place of torch's version.
    container: Option<Version>,
    cxx11_abi: Option<bool>,
}

/// The local version for a wheel built here, such as `cu132torch2.16cxx11abiTRUE`. It is empty if
/// there is neither torch nor a toolkit.
pub fn local_version(host: &Host, env: &Env) -> String {
    Label::of(host, env).spell(SPELLINGS[0])
}

impl Label {
    /// This machine's label. With torch installed, the CUDA version is torch's, since that is the
    /// runtime that will be loaded.
    pub fn of(host: &Host, env: &Env) -> Self {
        let cuda = |(major, minor)| Accelerator::Cuda(major, Some(minor));
        let Some(torch) = &host.framework else { return Self::without_torch(host, env) };
        let version = |text: &Option<String>| parse_version(text.as_ref()?);
        let accelerator =
            version(&torch.hip).map(Accelerator::Rocm).or(version(&torch.cuda).map(cuda));
        Self {
            accelerator: Some(accelerator.unwrap_or(Accelerator::None)),
            torch: parse_version(&torch.version),
            container: container::release_of(torch, env),
            cxx11_abi: Some(torch.cxx11_abi),
        }
    }

    pub fn without_torch(host: &Host, env: &Env) -> Self {
        let version = ferrule_engine::cuda_version(host, env);
        let accelerator = version.map(|(major, minor)| Accelerator::Cuda(major, Some(minor)));
        Self { accelerator, ..Self::default() }
    }

    pub fn names_torch(&self) -> bool {
        self.torch.or(self.container).is_some()
    }

    pub fn parse(local: &str) -> Self {
        let local = local.to_ascii_lowercase();
        let number_after = |mark: &str| {
            let (_, rest) = local.split_once(mark)?;
            let number =
                rest.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next()?;
            Some(number.trim_end_matches('.')).filter(|number| !number.is_empty())
        };
        // `cu12` has no minor version, `cu124` has one, and so has `rocm62`.
        let cuda = number_after("cu").and_then(|number| {
            let digits = number.replace('.', "");
            Some(Accelerator::Cuda(digits.get(..2)?.parse().ok()?, digits[2..].parse().ok()))
        });
        let rocm = number_after("rocm").or(number_after("hip")).and_then(|number| {
            parse_version(number)
                .or_else(|| Some((number.get(..1)?.parse().ok()?, number[1..].parse().ok()?)))
        });
        let torch = number_after("torch").and_then(parse_version);
        Self {
            accelerator: cuda
                .or(rocm.map(Accelerator::Rocm))
                .or(local.contains("cpu").then_some(Accelerator::None)),
            torch: torch.filter(|it| !container::is_release(it)),
            container: torch.filter(container::is_release),
            cxx11_abi: local.split_once("cxx11abi").map(|(_, value)| value.starts_with(['t', '1'])),
        }
    }

    fn spell(&self, [rocm, yes, no]: [&str; 3]) -> String {
        let accelerator = self.accelerator.map(|accelerator| match accelerator {
            Accelerator::Cuda(major, minor) => {
                format!("cu{major}{}", minor.map(|it| it.to_string()).unwrap_or_default())
            }
            Accelerator::Rocm((major, minor)) => format!("{rocm}{major}{minor}"),
            Accelerator::None => "cpu".into(),
        });
        let container = self.container.map(|(year, month)| format!("torch{year}.{month:02}"));
        let torch = container.or(self.torch.map(|(major, minor)| format!("torch{major}.{minor}")));
        let abi = self.cxx11_abi.map(|is_new| format!("cxx11abi{}", if is_new { yes } else { no }));
        [accelerator, torch, abi].into_iter().flatten().collect()
    }

    /// The labels under which a release may have a wheel for this one, the likeliest first.
    pub fn guesses(&self) -> Vec<String> {
        let mut accelerators = vec![self.accelerator];
        if let Some(Accelerator::Cuda(major, _)) = self.accelerator {
            let customary = CUSTOMARY_CUDA.iter().filter(|it| it.0 == major).map(|it| Some(it.1));
            let minors = [None].into_iter().chain(customary);
            accelerators.extend(minors.map(|minor| Some(Accelerator::Cuda(major, minor))));
        }
        let mut guesses = Vec::new();
        let releases = self.container.map(Some).into_iter().chain([None]);
        for (container, &accelerator) in
            releases.flat_map(|it| std::iter::repeat(it).zip(&accelerators))
        {
            for cxx11_abi in [self.cxx11_abi, None] {
                let label = Self { accelerator, container, cxx11_abi, ..*self };
                for guess in SPELLINGS.map(|spelling| label.spell(spelling)) {
                    if !guesses.contains(&guess) {
                        guesses.push(guess);
                    }
                }
            }
        }
        guesses
    }

    /// How far `offered` is from this label, or else why it does not fit.
    pub fn distance(&self, offered: &Self) -> Result<u32, String> {
        const UNSTATED: u32 = 100;
        let misfit =
            || format!("it is for {}, and this is {}", offered.describe(), self.describe());
        let accelerator = match (self.accelerator, offered.accelerator) {
            (ours, theirs) if ours == theirs => 0,
            (Some(Accelerator::Cuda(ours, minor)), Some(Accelerator::Cuda(theirs, other)))
                if ours == theirs =>
            {
                minor.zip(other).map_or(1, |(minor, other)| 1 + minor.abs_diff(other))
            }
            (None, _) | (_, None) => UNSTATED,
            _ => return Err(misfit()),
        };
        // A container's torch is a build of its own, so a wheel for that container comes first.
        let (is_same_torch, mut distance) = match offered.container {
            Some(_) => (self.container == offered.container, accelerator),
            None => (
                self.torch == offered.torch,
                accelerator + self.container.map_or(0, |_| UNSTATED / 2),
            ),
        };
        for (is_equal, is_stated) in [
            (is_same_torch, offered.names_torch()),
            (self.cxx11_abi == offered.cxx11_abi, offered.cxx11_abi.is_some()),
        ] {
            if !is_equal && is_stated {
                return Err(misfit());
            }
            distance += if is_equal { 0 } else { UNSTATED };
        }
        Ok(distance)
    }

    fn describe(&self) -> String {
        Some(self.spell(SPELLINGS[0])).filter(|it| !it.is_empty()).unwrap_or("without torch".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_labels_of_real_releases_are_understood() {
        let ours = Label::parse("cu128torch2.8cxx11abiTRUE");
        let distance = |label| ours.distance(&Label::parse(label)).ok();
        let fitting = [
            "cu128torch2.8cxx11abitrue",
            "cu12torch2.8cxx11abiTRUE",
            "cu123torch2.8cxx11abiTRUE",
            "cu128.torch2.8",
            "",
        ];
        assert!(fitting.map(distance).is_sorted() && distance(fitting[0]) == Some(0));
        for label in [
            "cu13torch2.8",
            "cu118torch2.8",
            "cu12torch2.7",
            "cu12torch2.8cxx11abiFALSE",
            "rocm62torch2.8",
            "cpu",
        ] {
            assert_eq!(distance(label), None, "{label}");
        }
        assert!(
            ["cu12torch2.8cxx11abiTRUE", "cu123torch2.8"]
                .iter()
                .all(|it| ours.guesses().contains(&it.to_string()))
        );
        let rocm = Label::parse("rocm6.2torch2.5cxx11abiFALSE").guesses();
        assert!(
            ["rocm62torch2.5", "hip62torch2.5cxx11abiFALSE"]
                .iter()
                .all(|it| rocm.contains(&it.to_string()))
        );
    }
}
