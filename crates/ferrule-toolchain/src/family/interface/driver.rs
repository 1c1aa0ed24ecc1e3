//! All that differs between compiler families.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use ferrule_sys::{Env, Error, Platform, Runner, argv};

use crate::args::command_limit::ResponseSyntax;
use crate::args::flags;
use crate::deps::dep_format::DepFormat;
use crate::family::interface::features::Features;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::language::Language;
use crate::probe::linker::Linker;
use crate::probe::question::Question;
use crate::probe::search_path::Probe;
use crate::version::Version;

/// What a compile has to do with a precompiled header.
#[derive(Clone, Copy)]
pub enum PchUse<'a> {
    None,
    Make,
    Use(&'a Path),
}

/// Commands to run in turn, with the variables that they need.
pub struct Commands {
    pub commands: Vec<Vec<OsString>>,
    pub variables: Vec<(OsString, OsString)>,
}

/// How to run one family of compilers. Flags are kept in gcc's spelling, so the defaults suit any
/// compiler that takes gcc's flags. With only the defaults, builds work but are not cached.
pub trait Driver: Sync {
    /// The number that identifies this family in caches. It must never change.
    fn id(&self) -> u32;

    fn name(&self, kind: Kind) -> &'static str;

    fn describe(&self, kind: Kind) -> String {
        format!("{} {}.{}", self.name(kind), kind.version.0, kind.version.1)
    }

    /// The compiler's version, if it is of this family.
    fn recognise(&self, macro_probe: &MacroProbe) -> Result<Option<Version>, Error>;

    fn features(&self, _kind: Kind) -> Features {
        Features::default()
    }

    /// Whether `program` is the compiler itself, with no launcher or wrapper before it.
    fn is_bare(&self, _program: &Path) -> bool {
        false
    }

    /// The flags with which the compiler lists the commands of a compile or a link. Each list is one
    /// run, and ends with the name of an empty input.
    fn questions_for_wrapper(&self, _is_link: bool) -> &'static [&'static [&'static str]] {
        &[]
    }

    /// The host compiler that this one would run with these flags, and a driver that can ask it.
    fn host_program(&self, _flags: &[OsString], _env: &Env) -> Option<(PathBuf, &dyn Driver)> {
        None
    }

    /// Whether the compiler can be given this path.
    fn can_spell(&self, _path: &Path) -> bool {
        true
    }

    fn response_syntax(&self) -> ResponseSyntax {
        ResponseSyntax::Gnu
    }

    /// Flags for every command. `words` are the compiler's program and arguments, and `target` is
    /// the interpreter's triple.
    fn base_flags(&self, _words: &[OsString], _target: &str) -> Vec<OsString> {
        Vec::new()
    }

    /// Puts the caller's flags for folders into gcc's spelling, so that the folders can become
    /// anchors.
    fn normalise_flags(&self, flags: Vec<OsString>) -> Vec<OsString> {
        flags
    }

    /// Puts a compile's flags into this family's spelling.
    fn compile_flags(&self, kind: Kind, flags: Vec<OsString>) -> Vec<OsString> {
        without_pic_on_windows(kind, flags)
    }

    /// The end of a compile's command, which names the source and the object.
    fn compile_tail(&self, language: Language, source: &Path, object: &Path) -> Vec<OsString> {
        let language = argv::list(if language == Language::Hip { &["-x", "hip"] } else { &[] });
        [language, vec!["-c".into(), source.into(), "-o".into(), object.into()]].concat()
    }

    /// Flags that let one process load several versions of an extension.
    fn reload_flags(&self, _kind: Kind) -> Vec<OsString> {
        Vec::new()
    }

    /// Flags without which a cached object, or the list of its headers, would be wrong.
    fn cache_flags(&self, _kind: Kind) -> Vec<OsString> {
        Vec::new()
    }

    fn pch_flags(&self, _pch: PchUse, _scratch: &Path) -> io::Result<Vec<OsString>> {
        Ok(Vec::new())
    }

    /// Flags for precompiling a prelude's header.
    fn prelude_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// Flags for precompiling a header that is preprocessed.
    fn preprocessed_header_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// The flags and the first line by which preprocessed code starts from this precompiled header.
    fn behind_header(&self, _file: &Path) -> (Vec<OsString>, Vec<u8>) {
        Default::default()
    }

