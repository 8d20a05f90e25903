//! Finds the size of an object's records, and the fields that its hot loops use together.

use std::{cmp::Reverse, ops::Range};

use iced_x86::FlowControl;
use rewake_formats::trace::{ModuleId, SiteId};

use super::usage::{Reach, Usage, gcd};
use crate::{
    events::{Transfer, Transfers},
    subject::Subject,
};

/// A site is hot if the object's busiest one makes at most this many times its accesses.
const HOT: u64 = 10;
const RECORD_SIZES: Range<u64> = 8..1025;
/// With fewer, it is no array or pool of records.
const MIN_RECORDS: u64 = 16;
/// A jump back over more bytes is taken for no loop.
const MAX_LOOP: u64 = 1 << 14;

/// The hot parts of each record.
#[derive(Debug, PartialEq)]
pub struct Fields {
    pub record_size: u64,
    /// Ranges of bytes that share a loop, ascending. The busiest group comes first.
    pub groups: Vec<Vec<Range<u64>>>,
}

/// The loops of a trace's code: the module, and the addresses of the last and first instructions.
pub struct Loops(Vec<(Option<ModuleId>, u64, u64)>);

impl Loops {
    pub fn new(subject: &Subject) -> Self {
        let transfers = Transfers::new(subject.trace, subject.program);
        let jumps = subject.program.instructions().filter(|&(site, instruction)| {
            use FlowControl::{ConditionalBranch, UnconditionalBranch};
            matches!(instruction.flow_control(), ConditionalBranch | UnconditionalBranch)
                && transfers.of(site) == Transfer::None
                && instruction.ip().wrapping_sub(instruction.near_branch_target()) < MAX_LOOP
        });
        let module = |site: SiteId| subject.trace.code().sites()[site.index()].module;
        let mut loops: Vec<_> = jumps
            .map(|(site, jump)| (module(site), jump.ip(), jump.near_branch_target()))
            .collect();
        loops.sort_unstable();
        Self(loops)
    }

    /// The index of the innermost loop around a site.
    pub fn around(&self, subject: &Subject, site: SiteId) -> Option<usize> {
        let site = &subject.trace.code().sites()[site.index()];
        let first = self.0.partition_point(|&(m, end, _)| (m, end) < (site.module, site.address));
        let near = self.0[first..].iter();
        let mut near = near.take_while(|l| l.0 == site.module && l.1 - site.address < MAX_LOOP);
        Some(first + near.position(|&(.., start)| start <= site.address)?)
    }
}

/// `loop_of` tells a site's loop. Sites outside all loops count as one.
pub fn of(usage: &Usage, loop_of: impl Fn(SiteId) -> Option<usize>) -> Option<Fields> {
    let busiest = usage.sites.values().map(|reach| reach.accesses).max()?;
    let hot = usage.sites.iter().filter(|(_, reach)| reach.accesses >= busiest.div_ceil(HOT));
    let mut hot: Vec<_> = hot.collect();
    hot.sort_unstable_by_key(|&(&site, _)| site);
    let record_size = match hot.iter().fold(0, |all, (_, reach)| gcd(all, reach.period)) {
        0 if usage.largest_block.checked_mul(usage.blocks) == Some(usage.bytes) => {
            usage.largest_block
        }
        period => period,
    };
    let is_whole = |reach: &Reach| reach.size >= record_size;
    if !RECORD_SIZES.contains(&record_size)
        || usage.bytes / record_size < MIN_RECORDS
        || hot.iter().any(|(_, reach)| is_whole(reach))
    {
        return None;
    }
    let mut groups = Vec::<Group>::new();
    for (&site, reach) in hot {
        let mut bytes = vec![false; record_size as usize];
        (0..reach.size)
            .for_each(|byte| bytes[((reach.lowest + byte) % record_size) as usize] = true);
        let mut group = Group { bytes, loops: vec![loop_of(site)], accesses: reach.accesses };
        while let Some(index) = groups.iter().position(|other| other.meets(&group)) {
            group.absorb(groups.remove(index));
        }
        groups.push(group);
    }
    groups.sort_by_cached_key(|group| (Reverse(group.accesses), Reverse(group.bytes.clone())));
    Some(Fields { record_size, groups: groups.iter().map(Group::ranges).collect() })
}

/// Bytes that are linked through the loops that use them.
struct Group {
    bytes: Vec<bool>,
    loops: Vec<Option<usize>>,
    accesses: u64,
}

impl Group {
    fn meets(&self, other: &Self) -> bool {
        other.loops.iter().any(|other| self.loops.contains(other))
            || self.bytes.iter().zip(&other.bytes).any(|(&a, &b)| a && b)
    }

    fn absorb(&mut self, other: Self) {
        self.bytes.iter_mut().zip(other.bytes).for_each(|(own, other)| *own |= other);
        self.loops.extend(other.loops);
        self.loops.sort_unstable();
        self.loops.dedup();
        self.accesses += other.accesses;
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let mut start = 0;
        let runs = self.bytes.chunk_by(|a, b| a == b).filter_map(|run| {
            start += run.len() as u64;
            run[0].then(|| start - run.len() as u64..start)
        });
        runs.collect()
    }
}
