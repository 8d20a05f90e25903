//! Takes each slice of the merged order apart into regions, and hands its accesses to the stacks.

use std::sync::Arc;

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    edges::{CENSUS_OWNER, Edges},
    rounds::{Census, Note, Occasion, Round, Work},
    stacks::Stacks,
    tallies::Profiles,
};
use crate::{
    engine::{Counts, Lookout, Outbox, Start, Worker},
    events::{Batch, Carried, Meeting, Region, RegionChange, Run, Step, Steps},
    shared_memory::{SHARED, SharedMemory},
    subject::Subject,
};

/// Follows which memory processes share, which is all that a worker needs from before its slice.
pub struct MappingLookout<'a> {
    subject: &'a Subject<'a>,
    memory: SharedMemory<'a>,
}

impl<'a> MappingLookout<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        Self { subject, memory: SharedMemory::new(subject.trace) }
    }
}

impl<'a> Lookout<'a, Profiles, Edges> for MappingLookout<'a> {
    fn feed(&mut self, steps: &Steps) {
        steps.steps.iter().for_each(|step| self.memory.follow(step, |_, _| {}));
    }

    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Profiles, Edges> + 'a> {
        Box::new(BySlice {
            subject: self.subject,
            start: start.clone(),
            memory: self.memory.clone(),
            profiler: None,
            found: Profiles::default(),
        })
    }
}

/// Starts afresh at each cut, so that it does not matter which slices one worker gets.
struct BySlice<'a> {
    subject: &'a Subject<'a>,
    start: Start,
    memory: SharedMemory<'a>,
    profiler: Option<Profiler>,
    found: Profiles,
}

impl BySlice<'_> {
    fn end_slice(&mut self, carried: &[Carried], outbox: &mut Outbox<Edges>) {
        if let Some(profiler) = self.profiler.take() {
            self.found.merge(profiler.finish(carried, outbox));
        }
    }
}

impl Worker<Profiles, Edges> for BySlice<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Edges>) {
        if let [Step::Cut(carried)] = &steps.steps[..] {
            self.end_slice(carried, outbox);
            self.start.carried = carried.clone();
            return;
        }
        let new = || Profiler::new(self.subject, &self.start, &self.memory);
        self.profiler.get_or_insert_with(new).feed(steps, &mut self.memory, outbox);
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Edges>) -> Profiles {
        self.end_slice(&[], outbox);
        self.found
    }
}

struct Thread {
    space: SpaceId,
    /// Those of its batch that are yet to come, the next one last.
    changes: Vec<RegionChange>,
    /// The access before which that one comes.
    next_change: u32,
    region: Region,
    /// That region's index among the tallies.
    index: u32,
    /// What it has done since that was last noted.
    work: Work,
}

impl Thread {
    fn expect(&mut self, changes: &[RegionChange]) {
        self.changes.clear();
        self.changes.extend(changes.iter().rev());
        self.next_change = changes.first().map_or(u32::MAX, |change| change.access);
    }
}

/// The threads of one address space.
#[derive(Default)]
struct Team {
    /// As far as it lies in this slice.
    round: Round,
    /// Whether that is not all of it.
    began_earlier: bool,
    /// How many threads are alive and not waiting.
    working: usize,
}

struct Profiler {
    /// That of a program without a known runtime.
    plain_region: Region,
    stacks: Stacks,
    /// By id, while they are alive.
    threads: Vec<Option<Thread>>,
    /// Those whose work is yet to be noted.
    busy: Vec<ThreadId>,
    teams: FxHashMap<SpaceId, Team>,
    census: Census,
}

impl Profiler {
    fn new(subject: &Subject, start: &Start, memory: &SharedMemory) -> Self {
        let trace = subject.trace;
        let has_threads = trace.thread_count() > trace.process_count();
        let mut profiler = Self {
            plain_region: if has_threads { Region::Whole } else { Region::Serial },
            stacks: Stacks::new(subject, start, memory),
            threads: trace.threads().iter().map(|_| None).collect(),
            busy: Vec::new(),
            teams: FxHashMap::default(),
            census: Census::default(),
        };
        for carried in start.carried.iter() {
            let batch = carried.batch();
            let is_passed = |change: &&RegionChange| (change.access as usize) < carried.ordered;
            let count = batch.region_changes.iter().take_while(is_passed).count();
            let (passed, to_come) = batch.region_changes.split_at(count);
            let region = passed.last().map(|change| change.region).or(batch.region);
            profiler.thread(batch, region).expect(to_come);
            profiler.teams.entry(batch.space).or_default().began_earlier = true;
        }
        profiler
    }

    /// A batch's thread, which is in `region` if it is new.
    fn thread(&mut self, batch: &Batch, region: Option<Region>) -> &mut Thread {
        self.threads[batch.thread.index()].get_or_insert_with(|| {
            let region = region.unwrap_or(self.plain_region);
            self.teams.entry(batch.space).or_default().working +=
                usize::from(region != Region::Waiting);
            Thread {
                space: batch.space,
                changes: Vec::new(),
                next_change: u32::MAX,
                region,
                index: self.stacks.regions.index(region),
                work: Work::default(),
            }
        })
    }

