//! Reads a source, and notes what the plan needs to know of it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cache::{Digest, LARGEST_SOURCE, Store};
use ferrule_cxx::sought_beside;
use ferrule_sys::{Env, text};
use ferrule_toolchain::Language;

use crate::error::Error;
use crate::framework::{LIBRARIES, cython};
use crate::plan::gpu::toolkit;
use crate::request::host::Host;
use crate::request::spec::{Source, Spec};

/// A source that is on disk and has been read.
#[derive(Clone)]
pub(crate) struct Unit {
    pub path: PathBuf,
    pub language: Language,
    pub digest: Digest,
    /// A digest that stands for the source in its key and in its facts, and ignores a comment.
    pub digest_of_code: Option<Digest>,
    /// The heaviest header that the source names. It bears on the memory that the compile needs.
    pub heavy_header: Option<&'static str>,
    pub is_inline: bool,
    pub names_own_path: bool,
    /// Whether quoted includes must also be sought in the workdir. Inline text is compiled from the
    /// store, but includes files as if it were in the workdir.
    pub looks_in_workdir: bool,
}

impl Unit {
    pub fn read(
        source: &Source,
        spec: &Spec,
        host: &Host,
        env: &Env,
        store: &Store,
    ) -> Result<Self, Error> {
        let (path, text, digest) = match source {
            Source::File(path) => {
                let path = env.absolute(path);
                let (text, digest, _) = store.files().read(&path).map_err(Error::Source)?;
                (path, Cow::from(text), digest)
            }
            Source::Text { name, text } if text.len() as u64 > LARGEST_SOURCE => {
                return Err(Error::Invalid(format!(
                    "`{name}` is larger than {} MiB",
                    LARGEST_SOURCE >> 20
                )));
            }
            Source::Text { name, text } => {
                let stored = store.add_text(name, text)?;
                (store.path(&stored), text.into(), stored.digest)
            }
        };
        if text::is_utf16(&text) {
            return Err(Error::Invalid(format!(
                "`{}` is in UTF-16, which compilers do not read: save it as UTF-8",
                path.display()
            )));
        }
        let language = match Language::of(&path)? {
            Language::C
                if spec.conventions.compiles_c_as_cpp
                    && path.extension().is_some_and(|suffix| suffix == "c") =>
            {
                Language::Cpp
            }
            Language::Cuda if toolkit::is_hip(spec, host) => Language::Hip,
            language => language,
        };
        let is_inline = matches!(source, Source::Text { .. });
        let sought = match is_inline {
            true => sought_beside(&text, &spec.workdir(env)),
            false => Some(Vec::new()),
        };
        let code = spec.conventions.is_launcher.then(|| cython::without_metadata(&text)).flatten();
        Ok(Self {
            path,
            language,
            digest,
            digest_of_code: code.map(|it| Digest::of(&it)),
            heavy_header: heavy_header(&text),
            is_inline,
            names_own_path: !is_inline && !spec.is_for_a_wheel() && text.contains_str("__FILE__"),
            looks_in_workdir: sought.is_none_or(|all| all.iter().any(|it| it.is_file())),
        })
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    /// The path to show to the caller. An inline source shows only its name, since its path in the
    /// store means nothing to the caller.
    pub fn shown_path(&self) -> &OsStr {
        if self.is_inline {
            self.path.file_name().unwrap_or_default()
        } else {
            self.path.as_os_str()
        }
    }
}

fn heavy_header(text: &[u8]) -> Option<&'static str> {
    LIBRARIES
        .iter()
        .flat_map(|it| it.heavy_headers)
        .copied()
        .find(|header| bstr::ByteSlice::contains_str(text, header))
}
