//! Redundant zeros: the high zero bytes of loaded integers, and floating-point zeros.

use std::mem::take;

use rewake_formats::trace::SiteId;

use super::elements::{self, Elements};
use crate::{
    analyses::redundancy::findings::{Amount, Findings, Kind, Pair, Tally, ZeroMap},
    events::{Access, Batch, ObjectKey, PointKey, Program},
    host,
    maps::DenseMap,
};

/// A wider load restores saved state, and has no elements.
const WIDEST: usize = 64;

pub struct Zeros<'a> {
    program: &'a Program,
    /// By point.
    counters: DenseMap<Counter>,
    /// By site: the bits that were ever set in its wide loads.
    wide: DenseMap<[u64; WIDEST / 8]>,
    /// By site.
    elements: DenseMap<Option<Elements>>,
    /// Each point that has loaded, with its site.
    points: Vec<(PointKey, SiteId)>,
    /// What the counters held when their points went on to other objects.
    tally: Tally,
}

/// A point's loads from the object that it last loaded from.
///
/// The sums lie apart, or they would be added as one vector, for which a short loop has to wait.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Counter {
    count: u64,
    /// The bits that were ever set in its narrow loads.
    bits: u64,
    bytes: u64,
    object: ObjectKey,
    /// Of the widest load; 0 before the first.
    size: u8,
    /// Whether each load is one integer, as most are.
    is_integer: bool,
    elements: Elements,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            count: 0,
            bits: 0,
            bytes: 0,
            object: ObjectKey::NONE,
            size: 0,
            is_integer: false,
            elements: Elements::Unknown,
        }
    }
}

impl Counter {
    #[inline(always)]
    fn add(&mut self, bits: u64, zeros: u32) {
        self.count += u64::from(zeros != 0);
        self.bits |= bits;
        self.bytes += u64::from(zeros);
    }

    fn take(&mut self, point: PointKey) -> Option<(Pair, Amount)> {
        let amount = Amount { count: take(&mut self.count), bytes: take(&mut self.bytes) };
        (amount.bytes > 0).then_some((Pair::new(Kind::RedundantZero, point, self.object), amount))
    }
}

impl<'a> Zeros<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            counters: DenseMap::default(),
            wide: DenseMap::default(),
            elements: DenseMap::default(),
            points: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Takes a stretch of the batch's loads.
    pub fn load(&mut self, batch: &Batch, loads: &[u32]) {
        let mut left = loads;
        while let [unready, later @ ..] =
            &left[count_zeros(&mut self.counters, &mut self.wide, batch, left)..]
        {
            let index = *unready as usize;
            let access = &batch.accesses[index];
            if usize::from(access.size) > WIDEST {
                left = later;
            } else {
                self.prepare(batch.points[index], batch.object(index), access);
                left = &left[left.len() - later.len() - 1..];
            }
        }
    }

    /// The bytes that its counts take.
    pub fn counts_size(&self) -> usize {
        self.counters.size() + self.tally.size() + size_of_val(&self.points[..])
    }

    pub fn take_counts(&mut self, findings: &mut Findings) {
        let mut counters = take(&mut self.counters);
        for (point, site) in self.points.drain(..) {
            let counter = counters.entry(point.0);
            findings.pairs.extend(counter.take(point));
            let mut words = if counter.size > 8 { *self.wide.entry(site.0) } else { [0; _] };
            words[0] |= counter.bits;
            let bytes = words.into_iter().flat_map(u64::to_le_bytes).take(counter.size.into());
            let nonzero = (0..).zip(bytes).map(|(at, byte)| u64::from(byte != 0) << at).sum();
            findings.add_zero_map(site, ZeroMap { size: counter.size.into(), nonzero });
        }
        findings.pairs.extend(self.tally.take());
    }

    /// Makes a point's counter fit a load.
    #[inline]
    fn prepare(&mut self, point: PointKey, object: ObjectKey, access: &Access) {
        let counter = self.counters.entry(point.0);
        if counter.size == 0 {
            let known = self.elements.entry(access.site.0);
            counter.elements =
                *known.get_or_insert_with(|| Elements::of(self.program, access.site));
            self.points.push((point, access.site));
        }
        counter.take(point).into_iter().for_each(|(pair, amount)| self.tally.add(pair, amount));
        counter.object = object;
        counter.size = counter.size.max(access.size as u8);
        counter.is_integer =
            matches!(counter.elements, Elements::Integers(width) if width >= counter.size);
        if usize::from(counter.size) > Access::NARROW {
            self.wide.entry(access.site.0);
        }
    }
}

#[inline(always)]
fn add_wide(counter: &mut Counter, bits: &mut [u64], bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    let mut zeros = 0;
    for (bits, word) in bits.iter_mut().zip(words.iter().copied().map(u64::from_le_bytes)) {
        *bits |= word;
        zeros += counter.elements.zeros(word, 8);
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        bits[words.len()] |= word;
        zeros += counter.elements.zeros(word, rest.len() as u32);
    }
    counter.add(0, zeros);
}

/// The same for a usual vector. If the zeros come in words, there are mostly none.
#[inline(always)]
fn add_vector<const N: usize>(counter: &mut Counter, bits: &mut [u64; WIDEST / 8], bytes: &[u8]) {
    let bytes = &bytes[..8 * N];
    let words: [u64; N] = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
    let has_zero = words.iter().fold(false, |any, word| any | (word << 1 == 0));
    if has_zero || !matches!(counter.elements, Elements::Doubles | Elements::Unknown) {
        return add_wide(counter, bits, bytes);
    }
    let old: [u64; N] = std::array::from_fn(|at| bits[at]);
    bits[..N].copy_from_slice(&std::array::from_fn::<_, N, _>(|at| old[at] | words[at]));
}

host::tuned! {
    /// Takes loads while their counters are ready for them, and says how many it took.
    fn count_zeros(
        counters: &mut DenseMap<Counter>,
        wide: &mut DenseMap<[u64; WIDEST / 8]>,
        batch: &Batch,
        loads: &[u32],
    ) -> usize {
        let points = &batch.points[..batch.accesses.len()];
        let mut left = loads;
        while let [index, later @ ..] = left {
            let index = *index as usize;
            let access = &batch.accesses[index];
            let Some(counter) = counters.existing(points[index].0) else { break };
            if counter.object != batch.object(index) || u16::from(counter.size) < access.size {
                break;
            }
            let size = usize::from(access.size);
            if counter.is_integer {
                counter.add(access.old, elements::high_zeros(access.old, size as u32));
            } else if size <= Access::NARROW {
                counter.add(access.old, counter.elements.zeros(access.old, size as u32));
            } else {
                let Some(bits) = wide.existing(access.site.0) else { break };
                let bytes = &batch.wide[access.old as usize..];
                match size {
                    32 => add_vector::<4>(counter, bits, bytes),
                    16 => add_vector::<2>(counter, bits, bytes),
                    _ => add_wide(counter, bits, &bytes[..size]),
                }
            }
            left = later;
        }
        loads.len() - left.len()
    }
}
