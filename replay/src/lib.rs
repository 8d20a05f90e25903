//! From a trace to batches of events: replay, its snapshots, and the commands that need nothing else.

pub mod disassembly;
pub mod events;
mod export;
pub mod marks;
pub mod mpi;
pub mod names;
mod playback;
mod slice;

pub use export::Export;
pub use playback::{
    DumpError, DumpOptions, Mismatch, Replay, ReplayError, dump, source, verify, walk::ConvertError,
};
pub use slice::{SliceOptions, slice};
