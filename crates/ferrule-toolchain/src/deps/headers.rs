//! Records the headers that a compile read, and the paths that must stay absent.
//!
//! The compiler lists only the files that it found. To learn where it looked in vain, this repeats
//! each lookup that the text of those files can cause, along the compiler's own search path.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use ferrule_cache::{FileId, Found, Location, Recorder, Root, Stamp, State, Uncacheable};
use ferrule_cxx::includes::unlisted;
use ferrule_cxx::{Lookup, includes};

use crate::deps::header_cache::{Header, Scans};

/// The limit on the paths by which one file is reached. A symlink back to its own folder would make
/// them endless.
const MOST_ROUTES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct SearchPath {
    /// Searched only for `"name"`.
    pub quote: Vec<Location>,
    pub angle: Vec<Location>,
    /// Folders that the compiler dropped as missing or as duplicates. If that changed, it would
    /// search them, at an unknown position.
    pub ignored: Vec<Location>,
    /// Microsoft's rule: `"name"` is also sought beside each file in the chain of includes.
    pub through_includers: bool,
}

pub(crate) struct Tracker<'a, 'r> {
    recorder: &'a mut Recorder<'r>,
    scans: &'a Scans,
    search: &'a SearchPath,
    /// The files that the compiler listed, with their paths as it spelt them.
    listed: Vec<(Location, Arc<Header>)>,
    /// The listed files by identity. Compilers respell paths, so paths cannot be compared.
    read: HashMap<FileId, Arc<Header>>,
    sizes_read: HashSet<u64>,
    pending: Vec<(Location, Arc<Header>)>,
    /// The folder paths by which each file in each folder was reached. Each path is followed, since
    /// it may later lead to a folder with other files.
    visited: HashMap<(Root, FileId, FileId), Vec<PathBuf>>,
    folders: BTreeSet<Location>,
    /// The files that are already recorded. Most lookups lead to one of them.
    recorded: HashSet<(Root, OsString)>,
    /// Lookups to repeat from every folder, such as a `__has_include` in a macro, which searches
    /// beside whichever file uses the macro.
    from_every_folder: HashSet<Lookup>,
    searched: HashSet<Lookup>,
    /// The folders of files with an `#include` whose name is not written out.
    computing: Vec<Location>,
    tested_macros: BTreeSet<Vec<u8>>,
}

impl<'a, 'r> Tracker<'a, 'r> {
    pub fn new(
        recorder: &'a mut Recorder<'r>,
        scans: &'a Scans,
        search: &'a SearchPath,
        read: &[PathBuf],
    ) -> Result<Self, Uncacheable> {
        let mut listed = Vec::new();
        for location in read.iter().map(Location::literal) {
            let path = recorder.roots.path(&location);
            let header = scans.get(recorder.files, &path)?;
            recorder.note_file(path, header.stamp);
            if header.scan.assembler_reads {
                return Err(Uncacheable::new(format!(
                    "`{}` makes the assembler read a file",
                    location.path.display()
                )));
            }
            listed.push((location, header));
        }
        Ok(Self {
            recorder,
            scans,
            search,
            read: listed.iter().map(|(_, header)| (header.stamp.id, header.clone())).collect(),
            sizes_read: listed.iter().map(|(_, header)| header.stamp.size).collect(),
            listed,
            pending: Vec::new(),
            visited: HashMap::new(),
            folders: BTreeSet::new(),
            recorded: HashSet::new(),
            from_every_folder: HashSet::new(),
            searched: HashSet::new(),
            computing: Vec::new(),
            tested_macros: BTreeSet::new(),
        })
    }

    pub fn names_clock(&self) -> bool {
        self.listed.iter().any(|(_, header)| header.scan.names_clock)
    }

