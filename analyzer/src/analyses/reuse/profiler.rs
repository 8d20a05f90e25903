//! Takes the merged order apart into regions, and hands its accesses to the stacks.

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rustc_hash::FxHashMap;

use super::{stacks::Stacks, tallies::Profiles};
use crate::{
    engine::Observer,
    events::{Batch, Meeting, Region, RegionChange, Run, Step, Steps},
    subject::Subject,
};

/// In serial code, a thread counts as a core if it does this part of an even share of the work, and
/// more accesses for each thread than a loop that starts or joins them.
const LEAST_SHARE: u64 = 4;
const LEAST_ACCESSES: u64 = 100;

struct Thread {
    space: SpaceId,
    /// Those of its batch that are yet to come, the next one last.
    cuts: Vec<RegionChange>,
    /// The access before which that one comes.
    next_cut: u32,
    region: Region,
    /// That region's index among the tallies.
    index: u32,
    /// Whether its batch ends while it waits.
    ends_waiting: bool,
    /// The last round that it worked in, and its index among the members.
    round: u64,
    member: usize,
}

/// The time from one meeting of an address space's threads to the next.
#[derive(Default)]
struct Round {
    /// How many came before.
    number: u64,
    /// Of each thread that has worked in it: its accesses, and whether any was in a parallel part.
    members: Vec<(u64, bool)>,
    /// How many threads are alive and not waiting.
    working: usize,
}

pub struct Profiler<'a> {
    trace: &'a Trace,
    stacks: Stacks,
    /// By id, while they are alive.
    threads: Vec<Option<Thread>>,
    rounds: Vec<Round>,
    /// The most members that a round of each space had.
    cores: FxHashMap<SpaceId, u64>,
    found: Profiles,
}

impl<'a> Profiler<'a> {
    pub fn new(subject: &Subject<'a>) -> Self {
        let trace = subject.trace;
        Self {
            trace,
            stacks: Stacks::new(subject),
            threads: trace.threads().iter().map(|_| None).collect(),
            rounds: (0..trace.space_count()).map(|_| Round::default()).collect(),
            cores: FxHashMap::default(),
            found: Profiles::default(),
        }
    }

    fn join(&mut self, batch: &Batch) {
        self.pass_cuts(batch.thread, u32::MAX);
        let thread = self.threads[batch.thread.index()].get_or_insert_with(|| {
            let has_threads = self.trace.thread_count() > self.trace.process_count();
            let is_opaque = has_threads && batch.region.is_none();
            let region = if is_opaque { Region::Whole } else { Region::Serial };
            self.rounds[batch.space.index()].working += 1;
            Thread {
                space: batch.space,
                cuts: Vec::new(),
                next_cut: u32::MAX,
                region,
                index: self.stacks.regions.index(region),
                ends_waiting: false,
                round: u64::MAX,
                member: 0,
            }
        });
        if batch.region.is_none() {
            self.found.threads.insert((thread.region, batch.thread));
            return;
        }
        thread.cuts.clone_from(&batch.region_changes);
        thread.next_cut = thread.cuts.first().map_or(u32::MAX, |cut| cut.access);
        thread.cuts.reverse();
        let mut end = batch.instructions;
        let starts =
            thread.cuts.iter().map(|cut| (cut.instructions, cut.region == Region::Waiting));
        for (start, is_waiting) in starts.chain([(0, thread.ends_waiting)]) {
            self.found.waiting_instructions +=
                if is_waiting { end.saturating_sub(start) } else { 0 };
            end = start;
        }
        thread.ends_waiting =
            thread.cuts.first().map_or(thread.ends_waiting, |last| last.region == Region::Waiting);
    }

