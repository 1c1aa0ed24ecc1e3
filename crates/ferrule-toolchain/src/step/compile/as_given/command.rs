//! Reads a compiler's command line, if it makes one object file or shared library from one source.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::argv;

use crate::args::flags;
use crate::args::response_files::{self, Expansion};
use crate::args::settings::WITH_VALUE;
use crate::family::role::Role;
use crate::language::Language;
use crate::step::compile::as_given::dependency_file::DependencyFile;
use crate::step::compile::as_given::library::{self, LibraryLink};

/// More options whose value is the next word. The value of one that is missing here passes for a
/// second source, so the command is only declined.
const MORE_WITH_VALUE: &str = "-imacros -isysroot -iprefix -iwithprefix -iwithprefixbefore \
    -iframework --sysroot -target -arch --param -mllvm -F -L -l -MJ -aux-info -dumpbase -dumpdir \
    --serialize-diagnostics -include-pch";
const NVCCS_WITH_VALUE: &str = "-gencode --generate-code --gpu-architecture -code --gpu-code \
    -ccbin --compiler-bindir -std --std -maxrregcount --maxrregcount -t --threads -Werror --Werror \
    -diag-suppress --diag-suppress -cudart --cudart -rdc --relocatable-device-code --pre-include \
    -default-stream --default-stream --options-file --include-path --system-include --define-macro";
/// Options with which the compiler stops before it makes any code.
const QUERIES: &str = "-E -M -MM --preprocess --generate-dependencies -fsyntax-only --version \
    --help -### --dryrun -dryrun";
/// Options that change what is made, or print what only a real run can.
const UNSUPPORTED: &str = "-S -v --verbose -H -Q -ptx --ptx -cubin --cubin -fatbin --fatbin -cuda \
    --cuda -optix-ir --optix-ir -ltoir --ltoir -dlink --device-link --output-directory";
/// How the files start that nvcc gives to its host compiler.
const NVCCS_TEMPORARY: &str = "tmpxft_";

#[derive(Debug)]
pub struct CompileCommand {
    pub role: Role,
    /// The arguments, except those that the other fields stand for.
    pub flags: Vec<OsString>,
    /// As it was written, like the other paths.
    pub source: PathBuf,
    pub language: Language,
    pub product: Product,
    pub dependencies: Option<DependencyFile>,
}

#[derive(Debug)]
pub enum Product {
    Object(PathBuf),
    Library(LibraryLink),
}

impl Product {
    pub fn path(&self) -> &Path {
        match self {
            Self::Object(path) | Self::Library(LibraryLink { library: path, .. }) => path,
        }
    }
}

/// Why a command is left to the compiler.
#[derive(Debug, PartialEq, Eq)]
pub enum Declined {
    /// It is a link or a query.
    NotACompile,
    /// Reasons are counted, so they name no file.
    Because(String),
}

impl Declined {
    pub fn because(reason: impl Into<String>) -> Self {
        Self::Because(reason.into())
    }
}

/// A command's words, sorted by what they are for.
#[derive(Default)]
struct Words {
    flags: Vec<OsString>,
    /// Each input, with the value of the `-x` before it.
    inputs: Vec<(PathBuf, Option<OsString>)>,
    language: Option<OsString>,
    output: Option<PathBuf>,
    compiles: bool,
    /// Whether a flag before the source would mean something else to the linker after it.
    has_early_link_flag: bool,
    is_query: bool,
    unsupported: Option<String>,
    wants_dependencies: bool,
    dependencies: DependencyFile,
}

