//! Simulates cache hierarchies and TLBs, and says why each miss happened.
//!
//! `plan` joins the configurations into trees. In each slice a `filter` runs a tree's first level from
//! empty, and sends what may miss it, in a `log`, to the tree's `simulator`. That knows what the first
//! level held before, and runs the later levels.

mod filter;
mod levels;
mod log;
mod plan;
mod recency;
mod rows;
mod simulator;
mod tally;

use std::sync::Arc;

use filter::Filter;
use log::Log;
use plan::Plan;
pub use plan::hierarchies;
use rewake_formats::{tables::TableError, trace::SiteId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use simulator::Simulator;
use tally::{Counter, Tally};

use super::{Analysis, Output};
use crate::{
    Options,
    coherence::Change,
    engine::{self, Keys, Lookout, Outbox, Owners, Sliced, Start, Worker},
    events::{ObjectKey, Step, Steps, Wants},
    shared_memory::SharedMemory,
    subject::Subject,
};

/// The most that a worker keeps for lines. More would save few edges.
const WORKER_ROOM: u64 = 32 << 20;

pub struct Cache(Plan);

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

impl Sliced for Cache {
    const INTERLEAVED: bool = true;
    type Counts = Counts;
    type Edges = Log;

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
        wants.runs = true;
        wants.objects = true;
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Counts, Log> + 'a> {
        Box::new(CacheLookout { plan: &self.0, memory: SharedMemory::new(subject.trace) })
    }

    fn owners<'a>(&'a self, subject: &'a Subject, _: Option<u64>) -> Owners<'a, Counts, Log> {
        let trees = self.0.trees.iter().enumerate();
        trees
            .map(|(index, tree)| Box::new(Simulator::new(subject.trace, index, tree)) as _)
            .collect()
    }
}

struct CacheLookout<'a> {
    plan: &'a Plan,
    memory: SharedMemory<'a>,
}

impl<'a> Lookout<'a, Counts, Log> for CacheLookout<'a> {
    fn feed(&mut self, steps: &Steps) {
        steps.steps.iter().for_each(|step| self.memory.follow(step, |_, _| {}));
    }

    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Counts, Log> + 'a> {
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

impl Worker<Counts, Log> for CacheWorker<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Log>) {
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
        let filters = self.filters.iter_mut().enumerate();
        outbox.extend(filters.filter_map(|(tree, filter)| Some((tree, filter.full_log()?))));
    }

    fn finish(self: Box<Self>, outbox: &mut Outbox<Log>) -> Counts {
        outbox.extend(self.filters.into_iter().map(Filter::finish).enumerate());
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
        Self(Plan::new(subject))
    }

    fn write(&self, counts: Counts, output: &mut Output) -> Result<(), TableError> {
        rows::write(&self.0, counts, output)
    }
}
