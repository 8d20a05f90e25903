//! A [`Follower`] for the engine: a lookout has one, and each worker goes on with a copy.

use std::sync::Arc;

use rewake_formats::trace::ThreadId;
use rustc_hash::FxHashMap;

use super::{Follower, Touch};
use crate::{
    events::{Step, Wants},
    subject::Subject,
};

/// The workers of each analysis get this part of `--memory` for their copies of what was stored.
const SHARE_OF_MEMORY: u64 = 32;

/// Finds each interval's touches when it opens.
#[derive(Clone)]
pub struct Scouted<'a> {
    follower: Follower<'a>,
    /// Those of each thread's latest interval, if it has any.
    touches: FxHashMap<ThreadId, Arc<[Touch]>>,
}

impl<'a> Scouted<'a> {
    /// A request in an io_uring depends on stores of any age, so then the scout can skim nothing.
    pub fn want(has_rings: bool, wants: &mut Wants) {
        wants.clues = true;
        wants.objects = true;
        wants.values |= has_rings;
        wants.scouts_accesses |= has_rings;
    }

    pub fn new(subject: &Subject<'a>) -> Self {
        let jobs = subject.options.jobs.get() as u64;
        let room = subject.options.planned_memory().map(|memory| memory / SHARE_OF_MEMORY / jobs);
        let follower = Follower::new(subject, room);
        Self { follower, touches: FxHashMap::default() }
    }

    /// Takes each step, in order.
    pub fn step(&mut self, step: &Step) {
        match step {
            Step::Window(window) => self.follower.open_window(window),
            Step::Open(interval) => {
                let touches = self.follower.interval(interval);
                if interval.batch.is_skimmed {
                    self.miss_exposed_stores();
                }
                match touches.is_empty() {
                    true => self.touches.remove(&interval.batch.thread),
                    false => self.touches.insert(interval.batch.thread, touches.into()),
                };
            }
            Step::ThreadEnd(thread) => {
                self.follower.end_thread(*thread);
                self.touches.remove(thread);
            }
            Step::SpaceEnd(space) => self.follower.end_space(*space),
            // A worker that goes on through a cut must then know no more than one that starts there.
            Step::Cut(_) => self.miss_exposed_stores(),
            Step::Runs(_) | Step::Close(_) => {}
        }
    }

    /// The touches of a thread's interval that is open, or has just closed, in order.
    pub fn touches(&self, thread: ThreadId) -> Arc<[Touch]> {
        self.touches.get(&thread).cloned().unwrap_or_default()
    }

    fn miss_exposed_stores(&mut self) {
        self.follower.spaces.values_mut().for_each(|space| space.exposed.miss_stores());
    }
}
