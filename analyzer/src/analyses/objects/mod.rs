//! What each data object holds and how it is used, after ZeroSpy, ValueExpert, OJXPerf and StructSlim.
//!
//! The [`worker`] keeps a little for each live block, and adds that to its object's [`usage`] when the
//! block dies. Sums do not depend on the order, since one object can have many provisional keys.

mod contents;
mod elements;
mod fields;
mod frequent;
mod rows;
mod usage;
mod worker;

use elements::Element;
use rewake_formats::tables::TableError;
use usage::Usages;

use super::{Analysis, Output};
use crate::{
    engine::{Lookout, Owners, Sliced, Whole, in_order},
    events::Wants,
    subject::Subject,
};

pub struct Objects {
    /// By site: what its accesses are made of, if the code tells.
    elements: Vec<Option<Element>>,
}

impl Sliced for Objects {
    type Counts = Usages;
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        (wants.objects, wants.values, wants.contexts) = (true, true, true);
        wants.clues = true;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Usages, Whole> + 'a> {
        Whole::lookout(1)
    }

    fn owners<'a>(&'a self, subject: &'a Subject, _: Option<u64>) -> Owners<'a, Usages, Whole> {
        in_order([Box::new(worker::Watcher::new(subject, &self.elements)) as _])
    }
}

impl Analysis for Objects {
    const NAME: &'static str = "objects";
    const BY_DEFAULT: &'static [&'static str] = &[];

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self { elements: elements::of_sites(subject.program) }
    }

    fn write(&self, usages: Usages, output: &mut Output) -> Result<(), TableError> {
        rows::write(usages, output)
    }
}
