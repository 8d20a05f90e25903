//! Accesses that did nothing: dead stores (DeadSpy), silent stores (RedSpy), redundant loads
//! (LoadSpy) and loaded zeros (ZeroSpy). State is per byte, and when in doubt there is no finding.
//!
//! One worker follows the [`stores`] and one the [`loads`], each through the whole merged order.

mod edges;
mod findings;
mod loads;
mod pages;
mod parts;
mod passes;
mod rows;
mod stores;

use findings::{Findings, Kind};
use loads::{Loads, Loops, Repeats, Zeros};
use passes::{Coverage, Pass};
use rewake_formats::tables::TableError;
use stores::Stores;

use super::{Analysis, Output};
use crate::{
    engine::{Lookout, Observer, Owners, Sliced, Whole, in_order},
    events::Wants,
    facts::tolerance::Tolerance,
    outside,
    subject::Subject,
};

pub struct Redundancy {
    /// By [`Kind`].
    chosen: [bool; 4],
    tolerance: Tolerance,
    /// None unless redundant loads are wanted.
    loops: Option<Loops>,
    /// What earlier replays have counted.
    stores_covered: Coverage,
    loads_covered: Coverage,
    is_first_replay: bool,
    /// Whether stores must be followed into an io_uring.
    has_rings: bool,
}

impl Redundancy {
    fn has(&self, kind: Kind) -> bool {
        self.chosen[kind as usize]
    }

    fn needs_stores(&self) -> bool {
        (self.has(Kind::DeadStore) || self.has(Kind::SilentStore)) && !self.stores_covered.is_all()
    }

    fn needs_loads(&self) -> bool {
        self.has(Kind::RedundantLoad) && !self.loads_covered.is_all()
    }
}

impl Sliced for Redundancy {
    type Counts = Findings;
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        let [dead, silent, redundant, zero] = self.chosen;
        (wants.accesses, wants.contexts, wants.points, wants.objects) = (true, true, true, true);
        wants.values |= silent || redundant || zero || self.has_rings;
        wants.clues |= dead || silent;
        wants.calls |= dead || silent || redundant;
        wants.blocks |= redundant;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Whole> + 'a> {
        Whole::lookout(
            usize::from(self.needs_stores())
                + usize::from(self.needs_loads() || self.has(Kind::RedundantZero)),
        )
    }

    fn owners<'a>(&'a self, subject: &'a Subject, _: Option<u64>) -> Owners<'a, Findings, Whole> {
        let mut workers: Vec<Box<dyn Observer<Findings>>> = Vec::new();
        if self.needs_stores() {
            let tolerance = self.has(Kind::SilentStore).then_some(&self.tolerance);
            workers.push(Box::new(Stores::new(subject, Pass::unlimited(), tolerance)));
        }
        let repeats = self
            .loops
            .as_ref()
            .map(|loops| Repeats::new(subject, Pass::unlimited(), loops, &self.tolerance));
        let zeros = self.has(Kind::RedundantZero).then(|| Zeros::new(subject.program));
        if repeats.is_some() || zeros.is_some() {
            workers.push(Box::new(Loads::new(repeats, zeros)));
        }
        in_order(workers)
    }
}

impl Analysis for Redundancy {
    const NAME: &'static str = "redundancy";
    const KINDS: &'static [&'static str] =
        &["dead_store", "silent_store", "redundant_load", "redundant_zero"];
    const ESTIMATED: &'static [&'static str] = Self::KINDS;

    fn obstacle(subject: &Subject, kind: &str) -> Option<&'static str> {
        subject.lack_of_values().filter(|_| kind != Kind::DeadStore.name())
    }

    fn new(subject: &Subject, kinds: &[&str]) -> Self {
        let chosen = std::array::from_fn(|kind| kinds.contains(&Self::KINDS[kind]));
        let has_stores = chosen[Kind::DeadStore as usize] || chosen[Kind::SilentStore as usize];
        Self {
            chosen,
            tolerance: Tolerance::new(subject),
            loops: chosen[Kind::RedundantLoad as usize].then(|| Loops::new(subject)),
            stores_covered: Coverage::default(),
            loads_covered: Coverage::default(),
            is_first_replay: true,
            has_rings: has_stores
                && subject.has_values
                && outside::may_have_rings(subject.trace, subject.program),
        }
    }

    fn write(&self, mut findings: Findings, output: &mut Output) -> Result<(), TableError> {
        findings.pairs.retain(|pair, _| self.has(pair.kind));
        rows::write(findings, output)
    }
}
