//! Reads from DWARF where each static variable of a function is declared.

use std::collections::HashMap;

use gimli::{AttributeValue, DebugAbbrev, DebugInfo, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, RelocationTarget};

use super::object::Elf;

/// The index of a symbol in each variable's section, with the variable's line and column.
pub fn of_statics(elf: &Elf) -> Vec<(usize, (u64, u64))> {
    read(elf).unwrap_or_default()
}

fn read(elf: &Elf) -> Option<Vec<(usize, (u64, u64))>> {
    let section = elf.sections().filter(|s| s.name() == Ok(".debug_info")).last()?;
    let targets: HashMap<_, _> = section.relocations().collect();
    let info = EndianSlice::new(section.data().ok()?, LittleEndian);
    let abbreviations = elf.section_by_name(".debug_abbrev")?.data().ok()?;
    let unit = DebugInfo::from(info).units().next().ok()??;
    let abbreviations = unit.abbreviations(&DebugAbbrev::new(abbreviations, LittleEndian)).ok()?;
    let mut entries = unit.entries(&abbreviations);
    let mut found = Vec::new();
    while let Some(entry) = entries.next_dfs().ok()? {
        let Some(AttributeValue::Exprloc(location)) = entry.attr_value(gimli::DW_AT_location)
        else {
            continue;
        };
        // The expression is one opcode and an address, which the linker would fill in.
        let target = targets.get(&(location.0.offset_from(info) as u64 + 1));
        let number = |name| entry.attr_value(name).and_then(|value| value.udata_value());
        if let Some(RelocationTarget::Symbol(symbol)) = target.map(|target| target.target())
            && let Some(line) = number(gimli::DW_AT_decl_line)
            && entry.depth() > 1
        {
            found.push((symbol.0, (line, number(gimli::DW_AT_decl_column).unwrap_or(0))));
        }
    }
    Some(found)
}
