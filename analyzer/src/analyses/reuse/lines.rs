//! Numbers the lines that a program touches densely, so that their state can live in plain arrays.

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::trace::SpaceId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::shared_memory::{SHARED, SharedMemory};

/// Lines get their indices in pages of this many. Each slice sets its pages up anew, so they are small.
pub const PAGE: usize = 64;
/// Small in tests, so that it misses.
const RECENT: usize = if cfg!(test) { 1 << 3 } else { 1 << 13 };
/// No page has this number, since numbers are shifted addresses.
const NO_PAGE: (u64, SpaceId, u32) = (u64::MAX, SpaceId(0), 0);

/// The lines that get their indices together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Page {
    space: SpaceId,
    number: u64,
}

/// The indices of all address spaces' lines.
pub struct Lines {
    /// Each entry is a page's number and space, and its place among the pages. For memory that
    /// processes share, that is the place of a page in [`SHARED`].
    recent: Box<[(u64, SpaceId, u32); RECENT]>,
    places: FxHashMap<Page, u32>,
    /// The same, for ranges.
    ordered: BTreeMap<Page, u32>,
    /// By place.
    pages: Vec<Page>,
    free: Vec<u32>,
    /// Whether any page is in [`SHARED`].
    has_shared: bool,
}

impl Default for Lines {
    fn default() -> Self {
        Self {
            recent: Box::new([NO_PAGE; RECENT]),
            places: FxHashMap::default(),
            ordered: BTreeMap::new(),
            pages: Vec::new(),
            free: Vec::new(),
            has_shared: false,
        }
    }
}

impl Lines {
    /// The index of a line of a process. Arrays that use it must grow to it, a page at a time.
    #[inline(never)]
    pub fn find(
        &mut self,
        space: SpaceId,
        line: u64,
        line_bits: u32,
        memory: &SharedMemory,
    ) -> usize {
        let (home, address) = memory.locate(space, line << line_bits);
        let home_line = address >> line_bits;
        let start = self.start_of(Page { space: home, number: home_line / PAGE as u64 });
        let number = line / PAGE as u64;
        let size = (PAGE as u64) << line_bits;
        let bytes = number * size..(number * size).saturating_add(size);
        // With long lines, a page may be shared only in part, or lie across two shared ones.
        let shared = memory.aliases(space).and_then(|aliases| aliases.locate_all(bytes).next());
        if shared.is_none_or(|it| it.start.is_multiple_of(size) && it.end - it.start == size) {
            self.recent[slot(number)] = (number, space, (start / PAGE) as u32);
        }
        start + home_line as usize % PAGE
    }

    /// The same, if it is at hand.
    #[inline(always)]
    pub fn recall(&self, space: SpaceId, line: u64) -> Option<usize> {
        let number = line / PAGE as u64;
        let (cached, owner, place) = self.recent[slot(number)];
        (cached == number && owner == space).then(|| place as usize * PAGE + line as usize % PAGE)
    }

    /// Makes sure that some lines of a process are found anew, since they may be shared now, or no more.
    pub fn unlearn(&mut self, lines: Range<u64>) {
        let numbers = lines.start / PAGE as u64..lines.end.div_ceil(PAGE as u64);
        if numbers.end.saturating_sub(numbers.start) < RECENT as u64 {
            numbers.for_each(|number| self.recent[slot(number)] = NO_PAGE);
        } else {
            self.recent.fill(NO_PAGE);
        }
    }

    /// Whether any line is of memory that processes share.
    pub fn has_shared(&self) -> bool {
        self.has_shared
    }

    /// Whether the line with an index is.
    #[inline(always)]
    pub fn is_shared(&self, index: usize) -> bool {
        self.has_shared && self.pages[index / PAGE].space == SHARED
    }

    /// The pages by rising index.
    pub fn into_pages(self) -> Vec<Page> {
        self.pages
    }

