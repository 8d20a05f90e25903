//! Numbers the lines that a program touches densely, so that their state can live in plain arrays.

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::trace::SpaceId;
use rustc_hash::FxHashMap;

/// Lines get their indices in pages of this many.
pub const PAGE: usize = 256;
const RECENT: usize = 1 << 11;
/// No page has this number, since numbers are shifted addresses.
const NO_PAGE: (u64, SpaceId, u32) = (u64::MAX, SpaceId(0), 0);

/// The indices of all address spaces' lines.
pub struct Lines {
    /// Each entry is a page's number and space, and its place among the pages.
    recent: Box<[(u64, SpaceId, u32); RECENT]>,
    places: FxHashMap<(SpaceId, u64), u32>,
    /// The same, for ranges.
    ordered: BTreeMap<(SpaceId, u64), u32>,
    /// By place.
    numbers: Vec<u64>,
    free: Vec<u32>,
}

impl Default for Lines {
    fn default() -> Self {
        let (places, ordered, numbers, free) = Default::default();
        Self { recent: Box::new([NO_PAGE; RECENT]), places, ordered, numbers, free }
    }
}

impl Lines {
    /// A line's index. Arrays that use it must grow to it, a page at a time.
    #[inline(always)]
    pub fn index(&mut self, space: SpaceId, line: u64) -> usize {
        let find = |this: &mut Self| this.find(space, line / PAGE as u64) as usize * PAGE;
        self.recall(space, line).unwrap_or_else(|| find(self) + line as usize % PAGE)
    }

    /// The same, if it is at hand.
    #[inline(always)]
    pub fn recall(&self, space: SpaceId, line: u64) -> Option<usize> {
        let number = line / PAGE as u64;
        let (cached, owner, place) = self.recent[slot(number)];
        (cached == number && owner == space).then(|| place as usize * PAGE + line as usize % PAGE)
    }

    /// The line that has an index.
    pub fn line(&self, index: usize) -> u64 {
        self.numbers[index / PAGE] * PAGE as u64 + (index % PAGE) as u64
    }

    /// The indices that some lines have, page by page.
    pub fn existing(
        &self,
        space: SpaceId,
        lines: Range<u64>,
    ) -> impl Iterator<Item = Range<usize>> {
        let Range { start, end } = lines;
        let pages = (space, start / PAGE as u64)..(space, end.max(start).div_ceil(PAGE as u64));
        self.ordered.range(pages).map(move |(&(_, number), &place)| {
            let within = |line: u64| line.saturating_sub(number * PAGE as u64).min(PAGE as u64);
            let first = place as usize * PAGE;
            first + within(start) as usize..first + within(end) as usize
        })
    }

    /// Takes back the indices of a space, to give them out again.
    pub fn release(&mut self, space: SpaceId) -> Vec<Range<usize>> {
        let mut released = Vec::new();
        for (key, place) in self.ordered.extract_if((space, 0)..=(space, u64::MAX), |_, _| true) {
            self.places.remove(&key);
            self.recent[slot(key.1)] = NO_PAGE;
            self.free.push(place);
            released.push(place as usize * PAGE..(place as usize + 1) * PAGE);
        }
        released
    }

    #[inline(never)]
    fn find(&mut self, space: SpaceId, number: u64) -> u32 {
        let place = *self.places.entry((space, number)).or_insert_with(|| {
            let place = self.free.pop().unwrap_or(self.ordered.len() as u32);
            *entry(&mut self.numbers, place as usize) = number;
            self.ordered.insert((space, number), place);
            place
        });
        self.recent[slot(number)] = (number, space, place);
        place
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
