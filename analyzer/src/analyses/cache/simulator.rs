//! Runs the merged order through one tree of caches.

use rewake_formats::{caches::Geometry, trace::ThreadId};

use super::{
    Counts,
    levels::{Class, First, Siblings},
    plan::{Family, Tree},
    tally::Tally,
};
use crate::{
    coherence::{Core, Directory, Private},
    engine::Observer,
    events::{Batch, Run, Step, Steps},
    host,
};

/// The caches of one thread.
struct Caches {
    first: First,
    /// One for each of [`Tree::private`].
    later: Vec<Siblings>,
}

impl Caches {
    fn new(tree: &Tree) -> Self {
        let first = First::new(tree.first.unwrap_or(Geometry { sets: 1, ways: 1 }));
        Self { first, later: siblings(&tree.private) }
    }

    fn remove(&mut self, line: u64, local: usize, by_write: bool) {
        self.first.remove(line, local, by_write);
        self.later.iter_mut().for_each(|caches| caches.remove(line, local));
    }
}

impl Private for Caches {
    fn forget(&mut self, line: u64, local: usize) {
        self.remove(line, local, false);
    }
}

fn siblings(families: &[Family]) -> Vec<Siblings> {
    families.iter().map(|family| Siblings::new(family.members.iter().map(|m| m.1))).collect()
}

/// The counters of a site and object are, for each cache, its misses by class.
pub fn counter(cache: usize, class: Class) -> usize {
    cache * Class::COUNT + class as usize
}

/// A reference that missed the first level.
struct Miss {
    thread: ThreadId,
    line: u64,
    /// Its id, and its class if it is absent: in private caches, and in shared ones.
    private: (usize, Class),
    shared: (usize, Class),
    /// In the tally.
    row: usize,
}

pub struct Simulator<'a> {
    /// Its index among the trees.
    index: usize,
    tree: &'a Tree,
    directory: Directory<Caches>,
    /// One for each of [`Tree::shared`].
    shared: Vec<Siblings>,
    /// What the later levels have yet to see. They must see it before anything takes a line from them.
    waiting: Vec<Miss>,
    /// By cache: a bit for each of those that missed it.
    missed: Vec<u64>,
    tally: Tally,
    /// Whether any accesses were left out, so that no line is known to be new.
    has_skimmed: bool,
}

impl<'a> Simulator<'a> {
    pub fn new(index: usize, tree: &'a Tree) -> Self {
        Self {
            index,
            tree,
            directory: Directory::new(tree.line_bits),
            shared: siblings(&tree.shared),
            waiting: Vec::new(),
            missed: vec![0; tree.caches],
            has_skimmed: false,
            tally: Tally::new(counter(tree.caches, Class::Cold)),
        }
    }

    /// Nearly all accesses end in the inner loop. It is compiled apart for the usual sizes of line and
    /// page, given as `BITS`; 0 stands for any.
    fn run<const COHERENT: bool, const BITS: u32>(&mut self, slice: &Steps, runs: &[Run]) {
        host::tuned(
            self,
            #[inline(always)]
            move |this| this.take::<COHERENT, BITS>(slice, runs),
        );
        self.pass_on();
    }

    #[inline(always)]
    fn take<const COHERENT: bool, const BITS: u32>(&mut self, slice: &Steps, runs: &[Run]) {
        let (tree, bits) = (self.tree, if BITS == 0 { self.tree.line_bits } else { BITS });
        for run in runs {
            let batch = &*slice.batches[run.batch as usize];
            let (mut next, end) = (run.start as usize, run.end as usize);
            while next < end {
                let Core { view, private } =
                    self.directory.enter(batch.thread, || Caches::new(tree));
                next +=
                    private.first.touch_hits::<COHERENT>(&batch.accesses[next..end], view, bits);
                if next < end {
                    self.access::<COHERENT>(batch, next, bits);
                    next += 1;
                }
            }
        }
    }

    /// An access that may miss.
    #[inline(never)]
    fn access<const COHERENT: bool>(&mut self, batch: &Batch, index: usize, bits: u32) {
        let (mut line, last) = batch.accesses[index].lines(bits).into_inner();
        loop {
            self.reference::<COHERENT>(batch, index, line);
            if line == last {
                return;
            }
            line += 1;
        }
    }

