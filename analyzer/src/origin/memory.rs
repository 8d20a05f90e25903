//! The tags of an address space.

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::{
    demangle,
    trace::{Mapping, ModuleId, SiteId, SymbolKind, Trace},
};

use super::{
    Kind,
    tags::{Tag, Tags},
};
use crate::maps::Shadow;

const PAGE: usize = 4096;

/// With the bytes beside the tags, a load can tell that something unseen has changed them.
#[derive(Clone)]
struct Page {
    tags: [Tag; PAGE],
    bytes: [u8; PAGE],
}

pub struct Memory<'a> {
    trace: &'a Trace,
    pages: Shadow<Page>,
    /// What a page starts with: disjoint ranges, each with its end and tag.
    ranges: BTreeMap<u64, (u64, Tag)>,
    /// Each loaded module, by the start of its code, with what loading added to its addresses.
    modules: BTreeMap<u64, (ModuleId, u64)>,
    moving: Option<Moving>,
    /// The end of each mapped file that cannot be written, by its start.
    constant: BTreeMap<u64, u64>,
}

/// What `mremap` moves, at its new addresses, until the mapping there is announced.
struct Moving {
    start: u64,
    ranges: Vec<(Range<u64>, Tag)>,
    pages: Vec<(u64, Page)>,
}

impl<'a> Memory<'a> {
    /// Memory at the start of a window. After a gap, only what cannot be written is as it was mapped.
    pub fn new(trace: &'a Trace, mappings: &[Mapping], after_gap: bool, tags: &mut Tags) -> Self {
        let (pages, ranges, modules) = <_>::default();
        let mut memory =
            Self { trace, pages, ranges, modules, moving: None, constant: BTreeMap::new() };
        for mapping in mappings {
            memory.map(mapping, None, tags);
            if after_gap && (mapping.protection & 2 != 0 || mapping.inode == 0) {
                memory.assign(mapping.start..mapping.end, tags.before_window);
            }
        }
        memory
    }

    /// The copy that `fork` makes.
    pub fn copy(&mut self) -> Self {
        let (trace, ranges, modules) = (self.trace, self.ranges.clone(), self.modules.clone());
        let mut copy = Self {
            trace,
            pages: Shadow::default(),
            ranges,
            modules,
            moving: None,
            constant: self.constant.clone(),
        };
        for number in self.pages.numbers_in(0..u64::MAX) {
            self.pages.existing(number).map(|page| copy.pages.page(number, || page.clone()));
        }
        copy
    }

    /// Prepares for a range to appear at another address.
    pub fn remap(&mut self, old: Range<u64>, start: u64) {
        let moved =
            |address: u64| start.saturating_add(address.clamp(old.start, old.end) - old.start);
        let ranges = self.overlapping(&old).into_iter();
        let ranges =
            ranges.map(|(range, tag)| (moved(range.start)..moved(range.end), tag)).collect();
        let numbers = self.pages.numbers_in(old.start / PAGE as u64..old.end.div_ceil(PAGE as u64));
        let page = |number| {
            Some((moved(number * PAGE as u64) / PAGE as u64, self.pages.existing(number)?.clone()))
        };
        self.moving =
            Some(Moving { start, ranges, pages: numbers.into_iter().filter_map(page).collect() });
    }

