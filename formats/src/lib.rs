//! Bytes on disk: the trace container and the result tables.

pub mod caches;
mod demangle;
pub mod sources;
pub mod syscalls;
pub mod tables;
pub mod trace;
pub mod units;

pub use demangle::demangle;
