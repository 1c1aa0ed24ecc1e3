//! The digests of the sources that a wheel was built from. The wheel holds them, so that it is never
//! taken in place of a build of other sources.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_toolchain::is_installers_folder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zip::ZipArchive;

use crate::sources::{cython, files};

pub(crate) const RECORD_FILE: &str = "ferrule-sources.json";
const LARGEST_MEMBER: u64 = 64 << 20;
const SOURCE_SUFFIXES: &str = "c cc cpp cxx C cu hip S s m mm h hh hpp hxx cuh inc inl ipp tpp tcc def \
    py pyi pyx pxd pxi i cmake mk in jinja";
const SCRIPTS: [&str; 5] =
    ["pyproject.toml", "setup.cfg", "CMakeLists.txt", "Makefile", "meson.build"];
const PRODUCT_SUFFIXES: &str = "so pyd dll dylib a lib o obj pyc";
/// A `setup.py` often writes these, with details of the machine that it runs on.
const VERSION_FILES: [&str; 3] = ["version.py", "_version.py", "__version__.py"];

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The SHA-256 of each file, by that of its path. A checkout may hold files that are private.
    files: BTreeMap<String, String>,
    declared: BTreeSet<String>,
}

pub struct Sources {
    root: PathBuf,
    files: BTreeMap<String, String>,
    /// Those of the files that `setup.py` names.
    declared: BTreeSet<String>,
    /// The files in its packages' folders.
    packaged: BTreeSet<String>,
    is_sdist: bool,
}

impl Sources {
    /// `declared` are the package's modules and scripts, and its extensions' sources and `depends`.
    pub fn read(root: &Path, declared: &[PathBuf], include_dirs: &[PathBuf]) -> Self {
        let declared = Vec::from_iter(declared.iter().map(|it| root.join(it)));
        let is_sdist = root.join("PKG-INFO").is_file();
        // A package's data files may have any suffix.
        let packages = declared.iter().filter(|it| it.ends_with("__init__.py"));
        let packages = Vec::from_iter(packages.filter_map(|it| it.parent()));
        let is_packaged = |file: &Path| packages.iter().any(|it| file.starts_with(it));
        let is_source = |file: &PathBuf| {
            files::has_suffix(file, SOURCE_SUFFIXES)
                || SCRIPTS.iter().any(|it| file.ends_with(it))
                || is_packaged(file) && !files::has_suffix(file, PRODUCT_SUFFIXES)
        };
        let name_of = |file: &Path| {
            let parts = file.strip_prefix(root).ok()?.iter().map(|it| it.to_string_lossy());
            Some(Vec::from_iter(parts).join("/"))
        };
        let entry = |file: PathBuf| {
            // setuptools rewrites `setup.cfg` as it makes an sdist.
            let is_nested = file.ancestors().nth(2).is_some_and(is_packaged);
            let is_rewritten = VERSION_FILES.iter().any(|it| file.ends_with(it)) && !is_nested
                || is_sdist && file.ends_with("setup.cfg");
            let text = fs_err::read(&file).ok().filter(|it| !it.starts_with(cython::FIRST_LINE))?;
            name_of(&file).filter(|_| !is_rewritten).zip(Some(digest(&text)))
        };
        // An absolute folder outside the project is another package's.
        let outside = include_dirs.iter().filter(|it| it.starts_with("..")).map(|it| root.join(it));
        let all = outside.chain([root.into()]).flat_map(|it| Vec::from_iter(files::under(&it)));
        let all = all.filter(is_source).chain(declared.iter().cloned());
        let files: BTreeMap<_, _> = all.filter_map(entry).collect();
        let declared = declared.iter().filter_map(|it| name_of(it));
        let declared = declared.filter(|it| files.contains_key(it)).collect();
        let packaged = files.keys().filter(|it| is_packaged(&root.join(it))).cloned().collect();
        Self { root: root.into(), files, declared, packaged, is_sdist }
    }

    pub fn record(&self) -> String {
        let files =
            self.files.iter().map(|(name, it)| (digest(name.as_bytes()), it.clone())).collect();
        let record = Record { version: 1, files, declared: self.declared.clone() };
        serde_json::to_string_pretty(&record).unwrap_or_default()
    }

    /// Checks that the wheel was built from these sources. With `takes_unrecorded`, a wheel that does
    /// not say is trusted as far as its Python files agree.
    pub(crate) fn check(&self, wheel: &Path, takes_unrecorded: bool) -> Result<(), String> {
        let unreadable = |error: io::Error| error.to_string();
        let file = ferrule_cache::open_regular(wheel).map_err(unreadable)?;
        let mut archive = ZipArchive::new(file).map_err(|it| it.to_string())?;
        let members =
            (0..archive.len()).filter_map(|it| archive.by_index_raw(it).ok()?.enclosed_name());
        let members = Vec::from_iter(members);
        let mut read = |member: &Path| {
            let (mut bytes, index) = (Vec::new(), members.iter().position(|it| it == member)?);
            archive
                .by_index(index)
                .ok()?
                .take(LARGEST_MEMBER)
                .read_to_end(&mut bytes)
                .ok()
                .map(|_| bytes)
        };
        let shipped_as = |name: &str| {
            let is_it =
                |member: &&PathBuf| name.ends_with(".py") && Path::new(name).ends_with(member);
            members.iter().filter(is_it).max_by_key(|it| it.as_os_str().len())
        };
        let record = members.iter().find(|it| it.ends_with(RECORD_FILE)).and_then(|it| read(it));
        let record = record.and_then(|it| serde_json::from_slice::<Record>(&it).ok());
        let Some(Record { files: built, declared, .. }) = record else {
            let is_edited = |name: &&String| {
                shipped_as(name)
                    .and_then(|it| read(it))
                    .is_some_and(|it| digest(&it) != self.files[*name])
            };
            if let Some(name) = self.declared.iter().find(is_edited) {
                return Err(format!("it was built from another `{name}`"));
            }
            return (takes_unrecorded || self.is_unedited_sdist()).then_some(()).ok_or(
                "it does not say what it was built from, and these sources may have been edited; \
                 set FERRULE_PREBUILT_ONLY=1 to take it anyway"
                    .into(),
            );
        };
        for (name, ours) in &self.files {
            match built.get(&digest(name.as_bytes())) {
                Some(theirs) if theirs != ours => {
                    return Err(format!("it was built from another `{name}`"));
                }
                None if self.declared.contains(name) || self.packaged.contains(name) => {
                    return Err(format!("it was built without `{name}`"));
                }
                _ => {}
            }
        }
        // An sdist may leave out what the release's build generated.
        let gone = declared.iter().find(|it| !self.is_sdist && !self.root.join(it).exists());
        gone.map_or(Ok(()), |it| Err(format!("it has `{it}`, which is gone here")))
    }

    /// `PKG-INFO` is the newest file that goes into an sdist.
    fn is_unedited_sdist(&self) -> bool {
        let time = |name: &str| self.root.join(name).metadata().and_then(|it| it.modified()).ok();
        // `python -m build` makes its own sdist, from a checkout that may have edits.
        let is_from_checkout = self.root.to_string_lossy().contains("build-via-sdist-");
        self.is_sdist
            && !is_from_checkout
            && (is_installers_folder(&self.root)
                || self.files.keys().all(|it| time(it) <= time("PKG-INFO")))
    }
}

/// A checkout on Windows may have other line ends.
fn digest(text: &[u8]) -> String {
    hex::encode(Sha256::digest(text.replace("\r\n", "\n")))
}
