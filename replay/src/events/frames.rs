//! One thread's call stack, and the rules by which its frames begin and end. Nothing else decides that.
//!
//! Each frame knows where its return address lies. A frame ends when the stack pointer is seen above
//! that, however it got there, so calls and returns need not match.

use std::hint::select_unpredictable;

use rewake_formats::trace::{SiteId, ThreadId};

use super::{Batch, Call, CallKind, Callers, ChangeKind, Event, Mark, StackChange};

/// A signal's frame must outlast the handler's `ret`, and the `rt_sigreturn` one word above that.
const SIGNAL_SLOT: u64 = 16;

/// Many more frames than fit on a usual stack. A made-up trace could call without end.
const MAX_DEPTH: usize = 1 << 22;

/// How many places for frames are kept beyond the open ones.
const SPARE_FRAMES: usize = 64;

/// One that is open.
#[derive(Clone, Copy)]
pub struct Frame {
    slot: u64,
    /// As in [`StackChange::opener`].
    opener: u32,
    kind: FrameKind,
}

#[derive(Clone, Copy, PartialEq)]
enum FrameKind {
    Call,
    Signal,
    /// A signal whose handler has a stack of its own, above the interrupted one.
    HighSignal,
}

/// It stands for the code outside all frames.
const OUTSIDE: Frame = Frame { slot: u64::MAX, opener: 0, kind: FrameKind::Call };

/// Reads the calls and marks of one thread's batches, and writes [`Batch::stack`].
#[derive(Clone)]
pub struct CallStack {
    /// By depth. Those past `depth` have ended.
    frames: Vec<Frame>,
    depth: usize,
    /// By depth, as the last batch left them.
    callers: Vec<Callers>,
}

impl Default for CallStack {
    fn default() -> Self {
        Self { frames: vec![OUTSIDE], depth: 0, callers: vec![Callers::default()] }
    }
}

fn is_changed_by(event: &Event) -> bool {
    matches!(
        event,
        Event::SignalEntry { .. } | Event::SignalReturn { .. } | Event::OpenCalls(_) | Event::Gap
    )
}

impl CallStack {
    /// Takes the thread's next batch. A child of `fork` starts with `inherited` frames.
    ///
    /// `forks` are the position and child of each fork in the batch, ascending. It returns the frames of
    /// those children.
    pub fn follow(
        &mut self,
        batch: &mut Batch,
        inherited: &[Frame],
        mut forks: &[(u64, ThreadId)],
    ) -> Vec<(ThreadId, Vec<Frame>)> {
        let changes = &mut batch.stack;
        let mut writer = Writer { stack: self, changes, block: 0, access: 0, site: SiteId(0) };
        writer.note(ChangeKind::Start);
        writer.inherit(inherited);
        let mut children = Vec::new();
        let mut calls = &batch.calls[..];
        for mark in batch.marks.iter().map(Some).chain([None]) {
            match mark.map(|mark| &mark.event) {
                Some(Event::Syscall(_)) if !forks.is_empty() => {}
                Some(event) if !is_changed_by(event) => continue,
                _ => {}
            }
            let blocks = mark.map_or(batch.blocks.len(), |mark| mark.block as usize);
            let due = calls.partition_point(|call| call.block as usize <= blocks);
            writer.transfer_all(calls.split_off(..due).unwrap_or_default());
            if !forks.is_empty() {
                let lengths = batch.blocks[..blocks].iter().map(|block| u64::from(block.length));
                let position = mark.map_or(u64::MAX, |_| batch.position + lengths.sum::<u64>());
                let due = forks.partition_point(|fork| fork.0 < position);
                for &(_, child) in forks.split_off(..due).unwrap_or_default() {
                    children.push((child, writer.frames().to_vec()));
                    batch.forks.push((writer.changes.len() - 1, child));
                }
            }
            mark.into_iter().for_each(|mark| writer.mark(mark));
        }
        self.finish(batch);
        children
    }

