//! Gives memory that processes share the same addresses in all of them.
//!
//! Each file or anonymous mapping that is shared gets a *slot*: a range of addresses in the space
//! [`SHARED`]. No program can use those addresses, so a thread may mix them with its own.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use rewake_formats::trace::{Inheritance, Mapping, SpaceId, ThreadId, Trace};

use crate::events::{Event, Interval, Step, Syscall, Window};

/// The address space that holds all shared memory.
pub const SHARED: SpaceId = SpaceId(u32::MAX);
/// All of an address space.
pub const EVERYTHING: Range<u64> = 0..u64::MAX;

/// The slots lie between the two halves of canonical addresses.
const FIRST_SLOT: u64 = 1 << 63;
const SLOT_SIZE: u64 = 1 << 48;
const SLOTS: usize = 0x7f00;
/// A slot keeps these bits of its first mapping's addresses, which usually have no others.
const KEPT_BITS: u64 = (1 << 47) - 1;

const MREMAP: u64 = 25;
const FORKS: [u64; 3] = [56, 57, 435];

/// Follows the mappings of all processes. It is cheap to clone.
#[derive(Clone)]
pub struct SharedMemory<'a> {
    trace: &'a Trace,
    state: Arc<State>,
}

/// The shared parts of one address space, ascending.
#[derive(Clone, Default)]
pub struct Aliases(Vec<Alias>);

/// Tells which line a shared one is in the process that mapped it first.
#[derive(Clone, Copy)]
pub struct Homes {
    /// The lines of the slots.
    first: u64,
    count: u64,
    kept_bits: u64,
}

impl Homes {
    /// For lines of `1 << line_bits` bytes.
    pub fn new(trace: &Trace, line_bits: u32) -> Self {
        let size = if trace.space_count() > 1 { SLOTS as u64 * SLOT_SIZE } else { 0 };
        let [first, count, kept_bits] = [FIRST_SLOT, size, KEPT_BITS].map(|it| it >> line_bits);
        Self { first, count, kept_bits }
    }

    /// A line that is not shared is its own home.
    #[inline]
    pub fn of(self, line: u64) -> u64 {
        if line.wrapping_sub(self.first) < self.count { line & self.kept_bits } else { line }
    }
}

#[derive(Clone, Copy)]
struct Alias {
    start: u64,
    end: u64,
    /// The address in [`SHARED`] for `start`.
    shared: u64,
}

#[derive(Clone, Default)]
struct State {
    /// Only those that share memory.
    spaces: BTreeMap<SpaceId, Aliases>,
    slots: Vec<Option<Slot>>,
    /// The shared memory that was unmapped last, which `mremap` may map again.
    unmapped: Option<Alias>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// None if the memory is anonymous.
    file: Option<File>,
    /// The address in [`SHARED`] for offset 0.
    base: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct File {
    device: u64,
    inode: u64,
    /// The inode of a System V segment is its id, which a file on the same device may have too.
    is_system_v: bool,
}

impl File {
    fn of(mapping: &Mapping) -> Option<Self> {
        let &Mapping { device, inode, ref name, .. } = mapping;
        let is_system_v = name.starts_with(b"/SYSV");
        (device != 0 || inode != 0).then_some(Self { device, inode, is_system_v })
    }
}

impl Alias {
    fn part(self, bytes: &Range<u64>) -> Option<Self> {
        let start = self.start.max(bytes.start);
        let end = self.end.min(bytes.end);
        (start < end).then(|| Self { start, end, shared: self.shared + (start - self.start) })
    }

    fn shared_bytes(self) -> Range<u64> {
        self.shared..self.shared + (self.end - self.start)
    }
}

impl Aliases {
    /// The address in [`SHARED`] of a byte, if it is shared.
    #[inline]
    pub fn locate(&self, address: u64) -> Option<u64> {
        let alias = self.0.get(self.0.partition_point(|alias| alias.end <= address))?;
        Some(alias.shared + address.checked_sub(alias.start)?)
    }

