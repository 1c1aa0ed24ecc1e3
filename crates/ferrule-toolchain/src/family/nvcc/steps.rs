//! The commands that nvcc would run.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_sys::{Env, Error, Runner, argv};

use crate::family::interface::driver::Commands;
use crate::family::nvcc::options::{self, FLAG_VARIABLES};
use crate::probe::parts::{self, Parts};

/// What `nvcc --dryrun` says that it would do.
pub(crate) struct Steps {
    variables: Vec<(Vec<u8>, Vec<u8>)>,
    pub commands: Vec<Vec<OsString>>,
    /// Whether some command needs a shell to interpret it, or the dry run failed.
    pub needs_shell: bool,
}

impl Steps {
    pub fn list(runner: &Runner, argv: &[OsString]) -> Result<Self, Error> {
        // With `--threads`, nvcc lists each command with a shell's redirections.
        let variables = FLAG_VARIABLES.iter().filter_map(|name| {
            let words = runner.variable(name)?.as_encoded_bytes().split_str(" ");
            let words = options::without_threads(&Vec::from_iter(words.map(argv::from_bytes)));
            Some((*name, words.join(" ".as_ref())))
        });
        let variables = Vec::from_iter(variables);
        let outcome = runner.run_with(
            &[options::without_threads(argv), vec!["--dryrun".into()]].concat(),
            &Vec::from_iter(variables.iter().map(|(name, value)| (*name, &**value))),
        )?;
        let mut this = Self {
            variables: Vec::new(),
            commands: Vec::new(),
            needs_shell: !outcome.status.success(),
        };
        for line in outcome.output.lines().filter_map(|line| line.strip_prefix(b"#$ ")) {
            let first = line.split_str(" ").next().unwrap_or_default();
            if let (true, Some((name, value))) = (first.contains(&b'='), line.split_once_str("=")) {
                this.variables.push((name.into(), value.into()));
            } else if first != b"--" && first != b"rm" {
                let expand = |word: &Vec<u8>| {
                    argv::from_bytes(&word.replace("$CICC_PATH", this.variable("CICC_PATH")))
                };
                let command =
                    shlex::bytes::split(line).map(|words| words.iter().map(expand).collect());
                this.needs_shell |=
                    command.is_none() || has_shell_syntax(&line.replace("$CICC_PATH", ""));
                this.commands.extend(command.filter(|words: &Vec<_>| !words.is_empty()));
            }
        }
        Ok(this)
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.variables.iter().map(|(name, value)| (argv::from_bytes(name), argv::from_bytes(value)))
    }

    pub fn variable(&self, name: &str) -> &[u8] {
        self.variables
            .iter()
            .rfind(|(found, _)| found == name.as_bytes())
            .map_or(&[], |(_, value)| value)
    }

    /// One of the commands, with the program that nvcc would find for it.
    pub fn with_program(&self, command: &[OsString]) -> Option<Vec<OsString>> {
        let folders: Vec<_> = parts::split_list(self.variable("PATH")).map(argv::path).collect();
        let program = ferrule_sys::find_program(&folders, command.first()?.as_ref())?;
        Some([&[program.into()], &command[1..]].concat())
    }

    /// The commands that `is_wanted` picks, ready to run. `None` if only nvcc can run them.
    pub fn runnable(&self, is_wanted: impl Fn(&[OsString]) -> bool) -> Option<Commands> {
        let wanted = self.commands.iter().filter(|command| is_wanted(command));
        let commands =
            wanted.map(|command| self.with_program(command)).collect::<Option<Vec<_>>>()?;
        (!commands.is_empty() && !self.needs_shell)
            .then(|| Commands { commands, variables: self.variables().collect() })
    }

    /// Adds nvcc's own programs and files.
    pub fn add_parts(&self, parts: &mut Parts, env: &Env) {
        // nvcc puts its own folders before the caller's PATH.
        let (path, caller) = (self.variable("PATH"), env.raw("PATH").unwrap_or_default());
        let own_folders =
            parts::split_list(path.strip_suffix(caller.as_encoded_bytes()).unwrap_or(path));
        parts
            .program_folders
            .extend(own_folders.filter(|folder| !folder.is_empty()).map(argv::path));
        parts
            .programs
            .extend(self.commands.iter().filter_map(|command| command.first()).map(PathBuf::from));
        parts.files.push(argv::path(self.variable("_HERE_")).join("nvcc.profile"));
        let device_libraries = fs_err::read_dir(argv::path(self.variable("NVVMIR_LIBRARY_DIR")));
        parts
            .files
            .extend(device_libraries.into_iter().flatten().flatten().map(|entry| entry.path()));
        parts.files.retain(|file| file.is_file());
    }
}

/// Whether a shell would expand something in the line, or see more than one plain command there.
fn has_shell_syntax(line: &[u8]) -> bool {
    let mut outside_quotes = line.split_str("\"").step_by(2);
    line.find_byteset("$`*?").is_some()
        || outside_quotes.any(|text| text.find_byteset(";&|<>~#{[").is_some())
}
