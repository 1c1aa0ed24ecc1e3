//! What a compile printed and how long it took, kept with its object so that a hit can tell both.

use std::cmp::Reverse;
use std::time::Duration;

use bstr::ByteSlice;
use ferrule_cache::{Manifest, Roots};
use serde::{Deserialize, Serialize};

use crate::observer::Event;

const VERSION: u8 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Replay {
    version: u8,
    /// Has a mark in place of each anchor's path, since the next user's may differ.
    output: Vec<u8>,
    pub time: Duration,
}

impl Replay {
    pub fn new(output: &[u8], seconds: f64, roots: &Roots) -> Self {
        let output = marks(roots)
            .iter()
            .fold(output.to_vec(), |text, (path, mark)| text.replace(path, mark));
        Self { version: VERSION, output, time: Duration::from_secs_f64(seconds) }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes)
            .ok()
            .filter(|it: &Self| it.version == VERSION)
            .unwrap_or_default()
    }

    pub fn output(self, roots: &Roots) -> Vec<u8> {
        marks(roots).iter().fold(self.output, |text, (path, mark)| text.replace(mark, path))
    }

    /// The output in the form that is stored, for [`of_extension`].
    pub fn into_marked_output(self) -> Vec<u8> {
        self.output
    }

    /// `None` if the compiler printed nothing.
    pub fn into_event(self, roots: &Roots) -> Option<Event> {
        let output = self.output(roots);
        (!output.is_empty()).then(|| Event::Output(output.trim_ascii_end().to_str_lossy().into()))
    }
}

/// What the compiles of a cached extension printed. `roots` are those of its steps.
pub(crate) fn of_extension(manifest: &Manifest, roots: &[&Roots]) -> Vec<Event> {
    let replays =
        manifest.outputs().into_iter().map(|output| Replay { output, ..Replay::default() });
    replays.zip(roots).filter_map(|(replay, roots)| replay.into_event(roots)).collect()
}

/// Each anchor's path with its mark. The longest comes first, since it may be inside another.
fn marks(roots: &Roots) -> Vec<(Vec<u8>, String)> {
    let paths = roots.anchors.iter().map(|it| [it.as_os_str().as_encoded_bytes(), b"/"].concat());
    let mut marks =
        Vec::from_iter(paths.zip(0..).map(|(path, index)| (path, format!("\0{index}\0"))));
    marks.sort_by_key(|(path, _)| Reverse(path.len()));
    marks
}
