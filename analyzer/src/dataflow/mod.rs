//! How values flow between instructions, and what becomes dead once some of them are known.
//!
//! A [`Graph`] links the instructions of one block. [`Liveness`] says which registers later blocks
//! still read. [`mark`] takes the [`Shortcut`]s that one execution allowed, and finds the work that
//! they make needless. Nothing here knows which values allow a shortcut, or what work costs.

mod effects;
mod graph;
mod liveness;
mod locations;
mod marking;

pub use effects::{Effects, is_read, is_written, plain_name};
pub use graph::Graph;
pub use liveness::Liveness;
pub use locations::Locations;
pub use marking::{Constant, Outcome, Reason, Roots, Shortcut, mark};
