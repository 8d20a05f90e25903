//! The io_urings of an address space.
//!
//! A program hands entries to the kernel by storing a ring's tail. With a polling kernel thread, no
//! system call follows. So the entries are read at that store, from a copy of all that was stored.

use std::{collections::BTreeSet, ops::Range};

use rewake_formats::trace::Mapping;
use rewake_isa::syscalls::{self, Effect, io_uring};

use super::stored::Stored;
use crate::{
    events::{Access, Batch, Syscall, Window},
    maps::pages::{self, PAGE},
};

/// What a mapping of a ring is called.
pub const RING_NAME: &[u8] = b"anon_inode:[io_uring]";

/// The offsets at which a ring's parts are mapped.
const IORING_OFF_SQ_RING: u64 = 0;
const IORING_OFF_SQES: u64 = 0x1000_0000;
const IORING_OFF_PBUF_RING: u64 = 0x8000_0000;
const IORING_SETUP_SQE128: u64 = 1 << 10;
const IORING_SETUP_NO_MMAP: u64 = 1 << 14;
const IORING_REGISTER_PBUF_RING: u64 = 22;

/// Where the submission queue's tail lies: in newer kernels, and in those that gave it a cache line.
/// The program stores to only one of the two.
const QUEUE_TAILS: [u64; 2] = [4, 64];
/// Where the tail lies in a ring of provided buffers, within the first entry.
const BUFFERS_TAIL: u64 = 14;
/// The most entries that the kernel allows.
const MAX_ENTRIES: u64 = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Requests,
    Buffers,
}

#[derive(Clone)]
struct Ring {
    kind: Kind,
    /// What ties the two mappings of a queue together; 0 for a ring in the program's own memory.
    inode: u64,
    /// Where the head and tail are, or 0 until that is mapped.
    header: u64,
    entries: Range<u64>,
    /// Whether all stores to it were seen.
    is_known: bool,
    /// The addresses of the entries that were stored to: ever, and since the tail last moved.
    used: BTreeSet<u64>,
    new: BTreeSet<u64>,
}

impl Ring {
    fn new(kind: Kind, inode: u64, header: u64, entries: Range<u64>, is_known: bool) -> Self {
        Self { kind, inode, header, entries, is_known, used: BTreeSet::new(), new: BTreeSet::new() }
    }

    fn is_tail(&self, access: &Access) -> bool {
        let offset = access.address.wrapping_sub(self.header);
        match self.kind {
            Kind::Requests => self.header != 0 && access.size == 4 && QUEUE_TAILS.contains(&offset),
            Kind::Buffers => access.size == 2 && offset == BUFFERS_TAIL,
        }
    }

    fn note_store(&mut self, access: &Access) {
        if self.entries.contains(&access.address) {
            let size = match self.kind {
                Kind::Requests => io_uring::REQUEST,
                Kind::Buffers => io_uring::PROVIDED,
            };
            self.new.insert(access.address / size * size);
        }
    }

    /// Hands over entries. If there are fewer new ones than that, old ones are used again.
    fn submit(&mut self, count: usize, copy: &mut Stored) -> Vec<Effect> {
        let new = std::mem::take(&mut self.new);
        self.used.extend(&new);
        let has_old = count > new.len();
        let decode = match self.kind {
            Kind::Requests => io_uring::request,
            Kind::Buffers => io_uring::provided,
        };
        let entries = if has_old { &self.used } else { &new };
        let decoded = entries.iter().flat_map(|&entry| decode(entry, &mut |at| copy.word(at)));
        let mut effects = Vec::from_iter(decoded);
        effects.extend((has_old && !self.is_known || copy.is_damaged).then_some(Effect::Unknown));
        effects
    }
}

#[derive(Clone, Default)]
pub struct Rings {
    rings: Vec<Ring>,
    copy: Stored,
    /// The effects of the last submission, until a system call tells the kernel of it.
    unannounced: Vec<Effect>,
}

impl Rings {
    /// Its copy of memory keeps about `room` bytes off the disk, if that is given.
    pub fn new(room: Option<u64>) -> Self {
        Self { copy: Stored::new(room), ..Self::default() }
    }

    pub fn open_window(&mut self, window: &Window) {
        self.miss_stores();
        self.rings.retain(|ring| ring.inode == 0);
        window.mappings.iter().for_each(|mapping| self.map(mapping, false));
    }

    pub fn miss_stores(&mut self) {
        self.copy.remove(pages::ALL);
        self.rings.iter_mut().for_each(|ring| ring.is_known = false);
    }

