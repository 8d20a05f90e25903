//! Finds what one probe read among the operands of a batch, without a look at each instruction.

use std::sync::Arc;

use rewake_formats::trace::SiteId;

use super::{Block, Program, Wants};

/// How many operands sites and blocks append. A copy shares its table.
#[derive(Clone)]
pub struct Operands<'a> {
    program: &'a Program,
    wants: &'a Wants,
    /// Whether it is for skimmed batches.
    is_skimmed: bool,
    /// By first site.
    chains: Arc<[Chain]>,
}

/// A block that runs as far as it can, as nearly all do. The default stands for one that is too long.
#[derive(Clone, Copy, Default)]
struct Chain {
    length: u16,
    words: u16,
}

impl<'a> Operands<'a> {
    /// `wants` must be what all analyses together asked for.
    pub fn new(program: &'a Program, wants: &'a Wants, is_skimmed: bool) -> Self {
        let chains = program.fold_chains(|site, rest: Option<Chain>| {
            let own = wants.probe_in(site, is_skimmed).words() as u16;
            let Some(rest) = rest else { return Chain { length: 1, words: own } };
            let longer = rest.length.checked_add(1).filter(|_| rest.length > 0);
            let chain = longer.zip(rest.words.checked_add(own));
            chain.map(|(length, words)| Chain { length, words }).unwrap_or_default()
        });
        Self { program, wants, is_skimmed, chains: chains.into() }
    }

    /// How many words one execution of a block appends.
    #[inline]
    pub fn of_block(&self, block: Block) -> usize {
        match self.chains[block.first.index()] {
            Chain { length, words } if u32::from(length) == block.length => words.into(),
            _ => self.of_part(block),
        }
    }

    #[cold]
    fn of_part(&self, block: Block) -> usize {
        self.program
            .sites(block)
            .map(|site| self.wants.probe_in(site, self.is_skimmed).words())
            .sum()
    }

    /// The lowest word of a vector register that was asked for, from words that start with a site's.
    #[inline]
    pub fn vector(&self, site: SiteId, register: usize, words: &[u64]) -> u64 {
        words[self.wants.probe_in(site, self.is_skimmed).vector_offset(register)]
    }
}