    fn feed(&mut self, steps: &Steps, memory: &mut SharedMemory, outbox: &mut Outbox<Edges>) {
        steps.joined.iter().for_each(|batch| self.join(batch));
        for step in &steps.steps {
            match step {
                Step::Window(window) => {
                    self.break_round(window.space);
                    self.stacks.start_space(window.space, window.after_gap);
                    memory.follow(step, |space, bytes| match space {
                        SHARED if window.after_gap => self.stacks.discard(bytes),
                        SHARED => self.stacks.forget(space, bytes),
                        _ => {}
                    });
                }
                Step::Open(_) => {
                    memory.follow(step, |space, bytes| self.stacks.forget(space, bytes))
                }
                Step::Cut(_) => {}
                Step::Runs(runs) => {
                    for &run in &steps.runs[runs.clone()] {
                        self.run(&steps.batches[run.batch as usize], run, memory);
                    }
                }
                Step::Close(interval) => {
                    self.pass_changes(interval.batch.thread, interval.accesses.end as u32);
                }
                Step::ThreadEnd(thread) => self.end_thread(*thread),
                Step::SpaceEnd(space) => {
                    self.break_round(*space);
                    self.stacks.end_space(*space);
                    memory.follow(step, |space, bytes| {
                        if space == SHARED {
                            self.stacks.forget(space, bytes);
                        }
                    });
                }
            }
        }
        self.stacks.make_room(outbox);
    }

    /// `carried` are the threads as the next slice finds them.
    fn finish(mut self, carried: &[Carried], outbox: &mut Outbox<Edges>) -> Profiles {
        carried.iter().for_each(|it| self.pass_changes(it.thread, it.ordered as u32));
        self.note_work();
        outbox.push((CENSUS_OWNER, Edges::Census(self.census)));
        self.stacks.finish(outbox)
    }

    fn join(&mut self, batch: &Batch) {
        self.pass_changes(batch.thread, u32::MAX);
        let thread = self.thread(batch, batch.region);
        thread.expect(&batch.region_changes);
        let Some(first_region) = batch.region else {
            let region = thread.region;
            self.census.threads.insert((region, batch.thread));
            return;
        };
        let mut end = batch.instructions;
        let starts = batch.region_changes.iter().rev().map(|it| (it.instructions, it.region));
        for (start, region) in starts.chain([(0, first_region)]) {
            if region == Region::Waiting {
                self.census.waiting_instructions += end.saturating_sub(start);
            }
            end = start;
        }
    }

    /// Applies a thread's changes of region that come before the access `end`.
    #[inline(never)]
    fn pass_changes(&mut self, id: ThreadId, end: u32) {
        while let Some(thread) = &mut self.threads[id.index()]
            && let Some(change) = thread.changes.pop_if(|change| change.access < end)
        {
            let space = thread.space;
            let region = change.region;
            let team = self.teams.entry(space).or_default();
            let others = team.working - usize::from(thread.region != Region::Waiting);
            team.working = others + usize::from(region != Region::Waiting);
            thread.next_change = thread.changes.last().map_or(u32::MAX, |next| next.access);
            thread.region = region;
            thread.index = self.stacks.regions.index(region);
            self.census.threads.insert((region, id));
            let occasion = match change.meeting {
                Some(Meeting::Fork) => Occasion::Fork,
                Some(Meeting::TeamBarrier | Meeting::ThreadBarrier) => Occasion::Barrier,
                Some(Meeting::Join) if others == 0 => Occasion::Join,
                Some(Meeting::Join | Meeting::Lead(_) | Meeting::Enlist(_)) | None => continue,
            };
            self.note_work();
            self.census.notes.push(Note::Occasion(id, occasion));
            let team = &self.teams[&space];
            // It may have worked before the cut. The first to leave a barrier finds all others waiting.
            let opens_barrier = team.began_earlier && occasion == Occasion::Barrier && others == 0;
            if opens_barrier || team.round.is_ended_by(id, occasion) {
                self.end_round(space);
            }
        }
    }

    fn note_work(&mut self) {
        for id in self.busy.drain(..) {
            let thread = self.threads[id.index()].as_mut().expect("a busy thread is alive");
            let work = std::mem::take(&mut thread.work);
            self.teams.entry(thread.space).or_default().round.add(id, work);
            self.census.notes.push(Note::Work(id, work));
        }
    }

    /// Ends a space's round, whatever its threads do.
    fn break_round(&mut self, space: SpaceId) {
        self.note_work();
        self.census.notes.push(Note::Break(space));
        self.end_round(space);
    }

    fn end_round(&mut self, space: SpaceId) {
        let team = self.teams.entry(space).or_default();
        team.round.end();
        team.began_earlier = false;
        self.stacks.end_region(space);
    }

    fn end_thread(&mut self, id: ThreadId) {
        self.pass_changes(id, u32::MAX);
        self.note_work();
        if let Some(thread) = self.threads[id.index()].take() {
            self.teams.entry(thread.space).or_default().working -=
                usize::from(thread.region != Region::Waiting);
        }
        self.stacks.end_thread(id);
    }

    #[inline(always)]
    fn run(&mut self, batch: &Batch, Run { mut start, end, .. }: Run, memory: &SharedMemory) {
        while start < end {
            let thread = self.threads[batch.thread.index()].as_mut().expect("its batch has joined");
            let stop = thread.next_change.min(end);
            if stop <= start {
                self.pass_changes(batch.thread, start + 1);
                continue;
            }
            if thread.region != Region::Waiting {
                if thread.work.accesses == 0 {
                    self.busy.push(batch.thread);
                }
                thread.work.accesses += u64::from(stop - start);
                thread.work.is_parallel |= thread.region != Region::Serial;
            }
            self.stacks.run(batch, start as usize..stop as usize, thread.index, memory);
            start = stop;
        }
    }
}
