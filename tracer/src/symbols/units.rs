//! Looks addresses up in a module's DWARF, and reads each unit when it is first needed.
//!
//! `addr2line` does the same, but cannot be told which code the linker discarded.

use std::{cell::OnceCell, ops::Range};

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitOffset, UnitRef, constants::*};

use super::{
    kept_code::KeptCode,
    line_table::LineTable,
    range_index::RangeIndex,
    scopes::{self, Scopes},
    sections::Reader,
    split::{SplitFiles, SplitUnit},
};

/// How many references are followed to find a name.
const MAX_REFERENCES: usize = 16;

/// A place in the source. What is unknown is empty, or 0.
pub(super) struct Frame<'u> {
    pub function: Option<Reader>,
    pub file: &'u str,
    pub line: u32,
}

pub(super) struct Units {
    dwarf: Dwarf<Reader>,
    units: Vec<LazyUnit>,
    /// The units of the `dwz` supplement.
    shared: Vec<Unit<Reader>>,
    /// Indices into `units`.
    ranges: RangeIndex<usize>,
    code: KeptCode,
    split_files: SplitFiles,
}

struct LazyUnit {
    unit: Unit<Reader>,
    lines: OnceCell<LineTable>,
    split: OnceCell<Option<Box<SplitUnit>>>,
    scopes: OnceCell<Scopes>,
}

impl LazyUnit {
    fn new(unit: Unit<Reader>) -> Self {
        Self { unit, lines: OnceCell::new(), split: OnceCell::new(), scopes: OnceCell::new() }
    }

    fn lines(&self, dwarf: &Dwarf<Reader>, code: &KeptCode) -> &LineTable {
        self.lines.get_or_init(|| LineTable::read(self.unit.unit_ref(dwarf), code))
    }

    /// The addresses of its code: those that it claims, or else those that it has lines for.
    fn ranges(&self, dwarf: &Dwarf<Reader>, code: &KeptCode) -> Vec<Range<u64>> {
        let mut ranges = scopes::unit_ranges(self.unit.unit_ref(dwarf));
        if ranges.is_empty() {
            let rows = self.lines(dwarf, code).rows.overlapping(0..u64::MAX);
            ranges.extend(rows.map(|(range, _)| range.clone()));
        }
        ranges.retain(|range| code.contains(range.start));
        ranges
    }
}

impl Units {
    pub fn new(dwarf: Dwarf<Reader>, code: KeptCode, split_files: SplitFiles) -> Self {
        let units: Vec<_> = all_units(&dwarf).into_iter().map(LazyUnit::new).collect();
        let shared = dwarf.sup().map(all_units).unwrap_or_default();
        let mut ranges = Vec::new();
        for (index, unit) in units.iter().enumerate().filter(|(_, lazy)| has_code(&lazy.unit)) {
            ranges.extend(unit.ranges(&dwarf, &code).into_iter().map(|range| (range, index)));
        }
        Self { dwarf, units, shared, ranges: ranges.into_iter().collect(), code, split_files }
    }

    /// The rows of the line tables that reach into a range.
    pub fn rows(&self, wanted: &Range<u64>) -> Vec<Range<u64>> {
        let mut rows = Vec::new();
        for (claimed, &index) in self.ranges.overlapping(wanted.clone()) {
            let both = wanted.start.max(claimed.start)..wanted.end.min(claimed.end);
            let table = self.lines(&self.units[index]);
            rows.extend(table.rows.overlapping(both).map(|(row, _)| row.clone()));
        }
        rows
    }

