//! A thread's call stack.
//!
//! Each frame knows where its return address lies. A frame ends when the stack pointer is seen above
//! that, however it got there, so calls and returns need not match.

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

#[derive(Clone, Default)]
pub struct Stack(Vec<Frame>);

impl Stack {
    #[inline]
    pub fn context(&self) -> ContextKey {
        self.0.last().map_or(ContextKey::ROOT, |frame| frame.context)
    }

    /// A tail call takes over the frame of its caller, so a chain of them needs no room.
    #[inline]
    pub fn push(&mut self, frame: Frame) {
        match self.0.last_mut() {
            Some(top) if (top.slot, top.kind) == (frame.slot, frame.kind) => *top = frame,
            _ => self.0.push(frame),
        }
    }

    /// Ends the frames at the top whose slots are at or below an address.
    #[inline]
    pub fn leave_through(&mut self, slot: u64) {
        while self.0.pop_if(|top| top.slot <= slot).is_some() {}
    }

    /// Ends the top frame, if it is a signal's.
    pub fn leave_handler(&mut self) {
        self.0.pop_if(|top| top.kind != FrameKind::Call);
    }

    /// Only a jump to another stack goes down: out of a handler whose own stack lies higher.
    #[cold]
    pub fn long_jump(&mut self, stack_pointer: u64) {
        if self.0.last().is_some_and(|top| stack_pointer < top.slot) {
            let signal = self.0.iter().rposition(|frame| frame.kind == FrameKind::HighSignal);
            self.0.truncate(signal.unwrap_or(0));
        }
        self.leave_through(stack_pointer.saturating_sub(1));
    }
}
