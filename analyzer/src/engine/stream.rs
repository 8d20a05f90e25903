//! One open segment, whose batches end where the plan says.

use std::sync::Arc;

use rewake_formats::trace::Segment;

use super::plan::{Pauses, Place};
use crate::events::{Batch, Batches, Event, Limit, Snapshot, SourceError};

pub struct Stream<'a> {
    /// A thread that sleeps through a slice never gets a reader in it.
    reader: Option<Box<dyn Batches<'a> + 'a>>,
    /// Where the reader is, as long as it has not moved on.
    snapshot: Option<Arc<dyn Snapshot<'a> + 'a>>,
    place: Place,
    has_started: bool,
}

impl<'a> Stream<'a> {
    pub fn new(segment: &Segment, reader: Box<dyn Batches<'a> + 'a>) -> Self {
        let place = Place { stamps: 0, position: segment.start };
        Self { reader: Some(reader), snapshot: None, place, has_started: false }
    }

    /// Another stream that goes on from here.
    pub fn fork(&mut self) -> Self {
        if self.snapshot.is_none() {
            self.snapshot = self.reader.as_mut().map(|reader| reader.snapshot());
        }
        Self { reader: None, snapshot: self.snapshot.clone(), ..*self }
    }

    /// About how many bytes its snapshot has.
    pub fn size(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |snapshot| snapshot.size())
    }

    /// Fills the next batch. If it `may_skim`, it does so unless a slice will need the batch.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        pauses: &Pauses,
        may_skim: bool,
    ) -> Result<(), SourceError> {
        let snapshot = self.snapshot.take();
        let resume = || snapshot.expect("a stream has a reader or a snapshot").resume();
        let reader = self.reader.get_or_insert_with(resume);
        let mut limit = Limit { skims: may_skim && !pauses.is_detailed(self.place), ..Limit::NONE };
        match pauses.next_stop(self.place) {
            Some(stop) if stop.stamps > self.place.stamps => {
                limit.stamps = stop.stamps - self.place.stamps;
            }
            Some(stop) => limit.instructions = stop.position - self.place.position,
            None => {}
        }
        reader.steer(limit);
        batch.is_skimmed = limit.skims;
        batch.position = self.place.position;
        batch.starts_segment = !std::mem::replace(&mut self.has_started, true);
        batch.ends_segment = !reader.fill(batch)?;
        let stamps = batch.marks.iter().filter(|mark| matches!(mark.event, Event::Stamp(_)));
        self.place.stamps += stamps.count() as u64;
        self.place.position += batch.instructions;
        Ok(())
    }
}
