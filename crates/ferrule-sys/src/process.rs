//! The only spawner of processes. Tools start from argument vectors, never through a shell.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use crate::cancel::Cancel;
use crate::env::Env;
use crate::error::Error;
use crate::processes::termination::wait_if_ending;
use crate::programs::find_program;
use crate::{argv, processes};

const SIGKILL: i32 = 9;
const OUTPUT_KEPT: u64 = 64 << 20;
/// How gcc, clang, collect2, nvcc and shells say that one of their children got SIGKILL.
const KILL_REPORTS: &[&str] = &[
    "Killed signal terminated program",
    "internal compiler error: Killed",
    "unable to execute command: Killed",
    "terminated with signal 9",
    "died due to signal 9",
];

pub struct Outcome {
    pub status: ExitStatus,
    /// Standard output and standard error, interleaved.
    pub output: Vec<u8>,
}

impl Outcome {
    /// The outcome of a tool that printed `output`, and exited with status 1.
    pub fn failure(output: Vec<u8>) -> Self {
        #[cfg(unix)]
        let status = std::os::unix::process::ExitStatusExt::from_raw(1 << 8);
        #[cfg(windows)]
        let status = std::os::windows::process::ExitStatusExt::from_raw(1);
        Self { status, output }
    }

    /// Whether the tool or one of its children got SIGKILL, which nearly always means that memory
    /// ran out.
    pub fn was_killed(&self) -> bool {
        #[cfg(unix)]
        if std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(SIGKILL) {
            return true;
        }
        let is_reported = |line: &[u8]| {
            // Skip indented lines, which quote the user's source.
            line == b"Killed"
                || !line.starts_with(b" ") && KILL_REPORTS.iter().any(|it| line.contains_str(it))
        };
        self.status.code() == Some(128 + SIGKILL)
            || !self.status.success() && self.output.lines().any(is_reported)
    }
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub env: &'a Env,
    pub cancel: &'a Cancel,
    pub workdir: &'a Path,
    /// The folder for the tools' temporary files, so that a killed tool leaves none behind.
    pub scratch: &'a Path,
    /// The variables that the compiler needs beyond the caller's environment.
    pub variables: &'a [(OsString, OsString)],
}

