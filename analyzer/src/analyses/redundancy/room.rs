//! Which pages a worker keeps state for, and how much memory that takes.

/// A worker's own page costs as much to make and hand in as this many accesses cost to pass on.
const TOUCHES: u32 = if cfg!(test) { 2 } else { 24 };
/// With less than this, a shadow would hold only a page or two.
const LEAST_ROOM: u64 = 64 << 10;
const SLOTS: usize = 1 << 12;

/// Counts the touches of pages that a worker does not have. Pages that collide forget each other.
pub struct Heat(Box<[(u32, u32); SLOTS]>);

impl Default for Heat {
    fn default() -> Self {
        Self(Box::new([(0, 0); SLOTS]))
    }
}

impl Heat {
    /// Says whether a page of some thread or space is now worth having. One that a sweep runs into is
    /// worth it at once, which the caller must see for itself.
    #[inline]
    pub fn touch(&mut self, map: u32, page: u64) -> bool {
        let hash = (page ^ u64::from(map) << 44).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (tag, count) = &mut self.0[(hash >> (64 - SLOTS.ilog2())) as usize];
        let is_same = std::mem::replace(tag, (hash >> 20) as u32) == (hash >> 20) as u32;
        *count = if is_same { (*count + 1) % TOUCHES } else { 1 };
        *count == 0
    }
}

/// At least the bytes of some pages. It does not hear of those that are unmapped.
pub struct Meter {
    used: u64,
    room: u64,
}

impl Meter {
    pub fn new(room: u64) -> Self {
        Self { used: 0, room: room.max(LEAST_ROOM) }
    }

    #[inline]
    pub fn allocate<T>(&mut self, state: impl FnOnce() -> T) -> Box<T> {
        self.add(size_of::<T>());
        Box::new(state())
    }

    #[inline]
    pub fn add(&mut self, size: usize) {
        self.used += size as u64;
    }

    /// Says whether the pages must go, and then starts again from nothing.
    #[inline]
    pub fn overflows(&mut self) -> bool {
        let is_full = self.used > self.room;
        if is_full {
            self.used = 0;
        }
        is_full
    }
}
