//! What the dynamic loader would read of a library.

use std::collections::{BTreeSet, HashSet};
use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Architecture, Endianness, Object, ReadCache, ReadRef, StringTable, elf};

pub(crate) struct Library {
    pub path: PathBuf,
    pub machine: Architecture,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// Folders that are searched before `LD_LIBRARY_PATH`, for indirect dependencies too.
    pub rpath: Vec<String>,
    /// Searched after `LD_LIBRARY_PATH`.
    pub runpath: Vec<String>,
    /// The symbols that it needs. Weak ones, which may stay undefined, are left out.
    pub imports: Vec<String>,
    pub exports: HashSet<String>,
    /// The symbol versions that it needs, as pairs of a library's name and a version.
    pub wanted_versions: Vec<(String, String)>,
    pub versions: BTreeSet<String>,
}

impl Library {
    /// Reads a library's dynamic tables and nothing else, since torch's libraries take over a
    /// gigabyte.
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = ReadCache::new(ferrule_cache::open_regular(path)?);
        Self::parse(path, &file).map_err(|error| io::Error::other(error.to_string()))
    }

    fn parse<'a>(path: &Path, data: impl ReadRef<'a>) -> Result<Self, Box<dyn Error>> {
        let header = elf::FileHeader64::<Endianness>::parse(data)
            .map_err(|_| "it is not a 64-bit ELF file")?;
        let (endian, size) = (header.endian()?, data.len().unwrap_or_default());
        let end = header.program_headers(endian, data).map_or(u64::MAX, |segments| {
            let ends =
                segments.iter().map(|it| it.p_offset(endian).saturating_add(it.p_filesz(endian)));
            ends.max().unwrap_or_default()
        });
        if end > size || header.e_shoff(endian) >= size {
            return Err(format!("it is cut short, at {size} bytes").into());
        }
        let file = ElfFile64::<Endianness, _>::parse(data)?;
        let (sections, symbols) = (file.elf_section_table(), file.elf_dynamic_symbol_table());
        let (entries, names) =
            sections.dynamic(endian, data)?.ok_or("it is not a shared library")?;
        let names = sections.section(names)?.data(endian, data)?;
        let names = StringTable::<&[u8]>::new(names);
        let text = |offset: u32| {
            String::from_utf8_lossy(names.get(offset).unwrap_or_default()).into_owned()
        };
        let tagged = |tag| {
            let entries = entries.iter().filter(move |entry| entry.d_tag.get(endian) == tag);
            entries.map(|entry| text(entry.d_val.get(endian) as u32))
        };
        let folders = |tag| {
            tagged(tag)
                .flat_map(|list| list.split(':').map(String::from).collect::<Vec<_>>())
                .collect()
        };

        let (mut imports, mut exports) = (Vec::new(), HashSet::new());
        for symbol in symbols.iter().filter(|symbol| !symbol.is_local()) {
            let name = text(symbol.st_name(endian));
            if !symbol.is_undefined(endian) {
                exports.insert(name);
            } else if !symbol.is_weak() {
                imports.push(name);
            }
        }
        let (mut wanted_versions, mut versions) = (Vec::new(), BTreeSet::new());
        if let Some((mut needs, _)) = sections.gnu_verneed(endian, data)? {
            while let Some((need, mut wanted)) = needs.next()? {
                while let Some(version) = wanted.next()? {
                    wanted_versions
                        .push((text(need.vn_file.get(endian)), text(version.vna_name.get(endian))));
                }
            }
        }
        if let Some((mut definitions, _)) = sections.gnu_verdef(endian, data)? {
            while let Some((_, mut names)) = definitions.next()? {
                versions.extend(names.next()?.map(|name| text(name.vda_name.get(endian))));
            }
        }
        Ok(Self {
            path: path.into(),
            machine: file.architecture(),
            soname: tagged(elf::DT_SONAME).next(),
            needed: tagged(elf::DT_NEEDED).collect(),
            rpath: folders(elf::DT_RPATH),
            runpath: folders(elf::DT_RUNPATH),
            imports,
            exports,
            wanted_versions,
            versions,
        })
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn machine_name(&self) -> String {
        format!("{:?}", self.machine).to_lowercase()
    }

    pub fn modules(&self) -> Vec<String> {
        let names = self.exports.iter().filter_map(|name| name.strip_prefix("PyInit_"));
        names.map(String::from).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn uses_torch(&self) -> bool {
        self.needed.iter().any(|name| is_torch_library(name))
    }
}

pub(crate) fn is_torch_library(name: &str) -> bool {
    name.starts_with("libtorch") || name.starts_with("libc10")
}
