//! The page table for shadow state, so that no access needs hashing and untouched memory costs nothing.

use std::{
    collections::BTreeSet,
    marker::PhantomData,
    mem,
    ops::{Deref, DerefMut, Range},
};

use rustc_hash::FxHashMap;

/// The bytes of memory that a page of state usually covers.
pub const PAGE: u64 = 4096;
/// The pages in a chunk: one for each bit of a word.
const CHUNK: u64 = 64;
/// Small in tests, so that pages take turns in a slot.
const MOST_SLOTS: usize = if cfg!(test) { 4 } else { 4096 };
const FEWEST_SLOTS: usize = if cfg!(test) { 1 } else { 16 };
/// No page has this number, since numbers are shifted addresses.
const NO_PAGE: u64 = u64::MAX;

/// Pages by number, such as an address divided by [`PAGE`]. `H` holds a page.
#[derive(Clone)]
pub struct Pages<P, H = Box<P>> {
    /// Pages with their numbers, direct-mapped. A slot also remembers that there is no such page.
    /// There are none at first, and then a power of two.
    slots: Box<[(u64, Option<H>)]>,
    /// How often a slot had another number, since the slots last doubled.
    misses: usize,
    /// By number. Every page has a chunk, and is there while it is not in its slot.
    chunks: FxHashMap<u64, Box<Chunk<H>>>,
    /// Their numbers, for ranges.
    ordered: BTreeSet<u64>,
    page: PhantomData<P>,
}

/// Pages of a word or so, such as indices. They lie in the slots themselves, which saves a load.
pub type SmallPages<P> = Pages<P, Inline<P>>;

/// Holds a page without a box.
#[derive(Clone)]
pub struct Inline<P>(pub P);

impl<P> Deref for Inline<P> {
    type Target = P;

    #[inline(always)]
    fn deref(&self) -> &P {
        &self.0
    }
}

impl<P> DerefMut for Inline<P> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut P {
        &mut self.0
    }
}

#[derive(Clone)]
struct Chunk<H> {
    /// A bit for each page that exists, here or in its slot.
    present: u64,
    pages: [Option<H>; CHUNK as usize],
}

impl<P, H> Default for Pages<P, H> {
    fn default() -> Self {
        Self {
            slots: Box::default(),
            misses: 0,
            chunks: FxHashMap::default(),
            ordered: BTreeSet::new(),
            page: PhantomData,
        }
    }
}

impl<P, H: DerefMut<Target = P>> Pages<P, H> {
    #[inline(always)]
    pub fn get(&mut self, number: u64) -> Option<&mut P> {
        self.entry(number).as_deref_mut()
    }

    /// A page, if it is at hand. A loop that needs nothing else has no call in it.
    #[inline(always)]
    pub fn recent(&mut self, number: u64) -> Option<&mut P> {
        let (known, entry) = self.slots.get_mut(self.slot(number))?;
        entry.as_deref_mut().filter(|_| *known == number)
    }

    /// The same, to read.
    #[inline(always)]
    pub fn peek_recent(&self, number: u64) -> Option<&P> {
        let (known, entry) = self.slots.get(self.slot(number))?;
        entry.as_deref().filter(|_| *known == number)
    }

    /// A page, to read. It is no more at hand afterwards than before.
    #[inline]
    pub fn peek(&self, number: u64) -> Option<&P> {
        let at_home = || self.chunks.get(&(number / CHUNK))?.pages[in_chunk(number)].as_deref();
        self.peek_recent(number).or_else(at_home)
    }

    /// A page, which `new` may make if there is none.
    #[inline(always)]
    pub fn get_or(&mut self, number: u64, new: impl FnOnce() -> Option<H>) -> Option<&mut P> {
        if self.get(number).is_none() {
            self.put(number, new()?);
        }
        self.get(number)
    }

