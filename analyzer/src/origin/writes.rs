//! Which words each part of the run may have written, so that votes can pass the others unreplayed.
//!
//! An *epoch* is some slices in a row, and is named by its first. Neither the number of epochs nor the
//! size of each grows with the run.

use std::{collections::BTreeMap, mem::take, ops::Range};

use rewake_formats::trace::SpaceId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::heritage::WORD;
use crate::{
    events::{Access, Interval, Step, Steps},
    host,
    maps::pages::{ALL, Pages},
};

const MOST_EPOCHS: usize = 128;
/// With more chunks than these, an epoch's bits stand for more bytes each.
const MOST_CHUNKS: usize = if cfg!(test) { 4 } else { 4096 };
/// The bits of a chunk.
const CHUNK: u64 = u64::BITS as u64;
const WORD_BITS: u32 = WORD.ilog2();
/// One chunk then covers all addresses.
const MOST_SHIFT: u8 = (u64::BITS - WORD_BITS - CHUNK.ilog2()) as u8;
const PAGE_CHUNKS: u64 = 8;

/// How many slices an epoch has, in a run of so many.
pub fn epoch_length(slices: usize) -> usize {
    slices.div_ceil(MOST_EPOCHS)
}

/// By epoch. It does not depend on the order in which it is filled and merged.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Writes(BTreeMap<usize, Written>);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Written {
    /// A bit stands for two to this power of words.
    shift: u8,
    chunks: FxHashMap<Chunk, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Chunk {
    space: SpaceId,
    number: u64,
}

impl Writes {
    pub fn merge(&mut self, other: Self) {
        for (epoch, Written { shift, chunks }) in other.0 {
            let own = self.0.entry(epoch).or_default();
            if own.chunks.is_empty() {
                *own = Written { shift, chunks };
            } else {
                chunks.into_iter().for_each(|(chunk, bits)| own.add(chunk, bits, shift));
            }
        }
    }

    pub(super) fn add_range(&mut self, epoch: usize, space: SpaceId, bytes: &Range<u64>) {
        if bytes.is_empty() {
            return;
        }
        let written = self.0.entry(epoch).or_default();
        let bit = |address: u64, shift: u8| address >> WORD_BITS >> shift;
        let fits = |&shift: &u8| {
            let more = bit(bytes.end - 1, shift) / CHUNK - bit(bytes.start, shift) / CHUNK;
            more < MOST_CHUNKS as u64 / 4
        };
        let shift = (written.shift..MOST_SHIFT).find(fits).unwrap_or(MOST_SHIFT);
        for (number, bits) in chunks(bit(bytes.start, shift), bit(bytes.end - 1, shift)) {
            written.add(Chunk { space, number }, bits, shift);
        }
    }

    /// The last epoch up to one that may have written to the word at an address.
    pub(super) fn last(&self, up_to: usize, space: SpaceId, address: u64) -> Option<usize> {
        let mut earlier = self.0.range(..=up_to).rev();
        earlier.find(|(_, written)| written.may_have(space, address)).map(|(&epoch, _)| epoch)
    }
}

impl Written {
    fn may_have(&self, space: SpaceId, address: u64) -> bool {
        let bit = (address >> WORD_BITS).unbounded_shr(self.shift.into());
        let bits = self.chunks.get(&Chunk { space, number: bit / CHUNK });
        bits.is_some_and(|bits| bits >> (bit % CHUNK) & 1 != 0)
    }

    /// Adds a chunk whose bits have a `shift` of their own.
    fn add(&mut self, chunk: Chunk, bits: u64, shift: u8) {
        while self.shift < shift {
            self.coarsen();
        }
        let (chunk, bits) = (shift..self.shift).fold((chunk, bits), |fine, _| halve(fine));
        *self.chunks.entry(chunk).or_default() |= bits;
        while self.chunks.len() > MOST_CHUNKS && self.shift < MOST_SHIFT {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        self.shift += 1;
        for (chunk, bits) in take(&mut self.chunks).into_iter().map(halve) {
            *self.chunks.entry(chunk).or_default() |= bits;
        }
    }
}

/// The same with one bit for each two.
fn halve((chunk, bits): (Chunk, u64)) -> (Chunk, u64) {
    const MASKS: [u64; 6] = [
        0x5555_5555_5555_5555,
        0x3333_3333_3333_3333,
        0x0f0f_0f0f_0f0f_0f0f,
        0x00ff_00ff_00ff_00ff,
        0x0000_ffff_0000_ffff,
        0x0000_0000_ffff_ffff,
    ];
    let steps = [1, 1, 2, 4, 8, 16].into_iter().zip(MASKS);
    let half = steps.fold(bits, |bits, (distance, mask)| (bits | bits >> distance) & mask);
    (Chunk { number: chunk.number / 2, ..chunk }, half << (chunk.number % 2 * CHUNK / 2))
}

/// The bits from `first` to `last`, which are in one chunk.
#[inline(always)]
fn span(first: u64, last: u64) -> u64 {
    u64::MAX << (first % CHUNK) & u64::MAX >> (CHUNK - 1 - last % CHUNK)
}

/// The same for any two, with the number of each chunk.
fn chunks(first: u64, last: u64) -> impl Iterator<Item = (u64, u64)> {
    (first / CHUNK..=last / CHUNK).map(move |number| {
        let start = number * CHUNK;
        (number, span(first.max(start), last.min(start + CHUNK - 1)))
    })
}

/// The accesses that a tagger may pass when an interval closes. It runs the last block whole.
pub(super) fn accesses_at_close(interval: &Interval) -> &[Access] {
    let Interval { batch, accesses, marks, .. } = interval;
    let blocks = batch.marks.get(marks.end).map_or(0, |stamp| stamp.block as usize);
    let block_end = batch.block_ends[..blocks].last().map_or(0, |&end| end as usize);
    &batch.accesses[accesses.start..accesses.end.max(block_end)]
}

/// A bit for each word.
type Page = [u64; PAGE_CHUNKS as usize];

/// Notes the stores of some slices in a row.
pub struct Recorder {
    slice: usize,
    epoch_length: usize,
    /// Those of this slice.
    spaces: FxHashMap<SpaceId, Pages<Page>>,
    writes: Writes,
}

impl Recorder {
    /// One at the start of a slice, in a run of so many.
    pub fn new(slice: usize, slices: usize) -> Self {
        let epoch_length = epoch_length(slices);
        Self { slice, epoch_length, spaces: FxHashMap::default(), writes: Writes::default() }
    }

