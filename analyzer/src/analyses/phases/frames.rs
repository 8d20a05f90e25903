//! The calls of a thread that have not ended, each with the instructions that it has run.

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use crate::{
    events::{ChangeKind, StackChange},
    maps::DenseMap,
};

/// A place among the measured calls. One frame of the stack can hold two: the function that was called
/// lasts through a chain of tail calls, and the last function in that chain comes after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level {
    depth: u32,
    is_tail_call: bool,
}

impl Level {
    /// The lowest that a change leaves no call in. None unless it starts or ends a measured call.
    #[inline]
    pub fn ended_by(change: &StackChange) -> Option<Self> {
        let depth = change.depth;
        match change.kind {
            ChangeKind::Call => Some(Self { depth, is_tail_call: false }),
            ChangeKind::TailCall | ChangeKind::Jump => Some(Self { depth, is_tail_call: true }),
            ChangeKind::Return | ChangeKind::Leave => {
                Some(Self { depth: depth + 1, is_tail_call: false })
            }
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    level: Level,
    /// None until code runs that is no stub.
    function: Option<SiteId>,
    /// The thread's instructions when it started, and those of its callees since.
    start: u64,
    in_callees: u64,
}

impl Frame {
    /// One that starts after so many of the thread's instructions.
    #[inline]
    pub fn new(level: Level, start: u64) -> Self {
        Self { level, function: None, start, in_callees: 0 }
    }

    /// The same, if the thread had run so many more instructions before.
    pub fn delayed(self, instructions: u64) -> Self {
        Self { start: self.start + instructions, ..self }
    }
}

/// A call that has ended.
pub struct Ended {
    pub function: Option<SiteId>,
    /// Its instructions, with those of its callees and without.
    pub work: u64,
    pub own_work: u64,
    /// Whether no other frame is of the same function.
    pub is_outermost: bool,
}

#[derive(Default)]
pub struct Frames {
    frames: Vec<Frame>,
    /// By function: how many of the frames are its own.
    depths: DenseMap<u32>,
}

impl Frames {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn is_within(&mut self, function: SiteId) -> bool {
        self.depths.existing(function.0).is_some_and(|depth| *depth > 0)
    }

    /// Outermost first.
    pub fn into_vec(self) -> Vec<Frame> {
        self.frames
    }

    #[inline]
    pub fn push(&mut self, frame: Frame) {
        frame.function.iter().for_each(|site| *self.depths.entry(site.0) += 1);
        self.frames.push(frame);
    }

    /// Tells the innermost frame its function, unless it knows.
    #[inline]
    pub fn name_top(&mut self, function: impl FnOnce() -> Option<SiteId>) {
        if let Some(top) = self.frames.last_mut().filter(|top| top.function.is_none()) {
            top.function = function();
            top.function.iter().for_each(|site| *self.depths.entry(site.0) += 1);
        }
    }

    /// Notes that callees of the innermost frame have run so many instructions.
    #[inline]
    pub fn add_callees(&mut self, work: u64) {
        self.frames.last_mut().iter_mut().for_each(|caller| caller.in_callees += work);
    }

    /// Ends the innermost frame after so many of the thread's instructions, if it is at a level or deeper.
    #[inline]
    pub fn pop_from(&mut self, level: Level, now: u64) -> Option<Ended> {
        let Frame { function, start, in_callees, .. } =
            self.frames.pop_if(|frame| frame.level >= level)?;
        let work = now - start;
        self.add_callees(work);
        let is_outermost = function.is_some_and(|site| {
            let depth = self.depths.entry(site.0);
            *depth -= 1;
            *depth == 0
        });
        Some(Ended { function, work, own_work: work - in_callees, is_outermost })
    }
}
