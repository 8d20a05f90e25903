//! What the scout of a pass leaves for the search: an even choice of its snapshots, and what changed
//! memory other than stores.
//!
//! The *stops* are the cuts at which the run is sampled. They depend on the trace alone: the larger its
//! snapshots, the fewer. Each has a snapshot, unless `--memory` allows fewer still. Then the others are
//! made again when they are needed, which changes no result.

use std::{num::NonZeroUsize, sync::Arc};

use parking_lot::Mutex;

use super::{
    snapshots::{Moment, Snapshot},
    tagger::{Change, Tagger},
    tags::Tags,
    writes::{self, Writes},
};
use crate::{
    engine::{Failure, Pass, Playhead, Stage},
    events::{SourceError, Step, Steps},
    names::Names,
    outside::Scouted,
};

/// The most stops. They are halved, so this and the next two are powers of two.
const MOST_STOPS: u64 = 64;
/// There are this many even where they overfill the room, and the last where two snapshots would.
const FEW_STOPS: u64 = 8;
const FEWEST_STOPS: u64 = 4;
/// The snapshots get one in so many bytes of `--memory`, and the taggings the rest.
const MEMORY_SHARE: u64 = 8;
/// A tagging needs up to so many bytes for each of the program's.
const TAGGING_BYTES: u64 = 12;

/// The sizes that a search works with. Lengths are in instructions.
#[derive(Clone, Copy)]
pub struct Scale {
    /// In a run up to this long, every execution votes, and every vote is followed back.
    pub whole: u64,
    /// In a run up to this long, open votes go to the sweep without leaps.
    pub swept: u64,
    /// The length of all samples together. As much again is tagged before them, which settles
    /// short-lived values.
    pub sampled: u64,
    /// How much a leap tags around a write, and as much again before that.
    pub piece: u64,
    /// What the leaps for minor queries may cost one after the other, in skimmed instructions.
    pub reach: u64,
    /// How many bytes the snapshots should take.
    pub room: u64,
    /// Whether major queries are followed at any cost.
    pub is_thorough: bool,
}

impl Scale {
    pub const DEFAULT: Self = Self {
        whole: 32 << 20,
        swept: 32 << 20,
        sampled: 4 << 20,
        piece: 64 << 10,
        reach: 128 << 20,
        room: 64 << 20,
        is_thorough: true,
    };
}

/// A run, as far as it can be replayed again from the middle.
pub struct History<'a> {
    pub(super) stage: &'a Stage<'a>,
    pub(super) tags: Arc<Tags<'a>>,
    pub(super) scale: Scale,
    /// How many instructions come before each slice, and at last how many the run has.
    starts: Vec<u64>,
    /// The first is at the start of the run. Each starts a *stretch*, which ends at the next.
    pub(super) snapshots: Vec<Snapshot<'a>>,
    /// The size of the largest that was made.
    largest: u64,
    /// Those of the kernel and of other processes, and new mappings.
    pub(super) writes: Writes,
}

/// Travels with the scout.
struct Keeper<'a> {
    history: History<'a>,
    tagger: Tagger<'a>,
    now: Moment,
}

impl<'a> Keeper<'a> {
    fn follow(&mut self, steps: &Steps, scout: &mut Playhead<'a>) {
        let Self { history, tagger, now } = self;
        tagger.feed(steps);
        now.pass(steps);
        for change in tagger.changes() {
            if let Change::Memory(space, bytes) = change {
                history.writes.add_range(history.epoch(now.slice), *space, bytes);
            }
        }
        if matches!(steps.steps[..], [Step::Cut(_)]) && history.is_stop(now.slice) {
            history.offer(Snapshot::new(now.slice, scout.fork(), tagger));
        }
    }
}

impl<'a> History<'a> {
    /// Runs a pass in recorded order that reaches the last slice, and has what the search
    /// [needs](super::Needs). Returns its warnings too.
    pub fn of(
        pass: &'a Pass<'a>,
        names: &'a Names<'a>,
        scale: Scale,
    ) -> Result<(Self, Vec<String>), Failure> {
        let stage = pass.stage;
        let keeper = pass.timings.serial("origin_plan", || {
            let tags = Arc::new(Tags::new(stage.subject(), names));
            let tagger = Tagger::new(tags.clone(), Scouted::new(stage.subject()));
            let snapshots = vec![Snapshot::new(0, Playhead::scout(stage), &tagger)];
            let starts = stage.plan.starts();
            let writes = Writes::default();
            let history = Self { stage, tags, scale, starts, snapshots, largest: 1, writes };
            Arc::new(Mutex::new(Keeper { history, tagger, now: Moment::cut(0) }))
        });
        let escort = keeper.clone();
        let escort = Box::new(move |steps: &_, scout: &mut _| escort.lock().follow(steps, scout));
        let warnings = pass.run(Some(escort))?;
        let keeper = Arc::into_inner(keeper).expect("the scout has ended");
        Ok((keeper.into_inner().history, warnings))
    }

