//! Keeps some freed large blocks for the next that are asked for.
//!
//! The C library maps each anew, and an analysis would spend a tenth of its time on their page faults.

use std::{
    alloc::Layout,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The sizes of the blocks that it takes.
pub const LEAST: usize = 256 << 10;
const MOST: usize = 16 << 20;
/// So many sizes lie between two powers of two.
const STEPS: usize = 4;
const PLACES: usize = 256;
/// No common type needs more.
const ALIGNMENT: usize = 16;

/// Not parking_lot's, which allocates when a thread has to wait.
static SPARE: Mutex<Spare> = Mutex::new(Spare::new());

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub address: usize,
    pub layout: Layout,
}

pub struct Spare {
    /// The first `count` are in use, oldest first.
    blocks: [Block; PLACES],
    count: usize,
    bytes: usize,
    /// The most bytes that it keeps.
    pub room: usize,
}

pub fn lock() -> MutexGuard<'static, Spare> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The layout in which a block is allocated, if it is one that may be kept.
#[inline]
pub fn rounded(layout: Layout) -> Option<Layout> {
    let size = Some(layout.size()).filter(|size| (LEAST..=MOST).contains(size))?;
    let size = size.next_multiple_of((1 << size.ilog2()) / STEPS);
    Layout::from_size_align(size, ALIGNMENT).ok().filter(|_| layout.align() <= ALIGNMENT)
}

impl Spare {
    const fn new() -> Self {
        let none = Block { address: 0, layout: Layout::new::<()>() };
        Self { blocks: [none; _], count: 0, bytes: 0, room: 0 }
    }

    /// The latest with a layout, which is the likeliest to be in the cache.
    pub fn take(&mut self, layout: Layout) -> Option<Block> {
        let index = self.blocks[..self.count].iter().rposition(|block| block.layout == layout)?;
        Some(self.remove(index))
    }

    /// Keeps a block, or else returns one that must be freed first: an older one, or the same.
    pub fn put(&mut self, block: Block) -> Result<(), Block> {
        if self.count == PLACES || self.bytes + block.layout.size() > self.room {
            let is_too_large = block.layout.size() > self.room;
            return Err(if is_too_large { block } else { self.remove(0) });
        }
        self.blocks[self.count] = block;
        self.count += 1;
        self.bytes += block.layout.size();
        Ok(())
    }

    fn remove(&mut self, index: usize) -> Block {
        let block = self.blocks[index];
        self.blocks.copy_within(index + 1..self.count, index);
        self.count -= 1;
        self.bytes -= block.layout.size();
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_rounded_up_by_less_than_a_quarter() {
        for size in (LEAST..=MOST).step_by(4099) {
            let found = rounded(Layout::from_size_align(size, 8).unwrap()).unwrap();
            assert!((size..size + size / STEPS).contains(&found.size()), "{size}");
            assert_eq!(rounded(found), Some(found));
        }
        assert_eq!(rounded(Layout::from_size_align(LEAST, 64).unwrap()), None);
    }

    #[test]
    fn the_oldest_blocks_make_room() {
        let block = |address, size| Block { address, layout: Layout::array::<u8>(size).unwrap() };
        let mut spare = Spare { room: 10, ..Spare::new() };
        assert_eq!(spare.put(block(1, 11)), Err(block(1, 11)));
        (2..5).for_each(|address| spare.put(block(address, 3)).unwrap());
        assert_eq!(spare.put(block(5, 4)), Err(block(2, 3)));
        assert_eq!(spare.put(block(5, 4)), Ok(()));
        assert_eq!(spare.take(block(0, 3).layout), Some(block(4, 3)));
        assert_eq!(spare.take(block(0, 5).layout), None);
    }
}
