//! What is being analyzed, and how.

use rewake_formats::trace::Trace;
use rustc_hash::FxHashSet;

use crate::{Options, events::Program};

/// A trace, with the user's choices.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// The trace's metadata.
    pub trace: &'a Trace,
    /// Its code, decoded.
    pub program: &'a Program,
    /// The user's choices.
    pub options: &'a Options,
    /// Whether the events have values.
    pub has_values: bool,
    /// Whether stores must be followed into an io_uring.
    pub has_rings: bool,
}

impl<'a> Subject<'a> {
    /// A whole trace, of a program without an io_uring.
    pub fn new(
        trace: &'a Trace,
        program: &'a Program,
        options: &'a Options,
        has_values: bool,
    ) -> Self {
        Self { trace, program, options, has_values, has_rings: false }
    }

    /// Whether any threads share an address space.
    pub fn has_threads(&self) -> bool {
        let mut spaces = FxHashSet::default();
        !self.trace.threads().iter().all(|thread| spaces.insert(thread.start.space))
    }

    /// The obstacle of an analysis that needs values, if they are missing.
    pub fn lack_of_values(&self) -> Option<&'static str> {
        (!self.has_values).then_some("the trace holds addresses but no values")
    }
}
