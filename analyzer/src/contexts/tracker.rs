//! Gives the frames of the threads' call stacks their contexts, and fills those into each batch.

use rewake_formats::trace::{Segment, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    Contexts,
    regions::{self, Openers},
    tree::CallStep,
};
use crate::{
    calls,
    events::{
        Access, Batch, Call, ChangeKind, ContextKey, Event, PointKey, SourceError, Span,
        StackChange, Wants,
    },
    maps::{Memo, RecentNumbers},
};

/// Memos with more bytes are not used again, since each core would keep as many.
const MOST_KEPT: usize = 6 << 20;

const TOO_MANY: &str = "the program has too many calling contexts; pass --no-contexts";

/// The contexts of all threads' frames.
pub struct Tracker<'a> {
    contexts: &'a Contexts<'a>,
    wants: &'a Wants,
    threads: FxHashMap<ThreadId, Thread<'a>>,
    /// The frames that forked children will start with.
    inherited: FxHashMap<ThreadId, Vec<Frame>>,
    /// None until its first batch, since many trackers only wait.
    memos: Option<Memos>,
}

/// The tree's answers, so that it is seldom locked.
#[derive(Default)]
pub struct Memos {
    callees: Memo,
    points: RecentNumbers,
}

impl Drop for Tracker<'_> {
    fn drop(&mut self) {
        let is_small = |memos: &Memos| memos.callees.size() <= MOST_KEPT;
        self.contexts.spare_memos.lock().extend(self.memos.take().filter(is_small));
    }
}

#[derive(Clone)]
struct Thread<'a> {
    /// By depth, from 0 on. Within a batch, ended ones may follow.
    frames: Vec<Frame>,
    /// The regions that it may work in.
    openers: Option<Openers<'a>>,
}

/// As in a [`Span`].
#[derive(Clone, Copy, Default)]
struct Frame {
    context: ContextKey,
    caller: ContextKey,
}

impl<'a> Tracker<'a> {
    pub fn new(contexts: &'a Contexts<'a>, wants: &'a Wants) -> Self {
        Self {
            contexts,
            wants,
            threads: FxHashMap::default(),
            inherited: FxHashMap::default(),
            memos: None,
        }
    }

    /// A copy that goes on from here.
    pub fn fork(&self) -> Self {
        let Self { contexts, wants, .. } = *self;
        let threads = self.threads.clone();
        let inherited = self.inherited.clone();
        Self { contexts, wants, threads, inherited, memos: None }
    }

    /// Fills the contexts of a thread's next batch, which has its stack and its probed blocks.
    pub fn follow(&mut self, segment: &Segment, batch: &mut Batch) -> Result<(), SourceError> {
        let spare = || self.contexts.spare_memos.lock().pop().unwrap_or_default();
        let mut memos = self.memos.take().unwrap_or_else(spare);
        match self.contexts.subject.options.contexts {
            true => self.fill_spans(segment, batch, &mut memos.callees)?,
            false => batch.spans.push(Span::default()),
        }
        if self.wants.points {
            self.fill_points(batch, &mut memos.points);
        }
        self.memos = Some(memos);
        if self.contexts.are_too_many() { Err(TOO_MANY.into()) } else { Ok(()) }
    }

    fn fill_spans(
        &mut self,
        segment: &Segment,
        batch: &mut Batch,
        callees: &mut Memo,
    ) -> Result<(), SourceError> {
        let Self { contexts, wants, .. } = *self;
        let trace = contexts.subject.trace;
        let thread = self.threads.entry(batch.thread).or_insert_with(|| Thread {
            frames: self.inherited.remove(&batch.thread).unwrap_or_else(|| vec![Frame::default()]),
            openers: contexts.regions.openers(trace, batch.thread),
        });
        let mut spans = std::mem::take(&mut batch.spans);
        let mut reader = Reader {
            contexts,
            segment,
            batch,
            thread,
            callees,
            window: window_steps(contexts, segment, batch)?,
            calls: &batch.calls,
        };
        let is_sparse = batch.is_skimmed;
        let mut stops = if is_sparse { needed_changes(wants, batch) } else { Vec::new() };
        stops.extend(batch.forks.iter().map(|fork| fork.0));
        stops.push(batch.stack.len() - 1);
        stops.sort();
        stops.dedup();
        spans.push(reader.span(&batch.stack[0]));
        let mut done = 0;
        let mut openers = Vec::new();
        for stop in stops {
            if is_sparse {
                batch.list_openers(done, stop, &mut openers);
                openers.iter().for_each(|&opener| reader.begin(&batch.stack[opener]));
                spans.push(reader.span(&batch.stack[stop]));
            } else {
                reader.read(&batch.stack[done + 1..stop + 1], &mut spans);
            }
            for &(_, child) in batch.forks.iter().filter(|fork| fork.0 == stop) {
                let open = &reader.thread.frames[..=batch.stack[stop].depth as usize];
                self.inherited.insert(child, open.to_vec());
            }
            done = stop;
        }
        thread.frames.truncate(batch.stack[done].depth as usize + 1);
        batch.spans = spans;
        if calls::ends_thread(trace, segment, batch) {
            self.threads.remove(&batch.thread);
        }
        Ok(())
    }

