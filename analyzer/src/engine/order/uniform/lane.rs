//! Where one thread is in the uniform order.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use rewake_formats::trace::{AccessKind, SiteId, ThreadId};

use super::holds::Reason;
use crate::{
    engine::order::Timed,
    events::{Batch, Event, Interval, Meeting, Region, RegionChange, Run, Step, Steps},
};

/// `wait4` and `waitid`.
const WAITS_FOR_CHILD: [u64; 2] = [61, 247];

/// What a thread cannot get past by itself. A time is that of the thread's next stamp.
pub enum Stop {
    /// Its next access takes a turn.
    Turn,
    /// It needs a batch, if it has a segment left.
    Batch,
    SegmentEnd,
    /// Its window closes.
    Gap,
    /// It starts a thread.
    Child(ThreadId),
    /// It starts the body of a region that it forked at some time.
    Team(SiteId, u64),
    Hold(Reason, u64),
}

#[derive(Clone, Default)]
pub struct Lane {
    /// Those that it has not finished, as indices into the merger's.
    pub segments: VecDeque<usize>,
    /// The round of the last window that it was let into.
    pub window: u32,
    /// Those that it has yet to start, each with the position at which it does.
    children: BTreeSet<(u64, ThreadId)>,
    /// As far as children need it.
    position: u64,
    place: Option<Place>,
    is_waiting: bool,
    /// Of its last wait: when it began, and the address of its first atomic operation.
    wait_time: u64,
    wait_address: Option<u64>,
}

/// A place in a batch.
#[derive(Clone)]
struct Place {
    /// What comes before the next stamp, and that stamp's time.
    interval: Interval,
    time: u64,
    /// Whether the interval has opened. It does so as late as it can: at its first turn.
    is_open: bool,
    /// The next access, mark and cut, and the access at which the turns must stop.
    access: u32,
    mark: usize,
    cut: usize,
    stop: u32,
    /// The position at which the batch starts.
    position: u64,
    is_last: bool,
    /// The time that serves as a stamp after the batch's last.
    end_time: u64,
    /// Its index in [`Steps::batches`], in the slice that last listed it.
    listed: usize,
}

impl Lane {
    pub fn add_child(&mut self, position: u64, child: ThreadId) {
        self.children.insert((position, child));
    }

