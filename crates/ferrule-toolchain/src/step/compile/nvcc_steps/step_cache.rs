//! Caches the output files of one of nvcc's steps, under a key that covers all that the step read.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{
    Artifact, Blob, Checker, Digest, Index, Key, KeyBuilder, Manifest, Shelf, Store, record,
};
use ferrule_sys::streaming_io;

/// A placeholder for the scratch folder's path, which differs in each build.
const SCRATCH: &str = "<ferrule scratch>";

pub(crate) struct StepCache<'a> {
    pub store: &'a Store,
    pub scratch: &'a Path,
    /// The start of each key, which covers the tools and the variables.
    pub base: KeyBuilder,
    pub may_restore: bool,
}

/// Each output file, and what the step printed.
type Made = (Vec<Option<Artifact>>, Vec<u8>);

impl StepCache<'_> {
    /// `inputs` are the files that the step reads.
    pub fn key(&self, command: &[OsString], inputs: &[PathBuf]) -> io::Result<Key> {
        let words = command.iter().map(|word| Digest::of(&self.neutral(word.as_encoded_bytes())));
        let mut key = self.base.clone().digests("word", words);
        for input in inputs {
            let mut hasher = blake3::Hasher::new();
            streaming_io::copy_lines(input, &mut hasher, |lines| self.neutral(lines))?;
            key = key.bytes("input", hasher.finalize().as_bytes());
        }
        Ok(key.finish())
    }

    /// Writes the outputs, and gives what the step printed.
    pub fn restore(&self, key: Key, outputs: &[PathBuf]) -> Option<Vec<u8>> {
        self.may_restore.then_some(())?;
        let hit = Checker::repairing(self.store).look_up(Index::Steps, key, &[]).ok()?;
        let (_, (files, printed)) = record::decode::<Made>(&fs_err::read(hit.path).ok()?)?;
        (files.len() == outputs.len()).then_some(())?;
        for (path, file) in outputs.iter().zip(files).filter_map(|(path, it)| Some((path, it?))) {
            let stored = self.store.find_blob(&Blob::File(file))?;
            let mut output = fs_err::File::create(path).ok()?;
            streaming_io::copy_lines(&stored, &mut output, |lines| self.local(lines)).ok()?;
        }
        Some(self.local(&printed))
    }

    /// Caches a step's outputs. If this fails, a later build only has to run the step again.
    pub fn keep(&self, key: Key, outputs: &[PathBuf], printed: &[u8]) -> io::Result<()> {
        let workspace = self.store.workspace()?;
        let drafts = workspace.scratch()?;
        let add = |output: &PathBuf| {
            let draft = drafts.path().join("output");
            streaming_io::copy_lines(output, &mut fs_err::File::create(&draft)?, |it| {
                self.neutral(it)
            })?;
            workspace.add_file(Shelf::Main, &draft)
        };
        let files = outputs.iter().map(|output| output.exists().then(|| add(output)).transpose());
        let made: Made = (files.collect::<Result<_, _>>()?, self.neutral(printed));
        let artifact = self.store.add_text("step", &record::encode(&made)?.1)?;
        self.store.publish(Index::Steps, key, &Manifest::new(Vec::new(), artifact))
    }

    fn neutral(&self, text: &[u8]) -> Vec<u8> {
        text.replace(self.scratch.as_os_str().as_encoded_bytes(), SCRATCH)
    }

    fn local(&self, text: &[u8]) -> Vec<u8> {
        text.replace(SCRATCH, self.scratch.as_os_str().as_encoded_bytes())
    }
}
