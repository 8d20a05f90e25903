//! Files that are made from other files: each appears whole or not at all, and for no more readers
//! than its sources have.
//!
//! Both rules hold for the whole process, as a umask does, so that no writer can forget them.

mod audience;
mod unfinished;

pub use audience::open_source;
pub use unfinished::{Scratch, Unfinished, abandon_all, without_interruption};
