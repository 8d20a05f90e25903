//! Follows each live block from its birth to its death.
//!
//! Intervals are applied in the order in which they end. A block that one thread hands to another
//! through an atomic or a system call is then born before that one uses it, and dies after.

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::{
    syscalls::Effect,
    trace::{AccessKind, SpaceId, ThreadId},
};
use rustc_hash::FxHashMap;

use super::{
    contents::Contents,
    elements::{self, Element},
    frequent::Candidates,
    usage::{Reach, Usage, Usages, rank},
};
use crate::{
    engine::Observer,
    events::{Access, Batch, Event, Interval, Life, ObjectKey, ObjectKind, Step, Steps},
    maps::{DenseMap, mix},
    outside::Follower,
    subject::Subject,
};

/// A step this long leaves its cache line. It is scattered unless it lands as near as that to one of
/// the thread's latest accesses.
const FAR: u64 = 64;
const LATEST: usize = 16;

/// A buffer's size up to this one can be a guess, as for a path. The buffer then ends with its block.
const GUESS: u64 = rewake_formats::syscalls::LONGEST_PATH;
const WRITABLE: u8 = 2;

pub struct Watcher<'a> {
    elements: &'a [Option<Element>],
    /// Whether the trace holds the ends of its processes.
    is_complete: bool,
    spaces: FxHashMap<SpaceId, Space>,
    threads: FxHashMap<ThreadId, Thread>,
    usages: DenseMap<Option<Box<Usage>>>,
    follower: Follower<'a>,
}

#[derive(Default)]
struct Space {
    contents: Contents,
    /// The slot of each live block.
    by_start: BTreeMap<u64, usize>,
    slots: Vec<Option<Box<Live>>>,
    free_slots: Vec<usize>,
    births: u64,
    /// The blocks with numbers up to this one have lived into a gap.
    births_before_gap: u64,
    /// Those up to this one have lived through a call that may have touched anything.
    births_before_unknown: u64,
}

struct Live {
    life: Life,
    /// Counts the space's births from 1.
    number: u64,
    values: Candidates,
    strides: Candidates,
    /// The smallest ranges that cover all that the kernel or `realloc` used, and what the kernel wrote.
    /// Another process counts as the kernel.
    used: Range<u64>,
    overwritten: Range<u64>,
}

#[derive(Default)]
struct Thread {
    /// By site: the slot and number of the block that it last accessed, and the address.
    last: DenseMap<(usize, u64, u64)>,
    latest: [u64; LATEST],
    accesses: usize,
}

impl<'a> Watcher<'a> {
    pub fn new(subject: &Subject<'a>, elements: &'a [Option<Element>]) -> Self {
        let (spaces, threads, usages) = Default::default();
        let follower = Follower::new(subject.trace, subject.program, subject.has_values);
        Self { elements, is_complete: subject.trace.complete(), spaces, threads, usages, follower }
    }

    fn apply(&mut self, interval: &Interval) {
        let (batch, usages) = (&*interval.batch, &mut self.usages);
        let touches = self.follower.interval(interval).into_iter();
        let (own, remote): (Vec<_>, Vec<_>) = touches.partition(|touch| touch.space == batch.space);
        for touch in remote {
            self.spaces.entry(touch.space).and_modify(|space| space.touch(&touch.effect));
        }
        let mut touches = own.iter().peekable();
        let space = self.spaces.entry(batch.space).or_default();
        let thread = self.threads.entry(batch.thread).or_default();
        let (mut lives, mut marks) = (&interval.lives[..], interval.marks());
        for index in interval.accesses.start..=interval.accesses.end {
            while let [life, later @ ..] = lives
                && life.access as usize <= index
            {
                space.live(life, usages);
                lives = later;
            }
            while let [mark, later @ ..] = marks
                && mark.access as usize <= index
            {
                space.event(&mark.event);
                marks = later;
            }
            while let Some(touch) = touches.next_if(|touch| touch.access <= index) {
                space.touch(&touch.effect);
            }
            if index < interval.accesses.end {
                let access = &batch.accesses[index];
                space.access(thread, batch, access, self.elements[access.site.index()], usages);
            }
        }
    }

