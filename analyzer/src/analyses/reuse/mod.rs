//! Exact reuse distances in a shared cache (CRD) and in coherent private ones (PRD), after Wu and
//! Yeung.

mod bins;
mod caches;
mod curves;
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

use super::{Analysis, Output};
use crate::{
    engine::{Lookout, Owners, Sliced, Whole, in_order},
    events::Wants,
    subject::Subject,
};

pub struct Reuse;

impl Sliced for Reuse {
    const INTERLEAVED: bool = true;
    type Counts = Profiles;
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        (wants.accesses, wants.runs, wants.objects) = (true, true, true);
        wants.regions = true;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Profiles, Whole> + 'a> {
        Whole::lookout(1)
    }

    fn owners<'a>(&'a self, subject: &'a Subject, _: Option<u64>) -> Owners<'a, Profiles, Whole> {
        in_order([Box::new(Profiler::new(subject)) as _])
    }
}

impl Analysis for Reuse {
    const NAME: &'static str = "reuse";
    const ESTIMATED: &'static [&'static str] = Self::KINDS;

    fn new(_: &Subject, _: &[&str]) -> Self {
        Self
    }

    fn write(&self, profiles: Profiles, output: &mut Output) -> Result<(), TableError> {
        rows::write(profiles, output)
    }
}
