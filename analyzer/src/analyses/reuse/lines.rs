//! Numbers the lines that a program touches densely, so that their state can live in plain arrays.

use std::ops::Range;

use rewake_formats::trace::SpaceId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    maps::{
        Allowance, Array,
        pages::{Inline, SmallPages},
    },
    shared_memory::{SHARED, SharedMemory},
};

/// Lines get their indices in pages of this many. Each slice sets its pages up anew, so they are small.
pub const PAGE: usize = 64;

/// The lines that get their indices together.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Page {
    space: SpaceId,
    number: u64,
}

/// The indices of all address spaces' lines.
pub struct Lines {
    /// Each page's place among the pages.
    places: FxHashMap<SpaceId, SmallPages<u32>>,
    /// By place.
    pages: Array<Page>,
    free: Vec<u32>,
    /// Whether any page is in [`SHARED`].
    has_shared: bool,
}

impl Lines {
    pub fn new(allowance: &Allowance) -> Self {
        let pages = Array::new(allowance);
        Self { places: FxHashMap::default(), pages, free: Vec::new(), has_shared: false }
    }

    /// Whether any line is of memory that processes share.
    pub fn has_shared(&self) -> bool {
        self.has_shared
    }

    /// Whether the line with an index is.
    #[inline(always)]
    pub fn is_shared(&self, index: u32) -> bool {
        self.pages[index as usize / PAGE].space == SHARED
    }

    /// The pages by rising index.
    pub fn pages(&self) -> &[Page] {
        &self.pages
    }

    /// The indices that some lines have, page by page.
    pub fn existing(
        &self,
        space: SpaceId,
        lines: Range<u64>,
    ) -> impl Iterator<Item = Range<usize>> {
        let numbers = page_numbers(&lines);
        let pages = self.places.get(&space).map(|places| places.iter(numbers));
        pages.into_iter().flatten().map(move |(number, &place)| {
            let within = |line: u64| line.saturating_sub(number * PAGE as u64).min(PAGE as u64);
            let first = place as usize * PAGE;
            first + within(lines.start) as usize..first + within(lines.end) as usize
        })
    }

    /// Takes back the indices of a space, page by page. Its lines get new ones from now on.
    pub fn release(&mut self, space: SpaceId) -> Vec<Range<usize>> {
        let places = self.places.remove(&space).unwrap_or_default();
        let starts = places.iter(0..u64::MAX).map(|(_, &place)| place as usize * PAGE);
        starts.map(|start| start..start + PAGE).collect()
    }

    /// Lets another page have the released indices from `start` on.
    pub fn recycle(&mut self, start: usize) {
        self.free.push((start / PAGE) as u32);
    }

    /// The index of a page's first line.
    #[inline(never)]
    pub fn start_of(&mut self, page: Page) -> usize {
        let places = self.places.entry(page.space).or_default();
        let place = places.get_or_insert_with(page.number, || {
            let place = self.free.pop().unwrap_or(self.pages.len() as u32);
            match self.pages.get_mut(place as usize) {
                Some(recycled) => *recycled = page,
                None => self.pages.push(page),
            }
            self.has_shared |= page.space == SHARED;
            Inline(place)
        });
        *place as usize * PAGE
    }
}

/// Remembers the indices of one process's lines, by its own addresses. For memory that processes
/// share, they are those of lines in [`SHARED`].
#[derive(Default)]
pub struct View {
    /// The index of each page's first line.
    starts: SmallPages<u32>,
}

impl View {
    /// A line's index, if it is at hand.
    #[inline(always)]
    pub fn recall(&self, line: u64) -> Option<u32> {
        Some(self.starts.peek_recent(line / PAGE as u64)? + (line % PAGE as u64) as u32)
    }

    /// The index of any line of the process with a space.
    #[inline(never)]
    pub fn find(
        &mut self,
        (space, line): (SpaceId, u64),
        line_bits: u32,
        lines: &mut Lines,
        memory: &SharedMemory,
    ) -> u32 {
        let number = line / PAGE as u64;
        if let Some(start) = self.starts.get(number) {
            return *start + (line % PAGE as u64) as u32;
        }
        let (home, address) = memory.locate(space, line << line_bits);
        let home_line = address >> line_bits;
        let start = lines.start_of(Page { space: home, number: home_line / PAGE as u64 }) as u32;
        let size = (PAGE as u64) << line_bits;
        let bytes = number * size..(number * size).saturating_add(size);
        // With long lines, a page may be shared only in part, or lie across two shared ones.
        let shared = memory.aliases(space).and_then(|aliases| aliases.locate_all(bytes).next());
        if shared.is_none_or(|it| it.start.is_multiple_of(size) && it.end - it.start == size) {
            self.starts.put(number, Inline(start));
        }
        start + (home_line % PAGE as u64) as u32
    }

    /// Makes sure that some lines are found anew, since they may be shared now, or no more.
    pub fn unlearn(&mut self, lines: &Range<u64>) {
        self.starts.remove(page_numbers(lines));
    }
}

fn page_numbers(lines: &Range<u64>) -> Range<u64> {
    lines.start / PAGE as u64..lines.end.div_ceil(PAGE as u64)
}

/// Numbers the lines anew for one stack, so that its size follows those that it has seen.
pub struct OwnPages {
    /// By page of the common numbering: one more than its place here, or 0.
    places: Array<u32>,
    /// By place: the page in the common numbering.
    common: Array<u32>,
}

impl OwnPages {
    /// One in which the first `extent` lines keep their indices.
    pub fn new(extent: usize, allowance: &Allowance) -> Self {
        let mut pages = Self { places: Array::new(allowance), common: Array::new(allowance) };
        (0..extent).step_by(PAGE).for_each(|line| _ = pages.index(line));
        pages
    }

    /// Its own index of a line.
    #[inline(always)]
    pub fn index(&mut self, line: usize) -> usize {
        self.existing(line).unwrap_or_else(|| self.add(line))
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

    pub fn size(&self) -> usize {
        size_of_val(&self.places[..]) + size_of_val(&self.common[..])
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, line: usize) -> usize {
        self.common.push((line / PAGE) as u32);
        *entry(&mut self.places, line / PAGE) = self.common.len() as u32;
        (self.common.len() - 1) * PAGE + line % PAGE
    }
}

/// An array's entry for a line. The array grows to hold the line's page.
#[inline(always)]
pub fn entry<T: Copy + Default>(array: &mut Array<T>, index: usize) -> &mut T {
    #[cold]
    #[inline(never)]
    fn grow<T: Copy + Default>(array: &mut Array<T>, index: usize) -> &mut T {
        array.grow_to((index + 1).next_multiple_of(PAGE), T::default());
        &mut array[index]
    }
    if index < array.len() { &mut array[index] } else { grow(array, index) }
}
