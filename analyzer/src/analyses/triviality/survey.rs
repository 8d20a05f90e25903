//! The first look at a batch's blocks: it sums their costs, notes their transfers, and lists those
//! that have something to check. It has no branch that depends on the block, so its look-ups overlap.

use rewake_formats::trace::SiteId;
use rustc_hash::FxHashSet;

use super::plan::{Outline, Plans};
use crate::events::Block;

/// The table of transfers that were seen lately has so many entries for each. Every thread has one.
const RECENT_PER_TRANSFER: usize = 2;
/// No site has this id.
const NOWHERE: SiteId = SiteId(u32::MAX);

/// A block that needs a second look.
#[derive(Clone, Copy, Default)]
pub struct Listed {
    pub index: u32,
    /// That of its plan.
    pub number: u32,
    /// Where its operands start.
    pub operands: u32,
}

/// What the blocks so far come to.
#[derive(Clone, Copy)]
pub struct Totals {
    blocks: usize,
    pub listed: usize,
    pub words: u32,
    pub cost: u64,
    pub has_entry: bool,
    pub last: SiteId,
}

impl Totals {
    /// Before a batch, which follows a site if it follows any.
    pub fn after(last: Option<SiteId>) -> Self {
        let last = last.unwrap_or(NOWHERE);
        Self { blocks: 0, listed: 0, words: 0, cost: 0, has_entry: false, last }
    }

    #[inline(always)]
    fn add(&mut self, outline: &Outline, is_wanted: bool, listed: &mut [Listed]) {
        listed[self.listed] =
            Listed { index: self.blocks as u32, number: outline.number, operands: self.words };
        self.listed += usize::from(outline.has_steps | is_wanted);
        self.blocks += 1;
        self.words += outline.words;
        self.cost += outline.cost;
        self.has_entry |= outline.is_entry;
        self.last = outline.last;
    }
}

pub struct Survey {
    /// The first so many as the totals say are the last batch's.
    pub listed: Vec<Listed>,
    /// Its length is a power of two.
    recent: Vec<(SiteId, SiteId)>,
    /// Each block's last site with every site that ran next.
    pub transfers: FxHashSet<(SiteId, SiteId)>,
}

impl Survey {
    pub fn new() -> Self {
        let recent = vec![(NOWHERE, NOWHERE); 1 << 8];
        Self { listed: Vec::new(), recent, transfers: FxHashSet::default() }
    }

    /// Lists the blocks that have steps, or all. The first and the last are always listed, since they
    /// may be parts of longer ones.
    pub fn take(
        &mut self,
        plans: &mut Plans,
        blocks: &[Block],
        lists_all: bool,
        mut totals: Totals,
    ) -> Totals {
        self.listed.resize(self.listed.len().max(blocks.len()), Listed::default());
        while let Some(&block) = blocks.get(totals.blocks) {
            let outline = plans.recall(block).copied().unwrap_or_else(|| plans.prepare(block));
            let transfer = (totals.last, block.first);
            if self.recent.len() < RECENT_PER_TRANSFER * self.transfers.len() {
                self.recent = vec![(NOWHERE, NOWHERE); 4 * self.recent.len()];
            }
            let slot = slot(transfer, &self.recent);
            self.recent[slot] = transfer;
            if totals.last != NOWHERE {
                self.transfers.insert(transfer);
            }
            let is_at_edge = totals.blocks == 0 || totals.blocks + 1 == blocks.len();
            totals.add(&outline, lists_all | is_at_edge, &mut self.listed);
            totals = self.take_known(plans, &blocks[..blocks.len() - 1], lists_all, totals);
        }
        totals
    }

    /// Goes on as long as each block and its transfer are at hand.
    #[inline(never)]
    fn take_known(
        &mut self,
        plans: &mut Plans,
        blocks: &[Block],
        lists_all: bool,
        mut totals: Totals,
    ) -> Totals {
        let recent = &self.recent[..];
        let listed = &mut self.listed[..];
        while let Some(&block) = blocks.get(totals.blocks)
            && let Some(outline) = plans.recall(block)
            && let transfer = (totals.last, block.first)
            && recent.get(slot(transfer, recent)) == Some(&transfer)
        {
            totals.add(outline, lists_all, listed);
        }
        totals
    }
}

#[inline(always)]
fn slot((last, first): (SiteId, SiteId), recent: &[(SiteId, SiteId)]) -> usize {
    (last.0.wrapping_mul(0x9e37_79b9) >> 12 ^ first.0) as usize & recent.len().wrapping_sub(1)
}
