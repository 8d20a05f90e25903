//! The loops and calls that a thread is in, and since when.
//!
//! Time is the number of the thread's accesses. A load that comes after a loop was entered, but
//! before its current iteration began, is from an earlier iteration. That is true of one loop at most.
//!
//! Only the order of a time among the *milestones* matters: the times at which the open frames and loops
//! were entered and last iterated. Each worker numbers those from the start, and counts on from there.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    loaded::Loader,
    loops::{LoopId, Loops, Place},
    turns::{self, Turn},
};
use crate::events::Batch;

/// Past this, times are renumbered, so that they fit in 32 bits.
pub const LATE: u32 = if cfg!(test) { 1 << 8 } else { 1 << 30 };

#[derive(Clone)]
pub struct Nest<'a> {
    loops: &'a Loops,
    stack: Range<u64>,
    /// Both outermost first.
    open: Vec<OpenLoop>,
    frames: Vec<Frame>,
    /// How many of the open loops belong to callers.
    base: usize,
    /// The times of the batch's first access, and of the next batch's.
    start: u32,
    end: u32,
    /// What happens in the batch, each with the accesses before it, and how many of those are done.
    turns: Arc<Vec<(u32, Turn)>>,
    done: usize,
    /// The first access that a turn to come lies before.
    next: u32,
    /// Where the next batch would start with no turn.
    last: Place,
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

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OpenLoop {
    pub id: LoopId,
    pub entered: u32,
    pub iterated: u32,
}

/// The loop, among some that are open, that was in an earlier iteration at a time.
#[inline(always)]
pub fn scope(open: &[OpenLoop], time: u32) -> LoopId {
    let entered = match open.last() {
        Some(last) if last.entered <= time => Some(last),
        _ => open[..open.partition_point(|open| open.entered <= time)].last(),
    };
    entered.map_or(0, |open| std::hint::select_unpredictable(time < open.iterated, open.id, 0))
}

/// What a time becomes when some milestones are numbered from the start.
pub fn rank(milestones: &[u32], time: u32) -> u32 {
    Loader::RETIRED + 1 + milestones.partition_point(|&milestone| milestone <= time) as u32
}

#[derive(Clone, Copy)]
struct Frame {
    /// Where its return address lies.
    slot: u64,
    entered: u32,
    /// Its caller's [`Nest::base`].
    base: usize,
}

impl<'a> Nest<'a> {
    pub fn new(loops: &'a Loops, stack: Range<u64>) -> Self {
        let start = Loader::RETIRED + 1;
        Self {
            loops,
            stack,
            open: Vec::new(),
            frames: Vec::new(),
            base: 0,
            start,
            end: start,
            turns: Arc::default(),
            done: 0,
            next: 0,
            last: Place::UNKNOWN,
            innermost: Innermost { since: start, id: 0, iterated: 0 },
        }
    }

    /// The time of the batch's first access.
    pub fn start(&self) -> u32 {
        self.start
    }

    /// That of the next batch's.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Goes on to the thread's next batch.
    pub fn begin(&mut self, batch: &Batch) {
        self.advance(u32::MAX);
        self.start = self.end;
        self.end = self.start + batch.accesses.len() as u32;
        self.done = 0;
        self.next = 0;
        // Copies share the list. A thread that sleeps needs no room in it.
        if Arc::strong_count(&self.turns) > 1 || batch.is_lone_syscall() {
            self.turns = Arc::default();
        }
        self.last = turns::list(self.loops, batch, self.last, Arc::make_mut(&mut self.turns));
    }

    pub fn shrink_to_fit(&mut self) {
        Arc::make_mut(&mut self.turns).shrink_to_fit();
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
        while let Some(&(before, turn)) = self.turns.get(self.done) {
            if before > access {
                self.next = before;
                break;
            }
            self.done += 1;
            let now = self.start + before;
            match turn {
                Turn::Reach(place) => self.reach(place, now),
                Turn::Enter(slot) => self.enter(slot, now),
                Turn::TailCall => {
                    self.open.truncate(self.base);
                    self.frames.last_mut().into_iter().for_each(|frame| frame.entered = now);
                }
                Turn::Leave(depth) => self.leave(depth),
                Turn::LeaveLoops(depth) => {
                    self.leave(depth);
                    self.open.truncate(self.base);
                }
            }
        }
        self.note_innermost();
    }

