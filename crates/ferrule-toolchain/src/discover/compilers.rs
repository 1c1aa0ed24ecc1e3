//! Where to look for a C or C++ compiler, and in what order. The search starts no process.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ferrule_sys::{Env, Error, Platform, argv, find_program};

use crate::discover::visual_studio;
use crate::language::Language;

pub struct Search<'a> {
    pub env: &'a Env,
    pub language: Language,
    pub platform: Platform,
    /// Whether to use Triton's search order, which includes compilers that come in wheels.
    pub for_triton: bool,
    /// Finds the folder of a Python package by its name.
    pub package: &'a dyn Fn(&str) -> Option<PathBuf>,
    /// The compiler command that Python was built with, if it may be used.
    pub python_compiler: Option<&'a OsStr>,
    /// Whether zig may be chosen. It has its own C++ library, whose types differ from the system's.
    pub allows_zig: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Candidate {
    /// The program's absolute path, then any arguments.
    pub words: Vec<OsString>,
    /// The variables that a Visual Studio developer prompt would have set.
    pub variables: Vec<(OsString, OsString)>,
    /// How it was found.
    pub origin: String,
}

#[derive(Clone, Copy)]
enum Place {
    OnPath(&'static str, &'static str),
    InPackage(&'static str, &'static str),
    DeveloperPrompt,
    VisualStudio,
    BundledTinyCc,
    PythonsOwn,
    Zig,
}

const CC: Place = Place::OnPath("cc", "c++");
const CL: Place = Place::OnPath("cl", "cl");
const GCC: Place = Place::OnPath("gcc", "g++");
const CLANG: Place = Place::OnPath("clang", "clang++");

impl Search<'_> {
    pub fn variable(&self) -> &'static str {
        if self.language == Language::C { "CC" } else { "CXX" }
    }

    /// Finds the compiler. If the user named one that is unusable, that is an error, with no
    /// fallback.
    pub fn run(&self) -> Result<Candidate, Error> {
        let variable = self.variable();
        let mut found = match command_in(self.env, variable)? {
            Some(words) => Candidate { words, variables: Vec::new(), origin: variable.into() },
            None => self.candidates().next().ok_or_else(|| self.none_found())?,
        };
        let is_cl = |word: &OsString| {
            Path::new(word).file_stem().is_some_and(|it| it.eq_ignore_ascii_case("cl"))
        };
        if found.variables.is_empty() && found.words.iter().any(is_cl) {
            found.variables = visual_studio::variables(self.platform, self.env);
        }
        Ok(found)
    }

    /// The installed compilers, the preferred one first.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate> {
        use Place::{BundledTinyCc, DeveloperPrompt, InPackage, PythonsOwn, VisualStudio, Zig};
        let places: &[Place] = match (self.platform, self.for_triton) {
            (Platform::Windows, true) => &[
                InPackage("_rocm_sdk_core", "lib/llvm/bin/clang-cl"),
                DeveloperPrompt,
                BundledTinyCc,
                CL,
                GCC,
                CLANG,
                VisualStudio,
                Zig,
            ],
            (Platform::Windows, false) => &[DeveloperPrompt, CL, VisualStudio, GCC, CLANG, Zig],
            (_, true) => &[BundledTinyCc, GCC, CLANG, CC, PythonsOwn, Zig],
            (_, false) => &[CC, GCC, CLANG, Zig],
        };
        places.iter().filter_map(|place| self.look_in(*place))
    }

    fn look_in(&self, place: Place) -> Option<Candidate> {
        let is_c = self.language == Language::C;
        let found = |program: PathBuf, origin: &str| Candidate {
            words: vec![program.into()],
            variables: Vec::new(),
            origin: origin.into(),
        };
        match place {
            Place::OnPath(c, cpp) => {
                Some(found(locate(self.env, if is_c { c } else { cpp }.as_ref())?, "PATH"))
            }
            Place::InPackage(package, path) => {
                let program = find_program(&[(self.package)(package)?], path.as_ref())?;
                Some(found(program, &format!("the package {package}")))
            }
            Place::DeveloperPrompt => {
                let machine = |name| self.env.get(name).unwrap_or("x64".as_ref()).display();
                let (host, target) =
                    (machine("VSCMD_ARG_HOST_ARCH"), machine("VSCMD_ARG_TGT_ARCH"));
                let program = format!("bin/Host{host}/{target}/cl");
                let program =
                    find_program(&[self.env.path("VCToolsInstallDir")?], program.as_ref())?;
                Some(found(program, "the developer prompt"))
            }
            Place::VisualStudio => {
                let (program, variables) = visual_studio::find()?;
                Some(Candidate { variables, ..found(program, "Visual Studio") })
            }
            Place::BundledTinyCc if is_c => {
                self.look_in(Place::InPackage("triton", "runtime/tcc/tcc"))
            }
            Place::PythonsOwn if is_c => {
                let mut words = argv::split(self.python_compiler?).ok()?;
                *words.first_mut()? = locate(self.env, words.first()?)?.into();
                Some(Candidate { words, variables: Vec::new(), origin: "Python's build".into() })
            }
            Place::Zig if self.allows_zig => {
                let in_wheel = self.look_in(Place::InPackage("ziglang", "zig"));
                let mut zig = in_wheel.or_else(|| self.look_in(Place::OnPath("zig", "zig")))?;
                zig.words.push(if is_c { "cc" } else { "c++" }.into());
                Some(zig)
            }
            Place::BundledTinyCc | Place::PythonsOwn | Place::Zig => None,
        }
    }

    fn none_found(&self) -> Error {
        let (language, usual, package) =
            if self.language == Language::C { ("C", "cc", "gcc") } else { ("C++", "c++", "g++") };
        let (usual, install) = match self.platform {
            Platform::Linux => (usual, format!("`apt install {package}` on Debian or Ubuntu")),
            Platform::MacOs => (usual, "`xcode-select --install`".into()),
            Platform::Windows => {
                ("cl", "Visual Studio's Build Tools, with the C++ workload".into())
            }
        };
        let or_zig = if self.allows_zig { "run `pip install 'ferrule[zig]'`, " } else { "" };
        Error::setup(
            format!("no {language} compiler: `{usual}` is not on PATH"),
            format!("install one ({install}), {or_zig}or set {}", self.variable()),
        )
    }
}

