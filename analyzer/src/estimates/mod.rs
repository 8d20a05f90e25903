//! From what samples of a run have found to figures with their intervals. It names no analysis.
//!
//! The [`samples`] get [`weights`] that make their code add up to that of the whole run. An interval then
//! has three parts: their [`spread`], code that ran mostly outside them, and what the figure's analysis
//! says that a sample cannot know.

mod figures;
mod samples;
mod spread;
mod strata;
mod weights;

pub use figures::{Figure, Unknown};
pub use samples::{BySite, Choice, Collector, EXECUTIONS, Samples};
