//! The bytes that an interval reads and writes.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::overlap::Bytes;
use crate::{
    analyses::redundancy::pieces::{GROUP, Piece},
    events::Interval,
    host,
    outside::Touch,
};

/// The groups in a tile. Larger tiles spare sweeps the hashing, and waste room on scattered accesses.
const TILE: u64 = 8;
const RECENT: usize = 256;

/// For each of some neighbouring groups: masks of the bytes loaded, stored and modified.
type Tile = [[u64; 3]; TILE as usize];

fn read([loaded, _, modified]: [u64; 3]) -> u64 {
    loaded | modified
}

fn written([_, stored, modified]: [u64; 3]) -> u64 {
    stored | modified
}

#[derive(Clone, Default)]
pub struct Footprint {
    /// Indices into `tiles`, by number.
    indices: FxHashMap<u64, u32>,
    tiles: Vec<Tile>,
    /// The number and index of each tile with a written byte.
    written: Vec<(u64, u32)>,
    kernel_reads: Vec<Range<u64>>,
}

impl Footprint {
    pub fn add(&mut self, interval: &Interval, touches: &[Touch]) {
        add_accesses(self, interval);
        let is_written =
            |index: u32| self.tiles[index as usize].iter().any(|&masks| written(masks) != 0);
        let tiles = self.indices.iter().map(|(&number, &index)| (number, index));
        self.written = tiles.filter(|&(_, index)| is_written(index)).collect();
        let own = touches.iter().filter(|touch| touch.space == interval.batch.space);
        self.kernel_reads.extend(own.map(|touch| touch.effect.range()));
        self.kernel_reads.sort_unstable_by_key(|range| range.start);
        // Each written group is compared with all of them, and a polling loop repeats its own.
        self.kernel_reads.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
    }

    #[inline(always)]
    fn add_accesses(&mut self, interval: &Interval) {
        let mut recent = [(u64::MAX, 0); RECENT];
        for access in interval.accesses() {
            let address = access.address;
            let size = u64::from(access.size);
            let kind = access.kind;
            if size <= GROUP && address % (TILE * GROUP) + size <= TILE * GROUP {
                // Whether it runs on into the next group is no branch, since vectors do by turns.
                let tile = self.tile(&mut recent, address);
                let group = (address / GROUP) as usize;
                let bytes = u128::from(u64::MAX >> (GROUP - size)) << (address % GROUP);
                tile[group % TILE as usize][kind as usize] |= bytes as u64;
                tile[(group + 1) % TILE as usize][kind as usize] |= (bytes >> GROUP) as u64;
                continue;
            }
            for piece in Piece::all(address, size) {
                let tile = self.tile(&mut recent, piece.address);
                tile[(piece.group() % TILE) as usize][kind as usize] |= piece.mask();
            }
        }
    }

    #[inline(always)]
    fn tile(&mut self, recent: &mut [(u64, u32); RECENT], address: u64) -> &mut Tile {
        let number = address / GROUP / TILE;
        let known = &mut recent[(number ^ number >> RECENT.ilog2()) as usize % RECENT];
        if known.0 != number {
            *known = (number, self.index(number));
        }
        &mut self.tiles[known.1 as usize]
    }

    #[inline(never)]
    fn index(&mut self, number: u64) -> u32 {
        *self.indices.entry(number).or_insert_with(|| {
            self.tiles.push(Tile::default());
            self.tiles.len() as u32 - 1
        })
    }

    /// Adds the bytes that this one writes and another reads.
    pub fn contest(&self, other: &Self, contested: &mut Bytes) {
        for &(number, index) in &self.written {
            let theirs = other.indices.get(&number).map(|&index| &other.tiles[index as usize]);
            if theirs.is_none() && other.kernel_reads.is_empty() {
                continue;
            }
            for (at, written) in self.tiles[index as usize].into_iter().map(written).enumerate() {
                let group = number * TILE + at as u64;
                let by_kernel = other.kernel_reads.iter();
                let by_kernel =
                    by_kernel.flat_map(|range| Piece::within(range, group * GROUP, GROUP));
                let read = theirs.map_or(0, |tile| read(tile[at]));
                if let both @ 1.. =
                    written & by_kernel.fold(read, |read, piece| read | piece.mask())
                {
                    *contested.entry(group).or_default() |= both;
                }
            }
        }
    }
}

host::tuned! {
    fn add_accesses(footprint: &mut Footprint, interval: &Interval) {
        footprint.add_accesses(interval);
    }
}