    fn end_space(&mut self, id: SpaceId) {
        self.follower.end_space(id);
        let Some(mut space) = self.spaces.remove(&id) else { return };
        if !self.is_complete {
            space.event(&Event::Gap);
        }
        (0..space.slots.len()).for_each(|slot| space.end(slot, &mut self.usages));
    }
}

impl Observer<Usages> for Watcher<'_> {
    fn feed(&mut self, slice: &Steps) {
        for step in &slice.steps {
            match step {
                Step::Close(interval) => self.apply(interval),
                Step::Window(window) => self.follower.open_window(window),
                Step::ThreadEnd(thread) => {
                    self.follower.end_thread(*thread);
                    self.threads.remove(thread);
                }
                Step::SpaceEnd(space) => self.end_space(*space),
                _ => {}
            }
        }
    }

    fn finish(mut self: Box<Self>) -> Usages {
        Vec::from_iter(self.spaces.keys().copied()).into_iter().for_each(|id| self.end_space(id));
        let keys = Vec::from_iter(self.usages.iter().map(|(key, _)| key));
        let take = |key| Some((ObjectKey(key), *self.usages.entry(key).take()?));
        Usages(keys.into_iter().filter_map(take).collect())
    }
}

impl Live {
    fn range(&self) -> Range<u64> {
        self.life.start..self.life.start + self.life.size
    }

    /// Notes that something outside may have used the part of a range that lies in the block.
    fn note_outside(&mut self, range: &Range<u64>, writes: bool) {
        let range = range.start.max(self.life.start)..range.end.min(self.range().end);
        let widen = |all: &mut Range<u64>| match all.start == all.end {
            true => *all = range.clone(),
            false => *all = all.start.min(range.start)..all.end.max(range.end),
        };
        widen(&mut self.used);
        if writes {
            widen(&mut self.overwritten);
        }
    }
}

impl Space {
    fn live(&mut self, life: &Life, usages: &mut DenseMap<Option<Box<Usage>>>) {
        let range = life.start..life.start + life.size;
        if !life.born {
            let is_it = |live: &Live| (live.life.object, live.range()) == (life.object, range);
            let slot = self.by_start.get(&life.start).copied();
            if let Some(slot) = slot.filter(|&slot| self.slots[slot].as_deref().is_some_and(is_it))
            {
                self.slots[slot].iter_mut().for_each(|live| live.life.has_past |= life.has_past);
                self.end(slot, usages);
            }
            return;
        }
        self.overlapping(&range).into_iter().for_each(|slot| self.end(slot, usages));
        self.contents.take(range, |_| {});
        self.births += 1;
        let (values, strides, overwritten) = Default::default();
        let (number, used) = (self.births, life.start..life.start + life.copied);
        let live = Live { life: *life, number, values, strides, used, overwritten };
        let slot = self.free_slots.pop().unwrap_or(self.slots.len());
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        self.slots[slot] = Some(Box::new(live));
        self.by_start.insert(life.start, slot);
    }

    fn overlapping(&self, range: &Range<u64>) -> Vec<usize> {
        let below = self.by_start.range(..range.end).rev().map(|(_, &slot)| slot);
        let reaches = |live: &Live| live.range().end > range.start;
        below.take_while(|&slot| self.slots[slot].as_deref().is_some_and(reaches)).collect()
    }

    /// Adds what is known of a block to its object.
    fn end(&mut self, slot: usize, usages: &mut DenseMap<Option<Box<Usage>>>) {
        let Some(mut live) = self.slots[slot].take() else { return };
        if live.number <= self.births_before_unknown {
            live.note_outside(&live.range(), true);
        }
        let Life { start, size, object, kind, has_past, .. } = live.life;
        self.by_start.remove(&start);
        self.free_slots.push(slot);
        let (mut touched, mut zero, mut hash) = (0, 0, 0u64);
        self.contents.take(live.range(), |byte| {
            touched += u64::from(!live.used.contains(&byte.address));
            zero += u64::from(byte.was_always_zero && !live.overwritten.contains(&byte.address));
            hash = hash.wrapping_add(mix(byte.address - start, byte.value.into()));
        });
        let usage = usages.entry(object.0).get_or_insert_default();
        let is_complete = !has_past && live.number > self.births_before_gap;
        let untouched = size - touched - (live.used.end - live.used.start);
        usage.merge(Usage {
            blocks: 1,
            bytes: size,
            largest_block: size,
            incomplete: u64::from(!is_complete),
            untouched,
            zero,
            written_outside: live.overwritten.end - live.overwritten.start,
            ..Usage::default()
        });
        usage.frequent_values.add(live.values.counts().map(|(bits, count)| (rank(bits), count)));
        let stride =
            |(step, count): (u64, _)| (((step as i64).unsigned_abs(), step >> 63 != 0), count);
        usage.strides.add(live.strides.counts().map(stride));
        let is_known = is_complete && hash != 0 && live.overwritten.is_empty();
        usage.contents.add((is_known && kind == ObjectKind::Heap).then_some(((hash, size), 1)));
    }