    pub fn next_access(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.access as usize)
    }

    pub fn load(&mut self, timed: &Timed, batch: Arc<Batch>) {
        let position = batch.position;
        let is_last = batch.ends_segment;
        self.position = position;
        let mut place = Place {
            interval: Interval {
                batch,
                accesses: 0..0,
                marks: 0..0,
                continues: false,
                lives: Arc::default(),
            },
            time: 0,
            is_open: false,
            access: 0,
            mark: 0,
            cut: 0,
            stop: 0,
            position,
            is_last,
            end_time: timed.end.unwrap_or(timed.segment.end_time),
            listed: 0,
        };
        place.find_interval();
        self.place = Some(place);
    }

    /// Skips what takes no turn, and adds the intervals that open and close on the way to `steps`.
    pub fn next_stop(&mut self, steps: &mut Vec<Step>) -> Stop {
        loop {
            let has_ended = self.segments.is_empty();
            if self.children.first().is_some_and(|child| has_ended || child.0 <= self.position)
                && let Some((_, child)) = self.children.pop_first()
            {
                return Stop::Child(child);
            }
            let Some(place) = &mut self.place else { return Stop::Batch };
            let batch = &place.interval.batch;
            let end = place.interval.accesses.end as u32;
            let cut = batch.region_changes.get(place.cut).copied();
            if let Some(cut) = cut.filter(|cut| cut.access <= place.access) {
                place.cut += 1;
                let time = place.time;
                match self.pass(cut, time) {
                    Some(stop) => return stop,
                    None => continue,
                }
            }
            if place.mark < place.interval.marks.end
                && batch.marks[place.mark].access <= place.access
            {
                let mark = &batch.marks[place.mark];
                place.mark += 1;
                match &mark.event {
                    Event::Gap => return Stop::Gap,
                    Event::Syscall(call) if WAITS_FOR_CHILD.contains(&call.number) => {
                        return Stop::Hold(Reason::Child, place.time);
                    }
                    Event::Syscall(_) if !self.children.is_empty() => {
                        let blocks = batch.blocks.iter().take(mark.block as usize);
                        self.position =
                            place.position + blocks.map(|b| u64::from(b.length)).sum::<u64>();
                    }
                    _ => {}
                }
            } else if place.access < end {
                let mark = batch.marks[place.mark..place.interval.marks.end].first();
                let stops = [cut.map(|cut| cut.access), mark.map(|mark| mark.access)];
                place.stop = stops.into_iter().flatten().fold(end, u32::min);
                if !self.is_waiting {
                    place.open(steps);
                    return Stop::Turn;
                }
                let mut skipped = batch.accesses[place.access as usize..place.stop as usize].iter();
                let mut atomic = || skipped.find(|access| access.kind == AccessKind::Modify);
                self.wait_address = self.wait_address.or_else(|| Some(atomic()?.address));
                place.access = place.stop;
            } else if !place.close(steps) && self.place.take().is_some_and(|place| place.is_last) {
                return Stop::SegmentEnd;
            }
        }
    }

    fn pass(&mut self, cut: RegionChange, time: u64) -> Option<Stop> {
        self.is_waiting = cut.region == Region::Waiting;
        if self.is_waiting {
            self.wait_time = time;
            self.wait_address = None;
        }
        let reason = match cut.meeting? {
            Meeting::Fork => return None,
            Meeting::Lead(body) => return Some(Stop::Team(body, self.wait_time)),
            Meeting::Enlist(body) => Reason::Body(body),
            Meeting::TeamBarrier => Reason::Barrier(None),
            Meeting::ThreadBarrier => Reason::Barrier(self.wait_address),
            Meeting::Join => Reason::Join,
        };
        Some(Stop::Hold(reason, time))
    }

    /// How many turns it can take before its next stop.
    pub fn turns_left(&self) -> u32 {
        self.place.as_ref().map_or(0, |place| place.stop - place.access)
    }

    /// The accesses of its next turns.
    pub fn take_turns(&mut self, turns: u32, slice: &mut Steps) -> Run {
        let place = self.place.as_mut().expect("a running thread has a batch");
        let batch = &place.interval.batch;
        if !slice.batches.get(place.listed).is_some_and(|listed| Arc::ptr_eq(listed, batch)) {
            place.listed = slice.batches.len();
            slice.batches.push(batch.clone());
        }
        place.access += turns;
        Run { batch: place.listed as u32, start: place.access - turns, end: place.access }
    }
}

impl Place {
    /// Makes the interval reach from the next access and mark to the next stamp.
    fn find_interval(&mut self) {
        let batch = &self.interval.batch;
        let mut marks = batch.marks.iter().enumerate().skip(self.mark);
        let stamp = marks.find_map(|(index, mark)| match mark.event {
            Event::Stamp(time) => Some((index, mark.access as usize, time)),
            _ => None,
        });
        let (mark, access, time) =
            stamp.unwrap_or((batch.marks.len(), batch.accesses.len(), self.end_time));
        self.interval.accesses = self.access as usize..access;
        self.interval.marks = self.mark..mark;
        self.interval.continues = stamp.is_none() && !self.is_last && access > self.access as usize;
        self.time = time;
        self.is_open = false;
    }

    fn open(&mut self, steps: &mut Vec<Step>) {
        let is_empty = self.interval.accesses.is_empty() && self.interval.marks.is_empty();
        if !self.is_open && !is_empty {
            self.is_open = true;
            steps.push(Step::Open(self.interval.clone()));
        }
    }

    /// Ends the interval, and says whether the batch has another.
    fn close(&mut self, steps: &mut Vec<Step>) -> bool {
        self.open(steps);
        if self.is_open {
            steps.push(Step::Close(self.interval.clone()));
        }
        self.mark += 1;
        let has_more = self.mark <= self.interval.batch.marks.len();
        if has_more {
            self.find_interval();
        }
        has_more
    }
}
