//! Replay: runs a segment's instructions again, from its key frame and its records.
//!
//! The `Player` does the work and checks it against the recorded run. What differs between
//! [`verify`], [`dump`] and the analyses' [`Replay`] is only what observes it.

mod addresses;
mod blocks;
mod captured;
mod clues;
mod columns;
mod compiled;
pub(crate) mod dump;
mod error;
mod excerpt;
mod player;
mod records;
mod shelf;
mod source;
mod stepper;
#[cfg(test)]
mod tests;
mod verify;
pub(crate) mod walk;

pub use dump::{DumpError, DumpOptions, dump};
pub use error::{Mismatch, ReplayError};
pub(crate) use excerpt::{Excerpts, Part};
use rewake_formats::trace::Trace;
pub use source::Replay;
pub(crate) use stepper::Stepper;
pub use verify::verify;

use crate::events::Source;

/// What gives the events of a trace.
pub fn source(trace: &Trace) -> Box<dyn Source + '_> {
    match trace.derivation().addresses_only {
        true => Box::new(addresses::Addresses(trace)),
        false => Box::new(Replay::new(trace)),
    }
}
