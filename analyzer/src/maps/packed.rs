//! Sums by key in a few bytes each, for the millions of findings of a large program.

use rustc_hash::FxHashMap;

/// The rows between two places at which reading can start.
const STRIDE: usize = if cfg!(test) { 4 } else { 64 };
/// How many keys wait in a table before they are packed. One more would double the table.
const MOST_RECENT: usize = if cfg!(test) { 16 } else { (1 << 16) / 8 * 7 };
/// Runs with fewer rows in all are not merged.
const FEWEST_MERGED: usize = 8 * MOST_RECENT;

/// A key, and two sums.
pub type Row<const N: usize> = ([u64; N], [u64; 2]);

/// Rows by rising key. Each half of a key's word is kept as the bits in which it differs from the row before.
#[derive(Default)]
pub struct Packed<const N: usize> {
    bytes: Vec<u8>,
    /// The key of each [`STRIDE`]th row, and where that row is.
    starts: Vec<([u64; N], usize)>,
    length: usize,
}

impl<const N: usize> Packed<N> {
    /// Sorts rows, and adds up those with the same key.
    pub fn new(mut rows: Vec<Row<N>>) -> Self {
        // This sort is fast on sorted pieces.
        rows.sort_by_key(|row| row.0);
        let mut packed = Self::default();
        let mut last = [0; N];
        for same in rows.chunk_by(|a, b| a.0 == b.0) {
            let key = same[0].0;
            if packed.length.is_multiple_of(STRIDE) {
                packed.starts.push((key, packed.bytes.len()));
                last = key;
            }
            let mut put = |number: u64| {
                let mut buffer = unsigned_varint::encode::u64_buffer();
                let bytes = unsigned_varint::encode::u64(number, &mut buffer);
                bytes.iter().for_each(|&byte| packed.bytes.push(byte));
            };
            for changes in (0..N).map(|word| key[word] ^ last[word]) {
                put(changes % (1 << 32));
                put(changes >> 32);
            }
            (0..2).for_each(|sum| put(same.iter().map(|row| row.1[sum]).sum()));
            packed.length += 1;
            last = key;
        }
        packed.bytes.shrink_to_fit();
        packed.starts.shrink_to_fit();
        packed
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Some of its keys, each with how many rows lie between it and the next, at most.
    pub fn landmarks(&self) -> impl Iterator<Item = ([u64; N], usize)> {
        self.starts.iter().map(|start| (start.0, STRIDE))
    }

    /// Its rows from the one with an index on.
    pub fn rows_from(&self, index: usize) -> impl Iterator<Item = Row<N>> {
        let strides = index / STRIDE..self.starts.len();
        strides.flat_map(|stride| self.stride(stride)).skip(index % STRIDE)
    }

    /// Its rows from the first whose key is no lower than one on.
    pub fn rows_from_key(&self, key: [u64; N]) -> impl Iterator<Item = Row<N>> {
        let stride = self.starts.partition_point(|start| start.0 <= key).saturating_sub(1);
        self.rows_from(stride * STRIDE).skip_while(move |row| row.0 < key)
    }

    fn stride(&self, index: usize) -> impl Iterator<Item = Row<N>> {
        let (mut key, start) = self.starts[index];
        let mut bytes = &self.bytes[start..];
        (0..STRIDE.min(self.length - index * STRIDE)).map(move |_| {
            for word in &mut key {
                *word ^= next(&mut bytes);
                *word ^= next(&mut bytes) << 32;
            }
            (key, [next(&mut bytes), next(&mut bytes)])
        })
    }
}

#[inline(always)]
fn next(bytes: &mut &[u8]) -> u64 {
    let number;
    (number, *bytes) = unsigned_varint::decode::u64(bytes).expect("it was written so");
    number
}

/// Takes rows in any order. Its memory follows the number of different keys.
#[derive(Default)]
pub struct PackedSums<const N: usize> {
    recent: FxHashMap<[u64; N], [u64; 2]>,
    /// A key may be in several.
    runs: Vec<Packed<N>>,
}

impl<const N: usize> PackedSums<N> {
    #[inline]
    pub fn add(&mut self, key: [u64; N], terms: [u64; 2]) {
        let sums = self.recent.entry(key).or_default();
        *sums = [sums[0] + terms[0], sums[1] + terms[1]];
        if self.recent.len() == MOST_RECENT {
            self.pack();
        }
    }

    /// In no order. A key may be in several.
    pub fn rows(&self) -> impl Iterator<Item = Row<N>> {
        let recent = self.recent.iter().map(|(&key, &sums)| (key, sums));
        recent.chain(self.runs.iter().flat_map(|run| run.rows_from(0)))
    }

    /// A key may be in several of them.
    pub fn into_runs(mut self) -> Vec<Packed<N>> {
        self.runs.push(Packed::new(self.recent.into_iter().collect()));
        self.runs
    }

    #[cold]
    fn pack(&mut self) {
        self.runs.push(Packed::new(self.recent.drain().collect()));
        let length: usize = self.runs.iter().map(Packed::len).sum();
        if length >= FEWEST_MERGED.max(2 * self.runs[0].len()) {
            let mut rows = Vec::with_capacity(length);
            self.runs.drain(..).for_each(|run| rows.extend(run.rows_from(0)));
            self.runs.push(Packed::new(rows));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_has_the_sums_of_an_ordered_map_in_few_more_rows() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = [0, 1, 1 << 31, u32::MAX.into(), 1 << 32, 1 << 63, u64::MAX];
        let mut sums = PackedSums::default();
        let mut expected = BTreeMap::<[u64; 3], [u64; 2]>::new();
        for _ in 0..5000 {
            let key = [(); 3].map(|()| words[random.usize(..words.len())]);
            let terms = [random.u64(..3), random.u64(..1 << 40)];
            sums.add(key, terms);
            let known = expected.entry(key).or_default();
            *known = [known[0] + terms[0], known[1] + terms[1]];
        }
        let runs = sums.into_runs();
        let rows = Vec::from_iter(runs.iter().flat_map(|run| run.rows_from(0)));
        assert!(rows.len() <= 2 * expected.len() + MOST_RECENT);
        let all = Packed::new(rows);
        assert_eq!(all.len(), expected.len());
        for (index, &key) in expected.keys().enumerate() {
            let rest = || expected.clone().into_iter().skip(index);
            assert!(all.rows_from(index).eq(rest()));
            assert!(all.rows_from_key(key).eq(rest()));
        }
    }
}
