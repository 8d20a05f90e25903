//! Merges the threads' batches in uniform order: as if each thread had a core, all of one speed.
//!
//! The running threads take turns by rising number, with one access each. Accesses made while waiting
//! in a runtime take no turn and are in no run. Where a wait ends, the thread is *held* until those
//! that it waited for have got there too. Time stamps only decide who waited for whom ([`holds`]).
//!
//! Threads replay independently, so each is pulled a batch at a time, however long its region is.

mod holds;
mod lane;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use holds::{Hold, Holds, Reason};
use lane::{Lane, Stop};
use rewake_formats::trace::{SpaceId, ThreadId, Trace, TraceError};

use super::{Timed, spaces::Spaces};
use crate::{
    events::{Batch, Run, Step, Steps},
    regions::Habits,
};

/// Turns batches into steps. It says which segment's batch it needs next.
#[derive(Clone)]
pub struct RoundRobin<'t> {
    trace: &'t Trace,
    segments: &'t [Timed<'t>],
    spaces: Spaces<'t>,
    /// By thread.
    lanes: Vec<Lane>,
    /// Each thread that has started and not ended is running, held, or on its way to one of those.
    running: BTreeSet<ThreadId>,
    holds: Holds,
    moving: VecDeque<ThreadId>,
    slice: Steps,
}

impl<'t> RoundRobin<'t> {
    pub fn new(trace: &'t Trace, segments: &'t [Timed<'t>]) -> Self {
        let mut lanes: Vec<_> = vec![Lane::default(); trace.threads().len()];
        for (index, timed) in segments.iter().enumerate() {
            lanes[timed.segment.thread.index()].segments.push_back(index);
        }
        let mut roots = Vec::new();
        for (id, thread) in (0..).map(ThreadId).zip(trace.threads()) {
            match thread.start.parent {
                Some(parent) => lanes[parent.thread.index()].add_child(parent.position, id),
                None => roots.push(id),
            }
        }
        let mut merger = Self {
            trace,
            segments,
            spaces: Spaces::new(trace),
            lanes,
            running: BTreeSet::new(),
            holds: Holds::default(),
            moving: VecDeque::new(),
            slice: Steps::default(),
        };
        roots.into_iter().for_each(|thread| merger.start(thread));
        merger.advance(false);
        merger
    }

    /// The index of the segment whose next batch is needed; none when all is merged.
    pub fn needs(&self) -> Option<usize> {
        self.lanes[self.moving.front()?.index()].segments.front().copied()
    }

    /// Takes the batch that was needed, and merges until it needs another.
    pub fn supply(&mut self, batch: Arc<Batch>, with_runs: bool) -> Result<Steps, TraceError> {
        let timed = &self.segments[self.needs().expect("a batch was needed")];
        self.slice.steps.extend(self.spaces.open_window(timed)?);
        self.slice.joined = Some(batch.clone());
        self.lanes[batch.thread.index()].load(timed, batch);
        self.advance(with_runs);
        Ok(std::mem::take(&mut self.slice))
    }

    pub fn next_access(&self, thread: ThreadId) -> Option<usize> {
        self.lanes[thread.index()].next_access()
    }

    fn space(&self, thread: ThreadId) -> SpaceId {
        self.trace.threads()[thread.index()].start.space
    }

    fn start(&mut self, thread: ThreadId) {
        self.holds.start(self.space(thread));
        self.moving.push_back(thread);
    }

    fn advance(&mut self, with_runs: bool) {
        loop {
            while let Some(&thread) = self.moving.front() {
                if !self.settle(thread) {
                    return;
                }
                self.moving.pop_front();
            }
            let released = self.holds.release(self.running.is_empty());
            if !released.is_empty() {
                self.resume(released);
            } else if self.running.is_empty() {
                return;
            } else {
                self.take_turns(with_runs);
            }
        }
    }

    fn resume(&mut self, released: Vec<Hold>) {
        for hold in released {
            if let Reason::Window(round) = hold.reason {
                self.lanes[hold.thread.index()].window = round;
            }
            self.moving.push_back(hold.thread);
        }
    }

    /// Moves a thread on to its next turn, to a hold or to its end. Fails if that needs a batch.
    fn settle(&mut self, thread: ThreadId) -> bool {
        let space = self.space(thread);
        loop {
            let lane = &mut self.lanes[thread.index()];
            let timed = lane.segments.front().map(|&index| &self.segments[index]);
            match (lane.next_stop(&mut self.slice.steps), timed) {
                (Stop::Turn, _) => return self.running.insert(thread),
                (Stop::Child(child), _) => self.start(child),
                (Stop::Gap, Some(timed)) => self.spaces.note_gap(timed),
                (Stop::Team(body, time), _) => {
                    let team = self.holds.open_team(space, thread, body, time);
                    self.resume(team);
                }
                (Stop::Hold(reason, time), _) => {
                    if self.holds.hold(space, Hold { thread, reason, time }) {
                        return true;
                    }
                }
                (Stop::SegmentEnd, Some(timed)) => {
                    lane.segments.pop_front();
                    self.slice.steps.extend(self.spaces.end_segment(timed));
                }
                (Stop::Batch, Some(&Timed { segment, start, .. })) => {
                    let round = segment.round;
                    let is_early = lane.window < round && self.spaces.is_after_gap(segment);
                    let hold = Hold { thread, reason: Reason::Window(round), time: start };
                    return is_early && self.holds.hold(space, hold);
                }
                (_, None) => {
                    self.holds.end(space);
                    return true;
                }
            }
        }
    }

    /// Lets the running threads take turns until one of them must stop.
    fn take_turns(&mut self, with_runs: bool) {
        let turns_left = |thread: &ThreadId| self.lanes[thread.index()].turns_left();
        let turns = self.running.iter().map(turns_left).min().unwrap_or(0);
        let round: Vec<Run> = (self.running.iter())
            .map(|thread| self.lanes[thread.index()].take_turns(turns, &mut self.slice))
            .collect();
        if with_runs {
            self.list_runs(&round, turns);
        }
        let has_stopped = |thread: &ThreadId| self.lanes[thread.index()].turns_left() == 0;
        self.moving.extend(self.running.extract_if(.., has_stopped));
    }

    /// `round` has each running thread's accesses.
    fn list_runs(&mut self, round: &[Run], turns: u32) {
        let first = self.slice.runs.len();
        if let &[alone] = round {
            self.slice.runs.push(alone);
        } else {
            for turn in 0..turns {
                let one =
                    |run: &Run| Run { start: run.start + turn, end: run.start + turn + 1, ..*run };
                self.slice.runs.extend(round.iter().map(one));
            }
        }
        self.slice.steps.push(Step::Runs(first..self.slice.runs.len()));
    }
}

/// Why this order may be far from what a machine with a core for each thread would do.
pub fn warnings(habits: Habits) -> Vec<String> {
    let reasons = [
        (
            !habits.regions,
            "the trace has no parallel regions of OpenMP and no pthread barriers, so uniform \
                 order heeds only where threads start and are joined; prefer --interleave recorded",
        ),
        (
            habits.dynamic_schedules,
            "the program uses a dynamic schedule, so uniform order shows how this one run \
                 divided the work; use schedule(static) to model other machines",
        ),
        (
            habits.tasks,
            "the program uses OpenMP tasks, so uniform order shows how this one run divided \
                 the work, and not in which order the tasks depend on each other",
        ),
    ];
    reasons.iter().filter(|reason| reason.0).map(|reason| reason.1.into()).collect()
}
