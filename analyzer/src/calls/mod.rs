//! Follows each thread's call stack.
//!
//! The [`Follower`] has each thread's [`CallStack`] write [`Batch::stack`]. Contexts, loops,
//! regions, allocators and analyses only react to the depths in that column.

mod watch;

use rewake_formats::trace::{Inheritance, Segment, ThreadId, Trace};
use rustc_hash::FxHashMap;
pub use watch::Watch;

use crate::events::{Batch, CallStack, Frame};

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
    stack: CallStack,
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
        let new = || Thread { stack: CallStack::default(), forks: &self.forks.0[id.index()] };
        let Thread { stack, forks } = self.threads.entry(id).or_insert_with(new);
        let inherited = self.inherited.remove(&id).unwrap_or_default();
        let due = forks.partition_point(|fork| fork.0 < batch.position + batch.instructions);
        let due = forks.split_off(..due).unwrap_or_default();
        self.inherited.extend(stack.follow(batch, &inherited, due));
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