    fn note_innermost(&mut self) {
        let called = self.frames.last().map_or(0, |frame| frame.entered).max(Loader::RETIRED + 1);
        let (entered, id, iterated) =
            self.open.last().map_or((0, 0, 0), |open| (open.entered, open.id, open.iterated));
        self.innermost = Innermost { since: called.max(entered), id, iterated };
    }

    /// Whether an address [`is_reused`](Self::is_reused) since a load at a time, and if it is not,
    /// that load's [`scope`]. `guess` is a place among the open loops, which it keeps for the next time.
    #[inline(always)]
    pub fn relate(&self, address: u64, time: u32, guess: &mut u8) -> (bool, LoopId) {
        let Innermost { since, id, iterated } = self.innermost;
        if time >= since {
            return (false, std::hint::select_unpredictable(time < iterated, id, 0));
        }
        if self.is_reused(address, time) {
            return (true, 0);
        }
        // A load mostly finds the last one as deep among the loops as before.
        let guessed = usize::from(*guess);
        let is_entered = |open: &OpenLoop| open.entered <= time;
        let last = self.open.get(guessed).filter(|open| is_entered(open));
        if let Some(last) = last.filter(|last| time < last.iterated) {
            return (false, last.id);
        }
        if last.is_some() && !self.open.get(guessed + 1).is_some_and(is_entered) {
            return (false, 0);
        }
        let entered = &self.open[..self.open.partition_point(is_entered)];
        *guess = entered.len().saturating_sub(1) as u8;
        (false, scope(entered, time))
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

    /// Outermost first.
    pub fn open(&self) -> &[OpenLoop] {
        &self.open
    }

    /// When the frame that holds an address was entered; 0 if none does.
    #[inline]
    pub fn frame_of(&self, address: u64) -> u32 {
        let frames = if self.stack.contains(&address) { &self.frames[..] } else { &[] };
        let holder = frames.iter().rfind(|frame| (address..self.stack.end).contains(&frame.slot));
        holder.map_or(0, |frame| frame.entered)
    }

    /// Numbers the milestones from the start, and returns their old times, ascending. Equal ones get
    /// different numbers, since the scout has no accesses to tell them apart by.
    pub fn renumber(&mut self) -> Vec<u32> {
        let mut old = Vec::new();
        let mut renew = |time: &mut u32| {
            old.push(*time);
            *time = Loader::RETIRED + 1 + old.len() as u32;
        };
        // The loops that a frame's callers have open end where the next frame's base is.
        let bases =
            Vec::from_iter(self.frames.iter().skip(1).map(|frame| frame.base).chain([self.base]));
        let mut frames = self.frames.iter_mut().zip(bases).peekable();
        for (index, open) in self.open.iter_mut().enumerate() {
            while let Some((frame, _)) = frames.next_if(|&(_, base)| base <= index) {
                renew(&mut frame.entered);
            }
            renew(&mut open.entered);
            renew(&mut open.iterated);
        }
        frames.for_each(|(frame, _)| renew(&mut frame.entered));
        let length = self.end - self.start;
        self.start = rank(&old, u32::MAX) + 1;
        self.end = self.start + length;
        self.note_innermost();
        old
    }

    #[inline(always)]
    fn reach(&mut self, place: Place, now: u32) {
        let id = place.inside();
        while let Some(last) = self.open[self.base..].last_mut() {
            if last.id == id {
                if place.is_head() {
                    last.iterated = now;
                }
                return;
            }
            if self.loops.holds(last.id, id) {
                break;
            }
            self.open.pop();
        }
        let outer = self.open[self.base..].last().map_or(0, |o| o.id);
        let first = self.open.len();
        let mut id = id;
        while id != outer {
            self.open.push(OpenLoop { id, entered: now, iterated: now });
            id = self.loops.parent(id);
        }
        self.open[first..].reverse();
    }

    #[inline(always)]
    fn enter(&mut self, slot: u64, now: u32) {
        self.frames.push(Frame { slot, entered: now, base: self.base });
        self.base = self.open.len();
    }

    #[inline(always)]
    fn leave(&mut self, depth: u32) {
        while self.frames.len() > depth as usize
            && let Some(frame) = self.frames.pop()
        {
            self.open.truncate(self.base);
            self.base = frame.base;
        }
    }
}
