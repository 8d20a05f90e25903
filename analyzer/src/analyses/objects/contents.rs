//! For each byte of an address space: whether it was touched, whether it was ever not zero, and its
//! last value.

use std::ops::Range;

use crate::maps::Shadow;

const PAGE: u64 = 4096;
/// The bytes that share a word of bits.
const LINE: u64 = 64;

struct Page {
    touched: [u64; (PAGE / LINE) as usize],
    nonzero: [u64; (PAGE / LINE) as usize],
    bytes: [u8; PAGE as usize],
}

#[derive(Default)]
pub struct Contents(Shadow<Page>);

/// What is known of a byte that was touched.
pub struct Byte {
    pub address: u64,
    pub value: u8,
    pub was_always_zero: bool,
}

impl Contents {
    /// Notes that memory holds these bytes.
    #[inline]
    pub fn see(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (at, bit) = ((address % PAGE) as usize, address % LINE);
            let (piece, rest) = bytes.split_at(bytes.len().min((LINE - bit) as usize));
            let new = || Page { touched: [0; _], nonzero: [0; _], bytes: [0; _] };
            let (page, line) = (self.0.page(address / PAGE, new), at / LINE as usize);
            let mut nonzero = 0;
            for (index, (kept, &byte)) in page.bytes[at..].iter_mut().zip(piece).enumerate() {
                *kept = byte;
                nonzero |= u64::from(byte != 0) << index;
            }
            page.touched[line] |= bits(bit, piece.len() as u64);
            page.nonzero[line] |= nonzero << bit;
            (address, bytes) = (address.wrapping_add(piece.len() as u64), rest);
        }
    }

    /// Forgets a range, and hands over each of its bytes that was touched, in no order.
    pub fn take(&mut self, range: Range<u64>, mut each: impl FnMut(Byte)) {
        for number in self.0.numbers_in(range.start / PAGE..range.end.div_ceil(PAGE)) {
            let (Some(page), base) = (self.0.existing(number), number * PAGE) else { continue };
            let (start, end) = (range.start.saturating_sub(base), (range.end - base).min(PAGE));
            for line in start / LINE..end.div_ceil(LINE) {
                let (from, to) = (start.max(line * LINE), end.min((line + 1) * LINE));
                let (mask, index) = (bits(from % LINE, to - from), line as usize);
                let (mut touched, nonzero) = (page.touched[index] & mask, page.nonzero[index]);
                (page.touched[index], page.nonzero[index]) =
                    (page.touched[index] & !mask, nonzero & !mask);
                while touched != 0 {
                    let bit = u64::from(touched.trailing_zeros());
                    let (at, was_always_zero) = (line * LINE + bit, nonzero >> bit & 1 == 0);
                    each(Byte {
                        address: base + at,
                        value: page.bytes[at as usize],
                        was_always_zero,
                    });
                    touched &= touched - 1;
                }
            }
        }
        if range.end - range.start >= PAGE {
            self.0.remove(range.start.div_ceil(PAGE)..range.end / PAGE);
        }
    }
}

/// `count` bits from `first` on: at least one, and all within a word.
#[inline]
fn bits(first: u64, count: u64) -> u64 {
    u64::MAX >> (LINE - count) << first
}
