//! The analyses, and the trait that they share. To add one, write its module and list it in [`ALL`].

mod contract;
mod output;
mod redundancy;
mod reuse;
#[cfg(test)]
mod tests;
mod totals;
mod triviality;

pub use contract::{Analysis, Keys, State, Subject, Worker, Workers};
pub use output::Output;
pub use totals::Totals;

use crate::driver::Listing;

/// The analyses that a user can choose.
pub const ALL: &[Listing] = &[
    Listing::of::<triviality::Triviality>(),
    Listing::of::<redundancy::Redundancy>(),
    Listing::of::<reuse::Reuse>(),
];
