//! Decides when the threads of an address space take their next key frames.
//!
//! A key frame lets replay start there, but the working set must be logged again after it. So they
//! come often where that is cheap, and rarely for a large working set.

use std::{
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::{Mutex, MutexGuard};
use rewake_formats::trace::{MIRROR_PAGE, Registers, SegmentDigest};

use super::{Heap, ThreadLog};
use crate::{
    runtime::state::{self, Area},
    sys::memory::Memory,
};

/// The fewest instructions in a round.
const MIN_INSTRUCTIONS: u64 = 64 << 20;
/// Instructions for each byte that is logged again: this keeps that to 0.02 bit per instruction.
const INSTRUCTIONS_PER_LOGGED_BYTE: u64 = 400;
/// Instructions for each byte of the mirrors, which take time to hash and to touch anew.
const INSTRUCTIONS_PER_MIRROR_BYTE: u64 = 16;
/// The mirrors are measured against their limit at least this often.
const INSTRUCTIONS_BETWEEN_LOOKS: u64 = 128 << 20;

#[derive(Clone, Copy)]
pub struct KeyFramePolicy {
    /// A fixed length of round, in place of one by cost.
    pub interval: Option<u64>,
    /// The most bytes that an address space's mirrors should hold.
    pub mirror_limit: u64,
}

/// The threads of an address space, as the draining thread sees them.
pub struct SpaceLog {
    pub memory: Memory,
    pub heap: Arc<Mutex<Heap>>,
    pub threads: Mutex<Vec<Arc<ThreadLog>>>,
    round: AtomicU32,
    /// The round's length at which to think about the next one.
    next_look: AtomicU64,
}

impl SpaceLog {
    pub fn new(memory: Memory, heap: Heap) -> Self {
        Self {
            memory,
            heap: Arc::new(Mutex::new(heap)),
            threads: Mutex::default(),
            round: AtomicU32::new(0),
            next_look: AtomicU64::new(0),
        }
    }

    /// The round that the threads are to be in.
    pub fn round(&self) -> u32 {
        self.round.load(SeqCst)
    }

    /// Drains every ring, and calls for a new round if it is time.
    pub fn drain(&self, policy: KeyFramePolicy) {
        let mut threads = self.threads.lock().clone();
        let mut instructions = 0u64;
        let mut logged = 0;
        // Threads that sleep through rounds do not count.
        threads.retain(|thread| {
            let mut stream = thread.drained();
            stream.flush_if_old();
            let Some(segment) = stream.segment.filter(|segment| segment.round == self.round())
            else {
                return false;
            };
            instructions =
                instructions.saturating_add(thread.area.position().saturating_sub(segment.start));
            logged += stream.segment_size();
            true
        });
        let shortest = policy.interval.unwrap_or(MIN_INSTRUCTIONS);
        let first_look = shortest.min(policy.mirror_limit / 64);
        if instructions < first_look.max(self.next_look.load(SeqCst)) {
            return;
        }
        let pages =
            threads.iter().flat_map(|thread| self.mirror_pages(&thread.area).unwrap_or_default());
        let mirrors: u64 = pages.map(|pages| pages.end - pages.start).sum();
        let by_cost = (INSTRUCTIONS_PER_LOGGED_BYTE * mirrors.min(logged))
            .max(INSTRUCTIONS_PER_MIRROR_BYTE * mirrors)
            .max(shortest);
        let length = policy.interval.unwrap_or(by_cost);
        if instructions >= length || mirrors > policy.mirror_limit {
            self.next_round();
        } else {
            let step = INSTRUCTIONS_BETWEEN_LOOKS.min(policy.mirror_limit / 64);
            self.next_look.store(length.min(instructions + step), SeqCst);
        }
    }

    /// Makes every thread take a key frame at its next stamp or system call.
    pub fn next_round(&self) {
        self.next_look.store(0, SeqCst);
        self.round.fetch_add(1, SeqCst);
        self.call_attention();
    }

    /// The heap, with all that the threads have logged of it.
    pub fn current_heap(&self) -> MutexGuard<'_, Heap> {
        self.threads.lock().iter().for_each(|thread| drop(thread.drained()));
        self.heap.lock()
    }

    pub fn call_attention(&self) {
        self.threads.lock().iter().for_each(|thread| thread.area.set(state::ATTENTION, 1));
    }

    fn mirror_pages(&self, area: &Area) -> io::Result<Vec<Range<u64>>> {
        self.memory.written(area.mirror_pages())
    }

    /// The digest of a stopped thread's registers and mirror.
    pub fn digest(&self, area: &Area, registers: &Registers) -> io::Result<u64> {
        const BATCH: usize = 16;
        let mut digest = SegmentDigest::new(registers);
        let mut buffer = vec![[0; MIRROR_PAGE]; BATCH];
        let page = MIRROR_PAGE as u64;
        let mut next = 0;
        for run in self.mirror_pages(area)? {
            // The mirror's pages straddle the machine's.
            next = next.max(run.start.saturating_sub(area.base()) / page);
            let end =
                (run.end - area.base()).div_ceil(page).min((1 << area.mirror_bits()) / page + 1);
            while next < end {
                let pages = &mut buffer[..BATCH.min((end - next) as usize)];
                self.memory.read(area.base() + next * page, pages.as_flattened_mut())?;
                for bytes in pages {
                    digest.page(next as u32, bytes);
                    next += 1;
                }
            }
        }
        // A space that is gone seems to have no pages at all, but cannot be read.
        self.memory.read_word(area.base())?;
        Ok(digest.finish())
    }
}
