//! Runs a caller's own closures over a trace, for the library's API.

use std::num::NonZeroUsize;

use parking_lot::Mutex;
use rewake_formats::trace::Trace;
use rewake_replay::source;

use super::{AnalyzeError, Watchers, passes::Run};
use crate::{
    Options,
    engine::{
        BySegment, Cuts, Lookout, Observer, Owners, Running, SegmentObserver, Sliced, Whole,
        in_order, within_slices,
    },
    events::{Batch, Program, Steps, Wants},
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
    Run::new(&subject, &*source, &[&job], Watchers::NONE)?.whole(&[&job], Cuts::Even(None))?;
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
        (wants.blocks, wants.accesses, wants.values) = (true, true, true);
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
        (wants.runs, wants.accesses, wants.values) = (true, true, true);
    }

    fn lookout<'a>(&'a self, _: &Subject, _: &Wants) -> Box<dyn Lookout<'a, (), Whole> + 'a> {
        Whole::lookout(1)
    }

    fn owners<'a>(&'a self, _: &Subject, _: Option<u64>) -> Owners<'a, (), Whole> {
        in_order([Box::new(self) as _])
    }
}

impl Observer<()> for &Visit<'_> {
    fn feed(&mut self, steps: &Steps) {
        self.0.lock()(steps);
    }

    fn finish(self: Box<Self>) {}
}
