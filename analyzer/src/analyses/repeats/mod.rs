//! The kinds of redundancy that keep no state for each byte: loads that repeat a neighbour's value,
//! operations that repeat an earlier one, and calls that repeat the last.

mod calls;
mod computations;
mod findings;
mod math_functions;
mod numbers;
mod operations;
mod recent;
mod spatial;

pub use calls::RepeatedCalls;
pub use computations::RedundantComputations;
pub use spatial::SpatialLoads;

/// The name under which the user finds all three.
const FAMILY: &str = "redundancy";
