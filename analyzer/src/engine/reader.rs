//! Replays one segment, in batches that end where the plan says.

use std::sync::Arc;

use rewake_formats::trace::Segment;

use super::plan::{Pauses, Place};
use crate::events::{Batch, Batches, Event, Limit, Snapshot, SourceError};

pub struct Reader<'a> {
    batches: Box<dyn Batches<'a> + 'a>,
    place: Place,
    has_started: bool,
}

/// A place from which other readers can go on.
#[derive(Clone)]
pub struct Anchor<'a> {
    pub snapshot: Arc<dyn Snapshot<'a> + 'a>,
    pub place: Place,
}

/// A batch that was replayed before the scout needed it.
pub struct Filled<'a> {
    pub batch: Batch,
    /// Where it ends, and an anchor there if one may be needed.
    pub end: Place,
    pub anchor: Option<Anchor<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(segment: &Segment, batches: Box<dyn Batches<'a> + 'a>) -> Self {
        Self { batches, place: Place { stamps: 0, position: segment.start }, has_started: false }
    }

    /// Goes on from `place`, and first skims there from the anchor.
    pub fn resume(anchor: &Anchor<'a>, place: Place) -> Result<Self, SourceError> {
        let batches = anchor.snapshot.resume();
        let mut reader = Self { batches, place: anchor.place, has_started: true };
        let mut passed = Batch::default();
        while reader.place < place && !passed.ends_segment {
            passed.clear();
            reader.fill_until(&mut passed, Some(place), true)?;
        }
        Ok(reader)
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn anchor(&mut self) -> Anchor<'a> {
        Anchor { snapshot: self.batches.snapshot(), place: self.place }
    }

    /// Whether the next batch is skimmed. If it `may_skim`, it does so unless a slice will need the batch.
    pub fn skims(&self, pauses: &Pauses, may_skim: bool) -> bool {
        may_skim && !pauses.is_detailed(self.place)
    }

    /// Fills the next batch.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        pauses: &Pauses,
        may_skim: bool,
    ) -> Result<(), SourceError> {
        self.fill_until(batch, pauses.next_stop(self.place), self.skims(pauses, may_skim))
    }

    /// The same for the scout, which may want to go on from the batch's end when the reader is far ahead.
    ///
    /// The plan knows where a segment stands at each cut of the recorded order. In uniform order a slice
    /// task skims from an earlier anchor, which is exact only if a place says where the batch ends.
    pub fn fill_ahead(
        &mut self,
        mut batch: Batch,
        pauses: &Pauses,
        may_skim: bool,
    ) -> Result<Filled<'a>, SourceError> {
        self.fill(&mut batch, pauses, may_skim)?;
        let last_event = batch.marks.last().map(|mark| &mark.event);
        let is_plain = matches!(last_event, Some(Event::Stamp(_))) && !batch.is_full();
        let is_needed = batch.starts_segment || !is_plain || pauses.parks_after(&batch, self.place);
        let anchor = (is_needed && !batch.ends_segment).then(|| self.anchor());
        Ok(Filled { batch, end: self.place, anchor })
    }

    fn fill_until(
        &mut self,
        batch: &mut Batch,
        stop: Option<Place>,
        skims: bool,
    ) -> Result<(), SourceError> {
        let mut limit = Limit { skims, ..Limit::NONE };
        match stop {
            Some(stop) if stop.stamps > self.place.stamps => {
                limit.stamps = stop.stamps - self.place.stamps;
            }
            Some(stop) => limit.instructions = stop.position - self.place.position,
            None => {}
        }
        self.batches.steer(limit);
        batch.is_skimmed = skims;
        batch.position = self.place.position;
        batch.starts_segment = !std::mem::replace(&mut self.has_started, true);
        batch.ends_segment = !self.batches.fill(batch)?;
        let stamps = batch.marks.iter().filter(|mark| matches!(mark.event, Event::Stamp(_)));
        self.place.stamps += stamps.count() as u64;
        self.place.position += batch.instructions;
        Ok(())
    }
}
