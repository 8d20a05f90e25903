//! One pass over a trace, as turns that any number of threads can take.
//!
//! A free thread takes a turn from the [`board`], does it without a lock, and hands in the result. No
//! turn waits for another, so one thread is enough.

mod ahead;
mod board;
mod pool;
mod scout;
mod turns;

use std::{io, ops::Range, thread};

use board::Board;
use cpu_time::ThreadTime;
use parking_lot::{Condvar, Mutex, MutexGuard};
use pool::Pool;
use turns::{Outcome, Turn};

use super::{Job, Meter, Playhead, Sampler, Spent, Stage, Timings};
use crate::{
    Options,
    events::{Role, SourceError, Steps},
};

/// What a slice task keeps for addresses, and how many bytes of edges may wait for each further thread.
const TASK_ROOM: u64 = 96 << 20;
const QUEUE_ROOM: u64 = 96 << 20;

/// Why a pass stopped.
#[derive(Debug)]
pub enum Failure {
    /// The trace could not be replayed.
    Replay(SourceError),
    /// Edges or an owner's state could not be put on disk.
    Disk(io::Error),
    /// The system refused more threads.
    Threads(io::Error),
}

/// Takes edges in place of their owners.
pub trait EdgeStore: Sync {
    /// Keeps the next edges that the task from the slice `first` on has for an owner of a job.
    fn save(&self, first: usize, job: usize, owner: usize, edges: &[u8]) -> io::Result<()>;
}

/// Is shown the scout after each of its steps, and may keep forks of it that outlast the pass.
pub type Escort<'a> = Box<dyn FnMut(&Steps, &mut Playhead<'a>) + Send + 'a>;

/// How many bytes each part may keep.
#[derive(Clone, Copy)]
pub struct Budget {
    task: u64,
    queue: u64,
    /// For all owners together.
    pub owners: Option<u64>,
}

impl Budget {
    /// Divides the memory among the tasks of all threads, and the owners if the user has bounded it.
    pub fn new(options: &Options) -> Self {
        let share = Self::of_thread(options) / 4;
        Self {
            task: TASK_ROOM.min(share),
            queue: QUEUE_ROOM.min(share),
            owners: options.memory.map(|all| all / 2),
        }
    }

    /// Where edges are saved, tasks get all memory, since what they keep makes their edges fewer.
    pub fn without_owners(options: &Options) -> Self {
        Self { task: Self::of_thread(options), ..Self::new(options) }
    }

    fn of_thread(options: &Options) -> u64 {
        options.planned_memory().map_or(u64::MAX, |all| all / options.jobs.get() as u64)
    }
}

/// What to run, and how.
pub struct Pass<'a> {
    pub stage: &'a Stage<'a>,
    pub jobs: &'a [&'a dyn Job],
    /// The slices of each slice task, ascending. Those of one task have the same role.
    pub tasks: Vec<Range<usize>>,
    pub store: Option<&'a dyn EdgeStore>,
    /// Without one, every slice counts once. With one, each task has one slice.
    pub sampler: Option<&'a dyn Sampler>,
    pub budget: Budget,
    pub timings: &'a Timings,
    /// Counts the instructions that slice tasks have taken.
    pub meter: &'a Meter<'a>,
}

impl<'a> Pass<'a> {
    /// Adds what it finds to the jobs' totals. Returns the warnings about the order.
    pub fn run(&'a self, escort: Option<Escort<'a>>) -> Result<Vec<String>, Failure> {
        let board = self.timings.serial("prepare", || Board::new(self, escort));
        let threads = self.threads().min(self.tasks.len() + board.owner_count() + 2);
        let team = Team {
            pass: self,
            board: Mutex::new(board),
            changed: Condvar::new(),
            free_batches: Pool::default(),
            spent: Mutex::default(),
        };
        if threads == 1 {
            team.work();
        } else {
            team.work_on(threads);
        }
        self.timings.serial("release", || team.board.into_inner().outcome())
    }

    /// How many its slice tasks take.
    pub fn instructions(&self) -> u64 {
        let slices = self.tasks.iter().flat_map(|task| &self.stage.plan.slices[task.clone()]);
        slices.map(|slice| slice.instructions).sum()
    }

    /// What the slices of a task are for, once the scout has come to it.
    fn role(&self, task: usize) -> Role {
        self.stage.plan.slices[self.tasks[task].start].role()
    }

    fn threads(&self) -> usize {
        self.stage.shared.subject.options.jobs.get()
    }
}

/// What the threads share.
struct Team<'a> {
    pass: &'a Pass<'a>,
    board: Mutex<Board<'a>>,
    changed: Condvar,
    free_batches: Pool,
    /// Its times are only kept for a sampler.
    spent: Mutex<Spent>,
}

impl<'a> Team<'a> {
    /// Has the sampler decide what a task is for, unless it has already.
    fn choose_role(&self, task: usize) -> Role {
        let Pass { stage, tasks, sampler, .. } = self.pass;
        let Some(sampler) = sampler else { return Role::Exact };
        let slice = tasks[task].start;
        let spent = *self.spent.lock();
        *stage.plan.slices[slice].role.get_or_init(|| sampler.role(slice, spent))
    }

    fn take(&self, turn: Turn<'a>) -> Result<Outcome<'a>, Failure> {
        if self.pass.sampler.is_none() {
            return turn.run(self);
        }
        let is_scouting = matches!(turn, Turn::Replay(_) | Turn::Scout(..));
        let started = ThreadTime::now();
        let outcome = turn.run(self)?;
        let time = started.elapsed();
        let mut spent = self.spent.lock();
        *if is_scouting { &mut spent.scouting } else { &mut spent.analyzing } += time;
        if let Outcome::Sliced { made, .. } = &outcome {
            spent.analyzed += made.instructions;
        }
        Ok(outcome)
    }

    /// The caller only waits. An allocator has a heap for each thread, so what the pass frees is then in
    /// the heaps that later threads take over.
    fn work_on(&self, threads: usize) {
        thread::scope(|scope| {
            for _ in 0..threads {
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, || self.work()) {
                    self.board.lock().fail(Failure::Threads(error));
                    break;
                }
            }
        });
    }

    /// Takes turns until there are none and none can come.
    fn work(&self) {
        let _stop = StopOthers(self);
        let mut board = self.board.lock();
        while !board.is_stopped {
            let Some(turn) = board.next_turn() else {
                if board.is_idle() {
                    return;
                }
                self.changed.wait(&mut board);
                continue;
            };
            // There may be more to do; the thread that wakes passes the word on in turn.
            self.changed.notify_one();
            match MutexGuard::unlocked(&mut board, || self.take(turn)) {
                Ok(outcome) => board.hand_in(outcome),
                Err(failure) => board.fail(failure),
            }
        }
    }
}

/// Ends the pass when a thread leaves it, be it done, failed or panicking.
struct StopOthers<'c, 'a>(&'c Team<'a>);

impl Drop for StopOthers<'_, '_> {
    fn drop(&mut self) {
        self.0.board.lock().is_stopped = true;
        self.0.changed.notify_all();
    }
}
