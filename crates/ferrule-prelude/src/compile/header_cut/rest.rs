//! Writes the files from which the preprocessor reads the *rest* of a source, after a cached start.
//!
//! The preprocessor has the start's macros, so its include guards work. It does not know which files with
//! `#pragma once` the start has read. Each of those gets an empty *stub* in a folder that is searched first.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::write_atomically;
use ferrule_cxx::includes::{self, Lookup};

use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::source_text::{SourceText, is_read_once, may_be_read_once};
use crate::cut::library::in_place::origins::Headers;

/// A rest that may include more bytes of headers than this is not tried, since those should be cut too.
const MOST_HEADERS: usize = 12 << 20;

pub(super) struct Rest {
    pub file: PathBuf,
    /// They go before the command's own.
    pub first_flags: Vec<OsString>,
}

/// Works out one pass's rest.
pub(super) struct RestWriter<'a> {
    pub headers: &'a KnownHeaders<'a>,
    /// The files that the start has read.
    pub files: &'a BTreeSet<OsString>,
    /// A folder for this rest alone.
    pub folder: &'a Path,
}

impl RestWriter<'_> {
    /// The text after `end` of the `source` at `path`, in a form that means the same in another folder.
    /// It also writes the stubs. `None` if it includes a heavy header or too many others.
    pub fn text(&self, source: &SourceText, path: &Path, end: usize) -> Option<Vec<u8>> {
        let (mut text, mut copied, mut unread) = (Vec::new(), end, Vec::new());
        for (bytes, lookup) in source.includes.iter().filter(|it| it.0.start >= end) {
            let Some(file) = self.beside(lookup, path) else {
                unread.push((lookup.clone(), path.to_owned()));
                continue;
            };
            text.extend_from_slice(&source.text[copied..bytes.start]);
            copied = bytes.end;
            if !self.is_skipped(&file) {
                let name = file.as_os_str().as_encoded_bytes();
                // `#include_next` starts elsewhere in a file that was named by its whole path.
                let goes_on = self.headers.text(&file).contains_str("include_next");
                (file.is_absolute() && name.find_byteset("\"\r\n").is_none() && !goes_on)
                    .then_some(())?;
                text.extend([b"#include \"", name, b"\""].concat());
                unread.push((lookup.clone(), path.to_owned()));
            }
            text.extend(source.text[bytes.clone()].iter().filter(|it| **it == b'\n'));
        }
        text.extend_from_slice(&source.text[copied..]);
        self.write_stubs(unread).map(|()| text)
    }

    pub fn write(&self, text: &[u8]) -> Option<Rest> {
        let file = self.folder.join("ferrule-rest.cpp");
        write_atomically(&file, text).ok()?;
        Some(Rest { file, first_flags: vec!["-I".into(), self.stubs().into()] })
    }

    /// Whether the preprocessor would have skipped a header with this text. It knows a file by its contents.
    pub fn may_have_skipped(&self, header: &[u8]) -> bool {
        let has_length = |it: &&Path| {
            self.headers.workdir.join(it).metadata().is_ok_and(|it| it.len() == header.len() as u64)
        };
        let mut files = self.files.iter().map(Path::new).filter(has_length);
        may_be_read_once(header) && files.any(|it| self.headers.text(it) == header)
    }

    /// Follows these lookups, each with the file that has it. A stub that is missed costs only time, since the
    /// caller checks what was read.
    fn write_stubs(&self, mut unread: Vec<(Lookup, PathBuf)>) -> Option<()> {
        let (mut seen, mut size) = (HashSet::new(), 0);
        while let Some((lookup, includer)) = unread.pop() {
            let beside = self.beside(&lookup, &includer);
            let is_searched = beside.is_none();
            if !seen.insert((lookup.name.clone(), beside.clone())) {
                continue;
            }
            let Some(file) = beside.or_else(|| self.headers.find(&lookup.name)) else { continue };
            let is_plain = lookup.name.components().all(|it| matches!(it, Component::Normal(_)));
            if !self.files.contains(file.as_os_str()) {
                let text = self.headers.text(&file);
                size += text.len();
                (size <= MOST_HEADERS && !self.headers.is_heavy(&file)).then_some(())?;
                unread
                    .extend(includes::scan(&text).lookups.into_iter().map(|it| (it, file.clone())));
            } else if is_searched && is_plain && self.is_skipped(&file) {
                let stub = self.stubs().join(&lookup.name);
                fs_err::create_dir_all(stub.parent()?)
                    .and_then(|()| fs_err::write(stub, ""))
                    .ok()?;
            }
        }
        Some(())
    }

    /// The file that a lookup finds in its includer's folder.
    fn beside(&self, lookup: &Lookup, includer: &Path) -> Option<PathBuf> {
        let file = includer.with_file_name(&lookup.name);
        (lookup.quoted && self.headers.workdir.join(&file).is_file()).then_some(file)
    }

    fn is_skipped(&self, file: &Path) -> bool {
        self.files.contains(file.as_os_str()) && is_read_once(&self.headers.text(file))
    }

    fn stubs(&self) -> PathBuf {
        self.folder.join("ferrule-stubs")
    }
}
