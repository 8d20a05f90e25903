//! Simulates cache hierarchies and TLBs, and says why each miss happened.
//!
//! ```text
//! filter ─▶ log ─▶ parts, by set ─▶ report ─▶ classifiers, by level and core
//! ```
//!
//! `plan` joins the configurations into trees. In each slice a `filter` runs a tree's `first` level from
//! empty, and logs what may miss it. Each `part` owns some of the sets of all caches: it knows what the
//! first level held before, and runs the later levels. Whether a miss is a conflict only a fully
//! associative `twin` of the cache can tell. That spans all parts, so a `classifier` of its own runs it.

mod classifier;
mod filter;
mod first;
mod intervals;
mod level;
mod log;
mod machine;
mod page;
mod part;
mod plan;
mod recency;
mod report;
mod rows;
mod sets;
mod tally;
mod twin;

use std::sync::Arc;

use classifier::Classifier;
use filter::Filter;
use log::Log;
use part::Part;
pub use plan::hierarchies;
use plan::{Forest, Tree};
use report::Report;
use rewake_formats::{tables::TableError, trace::SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tally::{Counter, Tally};

use super::{Analysis, Output};
use crate::{
    Options,
    coherence::Change,
    engine::{self, Edges, Keys, Lookout, Outbox, Owners, Sheet, Sliced, Start, Worker},
    events::{ObjectKey, Step, Steps, Wants},
    shared_memory::SharedMemory,
    subject::Subject,
};

/// The most that a worker keeps for lines. More would save few edges.
const WORKER_ROOM: u64 = 16 << 20;

pub struct Cache(Forest);

/// The counters of a site and object in each tree. Under no tree are those of the [`Counter`].
#[derive(Default, Serialize, Deserialize)]
pub struct Counts(FxHashMap<(Option<usize>, SiteId, ObjectKey), Vec<u64>>);

impl Counts {
    /// Empties the tally.
    fn of(tree: Option<usize>, tally: &mut Tally) -> Self {
        let tally = tally.take();
        Self(tally.rows().map(|((site, object), row)| ((tree, site, object), row.into())).collect())
    }
}

fn add(sums: &mut Vec<u64>, counters: &[u64]) {
    sums.resize(counters.len(), 0);
    sums.iter_mut().zip(counters).for_each(|(sum, count)| *sum += count);
}

impl engine::Counts for Counts {
    fn merge(&mut self, other: Self) {
        for (key, counters) in other.0 {
            add(self.0.entry(key).or_default(), &counters);
        }
    }

    fn scale(&mut self, factor: u64) {
        self.0.values_mut().flatten().for_each(|count| *count *= factor);
    }

    fn translate(&mut self, keys: &Keys) {
        for ((tree, site, object), counters) in std::mem::take(&mut self.0) {
            add(self.0.entry((tree, site, keys.object(object))).or_default(), &counters);
        }
    }
}

/// The edges of this analysis.
#[derive(Serialize, Deserialize)]
pub enum Letter {
    Log(Log),
    /// Only the edges of workers are saved.
    #[serde(skip)]
    Report(Report),
}

impl Edges for Letter {
    fn size(&self) -> usize {
        match self {
            Self::Log(log) => log.size(),
            Self::Report(report) => report.size(),
        }
    }

    fn translate(&mut self, keys: &Keys) {
        if let Self::Log(log) = self {
            log.translate(keys);
        }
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

impl Sliced for Cache {
    const INTERLEAVED: bool = true;
    type Counts = Counts;
    type Edges = Letter;

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
        wants.runs = true;
        wants.objects = true;
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Counts, Letter> + 'a> {
        Box::new(CacheLookout { plan: &self.0, memory: SharedMemory::new(subject.trace) })
    }

    fn measure(&self, counts: &Counts, _: &Subject, sheet: &mut Sheet) {
        intervals::measure(&self.0, counts, sheet);
    }

    fn owners<'a>(&'a self, subject: &'a Subject, room: Option<u64>) -> Owners<'a, Counts, Letter> {
        // The longer its lines, the fewer a tree has for the same footprint.
        let weight = |tree: &Tree| 0.5_f64.powi(tree.line_bits as i32);
        let whole: f64 = self.0.trees.iter().map(weight).sum();
        let mut owners: Owners<Counts, Letter> = Vec::new();
        for tree in &self.0.trees {
            let share = weight(tree) / whole / tree.parts.len() as f64;
            let room = room.map(|room| (room as f64 * share) as u64);
            for number in 0..tree.parts.len() {
                owners.push(Box::new(Part::new(subject.trace, tree, number, room)));
            }
            for family in tree.families() {
                let classifier = |_| Box::new(Classifier::new(tree, family)) as _;
                owners.extend(family.owners.clone().map(classifier));
            }
        }
        owners
    }
}

struct CacheLookout<'a> {
    plan: &'a Forest,
    memory: SharedMemory<'a>,
}

impl<'a> Lookout<'a, Counts, Letter> for CacheLookout<'a> {
    fn feed(&mut self, steps: &Steps) {
        steps.steps.iter().for_each(|step| self.memory.follow(step, |_, _| {}));
    }

    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Counts, Letter> + 'a> {
        let trees = &self.plan.trees;
        let room = start.room.min(WORKER_ROOM) / trees.len() as u64;
        Box::new(CacheWorker {
            memory: self.memory.clone(),
            filters: trees.iter().map(|tree| Filter::new(tree, room, start.role)).collect(),
            counter: Counter::new(trees),
        })
    }
}

struct CacheWorker<'a> {
    memory: SharedMemory<'a>,
    /// By tree.
    filters: Vec<Filter<'a>>,
    counter: Counter,
}

impl Worker<Counts, Letter> for CacheWorker<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Letter>) {
        self.counter.feed(steps);
        for step in &steps.steps {
            let changes = Change::of(step, &mut self.memory);
            for filter in &mut self.filters {
                changes.iter().for_each(|change| filter.change(change));
                match step {
                    Step::Runs(runs) => filter.run(steps, runs.clone(), &self.memory),
                    Step::Window(window) => filter.open_window(window),
                    _ => {}
                }
            }
        }
        self.filters.iter_mut().for_each(|filter| filter.send(outbox));
    }

    fn finish(self: Box<Self>, outbox: &mut Outbox<Letter>) -> Counts {
        self.filters.into_iter().for_each(|filter| filter.finish(outbox));
        self.counter.finish()
    }
}

impl Analysis for Cache {
    const NAME: &'static str = "cache";
    const BY_DEFAULT: &'static [&'static str] = &[];
    const ESTIMATED: &'static [&'static str] = Self::KINDS;

    fn is_implied(options: &Options) -> bool {
        !options.caches.is_empty() || !options.tlbs.is_empty()
    }

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        let reason = "the default caches cannot have lines of that size; pass --cache";
        hierarchies(subject.trace, subject.options).0.is_empty().then_some(reason)
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self(Forest::new(subject))
    }

    fn write(&self, counts: Counts, output: &mut Output) -> Result<(), TableError> {
        intervals::write(&self.0, output)?;
        rows::write(&self.0, counts, output)
    }
}
