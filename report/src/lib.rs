//! Rewake's results, for people to read. It works from the tables alone, and never opens a trace.
//!
//! [`sections()`] turns the tables of a [`Run`] into verdicts and [`Finding`]s. Every view, such as
//! the terminal's, is made from those.

mod by_id;
mod callers;
pub mod coverage;
mod diff;
mod export;
mod filter;
mod html;
mod identity;
mod intervals;
mod json;
mod misses;
mod model;
mod phases;
mod places;
mod prediction;
#[cfg(feature = "query")]
pub mod query;
mod run;
mod sections;
mod sources;
mod terminal;
#[cfg(test)]
mod tests;
pub mod text;
mod threads;
mod tuning;
mod verdict;

pub use callers::CallPath;
pub use diff::Diff;
pub use export::Profile;
pub use filter::{Filter, check_filter};
pub use html::{Curves, html};
pub use json::json;
pub use misses::{MissEstimate, estimate_misses};
pub use model::{Finding, Interval, Part, Section, Trivial, Verdict, Waste};
pub use prediction::prediction;
pub use run::Run;
pub use sections::sections;
pub use sources::{SourceOptions, Sources};
pub use terminal::{SummaryOptions, summary};
pub use tuning::tuning;
