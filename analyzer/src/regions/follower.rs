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
use crate::events::{Batch, Call, CallKind, Event, Meeting, Region, RegionChange};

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

/// A place in a batch: the accesses and the instructions before it.
type Place = (u32, u64);

#[derive(Clone)]
struct Frame {
    /// Where its return address lies.
    slot: u64,
    site: SiteId,
    /// The batch and place of its call, or of its last tail call.
    entered: (u64, Place),
}

/// One thread's place.
#[derive(Clone)]
pub struct Follower {
    /// The calls that it is in.
    frames: Vec<Frame>,
    /// How many batches came before this one.
    batches: u64,
    /// Innermost last, each with the number of frames that it lasts for. Empty before the first block.
    activities: Vec<(usize, Activity)>,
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
            frames: Vec::new(),
            batches: 0,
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

    /// Fills the regions of the thread's next batch, which needs blocks and calls.
    pub fn follow(&mut self, runtimes: &Runtimes, batch: &mut Batch) {
        let mut changes = std::mem::take(&mut batch.region_changes);
        self.read(runtimes, batch, &mut changes);
        batch.region = Some(self.region);
        self.region = changes.last().map_or(self.region, |last| last.region);
        batch.region_changes = changes;
    }

    fn read(&mut self, runtimes: &Runtimes, batch: &Batch, cuts: &mut Vec<RegionChange>) {
        self.fork = None;
        let mut calls = batch.calls.iter().peekable();
        let (mut access, mut instructions, mut zone) = (0, 0, Zone::Program);
        for (index, block) in (0..).zip(&batch.blocks) {
            while let Some(call) = calls.next_if(|call| call.block <= index) {
                access = call.access;
                self.transfer(runtimes, call, instructions);
            }
            let role = runtimes.role(block.first);
            let is_unsettled = self.left.is_some() | self.called_back | self.is_lost;
            if is_unsettled || role.zone == Zone::OpenMp || role.purpose.is_some() {
                let works = matches!(self.activities.last(), Some((_, Activity::Work { .. })));
                if works && !is_unsettled && zone == Zone::CLibrary {
                    let (access, instructions) = self.call_place(cuts);
                    cuts.push(RegionChange {
                        access,
                        instructions,
                        region: Region::Waiting,
                        meeting: None,
                    });
                }
                let mut cut = |region, meeting| {
                    cuts.push(RegionChange { access, instructions, region, meeting });
                };
                if std::mem::take(&mut self.is_lost) {
                    self.find_place(batch, block.first, role, &mut cut);
                }
                self.arrive(batch, index, block.first, role, &mut cut);
            }
            (instructions, zone) = (instructions + u64::from(block.length), role.zone);
        }
        calls.for_each(|call| self.transfer(runtimes, call, instructions));
        self.batches += 1;
        if batch.marks.last().is_some_and(|mark| mark.event == Event::Gap) {
            self.frames.clear();
            self.activities.clear();
            (self.left, self.called_back, self.is_lost) = (None, false, true);
        }
    }

    /// Where the innermost call began. If the loader had to bind it first, that is waiting too: which
    /// threads do so differs from run to run.
    fn call_place(&self, cuts: &[RegionChange]) -> Place {
        let entered =
            self.frames.last().map(|frame| frame.entered).filter(|at| at.0 == self.batches);
        let last_cut = cuts.last().map(|cut| (cut.access, cut.instructions));
        entered.map(|at| at.1).max(last_cut).unwrap_or_default()
    }

    fn activity(&mut self) -> &mut Activity {
        &mut self.activities.last_mut().expect("a block comes before any call").1
    }

    fn begin(&mut self, activity: Activity) {
        self.activities.push((self.frames.len(), activity));
    }

    #[inline]
    fn transfer(&mut self, runtimes: &Runtimes, call: &Call, instructions: u64) {
        // The first slot that is still in use.
        let kept = match call.kind {
            CallKind::Call | CallKind::Return => call.slot.saturating_add(1),
            CallKind::LongJump => call.slot,
            CallKind::TailCall => 0,
        };
        self.is_lost |= call.kind == CallKind::Return && self.frames.is_empty();
        while self.frames.pop_if(|frame| frame.slot < kept).is_some() {
            while let Some((_, left)) = self.activities.pop_if(|last| last.0 > self.frames.len()) {
                self.left = Some(left);
            }
        }
        let entered = (self.batches, (call.access, instructions));
        match (call.kind, self.frames.last_mut()) {
            (CallKind::Call, _) => {
                self.frames.push(Frame { slot: call.slot, site: call.site, entered })
            }
            (CallKind::TailCall, Some(frame)) => frame.entered = entered,
            _ => {}
        }
        if let Some(&(_, Activity::Wait(wait))) = self.activities.last() {
            let role = runtimes.role(call.site);
            self.called_back = matches!(call.kind, CallKind::Call | CallKind::TailCall)
                && role.calls_back
                && (role.zone == Zone::OpenMp || wait == Wait::Start);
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

    fn arrive(
        &mut self,
        batch: &Batch,
        block: u32,
        site: SiteId,
        role: Role,
        cut: &mut impl FnMut(Region, Option<Meeting>),
    ) {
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
        match *self.activity() {
            Activity::Work { .. } if role.zone == Zone::OpenMp || role.purpose.is_some() => {
                let wait = self.reason(role.purpose);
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
    fn reason(&mut self, purpose: Option<Purpose>) -> Wait {
        let Some(&Frame { site: caller, .. }) = self.frames.last() else { return Wait::Pool };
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
