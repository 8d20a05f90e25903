//! The kinds of work: replay for the scout, scouting, a slice task, an owner's joins, and adding up counts.

use std::sync::Arc;

use super::{
    Failure, Pass, Team,
    ahead::{Load, Runner},
    scout::{Report, Scout},
};
use crate::{
    engine::{
        Sheet, TaskId,
        job::{AnyOwner, AnyWorker, Letter, Parcel},
        playhead::Playhead,
    },
    events::Steps,
};

/// A slice task gives its thread back once it has this many bytes of edges, so that owners find them
/// in the cache.
const TURN_EDGES: usize = 1 << 20;

/// A slice task that has more to do.
pub struct SliceRun<'a> {
    pub playhead: Playhead<'a>,
    /// By job.
    pub workers: Vec<Box<dyn AnyWorker + 'a>>,
}

/// An owner of a job.
pub struct OwnerRun<'a> {
    pub owner: Box<dyn AnyOwner + 'a>,
    pub job: usize,
    pub last_turn: Option<TaskId>,
}

/// Counts that are yet to be added to their job's total.
pub struct Harvest {
    pub counts: Parcel,
    /// The task that they stem from; none for an owner's last, which count once.
    pub task: Option<usize>,
    pub turn: TaskId,
}

/// What one turn of a slice task has made. Both lists are by job.
#[derive(Default)]
pub struct Yield {
    pub letters: Vec<Vec<Letter>>,
    /// Empty until the task has ended.
    pub counts: Vec<Parcel>,
    pub warnings: Vec<String>,
    /// Those that its workers were fed.
    pub instructions: u64,
}

/// What an owner is to do after some edges.
#[derive(Clone, Copy)]
pub enum Then {
    Wait,
    /// Gives up its counts, which stem from the task with this index.
    Harvest(usize),
    Finish,
}

pub enum Turn<'a> {
    Replay(Runner<'a>),
    /// Goes towards the start of the slice task with an index.
    Scout(Box<Scout<'a>>, usize),
    Slice {
        run: Box<SliceRun<'a>>,
        task: usize,
        last_turn: Option<TaskId>,
    },
    /// With the turns that sent the last edges.
    Join {
        seat: usize,
        run: OwnerRun<'a>,
        edges: Vec<Parcel>,
        senders: Vec<TaskId>,
        then: Then,
    },
    Add {
        job: usize,
        harvests: Vec<Harvest>,
        last_turn: Option<TaskId>,
    },
}

pub enum Outcome<'a> {
    Replayed(Option<Runner<'a>>, Load<'a>),
    /// The scout is gone after its last turn.
    Scouted {
        scout: Option<Box<Scout<'a>>>,
        report: Report<'a>,
        turn: TaskId,
    },
    Sliced {
        task: usize,
        run: Option<Box<SliceRun<'a>>>,
        made: Yield,
        turn: TaskId,
    },
    Joined {
        seat: usize,
        job: usize,
        run: Option<OwnerRun<'a>>,
        harvest: Option<Harvest>,
        /// For downstream owners.
        letters: Vec<Letter>,
        turn: TaskId,
    },
    Added {
        job: usize,
        turn: TaskId,
    },
}

impl<'a> Turn<'a> {
    pub fn run(self, team: &Team<'a>) -> Result<Outcome<'a>, Failure> {
        let Pass { timings, tasks, .. } = team.pass;
        Ok(match self {
            Self::Replay(runner) => {
                let (runner, load) = runner.run(team.pass, &team.free_batches);
                Outcome::Replayed(runner, load)
            }
            Self::Scout(mut scout, task) => {
                let (turn, result) = timings.task("scout", scout.last_turn, || {
                    let report = scout.go_on(team, task)?;
                    let is_done = report.task.is_some() && task + 1 == tasks.len();
                    Ok((report, (!is_done).then_some(scout)))
                });
                let (report, mut scout) = result?;
                timings.add_needs(turn, &report.sources);
                scout.iter_mut().for_each(|scout| scout.last_turn = Some(turn));
                Outcome::Scouted { scout, report, turn }
            }
            Self::Slice { run, task, last_turn } => {
                let (turn, result) = timings.task("slice", last_turn, || run.go_on(team, task));
                let (run, made) = result?;
                Outcome::Sliced { task, run, made, turn }
            }
            Self::Join { seat, run, edges, senders, then } => {
                let job = run.job;
                let after = run.last_turn.into_iter().chain(senders);
                let mut letters = Vec::new();
                let join = || run.join(edges, then, &mut letters);
                let (turn, result) = timings.task("join", after, join);
                let (mut run, counts) = result?;
                run.iter_mut().for_each(|run| run.last_turn = Some(turn));
                let harvest = counts.map(|(counts, task)| Harvest { counts, task, turn });
                Outcome::Joined { seat, job, run, harvest, letters, turn }
            }
            Self::Add { job, harvests, last_turn } => {
                let after = Vec::from_iter(harvests.iter().map(|it| it.turn).chain(last_turn));
                let add = || harvests.into_iter().for_each(|it| it.add(team.pass, job));
                Outcome::Added { job, turn: timings.task("add", after, add).0 }
            }
        })
    }
}

impl Harvest {
    fn add(self, pass: &Pass, index: usize) {
        let job = pass.jobs[index];
        let Some((sampler, task)) = pass.sampler.zip(self.task) else {
            return job.add(self.counts, 1);
        };
        let mut sheet = Sheet::default();
        job.measure(&self.counts, pass.stage.subject(), &mut sheet);
        if let Some(counts) = sampler.note(pass.tasks[task].start, sheet, index, self.counts) {
            job.add(counts, pass.role(task).weight());
        }
    }
}

type Progressed<'a> = Result<(Option<Box<SliceRun<'a>>>, Yield), Failure>;

