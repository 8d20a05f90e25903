//! The tags of an address space.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use rewake_formats::trace::{Mapping, ModuleId, SiteId, SpaceId, SymbolKind};
use rewake_names::demangle;

use super::{
    Kind,
    heritage::{Heritage, PAGE, Seen, UNSEEN, WORD},
    tags::{Tag, Tags},
};
use crate::maps::pages::Pages;

/// With the bytes beside the tags, a load can tell that something unseen has changed them.
#[derive(Clone)]
struct Page {
    tags: [Tag; PAGE],
    bytes: [Seen; PAGE],
}

/// What a range has before it is touched.
#[derive(Clone, Copy)]
enum Fill {
    Tag(Tag),
    /// What a space held at the start of the tagging, `shift` further on.
    Inherited {
        space: SpaceId,
        shift: u64,
    },
}

/// What a byte holds that a later tagging has inherited.
pub enum Found {
    Tag(Tag),
    /// It is inherited here too. With what is expected of the bytes of its word that also are.
    Untouched([Seen; WORD]),
}

#[derive(Clone)]
pub struct Memory<'a> {
    pub tags: Arc<Tags<'a>>,
    pages: Pages<Page>,
    /// What a page starts with: disjoint ranges, each with its end.
    ranges: BTreeMap<u64, (u64, Fill)>,
    /// Each loaded module, by the start of its code, with what loading added to its addresses.
    modules: BTreeMap<u64, (ModuleId, u64)>,
    moving: Option<Moving>,
    /// The end of each mapped file that cannot be written, by its start.
    constant: BTreeMap<u64, u64>,
}

/// What `mremap` moves, at its new addresses, until the mapping there is announced.
#[derive(Clone)]
struct Moving {
    old: Range<u64>,
    start: u64,
    ranges: Vec<(Range<u64>, Fill)>,
    pages: Vec<(u64, Box<Page>)>,
}

impl<'a> Memory<'a> {
    /// Memory at the start of a window. After a gap, only what cannot be written is as it was mapped.
    pub fn new(tags: Arc<Tags<'a>>, mappings: &[Mapping], after_gap: bool) -> Self {
        let mut memory = Self {
            tags,
            pages: Pages::default(),
            ranges: BTreeMap::new(),
            modules: BTreeMap::new(),
            moving: None,
            constant: BTreeMap::new(),
        };
        for mapping in mappings {
            memory.map(mapping, None);
            if after_gap && (mapping.protection & 2 != 0 || mapping.inode == 0) {
                memory.assign(mapping.start..mapping.end, Tag::BEFORE_WINDOW);
            }
        }
        memory
    }

    /// Makes every byte of this `space` an inherited one, as at the start of a tagging.
    pub fn inherit(&mut self, space: SpaceId) {
        self.pages = Pages::default();
        self.ranges = [(0, (u64::MAX, Fill::Inherited { space, shift: 0 }))].into();
        if let Some(moving) = self.moving.take() {
            self.remap(moving.old, moving.start);
        }
    }

    /// The copy that `fork` makes.
    pub fn copy(&self) -> Self {
        Self { moving: None, ..self.clone() }
    }

    /// Prepares for a range to appear at another address.
    pub fn remap(&mut self, old: Range<u64>, start: u64) {
        let moved =
            |address: u64| start.saturating_add(address.clamp(old.start, old.end) - old.start);
        let mut ranges = self.overlapping(&old);
        for (range, fill) in &mut ranges {
            *range = moved(range.start)..moved(range.end);
            if let Fill::Inherited { shift, .. } = fill {
                *shift = shift.wrapping_add(old.start).wrapping_sub(start);
            }
        }
        let pages = self.pages.iter(old.start / PAGE as u64..old.end.div_ceil(PAGE as u64));
        let moved_page = |number| moved(number * PAGE as u64) / PAGE as u64;
        let pages = pages.map(|(number, page)| (moved_page(number), page.clone().into())).collect();
        self.moving = Some(Moving { old, start, ranges, pages });
    }

