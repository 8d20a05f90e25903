//! Exact reuse distances in a shared cache (CRD) and in coherent private ones (PRD), after Wu and
//! Yeung.

mod concurrent;
mod histogram;
mod lines;
mod private;
mod stack;

use std::ops::Range;

use histogram::{Histogram, Outcome, Profile};
use rewake_formats::{
    tables::{ReuseRow, ReuseSiteRow, TableError, metric},
    trace::{SpaceId, ThreadId},
};
use serde::{Deserialize, Serialize};

use super::{Analysis, Output, State, Subject, Worker, Workers};
use crate::events::{Slice, Step, Wants};

/// The value of `region` and `sharing` for a profile of the whole program.
const WHOLE: &str = "all";

pub struct Reuse;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profiles {
    concurrent: Profile,
    private: Profile,
}

impl State for Profiles {
    fn merge(&mut self, other: Self) {
        self.concurrent.merge(other.concurrent);
        self.private.merge(other.private);
    }
}

impl Analysis for Reuse {
    const NAME: &'static str = "reuse";
    const INTERLEAVED: bool = true;
    type State = Profiles;

    fn new(_: &Subject, _: &[&str]) -> Self {
        Self
    }

    fn want(&self, wants: &mut Wants) {
        wants.accesses = true;
        wants.runs = true;
    }

    fn for_order<'a>(&'a self, subject: &'a Subject) -> Workers<'a, Slice, Profiles> {
        let shared = |into| Profiler::<concurrent::Concurrent>::boxed(subject, into);
        // With one thread, the two kinds of stack are the same.
        if subject.trace.threads().len() == 1 {
            return vec![shared(|both| Profiles { concurrent: both.clone(), private: both })];
        }
        vec![
            shared(|concurrent| Profiles { concurrent, ..Profiles::default() }),
            Profiler::<private::Private>::boxed(subject, |private| Profiles {
                private,
                ..Profiles::default()
            }),
        ]
    }

    fn write(&self, profiles: Profiles, output: &mut Output) -> Result<(), TableError> {
        output.metrics(&[
            (metric::REFERENCES, profiles.concurrent.whole.values().sum()),
            (metric::LINE_SIZE, output.subject.options.line_size),
        ])?;
        let (columns, cores) = (output.site_columns(), output.subject.trace.thread_count() as i64);
        for (name, profile) in [("crd", profiles.concurrent), ("prd", profiles.private)] {
            output.tables.write(profile.whole.into_iter().map(|(bin, count)| {
                let (outcome, distance_min, distance_max) = bin.columns(true);
                ReuseRow {
                    profile: name.into(),
                    cores,
                    region: WHOLE.into(),
                    sharing: WHOLE.into(),
                    outcome,
                    distance_min,
                    distance_max,
                    count: count as i64,
                }
            }))?;
            output.tables.write(profile.by_site.into_iter().map(|((site, bin), count)| {
                let (outcome, distance_min, distance_max) = bin.columns(false);
                ReuseSiteRow {
                    profile: name.into(),
                    site: columns(site),
                    object: None,
                    outcome,
                    distance_min,
                    distance_max,
                    count: count as i64,
                }
            }))?;
        }
        Ok(())
    }
}

/// The LRU stacks of one kind of profile.
trait Stacks: Default + Send + 'static {
    /// Whether a write does more than a read.
    const COHERENT: bool;

    /// Starts an address space afresh.
    fn start_space(&mut self, space: SpaceId, after_gap: bool);
    fn end_space(&mut self, space: SpaceId);
    fn end_thread(&mut self, thread: ThreadId);
    /// Makes the next touch of some lines cold.
    fn forget(&mut self, space: SpaceId, lines: Range<u64>);
    fn touch(&mut self, space: SpaceId, thread: ThreadId, line: u64, writes: bool) -> Outcome;
}

struct Profiler<S> {
    stacks: S,
    line_bits: u32,
    histogram: Histogram,
    into_state: fn(Profile) -> Profiles,
}

impl<S: Stacks> Profiler<S> {
    fn boxed(
        subject: &Subject,
        into_state: fn(Profile) -> Profiles,
    ) -> Box<dyn Worker<Slice, Profiles>> {
        let line_bits = subject.options.line_size.ilog2();
        Box::new(Self { stacks: S::default(), line_bits, histogram: <_>::default(), into_state })
    }

    fn run(&mut self, slice: &Slice, runs: Range<usize>) {
        let line_bits = self.line_bits;
        for &run in &slice.runs[runs] {
            let (batch, accesses) = slice.accesses(run);
            // The line on top of the stack, and whether another touch of it would change nothing
            // even if it wrote.
            let (mut top, mut owned) = (None, false);
            for access in accesses {
                let (mut line, last) = lines::of_access(access, line_bits).into_inner();
                let writes = S::COHERENT && access.kind.writes();
                loop {
                    if top == Some(line) && (owned || !writes) {
                        self.histogram.add(access.site, Outcome::Reuse(0));
                    } else {
                        let outcome = self.stacks.touch(batch.space, batch.thread, line, writes);
                        self.histogram.add(access.site, outcome);
                        (top, owned) = (Some(line), writes);
                    }
                    if line == last {
                        break;
                    }
                    line += 1;
                }
            }
        }
    }
}

impl<S: Stacks> Worker<Slice, Profiles> for Profiler<S> {
    fn feed(&mut self, slice: &Slice) {
        for step in &slice.steps {
            match step {
                Step::Window(window) => self.stacks.start_space(window.space, window.after_gap),
                // A stamp precedes each system call, so mappings change before any access.
                Step::Open(interval) => {
                    for bytes in interval.marks().iter().filter_map(|mark| mark.event.remapped()) {
                        let end = bytes.end.div_ceil(1 << self.line_bits);
                        self.stacks
                            .forget(interval.batch.space, bytes.start >> self.line_bits..end);
                    }
                }
                Step::Runs(runs) => self.run(slice, runs.clone()),
                Step::Close(_) => {}
                Step::ThreadEnd(thread) => self.stacks.end_thread(*thread),
                Step::SpaceEnd(space) => self.stacks.end_space(*space),
            }
        }
    }

    fn finish(self: Box<Self>) -> Profiles {
        (self.into_state)(self.histogram.profile())
    }
}