/// The programs on `PATH` named `stem`, or `stem-VERSION`, the newest first.
pub(crate) fn versions_on_path(env: &Env, stem: &str) -> Vec<(u32, PathBuf)> {
    let numbered = (5..40).rev().map(|major| (major, format!("{stem}-{major}")));
    let names = numbered.chain([(0, stem.into())]);
    names.filter_map(|(major, name)| Some((major, locate(env, name.as_ref())?))).collect()
}

/// The command in a variable such as `CXX`: a program, perhaps with a launcher and arguments.
pub fn command_in(env: &Env, variable: &str) -> Result<Option<Vec<OsString>>, Error> {
    let Some(value) = env.raw(variable) else { return Ok(None) };
    // Try the whole value as a path first, since a path with spaces often comes unquoted.
    if let Some(program) = locate(env, value) {
        return Ok(Some(vec![program.into()]));
    }
    let unfit = |problem: String| {
        Error::setup(
            format!("{variable} {problem}"),
            format!("set {variable} to a compiler, or unset it"),
        )
    };
    let mut words =
        argv::split(value).map_err(|error| unfit(format!("is not a command: {error}")))?;
    let first = words.first_mut().ok_or_else(|| unfit("is set but empty".into()))?;
    let Some(program) = locate(env, first) else {
        let what = match env.absolute(&first).metadata() {
            Ok(found) if found.is_dir() => "a folder",
            Ok(_) => "not executable",
            Err(_) if Path::new(first).components().count() > 1 => "missing",
            Err(_) => "not on PATH",
        };
        return Err(unfit(format!("names `{}`, which is {what}", first.display())));
    };
    *first = program.into();
    Ok(Some(words))
}

pub fn locate(env: &Env, name: &OsStr) -> Option<PathBuf> {
    let has_folder = Path::new(name).components().count() > 1;
    let folders = if has_folder { vec![env.cwd().into()] } else { env.programs() };
    find_program(&folders, name.as_ref())
}
