//! A page table for shadow state, so that no access needs hashing and untouched memory costs nothing.

use std::{collections::BTreeMap, ops::Range};

use rustc_hash::FxHashMap;

/// The bytes of memory that a page of state covers.
pub const PAGE: u64 = 4096;
/// The pages in a chunk.
const CHUNK: u64 = 512;
/// Small in tests, so that pages take turns in a slot.
const SLOTS: usize = if cfg!(test) { 4 } else { 4096 };

type Entry<P> = Option<Box<P>>;
type Chunk<P> = [Entry<P>; CHUNK as usize];

/// Pages by number: address divided by [`PAGE`].
pub struct Pages<P> {
    /// Pages with their numbers, direct-mapped. A slot also remembers that there is no such page.
    slots: Box<[(u64, Entry<P>); SLOTS]>,
    /// By number. Every page has a chunk, and is there while it is not in its slot.
    chunks: FxHashMap<u64, Box<Chunk<P>>>,
    /// How many pages each chunk has, in order.
    counts: BTreeMap<u64, u32>,
}

impl<P> Default for Pages<P> {
    /// Inlined, its slots would make each caller's frame larger than a page.
    #[inline(never)]
    fn default() -> Self {
        let slots = Box::new([const { (u64::MAX, None) }; _]);
        Self { slots, chunks: FxHashMap::default(), counts: BTreeMap::new() }
    }
}

impl<P> Pages<P> {
    #[inline(always)]
    pub fn get(&mut self, number: u64) -> Option<&mut P> {
        self.entry(number).as_deref_mut()
    }

    /// A page, if it is at hand. A loop that needs nothing else has no call in it.
    #[inline(always)]
    pub fn recent(&mut self, number: u64) -> Option<&mut P> {
        let (known, entry) = &mut self.slots[slot(number)];
        entry.as_deref_mut().filter(|_| *known == number)
    }

    /// A page, which `new` may make if there is none.
    #[inline(always)]
    pub fn get_or(&mut self, number: u64, new: impl FnOnce() -> Entry<P>) -> Option<&mut P> {
        if self.get(number).is_none() {
            self.insert(number, new()?);
        }
        self.get(number)
    }

    /// Visits the pages in a range. The cost does not grow with a huge, empty range.
    pub fn visit(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut P)) {
        if range.end.saturating_sub(range.start) <= 2 {
            return range.for_each(|number| self.get(number).map_or((), |p| visit(number, p)));
        }
        self.visit_entries(range, |number, entry| entry.iter_mut().for_each(|p| visit(number, p)));
    }

    /// Puts in a page that it does not have.
    pub fn put(&mut self, number: u64, page: Box<P>) {
        self.get_or(number, || Some(page));
    }

    /// Drops the pages in a range.
    pub fn remove(&mut self, range: Range<u64>) {
        self.drain(range, |_, _| {});
    }

    /// Takes out the pages in a range, in order.
    pub fn drain(&mut self, range: Range<u64>, mut take: impl FnMut(u64, Box<P>)) {
        let mut removed = Vec::new();
        self.visit_entries(range, |number, entry| {
            if let Some(page) = entry.take() {
                removed.push(number);
                take(number, page);
            }
        });
        for chunk in removed.into_iter().map(|number| number / CHUNK) {
            let count = self.counts.entry(chunk).and_modify(|count| *count -= 1).or_default();
            if *count == 0 {
                self.counts.remove(&chunk);
                self.chunks.remove(&chunk);
            }
        }
    }

    fn visit_entries(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut Entry<P>)) {
        let numbers = range.start / CHUNK..range.end.max(range.start).div_ceil(CHUNK);
        for &number in self.counts.range(numbers).map(|(number, _)| number) {
            let chunk = self.chunks.get_mut(&number).expect("what is counted is there");
            for page in range.start.max(number * CHUNK)..range.end.min((number + 1) * CHUNK) {
                match &mut self.slots[slot(page)] {
                    (known, entry) if *known == page => visit(page, entry),
                    _ => visit(page, &mut chunk[(page % CHUNK) as usize]),
                }
            }
        }
    }

    #[inline(always)]
    fn entry(&mut self, number: u64) -> &mut Entry<P> {
        if self.slots[slot(number)].0 != number {
            self.fetch(number);
        }
        &mut self.slots[slot(number)].1
    }

    #[cold]
    #[inline(never)]
    fn fetch(&mut self, number: u64) {
        let wanted = (number, self.home(number).and_then(Option::take));
        if let (number, page @ Some(_)) = std::mem::replace(&mut self.slots[slot(number)], wanted) {
            *self.home(number).expect("every page has a chunk") = page;
        }
    }

    fn home(&mut self, number: u64) -> Option<&mut Entry<P>> {
        Some(&mut self.chunks.get_mut(&(number / CHUNK))?[(number % CHUNK) as usize])
    }

    #[cold]
    #[inline(never)]
    fn insert(&mut self, number: u64, page: Box<P>) {
        self.chunks.entry(number / CHUNK).or_insert_with(|| Box::new([const { None }; _]));
        *self.counts.entry(number / CHUNK).or_default() += 1;
        *self.entry(number) = Some(page);
    }
}

/// Arrays a large power of two apart are often walked together, so higher bits are folded in.
#[inline(always)]
fn slot(number: u64) -> usize {
    (number ^ (number >> SLOTS.ilog2())) as usize % SLOTS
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
    use super::*;

    #[test]
    fn it_holds_what_an_ordered_map_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut pages, mut expected) = (Pages::default(), BTreeMap::new());
        for value in 0..20_000 {
            let number = random.u64(..4) * CHUNK + random.u64(CHUNK - 6..CHUNK + 6);
            let length = if random.bool() { random.u64(..5) } else { random.u64(..2 * CHUNK) };
            let (range, mut visited) = (number..number + length, Vec::new());
            match random.u8(..8) {
                0 => {
                    pages.remove(range.clone());
                    expected.retain(|number, _| !range.contains(number));
                }
                1 => {
                    pages.visit(range.clone(), |number, page| visited.push((number, *page)));
                    assert_eq!(
                        visited,
                        Vec::from_iter(expected.range(range).map(|p| (*p.0, *p.1)))
                    );
                }
                2 => assert_eq!(pages.get(number), expected.get_mut(&number)),
                3 => assert!(pages.recent(number).is_none_or(|page| *page == expected[&number])),
                _ => {
                    let page = pages.get_or(number, || Some(value.into()));
                    assert_eq!(page, Some(expected.entry(number).or_insert(value)));
                }
            }
        }
        pages.remove(ALL);
        assert!(pages.chunks.is_empty() && pages.slots.iter().all(|slot| slot.1.is_none()));
    }
}
