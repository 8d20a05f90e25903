//! A thread's call stack, of which the lower part may be unknown.
//!
//! Each frame knows where its return address lies. A frame ends when the stack pointer is seen above
//! that, however it got there, so calls and returns need not match.

use super::join::Start;
use crate::events::ContextKey;

#[derive(Clone, Copy)]
pub struct Frame {
    pub slot: u64,
    pub context: ContextKey,
    pub kind: FrameKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameKind {
    Call,
    Signal,
    /// A signal whose handler has a stack of its own, above the interrupted one.
    HighSignal,
}

/// A way to end frames.
#[derive(Clone, Copy)]
pub enum Exit {
    /// Those at the top whose slots are at or below this address.
    Through(u64),
    /// The top one, if it is a signal's.
    SignalReturn,
    /// A long jump that leaves this stack pointer.
    LongJump(u64),
    /// All down to the innermost [`FrameKind::HighSignal`], and that.
    Handler,
}

/// What must be done once the starting stack is known.
pub enum Entry {
    /// Frames of it end. The key stands for the context that is left.
    Exit(Exit, ContextKey),
    /// A segment starts with what is left of it, and these frames on top.
    Handover(Start, Vec<Frame>),
}

/// The part of a stack that a segment started with, while it is unknown.
pub struct Base {
    /// Its context, after all that is in the log.
    context: ContextKey,
    /// If set, its top slot lies above this.
    floor: Option<u64>,
    pub log: Vec<Entry>,
}

#[derive(Default)]
pub struct Stack {
    pub frames: Vec<Frame>,
    pub base: Option<Base>,
}

impl Stack {
    /// A stack of which nothing is known. `context` will stand for its context.
    pub fn unknown(context: ContextKey) -> Self {
        let log = vec![Entry::Exit(Exit::Through(0), context)];
        Self { frames: Vec::new(), base: Some(Base { context, floor: Some(0), log }) }
    }

    #[inline]
    pub fn context(&self) -> ContextKey {
        match self.frames.last() {
            Some(frame) => frame.context,
            None => self.base.as_ref().map_or(ContextKey::ROOT, |base| base.context),
        }
    }

    /// A tail call takes over the frame of its caller, so a chain of them needs no room.
    #[inline]
    pub fn push(&mut self, frame: Frame) {
        match self.frames.last_mut() {
            Some(top) if (top.slot, top.kind) == (frame.slot, frame.kind) => {
                *top = frame;
            }
            _ => self.frames.push(frame),
        }
    }

    /// Ends frames. If that reaches the base, `unknown` gives a key for the context that is left.
    #[inline]
    pub fn exit(&mut self, exit: Exit, unknown: &mut impl FnMut() -> ContextKey) {
        let reaches_base = match (exit, self.frames.last()) {
            (_, None) => true,
            (Exit::Through(slot), _) => {
                while self.frames.pop_if(|top| top.slot <= slot).is_some() {}
                self.frames.is_empty()
            }
            (Exit::SignalReturn, _) => {
                self.frames.pop_if(|top| top.kind != FrameKind::Call);
                false
            }
            (Exit::LongJump(pointer), Some(top)) => {
                return self.long_jump(pointer, pointer < top.slot, unknown);
            }
            (Exit::Handler, _) => {
                let signal =
                    self.frames.iter().rposition(|frame| frame.kind == FrameKind::HighSignal);
                self.frames.truncate(signal.unwrap_or(0));
                signal.is_none()
            }
        };
        if reaches_base && let Some(base) = &mut self.base {
            base.floor = match exit {
                Exit::Through(slot) if Some(slot) <= base.floor => return,
                Exit::Through(slot) => Some(slot),
                _ => None,
            };
            base.context = unknown();
            base.log.push(Entry::Exit(exit, base.context));
        }
    }

    /// Only a jump to another stack goes down: out of a handler whose own stack lies higher.
    #[cold]
    fn long_jump(&mut self, pointer: u64, down: bool, unknown: &mut impl FnMut() -> ContextKey) {
        if down {
            self.exit(Exit::Handler, unknown);
        }
        self.exit(Exit::Through(pointer.saturating_sub(1)), unknown);
    }
}
