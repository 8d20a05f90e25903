//! Follows the threads' calls, and fills each batch's contexts.

use rewake_formats::trace::{OpenCall, Segment, SiteId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    Contexts,
    regions::{self, Openers},
    stack::{Frame, FrameKind, Stack},
    tree::Step,
};
use crate::{
    events::{Access, Batch, Call, CallKind, ContextKey, Event, Mark, PointKey, SourceError, Span},
    maps::Memo,
};

const TOO_MANY: &str = "the program has too many calling contexts; pass --no-contexts";

/// A signal's frame must outlast the handler's `ret`, and the `rt_sigreturn` one word above that.
const SIGNAL_SLOT: u64 = 16;

/// The call stacks of all threads. It must get a parent's `fork` before the child's first batch.
pub struct Stacks<'a> {
    contexts: &'a Contexts<'a>,
    threads: FxHashMap<ThreadId, Thread<'a>>,
    /// The stacks that forked children will start with.
    inherited: FxHashMap<ThreadId, Stack>,
    /// The tree's answers, so that it is seldom locked. There are no points unless they are wanted.
    callees: Memo,
    points: Option<Memo>,
}

#[derive(Clone)]
struct Thread<'a> {
    stack: Stack,
    /// Its forks that are still to come.
    forks: &'a [(u64, ThreadId)],
    /// The regions that it may work in.
    openers: Option<Openers<'a>>,
}

impl<'a> Stacks<'a> {
    pub fn new(contexts: &'a Contexts<'a>, wants_points: bool) -> Self {
        Self {
            contexts,
            threads: FxHashMap::default(),
            inherited: FxHashMap::default(),
            callees: Memo::default(),
            points: wants_points.then(Memo::default),
        }
    }

    /// A copy of the stacks.
    pub fn fork(&self) -> Self {
        let empty = Self::new(self.contexts, self.points.is_some());
        Self { threads: self.threads.clone(), inherited: self.inherited.clone(), ..empty }
    }

    /// Fills the contexts of a thread's next batch.
    pub fn follow(&mut self, segment: &Segment, batch: &mut Batch) -> Result<(), SourceError> {
        let (contexts, id) = (self.contexts, batch.thread);
        let trace = contexts.subject.trace;
        let thread = self.threads.entry(id).or_insert_with(|| Thread {
            stack: self.inherited.remove(&id).unwrap_or_default(),
            forks: &contexts.forks[id.index()],
            openers: contexts.regions.openers(trace, id),
        });
        let mut spans = std::mem::take(&mut batch.spans);
        spans.push(Span { block: 0, access: 0, context: thread.stack.context() });
        if contexts.subject.options.contexts {
            let (callees, inherited) = (&mut self.callees, &mut self.inherited);
            let mut reader = Reader { contexts, segment, batch, thread, callees, inherited };
            reader.read(&mut spans)?;
        }
        batch.spans = spans;
        self.fill_points(batch);
        let last = trace.threads()[id.index()].segments.last();
        if batch.ends_segment && last.is_some_and(|last| std::ptr::eq(last, segment)) {
            self.threads.remove(&id);
        }
        if contexts.tree.lock().is_too_large() { Err(TOO_MANY.into()) } else { Ok(()) }
    }

    fn fill_points(&mut self, batch: &mut Batch) {
        let Some(memo) = &mut self.points else { return };
        let tree = &self.contexts.tree;
        let point = |memo: &mut Memo, context: ContextKey, site: SiteId| {
            PointKey(memo.get(context.0, site, move || tree.lock().point(context, site).0))
        };
        batch.points.resize(batch.accesses.len(), PointKey(0));
        let (mut spans, mut done) = (&batch.spans[..], 0);
        while done < batch.accesses.len() {
            (spans, done) = recall_points(memo, spans, &batch.accesses, &mut batch.points, done);
            let Some(span) = spans.first() else { break };
            batch.points[done] = point(memo, span.context, batch.accesses[done].site);
            done += 1;
        }
        for (index, mark) in batch.marks.iter().enumerate() {
            if let Event::Syscall(call) = &mark.event {
                let context = batch.context_of_block(mark.block.saturating_sub(1) as usize);
                batch.syscall_points.push((index, point(memo, context, call.site)));
            }
        }
    }
}

/// Goes through one batch.
struct Reader<'r, 'a> {
    contexts: &'a Contexts<'a>,
    segment: &'r Segment,
    batch: &'r Batch,
    thread: &'r mut Thread<'a>,
    callees: &'r mut Memo,
    inherited: &'r mut FxHashMap<ThreadId, Stack>,
}