    pub fn map(&mut self, mapping: &Mapping, is_new: bool) {
        let &Mapping { start, end, inode, offset, .. } = mapping;
        self.unmap(start..end);
        if mapping.name != RING_NAME {
            return;
        }
        if offset >= IORING_OFF_PBUF_RING {
            return self.rings.push(Ring::new(Kind::Buffers, inode, start, start..end, is_new));
        }
        // Older kernels give all rings one inode.
        let lacks_it = |ring: &Ring| match offset {
            IORING_OFF_SQ_RING => ring.header == 0,
            _ => ring.entries.is_empty(),
        };
        if [IORING_OFF_SQ_RING, IORING_OFF_SQES].contains(&offset) {
            let other_half = self.rings.iter().position(|it| it.inode == inode && lacks_it(it));
            let index = other_half.unwrap_or_else(|| {
                self.rings.push(Ring::new(Kind::Requests, inode, 0, 0..0, is_new));
                self.rings.len() - 1
            });
            match offset {
                IORING_OFF_SQ_RING => self.rings[index].header = start,
                _ => self.rings[index].entries = start..end,
            }
        }
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        self.rings.retain(|it| !range.contains(&it.header) && !range.contains(&it.entries.start));
        self.copy.remove(range.start.div_ceil(PAGE)..range.end / PAGE);
    }

    /// Tells of each effect, with the count of accesses before it.
    pub fn note_stores(
        &mut self,
        batch: &Batch,
        accesses: Range<usize>,
        has_values: bool,
        mut tell: impl FnMut(usize, Effect),
    ) {
        if !has_values && self.rings.is_empty() {
            return;
        }
        let indexed = accesses.clone().zip(&batch.accesses[accesses]);
        for (index, access) in indexed.filter(|(_, access)| access.kind.writes()) {
            if has_values {
                self.copy.write(access.address, batch.new_bytes(access, &mut [0; 8]));
            }
            for ring in &mut self.rings {
                if !ring.is_tail(access) {
                    ring.note_store(access);
                    continue;
                }
                let count = access.value.wrapping_sub(access.old) as u16;
                let mut effects = match has_values {
                    true => ring.submit(count.into(), &mut self.copy),
                    false => vec![Effect::Unknown],
                };
                if ring.kind == Kind::Requests {
                    self.unannounced = effects.iter().filter(|it| !it.writes()).cloned().collect();
                }
                // A ring in the program's own memory has its counters, and indices, on this page.
                effects.extend(syscalls::on(Effect::Reads, ring.header, PAGE));
                effects.into_iter().for_each(|effect| tell(index + 1, effect));
            }
        }
    }

    pub fn syscall(&mut self, call: &Syscall) -> Vec<Effect> {
        let [first, second, third, ..] = call.arguments;
        match syscalls::name(call.number).filter(|_| syscalls::success(call.result).is_some()) {
            Some("io_uring_setup") => self.set_up(first, second),
            Some("io_uring_register") if second & 0xffff == IORING_REGISTER_PBUF_RING => {
                self.register_buffers(third)
            }
            Some("io_uring_enter") if second as u32 == 0 => Vec::new(),
            Some("io_uring_enter") if self.rings.iter().any(|it| it.kind == Kind::Requests) => {
                std::mem::take(&mut self.unannounced)
            }
            Some("io_uring_enter") => vec![Effect::Unknown],
            _ => Vec::new(),
        }
    }

    /// Notes a queue that lies in the program's own memory.
    fn set_up(&mut self, count: u64, parameters: u64) -> Vec<Effect> {
        let [flags, start, header] =
            [8, 72, 112].map(|at| self.copy.word(parameters.wrapping_add(at)));
        if flags & IORING_SETUP_NO_MMAP == 0 {
            return Vec::new();
        }
        let count = u64::from(count as u32).min(MAX_ENTRIES).next_power_of_two();
        let size = count * io_uring::REQUEST * (1 + u64::from(flags & IORING_SETUP_SQE128 != 0));
        let entries = start..start.saturating_add(size);
        self.add_own(Ring::new(Kind::Requests, 0, header, entries.clone(), true));
        // The completions take less room than twice the requests.
        let counters = syscalls::on(Effect::Changes, header, PAGE + 2 * size);
        counters.into_iter().chain([Effect::Changes(entries)]).collect()
    }

    fn register_buffers(&mut self, description: u64) -> Vec<Effect> {
        let start = self.copy.word(description);
        let count = u64::from(self.copy.word(description.wrapping_add(8)) as u32).min(MAX_ENTRIES);
        // Without an address, the program goes on to map the ring.
        if start == 0 {
            return Vec::new();
        }
        let entries = start..start.saturating_add(count * io_uring::PROVIDED);
        let mut ring = Ring::new(Kind::Buffers, 0, start, entries.clone(), true);
        // It may have been filled already.
        ring.new.extend(entries.clone().step_by(io_uring::PROVIDED as usize));
        let mut effects = ring.submit(0, &mut self.copy);
        effects.push(Effect::Changes(entries));
        self.add_own(ring);
        effects
    }

    fn add_own(&mut self, ring: Ring) {
        self.rings.retain(|old| old.header != ring.header);
        self.rings.push(ring);
    }
}
