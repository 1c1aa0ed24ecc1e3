//! A compiler's role, and the variables that change its output in that role.

use ferrule_cache::KeyBuilder;
use ferrule_sys::{Env, argv};
use serde::{Deserialize, Serialize};

use crate::family::{hip, msvc, nvcc};

/// What a compiler is used for: host code, CUDA or HIP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Host,
    Nvcc,
    Hip,
}

/// Variables that change what compilers and linkers produce.
const OUTPUT_VARIABLES: &[&str] = &[
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SOURCE_DATE_EPOCH",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "GNUTARGET",
    "LDEMULATION",
    "NIX_CFLAGS_COMPILE",
    "NIX_CFLAGS_LINK",
    "NIX_HARDENING_ENABLE",
    "NIX_LDFLAGS",
    "SDKROOT",
    "DEVELOPER_DIR",
    "MACOSX_DEPLOYMENT_TARGET",
    "ZIG_LIB_DIR",
    "ZIG_LIBC",
    "OBJC_INCLUDE_PATH",
    "OBJCPLUS_INCLUDE_PATH",
    "GCC_COMPARE_DEBUG",
];

/// Whether the variable `name` holds options, as opposed to folders or a setting.
fn holds_options(name: &str) -> bool {
    name.contains("FLAGS")
        || ["CCC_OVERRIDE_OPTIONS", "ZIG_LIBC", "INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES"]
            .contains(&name)
        || ["CL", "_CL_", "LINK", "_LINK_"].contains(&name)
}

/// The variables that shape a compiler's output.
pub(crate) fn shaping(role: Role) -> impl Iterator<Item = &'static str> {
    let own = match role {
        Role::Host => &[],
        Role::Nvcc => nvcc::VARIABLES,
        Role::Hip => hip::VARIABLES,
    };
    OUTPUT_VARIABLES.iter().chain(own).copied()
}

/// The variables from which a compiler, or a tool that it runs, takes options.
pub(crate) fn option_variables(
    role: Role,
    has_msvc_abi: bool,
) -> impl Iterator<Item = &'static str> {
    let microsofts = msvc::VARIABLES.iter().copied().filter(move |_| has_msvc_abi);
    shaping(role).chain(microsofts).filter(|name| holds_options(name))
}

pub(crate) fn key_output_variables(key: KeyBuilder, env: &Env, role: Role) -> KeyBuilder {
    key_variables(key, env, shaping(role))
}

pub(crate) fn key_shaping_msvc(key: KeyBuilder, env: &Env) -> KeyBuilder {
    key_variables(key, env, msvc::VARIABLES.iter().copied())
}

fn key_variables(
    key: KeyBuilder,
    env: &Env,
    names: impl Iterator<Item = &'static str>,
) -> KeyBuilder {
    names.filter_map(|name| Some((name, env.raw(name)?))).fold(key, |key, (name, value)| {
        key.text("variable", argv::joined(&format!("{name}="), value))
    })
}
