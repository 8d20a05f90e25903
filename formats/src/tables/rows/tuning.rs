//! The table of `rewake tune`, and the names of its figures in `metrics`.

use crate::tables::columns::{Column, Columns, rows};

rows! {
    /// One way to compile. A speed-up is the original's time divided by this one's.
    TuningRow in "tuning" {
        /// Its place by speed-up, from 1; null if it has none.
        rank: Option<i64>,
        /// What is added to the compile command. The original adds nothing.
        flags: String,
        /// `original`; `faster`, `tie` or `slower`; or why it has no speed-up.
        status: String,
        /// The details of that.
        reason: Option<String>,
        /// The speed-up: of the function in a live search, and else of the whole run.
        speedup: Option<f64>,
        /// The lower end of its 95% confidence interval.
        speedup_low: Option<f64>,
        /// The upper end.
        speedup_high: Option<f64>,
        /// How many comparisons with the original it rests on.
        trials: i64,
        /// Whether it cannot be told apart from the first in rank.
        ties_best: bool,
        /// Its place in the order of evaluation, from 1.
        evaluation: Option<i64>,
        /// The flags of an earlier row that gave the same code, whose figures it shares.
        same_code_as: Option<String>,
        /// Whether it is the one to use. Exactly one row is, which may be the original.
        winner: bool,
        /// The speed-up of the confirming runs, if it had any.
        run_speedup: Option<f64>,
        /// The lower end of its 95% confidence interval.
        run_speedup_low: Option<f64>,
        /// The upper end.
        run_speedup_high: Option<f64>,
    }
}

/// The rows that `rewake tune` writes to `metrics`.
pub mod tuning_metric {
    /// The time of the compiler or the build command.
    pub const COMPILE_NANOSECONDS: &str = "compile_nanoseconds";
    /// The time of the first run, whose output all others must match.
    pub const REFERENCE_NANOSECONDS: &str = "reference_nanoseconds";
    /// The time of the runs that measure candidates or look for a faulty one.
    pub const SEARCH_NANOSECONDS: &str = "search_nanoseconds";
    /// How many runs those are.
    pub const SEARCH_RUNS: &str = "search_runs";
    /// The time of the confirming runs.
    pub const CONFIRM_NANOSECONDS: &str = "confirm_nanoseconds";
    /// After how many calls the function's work recurs. Only in a live search, like the next three.
    pub const CALL_PERIOD: &str = "call_period";
    /// How many classes of calls a period has.
    pub const CALL_CLASSES: &str = "call_classes";
    /// The calls of the original whose time was predicted.
    pub const PREDICTIONS: &str = "predictions";
    /// Those that took that time.
    pub const RIGHT_PREDICTIONS: &str = "right_predictions";
}
