//! Asks a compiler what it runs and where it searches, under a build's own flags.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Doubt, Location, Recorder, State, find_program, os};
use serde::{Deserialize, Serialize};

use crate::answers::Answer;
use crate::compiler::is_elf;
use crate::indirect::Collector;
use crate::{Compiler, Error, Family, Runner, flags, words};

/// The shared libraries that hold a tool's logic, as opposed to its C runtime.
const TOOL_LIBRARIES: &[&str] =
    &["libclang", "libLLVM", "libbfd", "libopcodes", "libisl", "libmpfr", "libmpc", "libgmp"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Probe {
    pub quote: Vec<PathBuf>,
    pub angle: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
    pub duplicates: Vec<PathBuf>,
    /// gcc is told more than other compilers are, also where nvcc runs it.
    pub gcc_major: Option<u32>,
    pub parts: Parts,
}

/// The pieces of a toolchain behind its driver.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Parts {
    /// Paths, or names to be found on `PATH`.
    pub programs: Vec<PathBuf>,
    /// Where gcc looks for programs before `PATH`.
    pub program_folders: Vec<PathBuf>,
    /// Libraries, specs and configuration files.
    pub files: Vec<PathBuf>,
    /// clang chooses among their entries: the newest gcc for its C++ library, and configuration files.
    pub listed_folders: Vec<PathBuf>,
    /// Where a file of options would be read, if there were one.
    pub absent: Vec<PathBuf>,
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
    /// `command` is the compiler with its flags. `None` if it rejects them, or hides what it reads.
    pub fn of(
        compiler: &Compiler,
        runner: &Runner,
        command: Vec<OsString>,
        language: &str,
    ) -> Result<Option<Self>, Error> {
        match compiler.kind().family {
            Family::Other => Ok(None),
            Family::Nvcc => crate::nvcc::probe(runner, command),
            Family::TinyCc => Self::of_tinycc(compiler, runner, command),
            Family::Msvc => Ok(Some(Self::of_msvc(compiler, runner, &command))),
            Family::ClangCl => {
                let source = runner.scratch.join("probe.c");
                fs_err::write(&source, "")?;
                let source = words::joined(if language == "c" { "/Tc" } else { "/Tp" }, source);
                let object = words::joined("/Fo", runner.scratch.join("probe.obj"));
                let tail = [words::list(&["-v", "/w", "/c"]), vec![source, object]].concat();
                Self::from_run(runner, &[command, tail].concat(), &[])
            }
            _ => Self::of_gnu(runner, command, language, &[]),
        }
    }

    pub fn of_gnu(
        runner: &Runner,
        mut argv: Vec<OsString>,
        language: &str,
        variables: &[(&str, &OsStr)],
    ) -> Result<Option<Self>, Error> {
        argv.extend(words::list(&["-v", "-w", "-c", "-x", language]));
        argv.extend([
            empty_file(runner.scratch)?.into(),
            "-o".into(),
            runner.scratch.join("probe.o").into(),
        ]);
        Self::from_run(runner, &argv, variables)
    }

    fn from_run(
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
                    words::path(line.strip_suffix(b" (framework directory)").unwrap_or(line))
                })
                .collect()
        };
        let ignored = |why: &str| -> Vec<_> {
            let quoted = output.lines().filter_map(|line| line.strip_prefix(why.as_bytes()));
            quoted.filter_map(|name| name.strip_suffix(b"\"")).map(words::path).collect()
        };
        let mut missing = ignored("ignoring nonexistent directory \"");
        // Each of HIP's passes has a list. A folder that only a later one has may come anywhere.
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
            parts
                .programs
                .extend(command.contains_str(" -o ").then(|| program_of(command)).flatten());
            parts
                .programs
                .extend(command.contains_str(" -output").then(|| program_of(command)).flatten());
            let words =
                command.contains_str("-bitcode").then(|| shlex::bytes::split(command)).flatten();
            let pairs = words.iter().flat_map(|words| words.windows(2));
            parts.files.extend(
                pairs
                    .filter(|pair| pair[0] == b"-mlink-builtin-bitcode")
                    .map(|pair| words::path(&pair[1])),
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

    /// It has no parts, and lists only its system folders.
    fn of_tinycc(
        compiler: &Compiler,
        runner: &Runner,
        command: Vec<OsString>,
    ) -> Result<Option<Self>, Error> {
        let mut angle = flags::folders_after(&command, "-I");
        angle.extend(runner.env.raw("CPATH").iter().flat_map(std::env::split_paths));
        angle.extend(tinycc_folders(runner, &command, "include:")?);
        let parts = Parts { programs: vec![compiler.program().into()], ..Parts::default() };
        Ok(Some(Self { angle, parts, ..Self::default() }))
    }

    /// cl does not say where it searches, but its rules are fixed.
    fn of_msvc(compiler: &Compiler, runner: &Runner, command: &[OsString]) -> Self {
        let mut angle = flags::folders_after(command, "-I");
        let listed =
            |name| compiler.variable(runner.env, name).map_or(&[][..], OsStr::as_encoded_bytes);
        angle.extend(listed("INCLUDE").split_str(";").filter(|it| !it.is_empty()).map(words::path));
        let mut missing = [
            flags::folders_after(command, "/external:I"),
            flags::folders_after(command, "-external:I"),
        ]
        .concat();
        missing.extend(
            listed("EXTERNAL_INCLUDE").split_str(";").filter(|it| !it.is_empty()).map(words::path),
        );
        let files =
            ["c1.dll", "c1xx.dll", "c2.dll"].map(|name| compiler.program().with_file_name(name));
        let parts = Parts {
            files: files.into_iter().filter(|it| it.is_file()).collect(),
            ..Parts::default()
        };
        Self { angle, missing, parts, ..Self::default() }
    }
}

