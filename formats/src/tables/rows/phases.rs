//! The tables of phases and of stable calls.

use super::SiteColumns;
use crate::tables::columns::{Column, Columns, rows};

rows! {
    /// One thread's part of an interval.
    PhaseRow in "phases" {
        /// The thread's number in the trace.
        thread: i64,
        /// The interval's number, from 0 in the order of time.
        interval: i64,
        /// Its phase, numbered from 0 in the order in which they first occur.
        phase: i64,
        /// Whether it stands for its phase.
        representative: bool,
        /// The share of all instructions that this row stands for; 0 unless it is representative.
        weight: f64,
        /// The interval's first instruction, counted over all threads as `slice --range` does.
        start: i64,
        /// The one after its last.
        stop: i64,
        /// How many of them this thread ran.
        instructions: i64,
        /// The busiest block of the interval's busiest function.
        site: SiteColumns,
    }

    /// A hot function, and how the work of its calls repeats.
    StableCallRow in "stable_calls" {
        /// Its first instruction.
        site: SiteColumns,
        /// Its calls in all threads, without those from within itself.
        calls: i64,
        /// What they ran.
        instructions: i64,
        /// The same without the functions that it called.
        own_instructions: i64,
        /// The first thread that called it, whose last calls the other columns describe.
        thread: i64,
        /// The instructions of the median call.
        median_instructions: i64,
        /// After how many calls the same work recurs; null if there are too few to tell.
        period: Option<i64>,
        /// How many different amounts of work a period has.
        classes: Option<i64>,
        /// The share of the calls whose work the earlier ones predicted.
        accuracy: Option<f64>,
        /// Whether that is enough for `rewake tune`.
        stable: bool,
    }
}
