//! How much of the framework's headers a source needs.

use serde::{Deserialize, Serialize};

/// How much of the framework's headers a source seems to need, as guessed from the words in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Tier {
    /// Only its common names. No prelude is that small.
    Common,
    Tensors,
    Whole,
}