    fn event(&mut self, event: &Event) {
        match *event {
            Event::Gap => self.births_before_gap = self.births,
            // Another process may have it too.
            Event::Map(ref mapping) if mapping.shared && mapping.protection & WRITABLE != 0 => {
                self.touch(&Effect::Changes(mapping.start..mapping.end));
            }
            _ => {}
        }
    }

    fn touch(&mut self, effect: &Effect) {
        let slots = match effect {
            // A copy of the address space has blocks of its own.
            Effect::ReadsAll => return,
            Effect::Unknown => return self.births_before_unknown = self.births,
            _ if effect.range().is_empty() => return,
            Effect::Overwrites(range) => self.overlapping(range),
            Effect::Writes(range) | Effect::Changes(range) if range.end - range.start > GUESS => {
                self.overlapping(range)
            }
            _ => Vec::from_iter(self.find(effect.range().start)),
        };
        for slot in slots {
            if let Some(live) = &mut self.slots[slot] {
                live.note_outside(&effect.range(), effect.writes());
            }
        }
    }

    #[inline]
    fn holds(&self, slot: usize, address: u64) -> bool {
        matches!(self.slots.get(slot), Some(Some(live)) if live.range().contains(&address))
    }

    fn find(&self, address: u64) -> Option<usize> {
        Some(*self.by_start.range(..=address).next_back()?.1).filter(|&s| self.holds(s, address))
    }

    #[inline]
    fn access(
        &mut self,
        thread: &mut Thread,
        batch: &Batch,
        access: &Access,
        element: Option<Element>,
        usages: &mut DenseMap<Option<Box<Usage>>>,
    ) {
        let &Access { address, site, kind, .. } = access;
        let last = thread.last.entry(site.0);
        let slot = if self.holds(last.0, address) { Some(last.0) } else { self.find(address) };
        let Some((slot, Some(live))) = slot.map(|slot| (slot, &mut self.slots[slot])) else {
            return;
        };
        let (_, last_block, last_address) = std::mem::replace(last, (slot, live.number, address));
        let usage = usages.entry(live.life.object.0).get_or_insert_default();
        usage.accesses += 1;
        usage.loads += u64::from(kind.reads());
        usage.loaded += u64::from(kind.reads()) * u64::from(access.size);
        usage.stores += u64::from(kind.writes());

        let (offset, is_stack) = (address - live.life.start, live.life.kind == ObjectKind::Stack);
        let buffers = &mut [[0; 8]; 2];
        let [old, new] = buffers;
        let old = (kind == AccessKind::Modify).then(|| batch.old_bytes(access, old));
        for bytes in old.into_iter().chain([batch.new_bytes(access, new)]) {
            self.contents.see(address, bytes);
            if is_stack {
                continue;
            }
            let inside = &bytes[..bytes.len().min((live.life.size - offset) as usize)];
            usage.ranges.see(element, offset, inside);
            for value in element.iter().flat_map(|element| inside.chunks_exact(element.size())) {
                usage.values += 1;
                live.values.see(elements::bits(value));
            }
        }
        if is_stack {
            return;
        }
        usage.reach(
            site,
            Reach { accesses: 1, lowest: offset, period: 0, size: access.size.into() },
        );
        if last_block == live.number && last_address != address {
            live.strides.see(address.wrapping_sub(last_address));
            let is_far = |other: u64| address.abs_diff(other) >= FAR;
            usage.scattered +=
                u64::from(is_far(last_address) && thread.latest.into_iter().all(is_far));
        }
        thread.latest[thread.accesses % LATEST] = address;
        thread.accesses += 1;
    }
}
