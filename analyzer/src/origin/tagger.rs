//! Moves the tags of all threads and address spaces through the engine's steps.
//!
//! An interval runs whole when it closes. Atomics and system calls have stamps, so a store that is
//! handed over through either comes before the loads that find it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use rewake_formats::trace::{Inheritance, SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    flow::{RAX, register_bits},
    heritage::{File, Heritage, Place},
    memory::{Found, Memory},
    plan::Plans,
    poll::Poll,
    registers::Registers,
    run::{Calls, Run},
    tags::{Tag, Tags},
    thread::{self, Thread},
    votes::{Ballot, Ballots, Votes},
};
use crate::{
    events::{Batch, Event, Interval, Step, Steps, Window},
    outside::Scouted,
};

/// The system call that a thread starts from: the parent, and its position after the call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Birth {
    parent: ThreadId,
    position: u64,
}

impl Birth {
    fn of(trace: &Trace, thread: ThreadId) -> Option<Self> {
        let start = &trace.threads()[thread.index()].start;
        let parent = start.parent.filter(|_| start.memory != Inheritance::New)?;
        Some(Self { parent: parent.thread, position: parent.position.wrapping_add(1) })
    }
}

/// A thread's last batch, and how much of each column is done. Without tags, only the blocks are counted.
#[derive(Clone)]
struct Cursor {
    batch: Arc<Batch>,
    block: usize,
    access: usize,
    word: usize,
    /// How many accesses are in intervals that have closed. Only those have their objects.
    closed: usize,
}

/// How much a tagger does.
#[derive(Clone)]
pub enum Mode<'a> {
    /// It follows only what a tagging must know at its start: the mappings, and where each thread is.
    /// That needs no accesses.
    Skim,
    /// It also tells which registers the blocks change.
    Glance(Arc<Plans<'a>>),
    Tag(Arc<Plans<'a>>),
}

/// What may have got other tags, apart from the bytes that instructions have stored.
pub enum Change {
    Memory(SpaceId, Range<u64>),
    /// With their [`register_bits`].
    Registers(ThreadId, u64),
}

pub struct Tagger<'a> {
    tags: Arc<Tags<'a>>,
    mode: Mode<'a>,
    threads: FxHashMap<ThreadId, Thread>,
    cursors: FxHashMap<ThreadId, Cursor>,
    memories: FxHashMap<SpaceId, Memory<'a>>,
    unborn: BTreeMap<Birth, ThreadId>,
    outside: Scouted<'a>,
    heritage: Heritage,
    calls: Calls,
    poll: Poll,
    /// Those of the last steps.
    changes: Vec<Change>,
}

impl<'a> Tagger<'a> {
    /// One that skims, at the start of the run.
    pub fn new(tags: Arc<Tags<'a>>, outside: Scouted<'a>) -> Self {
        let threads = (0..).map(ThreadId).zip(tags.trace.threads());
        let recorded = threads.filter(|(_, thread)| !thread.segments.is_empty());
        let births = recorded.filter_map(|(id, _)| Some((Birth::of(tags.trace, id)?, id)));
        Self {
            unborn: births.collect(),
            tags,
            mode: Mode::Skim,
            threads: FxHashMap::default(),
            cursors: FxHashMap::default(),
            memories: FxHashMap::default(),
            outside,
            heritage: Heritage::default(),
            calls: Calls::default(),
            poll: Poll::default(),
            changes: Vec::new(),
        }
    }

    /// Another that goes on from here, as after a [`restart`](Self::restart).
    pub fn heir(&self, mode: Mode<'a>) -> Self {
        let mut heir = Self {
            tags: self.tags.clone(),
            mode: Mode::Skim,
            threads: self.threads.clone(),
            cursors: self.cursors.clone(),
            memories: self.memories.clone(),
            unborn: self.unborn.clone(),
            outside: self.outside.clone(),
            heritage: Heritage::default(),
            calls: Calls::default(),
            poll: Poll::default(),
            changes: Vec::new(),
        };
        heir.restart(mode);
        heir
    }

    /// Goes on with all bytes inherited. It must be at a cut, or have had all columns since one.
    pub fn restart(&mut self, mode: Mode<'a>) {
        self.heritage = Heritage::default();
        for (&id, thread) in &mut self.threads {
            thread.registers = Registers::inherited(id, &mut self.heritage);
        }
        self.memories.iter_mut().for_each(|(&space, memory)| memory.inherit(space));
        // At a cut, only a batch that has ended its segment can be skimmed.
        for (_, cursor) in self.cursors.extract_if(|_, cursor| cursor.batch.is_skimmed) {
            debug_assert_eq!(cursor.block, cursor.batch.blocks.len());
        }
        if let Mode::Tag(plans) = &mode {
            for cursor in self.cursors.values_mut() {
                let done = &cursor.batch.blocks[..cursor.block];
                let block_end = cursor.batch.block_ends[..cursor.block].last();
                cursor.word = done.iter().map(|&block| plans.of(block).words).sum();
                cursor.access = cursor.closed.max(block_end.map_or(0, |&end| end as usize));
            }
        }
        self.mode = mode;
    }

