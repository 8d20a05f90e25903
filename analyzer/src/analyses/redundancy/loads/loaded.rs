//! What one thread last loaded from each byte, where, and when.
//!
//! No remnant of a load runs past the end of its 8-byte word. So a vector has one for each word, and
//! finds them in its shape however it lies to the one before.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    analyses::redundancy::{
        pieces::{GROUP, PAGE_GROUPS, Piece},
        remnants::{Remnants, SIZE, word_of},
        room::Meter,
    },
    events::PointKey,
    host,
    maps::{Spillable, pages::PAGE},
};

/// The first byte of each of a group's words.
const WORD_STARTS: u64 = 0x0101_0101_0101_0101;

/// By size, modulo 8: the bits of a narrow value.
const LOW_BYTES: [u64; 8] = [
    u64::MAX,
    0xff,
    0xffff,
    0xff_ffff,
    0xffff_ffff,
    0xff_ffff_ffff,
    0xffff_ffff_ffff,
    u64::MAX >> 8,
];

/// A load's point and time, as the cell of a remnant has them.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Loader(u64);

impl Loader {
    /// The time of a load from a block that has ended since.
    pub const RETIRED: u32 = 0;

    #[inline(always)]
    pub fn new(point: PointKey, time: u32) -> Self {
        Self(u64::from(time) << 32 | u64::from(point.0 << 8))
    }

    #[inline(always)]
    pub fn point(self) -> PointKey {
        PointKey(self.0 as u32 >> 8)
    }

    #[inline(always)]
    pub fn time(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn with_time(self, time: u32) -> Self {
        Self(u64::from(time) << 32 | u64::from(self.0 as u32))
    }

    pub fn with_point(self, point: PointKey) -> Self {
        Self(Self::new(point, self.time()).0 | self.0 & SIZE)
    }
}

/// The order keeps what every load needs in one cache line, and the values in aligned words.
#[derive(Clone, Serialize, Deserialize)]
#[repr(C)]
pub struct Page {
    /// Spares a large block that is allocated often, and seldom used, the walk over its remnants.
    is_retired: bool,
    loads: Remnants<u64>,
    #[serde(with = "in_one_piece")]
    values: [u8; PAGE as usize],
}

/// What is left of one load in a word.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Remnant {
    pub address: u64,
    pub size: u8,
    bytes: [u8; 8],
    pub loader: Loader,
}

impl Default for Page {
    #[inline(always)]
    fn default() -> Self {
        Self { is_retired: false, loads: Remnants::default(), values: [0; _] }
    }
}

impl Spillable for Page {
    fn size(&self) -> usize {
        size_of::<Self>() + self.loads.heap_size()
    }
}

impl Page {
    #[inline(always)]
    pub fn prefetch(&self, address: u64) {
        self.loads.prefetch(address);
        host::prefetch(&self.values[(address % PAGE) as usize]);
    }

    /// Notes a load whose bytes are exactly one remnant. Says whether they are as they were, and what
    /// last loaded them.
    #[inline(always)]
    pub fn exchange_narrow(
        &mut self,
        address: u64,
        size: u64,
        value: u64,
        loader: Loader,
    ) -> Option<(bool, Loader)> {
        let earlier = std::mem::replace(self.loads.fitting(address, size)?, loader.0 | size);
        self.is_retired = false;
        let word = &mut self.values.as_chunks_mut().0[word_of(address)];
        let old = u64::from_le_bytes(*word);
        let shift = 8 * (address % 8);
        let changed = (old >> shift ^ value) & LOW_BYTES[size as usize % LOW_BYTES.len()];
        *word = (old ^ changed << shift).to_le_bytes();
        Some((changed == 0, Loader(earlier)))
    }

    /// The same for a usual vector, whose words are one remnant each.
    #[inline(always)]
    pub fn exchange_vector(
        &mut self,
        address: u64,
        bytes: &[u8],
        loader: Loader,
    ) -> Option<(bool, Loader)> {
        match bytes.len() {
            16 => self.exchange_words::<2>(address, bytes, loader),
            32 => self.exchange_words::<4>(address, bytes, loader),
            _ => None,
        }
    }

    /// Word by word, since a vector that overlaps the last would wait for two stores.
    #[inline(always)]
    fn exchange_words<const N: usize>(
        &mut self,
        address: u64,
        bytes: &[u8],
        loader: Loader,
    ) -> Option<(bool, Loader)> {
        let new = bytes.as_chunks().0.first_chunk::<N>()?;
        let words = self.values.as_chunks_mut().0[word_of(address)..].first_chunk_mut::<N>()?;
        let cells = self.loads.fitting_words::<N>(address)?;
        let earlier = Loader(cells[0]);
        *cells = [loader.0 | 8; N];
        self.is_retired = false;
        let mut changed = 0;
        for (word, new) in words.iter_mut().zip(new) {
            changed |= u64::from_le_bytes(*word) ^ u64::from_le_bytes(*new);
            *word = *new;
        }
        Some((changed == 0, earlier))
    }

