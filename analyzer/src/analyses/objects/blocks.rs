//! The live blocks of an address space.
//!
//! Intervals are applied in the order in which they end. A block that one thread hands to another
//! through an atomic or a system call is then born before that one uses it, and dies after.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use crate::events::{Life, ObjectKey, ObjectKind};

/// Its fields are those of its [`Life`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Block {
    pub start: u64,
    /// 0 in a slot that holds no block.
    pub size: u64,
    pub copied: u64,
    /// Counts the space's births from 1.
    pub number: u64,
    pub object: ObjectKey,
    pub is_heap: bool,
    pub is_stack: bool,
    pub has_past: bool,
}

impl Block {
    #[inline]
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.size
    }
}

#[derive(Clone, Default)]
pub struct Blocks {
    pub slots: Vec<Block>,
    free_slots: Vec<usize>,
    /// The slot of each live block.
    by_start: BTreeMap<u64, usize>,
    pub births: u64,
}

impl Blocks {
    /// Applies a birth or a death, and hands over each block that ends by it, with its slot.
    pub fn apply(&mut self, life: &Life, mut ended: impl FnMut(usize, Block)) {
        let range = life.start..life.start + life.size;
        if !life.born {
            let Some(&slot) = self.by_start.get(&life.start) else { return };
            let block = &mut self.slots[slot];
            if block.object == life.object && block.size == life.size {
                block.has_past |= life.has_past;
                ended(slot, self.remove(slot));
            }
            return;
        }
        for slot in Vec::from_iter(self.overlapping(range)) {
            ended(slot, self.remove(slot));
        }
        self.births += 1;
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Block::default());
            self.slots.len() - 1
        });
        self.slots[slot] = Block {
            start: life.start,
            size: life.size,
            copied: life.copied,
            number: self.births,
            object: life.object,
            is_heap: life.kind == ObjectKind::Heap,
            is_stack: life.kind == ObjectKind::Stack,
            has_past: life.has_past,
        };
        self.by_start.insert(life.start, slot);
    }

    /// The slots of the blocks that have bytes in a range.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = usize> {
        let below = self.by_start.range(..range.end).rev().map(|(_, &slot)| slot);
        below.take_while(move |&slot| self.slots[slot].range().end > range.start)
    }

    #[inline]
    pub fn holds(&self, slot: usize, address: u64) -> bool {
        self.slots.get(slot).is_some_and(|block| address.wrapping_sub(block.start) < block.size)
    }

    pub fn find(&self, address: u64) -> Option<usize> {
        let (_, &slot) = self.by_start.range(..=address).next_back()?;
        self.holds(slot, address).then_some(slot)
    }

    fn remove(&mut self, slot: usize) -> Block {
        let block = std::mem::take(&mut self.slots[slot]);
        self.by_start.remove(&block.start);
        self.free_slots.push(slot);
        block
    }
}
