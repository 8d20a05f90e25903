//! Regions: the stretches of a parallel program between forks, joins and barriers.
//!
//! [`Runtimes`] says which code belongs to libgomp, libomp or the C library's threads. A [`Follower`]
//! reads one thread's batches in order, and [`Cut`]s them where the thread starts or stops to wait.

mod follower;
mod runtimes;

pub use follower::{Follower, Habits};
use rewake_formats::trace::{SiteId, Trace};
pub use runtimes::Runtimes;
use serde::{Deserialize, Serialize};

use crate::names::Names;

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

    /// Its name in tables. Copies of one barrier have the same, and so have two builds of one source.
    pub fn name(self, trace: &Trace, names: &Names) -> String {
        let (site, relation) = match self {
            Self::Whole => return "all".into(),
            Self::Serial => return "serial".into(),
            Self::Waiting => return Self::WAITING.into(),
            Self::Body(site) => (site, "at"),
            Self::After(site) => (site, "after"),
        };
        let name = names.of(site);
        let owner = name.outer_function.or(name.module).unwrap_or("code");
        match name.file.and_then(|path| path.rsplit('/').next()).zip(name.line) {
            Some((file, line)) => format!("{owner} {relation} {file}:{line}"),
            None => format!("{owner} {relation} {:#x}", trace.code().sites()[site.index()].address),
        }
    }
}

/// A place in a batch at which the thread changes its region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// How many of the batch's accesses come before it.
    pub access: u32,
    /// How many of its instructions do.
    pub instructions: u64,
    /// The region from there on.
    pub region: Region,
    /// What it has to do with other threads, if anything.
    pub meeting: Option<Meeting>,
}

/// How a [`Cut`] involves other threads.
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
