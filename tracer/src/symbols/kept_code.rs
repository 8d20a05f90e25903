//! Tells the code that a module has from code that its linker discarded.
//!
//! Debugging information for discarded code stays. Its addresses become 0, 1 or -1, or with gold
//! their offsets in the discarded section. A large function then lies over real ones.

use std::ops::Range;

use object::{Object, ObjectSection, ReadRef, elf::SHF_EXECINSTR, read::elf::SectionHeader};
use rustc_hash::FxHashSet;

use super::elf::Elf;

pub(super) struct KeptCode {
    sections: Vec<Range<u64>>,
    functions: FxHashSet<Range<u64>>,
}

impl KeptCode {
    /// `functions` gives the start and size of each.
    pub fn new<'d, R: ReadRef<'d>>(
        elf: &Elf<'d, R>,
        functions: impl Iterator<Item = (u64, u64)>,
    ) -> Self {
        let range = |(start, size): (u64, u64)| start..start.saturating_add(size);
        let sections = elf.sections().filter(|section| {
            section.elf_section_header().sh_flags(object::LittleEndian).contains(SHF_EXECINSTR)
        });
        Self {
            sections: sections.map(|section| range((section.address(), section.size()))).collect(),
            functions: functions.map(range).collect(),
        }
    }

    /// Whether a section's worth of code can start here. The ELF header is at 0, so none does there.
    pub fn contains(&self, start: u64) -> bool {
        self.sections.iter().any(|section| section.contains(&start))
    }

    /// Whether this is a function's code, in a unit whose discarded code ends at `discarded_end`.
    pub fn has_function(&self, range: &Range<u64>, discarded_end: u64) -> bool {
        self.contains(range.start) && (range.end > discarded_end || self.functions.contains(range))
    }
}
