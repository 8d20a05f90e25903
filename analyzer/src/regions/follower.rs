//! Follows one thread in and out of the runtimes.
//!
//! A thread *waits* from a call into a runtime to its return, whatever that calls in the C library. It
//! works again while the runtime calls the program back: for a region's body, a task or a thread's
//! routine. The runtimes are often stripped, so only their exported functions are known by name.

use rewake_formats::trace::{SiteId, ThreadId, Trace};

use super::{
    Runtimes,
    runtimes::{Purpose, Role, Zone},
};
use crate::events::{Batch, ChangeKind, Event, Meeting, Region, RegionChange, StackChange};

/// What a thread was seen to do.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// It opened an OpenMP region, or met a barrier.
    pub regions: bool,
    /// It asked for loop iterations or sections while it ran.
    pub dynamic_schedules: bool,
    /// It made OpenMP tasks.
    pub tasks: bool,
}

impl Habits {
    pub fn include(&mut self, other: Self) {
        self.regions |= other.regions;
        self.dynamic_schedules |= other.dynamic_schedules;
        self.tasks |= other.tasks;
    }
}

/// Why a thread is in a runtime.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// Before or after its routine.
    Start,
    /// On its way there through a stub, while the loader binds the function. Which threads do that
    /// differs from run to run, so it must not count as work.
    Binding,
    /// Between the regions that other threads open.
    Pool,
    /// Before the body of a region that it opens.
    Fork,
    /// After that body.
    JoinTeam,
    JoinThread,
    /// At the barrier that a site called.
    TeamBarrier(SiteId),
    ThreadBarrier(SiteId),
    Other,
}

/// Who else meets at the OpenMP barriers of some work.
#[derive(Clone, Copy, PartialEq)]
enum Team {
    /// It is not the body of a region.
    None,
    Alone,
    Others,
}

#[derive(Clone, Copy)]
enum Activity {
    Work { first: Region, region: Region, team: Team },
    Wait(Wait),
}

impl Activity {
    fn work(region: Region, team: Team) -> Self {
        Self::Work { first: region, region, team }
    }
}

/// One thread's place.
#[derive(Clone)]
pub struct Follower {
    /// How many frames it is in, but for that of a signal which has just come.
    depth: u32,
    /// How many of those have calls that it did not see.
    unseen: u32,
    /// Innermost last, each with the depth that it lasts for. Empty before the first block.
    activities: Vec<(u32, Activity)>,
    /// Whether another thread of its process started it.
    is_child: bool,
    /// What happened since the last block, and the next must settle.
    left: Option<Activity>,
    called_back: bool,
    is_lost: bool,
    /// The block at which the pending fork began; none if it was in an earlier batch.
    fork: Option<u32>,
    /// Its region after the last batch.
    region: Region,
    /// What it was seen to do.
    pub habits: Habits,
}

impl Follower {
    /// Starts before the thread's first batch, in [`Region::Serial`].
    pub fn new(trace: &Trace, thread: ThreadId) -> Self {
        let thread = &trace.threads()[thread.index()];
        let parent = thread.start.parent.map(|parent| &trace.threads()[parent.thread.index()]);
        Self {
            depth: 0,
            unseen: 0,
            activities: Vec::new(),
            is_child: parent.is_some_and(|parent| {
                (parent.start.process, parent.start.space)
                    == (thread.start.process, thread.start.space)
            }),
            left: None,
            called_back: false,
            is_lost: true,
            fork: None,
            region: Region::Serial,
            habits: Habits::default(),
        }
    }

    /// Fills the regions of the thread's next batch, which needs its blocks and its stack.
    pub fn follow(&mut self, runtimes: &Runtimes, batch: &mut Batch) {
        let mut changes = std::mem::take(&mut batch.region_changes);
        self.read(runtimes, batch, &mut changes);
        batch.region = Some(self.region);
        self.region = changes.last().map_or(self.region, |last| last.region);
        batch.region_changes = changes;
    }

