//! Finds the few blocks of a batch that have scouted probes, and their operands.

use std::{ops::Range, sync::Arc};

use super::{Batch, Block, Operands, Program, Wants};

/// So many blocks are picked from at once.
const CHUNK: usize = u64::BITS as usize;

/// A block that has a [scouted probe](Wants::add_scouted_probe), or that stops short of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probed {
    /// Its index in [`Batch::blocks`].
    pub block: u32,
    /// Its part of [`Batch::operands`].
    pub operands: Range<u32>,
}

/// Fills [`Batch::probed`].
#[derive(Clone)]
pub struct ProbeFinder<'a> {
    /// By site: whether a block that starts there can reach a scouted probe.
    reaches_probe: Arc<[bool]>,
    whole: Operands<'a>,
    skimmed: Operands<'a>,
}

impl<'a> ProbeFinder<'a> {
    /// `wants` must be what all analyses together asked for. None if they have no scouted probe.
    pub fn new(program: &'a Program, wants: &'a Wants) -> Option<Self> {
        let reaches = program.fold_chains(|site, later: Option<bool>| {
            later == Some(true) || wants.probe_in(site, true).words() > 0
        });
        reaches.contains(&true).then(|| Self {
            reaches_probe: reaches.into(),
            whole: Operands::new(program, wants, false),
            skimmed: Operands::new(program, wants, true),
        })
    }

    /// Fills the column of a batch.
    pub fn find(&self, batch: &mut Batch) {
        let Batch { blocks, operands, probed, is_skimmed, .. } = batch;
        let sizes = if *is_skimmed { &self.skimmed } else { &self.whole };
        // The blocks before `counted` have so many operands.
        let mut counted = 0;
        let mut words = 0;
        for (start, chunk) in (0..).step_by(CHUNK).zip(blocks.chunks(CHUNK)) {
            if words == operands.len() {
                break;
            }
            let mut found = self.pick(chunk);
            while found != 0 {
                let index = start + found.trailing_zeros() as usize;
                found &= found - 1;
                // In a skim, no other block has any.
                if !*is_skimmed {
                    let passed = blocks[counted..index].iter();
                    words += passed.map(|&block| sizes.of_block(block)).sum::<usize>();
                }
                let end = words + sizes.of_block(blocks[index]);
                probed.push(Probed { block: index as u32, operands: words as u32..end as u32 });
                counted = index + 1;
                words = end;
            }
        }
    }

    /// A bit for each block, so that no branch depends on one.
    #[inline(always)]
    fn pick(&self, chunk: &[Block]) -> u64 {
        let reaches = |block: &Block| u64::from(self.reaches_probe[block.first.index()]);
        chunk.iter().rev().fold(0, |found, block| 2 * found + reaches(block))
    }
}
