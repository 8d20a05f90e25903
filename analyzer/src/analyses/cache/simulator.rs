//! The owner of one tree: it settles what workers could not of the first level, and runs the others.

use std::io;

use rewake_formats::{
    caches::Geometry,
    trace::{SpaceId, ThreadId, Trace},
};
use rustc_hash::FxHashSet;

use super::{
    Counts,
    levels::{Class, Inherited, Siblings},
    log::{Fill, Log, Note, Outcome, Reference},
    plan::{Family, Tree},
    tally::Tally,
};
use crate::{
    coherence::{Change, Core, Directory, Private},
    engine::Owner,
    host,
    shared_memory::SHARED,
};

/// The caches of one thread.
struct Caches {
    space: SpaceId,
    /// An index into [`Simulator::shared`].
    domain: usize,
    first: Inherited,
    /// One for each of [`Tree::private`].
    later: Vec<Siblings>,
}

impl Caches {
    fn remove(&mut self, line: u64, local: usize, by_write: bool) {
        self.first.remove(line, local, by_write);
        self.later.iter_mut().for_each(|caches| caches.remove(line, local, by_write));
    }
}

impl Private for Caches {
    fn forget(&mut self, line: u64, local: usize) {
        self.remove(line, local, false);
    }
}

fn siblings(tree: &Tree, families: &[Family]) -> Vec<Siblings> {
    let caches = |family: &Family| Siblings::new(family.members.iter().map(|m| m.1), tree.homes);
    families.iter().map(caches).collect()
}

/// The counters of a site and object are, for each cache, its misses by class.
pub fn counter(cache: usize, class: Class) -> usize {
    cache * Class::COUNT + class as usize
}

/// A reference that missed the first level.
struct Miss {
    thread: ThreadId,
    domain: usize,
    line: u64,
    local: usize,
    global: usize,
    /// Its class in a cache that never had the line.
    new: Class,
    /// In the tally.
    row: usize,
}

pub struct Simulator<'a> {
    trace: &'a Trace,
    /// Its index among the trees.
    index: usize,
    tree: &'a Tree,
    directory: Directory<Caches>,
    /// The thread on each core. A new one takes the first that is free.
    cores: Vec<Option<ThreadId>>,
    /// By domain: one for each of [`Tree::shared`].
    shared: Vec<Vec<Siblings>>,
    /// What the later levels have yet to see. They must see it before anything takes a line from them.
    waiting: Vec<Miss>,
    /// By cache: a bit for each of those that missed it.
    missed: Vec<u64>,
    tally: Tally,
    /// The spaces whose window has opened after a gap.
    after_gap: FxHashSet<SpaceId>,
    /// Whether any accesses were left out, so that no line is known to be new.
    has_skimmed: bool,
}

impl<'a> Simulator<'a> {
    pub fn new(trace: &'a Trace, index: usize, tree: &'a Tree) -> Self {
        Self {
            trace,
            index,
            tree,
            directory: Directory::new(tree.line_bits),
            cores: Vec::new(),
            shared: Vec::new(),
            waiting: Vec::new(),
            missed: vec![0; tree.caches],
            tally: Tally::new(counter(tree.caches, Class::Cold)),
            after_gap: FxHashSet::default(),
            has_skimmed: false,
        }
    }

    /// A thread's space and domain.
    #[inline(always)]
    fn enter(&mut self, thread: ThreadId) -> (SpaceId, usize) {
        let Self { trace, tree, directory, cores, shared, .. } = self;
        let core = directory.enter(thread, || {
            let core = cores.iter().position(Option::is_none).unwrap_or(cores.len());
            cores.resize(cores.len().max(core + 1), None);
            cores[core] = Some(thread);
            let domain = tree.domains.of_core(core);
            shared.resize_with(shared.len().max(domain + 1), || siblings(tree, &tree.shared));
            let first = tree.first.unwrap_or(Geometry { sets: 1, ways: 1 });
            Caches {
                space: trace.threads()[thread.index()].start.space,
                domain,
                first: Inherited::new(first, tree.homes),
                later: siblings(tree, &tree.private),
            }
        });
        (core.private.space, core.private.domain)
    }

    #[inline(never)]
    fn take(&mut self, references: &[Reference], fills: &mut impl Iterator<Item = Fill>) {
        references.iter().for_each(|reference| self.reference(reference, fills));
        self.pass_on();
    }

