//! The bytes that an interval reads and writes.

use std::ops::Range;

use rewake_formats::syscalls::Effect;
use rustc_hash::FxHashMap;

use super::{
    bytes::{GROUP, Piece},
    kernel,
    overlap::Bytes,
};
use crate::{events::Interval, host};

/// The groups in a tile. Larger tiles spare sweeps the hashing, and waste room on scattered accesses.
const TILE: u64 = 8;
const RECENT: usize = 256;

/// For each of some neighbouring groups: a mask of the bytes read, and one of those written.
type Tile = [[u64; 2]; TILE as usize];

#[derive(Default)]
pub struct Footprint {
    /// Indices into `tiles`, by number.
    indices: FxHashMap<u64, u32>,
    tiles: Vec<Tile>,
    /// The number and index of each tile with a written byte.
    written: Vec<(u64, u32)>,
    kernel_reads: Vec<Range<u64>>,
}

impl Footprint {
    pub fn add(&mut self, interval: &Interval) {
        host::tuned(
            self,
            #[inline(always)]
            |footprint| footprint.add_accesses(interval),
        );
        let is_written = |index: u32| self.tiles[index as usize].iter().any(|masks| masks[1] != 0);
        let tiles = self.indices.iter().map(|(&number, &index)| (number, index));
        self.written = tiles.filter(|&(_, index)| is_written(index)).collect();
        for effect in interval.marks().iter().flat_map(|mark| kernel::effects(&mark.event)) {
            self.kernel_reads.push(match effect {
                Effect::Uses(range) | Effect::Overwrites(range) => range,
                Effect::Unknown => 0..u64::MAX,
            });
        }
    }

    #[inline(always)]
    fn add_accesses(&mut self, interval: &Interval) {
        let mut recent = [(u64::MAX, 0); RECENT];
        for access in interval.accesses() {
            let (reads, writes) = (u64::from(access.kind.reads()), u64::from(access.kind.writes()));
            for piece in Piece::all(access.address, access.size.into()) {
                let number = piece.group() / TILE;
                let known = &mut recent[(number ^ number >> RECENT.ilog2()) as usize % RECENT];
                if known.0 != number {
                    *known = (number, self.index(number));
                }
                let masks = &mut self.tiles[known.1 as usize][(piece.group() % TILE) as usize];
                *masks = [masks[0] | (piece.mask() * reads), masks[1] | (piece.mask() * writes)];
            }
        }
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
            for (at, [_, written]) in self.tiles[index as usize].into_iter().enumerate() {
                let group = number * TILE + at as u64;
                let by_kernel = other.kernel_reads.iter();
                let by_kernel =
                    by_kernel.flat_map(|range| Piece::within(range, group * GROUP, GROUP));
                let read = theirs.map_or(0, |tile| tile[at][0]);
                if let both @ 1.. =
                    written & by_kernel.fold(read, |read, piece| read | piece.mask())
                {
                    *contested.entry(group).or_default() |= both;
                }
            }
        }
    }
}
