//! The event stream: all that an analysis sees of a run.
//!
//! A [`Source`] turns each segment into [`Batch`]es of columns, and fills only those that [`Wants`]
//! asks for. What never changes about an instruction is in [`Program`], not in the stream.

mod batch;
mod clue;
mod context;
mod frames;
mod objects;
mod operands;
mod order;
mod probed;
mod program;
mod regions;
mod stack;
mod transfers;
mod wants;

use std::sync::Arc;

pub use batch::{Access, Batch, Block, Call, Event, Mark, Syscall};
pub use clue::{Clue, MpiCall};
pub use context::{ContextKey, PointKey, Span};
pub use frames::{CallStack, Frame};
pub use objects::{Life, ObjectKey, ObjectKind, Placements};
pub use operands::Operands;
pub use order::{Carried, Interval, Role, Run, Step, Steps, Window};
pub use probed::{ProbeFinder, Probed};
pub use program::Program;
pub use regions::{Meeting, Region, RegionChange};
pub use rewake_formats::trace::CallKind;
use rewake_formats::trace::Segment;
pub use stack::{Callers, ChangeKind, StackChange};
pub use transfers::{Transfer, Transfers};
pub use wants::{Probe, Wants};

/// Why a source could not go on. Its message reaches the user as it is.
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// Told how many of a pass's instructions are done, and how many it has. Any thread may call it.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Something that can produce the events of a trace's segments.
pub trait Source: Sync {
    /// Whether accesses come with their values, and probes with their registers.
    fn has_values(&self) -> bool;

    /// Starts on one segment. Many are open at once, each used by one thread at a time.
    fn open<'a>(
        &'a self,
        segment: &'a Segment,
        program: &'a Program,
        wants: &'a Wants,
    ) -> Result<Box<dyn Batches<'a> + 'a>, SourceError>;
}

/// The rest of one segment.
pub trait Batches<'a>: Send {
    /// Appends the next events to `batch`, which is empty, and says whether any are left.
    ///
    /// It stops right after the first stamp at which [`Batch::is_ready`], or at the segment's end.
    /// A string instruction can make any number of accesses between two stamps, so it also stops
    /// between two elements, or after the last, once [`Batch::is_full`]. A cut segment just ends.
    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError>;

    /// Bounds the batches from now on.
    fn steer(&mut self, limit: Limit);

    /// Keeps its place, so that other readers can go on from there.
    fn snapshot(&mut self) -> Arc<dyn Snapshot<'a> + 'a>;
}

/// A place in a segment.
pub trait Snapshot<'a>: Send + Sync {
    /// The rest of the segment.
    fn resume(&self) -> Box<dyn Batches<'a> + 'a>;

    /// How many bytes of the program's memory it holds, shared with others or not.
    fn size(&self) -> u64 {
        0
    }
}

/// Where a batch ends at the latest, and what it may lack.
#[derive(Clone, Copy)]
pub struct Limit {
    /// The most instructions in it.
    pub instructions: u64,
    /// The most stamps. It ends right after the last.
    pub stamps: u64,
    /// Whether it is [skimmed](Batch::is_skimmed).
    pub skims: bool,
}

impl Limit {
    /// What holds for a new reader.
    pub const NONE: Self = Self { instructions: u64::MAX, stamps: u64::MAX, skims: false };
}