    /// Gives a batch the callers of the earlier frames that it ran in, and keeps those of its own.
    fn finish(&mut self, batch: &mut Batch) {
        let last = batch.stack.len() - 1;
        let mut openers = Vec::new();
        batch.list_openers(0, last, &mut openers);
        let lowest = batch.stack[openers.first().map_or(last, |first| first - 1)].depth;
        batch.earlier_callers.extend(self.callers[lowest as usize..].iter().rev());
        for opener in openers {
            let before = self.callers[batch.stack[opener - 1].depth as usize];
            let change = &batch.stack[opener];
            self.callers.truncate(change.depth as usize);
            self.callers.push(Callers::after(change, before));
        }
        self.callers.truncate(self.depth + 1);
        self.frames.truncate(self.depth + 1 + SPARE_FRAMES);
        let open = self.frames[..=self.depth].iter_mut().rev();
        open.take_while(|frame| frame.opener != 0).for_each(|frame| frame.opener = 0);
    }

    /// Makes a place for the next frame, unless that is one too many.
    #[inline]
    fn make_room(&mut self) {
        if self.frames.len() == self.depth + 1 {
            self.frames.resize((self.depth + SPARE_FRAMES).min(MAX_DEPTH) + 1, OUTSIDE);
        }
    }
}

/// Applies one batch to a stack.
struct Writer<'w> {
    stack: &'w mut CallStack,
    changes: &'w mut Vec<StackChange>,
    /// The place and the instruction of what is being applied.
    block: u32,
    access: u32,
    site: SiteId,
}

