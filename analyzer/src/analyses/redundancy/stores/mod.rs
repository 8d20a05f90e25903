//! Dead stores, which nothing reads, and silent stores, which change nothing.

mod footprint;
mod intervals;
mod last;
mod op;
mod outline;
mod outsiders;
mod overlap;
mod page;
mod recent;
mod silent;
mod stretch;
mod surroundings;
mod writers;

pub use intervals::Stores;
pub use last::LastStores;
pub use op::Op;
pub use surroundings::Surroundings;
