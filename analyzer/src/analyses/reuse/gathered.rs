//! References that wait to be taken through the stacks together.

use std::ops::Range;

use rewake_formats::trace::AccessKind;

use super::{
    lines::{PAGE, View},
    tallies::SiteTallies,
};
use crate::{events::Batch, host};

pub const GATHERED: usize = 256;

/// Who makes references: the seat of a thread's cache, and the index of its region.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Maker {
    pub seat: u32,
    pub region: u32,
}

/// The first `count` references, in columns.
pub struct Gathered {
    pub lines: [u32; GATHERED],
    /// Among the tallies of sites.
    pub rows: [u32; GATHERED],
    pub kinds: [AccessKind; GATHERED],
    pub count: usize,
    /// That of the latest references, and the first of them.
    pub maker: Maker,
    start: usize,
    /// Those of the earlier ones.
    pub turns: Vec<(Maker, Range<usize>)>,
}

impl Gathered {
    pub fn new() -> Self {
        Self {
            lines: [0; _],
            rows: [0; _],
            kinds: [AccessKind::Load; _],
            count: 0,
            maker: Maker::default(),
            start: 0,
            turns: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn turn_to(&mut self, maker: Maker) {
        if maker != self.maker {
            self.end_turn();
            self.maker = maker;
        }
    }

    /// Puts the latest references among the turns.
    #[inline(always)]
    pub fn end_turn(&mut self) {
        if self.start < self.count {
            self.turns.push((self.maker, self.start..self.count));
            self.start = self.count;
        }
    }

    /// Adds a reference, for which there must be room.
    #[inline(always)]
    pub fn push(&mut self, line: u32, row: u32, kind: AccessKind) {
        self.set(self.count, line, row, kind);
        self.count += 1;
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.start = 0;
        self.turns.clear();
    }

    #[inline(always)]
    fn set(&mut self, index: usize, line: u32, row: u32, kind: AccessKind) {
        self.lines[index] = line;
        self.rows[index] = row;
        self.kinds[index] = kind;
    }
}

host::tuned! {
    /// Gathers accesses, as long as each is to one line or two, all is at hand, and a place stays
    /// free. Says how many it took.
    pub fn gather(
        gathered: &mut Gathered,
        view: &View,
        line_bits: u32,
        sites: &SiteTallies,
        batch: &Batch,
        range: Range<usize>,
    ) -> usize {
        let line_size = 1_u64 << line_bits;
        let mut count = gathered.count;
        let mut done = 0;
        for (object, access) in batch.objects(range.clone()).zip(&batch.accesses[range]) {
            if count >= GATHERED - 2 {
                break;
            }
            let Some(row) = sites.recall(access.site, object) else { break };
            let Some(line) = view.recall(access.address >> line_bits) else { break };
            gathered.set(count, line, row, access.kind);
            let end = (access.address & (line_size - 1)) + u64::from(access.size);
            if end > line_size {
                if end - line_size > line_size || line as usize % PAGE == PAGE - 1 {
                    break;
                }
                count += 1;
                gathered.set(count, line + 1, row, access.kind);
            }
            count += 1;
            done += 1;
        }
        gathered.count = count;
        done
    }
}
