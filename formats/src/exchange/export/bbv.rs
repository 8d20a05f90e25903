//! Writes SimPoint's basic-block vectors: for each interval, how many instructions each block retired.

use std::{
    io::{self, Write},
    num::NonZeroU64,
};

use rustc_hash::FxHashMap;

use super::{Executed, Exporter};
use crate::trace::{Flow, SpaceId, ThreadId, ThreadStart};

/// The exporter for `simpoint -loadFVFile`.
pub struct Bbv<'a, W> {
    out: W,
    interval: NonZeroU64,
    space: SpaceId,
    /// Each block's index, by where it starts. Its number in the file is one more.
    blocks: FxHashMap<(SpaceId, u64), usize>,
    /// By block, for the current interval.
    counts: Vec<u64>,
    used: Vec<usize>,
    total: u64,
    /// The last instruction and its block.
    last: Option<(Executed<'a>, usize)>,
    lines: u64,
}

impl<W: Write> Bbv<'_, W> {
    /// An exporter with a line for every `interval` instructions of a thread, and one for the rest.
    pub fn new(out: W, interval: NonZeroU64) -> Self {
        Self {
            out,
            interval,
            space: SpaceId::default(),
            blocks: FxHashMap::default(),
            counts: Vec::new(),
            used: Vec::new(),
            total: 0,
            last: None,
            lines: 0,
        }
    }

    fn end_interval(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.total) == 0 {
            return Ok(());
        }
        self.lines += 1;
        self.used.sort_unstable();
        for (index, block) in self.used.drain(..).enumerate() {
            let lead = if index == 0 { 'T' } else { ' ' };
            write!(self.out, "{lead}:{}:{}", block + 1, std::mem::take(&mut self.counts[block]))?;
        }
        writeln!(self.out)
    }
}

impl<'a, W: Write> Exporter<'a> for Bbv<'a, W> {
    fn thread(&mut self, _: ThreadId, start: &ThreadStart) -> io::Result<()> {
        self.space = start.space;
        self.last = None;
        Ok(())
    }

    fn window(&mut self, _: u64) -> io::Result<()> {
        self.last = None;
        Ok(())
    }

    fn instruction(&mut self, next: Executed<'a>) -> io::Result<()> {
        if !next.retires {
            return Ok(());
        }
        let goes_on = |last: Executed| {
            matches!(last.flow(), Flow::Next | Flow::Unknown)
                && last.facts.is_followed(last.ip, next.ip)
        };
        let block = match self.last {
            Some((last, block)) if goes_on(last) => block,
            _ => *self.blocks.entry((self.space, next.ip)).or_insert_with(|| {
                self.counts.push(0);
                self.counts.len() - 1
            }),
        };
        self.last = Some((next, block));
        if self.counts[block] == 0 {
            self.used.push(block);
        }
        self.counts[block] += 1;
        self.total += 1;
        if self.total == self.interval.get() { self.end_interval() } else { Ok(()) }
    }

    fn end_thread(&mut self) -> io::Result<()> {
        self.end_interval()
    }

    fn finish(&mut self) -> io::Result<Vec<String>> {
        let advice = "there is only one vector; pass a smaller --interval";
        Ok(Vec::from_iter((self.lines == 1).then(|| advice.into())))
    }
}
