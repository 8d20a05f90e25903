//! Simulates cache hierarchies and TLBs, and says why each miss happened.
//!
//! `plan` joins the configurations into trees, and a `simulator` runs each tree. The accesses are the
//! same for all, so one more worker counts them.

mod levels;
mod plan;
mod recency;
mod rows;
mod simulator;
mod tally;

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
    engine::{self, Keys, Lookout, Owners, Sliced, Whole, in_order},
    events::{ObjectKey, Wants},
    subject::Subject,
};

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
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
        wants.runs = true;
        wants.objects = true;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Counts, Whole> + 'a> {
        Whole::lookout(self.0.trees.len() + 1)
    }

    fn owners<'a>(&'a self, _: &'a Subject, _: Option<u64>) -> Owners<'a, Counts, Whole> {
        let trees = self.0.trees.iter().enumerate();
        let simulators = trees.map(|(index, tree)| Box::new(Simulator::new(index, tree)) as _);
        in_order(simulators.chain([Box::new(Counter::new(&self.0.trees)) as _]))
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
