//! Replay and analysis of Rewake traces.

pub mod disassembly;
pub mod events;
pub mod names;
pub mod replay;

pub use replay::{DumpError, DumpOptions, ReplayError, dump, verify};
