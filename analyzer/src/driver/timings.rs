//! Where a run's time goes, so that the benchmark can tell what more cores would gain.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// Work of a replay that only one thread can do at a time. A *lane* is a segment, or all segments of a
/// thread where the merged order holds the later ones back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Filling a lane's batches.
    Replay(usize),
    /// The workers of a lane's segments.
    Segment(usize),
    /// Merging, and finding the objects.
    Merge,
    /// One worker of the merged order.
    Order(usize),
}

/// The times of one replay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayTimes {
    /// From its start to its end.
    pub elapsed: Duration,
    /// Of all its stages together.
    pub work: Duration,
    /// Its longest stage, which no number of cores can shorten.
    pub longest: (Stage, Duration),
}

/// Collects the times of a run's replays.
#[derive(Default)]
pub struct Timings(Mutex<Vec<ReplayTimes>>);

impl Timings {
    pub(super) fn add(&self, elapsed: Duration, stages: &BTreeMap<Stage, Duration>) {
        let longest = stages.iter().map(|(&stage, &time)| (stage, time)).max_by_key(|s| s.1);
        let times =
            longest.map(|longest| ReplayTimes { elapsed, work: stages.values().sum(), longest });
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(times);
    }

    /// The replays in the order in which they ran.
    pub fn into_replays(self) -> Vec<ReplayTimes> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
