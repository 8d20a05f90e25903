//! Phases, after Sherwood et al. (SimPoint), and stable calls, after Fursin et al.
//!
//! The [`timeline`] divides the run into intervals, each gets one of the [`vectors`], and those form
//! [`clusters`]. The [`calls`] of each function are measured too.

mod calls;
pub mod clusters;
mod frames;
mod rows;
mod timeline;
mod vectors;

use std::{collections::BTreeMap, sync::Arc};

use calls::{Function, Ledger, Log, Meter};
use clusters::Clusters;
use rewake_formats::{tables::TableError, trace::SiteId};
use serde::{Deserialize, Serialize};
pub use timeline::Timeline;
use vectors::{Counter, Summary};

use super::{Analysis, Output};
use crate::{
    engine::{self, BySegment, Lookout, Observer, Outbox, Owners, Sliced, Start, Worker},
    events::{Steps, Transfers, Wants},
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
    /// By first site. Only the owner has them.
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
    const ORDERED: bool = false;
    type Counts = Findings;
    type Edges = Log;

    fn want(&self, wants: &mut Wants) {
        wants.blocks = true;
        wants.calls = true;
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Log> + 'a> {
        Box::new(move |start: &Start| {
            let vectors = BySegment::new(&start.carried, move |batch| {
                Counter::new(self, subject.trace, batch)
            });
            let reader = Reader { vectors: Box::new(vectors), calls: Meter::new(&self.transfers) };
            Box::new(reader) as Box<dyn Worker<Findings, Log> + 'a>
        })
    }

    fn owners<'a>(&'a self, _: &'a Subject, _: Option<u64>) -> Owners<'a, Findings, Log> {
        vec![Box::new(Ledger::default())]
    }
}

struct Reader<'a> {
    vectors: Box<dyn Observer<Findings> + 'a>,
    calls: Meter<'a>,
}

impl Worker<Findings, Log> for Reader<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Log>) {
        self.vectors.feed(steps);
        self.calls.feed(steps, outbox);
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Log>) -> Findings {
        self.calls.end_slice(outbox);
        self.vectors.finish()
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
