//! One part's sets of a family's caches, as one core or domain has them.
//!
//! Each line has a *cell* in the family. That is the time of its last reference, which also stands for
//! it in the sets, or else one of the constants here. A set is ordered, newest first.

use std::{cmp::Reverse, hint::select_unpredictable, mem};

use super::{
    log::Outcome,
    plan::{Family, Tree},
    report::{Action, Edit, FIRST_TIME, Report, Touch},
    sets::{Sets, unrolled},
    tally::{Class, Tally, counter},
    twin::Twin,
};

/// The family has not seen the line since it was mapped.
const NEW: u64 = 0;
/// Another thread's write took it.
const TAKEN: u64 = 1;
/// Only the first level has this: the line went to a worker, and has not come back.
const LENT: u64 = 2;

/// A reference on its way through the levels.
#[derive(Clone, Copy)]
pub struct Visit {
    pub line: u64,
    pub now: u64,
    /// Its place in the round, and the index of its source.
    pub order: u16,
    pub user: u16,
    /// In the tally.
    pub row: usize,
    /// Its class in a cache that never had the line.
    pub new: Class,
}

impl Visit {
    /// Its class if it misses, given its line's cell.
    #[inline(always)]
    fn class(&self, cell: u64) -> Class {
        let had_line = select_unpredictable(cell == TAKEN, Class::Coherence, Class::Evicted);
        select_unpredictable(cell == NEW, self.new, had_line)
    }
}

/// What the levels of a part find.
pub struct Findings {
    pub tally: Tally,
    /// Those of this round, for each owner of the tree's twins.
    pub reports: Vec<Report>,
    /// By cache: the time of its last miss.
    pub missed_at: Vec<u64>,
}

enum Store {
    Sets(Sets),
    /// A single set, which only a tree of one part has.
    Full(Twin),
}

impl Store {
    /// Says whether the line was there.
    #[inline(always)]
    fn touch(&mut self, line: u64, last: u64, now: u64) -> bool {
        match self {
            Self::Sets(sets) => unrolled!(sets.of(line), |set| touch_set(set, last, now)),
            Self::Full(twin) => touch_full(twin, last, now),
        }
    }

    /// Says whether the line was there.
    #[inline(always)]
    fn remove(&mut self, line: u64, time: u64) -> bool {
        match self {
            _ if time < FIRST_TIME => false,
            Self::Sets(sets) => sets.remove(line, time),
            Self::Full(twin) => twin.remove(time),
        }
    }
}

#[inline(always)]
fn touch_set(set: &mut [u64], last: u64, now: u64) -> bool {
    let oldest = set.len() - 1;
    if last < set[oldest] {
        set.copy_within(..oldest, 1);
        set[0] = now;
        return false;
    }
    // Without an early end, the search and the shift take a few vector instructions each.
    let found = set.iter().fold(false, |found, &way| found | (way == last));
    for way in (0..oldest).rev() {
        set[way + 1] = select_unpredictable(set[way] > last, set[way], set[way + 1]);
    }
    set[0] = now;
    found && last >= FIRST_TIME
}

/// Inlined, it would cost the loop registers even where no level is fully associative.
#[inline(never)]
fn touch_full(twin: &mut Twin, last: u64, now: u64) -> bool {
    twin.touch(last, now)
}

struct Cache {
    number: usize,
    store: Store,
}

pub struct Level {
    parent: usize,
    caches: Vec<Cache>,
    /// The number of the core or domain.
    holder: u32,
    /// An index into [`Findings::reports`].
    report: usize,
    /// The times of lines that are being forgotten. A twin can hold only the latest `most_entries`.
    forgotten: Vec<u64>,
    most_entries: usize,
}

impl Level {
    pub fn new(tree: &Tree, family: &Family, holder: u32) -> Self {
        let caches = family.members.iter().map(|member| {
            let sets = Sets::new(member.geometry, tree.part_bits, tree.homes);
            let full = || Store::Full(Twin::new(member.geometry.entries()));
            Cache { number: member.cache, store: sets.map_or_else(full, Store::Sets) }
        });
        let owner = family.owners.start + holder as usize % family.owners.len();
        let entries = family.members.iter().map(|member| member.geometry.entries());
        Self {
            parent: family.parent,
            caches: caches.collect(),
            holder,
            report: owner - tree.parts.end,
            forgotten: Vec::new(),
            most_entries: entries.max().unwrap_or(0) as usize,
        }
    }

    /// Whether a reference missed the level above.
    #[inline(always)]
    pub fn is_reached(&self, visit: &Visit, findings: &Findings) -> bool {
        findings.missed_at[self.parent] == visit.now
    }

