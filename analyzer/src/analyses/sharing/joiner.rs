//! An owner's part for lines: it judges each thread's first touch in a slice by the earlier slices.

use std::{io, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use serde_big_array::BigArray;

use super::{
    Found,
    history::{Blame, History},
    lines::{Edge, FirstTouch, UNTOUCHED},
};
use crate::{
    coherence::{Change, GROUP},
    maps::{BoundedPages, Spillable},
};

/// What is known of some neighbouring lines.
#[derive(Serialize, Deserialize)]
struct Group {
    #[serde(with = "BigArray")]
    epochs: [u64; GROUP],
    /// A bit for each line that two threads have had at once. Only those have a history.
    contended: u64,
    /// By line; empty until there is any.
    histories: Vec<Option<Box<History>>>,
    /// By rising thread.
    visitors: Vec<Visitor>,
}

#[derive(Serialize, Deserialize)]
struct Visitor {
    thread: ThreadId,
    /// By line: the first epoch that it has not seen, or [`UNTOUCHED`].
    #[serde(with = "BigArray")]
    unseen: [u64; GROUP],
}

impl Spillable for Group {
    fn size(&self) -> usize {
        let histories = self.histories.iter().flatten().map(|history| history.size());
        size_of::<Self>()
            + size_of_val(&self.histories[..])
            + histories.sum::<usize>()
            + size_of_val(&self.visitors[..])
    }
}

impl Group {
    fn new() -> Box<Self> {
        let visitors = Vec::with_capacity(1);
        Box::new(Self { epochs: [0; _], contended: 0, histories: Vec::new(), visitors })
    }

    #[inline]
    fn search(&self, thread: ThreadId) -> Result<usize, usize> {
        self.visitors.binary_search_by_key(&thread, |visitor| visitor.thread)
    }

    /// Adds a thread's later writes to a line. Says by how many bytes it has grown.
    fn write(&mut self, at: usize, epochs: u64, later: &History) -> usize {
        let start = self.epochs[at];
        self.epochs[at] += epochs;
        if self.contended >> at & 1 == 0 {
            return 0;
        }
        let before = size_of_val(&self.histories[..]);
        self.histories.resize_with(GROUP, || None);
        let before = before + self.histories[at].as_ref().map_or(0, |history| history.size());
        let history = self.histories[at].get_or_insert_with(|| History::new(later.last).into());
        history.append(later, start);
        (history.size() + size_of_val(&self.histories[..])).saturating_sub(before)
    }

    fn forget(&mut self, at: usize) {
        self.epochs[at] = 0;
        self.contended &= !(1 << at);
        self.histories.get_mut(at).map(Option::take);
        self.visitors.iter_mut().for_each(|visitor| visitor.unseen[at] = UNTOUCHED);
    }
}

pub struct Joiner {
    line_bits: u32,
    groups: BoundedPages<SpaceId, Group>,
    /// Their visits are dropped when a group gets another visitor.
    ended: FxHashSet<ThreadId>,
}

impl Joiner {
    /// It keeps about `room` bytes in memory, if that is given.
    pub fn new(line_bits: u32, room: Option<u64>) -> Self {
        Self { line_bits, groups: BoundedPages::new(room), ended: FxHashSet::default() }
    }

    pub fn join(&mut self, edges: Vec<Edge>, found: &mut Found) -> io::Result<()> {
        for edge in edges {
            match edge {
                Edge::FirstTouch(touch) => self.judge(touch, found)?,
                Edge::LastTouch { thread, space, line, epoch } => {
                    let (number, at) = split(line);
                    if let Some(group) = self.groups.get(space, number)?
                        && let Ok(index) = group.search(thread)
                    {
                        group.visitors[index].unseen[at] = group.epochs[at] + epoch + 1;
                    }
                }
                Edge::Writes { space, line, epoch, history } => {
                    let (number, at) = split(line);
                    let group = self.groups.get(space, number)?;
                    let growth = group.map_or(0, |group| group.write(at, epoch, &history));
                    self.groups.grew(growth as u64);
                }
                Edge::Change(Change::Forget(space, bytes)) => self.forget(space, bytes)?,
                Edge::Change(Change::ThreadEnd(thread)) => _ = self.ended.insert(thread),
            }
        }
        self.groups.make_room()
    }

    #[inline]
    fn judge(&mut self, touch: FirstTouch, found: &mut Found) -> io::Result<()> {
        let FirstTouch { thread, space, line, address, reference, blame } = touch;
        let (number, at) = split(line);
        let group = self.groups.get_or_insert_with(space, number, Group::new)?;
        let mut growth = 0;
        let index = group.search(thread).unwrap_or_else(|_| {
            group.visitors.retain(|visitor| !self.ended.contains(&visitor.thread));
            let index = group.visitors.partition_point(|visitor| visitor.thread < thread);
            group.visitors.insert(index, Visitor { thread, unseen: [UNTOUCHED; _] });
            growth = size_of::<Visitor>();
            index
        });
        let epoch = group.epochs[at];
        let unseen = std::mem::replace(&mut group.visitors[index].unseen[at], epoch + 1);
        if unseen == UNTOUCHED {
            let has_it = |other: &Visitor| other.thread != thread && other.unseen[at] != UNTOUCHED;
            group.contended |= u64::from(group.visitors.iter().any(has_it)) << at;
        } else {
            let missed =
                group.histories.get(at).and_then(Option::as_ref).filter(|_| unseen <= epoch);
            let earlier = missed.map(|history| history.blame(reference, unseen));
            let blames = blame.map(|blame| *blame).into_iter().chain(earlier);
            if let Some(blame) = blames.reduce(Blame::or_earlier) {
                blame.count(reference, address, found);
            }
        }
        self.groups.grew(growth as u64);
        Ok(())
    }

    fn forget(&mut self, space: SpaceId, bytes: Range<u64>) -> io::Result<()> {
        let lines = bytes.start >> self.line_bits..bytes.end.div_ceil(1 << self.line_bits);
        let size = GROUP as u64;
        self.groups.remove(space, lines.start.div_ceil(size)..lines.end / size);
        self.groups.visit(space, lines.start / size..lines.end.div_ceil(size), |number, group| {
            let gone = (0..GROUP).filter(|&at| lines.contains(&(number * size + at as u64)));
            gone.for_each(|at| group.forget(at));
        })
    }
}

/// The number of a line's group, and its index there.
#[inline(always)]
fn split(line: u64) -> (u64, usize) {
    (line / GROUP as u64, line as usize % GROUP)
}