    /// The inline frames of an address, innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame<'_>> {
        let found = self.ranges.at(address).find_map(|&index| {
            let unit = &self.units[index];
            Some((unit, *self.lines(unit).rows.at(address).next()?))
        });
        let Some((unit, mut position)) = found else { return Vec::new() };
        let lines = self.lines(unit);
        let entries = self.entries(unit);
        let scopes = self.scopes(unit).at(entries, address);
        if scopes.is_empty() {
            return vec![Frame { function: None, file: lines.file(position), line: position.line }];
        }
        let mut frames = Vec::new();
        for scope in scopes.iter().rev() {
            let function = self.name(entries, scope.entry);
            frames.push(Frame { function, file: lines.file(position), line: position.line });
            position = scope.call;
        }
        frames
    }

    /// The name of the Fortran `program` in the unit that has this address.
    pub fn main_program(&self, address: u64) -> Option<Reader> {
        let unit = &self.units[*self.ranges.at(address).next()?];
        self.name(self.entries(unit), self.scopes(unit).main_program?)
    }

    /// Where the pieces of each function start that has a wanted name among its inline frames.
    pub fn hosts(&self, mut is_wanted: impl FnMut(&[u8]) -> bool) -> Vec<u64> {
        let mut starts = Vec::new();
        for unit in self.units.iter().filter(|lazy| has_code(&lazy.unit)) {
            let entries = self.entries(unit);
            let has_name = |entry| self.name(entries, entry).is_some_and(|name| is_wanted(&name));
            starts.extend(self.scopes(unit).hosts(entries, has_name));
        }
        starts
    }

    fn lines<'u>(&self, unit: &'u LazyUnit) -> &'u LineTable {
        unit.lines(&self.dwarf, &self.code)
    }

    /// The part of a unit that describes its functions.
    fn entries<'u>(&'u self, unit: &'u LazyUnit) -> UnitRef<'u, Reader> {
        let skeleton = unit.unit.unit_ref(&self.dwarf);
        let split = unit.split.get_or_init(|| self.split_files.find(skeleton).map(Box::new));
        split.as_ref().map_or(skeleton, |split| split.unit())
    }

    fn scopes<'u>(&self, unit: &'u LazyUnit) -> &'u Scopes {
        let is_kept = |range: &_| self.code.has_function(range, self.lines(unit).discarded_end);
        unit.scopes.get_or_init(|| Scopes::read(self.entries(unit), is_kept))
    }

    /// A function's linkage name, or else its name in the source.
    fn name<'u>(&'u self, mut unit: UnitRef<'u, Reader>, mut at: UnitOffset) -> Option<Reader> {
        for _ in 0..MAX_REFERENCES {
            let entry = unit.entry(at).ok()?;
            let first = |names: &[DwAt]| names.iter().find_map(|&name| entry.attr_value(name));
            if let Some(name) = first(&[DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name]) {
                return unit.attr_string(name).ok();
            }
            (unit, at) = match first(&[DW_AT_abstract_origin, DW_AT_specification])? {
                AttributeValue::UnitRef(offset) => (unit, offset),
                AttributeValue::DebugInfoRef(offset) if std::ptr::eq(unit.dwarf, &self.dwarf) => {
                    locate(&self.dwarf, &self.units, |lazy| &lazy.unit, offset)?
                }
                AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                    locate(self.dwarf.sup()?, &self.shared, |unit| unit, offset)?
                }
                _ => return None,
            };
        }
        None
    }
}

/// A damaged unit is left out.
fn all_units(dwarf: &Dwarf<Reader>) -> Vec<Unit<Reader>> {
    let mut headers = dwarf.units();
    let headers = std::iter::from_fn(|| headers.next().ok()?);
    headers.filter_map(|header| dwarf.unit(header).ok()).collect()
}

fn has_code(unit: &Unit<Reader>) -> bool {
    use gimli::UnitType::*;
    matches!(unit.header.type_(), Compilation | Skeleton(_))
}

/// The unit that holds an offset of the section, and the offset within it.
fn locate<'u, T>(
    dwarf: &'u Dwarf<Reader>,
    all: &'u [T],
    unit: impl Fn(&T) -> &Unit<Reader>,
    offset: DebugInfoOffset,
) -> Option<(UnitRef<'u, Reader>, UnitOffset)> {
    let after = all.partition_point(|each| unit(each).header.debug_info_offset() <= Some(offset));
    let found = unit(all[..after].last()?);
    Some((found.unit_ref(dwarf), offset.to_unit_offset(&found.header)?))
}
