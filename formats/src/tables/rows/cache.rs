//! The tables of the cache simulation and of sharing between threads.

use super::SiteColumns;
use crate::tables::columns::{Column, Columns, rows};

rows! {
    /// What one level of a cache or TLB saw. The last five add up to `misses`.
    MissCounts {
        /// References that reached the level: one for each line or page of an access.
        accesses: i64,
        /// Those that missed.
        misses: i64,
        /// Misses on a line that the cache never had.
        cold: i64,
        /// Misses that a fully associative cache of the same size would have too.
        capacity: i64,
        /// Misses that it would not have.
        conflict: i64,
        /// Misses on a line that another thread wrote since this one last touched it.
        coherence: i64,
        /// First touches after a gap in the recording.
        unknown: i64,
    }

    /// The references of one site to one object, at one level of a simulated cache hierarchy.
    CacheRow in "cache" {
        /// The hierarchy, as `--cache` takes it.
        config: String,
        /// 1 for the nearest.
        level: i64,
        /// The instruction.
        site: SiteColumns,
        /// The data object, if known.
        object: Option<String>,
        /// Its references and misses.
        counts: MissCounts,
    }

    /// The same for a simulated TLB.
    TlbRow in "tlb" {
        /// The TLB, as `--tlb` takes it.
        config: String,
        /// 1 for the nearest.
        level: i64,
        /// The instruction.
        site: SiteColumns,
        /// The data object, if known.
        object: Option<String>,
        /// Its references and misses.
        counts: MissCounts,
    }

    /// One level of a simulated cache hierarchy or TLB, over the whole run.
    CacheLevelRow in "cache_levels" {
        /// The table that has its sites: `cache` or `tlb`.
        unit: String,
        /// As in that table.
        config: String,
        /// Where the configuration is from: `option`, `recorded` or `default`.
        source: String,
        /// 1 for the nearest.
        level: i64,
        /// How many lines or pages it holds.
        entries: i64,
        /// How many of them make a set.
        ways: i64,
        /// The bytes in a line or page.
        line_size: i64,
        /// Whether all threads use the same one.
        shared: bool,
        /// Its references and misses.
        counts: MissCounts,
    }

    /// Coherence misses of one site, paired with another thread's write, at the same places in a line.
    SharingRow in "sharing" {
        /// `false_sharing` or `true_sharing`.
        kind: String,
        /// The access that missed.
        site: SiteColumns,
        /// Its data object, if known.
        object: Option<String>,
        /// The lowest offset in that object at which it happened.
        offset: Option<i64>,
        /// The highest.
        last_offset: Option<i64>,
        /// The address of the miss at `offset`.
        address: i64,
        /// The bytes of the access in that line.
        size: i64,
        /// The write's key into `sites`.
        other_site_id: Option<i64>,
        /// Its function.
        other_function: Option<String>,
        /// Its source file.
        other_file: Option<String>,
        /// Its line.
        other_line: Option<i64>,
        /// Its data object, if known.
        other_object: Option<String>,
        /// Where in that object it wrote, for the miss at `offset`.
        other_offset: Option<i64>,
        /// The same as an address.
        other_address: i64,
        /// How many misses.
        count: i64,
    }

    /// The accesses to one object in the pages that one site and thread touched first.
    NumaRow in "numa" {
        /// The data object, if known.
        object: Option<String>,
        /// The access or system call that touched the pages first.
        site: SiteColumns,
        /// Its thread; null if the pages may have been touched in a gap, or from outside.
        thread: Option<i64>,
        /// The pages whose first access was to this object.
        pages: i64,
        /// Accesses by all threads.
        accesses: i64,
        /// Those by other threads than the first toucher.
        remote_accesses: Option<i64>,
        /// How many fewer there would be if each page were first touched by its heaviest user.
        avoidable_accesses: Option<i64>,
    }
}
