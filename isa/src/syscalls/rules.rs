//! The terms in which the table says what a call does.

use Size::Fixed;

use super::{Effect, LONGEST_ADDRESS, LONGEST_PATH, on};

/// What a call does with the memory that an argument, counted from 0, points to.
#[derive(Clone, Copy)]
pub enum Rule {
    /// It reads at most this much.
    Reads(usize, Size),
    /// It writes at most this much.
    Writes(usize, Size),
    /// It reads or writes at most this much.
    Changes(usize, Size),
    /// It writes exactly this much if it succeeds.
    Fills(usize, Size),
    /// It copies the address space, or reads through pointers that are not worth following.
    ReadsAll,
    /// It may write through such pointers too.
    Anything,
    /// The rules depend on the low half of an argument.
    Depends(usize, fn(u32) -> Vec<Rule>),
}

#[derive(Clone, Copy)]
pub enum Size {
    Fixed(u64),
    /// An argument's value, times a size.
    Argument(usize, u64),
    /// The result, times a size.
    Returned(u64),
    /// The same, but no more than an argument gives room for.
    Fitting(usize, u64),
    /// The words that hold as many bits as an argument says.
    Bits(usize),
    /// A byte for each page of an argument's length.
    Pages(usize),
    /// A word, and then so much.
    AfterWord(&'static Size),
}

pub const INT: Size = Fixed(4);
pub const WORD: Size = Fixed(8);
pub const TIME: Size = Fixed(16);
pub const ADDRESS: Size = Fixed(LONGEST_ADDRESS);
pub const PATH: Size = Fixed(LONGEST_PATH);

impl Size {
    /// None if it follows from a result, and the call failed.
    fn bytes(self, arguments: &[u64; 6], success: Option<u64>) -> Option<u64> {
        Some(match self {
            Self::Fixed(bytes) => bytes,
            Self::Argument(count, each) => arguments[count].saturating_mul(each),
            Self::Returned(each) => success?.saturating_mul(each),
            Self::Fitting(room, each) => success?.min(arguments[room]).saturating_mul(each),
            Self::Bits(count) => u64::from(arguments[count] as u32).div_ceil(64) * 8,
            Self::Pages(length) => arguments[length].div_ceil(4096),
            Self::AfterWord(rest) => rest.bytes(arguments, success)?.saturating_add(8),
        })
    }
}

/// Appends the effects of some rules.
pub fn apply(rules: &[Rule], arguments: &[u64; 6], success: Option<u64>, all: &mut Vec<Effect>) {
    let sized = |direction, pointer: usize, size: Size| {
        on(direction, arguments[pointer], size.bytes(arguments, success)?)
    };
    for &rule in rules {
        let effect = match rule {
            Rule::Reads(pointer, size) => sized(Effect::Reads, pointer, size),
            Rule::Writes(pointer, size) => sized(Effect::Writes, pointer, size),
            Rule::Changes(pointer, size) => sized(Effect::Changes, pointer, size),
            Rule::Fills(pointer, size) if success.is_some() => {
                sized(Effect::Overwrites, pointer, size)
            }
            // What was stored there is the program's answer for the case of a failure.
            Rule::Fills(pointer, size) => sized(Effect::Reads, pointer, size),
            Rule::ReadsAll => Some(Effect::ReadsAll),
            Rule::Anything => Some(Effect::Unknown),
            Rule::Depends(command, rules) => {
                apply(&rules(arguments[command] as u32), arguments, success, all);
                None
            }
        };
        all.extend(effect);
    }
}
