//! Follows one segment's calls, and fills each batch's contexts.

use rewake_formats::trace::{OpenCall, Segment, SiteId, ThreadId};

use super::{
    Contexts,
    join::Start,
    regions::{self, Openers},
    stack::{Exit, Frame, FrameKind, Stack},
    tree::Step,
};
use crate::{
    events::{
        Access, Batch, Batches, Call, CallKind, ContextKey, Event, Mark, PointKey, SourceError,
        Span,
    },
    maps::Memo,
};

const TOO_MANY: &str = "the program has too many calling contexts; pass --no-contexts";

/// A signal's frame must outlast the handler's `ret`, and the `rt_sigreturn` one word above that.
const SIGNAL_SLOT: u64 = 16;

pub struct Tracker<'a> {
    contexts: &'a Contexts<'a>,
    batches: Box<dyn Batches + 'a>,
    segment: &'a Segment,
    start: Start,
    /// The position at which the current batch starts.
    position: u64,
    stack: Stack,
    /// The forks of this segment that are still to come.
    forks: &'a [(u64, ThreadId)],
    /// The regions that this thread may work in.
    openers: Option<Openers<'a>>,
    callees: Memo,
    /// None unless points are wanted.
    points: Option<Memo>,
}

impl<'a> Tracker<'a> {
    pub fn new(
        contexts: &'a Contexts,
        segment: &'a Segment,
        batches: Box<dyn Batches + 'a>,
        wants_points: bool,
    ) -> Self {
        let (trace, thread) = (contexts.subject.trace, segment.thread);
        let segments = &trace.threads()[thread.index()].segments;
        let index = segments.element_offset(segment).expect("it is one of its thread's");
        let forks = &contexts.forks[thread.index()];
        let before = |position| forks.partition_point(|fork| fork.0 < position);
        let stack = match index > 0 || contexts.is_forked(thread) {
            true => Stack::unknown(contexts.lock().tree.unknown()),
            false => Stack::default(),
        };
        Self {
            contexts,
            batches,
            segment,
            start: (thread, index),
            position: segment.start,
            stack,
            forks: &forks[before(segment.start)..before(segment.end)],
            openers: contexts.regions.openers(trace, thread),
            callees: Memo::default(),
            points: wants_points.then(Memo::default),
        }
    }

    /// The context from each place in a batch on.
    fn spans(&mut self, batch: &Batch, spans: &mut Vec<Span>) -> Result<(), SourceError> {
        spans.push(Span { block: 0, access: 0, context: self.stack.context() });
        let mut calls = &batch.calls[..];
        for mark in batch.marks.iter().map(Some).chain([None]) {
            while let [call, later @ ..] = calls
                && mark.is_none_or(|mark| call.block <= mark.block)
            {
                self.call(batch, call);
                let context = self.stack.context();
                spans.push(Span { block: call.block, access: call.access, context });
                calls = later;
            }
            if let Some(mark) = mark
                && self.mark(batch, mark)?
            {
                let context = self.stack.context();
                spans.push(Span { block: mark.block, access: mark.access, context });
            }
        }
        Ok(())
    }

    #[inline]
    fn call(&mut self, batch: &Batch, call: &Call) {
        let (step, ends_through) = match call.kind {
            CallKind::Call => (Step::Call(call.site), call.slot),
            CallKind::TailCall => (Step::TailCall(call.site), call.slot.saturating_sub(1)),
            CallKind::Return => return self.exit(Exit::Through(call.slot)),
            CallKind::LongJump => return self.exit(Exit::LongJump(call.slot)),
        };
        self.exit(Exit::Through(ends_through));
        let contexts = self.contexts;
        let opener = self.openers.as_mut().and_then(|openers| {
            let time = || regions::time_after(contexts.subject, self.segment, batch, call.block);
            openers.context(call.target, time, |path| contexts.lock().tree.follow(path))
        });
        let from = opener.unwrap_or(self.stack.context());
        let callee =
            self.callees.get(from.0, call.site, || contexts.lock().tree.enter(from, step).0);
        self.stack.push(Frame {
            slot: call.slot,
            context: ContextKey(callee),
            kind: FrameKind::Call,
        });
    }

