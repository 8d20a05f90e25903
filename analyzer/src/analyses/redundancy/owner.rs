//! An owner: the shadows of some zones of memory through the whole run, and a share of the totals.

use std::{io, mem::take};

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
    is_estimate: bool,
    /// They wait for the end, unless each slice has a weight of its own.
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
        let is_estimate = subject.options.estimate_flag().is_some();
        Self { stores, loads, is_estimate, pairs: PackedSums::default() }
    }

    fn add(&mut self, pairs: Vec<(Pair, Amount)>) {
        for (pair, Amount { count, bytes }) in pairs {
            self.pairs.add(pair.words(), [count, bytes]);
        }
    }

    fn add_own(&mut self) {
        let mut found = Vec::from_iter(self.stores.take_pairs());
        self.loads.iter_mut().for_each(|loads| found.extend(loads.take_pairs()));
        self.add(found);
    }
}

impl Owner<Findings, Edges> for Zones<'_> {
    fn join(&mut self, Edges { stores, loads, pairs }: Edges) -> io::Result<()> {
        self.add(pairs);
        self.stores.join(stores)?;
        self.loads.as_mut().map_or(Ok(()), |own| own.join(loads))
    }

    fn harvest(&mut self) -> Findings {
        // Its own tables are several times as large for each pair.
        self.add_own();
        let sampled = if self.is_estimate { take(&mut self.pairs) } else { PackedSums::default() };
        Findings { sampled, ..Findings::default() }
    }

    fn finish(mut self: Box<Self>) -> io::Result<Findings> {
        self.add_own();
        Ok(Findings { sums: self.pairs.into_runs(), ..Findings::default() })
    }
}