/// The folders under one heading of TinyCC's description of itself.
pub(crate) fn tinycc_folders(
    runner: &Runner,
    command: &[OsString],
    heading: &str,
) -> Result<Vec<PathBuf>, Error> {
    let output = runner.run(&[command, &["-vv".into()]].concat())?.output;
    let lines = output.lines().skip_while(|line| *line != heading.as_bytes()).skip(1);
    Ok(lines.map_while(|line| line.strip_prefix(b"  ")).map(words::path).collect())
}

/// Compilers on Windows cannot read its null device.
pub(crate) fn empty_file(scratch: &Path) -> std::io::Result<PathBuf> {
    if !cfg!(windows) {
        return Ok(os::NULL_DEVICE.into());
    }
    let file = scratch.join("empty.h");
    fs_err::File::options().create(true).append(true).open(&file).map(|_| file)
}

pub(crate) fn split_list(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split_str(if cfg!(windows) { ";" } else { ":" })
}

/// clang quotes its commands. gcc does not, even when a path has spaces in it.
fn program_of(command: &[u8]) -> Option<PathBuf> {
    if command.starts_with(b"\"") {
        return Some(words::path(&shlex::bytes::Shlex::new(command).next()?));
    }
    let mut starts = command.find_iter(" ").map(|space| words::path(&command[..space]));
    starts.find(|start| start.components().count() == 1 || start.is_file())
}

