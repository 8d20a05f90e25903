//! Cuts an interval into short stretches of accesses and the rare things between them.

use std::ops::Range;

use crate::events::{Interval, Life};

/// The most accesses in a part: few enough to stay in the first-level cache from loop to loop.
pub const STRETCH: usize = 512;

pub enum Part {
    /// Indices into the batch's accesses.
    Accesses(Range<usize>),
    /// An index into its marks.
    Mark(usize),
    /// What these bytes hold means nothing to the program any more: their block was freed, or
    /// was handed out without being filled.
    Retired(Range<u64>),
}

pub fn of(interval: &Interval) -> impl Iterator<Item = Part> {
    let batch = &*interval.batch;
    let mut rest = interval.accesses.clone();
    let blank =
        |index: usize| Some(&interval.lives[index]).filter(|_| is_blank(&interval.lives[index..]));
    let mut lives = (0..interval.lives.len()).filter_map(blank).peekable();
    let mut marks = interval.marks.clone().peekable();
    std::iter::from_fn(move || {
        let next_mark = marks.peek().map_or(rest.end, |&mark| batch.marks[mark].access as usize);
        let next_life = lives.peek().map_or(rest.end, |life| life.access as usize);
        let end = next_mark.min(next_life).min(rest.start + STRETCH);
        if rest.start < end {
            return Some(Part::Accesses(std::mem::replace(&mut rest.start, end)..end));
        }
        marks.next_if(|_| next_mark <= next_life).map(Part::Mark).or_else(|| {
            lives.next().map(|life| Part::Retired(life.start..life.start.saturating_add(life.size)))
        })
    })
}

/// Whether the first of some lives leaves its block without a meaning.
fn is_blank(lives: &[Life]) -> bool {
    let [life, later @ ..] = lives else { return false };
    if life.born {
        return !life.has_past && !life.filled;
    }
    // A block that is unmapped in part ends, and its rest is born again at once.
    let mut births = later.iter().take_while(|next| next.born && next.access == life.access);
    !births.any(|next| next.has_past && next.start.wrapping_sub(life.start) < life.size)
}
