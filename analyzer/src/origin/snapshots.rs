//! The scout's snapshots, and what can be done from one.

use std::ops::Range;

use parking_lot::Mutex;

use super::{glance::Watched, plan::Plans, poll::Poll, tagger::Tagger};
use crate::{engine::Playhead, events::SourceError};

/// However large they are, up to this many are kept.
const LEAST_ROOM: usize = 4;

/// A replay with the tags that go along.
pub struct Tagging<'a> {
    pub playhead: Playhead<'a>,
    pub tagger: Tagger<'a>,
}

impl<'a> Tagging<'a> {
    /// Goes on to the start of a slice.
    pub fn run_to(&mut self, slice: usize) -> Result<(), SourceError> {
        while let Some(steps) = self.playhead.next(slice)? {
            self.tagger.feed(&steps);
        }
        Ok(())
    }

    /// Takes the scout to the start of a slice, and leaves a snapshot there.
    pub fn snapshot_at(&mut self, slice: usize) -> Result<Snapshot<'a>, SourceError> {
        self.run_to(slice)?;
        // The scout forgets its own tags, so that they do not pile up.
        self.tagger = self.tagger.heir(None);
        let tagger = self.tagger.heir(None);
        let playhead = self.playhead.fork();
        let size = playhead.size() + tagger.size();
        Ok(Snapshot { slice, size, playhead: Mutex::new(playhead), tagger })
    }
}

/// The start of a slice.
pub struct Snapshot<'a> {
    pub slice: usize,
    size: u64,
    playhead: Mutex<Playhead<'a>>,
    tagger: Tagger<'a>,
}

impl<'a> Snapshot<'a> {
    pub fn resume(&self, poll: Poll<'a>) -> Tagging<'a> {
        let playhead = self.playhead.lock().fork();
        Tagging { playhead, tagger: self.tagger.heir(Some(poll)) }
    }

    /// Whether anything from here to the start of the slice `end` may write to a watched place.
    pub fn may_write(
        &self,
        end: usize,
        watched: &Watched,
        plans: &Plans,
    ) -> Result<bool, SourceError> {
        if self.tagger.batches().any(|batch| watched.is_hit_by(batch, plans)) {
            return Ok(true);
        }
        let mut playhead = self.playhead.lock().fork();
        let mut outside = self.tagger.outside.clone();
        while let Some(steps) = playhead.next(end)? {
            if watched.is_hit_by_steps(&steps, &mut outside, plans) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// An even choice of the snapshots that fits in some room. Each starts a *stretch*, which ends at the
/// next.
pub struct Kept<'a> {
    pub snapshots: Vec<Snapshot<'a>>,
    room: u64,
    offered: usize,
    /// One in so many is kept.
    stride: usize,
}

impl<'a> Kept<'a> {
    pub fn new(room: u64) -> Self {
        Self { snapshots: Vec::new(), room, offered: 0, stride: 1 }
    }

    pub fn offer(&mut self, snapshot: Snapshot<'a>) {
        if self.offered.is_multiple_of(self.stride) {
            self.snapshots.push(snapshot);
        }
        self.offered += 1;
        while self.snapshots.len() > LEAST_ROOM && self.size() > self.room {
            self.snapshots = std::mem::take(&mut self.snapshots).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
    }

    fn size(&self) -> u64 {
        self.snapshots.iter().map(|snapshot| snapshot.size).sum()
    }

    /// The slices of a stretch, in a run of so many.
    pub fn slices(&self, stretch: usize, count: usize) -> Range<usize> {
        let next = self.snapshots.get(stretch + 1);
        self.snapshots[stretch].slice..next.map_or(count, |next| next.slice)
    }

    /// The stretch that leads up to the start of a slice; none for the first slice.
    pub fn before(&self, slice: usize) -> Option<usize> {
        self.snapshots.partition_point(|snapshot| snapshot.slice < slice).checked_sub(1)
    }
}