    /// About how many bytes it takes before it has tagged anything.
    pub fn size(&self) -> u64 {
        (self.threads.len() * 2 * size_of::<File>()) as u64
    }

    /// Those of the last steps. Only in [`Mode::Glance`] do they have what blocks did to registers.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Counts the votes from now on.
    pub fn open_poll(&mut self, poll: Poll) {
        self.poll = poll;
    }

    pub fn close_poll(&mut self) -> Votes {
        let mut votes = Votes::default();
        for (lane, count) in std::mem::take(&mut self.poll).into_lanes() {
            votes.cast(lane, count, &self.heritage);
        }
        votes
    }

    /// Follows ballots from now back to their makers, or to the start of the tagging.
    pub fn follow(&mut self, ballots: &Ballots, votes: &mut Votes) {
        let Self { tags, threads, memories, heritage, .. } = self;
        for (&ballot, &weight) in ballots {
            let mut holder = ballot.holder;
            let tag = match ballot.place {
                Place::Register { thread, bank, at } => {
                    let registers = threads.get(&thread).map(|t| &t.registers);
                    holder = ballot.holder_among(registers, at.into());
                    registers.map_or(Tag::UNKNOWN, |it| it.tag(bank, at.into(), heritage))
                }
                Place::Memory { space, address, found } => {
                    let memory = memories.get_mut(&space);
                    match memory.map(|memory| memory.find(space, address, found, heritage)) {
                        Some(Found::Untouched(found)) => {
                            let place = Place::Memory { space, address, found };
                            votes.keep_open(Ballot { place, ..ballot }, weight);
                            continue;
                        }
                        Some(Found::Tag(tag)) => tag,
                        None => Tag::UNKNOWN,
                    }
                }
            };
            votes.cast(ballot.lane(tag, holder, tags), weight, heritage);
        }
    }

    pub fn feed(&mut self, steps: &Steps) {
        self.changes.clear();
        if let Some(batch) = &steps.joined {
            self.join(batch);
        }
        for step in &steps.steps {
            self.outside.step(step);
            match step {
                Step::Window(window) => {
                    let first = steps.joined.as_ref().expect("a batch opens the window");
                    self.open_window(window, first.thread);
                }
                Step::Close(interval) => self.close(interval),
                Step::ThreadEnd(thread) => {
                    self.finish_batch(*thread);
                    self.threads.remove(thread);
                }
                Step::SpaceEnd(space) => drop(self.memories.remove(space)),
                // The tags of system calls and mappings would pile up.
                Step::Cut(_) if !matches!(self.mode, Mode::Tag(_)) => {
                    self.restart(self.mode.clone())
                }
                Step::Open(_) | Step::Runs(_) | Step::Cut(_) => {}
            }
        }
    }

    fn join(&mut self, batch: &Arc<Batch>) {
        self.finish_batch(batch.thread);
        if let Some(birth) = Birth::of(self.tags.trace, batch.thread) {
            self.bear(birth);
        }
        if !self.threads.contains_key(&batch.thread) {
            self.add_thread(batch.thread, Thread::new(Tag::BEFORE_WINDOW));
        }
        let cursor = Cursor { batch: batch.clone(), block: 0, access: 0, word: 0, closed: 0 };
        self.cursors.insert(batch.thread, cursor);
    }

    /// The order leaves out intervals without accesses or events, but their blocks move registers.
    fn finish_batch(&mut self, thread: ThreadId) {
        if let Some(mut cursor) = self.cursors.remove(&thread) {
            let blocks = cursor.batch.blocks.len();
            let accesses = cursor.batch.accesses.len();
            self.run(&mut cursor, blocks, accesses);
        }
    }

    fn open_window(&mut self, window: &Window, first: ThreadId) {
        let has_parents_copy = self.memories.contains_key(&window.space) && !window.after_gap;
        if has_parents_copy {
            return;
        }
        let is_copy = self.tags.trace.threads()[first.index()].start.memory == Inheritance::Copied;
        let after_gap = window.after_gap || is_copy;
        self.add_memory(window.space, Memory::new(self.tags.clone(), &window.mappings, after_gap));
        if !after_gap {
            self.add_thread(first, Thread::new(Tag::UNKNOWN));
        }
    }

    fn add_thread(&mut self, id: ThreadId, thread: Thread) {
        self.threads.insert(id, thread);
        self.changes.push(Change::Registers(id, u64::MAX));
    }

    fn add_memory(&mut self, space: SpaceId, memory: Memory<'a>) {
        self.memories.insert(space, memory);
        self.changes.push(Change::Memory(space, 0..u64::MAX));
    }

