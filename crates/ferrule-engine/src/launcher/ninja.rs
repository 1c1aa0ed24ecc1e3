//! Puts the launcher into the ninja files that builders write for themselves.

use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::Env;

use crate::launcher::routing::command_prefix;

/// The starts of the variables by which those files name their compilers.
const COMPILERS: [&str; 3] = ["$cxx", "$cc", "$nvcc"];

/// What goes before a compiler in a ninja file. `launcher` is the path of `ferrule-cc`.
pub fn ninja_launcher(launcher: &Path, env: &Env) -> Option<String> {
    Some(command_prefix(launcher, env)?.replace('$', "$$"))
}

/// The ninja file, with `launcher` before the compiler in each rule that compiles.
pub fn routed_ninja(text: &[u8], launcher: &str) -> Vec<u8> {
    let route = |line: &[u8]| {
        let command = line.trim_ascii_start().strip_prefix(b"command = ")?;
        let compiles =
            COMPILERS.iter().any(|it| command.starts_with_str(it)) && command.contains_str(" -c ");
        let start = &line[..line.len() - command.len()];
        compiles.then(|| [start, launcher.as_bytes(), b" ", command].concat())
    };
    text.lines_with_terminator().flat_map(|line| route(line).unwrap_or(line.into())).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_compiles_are_routed_and_only_once() {
        let launcher = ninja_launcher("/my $env/cc".as_ref(), &Env::of(&[])).unwrap();
        let text = "  command = $nvcc_from_env -c $in\r\n  command = $cxx $in -o $out\n";
        let routed = routed_ninja(text.as_bytes(), &launcher);
        let start = "command = FERRULE_OMIT_PATHS=debug '/my $$env/cc' $nvcc";
        assert_eq!(routed.as_bstr(), &text.replace("command = $nvcc", start));
        assert_eq!(routed_ninja(&routed, &launcher), routed);
    }
}
