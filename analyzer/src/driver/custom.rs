//! Runs a caller's own closures over a trace, for the library's API.

use std::{io, num::NonZeroUsize, sync::Arc};

use parking_lot::Mutex;
use rewake_formats::trace::Trace;
use rewake_replay::source;
use serde::{Deserialize, Serialize};

use super::{AnalyzeError, Watchers, passes::Run};
use crate::{
    Options,
    engine::{
        Activity, BySegment, Cuts, Edges, Lookout, Outbox, Owner, Owners, Running, SegmentObserver,
        Sliced, Start, Worker, within_slices,
    },
    events::{Access, Batch, Program, Steps, Wants},
    subject::Subject,
};

/// Feeds the batches that each segment has in each slice to a new state, and hands that to `finish`.
/// They have blocks, and accesses with their values.
pub fn fold<S: Default + Send>(
    (trace, program): (&Trace, &Program),
    jobs: NonZeroUsize,
    feed: &(dyn Fn(&mut S, &Batch) + Sync),
    finish: &(dyn Fn(S) + Sync),
) -> Result<(), AnalyzeError> {
    run(trace, program, jobs, Fold { feed, finish })
}

/// Shows `visit` the recorded order, with runs of accesses and their values.
pub fn visit_in_order(
    (trace, program): (&Trace, &Program),
    jobs: NonZeroUsize,
    visit: &mut (dyn FnMut(&Steps) + Send),
) -> Result<(), AnalyzeError> {
    run(trace, program, jobs, Visit(Mutex::new(visit)))
}

fn run(
    trace: &Trace,
    program: &Program,
    jobs: NonZeroUsize,
    computation: impl Sliced,
) -> Result<(), AnalyzeError> {
    let source = source(trace);
    let options = Options { jobs, ..Options::default() };
    let subject = Subject::new(trace, program, &options, source.has_values());
    let job = Running::new(computation);
    let run = Run::new(&subject, &*source, &[&job], Activity::Analyzing, Watchers::NONE)?;
    run.whole(&[&job], Cuts::Even(None))?;
    Ok(())
}

struct Fold<'f, S> {
    feed: &'f (dyn Fn(&mut S, &Batch) + Sync),
    finish: &'f (dyn Fn(S) + Sync),
}

impl<S: Default + Send> Sliced for Fold<'_, S> {
    const ORDERED: bool = false;
    type Counts = ();
    type Edges = ();

    fn want(&self, wants: &mut Wants) {
        wants.blocks = true;
        wants.accesses = true;
        wants.values = true;
    }

    fn lookout<'a>(&'a self, _: &Subject, _: &Wants) -> Box<dyn Lookout<'a, (), ()> + 'a> {
        within_slices(move |start| BySegment::new(&start.carried, move |_| (self, S::default())))
    }
}

impl<S: Send> SegmentObserver<()> for (&Fold<'_, S>, S) {
    fn feed(&mut self, batch: &Batch) {
        (self.0.feed)(&mut self.1, batch);
    }

    fn finish(self, _: bool) {
        (self.0.finish)(self.1);
    }
}

struct Visit<'f>(Mutex<&'f mut (dyn FnMut(&Steps) + Send)>);

impl Sliced for Visit<'_> {
    type Counts = ();
    type Edges = Whole;

    fn want(&self, wants: &mut Wants) {
        wants.runs = true;
        wants.accesses = true;
        wants.values = true;
    }

    fn lookout<'a>(&'a self, _: &Subject, _: &Wants) -> Box<dyn Lookout<'a, (), Whole> + 'a> {
        Box::new(|_: &Start| Box::new(Forwarder) as Box<dyn Worker<(), Whole>>)
    }

    fn owners<'a>(&'a self, _: &Subject, _: Option<u64>) -> Owners<'a, (), Whole> {
        vec![Box::new(self)]
    }
}

/// The steps themselves as edges, so that only replay is parallel. They are never saved.
#[derive(Serialize, Deserialize)]
struct Whole {
    #[serde(skip)]
    steps: Arc<Steps>,
}

impl Edges for Whole {
    fn size(&self) -> usize {
        let batch = self.steps.joined.as_deref();
        let columns =
            batch.map_or(0, |batch| batch.accesses.len() * size_of::<Access>() + batch.wide.len());
        size_of::<Steps>() + size_of_val(&self.steps.runs[..]) + columns
    }
}

struct Forwarder;

impl Worker<(), Whole> for Forwarder {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Whole>) {
        outbox.push((0, Whole { steps: steps.clone() }));
    }

    fn finish(self: Box<Self>, _: &mut Outbox<Whole>) {}
}

impl Owner<(), Whole> for &Visit<'_> {
    fn join(&mut self, edges: Whole) -> io::Result<()> {
        self.0.lock()(&edges.steps);
        Ok(())
    }

    fn harvest(&mut self) {}

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}
