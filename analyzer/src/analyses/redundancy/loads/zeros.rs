//! Redundant zeros: the high zero bytes of loaded integers, and floating-point zeros.

use super::{
    counters::{Counters, Row},
    elements::{self, Elements, Width},
};
use crate::{
    analyses::redundancy::findings::{Findings, ZeroMap},
    events::{Access, Batch, ObjectKey, PointKey, Program},
    host,
    maps::DenseMap,
};
use rewake_formats::trace::SiteId;

/// A wider load restores saved state, and has no elements.
const WIDEST: usize = 64;

/// By a bit for each byte of a word: the bits of the other bytes.
static OTHER_BYTES: [u64; 256] = {
    let mut masks = [u64::MAX; 256];
    let mut bytes = 1_usize;
    while bytes < masks.len() {
        masks[bytes] = masks[bytes & (bytes - 1)] & !(0xff << (8 * bytes.trailing_zeros()));
        bytes += 1;
    }
    masks
};

pub struct Zeros<'a> {
    program: &'a Program,
    sites: DenseMap<Site>,
    /// By site: the bits that were ever set in its wide loads.
    wide: DenseMap<[u64; WIDEST / 8]>,
}

/// What a site has loaded in all its contexts. The fields are those of a [`Row`].
#[derive(Clone, Copy, Default)]
struct Site {
    size: u8,
    nonzero: u8,
    elements: Option<Elements>,
}

impl<'a> Zeros<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, sites: DenseMap::default(), wide: DenseMap::default() }
    }

    /// Takes a stretch of the batch's loads.
    pub fn load(&mut self, batch: &Batch, loads: &[u32], counters: &mut Counters) {
        let mut left = loads;
        while let [unready, later @ ..] =
            &left[count_zeros(&mut counters.rows, &mut self.wide, batch, left)..]
        {
            let index = *unready as usize;
            let access = &batch.accesses[index];
            if usize::from(access.size) > WIDEST {
                left = later;
            } else {
                self.prepare(batch.points[index], batch.object(index), access, counters);
                left = &left[left.len() - later.len() - 1..];
            }
        }
    }

    pub fn finish(&mut self, findings: &mut Findings) {
        for (id, site) in self.sites.iter().filter(|(_, site)| site.size > 0) {
            let words = self.wide.existing(id).map_or(&[][..], |words| words);
            let wide =
                (0..).step_by(8).zip(words).map(|(at, &word)| u64::from(nonzero(word)) << at);
            let nonzero = wide.fold(site.nonzero.into(), |all: u64, more| all | more);
            findings.add_zero_map(SiteId(id), ZeroMap { size: site.size.into(), nonzero });
        }
    }

    /// Makes a point's row fit a load.
    #[inline]
    fn prepare(&mut self, point: PointKey, object: ObjectKey, access: &Access, all: &mut Counters) {
        let row = all.rows.entry(point.0);
        if row.object != object {
            row.take_zeros(point)
                .into_iter()
                .for_each(|(pair, amount)| all.earlier.add(pair, amount));
            row.object = object;
        }
        let site = self.sites.entry(access.site.0);
        site.size = site.size.max(access.size as u8);
        if usize::from(access.size) > Access::NARROW {
            self.wide.entry(access.site.0);
        } else {
            site.nonzero |= nonzero(access.old);
        }
        row.size = site.size;
        row.nonzero = site.nonzero;
        row.elements =
            match site.elements.get_or_insert_with(|| Elements::of(self.program, access.site)) {
                Elements::Integers(width) if *width as u8 >= site.size => {
                    Elements::Integers(Width::Eight)
                }
                &mut other => other,
            };
    }
}

/// A bit for each byte of a word that is not zero.
fn nonzero(word: u64) -> u8 {
    word.to_be_bytes().into_iter().fold(0, |bits, byte| bits << 1 | u8::from(byte != 0))
}

#[inline(always)]
fn add_wide(row: &mut Row, bits: &mut [u64], bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    let mut zeros = 0;
    for (bits, word) in bits.iter_mut().zip(words.iter().copied().map(u64::from_le_bytes)) {
        *bits |= word;
        zeros += row.elements.zeros(word, 8);
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        bits[words.len()] |= word;
        zeros += row.elements.zeros(word, rest.len() as u32);
    }
    row.add_zeros(zeros);
}

/// The same for a usual vector. If the zeros come in words, there are mostly none.
#[inline(always)]
fn add_vector<const N: usize>(row: &mut Row, bits: &mut [u64; WIDEST / 8], bytes: &[u8]) {
    let bytes = &bytes[..8 * N];
    let words: [u64; N] = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
    let has_zero = words.iter().fold(false, |any, word| any | (word << 1 == 0));
    if has_zero || !matches!(row.elements, Elements::Doubles | Elements::Unknown) {
        return add_wide(row, bits, bytes);
    }
    let old: [u64; N] = std::array::from_fn(|at| bits[at]);
    bits[..N].copy_from_slice(&std::array::from_fn::<_, N, _>(|at| old[at] | words[at]));
}

host::tuned! {
    /// Takes loads while their rows are ready for them, and says how many it took.
    fn count_zeros(
        rows: &mut DenseMap<Row>,
        wide: &mut DenseMap<[u64; WIDEST / 8]>,
        batch: &Batch,
        loads: &[u32],
    ) -> usize {
        let points = &batch.points[..batch.accesses.len()];
        let mut left = loads;
        while let [index, later @ ..] = left {
            let index = *index as usize;
            let access = &batch.accesses[index];
            let Some(row) = rows.existing(points[index].0) else { break };
            if row.object != batch.object(index) || u16::from(row.size) < access.size {
                break;
            }
            let size = usize::from(access.size);
            if size <= Access::NARROW {
                if access.old & OTHER_BYTES[usize::from(row.nonzero)] != 0 {
                    break;
                }
                row.add_zeros(match row.elements {
                    Elements::Integers(Width::Eight) => elements::high_zeros(access.old, size as u32),
                    other => other.zeros(access.old, size as u32),
                });
            } else {
                let Some(bits) = wide.existing(access.site.0) else { break };
                let bytes = &batch.wide[access.old as usize..];
                match size {
                    32 => add_vector::<4>(row, bits, bytes),
                    16 => add_vector::<2>(row, bits, bytes),
                    _ => add_wide(row, bits, &bytes[..size]),
                }
            }
            left = later;
        }
        loads.len() - left.len()
    }
}
