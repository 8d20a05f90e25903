//! What each Linux x86-64 system call does to the caller's memory.
//!
//! [`effects`] covers what the arguments point to, and [`pointers`] what is reached through pointers
//! in memory. A call without a row may read or write anything.

mod commands;
pub mod io_uring;
pub mod pointers;
mod rules;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use table::TABLE;

/// Something that is done to a program's memory from outside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It may read any of these bytes, and writes none.
    Reads(Range<u64>),
    /// It may write any of these bytes, and reads none.
    Writes(Range<u64>),
    /// It may read or write any of these bytes.
    Changes(Range<u64>),
    /// It wrote all of these bytes, and read none.
    Overwrites(Range<u64>),
    /// It may read anything, as `fork` does, and writes nothing.
    ReadsAll,
    /// It may read or write anything.
    Unknown,
}

impl Effect {
    /// The bytes that it may touch.
    pub fn range(&self) -> Range<u64> {
        match self {
            Self::Reads(range)
            | Self::Writes(range)
            | Self::Changes(range)
            | Self::Overwrites(range) => range.clone(),
            Self::ReadsAll | Self::Unknown => 0..u64::MAX,
        }
    }

    /// Whether it may write.
    pub fn writes(&self) -> bool {
        !matches!(self, Self::Reads(_) | Self::ReadsAll)
    }
}

/// One of the effects that have a range.
pub type Direction = fn(Range<u64>) -> Effect;

/// The effect on a buffer, unless that is null or empty.
pub fn on(direction: Direction, start: u64, size: u64) -> Option<Effect> {
    (start != 0 && size != 0).then(|| direction(start..start.saturating_add(size)))
}

/// The longest that a path can be. Its real end is not in the trace.
pub const LONGEST_PATH: u64 = 4096;
/// The longest that a socket address can be.
const LONGEST_ADDRESS: u64 = 128;

/// With this flag, what a call receives may be thrown away, and still counts in its result.
const MSG_TRUNC: u64 = 0x20;

/// A call's name, if it has a row.
pub fn name(number: u64) -> Option<&'static str> {
    row(number).map(|row| row.1)
}

/// The effects of one call on what its arguments point to. `result` is `rax` after it, if it returned.
pub fn effects(number: u64, arguments: &[u64; 6], result: Option<u64>) -> Vec<Effect> {
    let Some((_, _, rules)) = row(number) else { return vec![Effect::Unknown] };
    let mut effects = Vec::new();
    rules::apply(rules, arguments, success(result), &mut effects);
    effects
}

/// A call's result, if it returned one that is no error.
pub fn success(result: Option<u64>) -> Option<u64> {
    result.filter(|&result| (result as i64) >= 0)
}

fn row(number: u64) -> Option<&'static table::Row> {
    // The kernel ignores the high half.
    let index = TABLE.binary_search_by_key(&(number as u32), |row| row.0).ok()?;
    Some(&TABLE[index])
}
