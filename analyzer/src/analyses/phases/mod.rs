//! Phases, after Sherwood et al. (SimPoint), and stable calls, after Fursin et al.
//!
//! The [`timeline`] divides the run into intervals, each gets one of the [`vectors`], and those form
//! [`clusters`]. Another worker measures the [`calls`] of each function.

mod calls;
pub mod clusters;
mod rows;
mod timeline;
mod vectors;

use std::collections::BTreeMap;

use calls::{Calls, Function};
use clusters::Clusters;
use rewake_formats::{
    tables::TableError,
    trace::{Segment, SiteId},
};
use serde::{Deserialize, Serialize};
pub use timeline::Timeline;
use vectors::{Counter, Summary};

use super::{Analysis, Output, State, Subject, Workers};
use crate::events::{Batch, Slice, Transfers, Wants};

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

impl State for Findings {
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

impl Analysis for Phases {
    const NAME: &'static str = "phases";
    const BY_DEFAULT: &'static [&'static str] = &[];
    type State = Findings;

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

    fn want(&self, wants: &mut Wants) {
        (wants.blocks, wants.calls) = (true, true);
    }

    fn for_segment<'a>(
        &'a self,
        _: &Subject,
        _: &Wants,
        segment: &Segment,
    ) -> Workers<'a, Batch, Findings> {
        vec![Box::new(Counter::new(self, segment))]
    }

    fn for_order<'a>(&'a self, _: &Subject) -> Workers<'a, Slice, Findings> {
        vec![Box::new(Calls::new(&self.transfers))]
    }

    fn write(&self, found: Findings, output: &mut Output) -> Result<(), TableError> {
        rows::write_phases(self, &found, output)?;
        rows::write_calls(found.functions, output)
    }
}
