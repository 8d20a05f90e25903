//! Bytes on disk: the trace container, other tools' traces, and the result tables.

pub mod allocators;
pub mod caches;
pub mod calls;
mod demangle;
pub mod exchange;
pub mod files;
mod functions;
pub mod sources;
pub mod syscalls;
pub mod tables;
pub mod trace;
pub mod units;

pub use demangle::{demangle, fortran::unscoped as fortran_procedure};
pub use functions::{FunctionName, FunctionSearch};
