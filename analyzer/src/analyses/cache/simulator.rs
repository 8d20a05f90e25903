//! Runs the merged order through one tree of caches.

use rewake_formats::caches::Geometry;

use super::{
    Counts,
    levels::{Class, First, Siblings},
    plan::{Family, Tree},
    tally::Tally,
};
use crate::{
    analyses::Worker,
    coherence::{Core, Directory, Private},
    events::{Batch, Run, Slice, Step},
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

/// The counters of a site and object are the references beyond one for each access, and then for
/// each cache its misses by class.
pub fn counter(cache: usize, class: Class) -> usize {
    1 + cache * Class::COUNT + class as usize
}

pub struct Simulator<'a> {
    /// Its index among the trees.
    index: usize,
    tree: &'a Tree,
    directory: Directory<Caches>,
    /// One for each of [`Tree::shared`].
    shared: Vec<Siblings>,
    /// By cache: the number of the last reference that missed it, among those that missed the first.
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
            missed: vec![0; tree.caches],
            has_skimmed: false,
            tally: Tally::new(counter(tree.caches, Class::Cold)),
        }
    }

    /// Nearly all accesses end in the inner loop. It is compiled apart for the usual sizes of line and
    /// page, given as `BITS`; 0 stands for any.
    fn run<const COHERENT: bool, const BITS: u32>(&mut self, slice: &Slice, runs: &[Run]) {
        host::tuned(
            self,
            #[inline(always)]
            move |this| this.take::<COHERENT, BITS>(slice, runs),
        );
    }

    #[inline(always)]
    fn take<const COHERENT: bool, const BITS: u32>(&mut self, slice: &Slice, runs: &[Run]) {
        let (tree, bits) = (self.tree, if BITS == 0 { self.tree.line_bits } else { BITS });
        for run in runs {
            let batch = &*slice.batches[run.batch as usize];
            let (mut next, end) = (run.start as usize, run.end as usize);
            while next < end {
                let Core { view, private } =
                    self.directory.enter(batch.thread, || Caches::new(tree));
                let accesses = &batch.accesses[next..end];
                next += private.first.touch_hits::<COHERENT, _>(accesses, |access| {
                    let last = access.address.wrapping_add(access.size.into()).wrapping_sub(1);
                    let local = view.recall(access.address >> bits)?;
                    (access.address ^ last < 1 << bits).then_some((local, access.kind.writes()))
                });
                if next < end {
                    self.access::<COHERENT>(batch, next, bits);
                    next += 1;
                }
            }
        }
    }

    /// An access that may miss, or that spans lines.
    #[inline(always)]
    fn access<const COHERENT: bool>(&mut self, batch: &Batch, index: usize, bits: u32) {
        let access = &batch.accesses[index];
        let (mut line, last) = access.lines(bits).into_inner();
        if line < last {
            self.tally.row(access.site, batch.object(index))[0] += last - line;
            loop {
                let Core { view, private } = self.directory.core(batch.thread);
                let locate = |&line: &u64| Some((view.recall(line)?, access.kind.writes()));
                if private.first.touch_hits::<COHERENT, _>(&[line], locate) == 0 {
                    self.reference::<COHERENT>(batch, index, line);
                }
                if line == last {
                    return;
                }
                line += 1;
            }
        }
        self.reference::<COHERENT>(batch, index, line);
    }

    #[inline(never)]
    fn reference<const COHERENT: bool>(&mut self, batch: &Batch, index: usize, line: u64) {
        let Self { tree, directory, missed, .. } = self;
        let (access, thread) = (&batch.accesses[index], batch.thread);
        let local = directory.locate(batch.space, thread, line);
        let (first, writes) = (&mut directory.core(thread).private.first, access.kind.writes());
        let (had_line, was_invalidated) = (first.has(local), first.was_invalidated(local));
        let has_first = !COHERENT || tree.first.is_some();
        let evicted = if has_first { first.touch(line, local) } else { Some(Class::Cold) };
        if COHERENT && has_first && (!had_line || writes && !first.is_exclusive(local)) {
            let is_exclusive = directory.acquire(thread, local, writes, |other, id| match writes {
                true if other.first.has(id) => other.remove(line, id, true),
                _ => other.first.set_exclusive(id, false),
            });
            directory.core(thread).private.first.set_exclusive(local, is_exclusive);
        }
        let Some(evicted) = evicted else { return };

        // A line that the thread has had is new to no level.
        let new = if !had_line && (self.has_skimmed || directory.is_after_gap(batch.space)) {
            Class::Unknown
        } else {
            Class::Cold
        };
        let absent = if was_invalidated { Class::Coherence } else { new };
        let counters = self.tally.row(access.site, batch.object(index));
        counters[counter(0, if had_line { evicted } else { absent })] += 1;
        missed[0] += 1;
        let Core { view, private } = directory.core(thread);
        pass(&tree.private, &mut private.later, (line, local, absent), missed, counters);
        if COHERENT {
            pass(&tree.shared, &mut self.shared, (line, view.global(local), new), missed, counters);
        }
    }
}

/// Gives a line, with its id and its class if it is absent, to the families whose parent missed it.
#[inline(always)]
fn pass(
    families: &[Family],
    caches: &mut [Siblings],
    (line, id, absent): (u64, usize, Class),
    missed: &mut [u64],
    counters: &mut [u64],
) {
    let number = missed[0];
    for (family, caches) in families.iter().zip(caches) {
        if missed[family.parent] == number {
            caches.touch(line, id, absent, |member, class| {
                let cache = family.members[member].0;
                counters[counter(cache, class)] += 1;
                missed[cache] = number;
            });
        }
    }
}

impl Worker<Slice, Counts> for Simulator<'_> {
    fn feed(&mut self, slice: &Slice) {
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
