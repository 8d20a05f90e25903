//! Bytes on disk: the trace container and the result tables.

pub mod syscalls;
pub mod tables;
pub mod trace;
