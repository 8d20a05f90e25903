//! Finds the ranges of addresses that reach into another. They may overlap.

use std::ops::Range;

pub struct RangeIndex<T>(Vec<Entry<T>>);

struct Entry<T> {
    range: Range<u64>,
    value: T,
    /// The highest end of this entry and of all before it.
    reach: u64,
}

impl<T> RangeIndex<T> {
    /// By rising start. Those that start alike keep the order in which they were given.
    pub fn overlapping(&self, wanted: Range<u64>) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let first = self.0.partition_point(|entry| entry.reach <= wanted.start);
        (self.0[first..].iter())
            .take_while(move |entry| entry.range.start < wanted.end)
            .filter(move |entry| entry.range.end > wanted.start)
            .map(|entry| (&entry.range, &entry.value))
    }

    pub fn at(&self, address: u64) -> impl Iterator<Item = &T> {
        self.overlapping(address..address.saturating_add(1)).map(|(_, value)| value)
    }
}

impl<T> FromIterator<(Range<u64>, T)> for RangeIndex<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(ranges: I) -> Self {
        let filled = ranges.into_iter().filter(|(range, _)| !range.is_empty());
        let mut entries: Vec<_> =
            filled.map(|(range, value)| Entry { range, value, reach: 0 }).collect();
        entries.sort_by_key(|entry| entry.range.start);
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.range.end.max(reach);
            entry.reach = reach;
        }
        Self(entries)
    }
}
