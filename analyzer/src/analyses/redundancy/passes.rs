//! Keeps a worker's shadow within `--memory`, by leaving the highest addresses to a later replay.
//!
//! A pass takes all pages that earlier ones gave up. Whenever it runs out of room it lowers its
//! *ceiling*, and drops the pages above that. What it had found there stands. So the next pass
//! follows those pages from the start, but counts only from the step at which they were dropped.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::pages;

/// With less than this, a pass would hold only a few pages.
const LEAST_ROOM: u64 = 128 << 10;

/// From each step on, the page below which findings have been counted. It only falls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage(BTreeMap<u64, u64>);

impl Coverage {
    pub fn is_all(&self) -> bool {
        self.at(u64::MAX) == pages::ALL.end
    }

    pub fn include(&mut self, other: &Self) {
        let steps = self.0.keys().chain(other.0.keys());
        self.0 = steps.map(|&step| (step, self.at(step).max(other.at(step)))).collect();
    }

    fn at(&self, step: u64) -> u64 {
        self.0.range(..=step).next_back().map_or(0, |(_, &page)| page)
    }
}

/// One worker's part in one replay.
pub struct Pass<'a> {
    earlier: &'a Coverage,
    own: Coverage,
    step: u64,
    /// The pages that it follows, and those of them whose findings it counts now.
    followed: Range<u64>,
    counted: Range<u64>,
    room: u64,
    /// At least the size of the shadow.
    used: u64,
}

impl<'a> Pass<'a> {
    pub fn new(earlier: &'a Coverage, room: Option<u64>) -> Self {
        let followed = earlier.at(u64::MAX)..pages::ALL.end;
        Self {
            earlier,
            own: Coverage([(0, followed.end)].into()),
            step: 0,
            counted: followed.clone(),
            followed,
            room: room.unwrap_or(u64::MAX).max(LEAST_ROOM),
            used: 0,
        }
    }

    /// The only pass.
    pub fn unlimited() -> Self {
        static NOTHING: Coverage = Coverage(BTreeMap::new());
        Self::new(&NOTHING, None)
    }

    /// Whether to keep state for a page. An access may reach into the one above the ceiling.
    #[inline]
    pub fn follows(&self, page: u64) -> bool {
        (self.followed.start..=self.followed.end).contains(&page)
    }

    /// Whether a finding that starts in a page is this pass's to count.
    #[inline(always)]
    pub fn counts(&self, page: u64) -> bool {
        self.counted.contains(&page)
    }

    /// All pages for which that holds.
    pub fn counted(&self) -> Range<u64> {
        self.counted.clone()
    }

    /// Notes that the shadow has grown.
    #[inline]
    pub fn allocate<T>(&mut self, state: impl FnOnce() -> T) -> Box<T> {
        self.used += size_of::<T>() as u64;
        Box::new(state())
    }

    /// Begins the next step. Every replay must take the same steps. `census` lists the number and
    /// size of each page. Returns the pages to drop, if any.
    pub fn step(&mut self, census: impl FnOnce() -> Vec<(u64, usize)>) -> Option<Range<u64>> {
        self.step += 1;
        let dropped = (self.used > self.room).then(|| self.make_room(census())).flatten();
        self.counted = self.earlier.at(self.step)..self.followed.end;
        dropped
    }

    pub fn finish(self) -> Coverage {
        self.own
    }

    /// Leaves an eighth of the room free, so that the next census is some way off.
    fn make_room(&mut self, mut pages: Vec<(u64, usize)>) -> Option<Range<u64>> {
        pages.sort_unstable();
        self.used = 0;
        let lowest = pages.first()?.0;
        let &(ceiling, _) = pages.iter().find(|&&(number, size)| {
            self.used += size as u64;
            self.used > self.room / 8 * 7 && number > lowest
        })?;
        self.used = self.used.min(self.room / 8 * 7);
        self.followed.end = ceiling;
        self.own.0.insert(self.step, ceiling);
        Some(ceiling + 1..pages::ALL.end)
    }
}
