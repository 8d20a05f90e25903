//! Reads the sections that hold DWARF.

use std::{convert::Infallible, rc::Rc};

use gimli::{Dwarf, EndianRcSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};

use super::elf::{Elf, ElfOnDisk};

pub(super) type Reader = EndianRcSlice<LittleEndian>;

/// The sections that lines and inline frames need. The others, which describe variables and
/// macros, are large and stay packed on disk.
const NEEDED: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub(super) fn dwarf(file: &ElfOnDisk) -> Dwarf<Reader> {
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(whole(file, id)));
    dwarf
}

fn whole(file: &ElfOnDisk, id: SectionId) -> Reader {
    // A cache per section, so that only one section at a time is in memory twice.
    let read = || -> Option<Rc<[u8]>> {
        let bytes = NEEDED.contains(&id).then(|| file.bytes())?;
        let elf = Elf::parse(&bytes).ok()?;
        Some(Rc::from(&*elf.section_by_name(id.name())?.uncompressed_data().ok()?))
    };
    Reader::new(read().unwrap_or_default(), LittleEndian)
}

/// A section of a `.dwo` or `.dwp` file. No linker has joined the several that it may have. Those
/// that are not needed are read too, since a package's index points into them.
pub(super) fn split(file: &ElfOnDisk, id: SectionId) -> Reader {
    let bytes = file.bytes();
    let mut joined = Vec::new();
    if let Some(name) = id.dwo_name()
        && let Ok(elf) = Elf::parse(&bytes)
    {
        for section in elf.sections().filter(|section| section.name() == Ok(name)) {
            joined.extend_from_slice(&section.uncompressed_data().unwrap_or_default());
        }
    }
    Reader::new(joined.into(), LittleEndian)
}