    #[inline(always)]
    fn reference<const COHERENT: bool>(&mut self, batch: &Batch, index: usize, line: u64) {
        let (access, thread) = (&batch.accesses[index], batch.thread);
        let local = self.directory.locate(batch.space, thread, line);
        let (first, writes) =
            (&mut self.directory.core(thread).private.first, access.kind.writes());
        let (had_line, was_invalidated) = (first.has(local), first.was_invalidated(local));
        let has_first = !COHERENT || self.tree.first.is_some();
        let evicted = if has_first { first.touch(line, local) } else { Some(Class::Cold) };
        if COHERENT && has_first && (!had_line || writes && !first.is_exclusive(local)) {
            self.acquire(thread, (line, local), writes);
        }
        let Some(evicted) = evicted else { return };

        // A line that the thread has had is new to no level.
        let new = if !had_line && (self.has_skimmed || self.directory.is_after_gap(batch.space)) {
            Class::Unknown
        } else {
            Class::Cold
        };
        let absent = if was_invalidated { Class::Coherence } else { new };
        let row = self.tally.row(access.site, batch.object(index));
        self.tally.count(row, counter(0, if had_line { evicted } else { absent }));
        let global = if COHERENT { self.directory.core(thread).view.global(local) } else { 0 };
        self.waiting.push(Miss {
            thread,
            line,
            private: (local, absent),
            shared: (global, new),
            row,
        });
        if self.waiting.len() == u64::BITS as usize {
            self.pass_on();
        }
    }

    #[inline(never)]
    fn acquire(&mut self, thread: ThreadId, (line, local): (u64, usize), writes: bool) {
        if writes && self.directory.may_be_shared(thread, local) {
            self.pass_on();
        }
        let is_exclusive =
            self.directory.acquire(thread, local, writes, |other, id| match writes {
                true if other.first.has(id) => other.remove(line, id, true),
                _ => other.first.set_exclusive(id, false),
            });
        self.directory.core(thread).private.first.set_exclusive(local, is_exclusive);
    }

    /// Gives the waiting misses to the later levels, one level after another. Their state is large, and
    /// so the waits for it overlap.
    #[inline(never)]
    fn pass_on(&mut self) {
        let Some(all) = u64::MAX.checked_shr(u64::BITS - self.waiting.len() as u32) else { return };
        self.missed.fill(0);
        self.missed[0] = all;
        host::tuned(
            self,
            #[inline(always)]
            |this| {
                let Self { tree, directory, shared, waiting, missed, tally, .. } = this;
                for (index, family) in tree.private.iter().enumerate() {
                    pass(family, waiting, missed, tally, directory, |directory, miss| {
                        (&mut directory.core(miss.thread).private.later[index], miss.private)
                    });
                }
                for (family, caches) in tree.shared.iter().zip(shared) {
                    pass(family, waiting, missed, tally, caches, |caches, miss| {
                        (caches, miss.shared)
                    });
                }
            },
        );
        self.waiting.clear();
    }
}

/// Gives a family the references that missed its parent. `find` picks their caches from `owner`.
#[inline(always)]
fn pass<O>(
    family: &Family,
    waiting: &[Miss],
    missed: &mut [u64],
    tally: &mut Tally,
    owner: &mut O,
    find: impl for<'o> Fn(&'o mut O, &Miss) -> (&'o mut Siblings, (usize, Class)),
) {
    let arrived = missed[family.parent];
    for miss in ones(arrived).map(|number| &waiting[number]) {
        let (caches, (id, _)) = find(owner, miss);
        caches.prefetch(miss.line, id);
    }
    for number in ones(arrived) {
        let miss = &waiting[number];
        let (caches, (id, absent)) = find(owner, miss);
        caches.touch(miss.line, id, absent, |member, class| {
            let cache = family.members[member].0;
            tally.count(miss.row, counter(cache, class));
            missed[cache] |= 1 << number;
        });
    }
}

/// The positions of the set bits, lowest first.
#[inline(always)]
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

impl Observer<Counts> for Simulator<'_> {
    fn feed(&mut self, slice: &Steps) {
        self.has_skimmed |= slice.is_skimmed();
        for step in &slice.steps {
            let Step::Runs(runs) = step else {
                self.directory.follow(step, |line, global| {
                    self.shared.iter_mut().for_each(|caches| caches.remove(line, global));
                });
                continue;
            };
            // Without coherence, no thread's caches depend on another's accesses.
            let (merged, apart) = (&slice.runs[runs.clone()], || slice.by_thread(runs.clone()));
            match (self.tree.is_coherent, self.tree.line_bits) {
                (false, 6) => self.run::<false, 6>(slice, &apart()),
                (false, 12) => self.run::<false, 12>(slice, &apart()),
                (false, _) => self.run::<false, 0>(slice, &apart()),
                (true, 6) => self.run::<true, 6>(slice, merged),
                (true, _) => self.run::<true, 0>(slice, merged),
            }
        }
    }

    fn harvest(&mut self) -> Counts {
        Counts::of(Some(self.index), &mut self.tally)
    }

    fn finish(mut self: Box<Self>) -> Counts {
        self.harvest()
    }
}