impl Writer<'_> {
    /// The open ones, outermost first.
    fn frames(&self) -> &[Frame] {
        &self.stack.frames[1..=self.stack.depth]
    }

    fn inherit(&mut self, frames: &[Frame]) {
        frames.iter().for_each(|frame| self.push(ChangeKind::Inherited, frame.slot, frame.kind));
    }

    fn transfer_all(&mut self, mut calls: &[Call]) {
        loop {
            self.stack.make_room();
            let done = transfer_matching(self.stack, calls, self.changes);
            let [call, later @ ..] = &calls[done..] else { return };
            self.transfer(call);
            calls = later;
        }
    }

    fn mark(&mut self, mark: &Mark) {
        self.block = mark.block;
        self.access = mark.access;
        match mark.event {
            Event::SignalEntry { signal, stack_pointer, interrupted } => {
                let is_high = stack_pointer > interrupted;
                let kind = if is_high { FrameKind::HighSignal } else { FrameKind::Signal };
                let slot = stack_pointer.saturating_add(SIGNAL_SLOT);
                self.push(ChangeKind::Signal(signal), slot, kind);
            }
            Event::SignalReturn { .. } => {
                let signal = self.frames().iter().rposition(|frame| frame.kind != FrameKind::Call);
                self.keep(signal.unwrap_or(self.stack.depth), ChangeKind::Leave);
            }
            Event::OpenCalls(ref calls) => {
                self.reset();
                for call in calls {
                    self.push(ChangeKind::Earlier, call.stack_pointer, FrameKind::Call);
                }
            }
            Event::Gap => self.reset(),
            _ => {}
        }
    }

    #[inline]
    fn transfer(&mut self, &Call { kind, site, block, access, slot, .. }: &Call) {
        self.block = block;
        self.access = access;
        self.site = site;
        let depth = self.stack.depth;
        match kind {
            CallKind::Call => {
                self.keep(self.count_above(depth, slot), ChangeKind::Leave);
                self.push(ChangeKind::Call, slot, FrameKind::Call);
            }
            CallKind::TailCall => {
                self.keep(self.count_above(depth, slot.saturating_sub(1)), ChangeKind::Leave);
                match self.frames().last() {
                    Some(top) if (top.slot, top.kind) == (slot, FrameKind::Call) => {
                        self.begin(ChangeKind::TailCall);
                    }
                    _ => self.push(ChangeKind::Jump, slot, FrameKind::Call),
                }
            }
            CallKind::Return | CallKind::LongJump if depth == 0 => self.reset(),
            CallKind::Return => {
                let kept = self.count_above(depth, slot);
                let matches = self.frames().get(kept).is_some_and(|frame| frame.slot == slot);
                self.keep(kept, if matches { ChangeKind::Return } else { ChangeKind::Leave });
            }
            CallKind::LongJump => self.long_jump(slot),
        }
    }

    /// Only a jump to another stack goes down: out of a handler whose own stack lies higher.
    #[cold]
    fn long_jump(&mut self, stack_pointer: u64) {
        let frames = self.frames();
        let mut depth = frames.len();
        if frames.last().is_some_and(|top| stack_pointer < top.slot) {
            depth = frames.iter().rposition(|it| it.kind == FrameKind::HighSignal).unwrap_or(0);
        }
        self.keep(self.count_above(depth, stack_pointer.saturating_sub(1)), ChangeKind::Leave);
    }

    /// How many of the outermost `depth` frames outlast a stack pointer above an address.
    #[inline]
    fn count_above(&self, depth: usize, address: u64) -> usize {
        let last = self.frames()[..depth].iter().rposition(|frame| frame.slot > address);
        last.map_or(0, |index| index + 1)
    }

    /// Ends the frames past a depth.
    #[inline]
    fn keep(&mut self, depth: usize, change: ChangeKind) {
        if depth < self.stack.depth {
            self.stack.depth = depth;
            self.note(change);
        }
    }

    fn reset(&mut self) {
        self.stack.depth = 0;
        self.begin(ChangeKind::Reset);
    }

    fn push(&mut self, change: ChangeKind, slot: u64, kind: FrameKind) {
        self.keep(MAX_DEPTH - 1, ChangeKind::Leave);
        self.stack.make_room();
        self.stack.depth += 1;
        self.stack.frames[self.stack.depth] = Frame { slot, opener: 0, kind };
        self.begin(change);
    }

    #[inline]
    fn begin(&mut self, change: ChangeKind) {
        self.stack.frames[self.stack.depth].opener = self.changes.len() as u32;
        self.note(change);
    }

    #[inline]
    fn note(&mut self, kind: ChangeKind) {
        let Self { block, access, site, .. } = *self;
        let Frame { slot, opener, .. } = self.stack.frames[self.stack.depth];
        let depth = self.stack.depth as u32;
        self.changes.push(StackChange { kind, block, access, depth, opener, site, slot });
    }
}

/// Takes calls that end no frame, and returns that end just their own, with no branch on which is
/// which. Says how many came before the first other transfer.
#[inline(never)]
fn transfer_matching(
    stack: &mut CallStack,
    calls: &[Call],
    changes: &mut Vec<StackChange>,
) -> usize {
    let first = changes.len();
    let frames = &mut stack.frames[..];
    let mut depth = stack.depth;
    for &Call { kind, site, block, access, slot, .. } in calls {
        let near = frames.get_mut(depth.wrapping_sub(1)..).and_then(<[_]>::first_chunk_mut);
        let Some([outer, top, inner]) = near else { break };
        let is_call = kind == CallKind::Call;
        let is_return = kind == CallKind::Return;
        let bound = select_unpredictable(is_call, top.slot, outer.slot);
        if !((slot < bound) & (is_call | is_return & (slot == top.slot))) {
            break;
        }
        let index = changes.len() as u32;
        *inner = Frame { slot, opener: index, kind: FrameKind::Call };
        depth = depth + 2 * usize::from(is_call) - 1;
        let opener = select_unpredictable(is_call, index, outer.opener);
        let kind = select_unpredictable(is_call, ChangeKind::Call, ChangeKind::Return);
        changes.push(StackChange { kind, block, access, depth: depth as u32, opener, site, slot });
    }
    stack.depth = depth;
    changes.len() - first
}
