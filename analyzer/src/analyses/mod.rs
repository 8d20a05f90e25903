//! The analyses, and the trait that they share. To add one, write its module and list it in [`ALL`].

mod cache;
mod contract;
mod first_touches;
mod namer;
mod objects;
mod output;
mod phases;
mod redundancy;
mod repeats;
pub mod reuse;
mod sharing;
mod sorted;
#[cfg(test)]
mod tests;
mod totals;
mod triviality;

pub use cache::hierarchies;
pub use contract::{Analysis, Chosen, EVERYTHING, Listing};
pub use first_touches::FirstTouches;
pub use output::Output;
pub use phases::{Phases, Timeline, clusters::Clusters};
pub use totals::Totals;

/// The analyses that a user can choose.
pub const ALL: &[Listing] = &[
    Listing::of::<triviality::Triviality>(),
    Listing::of::<redundancy::Redundancy>(),
    Listing::of::<repeats::SpatialLoads>(),
    Listing::of::<repeats::RedundantComputations>(),
    Listing::of::<repeats::RepeatedCalls>(),
    Listing::of::<reuse::Reuse>(),
    Listing::of::<cache::Cache>(),
    Listing::of::<sharing::Sharing>(),
    Listing::of::<objects::Objects>(),
    Listing::of::<Phases>(),
];
