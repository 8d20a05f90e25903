//! Maps for the hot paths of analyses. Their memory follows the keys that are used.

mod array;
mod bounded;
mod cell;
mod dense;
mod memo;
mod mix;
mod packed;
pub mod pages;
pub mod pressure;
mod records;
mod spill;
mod tally;

pub use array::{Allowance, Array};
pub use bounded::{BoundedPages, Spillable};
pub use cell::Cell;
pub use dense::DenseMap;
pub use memo::{Memo, RecentNumbers};
pub use mix::mix;
pub use packed::{Packed, PackedSums, Row as PackedRow};
pub use records::BoundedRecords;
pub use spill::Spill;
#[cfg(test)]
pub use spill::witness::has_spilled;
pub use tally::Tally;

/// The bytes that a vector has on the heap, with its room for more.
pub fn capacity_bytes<T>(vector: &Vec<T>) -> usize {
    vector.capacity() * size_of::<T>()
}
