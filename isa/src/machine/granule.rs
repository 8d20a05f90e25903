//! The pieces of memory that mirrors are made of, and the sets of them that snapshots share.

use std::sync::Arc;

use parking_lot::Mutex;

/// Smaller granules would need a second level of table.
pub const GRANULE: usize = 1 << 16;
/// How many granules that nobody needs are kept.
const MOST_SPARE: usize = 512;
/// The granules in a row of a set.
const ROW: usize = 64;
const PAGE: usize = 1 << 12;
/// A granule with more pages in use is kept whole, which saves a copy.
const MOST_SPARSE: usize = 5;

pub type Bytes = Box<[u8; GRANULE]>;
type Page = [u8; PAGE];

/// Replay copies hundreds of granules after each snapshot. The allocator is slow to find room for them
/// in a heap where analyses have freed many small blocks, and every other task waits for replay.
static SPARE: Mutex<Vec<Bytes>> = Mutex::new(Vec::new());

/// A copy of some bytes, or zeros. None if there is no memory for it.
fn allocate(content: Option<&Bytes>) -> Option<Bytes> {
    let spare = SPARE.lock().pop();
    let mut bytes = spare.map_or_else(Vec::new, |bytes| Vec::from(bytes as Box<[u8]>));
    bytes.clear();
    bytes.try_reserve_exact(GRANULE).ok()?;
    match content {
        Some(content) => bytes.extend_from_slice(&content[..]),
        None => bytes.resize(GRANULE, 0),
    }
    bytes.try_into().ok()
}

pub fn release(bytes: Bytes) {
    let mut spare = SPARE.lock();
    if spare.len() < MOST_SPARE {
        spare.push(bytes);
    }
}

/// A granule that no mirror writes to.
enum Shared {
    /// It is empty only when its last holder has taken the bytes.
    Dense(Option<Bytes>),
    /// The pages that are not all zeros, each with its index. A thread that does little has few in each
    /// granule, and each of its snapshots has its own.
    Sparse(Box<[(usize, Page)]>),
}

impl Shared {
    fn new(bytes: Bytes) -> Self {
        let used =
            || bytes.as_chunks().0.iter().enumerate().filter(|(_, page)| **page != [0; PAGE]);
        if used().nth(MOST_SPARSE).is_some() {
            return Self::Dense(Some(bytes));
        }
        let pages = used().map(|(index, page)| (index, *page)).collect();
        release(bytes);
        Self::Sparse(pages)
    }

    /// None if there is no memory for it.
    fn copy(&self) -> Option<Bytes> {
        let pages = match self {
            Self::Dense(bytes) => return allocate(bytes.as_ref()),
            Self::Sparse(pages) => pages,
        };
        let mut bytes = allocate(None)?;
        pages.iter().for_each(|(index, page)| bytes.as_chunks_mut().0[*index] = *page);
        Some(bytes)
    }

    /// Those that may hold something other than zeros, each with its offset.
    fn parts(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let (whole, pages) = match self {
            Self::Dense(bytes) => (bytes.as_ref(), &[][..]),
            Self::Sparse(pages) => (None, &pages[..]),
        };
        let pages = pages.iter().map(|(index, page)| (index * PAGE, &page[..]));
        whole.map(|bytes| (0, &bytes[..])).into_iter().chain(pages)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Self::Dense(bytes) = self {
            bytes.take().into_iter().for_each(release);
        }
    }
}

type Row = [Option<Arc<Shared>>; ROW];

/// Granules by number. Copies share whole rows, so a copy costs little even for gigabytes.
#[derive(Clone, Default)]
pub struct Granules {
    rows: Vec<(u32, Arc<Row>)>,
    count: usize,
}

impl Granules {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds one that it does not have.
    pub fn insert(&mut self, number: u32, bytes: Bytes) {
        let index = self.search(number).unwrap_or_else(|index| {
            self.rows.insert(index, (number / ROW as u32, Arc::new([const { None }; _])));
            index
        });
        *self.place(index, number) = Some(Arc::new(Shared::new(bytes)));
        self.count += 1;
    }

    /// Takes out a granule, or makes one of zeros. None if there is no memory for it.
    pub fn take(&mut self, number: u32) -> Option<Bytes> {
        let found = self.search(number).ok().and_then(|index| self.place(index, number).take());
        let Some(mut shared) = found else { return allocate(None) };
        self.count -= 1;
        match Arc::get_mut(&mut shared) {
            Some(Shared::Dense(own)) => own.take(),
            _ => shared.copy(),
        }
    }

    /// The whole pages that may hold something other than zeros, ascending, each with its offset.
    pub fn parts(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let places = self.rows.iter().flat_map(|(row, all)| (row * ROW as u32..).zip(&**all));
        places.flat_map(|(number, place)| {
            let start = u64::from(number) * GRANULE as u64;
            let parts = place.iter().flat_map(|granule| granule.parts());
            parts.map(move |(offset, bytes)| (start + offset as u64, bytes))
        })
    }

    fn search(&self, number: u32) -> Result<usize, usize> {
        self.rows.binary_search_by_key(&(number / ROW as u32), |row| row.0)
    }

    fn place(&mut self, row: usize, number: u32) -> &mut Option<Arc<Shared>> {
        &mut Arc::make_mut(&mut self.rows[row].1)[number as usize % ROW]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn nonzero<'b>(parts: impl Iterator<Item = (u64, &'b [u8])>) -> Vec<(u64, u8)> {
        let bytes = parts.flat_map(|(start, bytes)| (start..).zip(bytes.iter().copied()));
        bytes.filter(|&(_, byte)| byte != 0).collect()
    }

    #[test]
    fn a_copy_keeps_what_the_set_held() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut sets = vec![(Granules::default(), BTreeMap::new())];
        for value in 1..=u8::MAX {
            if random.u8(..8) == 0 {
                sets.push(sets[random.usize(..sets.len())].clone());
            }
            let chosen = random.usize(..sets.len());
            let (set, expected) = &mut sets[chosen];
            let number = random.u32(..3) * 1000 + random.u32(62..66);
            let mut bytes = set.take(number).unwrap();
            assert_eq!(bytes[..], expected.remove(&number).unwrap_or(vec![0; GRANULE]));
            (0..random.u8(..4)).for_each(|_| bytes[random.usize(..GRANULE)] = value);
            if random.u8(..4) == 0 {
                release(bytes);
            } else {
                expected.insert(number, bytes.to_vec());
                set.insert(number, bytes);
            }
        }
        for (set, expected) in sets {
            assert_eq!(set.count(), expected.len());
            let start = |number: u32| u64::from(number) * GRANULE as u64;
            let whole = expected.iter().map(|(&number, bytes)| (start(number), &bytes[..]));
            assert_eq!(nonzero(set.parts()), nonzero(whole));
        }
    }
}