    #[inline(always)]
    fn reference(&mut self, reference: &Reference, fills: &mut impl Iterator<Item = Fill>) {
        let &Reference { line, site, object, thread, outcome, takes, is_shared } = reference;
        let (space, domain) = self.enter(thread);
        let local = self.directory.locate(if is_shared { SHARED } else { space }, thread, line);
        let is_unknown = self.has_skimmed || self.after_gap.contains(&space);
        let new = if is_unknown { Class::Unknown } else { Class::Cold };
        let Core { view, private } = self.directory.core(thread);
        let global = if self.tree.is_coherent { view.global(local) } else { 0 };
        let class = match outcome {
            Outcome::Hit => None,
            Outcome::Capacity => Some(Class::Capacity),
            Outcome::Conflict => Some(Class::Conflict),
            Outcome::Absent => {
                let fill = fills.next().expect("an absent line has a fill");
                private.first.hand_over(line, local, fill, new)
            }
        };
        let mut miss = Miss { thread, domain, line, local, global, new, row: 0 };
        if takes {
            self.take_from_others(&miss);
        } else if self.tree.is_coherent && outcome == Outcome::Absent {
            self.directory.acquire(thread, local, false, |_, _| {});
        }
        let Some(class) = class else { return };
        miss.row = self.tally.row(site, object);
        self.tally.count(miss.row, counter(0, class));
        self.waiting.push(miss);
        if self.waiting.len() == u64::BITS as usize {
            self.pass_on();
        }
    }

    /// Takes a line that is written out of other threads' caches, and those of other domains.
    #[inline(never)]
    fn take_from_others(&mut self, write: &Miss) {
        let &Miss { thread, domain, line, local, global, .. } = write;
        let others = (0..self.shared.len()).filter(|&other| other != domain);
        let is_elsewhere = others.clone().flat_map(|it| &self.shared[it]).any(|it| it.has(global));
        if is_elsewhere || self.directory.may_be_shared(thread, local) {
            self.pass_on();
            for other in others {
                self.shared[other].iter_mut().for_each(|caches| caches.remove(line, global, true));
            }
        }
        self.directory.acquire(thread, local, true, |other, id| {
            if other.first.has(id) {
                other.remove(line, id, true);
            }
        });
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Change(change) => {
                self.directory.change(&change, |line, global| {
                    let shared = self.shared.iter_mut().flatten();
                    shared.for_each(|caches| caches.remove(line, global, false));
                });
                if let Change::ThreadEnd(thread) = change
                    && let Some(core) = self.cores.iter_mut().find(|core| **core == Some(thread))
                {
                    *core = None;
                }
            }
            Note::Window { space, after_gap: true } => _ = self.after_gap.insert(space),
            Note::Window { space, after_gap: false } => _ = self.after_gap.remove(&space),
            Note::Skimmed => self.has_skimmed = true,
            Note::Held(thread, lines) => {
                for held in lines {
                    let local = self.directory.local(thread, held.line);
                    self.directory.core(thread).private.first.take_back(held, local);
                }
            }
        }
    }

    /// Gives the waiting misses to the later levels, one level after another. Their state is large, and
    /// so the waits for it overlap.
    #[inline(never)]
    fn pass_on(&mut self) {
        let Some(all) = u64::MAX.checked_shr(u64::BITS - self.waiting.len() as u32) else { return };
        self.missed.fill(0);
        self.missed[0] = all;
        pass_levels(self);
        self.waiting.clear();
    }

    #[inline(always)]
    fn pass_levels(&mut self) {
        let Self { tree, directory, shared, waiting, missed, tally, .. } = self;
        for (index, family) in tree.private.iter().enumerate() {
            pass(family, waiting, missed, tally, directory, |directory, miss| {
                (&mut directory.core(miss.thread).private.later[index], miss.local)
            });
        }
        for (index, family) in tree.shared.iter().enumerate() {
            pass(family, waiting, missed, tally, shared, |shared, miss| {
                (&mut shared[miss.domain][index], miss.global)
            });
        }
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
    find: impl for<'o> Fn(&'o mut O, &Miss) -> (&'o mut Siblings, usize),
) {
    let arrived = missed[family.parent];
    for miss in ones(arrived).map(|number| &waiting[number]) {
        let (caches, id) = find(owner, miss);
        caches.prefetch(miss.line, id);
    }
    for number in ones(arrived) {
        let miss = &waiting[number];
        let (caches, id) = find(owner, miss);
        caches.touch(miss.line, id, miss.new, |member, class| {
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

impl Owner<Counts, Log> for Simulator<'_> {
    fn join(&mut self, log: Log) -> io::Result<()> {
        let mut fills = log.fills.into_iter();
        let mut taken = 0;
        for (position, note) in log.notes {
            self.take(&log.references[taken..position], &mut fills);
            taken = position;
            self.note(note);
        }
        self.take(&log.references[taken..], &mut fills);
        Ok(())
    }

    fn harvest(&mut self) -> Counts {
        Counts::of(Some(self.index), &mut self.tally)
    }

    fn finish(mut self: Box<Self>) -> Counts {
        self.harvest()
    }
}

host::tuned! {
    fn pass_levels(simulator: &mut Simulator) {
        simulator.pass_levels();
    }
}
