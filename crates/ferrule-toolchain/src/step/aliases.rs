//! Links with plain names, which replace the folders whose names a compiler cannot accept.

use bstr::ByteSlice;
use std::path::{Path, PathBuf};

use ferrule_cache::{Location, Roots, os};
use ferrule_sys::{Error, argv};
use tempfile::TempDir;

use crate::compiler::Compiler;
use crate::family::interface::driver::Driver;
use crate::step::ran::Ran;

pub(crate) struct Aliases {
    pub roots: Roots,
    pub scratch: PathBuf,
    links: Vec<(PathBuf, PathBuf)>,
    folder: Option<TempDir>,
    driver: &'static dyn Driver,
}

impl Aliases {
    pub fn new(
        compiler: &Compiler,
        roots: &Roots,
        scratch: &Path,
        source: &Location,
    ) -> Result<Self, Error> {
        let driver = compiler.driver();
        if !driver.can_spell(&source.path) {
            return Err(Error::Invalid(format!(
                "{} cannot compile a file named `{}`: rename it without quotes, commas, `$` or backslashes",
                driver.name(compiler.kind()),
                source.path.display()
            )));
        }
        let mut this = Self {
            roots: roots.clone(),
            scratch: scratch.into(),
            links: Vec::new(),
            folder: None,
            driver,
        };
        this.scratch = this.alias(scratch)?;
        this.roots.anchors =
            roots.anchors.iter().map(|anchor| this.alias(anchor)).collect::<Result<_, _>>()?;
        Ok(this)
    }

    fn alias(&mut self, real: &Path) -> Result<PathBuf, Error> {
        let driver = self.driver;
        if driver.can_spell(real) {
            return Ok(real.into());
        }
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(TempDir::new_in(
                Some(std::env::temp_dir())
                    .filter(|it| driver.can_spell(it))
                    .unwrap_or("/tmp".into()),
            )?),
        };
        let link = folder.path().join(format!("{}.link", self.links.len()));
        os::link_folder(real, &link)?;
        self.links.push((link.clone(), real.into()));
        Ok(link)
    }

    /// Puts the real paths back into the result, which outlives the links.
    pub fn undo(self, mut ran: Ran) -> Ran {
        for (link, real) in &self.links {
            let restore = |text: &[u8]| {
                text.replace(
                    link.as_os_str().as_encoded_bytes(),
                    real.as_os_str().as_encoded_bytes(),
                )
            };
            ran.outcome.output = restore(&ran.outcome.output);
            for path in ran.files_read.iter_mut().chain([&mut ran.product]) {
                *path = argv::path(&restore(path.as_os_str().as_encoded_bytes()));
            }
        }
        ran
    }
}
