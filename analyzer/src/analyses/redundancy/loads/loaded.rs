//! What one thread last loaded from each byte, where, and when.
//!
//! State is kept by 8-byte word. A word is divided into *stretches*, each what is left of one load,
//! and only a stretch's first byte has a [`Loader`]. So a load in the same shape as the one before,
//! which is the usual case, exchanges one value and one loader, mostly in one cache line. That is 3
//! bytes for each byte, or 8.25 in a page that is loaded in pieces smaller than 4 bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_big_array::{Array, BigArray};

use crate::{analyses::redundancy::room::Meter, host, maps::pages::PAGE};

const WORDS: usize = PAGE as usize / 8;

/// How many words ahead of a vector the shadow is fetched, since vectors mostly come in sweeps.
const AHEAD: usize = 32;

/// A load's point and time, or none.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Loader {
    /// Its point's key plus one, or 0 if there was no load.
    pub number: u32,
    pub time: u32,
}

impl Loader {
    /// The time of a load from a block that has ended since.
    pub const RETIRED: u32 = 0;

    #[inline(always)]
    pub fn new(point: u32, time: u32) -> Self {
        Self { number: point + 1, time }
    }
}

/// A [`Loader`] in 7 bytes. It is read and written field by field: a copy of the whole would load
/// across two recent stores, and the CPU would wait for both.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(C, packed)]
struct Packed {
    time: u32,
    low: u16,
    high: u8,
}

impl Packed {
    #[inline(always)]
    fn get(&self) -> Loader {
        Loader { number: u32::from(self.low) | u32::from(self.high) << 16, time: self.time }
    }

    #[inline(always)]
    fn replace(&mut self, new: Loader) -> Loader {
        let old = self.get();
        (self.time, self.low, self.high) = (new.time, new.number as u16, (new.number >> 16) as u8);
        old
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(C)]
struct Word {
    value: u64,
    /// For bytes 0 and 4.
    halves: [Packed; 2],
    /// In the low byte, a bit for each byte but the first that starts a stretch. In the high byte,
    /// one for each that is retired.
    shape: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    #[serde(with = "BigArray")]
    words: [Word; WORDS],
    /// For the other six bytes of each word, once one of them starts a stretch.
    others: Option<Box<Array<[Packed; 6], WORDS>>>,
    /// Spares a large block that is allocated often, and seldom used, the walk over its words.
    is_retired: bool,
}

/// What is left of one load in a word.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stretch {
    pub address: u64,
    pub size: u8,
    pub value: u64,
    /// A bit for each byte of its word that is its own and retired.
    pub retired: u8,
    pub loader: Loader,
}

/// Whether some bytes of a load were loaded before, and whether some were not.
#[derive(Clone, Copy, Default)]
pub struct Knowledge {
    pub has_old: bool,
    pub has_new: bool,
}

/// By byte: its index among the [`Page::others`].
static OTHERS: [u8; 8] = [0, 0, 1, 2, 0, 3, 4, 5];

/// What a load within one word expects of it.
#[derive(Clone, Copy)]
struct Fit {
    /// The bits of the value that it loads.
    bits: u64,
    /// The bits of the shape that matter, and what they are if the load is exactly one live stretch.
    checked: u16,
    expected: u16,
}

/// By size less one, and by offset. No word fits a load that runs past its end.
static FITS: [[Fit; 8]; 8] = {
    let mut fits = [[Fit { bits: 0, checked: 0, expected: 1 }; 8]; 8];
    let mut index = 0;
    while index < 64 {
        let (size, offset) = (index / 8 + 1, index % 8);
        let bytes = (((1 << size) - 1) << offset) as u16 & 0xff;
        let expected = (1 << offset | 1 << (offset + size)) as u16 & 0xfe;
        let bits = u64::MAX >> (64 - 8 * size) << (8 * offset);
        if offset + size <= 8 {
            fits[size - 1][offset] =
                Fit { bits, checked: bytes << 8 | bytes & 0xfe | expected, expected };
        }
        index += 1;
    }
    fits
};

impl Page {
    pub fn new() -> Self {
        Self { words: [Word::default(); _], others: None, is_retired: false }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.others.as_deref().map_or(0, size_of_val)
    }