    fn fill_points(&self, batch: &mut Batch, memo: &mut RecentNumbers) {
        let points = &self.contexts.points;
        batch.points.resize(batch.accesses.len(), PointKey(0));
        let mut spans = &batch.spans[..];
        let mut done = 0;
        while done < batch.accesses.len() {
            (spans, done) = recall_points(memo, spans, &batch.accesses, &mut batch.points, done);
            let Some(span) = spans.first() else { break };
            let site = batch.accesses[done].site;
            for (member, key) in points.keys_onward(span.context, site) {
                memo.put(span.context.0, member, key.0);
                if member == site {
                    batch.points[done] = key;
                }
            }
            done += 1;
        }
        for (index, mark) in batch.marks.iter().enumerate() {
            if let Event::Syscall(call) = &mark.event {
                let context = batch.context_of_block(mark.block.saturating_sub(1) as usize);
                batch.syscall_points.push((index, points.key(context, call.site)));
            }
        }
    }
}

/// The changes of the stack after which even a skimmed batch needs its context.
fn needed_changes(wants: &Wants, batch: &Batch) -> Vec<usize> {
    let is_wanted = |&block: &u32| wants.scouts_context(batch.blocks[block as usize].first);
    let mut blocks = Vec::from_iter(batch.probed.iter().map(|it| it.block).filter(is_wanted));
    let syscalls = batch.marks.iter().filter(|mark| matches!(mark.event, Event::Syscall(_)));
    blocks.extend(syscalls.map(|mark| mark.block.saturating_sub(1)));
    blocks.sort();
    let mut change = 0;
    let find = |block| {
        change = batch.change_at(change, block);
        change
    };
    blocks.into_iter().map(find).collect()
}

/// The steps to the frames that a window opens with in a batch.
fn window_steps(
    contexts: &Contexts,
    segment: &Segment,
    batch: &Batch,
) -> Result<Vec<CallStep>, SourceError> {
    for mark in &batch.marks {
        if let Event::OpenCalls(calls) = &mark.event {
            let addresses = calls.iter().map(|call| call.return_address);
            return Ok(contexts.return_addresses.steps(segment, addresses)?);
        }
    }
    Ok(Vec::new())
}

/// Goes through one batch.
struct Reader<'r, 'a> {
    contexts: &'a Contexts<'a>,
    segment: &'r Segment,
    batch: &'r Batch,
    thread: &'r mut Thread<'a>,
    callees: &'r mut Memo,
    window: Vec<CallStep>,
    /// The batch's calls, from the last on whose target was asked for.
    calls: &'r [Call],
}

impl Reader<'_, '_> {
    /// Adds a span for each change.
    #[inline(never)]
    fn read(&mut self, changes: &[StackChange], spans: &mut Vec<Span>) {
        spans.extend(changes.iter().map(|change| {
            if change.kind.begins() {
                self.begin(change);
            }
            self.span(change)
        }));
    }

    #[inline(always)]
    fn span(&self, change: &StackChange) -> Span {
        let Frame { context, caller } = self.thread.frames[change.depth as usize];
        Span { block: change.block, access: change.access, context, caller }
    }

    #[inline(always)]
    fn begin(&mut self, change: &StackChange) {
        let depth = change.depth as usize;
        let frame = if change.kind.is_call() { self.call(change) } else { self.rare(change) };
        match self.thread.frames.get_mut(depth) {
            Some(ended) => *ended = frame,
            None => self.thread.frames.push(frame),
        }
    }

    #[inline(always)]
    fn call(&mut self, change: &StackChange) -> Frame {
        let added = usize::from(change.kind != ChangeKind::TailCall);
        let caller = self.thread.frames[change.depth as usize - added].context;
        let region = if self.thread.openers.is_some() { self.region(change.block) } else { None };
        let from = region.unwrap_or(caller);
        let enter = || {
            let step =
                if change.kind == ChangeKind::Call { CallStep::Call } else { CallStep::TailCall };
            self.contexts.tree.lock().enter(from, step(change.site)).0
        };
        Frame { context: ContextKey(self.callees.get(from.0, change.site, enter)), caller }
    }

    /// If the call before a block joins another thread's region, the context that opened it.
    #[inline(never)]
    fn region(&mut self, block: u32) -> Option<ContextKey> {
        let Contexts { subject, tree, .. } = self.contexts;
        self.calls = &self.calls[self.calls.iter().position(|call| call.block >= block)?..];
        let time = || regions::time_after(subject, self.segment, self.batch, block);
        let openers = self.thread.openers.as_mut()?;
        openers.context(self.calls[0].target, time, |path| tree.lock().follow(path))
    }

    /// A frame that no call begins.
    #[cold]
    fn rare(&self, change: &StackChange) -> Frame {
        let frames = &self.thread.frames;
        let Some(outer) = (change.depth as usize).checked_sub(1) else { return Frame::default() };
        let step = match change.kind {
            ChangeKind::Signal(signal) => Some(CallStep::Signal(signal)),
            ChangeKind::Inherited => return frames[outer + 1],
            _ => self.window.get(outer).copied(),
        };
        let caller = frames[outer].context;
        let context = step.map_or(caller, |step| self.contexts.tree.lock().enter(caller, step));
        Frame { context, caller }
    }
}

/// Fills in points from one access on, until the memo has none at hand. Returns that access, and the
/// spans from its own on.
#[inline(never)]
fn recall_points<'s>(
    memo: &RecentNumbers,
    mut spans: &'s [Span],
    accesses: &[Access],
    points: &mut [PointKey],
    mut done: usize,
) -> (&'s [Span], usize) {
    while let [span, later @ ..] = spans {
        let end = later.first().map_or(accesses.len(), |next| next.access as usize);
        for (access, point) in accesses[done..end].iter().zip(&mut points[done..end]) {
            let Some(key) = memo.recall(span.context.0, access.site) else { return (spans, done) };
            *point = PointKey(key);
            done += 1;
        }
        spans = later;
    }
    (spans, done)
}