    /// Takes in a mapping that the program asked for at `call`.
    pub fn map(&mut self, mapping: &Mapping, call: Option<SiteId>, tags: &mut Tags) {
        let name = String::from_utf8_lossy(&mapping.name);
        // Shared anonymous memory has an inode, under one of these names.
        let is_file = mapping.inode != 0 && !name.starts_with("/dev/zero");
        let tag = match &*name {
            _ if is_file => tags.of(Kind::File, call, Some(&name)),
            "[heap]" | "[stack]" => tags.of(Kind::Fresh, call, Some(&name[1..name.len() - 1])),
            _ => tags.of(Kind::Fresh, call, None),
        };
        self.unmap(mapping.start..mapping.end);
        self.assign(mapping.start..mapping.end, tag);
        if is_file && mapping.protection & 2 == 0 {
            self.constant.insert(mapping.start, mapping.end);
        }
        self.modules.extend(mapping.module.map(|module| (mapping.start, module)));
        if let Some(moving) = self.moving.take_if(|moving| moving.start == mapping.start) {
            moving.ranges.into_iter().for_each(|(range, tag)| self.assign(range, tag));
            moving
                .pages
                .into_iter()
                .for_each(|(number, page)| _ = self.pages.page(number, || page));
        }
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        self.pages.remove(range.start.div_ceil(PAGE as u64)..range.end / PAGE as u64);
        self.modules.retain(|start, _| !range.contains(start));
        let reaches = |(&start, &end): (&u64, &u64)| (end > range.start).then_some((start, end));
        let cut = Vec::from_iter(self.constant.range(..range.end).rev().map_while(reaches));
        for (start, end) in cut {
            self.constant.remove(&start);
            self.constant.extend((start < range.start).then_some((start, range.start)));
            self.constant.extend((end > range.end).then_some((range.end, end)));
        }
        self.cut(range);
    }

    /// Notes that anything may have been written.
    pub fn forget(&mut self, tags: &Tags) {
        let mut start = 0;
        for (end, next) in self.constant.clone().into_iter().chain([(u64::MAX, u64::MAX)]) {
            self.pages.remove(start / PAGE as u64..end / PAGE as u64);
            self.assign(start..end, tags.unknown);
            start = next;
        }
    }

    /// Gives a tag to bytes whose values are not known. Pages that were never touched cost nothing.
    pub fn assign(&mut self, range: Range<u64>, tag: Tag) {
        if range.is_empty() {
            return;
        }
        let numbers = range.start / PAGE as u64..range.end.div_ceil(PAGE as u64);
        let touched = self.pages.numbers_in(numbers.clone());
        if (touched.len() as u64) < numbers.end - numbers.start {
            self.cut(range.clone());
            self.ranges.insert(range.start, (range.end, tag));
        }
        for number in touched {
            if let Some(page) = self.pages.existing(number) {
                page.tags[within(number, &range)].fill(tag);
            }
        }
    }

    /// Fills `into` with the tags of the bytes that a load found.
    #[inline]
    pub fn load(&mut self, address: u64, found: &[u8], into: &mut [Tag], tags: &mut Tags) {
        let (start, size) = (address as usize % PAGE, found.len());
        if start + size > PAGE {
            let ((low, high), (first, second)) =
                (found.split_at(PAGE - start), into.split_at_mut(PAGE - start));
            self.load(address, low, first, tags);
            return self.load(address.wrapping_add(low.len() as u64), high, second, tags);
        }
        let page = self.page(address, tags);
        let (held, bytes) = (&mut page.tags[start..][..size], &mut page.bytes[start..][..size]);
        if bytes != found {
            accept_change(held, bytes, found, tags);
        }
        into[..size].copy_from_slice(held);
    }

    /// Notes a store. `fill` sets the tags of a part of it, given that part's offset.
    #[inline]
    pub fn store(
        &mut self,
        address: u64,
        bytes: &[u8],
        tags: &mut Tags,
        fill: impl Fn(&mut [Tag], usize),
    ) {
        let mut done = 0;
        while done < bytes.len() {
            let address = address.wrapping_add(done as u64);
            let start = address as usize % PAGE;
            let (page, size) = (self.page(address, tags), (bytes.len() - done).min(PAGE - start));
            page.bytes[start..][..size].copy_from_slice(&bytes[done..][..size]);
            fill(&mut page.tags[start..][..size], done);
            done += size;
        }
    }

