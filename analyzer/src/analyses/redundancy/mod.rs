//! Accesses that did nothing: dead stores (DeadSpy), silent stores (RedSpy), redundant loads
//! (LoadSpy) and loaded zeros (ZeroSpy). State is per byte, and when in doubt there is no finding.
//!
//! A [`worker`] keeps a shadow of the pages that are busy in its slice, and settles the pairs within
//! that. It passes on each byte's first touch, and all touches of other pages, to the [`owner`] of the
//! address, whose shadow lasts through the run. At its end it hands in its own.

mod edges;
mod findings;
mod intervals;
mod loads;
mod owner;
mod parts;
mod pieces;
mod remnants;
mod room;
mod rows;
mod stores;
mod worker;

use edges::{Edges, OWNERS};
use findings::{Findings, Kind, Pair, Trait};
use loads::Loops;
use rewake_formats::{tables::TableError, trace::SiteId};

use super::{Analysis, Output};
use crate::{
    engine::{Lookout, Owners, Sheet, Sliced},
    events::Wants,
    facts::{
        class::{self, Class},
        tolerance::Tolerance,
    },
    outside::Scouted,
    subject::Subject,
};

pub struct Redundancy {
    /// By [`Kind`].
    chosen: [bool; 4],
    tolerance: Tolerance,
    /// By site.
    classes: Vec<Class>,
    /// None unless redundant loads are wanted.
    loops: Option<Loops>,
    /// Whether stores must be followed into an io_uring.
    has_rings: bool,
}

impl Redundancy {
    fn has(&self, kind: Kind) -> bool {
        self.chosen[kind as usize]
    }

    /// The class of a finding at a site.
    #[inline]
    fn class(&self, pair: Pair, site: SiteId) -> Class {
        match self.classes[site.index()] {
            Class::Data if pair.has(Trait::Fresh) => Class::FirstTouch,
            Class::Data if pair.has(Trait::Reused) => Class::Reused,
            class => class,
        }
    }

    fn has_stores(&self) -> bool {
        self.has(Kind::DeadStore) || self.has(Kind::SilentStore)
    }
}

impl Sliced for Redundancy {
    type Counts = Findings;
    type Edges = Edges;

    fn want(&self, wants: &mut Wants) {
        let [dead, silent, redundant, zero] = self.chosen;
        wants.accesses = true;
        wants.contexts = true;
        wants.points = true;
        wants.objects = true;
        wants.values |= silent || redundant || zero;
        wants.calls |= dead || silent || redundant;
        wants.blocks |= redundant;
        if self.has_stores() {
            Scouted::want(self.has_rings, wants);
        }
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Edges> + 'a> {
        Box::new(worker::Past::new(self, subject))
    }

    fn owners<'a>(
        &'a self,
        subject: &'a Subject,
        room: Option<u64>,
    ) -> Owners<'a, Findings, Edges> {
        let room = room.map(|room| room / OWNERS as u64);
        (0..OWNERS)
            .map(|index| Box::new(owner::Zones::new(self, subject, index, room)) as _)
            .collect()
    }

    fn measure(&self, findings: &Findings, _: &Subject, sheet: &mut Sheet) {
        intervals::measure(findings, sheet);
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
            classes: class::of_sites(subject),
            loops: chosen[Kind::RedundantLoad as usize].then(|| Loops::new(subject)),
            has_rings: has_stores && subject.has_rings,
        }
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        intervals::write(self, output)?;
        rows::write(self, findings, output)
    }
}
