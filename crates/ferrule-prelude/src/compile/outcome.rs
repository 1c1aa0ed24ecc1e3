//! How a compile behind a prelude ended.

use ferrule_toolchain::Ran;

use crate::skip::Skip;

pub struct Outcome {
    /// The run, with the object's path and the facts that it depends on.
    pub ran: Ran,
    pub ending: Ending,
}

pub enum Ending {
    /// The run has made the object. Or it has failed, and only a plain compile can tell why.
    Ordinary,
    /// The run has failed on a mistake that a plain compile would report too.
    UsersError,
    /// There is no object, and the source needs a plain compile.
    Declined(Skip),
}

impl From<Ran> for Outcome {
    fn from(ran: Ran) -> Self {
        Self { ran, ending: Ending::Ordinary }
    }
}

impl AsRef<Ran> for Outcome {
    fn as_ref(&self) -> &Ran {
        &self.ran
    }
}
