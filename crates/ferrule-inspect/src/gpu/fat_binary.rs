//! NVIDIA's fat binaries. Each holds one source's code, with an entry for each architecture.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use object::{Object, ObjectSection, ReadCache, ReadRef};
use ruzstd::decoding::StreamingDecoder;

use super::bytes::{first_bytes, number};
use super::compatibility::runs_on;

const MAGIC: u64 = 0xBA55_ED50;
const PTX: u64 = 1;
const MACHINE_CODE: u64 = 2;
const LZ4: u64 = 1 << 13;
const ZSTD: u64 = 1 << 15;
const ARCHITECTURE_SPECIFIC: u64 = 1 << 20;
const FAMILY_SPECIFIC: u64 = 1 << 21;
/// An entry larger than this is assumed to have kernels, and is not decompressed. One without any
/// takes a few kilobytes.
const LARGEST_EMPTY: u64 = 64 << 10;
const LARGEST_IMAGE: u64 = 1 << 30;
/// The most by which LZ4 can compress.
const LZ4_RATIO: u64 = 255;

struct Entry {
    /// Such as `sm_90a`.
    name: String,
    is_ptx: bool,
    flags: u64,
    start: u64,
    size: u64,
}

/// The architectures of the library's own kernels, or of all entries if there is no kernel.
///
/// A source with only host code also gets entries, often for nvcc's default architecture.
pub fn in_fat_binaries<'a>(data: impl ReadRef<'a>) -> BTreeSet<String> {
    let binaries = parse(data);
    let with_kernels = |entries: &Vec<Entry>| {
        let entries = entries.iter().filter(|it| it.has_kernels(data).unwrap_or(true));
        Some(entries.map(|it| it.name.clone()).collect::<Vec<_>>()).filter(|it| !it.is_empty())
    };
    match binaries.iter().filter_map(with_kernels).collect::<Vec<_>>().as_slice() {
        [] => binaries.into_iter().flatten().map(|it| it.name).collect(),
        kernels => without_archives(kernels),
    }
}

/// The architectures of the fat binaries, without those that seem to come from static libraries:
/// the last ones, if each covers every GPU of those before them and together they add more.
///
/// Static libraries such as NCCL are linked last, and are built for every GPU. A package that has
/// one source for each GPU, or that starts with special kernels for one, keeps all of its code.
fn without_archives(binaries: &[Vec<String>]) -> BTreeSet<String> {
    let mut own = BTreeSet::<String>::new();
    for (index, binary) in binaries.iter().enumerate() {
        own.extend(binary.iter().cloned());
        let covers_own = |later: &Vec<String>| {
            own.iter().all(|gpu| later.iter().any(|it| !is_ptx(it) && runs_on(it, gpu)))
        };
        let adds_gpus = |name: &String| {
            !own.iter().any(|it| runs_on(it, name) && (is_ptx(it) || !is_ptx(name)))
        };
        let (rest, is_general) =
            (&binaries[index + 1..], own.iter().any(|name| !name.ends_with(['a', 'f'])));
        if is_general && rest.iter().all(covers_own) && rest.iter().flatten().any(adds_gpus) {
            break;
        }
    }
    own
}

/// The PTX among the inputs of a device link, from which the driver can link again for a newer GPU.
///
/// The inputs' machine code is ignored: archives such as cudadevrt bring some for every GPU, and
/// the link's own result is in `.nv_fatbin`. The library's own objects come before those of
/// archives.
pub(super) fn linkable_ptx<'a>(data: impl ReadRef<'a>) -> Vec<String> {
    let inputs = parse(data);
    let can_link = |ptx: &&Entry| {
        inputs.iter().all(|input| {
            input.iter().any(|it| it.is_ptx) && input.iter().any(|it| runs_on(&it.name, &ptx.name))
        })
    };
    let own = inputs.first().into_iter().flatten();
    own.filter(|it| it.is_ptx).filter(can_link).map(|it| it.name.clone()).collect()
}