    /// The bytes of a piece that were loaded before.
    #[inline(always)]
    pub fn known(&self, piece: Piece) -> u64 {
        self.loads.covered(piece.index()) & piece.mask()
    }

    /// What it holds for some of its bytes. That means nothing unless they were loaded before.
    #[inline(always)]
    pub fn values(&self, address: u64, size: usize) -> &[u8] {
        &self.values[(address % PAGE) as usize..][..size]
    }

    /// What last loaded the first of some of its bytes, if they were all loaded before.
    #[inline(always)]
    pub fn last_load(&mut self, address: u64, size: usize) -> Option<Loader> {
        if Piece::all(address, size as u64).any(|piece| self.known(piece) != piece.mask()) {
            return None;
        }
        self.loads.covering(address).map(Loader)
    }

    /// Notes a load of some of its bytes, in any shape.
    #[inline(always)]
    pub fn note(&mut self, address: u64, bytes: &[u8], loader: Loader, meter: &mut Meter) {
        self.is_retired = false;
        self.values[(address % PAGE) as usize..][..bytes.len()].copy_from_slice(bytes);
        for piece in Piece::all(address, bytes.len() as u64) {
            self.loads.cover(piece, WORD_STARTS, loader.0 & !SIZE, meter);
        }
    }

    /// Marks the bytes of a range that lie in this page, whose address is `start`.
    pub fn retire(&mut self, start: u64, range: &Range<u64>, meter: &mut Meter) {
        if self.is_retired {
            return;
        }
        for piece in Piece::within(range, start, PAGE) {
            self.loads.cut(piece, meter);
            self.loads.visit(piece.group(), piece.mask(), |_, cell| {
                *cell = Loader(*cell).with_time(Loader::RETIRED).0;
            });
        }
        self.is_retired = range.start <= start && range.end - start >= PAGE;
    }

    /// Visits the remnants that have any of a piece's bytes.
    #[inline(always)]
    pub fn remnants(&mut self, piece: Piece, mut visit: impl FnMut(Remnant)) {
        self.loads.visit(piece.group(), piece.mask(), |Piece { address, size }, cell| {
            let word = u64::from_le_bytes(self.values.as_chunks().0[word_of(address)]);
            let bytes = (word >> (8 * (address % 8))).to_le_bytes();
            visit(Remnant { address, size: size as u8, bytes, loader: Loader(*cell) });
        });
    }

    /// Puts in a remnant of another shadow.
    pub fn restore(&mut self, remnant: Remnant, meter: &mut Meter) {
        let Remnant { address, size, bytes, loader } = remnant;
        self.note(address, &bytes[..size.into()], loader, meter);
    }

    /// Whether it knows every byte that another page knows.
    pub fn covers(&self, other: &Self) -> bool {
        (0..PAGE_GROUPS).all(|index| other.loads.covered(index) & !self.loads.covered(index) == 0)
    }

    /// Puts in all that a later page has loaded.
    #[inline(always)]
    pub fn overlay(&mut self, later: &Self, meter: &mut Meter) {
        self.is_retired = false;
        self.loads.overlay(&later.loads, meter);
        let groups = self.values.as_chunks_mut::<{ GROUP as usize }>().0;
        for (index, (old, new)) in groups.iter_mut().zip(later.values.as_chunks().0).enumerate() {
            match later.loads.covered(index) {
                0 => {}
                u64::MAX => *old = *new,
                known => blend(old, new, known),
            }
        }
    }

    /// Replaces each loader that there is.
    #[inline(always)]
    pub fn change_loaders(&mut self, new: impl Fn(Loader) -> Loader) {
        self.loads.change_all(|cell| if cell == 0 { 0 } else { new(Loader(cell)).0 });
    }
}

/// Saves a page's values with one copy, where an array would go byte by byte.
mod in_one_piece {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::PAGE;

    pub fn serialize<S: Serializer>(values: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(values)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<[u8; PAGE as usize], D::Error> {
        <&[u8]>::deserialize(from)?.try_into().map_err(Error::custom)
    }
}

/// Copies the bytes of a group that have a bit in a mask.
#[inline(always)]
fn blend(old: &mut [u8; GROUP as usize], new: &[u8; GROUP as usize], mask: u64) {
    let words = old.as_chunks_mut().0.iter_mut().zip(new.as_chunks().0);
    for ((old, new), bits) in words.zip(mask.to_le_bytes()) {
        // Each byte gets its own bit, and adding 127 carries that to its top.
        let spread = (u64::from(bits) * WORD_STARTS) & 0x8040_2010_0804_0201;
        let bytes = ((spread + 0x7f * WORD_STARTS) >> 7 & WORD_STARTS) * 0xff;
        *old = (u64::from_le_bytes(*old) & !bytes | u64::from_le_bytes(*new) & bytes).to_le_bytes();
    }
}
