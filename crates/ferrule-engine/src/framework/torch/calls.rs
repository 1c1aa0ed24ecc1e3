//! Calls that come through the interface of `torch.utils.cpp_extension`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_sys::{Platform, argv};

use crate::error::Error;
use crate::framework::torch::loader_code::LoaderCode;
use crate::request::conventions::Conventions;
use crate::request::spec::{Product, Spec};

/// For a package's `CppExtension` and `CUDAExtension`.
pub(crate) const PACKAGE_CONVENTIONS: Conventions = Conventions {
    name: "setuptools",
    infers_libraries: true,
    overrides_other_standards: true,
    arch_variable_wins: true,
    prints_commands: true,
    // These callers have no list of dependencies, so the general hint serves.
    hint_for_missing: |_| None,
    ..Conventions::PLAIN
};

/// For `load` and `load_inline`.
const LOAD_CONVENTIONS: Conventions = Conventions {
    name: "ferrule.torch",
    source_argument: "_sources",
    compiles_c_as_cpp: true,
    gives_cflags_to_hip: true,
    adds_binding_headers: false,
    prints_commands_on_hit: true,
    renames_on_collision: true,
    hint_for_missing: |dependency| match dependency {
        "cuda" => Some("pass `with_cuda=True`".into()),
        "cudnn" => Some("pass `with_cuda=True` and `extra_ldflags=[\"-lcudnn\"]`".into()),
        _ => None,
    },
    ..PACKAGE_CONVENTIONS
};

/// What only `load` and `load_inline` can ask for.
pub struct TorchCall {
    pub product: Product,
    /// The build folder, or an empty path for the one that torch would choose.
    pub build_folder: PathBuf,
    pub wants_pch: bool,
}

impl TorchCall {
    pub fn add_to(self, spec: &mut Spec) {
        (spec.conventions, spec.product) = (&LOAD_CONVENTIONS, self.product);
        (spec.build_folder, spec.wants_pch) = (Some(self.build_folder), self.wants_pch);
    }
}

/// Whether the caller expects output and errors in torch's form.
pub fn follows_torch(spec: &Spec) -> bool {
    spec.conventions.prints_commands
}

/// Formats an error as torch does. It includes all the tools' output, unless that `was_printed`.
pub fn error_text(error: &Error, name: &str, was_printed: bool) -> String {
    let Error::Failed(failure) = error else { return error.report(name) };
    let mut lines = vec![format!("Error building extension '{name}'")];
    // The first error leads, ahead of any backtrace. A killed tool prints nothing, so for that one
    // the diagnostic is Ferrule's own.
    let own_words = Some(failure.diagnostic.headline()).filter(|it| {
        failure.output.trim().is_empty() || !was_printed && !failure.transcript.all.starts_with(it)
    });
    let parts: Vec<_> = own_words
        .into_iter()
        .chain(Some(failure.transcript.all.trim_end()).filter(|it| !was_printed && !it.is_empty()))
        .collect();
    if !parts.is_empty() {
        lines[0] += &format!(": {}", parts.join("\n"));
    }
    lines.extend(error.hint().map(|hint| format!("hint: {hint}")));
    lines.extend((!was_printed).then(|| format!("command: {}", failure.command)));
    lines.extend(failure.log.iter().map(|log| format!("log: {}", log.display())));
    lines.join("\n")
}

/// Whether the functions in torch's `loader` file take SYCL arguments, as they do from 2.7 on.
pub fn has_sycl_arguments(loader: &Path) -> bool {
    let code = LoaderCode::read(loader);
    code.function("load").is_empty() || code.has("extra_sycl_cflags")
}

/// Splits flags into the arguments that the compiler would get from torch. torch joins its flags
/// into one command line, and on Windows first quotes those that hold spaces.
pub fn split_flags(flags: &[OsString], platform: Platform) -> Result<Vec<OsString>, Error> {
    let flags = flags.iter().map(|flag| flag.as_encoded_bytes().trim_ascii());
    if platform != Platform::Windows {
        return Ok(argv::split_all(&flags.map(argv::from_bytes).collect::<Vec<_>>())?);
    }
    let is_one_word = |flag: &[u8]| flag.contains(&b' ') && !flag.contains(&b'"');
    Ok(flags
        .flat_map(|flag| {
            if is_one_word(flag) { vec![argv::from_bytes(flag)] } else { argv::windows_words(flag) }
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_windows_torchs_flags_keep_their_spaces() {
        let flags = argv::list(&[r"/IC:\Program Files\a", r#"/I"C:\b c" /O2"#, "/W3\n"]);
        let split = |platform| split_flags(&flags, platform).unwrap();
        assert_eq!(split(Platform::Windows), [r"/IC:\Program Files\a", r"/IC:\b c", "/O2", "/W3"]);
        assert_eq!(split(Platform::Linux).len(), 5);
    }
}
