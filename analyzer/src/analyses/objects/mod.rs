//! What each data object holds and how it is used, after ZeroSpy, ValueExpert, OJXPerf and StructSlim.
//!
//! Each live block has an [`account`], which is added to its object's [`usage`] when the block dies.
//! The [`watcher`] does that for a block that lives within one slice, and an [`owner`] for any other.
//! Sums do not depend on the order, since one object can have many provisional keys.

mod account;
mod blocks;
mod contents;
mod edges;
mod elements;
mod fields;
mod frequent;
mod owner;
mod rows;
mod space;
mod usage;
mod watcher;

use edges::{Edges, OWNERS};
use elements::Element;
use owner::Keeper;
use rewake_formats::tables::TableError;
use usage::Usages;
use watcher::Census;

use super::{Analysis, Output};
use crate::{
    engine::{Lookout, Owners, Sliced},
    events::Wants,
    outside::Scouted,
    subject::Subject,
};

pub struct Objects {
    /// By site: what its accesses are made of, if the code tells.
    elements: Vec<Option<Element>>,
    has_rings: bool,
}

impl Sliced for Objects {
    type Counts = Usages;
    type Edges = Edges;

    fn want(&self, wants: &mut Wants) {
        wants.objects = true;
        wants.values = true;
        wants.contexts = true;
        Scouted::want(self.has_rings, wants);
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Usages, Edges> + 'a> {
        Box::new(Census::new(subject, &self.elements))
    }

    fn owners<'a>(&'a self, _: &'a Subject, room: Option<u64>) -> Owners<'a, Usages, Edges> {
        let share = room.map(|room| room / OWNERS as u64);
        (0..OWNERS).map(|_| Box::new(Keeper::new(share)) as _).collect()
    }
}

impl Analysis for Objects {
    const NAME: &'static str = "objects";
    const BY_DEFAULT: &'static [&'static str] = &[];

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self { elements: elements::of_sites(subject.program), has_rings: subject.has_rings }
    }

    fn write(&self, usages: Usages, output: &mut Output) -> Result<(), TableError> {
        rows::write(usages, output)
    }
}
