//! What bears on a store, beside the other accesses. The scout follows it, and each worker goes on.

use std::ops::Range;

use rewake_formats::trace::{Mapping, SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{footprint::Footprint, outsiders::Outsiders};
use crate::{
    events::{Event, Interval, Step, Steps},
    outside::{Scouted, mpi},
    subject::Subject,
};

#[derive(Clone)]
pub struct Surroundings<'a> {
    pub outside: Scouted<'a>,
    pub inside_mpi: mpi::Inside,
    /// None unless there are several address spaces.
    outsiders: Option<Outsiders>,
    /// By space: whether it ever has several threads.
    pub is_threaded: Vec<bool>,
    /// The scout's alone. By space: the mappings that other processes have too.
    pub shared: FxHashMap<SpaceId, Vec<Range<u64>>>,
    /// The scout's alone. By thread: the footprint of its open interval's early pieces.
    pub pieces: FxHashMap<ThreadId, Footprint>,
}

impl<'a> Surroundings<'a> {
    pub fn new(subject: &Subject<'a>) -> Self {
        let mut counts = vec![0; subject.trace.space_count()];
        subject.trace.threads().iter().for_each(|thread| counts[thread.start.space.index()] += 1);
        Self {
            outside: Scouted::new(subject),
            inside_mpi: mpi::Inside::default(),
            outsiders: (counts.len() > 1).then(Outsiders::default),
            is_threaded: counts.into_iter().map(|count| count > 1).collect(),
            shared: FxHashMap::default(),
            pieces: FxHashMap::default(),
        }
    }

    /// Takes a step. For the close of an interval, says whether another process touched its space.
    pub fn step(&mut self, step: &Step) -> bool {
        self.outside.step(step);
        match (step, &mut self.outsiders) {
            (Step::Open(interval), Some(outsiders)) => {
                outsiders.open(interval, &self.outside.touches(interval.batch.thread));
            }
            (Step::Close(interval), Some(outsiders)) => return outsiders.close(interval),
            (Step::ThreadEnd(thread), _) => self.inside_mpi.end_thread(*thread),
            _ => {}
        }
        false
    }

    /// Takes the scout's steps.
    pub fn skim(&mut self, steps: &Steps) {
        steps.joined.iter().for_each(|batch| self.inside_mpi.join(batch));
        for step in &steps.steps {
            self.step(step);
            match step {
                Step::Window(window) => {
                    _ = self.shared.insert(window.space, shared_of(&window.mappings))
                }
                Step::SpaceEnd(space) => _ = self.shared.remove(space),
                Step::Close(interval) => self.close(interval),
                _ => {}
            }
        }
    }

    fn close(&mut self, interval: &Interval) {
        let thread = interval.batch.thread;
        let space = interval.batch.space;
        for mark in interval.marks() {
            if let Event::Map(mapping) = &mark.event {
                note_sharing(self.shared.entry(space).or_default(), mapping);
            }
        }
        if interval.continues && self.is_threaded[space.index()] {
            self.pieces.entry(thread).or_default().add(interval, &self.outside.touches(thread));
        } else if !self.pieces.is_empty() {
            self.pieces.remove(&thread);
        }
    }
}

pub fn shared_of(mappings: &[Mapping]) -> Vec<Range<u64>> {
    mappings.iter().filter(|mapping| mapping.shared).map(|it| it.start..it.end).collect()
}

/// Only a new mapping ends sharing. An unmapping may be seen late, after another thread has mapped the
/// same range again.
pub fn note_sharing(shared: &mut Vec<Range<u64>>, mapping: &Mapping) {
    let start = mapping.start;
    let end = mapping.end;
    let parts = |old: &Range<u64>| [old.start..old.end.min(start), old.start.max(end)..old.end];
    let kept = shared.iter().flat_map(parts).chain(mapping.shared.then_some(start..end));
    *shared = kept.filter(|range| !range.is_empty()).collect();
}
