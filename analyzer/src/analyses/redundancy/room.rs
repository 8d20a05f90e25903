//! Which pages a worker keeps state for, and how much memory that takes.

use std::collections::VecDeque;

use crate::maps::Spillable;

/// A worker's own page costs as much to make and hand in as this many accesses cost to pass on.
const TOUCHES: u32 = if cfg!(test) { 2 } else { 24 };
/// With less than this, a shadow would hold only a page or two.
pub const LEAST_ROOM: u64 = 64 << 10;
const SLOTS: usize = 1 << 12;

/// Counts the bytes that pages take as they grow.
#[derive(Default)]
pub struct Meter(u64);

impl Meter {
    #[inline]
    pub fn add(&mut self, size: usize) {
        self.0 += size as u64;
    }

    /// Reads it, and starts again from nothing.
    #[inline]
    pub fn take(&mut self) -> u64 {
        std::mem::take(&mut self.0)
    }
}

/// The memory for the pages of some threads or spaces. `K` says whose a page is.
///
/// The oldest pages go first, a few at a time. A sweep then keeps the rows that it is still working on,
/// and its owners get a steady flow.
pub struct Room<K> {
    pub meter: Meter,
    size: u64,
    /// The tags and touches of pages that the worker does not have. Those that collide forget each other.
    heat: Box<[(u32, u32); SLOTS]>,
    /// Oldest first. Some may have gone already.
    order: VecDeque<(K, u64)>,
    pages: usize,
}

impl<K> Room<K> {
    pub fn new(size: u64) -> Self {
        Self {
            meter: Meter::default(),
            size: size.max(LEAST_ROOM),
            heat: Box::new([(0, 0); SLOTS]),
            order: VecDeque::new(),
            pages: 0,
        }
    }

    /// Says whether a page of some thread or space is now worth having. One that a sweep runs into is
    /// worth it at once, which the caller must see for itself.
    #[inline]
    pub fn touch(&mut self, map: u32, page: u64) -> bool {
        let hash = (page ^ u64::from(map) << 44).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (tag, count) = &mut self.heat[(hash >> (64 - SLOTS.ilog2())) as usize];
        let is_same = std::mem::replace(tag, (hash >> 20) as u32) == (hash >> 20) as u32;
        *count = if is_same { (*count + 1) % TOUCHES } else { 1 };
        *count == 0
    }

    /// Notes a page that the worker has made.
    pub fn admit(&mut self, key: K, number: u64, page: &impl Spillable) {
        self.meter.add(page.size());
        self.order.push_back((key, number));
        self.pages += 1;
    }

    /// Notes one that it gives up.
    pub fn release(&mut self, page: &impl Spillable) {
        self.meter.0 -= page.size() as u64;
        self.pages -= 1;
    }

    /// A page that must go, if the worker still has it.
    #[inline]
    pub fn next_to_go(&mut self) -> Option<(K, u64)> {
        let is_full = self.meter.0 > self.size || self.order.len() > 2 * self.pages + SLOTS;
        if is_full { self.order.pop_front() } else { None }
    }
}
