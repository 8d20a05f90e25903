//! Which threads have which lines: what the cache simulation and the sharing analysis have in common.
//!
//! A line has two kinds of small id, so that its state can be kept in arrays: a *local* one in each
//! thread that touched it, and a *global* one. Both are given out in groups of neighbouring lines,
//! and used again once a group is unmapped.

mod view;

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId};
pub use view::View;
use view::{GROUP, Link};

use crate::events::Step;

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

#[derive(Default)]
struct Space {
    /// Indices into [`Directory::groups`], by the groups' numbers.
    groups: BTreeMap<u64, usize>,
    after_gap: bool,
}

/// The lines of all threads and address spaces.
pub struct Directory<P> {
    line_bits: u32,
    cores: Vec<Option<Box<Core<P>>>>,
    spaces: BTreeMap<SpaceId, Space>,
    groups: Vec<Group>,
    free: Vec<usize>,
}

impl<P: Private> Directory<P> {
    /// For lines of `1 << line_bits` bytes.
    pub fn new(line_bits: u32) -> Self {
        let spaces = BTreeMap::new();
        Self { line_bits, cores: Vec::new(), spaces, groups: Vec::new(), free: Vec::new() }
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

    /// Whether the program ran unrecorded before the space's current window.
    pub fn is_after_gap(&self, space: SpaceId) -> bool {
        self.spaces.get(&space).is_some_and(|space| space.after_gap)
    }

    /// Whether a write by a thread may take a line from another.
    #[inline]
    pub fn may_be_shared(&mut self, thread: ThreadId, local: usize) -> bool {
        let Link { group, seat, .. } = self.core(thread).view.link(local);
        let Group { seats, holders } = &self.groups[group];
        holders[local % GROUP] & !(1 << (seat % 64)) != 0 || seats.len() > 64
    }

    /// Gives a line to a thread that lacks it, or that writes it without being its only holder.
    /// Returns whether it is the only one now.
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
    ) -> bool {
        let Link { group, seat, .. } = self.core(thread).view.link(local);
        let (group, at, own) = (&mut self.groups[group], local % GROUP, 1 << (seat % 64));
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
        writes || holders == 0
    }

    /// Follows a step other than accesses. `forget` gets the number and global id of each line that
    /// is unmapped, or lost in a gap.
    pub fn follow(&mut self, step: &Step, mut forget: impl FnMut(u64, usize)) {
        match step {
            Step::Window(window) => {
                self.forget(window.space, None, &mut forget);
                self.spaces.entry(window.space).or_default().after_gap = window.after_gap;
            }
            // A stamp precedes each system call, so mappings change before any access.
            Step::Open(interval) => {
                let ranges = interval.marks().iter().filter_map(|mark| mark.event.remapped());
                for bytes in ranges.filter(|bytes| !bytes.is_empty()) {
                    let end = bytes.end.div_ceil(1 << self.line_bits);
                    let lines = bytes.start >> self.line_bits..end;
                    self.forget(interval.batch.space, Some(lines), &mut forget);
                }
            }
            Step::ThreadEnd(thread) => {
                let core = self.cores.get_mut(thread.index()).and_then(Option::take);
                for link in core.iter().flat_map(|core| core.view.links()) {
                    self.groups[link.group].seats[link.seat] = None;
                }
            }
            Step::SpaceEnd(space) => {
                self.forget(*space, None, &mut forget);
                self.spaces.remove(space);
            }
            _ => {}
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
        let group =
            *self.spaces.entry(space).or_default().groups.entry(number).or_insert_with(|| {
                self.free.pop().unwrap_or_else(|| {
                    self.groups.push(Group { seats: Vec::with_capacity(1), holders: [0; GROUP] });
                    self.groups.len() - 1
                })
            });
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
        let Some(space) = self.spaces.get_mut(&space) else { return };
        let size = GROUP as u64;
        let numbers = lines.as_ref().map_or(0..u64::MAX, |l| l.start / size..l.end.div_ceil(size));
        let mut forget_group = |&number: &u64, &mut index: &mut usize| {
            let (group, start) = (&mut self.groups[index], number * size);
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
            }
            is_whole
        };
        space.groups.extract_if(numbers, &mut forget_group).for_each(drop);
    }
}
