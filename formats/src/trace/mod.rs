//! The trace container, as specified in `docs/trace-format.md`.
//!
//! [`TraceWriter`] and [`ChunkEncoder`] write what [`Trace`] and [`SegmentReader`] read. A trace is
//! untrusted input: the reader checks every size and id before it uses them.

mod addresses;
mod catalog;
mod checks;
mod chunk;
mod code;
mod coverage;
mod error;
mod frame;
mod limits;
mod metadata;
mod reader;
mod record;
mod segment;
mod steps;
mod storage;
mod traits;
mod writer;

pub use addresses::AddressWriter;
pub use catalog::{Segment, Thread};
pub use checks::{MIRROR_PAGE, SegmentDigest, register_hash};
pub use chunk::{Chunk, ChunkEncoder, ChunkHeader};
pub use code::{Code, Placed, Site, SiteId};
pub use coverage::Coverage;
pub use error::TraceError;
pub use metadata::*;
pub use reader::Trace;
pub use record::*;
pub use segment::SegmentReader;
pub use steps::{AddressStep, CallKind, Note, StepReader};
pub use traits::{ChampsimFields, CodeKey, Flow, Traits};
pub use writer::TraceWriter;

/// The format version that this crate writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// The most instructions that a thread retires between two records.
pub const MAX_RECORD_DISTANCE: u64 = 1 << 16;

/// The most elements that a thread repeats between two [`Event::Interrupted`] records, less the first
/// of each instruction.
pub const MAX_REPEAT_DISTANCE: u64 = 1 << 21;

/// The most bytes in one access.
pub const MAX_ACCESS: usize = 1024;

/// The most bytes in one instruction.
pub const MAX_INSTRUCTION: usize = 15;
