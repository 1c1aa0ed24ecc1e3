//! Arguments with their folders taken out, so that a key does not depend on where things are.
//!
//! Each folder becomes a numbered anchor. The facts of a result are recorded under the same
//! numbers.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ferrule_cache::{KeyBuilder, Location, Roots};
use ferrule_sys::{Env, argv};

use crate::args::settings::is_plain_folder;
use crate::args::{flags, standard};

const SEARCH_FLAGS: &[&str] = &["-isystem", "-iquote", "-idirafter", "-I", "-L"];

#[derive(Clone, Debug)]
enum Word {
    Text(OsString),
    /// A folder to search, joined to its flag unless the flag is empty.
    Folder(&'static str, Location),
    /// An object or archive.
    File(Location),
}

#[derive(Clone, Debug)]
pub(crate) struct Anchored {
    words: Vec<Word>,
    pub roots: Roots,
}

impl Anchored {
    pub fn new(flags: Vec<OsString>, workdir: &Path, env: &Env) -> Self {
        Self::only_where(&|_| true, flags, workdir, env)
    }

    /// Anchors only the paths that `is_anchored` takes. The others stay as they were written.
    pub fn only_where(
        is_anchored: &dyn Fn(&Path) -> bool,
        flags: Vec<OsString>,
        workdir: &Path,
        env: &Env,
    ) -> Self {
        let roots = Roots { workdir: workdir.into(), programs: env.programs(), ..Roots::default() };
        let mut this = Self { words: Vec::new(), roots };
        let mut previous = OsString::new();
        for flag in flags {
            let path = SEARCH_FLAGS.iter().find_map(|it| argv::strip(&flag, it)).unwrap_or(&flag);
            let word = is_anchored(path.as_ref()).then(|| this.parse(&previous, &flag)).flatten();
            this.words.push(word.unwrap_or_else(|| Word::Text(flag.clone())));
            previous = flag;
        }
        this
    }

    /// `home` is the folder that the compiler is installed in, if its path is not in the key.
    #[must_use]
    pub fn for_compiler_in(mut self, home: Option<&Path>) -> Self {
        self.roots.compiler = home.map(Into::into);
        self
    }

    fn parse(&mut self, previous: &OsStr, word: &OsStr) -> Option<Word> {
        if flags::forwards_next(previous) {
            return None;
        }
        if SEARCH_FLAGS.iter().any(|flag| previous == *flag) {
            return self.folder("", word);
        }
        if let Some((flag, value)) =
            SEARCH_FLAGS.iter().find_map(|flag| Some((*flag, argv::strip(word, flag)?)))
        {
            return self.folder(flag, value);
        }
        // A shared library is not anchored, since its path may end up in the output.
        let path = self.roots.workdir.join(word);
        let is_static = path.extension().is_some_and(|suffix| suffix == "a" || suffix == "o");
        (is_static && !argv::starts_with(word, "-") && path.is_file())
            .then(|| Word::File(self.add_file(&path)))
    }

    fn folder(&mut self, flag: &'static str, value: &OsStr) -> Option<Word> {
        let path: PathBuf = self.roots.workdir.join(value).components().collect();
        // These are not anchored: `-I-`, paths in the sysroot, and nvcc's comma-separated lists.
        let text = value.as_encoded_bytes();
        let is_folder = |item: &[u8]| self.roots.workdir.join(argv::path(item)).is_dir();
        let is_list = text.contains(&b',')
            && !path.is_dir()
            && text.split(|&byte| byte == b',').any(is_folder);
        (is_plain_folder(value) && !is_list).then(|| Word::Folder(flag, self.add_folder(&path)))
    }

    pub fn push(&mut self, word: OsString) {
        self.words.push(Word::Text(word));
    }

    fn add_folder(&mut self, folder: &Path) -> Location {
        let anchors = &mut self.roots.anchors;
        let index = anchors.iter().position(|known| known == folder).unwrap_or_else(|| {
            anchors.push(folder.into());
            anchors.len() - 1
        });
        Location::anchor(index as u32)
    }

    pub fn add_file(&mut self, file: &Path) -> Location {
        let anchor = self.add_folder(file.parent().unwrap_or(file));
        anchor.join(file.file_name().unwrap_or_default())
    }

    /// The arguments, with each anchor replaced by its path in `roots`.
    pub fn render(&self, roots: &Roots) -> Vec<OsString> {
        let render = |word: &Word| match word {
            Word::Text(text) => text.clone(),
            Word::Folder(flag, anchor) => argv::joined(flag, roots.path(anchor)),
            Word::File(location) => roots.path(location).into(),
        };
        self.words.iter().map(render).collect()
    }

