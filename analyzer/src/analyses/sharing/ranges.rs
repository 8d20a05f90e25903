//! A value for each of some ranges of pages.

use std::{collections::BTreeMap, ops::Range};

/// Ranges of pages, of which no two overlap. The key is a range's end, and the value has its start.
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> Ranges<T> {
    pub fn get(&self, page: u64) -> Option<T> {
        let (_, &(start, value)) = self.0.range(page + 1..).next()?;
        (start <= page).then_some(value)
    }

    /// Gives a value to the pages that have none yet.
    pub fn fill(&mut self, pages: Range<u64>, value: T) {
        let mut gaps = Vec::new();
        let mut from = pages.start;
        let later = self.0.range(pages.start + 1..);
        for (&end, &(start, _)) in later.take_while(|(_, range)| range.0 < pages.end) {
            gaps.push(std::mem::replace(&mut from, end)..start);
        }
        gaps.push(from..pages.end);
        let gaps = gaps.into_iter().filter(|gap| !gap.is_empty());
        self.0.extend(gaps.map(|gap| (gap.end, (gap.start, value))));
    }

    pub fn clear(&mut self, pages: &Range<u64>) {
        while let Some((&end, &(start, value))) = self.0.range(pages.start + 1..).next()
            && start < pages.end
        {
            self.0.remove(&end);
            self.0.extend((start < pages.start).then_some((pages.start, (start, value))));
            self.0.extend((end > pages.end).then_some((end, (pages.end, value))));
        }
    }
}
