//! Which turn comes next.
//!
//! Memory is bounded in two ways. The scout stays only a few tasks ahead of the slowest owner, and
//! tasks rest while too many of their edges wait. Owners can always take the earliest task's.

use std::{collections::BTreeMap, mem::take};

use super::{
    Escort, Failure, Pass,
    ahead::Ahead,
    scout::Scout,
    turns::{Harvest, Outcome, OwnerRun, SliceRun, Then, Turn, Yield},
};
use crate::{
    engine::{Letter, Parcel, TaskId},
    events::Role,
};

pub struct Board<'a> {
    pass: &'a Pass<'a>,
    /// None while a thread runs it, and after its last turn.
    scout: Option<Box<Scout<'a>>>,
    /// Whether it had the turn that was handed in last.
    has_scouted: bool,
    /// None after its last turn.
    ahead: Option<Ahead<'a>>,
    /// How many tasks it has started.
    started: usize,
    /// Those that have not ended, or whose edges some owner has yet to take.
    tasks: BTreeMap<usize, Task<'a>>,
    /// How many bytes of edges the task that ended last has sent.
    last_sent: u64,
    /// The owners of all jobs, and the index of each job's first.
    seats: Vec<Seat<'a>>,
    first_seats: Vec<usize>,
    /// By job.
    piles: Vec<Pile>,
    /// How many turns are under way.
    busy: usize,
    warnings: Vec<String>,
    failure: Option<Failure>,
    pub is_stopped: bool,
}

struct Task<'a> {
    /// None while a thread runs it, and once it has ended.
    run: Option<Box<SliceRun<'a>>>,
    has_ended: bool,
    /// By seat.
    mail: Vec<Mail>,
    /// The size of all that, and of what owners are taking in.
    queued: usize,
    /// The size of all that it has sent.
    sent: usize,
    last_turn: Option<TaskId>,
}

impl Task<'_> {
    /// Most skimmed ones do not, so the scout can go on to the next samples.
    fn holds_memory(&self) -> bool {
        !self.has_ended || self.sent > 0
    }

    /// Takes the letters that a turn has made for the job whose seats start at `first_seat`.
    fn post(&mut self, first_seat: usize, letters: Vec<Letter>, turn: TaskId) {
        for letter in letters {
            let mail = &mut self.mail[first_seat + letter.owner];
            mail.edges.push(letter.edges);
            mail.size += letter.size;
            if mail.senders.last() != Some(&turn) {
                mail.senders.push(turn);
            }
            self.queued += letter.size;
        }
    }
}

#[derive(Default)]
struct Mail {
    edges: Vec<Parcel>,
    size: usize,
    senders: Vec<TaskId>,
}

struct Seat<'a> {
    /// None while a thread runs it, and once it has finished.
    run: Option<OwnerRun<'a>>,
    /// The task whose edges it takes next, and whether it has taken some of them.
    task: usize,
    has_joined: bool,
    /// The task whose edges a thread is giving it, and their size.
    joining: Option<(usize, usize)>,
    /// The seats that may forward edges to it.
    upstream: Vec<usize>,
}

/// A job's counts that wait to be added.
#[derive(Default)]
struct Pile {
    harvests: Vec<Harvest>,
    is_busy: bool,
    last_turn: Option<TaskId>,
}

impl<'a> Board<'a> {
    pub fn new(pass: &'a Pass<'a>, escort: Option<Escort<'a>>) -> Self {
        let subject = pass.stage.shared.subject;
        let room = pass.budget.owners.map(|room| room / pass.jobs.len().max(1) as u64);
        let mut seats = Vec::new();
        let mut first_seats = Vec::new();
        for (index, job) in pass.jobs.iter().enumerate() {
            first_seats.push(seats.len());
            let owners = if pass.store.is_none() { job.owners(subject, room) } else { Vec::new() };
            let upstream = (seats.len()..).zip(&owners).filter(|(_, it)| !it.is_downstream());
            let upstream = Vec::from_iter(upstream.map(|(seat, _)| seat));
            seats.extend(owners.into_iter().map(|owner| Seat {
                upstream: if owner.is_downstream() { upstream.clone() } else { Vec::new() },
                joining: None,
                run: Some(OwnerRun { owner, job: index, last_turn: None }),
                task: 0,
                has_joined: false,
            }));
        }
        Self {
            pass,
            scout: (!pass.tasks.is_empty()).then(|| Scout::new(pass, escort).into()),
            has_scouted: false,
            ahead: Some(Ahead::default()),
            started: 0,
            tasks: BTreeMap::new(),
            last_sent: 0,
            seats,
            first_seats,
            piles: pass.jobs.iter().map(|_| Pile::default()).collect(),
            busy: 0,
            warnings: Vec::new(),
            failure: None,
            is_stopped: false,
        }
    }

