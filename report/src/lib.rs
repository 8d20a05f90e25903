//! Rewake's results, for people to read. It works from the tables alone, and never opens a trace.
//!
//! `sections` decides what to say about each analysis, and `terminal` lays that out.

mod callers;
mod places;
mod run;
mod sections;
mod terminal;
#[cfg(test)]
mod tests;
pub mod text;

pub use terminal::{SummaryOptions, summary};
