//! Whether a compiler's C++ can be mixed with torch's.

use ferrule_cache::Store;
use ferrule_sys::{Env, Platform};
use ferrule_toolchain::compilers::{self, Candidate};
use ferrule_toolchain::{Compiler, Kind, Role};

use crate::error::Error;
use crate::fallback_store;
use crate::request::host::Framework;

impl Framework {
    /// Whether to check the compiler's ABI. A torch built from source, such as `2.5.0a0+git1234`,
    /// is exempt, since any compiler may have built it.
    fn is_checked(&self, env: &Env) -> bool {
        let release = self.version.split_once('+').map(|(release, _)| release);
        let is_from_source =
            release.is_some_and(|it| it.contains(char::is_alphabetic) && !it.contains(".dev"));
        !is_from_source && !env.is_on("TORCH_DONT_CHECK_COMPILER_ABI")
    }

    /// Why code from this compiler may not work with torch.
    pub(crate) fn objection_to(&self, kind: Kind, env: &Env) -> Option<String> {
        let wanted = match kind.platform {
            _ if !self.is_checked(env) => return None,
            _ if is_accepted(kind) => kind.features().upgrade_for_cpp_abi?,
            Platform::Linux => "g++ or clang++",
            Platform::MacOs => "clang++",
            Platform::Windows => "MSVC or clang-cl",
        };
        Some(format!(
            "torch's C++ ABI needs {wanted}, but the compiler is {kind}; set CXX, or \
             TORCH_DONT_CHECK_COMPILER_ABI=1 to go without this check"
        ))
    }
}

fn is_accepted(kind: Kind) -> bool {
    if kind.platform == Platform::Windows {
        kind.has_msvc_abi
    } else {
        kind.features().has_system_cpp_abi
    }
}

/// The results of the compiler checks in torch's API.
pub struct CompilerVerdict {
    pub suits_platform: bool,
    pub objection: Option<String>,
    /// The compiler's version, or `0.0.0` if it was not checked.
    pub version: String,
}

/// Checks a compiler against torch. `command` has the form of a value of `CXX`.
pub fn judge_compiler(
    command: &std::ffi::OsStr,
    torch: &Framework,
    env: &Env,
) -> Result<CompilerVerdict, Error> {
    let store = fallback_store::all_stores(env)
        .next()
        .map_or_else(|| env.cache_dir().map(Store::open), Ok)?;
    let kind = match compilers::command_in(&env.with("CXX", command), "CXX") {
        Ok(Some(words)) => {
            Compiler::new(Candidate { words, ..Candidate::default() }, Role::Host, env, &store)?
                .kind()
        }
        _ => Kind::default(),
    };
    let Kind { version: (major, minor), patch, .. } =
        if torch.is_checked(env) && is_accepted(kind) { kind } else { Kind::default() };
    Ok(CompilerVerdict {
        suits_platform: is_accepted(kind),
        objection: torch.objection_to(kind, env),
        version: format!("{major}.{minor}.{patch}"),
    })
}
