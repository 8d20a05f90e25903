//! Replays the processes that the queries are about, until the poll closes.
//!
//! Intervals run whole, in the order in which they end. Atomics and system calls have stamps, so a
//! store that is handed over through either comes before the loads that find it.

use std::{cmp::Reverse, collections::BinaryHeap};

use rewake_formats::trace::{Inheritance, Segment, SpaceId, ThreadId, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Query,
    holders::Holders,
    memory::Memory,
    thread::{Cursor, Shared, Thread},
};
use crate::{
    contexts::{Contexts, Stacks},
    events::{Batch, Batches, Event, Source, SourceError, Wants, Window},
    outside::Follower,
    subject::Subject,
};

/// A segment that is being replayed.
struct Stream<'a> {
    /// None once it has given its last batch.
    reader: Option<Box<dyn Batches<'a> + 'a>>,
    batch: Batch,
    cursor: Cursor,
    position: u64,
}

struct Walk<'w, 'a, 'h> {
    trace: &'a Trace,
    shared: &'w mut Shared<'a>,
    holders: &'w mut Holders<'h>,
    threads: FxHashMap<ThreadId, Thread>,
    memories: FxHashMap<SpaceId, Memory<'a>>,
    /// The threads that have not begun, by their parent and the position after its system call.
    unborn: FxHashMap<(ThreadId, u64), ThreadId>,
    /// The round that a gap ended, until a later one starts.
    gaps: FxHashMap<SpaceId, u32>,
    instructions: u64,
    follower: Follower<'a>,
}

pub fn run<'a>(
    subject: &Subject<'a>,
    (source, contexts): (&dyn Source, &Contexts),
    wants: &Wants,
    queries: &[Query],
    shared: &mut Shared<'a>,
    holders: &mut Holders,
) -> Result<(), SourceError> {
    let (trace, chosen) = (subject.trace, threads_of_interest(subject.trace, queries));
    let of = |thread: ThreadId| &trace.threads()[thread.index()];
    let (threads, memories, unborn, gaps) = <_>::default();
    let follower = Follower::new(trace, subject.program, subject.has_values);
    let mut walk =
        Walk { trace, shared, holders, threads, memories, unborn, gaps, instructions: 0, follower };
    // Each thread's next turn, with the index of its segment.
    let mut turns = BinaryHeap::new();
    let mut alive = FxHashMap::<SpaceId, usize>::default();
    for thread in chosen {
        turns.push(Reverse((of(thread).segments[0].start_time, thread, 0)));
        *alive.entry(of(thread).start.space).or_default() += 1;
        walk.unborn.extend(birth(trace, thread).map(|birth| (birth, thread)));
    }
    let mut streams = FxHashMap::default();
    let mut stacks = Stacks::new(contexts, false);
    while let Some(Reverse((time, thread, index))) = turns.pop()
        && !walk.shared.poll.is_closed(walk.instructions)
    {
        let (segment, next) = (&of(thread).segments[index], of(thread).segments.get(index + 1));
        let stream: &mut Stream = match streams.get_mut(&thread) {
            Some(stream) => {
                walk.interval(segment, stream);
                stream
            }
            None => {
                walk.begin(segment)?;
                let reader = Some(source.open(segment, subject.program, wants)?);
                let batch = Batch {
                    thread,
                    space: of(thread).start.space,
                    position: segment.start,
                    ..Batch::default()
                };
                let (cursor, position) = (<_>::default(), segment.start);
                let stream = Stream { reader, batch, cursor, position };
                streams.entry(thread).or_insert(stream)
            }
        };
        let end = next.map_or(segment.end_time, |next| next.start_time);
        if let Some(then) = stream.next_turn(time, end, |batch| {
            stacks.follow(segment, batch)?;
            Ok(walk.holders.tracker.scan(segment, batch)?)
        })? {
            turns.push(Reverse((then.max(time), thread, index)));
            continue;
        }
        streams.remove(&thread);
        if next.is_some() {
            turns.push(Reverse((end.max(time), thread, index + 1)));
            continue;
        }
        // A successor through `exec` needs nothing of it, and a child has taken its copy.
        walk.threads.remove(&thread);
        walk.follower.end_thread(thread);
        let space = of(thread).start.space;
        if *alive.entry(space).and_modify(|count| *count -= 1).or_default() == 0 {
            walk.memories.remove(&space);
            walk.follower.end_space(space);
        }
    }
    Ok(())
}