impl Runner<'_> {
    pub fn run(&self, argv: &[OsString]) -> Result<Outcome, Error> {
        self.run_with(argv, &[])
    }

    /// Has glibc's `malloc` ask for transparent huge pages, unless the user has tuned glibc. Page faults would take a
    /// tenth of `cudafe++`'s time, and a twentieth of clang's.
    pub fn run_with_huge_pages(&self, argv: &[OsString]) -> Result<Outcome, Error> {
        const NAME: &str = "GLIBC_TUNABLES";
        let tunables = self.variable(NAME).unwrap_or("glibc.malloc.hugetlb=1".as_ref());
        self.run_with(argv, &[(NAME, tunables)])
    }

    /// A variable as the tools will see it.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let own = self.variables.iter().find(|(found, _)| found == name);
        own.map(|(_, value)| value.as_os_str()).or(self.env.get(name))
    }

    /// The folder for zig's own cache. It starts empty for each step, because that cache does not
    /// notice a new header that shadows another.
    pub fn zig_cache(&self) -> PathBuf {
        self.scratch.join("zig")
    }

    /// Runs a tool with extra `variables`. The tool stays in the caller's process group, so that
    /// Ctrl-Z and signals to the job reach it.
    pub fn run_with(
        &self,
        argv: &[OsString],
        variables: &[(&str, &OsStr)],
    ) -> Result<Outcome, Error> {
        self.cancel.check()?;
        let program = Path::new(argv.first().map_or("".as_ref(), OsString::as_os_str)).file_name();
        let _span =
            self.env.detailed_span(program.unwrap_or_default().display(), || argv::quote(argv));
        // Output goes to a file, because a daemon that a tool leaves behind would hold a pipe open
        // for ever. The file is in memory, so that a tool can still report a full disk.
        let mut log = file_in_memory().or_else(|_| tempfile::tempfile_in(self.scratch))?;
        let child = self.spawn(argv, |command| {
            command
                .current_dir(self.workdir)
                .envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, self.scratch)))
                .env("ZIG_LOCAL_CACHE_DIR", self.zig_cache())
                // Diagnostics and probes are parsed, so they must be in English.
                .envs([("LC_ALL", "C"), ("VSLANG", "1033")])
                // If the user's compiler is ccache, its direct mode would miss shadowing headers.
                .envs([("CCACHE_NODIRECT", "1"), ("CCACHE_NODEPEND", "1")])
                // A tool might print the remote cache's address and secret, or send them on.
                .env_remove("FERRULE_REMOTE_CACHE")
                .env_remove("FERRULE_REMOTE_SECRET")
                .env_remove("FERRULE_SIGNING_KEY")
                .env_remove("DEPENDENCIES_OUTPUT")
                .env_remove("SUNPRO_DEPENDENCIES")
                .envs(self.variables.iter().cloned())
                .envs(variables.iter().copied())
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?);
            Ok(())
        })?;
        let status = self.wait(child)?;
        let mut output = Vec::new();
        log.rewind().and_then(|()| log.take(OUTPUT_KEPT).read_to_end(&mut output))?;
        Ok(Outcome { status, output: output.replace("\r\n", "\n") })
    }

    /// Runs a program that puts itself in the background. It gets none of the caller's streams.
    pub fn launch(&self, argv: &[OsString], input: &[u8]) -> Result<(), Error> {
        let mut file = tempfile::tempfile_in(self.scratch)?;
        file.write_all(input).and_then(|()| file.rewind())?;
        let child = self.spawn(argv, |command| {
            command.current_dir("/").stdin(file.try_clone()?);
            command.stdout(Stdio::null()).stderr(Stdio::null());
            Ok(())
        })?;
        // Windows has no fork, so the child is the background program itself. It also has no
        // zombies, so there is no need to wait.
        if cfg!(windows) { Ok(()) } else { self.wait(child).map(drop) }
    }

    fn spawn(
        &self,
        argv: &[OsString],
        set_up: impl Fn(&mut Command) -> io::Result<()>,
    ) -> Result<Child, Error> {
        let prepare = |file: Option<&Path>| {
            let mut command = command(self.env, argv, file)?;
            set_up(&mut command).map(|()| command)
        };
        let mut by_name = prepare(None)?;
        wait_if_ending();
        // Start the program by its full path, because std forks for a bare name. A fork copies the
        // page tables of a large process, and runs its libraries' fork handlers. The bare name is
        // the fallback, which a script with no `#!` needs.
        if let Some(file) = file_on_path(&by_name)
            && let Ok(child) = prepare(Some(&file))?.spawn()
        {
            return Ok(child);
        }
        by_name.spawn().map_err(|error| {
            let program = by_name.get_program().display();
            Error::setup(
                format!("cannot start `{program}`: {error}"),
                "check that it runs in a terminal",
            )
        })
    }

    fn wait(&self, mut child: Child) -> Result<ExitStatus, Error> {
        let started = Instant::now();
        loop {
            if let Some(status) = child.try_wait().map_err(lost_status)? {
                wait_if_ending();
                return Ok(status);
            }
            if let Err(interrupted) = self.cancel.check() {
                processes::kill_tree(child.id());
                child.wait()?;
                return Err(interrupted);
            }
            let pause = started.elapsed() / 100;
            std::thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(10)));
        }
    }
}

/// Replaces this process with a command, which then gets its signals. Windows has no `exec`, so
/// there this runs the command as a child and waits.
pub fn become_command(argv: &[OsString], env: &Env) -> io::Result<i32> {
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut command(env, argv, None)?));
    #[cfg(not(unix))]
    Ok(command(env, argv, None)?.status()?.code().unwrap_or(1))
}

