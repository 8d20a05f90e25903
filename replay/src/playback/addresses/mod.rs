//! Address-only traces, which need no replay: their steps as batches, as text, and checked.

mod dump;
mod source;

pub use dump::dump;
use rewake_formats::trace::{Segment, Trace, TraceError};
pub use source::Addresses;

/// Reads a segment for the sake of the reader's checks.
pub fn check(trace: &Trace, segment: &Segment) -> Result<(), TraceError> {
    let mut reader = trace.read_steps(segment);
    while reader.read()?.is_some() {}
    Ok(())
}
