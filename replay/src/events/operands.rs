//! Finds what one probe read among the operands of a batch, without a look at each instruction.

use std::cell::Cell;

use rewake_formats::trace::SiteId;

use super::{Block, Program, Wants};

/// How many operands sites and blocks append.
#[derive(Clone)]
pub struct Operands<'a> {
    program: &'a Program,
    wants: &'a Wants,
    /// Whether it is for skimmed batches.
    is_skimmed: bool,
    /// By site: the length of the last block that started there, and its words.
    blocks: Vec<Cell<(u32, u32)>>,
}

impl<'a> Operands<'a> {
    /// `wants` must be what all analyses together asked for.
    pub fn new(program: &'a Program, wants: &'a Wants) -> Self {
        let blocks = vec![Cell::default(); program.site_count()];
        Self { program, wants, is_skimmed: false, blocks }
    }

    /// The same for skimmed batches.
    pub fn skimmed(program: &'a Program, wants: &'a Wants) -> Self {
        Self { is_skimmed: true, ..Self::new(program, wants) }
    }

    /// How many words one execution of a site appends.
    #[inline]
    pub fn of_site(&self, site: SiteId) -> usize {
        self.wants.probe_in(site, self.is_skimmed).words()
    }

    /// How many words one execution of a block appends.
    #[inline]
    pub fn of_block(&self, block: Block) -> usize {
        let known = &self.blocks[block.first.index()];
        if known.get().0 != block.length {
            let words = self.program.sites(block).map(|site| self.of_site(site) as u32).sum();
            known.set((block.length, words));
        }
        known.get().1 as usize
    }

    /// The lowest word of a vector register that was asked for, from words that start with a site's.
    #[inline]
    pub fn vector(&self, site: SiteId, register: usize, words: &[u64]) -> u64 {
        words[self.wants.probe_in(site, self.is_skimmed).vector_offset(register)]
    }
}