    /// Applies a thread's cuts that come before the access `end`.
    #[inline(never)]
    fn pass_cuts(&mut self, id: ThreadId, end: u32) {
        let Some(mut thread) = self.threads[id.index()].take_if(|t| t.next_cut < end) else {
            return;
        };
        while let Some(RegionChange { region, meeting, .. }) =
            thread.cuts.pop_if(|cut| cut.access < end)
        {
            let round = &mut self.rounds[thread.space.index()];
            round.working -= usize::from(thread.region != Region::Waiting);
            let is_member = thread.round == round.number;
            let ends_round = match meeting {
                Some(Meeting::Fork) => round.members.len() <= 1,
                Some(Meeting::TeamBarrier | Meeting::ThreadBarrier) => is_member,
                Some(Meeting::Join) => round.working == 0,
                Some(Meeting::Lead(_) | Meeting::Enlist(_)) | None => false,
            };
            round.working += usize::from(region != Region::Waiting);
            if ends_round {
                self.end_round(thread.space);
            }
            (thread.region, thread.index) = (region, self.stacks.regions.index(region));
            self.found.threads.insert((region, id));
        }
        thread.next_cut = thread.cuts.last().map_or(u32::MAX, |cut| cut.access);
        self.threads[id.index()] = Some(thread);
    }

    fn end_round(&mut self, space: SpaceId) {
        let round = &mut self.rounds[space.index()];
        let all: u64 = round.members.iter().map(|member| member.0).sum();
        let members = round.members.len().max(1) as u64;
        let least = (all / LEAST_SHARE / members).max(LEAST_ACCESSES * members);
        let cores = round.members.drain(..).filter(|member| member.1 || member.0 >= least).count();
        let most = self.cores.entry(space).or_default();
        *most = (cores as u64).max(*most);
        round.number += 1;
        self.stacks.end_region(space);
    }

    fn end_thread(&mut self, id: ThreadId) {
        self.pass_cuts(id, u32::MAX);
        if let Some(thread) = self.threads[id.index()].take() {
            self.rounds[thread.space.index()].working -=
                usize::from(thread.region != Region::Waiting);
        }
        self.stacks.end_thread(id);
    }

    #[inline(always)]
    fn run(&mut self, batch: &Batch, Run { mut start, end, .. }: Run) {
        while start < end {
            let thread = self.threads[batch.thread.index()].as_mut().expect("its batch has joined");
            let stop = thread.next_cut.min(end);
            if stop <= start {
                self.pass_cuts(batch.thread, start + 1);
                continue;
            }
            if thread.region != Region::Waiting {
                let round = &mut self.rounds[batch.space.index()];
                if thread.round != round.number {
                    (thread.round, thread.member) = (round.number, round.members.len());
                    round.members.push((0, false));
                }
                let member = &mut round.members[thread.member];
                member.0 += u64::from(stop - start);
                member.1 |= thread.region != Region::Serial;
            }
            self.stacks.run(batch, start as usize..stop as usize, thread.index);
            start = stop;
        }
    }
}

impl Observer<Profiles> for Profiler<'_> {
    fn feed(&mut self, slice: &Steps) {
        slice.joined.iter().for_each(|batch| self.join(batch));
        if slice.is_skimmed() {
            self.stacks.skim();
        }
        for step in &slice.steps {
            match step {
                Step::Window(window) => {
                    self.end_round(window.space);
                    self.stacks.start_space(window.space, window.after_gap);
                }
                // A stamp precedes each system call, so mappings change before any access.
                Step::Open(interval) => {
                    for bytes in interval.marks().iter().filter_map(|mark| mark.event.remapped()) {
                        self.stacks.forget(interval.batch.space, bytes);
                    }
                }
                Step::Cut(_) => {}
                Step::Runs(runs) => {
                    for &run in &slice.runs[runs.clone()] {
                        self.run(&slice.batches[run.batch as usize], run);
                    }
                }
                Step::Close(interval) => {
                    self.pass_cuts(interval.batch.thread, interval.accesses.end as u32);
                }
                Step::ThreadEnd(thread) => self.end_thread(*thread),
                Step::SpaceEnd(space) => {
                    self.end_round(*space);
                    self.stacks.end_space(*space);
                }
            }
        }
    }

    fn harvest(&mut self) -> Profiles {
        self.stacks.harvest()
    }

    fn finish(mut self: Box<Self>) -> Profiles {
        for start in self.trace.threads().iter().map(|thread| &thread.start) {
            self.found.note_cores(start.process, self.cores.remove(&start.space).unwrap_or(0));
        }
        self.stacks.finish(self.found)
    }
}