    /// A page, which `new` makes if there is none.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, number: u64, new: impl FnOnce() -> H) -> &mut P {
        self.get_or(number, || Some(new())).expect("it has just been made")
    }

    /// Puts in a page, in place of any other with that number.
    #[inline(never)]
    pub fn put(&mut self, number: u64, page: H) {
        *self.entry(number) = Some(page);
        let chunk = self.chunks.entry(number / CHUNK).or_insert_with(|| {
            self.ordered.insert(number / CHUNK);
            Box::new(Chunk { present: 0, pages: [const { None }; _] })
        });
        chunk.present |= 1 << in_chunk(number);
    }

    /// Takes out a page.
    pub fn take(&mut self, number: u64) -> Option<H> {
        let slot = self.slot(number);
        let chunk = self.chunks.get_mut(&(number / CHUNK))?;
        let page = match &mut self.slots[slot] {
            (known, entry) if *known == number => entry.take(),
            _ => chunk.pages[in_chunk(number)].take(),
        };
        chunk.present &= !(1 << in_chunk(number));
        if chunk.present == 0 {
            self.chunks.remove(&(number / CHUNK));
            self.ordered.remove(&(number / CHUNK));
        }
        page
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// The numbers of the pages in a range, in order. The cost does not grow with a huge, empty range.
    pub fn numbers_in(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let chunks = self.ordered.range(chunks_of(&range));
        chunks.flat_map(move |&number| self.chunks[&number].numbers(number, range.clone()))
    }

    /// The pages in a range with their numbers, in order.
    pub fn iter(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &P)> {
        self.numbers_in(range).filter_map(|number| Some((number, self.peek(number)?)))
    }

    /// Visits the pages in a range, in order.
    pub fn visit(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut P)) {
        if range.end.saturating_sub(range.start) <= 2 {
            return range.for_each(|number| self.get(number).map_or((), |p| visit(number, p)));
        }
        for &chunk_number in self.ordered.range(chunks_of(&range)) {
            let chunk = self.chunks.get_mut(&chunk_number).expect("what is listed is there");
            for number in chunk.numbers(chunk_number, range.clone()) {
                let entry = match &mut self.slots[slot(number, self.slots.len())] {
                    (known, entry) if *known == number => entry,
                    _ => &mut chunk.pages[in_chunk(number)],
                };
                visit(number, entry.as_deref_mut().expect("it is present"));
            }
        }
    }

    /// Drops the pages in a range.
    pub fn remove(&mut self, range: Range<u64>) {
        self.drain(range, |_, _| {});
    }

    /// Takes out the pages in a range, in order.
    pub fn drain(&mut self, range: Range<u64>, mut take: impl FnMut(u64, H)) {
        for number in Vec::from_iter(self.numbers_in(range)) {
            take(number, self.take(number).expect("it is present"));
        }
    }

    #[inline(always)]
    fn slot(&self, number: u64) -> usize {
        slot(number, self.slots.len())
    }

    #[inline(always)]
    fn entry(&mut self, number: u64) -> &mut Option<H> {
        let slot = self.slot(number);
        if slot < self.slots.len() && self.slots[slot].0 == number {
            return &mut self.slots[slot].1;
        }
        self.fetch(number)
    }

    /// Gives a number its slot.
    #[cold]
    #[inline(never)]
    fn fetch(&mut self, number: u64) -> &mut Option<H> {
        self.misses += 1;
        if self.misses > self.slots.len() && self.slots.len() < MOST_SLOTS {
            self.double_slots();
        }
        let slot = self.slot(number);
        let wanted = (number, self.home(number).and_then(Option::take));
        if let (other, page @ Some(_)) = mem::replace(&mut self.slots[slot], wanted) {
            *self.home(other).expect("every page has a chunk") = page;
        }
        &mut self.slots[slot].1
    }

    fn double_slots(&mut self) {
        let count = (2 * self.slots.len()).max(FEWEST_SLOTS);
        let empty = (0..count).map(|_| (NO_PAGE, None)).collect();
        for (number, page) in mem::replace(&mut self.slots, empty) {
            if page.is_some() {
                self.slots[slot(number, count)] = (number, page);
            }
        }
        self.misses = 0;
    }

    fn home(&mut self, number: u64) -> Option<&mut Option<H>> {
        Some(&mut self.chunks.get_mut(&(number / CHUNK))?.pages[in_chunk(number)])
    }
}

impl<H> Chunk<H> {
    /// Those of its pages in a range, given its own number.
    fn numbers(&self, own: u64, range: Range<u64>) -> impl Iterator<Item = u64> + use<H> {
        let first = own * CHUNK;
        let from =
            |number: u64| u64::MAX.unbounded_shl(number.saturating_sub(first).min(CHUNK) as u32);
        let mut left = self.present & from(range.start) & !from(range.end);
        std::iter::from_fn(move || {
            let index = left.trailing_zeros();
            left &= left.checked_sub(1)?;
            Some(first + u64::from(index))
        })
    }
}

fn chunks_of(range: &Range<u64>) -> Range<u64> {
    range.start / CHUNK..range.end.max(range.start).div_ceil(CHUNK)
}

#[inline(always)]
fn in_chunk(number: u64) -> usize {
    (number % CHUNK) as usize
}

/// Arrays a large power of two apart are often walked together, so higher bits are folded in.
#[inline(always)]
fn slot(number: u64, count: usize) -> usize {
    (number ^ (number >> MOST_SLOTS.ilog2())) as usize & count.wrapping_sub(1)
}

/// The numbers of the pages that a range of bytes touches.
#[inline]
pub fn numbers(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// The numbers of all pages.
pub const ALL: Range<u64> = 0..u64::MAX / PAGE + 1;

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_an_ordered_map_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pages = Pages::<u32>::default();
        let mut expected = BTreeMap::new();
        for value in 0..20_000 {
            let number = random.u64(..4) * CHUNK + random.u64(CHUNK - 6..CHUNK + 6);
            let length = if random.bool() { random.u64(..5) } else { random.u64(..2 * CHUNK) };
            let range = number..number + length;
            let mut visited = Vec::new();
            match random.u8(..8) {
                0 => {
                    pages.remove(range.clone());
                    expected.retain(|number, _| !range.contains(number));
                }
                1 => {
                    pages.visit(range.clone(), |number, page| visited.push((number, *page)));
                    assert!(pages.iter(range.clone()).map(|p| (p.0, *p.1)).eq(visited.clone()));
                    assert_eq!(
                        visited,
                        Vec::from_iter(expected.range(range).map(|p| (*p.0, *p.1)))
                    );
                }
                2 => assert_eq!(pages.get(number), expected.get_mut(&number)),
                3 => assert!(pages.recent(number).is_none_or(|page| *page == expected[&number])),
                4 => assert_eq!(pages.take(number).map(|page| *page), expected.remove(&number)),
                _ => {
                    let page = pages.get_or(number, || Some(value.into()));
                    assert_eq!(page, Some(expected.entry(number).or_insert(value)));
                }
            }
        }
        pages.remove(ALL);
        assert!(pages.ordered.is_empty() && pages.slots.iter().all(|slot| slot.1.is_none()));
    }

    #[test]
    fn its_slots_grow_with_misses_alone() {
        let mut pages = SmallPages::default();
        assert!(pages.slots.is_empty());
        (0..100).for_each(|_| *pages.get_or_insert_with(7, || Inline(0)) += 1);
        assert_eq!(pages.slots.len(), FEWEST_SLOTS);
        (100..200).for_each(|number| pages.put(number, Inline(0)));
        assert_eq!(pages.slots.len(), MOST_SLOTS);
        assert_eq!(pages.peek(7), Some(&100));
    }
}
