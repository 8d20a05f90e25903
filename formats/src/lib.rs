//! Bytes on disk: the trace container, other tools' traces, and the result tables.

pub mod allocators;
pub mod caches;
pub mod calls;
pub mod exchange;
pub mod files;
pub mod sources;
pub mod tables;
pub mod trace;
pub mod units;
