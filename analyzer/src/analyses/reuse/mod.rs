//! Exact reuse distances in a shared cache (CRD) and in coherent private ones (PRD), after Wu and
//! Yeung.

mod arrivals;
mod bins;
mod caches;
mod curves;
mod edges;
mod gathered;
mod holes;
mod intervals;
mod join;
mod ledger;
mod lines;
mod lru;
mod pile;
mod profiler;
mod rounds;
mod rows;
mod stack;
mod stacks;
mod tallies;

pub use bins::Bin;
pub use curves::{Curve, Curves};
use edges::Edges;
use join::{Joiner, Profile};
use profiler::MappingLookout;
use rewake_formats::tables::TableError;
use rounds::CoreCounter;
pub use rows::{PROFILES, SHARINGS};
use tallies::Profiles;

use super::{Analysis, Output};
use crate::{
    engine::{Lookout, Owners, Sheet, Sliced},
    events::Wants,
    subject::Subject,
};

pub struct Reuse;

impl Sliced for Reuse {
    const INTERLEAVED: bool = true;
    type Counts = Profiles;
    type Edges = Edges;

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
        wants.runs = true;
        wants.objects = true;
        wants.regions = true;
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Profiles, Edges> + 'a> {
        Box::new(MappingLookout::new(subject))
    }

    fn owners<'a>(
        &'a self,
        subject: &'a Subject,
        room: Option<u64>,
    ) -> Owners<'a, Profiles, Edges> {
        let trace = subject.trace;
        let private_owners = edges::private_owners(trace);
        let first = if private_owners == 0 { Profile::Both } else { Profile::Concurrent };
        let mut owners: Owners<_, _> = vec![Box::new(CoreCounter::new(trace))];
        // The private stacks have at least the concurrent one's lines, and divide them.
        let share = |profile| match profile {
            Profile::Both => 1,
            Profile::Concurrent => 2,
            Profile::Private => 2 * private_owners as u64,
        };
        for profile in [first].into_iter().chain(vec![Profile::Private; private_owners]) {
            let room = room.map(|room| room / share(profile));
            owners.push(Box::new(Joiner::new(trace, profile, room)));
        }
        owners
    }

    fn measure(&self, profiles: &Profiles, subject: &Subject, sheet: &mut Sheet) {
        intervals::measure(profiles, subject.options.line_size, sheet);
    }
}

impl Analysis for Reuse {
    const NAME: &'static str = "reuse";
    const ESTIMATED: &'static [&'static str] = Self::KINDS;

    fn new(_: &Subject, _: &[&str]) -> Self {
        Self
    }

    fn write(&self, profiles: Profiles, output: &mut Output) -> Result<(), TableError> {
        intervals::write(output)?;
        rows::write(profiles, output)
    }
}
