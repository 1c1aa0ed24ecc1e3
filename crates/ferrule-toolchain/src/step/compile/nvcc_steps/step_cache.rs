//! Caches the output files of one of nvcc's steps, under a key that covers all that the step read.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{
    Artifact, Blob, Checker, Digest, Index, Key, KeyBuilder, Manifest, Shelf, Store, record,
};
use ferrule_sys::streaming_io;

use crate::step::compile::shortcuts::Stages;

/// A placeholder for the scratch folder's path, which differs in each build.
const SCRATCH: &str = "<ferrule scratch>";
/// How the lines start by which preprocessed code and PTX name their source files.
const PLACE_LINES: [&str; 2] = ["# ", "\t.file"];

/// Whose code a step works on. Device code takes a large source's time, so its steps are shared more widely:
/// between lists of architectures, between an installer's folders, and through the shared cache.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Host,
    Device,
}

pub(crate) struct StepCache<'a> {
    pub store: &'a Store,
    pub scratch: &'a Path,
    /// The start of each key, which covers the tools and the variables.
    pub base: KeyBuilder,
    /// The working folder, if the outputs may name it.
    pub workdir: Option<&'a Path>,
    /// The folders that an installer has made for this one build. No program can rely on their paths.
    pub temporary: Vec<&'a Path>,
    /// `None` unless the steps are a wheel's, since a load's are over as soon as they could be fetched.
    pub shared: Option<&'a dyn Stages>,
    pub may_restore: bool,
}

/// Each output file, and what the step printed.
type Made = (Vec<Option<Artifact>>, Vec<u8>);

impl StepCache<'_> {
    /// `inputs` are the files that the step reads.
    pub(super) fn key(
        &self,
        side: Side,
        command: &[OsString],
        inputs: &[PathBuf],
    ) -> io::Result<Key> {
        let placeholders = self.placeholders(side);
        let words = command.iter().map(Path::new).chain(self.workdir).map(|word| {
            // nvcc puts the architecture into its files' names only if there are several.
            let is_file = side == Side::Device && word.starts_with(self.scratch);
            let word =
                if is_file { word.extension().unwrap_or_default() } else { word.as_os_str() };
            Digest::of(&neutral(word.as_encoded_bytes(), &placeholders))
        });
        let mut key = self.base.clone().digests("word", words);
        // A string in the code keeps its real path, since the compiler may use its length or its letters.
        let neutral_line = |line: &[u8]| {
            let is_place = PLACE_LINES.iter().any(|it| line.starts_with_str(it));
            neutral(line, if is_place { &placeholders } else { &placeholders[..1] })
        };
        for input in inputs {
            let mut hasher = blake3::Hasher::new();
            streaming_io::copy_lines(input, &mut hasher, |text| match placeholders.len() {
                1 => neutral(text, &placeholders),
                _ => bstr::concat(text.lines_with_terminator().map(neutral_line)),
            })?;
            key = key.bytes("input", hasher.finalize().as_bytes());
        }
        Ok(key.finish())
    }

    /// Writes the outputs, and gives what the step printed.
    pub(super) fn restore(&self, (side, key): (Side, Key), outputs: &[PathBuf]) -> Option<Vec<u8>> {
        self.may_restore.then_some(())?;
        let (placeholders, fetch) =
            (self.placeholders(side), |key| self.shared_for(side)?.fetch(key).then_some(()));
        let look_up = || Checker::repairing(self.store).look_up(Index::Steps, key, &[]).ok();
        let hit = look_up().or_else(|| fetch(key).and_then(|()| look_up()))?;
        let (_, (files, printed)) = record::decode::<Made>(&fs_err::read(hit.path).ok()?)?;
        (files.len() == outputs.len()).then_some(())?;
        for (path, file) in outputs.iter().zip(files).filter_map(|(path, it)| Some((path, it?))) {
            let find = || self.store.find_blob(&Blob::File(file.clone()));
            let stored = find().or_else(|| fetch(key_of(&file)).and_then(|()| find()))?;
            let mut output = fs_err::File::create(path).ok()?;
            streaming_io::copy_lines(&stored, &mut output, |it| local(it, &placeholders)).ok()?;
        }
        Some(local(&printed, &placeholders))
    }

    /// Caches a step's outputs. If this fails, a later build only has to run the step again.
    pub(super) fn keep(
        &self,
        (side, key): (Side, Key),
        outputs: &[PathBuf],
        printed: &[u8],
    ) -> io::Result<()> {
        let (workspace, placeholders) = (self.store.workspace()?, self.placeholders(side));
        let drafts = workspace.scratch()?;
        let add = |output: &PathBuf| {
            let draft = drafts.path().join("output");
            streaming_io::copy_lines(output, &mut fs_err::File::create(&draft)?, |it| {
                neutral(it, &placeholders)
            })?;
            workspace.add_file(Shelf::Main, &draft)
        };
        let files = outputs.iter().map(|output| output.exists().then(|| add(output)).transpose());
        let made: Made = (files.collect::<Result<_, _>>()?, neutral(printed, &placeholders));
        let manifest =
            Manifest::new(Vec::new(), self.store.add_text("step", &record::encode(&made)?.1)?);
        self.store.publish(Index::Steps, key, &manifest)?;
        if let Some(shared) = self.shared_for(side) {
            for file in made.0.into_iter().flatten() {
                shared.share(key_of(&file), &Manifest::new(Vec::new(), file));
            }
            shared.share(key, &manifest);
        }
        Ok(())
    }

    /// The `word` without what differs between an installer's builds. A path keeps its place within the project, which
    /// is the first of those folders.
    pub(super) fn without_temporary_folders(&self, word: &OsStr) -> Vec<u8> {
        let mut placeholders = self.placeholders(Side::Device);
        placeholders.retain(|(it, _)| {
            self.temporary.first().is_none_or(|project| it == project || !it.starts_with(project))
        });
        neutral(word.as_encoded_bytes(), &placeholders)
    }

    fn shared_for(&self, side: Side) -> Option<&dyn Stages> {
        self.shared.filter(|_| side == Side::Device)
    }

    /// The scratch folder comes first, and then each folder before those that it is in.
    fn placeholders(&self, side: Side) -> Vec<Placeholder<'_>> {
        let temporary = self.temporary.iter().enumerate().filter(|_| side == Side::Device);
        let mut all =
            Vec::from_iter(temporary.map(|(index, it)| (*it, format!("<ferrule folder {index}>"))));
        all.sort_by_key(|(folder, _)| Reverse(folder.as_os_str().len()));
        all.insert(0, (self.scratch, SCRATCH.into()));
        all
    }
}

/// A folder, and the text that stands for it in the cache.
type Placeholder<'a> = (&'a Path, String);

/// The key under which the shared cache has one of a step's outputs.
fn key_of(file: &Artifact) -> Key {
    Key::builder("a step's output").digest("file", file.digest).finish()
}

fn neutral(text: &[u8], placeholders: &[Placeholder]) -> Vec<u8> {
    placeholders.iter().fold(text.into(), |text, (folder, name)| {
        text.replace(folder.as_os_str().as_encoded_bytes(), name)
    })
}

fn local(text: &[u8], placeholders: &[Placeholder]) -> Vec<u8> {
    placeholders.iter().fold(text.into(), |text, (folder, name)| {
        text.replace(name, folder.as_os_str().as_encoded_bytes())
    })
}
