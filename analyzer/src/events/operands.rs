//! Finds what one probe read among the operands of a batch, without a look at each instruction.

use std::cmp::Reverse;

use rewake_formats::trace::SiteId;

use super::{Block, Program, Wants};

/// How many operands sites and blocks append.
pub struct Operands<'a> {
    program: &'a Program,
    wants: &'a Wants,
    /// By site: the instructions from there to the end of its chain, and their words.
    chains: Vec<(u32, u32)>,
}

impl<'a> Operands<'a> {
    /// `wants` must be what all analyses together asked for.
    pub fn new(program: &'a Program, wants: &'a Wants) -> Self {
        let mut chains = vec![(0, 0); program.site_count()];
        let mut sites: Vec<_> = program.instructions().map(|(site, i)| (i.ip(), site)).collect();
        sites.sort_unstable_by_key(|&(address, _)| Reverse(address));
        for (_, site) in sites {
            let (length, words) = program.next(site).map_or((0, 0u32), |next| chains[next.index()]);
            chains[site.index()] = (length + 1, words + wants.probe(site).words() as u32);
        }
        Self { program, wants, chains }
    }

    /// How many words one execution of a site appends.
    #[inline]
    pub fn of_site(&self, site: SiteId) -> usize {
        self.wants.probe(site).words()
    }

    /// How many words one execution of a block appends.
    #[inline]
    pub fn of_block(&self, block: Block) -> usize {
        match self.chains[block.first.index()] {
            (length, words) if length == block.length => words as usize,
            _ => self.program.sites(block).map(|site| self.of_site(site)).sum(),
        }
    }

    /// A general register, from words that start with a site's. It is 0 if nobody asked for it there.
    #[inline]
    pub fn general(&self, site: SiteId, register: usize, words: &[u64]) -> u64 {
        let probe = self.wants.probe(site);
        if probe.general >> register & 1 == 0 { 0 } else { words[probe.general_offset(register)] }
    }
}