    /// Notes a load that lies within one word. Returns the bits in which `value` differs from what
    /// was loaded before, still at their place in the word, and the last load of the first byte.
    /// That is none unless all bytes were loaded before.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        (address, size, value): (u64, usize, u64),
        loader: Loader,
        meter: &mut Meter,
    ) -> (u64, Loader) {
        if !self.fits(address, size) {
            let offset = (address % 8) as usize;
            self.reshape((address % PAGE / 8) as usize, offset..offset + size, meter);
        }
        self.exchange_stretch((address, size, value), loader)
    }

    /// Whether a load of up to 8 bytes is exactly one live stretch.
    #[inline(always)]
    pub fn fits(&self, address: u64, size: usize) -> bool {
        let fit = &FITS[size.wrapping_sub(1) % 8][(address % 8) as usize];
        self.words[(address % PAGE / 8) as usize].shape & fit.checked == fit.expected
    }

    /// As [`exchange`](Self::exchange), for a load that fits.
    #[inline(always)]
    pub fn exchange_stretch(
        &mut self,
        (address, size, value): (u64, usize, u64),
        loader: Loader,
    ) -> (u64, Loader) {
        let (index, offset) = ((address % PAGE / 8) as usize, (address % 8) as usize);
        let (word, fit) = (&mut self.words[index], &FITS[size.wrapping_sub(1) % 8][offset]);
        let changed = (word.value ^ value << (8 * offset)) & fit.bits;
        word.value ^= changed;
        (changed, self.loader(index, offset).replace(loader))
    }

    /// The same for whole words. Says whether they match, and what last loaded the first.
    #[inline(always)]
    pub fn exchange_words(
        &mut self,
        address: u64,
        values: &[[u8; 8]],
        loader: Loader,
        meter: &mut Meter,
    ) -> (bool, Loader) {
        let (mut matches, mut first) = (true, Loader::default());
        self.prefetch(address);
        for (number, value) in values.iter().enumerate().rev() {
            let (index, value) =
                (((address / 8) as usize + number) % WORDS, u64::from_le_bytes(*value));
            if self.words[index].shape != 0 {
                self.reshape(index, 0..8, meter);
            }
            let word = &mut self.words[index];
            first = word.halves[0].replace(loader);
            matches &= (std::mem::replace(&mut word.value, value) == value) & (first.number != 0);
        }
        (matches, first)
    }

    /// The same, unless some word is in pieces or retired, or only some were loaded before.
    #[inline(always)]
    pub fn exchange_alike(
        &mut self,
        address: u64,
        values: &[[u8; 8]],
        loader: Loader,
    ) -> Option<(bool, Loader)> {
        self.prefetch(address);
        let words = self.words.get_mut((address % PAGE / 8) as usize..)?.get_mut(..values.len())?;
        let first = words.first()?.halves[0].get();
        let is_alike = |word: &Word| {
            (word.shape == 0) & ((word.halves[0].get().number == 0) == (first.number == 0))
        };
        if !words.iter().fold(true, |all, word| all & is_alike(word)) {
            return None;
        }
        let mut matches = true;
        for (word, value) in words.iter_mut().zip(values.iter().copied().map(u64::from_le_bytes)) {
            word.halves[0].replace(loader);
            matches &= std::mem::replace(&mut word.value, value) == value;
        }
        Some((matches, first))
    }

    #[inline(always)]
    fn prefetch(&self, address: u64) {
        let ahead = (address / 8) as usize + AHEAD;
        [0, 2].into_iter().for_each(|word| host::prefetch(&self.words[(ahead + word) % WORDS]));
    }

    /// Marks the bytes of a range that lie in this page, whose address is `start`.
    pub fn retire(&mut self, start: u64, range: &Range<u64>) {
        if self.is_retired {
            return;
        }
        let (from, to) = (range.start.saturating_sub(start), (range.end - start).min(PAGE));
        for index in from / 8..to.div_ceil(8) {
            let (low, high) = (from.saturating_sub(index * 8), (to - index * 8).min(8));
            self.words[index as usize].shape |= (((1 << high) - (1 << low)) as u16) << 8;
        }
        self.is_retired = to - from == PAGE;
    }

    /// Adds what it knows of some bytes of the word at an address.
    #[inline(always)]
    pub fn ask(&mut self, address: u64, bytes: u8, knowledge: &mut Knowledge) {
        let index = (address % PAGE / 8) as usize;
        let Word { halves, shape, .. } = self.words[index];
        let mut note = |loader: Loader| {
            knowledge.has_old |= loader.number != 0;
            knowledge.has_new |= loader.number == 0;
        };
        if shape as u8 == 0 {
            return note(halves[0].get());
        }
        let mut starts =
            shape as u8 & bytes | 1 << stretch_start(shape, bytes.trailing_zeros() as usize);
        while starts != 0 {
            note(self.loader(index, starts.trailing_zeros() as usize).get());
            starts &= starts - 1;
        }
    }

    /// Visits each stretch that has a loader in the word at an address.
    pub fn stretches(&mut self, address: u64, mut visit: impl FnMut(Stretch)) {
        let index = (address % PAGE / 8) as usize;
        let (Word { value, shape, .. }, mut end) = (self.words[index], 8);
        while end > 0 {
            let offset = stretch_start(shape, end - 1);
            let (loader, size) = (self.loader(index, offset).get(), end - offset);
            if loader.number != 0 {
                visit(Stretch {
                    address: address + offset as u64,
                    size: size as u8,
                    value: (value & FITS[size - 1][offset].bits) >> (8 * offset),
                    retired: (shape >> 8 & ((1 << end) - (1 << offset))) as u8,
                    loader,
                });
            }
            end = offset;
        }
    }

    /// Puts in a stretch of another shadow.
    pub fn restore(&mut self, stretch: Stretch, meter: &mut Meter) {
        let Stretch { address, size, value, retired, loader } = stretch;
        self.exchange((address, size.into(), value), loader, meter);
        self.words[(address % PAGE / 8) as usize].shape |= u16::from(retired) << 8;
    }

    /// Puts in all that a later page has loaded, with new times.
    pub fn overlay(&mut self, later: &mut Self, time: impl Fn(u32) -> u32, meter: &mut Meter) {
        self.is_retired = false;
        for index in 0..WORDS {
            let mut word = later.words[index];
            let is_loaded = word.halves.map(|half| half.get().number != 0);
            match (word.shape as u8, is_loaded) {
                (0, [false, _]) => {}
                (0, [true, _]) | (0x10, [true, true]) => {
                    word.halves.iter_mut().for_each(|half| half.time = time(half.time));
                    self.words[index] = word;
                }
                _ => later.stretches(8 * index as u64, |mut stretch| {
                    stretch.loader.time = time(stretch.loader.time);
                    self.restore(stretch, meter);
                }),
            }
        }
    }

    /// Replaces each loader that there is.
    pub fn change_loaders(&mut self, new: impl Fn(Loader) -> Loader) {
        let halves = self.words.iter_mut().flat_map(|word| &mut word.halves);
        let others = self.others.iter_mut().flat_map(|others| others.as_flattened_mut());
        for packed in halves.chain(others).filter(|packed| packed.get().number != 0) {
            packed.replace(new(packed.get()));
        }
    }

    #[inline(always)]
    fn loader(&mut self, index: usize, offset: usize) -> &mut Packed {
        let half = &mut self.words[index].halves[offset / 4 % 2];
        match &mut self.others {
            Some(others) => {
                let other = &mut others[index][OTHERS[offset % 8] as usize];
                std::hint::select_unpredictable(offset.is_multiple_of(4), half, other)
            }
            None => half,
        }
    }

    /// Makes some bytes of a word one live stretch, whose loader says what they had in common.
    #[cold]
    #[inline(never)]
    fn reshape(&mut self, index: usize, Range { start, end }: Range<usize>, meter: &mut Meter) {
        if !(start | end).is_multiple_of(4) && self.others.is_none() {
            self.others = Some(meter.allocate(|| Array([[Packed::default(); 6]; _])));
        }
        let shape = u32::from(self.words[index].shape);
        let stretch_start = |byte| stretch_start(shape as u16, byte);
        let bytes = (1 << end) - (1 << start);
        let mut first = self.loader(index, stretch_start(start)).get();
        if end < 8 {
            let rest = self.loader(index, stretch_start(end)).get();
            self.loader(index, end).replace(rest);
        }
        let mut inner = shape & bytes & !(1 << start);
        while inner != 0 {
            if self.loader(index, inner.trailing_zeros() as usize).get().number == 0 {
                first = Loader::default();
            }
            inner &= inner - 1;
        }
        if shape >> (8 + start) & 1 != 0 {
            first.time = Loader::RETIRED;
        }
        self.loader(index, start).replace(first);
        let starts = (1 << start | 1 << end) & 0xfe;
        self.words[index].shape = (shape & !(bytes << 8 | bytes) | starts) as u16;
        self.is_retired = false;
    }
}

/// The first byte of the stretch that holds a byte.
#[inline(always)]
fn stretch_start(shape: u16, byte: usize) -> usize {
    (shape & ((2 << byte) - 1) | 1).ilog2() as usize
}

/// The address of each word that a load touches, with a bit for each of its bytes there.
#[inline(always)]
pub fn words(address: u64, size: usize) -> impl Iterator<Item = (u64, u8)> {
    let (start, end) = ((address % 8) as usize, (address % 8) as usize + size);
    (0..end.div_ceil(8)).map(move |word| {
        let (low, high) = (start.saturating_sub(8 * word), (end - 8 * word).min(8));
        ((address / 8 * 8).wrapping_add(8 * word as u64), ((1_u32 << high) - (1 << low)) as u8)
    })
}