/// The recorded threads of the queries' address spaces, and of those that these were copied from.
fn threads_of_interest(trace: &Trace, queries: &[Query]) -> Vec<ThreadId> {
    let space = |thread: ThreadId| trace.threads()[thread.index()].start.space;
    let mut spaces: FxHashSet<_> =
        queries.iter().flat_map(|q| &q.threads).map(|&t| space(t)).collect();
    for start in trace.threads().iter().rev().map(|thread| &thread.start) {
        if start.memory == Inheritance::Copied && spaces.contains(&start.space) {
            spaces.extend(start.parent.map(|parent| space(parent.thread)));
        }
    }
    let all = (0..).map(ThreadId).zip(trace.threads());
    let chosen = all.filter(|(_, t)| spaces.contains(&t.start.space) && !t.segments.is_empty());
    chosen.map(|(id, _)| id).collect()
}

/// The parent that a thread inherits from, and its position after the system call.
fn birth(trace: &Trace, thread: ThreadId) -> Option<(ThreadId, u64)> {
    let start = &trace.threads()[thread.index()].start;
    let parent = start.parent.filter(|_| start.memory != Inheritance::New)?;
    Some((parent.thread, parent.position.wrapping_add(1)))
}

impl Stream<'_> {
    /// When its next interval ends; none if there is none. `end` is when the segment does. `scan`
    /// gets each new batch.
    fn next_turn(
        &mut self,
        now: u64,
        end: u64,
        scan: impl FnOnce(&mut Batch) -> Result<(), SourceError>,
    ) -> Result<Option<u64>, SourceError> {
        let Self { reader, batch, cursor, .. } = self;
        let done = (cursor.block, cursor.access, cursor.mark);
        if done == (batch.blocks.len(), batch.accesses.len(), batch.marks.len()) {
            let Some(batches) = reader else { return Ok(None) };
            batch.position += batch.instructions;
            batch.clear();
            *cursor = Cursor::default();
            batch.ends_segment = !batches.fill(batch)?;
            if batch.ends_segment {
                *reader = None;
            }
            scan(batch)?;
        }
        let stamp = batch.marks[cursor.mark..].iter().find_map(|mark| match mark.event {
            Event::Stamp(time) => Some(time),
            // What follows a gap or an exit happens at no later time.
            Event::Gap | Event::Exit => Some(now),
            _ => None,
        });
        Ok(Some(stamp.unwrap_or(if reader.is_none() { end } else { now })))
    }
}

