//! The scout's turns: it follows what was replayed ahead, and starts the slice tasks.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    Escort, Failure, Pass, Team,
    ahead::{LOAD, Load},
    turns::{SliceRun, Yield},
};
use crate::{
    Interleave,
    engine::{
        Start, TaskId,
        job::{AnyLookout, AnyWorker},
        playhead::Playhead,
    },
    events::{Role, Steps},
};

/// The same workers skim up to so many tasks in a row, since each start and end costs time.
const MOST_SKIMMED: usize = 16;

pub struct Scout<'a> {
    playhead: Playhead<'a>,
    /// By job.
    lookouts: Vec<Box<dyn AnyLookout<'a> + 'a>>,
    escort: Option<Escort<'a>>,
    /// By segment.
    loads: FxHashMap<usize, VecDeque<Load<'a>>>,
    /// A task that only skims is done by the scout, which has its events anyway.
    skimming: Option<(Vec<Box<dyn AnyWorker + 'a>>, Yield)>,
    pub last_turn: Option<TaskId>,
}

/// What a turn of the scout has done.
#[derive(Default)]
pub struct Report<'a> {
    /// The turns whose batches it has taken, and the bytes of those.
    pub sources: Vec<TaskId>,
    size: usize,
    /// The segment of each load that it has used up.
    pub used: Vec<usize>,
    /// The segment that it has no batch of, if that ended the turn.
    pub needed: Option<usize>,
    /// The task that it has started, or what that made if it is done already.
    pub task: Option<(Option<Box<SliceRun<'a>>>, Yield)>,
}

enum Move {
    Steps(Steps),
    Pause,
    Arrival,
}

impl<'a> Scout<'a> {
    pub fn new(pass: &'a Pass<'a>, escort: Option<Escort<'a>>) -> Self {
        let subject = pass.stage.shared.subject;
        let wants = &pass.stage.wants;
        Self {
            playhead: Playhead::scout(pass.stage),
            lookouts: pass.jobs.iter().map(|job| job.lookout(subject, wants)).collect(),
            escort,
            loads: FxHashMap::default(),
            skimming: None,
            last_turn: None,
        }
    }

    pub fn receive(&mut self, loads: Vec<Load<'a>>) {
        for load in loads {
            self.loads.entry(load.segment).or_default().push_back(load);
        }
    }

    /// Goes some way towards starting the task with an index.
    pub fn go_on(&mut self, team: &Team<'a>, task: usize) -> Result<Report<'a>, Failure> {
        let slices = &team.pass.tasks[task];
        let mut report = Report::default();
        loop {
            let end = if self.skimming.is_some() { slices.end } else { slices.start };
            match (self.step(team, end, &mut report)?, &mut self.skimming) {
                (Move::Pause, _) => return Ok(report),
                (Move::Steps(steps), Some((workers, made))) => _ = made.feed(team, workers, steps),
                (Move::Steps(_), None) => {}
                (Move::Arrival, _) => {
                    report.task = self.arrive(team, task);
                    if report.task.is_some() {
                        return Ok(report);
                    }
                }
            }
        }
    }

    fn step(&mut self, team: &Team, end: usize, report: &mut Report) -> Result<Move, Failure> {
        let mut filled = None;
        if let Some(segment) = self.playhead.needs(end) {
            let Some(loads) = self.loads.get_mut(&segment) else {
                report.needed = Some(segment);
                return Ok(Move::Pause);
            };
            if report.size >= LOAD {
                return Ok(Move::Pause);
            }
            report.sources.push(loads[0].turn);
            filled = loads[0].batches.pop_front().transpose().map_err(Failure::Replay)?;
            report.size += filled.as_ref().map_or(0, |filled| filled.batch.size());
            report.used.extend(loads.pop_front_if(|load| load.batches.is_empty()).map(|_| segment));
            if loads.is_empty() {
                self.loads.remove(&segment);
            }
            while let Some(batch) = self.playhead.free_batch() {
                team.free_batches.put(batch);
            }
        }
        let steps = self.playhead.next_with(end, filled).map_err(Failure::Replay)?;
        let Some(steps) = steps else { return Ok(Move::Arrival) };
        self.lookouts.iter_mut().for_each(|lookout| lookout.feed(&steps));
        self.escort.iter_mut().for_each(|escort| escort(&steps, &mut self.playhead));
        Ok(Move::Steps(steps))
    }

    /// At the start of a task, or at the end of one that only skims.
    fn arrive(&mut self, team: &Team, task: usize) -> Option<(Option<Box<SliceRun<'a>>>, Yield)> {
        if self.skimming.is_some() && skims_on(team, task + 1) {
            return Some((None, Yield::default()));
        }
        if let Some((workers, mut made)) = self.skimming.take() {
            made.finish(workers);
            return Some((None, made));
        }
        let Pass { stage, tasks, budget, .. } = team.pass;
        let own = &stage.plan.slices[tasks[task].clone()];
        let lone_thread = own[0].lone_thread.filter(|_| {
            let follows_plan = stage.order == Interleave::Recorded
                || stage.shared.subject.trace.threads().len() == 1;
            follows_plan && own.iter().all(|slice| slice.lone_thread == own[0].lone_thread)
        });
        let role = team.choose_role(task);
        let carried = self.playhead.carried();
        let start = Start {
            slice: tasks[task].start,
            slices: stage.plan.count(),
            role,
            carried,
            lone_thread,
            room: budget.task,
            point_sites: stage.shared.contexts.point_sites().clone(),
        };
        let workers = Vec::from_iter(self.lookouts.iter_mut().map(|it| it.worker(&start)));
        if role == Role::Skimmed {
            let made = Yield::of_jobs(workers.len());
            self.skimming = Some((workers, made));
            return None;
        }
        let run = SliceRun { playhead: self.playhead.fork(), workers };
        Some((Some(run.into()), Yield::default()))
    }
}

/// Whether the workers that have skimmed the task before one can skim that too.
fn skims_on(team: &Team, task: usize) -> bool {
    let Pass { stage, tasks, .. } = team.pass;
    let lone_thread = |task: usize| stage.plan.slices[tasks[task].start].lone_thread;
    task < tasks.len()
        && !task.is_multiple_of(MOST_SKIMMED)
        && lone_thread(task) == lone_thread(task - 1)
        && team.choose_role(task) == Role::Skimmed
}
