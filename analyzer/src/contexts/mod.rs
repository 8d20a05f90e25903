//! Calling contexts: the call path that each event happens under.
//!
//! ```text
//! batches ─▶ tracker ─▶ provisional keys ─▶ analyses ─▶ numbering ─▶ ids in the tables
//!              │  ▲
//!              ▼  │
//!             joins      each segment's last stack is the next one's first
//! ```
//!
//! A segment may be replayed before its starting stack is known. Its [`stack`] then stands on an
//! unknown base, and logs what it does to that base. [`join`] plays the log on the real stack, which
//! settles what those keys mean. [`numbering`] folds recursion, and gives ids that depend on the
//! trace alone.

mod cycles;
mod join;
mod numbering;
mod regions;
mod saved;
mod stack;
mod tracker;
mod tree;
mod windows;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cycles::cycles;
use join::Joins;
pub use numbering::{Caller, Numbering};
pub use regions::{Openings, Regions};
use rewake_formats::{
    tables::{ResultWriter, TableError},
    trace::{Inheritance, Segment, SiteId, ThreadId, TraceError},
};
pub use saved::Paths;
use tracker::Tracker;
use tree::{Step, Tree};
use windows::ReturnAddresses;

use crate::{
    analyses::Subject,
    events::{Batches, ContextKey, Program, Source, SourceError, Wants},
    names::Names,
    regions::Runtimes,
};

/// A source whose batches have contexts, and the tree that their keys belong to.
pub struct Contexts<'a> {
    subject: &'a Subject<'a>,
    source: &'a dyn Source,
    regions: Regions,
    return_addresses: ReturnAddresses<'a>,
    /// By thread: the position of each call that starts a recorded child process, with the child.
    forks: Vec<Vec<(u64, ThreadId)>>,
    shared: Mutex<Shared>,
}

/// What all segments work on. Trackers remember its answers, so they seldom lock it.
struct Shared {
    tree: Tree,
    joins: Joins,
}

impl<'a> Contexts<'a> {
    /// Follows the calls in the batches of `source`. OpenMP workers go on from `regions`.
    pub fn new(subject: &'a Subject, source: &'a dyn Source, regions: Regions) -> Self {
        let threads = subject.trace.threads();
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
        let tree = Tree::new(Runtimes::new(subject).in_openmp());
        let shared = Mutex::new(Shared { tree, joins: Joins::default() });
        let return_addresses = ReturnAddresses::new(subject);
        Self { subject, source, regions, return_addresses, forks, shared }
    }

    /// Now and then, gives a function from each key to a lasting one for the same context. States that
    /// apply it do not grow with the number of segments.
    pub fn tidy(&self) -> Option<impl Fn(ContextKey) -> ContextKey + use<>> {
        let replacements = self.lock().tree.tidy()?;
        Some(move |key: ContextKey| replacements.get(key.index()).copied().unwrap_or(key))
    }

    /// The context at the end of each path of return addresses, which a window has opened with. Without
    /// contexts, that is the root, and the last call comes with it.
    pub fn of_return_addresses(
        &self,
        segment: &Segment,
        paths: &[Vec<u64>],
    ) -> Result<Vec<(ContextKey, Option<SiteId>)>, TraceError> {
        let steps = self.return_addresses.steps(segment, paths.iter().flatten().copied())?;
        let mut rest = &steps[..];
        let context = |path: &Vec<u64>| match rest.split_off(..path.len()).unwrap_or_default() {
            path if self.subject.options.contexts => (self.lock().tree.follow(path), None),
            &[.., Step::Call(site)] => (ContextKey::ROOT, Some(site)),
            _ => (ContextKey::ROOT, None),
        };
        Ok(paths.iter().map(context).collect())
    }

    /// The calls that lead to a context, innermost first, as far as they are known by now.
    pub fn calls(&self, key: ContextKey) -> Vec<Caller> {
        let steps = self.lock().tree.known_path(key).into_iter();
        steps.filter_map(|step| numbering::caller(step, self.subject.trace)).collect()
    }

    /// Gives the contexts their ids, once all segments are done, and writes the `contexts` table.
    pub fn finish(self, names: &Names, tables: &mut ResultWriter) -> Result<Numbering, TableError> {
        let Shared { tree, .. } = self.shared.into_inner().unwrap_or_else(PoisonError::into_inner);
        Numbering::new(tree, self.subject.trace, names, tables)
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a thread starts with the stack of its parent.
    fn is_forked(&self, thread: ThreadId) -> bool {
        self.subject.trace.threads()[thread.index()].start.parent.is_some_and(|parent| {
            self.forks[parent.thread.index()].binary_search(&(parent.position, thread)).is_ok()
        })
    }
}

impl Source for Contexts<'_> {
    fn has_values(&self) -> bool {
        self.source.has_values()
    }

    fn open<'a>(
        &'a self,
        segment: &'a Segment,
        program: &'a Program,
        wants: &'a Wants,
    ) -> Result<Box<dyn Batches + 'a>, SourceError> {
        let batches = self.source.open(segment, program, wants)?;
        if !wants.contexts {
            return Ok(batches);
        }
        Ok(Box::new(Tracker::new(self, segment, batches, wants.points)))
    }
}
