//! The shape of a unit.
//!
//! A block that only one jump leads to goes on with all that is known at that jump: flags and
//! checked addresses. Any other is a *head*, which knows nothing. So a unit is a few trees.

use super::BasicBlock;

/// The budget is checked for about so many instructions at once. More would keep a short loop from
/// running between records that are close together.
const PREPAID: u32 = 32;

pub struct Paths<'a> {
    pub blocks: &'a [BasicBlock],
    /// By block: how many ways lead to it.
    ways: Vec<usize>,
}

impl<'a> Paths<'a> {
    pub fn new(blocks: &'a [BasicBlock]) -> Self {
        let mut paths = Self { blocks, ways: vec![0; blocks.len()] };
        paths.ways[0] = 2;
        for target in blocks.iter().flat_map(BasicBlock::targets) {
            if let Some(index) = paths.find(target) {
                paths.ways[index] += 1;
            }
        }
        paths
    }

    /// The index of the block at an address.
    pub fn find(&self, ip: u64) -> Option<usize> {
        self.blocks.iter().position(|block| block.ip() == ip)
    }

    pub fn is_head(&self, index: usize) -> bool {
        self.ways[index] > 1
    }

    /// How many instructions to check the budget for at the start of a block.
    pub fn prepaid(&self, index: usize) -> u32 {
        self.longest(index).min(PREPAID).max(self.blocks[index].steps.len() as u32)
    }

    /// The blocks of its tree that a block leads to.
    pub fn branches(&self, index: usize) -> impl Iterator<Item = usize> {
        let inside = self.blocks[index].targets().filter_map(|target| self.find(target));
        inside.filter(|&next| !self.is_head(next))
    }

    /// The most instructions from the start of a block to the end of its tree.
    fn longest(&self, index: usize) -> u32 {
        let later = self.branches(index).map(|next| self.longest(next));
        self.blocks[index].steps.len() as u32 + later.max().unwrap_or(0)
    }
}