/// Runs a command as [`become_command`] does, but calls `at_end` with whether it succeeded. This process
/// then ends in the same way.
#[cfg(target_os = "linux")]
pub fn run_to_the_end(argv: &[OsString], env: &Env, at_end: impl FnOnce(bool)) -> io::Result<i32> {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;

    let watched = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(watched)?;
    let mut child = command(env, argv, None)?.spawn()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        for info in signals.wait() {
            // The terminal sends its keys' signals to the command too. Those have a positive code.
            let is_from_keys = [SIGINT, SIGQUIT].contains(&info.si_signo) && info.si_code > 0;
            let signal = Signal::from_named_raw(info.si_signo);
            if let Some(signal) = signal.filter(|_| !is_from_keys && info.si_signo != SIGCHLD) {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    };
    at_end(status.success());
    let signal = status.signal();
    signal.map(signal_hook::low_level::emulate_default_handler).transpose()?;
    // Exit here, since Python would otherwise raise the Ctrl-C that the command has dealt with.
    std::process::exit(status.code().unwrap_or(128 + signal.unwrap_or_default()))
}

/// Outside Linux, signals are not passed on to a child, so there is no `at_end`.
#[cfg(not(target_os = "linux"))]
pub fn run_to_the_end(argv: &[OsString], env: &Env, _: impl FnOnce(bool)) -> io::Result<i32> {
    become_command(argv, env)
}

fn file_in_memory() -> io::Result<std::fs::File> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::memfd_create("output", rustix::fs::MemfdFlags::CLOEXEC)?.into());
    #[cfg(not(target_os = "linux"))]
    Err(io::ErrorKind::Unsupported.into())
}

#[expect(clippy::disallowed_methods, reason = "this is the spawner")]
fn command(env: &Env, argv: &[OsString], file: Option<&Path>) -> io::Result<Command> {
    let (name, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(file.unwrap_or(name.as_ref()));
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, name);
    command.args(arguments).env_clear().envs(env.variables());
    Ok(command)
}

/// The file that a bare name stands for, on the command's own `PATH`.
fn file_on_path(command: &Command) -> Option<PathBuf> {
    let name = command.get_program();
    if !cfg!(unix) || name.as_encoded_bytes().contains(&b'/') {
        return None;
    }
    let path = command.get_envs().find(|(variable, _)| *variable == "PATH")?.1?;
    let workdir = command.get_current_dir()?;
    let folders: Vec<_> = std::env::split_paths(path).map(|it| workdir.join(it)).collect();
    find_program(&folders, name.as_ref())
}

fn lost_status(error: io::Error) -> Error {
    Error::setup(
        format!("cannot learn whether a tool succeeded: {error}"),
        "this process ignores SIGCHLD or reaps every child; \
         call `signal.signal(signal.SIGCHLD, signal.SIG_DFL)` first",
    )
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_is_sought_on_the_tools_path_from_its_folder() {
        let folder = tempfile::tempdir().unwrap();
        let workdir = folder.path();
        for (name, text) in [("marked", "#!/bin/sh\necho 1"), ("unmarked", "echo 2")] {
            let file = workdir.join("bin").join(name);
            fs_err::create_dir_all(workdir.join("bin")).unwrap();
            fs_err::write(&file, text).unwrap();
            fs_err::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        let (env, cancel) = (&Env::of(&[("PATH", "/nowhere".as_ref())]), &Cancel::default());
        let runner = Runner { env, cancel, workdir, scratch: workdir, variables: &[] };
        let output = |argv: &[&str]| {
            let argv: Vec<_> = argv.iter().map(OsString::from).collect();
            runner.run_with(&argv, &[("PATH", "bin:/bin".as_ref())]).unwrap().output
        };
        assert_eq!(output(&["marked"]), b"1\n");
        assert_eq!(output(&["unmarked"]), b"2\n");
        assert_eq!(output(&["sh", "-c", "echo $0"]), b"sh\n");
    }
}
