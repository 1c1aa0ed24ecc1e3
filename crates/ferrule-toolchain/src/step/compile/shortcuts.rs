//! The ways in which a compile can be asked to save time.

use std::path::PathBuf;

use ferrule_cache::{Artifact, Moment, record};
use ferrule_prelude::Support;
use ferrule_prelude::cut::library::Library;
use ferrule_sys::JobTokens;
use serde::{Deserialize, Serialize};

use crate::step::compile::launcher::Launcher;
use crate::step::compile::overlay::Overlay;

#[derive(Clone, Copy, Default)]
pub enum Mode<'a> {
    #[default]
    Plain,
    /// Make a precompiled header of the source.
    Precompile,
    Using(&'a Precompiled),
    /// Make a part of a prelude from the source.
    MakingPart(&'a PartRecipe<'a>),
    Behind(&'a Prelude),
}

impl<'a> Mode<'a> {
    /// The precompiled header that the compile starts from.
    pub(crate) fn header(self) -> Option<&'a Precompiled> {
        match self {
            Self::Using(header) => Some(header),
            Self::Behind(prelude) => Some(&prelude.header),
            _ => None,
        }
    }
}

/// Ways to the same object that are quicker, but may fail where the plain compile would not.
#[derive(Clone, Copy, Default)]
pub struct Shortcuts<'a> {
    pub mode: Mode<'a>,
    pub overlay: Option<&'a Overlay>,
    /// Run nvcc's steps one by one.
    pub by_steps: bool,
    /// Extra jobs for nvcc's steps, and for the overlay's check.
    pub job_tokens: Option<JobTokens<'a>>,
    /// The folders of headers whose non-template functions launch no kernel. Used with `by_steps`.
    pub host_only_folders: &'a [PathBuf],
    pub launcher: Option<&'a Launcher>,
    /// Whether a failure will be retried without shortcuts, so the compile may stop at its first
    /// error.
    pub is_trial: bool,
}

pub struct Precompiled {
    pub file: PathBuf,
    /// The headers that went into the precompiled header. gcc does not list them when it uses it.
    pub headers: Vec<PathBuf>,
    /// The source of the precompiled header, which is not an input of the compiles that use it.
    pub prelude: PathBuf,
    /// A moment from before `headers` were checked for changes.
    pub checked_from: Moment,
}

/// In a prelude's source for CUDA, this line parts the runtime's headers from the library's.
pub(crate) const LIBRARY_MARK: &str = "#pragma ferrule_library";

/// The parts of a prelude, in the order of the time that they take to make, longest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// An object with the bodies of all the headers' inline functions.
    Support,
    /// The headers, precompiled with no cut.
    Whole,
    /// The headers, precompiled without those bodies.
    Header,
    /// A precompiled header that has only the macros, for a pass that gcc just preprocesses.
    Macros,
    /// The preprocessed headers in pieces, of which nvcc gets those that a source reaches.
    Text,
    /// An index of the names in the headers, which tells what could change them.
    Names,
    /// The name of a file that changes if the source's last header is read first. It is empty if
    /// there is none.
    Order,
}

impl Part {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Support => "support.o",
            Self::Whole | Self::Header => "prelude.h.gch",
            Self::Macros => "macros.h.gch",
            Self::Text => "prelude.pieces",
            Self::Names => "names.txt",
            Self::Order => "order.txt",
        }
    }
}

/// Reads a [`Part::Text`]. That holds a length, and then the library twice: without its own templates'
/// bodies, and with them.
pub(crate) fn read_library(part: &[u8], keeps_templates: bool) -> Option<Library> {
    let (length, both) = part.split_first_chunk()?;
    let (without, with) = both.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    Some(record::decode(if keeps_templates { with } else { without })?.1)
}

pub struct PartRecipe<'a> {
    pub part: Part,
    pub is_cuda: bool,
    /// As for [`crate::Pass`].
    pub shares_stubs: bool,
    /// The folders of the headers that lose their inline functions' bodies. For [`Part::Order`], all
    /// the folders but the compiler's own.
    pub cut: &'a [PathBuf],
    /// The folders and files in them that keep them, so that they can be inlined.
    pub inlined: &'a [PathBuf],
    /// The namespaces whose bodies the support object leaves out.
    pub omitted: &'a [&'a str],
}

pub struct Prelude {
    pub header: Precompiled,
    /// The precompiled header's place in the store.
    pub artifact: Artifact,
    /// `None` while it is still being made. A C++ source can be compiled even so, and the caller
    /// then completes its object with [`Support::add_to`].
    pub support: Option<Support>,
    /// For CUDA, the files of each pass.
    pub passes: Vec<PassFiles>,
    /// The folders in which an error is not the user's own.
    pub installed: Vec<PathBuf>,
}

pub struct PassFiles {
    /// A precompiled header that has the pass's macros.
    pub macros: PathBuf,
    pub text: PathBuf,
}