/// Calls `visit` with the architecture and the code of each entry in a library or an object. It
/// leaves out the architectures that `is_wanted` refuses.
pub(super) fn for_each_image(
    file: &Path,
    is_wanted: impl Fn(&str) -> bool,
    mut visit: impl FnMut(&str, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let data = ReadCache::new(ferrule_cache::open_regular(file)?);
    let parsed = object::File::parse(&data)
        .map_err(|_| io::Error::other(format!("`{}` is not an ELF library", file.display())))?;
    for section in parsed.sections().filter(|it| it.name() == Ok(".nv_fatbin")) {
        let data = section.data().map_err(io::Error::other)?;
        for entry in parse(data).iter().flatten().filter(|it| is_wanted(&it.name)) {
            let code = entry.code(data, LARGEST_IMAGE);
            visit(
                &entry.name,
                &code.ok_or(io::Error::other("a fat binary cannot be decompressed"))?,
            )?;
        }
    }
    Ok(())
}

pub(super) fn is_ptx(architecture: &str) -> bool {
    architecture.starts_with("compute")
}

/// The entries of each fat binary. Those for link-time optimisation run nowhere, and are left out.
fn parse<'a>(data: impl ReadRef<'a>) -> Vec<Vec<Entry>> {
    let mut binaries = Vec::new();
    let mut read_one = |start: u64| {
        if number(data, start, 4)? != MAGIC {
            // Padding.
            return Some(start + 8);
        }
        let mut next = start + number(data, start + 6, 2)?.max(16);
        let (end, mut entries) = (next.checked_add(number(data, start + 8, 8)?)?, Vec::new());
        while next < end {
            let header = data.read_bytes_at(next, 48).ok()?;
            let (kind, flags) = (number(header, 0, 2)?, number(header, 40, 8)?);
            let (start, size) = (next + number(header, 4, 4)?.max(48), number(header, 8, 8)?);
            next = start.checked_add(size)?;
            let prefix = match kind {
                PTX => "compute",
                MACHINE_CODE => "sm",
                _ => continue,
            };
            let suffix = match flags {
                _ if flags & ARCHITECTURE_SPECIFIC != 0 => "a",
                _ if flags & FAMILY_SPECIFIC != 0 => "f",
                _ => "",
            };
            let name = format!("{prefix}_{}{suffix}", number(header, 28, 4)?);
            // The size of compressed data is given a second time, without its padding.
            let size = if flags & (LZ4 | ZSTD) == 0 { size } else { number(header, 16, 4)? };
            entries.push(Entry { name, is_ptx: kind == PTX, flags, start, size });
        }
        binaries.push(entries);
        end.checked_next_multiple_of(8)
    };
    let size = data.len().unwrap_or_default();
    let mut start = Some(0);
    while let Some(next) = start.filter(|start| *start < size) {
        start = read_one(next);
    }
    binaries
}

impl Entry {
    /// The entry's code, decompressed up to `limit` bytes.
    fn code<'a>(&self, data: impl ReadRef<'a>, limit: u64) -> Option<Vec<u8>> {
        let stored = data.read_bytes_at(self.start, self.size).ok()?;
        if self.flags & ZSTD != 0 {
            first_bytes(StreamingDecoder::new(stored).ok()?, limit)
        } else if self.flags & LZ4 != 0 {
            let mut code = vec![0; limit.min(self.size.saturating_mul(LZ4_RATIO)) as usize];
            let size = lz4_flex::decompress_into(stored, &mut code).ok()?;
            code.truncate(size);
            Some(code)
        } else {
            Some(stored.to_vec())
        }
    }

    /// Whether the entry has a kernel. `None` if it is too large to look into, or cannot be
    /// decompressed.
    fn has_kernels<'a>(&self, data: impl ReadRef<'a>) -> Option<bool> {
        let code = (self.size < LARGEST_EMPTY).then(|| self.code(data, LARGEST_EMPTY))??;
        // PTX declares a kernel as an entry, and machine code gives each function a section.
        let mark = if self.is_ptx { ".entry" } else { ".text." };
        let is_whole = (code.len() as u64) < LARGEST_EMPTY;
        is_whole.then(|| memchr::memmem::find(&code, mark.as_bytes()).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_for_every_gpu_at_the_end_is_an_archives() {
        for (binaries, expected) in [
            ("sm_86|sm_86|sm_75 sm_80 compute_90|sm_80 sm_90", "sm_86"),
            ("sm_80|sm_90a|sm_80|sm_75 sm_80 sm_90", "sm_80 sm_90a"),
            ("sm_80|sm_80 sm_90|sm_90", "sm_80 sm_90"),
            ("sm_80|sm_80 compute_80", "sm_80"),
            ("sm_80 sm_90|sm_80 sm_89 sm_90a", "sm_80 sm_89 sm_90 sm_90a"),
            ("sm_90a|sm_80 sm_90", "sm_80 sm_90 sm_90a"),
            ("sm_90|compute_80", "compute_80 sm_90"),
        ] {
            let names = |list: &str| list.split(' ').map(String::from).collect::<Vec<_>>();
            let binaries: Vec<_> = binaries.split('|').map(names).collect();
            assert_eq!(Vec::from_iter(without_archives(&binaries)), names(expected));
        }
    }
}
