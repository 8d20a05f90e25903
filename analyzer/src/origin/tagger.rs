//! Moves the tags of all threads and address spaces through the engine's steps.
//!
//! An interval runs whole when it closes. Atomics and system calls have stamps, so a store that is
//! handed over through either comes before the loads that find it.

use std::{collections::BTreeMap, sync::Arc};

use rewake_formats::trace::{Inheritance, SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{
    heritage::{File, Heritage, Place},
    memory::{Found, Memory},
    plan::Plans,
    poll::Poll,
    run::{Calls, Run},
    tags::Tag,
    thread::Thread,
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

/// A thread's last batch, and how much of each column is done. The scout moves on only in blocks.
#[derive(Clone)]
struct Cursor {
    batch: Arc<Batch>,
    block: usize,
    access: usize,
    word: usize,
    /// How many accesses are in intervals that have closed. Only those have their objects.
    closed: usize,
}

pub struct Tagger<'a> {
    plans: &'a Plans<'a>,
    threads: FxHashMap<ThreadId, Thread>,
    cursors: FxHashMap<ThreadId, Cursor>,
    memories: FxHashMap<SpaceId, Memory<'a>>,
    unborn: BTreeMap<Birth, ThreadId>,
    pub outside: Scouted<'a>,
    heritage: Heritage,
    calls: Calls,
    /// None for the scout, whose batches lack their accesses. It follows only what a tagging must know
    /// at its start: the mappings, and where each thread is.
    poll: Option<Poll<'a>>,
}

impl<'a> Tagger<'a> {
    /// The scout's, at the start of a run of these threads.
    pub fn new(plans: &'a Plans<'a>, outside: Scouted<'a>, threads: &[ThreadId]) -> Self {
        let birth = |&thread: &ThreadId| Some((Birth::of(plans.trace, thread)?, thread));
        Self {
            plans,
            threads: FxHashMap::default(),
            cursors: FxHashMap::default(),
            memories: FxHashMap::default(),
            unborn: threads.iter().filter_map(birth).collect(),
            outside,
            heritage: Heritage::default(),
            calls: Calls::default(),
            poll: None,
        }
    }

    /// One that goes on from the scout's at a cut, with all bytes inherited.
    pub fn heir(&self, poll: Option<Poll<'a>>) -> Self {
        let mut heritage = Heritage::default();
        let threads = self.threads.iter().map(|(&id, thread)| (id, thread.heir(id, &mut heritage)));
        let threads = threads.collect();
        let mut cursors = self.cursors.clone();
        // At a cut, only a batch that has ended its segment can be skimmed.
        for (_, cursor) in cursors.extract_if(|_, cursor| cursor.batch.is_skimmed) {
            debug_assert_eq!(cursor.block, cursor.batch.blocks.len());
        }
        for cursor in cursors.values_mut().filter(|_| poll.is_some()) {
            let done = &cursor.batch.blocks[..cursor.block];
            let block_end = cursor.batch.block_ends[..cursor.block].last();
            cursor.word = done.iter().map(|&block| self.plans.of(block).words).sum();
            cursor.access = cursor.closed.max(block_end.map_or(0, |&end| end as usize));
        }
        Self {
            plans: self.plans,
            threads,
            cursors,
            memories: self.memories.iter().map(|(&id, memory)| (id, memory.heir(id))).collect(),
            unborn: self.unborn.clone(),
            outside: self.outside.clone(),
            heritage,
            calls: Calls::default(),
            poll,
        }
    }

    /// About how many bytes it takes before it has tagged anything.
    pub fn size(&self) -> u64 {
        (self.threads.len() * 2 * size_of::<File>()) as u64
    }

    /// The last batch of each thread, of which some may be left to do.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.cursors.values().map(|cursor| &*cursor.batch)
    }

    /// Counts the votes from now on in another poll, and returns those so far.
    pub fn next_poll(&mut self, next: Poll<'a>) -> Votes {
        let mut votes = Votes::default();
        for (lane, count) in self.poll.replace(next).into_iter().flat_map(Poll::into_lanes) {
            votes.cast(lane, count, &self.heritage);
        }
        votes
    }

    /// Follows ballots from now back to their makers, or to the start of the tagging.
    pub fn follow(&mut self, ballots: &Ballots, votes: &mut Votes) {
        let Self { plans, threads, memories, heritage, .. } = self;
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
            votes.cast(ballot.lane(tag, holder, plans.tags), weight, heritage);
        }
    }

    pub fn feed(&mut self, steps: &Steps) {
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
                Step::Open(_) | Step::Runs(_) | Step::Cut(_) => {}
            }
        }
    }

    fn join(&mut self, batch: &Arc<Batch>) {
        self.finish_batch(batch.thread);
        if let Some(birth) = Birth::of(self.plans.trace, batch.thread) {
            self.bear(birth);
        }
        self.threads.entry(batch.thread).or_insert_with(|| Thread::new(Tag::BEFORE_WINDOW));
        let cursor = Cursor { batch: batch.clone(), block: 0, access: 0, word: 0, closed: 0 };
        self.cursors.insert(batch.thread, cursor);
    }

    /// The order leaves out intervals without accesses or events, but their blocks move registers.
    fn finish_batch(&mut self, thread: ThreadId) {
        if let Some(mut cursor) = self.cursors.remove(&thread) {
            let (blocks, accesses) = (cursor.batch.blocks.len(), cursor.batch.accesses.len());
            self.run(&mut cursor, blocks, accesses);
        }
    }

    fn open_window(&mut self, window: &Window, first: ThreadId) {
        let Plans { trace, tags, .. } = *self.plans;
        let has_parents_copy = self.memories.contains_key(&window.space) && !window.after_gap;
        if has_parents_copy {
            return;
        }
        let is_copy = trace.threads()[first.index()].start.memory == Inheritance::Copied;
        let after_gap = window.after_gap || is_copy;
        self.memories.insert(window.space, Memory::new(trace, tags, &window.mappings, after_gap));
        if !after_gap {
            self.threads.insert(first, Thread::new(Tag::UNKNOWN));
        }
    }

    /// Hands a child its parent's tags: when the parent's call returns, or earlier if the child starts.
    fn bear(&mut self, birth: Birth) {
        let trace = self.plans.trace;
        let Some(id) = self.unborn.remove(&birth) else { return };
        let Some(parent) = self.threads.get(&birth.parent).cloned() else { return };
        let child = &trace.threads()[id.index()];
        let parent_space = trace.threads()[birth.parent.index()].start.space;
        if child.start.space != parent_space {
            let mut gaps = trace.gaps().iter().filter(|gap| gap.process == child.start.process);
            if gaps.any(|gap| gap.start_time < child.segments[0].start_time) {
                return;
            }
            let copy = self.memories.get_mut(&parent_space).map(Memory::copy);
            self.memories.extend(copy.map(|copy| (child.start.space, copy)));
        }
        self.threads.insert(id, parent);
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
        let touches = touches.iter().filter(|it| it.space == batch.space && it.effect.writes());
        let mut touches = touches.peekable();
        let tags = self.plans.tags;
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
                self.change(batch, |thread, memory, _| thread.touch(touch, memory, tags));
            }
            self.run(&mut cursor, blocks, accesses);
            self.change(batch, |thread, memory, heritage| {
                mark.iter().for_each(|mark| thread.event(&mark.event, memory, heritage));
                while let Some(touch) = touches.next_if(|touch| touch.mark <= index) {
                    thread.touch(touch, memory, tags);
                }
            });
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
        let Self { plans, threads, memories, heritage, calls, poll, .. } = self;
        let batch = &*cursor.batch;
        let due = &batch.blocks[std::mem::replace(&mut cursor.block, blocks)..blocks];
        let Some(thread) = threads.get_mut(&batch.thread) else { return };
        let Some((poll, memory)) = poll.as_mut().zip(memories.get_mut(&batch.space)) else {
            return thread.skim(due, plans);
        };
        let left = &batch.accesses[cursor.access..];
        let placed = cursor.closed;
        let mut run = Run { plans, batch, accesses: left, placed, memory, heritage, calls, poll };
        cursor.word += thread.run(due, &batch.operands[cursor.word..], &mut run);
        thread.run_unretired(batch.accesses.len() - accesses, &mut run);
        cursor.access = batch.accesses.len() - run.accesses.len();
    }
}
