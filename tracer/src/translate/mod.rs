//! Turns the program's code into blocks that do the same and check every access against the mirror.
//!
//! [`plan`] decodes a block and works out what it needs; [`translate`] emits it; [`CodeCache`] holds
//! the result and links blocks together. Nothing here knows of ptrace or of the trace file.

mod access;
mod block;
mod budget;
mod cache;
mod calls;
mod captured;
mod classify;
mod control;
mod flags;
mod lanes;
mod loops;
mod plan;
mod scratch;
mod shortcuts;
mod stack;
mod strings;
#[cfg(test)]
mod tests;
mod update;

pub use block::{FaultPoint, Recovery};
pub use cache::{CacheError, CodeCache, Image, Reach, SMALL_CACHE};
pub use classify::{Policy, STEPPED, USES_GS, Unusual, unusual};
pub use flags::Lookahead;
pub use plan::{BlockPlan, CodeSource, Hook, MAX_STEPS, Region, Successor, plan};
pub use scratch::FlagsAt;
