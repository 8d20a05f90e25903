//! The slots of a stack whose lines were invalidated.

use std::collections::BinaryHeap;

use super::lines;
use crate::maps::{Allowance, Array};

/// A set of slots that gives up its greatest.
#[derive(Clone)]
pub struct Holes {
    /// A bit for each slot.
    words: Array<u64>,
    /// The indices of the words that are not zero.
    occupied: BinaryHeap<u32>,
}

impl Holes {
    pub fn new(allowance: &Allowance) -> Self {
        Self { words: Array::new(allowance), occupied: BinaryHeap::new() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.occupied.is_empty()
    }

    #[inline(always)]
    pub fn add(&mut self, slot: u64) {
        let word = lines::entry(&mut self.words, (slot / 64) as usize);
        if *word == 0 {
            self.occupied.push((slot / 64) as u32);
        }
        *word |= 1 << (slot % 64);
    }

    /// Takes out the greatest, if it is at least `least`.
    #[inline(always)]
    pub fn take_topmost(&mut self, least: u64) -> Option<u64> {
        let index = *self.occupied.peek()?;
        let word = &mut self.words[index as usize];
        let slot = u64::from(index) * 64 + u64::from(word.ilog2());
        if slot < least {
            return None;
        }
        *word ^= 1 << (slot % 64);
        if *word == 0 {
            self.occupied.pop();
        }
        Some(slot)
    }

    pub fn renumber(&mut self, new_slot: impl Fn(u64) -> u64) {
        let mut renumbered = Self::new(self.words.allowance());
        while let Some(slot) = self.take_topmost(0) {
            renumbered.add(new_slot(slot));
        }
        *self = renumbered;
    }
}
