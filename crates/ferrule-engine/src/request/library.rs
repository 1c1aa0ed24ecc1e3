//! Libraries that an extension builds against: well-known ones by name, and any other by its
//! folder.

use std::path::PathBuf;

use crate::error::Error;
use crate::request::dependency::Dependency;

/// A library dependency, written like `nccl[static,hidden] @ third_party/nccl`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Library {
    pub name: String,
    pub(crate) folder: Option<PathBuf>,
    pub(crate) is_optional: bool,
    pub(crate) is_static: bool,
    /// Whether the extension keeps the library's symbols out of its exports.
    pub(crate) is_hidden: bool,
}

pub(crate) struct Known {
    pub name: &'static str,
    pub variables: &'static [&'static str],
    pub header: &'static str,
    /// Where a wheel installs the library: a Python package, and a folder in it.
    pub wheel: (&'static str, &'static str),
    /// The names of the shared libraries, without `lib` and the suffix.
    pub shared: &'static [&'static str],
    pub archives: &'static [&'static str],
    pub more_includes: &'static [&'static str],
    pub needs: Dependency,
    pub how_to_install: &'static str,
}

const KNOWN: &[Known] = &[
    Known {
        name: "cudnn",
        variables: &["CUDNN_HOME", "CUDNN_PATH"],
        header: "cudnn.h",
        wheel: ("nvidia", "cudnn"),
        shared: &["cudnn"],
        archives: &["cudnn_static"],
        more_includes: &[],
        needs: Dependency::Cuda,
        how_to_install: "pip install nvidia-cudnn-cuMAJOR",
    },
    Known {
        name: "cutlass",
        variables: &["CUTLASS_HOME", "CUTLASS_PATH", "CUTLASS_DIR"],
        header: "cutlass/cutlass.h",
        wheel: ("cutlass_library", "source"),
        shared: &[],
        archives: &[],
        more_includes: &["tools/util/include", "tools/library/include", "tools/profiler/include"],
        needs: Dependency::Cuda,
        how_to_install: "pip install nvidia-cutlass",
    },
    Known {
        name: "miopen",
        variables: &["MIOPEN_HOME", "MIOPEN_PATH"],
        header: "miopen/miopen.h",
        wheel: ("_rocm_sdk_devel", ""),
        shared: &["MIOpen"],
        archives: &["MIOpen"],
        more_includes: &[],
        needs: Dependency::Hip,
        how_to_install: "apt install miopen-hip-dev",
    },
    Known {
        name: "nccl",
        variables: &["NCCL_ROOT", "NCCL_HOME"],
        header: "nccl.h",
        wheel: ("nvidia", "nccl"),
        shared: &["nccl"],
        archives: &["nccl_static"],
        more_includes: &[],
        needs: Dependency::Cuda,
        how_to_install: "pip install nvidia-nccl-cuMAJOR",
    },
    Known {
        name: "nvshmem",
        variables: &["NVSHMEM_HOME", "NVSHMEM_DIR"],
        header: "nvshmem.h",
        wheel: ("nvidia", "nvshmem"),
        shared: &["nvshmem_host"],
        archives: &["nvshmem"],
        more_includes: &[],
        needs: Dependency::Cuda,
        how_to_install: "pip install nvidia-nvshmem-cuMAJOR",
    },
];

impl Library {
    pub fn known_names() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().map(|known| known.name)
    }

    /// Parses a dependency. Returns `None` if the name is unknown and no folder is given.
    pub fn parse(text: &str) -> Result<Option<Self>, Error> {
        let (text, folder) =
            text.split_once('@').map_or((text, None), |(text, it)| (text, Some(it.trim())));
        let (name, options) = text.trim().split_once('[').unwrap_or((text.trim(), ""));
        let mut this =
            Self { name: name.trim().into(), folder: folder.map(PathBuf::from), ..Self::default() };
        for option in options.split([',', ']']).map(str::trim).filter(|option| !option.is_empty()) {
            match option {
                "optional" => this.is_optional = true,
                "static" => this.is_static = true,
                "hidden" => (this.is_static, this.is_hidden) = (true, true),
                _ => {
                    return Err(Error::Invalid(format!(
                        "unknown option `{option}` of the dependency `{name}`: choose from optional, static and hidden"
                    )));
                }
            }
        }
        Ok((this.known().is_some() || folder.is_some_and(|it| !it.is_empty()) && !name.is_empty())
            .then_some(this))
    }

    /// The library's name with its options, but without its folder.
    pub(crate) fn portable_name(&self) -> String {
        let options = [
            (self.is_optional, "[optional]"),
            (self.is_static, "[static]"),
            (self.is_hidden, "[hidden]"),
        ];
        options
            .iter()
            .filter(|(is_on, _)| *is_on)
            .fold(self.name.clone(), |name, (_, it)| name + it)
    }

    pub(crate) fn known(&self) -> Option<&'static Known> {
        KNOWN.iter().find(|known| known.name.eq_ignore_ascii_case(&self.name))
    }

    /// The GPU toolkit that the library's headers depend on.
    pub(crate) fn needs(&self) -> Option<Dependency> {
        self.known().map(|known| known.needs)
    }
}
