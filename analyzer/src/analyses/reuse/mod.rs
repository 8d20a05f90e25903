//! Exact reuse distances in a shared cache (CRD) and in coherent private ones (PRD), after Wu and
//! Yeung.

mod bins;
mod caches;
mod curves;
mod edges;
mod ledger;
mod lines;
mod lru;
mod profiler;
mod rows;
mod stack;
mod stacks;
mod tallies;

pub use bins::Bin;
pub use curves::{Curve, Curves};
use profiler::Profiler;
use rewake_formats::tables::TableError;
pub use rows::{PROFILES, SHARINGS};
use tallies::Profiles;

use super::{Analysis, Output, State, Subject, Workers};
use crate::{
    Interleave,
    events::{Slice, Wants},
    regions::Runtimes,
};

pub struct Reuse {
    /// None if the program uses none.
    runtimes: Option<Runtimes>,
}

impl Analysis for Reuse {
    const NAME: &'static str = "reuse";
    const ESTIMATED: &'static [&'static str] = Self::KINDS;
    const INTERLEAVED: bool = true;
    type State = Profiles;

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self { runtimes: Some(Runtimes::new(subject)).filter(Runtimes::are_used) }
    }

    fn want(&self, wants: &mut Wants) {
        (wants.accesses, wants.runs, wants.objects) = (true, true, true);
        wants.blocks |= self.runtimes.is_some();
        wants.calls |= self.runtimes.is_some();
    }

    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, Profiles> {
        vec![Box::new(Profiler::new(subject, self.runtimes.as_ref()))]
    }

    /// With several threads, where the holes of a private stack lie depends on all that came before.
    fn can_be_cut(&self, subject: &Subject) -> bool {
        subject.trace.threads().len() == 1 && subject.options.interleave == Interleave::Recorded
    }

    fn join(&self, _: &Subject, earlier: &mut Profiles, mut later: Profiles) {
        edges::join(earlier, std::mem::take(&mut later.edges));
        earlier.merge(later);
    }

    fn write(&self, profiles: Profiles, output: &mut Output) -> Result<(), TableError> {
        rows::write(profiles, output)
    }
}
