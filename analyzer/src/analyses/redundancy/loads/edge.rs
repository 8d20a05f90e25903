//! One thread's loads at the [edges](crate::analyses::redundancy::edges) of a shard.
//!
//! Times hold within one shard, so here they are *positions*: counts of the thread's instructions.

use serde::{Deserialize, Serialize};

use super::{
    Load,
    loaded::{self, Loader, Page},
    nest::{Nest, Run},
};
use crate::{
    analyses::redundancy::{
        edges::{Sweep, Swept},
        findings::{Amount, Findings, Kind, Pair, Traits},
        pages::{self, PAGE, Pages},
        passes::Pass,
    },
    engine::Keys,
    events::{Batch, PointKey},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Edge {
    /// The loops that were open at the first load.
    inherited: Vec<Run>,
    log: Vec<Touch>,
    /// For each word of each load in the log: its new bytes as bits, and its value.
    words: Vec<(u8, u64)>,
    /// The shadow at the end. Each time in it is an index into `positions`.
    lasts: Vec<Last>,
    positions: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
enum Touch {
    /// A load whose old bytes match. Its pair is whole if its first byte is one of those.
    Load {
        address: u64,
        size: u16,
        pair: Pair,
        loops: u32,
        has_iterated: bool,
        frame: u64,
    },
    Sweep(Sweep),
}

/// One stretch of a shadow.
#[derive(Serialize, Deserialize)]
pub struct Last {
    pub address: u64,
    pub size: u8,
    pub value: u64,
    /// A bit for each byte of its word that is its own and retired.
    pub retired: u8,
    pub point: PointKey,
    pub time: u32,
}

/// Logs the loads of bytes that are new to a shard.
#[derive(Default)]
pub struct Firsts {
    /// A bit for each byte that has been loaded, even if it was unmapped since.
    seen: Pages<[u8; PAGE as usize / 8]>,
    swept: Swept,
    /// The position of the first load, once there is one.
    start: Option<u64>,
    edge: Edge,
}

impl Firsts {
    /// Whether all bytes of a load have been loaded before.
    #[inline(always)]
    pub fn has_seen(&mut self, load: &Load) -> bool {
        loaded::words(load.address, load.size as usize).all(|(word, bytes)| {
            let seen =
                self.seen.get(word / PAGE).map_or(0, |page| page[(word % PAGE / 8) as usize]);
            bytes & !seen == 0
        })
    }

    /// Notes a load with new bytes, before the shadow does.
    pub fn load(&mut self, batch: &Batch, load: &Load, shadow: &mut Pages<Page>, nest: &mut Nest) {
        nest.advance(load.index);
        let start = *self.start.get_or_insert_with(|| {
            self.edge.inherited = nest.runs();
            nest.position()
        });
        let (mut buffer, first_word) = ([0; 8], self.edge.words.len());
        let mut values = batch.old_bytes(&batch.accesses[load.index as usize], &mut buffer).iter();
        let mut matches = true;
        for (word, bytes) in loaded::words(load.address, load.size as usize) {
            let own = (0..8).filter(|byte| bytes >> byte & 1 != 0).zip(&mut values);
            let value = own.map(|(byte, &value)| u64::from(value) << (8 * byte)).sum();
            let page = self.seen.get_or(word / PAGE, || Some(Box::new([0; _])));
            let seen = &mut page.expect("it has just been made")[(word % PAGE / 8) as usize];
            matches &= holds(shadow, word, bytes & *seen, value);
            self.edge.words.push((bytes & !*seen, value));
            *seen |= bytes;
        }
        if !matches {
            return self.edge.words.truncate(first_word);
        }
        let mut pair = Pair::new(Kind::RedundantLoad, PointKey(load.point), load.object);
        if self.edge.words[first_word].0 >> (load.address % 8) & 1 == 0 {
            let earlier = last_load(shadow, load.address);
            pair.other = Some(PointKey(earlier.number - 1));
            match nest.is_reused(load.address, earlier.time) {
                true => pair.traits = Traits(Traits::REUSED),
                false => pair.scope = nest.loops.name(nest.scope(earlier.time)),
            }
        }
        let ((loops, has_iterated), frame) = (nest.survivors(start), nest.frame_of(load.address));
        let (address, size) = (load.address, load.size as u16);
        self.edge.log.push(Touch::Load { address, size, pair, loops, has_iterated, frame });
    }

    pub fn sweep(&mut self, sweep: Sweep) {
        self.edge.log.extend(self.swept.if_new(sweep).map(Touch::Sweep));
    }

    pub fn finish(self) -> Edge {
        self.edge
    }
}

/// Whether some bytes of a word were last loaded with their part of a value.
fn holds(shadow: &mut Pages<Page>, word: u64, bytes: u8, value: u64) -> bool {
    bytes == 0 || shadow.get(word / PAGE).is_some_and(|page| page.holds(word, bytes, value))
}

fn last_load(shadow: &mut Pages<Page>, address: u64) -> Loader {
    shadow.get(address / PAGE).map(|page| page.last_load(address)).unwrap_or_default()
}

/// A thread's shadow at the end of the shards so far.
#[derive(Default)]
pub struct Past {
    shadow: Pages<Page>,
    /// By time, less one.
    positions: Vec<u64>,
}

impl Edge {
    pub fn of_shadow(shadow: &mut Pages<Page>, nest: &Nest) -> Self {
        let (mut lasts, (times, positions)) = (Vec::new(), nest.milestones());
        shadow.visit(pages::ALL, |number, page| {
            page.stretches(number * PAGE, |last| {
                let time = times.partition_point(|&time| time <= last.time) as u32 - 1;
                lasts.push(Last { time, ..last });
            });
        });
        Self { lasts, positions, ..Self::default() }
    }

    pub fn translate(&mut self, keys: &Keys) {
        self.lasts.iter_mut().for_each(|last| last.point = keys.point(last.point));
        for touch in &mut self.log {
            if let Touch::Load { pair, .. } = touch {
                *pair = pair.translated(keys);
            }
        }
    }

    pub fn join(self, Past { shadow, positions }: &mut Past, findings: &mut Findings) {
        let mut words = &self.words[..];
        for touch in self.log {
            let (address, size, mut pair, loops, has_iterated, frame) = match touch {
                Touch::Load { address, size, pair, loops, has_iterated, frame } => {
                    (address, size, pair, loops as usize, has_iterated, frame)
                }
                Touch::Sweep(sweep) => {
                    loaded::sweep(shadow, &sweep);
                    continue;
                }
            };
            let mut matches = true;
            for (word, _) in loaded::words(address, size.into()) {
                let &(bytes, value) = words.split_off_first().unwrap_or(&(0, 0));
                matches &= holds(shadow, word, bytes, value);
            }
            if !matches {
                continue;
            }
            if pair.other.is_none() {
                let earlier = last_load(shadow, address);
                pair.other = earlier.number.checked_sub(1).map(PointKey);
                let then = earlier.time.checked_sub(1).map(|time| positions[time as usize]);
                match then.filter(|&then| then >= frame) {
                    None => pair.traits = Traits(Traits::REUSED),
                    Some(then) => {
                        let open = self.inherited.get(..loops).unwrap_or_default();
                        let entered = &open[..open.partition_point(|run| run.entered <= then)];
                        let is_last = has_iterated && entered.len() == loops;
                        let run = entered.last().filter(|run| is_last || then < run.iterated);
                        pair.scope = run.and_then(|run| run.name);
                    }
                }
            }
            findings.add([(pair, Amount { count: 1, bytes: size.into() })]);
        }
        let (first_time, mut pass) = (positions.len() as u32 + 1, Pass::unlimited());
        positions.extend(self.positions);
        for last in self.lasts {
            let page = shadow.get_or(last.address / PAGE, || Some(Box::new(Page::new())));
            let last = Last { time: first_time + last.time, ..last };
            page.into_iter().for_each(|page| page.restore(&last, &mut pass));
        }
    }
}
