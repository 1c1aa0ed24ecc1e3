//! Asks a compiler's wrapper, such as `mpicc` or Spack's, what it would run.
//!
//! A wrapper may take flags from any variable or file, so only a run can tell.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_cache::read_at_most;
use ferrule_sys::{Env, Error, Runner, argv};

use crate::discover::compilers::locate;
use crate::family::interface::driver::Driver;

const LARGEST_ALIAS: u64 = 4096;
/// Marks the words that differ from run to run, or from folder to folder, to no effect.
const INCIDENTAL: [&str; 4] = [SCRATCH, "tmpxft_", "-compilation-dir=", "LD_LIBRARY_PATH="];
const SCRATCH: &str = "<scratch>";

/// Whether the command that `program` runs may change although its file does not.
pub(crate) fn may_vary(program: &Path, driver: &dyn Driver, env: &Env) -> bool {
    let is_compiler = |program: &Path| {
        driver.is_bare(program)
            && !argv::starts_with(program.file_name().unwrap_or_default(), "mpi")
    };
    let is_alias =
        || aliased(program).and_then(|it| locate(env, &it)).is_some_and(|it| is_compiler(&it));
    program.is_file() && !is_compiler(program) && !is_alias()
}

/// Whether a program with a name like gcc's or clang's is really one of those, and not a compiled
/// wrapper. Each has the name of a variable that only it uses.
pub(crate) fn is_driver(program: &Path) -> bool {
    let marks = ["COLLECT_GCC_OPTIONS", "CCC_OVERRIDE_OPTIONS"];
    fs_err::read(program).is_ok_and(|code| marks.iter().any(|it| code.contains_str(it)))
}

/// The program of a shell script that is one fixed command, such as `exec gcc -m64 "$@"`.
fn aliased(script: &Path) -> Option<OsString> {
    let text = read_at_most(script, LARGEST_ALIAS).ok()?;
    let lines = text.lines().map(<[u8]>::trim_ascii);
    let [line] = Vec::from_iter(lines.filter(|it| !it.is_empty() && !it.starts_with(b"#")))[..]
    else {
        return None;
    };
    let fixed = line.replace("\"$@\"", "");
    let words =
        shlex::bytes::split(&fixed).filter(|_| fixed.find_byteset("$`@;&|<>(*?~").is_none())?;
    words.iter().find(|it| *it != b"exec" && !it.contains(&b'=')).map(|it| argv::from_bytes(it))
}

/// The words that `command` prints for each of the `questions`, which are flags that make a compiler
/// list its commands.
pub(crate) fn ask(
    runner: &Runner,
    command: &[OsString],
    questions: &[&[&str]],
) -> Result<Vec<OsString>, Error> {
    let mut words = Vec::new();
    for (name, flags) in questions.iter().filter_map(|it| it.split_last()) {
        let [input, output] = [name, "output"].map(|name| runner.scratch.join(name));
        fs_err::write(&input, "")?;
        let files = [input.into(), "-o".into(), output.into()];
        let printed = runner.run(&[command, &argv::list(flags), &files].concat())?.output;
        // Only the folder's own name is sought, since a compiler may quote the rest of its path.
        let scratch = runner.scratch.file_name().unwrap_or_default().as_encoded_bytes();
        let printed = printed.replace(scratch, SCRATCH);
        let matters = |word: &&[u8]| {
            !word.starts_with(b"PATH=") && !INCIDENTAL.iter().any(|it| word.contains_str(it))
        };
        words
            .extend(printed.fields_with(char::is_whitespace).filter(matters).map(argv::from_bytes));
    }
    Ok(words)
}
