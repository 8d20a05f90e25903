//! Which data object each access falls in, and when blocks of memory are born and die.

use std::{
    ops::Range,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};

use super::Batch;

/// A provisional name for a data object. It is as provisional as a [`ContextKey`](super::ContextKey).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ObjectKey(pub u32);

impl ObjectKey {
    /// Memory that belongs to no known object, such as an allocator's own.
    pub const NONE: Self = Self(0);
    /// How many keys there can be. An analysis may pack one with another byte.
    pub const LIMIT: usize = 1 << 24;

    /// The key as an index: keys count up from that of no object.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where an object lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ObjectKind {
    /// In a module's image, or among a thread's copies of its thread-local variables.
    #[default]
    Static,
    /// In what an allocator or `mmap` gave.
    Heap,
    /// On a thread's stack.
    Stack,
}

impl ObjectKind {
    /// Its name in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Heap => "heap",
            Self::Stack => "stack",
        }
    }
}

/// The birth or death of a *block*: one contiguous instance of an object. Live blocks never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    /// How many of the batch's accesses come before it.
    pub access: u32,
    /// Whether the block is born, not ended.
    pub born: bool,
    /// Whether a block that is born has a past that was not seen: it is older than the window or
    /// the process, or is the rest of a larger one. For one that ends: whether its memory goes to
    /// an allocator, so that its later use is not seen as its own.
    pub has_past: bool,
    /// Whether its contents are defined at birth, as all are but those from `malloc` and its like.
    pub filled: bool,
    /// How many of its first bytes `realloc` has brought from an earlier block.
    pub copied: u64,
    /// Its first address.
    pub start: u64,
    /// Its size in bytes; at least one.
    pub size: u64,
    /// Its object.
    pub object: ObjectKey,
    /// That object's kind.
    pub kind: ObjectKind,
}

/// Each access's object and offset.
///
/// They are only known in the merged order, when the batch is shared already. So they are set through
/// a shared reference, an interval at a time, before any worker hears of that interval.
#[derive(Debug, Default)]
pub struct Placements {
    objects: Vec<AtomicU32>,
    offsets: Vec<AtomicU64>,
}

impl Placements {
    /// Makes room for a batch's accesses. What the room holds is stale until it is set.
    pub fn reserve(&mut self, accesses: usize, with_offsets: bool) {
        let length = self.objects.len().max(accesses);
        self.objects.resize_with(length, AtomicU32::default);
        self.offsets.resize_with(if with_offsets { length } else { 0 }, AtomicU64::default);
    }

    /// Places one access.
    #[inline]
    pub fn set(&self, access: usize, object: ObjectKey, offset: u64) {
        self.objects[access].store(object.0, Relaxed);
        if let Some(slot) = self.offsets.get(access) {
            slot.store(offset, Relaxed);
        }
    }

    /// Places accesses from one on, as long as there are objects and offsets. Says how many did.
    #[inline(always)]
    pub fn fill(&self, first: usize, places: impl Iterator<Item = (ObjectKey, u64)>) -> usize {
        let slots = self.objects[first..].iter().zip(places);
        let offsets = slots.map(|(slot, (object, offset))| {
            slot.store(object.0, Relaxed);
            offset
        });
        if self.offsets.is_empty() {
            return offsets.count();
        }
        let slots = self.offsets[first..].iter().zip(offsets);
        slots.map(|(slot, offset)| slot.store(offset, Relaxed)).count()
    }
}

impl Clone for Placements {
    fn clone(&self) -> Self {
        Self {
            objects: self.objects.iter().map(|object| object.load(Relaxed).into()).collect(),
            offsets: self.offsets.iter().map(|offset| offset.load(Relaxed).into()).collect(),
        }
    }
}

impl Batch {
    /// The object that holds the first byte of an access whose interval has opened.
    #[inline]
    pub fn object(&self, access: usize) -> ObjectKey {
        ObjectKey(self.placements.objects[access].load(Relaxed))
    }

    /// The same for several accesses.
    #[inline]
    pub fn objects(&self, accesses: Range<usize>) -> impl Iterator<Item = ObjectKey> {
        self.placements.objects[accesses].iter().map(|object| ObjectKey(object.load(Relaxed)))
    }

    /// How far into its block that byte lies; 0 if there is no object.
    #[inline]
    pub fn offset(&self, access: usize) -> u64 {
        self.placements.offsets[access].load(Relaxed)
    }
}
