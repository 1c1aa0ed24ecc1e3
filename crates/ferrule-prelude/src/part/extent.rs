//! Which of a library's bodies a support object has. One with fewer is made sooner.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use ferrule_cache::Digest;
use object::{Object, ObjectSection};

use crate::cut::inline_bodies::Bodies;

/// The section in which an object lists its bodies: a `0` or a `1` for each of the library's, in order.
const LIST: &str = ".ferrule.bodies";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// All but those in these namespaces.
    Without(&'static [&'static str]),
    /// Those that the library's common names reach. Only the header cut can use it, since that keeps the others.
    Common,
}

impl Extent {
    pub const WHOLE: Self = Self::Without(&[]);

    pub(crate) fn omitted_namespaces(self) -> &'static [&'static str] {
        match self {
            Self::Without(namespaces) => namespaces,
            Self::Common => &[],
        }
    }
}

/// Code that makes an object list the bodies which it has among `all`.
pub(super) fn listing_code(all: &Bodies, present: &BTreeSet<Digest>) -> String {
    let marks = String::from_iter(
        all.digests.iter().map(|it| if present.contains(it) { '1' } else { '0' }),
    );
    format!(
        "\n__attribute__((used, section(\"{LIST}\"))) static const char ferrule_bodies[] = \"{marks}\";\n"
    )
}

/// Those of `all` that the `object` lists.
pub(crate) fn listed_in(object: &Path, mut all: Bodies) -> io::Result<Bodies> {
    let bytes = fs_err::read(object)?;
    let file = object::File::parse(&*bytes).map_err(io::Error::other)?;
    let section = file.section_by_name(LIST).and_then(|it| it.data().ok());
    let mut marks = section.unwrap_or_default().iter();
    all.digests.retain(|_| marks.next() == Some(&b'1'));
    Ok(all)
}