impl Walk<'_, '_, '_> {
    /// Provides the tags that a segment starts with.
    fn begin(&mut self, segment: &Segment) -> Result<(), SourceError> {
        let (trace, thread) = (self.trace, segment.thread);
        let start = &trace.threads()[thread.index()].start;
        if let Some(birth) = birth(trace, thread) {
            self.inherit(birth);
        }
        let reopens = self.gaps.get(&start.space).is_some_and(|&round| round < segment.round);
        let tags = &mut self.shared.tags;
        if reopens || !self.memories.contains_key(&start.space) {
            // A gap of the program that ran before an `exec` says nothing of this one.
            let earlier = trace.threads()[..thread.index()].iter();
            let earlier = earlier.filter(|other| other.start.process == start.process);
            let since = earlier.filter_map(|other| Some(other.segments.last()?.start_time)).max();
            let unseen =
                since.filter(|&since| since < segment.start_time).unwrap_or(0)..segment.start_time;
            let mut gaps = trace.gaps().iter().filter(|gap| gap.process == start.process);
            let after_gap = reopens
                || start.memory == Inheritance::Copied
                || gaps.any(|gap| unseen.contains(&gap.start_time));
            let mappings = trace.layout(start.space, segment.round)?.unwrap_or_default().mappings;
            self.memories.insert(start.space, Memory::new(trace, &mappings, after_gap, tags));
            self.gaps.remove(&start.space);
            let window = Window { space: start.space, after_gap, mappings };
            self.holders.tracker.open_window(&window);
            self.follower.open_window(&window);
            if !after_gap {
                self.threads.insert(thread, Thread::new(tags.unknown));
            }
        }
        self.threads.entry(thread).or_insert_with(|| Thread::new(tags.before_window));
        Ok(())
    }

    /// Hands a child its parent's tags: when the parent's call returns, or earlier if the child starts.
    fn inherit(&mut self, birth: (ThreadId, u64)) {
        let Some(child) = self.unborn.remove(&birth) else { return };
        let Some(registers) = self.threads.get(&birth.0).cloned() else { return };
        let [parent, own] = [birth.0, child].map(|id| self.trace.threads()[id.index()].start.space);
        let begins = self.trace.threads()[child.index()].segments[0].start_time;
        let process = self.trace.threads()[child.index()].start.process;
        let mut gaps = self.trace.gaps().iter();
        if own != parent && gaps.any(|gap| gap.process == process && gap.start_time < begins) {
            return;
        }
        self.threads.insert(child, registers);
        let copy = self.memories.get_mut(&parent).filter(|_| own != parent).map(Memory::copy);
        self.memories.extend(copy.map(|copy| (own, copy)));
    }

    /// Runs a thread up to and including its next stamp.
    fn interval(&mut self, segment: &Segment, stream: &mut Stream) {
        let Stream { batch, cursor, position, .. } = stream;
        let (id, space) =
            (segment.thread, self.trace.threads()[segment.thread.index()].start.space);
        loop {
            let mark = batch.marks.get(cursor.mark);
            let whole = (batch.blocks.len(), batch.accesses.len());
            let until = mark.map_or(whole, |mark| (mark.block as usize, mark.access as usize));
            let before = self.shared.tags.before_window;
            let thread = self.threads.entry(id).or_insert_with(|| Thread::new(before));
            let memory = self.memories.get_mut(&space).expect("a live space has memory");
            let marks = cursor.mark..cursor.mark + usize::from(mark.is_some());
            // A block runs whole, so the cursor may have passed the last mark's accesses.
            let start = batch.marks[..cursor.mark].last().map_or(0, |mark| mark.access as usize);
            let touches = self.follower.follow(batch, start..until.1, marks, &[]);
            let mut touches = touches.into_iter().filter(|touch| touch.space == space).peekable();
            let mut retired = 0;
            while let Some(touch) = touches.next_if(|touch| touch.access < until.1) {
                let block = batch.block_ends.partition_point(|&end| (end as usize) < touch.access);
                if (cursor.block..until.0).contains(&block) {
                    let end = (block + 1, until.1.min(batch.block_ends[block] as usize));
                    retired += thread.run(batch, cursor, end, memory, self.shared);
                }
                thread.touch(touch, memory, &mut self.shared.tags);
            }
            retired += thread.run(batch, cursor, until, memory, self.shared);
            self.holders.count(batch, cursor.mark, &mut self.shared.poll.sightings);
            *position += retired;
            self.instructions += retired;
            mark.iter().for_each(|mark| thread.event(&mark.event, memory, &mut self.shared.tags));
            touches.for_each(|touch| thread.touch(touch, memory, &mut self.shared.tags));
            let Some(mark) = mark else { return };
            cursor.mark += 1;
            match mark.event {
                Event::Stamp(_) => return,
                Event::Syscall(_) => self.inherit((id, *position)),
                Event::Gap => {
                    *thread = Thread::new(before);
                    self.gaps.insert(space, segment.round);
                }
                _ => {}
            }
        }
    }
}