    /// Leaves the search only its first poll, whose cost does not grow with the run.
    pub fn hurry(&mut self) {
        self.scale = Scale { whole: 0, swept: 0, reach: 0, is_thorough: false, ..self.scale };
    }

    fn offer(&mut self, snapshot: Snapshot<'a>) {
        self.largest = self.largest.max(snapshot.size());
        let fitting = self.memory().map_or(u64::MAX, |all| all / MEMORY_SHARE / self.largest);
        let count = fitting.clamp(1, self.stop_count());
        let mut snapshots = std::mem::take(&mut self.snapshots);
        snapshots.push(snapshot);
        snapshots.retain(|snapshot| self.is_among(snapshot.slice, count));
        self.snapshots = snapshots;
    }

    fn memory(&self) -> Option<u64> {
        self.stage.subject().options.planned_memory()
    }

    fn stop_count(&self) -> u64 {
        let fitting = self.scale.room / self.largest;
        fitting.clamp(if fitting < 2 { FEWEST_STOPS } else { FEW_STOPS }, MOST_STOPS)
    }

    fn is_stop(&self, slice: usize) -> bool {
        self.is_among(slice, self.stop_count())
    }

    /// Whether a slice starts the first epoch in one of the run's equal parts, of which there are up to
    /// `count`. With fewer parts, no other slice does.
    fn is_among(&self, slice: usize, count: u64) -> bool {
        let parts = 1u128 << count.ilog2();
        let part = |slice: usize| {
            u128::from(self.starts[slice]) * parts / (u128::from(self.instructions()) + 1)
        };
        slice == 0 || self.epoch(slice) == slice && part(slice) != part(self.epoch(slice - 1))
    }

    /// How many taggings may be under way at once.
    pub(super) fn crew_size(&self) -> NonZeroUsize {
        let room = |all: u64| all - all / MEMORY_SHARE;
        let fitting =
            self.memory().map_or(u64::MAX, |all| room(all) / TAGGING_BYTES / self.largest);
        let fitting = NonZeroUsize::new(fitting as usize).unwrap_or(NonZeroUsize::MIN);
        self.stage.subject().options.jobs.min(fitting)
    }

    pub(super) fn slices(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn instructions(&self) -> u64 {
        self.starts[self.slices()]
    }

    /// How many instructions come before a moment that the run has.
    pub(super) fn position(&self, moment: Moment) -> u64 {
        self.starts[moment.slice] + moment.instructions
    }

    pub(super) fn epoch_length(&self) -> usize {
        writes::epoch_length(self.slices())
    }

    /// The epoch that has a slice.
    pub(super) fn epoch(&self, slice: usize) -> usize {
        slice - slice % self.epoch_length()
    }

    pub(super) fn epochs(&self) -> impl Iterator<Item = usize> {
        (0..self.slices()).step_by(self.epoch_length())
    }

    pub(super) fn stops(&self) -> impl Iterator<Item = usize> {
        self.epochs().filter(|&slice| self.is_stop(slice))
    }

    /// The last stop up to the start of a slice.
    pub(super) fn stop_before(&self, slice: usize) -> usize {
        let mut earlier = (0..=self.epoch(slice)).rev().step_by(self.epoch_length());
        earlier.find(|&slice| self.is_stop(slice)).unwrap_or(0)
    }

    /// The stretch that has a slice.
    pub(super) fn stretch(&self, slice: usize) -> usize {
        self.snapshots.partition_point(|snapshot| snapshot.slice <= slice) - 1
    }

    /// The moment at which a stretch ends.
    pub(super) fn end_of(&self, stretch: usize) -> Moment {
        Moment::cut(self.snapshots.get(stretch + 1).map_or(self.slices(), |next| next.slice))
    }

    /// Does some work from the start of each of some slices, which are in one stretch and ascend.
    pub(super) fn visit<R>(
        &self,
        slices: &[usize],
        mut work: impl FnMut(&Snapshot<'a>) -> Result<R, SourceError>,
    ) -> Result<Vec<R>, SourceError> {
        let mut scout = None;
        let visit = |&slice: &usize| match &self.snapshots[self.stretch(slice)] {
            kept if kept.slice == slice => work(kept),
            kept => work(&scout.get_or_insert_with(|| kept.scout()).snapshot_at(slice)?),
        };
        slices.iter().map(visit).collect()
    }
}
