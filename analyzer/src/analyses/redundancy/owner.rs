//! An owner: the shadows of some zones of memory through the whole run, and a share of the totals.

use std::io;

use super::{
    Redundancy,
    edges::Edges,
    findings::{Amount, Findings, Kind, Pair},
    loads::LastLoads,
    room::LEAST_ROOM,
    stores::LastStores,
};
use crate::{engine::Owner, maps::PackedSums, subject::Subject};

pub struct Zones<'a> {
    stores: LastStores,
    loads: Option<LastLoads<'a>>,
    /// How many times what those two have found counts.
    weight: u64,
    /// They are weighted already, so they wait for the end, which an estimate does not scale.
    pairs: PackedSums<2>,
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
        Self { stores, loads, weight: 1, pairs: PackedSums::default() }
    }

    fn add(&mut self, pairs: Vec<(Pair, Amount)>) {
        for (pair, Amount { count, bytes }) in pairs.into_iter().filter(|_| self.weight > 0) {
            self.pairs.add(pair.words(), [count * self.weight, bytes * self.weight]);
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
        // Its own tables are several times as large for each pair.
        self.add_own();
        Findings::default()
    }

    fn finish(mut self: Box<Self>) -> io::Result<Findings> {
        self.add_own();
        Ok(Findings { sums: self.pairs.into_runs(), ..Findings::default() })
    }
}