    /// Hands a child its parent's tags: when the parent's call returns, or earlier if the child starts.
    fn bear(&mut self, birth: Birth) {
        let trace = self.tags.trace;
        let Some(id) = self.unborn.remove(&birth) else { return };
        let Some(mut parent) = self.threads.get(&birth.parent).cloned() else { return };
        let child = &trace.threads()[id.index()];
        let parent_start = &trace.threads()[birth.parent.index()].start;
        if child.start.process == parent_start.process {
            parent.visits.start_thread();
        }
        if child.start.space != parent_start.space {
            let mut gaps = trace.gaps().iter().filter(|gap| gap.process == child.start.process);
            if gaps.any(|gap| gap.start_time < child.segments[0].start_time) {
                return;
            }
            if let Some(copy) = self.memories.get(&parent_start.space).map(Memory::copy) {
                self.add_memory(child.start.space, copy);
            }
        }
        self.add_thread(id, parent);
    }

    /// Starts the child, if any, of the system call that comes after some of a batch's blocks.
    fn bear_after(&mut self, batch: &Batch, blocks: usize) {
        let at = |offset| Birth { parent: batch.thread, position: batch.position + offset };
        if self.unborn.range(at(0)..=at(batch.instructions)).next().is_some() {
            self.bear(at(batch.blocks[..blocks].iter().map(|block| u64::from(block.length)).sum()));
        }
    }

    fn close(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        let Some(mut cursor) = self.cursors.remove(&batch.thread) else { return };
        cursor.closed = interval.accesses.end;
        let touches = self.outside.touches(batch.thread);
        let touches =
            touches.iter().filter(|it| it.space == batch.space && thread::changes_tags(it));
        let written = touches.clone().map(|it| Change::Memory(it.space, it.effect.range()));
        self.changes.extend(written);
        let mut touches = touches.peekable();
        // The last of these is the closing stamp, or the end of the batch.
        for index in interval.marks.start..=interval.marks.end {
            let mark = batch.marks.get(index);
            let blocks = mark.map_or(batch.blocks.len(), |mark| mark.block as usize);
            let accesses = mark.map_or(batch.accesses.len(), |mark| mark.access as usize);
            while let Some(touch) = touches.next_if(|it| it.mark <= index && it.access < accesses) {
                let block = batch.block_ends.partition_point(|&end| (end as usize) < touch.access);
                if (cursor.block..blocks).contains(&block) {
                    let end = accesses.min(batch.block_ends[block] as usize);
                    self.run(&mut cursor, block + 1, end);
                }
                self.change(batch, |thread, memory, _| thread.touch(touch, memory));
            }
            self.run(&mut cursor, blocks, accesses);
            self.change(batch, |thread, memory, heritage| {
                mark.iter().for_each(|mark| thread.event(&mark.event, memory, heritage));
                while let Some(touch) = touches.next_if(|touch| touch.mark <= index) {
                    thread.touch(touch, memory);
                }
            });
            self.changes.extend(mark.and_then(|mark| change_by(&mark.event, batch)));
            if mark.is_some_and(|mark| matches!(mark.event, Event::Syscall(_))) {
                self.bear_after(batch, blocks);
            }
        }
        self.cursors.insert(batch.thread, cursor);
    }

    fn change(&mut self, batch: &Batch, how: impl FnOnce(&mut Thread, &mut Memory, &mut Heritage)) {
        let thread = self.threads.get_mut(&batch.thread);
        if let Some((thread, memory)) = thread.zip(self.memories.get_mut(&batch.space)) {
            how(thread, memory, &mut self.heritage);
        }
    }

    /// Goes on until so many of a batch's blocks and accesses are done. A block runs whole.
    fn run(&mut self, cursor: &mut Cursor, blocks: usize, accesses: usize) {
        let Self { tags, mode, threads, memories, heritage, calls, poll, changes, .. } = self;
        let batch = &*cursor.batch;
        let due = std::mem::replace(&mut cursor.block, blocks)..blocks;
        let Some(thread) = threads.get_mut(&batch.thread) else { return };
        if let Mode::Glance(plans) = mode {
            let add = |all, &block| all | plans.of(block).written;
            let written = batch.blocks[due.clone()].iter().fold(0, add);
            changes.push(Change::Registers(batch.thread, written));
        }
        let (Mode::Tag(plans), Some(memory)) = (&*mode, memories.get_mut(&batch.space)) else {
            return thread.skim(batch, due, tags);
        };
        let left = &batch.accesses[cursor.access..];
        let placed = cursor.closed;
        let mut run = Run { plans, batch, accesses: left, placed, memory, heritage, calls, poll };
        cursor.word += thread.run(due, &batch.operands[cursor.word..], &mut run);
        thread.run_unretired(batch.accesses.len() - accesses, &mut run);
        cursor.access = batch.accesses.len() - run.accesses.len();
    }
}

/// What [`Thread::event`] changes.
fn change_by(event: &Event, batch: &Batch) -> Option<Change> {
    match event {
        Event::Syscall(_) => Some(Change::Registers(batch.thread, register_bits(RAX..RAX + 1))),
        Event::SignalEntry { .. } | Event::SignalReturn { .. } | Event::Gap => {
            Some(Change::Registers(batch.thread, u64::MAX))
        }
        _ => event.remapped().map(|range| Change::Memory(batch.space, range)),
    }
}
