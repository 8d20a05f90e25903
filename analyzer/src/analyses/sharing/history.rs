//! Who wrote which bytes of a line, and when: what tells true sharing from false.

use std::ops::Range;

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::{events::ObjectKey, maps::capacity_bytes};

/// A coherence miss and the write that is blamed for it. Positions are within their line.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pair {
    pub is_true: bool,
    pub site: SiteId,
    pub writer: SiteId,
    pub position: u16,
    pub size: u16,
    pub written_position: u16,
}

/// How often a pair occurred, and where.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Example {
    pub count: u64,
    /// The miss with the lowest offset: that offset, its address, and the write's offset.
    pub lowest: (u64, u64, u64),
    pub last_offset: u64,
}

impl Default for Example {
    fn default() -> Self {
        Self { count: 0, lowest: (u64::MAX, u64::MAX, u64::MAX), last_offset: 0 }
    }
}

impl Example {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.lowest = self.lowest.min(other.lowest);
        self.last_offset = self.last_offset.max(other.last_offset);
    }
}

/// The part of an access that lies in one line.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reference {
    pub site: SiteId,
    pub object: ObjectKey,
    /// Of its first byte in the object; 0 without one.
    pub offset: u64,
    pub position: u16,
    pub size: u16,
}

impl Reference {
    /// The 64-byte words of the line that it covers, each with a bit for each of its bytes.
    fn words(self) -> impl Iterator<Item = (u16, u64)> {
        let Range { start, end } = self.position..self.position + self.size;
        (start / 64..end.div_ceil(64)).map(move |word| {
            let from = start.saturating_sub(64 * word);
            let to = (end - 64 * word).min(64);
            (word, u64::MAX >> (64 - (to - from)) << from)
        })
    }

    /// The same object, from a later byte on.
    fn skip(self, bytes: u16) -> Self {
        let step = if self.object == ObjectKey::NONE { 0 } else { bytes.into() };
        Self { offset: self.offset.wrapping_add(step), position: self.position + bytes, ..self }
    }
}

/// The write that a miss is blamed on: that of the first byte that it needs, or else the line's last.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Blame {
    is_true: bool,
    pub write: Reference,
}

impl Blame {
    /// The blame among the writes of two stretches of time, given that among each.
    pub fn or_earlier(self, earlier: Self) -> Self {
        let needs_earlier =
            earlier.is_true && (!self.is_true || earlier.write.position < self.write.position);
        if needs_earlier { earlier } else { self }
    }

    /// Counts a miss at an address.
    pub fn count(self, miss: Reference, address: u64, found: &mut Found) {
        let Self { is_true, write } = self;
        let Reference { site, object, offset, position, size } = miss;
        let writer = write.site;
        let written_position = write.position;
        let pair = Pair { is_true, site, writer, position, size, written_position };
        let lowest = (offset, address, write.offset);
        let example = Example { count: 1, lowest, last_offset: offset };
        found.misses.entry((pair, [object, write.object])).or_default().add(example);
    }
}

/// Bytes that one site was the last to write, in one epoch.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Written {
    word: u16,
    bytes: u64,
    epoch: u64,
    site: SiteId,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub last: Reference,
    /// No byte is in two.
    written: Vec<Written>,
}

impl History {
    /// One that `write` is about to be added to.
    pub fn new(write: Reference) -> Self {
        Self { last: write, written: Vec::with_capacity(1) }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + capacity_bytes(&self.written)
    }

    #[inline]
    pub fn write(&mut self, write: Reference, epoch: u64) {
        self.last = write;
        for (word, bytes) in write.words() {
            self.add(Written { word, bytes, epoch, site: write.site });
        }
    }

    /// Adds later writes, whose epochs count from `start`.
    pub fn append(&mut self, later: &Self, start: u64) {
        self.last = later.last;
        for &written in &later.written {
            self.add(Written { epoch: start + written.epoch, ..written });
        }
    }

    #[inline]
    fn add(&mut self, new: Written) {
        let is_alike =
            |old: &&mut Written| (old.word, old.epoch, old.site) == (new.word, new.epoch, new.site);
        // Most writes go on where the same instruction left off, or repeat what it did.
        let is_only = self.written.len() == 1;
        match self.written.iter_mut().find(is_alike) {
            Some(alike) if is_only || new.bytes & !alike.bytes == 0 => alike.bytes |= new.bytes,
            _ => self.replace(new),
        }
    }

    fn replace(&mut self, new: Written) {
        let mut left = new.bytes;
        self.written.retain_mut(|old| {
            if old.word == new.word {
                old.bytes &= !new.bytes;
                if (old.epoch, old.site) == (new.epoch, new.site) {
                    old.bytes |= std::mem::take(&mut left);
                }
            }
            old.bytes != 0
        });
        self.written.extend((left != 0).then_some(new));
    }

    /// Blames a miss on one of the writes from the epoch `first` on, of which there must be some.
    pub fn blame(&self, miss: Reference, first: u64) -> Blame {
        let needed = miss.words().find_map(|(word, bytes)| {
            let recent = self.written.iter().filter(|old| old.word == word && old.epoch >= first);
            let firsts = recent.map(|old| ((old.bytes & bytes).trailing_zeros() as u16, old.site));
            let (byte, site) = firsts.min().filter(|first| first.0 < 64)?;
            Some(Reference { site, ..miss.skip(64 * word + byte - miss.position) })
        });
        Blame { is_true: needed.is_some(), write: needed.unwrap_or(self.last) }
    }
}
