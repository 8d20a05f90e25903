//! Phases, after Sherwood et al. (SimPoint), and stable calls, after Fursin et al.
//!
//! The [`timeline`] divides the run into intervals, each gets one of the [`vectors`], and those form
//! [`clusters`]. Another worker measures the [`calls`] of each function.

mod calls;
pub mod clusters;
mod rows;
mod timeline;
mod vectors;

use std::{collections::BTreeMap, sync::Arc};

use calls::{Calls, Function};
use clusters::Clusters;
use rewake_formats::{tables::TableError, trace::SiteId};
use serde::{Deserialize, Serialize};
pub use timeline::Timeline;
use vectors::{Counter, Summary};

use super::{Analysis, Output};
use crate::{
    engine::{self, BySegment, Lookout, Owners, Sliced, Whole, in_order},
    events::{Transfers, Wants},
    subject::Subject,
};

pub struct Phases {
    pub timeline: Timeline,
    /// By site: the last one of its block.
    block_ends: Vec<SiteId>,
    transfers: Transfers,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// By number.
    intervals: BTreeMap<usize, Summary>,
    /// By first site. Only one worker has them.
    functions: Vec<(SiteId, Function)>,
}

impl engine::Counts for Findings {
    fn merge(&mut self, other: Self) {
        for (number, summary) in other.intervals {
            self.intervals.entry(number).or_default().add(summary);
        }
        self.functions.extend(other.functions);
    }
}

impl Phases {
    /// Sorts the intervals into phases.
    pub fn clusters(&self, found: &Findings) -> Clusters {
        let point = |number| found.intervals.get(&number).map(Summary::point).unwrap_or_default();
        Clusters::find(&Vec::from_iter((0..self.timeline.len()).map(point)))
    }
}

impl Sliced for Phases {
    type Counts = Findings;
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        (wants.blocks, wants.calls) = (true, true);
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Whole> + 'a> {
        Whole::lookout(2)
    }

    fn owners<'a>(&'a self, _: &'a Subject, _: Option<u64>) -> Owners<'a, Findings, Whole> {
        let vectors = BySegment::new(&Arc::default(), |batch| Counter::new(self, batch));
        in_order([Box::new(vectors) as _, Box::new(Calls::new(&self.transfers)) as _])
    }
}

impl Analysis for Phases {
    const NAME: &'static str = "phases";
    const BY_DEFAULT: &'static [&'static str] = &[];

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        (!subject.has_values && subject.trace.instructions() == 0)
            .then_some("the trace holds only accesses")
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self {
            timeline: Timeline::new(subject.trace, subject.options.intervals),
            block_ends: vectors::block_ends(subject.program),
            transfers: Transfers::new(subject.trace, subject.program),
        }
    }

    fn write(&self, found: Findings, output: &mut Output) -> Result<(), TableError> {
        rows::write_phases(self, &found, output)?;
        rows::write_calls(found.functions, output)
    }
}
