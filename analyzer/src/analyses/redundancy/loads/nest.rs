//! The loops and calls that a thread is in, and since when.
//!
//! Time is the number of the thread's accesses. A load that comes after a loop was entered, but
//! before its current iteration began, is from an earlier iteration. That is true of one loop at most.

use std::ops::Range;

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use super::{
    loaded::Loader,
    loops::{LoopId, Loops, Place},
    turns::{self, Turn},
};
use crate::events::Batch;

/// Past this, times are renumbered, so that they fit in 32 bits.
const LATE: u32 = if cfg!(test) { 1 << 8 } else { 1 << 31 };

pub struct Nest<'a> {
    pub loops: &'a Loops,
    stack: Range<u64>,
    /// Both outermost first.
    open: Vec<OpenLoop>,
    frames: Vec<Frame>,
    /// How many of the open loops belong to callers.
    base: usize,
    /// The times of the batch's first access, and of the next batch's.
    start: u32,
    end: u32,
    /// The *positions*, or instructions so far plus one, at which those two batches start, and that
    /// of the last turn. Unlike times, they are the same in every shard.
    batches: (u64, u64),
    position: u64,
    /// What happens in the batch, each with the accesses and instructions before it, and how many
    /// of those are done.
    turns: Vec<(u32, u32, Turn)>,
    done: usize,
    /// The first access that a turn to come lies before.
    next: u32,
    innermost: Innermost,
}

/// All that matters to a load from within the innermost loop and frame, as most are.
#[derive(Clone, Copy)]
struct Innermost {
    /// When the later of the two was entered.
    since: u32,
    id: LoopId,
    iterated: u32,
}

#[derive(Clone, Copy)]
struct OpenLoop {
    id: LoopId,
    entered: u32,
    iterated: u32,
    /// The same as positions.
    positions: (u64, u64),
}

/// An open loop, with the positions at which it was entered and last iterated.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub name: Option<SiteId>,
    pub entered: u64,
    pub iterated: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    /// Where its return address lies.
    slot: u64,
    entered: u32,
    position: u64,
    /// Its caller's [`Nest::base`].
    base: usize,
    is_signal: bool,
}

impl<'a> Nest<'a> {
    pub fn new(loops: &'a Loops, stack: Range<u64>) -> Self {
        let (open, frames, turns) = Default::default();
        let start = Loader::RETIRED + 1;
        Self {
            loops,
            stack,
            open,
            frames,
            base: 0,
            start,
            end: start,
            batches: (1, 1),
            position: 0,
            turns,
            done: 0,
            next: 0,
            innermost: Innermost { since: start, id: 0, iterated: 0 },
        }
    }

    /// The time of the batch's first access.
    pub fn start(&self) -> u32 {
        self.start
    }

    /// Goes on to the thread's next batch. If that renumbers the times, returns how.
    pub fn begin(&mut self, batch: &Batch) -> Option<impl Fn(u32) -> u32 + use<>> {
        self.advance(u32::MAX);
        self.start = self.end;
        let new_time = (self.start > LATE).then(|| self.renumber());
        self.end = self.start + batch.accesses.len() as u32;
        self.batches = (self.batches.1, self.batches.1 + batch.instructions);
        (self.done, self.next) = (0, 0);
        turns::list(self.loops, batch, &mut self.turns);
        new_time
    }

    /// Goes on to one of the batch's accesses.
    #[inline(always)]
    pub fn advance(&mut self, access: u32) {
        if self.next <= access {
            self.take_turns(access);
        }
    }

    #[inline(never)]
    fn take_turns(&mut self, access: u32) {
        self.next = u32::MAX;
        while let Some(&(before, instructions, turn)) = self.turns.get(self.done) {
            if before > access {
                self.next = before;
                break;
            }
            self.done += 1;
            let now = self.start + before;
            self.position = self.batches.0 + u64::from(instructions);
            match turn {
                Turn::Reach(place) => self.reach(place, now),
                Turn::Call(slot) => self.enter(slot, now, false),
                Turn::Leave(slot) => self.leave(slot),
                Turn::Signal(slot) => self.enter(slot, now, true),
                Turn::SignalReturn => self.leave_handler(),
                Turn::Gap => (self.open, self.frames, self.base) = Default::default(),
            }
        }
        let called = self.frames.last().map_or(0, |frame| frame.entered).max(Loader::RETIRED + 1);
        let (entered, id, iterated) =
            self.open.last().map_or((0, 0, 0), |open| (open.entered, open.id, open.iterated));
        self.innermost = Innermost { since: called.max(entered), id, iterated };
    }

    /// Whether an address [`is_reused`](Self::is_reused) since a load at a time, and if it is not,
    /// that load's [`scope`](Self::scope).
    #[inline(always)]
    pub fn relate(&self, address: u64, time: u32) -> (bool, LoopId) {
        let Innermost { since, id, iterated } = self.innermost;
        if time >= since {
            return (false, std::hint::select_unpredictable(time < iterated, id, 0));
        }
        let is_reused = self.is_reused(address, time);
        (is_reused, std::hint::select_unpredictable(is_reused, 0, self.scope(time)))
    }

