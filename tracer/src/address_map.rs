//! A map for code addresses.
//!
//! Translation looks up neighbouring addresses in maps far larger than the CPU's caches. So entries lie
//! in the order in which they came, and those for each 256 bytes of code are chained.

use std::iter;

use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct AddressMap<T> {
    /// By all but the lowest byte of their addresses.
    groups: FxHashMap<u64, Group>,
    entries: Vec<Entry<T>>,
}

#[derive(Clone, Default)]
struct Group {
    /// A bit for each lowest byte that has an entry.
    present: [u64; 4],
    newest: Option<u32>,
}

#[derive(Clone)]
struct Entry<T> {
    low: u8,
    /// The index of the one before it in its group, or its own if it is the first.
    older: u32,
    value: T,
}

impl Group {
    /// The indices of its entries.
    fn members<T>(&self, entries: &[Entry<T>]) -> impl Iterator<Item = usize> {
        let older =
            |&index: &u32| Some(entries[index as usize].older).filter(|&older| older != index);
        iter::successors(self.newest, older).map(|index| index as usize)
    }

    fn has(&self, low: u8) -> bool {
        self.present[usize::from(low / 64)] >> (low % 64) & 1 != 0
    }

    fn find<T>(&self, entries: &[Entry<T>], low: u8) -> Option<usize> {
        self.has(low).then(|| self.members(entries).find(|&index| entries[index].low == low))?
    }
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { groups: FxHashMap::default(), entries: Vec::new() }
    }
}

impl<T> AddressMap<T> {
    fn find(&self, address: u64) -> Option<usize> {
        self.groups.get(&(address >> 8))?.find(&self.entries, address as u8)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.groups.get(&(address >> 8)).is_some_and(|group| group.has(address as u8))
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        self.find(address).map(|index| &self.entries[index].value)
    }

    pub fn get_mut(&mut self, address: u64) -> Option<&mut T> {
        self.find(address).map(|index| &mut self.entries[index].value)
    }

    pub fn get_or_insert_with(&mut self, address: u64, new: impl FnOnce() -> T) -> &mut T {
        let group = self.groups.entry(address >> 8).or_default();
        let low = address as u8;
        let index = group.find(&self.entries, low).unwrap_or_else(|| {
            let index = self.entries.len() as u32;
            let older = group.newest.replace(index).unwrap_or(index);
            group.present[usize::from(low / 64)] |= 1 << (low % 64);
            self.entries.push(Entry { low, older, value: new() });
            index as usize
        });
        &mut self.entries[index].value
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.groups.iter().flat_map(|(high, group)| {
            let entries = group.members(&self.entries).map(|index| &self.entries[index]);
            entries.map(move |entry| (high << 8 | u64::from(entry.low), &entry.value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_hash_map() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut map = AddressMap::default();
        let mut reference = FxHashMap::default();
        for value in 0..20_000 {
            let address = random.u64(..4000) | random.u64(..2) << 63;
            assert_eq!(map.contains(address), reference.contains_key(&address));
            assert_eq!(map.get(address), reference.get(&address));
            assert_eq!(map.get_mut(address), reference.get_mut(&address));
            let found = map.get_or_insert_with(address, || value);
            assert_eq!(found, reference.entry(address).or_insert(value));
        }
        assert_eq!(FxHashMap::from_iter(map.iter().map(|(key, &value)| (key, value))), reference);
    }
}
