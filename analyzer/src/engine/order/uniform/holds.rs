//! Decides when a thread whose wait has ended may go on.
//!
//! A worker goes on when its team's leader starts the same body. Any other thread goes on when nobody
//! in its address space runs any more, and its wait was the first to end in the recorded run. So every
//! hold ends, whatever the trace says.

use std::collections::{BTreeMap, BTreeSet};

use rewake_formats::trace::{SiteId, SpaceId, ThreadId};

/// What a thread waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// Work: a region's body or a task.
    Body(SiteId),
    /// A barrier of OpenMP, or the pthread barrier with this address.
    Barrier(Option<u64>),
    Join,
    /// A child process, which is in another space.
    Child,
    /// The window that starts with a round.
    Window(u32),
}

#[derive(Clone)]
pub struct Hold {
    pub thread: ThreadId,
    pub reason: Reason,
    /// A time after the wait's end, and before the thread next meets others.
    pub time: u64,
}

#[derive(Clone, Default)]
struct Space {
    /// How many of its threads have started, and are neither held nor ended.
    free: usize,
    held: Vec<Hold>,
    /// By leader: the body that it last forked, and when.
    teams: BTreeMap<ThreadId, (SiteId, u64)>,
    /// By worker: when it last started a body.
    enlisted: BTreeMap<ThreadId, u64>,
}

impl Space {
    /// Whether a worker can join a team that is at work. It joins each once.
    fn enlist(&mut self, hold: &Hold) -> bool {
        let last = self.enlisted.entry(hold.thread).or_default();
        let fits = |&(body, time): &(SiteId, u64)| {
            hold.reason == Reason::Body(body) && *last < time && time <= hold.time
        };
        let found = self.teams.values().any(fits);
        if found {
            *last = hold.time;
        }
        found
    }

    fn earliest(&self) -> Option<&Hold> {
        self.held.iter().min_by_key(|hold| (hold.time, hold.thread))
    }

    /// Lets the earliest thread go, with those that waited for the same.
    fn release(&mut self) -> Vec<Hold> {
        let Some(&Hold { thread, reason, .. }) = self.earliest() else { return Vec::new() };
        let is_body = |reason| matches!(reason, Reason::Body(_));
        // Tasks come before the end of their region, and later regions after it.
        let others = self.held.iter().filter(|hold| !is_body(hold.reason));
        let limit = others.map(|hold| hold.time).min().unwrap_or(0);
        let goes = |hold: &mut Hold| match reason {
            _ if hold.thread == thread => true,
            Reason::Body(_) => is_body(hold.reason) && hold.time < limit,
            Reason::Barrier(_) | Reason::Window(_) => hold.reason == reason,
            Reason::Join | Reason::Child => false,
        };
        let released: Vec<_> = self.held.extract_if(.., goes).collect();
        self.free += released.len();
        released
    }
}

/// The threads that are held.
#[derive(Clone, Default)]
pub struct Holds {
    spaces: BTreeMap<SpaceId, Space>,
    /// The spaces in which the last free thread may just have stopped.
    changed: BTreeSet<SpaceId>,
}

impl Holds {
    pub fn start(&mut self, space: SpaceId) {
        self.spaces.entry(space).or_default().free += 1;
    }

    pub fn end(&mut self, id: SpaceId) {
        let space = self.spaces.entry(id).or_default();
        space.free -= 1;
        if space.free == 0 && space.held.is_empty() {
            self.spaces.remove(&id);
        }
        self.changed.insert(id);
    }

    /// Holds a thread, unless it can go on at once. Says whether it is held.
    pub fn hold(&mut self, id: SpaceId, hold: Hold) -> bool {
        let space = self.spaces.entry(id).or_default();
        if matches!(hold.reason, Reason::Body(_)) && space.enlist(&hold) {
            return false;
        }
        space.free -= 1;
        space.held.push(hold);
        self.changed.insert(id);
        true
    }

    /// Notes that a leader starts a body, and returns the workers that were held for it.
    pub fn open_team(
        &mut self,
        id: SpaceId,
        leader: ThreadId,
        body: SiteId,
        time: u64,
    ) -> Vec<Hold> {
        let space = self.spaces.entry(id).or_default();
        space.teams.insert(leader, (body, time));
        let held = std::mem::take(&mut space.held);
        let (team, others): (Vec<_>, _) = held.into_iter().partition(|hold| space.enlist(hold));
        space.held = others;
        space.free += team.len();
        team
    }

    /// The threads that go on now. One that waits for a child process does so only if all is still.
    pub fn release(&mut self, is_still: bool) -> Vec<Hold> {
        let mut released = Vec::new();
        while let Some(id) = self.changed.pop_first() {
            if let Some(space) = self.spaces.get_mut(&id).filter(|space| space.free == 0)
                && space.earliest().is_some_and(|hold| hold.reason != Reason::Child)
            {
                released.extend(space.release());
            }
        }
        if released.is_empty() && is_still {
            let time = |space: &&mut Space| space.earliest().map_or(u64::MAX, |hold| hold.time);
            released.extend(
                self.spaces.values_mut().min_by_key(time).into_iter().flat_map(Space::release),
            );
        }
        released
    }
}
