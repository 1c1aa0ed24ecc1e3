//! The unwinding records of an object, by which C++ exceptions pass through its functions.
//!
//! All of them are in one section, `.eh_frame`. So it must be taken apart to keep only some.

use std::io;
use std::ops::Range;

use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget, SectionIndex};

pub(crate) const NAME: &str = ".eh_frame";
/// A record starts with its length, and then its distance from its common record.
const LENGTH_SIZE: usize = 4;

pub(crate) struct EhFrame<'a> {
    pub section: SectionIndex,
    data: &'a [u8],
    /// Sorted by offset.
    relocations: Vec<(u64, Relocation)>,
    /// The records of the functions in each section.
    of_section: HashMap<SectionIndex, Vec<Record>>,
}

/// A function's record (an FDE), and the common record (a CIE) that it extends.
#[derive(Clone)]
struct Record {
    own: Range<usize>,
    common: Range<usize>,
}

impl<'a> EhFrame<'a> {
    pub fn of(file: &ElfFile64<'a>) -> io::Result<Option<Self>> {
        let Some(section) = file.section_by_name(NAME) else { return Ok(None) };
        let mut relocations: Vec<_> = section.relocations().collect();
        relocations.sort_by_key(|(offset, _)| *offset);
        let data = section.data().map_err(io::Error::other)?;
        let mut this =
            Self { section: section.index(), data, relocations, of_section: HashMap::default() };
        this.read_records(file)
            .ok_or_else(|| io::Error::other("an object's .eh_frame is malformed"))?;
        Ok(Some(this))
    }

    fn read_records(&mut self, file: &ElfFile64) -> Option<()> {
        file.is_little_endian().then_some(())?;
        let data = self.data;
        let word = |at: usize| Some(u32::from_le_bytes(*data.get(at..)?.first_chunk()?) as usize);
        let record =
            |at: usize| Some(at..at + LENGTH_SIZE + word(at)?).filter(|it| it.end <= data.len());
        let mut at = 0;
        while word(at).is_some_and(|length| length > 0) {
            let (own, distance) = (record(at)?, word(at + LENGTH_SIZE)?);
            at = own.end;
            if distance > 0 {
                let common = record((own.start + LENGTH_SIZE).checked_sub(distance)?)?;
                let RelocationTarget::Symbol(function) = self.within(&own).first()?.1.target()
                else {
                    return None;
                };
                let section = file.symbol_by_index(function).ok()?.section_index()?;
                self.of_section.entry(section).or_default().push(Record { own, common });
            }
        }
        Some(())
    }

    fn within(&self, bytes: &Range<usize>) -> &[(u64, Relocation)] {
        let first_from =
            |at: usize| self.relocations.partition_point(|(offset, _)| *offset < at as u64);
        &self.relocations[first_from(bytes.start)..first_from(bytes.end)]
    }

    /// The relocations in the records of a section's functions. They lead to its exception tables.
    pub fn relocations_for(&self, section: SectionIndex) -> impl Iterator<Item = &Relocation> {
        let records = self.of_section.get(&section).into_iter().flatten();
        records
            .flat_map(|it| [&it.own, &it.common])
            .flat_map(|it| self.within(it))
            .map(|(_, it)| it)
    }

    /// A new `.eh_frame` with only the records for `sections`, and its relocations.
    pub fn only_for(
        &self,
        sections: impl Iterator<Item = SectionIndex>,
    ) -> (Vec<u8>, Vec<(u64, &Relocation)>) {
        let (mut data, mut relocations, mut commons) = (Vec::new(), Vec::new(), HashMap::default());
        let mut copy = |bytes: &Range<usize>, data: &mut Vec<u8>| {
            let start = data.len();
            data.extend_from_slice(&self.data[bytes.clone()]);
            let moved = |offset: u64| offset - bytes.start as u64 + start as u64;
            relocations.extend(self.within(bytes).iter().map(|(offset, it)| (moved(*offset), it)));
            start
        };
        for record in sections.filter_map(|it| self.of_section.get(&it)).flatten() {
            let common = *commons
                .entry(record.common.start)
                .or_insert_with(|| copy(&record.common, &mut data));
            let distance = copy(&record.own, &mut data) + LENGTH_SIZE;
            data[distance..][..4].copy_from_slice(&((distance - common) as u32).to_le_bytes());
        }
        (data, relocations)
    }
}