    /// Says whether the context may have changed.
    fn mark(&mut self, batch: &Batch, mark: &Mark) -> Result<bool, SourceError> {
        match mark.event {
            Event::SignalEntry { signal, stack_pointer, interrupted } => {
                let kind = if stack_pointer > interrupted {
                    FrameKind::HighSignal
                } else {
                    FrameKind::Signal
                };
                self.enter(Step::Signal(signal), stack_pointer.saturating_add(SIGNAL_SLOT), kind);
            }
            Event::SignalReturn { stack_pointer } => {
                self.exit(Exit::Through(stack_pointer));
                self.exit(Exit::SignalReturn);
            }
            Event::OpenCalls(ref calls) => self.open_window(calls)?,
            Event::Gap => self.contexts.lock().release(self.start, &mut self.stack),
            Event::Syscall(_) if self.forks_before(self.position + batch.instructions) => {
                let blocks = batch.blocks[..mark.block as usize].iter();
                self.fork(self.position + blocks.map(|block| u64::from(block.length)).sum::<u64>());
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline]
    fn exit(&mut self, exit: Exit) {
        self.stack.exit(exit, &mut || self.contexts.lock().tree.unknown());
    }

    fn enter(&mut self, step: Step, slot: u64, kind: FrameKind) {
        let context = self.contexts.lock().tree.enter(self.stack.context(), step);
        self.stack.push(Frame { slot, context, kind });
    }

    fn open_window(&mut self, calls: &[OpenCall]) -> Result<(), SourceError> {
        self.contexts.lock().release(self.start, &mut self.stack);
        let addresses = calls.iter().map(|call| call.return_address);
        let steps = self.contexts.return_addresses.steps(self.segment, addresses)?;
        for (step, call) in steps.into_iter().zip(calls) {
            self.enter(step, call.stack_pointer, FrameKind::Call);
        }
        Ok(())
    }

    fn forks_before(&self, position: u64) -> bool {
        self.forks.first().is_some_and(|fork| fork.0 < position)
    }

    /// Gives the stack to the children that were forked before a position.
    fn fork(&mut self, position: u64) {
        while self.forks_before(position) {
            self.contexts.lock().hand_over(&mut self.stack, (self.forks[0].1, 0));
            self.forks = &self.forks[1..];
        }
    }

    fn fill_points(&mut self, batch: &mut Batch) {
        let Some(memo) = &mut self.points else { return };
        let contexts = self.contexts;
        let point = |memo: &mut Memo, context: ContextKey, site: SiteId| {
            PointKey(memo.get(context.0, site, move || contexts.lock().tree.point(context, site).0))
        };
        batch.points.resize(batch.accesses.len(), PointKey(0));
        let (mut spans, mut done) = (&batch.spans[..], 0);
        loop {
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

    fn finish(&mut self) {
        self.fork(u64::MAX);
        let ((thread, index), mut shared) = (self.start, self.contexts.lock());
        if index + 1 < self.contexts.subject.trace.threads()[thread.index()].segments.len() {
            shared.hand_over(&mut self.stack, (thread, index + 1));
        }
        shared.release(self.start, &mut self.stack);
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

impl Batches for Tracker<'_> {
    fn steer(&mut self, limit: u64, skims: bool) {
        self.batches.steer(limit, skims);
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError> {
        let more = self.batches.fill(batch)?;
        self.contexts.lock().join(self.start, &mut self.stack);
        let mut spans = std::mem::take(&mut batch.spans);
        match self.contexts.subject.options.contexts {
            true => self.spans(batch, &mut spans)?,
            false => spans.push(Span { block: 0, access: 0, context: ContextKey::ROOT }),
        }
        batch.spans = spans;
        self.fill_points(batch);
        if self.contexts.lock().tree.is_too_large() {
            return Err(TOO_MANY.into());
        }
        self.position += batch.instructions;
        if !more {
            self.finish();
        }
        Ok(more)
    }
}