    /// The addresses in [`SHARED`] of the shared ones among some bytes.
    pub fn locate_all(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().filter_map(move |alias| alias.part(&bytes)).map(Alias::shared_bytes)
    }
}

impl<'a> SharedMemory<'a> {
    /// At the start of a run.
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, state: Arc::default() }
    }

    /// What a space shares, if anything. A trace with one address space shares nothing.
    #[inline]
    pub fn aliases(&self, space: SpaceId) -> Option<&Aliases> {
        self.state.spaces.get(&space)
    }

    /// Whether any memory has been shared so far.
    pub fn has_been_used(&self) -> bool {
        !self.state.slots.is_empty()
    }

    /// The space and address that stand for a byte in all processes.
    #[inline]
    pub fn locate(&self, space: SpaceId, address: u64) -> (SpaceId, u64) {
        let shared = self.aliases(space).and_then(|aliases| aliases.locate(address));
        shared.map_or((space, address), |shared| (SHARED, shared))
    }

    /// Takes each step, in order. `forget` gets the bytes whose past no longer counts: first those of
    /// the step's own space, and then those of [`SHARED`] that nobody maps any more, or that were
    /// open to a gap.
    pub fn follow(&mut self, step: &Step, mut forget: impl FnMut(SpaceId, Range<u64>)) {
        match step {
            Step::Window(window) => self.open_window(window, &mut forget),
            // A stamp precedes each system call, so mappings change before any access.
            Step::Open(interval) => {
                for mark in interval.marks() {
                    self.follow_event(interval, &mark.event, &mut forget);
                }
            }
            Step::SpaceEnd(space) => self.unmap(*space, EVERYTHING, &mut forget),
            _ => {}
        }
    }

    /// The same for one of the events of an interval that opens.
    pub fn follow_event(
        &mut self,
        interval: &Interval,
        event: &Event,
        forget: &mut impl FnMut(SpaceId, Range<u64>),
    ) {
        let space = interval.batch.space;
        if let Some(bytes) = event.remapped().filter(|bytes| !bytes.is_empty()) {
            match event {
                Event::Map(mapping) if self.is_shared(mapping) => {
                    forget(space, bytes.clone());
                    let source = self.source_of_move(interval, mapping);
                    let state = Arc::make_mut(&mut self.state);
                    let replaced = state.take(space, &bytes);
                    state.map(space, mapping, source);
                    state.release(&replaced, forget);
                }
                _ => self.unmap(space, bytes, forget),
            }
        } else if let Event::Syscall(call) = event {
            self.follow_fork(interval.batch.thread, space, call);
        }
    }

    fn is_shared(&self, mapping: &Mapping) -> bool {
        mapping.shared && mapping.start < mapping.end && self.trace.space_count() > 1
    }

    fn unmap(
        &mut self,
        space: SpaceId,
        bytes: Range<u64>,
        forget: &mut impl FnMut(SpaceId, Range<u64>),
    ) {
        forget(space, bytes.clone());
        if self.aliases(space).is_some_and(|it| it.locate_all(bytes.clone()).next().is_some()) {
            let state = Arc::make_mut(&mut self.state);
            let removed = state.take(space, &bytes);
            state.unmapped = removed.first().copied();
            state.release(&removed, forget);
        }
    }

    fn open_window(&mut self, window: &Window, forget: &mut impl FnMut(SpaceId, Range<u64>)) {
        let space = window.space;
        let shared = window.mappings.iter().filter(|mapping| self.is_shared(mapping));
        let shared = Vec::from_iter(shared.map(|it| (it, self.inherited(space, it.start))));
        if shared.is_empty() {
            return self.unmap(space, EVERYTHING, forget);
        }
        forget(space, EVERYTHING);
        let state = Arc::make_mut(&mut self.state);
        let mut replaced = state.take(space, &EVERYTHING);
        for (mapping, source) in shared {
            replaced.extend(state.take(space, &(mapping.start..mapping.end)));
            state.map(space, mapping, source);
        }
        state.release(&replaced, forget);
        if let Some(aliases) = self.aliases(space).filter(|_| window.after_gap) {
            aliases.locate_all(EVERYTHING).for_each(|bytes| forget(SHARED, bytes));
        }
    }

    /// The child has the mappings from now on, whatever its parent does before it first runs.
    fn follow_fork(&mut self, thread: ThreadId, space: SpaceId, call: &Syscall) {
        let Some(aliases) = self.aliases(space).filter(|_| FORKS.contains(&call.number)) else {
            return;
        };
        let child = self.trace.threads().iter().find(|child| {
            child.start.memory == Inheritance::Copied
                && child.start.parent.is_some_and(|parent| parent.thread == thread)
                && call.result == Some(child.start.pid.into())
                && !child.segments.is_empty()
        });
        if let Some(child) = child {
            let aliases = aliases.clone();
            Arc::make_mut(&mut self.state).spaces.entry(child.start.space).or_insert(aliases);
        }
    }

    /// What an address stood for in a space, or else stands for in one of its family. That helps if a
    /// fork was not seen.
    fn inherited(&self, space: SpaceId, address: u64) -> Option<u64> {
        self.aliases(space).and_then(|own| own.locate(address)).or_else(|| {
            let ancestor = self.ancestor(space);
            self.state.spaces.iter().find_map(|(&other, aliases)| {
                aliases.locate(address).filter(|_| self.ancestor(other) == ancestor)
            })
        })
    }

    /// The space of which a space is a copy, or a copy of a copy.
    fn ancestor(&self, space: SpaceId) -> SpaceId {
        let threads = self.trace.threads();
        let copies = threads.iter().rev().filter(|it| it.start.memory == Inheritance::Copied);
        copies.fold(space, |space, copy| {
            let parent = copy.start.parent.filter(|_| copy.start.space == space);
            let parent = parent.and_then(|parent| threads.get(parent.thread.index()));
            parent.map_or(space, |parent| parent.start.space)
        })
    }

    /// The shared memory that a mapping starts with, if `mremap` made it from another.
    fn source_of_move(&self, interval: &Interval, mapping: &Mapping) -> Option<u64> {
        let call = interval.marks().iter().find_map(|mark| match &mark.event {
            Event::Syscall(call) if call.number == MREMAP => Some(call),
            _ => None,
        })?;
        let [old, _, new_size, ..] = call.arguments;
        let unmapped = self.state.unmapped.filter(|alias| alias.start == old);
        let mapped = self.aliases(interval.batch.space).and_then(|aliases| aliases.locate(old));
        let source = mapped.or(unmapped.map(|alias| alias.shared))?;
        let skipped = mapping.start.checked_sub(call.result?).filter(|&bytes| bytes < new_size);
        source.checked_add(skipped.unwrap_or(0))
    }
}

