//! The lookout and the worker: they run the halves for stores and for loads side by side.

use std::{hash::BuildHasher, sync::Arc};

use rustc_hash::FxBuildHasher;

use super::{
    Redundancy,
    edges::{Edges, OWNERS},
    findings::{Amount, Findings, Kind, Pair, Tally},
    loads::{Loads, Nests, Repeats, Zeros},
    stores::{Stores, Surroundings},
};
use crate::{
    contexts::PointSites,
    engine::{Lookout, Outbox, Start, Worker},
    events::Steps,
    facts::class::Class,
    subject::Subject,
};

/// Edges go out once there are so many bytes of them.
const POST_SIZE: usize = if cfg!(test) { 1 << 10 } else { 2 << 20 };
/// The part of a task's room that is for counts. Beyond that they go to the owners.
const COUNTS_SHARE: u64 = 6;
/// With less than this, the owners would get the same pairs again and again.
const LEAST_COUNTS_ROOM: u64 = if cfg!(test) { 1 << 14 } else { 4 << 20 };

/// What a worker must know of the time before it.
pub struct Past<'a> {
    analysis: &'a Redundancy,
    subject: &'a Subject<'a>,
    surroundings: Option<Surroundings<'a>>,
    nests: Option<Nests<'a>>,
}

impl<'a> Past<'a> {
    pub fn new(analysis: &'a Redundancy, subject: &'a Subject) -> Self {
        let surroundings = analysis.has_stores().then(|| Surroundings::new(subject));
        let nests = analysis.loops.as_ref().map(|loops| Nests::new(subject.trace, loops));
        Self { analysis, subject, surroundings, nests }
    }
}

impl<'a> Lookout<'a, Findings, Edges> for Past<'a> {
    fn feed(&mut self, steps: &Steps) {
        self.surroundings.iter_mut().for_each(|surroundings| surroundings.skim(steps));
        self.nests.iter_mut().for_each(|nests| nests.skim(steps));
    }

    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Findings, Edges> + 'a> {
        let Self { analysis, subject, .. } = *self;
        let silent = analysis.has(Kind::SilentStore).then_some(&analysis.tolerance);
        let stores =
            self.surroundings.as_ref().map(|known| Stores::new(subject, known, silent, start));
        let repeats =
            self.nests.as_ref().map(|nests| Repeats::new(nests, &analysis.tolerance, start));
        let is_counted = start.role.weight() > 0;
        let has_zeros = is_counted && analysis.has(Kind::RedundantZero);
        let zeros = has_zeros.then(|| Zeros::new(subject.program));
        Box::new(Finder {
            analysis,
            point_sites: start.point_sites.clone(),
            stores,
            loads: Loads::new(repeats, zeros),
            is_counted,
            counts_room: (start.room / COUNTS_SHARE).max(LEAST_COUNTS_ROOM) as usize,
        })
    }
}

struct Finder<'a> {
    analysis: &'a Redundancy,
    point_sites: Arc<PointSites>,
    stores: Option<Stores<'a>>,
    loads: Loads<'a>,
    is_counted: bool,
    counts_room: usize,
}

impl Finder<'_> {
    /// Sends the pairs that it has counted, with all other edges.
    fn post_counts(&mut self, outbox: &mut Outbox<Edges>) {
        let mut pairs = <[Vec<_>; OWNERS]>::default();
        // Other bits than those that the owner's table looks at.
        let owner = |pair: Pair| (FxBuildHasher.hash_one(pair) >> 32) as usize % OWNERS;
        // Most pairs of a large program are of the classes whose contexts no table has.
        let mut by_site = Tally::default();
        let stored = self.stores.iter_mut().flat_map(Stores::take_counts);
        for (pair, amount) in stored.chain(self.loads.take_counts()).filter(|_| self.is_counted) {
            match self.analysis.class(pair, self.point_sites.site(pair.point())) {
                Class::Data => pairs[owner(pair)].push((pair, amount)),
                _ => by_site.add(pair.with_points(|key| self.point_sites.at_root(key)), amount),
            }
        }
        by_site.take().for_each(|found| pairs[owner(found.0)].push(found));
        pairs.iter_mut().for_each(Vec::shrink_to_fit);
        self.post(pairs, outbox);
    }

    /// `pairs` are by owner.
    fn post(&mut self, pairs: [Vec<(Pair, Amount)>; OWNERS], outbox: &mut Outbox<Edges>) {
        for (owner, pairs) in pairs.into_iter().enumerate() {
            let stores =
                self.stores.as_mut().map(|stores| stores.take_log(owner)).unwrap_or_default();
            let loads = self.loads.take_log(owner);
            if !(stores.is_empty() && loads.ops.is_empty() && pairs.is_empty()) {
                outbox.push((owner, Edges { stores, loads, pairs }));
            }
        }
    }
}

impl Worker<Findings, Edges> for Finder<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Edges>) {
        self.stores.iter_mut().for_each(|stores| stores.feed(steps));
        self.loads.feed(steps);
        let stores = self.stores.as_ref();
        if stores.map_or(0, Stores::counts_size) + self.loads.counts_size() > self.counts_room {
            self.post_counts(outbox);
        } else if stores.map_or(0, Stores::logged) + self.loads.logged() >= POST_SIZE {
            self.post(Default::default(), outbox);
        }
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Edges>) -> Findings {
        self.stores.iter_mut().for_each(Stores::finish);
        let mut findings = Findings::default();
        self.loads.finish(&mut findings);
        self.post_counts(outbox);
        findings
    }
}
