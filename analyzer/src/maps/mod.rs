//! Maps for the hot paths of analyses. Their memory follows the keys that are used.

mod bounded;
mod dense;
mod memo;
mod mix;
pub mod pages;
mod shadow;
mod spill;
mod tally;

pub use bounded::{BoundedPages, Spillable};
pub use dense::DenseMap;
pub use memo::Memo;
pub use mix::mix;
pub use shadow::Shadow;
pub use spill::Spill;
pub use tally::Tally;