    pub fn raise_standard(&mut self, least: u32) {
        let mut previous = OsString::new();
        for word in &mut self.words {
            if let Word::Text(text) = word {
                *text = standard::raised(&previous, text, least).unwrap_or(text.clone());
                previous.clone_from(text);
            }
        }
    }

    pub fn key(&self, key: KeyBuilder) -> KeyBuilder {
        self.key_with(key, |text| text.into())
    }

    /// Like [`Self::key`], but a folder that a prefix map takes out of the output stays out of the key too.
    /// `system` are the folders of the system's headers.
    pub fn key_without_mapped_folders(&self, key: KeyBuilder, system: &[&str]) -> KeyBuilder {
        self.key_with(key, |text| self.without_mapped_folder(text, system).unwrap_or(text.into()))
    }

    /// A flag such as `-ffile-prefix-map=/tmp/a=/project`, with the place of each root within the folder, or of the
    /// folder within that root, instead of the folder's path. Those decide what the flag does.
    fn without_mapped_folder(&self, flag: &OsStr, system: &[&str]) -> Option<OsString> {
        let (name, rest) = flag.to_str()?.split_once("-prefix-map=")?;
        let (folder, shown) = rest.split_once('=').filter(|it| !it.1.contains(['=', ',']))?;
        let is_inside = |path: &Path| argv::starts_with(path.as_os_str(), folder);
        // The system's headers and the compiler's have no root.
        let mut others = system.iter().map(Path::new).chain(self.roots.compiler.as_deref());
        let has_others = others.any(|it| is_inside(it) || Path::new(folder).starts_with(it))
            || self.texts().any(|it| {
                it.to_str().is_none_or(|it| it.contains(folder) && !it.contains("-prefix-map="))
            });
        let place = |root: &PathBuf| {
            let root = root.to_str()?;
            Some(format!("{:?} {:?}", root.strip_prefix(folder), folder.strip_prefix(root)))
        };
        let places = [&self.roots.workdir].into_iter().chain(&self.roots.anchors).map(place);
        let places = places.collect::<Option<Vec<_>>>()?;
        (!has_others && Path::new(folder).is_absolute() && is_inside(&self.roots.workdir))
            .then(|| format!("{name}-prefix-map=({})={shown}", places.join(", ")).into())
    }

    fn key_with(&self, key: KeyBuilder, in_key: impl Fn(&OsStr) -> OsString) -> KeyBuilder {
        self.words.iter().fold(key, |key, word| match word {
            Word::Text(text) => key.text("word", in_key(text)),
            Word::Folder(flag, anchor) => key_location(key.text("flag", flag), anchor),
            Word::File(location) => key_location(key, location),
        })
    }

    /// The arguments that are in the key as they were written.
    pub fn texts(&self) -> impl Iterator<Item = &OsString> {
        self.words
            .iter()
            .filter_map(|word| if let Word::Text(text) = word { Some(text) } else { None })
    }

    pub fn files(&self) -> impl Iterator<Item = &Location> {
        self.words
            .iter()
            .filter_map(|word| if let Word::File(file) = word { Some(file) } else { None })
    }

    /// The location of a folder that a tool says it searches. That is its anchor, if one of these
    /// flags names it.
    pub fn searched(&self, folder: &Path, roots: &Roots) -> Location {
        self.mentions(folder, roots).next().unwrap_or_else(|| roots.of_compilers(folder))
    }

    pub fn repeats(&self, folder: &Path, roots: &Roots) -> bool {
        self.mentions(folder, roots).count() > 1
    }

    pub fn folders(&self) -> impl Iterator<Item = Location> {
        self.words.iter().filter_map(|word| match word {
            Word::Folder(_, anchor) => Some(anchor.clone()),
            _ => None,
        })
    }

    fn mentions(&self, folder: &Path, roots: &Roots) -> impl Iterator<Item = Location> {
        self.folders().filter(move |anchor| roots.path(anchor) == folder)
    }
}

/// Adds the caller's own flags and sources to a key, and gives the folders that they name.
pub fn key_options(
    key: KeyBuilder,
    flags: Vec<OsString>,
    sources: &[PathBuf],
    workdir: &Path,
    env: &Env,
) -> (KeyBuilder, Roots) {
    let mut anchored = Anchored::new(flags, workdir, env);
    let key = flags::key_processor(anchored.key(key), anchored.texts());
    (sources.iter().fold(key, |key, it| key_location(key, &anchored.add_file(it))), anchored.roots)
}

pub(crate) fn key_location(key: KeyBuilder, location: &Location) -> KeyBuilder {
    let anchor = match location.root {
        ferrule_cache::Root::Anchor(index) => Some(index.to_le_bytes()),
        _ => None,
    };
    key.bytes("anchor", anchor.as_ref().map_or(&[], |bytes| bytes)).text("path", &location.path)
}
