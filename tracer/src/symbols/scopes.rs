//! Finds one unit's functions, and the calls that were inlined into them.

use std::{cell::OnceCell, ops::Range};

use gimli::{Attribute, AttributeValue, EntriesRaw, UnitOffset, UnitRef, constants::*};

use super::{line_table::Position, range_index::RangeIndex, sections::Reader};

/// A function, or an inlined call of one.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub entry: UnitOffset,
    /// Where it is called, if it is inlined.
    pub call: Position,
}

pub(super) struct Scopes {
    /// Indices into `functions`.
    ranges: RangeIndex<usize>,
    functions: Vec<Function>,
    /// A Fortran `program`.
    pub main_program: Option<UnitOffset>,
}

struct Function {
    scope: Scope,
    /// The calls at each depth of inlining. Most functions never run, so they are read late.
    inlined: OnceCell<Vec<RangeIndex<Scope>>>,
}

impl Scopes {
    pub fn read(unit: UnitRef<Reader>, is_kept: impl Fn(&Range<u64>) -> bool) -> Self {
        let mut ranges = Vec::new();
        let mut functions = Vec::new();
        let mut main_program = None;
        for entry in Entries::under(unit, None).filter(|entry| entry.tag == DW_TAG_subprogram) {
            if entry.value(DW_AT_main_subprogram).is_some() {
                main_program = Some(entry.offset);
            }
            let mut own = entry.ranges(unit);
            own.retain(&is_kept);
            if !own.is_empty() {
                ranges.extend(own.into_iter().map(|range| (range, functions.len())));
                functions.push(Function { scope: entry.scope(), inlined: OnceCell::new() });
            }
        }
        Self { ranges: ranges.into_iter().collect(), functions, main_program }
    }

    /// Where the pieces of each function start that is, or has inlined, a wanted one.
    pub fn hosts(
        &self,
        unit: UnitRef<Reader>,
        mut is_wanted: impl FnMut(UnitOffset) -> bool,
    ) -> Vec<u64> {
        let mut is_host = |function: &Function| {
            Entries::under(unit, Some(function.scope.entry)).any(|entry| is_wanted(entry.offset))
        };
        let all = self.ranges.overlapping(0..u64::MAX);
        all.filter(|&(_, &index)| is_host(&self.functions[index]))
            .map(|(range, _)| range.start)
            .collect()
    }

    /// The function at an address, and then each call that was inlined to put code there.
    pub fn at(&self, unit: UnitRef<Reader>, address: u64) -> Vec<Scope> {
        let Some(&index) = self.ranges.at(address).last() else { return Vec::new() };
        let Function { scope, inlined } = &self.functions[index];
        let depths = inlined.get_or_init(|| inlined_calls(unit, scope.entry));
        let calls = depths.iter().map_while(|calls| calls.at(address).next());
        [scope].into_iter().chain(calls).copied().collect()
    }
}

fn inlined_calls(unit: UnitRef<Reader>, function: UnitOffset) -> Vec<RangeIndex<Scope>> {
    let mut depths = Vec::<Vec<_>>::new();
    // The calls and the nested functions that the entry is in.
    let mut open = Vec::<Entry>::new();
    for entry in Entries::under(unit, Some(function)).skip(1) {
        while open.pop_if(|outer| outer.depth >= entry.least_depth).is_some() {}
        if open.last().is_some_and(|outer| outer.tag == DW_TAG_subprogram) {
            continue;
        }
        if entry.tag == DW_TAG_inlined_subroutine {
            depths.resize_with(depths.len().max(open.len() + 1), Vec::new);
            let scope = entry.scope();
            depths[open.len()].extend(entry.ranges(unit).into_iter().map(|range| (range, scope)));
        }
        open.push(entry);
    }
    depths.into_iter().map(RangeIndex::from_iter).collect()
}

/// The addresses that a whole unit claims.
pub(super) fn unit_ranges(unit: UnitRef<Reader>) -> Vec<Range<u64>> {
    Entries::under(unit, None).next().map(|root| root.ranges(unit)).unwrap_or_default()
}

struct Entry {
    offset: UnitOffset,
    depth: isize,
    /// The least depth of this entry and of those that were passed over on the way to it.
    least_depth: isize,
    tag: DwTag,
    attributes: Vec<Attribute<Reader>>,
}

impl Entry {
    fn value(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.attributes.iter().find(|attribute| attribute.name() == name).map(Attribute::value)
    }

    fn scope(&self) -> Scope {
        let file = match self.value(DW_AT_call_file) {
            Some(AttributeValue::FileIndex(index)) => Some(index),
            _ => None,
        };
        let line = self.value(DW_AT_call_line).and_then(|line| line.udata_value()).unwrap_or(0);
        Scope { entry: self.offset, call: Position { file, line: line as u32 } }
    }

    fn ranges(&self, unit: UnitRef<Reader>) -> Vec<Range<u64>> {
        let list = self.value(DW_AT_ranges).and_then(|list| unit.attr_ranges(list).ok()?);
        let Some(mut list) = list else { return Vec::from_iter(self.single_range(unit)) };
        std::iter::from_fn(|| list.next().ok()?).map(|range| range.begin..range.end).collect()
    }

    fn single_range(&self, unit: UnitRef<Reader>) -> Option<Range<u64>> {
        let start = unit.attr_address(self.value(DW_AT_low_pc)?).ok()??;
        match self.value(DW_AT_high_pc)? {
            AttributeValue::Udata(size) => Some(start..start.checked_add(size)?),
            end => Some(start..unit.attr_address(end).ok()??),
        }
    }
}

/// An entry, and the functions and inlined calls below it. Damage ends them.
struct Entries<'u> {
    raw: Option<EntriesRaw<'u, Reader>>,
    is_at_root: bool,
}

impl<'u> Entries<'u> {
    fn under(unit: UnitRef<'u, Reader>, root: Option<UnitOffset>) -> Self {
        Self { raw: unit.unit.entries_raw(root).ok(), is_at_root: true }
    }
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let raw = self.raw.as_mut()?;
        let is_root = std::mem::take(&mut self.is_at_root);
        let mut least_depth = isize::MAX;
        while !raw.is_empty() && (is_root || raw.next_depth() > 0) {
            let offset = raw.next_offset();
            let depth = raw.next_depth();
            least_depth = depth.min(least_depth);
            let Some(shape) = raw.read_abbreviation().ok()? else { continue };
            let tag = shape.tag();
            if is_root || [DW_TAG_subprogram, DW_TAG_inlined_subroutine].contains(&tag) {
                let attributes = shape.attributes().iter().map(|&spec| raw.read_attribute(spec));
                let attributes = attributes.collect::<Result<_, _>>().ok()?;
                return Some(Entry { offset, depth, least_depth, tag, attributes });
            }
            raw.skip_attributes(shape.attributes()).ok()?;
        }
        None
    }
}
