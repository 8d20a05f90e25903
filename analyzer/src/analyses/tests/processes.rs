//! Random runs of processes that share a file, and a plain model of who maps which of its pages.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use rewake_formats::{tables::Table, trace::Mapping};

use super::{
    script::{Item, Script},
    shards::assert_shards_equal_whole,
    streams::{self, Happening, PAGE},
};
use crate::{Interleave, Options, events::Event};

/// An address space, or [`FILE`], and a line's number in it.
pub type Line = (u32, u64);

const FILE: u32 = u32::MAX;

/// As [`streams::random`], but in three processes that map one file, each from another offset.
pub fn random(seed: u64, threads: usize, length: usize, pages: u64) -> Script {
    let rng = &mut Rng::with_seed(seed);
    let file = |start, end, offset| Mapping {
        start,
        end,
        shared: true,
        device: 1,
        inode: 7,
        offset,
        ..Mapping::default()
    };
    let mut script = streams::random(seed, threads, length, pages);
    for (id, thread) in (0..).zip(&mut script.threads) {
        thread.space = id % 3;
        for item in thread.segments.iter_mut().flat_map(|part| &mut part.items) {
            if let Item::Event(Event::Map(mapping)) = item
                && rng.u8(..4) > 0
            {
                **mapping = file(mapping.start, mapping.end, mapping.start + rng.u64(..2) * PAGE);
            }
        }
        let whole = file(255 * PAGE, 270 * PAGE, u64::from(255 + id % 3 / 2) * PAGE);
        let first = &mut thread.segments[0];
        let items = [Item::Event(Event::Map(whole.into())), Item::Event(Event::Stamp(first.time))];
        first.items.splice(..0, items);
    }
    script
}

/// The file's page for each space's page that maps one.
#[derive(Default)]
pub struct Files(HashMap<Line, u64>);

impl Files {
    /// The line that all processes know a line as.
    pub fn home(&self, (space, line): Line, line_size: u64) -> Line {
        let address = line * line_size;
        match self.0.get(&(space, address / PAGE)) {
            Some(page) => (FILE, (page * PAGE + address % PAGE) / line_size),
            None => (space, line),
        }
    }

    /// Follows what is no access, and tells which lines it takes away.
    pub fn follow<'h>(
        &mut self,
        space: u32,
        happening: &'h Happening,
        line_size: u64,
    ) -> impl Fn(&Line) -> bool + use<'h> {
        let mut gone = HashSet::<u64>::from_iter(self.0.values().copied());
        self.0.retain(|page, _| page.0 != space || !happening.forgets(page.1, PAGE));
        if let Happening::Event(Event::Map(mapping)) = happening
            && mapping.inode != 0
        {
            let pages = (mapping.start / PAGE..mapping.end / PAGE).map(|page| (space, page));
            self.0.extend(pages.zip(mapping.offset / PAGE..));
        }
        self.0.values().for_each(|page| _ = gone.remove(page));
        move |line| match line.0 {
            FILE => gone.contains(&(line.1 * line_size / PAGE)),
            other => other == space && happening.forgets(line.1, line_size),
        }
    }
}

/// Asserts that in both orders two tables are those of one slice, with any cuts, memory and shards.
pub fn assert_cuts_change_nothing<A, B>(options: &Options)
where
    A: Table + PartialEq,
    B: Table + PartialEq,
{
    for seed in 0..8 {
        let make = [streams::random, random][seed as usize / 2 % 2];
        let script = make(seed, 2 + seed as usize % 3, 900, 2);
        let interleave = [Interleave::Recorded, Interleave::Uniform][seed as usize % 2];
        let options = |length, memory| Options {
            interleave,
            slice_length: Some(length),
            memory,
            ..options.clone()
        };
        let rows = |jobs, options: Options| {
            let tables = script.analyze(jobs, &options);
            (tables.rows::<A>(), tables.rows::<B>())
        };
        let whole = rows(1, options(1 << 40, None));
        assert!(!whole.1.is_empty());
        for (length, memory) in [(1, None), (7, None), (3 << 20, Some(1 << 16))] {
            assert!(rows(3, options(length, memory)) == whole, "{seed}: {length}, {memory:?}");
        }
        assert_shards_equal_whole(&script, &options(2, None), 2 + seed as u32);
    }
}