    /// Takes in a mapping that the program asked for at `call`.
    pub fn map(&mut self, mapping: &Mapping, call: Option<SiteId>) {
        let tags = &self.tags;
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
            moving.ranges.into_iter().for_each(|(range, fill)| self.fill(range, fill));
            moving.pages.into_iter().for_each(|(number, page)| self.pages.put(number, page));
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
    pub fn forget(&mut self) {
        let mut start = 0;
        for (end, next) in self.constant.clone().into_iter().chain([(u64::MAX, u64::MAX)]) {
            self.pages.remove(start / PAGE as u64..end / PAGE as u64);
            self.assign(start..end, Tag::UNKNOWN);
            start = next;
        }
    }

    /// Gives a tag to bytes whose values are not known. Pages that were never touched cost nothing.
    pub fn assign(&mut self, range: Range<u64>, tag: Tag) {
        if range.is_empty() {
            return;
        }
        let numbers = range.start / PAGE as u64..range.end.div_ceil(PAGE as u64);
        let mut touched = 0;
        self.pages.visit(numbers.clone(), |number, page| {
            page.tags[within(number, &range)].fill(tag);
            touched += 1;
        });
        if touched < numbers.end - numbers.start {
            self.fill(range, Fill::Tag(tag));
        }
    }

    /// Sets what the untouched pages of a range start with.
    fn fill(&mut self, range: Range<u64>, fill: Fill) {
        self.cut(range.clone());
        self.ranges.extend((!range.is_empty()).then_some((range.start, (range.end, fill))));
    }

    /// What a byte of this `space` holds, if later loads `found` these values in its word.
    pub fn find(
        &mut self,
        space: SpaceId,
        address: u64,
        mut found: [Seen; WORD],
        heritage: &mut Heritage,
    ) -> Found {
        let page = self.page(address, heritage);
        let own = address as usize % WORD;
        let word = address as usize % PAGE / WORD;
        let held: [Tag; WORD] = page.tags.as_chunks().0[word];
        let bytes: [Seen; WORD] = page.bytes.as_chunks().0[word];
        let is_inherited =
            |byte: usize| heritage.is_at(held[byte], space, address - own as u64 + byte as u64);
        if is_inherited(own) {
            (0..WORD).filter(|&byte| !is_inherited(byte)).for_each(|byte| found[byte] = UNSEEN);
            return Found::Untouched(found);
        }
        let is_changed = |byte: usize| is_changed(held[byte], bytes[byte], found[byte]);
        let is_in_doubt = !is_input(held[own]) && (0..WORD).any(is_changed);
        Found::Tag(if is_in_doubt { Tag::UNKNOWN } else { held[own] })
    }

    /// Fills `into` with the tags of the bytes that a load found.
    #[inline]
    pub fn load(&mut self, address: u64, found: &[u8], into: &mut [Tag], heritage: &mut Heritage) {
        let start = address as usize % PAGE;
        let size = found.len();
        if start + size > PAGE {
            let (low, high) = found.split_at(PAGE - start);
            let (first, second) = into.split_at_mut(PAGE - start);
            self.load(address, low, first, heritage);
            return self.load(address.wrapping_add(low.len() as u64), high, second, heritage);
        }
        let page = self.page(address, heritage);
        let held = &mut page.tags[start..][..size];
        let bytes = &mut page.bytes[start..][..size];
        if bytes.iter().zip(found).fold(0, |any, (old, &new)| any | old ^ Seen::from(new)) != 0 {
            accept_change(held, bytes, found, heritage);
        }
        into[..size].copy_from_slice(held);
    }

    /// Notes a store. `fill` sets the tags of a part of it, given that part's offset.
    #[inline]
    pub fn store(
        &mut self,
        address: u64,
        bytes: &[u8],
        heritage: &mut Heritage,
        fill: impl Fn(&mut [Tag], usize),
    ) {
        let mut done = 0;
        while done < bytes.len() {
            let address = address.wrapping_add(done as u64);
            let start = address as usize % PAGE;
            let page = self.page(address, heritage);
            let size = (bytes.len() - done).min(PAGE - start);
            note(&mut page.bytes[start..][..size], &bytes[done..][..size]);
            fill(&mut page.tags[start..][..size], done);
            done += size;
        }
    }

    #[inline]
    fn page(&mut self, address: u64, heritage: &mut Heritage) -> &mut Page {
        let Self { tags, pages, ranges, modules, .. } = self;
        let number = address / PAGE as u64;
        pages.get_or_insert_with(number, || {
            let mut page = Page::new(number, ranges, heritage);
            name_variables(modules, number, &mut page, tags);
            page
        })
    }

    /// Leaves no part of `ranges` within a range.
    fn cut(&mut self, range: Range<u64>) {
        for (Range { start, end }, fill) in self.overlapping(&range) {
            self.ranges.remove(&start);
            self.ranges.extend((start < range.start).then_some((start, (range.start, fill))));
            self.ranges.extend((end > range.end).then_some((range.end, (end, fill))));
        }
    }

    fn overlapping(&self, range: &Range<u64>) -> Vec<(Range<u64>, Fill)> {
        let earlier = self.ranges.range(..range.end).rev();
        let earlier = earlier.map(|(&start, &(end, fill))| (start..end, fill));
        earlier.take_while(|(other, _)| other.end > range.start && !range.is_empty()).collect()
    }
}

impl Page {
    #[cold]
    fn new(number: u64, ranges: &BTreeMap<u64, (u64, Fill)>, heritage: &mut Heritage) -> Box<Self> {
        let mut page = Box::new(Self { tags: [Tag::UNKNOWN; PAGE], bytes: [0; PAGE] });
        let first = number * PAGE as u64;
        let earlier = ranges.range(..=first + (PAGE as u64 - 1)).rev();
        for (&start, &(end, fill)) in earlier.take_while(|(_, (end, _))| *end > first) {
            let part = within(number, &(start..end));
            match fill {
                Fill::Tag(tag) => page.tags[part].fill(tag),
                Fill::Inherited { space, shift } => {
                    let tag = heritage.page(space, first.wrapping_add(shift));
                    page.bytes[part.clone()].fill(UNSEEN);
                    part.for_each(|offset| page.tags[offset] = tag(offset));
                }
            }
        }
        page
    }
}

/// The part of a page that lies in a range of addresses.
fn within(number: u64, range: &Range<u64>) -> Range<usize> {
    let offset = |address: u64| address.saturating_sub(number * PAGE as u64).min(PAGE as u64);
    offset(range.start) as usize..offset(range.end) as usize
}

/// Tags what a new page holds of modules' data.
#[cold]
fn name_variables(
    modules: &BTreeMap<u64, (ModuleId, u64)>,
    number: u64,
    page: &mut Page,
    tags: &Tags,
) {
    if page.tags.iter().any(|&tag| is_mapped(tag)) {
        // A module's data lies after its code, and its first constants may lie before.
        let first = number * PAGE as u64;
        let around = modules.range(..=first).next_back().into_iter();
        for (_, &module) in around.chain(modules.range(first..).next()) {
            name_module(module, number, page, tags);
        }
    }
}

/// Tags what a page holds of a module's data as the binary gave it, by section and then by variable.
fn name_module((module, bias): (ModuleId, u64), number: u64, page: &mut Page, tags: &Tags) {
    let Some(module) = tags.trace.modules().get(module.index()) else { return };
    let part = |start: u64, size: u64| {
        let start = start.wrapping_add(bias);
        within(number, &(start..start.saturating_add(size)))
    };
    let mapped = page.tags;
    for (section, start, size) in module.sections.iter().filter(|s| !s.0.starts_with(".tbss")) {
        let kind = if section.ends_with("bss") { Kind::Fresh } else { Kind::Data };
        let whole = part(*start, *size);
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
                bytes
                    .filter(|&byte| is_mapped(mapped[byte]))
                    .for_each(|byte| page.tags[byte] = tag);
            }
        }
    }
}

