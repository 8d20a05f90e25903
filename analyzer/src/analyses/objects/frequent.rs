//! Counts of the most frequent numbers in bounded memory. They are never too high.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const CANDIDATES: usize = 4;

/// The numbers that are frequent in one sequence, by Metwally's space-saving rule. The counts are
/// exact if there are no more than [`CANDIDATES`] different ones.
#[derive(Default, Serialize, Deserialize)]
pub struct Candidates([Candidate; CANDIDATES]);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Candidate {
    number: u64,
    /// How often it was seen since it got its place, and how often the place was used before.
    count: u64,
    earlier: u64,
}

impl Candidates {
    #[inline]
    pub fn see(&mut self, number: u64) {
        self.add(number, 1);
    }

    /// Goes on with those of a later part of the sequence.
    pub fn append(&mut self, later: &Self) {
        later.counts().for_each(|(number, count)| self.add(number, count));
    }

    #[inline]
    fn add(&mut self, number: u64, count: u64) {
        if let Some(known) = self.0.iter_mut().find(|known| known.number == number) {
            known.count += count;
        } else if let Some(least) = self.0.iter_mut().min_by_key(|c| c.count + c.earlier) {
            *least = Candidate { number, count, earlier: least.count + least.earlier };
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().filter(|known| known.count > 0).map(|known| (known.number, known.count))
    }
}

/// Counts for the `N` lowest keys. A key that is among those at the end was always among them, so the
/// result does not depend on the order of additions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lowest<K: Ord, const N: usize>(BTreeMap<K, u64>);

impl<K: Ord + Copy, const N: usize> Lowest<K, N> {
    pub fn add(&mut self, counts: impl IntoIterator<Item = (K, u64)>) {
        for (key, count) in counts {
            if self.0.len() < N || self.0.last_key_value().is_some_and(|(&last, _)| key <= last) {
                *self.0.entry(key).or_default() += count;
            }
            if self.0.len() > N {
                self.0.pop_last();
            }
        }
    }

    pub fn counts(&self) -> impl DoubleEndedIterator<Item = (K, u64)> {
        self.0.iter().map(|(&key, &count)| (key, count))
    }

    /// The key with the highest count; the lowest of those that tie.
    pub fn most_frequent(&self) -> Option<(K, u64)> {
        self.counts().rev().max_by_key(|&(_, count)| count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_is_found_among_noise_and_never_overcounted() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise = |random: &mut fastrand::Rng| random.u64(100..);
        let mut numbers: Vec<_> = (0..1000).map(|_| noise(&mut random)).collect();
        numbers.extend((0..9000).map(|_| if random.u8(..10) < 7 { 7 } else { noise(&mut random) }));
        let mut candidates = Candidates::default();
        numbers.iter().for_each(|&number| candidates.see(number));
        let (number, count) = candidates.counts().max_by_key(|&(_, count)| count).unwrap();
        let exact = numbers.iter().filter(|&&number| number == 7).count() as u64;
        assert!(number == 7 && count <= exact && count > exact - 20, "{count} of {exact}");
    }

    #[test]
    fn a_late_majority_is_found_in_parts_that_are_each_lighter_than_what_came_before() {
        let mut all = Candidates::default();
        (0..400).for_each(|index| all.see(1 + index % 4));
        for part in 0..100 {
            let mut later = Candidates::default();
            (0..20).for_each(|index| later.see(if index < 17 { 7 } else { 100 * part + index }));
            all.append(&later);
        }
        let (number, count) = all.counts().max_by_key(|&(_, count)| count).unwrap();
        assert!(number == 7 && (1600..=1700).contains(&count), "{count} times {number}");
    }

    #[test]
    fn the_lowest_keys_have_exact_counts_in_any_order() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut keys: Vec<_> = (0..500).map(|index| (index % 50, 1)).collect();
        for _ in 0..10 {
            random.shuffle(&mut keys);
            let mut lowest = Lowest::<u64, 3>::default();
            lowest.add(keys.clone());
            assert_eq!(Vec::from_iter(lowest.counts()), [(0, 10), (1, 10), (2, 10)]);
        }
    }
}
