//! The ways of a set-associative cache, or of one part's sets.

use rewake_formats::caches::Geometry;

use crate::shared_memory::Homes;

/// Compiles work on a set apart for the usual numbers of ways, so that its loops are unrolled. Each
/// length must be a constant in its arm, or else the compiler makes one arm of them all.
macro_rules! unrolled {
    ($ways:expr, |$set:ident| $work:expr) => {
        unrolled!($ways, |$set| $work, [4, 8, 12, 16])
    };
    ($ways:expr, |$set:ident| $work:expr, [$($length:literal),*]) => {{
        let $set = $ways;
        match $set.len() {
            $($length => {
                let $set = &mut $set[..$length];
                $work
            })*
            _ => $work,
        }
    }};
}
pub(super) use unrolled;

/// Each way has a number that stands for its line, or 0 if it is empty.
pub struct Sets {
    geometry: Geometry,
    part_bits: u32,
    homes: Homes,
    ways: Vec<u64>,
}

impl Sets {
    /// Those whose lines agree in their lowest `part_bits`. A fully associative cache has none.
    pub fn new(whole: Geometry, part_bits: u32, homes: Homes) -> Option<Self> {
        let geometry = Geometry { sets: whole.sets >> part_bits, ..whole };
        let ways = || vec![0; geometry.entries() as usize];
        (whole.sets > 1).then(|| Self { geometry, part_bits, homes, ways: ways() })
    }

    #[inline(always)]
    pub fn of(&mut self, line: u64) -> &mut [u64] {
        let Geometry { sets, ways } = self.geometry;
        let set = if sets & (sets - 1) == 0 {
            line >> self.part_bits & (sets - 1)
        } else {
            (self.homes.of(line) >> self.part_bits) % sets
        };
        &mut self.ways[(set * ways) as usize..][..ways as usize]
    }

    /// Takes a line out and moves the later ways up. Says whether it was there.
    #[inline]
    pub fn remove(&mut self, line: u64, number: u64) -> bool {
        let set = self.of(line);
        let Some(way) = set.iter().position(|&way| way == number) else { return false };
        set[way] = 0;
        set[way..].rotate_left(1);
        true
    }
}
