//! Any other compiler. It is taken to have gcc's flags, and its results are not cached.

use ferrule_sys::Error;

use crate::family::interface::driver::Driver;
use crate::family::interface::kind::Kind;
use crate::family::interface::macro_probe::MacroProbe;
use crate::version::Version;

pub(super) struct Unknown;

impl Driver for Unknown {
    fn id(&self) -> u32 {
        0
    }

    fn name(&self, _: Kind) -> &'static str {
        "an unknown compiler"
    }

    fn describe(&self, kind: Kind) -> String {
        self.name(kind).into()
    }

    fn recognise(&self, _: &MacroProbe) -> Result<Option<Version>, Error> {
        Ok(Some((0, 0)))
    }
}
