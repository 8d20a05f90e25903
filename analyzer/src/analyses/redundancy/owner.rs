//! An owner: the shadows of some zones of memory through the whole run, and a share of the totals.

use std::io;

use rustc_hash::FxHashMap;

use super::{
    Redundancy,
    edges::Edges,
    findings::{Amount, Findings, Kind, Pair},
    loads::LastLoads,
    room::LEAST_ROOM,
    stores::LastStores,
};
use crate::{engine::Owner, subject::Subject};

pub struct Zones<'a> {
    stores: LastStores,
    loads: Option<LastLoads<'a>>,
    /// How many times what those two have found counts.
    weight: u64,
    /// They are weighted already, so they wait for the end, which an estimate does not scale.
    pairs: FxHashMap<Pair, Amount>,
}

impl<'a> Zones<'a> {
    pub fn new(
        analysis: &'a Redundancy,
        subject: &'a Subject,
        index: usize,
        room: Option<u64>,
    ) -> Self {
        let tenths = |count: u64| room.map(|room| (room / 10 * count).max(LEAST_ROOM));
        // A byte that is loaded costs over twice as much as one that is stored.
        let stores = LastStores::new(tenths(3));
        let loads = (analysis.has(Kind::RedundantLoad))
            .then(|| LastLoads::new(subject.trace, &analysis.tolerance, index, tenths(7)));
        Self { stores, loads, weight: 1, pairs: FxHashMap::default() }
    }

    fn add(&mut self, pairs: Vec<(Pair, Amount)>) {
        for (pair, Amount { count, bytes }) in pairs.into_iter().filter(|_| self.weight > 0) {
            *self.pairs.entry(pair).or_default() +=
                Amount { count: count * self.weight, bytes: bytes * self.weight };
        }
    }

    fn add_own(&mut self) {
        let mut found = Vec::from_iter(self.stores.take_pairs());
        self.loads.iter_mut().for_each(|loads| found.extend(loads.take_pairs()));
        self.add(found);
    }
}

impl Owner<Findings, Edges> for Zones<'_> {
    fn join(&mut self, Edges { weight, stores, loads, pairs }: Edges) -> io::Result<()> {
        if weight != self.weight {
            self.add_own();
            self.weight = weight;
        }
        self.add(pairs);
        self.stores.join(stores)?;
        self.loads.as_mut().map_or(Ok(()), |own| own.join(loads))
    }

    fn harvest(&mut self) -> Findings {
        Findings::default()
    }

    fn finish(mut self: Box<Self>) -> io::Result<Findings> {
        self.add_own();
        Ok(Findings { pairs: self.pairs.into_iter().collect(), ..Findings::default() })
    }
}
