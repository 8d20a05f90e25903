//! Function names as people read and write them, in C, C++, Rust, Fortran and Go.

mod name;
mod pieces;
mod search;
mod shorten;
#[cfg(test)]
mod tests;
mod types;

pub use name::FunctionName;
pub use search::FunctionSearch;