    /// The indices that some lines have, page by page.
    pub fn existing(
        &self,
        space: SpaceId,
        lines: Range<u64>,
    ) -> impl Iterator<Item = Range<usize>> {
        let Range { start, end } = lines;
        let page = |number| Page { space, number };
        let last = if start < end { end.div_ceil(PAGE as u64) } else { start / PAGE as u64 };
        let pages = self.ordered.range(page(start / PAGE as u64)..page(last));
        pages.map(move |(&Page { number, .. }, &place)| {
            let within = |line: u64| line.saturating_sub(number * PAGE as u64).min(PAGE as u64);
            let first = place as usize * PAGE;
            first + within(start) as usize..first + within(end) as usize
        })
    }

    /// Takes back the indices of a space, page by page. Its lines get new ones from now on.
    pub fn release(&mut self, space: SpaceId) -> Vec<Range<usize>> {
        let mut released = Vec::new();
        let pages = Page { space, number: 0 }..=Page { space, number: u64::MAX };
        for (page, place) in self.ordered.extract_if(pages, |_, _| true) {
            self.places.remove(&page);
            released.push(place as usize * PAGE..(place as usize + 1) * PAGE);
        }
        self.recent.fill(NO_PAGE);
        released
    }

    /// Lets another page have the released indices from `start` on.
    pub fn recycle(&mut self, start: usize) {
        self.free.push((start / PAGE) as u32);
    }

    /// The index of a page's first line.
    #[inline(never)]
    pub fn start_of(&mut self, page: Page) -> usize {
        let place = *self.places.entry(page).or_insert_with(|| {
            let place = self.free.pop().unwrap_or(self.pages.len() as u32);
            match self.pages.get_mut(place as usize) {
                Some(recycled) => *recycled = page,
                None => self.pages.push(page),
            }
            self.ordered.insert(page, place);
            self.has_shared |= page.space == SHARED;
            place
        });
        place as usize * PAGE
    }
}

/// Numbers the lines anew for one stack, so that its size follows those that it has seen.
#[derive(Default)]
pub struct OwnPages {
    /// By page of the common numbering: one more than its place here, or 0.
    places: Vec<u32>,
    /// By place: the page in the common numbering.
    common: Vec<u32>,
}

impl OwnPages {
    /// One in which the first `extent` lines keep their indices.
    pub fn unchanged(extent: usize) -> Self {
        let pages = (extent / PAGE) as u32;
        Self { places: (1..=pages).collect(), common: (0..pages).collect() }
    }

    /// Its own index of a line.
    #[inline(always)]
    pub fn index(&mut self, line: usize) -> usize {
        let place = entry(&mut self.places, line / PAGE);
        if *place == 0 {
            self.common.push((line / PAGE) as u32);
            *place = self.common.len() as u32;
        }
        (*place as usize - 1) * PAGE + line % PAGE
    }

    /// The same, if it has one.
    #[inline(always)]
    pub fn existing(&self, line: usize) -> Option<usize> {
        Some((*self.places.get(line / PAGE)? as usize).checked_sub(1)? * PAGE + line % PAGE)
    }

    /// The line that has one of its own indices.
    #[inline(always)]
    pub fn line(&self, index: usize) -> usize {
        self.common[index / PAGE] as usize * PAGE + index % PAGE
    }

    /// Its pages, in the common numbering.
    pub fn common(&self) -> impl Iterator<Item = usize> {
        self.common.iter().map(|&page| page as usize)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.places[..]) + size_of_val(&self.common[..])
    }
}

/// Arrays a large power of two apart are often walked together, so higher bits are folded in.
#[inline(always)]
fn slot(number: u64) -> usize {
    (number ^ (number >> RECENT.ilog2())) as usize % RECENT
}

/// An array's entry for a line. The array grows to hold the line's page.
#[inline(always)]
pub fn entry<T: Clone + Default>(array: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    #[inline(never)]
    fn grow<T: Clone + Default>(array: &mut Vec<T>, index: usize) {
        array.resize((index + 1).next_multiple_of(PAGE), T::default());
    }
    if index >= array.len() {
        grow(array, index);
    }
    &mut array[index]
}
