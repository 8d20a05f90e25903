//! Follows each thread's call stack. Nothing else decides when a frame begins or ends.
//!
//! The [`Follower`] reads a batch's calls and marks once, and writes [`Batch::stack`]. Contexts, loops,
//! regions, allocators and analyses only react to the depths in that column.

mod stack;
mod watch;

use rewake_formats::trace::{Inheritance, Segment, ThreadId, Trace};
use rustc_hash::FxHashMap;
use stack::{Frame, Stack};
pub use watch::Watch;

use crate::events::{Batch, Event};

/// By thread: the position of each call that starts a recorded child process, with the child.
pub struct Forks(Vec<Vec<(u64, ThreadId)>>);

impl Forks {
    pub fn new(trace: &Trace) -> Self {
        let threads = trace.threads();
        let mut forks = vec![Vec::new(); threads.len()];
        for (id, thread) in (0..).map(ThreadId).zip(threads) {
            if let Some(parent) = thread.start.parent
                && thread.start.memory != Inheritance::New
                && thread.start.process != threads[parent.thread.index()].start.process
                && !thread.segments.is_empty()
            {
                let segments = &threads[parent.thread.index()].segments;
                let holder = segments.get(segments.partition_point(|s| s.end <= parent.position));
                if holder.is_some_and(|segment| segment.start <= parent.position) {
                    forks[parent.thread.index()].push((parent.position, id));
                }
            }
        }
        forks.iter_mut().for_each(|forks| forks.sort_unstable());
        Self(forks)
    }
}

/// The call stacks of all threads. It must get a parent's `fork` before the child's first batch.
#[derive(Clone)]
pub struct Follower<'a> {
    trace: &'a Trace,
    forks: &'a Forks,
    threads: FxHashMap<ThreadId, Thread<'a>>,
    /// The frames that forked children will start with.
    inherited: FxHashMap<ThreadId, Vec<Frame>>,
}

#[derive(Clone)]
struct Thread<'a> {
    stack: Stack,
    /// Its forks that are still to come.
    forks: &'a [(u64, ThreadId)],
}

impl<'a> Follower<'a> {
    pub fn new(trace: &'a Trace, forks: &'a Forks) -> Self {
        Self { trace, forks, threads: FxHashMap::default(), inherited: FxHashMap::default() }
    }

    /// Fills in how a thread's next batch changes its stack.
    pub fn follow(&mut self, segment: &Segment, batch: &mut Batch) {
        let id = batch.thread;
        let is_new = !self.threads.contains_key(&id);
        let new = || Thread { stack: Stack::default(), forks: &self.forks.0[id.index()] };
        let Thread { stack, forks } = self.threads.entry(id).or_insert_with(new);
        let mut writer = stack.start(&mut batch.stack);
        if is_new {
            writer.inherit(&self.inherited.remove(&id).unwrap_or_default());
        }
        let end = batch.position + batch.instructions;
        let mut calls = &batch.calls[..];
        for mark in batch.marks.iter().map(Some).chain([None]) {
            let may_fork = forks.first().is_some_and(|fork| fork.0 < end);
            match mark.map(|mark| &mark.event) {
                Some(Event::Syscall(_)) if may_fork => {}
                Some(event) if !stack::is_changed_by(event) => continue,
                _ => {}
            }
            let blocks = mark.map_or(batch.blocks.len(), |mark| mark.block as usize);
            let due = calls.partition_point(|call| call.block as usize <= blocks);
            writer.transfer_all(calls.split_off(..due).unwrap_or_default());
            if may_fork {
                let lengths = batch.blocks[..blocks].iter().map(|block| u64::from(block.length));
                let position = mark.map_or(end, |_| batch.position + lengths.sum::<u64>());
                let due = forks.partition_point(|fork| fork.0 < position);
                for &(_, child) in forks.split_off(..due).unwrap_or_default() {
                    self.inherited.insert(child, writer.frames().to_vec());
                    batch.forks.push((writer.last_change(), child));
                }
            }
            mark.into_iter().for_each(|mark| writer.mark(mark));
        }
        stack.finish(batch);
        if ends_thread(self.trace, segment, batch) {
            self.threads.remove(&id);
        }
    }
}

/// Whether a batch of a segment is its thread's last.
pub fn ends_thread(trace: &Trace, segment: &Segment, batch: &Batch) -> bool {
    let last = trace.threads()[segment.thread.index()].segments.last();
    batch.ends_segment && last.is_some_and(|last| std::ptr::eq(last, segment))
}
