//! What is special about running nvcc.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Location, Roots, find_program, os};
use tempfile::TempDir;

use crate::probe::{self, Probe};
use crate::response_files::{self, Expansion};
use crate::{Env, Error, Family, Kind, Ran, Runner, device_lto, discover, flags, words};

const LAUNCHERS: &[&str] = &["ccache", "sccache", "distcc"];
pub const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
const HOST_COMPILER: &[&str] = &["-ccbin", "--compiler-bindir"];

/// Whether `flags` set one of nvcc's own options, as opposed to passing it on to another tool.
pub fn has_option(flags: &[OsString], names: &[&str]) -> bool {
    let is_option = |flag: &OsString| {
        let name = flag.as_encoded_bytes().split_str("=").next().unwrap_or_default();
        names.iter().any(|known| name == known.as_bytes())
    };
    let is_forwarded = |index: usize| index > 0 && flags::forwards_next(&flags[index - 1]);
    flags.iter().enumerate().any(|(index, flag)| is_option(flag) && !is_forwarded(index))
}

/// The options that nvcc puts before and after those on its command, with their files expanded.
pub fn options_from_variables(env: &Env, workdir: &Path) -> Result<[Vec<OsString>; 2], Error> {
    let [before, after] = FLAG_VARIABLES.map(|name| {
        let options = words::of_response_file(env.get(name).unwrap_or_default().as_encoded_bytes());
        response_files::expand(&options, workdir, Expansion::NvccsOwn)
            .map_err(|error| Error::Invalid(format!("{name}: {error}")))
    });
    Ok([before?, after?])
}

/// Whether the flags ask for relocatable device code, which needs a device link.
pub fn is_relocatable(flags: &[OsString]) -> bool {
    let line = flags.join(" ".as_ref()).to_string_lossy().replace('=', " ");
    let words: Vec<_> = line.split(' ').collect();
    let last =
        words.windows(2).rfind(|pair| ["-rdc", "--relocatable-device-code"].contains(&pair[0]));
    last.map_or(
        has_option(flags, &[&["-dc", "--device-c"], device_lto::SWITCHES].concat()),
        |pair| pair[1] == "true",
    )
}

/// Those of a compile's flags that its device link must have too.
pub fn for_device_link(flags: &[OsString]) -> Vec<OsString> {
    const WITH_VALUE: &[&str] = &[
        "-arch",
        "--gpu-architecture",
        "-gencode",
        "--generate-code",
        "-code",
        "--gpu-code",
        "-ccbin",
        "--compiler-bindir",
        "-Xnvlink",
        "--nvlink-options",
        "-maxrregcount",
        "--maxrregcount",
    ];
    const ALONE: &[&str] = &[
        "-G",
        "--device-debug",
        "-lineinfo",
        "--no-compress",
        "-allow-unsupported-compiler",
        "--allow-unsupported-compiler",
    ];
    let (mut kept, mut flags) = (Vec::new(), flags.iter());
    while let Some(flag) = flags.next() {
        if WITH_VALUE.iter().any(|name| flag == name) {
            kept.extend([flag].into_iter().chain(flags.next()).cloned());
        } else if flags::forwards_next(flag) {
            flags.next();
        } else if has_option(
            std::slice::from_ref(flag),
            &[WITH_VALUE, ALONE, device_lto::SWITCHES].concat(),
        ) {
            kept.push(flag.clone());
        }
    }
    kept
}

