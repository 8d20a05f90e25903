//! A page table for shadow state, so that no access needs hashing and untouched memory costs nothing.

use std::{collections::BTreeMap, ops::Range};

/// The bytes of memory that a page of state covers.
pub const PAGE: u64 = 4096;
/// The pages in a chunk.
const CHUNK: u64 = 512;
const SLOTS: usize = 1024;

type Chunk<P> = [Option<Box<P>>; CHUNK as usize];
type Slot<P> = (u64, Option<Box<Chunk<P>>>);

/// Pages by number: address divided by [`PAGE`].
pub struct Pages<P> {
    /// Chunks with their numbers, direct-mapped. A slot also remembers that there is no such chunk.
    slots: Box<[Slot<P>; SLOTS]>,
    /// Every chunk's number, with the chunk while it is not in its slot.
    chunks: BTreeMap<u64, Option<Box<Chunk<P>>>>,
}

impl<P> Default for Pages<P> {
    fn default() -> Self {
        Self { slots: Box::new(std::array::from_fn(|_| (u64::MAX, None))), chunks: BTreeMap::new() }
    }
}

impl<P> Pages<P> {
    #[inline(always)]
    pub fn get(&mut self, number: u64) -> Option<&mut P> {
        self.chunk(number / CHUNK).as_mut()?[(number % CHUNK) as usize].as_deref_mut()
    }

    /// A page, which `new` may make if there is none.
    #[inline(always)]
    pub fn get_or(&mut self, number: u64, new: impl FnOnce() -> Option<Box<P>>) -> Option<&mut P> {
        if self.get(number).is_none() {
            self.insert(number, new()?);
        }
        self.get(number)
    }

    /// Visits the pages in a range. The cost does not grow with a huge, empty range.
    pub fn visit(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut P)) {
        self.visit_entries(range, |number, entry| entry.iter_mut().for_each(|p| visit(number, p)));
    }

    /// Drops the pages in a range.
    pub fn remove(&mut self, range: Range<u64>) {
        self.visit_entries(range.clone(), |_, entry| *entry = None);
        for number in self.chunks_in(&range) {
            let is_empty = |chunk: &mut Box<Chunk<P>>| chunk.iter().all(Option::is_none);
            if self.chunk(number).take_if(is_empty).is_some() {
                self.chunks.remove(&number);
            }
        }
    }

    fn visit_entries(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &mut Option<Box<P>>),
    ) {
        let mut visit_chunk = |pages: &mut Self, number: u64| {
            let Some(chunk) = pages.chunk(number) else { return };
            for page in range.start.max(number * CHUNK)..range.end.min((number + 1) * CHUNK) {
                visit(page, &mut chunk[(page % CHUNK) as usize]);
            }
        };
        if range.end <= (range.start / CHUNK + 1) * CHUNK {
            visit_chunk(self, range.start / CHUNK);
        } else {
            self.chunks_in(&range).into_iter().for_each(|number| visit_chunk(self, number));
        }
    }

    fn chunks_in(&self, pages: &Range<u64>) -> Vec<u64> {
        let numbers = pages.start / CHUNK..pages.end.max(pages.start).div_ceil(CHUNK);
        self.chunks.range(numbers).map(|(&number, _)| number).collect()
    }

    #[inline(always)]
    fn chunk(&mut self, number: u64) -> &mut Option<Box<Chunk<P>>> {
        // Arrays a large power of two apart are often walked together, so higher bits are folded in.
        let slot = (number ^ (number >> SLOTS.ilog2())) as usize % SLOTS;
        if self.slots[slot].0 != number {
            self.fetch(slot, number);
        }
        &mut self.slots[slot].1
    }

    #[cold]
    #[inline(never)]
    fn fetch(&mut self, slot: usize, number: u64) {
        let wanted = (number, self.chunks.get_mut(&number).and_then(Option::take));
        if let (number, chunk @ Some(_)) = std::mem::replace(&mut self.slots[slot], wanted) {
            self.chunks.insert(number, chunk);
        }
    }

    #[cold]
    #[inline(never)]
    fn insert(&mut self, number: u64, page: Box<P>) {
        let chunk = self.chunk(number / CHUNK).get_or_insert_with(|| Box::new([const { None }; _]));
        chunk[(number % CHUNK) as usize] = Some(page);
        self.chunks.entry(number / CHUNK).or_default();
    }
}

/// The numbers of the pages that a range of bytes touches.
#[inline]
pub fn numbers(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// The numbers of all pages.
pub const ALL: Range<u64> = 0..u64::MAX / PAGE + 1;
