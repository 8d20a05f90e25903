//! Static facts about sites, and the blocks that they form.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use rewake_formats::trace::{Site, SiteId};
use rustc_hash::FxHashMap;

use super::Block;

/// Every site of a trace, decoded. It follows from the trace's code alone, so a block has the same
/// name, its first site, in every thread and process that analyzes the trace.
pub struct Program {
    instructions: Vec<Instruction>,
    next: Vec<Option<SiteId>>,
    /// By site: how many of the sites that continue its block have the next ids, as far as that fits.
    straight: Vec<u8>,
}

impl Program {
    /// Decodes the sites of [`Code::sites`](rewake_formats::trace::Code::sites).
    pub fn new(sites: &[Site]) -> Self {
        let decode = |site: &Site| {
            Decoder::with_ip(64, site.bytes(), site.address, DecoderOptions::NONE).decode()
        };
        let instructions: Vec<_> = sites.iter().map(decode).collect();
        let place = |site: &Site| (site.module, site.address);
        let earliest: FxHashMap<_, _> = sites.iter().map(place).zip(0..sites.len()).rev().collect();
        let next = |(index, site): (usize, &Site)| {
            if instructions[index].flow_control() != FlowControl::Next {
                return None;
            }
            let after = (site.module, site.address.checked_add(site.bytes().len() as u64)?);
            // Where code was replaced, the neighbour in the table is of the same version.
            let neighbour = sites.get(index + 1).is_some_and(|next| place(next) == after);
            Some(SiteId(if neighbour { index + 1 } else { *earliest.get(&after)? } as u32))
        };
        let next = Vec::from_iter(sites.iter().enumerate().map(next));
        let mut straight = vec![0u8; sites.len()];
        for index in (1..sites.len()).rev() {
            if next[index - 1] == Some(SiteId(index as u32)) {
                straight[index - 1] = straight[index].saturating_add(1);
            }
        }
        Self { instructions, next, straight }
    }

    /// How many sites there are.
    pub fn site_count(&self) -> usize {
        self.instructions.len()
    }

    /// Every site with its instruction.
    pub fn instructions(&self) -> impl Iterator<Item = (SiteId, &Instruction)> {
        (0..).map(SiteId).zip(&self.instructions)
    }

    /// A site's instruction, at its address in its module.
    #[inline]
    pub fn instruction(&self, site: SiteId) -> &Instruction {
        &self.instructions[site.index()]
    }

    /// The site that continues a block; none after a control transfer or a system call. If a thread
    /// goes on to any other site, a new [`Block`] starts there.
    #[inline]
    pub fn next(&self, site: SiteId) -> Option<SiteId> {
        self.next[site.index()]
    }

    /// A value for each site, which `fold` makes from that of the [`next`](Self::next).
    pub fn fold_chains<T: Copy>(&self, fold: impl Fn(SiteId, Option<T>) -> T) -> Vec<T> {
        let mut values = vec![None; self.site_count()];
        let mut chain = Vec::new();
        for (first, _) in self.instructions() {
            let sites = std::iter::successors(Some(first), |&site| self.next(site));
            chain.extend(sites.take_while(|site| values[site.index()].is_none()));
            while let Some(site) = chain.pop() {
                let rest = self.next(site).and_then(|next| values[next.index()]);
                values[site.index()] = Some(fold(site, rest));
            }
        }
        values.into_iter().flatten().collect()
    }

    /// The last of a block's [`sites`](Self::sites).
    #[inline]
    pub fn last(&self, block: Block) -> SiteId {
        match block.length.saturating_sub(1) {
            steps if steps <= self.straight[block.first.index()].into() => {
                SiteId(block.first.0 + steps)
            }
            _ => self.sites(block).last().unwrap_or(block.first),
        }
    }

    /// The sites that retired in one execution of a block.
    pub fn sites(&self, block: Block) -> impl Iterator<Item = SiteId> {
        std::iter::successors(Some(block.first), |&site| self.next(site))
            .take(block.length as usize)
    }
}