impl Parts {
    /// Reads the preamble that `-v` and `-###` print.
    pub fn described_in(output: &[u8]) -> Self {
        let values = |label: &'static str| {
            output.lines().filter_map(move |line| line.strip_prefix(label.as_bytes()))
        };
        let folders = values("COMPILER_PATH=").take(1).flat_map(split_list);
        let gcc_versions = values("Selected GCC installation: ").take(1);
        let gcc_versions = gcc_versions.filter_map(|it| Some(words::path(it).parent()?.into()));
        let configurations =
            ["System configuration file directory: ", "User configuration file directory: "];
        let (configurations, mut absent): (Vec<_>, Vec<_>) = configurations
            .into_iter()
            .flat_map(values)
            .map(words::path)
            .partition(|it| it.is_dir());
        let library_folders = values("LIBRARY_PATH=").take(1).flat_map(split_list);
        absent.extend(
            library_folders
                .map(|it| words::path(it).join("specs"))
                .filter(|it| it.is_absolute() && !it.exists()),
        );
        Self {
            programs: values("COLLECT_GCC=").take(1).map(words::path).collect(),
            program_folders: folders.map(words::path).collect(),
            files: values("Reading specs from ")
                .chain(values("Configuration file: "))
                .map(words::path)
                .collect(),
            listed_folders: gcc_versions.chain(configurations).collect(),
            absent,
        }
    }

    /// Adds the files that its configuration files name, and the libraries of its programs.
    pub fn add_what_they_read(&mut self, runner: &Runner) -> Result<(), Error> {
        let mut collector = Collector::new(runner.workdir, runner.env);
        let configurations =
            self.files.iter().filter(|file| file.extension().is_some_and(|it| it == "cfg"));
        let flags: Vec<_> = configurations.map(|file| words::joined("--config=", file)).collect();
        collector.follow(&flags, Path::new(""))?;
        self.files.extend(collector.finish().files.into_iter().map(PathBuf::from));

        // The dynamic loader lists the libraries, as it does for `ldd`.
        let mut folders = vec![runner.workdir.to_path_buf()];
        folders.extend(runner.env.programs());
        for program in self
            .programs
            .iter()
            .filter_map(|name| find_program(&folders, name))
            .filter(|it| is_elf(it))
        {
            let trace = [("LD_TRACE_LOADED_OBJECTS", "1".as_ref())];
            let outcome = runner.run_with(&[program.into(), "--version".into()], &trace)?;
            let libraries = outcome.output.lines().filter_map(|line| {
                let (name, place) = line.trim_ascii().split_once_str(" => ")?;
                let is_logic =
                    TOOL_LIBRARIES.iter().any(|library| name.starts_with(library.as_bytes()));
                is_logic.then_some(words::path(place.rsplit_once_str(" (")?.0))
            });
            self.files.extend(libraries);
        }
        Ok(())
    }

    /// Records what stands, under each of `prefixes`, where a part would be taken from.
    pub fn record_rivals(&self, recorder: &mut Recorder, prefixes: &[&OsStr]) -> Result<(), Doubt> {
        let names = self.programs.iter().filter_map(|program| program.file_name());
        for name in names.chain(["specs", "ld", "as"].map(OsStr::new)) {
            for prefix in prefixes {
                let joined: OsString = [prefix, name].into_iter().collect();
                for path in [Path::new(prefix).join(name), joined.into()] {
                    let file = Location::literal(path);
                    let name = file.path.file_name().unwrap_or_default();
                    if let Some(found) = recorder.find(&file.folder(), name.as_ref()) {
                        recorder.observed(found, State::Present)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `locate` says how a path was reached.
    pub fn record(
        &self,
        recorder: &mut Recorder,
        locate: &dyn Fn(&Path) -> Location,
    ) -> Result<(), Doubt> {
        for program in &self.programs {
            if program.components().count() > 1 {
                let program = &find_program(&[PathBuf::new()], program).unwrap_or(program.clone());
                recorder.program(locate(program))?;
                continue;
            }
            let nearer = self
                .program_folders
                .iter()
                .find_map(|folder| recorder.find(&locate(folder), program));
            recorder.program(
                nearer.map_or_else(|| Location::program(program), |found| found.location),
            )?;
        }
        for file in &self.files {
            recorder.program(locate(file))?;
        }
        for location in self.absent.iter().map(Location::literal) {
            if let Some(found) = recorder
                .find(&location.folder(), location.path.file_name().unwrap_or_default().as_ref())
            {
                return Err(Doubt::changed(&found.path));
            }
        }
        self.listed_folders
            .iter()
            .try_for_each(|folder| recorder.listing(Location::literal(folder)))
    }
}