    pub fn owner_count(&self) -> usize {
        self.seats.len()
    }

    /// Whether no turn is under way. If there is no next one either, all is done.
    pub fn is_idle(&self) -> bool {
        self.busy == 0
    }

    pub fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        self.is_stopped = true;
    }

    pub fn outcome(self) -> Result<Vec<String>, Failure> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        assert!(
            self.started == self.pass.tasks.len() && self.tasks.is_empty(),
            "the pass is stuck"
        );
        Ok(self.warnings)
    }

    /// The scout and its replay come first, since all else waits for them. Each stays on its thread if it
    /// can. Then comes what frees memory.
    pub fn next_turn(&mut self) -> Option<Turn<'a>> {
        self.pass_empty_mail();
        let turn = if take(&mut self.has_scouted) { self.scout_turn() } else { None };
        let turn = turn.or_else(|| self.replay_turn()).or_else(|| self.scout_turn());
        let turn = turn.or_else(|| self.add_turn()).or_else(|| self.join_turn());
        let turn = turn.or_else(|| self.slice_turn())?;
        self.busy += 1;
        Some(turn)
    }

    /// Moves owners past the tasks that had nothing for them, and drops the tasks that all have passed.
    fn pass_empty_mail(&mut self) {
        for index in 0..self.seats.len() {
            while !self.seats[index].has_joined && self.has_got_all(index) && !self.has_mail(index)
            {
                self.seats[index].task += 1;
            }
        }
        let slowest = self.seats.iter().map(|seat| seat.task).min().unwrap_or(usize::MAX);
        self.tasks.retain(|&index, task| !task.has_ended || index >= slowest);
    }

    /// Whether edges of a seat's present task wait for it.
    fn has_mail(&self, index: usize) -> bool {
        let task = self.tasks.get(&self.seats[index].task);
        task.is_some_and(|task| !task.mail[index].edges.is_empty())
    }

    /// Whether no more such edges can come.
    fn has_got_all(&self, index: usize) -> bool {
        let seat = &self.seats[index];
        let mut senders = seat.upstream.iter().map(|&sender| &self.seats[sender]);
        self.tasks.get(&seat.task).is_some_and(|task| task.has_ended)
            && senders
                .all(|sender| sender.joining.map_or(sender.task, |(task, _)| task) > seat.task)
    }

    fn scout_turn(&mut self) -> Option<Turn<'a>> {
        let threads = self.pass.threads();
        let most = if threads == 1 { 1 } else { threads + 1 + threads / 4 };
        let ahead = self.ahead.as_mut().filter(|ahead| ahead.has_what_is_needed())?;
        let held = self.tasks.values().filter(|task| task.holds_memory());
        let mut scout = self.scout.take_if(|_| held.count() < most)?;
        scout.receive(take(&mut ahead.arrived));
        Some(Turn::Scout(scout, self.started))
    }

    fn replay_turn(&mut self) -> Option<Turn<'a>> {
        self.ahead.as_mut()?.take_runner(self.pass.threads()).map(Turn::Replay)
    }

    fn add_turn(&mut self) -> Option<Turn<'a>> {
        let mut piles = self.piles.iter_mut().enumerate();
        let (job, pile) = piles.find(|(_, pile)| !pile.is_busy && !pile.harvests.is_empty())?;
        pile.is_busy = true;
        Some(Turn::Add { job, harvests: take(&mut pile.harvests), last_turn: pile.last_turn })
    }

    /// A turn of the owner that is furthest behind.
    fn join_turn(&mut self) -> Option<Turn<'a>> {
        let has_work = |&(index, seat): &(usize, &Seat)| {
            let is_due = self.has_mail(index) || self.has_got_all(index);
            seat.run.is_some() && (is_due || seat.task == self.pass.tasks.len())
        };
        let ready = self.seats.iter().enumerate().filter(has_work);
        let (index, _) = ready.min_by_key(|(_, seat)| seat.task)?;
        let is_last = self.has_got_all(index);
        let seat = &mut self.seats[index];
        let run = seat.run.take()?;
        let Some(task) = self.tasks.get_mut(&seat.task) else {
            return Some(Turn::Join {
                seat: index,
                run,
                edges: vec![],
                senders: vec![],
                then: Then::Finish,
            });
        };
        let Mail { edges, size, mut senders } = take(&mut task.mail[index]);
        senders.extend(task.last_turn);
        let then = if is_last { Then::Harvest(seat.task) } else { Then::Wait };
        seat.joining = Some((seat.task, size));
        seat.has_joined = !is_last;
        seat.task += usize::from(is_last);
        Some(Turn::Join { seat: index, run, edges, senders, then })
    }

    fn slice_turn(&mut self) -> Option<Turn<'a>> {
        let room = self.pass.budget.queue;
        // The earliest task's edges do not wait.
        let all_room = room.saturating_mul(self.pass.threads() as u64 - 1);
        let is_full = self.tasks.values().map(|task| task.queued as u64).sum::<u64>() > all_room;
        // A task under way holds half of its edges, on average. More tasks would all rest half done.
        let width = if is_full { 1 } else { (2 * all_room / self.last_sent.max(1)).max(2) };
        let mut tasks =
            self.tasks.iter_mut().filter(|(_, task)| task.holds_memory()).take(width as usize);
        let (&index, task) = tasks
            .find(|(_, task)| task.run.is_some() && (!is_full || task.queued as u64 <= room))?;
        Some(Turn::Slice { run: task.run.take()?, task: index, last_turn: task.last_turn })
    }

    /// Takes what a turn of a task has made. Without a `run`, the task has ended.
    fn take_yield(
        &mut self,
        index: usize,
        run: Option<Box<SliceRun<'a>>>,
        made: Yield,
        turn: TaskId,
    ) {
        let task = self.tasks.entry(index).or_insert_with(|| Task {
            run: None,
            has_ended: false,
            mail: self.seats.iter().map(|_| Mail::default()).collect(),
            queued: 0,
            sent: 0,
            last_turn: None,
        });
        task.has_ended = run.is_none();
        task.run = run;
        task.last_turn = Some(turn);
        task.sent += made.letters.iter().flatten().map(|letter| letter.size).sum::<usize>();
        if task.has_ended && self.pass.role(index) != Role::Skimmed {
            self.last_sent = task.sent as u64;
        }
        for (&first_seat, letters) in self.first_seats.iter().zip(made.letters) {
            task.post(first_seat, letters, turn);
        }
        for (pile, counts) in self.piles.iter_mut().zip(made.counts) {
            pile.harvests.push(Harvest { counts, task: Some(index), turn });
        }
        self.warnings.extend(made.warnings);
    }

    pub fn hand_in(&mut self, outcome: Outcome<'a>) {
        self.busy -= 1;
        match outcome {
            Outcome::Replayed(runner, load) => {
                if let Some(ahead) = &mut self.ahead {
                    ahead.hand_in(runner, load);
                }
            }
            Outcome::Scouted { scout, report, turn } => {
                self.ahead.take_if(|_| scout.is_none());
                self.scout = scout;
                self.has_scouted = true;
                if let Some(ahead) = &mut self.ahead {
                    ahead.note_use(&report.used, report.needed, turn);
                }
                if let Some((run, made)) = report.task {
                    self.take_yield(self.started, run, made, turn);
                    self.started += 1;
                }
            }
            Outcome::Sliced { task, run, made, turn } => self.take_yield(task, run, made, turn),
            Outcome::Joined { seat, job, run, harvest, letters, turn } => {
                self.seats[seat].run = run;
                // Downstream seats cannot have passed that task, so it is there if they need it.
                let joined = self.seats[seat].joining.take();
                if let Some((index, size)) = joined
                    && let Some(task) = self.tasks.get_mut(&index)
                {
                    task.queued -= size;
                    task.post(self.first_seats[job], letters, turn);
                }
                self.piles[job].harvests.extend(harvest);
            }
            Outcome::Added { job, turn } => {
                self.piles[job].is_busy = false;
                self.piles[job].last_turn = Some(turn);
            }
        }
    }
}
