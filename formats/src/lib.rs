//! Bytes on disk: the trace container and the result tables.

mod demangle;
pub mod sources;
pub mod syscalls;
pub mod tables;
pub mod trace;

pub use demangle::demangle;
