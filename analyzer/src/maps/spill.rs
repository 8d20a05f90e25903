//! Pages of state that wait on disk, for `--memory`.

use std::{collections::BTreeMap, fs::File, io, ops::Range, os::unix::fs::FileExt};

use rustc_hash::FxHashMap;
use serde::{Serialize, de::DeserializeOwned};

/// Places in the file have multiples of this size, so that a freed one often fits again.
const UNIT: usize = 1 << 8;

/// Pages by a key for their map, and by number. The file has no name, so nothing is left behind.
pub struct Spill<K> {
    file: Option<File>,
    size: u64,
    /// The offset and length of each.
    places: BTreeMap<(K, u64), (u64, usize)>,
    /// Offsets, by their place's units.
    free: FxHashMap<usize, Vec<u64>>,
}

impl<K> Default for Spill<K> {
    fn default() -> Self {
        Self { file: None, size: 0, places: BTreeMap::new(), free: FxHashMap::default() }
    }
}

impl<K: Copy + Ord> Spill<K> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The most bytes that it has had on disk.
    #[cfg(test)]
    pub fn peak(&self) -> u64 {
        self.size
    }

    /// Keeps a page that it does not have yet.
    pub fn put<P: Serialize>(&mut self, key: K, number: u64, page: &P) -> io::Result<()> {
        #[cfg(test)]
        witness::note::<P>();
        let bytes = postcard::to_stdvec(page).map_err(io::Error::other)?;
        let units = bytes.len().div_ceil(UNIT);
        let offset = self.free.get_mut(&units).and_then(Vec::pop).unwrap_or_else(|| {
            self.size += (units * UNIT) as u64;
            self.size - (units * UNIT) as u64
        });
        let file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile()?,
        };
        self.file.insert(file).write_all_at(&bytes, offset)?;
        self.places.insert((key, number), (offset, bytes.len()));
        Ok(())
    }

    /// Gives a page back, if it has it.
    pub fn take<P: DeserializeOwned>(&mut self, key: K, number: u64) -> io::Result<Option<P>> {
        let page = self.read(key, number)?;
        self.release(key, number);
        Ok(page)
    }

    /// A copy of a page, if it has it.
    pub fn read<P: DeserializeOwned>(&self, key: K, number: u64) -> io::Result<Option<P>> {
        let Some((&(offset, length), file)) =
            self.places.get(&(key, number)).zip(self.file.as_ref())
        else {
            return Ok(None);
        };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset)?;
        postcard::from_bytes(&bytes).map(Some).map_err(io::Error::other)
    }

    /// The numbers of the pages that it has in a range.
    pub fn numbers(&self, key: K, range: Range<u64>) -> Vec<u64> {
        let range = (key, range.start)..(key, range.end.max(range.start));
        self.places.range(range).map(|(&(_, number), _)| number).collect()
    }

    /// Drops the pages in a range.
    pub fn remove(&mut self, key: K, range: Range<u64>) {
        for number in self.numbers(key, range) {
            self.release(key, number);
        }
    }

    /// Drops a page, if it has it.
    pub fn release(&mut self, key: K, number: u64) {
        if let Some((offset, length)) = self.places.remove(&(key, number)) {
            self.free.entry(length.div_ceil(UNIT)).or_default().push(offset);
        }
    }
}

/// Lets a test see that some state has been on disk, which no result shows.
#[cfg(test)]
pub mod witness {
    use std::{any::type_name, collections::BTreeSet};

    use parking_lot::Mutex;

    static TYPES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

    pub fn note<T>() {
        TYPES.lock().insert(type_name::<T>());
    }

    /// Whether that holds for a type whose full name has a part.
    pub fn has_spilled(part: &str) -> bool {
        TYPES.lock().iter().any(|name| name.contains(part))
    }
}