/// Passes one argument to the host compiler. nvcc splits it at commas, and then a shell reads it.
pub fn for_host(argument: &OsStr) -> [OsString; 2] {
    let mut escaped = Vec::new();
    for &byte in argument.as_encoded_bytes() {
        match byte {
            b',' => escaped.push(b'\\'),
            b'\\' | b'"' | b'\'' => escaped.extend(br"\\\"),
            _ if byte.is_ascii_alphanumeric()
                || !byte.is_ascii()
                || b"-_=+/.:@%".contains(&byte) => {}
            _ => escaped.extend(br"\\"),
        }
        escaped.push(byte);
    }
    ["-Xcompiler".into(), words::from_bytes(&escaped)]
}

/// nvcc does not know `-iquote`, but its preprocessor does.
pub(crate) fn with_quote_folders(flags: Vec<OsString>) -> Vec<OsString> {
    let mut translated = Vec::<OsString>::new();
    for flag in flags {
        let is_forwarded = translated.last().is_some_and(|previous| flags::forwards_next(previous));
        if words::starts_with(&flag, "-iquote") && !is_forwarded {
            translated.extend(for_host(&flag));
        } else {
            translated.push(flag);
        }
    }
    translated
}

/// Makes `CC` nvcc's host compiler, unless the flags name one.
pub fn host_compiler_flags(env: &Env, flags: &[OsString]) -> Result<Vec<OsString>, Error> {
    if has_option(flags, HOST_COMPILER) {
        return Ok(Vec::new());
    }
    let command = discover::command_in(env, "CC")?.unwrap_or_default();
    let is_launcher =
        |word: &&OsString| LAUNCHERS.iter().any(|launcher| Path::new(word).ends_with(launcher));
    let mut command = command.iter().skip_while(is_launcher);
    let Some(program) = command.next() else { return Ok(Vec::new()) };
    Ok(["-ccbin".into(), program.clone()]
        .into_iter()
        .chain(command.flat_map(|word| for_host(word)))
        .collect())
}

/// The command in `PYTORCH_NVCC`, which takes the place of the toolkit's nvcc.
pub fn command_from_env(env: &Env) -> Result<Option<Vec<OsString>>, Error> {
    discover::command_in(env, "PYTORCH_NVCC")
}

/// What `nvcc --dryrun` says that it would do.
pub(crate) struct Steps {
    variables: Vec<(Vec<u8>, Vec<u8>)>,
    pub commands: Vec<Vec<OsString>>,
    /// A shell would make something else of some command than its words.
    pub needs_shell: bool,
}

impl Steps {
    pub fn list(runner: &Runner, argv: &[OsString]) -> Result<Self, Error> {
        let outcome = runner.run(&[argv, &["--dryrun".into()]].concat())?;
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
                    words::from_bytes(&word.replace("$CICC_PATH", this.variable("CICC_PATH")))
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
        self.variables
            .iter()
            .map(|(name, value)| (words::from_bytes(name), words::from_bytes(value)))
    }

    pub fn variable(&self, name: &str) -> &[u8] {
        self.variables
            .iter()
            .rfind(|(found, _)| found == name.as_bytes())
            .map_or(&[], |(_, value)| value)
    }

    /// One of the commands, with the program that nvcc would find for it.
    pub fn with_program(&self, command: &[OsString]) -> Option<Vec<OsString>> {
        let folders: Vec<_> = probe::split_list(self.variable("PATH")).map(words::path).collect();
        let program = find_program(&folders, command.first()?.as_ref())?;
        Some([&[program.into()], &command[1..]].concat())
    }

    /// Adds nvcc's own programs and files.
    pub fn add_parts(&self, parts: &mut probe::Parts, env: &Env) {
        // nvcc puts its own folders before the caller's PATH.
        let (path, caller) = (self.variable("PATH"), env.raw("PATH").unwrap_or_default());
        let own_folders =
            probe::split_list(path.strip_suffix(caller.as_encoded_bytes()).unwrap_or(path));
        parts
            .program_folders
            .extend(own_folders.filter(|folder| !folder.is_empty()).map(words::path));
        parts
            .programs
            .extend(self.commands.iter().filter_map(|command| command.first()).map(PathBuf::from));
        parts.files.push(words::path(self.variable("_HERE_")).join("nvcc.profile"));
        let device_libraries = fs_err::read_dir(words::path(self.variable("NVVMIR_LIBRARY_DIR")));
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

/// Lists nvcc's steps, then probes the host compiler just as nvcc would call it to preprocess.
pub(crate) fn probe(runner: &Runner, mut argv: Vec<OsString>) -> Result<Option<Probe>, Error> {
    let source = runner.scratch.join("probe.cu");
    fs_err::write(&source, "")?;
    argv.extend(["-c".into(), source.clone().into()]);
    let steps = Steps::list(runner, &argv)?;
    let Some(preprocess) =
        steps.commands.iter().find(|command| command.iter().any(|word| word == "-E"))
    else {
        return Ok(None);
    };
    let before_source = preprocess.iter().take_while(|word| Path::new(word) != source);
    let host: Vec<_> = before_source.filter(|word| *word != "-E").cloned().collect();
    let (host, search_path) =
        (flags::split_forced_includes(&host).1, words::from_bytes(steps.variable("PATH")));
    let variables = [("PATH", &*search_path)];
    let Some(mut probe) = Probe::of_gnu(runner, host.clone(), "c++", &variables)? else {
        return Ok(None);
    };
    // `CC` does not count while an option names another host compiler.
    let from_cc = host_compiler_flags(runner.env, &[])?;
    let [_, appended] = options_from_variables(runner.env, runner.workdir)?;
    let is_named = has_option(&appended, HOST_COMPILER)
        || has_option(&argv, HOST_COMPILER) && !from_cc.get(1).is_some_and(|cc| argv.contains(cc));
    let check = words::list(&["-include", "crt/host_config.h", "-fsyntax-only", "-x", "c++"]);
    let check = [host, check, vec![probe::empty_file(runner.scratch)?.into()]].concat();
    refuse_unsupported_host(&runner.run_with(&check, &variables)?.output, is_named, runner.env)?;
    steps.add_parts(&mut probe.parts, runner.env);
    Ok(Some(probe))
}

/// The toolkit's header knows which host compilers it takes.
fn refuse_unsupported_host(output: &[u8], is_named: bool, env: &Env) -> Result<(), Error> {
    let is_refusal = |line: &&[u8]| line.contains_str("error") && line.contains_str("unsupported ");
    let refusal =
        output.lines().find(is_refusal).and_then(|line| line.split_once_str("unsupported "));
    let Some((_, refusal)) = refusal else { return Ok(()) };
    let refusal = refusal.split_str(" The nvcc flag").next().unwrap_or_default().to_str_lossy();
    let newest =
        refusal.split_once("later than ").and_then(|(_, it)| it.split(' ').next()?.parse().ok());
    let mut installed = discover::versions_on_path(env, "gcc").into_iter();
    let hint = match (newest, installed.find(|(major, _)| *major > 0 && Some(*major) <= newest)) {
        (_, Some((_, gcc))) => format!("set CC={}, which this nvcc supports", gcc.display()),
        (Some(newest), _) => format!(
            "run `apt install g++-{newest}` and set CC=gcc-{newest}, or use a newer toolkit"
        ),
        _ => "set CC to a compiler that this nvcc supports".into(),
    };
    let hint = if is_named { format!("remove the `-ccbin` option, and {hint}") } else { hint };
    Err(Error::setup(format!("nvcc refuses its host compiler: unsupported {refusal}"), hint))
}

/// As much of it as the flags for the cache depend on. nvcc takes no clang without prefix maps.
pub(crate) fn host_kind(probe: &Probe) -> Kind {
    let (family, major) = probe.gcc_major.map_or((Family::Clang, 10), |major| (Family::Gcc, major));
    Kind { family, version: (major, 0), ..Kind::default() }
}

/// nvcc splits paths at commas and pastes them into shell commands, with little quoting.
pub fn can_spell(path: &Path) -> bool {
    let troublesome: &[u8] = if cfg!(windows) { b"," } else { b"$`'\",\\\n" };
    !path.as_os_str().as_encoded_bytes().iter().any(|byte| troublesome.contains(byte))
}

/// Links with plain names to the folders that nvcc cannot spell.
pub(crate) struct Aliases {
    pub roots: Roots,
    pub scratch: PathBuf,
    links: Vec<(PathBuf, PathBuf)>,
    folder: Option<TempDir>,
}

impl Aliases {
    pub fn new(roots: &Roots, scratch: &Path, source: &Location) -> Result<Self, Error> {
        if !can_spell(&source.path) {
            return Err(Error::Invalid(format!(
                "nvcc cannot compile a file named `{}`: rename it without quotes, commas, `$` or backslashes",
                source.path.display()
            )));
        }
        let mut this =
            Self { roots: roots.clone(), scratch: scratch.into(), links: Vec::new(), folder: None };
        this.scratch = this.alias(scratch)?;
        this.roots.anchors =
            roots.anchors.iter().map(|anchor| this.alias(anchor)).collect::<Result<_, _>>()?;
        Ok(this)
    }

    fn alias(&mut self, real: &Path) -> Result<PathBuf, Error> {
        if can_spell(real) {
            return Ok(real.into());
        }
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(TempDir::new_in(
                Some(std::env::temp_dir()).filter(|it| can_spell(it)).unwrap_or("/tmp".into()),
            )?),
        };
        let link = folder.path().join(format!("{}.link", self.links.len()));
        os::link_folder(real, &link)?;
        self.links.push((link.clone(), real.into()));
        Ok(link)
    }

    /// Puts the real paths back into what outlives the links.
    pub fn undo(self, mut ran: Ran) -> Ran {
        for (link, real) in &self.links {
            let restore = |text: &[u8]| {
                text.replace(
                    link.as_os_str().as_encoded_bytes(),
                    real.as_os_str().as_encoded_bytes(),
                )
            };
            ran.outcome.output = restore(&ran.outcome.output);
            for path in ran.files_read.iter_mut().chain([&mut ran.product]) {
                *path = words::path(&restore(path.as_os_str().as_encoded_bytes()));
            }
        }
        ran
    }
}
