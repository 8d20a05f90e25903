//! A map for code addresses.
//!
//! Translation looks up neighbouring addresses in maps far larger than the CPU's caches. So entries lie
//! in the order in which they came, and those for each 32 bytes of code are chained.

use std::iter;

use rustc_hash::FxHashMap;

/// How many addresses share a chain. Each step along one is likely to miss the caches.
const CHAIN_SPAN: u64 = u32::BITS as u64;
const GROUP_SPAN: u64 = 256;

#[derive(Clone)]
pub struct AddressMap<T> {
    /// By address over [`GROUP_SPAN`].
    groups: FxHashMap<u64, [Chain; (GROUP_SPAN / CHAIN_SPAN) as usize]>,
    entries: Vec<Entry<T>>,
}

#[derive(Clone, Copy, Default)]
struct Chain {
    /// A bit for each of its addresses that has an entry.
    present: u32,
    newest: u32,
}

#[derive(Clone)]
struct Entry<T> {
    /// The lowest byte of its address.
    low: u8,
    /// The index of the one before it in its chain, unless it is the first.
    older: u32,
    value: T,
}

impl Chain {
    /// Its place in its group.
    fn index_of(address: u64) -> usize {
        (address % GROUP_SPAN / CHAIN_SPAN) as usize
    }

    fn bit_of(address: u64) -> u32 {
        1 << (address % CHAIN_SPAN)
    }

    /// The indices of its entries.
    fn members<T>(self, entries: &[Entry<T>]) -> impl Iterator<Item = usize> {
        let older = |&index: &usize| Some(entries[index].older as usize);
        iter::successors(Some(self.newest as usize), older).take(self.present.count_ones() as usize)
    }

    fn has(self, address: u64) -> bool {
        self.present & Self::bit_of(address) != 0
    }

    fn find<T>(self, entries: &[Entry<T>], address: u64) -> Option<usize> {
        let is_wanted = |&index: &usize| entries[index].low == address as u8;
        self.has(address).then(|| self.members(entries).find(is_wanted))?
    }
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { groups: FxHashMap::default(), entries: Vec::new() }
    }
}

impl<T> AddressMap<T> {
    fn chain(&self, address: u64) -> Option<Chain> {
        Some(self.groups.get(&(address / GROUP_SPAN))?[Chain::index_of(address)])
    }

    fn find(&self, address: u64) -> Option<usize> {
        self.chain(address)?.find(&self.entries, address)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.chain(address).is_some_and(|chain| chain.has(address))
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        self.find(address).map(|index| &self.entries[index].value)
    }

    pub fn get_mut(&mut self, address: u64) -> Option<&mut T> {
        self.find(address).map(|index| &mut self.entries[index].value)
    }

    pub fn get_or_insert_with(&mut self, address: u64, new: impl FnOnce() -> T) -> &mut T {
        let group = self.groups.entry(address / GROUP_SPAN).or_default();
        let chain = &mut group[Chain::index_of(address)];
        let index = chain.find(&self.entries, address).unwrap_or_else(|| {
            let index = self.entries.len() as u32;
            self.entries.push(Entry { low: address as u8, older: chain.newest, value: new() });
            chain.newest = index;
            chain.present |= Chain::bit_of(address);
            index as usize
        });
        &mut self.entries[index].value
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.groups.iter().flat_map(|(high, group)| {
            let members = group.iter().flat_map(|chain| chain.members(&self.entries));
            let entries = members.map(|index| &self.entries[index]);
            entries.map(move |entry| (high * GROUP_SPAN + u64::from(entry.low), &entry.value))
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