    pub fn feed(&mut self, steps: &Steps) {
        for step in &steps.steps {
            match step {
                Step::Close(interval) => {
                    let pages = self.spaces.entry(interval.batch.space).or_default();
                    mark_stores(pages, accesses_at_close(interval));
                }
                Step::Cut(_) => self.end_slice(),
                _ => {}
            }
        }
    }

    pub fn finish(mut self) -> Writes {
        self.end_slice();
        self.writes
    }

    fn end_slice(&mut self) {
        let epoch = self.slice - self.slice % self.epoch_length;
        let written = self.writes.0.entry(epoch).or_default();
        for (space, pages) in self.spaces.drain() {
            let chunks = pages.iter(ALL).flat_map(|(page, all)| (page * PAGE_CHUNKS..).zip(all));
            for (number, &bits) in chunks.filter(|(_, bits)| **bits != 0) {
                written.add(Chunk { space, number }, bits, 0);
            }
        }
        self.slice += 1;
    }
}

host::tuned! {
    fn mark_stores(pages: &mut Pages<Page>, accesses: &[Access]) {
        for group in accesses.chunks(u64::BITS as usize) {
            // A branch on each access's kind would often be mispredicted.
            let mut stores = 0u64;
            for access in group.iter().rev() {
                stores = stores << 1 | u64::from(access.kind.writes());
            }
            while stores != 0 {
                let access = &group[stores.trailing_zeros() as usize];
                stores &= stores - 1;
                let (first, last) = access.lines(WORD_BITS).into_inner();
                let chunk = first / CHUNK;
                match pages.recent(chunk / PAGE_CHUNKS) {
                    Some(page) if last / CHUNK == chunk => {
                        page[(chunk % PAGE_CHUNKS) as usize] |= span(first, last);
                    }
                    _ => mark_words(pages, first, last),
                }
            }
        }
    }
}

#[inline(never)]
fn mark_words(pages: &mut Pages<Page>, first: u64, last: u64) {
    for (chunk, bits) in chunks(first, last) {
        let page = pages.get_or_insert_with(chunk / PAGE_CHUNKS, Box::default);
        page[(chunk % PAGE_CHUNKS) as usize] |= bits;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPACE: SpaceId = SpaceId(0);

    fn of(ranges: &[Range<u64>]) -> Writes {
        let mut writes = Writes::default();
        ranges.iter().for_each(|range| writes.add_range(0, SPACE, range));
        writes
    }

    #[test]
    fn a_few_words_are_told_from_their_neighbours() {
        let writes = of(&[0x1008..0x1011, 0x9000..0x9001]);
        let found = (0..0x1_0000).step_by(WORD).filter(|&at| writes.last(5, SPACE, at).is_some());
        assert_eq!(Vec::from_iter(found), [0x1008, 0x1010, 0x9000]);
    }

    #[test]
    fn nothing_is_lost_and_the_order_leaves_no_mark() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in 8..64 {
            let mut range = || {
                let start = random.u64(..1 << bits);
                start..start + random.u64(1..1 << (bits / 2))
            };
            let ranges: [_; 12] = std::array::from_fn(|_| range());
            let mut merged = Writes::default();
            ranges.rchunks(5).for_each(|part| merged.merge(of(part)));
            assert_eq!(merged, of(&ranges));
            assert!(merged.0[&0].chunks.len() <= MOST_CHUNKS);
            let mut ends = ranges.iter().flat_map(|range| [range.start, range.end - 1]);
            assert!(ends.all(|address| merged.last(0, SPACE, address) == Some(0)));
        }
    }
}