    /// `forced` are the headers that the command line includes.
    pub fn record(
        mut self,
        source: &Location,
        forced: &[&Path],
        flags: &[OsString],
    ) -> Result<(), Uncacheable> {
        if flags
            .iter()
            .any(|it| unlisted::assembler_reads(&it.as_encoded_bytes().replace("=", " ")))
        {
            return Err(Uncacheable::new("a flag makes the assembler read a file".into()));
        }
        let source_path = self.recorder.roots.path(source);
        if !self.read.contains_key(&Stamp::at(&source_path)?.id) {
            return Err(Uncacheable::changed(&source_path));
        }
        self.visit_at(source)?;
        for name in forced {
            self.look_up(
                &Location::workdir(),
                &Lookup { name: name.into(), quoted: true, past_first: false },
            )?;
        }
        self.follow_pending()?;
        self.record_unreached()?;
        self.repeat_tests_in_macros(flags)
    }

    fn repeat_tests_in_macros(&mut self, flags: &[OsString]) -> Result<(), Uncacheable> {
        for name in self.listed.iter().flat_map(|(_, header)| &header.scan.test_builders) {
            self.check_unused(name)?;
        }
        for name in std::mem::take(&mut self.tested_macros) {
            self.from_every_folder.extend(self.values_of(&name, flags)?);
        }
        let mut done = (0, 0);
        while done != (self.folders.len(), self.from_every_folder.len()) {
            done = (self.folders.len(), self.from_every_folder.len());
            let folders = self.folders.clone();
            for lookup in self.from_every_folder.clone() {
                folders.iter().try_for_each(|folder| self.look_up(folder, &lookup))?;
            }
            self.follow_pending()?;
        }
        Ok(())
    }

    fn check_unused(&self, name: &[u8]) -> Result<(), Uncacheable> {
        for (location, _) in &self.listed {
            if includes::uses_macro(&fs_err::read(self.recorder.roots.path(location))?, name) {
                return Err(Uncacheable::new(format!(
                    "`{}` tests a computed name",
                    name.as_bstr()
                )));
            }
        }
        Ok(())
    }

    fn follow_pending(&mut self) -> Result<(), Uncacheable> {
        while let Some((folder, header)) = self.pending.pop() {
            for lookup in &header.scan.lookups {
                self.look_up(&folder, lookup)?;
            }
            self.tested_macros.extend(header.scan.tested_macros.iter().cloned());
            self.from_every_folder.extend(header.scan.from_every_folder.iter().cloned());
            self.folders.insert(folder.clone());
            if header.scan.computes_include && !self.computing.contains(&folder) {
                self.computing.push(folder);
            }
        }
        Ok(())
    }

    /// Records the listed files that no literal lookup reaches. Each came from a macro or from the
    /// compiler itself, and is recorded at its path and under each name that might have found it.
    fn record_unreached(&mut self) -> Result<(), Uncacheable> {
        let reached: HashSet<_> = self.visited.keys().map(|&(_, _, file)| file).collect();
        let unreached =
            self.listed.iter().filter(|(_, header)| !reached.contains(&header.stamp.id));
        let unreached: Vec<_> = unreached.map(|(location, _)| location.clone()).collect();
        for location in &unreached {
            self.visit_at(location)?;
        }
        let (search, roots) = (self.search, self.recorder.roots);
        let mut askers_done = None;
        self.follow_pending()?;
        while askers_done != Some(self.computing.len()) {
            askers_done = Some(self.computing.len());
            let askers = self.computing.clone();
            // A computed name may also have led to a file that some written lookup reaches.
            let all = || self.listed.iter().map(|(location, _)| location.clone()).collect();
            let sought: Vec<_> = if askers.is_empty() { unreached.clone() } else { all() };
            for path in sought.iter().map(|location| roots.path(location)) {
                for folder in search.quote.iter().chain(&search.angle).chain(&askers) {
                    let Ok(name) = path.strip_prefix(roots.path(folder)) else { continue };
                    let lookup = Lookup { name: name.into(), quoted: true, past_first: true };
                    for includer in askers.iter().chain([folder]) {
                        self.look_up(includer, &lookup)?;
                    }
                }
            }
            self.follow_pending()?;
        }
        Ok(())
    }

