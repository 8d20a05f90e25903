//! Runs computations over a trace on any number of cores. It names no analysis.
//!
//! ```text
//! trace ─▶ plan ─▶ scout ─▶ snapshots ─▶ slice tasks ─▶ counts ──────────▶ total
//!                                             └─▶ edges ─▶ owners ─▶ counts ─┘
//! ```
//!
//! The [`plan`] cuts the run into slices of time, from the trace's stamps alone. The scout moves a
//! [`playhead`] through the run without its accesses, and leaves a copy at each cut. A [`reader`] for
//! each thread replays ahead of it. A slice task goes on from such a copy with all columns, and feeds a
//! worker of each computation. What a worker cannot settle it sends to owners, which take the slices
//! in order. [`contract`] has the traits.

mod contract;
mod crew;
pub mod in_bulk;
mod job;
mod meter;
mod observers;
mod order;
mod plan;
mod playhead;
mod reader;
mod sampler;
mod schedule;
mod stage;
mod stream;
mod timings;

pub use contract::{Counts, Edges, Keys, Lookout, Outbox, Owner, Owners, Sliced, Start, Worker};
pub use crew::Crew;
pub use job::{AnyOwner, Job, Letter, Parcel, Running};
pub use meter::{Activity, Meter, Progress};
pub use observers::{BySegment, Observer, SegmentObserver, within_slices};
pub use plan::{Cuts, MOST_LENGTH, even_ends};
pub use playhead::Playhead;
pub use sampler::{Amounts, Quantity, Sampler, Sheet, Spent};
pub use schedule::{Budget, EdgeStore, Failure, Pass};
pub use stage::{Shared, Stage};
pub use timings::{TaskId, TaskTime, Timings};
