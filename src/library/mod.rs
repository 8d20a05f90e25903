//! The public API. It wraps the crates' own types, so that those stay free to change.

mod events;
mod names;

use std::{fmt, num::NonZeroUsize, path::Path, thread};

pub use events::{Access, Batch, Site};
pub use names::{Location, Names};
use parking_lot::Mutex;
use rewake_analyzer::{AnalyzeError, fold, visit_in_order};
use rewake_formats::trace::Coverage;
use rewake_replay::{
    events::{self as inner, Program, Step, Steps},
    source,
};

/// Why a trace could not be read or replayed. Its message names the cause and the fix.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    fn of(error: AnalyzeError) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A recorded or imported trace.
pub struct Trace {
    trace: rewake_formats::trace::Trace,
    program: Program,
    has_values: bool,
    jobs: NonZeroUsize,
}

impl Trace {
    /// Opens a file. A cut trace gives its whole part.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let trace = rewake_formats::trace::Trace::open(path)
            .map_err(|error| Error(format!("{path:?}: {error}")))?;
        let jobs = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let has_values = source(&trace).has_values();
        Ok(Self { program: Program::new(trace.code().sites()), trace, has_values, jobs })
    }

    /// Lets at most so many threads work at once, in place of one for each core.
    pub fn with_jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// How many instructions it holds.
    pub fn instructions(&self) -> u64 {
        self.trace.instructions()
    }

    /// Whether the recording was finished, not cut.
    pub fn is_complete(&self) -> bool {
        self.trace.complete()
    }

    /// Whether it lacks a part of the run that it was meant to hold: it is cut, or a process ran on
    /// untraced.
    pub fn is_partial(&self) -> bool {
        Coverage::of(&self.trace).is_partial()
    }

    /// The share of the run's instructions that it holds, from 0 to 1, if that is known.
    pub fn coverage(&self) -> Option<f64> {
        Coverage::of(&self.trace).share()
    }

    /// Indexes the functions and source lines of its instructions.
    pub fn names(&self) -> Names<'_> {
        Names::new(&self.trace)
    }

    /// Replays the trace in parallel, and checks it as `rewake verify` does.
    ///
    /// Each thread's run is cut into *segments*, of some million instructions at most. Each segment starts with the default
    /// state, and `feed` gets its batches in order. `merge` then adds it to the result. Segments end in
    /// no fixed order, so merging should commute.
    pub fn fold<S: Default + Send>(
        &self,
        feed: impl Fn(&mut S, Batch) + Sync,
        merge: impl FnMut(&mut S, S) + Send,
    ) -> Result<S, Error> {
        let result = Mutex::new((S::default(), merge));
        let finish = |state| {
            let (sum, merge) = &mut *result.lock();
            merge(sum, state);
        };
        let feed = |state: &mut S, batch: &inner::Batch| feed(state, self.batch(batch));
        fold((&self.trace, &self.program), self.jobs, &feed, &finish).map_err(Error::of)?;
        Ok(result.into_inner().0)
    }

    /// Replays the trace, and passes on the accesses of all threads, merged by their time stamps.
    pub fn in_order(&self, mut visit: impl FnMut(Access) + Send) -> Result<(), Error> {
        let mut feed = |steps: &Steps| {
            for step in &steps.steps {
                let Step::Runs(runs) = step else { continue };
                for &run in &steps.runs[runs.clone()] {
                    let (batch, accesses) = steps.accesses(run);
                    let batch = self.batch(batch);
                    accesses.iter().for_each(|access| visit(Access { batch, access }));
                }
            }
        };
        visit_in_order((&self.trace, &self.program), self.jobs, &mut feed).map_err(Error::of)
    }

    fn batch<'a>(&'a self, batch: &'a inner::Batch) -> Batch<'a> {
        Batch { batch, program: &self.program, has_values: self.has_values }
    }
}
