//! Accesses that did nothing: dead stores (DeadSpy), silent stores (RedSpy), redundant loads
//! (LoadSpy) and loaded zeros (ZeroSpy). State is per byte, and when in doubt there is no finding.
//!
//! One worker follows the [`stores`] and one the [`loads`], each through the whole merged order.

pub(super) mod class;
mod edges;
mod findings;
mod loads;
mod pages;
mod parts;
mod passes;
mod rows;
mod stores;
pub(super) mod tolerance;

use std::mem::take;

use findings::{Findings, Kind};
use loads::{Loads, Loops, Repeats, Zeros};
use passes::{Coverage, Pass};
use rewake_formats::tables::TableError;
use stores::Stores;
use tolerance::Tolerance;

use super::{Analysis, Output, State, Subject, Workers};
use crate::{
    events::{Slice, Wants},
    outside,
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

impl Analysis for Redundancy {
    const NAME: &'static str = "redundancy";
    const KINDS: &'static [&'static str] =
        &["dead_store", "silent_store", "redundant_load", "redundant_zero"];
    const ESTIMATED: &'static [&'static str] = Self::KINDS;
    type State = Findings;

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

    fn want(&self, wants: &mut Wants) {
        let [dead, silent, redundant, zero] = self.chosen;
        (wants.accesses, wants.contexts, wants.points, wants.objects) = (true, true, true, true);
        wants.values |= silent || redundant || zero || self.has_rings;
        wants.clues |= dead || silent;
        wants.calls |= dead || silent || redundant;
        wants.blocks |= redundant;
    }

    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, Findings> {
        let (stores, loads) = (self.needs_stores(), self.needs_loads());
        // A byte that is loaded costs over twice as much as one that is stored.
        let weights = [3 * u64::from(stores), 7 * u64::from(loads)];
        let share =
            |weight: u64| Some(subject.options.memory? / (weights[0] + weights[1]) * weight);
        let mut workers: Workers<_, _> = Vec::new();
        if stores {
            let pass = Pass::new(&self.stores_covered, share(weights[0]));
            let tolerance = self.has(Kind::SilentStore).then_some(&self.tolerance);
            workers.push(Box::new(Stores::new(subject, pass, tolerance)));
        }
        let repeats = self.loops.as_ref().filter(|_| loads).map(|loops| {
            let pass = Pass::new(&self.loads_covered, share(weights[1]));
            Repeats::new(subject, pass, loops, &self.tolerance)
        });
        let zeros = (self.has(Kind::RedundantZero) && self.is_first_replay)
            .then(|| Zeros::new(subject.program));
        if repeats.is_some() || zeros.is_some() {
            workers.push(Box::new(Loads::new(repeats, zeros)));
        }
        workers
    }

    fn replay_again(&mut self, found: &Findings) -> bool {
        self.stores_covered = found.stores_covered.clone();
        self.loads_covered = found.loads_covered.clone();
        self.is_first_replay = false;
        self.needs_stores() || self.needs_loads()
    }

    /// Where threads share a space, a store at an edge depends on the other threads' accesses before it.
    /// A request in an io_uring depends on stores of any age.
    fn can_be_cut(&self, subject: &Subject) -> bool {
        !subject.has_threads()
            && !self.has_rings
            && self.tolerance.is_exact()
            && subject.options.memory.is_none()
    }

    fn join(&self, _: &Subject, earlier: &mut Findings, mut later: Findings) {
        let (mut past, edges) = (take(&mut earlier.edges), take(&mut later.edges));
        earlier.merge(later);
        past.join(edges, earlier);
        earlier.edges = past;
    }

    fn write(&self, mut findings: Findings, output: &mut Output) -> Result<(), TableError> {
        findings.pairs.retain(|pair, _| self.has(pair.kind));
        rows::write(findings, output)
    }
}
