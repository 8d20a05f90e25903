//! Adds up amounts by key.

use std::ops::AddAssign;

const FIRST_BITS: u32 = 6;
const PENDING: usize = 128;

/// It must not be two zeros, which mark a free entry.
type Key = (u64, u64);

/// Half of all loads can be findings. So this is a table in which the usual addition is one
/// comparison and touches one cache line. Additions are made many at a time, in a loop so short that
/// their cache misses overlap.
pub struct Tally<V> {
    entries: Vec<Entry<V>>,
    /// What leaves as many bits of a hash as index the entries.
    shift: u32,
    used: usize,
    /// The first `waiting` are yet to be added.
    pending: Box<[Entry<V>; PENDING]>,
    waiting: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry<V> {
    key: Key,
    amount: V,
}

impl<V: Copy + Default> Default for Tally<V> {
    fn default() -> Self {
        let entries = vec![Entry::default(); 1 << FIRST_BITS];
        let pending = [Entry::default(); _];
        Self { entries, shift: 64 - FIRST_BITS, used: 0, pending: Box::new(pending), waiting: 0 }
    }
}

impl<V: Copy + Default + AddAssign> Tally<V> {
    #[inline(always)]
    pub fn add(&mut self, key: Key, amount: V) {
        self.add_if(true, key, amount);
    }

    /// The same without a branch on a condition that is hard to predict.
    #[inline(always)]
    pub fn add_if(&mut self, condition: bool, key: Key, amount: V) {
        self.pending[self.waiting % PENDING] = Entry { key, amount };
        self.waiting += usize::from(condition);
        if self.waiting == PENDING {
            self.catch_up();
        }
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        size_of_val(&self.entries[..])
    }

    pub fn into_entries(mut self) -> impl Iterator<Item = (Key, V)> {
        self.catch_up();
        let used = self.entries.into_iter().filter(|entry| entry.key != (0, 0));
        used.map(|entry| (entry.key, entry.amount))
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        for index in 0..std::mem::take(&mut self.waiting).min(PENDING) {
            let Entry { key, amount } = self.pending[index];
            let home = self.home(key);
            match self.entries.get_mut(home) {
                Some(entry) if (entry.key.0 ^ key.0) | (entry.key.1 ^ key.1) == 0 => {
                    entry.amount += amount;
                }
                _ => self.search(key, amount),
            }
        }
    }

    #[inline(always)]
    fn home(&self, key: Key) -> usize {
        let hash = (key.0.wrapping_mul(0x9e37_79b9_7f4a_7c15))
            .wrapping_add(key.1.wrapping_mul(0xd6e8_feb8_6659_fd93));
        (hash >> self.shift) as usize
    }

    #[inline(never)]
    fn search(&mut self, key: Key, amount: V) {
        let home = self.home(key);
        let last = self.entries.len() - 1;
        let mut at = home;
        while self.entries[at].key != key && self.entries[at].key != (0, 0) {
            at = (at + 1) & last;
        }
        self.used += usize::from(self.entries[at].key != key);
        self.entries[at].key = key;
        self.entries[at].amount += amount;
        // The latest goes first. The one that it displaces is still found, further along the run.
        self.entries.swap(home, at);
        if self.used > last / 2 {
            let entries = vec![Entry::default(); 2 * self.entries.len()];
            let old = std::mem::replace(&mut self.entries, entries);
            self.shift -= 1;
            self.used = 0;
            for entry in old.into_iter().filter(|entry| entry.key != (0, 0)) {
                self.search(entry.key, entry.amount);
            }
        }
    }
}
