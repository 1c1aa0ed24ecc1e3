//! Divides a preprocessed source in two: a *head* that ends with the last header that may be cut, and a *tail*.
//!
//! The head lacks the source's path, so that sources which start alike share what is made from it.

use bstr::{BString, ByteSlice};
use ferrule_cache::{Digest, record};
use ferrule_cxx::directives::Items;
use ferrule_cxx::unit::tokens::Tokens;
use serde::{Deserialize, Serialize};

use crate::cut::callbacks;
use crate::cut::library::in_place::origins::{Change, ChangeKind, Headers, Regions};
use crate::skip::Skip;

/// What stands for the source's path in line markers.
pub const SOURCE: &str = "/<ferrule source>";
/// The same for the working folder, which the second line names under `-g`.
const FOLDER: &str = "/<ferrule folder>//";

pub struct Listing {
    pub paths: Paths,
    /// `None` if only the tail was preprocessed.
    pub head: Option<Head>,
    pub outline: Outline,
}

/// The text has no macros.
pub struct Head {
    pub text: Vec<u8>,
    pub(super) regions: Regions,
    /// What the head and the tail did to the preprocessor.
    pub changes: Vec<Change>,
}

/// All but the text of the head's headers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    /// Covers the head, and all that is known of its files.
    pub digest: Digest,
    /// Whether gcc may be able to compile the headers without nvcc's front end.
    pub may_cut_twice: bool,
    own_in_head: BString,
    pub tail: BString,
}

/// The paths that a text lacks, as line markers spell them.
#[derive(Clone)]
pub struct Paths {
    pub source: Vec<u8>,
    folder: Option<Vec<u8>>,
}

impl Listing {
    /// `listing` is the output of `-E -dD`.
    pub fn of(listing: &[u8], headers: &impl Headers, has_support: bool) -> Result<Self, Skip> {
        let paths = Paths::of(listing);
        let (mut text, mut regions, changes) =
            Regions::of(&paths.remove_from(listing), headers, has_support)?;
        let end = regions.end_of_headers(&text);
        // The last header may be included inside braces.
        let end = if Tokens::of(&text[end..]).is_some() { end } else { text.len() };
        let tail = text.split_off(end).into();
        regions.truncate(end);
        let librarys =
            changes.iter().filter(|it| it.offset < end).filter_map(|it| match &it.kind {
                ChangeKind::File(file) => Some(headers.is_librarys(file)),
                _ => None,
            });
        let digest = record::encode(&(Digest::of(&text), &regions, Vec::from_iter(librarys)))?.0;
        let outline = Outline {
            digest,
            may_cut_twice: !regions.needs_nvcc,
            own_in_head: regions.text_of_source(&text).into(),
            tail,
        };
        Ok(Self { paths, head: Some(Head { text, regions, changes }), outline })
    }

    /// The listing of a `source` that starts like the `outline`, and goes on as `listing` does after its `mark`.
    /// `None` if there is code of another header there, which should be cut too.
    pub fn after(
        outline: &Outline,
        source: &[u8],
        (listing, mark): (&[u8], &str),
        headers: &impl Headers,
    ) -> Option<Self> {
        let paths = Paths { source: source.into(), ..Paths::of(listing) };
        let (text, regions, _) = Regions::of(&paths.remove_from(listing), headers, true).ok()?;
        let tail = [&outline.tail[..], text.split_once_str(mark)?.1].concat().into();
        (regions.end_of_headers(&text) == 0).then_some(())?;
        Some(Self { paths, head: None, outline: Outline { tail, ..outline.clone() } })
    }
}

impl Outline {
    /// The user's text, and that of every header that is never cut.
    pub fn own_text(&self) -> Vec<u8> {
        [&self.own_in_head[..], &self.tail].concat()
    }

    /// Whether a library's template could make the source's device code come into being.
    pub fn has_callbacks(&self) -> bool {
        callbacks::may_reach_device_code(&self.own_text(), &[])
    }
}

impl Paths {
    fn of(listing: &[u8]) -> Self {
        let mut files =
            Items::new(listing).directives().map(|it| Some(it.line_marker()?.file.to_vec()));
        let source = files.next().flatten().unwrap_or_else(|| SOURCE.into());
        Self { source, folder: files.next().flatten().filter(|it| it.ends_with(b"//")) }
    }

    /// Each quoted path, and what stands for it.
    fn pairs(&self) -> impl Iterator<Item = [Vec<u8>; 2]> {
        let all =
            [(&self.source, SOURCE)].into_iter().chain(self.folder.iter().map(|it| (it, FOLDER)));
        all.map(|(path, name)| [path, name.as_bytes()].map(|it| [b"\"", it, b"\""].concat()))
    }

    fn remove_from(&self, text: &[u8]) -> Vec<u8> {
        self.pairs().fold(text.into(), |text: Vec<u8>, [path, name]| text.replace(path, name))
    }

    pub(super) fn restore_in(&self, text: Vec<u8>) -> Vec<u8> {
        self.pairs().fold(text, |text, [path, name]| text.replace(name, path))
    }

    pub fn restore_in_skip(&self, skip: Skip) -> Skip {
        let Skip::HeadersChanged(cause) = skip else { return skip };
        let name = self.source.rsplit_str("/").next().unwrap_or_default();
        Skip::HeadersChanged(cause.replace(&SOURCE[1..], &name.to_str_lossy()))
    }
}
