//! Finds the intervals during which another process of the trace reads their memory.

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use crate::{events::Interval, outside::Touch};

#[derive(Clone)]
struct Open {
    space: SpaceId,
    /// The other spaces that it touches.
    targets: Vec<SpaceId>,
    is_watched: bool,
}

/// The open intervals.
#[derive(Clone, Default)]
pub struct Outsiders(FxHashMap<ThreadId, Open>);

impl Outsiders {
    pub fn open(&mut self, interval: &Interval, touches: &[Touch]) {
        let thread = interval.batch.thread;
        let space = interval.batch.space;
        let targets = Vec::from_iter(touches.iter().map(|it| it.space).filter(|&it| it != space));
        let mut is_watched = self.0.remove(&thread).is_some_and(|piece| piece.is_watched);
        for other in self.0.values_mut() {
            other.is_watched |= targets.contains(&other.space);
            is_watched |= other.targets.contains(&space);
        }
        self.0.insert(thread, Open { space, targets, is_watched });
    }

    /// Says whether another process touched the interval's space meanwhile.
    pub fn close(&mut self, interval: &Interval) -> bool {
        let thread = interval.batch.thread;
        let is_watched = self.0.get(&thread).is_some_and(|open| open.is_watched);
        if !interval.continues {
            self.0.remove(&thread);
        }
        is_watched
    }
}
