//! Where OpenMP regions were opened, so that the workers' contexts can go on from there.
//!
//! A worker may be replayed ahead of the thread that opens its region, so an earlier replay notes the
//! openings. Both sides are dated by their next stamp: the opener's comes before it releases the
//! workers, and a worker's before the barrier that lets the opener go on.

use std::collections::BTreeMap;

use rewake_formats::trace::{Segment, SiteId, SymbolKind, ThreadId, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Contexts, tree::CallStep};
use crate::{
    events::{Batch, ContextKey, Event, Probe, Probed, Wants},
    subject::Subject,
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

/// Notes the openings.
pub struct Openings<'a> {
    subject: &'a Subject<'a>,
    /// The first site of each function that opens a region, with its [`code_register`].
    entries: FxHashMap<SiteId, u16>,
    /// By thread and the region's code. Only a change of context is noted.
    last: FxHashMap<(ThreadId, u64), ContextKey>,
    /// By those two, the time and the position: the context from which it is opened from then on.
    opened: BTreeMap<(ThreadId, u64, u64, u64), ContextKey>,
    /// The index of each thread's segment.
    segments: FxHashMap<ThreadId, usize>,
}

impl<'a> Openings<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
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
        Self {
            subject,
            entries: entries.collect(),
            last: FxHashMap::default(),
            opened: BTreeMap::new(),
            segments: FxHashMap::default(),
        }
    }

    /// The threads that may open regions for others, and those that their stacks come from.
    pub fn threads(&self) -> FxHashSet<ThreadId> {
        let threads = self.subject.trace.threads();
        let mut chosen = FxHashSet::default();
        for (id, thread) in threads.iter().enumerate().rev().filter(|_| !self.entries.is_empty()) {
            let Some(parent) = thread.start.parent.map(|parent| parent.thread) else { continue };
            let own = &thread.start;
            let parents = &threads[parent.index()].start;
            let is_sibling = (own.process, own.space) == (parents.process, parents.space);
            if is_sibling || chosen.contains(&ThreadId(id as u32)) {
                chosen.insert(parent);
            }
        }
        chosen
    }

    /// The columns that it reads, and no other probes.
    pub fn wants(&self) -> Wants {
        let mut wants = Wants::default();
        wants.contexts = true;
        for (&site, register) in &self.entries {
            wants.add_scouted_probe(site, Probe { general: 1 << register, ..Probe::default() });
            wants.add_scouted_context(site);
        }
        wants
    }

    /// Takes a thread's next batch.
    pub fn feed(&mut self, batch: &Batch) {
        let index = self.segments.entry(batch.thread).or_default();
        let segment = &self.subject.trace.threads()[batch.thread.index()].segments[*index];
        *index += usize::from(batch.ends_segment);
        for &Probed { block: index, ref operands } in &batch.probed {
            if !self.entries.contains_key(&batch.blocks[index as usize].first) {
                continue;
            }
            let code = batch.operands[operands.start as usize];
            let context = batch.context_of_block(index as usize);
            if self.last.insert((batch.thread, code), context) != Some(context) {
                let time = time_after(self.subject, segment, batch, index + 1);
                let position = batch.position + u64::from(index);
                self.opened.insert((batch.thread, code, time, position), context);
            }
        }
    }
}

/// By the address of a region's code: from when on it is opened from which of [`Regions::paths`].
type Timelines = FxHashMap<u64, Vec<(u64, usize)>>;

/// The openings, with paths in place of keys, so that another tree can use them.
#[derive(Default)]
pub struct Regions {
    by_thread: FxHashMap<ThreadId, Timelines>,
    paths: Vec<Vec<CallStep>>,
}

impl Regions {
    /// `contexts` is what gave the openings their keys.
    pub fn new(openings: Openings, contexts: &Contexts) -> Self {
        let mut regions = Self::default();
        let mut indices = FxHashMap::default();
        let tree = contexts.tree.lock();
        for ((thread, code, time, _), key) in openings.opened {
            let path = *indices.entry(key).or_insert_with(|| {
                regions.paths.push(tree.path(key));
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
        let own = self.by_thread.get(&thread);
        let keys = FxHashMap::default();
        (trace.threads()[parent.index()].start.space == start.space).then_some(Openers {
            parents,
            own,
            paths: &self.paths,
            keys,
        })
    }
}

/// The regions that one thread may be a worker in.
#[derive(Clone)]
pub struct Openers<'a> {
    parents: &'a Timelines,
    own: Option<&'a Timelines>,
    paths: &'a [Vec<CallStep>],
    keys: FxHashMap<usize, ContextKey>,
}

impl Openers<'_> {
    /// If a call of `target` joins another thread's region, the context that opened it.
    #[inline]
    pub fn context(
        &mut self,
        target: u64,
        time: impl FnOnce() -> u64,
        follow: impl FnOnce(&[CallStep]) -> ContextKey,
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
