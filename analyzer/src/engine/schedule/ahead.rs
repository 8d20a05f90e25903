//! Replays the threads ahead of the scout, so that it only has to follow them.
//!
//! Threads replay independently, so each open segment has turns of its own.

use std::collections::{BTreeMap, VecDeque};

use super::{Pass, pool::Pool};
use crate::{
    engine::{
        TaskId,
        reader::{Anchor, Filled, Reader},
    },
    events::SourceError,
};

/// The bytes of batches in a turn of a reader or the scout: few enough for a shared cache.
pub const LOAD: usize = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// How many loads of one segment may wait.
const DEPTH: usize = 4;

/// What one turn has replayed. A failure waits in line, since the scout may never get that far.
pub struct Load<'a> {
    pub segment: usize,
    pub batches: VecDeque<Result<Filled<'a>, SourceError>>,
    pub turn: TaskId,
}

/// The reader of a segment, and what its next turn waits for.
pub struct Runner<'a> {
    pub segment: usize,
    /// None until the segment is opened, and while it is parked. The thread may sleep for long, while
    /// others use its compiled code and its tables.
    reader: Option<Reader<'a>>,
    /// Where it goes on after that.
    anchor: Option<Anchor<'a>>,
    after: Vec<TaskId>,
    /// How many bytes the next turn replays, at least.
    size: usize,
}

/// The runners of the segments that the scout has come to.
#[derive(Default)]
pub struct Ahead<'a> {
    lanes: BTreeMap<usize, Lane<'a>>,
    /// Those that the scout has yet to get.
    pub arrived: Vec<Load<'a>>,
    /// How many it has yet to use up, with those that are being replayed.
    waiting: usize,
    /// The segment that it needs next.
    needed: Option<usize>,
}

struct Lane<'a> {
    /// None while a thread runs it, and after the segment's end.
    runner: Option<Runner<'a>>,
    has_ended: bool,
    /// For each load that may be made now, beyond the first few: the scout's turn that made room.
    room: VecDeque<Option<TaskId>>,
}

impl Lane<'_> {
    /// How many of its loads the scout has yet to use up.
    fn waiting(&self) -> usize {
        DEPTH - self.room.len()
    }
}

impl<'a> Ahead<'a> {
    /// Whether the scout would get anywhere.
    pub fn has_what_is_needed(&self) -> bool {
        self.needed.is_none() || self.arrived.iter().any(|load| Some(load.segment) == self.needed)
    }

    /// Notes which loads a turn of the scout has used up, and for which segment it has none.
    pub fn note_use(&mut self, used: &[usize], needed: Option<usize>, turn: TaskId) {
        for segment in used {
            let lane = self.lanes.get_mut(segment).expect("a load keeps its lane");
            lane.room.push_back(Some(turn));
            self.waiting -= 1;
            if lane.has_ended && lane.waiting() == 0 {
                self.lanes.remove(segment);
            }
        }
        self.needed = needed;
        if let Some(segment) = needed {
            self.lanes.entry(segment).or_insert_with(|| Lane {
                runner: Some(Runner {
                    segment,
                    reader: None,
                    anchor: None,
                    after: vec![turn],
                    size: 0,
                }),
                has_ended: false,
                room: [None; DEPTH].into(),
            });
        }
    }

    /// A runner that has room, where all together may keep as much as `threads` of them can. Beyond
    /// that, the scout gets single batches as it needs them.
    pub fn take_runner(&mut self, threads: usize) -> Option<Runner<'a>> {
        let has_room = self.waiting < DEPTH * threads;
        let is_ready = |lane: &Lane| lane.runner.is_some() && !lane.room.is_empty();
        let starves = |lane: &Lane| is_ready(lane) && lane.waiting() == 0;
        let lane = match self.needed.filter(|needed| self.lanes.get(needed).is_some_and(starves)) {
            Some(needed) => self.lanes.get_mut(&needed)?,
            None if has_room => {
                let ready = self.lanes.values_mut().filter(|lane| is_ready(lane));
                ready.min_by_key(|lane| lane.waiting())?
            }
            None => return None,
        };
        let mut runner = lane.runner.take()?;
        runner.after.extend(lane.room.pop_front().flatten());
        runner.size = if has_room { LOAD } else { 0 };
        self.waiting += 1;
        Some(runner)
    }

    pub fn hand_in(&mut self, runner: Option<Runner<'a>>, load: Load<'a>) {
        let lane = self.lanes.get_mut(&load.segment).expect("a load keeps its lane");
        lane.has_ended = runner.is_none();
        lane.runner = runner;
        self.arrived.push(load);
    }
}

impl<'a> Runner<'a> {
    /// Replays a load into some of the `free` batches. The runner is gone after the segment's end.
    pub fn run(mut self, pass: &Pass<'a>, free: &Pool) -> (Option<Self>, Load<'a>) {
        let segment = self.segment;
        let after = std::mem::take(&mut self.after);
        let mut batches = VecDeque::new();
        let (turn, runner) = pass.timings.task("replay", after, || {
            let mut size = 0;
            loop {
                let filled = self.fill(pass, free);
                size += filled.as_ref().map_or(0, |filled| filled.batch.size());
                let goes_on = filled.as_ref().is_ok_and(|filled| !filled.batch.ends_segment);
                batches.push_back(filled);
                if !goes_on || size >= self.size || self.reader.is_none() {
                    return goes_on.then_some(self);
                }
            }
        });
        let runner = runner.map(|runner| Self { after: vec![turn], ..runner });
        (runner, Load { segment, batches, turn })
    }

    fn fill(&mut self, pass: &Pass<'a>, free: &Pool) -> Result<Filled<'a>, SourceError> {
        let stage = pass.stage;
        let mut reader = match (self.reader.take(), self.anchor.take()) {
            (Some(reader), _) => reader,
            (None, Some(anchor)) => Reader::resume(&anchor, anchor.place)?,
            (None, None) => stage.open(self.segment)?,
        };
        let pauses = &stage.plan.pauses[self.segment];
        let may_skim = !stage.wants.scouts_accesses;
        let batch = free.take(reader.skims(pauses, may_skim));
        let filled = reader.fill_ahead(batch, pauses, may_skim)?;
        self.anchor =
            filled.anchor.clone().filter(|_| pauses.parks_after(&filled.batch, filled.end));
        self.reader = self.anchor.is_none().then_some(reader);
        Ok(filled)
    }
}