impl<'a> SliceRun<'a> {
    fn go_on(mut self: Box<Self>, team: &Team<'a>, task: usize) -> Progressed<'a> {
        let Pass { stage, tasks, .. } = team.pass;
        let slices = &tasks[task];
        let mut made = Yield::of_jobs(self.workers.len());
        let mut size = 0;
        while let Some(steps) = self.playhead.next(slices.end).map_err(Failure::Replay)? {
            size += made.feed(team, &mut self.workers, steps);
            if size >= TURN_EDGES {
                made.save(team.pass, slices.start)?;
                return Ok((Some(self), made));
            }
        }
        if slices.end == stage.plan.count() {
            made.warnings = self.playhead.warnings();
        }
        made.finish(self.workers);
        made.save(team.pass, slices.start)?;
        Ok((None, made))
    }
}

impl Yield {
    pub fn of_jobs(count: usize) -> Self {
        Self { letters: (0..count).map(|_| Vec::new()).collect(), ..Self::default() }
    }

    /// Returns the size of the new edges.
    pub fn feed(
        &mut self,
        team: &Team,
        workers: &mut [Box<dyn AnyWorker + '_>],
        steps: Steps,
    ) -> usize {
        let instructions = steps.joined.as_ref().map_or(0, |batch| batch.instructions);
        self.instructions += instructions;
        team.pass.meter.advance(instructions);
        let steps = Arc::new(steps);
        let mut size = 0;
        for (worker, letters) in workers.iter_mut().zip(&mut self.letters) {
            let known = letters.len();
            worker.feed(&steps, letters);
            size += letters[known..].iter().map(|letter| letter.size).sum::<usize>();
        }
        size
    }

    pub fn finish(&mut self, workers: Vec<Box<dyn AnyWorker + '_>>) {
        let workers = workers.into_iter().zip(&mut self.letters);
        self.counts = workers.map(|(worker, letters)| worker.finish(letters)).collect();
    }

    /// Hands the letters to the pass's store, if it has one.
    fn save(&mut self, pass: &Pass, first_slice: usize) -> Result<(), Failure> {
        let Some(store) = pass.store else { return Ok(()) };
        for (job, letters) in self.letters.iter_mut().enumerate() {
            for Letter { owner, edges, .. } in letters.drain(..) {
                let bytes = pass.jobs[job].save_edges(edges);
                store.save(first_slice, job, owner, &bytes).map_err(Failure::Disk)?;
            }
        }
        Ok(())
    }
}

type Joined<'a> = (Option<OwnerRun<'a>>, Option<(Parcel, Option<usize>)>);

impl<'a> OwnerRun<'a> {
    fn join(
        mut self,
        edges: Vec<Parcel>,
        then: Then,
        letters: &mut Vec<Letter>,
    ) -> Result<Joined<'a>, Failure> {
        for edges in edges {
            self.owner.join(edges, letters).map_err(Failure::Disk)?;
        }
        Ok(match then {
            Then::Wait => (Some(self), None),
            Then::Harvest(task) => {
                let counts = self.owner.harvest();
                (Some(self), Some((counts, Some(task))))
            }
            Then::Finish => (None, Some((self.owner.finish().map_err(Failure::Disk)?, None))),
        })
    }
}
