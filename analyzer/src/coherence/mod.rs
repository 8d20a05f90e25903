//! Which threads have which lines: what the cache simulation and the sharing analysis have in common.
//!
//! A line has two kinds of small id, so that its state can be kept in arrays: a *local* one in each
//! thread that touched it, and a *global* one. Both are given out in groups of neighbouring lines,
//! and used again once a group is unmapped.

mod view;

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
use serde::{Deserialize, Serialize};
pub use view::{GROUP, View};

use self::view::Link;
use crate::{
    events::Step,
    maps::pages::{Inline, SmallPages},
    shared_memory::{EVERYTHING, SharedMemory},
};

/// What takes lines from threads, other than a write.
#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    /// These bytes are unmapped, or lost in a gap.
    Forget(SpaceId, Range<u64>),
    ThreadEnd(ThreadId),
}

impl Change {
    /// Those of a step, which `memory` follows.
    pub fn of(step: &Step, memory: &mut SharedMemory) -> Vec<Self> {
        if let Step::ThreadEnd(thread) = *step {
            return vec![Self::ThreadEnd(thread)];
        }
        let mut changes = Vec::new();
        memory.follow(step, |space, bytes| changes.push(Self::Forget(space, bytes)));
        changes
    }
}

/// What a thread keeps for its lines.
pub trait Private {
    /// Drops all that it knows of a line, given its number and local id.
    fn forget(&mut self, line: u64, local: usize);
}

/// One thread.
pub struct Core<P> {
    pub view: View,
    pub private: P,
}

struct Group {
    /// By seat: a thread with ids for the group, and the first of them.
    seats: Vec<Option<(ThreadId, usize)>>,
    /// For each line, the seats that may have it: bit `seat % 64`.
    holders: [u64; GROUP],
}

/// The lines of all threads and address spaces.
pub struct Directory<P> {
    line_bits: u32,
    cores: Vec<Option<Box<Core<P>>>>,
    /// Indices into `groups`, by the groups' spaces and numbers.
    index: BTreeMap<SpaceId, SmallPages<usize>>,
    groups: Vec<Group>,
    free: Vec<usize>,
    /// How many seats it has given out.
    seated: u64,
}

impl<P: Private> Directory<P> {
    /// For lines of `1 << line_bits` bytes.
    pub fn new(line_bits: u32) -> Self {
        Self {
            line_bits,
            cores: Vec::new(),
            index: BTreeMap::new(),
            groups: Vec::new(),
            free: Vec::new(),
            seated: 0,
        }
    }

    /// How many local ids it has given out, which bounds its size.
    pub fn ids_given(&self) -> u64 {
        self.seated * GROUP as u64
    }

    /// The threads that have entered and not ended.
    pub fn cores(&self) -> impl Iterator<Item = (ThreadId, &Core<P>)> {
        (0..).zip(&self.cores).filter_map(|(id, core)| Some((ThreadId(id), core.as_deref()?)))
    }

    /// The space, number and global id of each line that has one.
    pub fn lines(&self) -> impl Iterator<Item = (SpaceId, u64, usize)> {
        self.index.iter().flat_map(|(&space, groups)| {
            let lines = groups.iter(view::ALL).flat_map(|(number, &at)| view::lines_of(number, at));
            lines.map(move |(line, global)| (space, line, global))
        })
    }

    /// A thread's part, which `new` makes at its first access.
    #[inline]
    pub fn enter(&mut self, thread: ThreadId, new: impl FnOnce() -> P) -> &mut Core<P> {
        if self.cores.get(thread.index()).is_none_or(Option::is_none) {
            self.add_core(thread, new);
        }
        self.core(thread)
    }

    /// The part of a thread that has entered.
    #[inline]
    pub fn core(&mut self, thread: ThreadId) -> &mut Core<P> {
        self.cores[thread.index()].as_mut().expect("the thread has entered")
    }

    /// A line's local id.
    #[inline]
    pub fn locate(&mut self, space: SpaceId, thread: ThreadId, line: u64) -> usize {
        match self.core(thread).view.find(line) {
            Some(local) => local,
            None => self.join(space, thread, line),
        }
    }

