//! Follows an address space's heap, so that a window can open with the blocks that are live.
//!
//! Rings are drained one after the other, so one thread's `free` may be seen before another's
//! `malloc` of that block. For each address, the latest event by the clock counts.

use std::sync::{Arc, Mutex};

use rewake_formats::trace::{HeapBlock, HeapChanges};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lock;
use crate::runtime::{
    calls::{ALLOCATION_CALLS, slot_of},
    routines::STAMP_SIZE,
    state::Allocator,
};

/// How many addresses one event of the trace describes.
const BLOCKS_PER_EVENT: usize = 4096;

/// Return addresses, innermost first.
type Calls = Arc<[u64]>;

#[derive(Clone)]
struct Address {
    time: u64,
    /// The size and origin of the block there; none if it was freed.
    block: Option<(u64, Calls)>,
    is_news: bool,
}

#[derive(Clone, Default)]
pub struct Heap {
    addresses: FxHashMap<u64, Address>,
    /// The addresses that the trace has not been told of since they changed.
    news: Vec<u64>,
    origins: FxHashSet<Calls>,
}

impl Heap {
    /// The same heap in a forked child, of which the trace knows nothing yet.
    pub fn copy(&self) -> Self {
        let mut copy = self.clone();
        copy.addresses.retain(|_, address| address.block.is_some());
        copy.addresses.values_mut().for_each(|address| address.is_news = true);
        copy.news = copy.addresses.keys().copied().collect();
        copy
    }

    fn set(&mut self, address: u64, time: u64, block: Option<(u64, Calls)>) {
        let known = self.addresses.entry(address).or_insert(Address {
            time: 0,
            block: None,
            is_news: false,
        });
        if time >= known.time {
            if !known.is_news {
                self.news.push(address);
            }
            *known = Address { time, block, is_news: true };
        }
    }

    fn intern(&mut self, calls: &[u64]) -> Calls {
        self.origins.get(calls).cloned().unwrap_or_else(|| {
            let calls = Calls::from(calls);
            self.origins.insert(calls.clone());
            calls
        })
    }

    /// What has changed since the last time, in pieces that each fit an event.
    pub fn take_changes(&mut self) -> Vec<HeapChanges> {
        let mut news = std::mem::take(&mut self.news);
        news.sort_unstable();
        news.chunks(BLOCKS_PER_EVENT).map(|addresses| self.describe(addresses)).collect()
    }

    fn describe(&mut self, addresses: &[u64]) -> HeapChanges {
        let (mut changes, mut numbers) = (HeapChanges::default(), FxHashMap::default());
        for &address in addresses {
            let Some(known) = self.addresses.get_mut(&address) else { continue };
            known.is_news = false;
            let Some((size, calls)) = &known.block else {
                changes.freed.push(address);
                continue;
            };
            let origin = *numbers.entry(calls.as_ptr()).or_insert_with(|| {
                changes.origins.push(calls.iter().rev().copied().collect());
                changes.origins.len() as u32 - 1
            });
            changes.live.push(HeapBlock { address, size: *size, origin });
        }
        changes
    }
}

/// An allocator's call that has not returned.
struct Pending {
    slot: u64,
    size: u64,
    /// The block that it resizes.
    old: u64,
    time: u64,
    calls: Calls,
}

/// Pairs one thread's calls of allocators with their returns.
pub struct AllocatorCalls {
    heap: Arc<Mutex<Heap>>,
    /// The outermost one: allocators call each other.
    pending: Option<Pending>,
    words: Vec<u64>,
}

impl AllocatorCalls {
    pub fn new(heap: Arc<Mutex<Heap>>) -> Self {
        Self { heap, pending: None, words: Vec::new() }
    }

    fn read(&mut self, data: &[u8]) {
        self.words.clear();
        self.words.extend(data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    }

    /// Takes the data of an `Entry::AllocatorCall`.
    pub fn call(&mut self, data: &[u8]) -> Option<()> {
        self.read(data);
        let (head, calls) = self.words.split_at_checked(ALLOCATION_CALLS / 8)?;
        let (time, [allocator, slot, first, second, third]) = (head[0], *head.last_chunk()?);
        let (old, size) = match Allocator::from_number(allocator)? {
            Allocator::Free => {
                if first != 0 {
                    lock(&self.heap).set(first, time, None);
                }
                return Some(());
            }
            Allocator::Malloc => (0, first),
            Allocator::Calloc => (0, first.saturating_mul(second)),
            Allocator::Realloc => (first, second),
            Allocator::ReallocArray => (first, second.saturating_mul(third)),
            Allocator::Memalign => (0, second),
            Allocator::PosixMemalign => (0, third),
        };
        let slot = slot_of(slot);
        if self.pending.as_ref().is_none_or(|outer| outer.slot < slot) {
            self.pending =
                Some(Pending { slot, size, old, time, calls: lock(&self.heap).intern(calls) });
        }
        Some(())
    }

    /// Takes the data of an `Entry::AllocatorReturn`.
    pub fn returned(&mut self, data: &[u8]) -> Option<()> {
        self.read(data);
        let (time, [slot, result]) =
            (*self.words.first()?, *self.words.get(STAMP_SIZE / 8..)?.first_chunk()?);
        if let Some(call) = self.pending.take_if(|call| call.slot == slot_of(slot)) {
            let mut heap = lock(&self.heap);
            if call.old != 0 && (result != 0 || call.size == 0) {
                heap.set(call.old, call.time, None);
            }
            if result != 0 {
                heap.set(result, time, Some((call.size, call.calls)));
            }
        }
        Some(())
    }
}
