//! The calls of a thread that have not ended, each with the instructions that it has run.

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use crate::{
    events::{Call, CallKind},
    maps::DenseMap,
};

/// More frames than fit on a usual stack. A made-up trace could call without end.
const MAX_DEPTH: usize = 1 << 19;

/// A place on the stack. A transfer ends the frames that are below its own height.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Height {
    slot: u64,
    level: Level,
}

/// The order within one slot. Only the function that was called lasts through a chain of tail calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Level {
    TailCalled,
    Called,
    Above,
}

impl Height {
    #[inline]
    pub fn of(call: &Call) -> Self {
        let level = match call.kind {
            CallKind::LongJump => Level::TailCalled,
            CallKind::TailCall => Level::Called,
            CallKind::Call | CallKind::Return => Level::Above,
        };
        Self { slot: call.slot, level }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    height: Height,
    /// None until code runs that is no stub.
    function: Option<SiteId>,
    /// The thread's instructions when it started, and those of its callees since.
    start: u64,
    in_callees: u64,
}

impl Frame {
    /// The one that a transfer opens, if any, after so many of the thread's instructions.
    #[inline]
    pub fn opened_by(call: &Call, start: u64) -> Option<Self> {
        let level = match call.kind {
            CallKind::Call => Level::Called,
            CallKind::TailCall => Level::TailCalled,
            CallKind::Return | CallKind::LongJump => return None,
        };
        let height = Height { slot: call.slot, level };
        Some(Self { height, function: None, start, in_callees: 0 })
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
        if self.frames.len() < MAX_DEPTH {
            frame.function.iter().for_each(|site| *self.depths.entry(site.0) += 1);
            self.frames.push(frame);
        }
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

    /// Ends the innermost frame after so many of the thread's instructions, if it is below a height.
    #[inline]
    pub fn pop_below(&mut self, height: Height, now: u64) -> Option<Ended> {
        let Frame { function, start, in_callees, .. } =
            self.frames.pop_if(|frame| frame.height < height)?;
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