    /// Flags for compiling a prelude's support object.
    fn support_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// Flags that save time for a text whose headers are cut, and that leave its code as it is.
    fn flags_for_a_cut(&self) -> &'static [&'static str] {
        &[]
    }

    /// Flags to add when one step of a command, such as assembling, is run with the flags of the whole.
    fn flags_for_one_step(&self) -> &'static [&'static str] {
        &[]
    }

    /// The kind of the compiler that reads the headers and compiles the host code. That is `kind`,
    /// unless this family runs a separate host compiler.
    fn host_kind(&self, kind: Kind, _probe: &Probe) -> Kind {
        kind
    }

    /// Wraps `flags` so that they reach the host compiler.
    fn for_host_compiler(&self, flags: Vec<OsString>) -> Vec<OsString> {
        flags
    }

    /// The headers that the compiler includes before every source.
    fn implicit_headers(&self) -> &'static [&'static str] {
        &[]
    }

    /// How the compiler lists the headers that it read.
    fn dep_format(&self, _language: Language) -> Option<DepFormat> {
        None
    }

    /// Asks the compiler what it runs and where it searches. `language` is a value of gcc's `-x`.
    /// `None` if the compiler rejects the flags, or hides what it reads.
    fn probe(
        &self,
        _kind: Kind,
        _question: &Question,
        _language: &str,
    ) -> Result<Option<Probe>, Error> {
        Ok(None)
    }

    /// The preprocessor's commands within the compile `command`, or `None` if they are not known.
    /// Each ends in `-o FILE`.
    fn preprocessor_runs(
        &self,
        runner: &Runner,
        command: &[OsString],
    ) -> Result<Option<Commands>, Error> {
        let command =
            command.iter().map(|word| if word == "-c" { "-E".into() } else { word.clone() });
        Ok(Some(Commands { commands: vec![command.collect()], variables: runner.variables.into() }))
    }

    /// The start of a link's command. `programs` are the folders of `PATH`.
    fn linker_program(&self, compiler: &[OsString], _programs: &[PathBuf]) -> Vec<OsString> {
        compiler.into()
    }

    /// Puts a link's flags into this family's spelling. `system_folders` are the folders that the
    /// linker searches by default.
    fn link_flags(
        &self,
        kind: Kind,
        flags: Vec<OsString>,
        system_folders: &[PathBuf],
    ) -> Vec<OsString> {
        let flags = without_pic_on_windows(kind, flags);
        if kind.platform == Platform::MacOs {
            with_library_paths(flags, system_folders)
        } else {
            flags
        }
    }

    /// The end of a link's command, which names the product.
    fn link_tail(&self, product: &Path) -> Vec<OsString> {
        vec!["-o".into(), product.into()]
    }

    /// The values of `-fuse-ld=` that the compiler accepts and that link faster, the fastest first.
    fn fast_linkers(&self, _kind: Kind) -> &'static [&'static str] {
        &[]
    }

    fn probe_linker(&self, _kind: Kind, _question: &Question) -> Result<Option<Linker>, Error> {
        Ok(None)
    }
}

/// Drops `-fPIC` for Windows, where all code is position-independent and clang rejects the flag.
pub(in crate::family) fn without_pic_on_windows(
    kind: Kind,
    mut flags: Vec<OsString>,
) -> Vec<OsString> {
    flags.retain(|flag| flag != "-fPIC" || kind.platform != Platform::Windows);
    flags
}

/// Replaces each `-l:FILE` by that file's path, for a linker that does not know that form.
pub(in crate::family) fn with_library_paths(
    flags: Vec<OsString>,
    system_folders: &[PathBuf],
) -> Vec<OsString> {
    let folders = [&flags::library_folders(&flags), system_folders].concat();
    let path = |flag: &OsString| {
        let name = argv::strip(flag, "-l:")?;
        folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    };
    flags.into_iter().map(|flag| path(&flag).map_or(flag, Into::into)).collect()
}

/// Turns a flag such as `-iquoteDIR`, if it is one of `names`, into `-IDIR`.
pub(in crate::family) fn as_plain_folder(flag: &OsStr, names: &[&str]) -> Option<OsString> {
    Some(argv::joined("-I", names.iter().find_map(|name| argv::strip(flag, name))?))
}
