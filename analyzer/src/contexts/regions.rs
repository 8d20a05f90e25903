//! Where OpenMP regions were opened, so that the workers' contexts can go on from there.
//!
//! A worker may be replayed ahead of the thread that opens its region, so an earlier replay notes the
//! openings. Both sides are dated by their next stamp: the opener's comes before it releases the
//! workers, and a worker's before the barrier that lets the opener go on.

use std::collections::BTreeMap;

use rewake_formats::{
    tables::TableError,
    trace::{Segment, SiteId, SymbolKind, ThreadId, Trace},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Contexts, tree::Step};
use crate::{
    analyses::{Analysis, Output, State, Subject, Worker, Workers},
    events::{Batch, ContextKey, Event, Probe, Wants},
};

const RDX: u16 = 2;
const RDI: u16 = 7;

/// If a function opens a region, the register that holds the address of the region's code.
fn code_register(name: &str) -> Option<u16> {
    match name {
        "__kmpc_fork_call" => Some(RDX),
        "GOMP_parallel_end" => None,
        _ => (name.starts_with("GOMP_parallel") && !name.ends_with("@plt")).then_some(RDI),
    }
}

/// The time of the first stamp after a number of blocks, or the nearest to that.
pub fn time_after(subject: &Subject, segment: &Segment, batch: &Batch, blocks: u32) -> u64 {
    let later = &batch.marks[batch.marks.partition_point(|mark| mark.block < blocks)..];
    let stamp = later.iter().find_map(|mark| match mark.event {
        Event::Stamp(time) => Some(time),
        _ => None,
    });
    // Only a segment's last batch, and one with a very long string instruction, end without a stamp.
    stamp.unwrap_or_else(|| {
        let segments = &subject.trace.threads()[segment.thread.index()].segments;
        let next = segments.element_offset(segment).and_then(|index| segments.get(index + 1));
        next.map_or(segment.end_time, |next| next.start_time)
    })
}

/// The analysis that notes the openings.
pub struct Openings {
    /// The first site of each function that opens a region, with its [`code_register`].
    entries: FxHashMap<SiteId, u16>,
}

/// By thread, the region's code, time and position: the context from which it is opened from then on.
#[derive(Default, Serialize, Deserialize)]
pub struct Opened(BTreeMap<(ThreadId, u64, u64, u64), ContextKey>);

impl State for Opened {
    fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl Openings {
    /// Whether the trace can have any workers.
    pub fn are_possible(&self, trace: &Trace) -> bool {
        !self.entries.is_empty() && trace.thread_count() > trace.process_count()
    }
}

impl Analysis for Openings {
    const NAME: &'static str = "openings";
    type State = Opened;

    fn new(subject: &Subject, _: &[&str]) -> Self {
        let mut openers = FxHashMap::default();
        for (module, symbols) in subject.trace.modules().iter().map(|m| &m.symbols).enumerate() {
            for symbol in symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function) {
                openers.extend(code_register(&symbol.name).map(|r| ((module, symbol.address), r)));
            }
        }
        let sites = (0..).map(SiteId).zip(subject.trace.code().sites());
        let entries = sites.filter_map(|(id, site)| {
            Some((id, *openers.get(&(site.module?.index(), site.address))?))
        });
        Self { entries: entries.collect() }
    }

    fn want(&self, wants: &mut Wants) {
        wants.contexts = true;
        for (&site, register) in &self.entries {
            wants.add_probe(site, Probe { general: 1 << register, ..Probe::default() });
        }
    }

    fn for_segment<'a>(
        &'a self,
        subject: &'a Subject,
        _: &Wants,
        segment: &Segment,
    ) -> Workers<'a, Batch, Opened> {
        let segments = &subject.trace.threads()[segment.thread.index()].segments;
        let segment = &segments[segments.element_offset(segment).expect("it is its thread's")];
        let (last, opened) = Default::default();
        let position = segment.start;
        vec![Box::new(Watcher { openings: self, subject, segment, position, last, opened })]
    }

    fn write(&self, _: Opened, _: &mut Output) -> Result<(), TableError> {
        unreachable!("openings become regions, not tables")
    }
}

