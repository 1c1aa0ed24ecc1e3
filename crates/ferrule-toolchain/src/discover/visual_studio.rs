//! The variables that Microsoft's compiler needs outside a developer prompt.

use std::ffi::OsString;
use std::path::PathBuf;

use ferrule_sys::{Env, Platform};

type Variables = Vec<(OsString, OsString)>;

/// The `cl` of the newest installed Visual Studio, with its variables.
pub(crate) fn find() -> Option<(PathBuf, Variables)> {
    let tool = find_msvc_tools::find_tool(std::env::consts::ARCH, "cl.exe")?;
    Some((tool.path().into(), tool.env().into_iter().cloned().collect()))
}

/// The variables for a `cl` that was found elsewhere, and for nvcc, which runs the `cl` on its
/// `PATH`.
pub fn variables(platform: Platform, env: &Env) -> Variables {
    variables_from(find, platform, env)
}

fn variables_from(
    find: impl FnOnce() -> Option<(PathBuf, Variables)>,
    platform: Platform,
    env: &Env,
) -> Variables {
    // In a developer prompt, the user has chosen the version and the target.
    let is_needed = platform == Platform::Windows && env.get("VSCMD_ARG_TGT_ARCH").is_none();
    is_needed.then(find).flatten().map(|(_, variables)| variables).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_windows_outside_a_developer_prompt_needs_them() {
        let find = || Some(("cl".into(), vec![("INCLUDE".into(), "sdk".into())]));
        let count =
            |platform, variables: &[_]| variables_from(find, platform, &Env::of(variables)).len();
        assert_eq!(count(Platform::Windows, &[]), 1);
        assert_eq!(count(Platform::Windows, &[("VSCMD_ARG_TGT_ARCH", "x64".as_ref())]), 0);
        assert_eq!(count(Platform::Linux, &[]), 0);
    }
}