/// Whether a byte is as a mapping gave it.
fn is_mapped(tag: Tag) -> bool {
    tag.is(Kind::File) || tag.is(Kind::Fresh)
}

/// Whether a byte's value was not seen when it got its tag.
fn is_input(tag: Tag) -> bool {
    [Kind::Input, Kind::File, Kind::Data, Kind::BeforeWindow].into_iter().any(|kind| tag.is(kind))
}

/// Whether the kernel, another process, or a thread that raced with this one has changed a byte.
fn is_changed(tag: Tag, old: Seen, new: Seen) -> bool {
    old != new && old != UNSEEN && new != UNSEEN && !is_input(tag)
}

#[inline]
fn note(bytes: &mut [Seen], values: &[u8]) {
    bytes.iter_mut().zip(values).for_each(|(byte, &value)| *byte = value.into());
}

/// Memory is not as it was left, or is loaded for the first time.
#[inline(never)]
fn accept_change(held: &mut [Tag], bytes: &mut [Seen], found: &[u8], heritage: &mut Heritage) {
    // A number's lowest byte may be the same by chance, so a change puts its whole word in doubt.
    for ((held, old), new) in held.chunks_mut(WORD).zip(bytes.chunks(WORD)).zip(found.chunks(WORD))
    {
        let mut is_in_doubt = false;
        for ((&tag, &old), &new) in held.iter().zip(old).zip(new) {
            match tag.heirloom() {
                Some(heirloom) if old == UNSEEN => heritage.see(heirloom, new),
                _ => is_in_doubt |= is_changed(tag, old, new.into()),
            }
        }
        if is_in_doubt {
            held.iter_mut().filter(|tag| !is_input(**tag)).for_each(|tag| *tag = tag.doubted());
        }
    }
    note(bytes, found);
}