    fn read(&mut self, runtimes: &Runtimes, batch: &Batch, cuts: &mut Vec<RegionChange>) {
        self.fork = None;
        let blocks = &batch.blocks[..];
        // The first block that has not been looked at, and the first near a runtime as last found.
        let mut next = 0;
        let mut near = None;
        let mut change = 0;
        let mut counted = 0;
        let mut instructions = 0;
        loop {
            let index = match self.activities.last() {
                _ if self.is_unsettled() => next,
                Some((_, Activity::Work { .. } | Activity::Wait(Wait::Start | Wait::Binding))) => {
                    near = near.filter(|&near| near >= next);
                    *near.get_or_insert_with(|| next + runtimes.count_far(&blocks[next..]))
                }
                _ => blocks.len(),
            };
            let index = self.pass_changes(runtimes, batch, &mut change, index);
            let Some(block) = blocks.get(index) else { break };
            instructions += blocks[counted..index].iter().map(|b| u64::from(b.length)).sum::<u64>();
            counted = index;
            let access = batch.stack[change].access;
            let mut cut = |region, meeting| {
                cuts.push(RegionChange { access, instructions, region, meeting });
            };
            let role = runtimes.role(block.first);
            if std::mem::take(&mut self.is_lost) {
                self.find_place(batch, block.first, role, &mut cut);
            }
            self.arrive(batch, (change, index as u32), role, &mut cut);
            next = index + 1;
            if role.is_stub && matches!(self.activity(), Activity::Work { .. }) {
                self.begin(Activity::Wait(Wait::Binding));
                // A stub that leads straight to its function is the program's work.
                let is_bound = blocks.get(next).is_none_or(|b| runtimes.role(b.first).is_runtime());
                let instructions = instructions + u64::from(block.length) * u64::from(is_bound);
                cuts.push(RegionChange {
                    access,
                    instructions,
                    region: Region::Waiting,
                    meeting: None,
                });
            }
        }
        if batch.marks.last().is_some_and(|mark| mark.event == Event::Gap) {
            self.activities.clear();
            self.left = None;
            self.called_back = false;
            self.is_lost = true;
        }
    }

    fn is_unsettled(&self) -> bool {
        self.left.is_some() | self.called_back | self.is_lost
    }

    fn activity(&mut self) -> &mut Activity {
        &mut self.activities.last_mut().expect("a block comes before any call").1
    }

    fn begin(&mut self, activity: Activity) {
        let depth = if self.depth > self.unseen { self.depth } else { 0 };
        self.activities.push((depth, activity));
    }

    /// Takes the changes of the stack after `done` that come before a block. Returns that block, or an
    /// earlier one that has something to settle.
    #[inline(never)]
    fn pass_changes(
        &mut self,
        runtimes: &Runtimes,
        batch: &Batch,
        done: &mut usize,
        mut block: usize,
    ) -> usize {
        loop {
            // While it works, the usual calls above its activity's frame change nothing.
            if let Some(&(depth, Activity::Work { .. })) = self.activities.last() {
                let floor = depth.max(self.unseen);
                let is_usual = |change: &&StackChange| {
                    let is_plain = matches!(
                        change.kind,
                        ChangeKind::Call | ChangeKind::Return | ChangeKind::TailCall
                    );
                    is_plain & (change.depth >= floor) & (change.block as usize <= block)
                };
                let passed = batch.stack[*done + 1..].iter().take_while(is_usual).count();
                *done += passed;
                if passed > 0 {
                    self.depth = batch.stack[*done].depth;
                }
            }
            let next = batch.stack.get(*done + 1).filter(|next| next.block as usize <= block);
            let Some(change) = next else { return block };
            *done += 1;
            self.change(runtimes, change);
            if self.is_unsettled() {
                block = change.block as usize;
            }
        }
    }

    #[inline]
    fn change(&mut self, runtimes: &Runtimes, change: &StackChange) {
        match change.kind {
            ChangeKind::Signal(_) => return,
            ChangeKind::Earlier | ChangeKind::Inherited => self.unseen = change.depth,
            ChangeKind::Jump if change.depth == self.unseen + 1 => self.unseen = change.depth,
            _ => {}
        }
        self.depth = change.depth;
        self.is_lost |= change.kind == ChangeKind::Reset || self.depth < self.unseen;
        self.unseen = self.unseen.min(self.depth);
        while let Some((_, left)) = self.activities.pop_if(|last| last.0 > self.depth) {
            self.left = Some(left);
        }
        if let Some(&(_, Activity::Wait(wait))) = self.activities.last() {
            let role = change.kind.is_call().then(|| runtimes.role(change.site));
            self.called_back = role.is_some_and(|role| {
                role.calls_back
                    && wait != Wait::Binding
                    && (role.zone == Zone::OpenMp || wait == Wait::Start)
            });
        }
    }

    /// Guesses from the code what the thread does: at its start, at the start of a window, and when it
    /// returns from a call that came before that.
    #[cold]
    fn find_place(
        &mut self,
        batch: &Batch,
        site: SiteId,
        role: Role,
        cut: &mut impl FnMut(Region, Option<Meeting>),
    ) {
        if self.activities.is_empty() {
            let mut events = batch.marks.iter().map(|mark| &mark.event);
            let is_within = events.any(|e| matches!(e, Event::OpenCalls(open) if !open.is_empty()));
            let region = if self.is_child { Region::Body(site) } else { Region::Serial };
            self.begin(Activity::work(region, if is_within { Team::Others } else { Team::None }));
            if self.is_child && !is_within && role.zone == Zone::CLibrary {
                self.begin(Activity::Wait(Wait::Start));
                return cut(Region::Waiting, None);
            }
            cut(region, None);
        } else if role.zone == Zone::Program && self.activities.len() > 1 {
            self.activities.truncate(1);
            self.left = Some(Activity::Wait(Wait::JoinTeam));
        }
    }

