//! Redundant zeros: the high zero bytes of loaded integers, and floating-point zeros.

use rewake_formats::trace::SiteId;

use super::{Load, elements::Elements};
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
    /// By site: the bits that were ever set in the words after the first.
    wide: DenseMap<[u64; WIDEST / 8 - 1]>,
    /// Each point that has loaded, with its site.
    points: Vec<(PointKey, SiteId)>,
    /// What the counters held when their points went on to other objects.
    tally: Tally,
}

/// A point's loads from the object that it last loaded from.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Counter {
    amount: Amount,
    /// The bits that were ever set in the first word.
    bits: u64,
    object: ObjectKey,
    /// Of the widest load; 0 before the first.
    size: u16,
    elements: Elements,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            amount: Amount { count: 0, bytes: 0 },
            bits: 0,
            object: ObjectKey::NONE,
            size: 0,
            elements: Elements::Unknown,
        }
    }
}

impl Counter {
    #[inline(always)]
    fn add(&mut self, first_word: u64, zeros: u32) {
        self.bits |= first_word;
        self.amount += Amount { count: u64::from(zeros != 0), bytes: zeros.into() };
    }

    fn flush(&mut self, point: PointKey, tally: &mut Tally) {
        if self.amount.bytes > 0 {
            let key = (u64::from(point.0) + 1, self.object.0.into());
            tally.add(key, std::mem::take(&mut self.amount));
        }
    }
}

impl<'a> Zeros<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            counters: DenseMap::default(),
            wide: DenseMap::default(),
            points: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Takes a stretch of the batch's loads.
    pub fn load(&mut self, batch: &Batch, loads: &[Load]) {
        count_zeros(self, batch, loads);
    }

    #[inline(always)]
    fn count(&mut self, batch: &Batch, loads: &[Load]) {
        for load in loads {
            let access = || &batch.accesses[load.index as usize];
            let counter = match self.counters.existing(load.point) {
                Some(known)
                    if known.object == load.object && u32::from(known.size) >= load.size =>
                {
                    known
                }
                _ if load.size as usize > WIDEST => continue,
                _ => {
                    self.prepare(PointKey(load.point), load.object, access());
                    self.counters.entry(load.point)
                }
            };
            if load.size as usize <= Access::NARROW {
                counter.add(load.value, counter.elements.zeros(load.value, load.size));
                continue;
            }
            let bytes = &batch.wide[load.value as usize..][..load.size as usize];
            let later_bits = self.wide.entry(access().site.0);
            // The usual vectors get code of their own.
            match (counter.elements, bytes.len()) {
                (Elements::Doubles, 16) => {
                    add_wide(counter, Elements::Doubles, later_bits, &bytes[..16])
                }
                (Elements::Doubles, 32) => {
                    add_wide(counter, Elements::Doubles, later_bits, &bytes[..32])
                }
                (elements, _) => add_wide(counter, elements, later_bits, bytes),
            }
        }
    }

    pub fn finish(&mut self, findings: &mut Findings) {
        for &(point, site) in &self.points {
            let counter = self.counters.entry(point.0);
            counter.flush(point, &mut self.tally);
            let later =
                if usize::from(counter.size) > 8 { &self.wide.entry(site.0)[..] } else { &[] };
            let bytes =
                [&counter.bits].into_iter().chain(later).flat_map(|word| word.to_le_bytes());
            let nonzero = (0..).zip(bytes).map(|(at, byte)| u64::from(byte != 0) << at).sum();
            findings.add_zero_map(site, ZeroMap { size: counter.size, nonzero });
        }
        findings.pairs.extend(std::mem::take(&mut self.tally).into_entries().map(
            |((point, object), amount)| {
                let (point, object) = (PointKey(point as u32 - 1), ObjectKey(object as u32));
                (Pair::new(Kind::RedundantZero, point, object), amount)
            },
        ));
    }

    /// Makes a point's counter fit a load.
    #[inline(never)]
    fn prepare(&mut self, point: PointKey, object: ObjectKey, access: &Access) {
        let counter = self.counters.entry(point.0);
        if counter.size == 0 {
            counter.elements = Elements::of(self.program, access.site);
            self.points.push((point, access.site));
        }
        counter.flush(point, &mut self.tally);
        (counter.object, counter.size) = (object, counter.size.max(access.size));
    }
}

#[inline(always)]
fn add_wide(counter: &mut Counter, elements: Elements, later_bits: &mut [u64], bytes: &[u8]) {
    let ([first, later @ ..], rest) = bytes.as_chunks() else { return };
    let first = u64::from_le_bytes(*first);
    let mut zeros = elements.zeros(first, 8);
    for (bits, word) in later_bits.iter_mut().zip(later.iter().copied().map(u64::from_le_bytes)) {
        *bits |= word;
        zeros += elements.zeros(word, 8);
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        later_bits[later.len()] |= word;
        zeros += elements.zeros(word, rest.len() as u32);
    }
    counter.add(first, zeros);
}

host::tuned! {
    fn count_zeros(zeros: &mut Zeros, batch: &Batch, loads: &[Load]) {
        zeros.count(batch, loads);
    }
}
