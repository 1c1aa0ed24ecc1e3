//! The programs and files behind a compiler's driver, which a result depends on too.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Location, Recorder, State, Uncacheable};
use ferrule_sys::{Error, Runner, argv, find_program, is_elf};
use serde::{Deserialize, Serialize};

use crate::args::indirect::Collector;

/// The shared libraries that hold a tool's logic, as opposed to its C runtime.
const TOOL_LIBRARIES: &[&str] =
    &["libclang", "libLLVM", "libbfd", "libopcodes", "libisl", "libmpfr", "libmpc", "libgmp"];

/// The pieces of a toolchain behind its driver.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Parts {
    /// Paths, or names to be found on `PATH`.
    pub programs: Vec<PathBuf>,
    /// Where gcc looks for programs before `PATH`.
    pub program_folders: Vec<PathBuf>,
    /// Libraries, specs and configuration files.
    pub files: Vec<PathBuf>,
    /// Folders whose entries clang chooses among: gcc's versions, of which the newest supplies the
    /// C++ library, and configuration files.
    pub listed_folders: Vec<PathBuf>,
    /// Missing paths from which the driver would read options if they existed.
    pub absent: Vec<PathBuf>,
}

impl Parts {
    /// The folders of the headers that come with gcc, which finds them from `PREFIX/libexec/gcc/TARGET/VERSION/cc1plus`.
    pub fn folders_of_gccs_headers(&self) -> Vec<PathBuf> {
        let folders = |program: &Path| {
            let (target, prefix) = (program.ancestors().nth(2)?, program.ancestors().nth(5)?);
            target.parent().filter(|it| it.ends_with("gcc"))?;
            // conda keeps the C library's in the target's folder.
            let target = target.file_name()?.to_str()?;
            Some(["lib/gcc", "lib64/gcc", "include/c++", target].map(|it| prefix.join(it)))
        };
        let compilers = self.programs.iter().filter(|it| it.ends_with("cc1plus"));
        compilers.filter_map(|it| folders(it)).flatten().collect()
    }

    /// Reads the preamble that `-v` and `-###` print.
    pub fn described_in(output: &[u8]) -> Self {
        let values = |label: &'static str| {
            output.lines().filter_map(move |line| line.strip_prefix(label.as_bytes()))
        };
        let folders = values("COMPILER_PATH=").take(1).flat_map(split_list);
        let gcc_versions = values("Selected GCC installation: ").take(1);
        let gcc_versions = gcc_versions.filter_map(|it| Some(argv::path(it).parent()?.into()));
        let configurations =
            ["System configuration file directory: ", "User configuration file directory: "];
        let (configurations, mut absent): (Vec<_>, Vec<_>) =
            configurations.into_iter().flat_map(values).map(argv::path).partition(|it| it.is_dir());
        let library_folders = values("LIBRARY_PATH=").take(1).flat_map(split_list);
        absent.extend(
            library_folders
                .map(|it| argv::path(it).join("specs"))
                .filter(|it| it.is_absolute() && !it.exists()),
        );
        Self {
            programs: values("COLLECT_GCC=").take(1).map(argv::path).collect(),
            program_folders: folders.map(argv::path).collect(),
            files: values("Reading specs from ")
                .chain(values("Configuration file: "))
                .map(argv::path)
                .collect(),
            listed_folders: gcc_versions.chain(configurations).collect(),
            absent,
        }
    }

    /// Adds the files that the configuration files name, and the programs' shared libraries.
    pub fn add_what_they_read(&mut self, runner: &Runner) -> Result<(), Error> {
        let mut collector = Collector::new(runner.workdir, runner.env);
        let configurations =
            self.files.iter().filter(|file| file.extension().is_some_and(|it| it == "cfg"));
        let flags: Vec<_> = configurations.map(|file| argv::joined("--config=", file)).collect();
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
                is_logic.then_some(argv::path(place.rsplit_once_str(" (")?.0))
            });
            self.files.extend(libraries);
        }
        Ok(())
    }

    /// Records whether each of the `-B` `prefixes` has a file that would replace one of the parts.
    pub fn record_overrides(
        &self,
        recorder: &mut Recorder,
        prefixes: &[&OsStr],
    ) -> Result<(), Uncacheable> {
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

    /// Records the parts as facts. `locate` gives the location through which a path was reached.
    pub fn record(
        &self,
        recorder: &mut Recorder,
        locate: &dyn Fn(&Path) -> Location,
    ) -> Result<(), Uncacheable> {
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
        for location in self.absent.iter().map(|it| recorder.roots.of_compilers(it)) {
            if let Some(found) = recorder
                .find(&location.folder(), location.path.file_name().unwrap_or_default().as_ref())
            {
                return Err(Uncacheable::changed(&found.path));
            }
        }
        self.listed_folders
            .iter()
            .try_for_each(|folder| recorder.listing(recorder.roots.of_compilers(folder)))
    }
}

pub(crate) fn split_list(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split_str(if cfg!(windows) { ";" } else { ":" })
}
