//! Follows an address space's heap, so that a window can open with the blocks that are live.
//!
//! Rings are drained one after the other, so one thread's `free` may be seen before another's
//! `malloc` of that block. For each address, the latest event by the clock counts.

use std::sync::Arc;

use parking_lot::Mutex;
use rewake_formats::{
    allocators::{ARGUMENTS, Allocation, Call, Outcome, Pool, PoolEnd, Pools, Returned},
    trace::{HeapBlock, HeapChanges},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::runtime::{
    calls::{ALLOCATION_CALLS, allocator_of, slot_of},
    routines::STAMP_SIZE,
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
    pools: Pools,
    /// When each pool's blocks were last freed.
    emptied: FxHashMap<Pool, u64>,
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

    fn allocate(&mut self, new: Allocation, time: u64, calls: Calls) {
        if self.addresses.get(&new.start).is_some_and(|known| known.time > time) {
            return;
        }
        if new.replaces != Some(new.start) {
            self.pools.set(new.start, new.pool);
        }
        let emptied = new.pool.and_then(|pool| self.emptied.get(&pool));
        let is_live = emptied.is_none_or(|&emptied| emptied <= time);
        self.set(new.start, time, is_live.then_some((new.size, calls)));
    }

    fn end_pool(&mut self, end: PoolEnd, time: u64) {
        for block in self.pools.take(end.pool) {
            if self.addresses.get(&block).is_some_and(|known| known.time > time) {
                self.pools.set(block, Some(end.pool));
            } else if end.frees_blocks {
                self.set(block, time, None);
            }
        }
        if end.frees_blocks {
            let emptied = self.emptied.entry(end.pool).or_default();
            *emptied = time.max(*emptied);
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
        let mut changes = HeapChanges::default();
        let mut numbers = FxHashMap::default();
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
    call: Call,
    time: u64,
    calls: Calls,
}

/// Pairs one thread's calls of allocators with their returns.
pub struct AllocatorCalls {
    heap: Arc<Mutex<Heap>>,
    /// The outermost one: allocators call each other.
    pending: Option<Pending>,
    default_pool: Option<Pool>,
    words: Vec<u64>,
}

impl AllocatorCalls {
    pub fn new(heap: Arc<Mutex<Heap>>) -> Self {
        Self { heap, pending: None, default_pool: None, words: Vec::new() }
    }

    fn read(&mut self, data: &[u8]) {
        self.words.clear();
        self.words.extend(data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    }

    /// Takes the data of an `Entry::AllocatorCall`.
    pub fn call(&mut self, data: &[u8]) -> Option<()> {
        self.read(data);
        let (head, calls) = self.words.split_at_checked(ALLOCATION_CALLS / 8)?;
        let (head, &arguments) = head.split_last_chunk::<ARGUMENTS>()?;
        let time = head[0];
        let [tag, slot] = *head.last_chunk()?;
        let call = Call::new(allocator_of(tag)?, arguments, &mut self.default_pool);
        let slot = slot_of(slot);
        if call.allocator().delivery().is_none() {
            let mut heap = self.heap.lock();
            if let Some(block) = call.given_back() {
                heap.set(block, time, None);
            }
            if let Some(end) = call.pool_end() {
                heap.end_pool(end, time);
            }
        } else if let Some(outer) = self.pending.as_mut().filter(|outer| outer.slot >= slot) {
            outer.call.include(&call);
        } else {
            self.pending =
                Some(Pending { slot, call, time, calls: self.heap.lock().intern(calls) });
        }
        Some(())
    }

    /// Takes the data of an `Entry::AllocatorReturn`.
    pub fn returned(&mut self, data: &[u8]) -> Option<()> {
        self.read(data);
        let time = *self.words.first()?;
        let [slot, value, string_size] = *self.words.get(STAMP_SIZE / 8..)?.first_chunk()?;
        let Some(pending) = self.pending.take_if(|pending| pending.slot == slot_of(slot)) else {
            return Some(());
        };
        let outcome = pending.call.outcome(Returned { value, string_size });
        let mut heap = self.heap.lock();
        if let Some(old) = pending.call.given_back().filter(|&old| outcome != Outcome::Kept(old)) {
            heap.set(old, pending.time, None);
        }
        match outcome {
            Outcome::Allocated(new) => heap.allocate(new, time, pending.calls),
            Outcome::PoolEnded(end) => heap.end_pool(end, time),
            Outcome::Nothing | Outcome::Kept(_) => {}
        }
        Some(())
    }
}
