//! The table of an estimate's intervals.

use super::SiteColumns;
use crate::tables::columns::{Column, Columns, rows};

rows! {
    /// A figure that was scaled up from samples, and the interval that should hold the exact one.
    EstimateRow in "estimates" {
        /// The name of a metric, or of a kind of waste.
        figure: String,
        /// A class or a level, if the figure is only that one's.
        part: Option<String>,
        /// All null for the figure of the whole run.
        site: SiteColumns,
        /// What the other tables add up to.
        estimate: i64,
        /// The lower end of the interval.
        low: i64,
        /// The upper end.
        high: i64,
        /// The part of that which is not due to chance, but to what samples cannot know.
        unknown: i64,
    }
}

/// What the figures in the table `estimates` are about.
pub mod estimate {
    /// The part that has only findings of the class `data`.
    pub const DATA: &str = "data";
    /// A reuse is far if it misses a cache of this size: about the largest that a core has to itself.
    pub const FAR_REUSE_BYTES: u64 = 1 << 20;

    /// The part for a level of some caches or of a TLB.
    pub fn level(config: &str, level: i64) -> String {
        format!("L{level} of {config}")
    }
}
