//! The parts of a parallel program that a thread goes through.

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

/// What a thread is busy with, keyed by its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Region {
    /// All code of a program whose threads use no runtime that is known.
    Whole,
    /// Code outside any parallel part.
    Serial,
    /// A parallel region, task or thread routine, from its first instruction to its first barrier.
    Body(SiteId),
    /// From the barrier that a site calls to the next.
    After(SiteId),
    /// The code of a runtime.
    Waiting,
}

impl Region {
    /// The name of [`Self::Waiting`].
    pub const WAITING: &str = "waiting";

    /// Where it starts.
    pub fn site(self) -> Option<SiteId> {
        match self {
            Self::Body(site) | Self::After(site) => Some(site),
            Self::Whole | Self::Serial | Self::Waiting => None,
        }
    }
}

/// A place in a batch at which the thread changes its region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionChange {
    /// How many of the batch's accesses come before it.
    pub access: u32,
    /// How many of its instructions do.
    pub instructions: u64,
    /// The region from there on.
    pub region: Region,
    /// What it has to do with other threads, if anything.
    pub meeting: Option<Meeting>,
}

/// How a [`RegionChange`] involves other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// The thread calls on a runtime to start or wake others.
    Fork,
    /// It starts the body of an OpenMP region, for which it has woken a team.
    Lead(SiteId),
    /// It comes from an OpenMP runtime's pool to run a body.
    Enlist(SiteId),
    /// It leaves an OpenMP barrier.
    TeamBarrier,
    /// It leaves `pthread_barrier_wait`.
    ThreadBarrier,
    /// It goes on after the end of its team, or of a thread.
    Join,
}
