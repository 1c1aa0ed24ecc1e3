//! The files that a prelude consists of. Each is made from one preprocessor pass.

mod commands;
pub mod extent;
pub mod job;
pub mod source;

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ferrule_cache::{Digest, record};
use ferrule_sys::streaming_io;
use serde::{Deserialize, Serialize};

use crate::cut::host_headers::Stubs;
use crate::cut::inline_bodies::Bodies;
use crate::cut::library::Library;
use crate::header_library::HeaderLibrary;
use crate::part::extent::Extent;

/// The parts of a prelude, in the order of the time that they take to make, longest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Part {
    /// An object with the bodies of all the headers' inline functions.
    Support,
    /// The headers, precompiled with no cut.
    Whole,
    /// The headers, precompiled without those bodies.
    Header,
    /// The start of a source's header cut, precompiled.
    CutHeader,
    /// A precompiled header that has only the macros, for a pass that gcc just preprocesses.
    Macros,
    /// The preprocessed headers in pieces, of which nvcc gets those that a source reaches.
    Text,
    /// A [`BodyList`], which says what a support object stands for.
    Bodies,
    /// An index of the names in the headers, which tells what could change them.
    Names,
    /// The name of a file that changes if the source's last header is read first. It is empty if
    /// there is none.
    Order,
}

impl Part {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Support => ferrule_cache::SUPPORT_OBJECT,
            Self::Whole | Self::Header => "prelude.h.gch",
            Self::CutHeader => "cut.h.gch",
            Self::Macros => "macros.h.gch",
            Self::Text => "prelude.pieces",
            Self::Bodies => "bodies.list",
            Self::Names => "names.txt",
            Self::Order => "order.txt",
        }
    }
}

/// Reads a [`Part::Text`]. That holds a length, and then the library twice: without its own templates'
/// bodies, and with them.
pub(crate) fn read_library(part: &Path, keeps_templates: bool) -> io::Result<Option<Library>> {
    let (mut file, mut length) = (fs_err::File::open(part)?, [0; 8]);
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if keeps_templates {
        file.seek(SeekFrom::Current(length as i64))?;
    }
    let bytes = streaming_io::read_all(file.take(if keeps_templates { u64::MAX } else { length }))?;
    Ok(record::decode(&bytes).map(|it| it.1))
}

/// A [`Part::Bodies`].
#[derive(Serialize, Deserialize)]
pub(crate) struct BodyList {
    /// Covers the code that the support object is made from, and the compiler's own macros and version.
    pub text: Digest,
    pub bodies: Bodies,
    /// Whether it pays to start with only the bodies that the common names reach.
    pub is_large: bool,
}

impl BodyList {
    pub fn read(file: &Path) -> io::Result<Self> {
        let decoded = record::decode(&fs_err::read(file)?);
        Ok(decoded.ok_or_else(|| io::Error::other("the list of bodies is damaged"))?.1)
    }
}

/// The preprocessed headers, if this process has made their [`Part::Bodies`]. [`Part::Support`] needs the same text.
pub(crate) type KeptListing = Arc<OnceLock<Vec<u8>>>;

/// What goes into one part.
pub(crate) struct Contents {
    pub part: Part,
    pub is_cuda: bool,
    /// Whether sources share the stub of a kernel template.
    pub shares_stubs: bool,
    /// For [`Part::Order`], all the folders of headers but the compiler's own.
    pub libraries: Vec<PathBuf>,
    /// The folders of the library's own headers.
    pub cut: Vec<PathBuf>,
    /// The folders and files in them that keep their bodies, so that those can be inlined.
    pub inlined: Vec<PathBuf>,
    /// Whether floating-point functions keep their bodies too, since the compiler may fuse their operations with a caller's.
    pub keeps_floats: bool,
    /// The folders and files in them that may differ from those of a support object.
    pub varying: Vec<PathBuf>,
    /// The bodies that the support object has.
    pub extent: Extent,
    /// For [`Extent::Common`], the library and the folder of its headers.
    pub library: Option<(&'static HeaderLibrary, PathBuf)>,
    /// For [`Part::Header`] and [`Part::Support`], the file with the [`BodyList`].
    pub bodies: PathBuf,
    pub listing: KeptListing,
    /// For [`Part::CutHeader`], its text.
    pub cut_text: Vec<u8>,
}

impl Contents {
    pub fn stubs(&self) -> Stubs {
        if self.shares_stubs { Stubs::Shared } else { Stubs::Private }
    }

    pub fn of(part: Part) -> Self {
        let (is_cuda, shares_stubs, libraries, cut, inlined, varying, library, bodies, cut_text) =
            Default::default();
        let extent = Extent::WHOLE;
        Self {
            part,
            is_cuda,
            shares_stubs,
            libraries,
            cut,
            inlined,
            keeps_floats: false,
            varying,
            extent,
            library,
            bodies,
            listing: KeptListing::default(),
            cut_text,
        }
    }
}
