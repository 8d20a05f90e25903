//! How near the process is to the end of its memory. State goes to disk before it gets there.
//!
//! A fixed share for each owner would send the busiest to disk while most memory is free.

use std::sync::OnceLock;

/// The parts of all memory from which state stops growing, and from which it shrinks. The rest is for
/// what cannot go to disk.
const SHORT: f64 = 0.7;
const CRITICAL: f64 = 0.85;
/// State looks at the gauge when it has grown by this part of itself, or of all memory if that is more.
const OWN_STEP: u64 = 16;
const LEAST_STEP: u64 = 1024;

static GAUGE: OnceLock<Box<dyn Gauge>> = OnceLock::new();

/// Tells of this process's memory.
pub trait Gauge: Send + Sync {
    /// How many bytes it uses, and how many it may use, by the limit to which it is nearest.
    fn read(&self) -> Usage;

    /// State is about to go to disk, since memory is short.
    fn warn(&self, usage: Usage);
}

/// A reading of a [`Gauge`].
#[derive(Clone, Copy)]
pub struct Usage {
    /// In bytes.
    pub used: u64,
    /// In bytes.
    pub capacity: u64,
}

impl Usage {
    fn exceeds(self, part: f64, more: u64) -> bool {
        self.used.saturating_add(more) as f64 > part * self.capacity as f64
    }
}

/// Makes all analyses of this process keep within its memory. Only the first call counts.
pub fn watch_memory(gauge: impl Gauge + 'static) {
    GAUGE.get_or_init(|| Box::new(gauge));
}

/// How many bytes the process may use, if that is known.
pub fn capacity() -> Option<u64> {
    GAUGE.get().map(|gauge| gauge.read().capacity)
}

/// Whether a block of so many bytes should be on disk.
pub fn is_short_of(bytes: u64) -> bool {
    let Some(gauge) = GAUGE.get() else { return false };
    let usage = gauge.read();
    let is_short = bytes > usage.capacity / LEAST_STEP && usage.exceeds(SHORT, bytes);
    if is_short {
        gauge.warn(usage);
    }
    is_short
}

/// The bytes that some state may have in memory. It grows with the state while memory lasts.
pub struct Room {
    gauge: Option<&'static dyn Gauge>,
    /// What the user allows.
    most: u64,
    pub size: u64,
}

impl Room {
    pub fn new(most: Option<u64>) -> Self {
        let gauge = GAUGE.get().map(|gauge| &**gauge);
        Self { gauge, most: most.unwrap_or(u64::MAX), size: 0 }
    }

    /// Fits itself to state that has outgrown it, as far as it can. Says whether that was enough.
    pub fn adapt(&mut self, used: u64) -> bool {
        let Some(gauge) = self.gauge else {
            self.size = self.most;
            return used <= self.size;
        };
        let usage = gauge.read();
        let least = usage.capacity / LEAST_STEP;
        let fitting = match usage {
            _ if usage.exceeds(CRITICAL, 0) => self.size - self.size / OWN_STEP,
            _ if usage.exceeds(SHORT, 0) => self.size,
            _ => with_step(used, usage),
        };
        self.size = fitting.max(least).min(self.most);
        if self.size < used.min(self.most) {
            gauge.warn(usage);
        }
        used <= self.size
    }

    /// Gives up room that state which has shrunk does not need.
    pub fn trim(&mut self, used: u64) {
        if let Some(gauge) = self.gauge {
            self.size = self.size.min(with_step(used, gauge.read()));
        }
    }
}

fn with_step(used: u64, usage: Usage) -> u64 {
    used + (usage.capacity / LEAST_STEP).max(used / OWN_STEP)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

    use super::*;

    const CAPACITY: u64 = 1 << 30;

    #[derive(Default)]
    struct Dial {
        percent: AtomicU64,
        has_warned: AtomicBool,
    }

    impl Gauge for Dial {
        fn read(&self) -> Usage {
            Usage { used: CAPACITY / 100 * self.percent.load(Relaxed), capacity: CAPACITY }
        }

        fn warn(&self, _: Usage) {
            self.has_warned.store(true, Relaxed);
        }
    }

    #[test]
    fn it_grows_while_memory_lasts_and_shrinks_near_the_end() {
        let dial = &*Box::leak(Box::<Dial>::default());
        let mut room = Room { gauge: Some(dial), ..Room::new(None) };
        dial.percent.store(69, Relaxed);
        assert!(room.adapt(640 << 20));
        assert_eq!(room.size, 680 << 20);
        assert!(!dial.has_warned.load(Relaxed));
        dial.percent.store(71, Relaxed);
        assert!(!room.adapt(681 << 20));
        assert_eq!(room.size, 680 << 20);
        assert!(dial.has_warned.load(Relaxed));
        dial.percent.store(86, Relaxed);
        (0..200).for_each(|_| assert!(!room.adapt(room.size + 1)));
        assert_eq!(room.size, 1 << 20);
        dial.percent.store(10, Relaxed);
        assert!(room.adapt(2 << 20));
    }

    #[test]
    fn the_users_limit_holds_without_a_warning() {
        let dial = &*Box::leak(Box::<Dial>::default());
        let mut room = Room { gauge: Some(dial), ..Room::new(Some(1000)) };
        assert!(!room.adapt(1001));
        assert_eq!(room.size, 1000);
        assert!(!dial.has_warned.load(Relaxed));
    }
}
