//! Keeps a command within the system's limits, by moving its arguments into a file.

use std::ffi::OsString;

use ferrule_cache::os;
use ferrule_sys::{Error, Runner, argv};

/// How a tool is given a file of arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResponseSyntax {
    /// `@FILE`, quoted by gcc's rules.
    Gnu,
    /// `@FILE`, quoted by the rules of Windows.
    Microsoft,
    /// `--options-file=FILE`.
    OptionsFile,
}

/// The length above which arguments move into a file. Windows allows 32,767 characters, or a
/// quarter of that for a batch file.
const LONGEST_COMMAND: usize = if cfg!(windows) { 8000 } else { 1 << 20 };

/// Rewrites `argv` to fit the system's limits on the length of paths and of commands.
pub(crate) fn fit(
    syntax: ResponseSyntax,
    runner: &Runner,
    argv: &[OsString],
    program_words: usize,
) -> Result<Vec<OsString>, Error> {
    let shorten = |word: &OsString| {
        let flag = ["-I", "-L", "/LIBPATH:", "/Tc", "/Tp", "/Fo", "/OUT:", ""]
            .into_iter()
            .find_map(|flag| Some((flag, argv::strip(word, flag)?)));
        flag.map_or(word.clone(), |(flag, path)| argv::joined(flag, os::short_path(path.as_ref())))
    };
    let mut argv: Vec<_> = argv.iter().map(shorten).collect();
    if argv.iter().map(|word| word.len() + 3).sum::<usize>() > LONGEST_COMMAND {
        let for_msvc = syntax == ResponseSyntax::Microsoft;
        let text = argv::response_text(&argv.split_off(program_words), for_msvc);
        let (_, file) = tempfile::Builder::new()
            .suffix(".rsp")
            .tempfile_in(runner.scratch)?
            .keep()
            .map_err(|it| it.error)?;
        // Without a byte order mark, Microsoft's tools read the file in the system's code page.
        fs_err::write(&file, [if for_msvc { "\u{feff}" } else { "" }.as_bytes(), &text].concat())?;
        argv.push(argv::joined(
            if syntax == ResponseSyntax::OptionsFile { "--options-file=" } else { "@" },
            file,
        ));
    }
    Ok(argv)
}