fn slot_of(shared: u64) -> usize {
    ((shared - FIRST_SLOT) / SLOT_SIZE) as usize
}

fn slot_start(slot: usize) -> u64 {
    FIRST_SLOT + slot as u64 * SLOT_SIZE
}

impl State {
    /// Removes some bytes from a space's aliases, and returns what they were.
    fn take(&mut self, space: SpaceId, bytes: &Range<u64>) -> Vec<Alias> {
        let Aliases(all) = self.spaces.remove(&space).unwrap_or_default();
        let sides = [0..bytes.start, bytes.end..u64::MAX];
        let kept = all.iter().flat_map(|alias| sides.iter().filter_map(|side| alias.part(side)));
        let kept = Vec::from_iter(kept);
        if !kept.is_empty() {
            self.spaces.insert(space, Aliases(kept));
        }
        all.iter().filter_map(|alias| alias.part(bytes)).collect()
    }

    /// Adds a mapping where the space has no alias. If it is anonymous, it goes on from `source`.
    /// One that does not fit in a slot stays private.
    fn map(&mut self, space: SpaceId, mapping: &Mapping, source: Option<u64>) {
        let &Mapping { start, end, .. } = mapping;
        let file = File::of(mapping);
        let offset = if file.is_some() { mapping.offset } else { 0 };
        if offset.saturating_add(end - start) > SLOT_SIZE - KEPT_BITS {
            return;
        }
        let continues = |&source: &u64| {
            let slot = self.slots.get(slot_of(source)).copied().flatten();
            slot.is_some_and(|slot| slot.file.is_none())
                && slot_of(source + (end - start)) == slot_of(source)
        };
        let known = match file {
            Some(_) => self.slots.iter().flatten().find(|it| it.file == file).map(|it| it.base),
            None => source.filter(continues),
        };
        let base = known.or_else(|| self.add_slot(file, start.wrapping_sub(offset)));
        let Some(base) = base else { return };
        let Aliases(all) = self.spaces.entry(space).or_default();
        let index = all.partition_point(|alias| alias.start < start);
        all.insert(index, Alias { start, end, shared: base + offset });
    }

    /// Returns the new slot's base, given where its offset 0 would be in the space that maps it.
    fn add_slot(&mut self, file: Option<File>, address: u64) -> Option<u64> {
        let index = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        if index == SLOTS {
            return None;
        }
        let base = slot_start(index) + (address & KEPT_BITS);
        self.slots.resize(self.slots.len().max(index + 1), None);
        self.slots[index] = Some(Slot { file, base });
        Some(base)
    }

    /// Forgets the parts of former aliases that no space maps, and frees the slots that are unused.
    fn release(&mut self, former: &[Alias], forget: &mut impl FnMut(SpaceId, Range<u64>)) {
        for alias in former {
            let slot = slot_of(alias.shared);
            let all = self.spaces.values().flat_map(|aliases| &aliases.0);
            let mapped = all.filter(|other| slot_of(other.shared) == slot);
            let mut mapped = Vec::from_iter(mapped.map(|other| other.shared_bytes()));
            if mapped.is_empty() {
                self.slots[slot] = None;
                forget(SHARED, slot_start(slot)..slot_start(slot + 1));
                continue;
            }
            mapped.sort_by_key(|bytes| bytes.start);
            let Range { mut start, end } = alias.shared_bytes();
            for bytes in mapped.into_iter().chain(std::iter::once(end..end)) {
                let unmapped = start..bytes.start.min(end);
                if !unmapped.is_empty() {
                    forget(SHARED, unmapped);
                }
                start = start.max(bytes.end);
            }
        }
    }
}