    /// Takes a block, which runs after a change of the stack. Both are given by their indices.
    fn arrive(
        &mut self,
        batch: &Batch,
        (change, block): (usize, u32),
        role: Role,
        cut: &mut impl FnMut(Region, Option<Meeting>),
    ) {
        let site = batch.blocks[block as usize].first;
        match (self.left.take(), self.activity()) {
            (Some(Activity::Work { .. }), Activity::Wait(_)) => cut(Region::Waiting, None),
            (Some(left), Activity::Work { first, region, team }) => {
                let meeting = match left {
                    Activity::Wait(wait) => resume(wait, *first, region, *team),
                    Activity::Work { .. } => None,
                };
                cut(*region, meeting);
            }
            _ => {}
        }
        let called_back = std::mem::take(&mut self.called_back);
        if role.is_runtime() {
            self.activities.pop_if(|last| matches!(last.1, Activity::Wait(Wait::Binding)));
        }
        match *self.activity() {
            Activity::Work { .. } if role.is_runtime() => {
                let wait = self.reason(role.purpose, batch.true_call(change));
                self.begin(Activity::Wait(wait));
                self.fork = Some(block);
                let forks = matches!(role.purpose, Some(Purpose::Fork | Purpose::CreateThread));
                cut(Region::Waiting, forks.then_some(Meeting::Fork));
            }
            Activity::Wait(Wait::Start) if role.zone == Zone::OpenMp => {
                self.begin(Activity::Wait(Wait::Pool));
            }
            Activity::Wait(wait) if called_back && role.zone == Zone::Program => {
                let (team, meeting) = match wait {
                    Wait::Pool => (Team::Others, Some(Meeting::Enlist(site))),
                    Wait::Fork if self.has_woken_others(batch, block) => {
                        *self.activity() = Activity::Wait(Wait::JoinTeam);
                        (Team::Others, Some(Meeting::Lead(site)))
                    }
                    Wait::Fork => {
                        *self.activity() = Activity::Wait(Wait::Other);
                        (Team::Alone, None)
                    }
                    _ => (Team::None, None),
                };
                self.begin(Activity::work(Region::Body(site), team));
                cut(Region::Body(site), meeting);
            }
            _ => {}
        }
    }

    /// Why the program calls a function of a runtime.
    fn reason(&mut self, purpose: Option<Purpose>, caller: Option<SiteId>) -> Wait {
        let Some(caller) = caller else { return Wait::Pool };
        match purpose {
            Some(Purpose::Fork | Purpose::ThreadBarrier) => self.habits.regions = true,
            Some(Purpose::DynamicSchedule) => self.habits.dynamic_schedules = true,
            Some(Purpose::Task) => self.habits.tasks = true,
            _ => {}
        }
        match purpose {
            Some(Purpose::Fork) => Wait::Fork,
            Some(Purpose::TeamBarrier) => Wait::TeamBarrier(caller),
            Some(Purpose::StartThread) => Wait::Start,
            Some(Purpose::ThreadBarrier) => Wait::ThreadBarrier(caller),
            Some(Purpose::JoinThread) => Wait::JoinThread,
            _ => Wait::Other,
        }
    }

    /// A runtime cannot wake a team without an atomic operation, and each of those has a stamp.
    fn has_woken_others(&self, batch: &Batch, block: u32) -> bool {
        let Some(fork) = self.fork else { return true };
        let later = &batch.marks[batch.marks.partition_point(|mark| mark.block < fork)..];
        let mut between = later.iter().take_while(|mark| mark.block < block);
        between.any(|mark| matches!(mark.event, Event::Stamp(_)))
    }
}

/// Moves some work on to its region after a wait.
fn resume(wait: Wait, first: Region, region: &mut Region, team: Team) -> Option<Meeting> {
    match wait {
        Wait::TeamBarrier(site) if team != Team::None => {
            *region = Region::After(site);
            (team == Team::Others).then_some(Meeting::TeamBarrier)
        }
        Wait::ThreadBarrier(site) => {
            *region = Region::After(site);
            Some(Meeting::ThreadBarrier)
        }
        Wait::JoinThread => {
            *region = first;
            Some(Meeting::Join)
        }
        Wait::JoinTeam => Some(Meeting::Join),
        _ => None,
    }
}