    /// Gives a line to a thread that lacks it, or that writes it without being its only holder.
    ///
    /// `other` gets threads with their local ids, some of which may not have the line. For a write,
    /// they include all that lose it. For a read, they include the one that had it alone.
    #[inline]
    pub fn acquire(
        &mut self,
        thread: ThreadId,
        local: usize,
        writes: bool,
        mut other: impl FnMut(&mut P, usize),
    ) {
        let Link { group, seat, .. } = self.core(thread).view.link(local);
        let group = &mut self.groups[group];
        let at = local % GROUP;
        let own = 1 << (seat % 64);
        let holders = group.holders[at];
        group.holders[at] = if writes { own } else { holders | own };
        let mut left = if writes || holders.is_power_of_two() { holders } else { 0 };
        while left != 0 {
            let seats = group.seats.iter().skip(left.trailing_zeros() as usize).step_by(64);
            for &(holder, first) in seats.flatten().filter(|seat| seat.0 != thread) {
                let core = self.cores[holder.index()].as_mut().expect("seats are of live threads");
                other(&mut core.private, first + at);
            }
            left &= left - 1;
        }
    }

    /// Makes a change. `forget` gets the number and global id of each line that is gone.
    pub fn change(&mut self, change: &Change, mut forget: impl FnMut(u64, usize)) {
        match *change {
            Change::Forget(space, ref bytes) => {
                let lines = bytes.start >> self.line_bits..bytes.end.div_ceil(1 << self.line_bits);
                self.forget(space, (*bytes != EVERYTHING).then_some(lines), &mut forget);
            }
            Change::ThreadEnd(thread) => {
                let core = self.cores.get_mut(thread.index()).and_then(Option::take);
                for link in core.iter().flat_map(|core| core.view.links()) {
                    self.groups[link.group].seats[link.seat] = None;
                }
            }
        }
    }

    #[cold]
    fn add_core(&mut self, thread: ThreadId, new: impl FnOnce() -> P) {
        self.cores.resize_with(self.cores.len().max(thread.index() + 1), || None);
        self.cores[thread.index()] = Some(Box::new(Core { view: View::default(), private: new() }));
    }

    /// Seats a thread at a line's group.
    #[cold]
    fn join(&mut self, space: SpaceId, thread: ThreadId, line: u64) -> usize {
        let number = line / GROUP as u64;
        let group = *self.index.entry(space).or_default().get_or_insert_with(number, || {
            Inline(self.free.pop().unwrap_or_else(|| {
                self.groups.push(Group { seats: Vec::with_capacity(1), holders: [0; GROUP] });
                self.groups.len() - 1
            }))
        });
        self.seated += 1;
        let seats = &self.groups[group].seats;
        let seat = seats.iter().position(Option::is_none).unwrap_or(seats.len());
        let first = self.core(thread).view.add(number, Link { group, seat });
        let seats = &mut self.groups[group].seats;
        seats.resize(seats.len().max(seat + 1), None);
        seats[seat] = Some((thread, first));
        first + line as usize % GROUP
    }

    /// Forgets some lines of a space, or all.
    fn forget(
        &mut self,
        space: SpaceId,
        lines: Option<Range<u64>>,
        forget: &mut impl FnMut(u64, usize),
    ) {
        let size = GROUP as u64;
        let numbers = lines.as_ref().map_or(view::ALL, |l| l.start / size..l.end.div_ceil(size));
        let Some(groups) = self.index.get_mut(&space) else { return };
        for (number, index) in
            Vec::from_iter(groups.iter(numbers).map(|(number, &at)| (number, at)))
        {
            let group = &mut self.groups[index];
            let start = number * size;
            let within = |line: u64| line.saturating_sub(start).min(size) as usize;
            let part = lines.as_ref().map_or(0..GROUP, |l| within(l.start)..within(l.end));
            let is_whole = part.len() == GROUP;
            for &(thread, first) in group.seats.iter().flatten() {
                let core = self.cores[thread.index()].as_mut().expect("seats are of live threads");
                part.clone().for_each(|at| core.private.forget(start + at as u64, first + at));
                if is_whole {
                    core.view.remove(number);
                }
            }
            part.clone().for_each(|at| forget(start + at as u64, index * GROUP + at));
            group.holders[part].fill(0);
            if is_whole {
                group.seats.clear();
                self.free.push(index);
                groups.take(number);
            }
        }
        if groups.is_empty() {
            self.index.remove(&space);
        }
    }
}
