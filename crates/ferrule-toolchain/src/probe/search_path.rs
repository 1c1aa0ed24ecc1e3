//! Asks a compiler what it runs and where it searches, under a build's own flags.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::os;
use ferrule_sys::{Error, Runner, argv};
use serde::{Deserialize, Serialize};

use crate::probe::parts::Parts;
use crate::probe::probe_cache::Answer;

/// Where a compiler seeks headers, and what it runs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    pub quote: Vec<PathBuf>,
    pub angle: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
    pub duplicates: Vec<PathBuf>,
    /// gcc's major version, if this is gcc or an nvcc that runs gcc. gcc gets more flags than other
    /// compilers do.
    pub gcc_major: Option<u32>,
    pub parts: Parts,
}

impl Answer for Probe {
    fn parts(&self) -> &Parts {
        &self.parts
    }

    fn folders(&self) -> Vec<&PathBuf> {
        [&self.quote, &self.angle, &self.missing, &self.duplicates].into_iter().flatten().collect()
    }
}

impl Probe {
    /// Probes `argv`, which is a compiler with gcc's options, and its flags. `None` if the compiler
    /// rejects the flags, or hides what it reads.
    pub fn of_gnu(
        runner: &Runner,
        mut argv: Vec<OsString>,
        language: &str,
        variables: &[(&str, &OsStr)],
    ) -> Result<Option<Self>, Error> {
        argv.extend(argv::list(&["-v", "-w", "-c", "-x", language]));
        argv.extend([
            empty_file(runner.scratch)?.into(),
            "-o".into(),
            runner.scratch.join("probe.o").into(),
        ]);
        Self::from_run(runner, &argv, variables)
    }

    /// Reads what `argv`, a command with `-v`, prints.
    pub fn from_run(
        runner: &Runner,
        argv: &[OsString],
        variables: &[(&str, &OsStr)],
    ) -> Result<Option<Self>, Error> {
        let outcome = runner.run_with(argv, variables)?;
        let Some(mut probe) = Self::parse(&outcome.output).filter(|_| outcome.status.success())
        else {
            return Ok(None);
        };
        probe.parts.add_what_they_read(runner)?;
        Ok(Some(probe))
    }

    fn parse(output: &[u8]) -> Option<Self> {
        // A wrapper that adds `-MMD` would keep system headers off the list of files.
        let says = |text: &str| output.contains_str(text);
        if says(" -MMD ") || (says(" -dependency-file ") && !says(" -sys-header-deps ")) {
            return None;
        }
        let gcc_version = output.split_once_str("\ngcc version ").map(|(_, version)| version);
        let (_, lists) = output.split_once_str("#include \"...\" search starts here:\n")?;
        let (quote, lists) = lists.split_once_str("#include <...> search starts here:\n")?;
        let (angle, after) = lists.split_once_str("End of search list.")?;
        let folders = |list: &[u8]| -> Vec<_> {
            let lines = list.lines().filter_map(|line| line.strip_prefix(b" "));
            lines
                .map(|line| {
                    argv::path(line.strip_suffix(b" (framework directory)").unwrap_or(line))
                })
                .collect()
        };
        let ignored = |why: &str| -> Vec<_> {
            let quoted = output.lines().filter_map(|line| line.strip_prefix(why.as_bytes()));
            quoted.filter_map(|name| name.strip_suffix(b"\"")).map(argv::path).collect()
        };
        let mut missing = ignored("ignoring nonexistent directory \"");
        // Each HIP pass prints its own search path. A folder that only a later pass has could come
        // at any position, so it is treated like a missing one.
        let later_lists = after.split_str("#include <...> search starts here:\n").skip(1);
        missing.extend(
            later_lists
                .filter_map(|it| it.split_once_str("End of"))
                .flat_map(|(it, _)| folders(it)),
        );
        let mut parts = Parts::described_in(output);
        for command in output
            .lines()
            .filter(|line| line.contains_str(" -o"))
            .filter_map(|line| line.strip_prefix(b" "))
        {
            if command.contains_str(" -o ") || command.contains_str(" -output") {
                parts.programs.extend(program_of(command));
            }
            let words =
                command.contains_str("-bitcode").then(|| shlex::bytes::split(command)).flatten();
            let pairs = words.iter().flat_map(|words| words.windows(2));
            parts.files.extend(
                pairs
                    .filter(|pair| pair[0] == b"-mlink-builtin-bitcode")
                    .map(|pair| argv::path(&pair[1])),
            );
        }
        parts.programs.sort();
        parts.programs.dedup();
        Some(Self {
            quote: folders(quote),
            angle: folders(angle),
            missing,
            duplicates: ignored("ignoring duplicate directory \""),
            gcc_major: gcc_version
                .and_then(|it| it.split_str(".").next()?.to_str().ok()?.parse().ok()),
            parts,
        })
    }
}

/// An empty file to compile: the null device, except on Windows, whose compilers cannot read it.
pub(crate) fn empty_file(scratch: &Path) -> std::io::Result<PathBuf> {
    if !cfg!(windows) {
        return Ok(os::NULL_DEVICE.into());
    }
    let file = scratch.join("empty.h");
    fs_err::File::options().create(true).append(true).open(&file).map(|_| file)
}

/// The program of a command that `-v` printed. clang quotes its commands. gcc does not, even when a
/// path has spaces in it.
fn program_of(command: &[u8]) -> Option<PathBuf> {
    if command.starts_with(b"\"") {
        return Some(argv::path(&shlex::bytes::Shlex::new(command).next()?));
    }
    let mut starts = command.find_iter(" ").map(|space| argv::path(&command[..space]));
    starts.find(|start| start.components().count() == 1 || start.is_file())
}
