//! The live blocks of one address space, and the search for the one that holds an address.

use std::{collections::BTreeMap, ops::Range};

use crate::events::{Life, ObjectKey, ObjectKind};

/// Entries in the table that finds a block by the low bits of an address.
const NEARBY: usize = 1 << 14;
const NEARBY_GRAIN: u32 = 5;

#[derive(Clone, Copy, Default)]
pub struct LiveBlock {
    pub start: u64,
    /// 0 in a slot that holds no block.
    pub size: u64,
    pub object: ObjectKey,
    pub kind: ObjectKind,
    /// Whether parts of it outlive the rest, as those of a mapping do.
    pub is_divisible: bool,
    /// As in [`Life`].
    pub filled: bool,
    pub copied: u64,
}

impl LiveBlock {
    fn end(&self) -> u64 {
        self.start + self.size
    }

    fn life(self, born: bool, has_past: bool) -> Life {
        let Self { start, size, object, kind, filled, copied, .. } = self;
        Life { access: 0, born, has_past, filled, copied, start, size, object, kind }
    }
}

/// Blocks stay in their slots, and a slot is checked when it is used. So any guess at a slot is safe,
/// and no cache of guesses needs to hear of a change.
#[derive(Clone, Default)]
pub struct Blocks {
    slots: Vec<LiveBlock>,
    free_slots: Vec<u32>,
    by_start: BTreeMap<u64, u32>,
    /// Guesses by address; empty until the first search.
    nearby: Vec<u32>,
    /// The last range that was found to hold no block.
    hole: Range<u64>,
    /// The births and deaths that nobody has been told of.
    pub news: Vec<Life>,
}

impl Blocks {
    /// The same blocks in a forked child.
    pub fn copy(&self) -> Self {
        let news = self.all().map(|block| block.life(true, true)).collect();
        Self { news, ..self.clone() }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> u64 {
        (self.by_start.len() * 2 * size_of::<LiveBlock>()) as u64
    }

    pub fn all(&self) -> impl Iterator<Item = LiveBlock> {
        self.by_start.values().map(|&slot| self.slots[slot as usize])
    }

    pub fn starting_at(&self, start: u64) -> Option<LiveBlock> {
        Some(self.slots[*self.by_start.get(&start)? as usize])
    }

    /// The block that holds an address. `guess` is the slot to try first, and learns the right one.
    #[inline(always)]
    pub fn find(&mut self, address: u64, guess: &mut u32) -> Option<&LiveBlock> {
        if !self.holds(*guess, address) {
            *guess = self.search(address)?;
        }
        self.slots.get(*guess as usize)
    }

    /// Gives an address's object and offset, if a guess at its slot is right.
    #[inline(always)]
    pub fn guesser(&self) -> impl Fn(u64, u32) -> Option<(ObjectKey, u64)> {
        let slots = &self.slots[..];
        move |address, guess| {
            let block = slots.get(guess as usize)?;
            let offset = address.wrapping_sub(block.start);
            (offset < block.size).then_some((block.object, offset))
        }
    }

    /// Adds a block in place of whatever it overlaps.
    pub fn add(&mut self, mut block: LiveBlock, has_past: bool) {
        block.size = block.size.min(u64::MAX - block.start);
        if block.size > 0 && block.object != ObjectKey::NONE {
            self.clear(block.start..block.end(), |_| true);
            self.insert(block, has_past);
        }
    }

    /// Ends the block that starts at an address.
    pub fn remove(&mut self, start: u64) -> Option<LiveBlock> {
        let slot = self.by_start.remove(&start)?;
        let block = std::mem::take(&mut self.slots[slot as usize]);
        self.free_slots.push(slot);
        self.news.push(block.life(false, false));
        Some(block)
    }

    /// Ends the block that holds an address, if it is `chosen`, though its memory stays in use.
    pub fn hand_over(&mut self, address: u64, chosen: impl FnOnce(&LiveBlock) -> bool) {
        let below = self.by_start.range(..=address).next_back();
        let Some(block) = below.map(|(_, &slot)| self.slots[slot as usize]) else { return };
        if address < block.end() && chosen(&block) {
            self.remove(block.start);
            self.news.pop();
            self.news.push(block.life(false, true));
        }
    }

    /// Takes a range away from the blocks that are `chosen`.
    pub fn clear(&mut self, range: Range<u64>, chosen: impl Fn(&LiveBlock) -> bool) {
        let mut below = range.end;
        while !range.is_empty()
            && let Some((_, &slot)) = self.by_start.range(..below).next_back()
            && let block = self.slots[slot as usize]
            && block.end() > range.start
        {
            below = block.start;
            if !chosen(&block) {
                continue;
            }
            self.remove(block.start);
            for Range { start, end } in [block.start..range.start, range.end..block.end()] {
                if block.is_divisible && start < end {
                    self.insert(LiveBlock { start, size: end - start, ..block }, true);
                }
            }
        }
    }

    fn insert(&mut self, block: LiveBlock, has_past: bool) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(block);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = block;
        self.by_start.insert(block.start, slot);
        if let Some(guess) = self.nearby.get_mut(nearby_index(block.start)) {
            *guess = slot;
        }
        self.hole = 0..0;
        self.news.push(block.life(true, has_past));
    }

    #[inline(always)]
    fn holds(&self, slot: u32, address: u64) -> bool {
        self.slots.get(slot as usize).is_some_and(|b| address.wrapping_sub(b.start) < b.size)
    }

    #[inline(never)]
    fn search(&mut self, address: u64) -> Option<u32> {
        if self.hole.contains(&address) {
            return None;
        }
        self.nearby.resize(NEARBY, 0);
        let index = nearby_index(address);
        if !self.holds(self.nearby[index], address) {
            let below = self.by_start.range(..=address).next_back().map(|(_, &slot)| slot);
            let Some(slot) = below.filter(|&slot| self.holds(slot, address)) else {
                let start = below.map_or(0, |slot| self.slots[slot as usize].end());
                let above = self.by_start.range(address..).next();
                self.hole = start..above.map_or(u64::MAX, |(&start, _)| start);
                return None;
            };
            self.nearby[index] = slot;
        }
        Some(self.nearby[index])
    }
}

fn nearby_index(address: u64) -> usize {
    (address >> NEARBY_GRAIN) as usize % NEARBY
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference is the owner of each byte, kept from the births and deaths alone.
    #[test]
    fn any_guess_finds_the_block_that_the_news_tell_of() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut blocks = Blocks::default();
        let mut owners = [None; 300];
        for object in (1..3000).map(ObjectKey) {
            let start = random.u64(..256);
            let size = random.u64(..40);
            let range = start as usize..(start + size) as usize;
            let block =
                LiveBlock { start, size, object, is_divisible: random.bool(), ..<_>::default() };
            let action = random.u8(..3);
            match action {
                0 => blocks.add(block, false),
                1 => blocks.clear(start..start + size, |_| true),
                _ => _ = blocks.remove(start),
            }
            for life in blocks.news.drain(..) {
                for owner in &mut owners[life.start as usize..][..life.size as usize] {
                    let this = Some((life.object, life.start));
                    assert_eq!(*owner, this.filter(|_| !life.born));
                    *owner = this.filter(|_| life.born);
                }
            }
            let expected = (action == 0).then_some((object, start));
            assert!(action == 2 || owners[range].iter().all(|&owner| owner == expected));
            for _ in 0..20 {
                let address = random.usize(..owners.len());
                let found = blocks.find(address as u64, &mut random.u32(..40));
                assert_eq!(found.map(|block| (block.object, block.start)), owners[address]);
            }
        }
    }
}