    /// The headers that the macro `name` may expand to. This is rarely needed, so it reads the
    /// files again.
    fn values_of(&self, name: &[u8], flags: &[OsString]) -> Result<Vec<Lookup>, Uncacheable> {
        let assigned = flags.iter().map(|flag| flag.as_encoded_bytes()).filter_map(|flag| {
            flag.strip_prefix(b"-D").unwrap_or(flag).strip_prefix(name)?.strip_prefix(b"=")
        });
        let mut values: Vec<_> = assigned.map(|value| includes::header_name(value, true)).collect();
        for (location, _) in &self.listed {
            values.extend(includes::definitions(
                &fs_err::read(self.recorder.roots.path(location))?,
                name,
            ));
        }
        let uncacheable = || {
            Uncacheable::new(format!("`__has_include({})` tests a computed name", name.as_bstr()))
        };
        values.into_iter().collect::<Option<_>>().ok_or_else(uncacheable)
    }

    fn look_up(&mut self, includer: &Location, lookup: &Lookup) -> Result<(), Uncacheable> {
        if lookup.name.is_absolute() {
            return self.visit_at(&Location::literal(&lookup.name));
        }
        if lookup.quoted && self.visit(includer, &lookup.name)? && !lookup.past_first {
            return Ok(());
        }
        if lookup.quoted && self.search.through_includers {
            self.from_every_folder.insert(lookup.clone());
        }
        if !self.searched.insert(lookup.clone()) {
            return Ok(());
        }
        let search = self.search;
        for folder in &search.ignored {
            self.visit(folder, &lookup.name)?;
        }
        let quote = if lookup.quoted || lookup.past_first { &search.quote[..] } else { &[] };
        for folder in quote.iter().chain(&search.angle) {
            if self.visit(folder, &lookup.name)? && !lookup.past_first {
                break;
            }
        }
        Ok(())
    }

    fn visit_at(&mut self, file: &Location) -> Result<(), Uncacheable> {
        self.visit(&file.folder(), file.path.file_name().unwrap_or_default().as_ref()).map(drop)
    }

    /// Records what is at `name` in `folder`, and tells whether it is a file.
    fn visit(&mut self, folder: &Location, name: &Path) -> Result<bool, Uncacheable> {
        let Some(found) = self.recorder.find(folder, name) else { return Ok(false) };
        if !self.recorded.insert((found.location.root, found.location.path.clone().into())) {
            return Ok(true);
        }
        let Some(header) = self.as_read(&found)? else {
            return self.recorder.observed(found, State::Present).map(|()| true);
        };
        let parent = self.recorder.folder_id(found.path.parent().unwrap_or(&found.path))?;
        let route = without_dots(&found.location.folder().path);
        let routes =
            self.visited.entry((found.location.root, parent, header.stamp.id)).or_default();
        if !routes.contains(&route) {
            if routes.len() == MOST_ROUTES {
                return Err(Uncacheable::new(format!(
                    "`{}` is reached by more than {MOST_ROUTES} routes",
                    found.path.display()
                )));
            }
            routes.push(route);
            self.pending.push((found.location.folder(), header.clone()));
        }
        let found = Found { stamp: header.stamp, ..found };
        self.recorder.observed(found, State::Content(header.digest)).map(|()| true)
    }

    fn as_read(&self, found: &Found) -> Result<Option<Arc<Header>>, Uncacheable> {
        if let Some(header) = self.read.get(&found.stamp.id) {
            return Ok(Some(header.clone()));
        }
        if !self.sizes_read.contains(&found.stamp.size) || !found.path.is_file() {
            return Ok(None);
        }
        // gcc does not list a second copy of a `#pragma once` header, yet an edit to it would
        // count.
        let header = self.scans.get(self.recorder.files, &found.path)?;
        Ok(self.read.values().any(|read| read.digest == header.digest).then_some(header))
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part != Component::ParentDir || !plain.pop() {
            plain.push(part);
        }
    }
    plain
}
