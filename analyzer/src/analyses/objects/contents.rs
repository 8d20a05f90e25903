//! For each byte of an address space: whether it was touched, whether it was ever not zero, and its
//! last value.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::maps::{Spillable, pages::Pages};

/// The bytes that share a word of bits.
const LINE: u64 = 64;
/// Pages are small, since a worker may touch each only once.
const LINES: u64 = 16;
pub const PAGE: u64 = LINES * LINE;

#[derive(Default, Serialize, Deserialize)]
pub struct Page([Line; LINES as usize]);

impl Spillable for Page {}

impl Page {
    /// Adds what was later seen of the line at an address.
    pub fn add(&mut self, address: u64, later: &Line) {
        let line = self.line(address);
        if line.touched & !later.touched == 0 {
            line.bytes = later.bytes;
        } else {
            let kept = line.bytes.as_flattened_mut();
            later.bytes().for_each(|byte| kept[byte.offset as usize] = byte.value);
        }
        line.touched |= later.touched;
        line.nonzero |= later.nonzero;
    }

    /// Forgets its part of a range, given its number. Hands over that part of each line that was
    /// touched, with the line's address.
    pub fn take(&mut self, number: u64, range: &Range<u64>, mut each: impl FnMut(u64, &Line)) {
        let base = number * PAGE;
        let start = range.start.saturating_sub(base);
        let end = (range.end - base).min(PAGE);
        for index in start / LINE..end.div_ceil(LINE) {
            let from = start.max(index * LINE);
            let to = end.min((index + 1) * LINE);
            let mask = bits(from % LINE, to - from);
            let line = &mut self.0[index as usize];
            if line.touched & mask != 0 {
                let part =
                    Line { touched: line.touched & mask, nonzero: line.nonzero & mask, ..*line };
                each(base + index * LINE, &part);
                line.touched &= !mask;
                line.nonzero &= !mask;
            }
        }
    }

    #[inline]
    fn line(&mut self, address: u64) -> &mut Line {
        &mut self.0[(address / LINE % LINES) as usize]
    }
}

/// The numbers of the pages that a range touches.
pub fn touched_pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// Those of the pages that lie wholly in it.
pub fn whole_pages(range: &Range<u64>) -> Range<u64> {
    range.start.div_ceil(PAGE)..range.end / PAGE
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Line {
    touched: u64,
    nonzero: u64,
    /// In halves, since serde takes no longer arrays.
    bytes: [[u8; LINE as usize / 2]; 2],
}

/// What is known of a byte that was touched.
pub struct Byte {
    pub offset: u64,
    pub value: u8,
    pub was_always_zero: bool,
}

impl Line {
    /// Those that were touched.
    #[inline]
    pub fn bytes(&self) -> impl Iterator<Item = Byte> {
        let mut left = self.touched;
        std::iter::from_fn(move || {
            let offset = u64::from(left.trailing_zeros());
            left &= left.checked_sub(1)?;
            let value = self.bytes.as_flattened()[offset as usize];
            Some(Byte { offset, value, was_always_zero: self.nonzero >> offset & 1 == 0 })
        })
    }
}

/// What a worker has seen.
#[derive(Default)]
pub struct Contents {
    pages: Pages<Page>,
    count: usize,
}

impl Contents {
    /// Notes that memory holds these bytes.
    #[inline]
    pub fn see(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let bit = address % LINE;
            let (piece, rest) = bytes.split_at(bytes.len().min((LINE - bit) as usize));
            let line = self.line(address);
            let kept = &mut line.bytes.as_flattened_mut()[bit as usize..];
            let mut nonzero = 0;
            for (index, (kept, &byte)) in kept.iter_mut().zip(piece).enumerate() {
                *kept = byte;
                nonzero |= u64::from(byte != 0) << index;
            }
            line.touched |= bits(bit, piece.len() as u64);
            line.nonzero |= nonzero << bit;
            address = address.wrapping_add(piece.len() as u64);
            bytes = rest;
        }
    }

    /// Forgets a range, and hands over its part of each line that was touched, with that line's address.
    pub fn take(&mut self, range: Range<u64>, mut each: impl FnMut(u64, &Line)) {
        self.pages
            .visit(touched_pages(&range), |number, page| page.take(number, &range, &mut each));
        if range.end - range.start >= PAGE {
            self.pages.drain(whole_pages(&range), |_, _| self.count -= 1);
        }
    }

    /// Gives up its pages, each with its number.
    pub fn drain(&mut self, take: impl FnMut(u64, Box<Page>)) {
        self.pages.drain(0..u64::MAX, take);
        self.count = 0;
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        self.count * size_of::<Page>()
    }

    #[inline]
    fn line(&mut self, address: u64) -> &mut Line {
        let page = self.pages.get_or_insert_with(address / PAGE, || {
            self.count += 1;
            Box::default()
        });
        page.line(address)
    }
}

/// `count` bits from `first` on: at least one, and all within a word.
#[inline]
fn bits(first: u64, count: u64) -> u64 {
    u64::MAX >> (LINE - count) << first
}
