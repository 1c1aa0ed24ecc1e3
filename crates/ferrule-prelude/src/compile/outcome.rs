//! How a compile of cut headers ended.

use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::Key;
use ferrule_sys::Error;
use ferrule_toolchain::{Compiled, Pipeline, Ran, Stop};

use crate::compile::blame;
use crate::merge::{self, Supply};
use crate::skip::Skip;

pub struct Outcome {
    /// The run, with the object's path and the facts that it depends on.
    pub ran: Ran,
    pub ending: Ending,
    pub cut: CutOutcome,
    /// The heads that a header cut has declined, since the user's text may break them. Later sources with one are cut
    /// if the note of its key is `true`.
    pub doubted_heads: Vec<Key>,
}

/// What a header cut has learnt of its source.
#[derive(Clone, Copy, Default)]
pub struct CutOutcome {
    pub header: CutHeader,
    /// How many steps it has run that a prelude would have saved. Each takes a few seconds for large headers.
    pub slow_steps: u32,
    /// Whether it was compiled again, since it called a function that was disabled.
    pub needs_rare_bodies: bool,
}

/// What became of the precompiled header that stands for the start of a header cut.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CutHeader {
    /// None could serve the compile.
    #[default]
    Unfit,
    Missing,
    Used,
}

pub enum Ending {
    /// The run has made the object. Or it has failed, and only a plain compile can tell why.
    Ordinary,
    /// The run has failed on a mistake that a plain compile would report too.
    UsersError,
    /// There is no object, and the source needs a plain compile.
    Declined(Skip),
}

impl Ending {
    /// Has the merge complete `object`. One that it refuses is removed.
    pub(super) fn of_merge(object: &Path, supply: Option<Supply>) -> io::Result<Self> {
        let Err(skip) = merge::complete(object, supply)? else { return Ok(Self::Ordinary) };
        fs_err::remove_file(object).map(|()| Self::Declined(skip))
    }
}

impl Outcome {
    /// Why the compile was declined, if it was.
    pub fn skip(&self) -> Option<&Skip> {
        if let Ending::Declined(skip) = &self.ending { Some(skip) } else { None }
    }
}

impl From<Ran> for Outcome {
    fn from(ran: Ran) -> Self {
        Self {
            ran,
            ending: Ending::Ordinary,
            cut: CutOutcome::default(),
            doubted_heads: Vec::new(),
        }
    }
}

impl AsRef<Ran> for Outcome {
    fn as_ref(&self) -> &Ran {
        &self.ran
    }
}

/// Why the steps of a compile end with no object.
pub(super) enum Halt {
    Step(Stop),
    UsersError(ferrule_sys::Outcome),
    Declined(Skip),
}

impl<T: Into<Stop>> From<T> for Halt {
    fn from(stop: T) -> Self {
        Self::Step(stop.into())
    }
}

impl Halt {
    /// Has `work` run nvcc's steps, unless they are unusual.
    pub fn run_steps(
        pipeline: Result<Pipeline, String>,
        work: impl FnOnce(&Pipeline) -> Result<(), Self>,
    ) -> Result<(Compiled, Ending), Error> {
        match pipeline {
            Ok(pipeline) => work(&pipeline)
                .map_or_else(Self::end, |()| Ok((pipeline.finish(), Ending::Ordinary))),
            Err(why) => Self::Declined(Skip::UnusualSteps(why)).end(),
        }
    }

    pub fn end(self) -> Result<(Compiled, Ending), Error> {
        let declined = |skip| (Compiled::abandoned(), Ending::Declined(skip));
        Ok(match self {
            Self::Step(Stop::Error(error)) => return Err(error),
            Self::Step(Stop::Failed(outcome)) => {
                (Compiled::new(outcome, Some(Vec::new())), Ending::Ordinary)
            }
            Self::Step(Stop::NotUnderstood) => declined(Skip::UnusualSteps(
                "the files that nvcc's steps make are not as expected".into(),
            )),
            Self::UsersError(outcome) => {
                (Compiled::new(outcome, Some(Vec::new())), Ending::UsersError)
            }
            Self::Declined(skip) => declined(skip),
        })
    }

    /// Makes a failure of nvcc's front end the user's error, if it surely is.
    pub fn blamed(self, installed: &[PathBuf], may_be_cut: impl Fn(&str) -> bool) -> Self {
        match self {
            Self::Step(Stop::Failed(outcome))
                if blame::is_nvccs_verdict(&outcome.output, installed, may_be_cut) =>
            {
                Self::UsersError(outcome)
            }
            other => other,
        }
    }
}
