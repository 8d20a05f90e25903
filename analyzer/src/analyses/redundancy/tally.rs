//! Adds up findings by key.

use super::findings::Amount;

const FIRST_BITS: u32 = 6;

/// Half of all loads can be findings. So this is a table in which the usual addition is one
/// comparison and touches one cache line. A key of two zeros marks a free entry.
pub struct Tally {
    entries: Vec<Entry>,
    /// What leaves as many bits of a hash as index the entries.
    shift: u32,
    used: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry {
    key: (u64, u64),
    amount: Amount,
}

impl Default for Tally {
    fn default() -> Self {
        Self { entries: vec![Entry::default(); 1 << FIRST_BITS], shift: 64 - FIRST_BITS, used: 0 }
    }
}

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, key: (u64, u64), amount: Amount) {
        let home = self.home(key);
        match self.entries.get_mut(home) {
            Some(entry) if (entry.key.0 ^ key.0) | (entry.key.1 ^ key.1) == 0 => {
                entry.amount += amount;
            }
            _ => self.search(key.0, key.1, amount),
        }
    }

    pub fn into_entries(self) -> impl Iterator<Item = ((u64, u64), Amount)> {
        let used = self.entries.into_iter().filter(|entry| entry.key != (0, 0));
        used.map(|entry| (entry.key, entry.amount))
    }

    #[inline(always)]
    fn home(&self, key: (u64, u64)) -> usize {
        let hash = (key.0.wrapping_mul(0x9e37_79b9_7f4a_7c15))
            .wrapping_add(key.1.wrapping_mul(0xd6e8_feb8_6659_fd93));
        (hash >> self.shift) as usize
    }

    #[inline(never)]
    fn search(&mut self, low: u64, high: u64, amount: Amount) {
        let key = (low, high);
        let (home, last) = (self.home(key), self.entries.len() - 1);
        let mut at = home;
        while self.entries[at].key != key && self.entries[at].key != (0, 0) {
            at = (at + 1) & last;
        }
        self.used += usize::from(self.entries[at].key != key);
        self.entries[at].key = key;
        self.entries[at].amount += amount;
        // The latest goes first. The one that it displaces is still found, further along the run.
        self.entries.swap(home, at);
        if self.used > last / 3 {
            let entries = vec![Entry::default(); 2 * self.entries.len()];
            let old = std::mem::replace(self, Self { entries, shift: self.shift - 1, used: 0 });
            old.into_entries().for_each(|(key, amount)| self.add(key, amount));
        }
    }
}
