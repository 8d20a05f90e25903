//! The loops and calls that all threads are in. The scout follows them for the workers.

use rewake_formats::trace::{ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    loops::Loops,
    nest::{LATE, Nest},
};
use crate::events::{Step, Steps};

pub struct Nests<'a> {
    pub trace: &'a Trace,
    pub loops: &'a Loops,
    pub threads: FxHashMap<ThreadId, Nest<'a>>,
}

/// A thread's at its start.
pub fn new_nest<'a>(trace: &Trace, loops: &'a Loops, thread: ThreadId) -> Nest<'a> {
    let start = &trace.threads()[thread.index()].start;
    Nest::new(loops, start.stack_low..start.stack_high)
}

impl<'a> Nests<'a> {
    pub fn new(trace: &'a Trace, loops: &'a Loops) -> Self {
        Self { trace, loops, threads: FxHashMap::default() }
    }

    pub fn skim(&mut self, steps: &Steps) {
        if let Some(batch) = &steps.joined {
            let new = || new_nest(self.trace, self.loops, batch.thread);
            let nest = self.threads.entry(batch.thread).or_insert_with(new);
            nest.begin(batch);
            // Hundreds of threads may stay in such a batch.
            if !batch.is_skimmed {
                nest.shrink_to_fit();
            }
            if nest.start() > LATE {
                nest.renumber();
            }
        }
        for step in &steps.steps {
            if let Step::ThreadEnd(thread) = step {
                self.threads.remove(thread);
            }
        }
    }
}
