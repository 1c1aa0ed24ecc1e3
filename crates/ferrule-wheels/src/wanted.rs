//! The wheel that pip has asked a package to produce.

use std::path::PathBuf;

use crate::sources::record::Sources;

pub struct Wanted {
    /// The project's name, as spelt in a wheel's file name.
    pub project: String,
    pub version: String,
    pub base_url: String,
    /// What a build here would be tagged, such as `cp311-cp311-linux_x86_64`.
    pub own_tag: String,
    pub supported_tags: Vec<String>,
    pub folder: PathBuf,
    /// The dotted names of the extensions that a build here must give.
    pub extensions: Vec<String>,
    /// The package's `install_requires`.
    pub requirements: Vec<String>,
    /// Whether an extension is known to link with torch.
    pub needs_torch: bool,
    /// `false` if it is known that none does.
    pub may_use_torch: bool,
    pub sources: Sources,
}

impl Wanted {
    pub(crate) fn public_version(&self) -> &str {
        self.version.split('+').next().unwrap_or_default()
    }
}