    /// Makes a reference to a later level.
    #[inline(always)]
    pub fn touch(&mut self, cell: &mut u64, visit: &Visit, findings: &mut Findings) {
        let last = mem::replace(cell, visit.now);
        let class = visit.class(last);
        let mut missed = 0;
        for (member, cache) in self.caches.iter_mut().enumerate() {
            let misses = !cache.store.touch(visit.line, last, visit.now);
            findings.tally.add(visit.row, counter(cache.number, class), misses);
            findings.missed_at[cache.number] = u64::from(misses) * visit.now;
            missed |= u32::from(misses) << member;
        }
        let touch = Touch { last, order: visit.order, user: visit.user, missed };
        findings.reports[self.report].touches.push(touch);
    }

    /// Settles what a worker made of a reference to the first level, and says whether it missed.
    ///
    /// This level has only the lines that were there before the worker began, and that the thread has
    /// not touched since. They are older than all of the worker's, and so are evicted first.
    #[inline(always)]
    pub fn settle(
        &mut self,
        cell: &mut u64,
        outcome: Outcome,
        twin_fill: Option<u64>,
        visit: &Visit,
        findings: &mut Findings,
    ) -> bool {
        let cache = self.caches[0].number;
        let class = match outcome {
            Outcome::Hit => return false,
            Outcome::Capacity => Class::Evicted,
            Outcome::Conflict => {
                findings.tally.add(visit.row, counter(cache, Class::Conflict), true);
                Class::Evicted
            }
            Outcome::Absent { set_fill, .. } => {
                let last = mem::replace(cell, LENT);
                if self.lend(last, set_fill, twin_fill, visit, findings) {
                    return false;
                }
                visit.class(last)
            }
            Outcome::Held { in_set, in_twin } => {
                *cell = visit.now;
                self.take_back(in_set, in_twin, visit, findings);
                return false;
            }
        };
        findings.tally.add(visit.row, counter(cache, class), true);
        findings.missed_at[cache] = visit.now;
        true
    }

    /// Gives a line to the worker, and makes room for all that it has. Says whether it was here.
    #[inline(always)]
    fn lend(
        &mut self,
        last: u64,
        set_fill: u16,
        twin_fill: Option<u64>,
        visit: &Visit,
        findings: &mut Findings,
    ) -> bool {
        let store = &mut self.caches[0].store;
        let hits = store.remove(visit.line, last);
        match store {
            Store::Sets(sets) => {
                let set = sets.of(visit.line);
                let kept = set.len().saturating_sub(set_fill.into());
                set[kept..].iter_mut().take_while(|way| **way != 0).for_each(|way| *way = 0);
            }
            Store::Full(twin) => twin.make_room(twin_fill.unwrap_or(0)),
        }
        if let Some(fill) = twin_fill {
            let missed_by = (!hits).then_some(visit.user);
            self.edit(visit.order, Action::Lend { last, fill, missed_by }, findings);
        }
        hits
    }

    /// Takes a line from a worker that ends, as the newest.
    #[inline(never)]
    fn take_back(&mut self, in_set: bool, in_twin: bool, visit: &Visit, findings: &mut Findings) {
        let store = &mut self.caches[0].store;
        if in_set || matches!(store, Store::Full(_)) {
            store.touch(visit.line, LENT, visit.now);
        }
        if in_twin {
            let touch = Touch { last: LENT, order: visit.order, user: visit.user, missed: 0 };
            findings.reports[self.report].touches.push(touch);
        }
    }

    /// Takes out a line that another thread writes.
    pub fn take(&mut self, cell: &mut u64, write: &Visit, findings: &mut Findings) {
        if self.remove(write.line, *cell) {
            self.edit(write.order, Action::Remove(*cell), findings);
        }
        if *cell != NEW {
            *cell = TAKEN;
        }
    }

    /// Takes out a line that is gone. [`report_forgotten`](Self::report_forgotten) must follow.
    pub fn forget(&mut self, cell: &mut u64, line: u64) {
        let time = mem::replace(cell, NEW);
        if self.remove(line, time) {
            self.forgotten.push(time);
        }
        if self.forgotten.len() >= 2 * self.most_entries {
            self.forgotten.select_nth_unstable_by_key(self.most_entries, |&time| Reverse(time));
            self.forgotten.truncate(self.most_entries);
        }
    }

    pub fn report_forgotten(&mut self, order: u16, findings: &mut Findings) {
        if !self.forgotten.is_empty() {
            let times = mem::take(&mut self.forgotten);
            self.edit(order, Action::RemoveAll(times), findings);
        }
    }

    /// Tells the owner of its twins.
    pub fn edit(&self, order: u16, action: Action, findings: &mut Findings) {
        findings.reports[self.report].edits.push(Edit { order, holder: self.holder, action });
    }

    /// Says whether the twins may have the line.
    fn remove(&mut self, line: u64, cell: u64) -> bool {
        self.caches.iter_mut().for_each(|cache| _ = cache.store.remove(line, cell));
        cell >= FIRST_TIME
    }
}