impl Reader<'_, '_> {
    /// Adds the context from each change on.
    fn read(&mut self, spans: &mut Vec<Span>) -> Result<(), SourceError> {
        let batch = self.batch;
        let mut calls = &batch.calls[..];
        for mark in batch.marks.iter().map(Some).chain([None]) {
            while let [call, later @ ..] = calls
                && mark.is_none_or(|mark| call.block <= mark.block)
            {
                self.call(call);
                let context = self.thread.stack.context();
                spans.push(Span { block: call.block, access: call.access, context });
                calls = later;
            }
            if let Some(mark) = mark
                && self.mark(mark)?
            {
                let context = self.thread.stack.context();
                spans.push(Span { block: mark.block, access: mark.access, context });
            }
        }
        self.fork(batch.position + batch.instructions);
        Ok(())
    }

    #[inline]
    fn call(&mut self, call: &Call) {
        let Thread { stack, openers, .. } = self.thread;
        let (step, ends_through) = match call.kind {
            CallKind::Call => (Step::Call(call.site), call.slot),
            CallKind::TailCall => (Step::TailCall(call.site), call.slot.saturating_sub(1)),
            CallKind::Return => return stack.leave_through(call.slot),
            CallKind::LongJump => return stack.long_jump(call.slot),
        };
        stack.leave_through(ends_through);
        let Contexts { subject, tree, .. } = self.contexts;
        let opener = openers.as_mut().and_then(|openers| {
            let time = || regions::time_after(subject, self.segment, self.batch, call.block);
            openers.context(call.target, time, |path| tree.lock().follow(path))
        });
        let from = opener.unwrap_or(stack.context());
        let callee = self.callees.get(from.0, call.site, || tree.lock().enter(from, step).0);
        stack.push(Frame { slot: call.slot, context: ContextKey(callee), kind: FrameKind::Call });
    }

    /// Says whether the context may have changed.
    fn mark(&mut self, mark: &Mark) -> Result<bool, SourceError> {
        let batch = self.batch;
        match mark.event {
            Event::SignalEntry { signal, stack_pointer, interrupted } => {
                let is_high = stack_pointer > interrupted;
                let kind = if is_high { FrameKind::HighSignal } else { FrameKind::Signal };
                self.enter(Step::Signal(signal), stack_pointer.saturating_add(SIGNAL_SLOT), kind);
            }
            Event::SignalReturn { stack_pointer } => {
                self.thread.stack.leave_through(stack_pointer);
                self.thread.stack.leave_handler();
            }
            Event::OpenCalls(ref calls) => self.open_window(calls)?,
            Event::Gap => self.thread.stack = Stack::default(),
            Event::Syscall(_) if self.forks_before(batch.position + batch.instructions) => {
                let blocks = batch.blocks[..mark.block as usize].iter();
                self.fork(
                    batch.position + blocks.map(|block| u64::from(block.length)).sum::<u64>(),
                );
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn enter(&mut self, step: Step, slot: u64, kind: FrameKind) {
        let context = self.contexts.tree.lock().enter(self.thread.stack.context(), step);
        self.thread.stack.push(Frame { slot, context, kind });
    }

    fn open_window(&mut self, calls: &[OpenCall]) -> Result<(), SourceError> {
        self.thread.stack = Stack::default();
        let addresses = calls.iter().map(|call| call.return_address);
        let steps = self.contexts.return_addresses.steps(self.segment, addresses)?;
        for (step, call) in steps.into_iter().zip(calls) {
            self.enter(step, call.stack_pointer, FrameKind::Call);
        }
        Ok(())
    }

    fn forks_before(&self, position: u64) -> bool {
        self.thread.forks.first().is_some_and(|fork| fork.0 < position)
    }

    /// Gives the stack to the children that were forked before a position.
    fn fork(&mut self, position: u64) {
        while self.forks_before(position) {
            self.inherited.insert(self.thread.forks[0].1, self.thread.stack.clone());
            self.thread.forks = &self.thread.forks[1..];
        }
    }
}

/// Fills in points from one access on, until the memo has none at hand. Returns that access, and the
/// spans from its own on.
#[inline(never)]
fn recall_points<'s>(
    memo: &Memo,
    mut spans: &'s [Span],
    accesses: &[Access],
    points: &mut [PointKey],
    mut done: usize,
) -> (&'s [Span], usize) {
    while let [span, later @ ..] = spans {
        let end = later.first().map_or(accesses.len(), |next| next.access as usize);
        for (access, point) in accesses[done..end].iter().zip(&mut points[done..end]) {
            let Some(key) = memo.recall(span.context.0, access.site) else { return (spans, done) };
            (*point, done) = (PointKey(key), done + 1);
        }
        spans = later;
    }
    (spans, done)
}