impl CompileCommand {
    pub fn parse(program: &Path, arguments: &[OsString], workdir: &Path) -> Result<Self, Declined> {
        let name = program.file_name().unwrap_or_default().as_encoded_bytes();
        let (role, expansion) = match name.contains_str("nvcc") {
            true => (Role::Nvcc, Expansion::NvccsPlain),
            false => (Role::Host, Expansion::All),
        };
        let arguments = response_files::expand(arguments, workdir, expansion)
            .map_err(|_| Declined::because("its response file cannot be read"))?;
        let words = Words::sort(&arguments, role);
        let (source, named) = words.only_source(role)?;
        let by_suffix = match Language::of(source) {
            _ if has_suffix(source, "s m mm M") || name.contains_str("hipcc") => None,
            Ok(Language::C) if has_suffix(source, "c") && name.contains_str("++") => {
                Some(Language::Cpp)
            }
            language => language.ok(),
        };
        let language = match named.as_ref().map(|it| it.as_encoded_bytes()) {
            None => by_suffix,
            Some(b"c") => Some(Language::C),
            Some(b"c++") => Some(Language::Cpp),
            Some(b"cu") => Some(Language::Cuda),
            Some(_) => None,
        };
        let suits =
            |it: &Language| *it != Language::Hip && (*it == Language::Cuda) == (role == Role::Nvcc);
        let language = language.filter(|it| by_suffix.is_some() && suits(it)).ok_or_else(|| {
            Declined::because("it is neither C or C++ for gcc or clang, nor CUDA for nvcc")
        })?;
        // Keep `-x` only where it matters, since the fast paths take none.
        let named =
            named.clone().filter(|_| by_suffix != Some(language) || has_suffix(source, "S"));
        let source = source.clone();
        let Words { mut flags, output, compiles, wants_dependencies, dependencies, .. } = words;
        if !compiles {
            let (flags, link) = library::split(&flags).ok_or_else(|| {
                Declined::because("it also links, with an option that Ferrule does not know")
            })?;
            let library = output.unwrap_or("a.out".into());
            let product = Product::Library(LibraryLink { flags: link, library });
            return Ok(Self { role, flags, source, language, product, dependencies: None });
        }
        flags.extend(named.into_iter().flat_map(|it| ["-x".into(), it]));
        let usual_object = || Path::new(source.file_name().unwrap_or_default()).with_extension("o");
        let object = output.unwrap_or_else(usual_object);
        let dependencies = wants_dependencies.then(|| dependencies.with_defaults_for(&object));
        Ok(Self { role, flags, source, language, product: Product::Object(object), dependencies })
    }
}

impl Words {
    fn sort(arguments: &[OsString], role: Role) -> Self {
        let (mut this, mut rest) = (Self::default(), arguments.iter());
        while let Some(word) = rest.next() {
            let text = word.to_string_lossy();
            let is_in = |names: &str| names.split(' ').any(|it| it == text);
            let mut value = |names: &[&str]| value_of(word, names, role, &mut rest);
            if !text.starts_with('-') || text == "-" {
                this.inputs.push((word.into(), this.language.clone()));
            } else if is_in("-c --compile") {
                this.compiles = true;
            } else if is_in("-MD --generate-dependencies-with-compile") {
                (this.wants_dependencies, this.dependencies.lists_system_headers) = (true, true);
            } else if is_in("-MMD --generate-nonsystem-dependencies-with-compile") {
                this.wants_dependencies = true;
            } else if is_in("-MP --generate-dependency-targets") {
                this.dependencies.has_empty_rules = true;
            } else if let Some(file) = value(&["-MF", "--dependency-output"]) {
                this.dependencies.file = file.into();
            } else if let Some(target) = value(&["-MT", "--dependency-target-name"]) {
                this.dependencies.targets.push(target.into_encoded_bytes());
            } else if let Some(target) = value(&["-MQ"]) {
                this.dependencies.add_escaped_target(target.as_ref());
            } else if let Some(language) = value(&["-x", "--x"]) {
                this.language = Some(language);
            } else if is_in("-o --output-file") {
                this.output = Some(rest.next().map(Into::into).unwrap_or_default());
            } else if is_in(QUERIES) {
                this.is_query = true;
            } else if is_in(UNSUPPORTED) || text.starts_with("-o") || text.starts_with("--output") {
                let shown = if is_in(UNSUPPORTED) { &text } else { "-o..." };
                this.unsupported = Some(format!("it has `{shown}`"));
            } else {
                this.has_early_link_flag |= this.inputs.is_empty() && library::is_positional(word);
                this.compiles |= role == Role::Nvcc && is_in("-dc --device-c");
                let has_value = flags::forwards_next(word)
                    || WITH_VALUE.contains(&&*text)
                    || is_in(MORE_WITH_VALUE)
                    || role == Role::Nvcc && is_in(NVCCS_WITH_VALUE);
                this.flags.push(word.clone());
                this.flags.extend(has_value.then(|| rest.next().cloned()).flatten());
            }
        }
        this
    }

    /// Whether the command can be run as a compile, and then a link of a shared library.
    fn links_library(&self, role: Role) -> bool {
        role == Role::Host
            && flags::has_option(&self.flags, &["-shared"])
            && !(self.has_early_link_flag || self.wants_dependencies || self.language.is_some())
    }

