//! The pieces of memory that mirrors are made of, and the sets of them that snapshots share.

use std::sync::Arc;

use parking_lot::Mutex;

/// Smaller granules would need a second level of table.
pub const GRANULE: usize = 1 << 16;
/// How many granules that nobody needs are kept.
const MOST_SPARE: usize = 512;
/// The granules in a row of a set.
const ROW: usize = 64;

pub type Bytes = Box<[u8; GRANULE]>;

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

/// It is empty only when its last holder has taken the bytes.
struct Shared(Option<Bytes>);

impl Drop for Shared {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(release);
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
        *self.place(index, number) = Some(Arc::new(Shared(Some(bytes))));
        self.count += 1;
    }

    /// Takes out a granule, or makes one of zeros. None if there is no memory for it.
    pub fn take(&mut self, number: u32) -> Option<Bytes> {
        let found = self.search(number).ok().and_then(|index| self.place(index, number).take());
        let Some(shared) = found else { return allocate(None) };
        self.count -= 1;
        match Arc::try_unwrap(shared) {
            Ok(mut own) => own.0.take(),
            Err(shared) => allocate(shared.0.as_ref()),
        }
    }

    /// By rising number.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Bytes)> {
        let places = self.rows.iter().flat_map(|(row, all)| (row * ROW as u32..).zip(&**all));
        places.filter_map(|(number, place)| Some((number, place.as_ref()?.0.as_ref()?)))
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
            assert_eq!(*bytes, [expected.remove(&number).unwrap_or(0); GRANULE]);
            bytes.fill(value);
            if random.u8(..4) == 0 {
                release(bytes);
            } else {
                set.insert(number, bytes);
                expected.insert(number, value);
            }
        }
        for (set, expected) in sets {
            assert_eq!(set.count(), expected.len());
            assert!(set.iter().map(|(number, bytes)| (number, bytes[7])).eq(expected));
        }
    }
}
