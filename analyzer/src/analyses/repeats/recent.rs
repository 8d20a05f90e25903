//! A map of bounded size, which forgets what has not been used for longest.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It holds at least the last `bound` different keys that were used, and at most twice as many.
pub struct Recent<K, V> {
    bound: usize,
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K: Hash + Eq + Copy, V: Copy> Recent<K, V> {
    pub fn new(bound: usize) -> Self {
        Self { bound, young: FxHashMap::default(), old: FxHashMap::default() }
    }

    /// Gives a key the value that `new` makes of its old one, and returns the old one.
    #[inline]
    pub fn update(&mut self, key: K, new: impl FnOnce(Option<V>) -> V) -> Option<V> {
        if let Some(value) = self.young.get_mut(&key) {
            return Some(std::mem::replace(value, new(Some(*value))));
        }
        let old = self.old.get(&key).copied();
        if self.young.len() == self.bound {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key, new(old));
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_last_keys_and_no_more_than_twice_as_many() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut recent, mut latest_first) = (Recent::<u8, u32>::new(8), Vec::new());
        for time in 0..2000 {
            let key = random.u8(..30);
            let found = recent.update(key, |_| time);
            let age = latest_first.iter().position(|&(known, _)| known == key);
            let expected = age.map(|age| latest_first.remove(age).1);
            match age {
                Some(..8) => assert_eq!(found, expected),
                Some(8..16) => assert!(found == expected || found.is_none()),
                _ => assert_eq!(found, None),
            }
            latest_first.insert(0, (key, time));
        }
    }
}
