//! A place in the run with its tags, which can move on or be kept.

use parking_lot::Mutex;

use super::tagger::{Mode, Tagger};
use crate::{
    engine::Playhead,
    events::{SourceError, Step, Steps},
};

/// The first place between two steps at which so many of a slice's instructions have joined the order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    pub slice: usize,
    pub instructions: u64,
}

impl Moment {
    /// The start of a slice.
    pub fn cut(slice: usize) -> Self {
        Self { slice, instructions: 0 }
    }

    /// One so much later, or else the start of the next slice.
    pub fn after(self, instructions: u64) -> Self {
        Self { instructions: self.instructions.saturating_add(instructions), ..self }
    }

    /// The slice that leads up to it; none at the start of the run.
    pub fn slice_before(self) -> Option<usize> {
        self.slice.checked_sub(usize::from(self.instructions == 0))
    }

    /// Moves it past some steps.
    pub fn pass(&mut self, steps: &Steps) {
        *self = match (&steps.joined, &steps.steps[..]) {
            (Some(batch), _) => self.after(batch.instructions),
            (None, [Step::Cut(_)]) => Self::cut(self.slice + 1),
            _ => *self,
        };
    }
}

/// A replay with the tags that go along.
pub struct Tagging<'a> {
    playhead: Playhead<'a>,
    pub tagger: Tagger<'a>,
    pub now: Moment,
}

impl<'a> Tagging<'a> {
    /// Takes the next steps; none at the moment `end`, or at the end of the run.
    pub fn next(&mut self, end: Moment) -> Result<Option<Steps>, SourceError> {
        if self.now >= end {
            return Ok(None);
        }
        let steps = self.playhead.next(self.now.slice + 1)?;
        if let Some(steps) = &steps {
            self.tagger.feed(steps);
            self.now.pass(steps);
        }
        Ok(steps)
    }

    pub fn run_to(&mut self, end: Moment) -> Result<(), SourceError> {
        while self.next(end)?.is_some() {}
        Ok(())
    }

    /// Goes on to the start of a slice, and leaves a snapshot there.
    pub fn snapshot_at(&mut self, slice: usize) -> Result<Snapshot<'a>, SourceError> {
        self.run_to(Moment::cut(slice))?;
        Ok(Snapshot::new(slice, self.playhead.fork(), &self.tagger))
    }
}

/// The start of a slice.
pub struct Snapshot<'a> {
    pub slice: usize,
    playhead: Mutex<Playhead<'a>>,
    tagger: Tagger<'a>,
}

impl<'a> Snapshot<'a> {
    pub fn new(slice: usize, mut playhead: Playhead<'a>, tagger: &Tagger<'a>) -> Self {
        playhead.forget_lead_in();
        Self { slice, playhead: Mutex::new(playhead), tagger: tagger.heir(Mode::Skim) }
    }

    /// About how many bytes it keeps alive.
    pub fn size(&self) -> u64 {
        self.playhead.lock().size() + self.tagger.size()
    }

    /// Goes on with all columns.
    pub fn resume(&self, mode: Mode<'a>) -> Tagging<'a> {
        let playhead = self.playhead.lock().fork();
        Tagging { playhead, tagger: self.tagger.heir(mode), now: Moment::cut(self.slice) }
    }

    /// Goes on as a scout, which is only good for snapshots at later cuts.
    pub fn scout(&self) -> Tagging<'a> {
        let tagging = self.resume(Mode::Skim);
        Tagging { playhead: tagging.playhead.into_scout(), ..tagging }
    }
}