    #[inline]
    fn page(&mut self, address: u64, tags: &mut Tags) -> &mut Page {
        let (Self { trace, pages, ranges, modules, .. }, number) = (self, address / PAGE as u64);
        pages.page(number, || {
            let mut page = Page { tags: [tags.unknown; PAGE], bytes: [0; PAGE] };
            let earlier = ranges.range(..=address | (PAGE as u64 - 1)).rev();
            for (&start, &(end, tag)) in earlier.take_while(|(_, r)| r.0 > number * PAGE as u64) {
                page.tags[within(number, &(start..end))].fill(tag);
            }
            // A module's data lies after its code, and its first constants may lie before.
            let around = modules.range(..=address).next_back().into_iter();
            for (_, &module) in around.chain(modules.range(address..).next()) {
                name_variables(trace, module, number, &mut page, tags);
            }
            page
        })
    }

    /// Leaves no part of `ranges` within a range.
    fn cut(&mut self, range: Range<u64>) {
        for (Range { start, end }, tag) in self.overlapping(&range) {
            self.ranges.remove(&start);
            self.ranges.extend((start < range.start).then_some((start, (range.start, tag))));
            self.ranges.extend((end > range.end).then_some((range.end, (end, tag))));
        }
    }

    fn overlapping(&self, range: &Range<u64>) -> Vec<(Range<u64>, Tag)> {
        let earlier = self.ranges.range(..range.end).rev();
        let earlier = earlier.map(|(&start, &(end, tag))| (start..end, tag));
        earlier.take_while(|(other, _)| other.end > range.start && !range.is_empty()).collect()
    }
}

/// The part of a page that lies in a range of addresses.
fn within(number: u64, range: &Range<u64>) -> Range<usize> {
    let offset = |address: u64| address.saturating_sub(number * PAGE as u64).min(PAGE as u64);
    offset(range.start) as usize..offset(range.end) as usize
}

/// Tags what a page holds of a module's data as the binary gave it, by section and then by variable.
fn name_variables(
    trace: &Trace,
    (module, bias): (ModuleId, u64),
    number: u64,
    page: &mut Page,
    tags: &mut Tags,
) {
    let Some(module) = trace.modules().get(module.index()) else { return };
    let part = |start: u64, size: u64| {
        let start = start.wrapping_add(bias);
        within(number, &(start..start.saturating_add(size)))
    };
    let mapped = page.tags;
    for (section, start, size) in module.sections.iter().filter(|s| !s.0.starts_with(".tbss")) {
        let (kind, whole) =
            (if section.ends_with("bss") { Kind::Fresh } else { Kind::Data }, part(*start, *size));
        if whole.is_empty() {
            continue;
        }
        let variables = module.symbols.iter().filter(|symbol| {
            symbol.kind == SymbolKind::Data && symbol.address.wrapping_sub(*start) < *size
        });
        let variables = variables.map(|symbol| (part(symbol.address, symbol.size), &symbol.name));
        for (bytes, name) in [(whole, section)].into_iter().chain(variables) {
            if !bytes.is_empty() {
                let tag = tags.of(kind, None, Some(demangle(name).as_ref().unwrap_or(name)));
                let is_mapped = |&byte: &usize| {
                    tags.other(mapped[byte])
                        .is_some_and(|m| matches!(m.kind, Kind::File | Kind::Fresh))
                };
                bytes.filter(is_mapped).for_each(|byte| page.tags[byte] = tag);
            }
        }
    }
}

/// Memory is not as it was left. That is no news for input, whose values were never seen. Other
/// bytes were changed by the kernel, another process, or a thread that raced with this one.
#[cold]
fn accept_change(held: &mut [Tag], bytes: &mut [u8], found: &[u8], tags: &Tags) {
    use Kind::{BeforeWindow, Data, File, Input};
    let is_input = |tag| {
        tags.other(tag)
            .is_some_and(|maker| matches!(maker.kind, Input | File | Data | BeforeWindow))
    };
    // A number's lowest byte may be the same by chance, so a change puts its whole word in doubt.
    for ((held, old), new) in held.chunks_mut(8).zip(bytes.chunks(8)).zip(found.chunks(8)) {
        if (0..held.len()).any(|byte| old[byte] != new[byte] && !is_input(held[byte])) {
            held.iter_mut().filter(|tag| !is_input(**tag)).for_each(|tag| *tag = tags.unknown);
        }
    }
    bytes.copy_from_slice(found);
}
