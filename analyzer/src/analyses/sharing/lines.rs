//! Finds the coherence misses of private caches without bounds, and tells true sharing from false.
//!
//! A line gets a history when a write first takes it from another thread. Each such write starts an
//! *epoch*. A thread that lost the line knows in which, and each byte has the epoch of its last write.

use std::ops::Range;

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::{
    coherence::{Core, Directory, Private},
    engine::Observer,
    events::{Batch, ObjectKey, Step, Steps},
};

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

/// What a thread has of a line. Greater values say in which epoch it lost the line.
const UNTOUCHED: u64 = 0;
const SHARED: u64 = 1;
const EXCLUSIVE: u64 = 2;

/// By local id.
#[derive(Default)]
struct States(Vec<u64>);

impl Private for States {
    fn forget(&mut self, _: u64, local: usize) {
        self.0.get_mut(local).map(std::mem::take);
    }
}

/// The part of an access that lies in one line.
#[derive(Clone, Copy)]
struct Reference {
    site: SiteId,
    object: ObjectKey,
    /// Of its first byte in the object; 0 without one.
    offset: u64,
    position: u16,
    size: u16,
}

impl Reference {
    /// The 64-byte words of the line that it covers, each with a bit for each of its bytes.
    fn words(self) -> impl Iterator<Item = (u16, u64)> {
        let Range { start, end } = self.position..self.position + self.size;
        (start / 64..end.div_ceil(64)).map(move |word| {
            let (from, to) = (start.saturating_sub(64 * word), (end - 64 * word).min(64));
            (word, u64::MAX >> (64 - (to - from)) << from)
        })
    }

    /// The same object, from a later byte on.
    fn skip(self, bytes: u16) -> Self {
        let step = if self.object == ObjectKey::NONE { 0 } else { bytes.into() };
        Self { offset: self.offset.wrapping_add(step), position: self.position + bytes, ..self }
    }
}

/// Bytes that one site was the last to write, in one epoch.
struct Written {
    word: u16,
    bytes: u64,
    epoch: u64,
    site: SiteId,
}

struct History {
    epoch: u64,
    last: Reference,
    /// No byte is in two.
    written: Vec<Written>,
}

impl History {
    fn write(&mut self, write: Reference) {
        let (epoch, site) = (self.epoch, write.site);
        self.last = write;
        for (word, mut bytes) in write.words() {
            let new = bytes;
            self.written.retain_mut(|old| {
                if old.word == word {
                    old.bytes &= !new;
                    if (old.epoch, old.site) == (epoch, site) {
                        old.bytes |= std::mem::take(&mut bytes);
                    }
                }
                old.bytes != 0
            });
            self.written.extend((bytes != 0).then_some(Written { word, bytes, epoch, site }));
        }
    }

    /// Whether a miss is true sharing, and the write to blame: that of the first byte that it needs
    /// and that was written since `epoch`, or else the line's last.
    fn blame(&self, miss: Reference, epoch: u64) -> (bool, Reference) {
        let needed = miss.words().find_map(|(word, bytes)| {
            let recent = self.written.iter().filter(|old| old.word == word && old.epoch >= epoch);
            let firsts = recent.map(|old| ((old.bytes & bytes).trailing_zeros() as u16, old.site));
            let (byte, site) = firsts.min().filter(|first| first.0 < 64)?;
            Some(Reference { site, ..miss.skip(64 * word + byte - miss.position) })
        });
        (needed.is_some(), needed.unwrap_or(self.last))
    }
}

pub struct Classifier {
    line_bits: u32,
    directory: Directory<States>,
    /// By global id.
    histories: Vec<Option<Box<History>>>,
    found: Found,
}

impl Classifier {
    pub fn new(line_bits: u32) -> Self {
        let directory = Directory::new(line_bits);
        Self { line_bits, directory, histories: Vec::new(), found: Found::default() }
    }

    #[inline]
    fn reference(&mut self, batch: &Batch, index: usize, line: u64) {
        let (access, thread) = (&batch.accesses[index], batch.thread);
        let local = self.directory.locate(batch.space, thread, line);
        let Core { view, private: States(states) } = self.directory.core(thread);
        if local >= states.len() {
            states.resize((local + 1).next_multiple_of(64), UNTOUCHED);
        }
        let (state, writes) = (states[local], access.kind.writes());
        if !writes && matches!(state, SHARED | EXCLUSIVE) {
            return;
        }
        let global = view.global(local);
        if global >= self.histories.len() {
            self.histories.resize_with((global + 1).next_multiple_of(64), || None);
        }
        let history = &mut self.histories[global];
        if state == EXCLUSIVE && history.is_none() {
            return;
        }

        let address = access.address.max(line << self.line_bits);
        let (position, skipped) = (address % (1 << self.line_bits), address - access.address);
        let (size, object) = (u64::from(access.size) - skipped, batch.object(index));
        let reference = Reference {
            site: access.site,
            object,
            offset: if object == ObjectKey::NONE { 0 } else { batch.offset(index) + skipped },
            position: position as u16,
            size: size.min((1 << self.line_bits) - position) as u16,
        };
        if let Some(history) = history.as_ref().filter(|_| state > EXCLUSIVE) {
            let (is_true, write) = history.blame(reference, state);
            let Reference { site, position, size, offset, .. } = reference;
            let (writer, written_position) = (write.site, write.position);
            let pair = Pair { is_true, site, writer, position, size, written_position };
            let example =
                Example { count: 1, lowest: (offset, address, write.offset), last_offset: offset };
            self.found.misses.entry((pair, [object, write.object])).or_default().add(example);
        }
        if state != EXCLUSIVE {
            let epoch = history.as_ref().map_or(EXCLUSIVE, |history| history.epoch) + 1;
            let is_exclusive = self.directory.acquire(thread, local, writes, |other, id| {
                let Some(state @ &mut (SHARED | EXCLUSIVE)) = other.0.get_mut(id) else { return };
                *state = if writes { epoch } else { SHARED };
                if writes {
                    let new = || History { epoch, last: reference, written: Vec::with_capacity(1) };
                    history.get_or_insert_with(|| new().into()).epoch = epoch;
                }
            });
            self.directory.core(thread).private.0[local] =
                if is_exclusive { EXCLUSIVE } else { SHARED };
        }
        if let Some(history) = history.as_mut().filter(|_| writes) {
            history.write(reference);
        }
    }
}

impl Observer<Found> for Classifier {
    fn feed(&mut self, slice: &Steps) {
        for step in &slice.steps {
            let Step::Runs(runs) = step else {
                self.directory.follow(step, |_, global| {
                    self.histories.get_mut(global).map(Option::take);
                });
                continue;
            };
            for &run in &slice.runs[runs.clone()] {
                let (batch, accesses) = slice.accesses(run);
                self.directory.enter(batch.thread, States::default);
                for (index, access) in (run.start as usize..).zip(accesses) {
                    access
                        .lines(self.line_bits)
                        .for_each(|line| self.reference(batch, index, line));
                }
            }
        }
    }

    fn finish(self: Box<Self>) -> Found {
        self.found
    }
}