    /// The open loop that was in an earlier iteration at a time.
    #[inline(always)]
    pub fn scope(&self, time: u32) -> LoopId {
        let entered = match self.open.last() {
            Some(last) if last.entered <= time => Some(last),
            _ => self.open[..self.open.partition_point(|open| open.entered <= time)].last(),
        };
        entered.map_or(0, |open| std::hint::select_unpredictable(time < open.iterated, open.id, 0))
    }

    /// Whether an address has been given to another block or frame since a load at a time.
    #[inline(always)]
    pub fn is_reused(&self, address: u64, time: u32) -> bool {
        let holds = |frame: &Frame| (address..self.stack.end).contains(&frame.slot);
        let is_on_stack = (self.stack.start <= address) & (address < self.stack.end);
        // Nearly always, the innermost frame decides.
        let (is_later, is_held) = self.frames.last().map_or((false, false), |last| {
            (
                is_on_stack & (last.entered > time),
                (address <= last.slot) & (last.slot < self.stack.end),
            )
        });
        if is_later & !is_held {
            let mut later = self.frames.iter().rev().take_while(|frame| frame.entered > time);
            return time == Loader::RETIRED || later.any(holds);
        }
        is_later | (time == Loader::RETIRED)
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn runs(&self) -> Vec<Run> {
        let run = |&OpenLoop { id, positions: (entered, iterated), .. }: &OpenLoop| Run {
            name: self.loops.name(id),
            entered,
            iterated,
        };
        self.open.iter().map(run).collect()
    }

    /// How many of the loops that were open at a position still are, and whether the innermost of
    /// those has iterated since.
    pub fn survivors(&self, position: u64) -> (u32, bool) {
        let old = &self.open[..self.open.partition_point(|open| open.positions.0 <= position)];
        (old.len() as u32, old.last().is_some_and(|open| open.positions.1 > position))
    }

    /// The position at which the frame that holds an address began; 0 if none does.
    pub fn frame_of(&self, address: u64) -> u64 {
        let frames = if self.stack.contains(&address) { &self.frames[..] } else { &[] };
        let holder = frames.iter().rfind(|frame| (address..self.stack.end).contains(&frame.slot));
        holder.map_or(0, |frame| frame.position)
    }

    /// The start of time, and all times that are kept here, in order; and their positions.
    pub fn milestones(&self) -> (Vec<u32>, Vec<u64>) {
        let loops = self.open.iter();
        let loops = loops.flat_map(|o| [(o.entered, o.positions.0), (o.iterated, o.positions.1)]);
        let frames = self.frames.iter().map(|frame| (frame.entered, frame.position));
        let mut all: Vec<_> = loops.chain(frames).chain([(Loader::RETIRED, 0)]).collect();
        all.sort_unstable();
        all.into_iter().unzip()
    }

    #[inline(always)]
    fn reach(&mut self, place: Place, now: u32) {
        let id = place.inside();
        while let Some(last) = self.open[self.base..].last_mut() {
            if last.id == id {
                if place.is_head() {
                    (last.iterated, last.positions.1) = (now, self.position);
                }
                return;
            }
            if self.loops.holds(last.id, id) {
                break;
            }
            self.open.pop();
        }
        let (outer, first) = (self.open[self.base..].last().map_or(0, |o| o.id), self.open.len());
        let mut id = id;
        while id != outer {
            self.open.push(OpenLoop {
                id,
                entered: now,
                iterated: now,
                positions: (self.position, self.position),
            });
            id = self.loops.parent(id);
        }
        self.open[first..].reverse();
    }

    #[inline(always)]
    fn enter(&mut self, slot: u64, now: u32, is_signal: bool) {
        // A handler may run on a stack of its own, anywhere.
        if !is_signal && self.frames.last().is_some_and(|frame| frame.slot <= slot) {
            self.leave(slot);
        }
        self.frames.push(Frame {
            slot,
            entered: now,
            position: self.position,
            base: self.base,
            is_signal,
        });
        self.base = self.open.len();
    }

    #[inline(always)]
    fn leave(&mut self, slot: u64) {
        // The frames from before a window are not known, but their loops end too.
        if self.frames.is_empty() {
            self.open.clear();
        }
        while let Some(frame) = self.frames.pop_if(|frame| frame.slot <= slot) {
            self.open.truncate(self.base);
            self.base = frame.base;
        }
    }

    fn leave_handler(&mut self) {
        if let Some(frame) = self.frames.pop_if(|frame| frame.is_signal) {
            self.open.truncate(self.base);
            self.base = frame.base;
        }
    }

    /// Only the order of a time among those that are kept here matters, so it can become its rank.
    fn renumber(&mut self) -> impl Fn(u32) -> u32 + use<> {
        let (kept, _) = self.milestones();
        let rank = move |time| kept.partition_point(|&kept| kept <= time) as u32;
        for open in &mut self.open {
            (open.entered, open.iterated) = (rank(open.entered), rank(open.iterated));
        }
        self.frames.iter_mut().for_each(|frame| frame.entered = rank(frame.entered));
        self.start = rank(self.start) + 1;
        rank
    }
}