    fn only_source(&self, role: Role) -> Result<&(PathBuf, Option<OsString>), Declined> {
        let is_source = |(path, language): &(PathBuf, Option<OsString>)| {
            let is_nvccs = argv::starts_with(path.file_name().unwrap_or_default(), NVCCS_TEMPORARY);
            !is_nvccs && (self.compiles || language.is_some() || Language::of(path).is_ok())
        };
        if self.is_query || !self.inputs.iter().any(is_source) {
            return Err(Declined::NotACompile);
        }
        let names_dependencies = self.dependencies != DependencyFile::default();
        Err(Declined::because(match (&self.unsupported, &self.inputs[..]) {
            (Some(reason), _) => reason,
            _ if !self.compiles && !self.links_library(role) => {
                "it compiles and links in one command"
            }
            _ if names_dependencies && !self.wants_dependencies => {
                "it has `-MF` or `-MT` without `-MD`"
            }
            // A `-x` after the source applies to it with nvcc, but not with gcc.
            (_, [(_, language)]) if *language != self.language => "it has `-x` after its source",
            (_, [source]) => return Ok(source),
            _ => "it has several inputs, or an option that Ferrule does not know",
        }))
    }
}

/// The value of `word`, if it is one of these options. gcc's short options take a joined value with no `=`.
fn value_of<'a>(
    word: &OsStr,
    names: &[&str],
    role: Role,
    rest: &mut impl Iterator<Item = &'a OsString>,
) -> Option<OsString> {
    let (name, joined) = names.iter().find_map(|name| Some((name, argv::strip(word, name)?)))?;
    match joined.is_empty() {
        true => rest.next().cloned(),
        false if name.starts_with("--") || role == Role::Nvcc => {
            argv::strip(joined, "=").map(Into::into)
        }
        false => Some(joined.into()),
    }
}

fn has_suffix(path: &Path, suffixes: &str) -> bool {
    path.extension().is_some_and(|found| suffixes.split(' ').any(|it| found == it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(command: &str) -> Result<CompileCommand, Declined> {
        let words = argv::list(&Vec::from_iter(command.split(' ')));
        CompileCommand::parse(words[0].as_ref(), &words[1..], "".as_ref())
    }

    #[test]
    fn the_source_and_the_outputs_are_taken_out_of_the_flags() {
        for (command, flags, language, object) in [
            ("gcc -I inc -c src/a.c -O2", "-I inc -O2", Language::C, "a.o"),
            ("g++ -MD -MT x -MFx.d -o b.o -c a.c", "", Language::Cpp, "b.o"),
            ("cc -x c++ -Xclang -o -c a.c", "-Xclang -o -x c++", Language::Cpp, "a.o"),
            ("gcc -Werror a.c -c", "-Werror", Language::C, "a.o"),
            ("g++ a.cc -shared -D A -L lib -lm -O3 -o a.so", "-D A -O3", Language::Cpp, "a.so"),
            (
                "nvcc -Werror reorder -x cu -dc a.cu -o o/a.o",
                "-Werror reorder -dc",
                Language::Cuda,
                "o/a.o",
            ),
            ("nvcc -Xptxas -v -x=cu -c a.cpp", "-Xptxas -v -x cu", Language::Cuda, "a.o"),
        ] {
            let parsed = parse(command).unwrap();
            let found = (argv::quote(&parsed.flags), parsed.language, parsed.product.path());
            assert_eq!(found, (flags.into(), language, object.as_ref()), "{command}");
        }
    }

    #[test]
    fn links_and_queries_are_no_compiles() {
        for command in ["cc a.o -shared -o a.so", "cc -v", "cc -E -c a.c", "cc -c /t/tmpxft_1.cpp"]
        {
            assert_eq!(parse(command).unwrap_err(), Declined::NotACompile, "{command}");
        }
    }

    #[test]
    fn any_other_command_is_declined() {
        for command in [
            "cc a.c -o a",
            "cc -shared a.c b.o",
            "cc -shared -lm a.c",
            "cc -shared a.c -MD",
            "clang -shared a.c -mllvm -loop-unroll",
            "cc -shared a.c -Wl,-z,now,-Map,a.map",
            "cc -c a.c b.c",
            "cc -c a.c -S",
            "cc -c a.c -oa.o",
            "cc -x c -c -",
            "cc -c a.c -x c++",
            "cc -c a.h",
            "cc -x c-header -c a.c",
            "cc -c a.s",
            "cc -MF d -c a.c",
            "clang -c a.cu",
            "hipcc -c a.cpp",
            "nvcc -c a.cpp",
            "ccache cc -c a.c",
            "cc -c @absent",
        ] {
            assert!(matches!(parse(command), Err(Declined::Because(_))), "{command}");
        }
    }
}