struct Watcher<'a> {
    openings: &'a Openings,
    subject: &'a Subject<'a>,
    segment: &'a Segment,
    position: u64,
    /// By the region's code. Only a change of context is noted.
    last: FxHashMap<u64, ContextKey>,
    opened: Opened,
}

impl Worker<Batch, Opened> for Watcher<'_> {
    fn feed(&mut self, batch: &Batch) {
        let blocks = (0..).zip(&batch.blocks);
        let entries = blocks.filter(|(_, block)| self.openings.entries.contains_key(&block.first));
        for (&code, (index, _)) in batch.operands.iter().zip(entries) {
            let context = batch.context_of_block(index as usize);
            if self.last.insert(code, context) != Some(context) {
                let time = time_after(self.subject, self.segment, batch, index + 1);
                let position = self.position + u64::from(index);
                self.opened.0.insert((batch.thread, code, time, position), context);
            }
        }
        self.position += batch.instructions;
    }

    fn finish(self: Box<Self>) -> Opened {
        self.opened
    }
}

/// By the address of a region's code: from when on it is opened from which of [`Regions::paths`].
type Timelines = FxHashMap<u64, Vec<(u64, usize)>>;

/// The openings, with paths in place of keys, so that another tree can use them.
#[derive(Default)]
pub struct Regions {
    by_thread: FxHashMap<ThreadId, Timelines>,
    paths: Vec<Vec<Step>>,
}

impl Regions {
    /// `contexts` is what gave `opened` its keys.
    pub fn new(opened: Opened, contexts: &Contexts) -> Self {
        let (mut regions, mut indices) = (Self::default(), FxHashMap::default());
        let tree = &mut contexts.lock().tree;
        for ((thread, code, time, _), key) in opened.0 {
            let path = *indices.entry(tree.settled(key)).or_insert_with_key(|&key| {
                let mut path: Vec<_> = tree.links(key).map(|link| tree.steps[link.1]).collect();
                path.reverse();
                regions.paths.push(path);
                regions.paths.len() - 1
            });
            let timelines = regions.by_thread.entry(thread).or_default();
            timelines.entry(code).or_default().push((time, path));
        }
        regions
    }

    /// Whether a worker opens regions too. Their paths then lack the outer region's.
    pub fn are_nested(&self, trace: &Trace) -> bool {
        self.by_thread.keys().any(|&thread| self.openers(trace, thread).is_some())
    }

    /// The regions of the thread that started `thread`, if it opens any.
    pub(super) fn openers(&self, trace: &Trace, thread: ThreadId) -> Option<Openers<'_>> {
        let start = &trace.threads()[thread.index()].start;
        let parent = start.parent?.thread;
        let parents = self.by_thread.get(&parent)?;
        let (own, keys) = (self.by_thread.get(&thread), FxHashMap::default());
        (trace.threads()[parent.index()].start.space == start.space).then_some(Openers {
            parents,
            own,
            paths: &self.paths,
            keys,
        })
    }
}

/// The regions that one thread may be a worker in.
pub struct Openers<'a> {
    parents: &'a Timelines,
    own: Option<&'a Timelines>,
    paths: &'a [Vec<Step>],
    keys: FxHashMap<usize, ContextKey>,
}

impl Openers<'_> {
    /// If a call of `target` joins another thread's region, the context that opened it.
    #[inline]
    pub fn context(
        &mut self,
        target: u64,
        time: impl FnOnce() -> u64,
        follow: impl FnOnce(&[Step]) -> ContextKey,
    ) -> Option<ContextKey> {
        let timeline = self.parents.get(&target)?;
        if self.own.is_some_and(|own| own.contains_key(&target)) {
            return None;
        }
        let time = time();
        let &(_, path) = timeline[..timeline.partition_point(|entry| entry.0 <= time)].last()?;
        Some(*self.keys.entry(path).or_insert_with(|| follow(&self.paths[path])))
    }
}
