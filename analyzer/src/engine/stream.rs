//! Where a playhead is in one open segment.

use super::{
    plan::{Pauses, Place},
    reader::{Anchor, Filled, Reader},
};
use crate::events::{Batch, SourceError};

/// It has a reader, an anchor or both, once it has had a batch.
#[derive(Default)]
pub struct Stream<'a> {
    /// None while the thread is parked, or if others replay for the playhead.
    reader: Option<Reader<'a>>,
    /// One at its place, or before that if it has no reader.
    anchor: Option<Anchor<'a>>,
    place: Place,
}

impl<'a> Stream<'a> {
    pub fn new(reader: Reader<'a>) -> Self {
        Self { place: reader.place(), reader: Some(reader), anchor: None }
    }

    /// Another stream that goes on from here.
    pub fn fork(&mut self) -> Self {
        if self.anchor.is_none() {
            self.anchor = self.reader.as_mut().map(Reader::anchor);
        }
        Self { reader: None, anchor: self.anchor.clone(), place: self.place }
    }

    /// About how many bytes its snapshot has.
    pub fn size(&self) -> u64 {
        self.anchor.as_ref().map_or(0, |anchor| anchor.snapshot.size())
    }

    /// Replays the next batch, as [`Reader::fill`] does.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        pauses: &Pauses,
        may_skim: bool,
    ) -> Result<(), SourceError> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => Reader::resume(self.anchor.as_ref().expect("it has had a batch"), self.place)?,
        };
        // A mirror that shares nothing need not be copied.
        self.anchor = None;
        reader.fill(batch, pauses, may_skim)?;
        self.place = reader.place();
        // Another thread can use its compiled code and its tables meanwhile.
        if pauses.parks_after(batch, self.place) && !batch.ends_segment {
            self.anchor = Some(reader.anchor());
        } else {
            self.reader = Some(reader);
        }
        Ok(())
    }

    /// Passes a batch that another has replayed.
    pub fn pass(&mut self, Filled { batch, end, anchor }: Filled<'a>) -> Batch {
        self.anchor = anchor.or(self.anchor.take());
        self.place = end;
        batch
    }
}
