//! Finds the stores whose order against another thread's read is in doubt.
//!
//! Stamps order intervals, but not the accesses of two that overlap in time. A byte that one of the
//! two stores and the other reads is *contested*: the read may have come before or after the store.

use std::ops::Range;

use rewake_formats::{syscalls::Effect, trace::ThreadId};
use rustc_hash::FxHashMap;

use super::{
    bytes::{GROUP, Piece},
    kernel,
};
use crate::events::Interval;

const RECENT: usize = 64;

/// Bit masks of bytes, by group.
pub type Bytes = FxHashMap<u64, u64>;

/// The bytes that an interval reads and writes.
#[derive(Default)]
struct Footprint {
    read: Bytes,
    written: Bytes,
    kernel_reads: Vec<Range<u64>>,
}

impl Footprint {
    fn add(&mut self, interval: &Interval) {
        // Neighbouring accesses mostly share a group, so they meet here before they are hashed.
        let mut recent = [(0, 0, 0); RECENT];
        for access in interval.accesses() {
            for piece in Piece::all(access.address, access.size.into()) {
                let group = piece.group();
                let slot = &mut recent[(group ^ group >> RECENT.ilog2()) as usize % RECENT];
                if slot.0 != group {
                    self.add_group(std::mem::replace(slot, (group, 0, 0)));
                }
                slot.1 |= piece.mask() * u64::from(access.kind.reads());
                slot.2 |= piece.mask() * u64::from(access.kind.writes());
            }
        }
        recent.into_iter().for_each(|slot| self.add_group(slot));
        for effect in interval.marks().iter().flat_map(|mark| kernel::effects(&mark.event)) {
            self.kernel_reads.push(match effect {
                Effect::Uses(range) | Effect::Overwrites(range) => range,
                Effect::Unknown => 0..u64::MAX,
            });
        }
    }

    #[inline]
    fn add_group(&mut self, (group, read, written): (u64, u64, u64)) {
        if read != 0 {
            *self.read.entry(group).or_default() |= read;
        }
        if written != 0 {
            *self.written.entry(group).or_default() |= written;
        }
    }

    /// Adds the bytes that this one writes and another reads.
    fn contest(&self, other: &Self, contested: &mut Bytes) {
        let mut add = |group, both: u64| {
            if both != 0 {
                *contested.entry(group).or_default() |= both;
            }
        };
        let mut maps = [&self.written, &other.read];
        maps.sort_by_key(|map| map.len());
        for (group, mask) in maps[0] {
            add(*group, mask & maps[1].get(group).unwrap_or(&0));
        }
        for range in &other.kernel_reads {
            for (&group, mask) in &self.written {
                add(
                    group,
                    mask & Piece::within(range, group * GROUP, GROUP).next().map_or(0, Piece::mask),
                );
            }
        }
    }
}

struct Open {
    thread: ThreadId,
    /// The part that is not in the footprint yet. A lone interval never needs one.
    unseen: Option<Interval>,
    footprint: Footprint,
    /// None until another interval overlaps it.
    contested: Option<Bytes>,
}

impl Open {
    fn complete(&mut self) {
        if let Some(interval) = self.unseen.take() {
            self.footprint.add(&interval);
        }
    }
}

/// The open intervals of one address space.
#[derive(Default)]
pub struct Overlaps(Vec<Open>);

impl Overlaps {
    /// Notes an interval, or the next piece of one.
    pub fn open(&mut self, interval: &Interval) {
        let thread = interval.batch.thread;
        let mut new = self.take(thread).unwrap_or_else(|| Open {
            thread,
            unseen: None,
            footprint: Footprint::default(),
            contested: None,
        });
        new.unseen = Some(interval.clone());
        if interval.continues || !self.0.is_empty() {
            new.complete();
        }
        for other in &mut self.0 {
            other.complete();
            new.footprint.contest(&other.footprint, new.contested.get_or_insert_default());
            other.footprint.contest(&new.footprint, other.contested.get_or_insert_default());
        }
        self.0.push(new);
    }

    /// Ends a whole interval, and returns its contested bytes; none if it overlapped no other.
    pub fn close(&mut self, thread: ThreadId) -> Option<Bytes> {
        self.take(thread)?.contested
    }

    fn take(&mut self, thread: ThreadId) -> Option<Open> {
        Some(self.0.swap_remove(self.0.iter().position(|open| open.thread == thread)?))
    }
}
