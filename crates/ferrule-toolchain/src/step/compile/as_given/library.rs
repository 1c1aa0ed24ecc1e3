//! The link in a command that makes a shared library straight from one source.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use ferrule_sys::argv;

use crate::args::flags;
use crate::args::settings::{Setting, settings};

/// The starts of the flags that only a link uses.
const LINK_FLAGS: &str = "-l -L -Wl, -shared -static-lib -fuse-ld= -rdynamic";
/// The starts of the linker's options that are known to write nothing but the library.
const LINKER_OPTIONS: &str = "-rpath -soname -z -O -Bsymbolic --as-needed --no-as-needed \
    --no-undefined --gc-sections --exclude-libs --enable-new-dtags --disable-new-dtags";

#[derive(Debug)]
pub struct LibraryLink {
    /// The arguments that follow the object.
    pub flags: Vec<OsString>,
    pub library: PathBuf,
}

/// Whether the link may depend on this flag's place relative to the source.
pub(crate) fn is_positional(flag: &OsStr) -> bool {
    argv::starts_with(flag, "-l") || argv::starts_with(flag, "-Wl,")
}

/// Splits a command's flags into the compile's and the link's, which share those of the driver.
/// `None` if the link might do more than make the library.
pub(crate) fn split(all: &[OsString]) -> Option<(Vec<OsString>, Vec<OsString>)> {
    let starts = |word: &OsStr, names: &str| names.split(' ').any(|it| argv::starts_with(word, it));
    let (mut compile, mut link, mut is_value) = (Vec::new(), Vec::new(), false);
    for (setting, words) in settings(all) {
        let flag = &words[0];
        let mut options = flag
            .to_str()
            .and_then(|it| it.strip_prefix("-Wl,"))
            .into_iter()
            .flat_map(|it| it.split(','));
        let is_known = |it: &str| {
            !it.starts_with('-') && !it.starts_with('@') || starts(it.as_ref(), LINKER_OPTIONS)
        };
        // The value of `-mllvm` may start like a library's flag.
        if !options.all(is_known) || flag == "-Xlinker" || flag == "-mllvm" {
            return None;
        }
        if !is_value && !starts(flag, LINK_FLAGS) {
            compile.extend_from_slice(words);
        }
        if !matches!(setting, Setting::Macro { .. } | Setting::Folder { .. }) && flag != "-include"
        {
            link.extend_from_slice(words);
        }
        is_value = flag == "-l" || flag == "-L";
    }
    (!flags::has_option(all, &["-flto"])).then_some((compile, link))
}
