//! Reads a segment's stamps and changes of mappings, without replaying it.

use std::{collections::BTreeMap, ops::Range};

use rewake_formats::trace::{
    AddressStep, EndReason, Event, Mapping, Note, Record, Segment, SegmentReader, StepReader,
    Trace, TraceError,
};

/// An address space's mappings, by their starts.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub(crate) fn new(all: Vec<Mapping>) -> Self {
        Self(all.into_iter().map(|mapping| (mapping.start, mapping)).collect())
    }

    pub(crate) fn all(&self) -> Vec<Mapping> {
        self.0.values().cloned().collect()
    }

    /// Removes a range, and returns what was in it.
    fn take(&mut self, range: Range<u64>) -> Vec<Mapping> {
        if range.is_empty() {
            return Vec::new();
        }
        for at in [range.start, range.end] {
            if let Some((_, lower)) = self.0.range_mut(..at).next_back().filter(|(_, m)| m.end > at)
            {
                let offset = lower.offset.wrapping_add(at - lower.start);
                let upper = Mapping { start: at, offset, ..lower.clone() };
                lower.end = at;
                self.0.insert(at, upper);
            }
        }
        self.0.extract_if(range, |_, _| true).map(|(_, mapping)| mapping).collect()
    }

    fn map(&mut self, mapping: Mapping) {
        self.take(mapping.start..mapping.end);
        self.0.insert(mapping.start, mapping);
    }

    fn protect(&mut self, range: Range<u64>, protection: u8) {
        for mapping in self.take(range) {
            self.0.insert(mapping.start, Mapping { protection, ..mapping });
        }
    }
}

/// A place in a segment that is known without replay.
pub enum Mark {
    /// With its position and time.
    Stamp(u64, u64),
    /// With whether a gap follows.
    End(bool),
}

/// The rest of a segment's marks.
pub enum Marks<'t> {
    /// Of a recorded trace.
    Records(Box<SegmentReader<'t>>),
    /// Of one with only addresses.
    Steps(Box<StepReader<'t>>),
}

impl<'t> Marks<'t> {
    /// Starts on a segment.
    pub fn new(trace: &'t Trace, segment: &'t Segment) -> Result<Self, TraceError> {
        Ok(match trace.derivation().addresses_only {
            true => Self::Steps(Box::new(trace.read_steps(segment))),
            false => Self::Records(Box::new(trace.read(segment)?)),
        })
    }

    /// Goes to the next mark, and applies the changes before it.
    pub fn advance(&mut self, mappings: &mut Mappings) -> Result<Mark, TraceError> {
        loop {
            match self {
                Self::Records(reader) => {
                    reader.capture(reader.captures_left())?;
                    reader.advance()?;
                    match reader.current() {
                        None => return Ok(Mark::End(false)),
                        Some((at, Record::Stamp(stamp))) => return Ok(Mark::Stamp(at, stamp.time)),
                        Some((_, Record::Event(event))) => match *event {
                            Event::End { reason, .. } => {
                                return Ok(Mark::End(reason == EndReason::Gap));
                            }
                            Event::Map(ref mapping) => mappings.map(Mapping::clone(mapping)),
                            Event::Unmap { start, end } => drop(mappings.take(start..end)),
                            Event::Protect { start, end, protection } => {
                                mappings.protect(start..end, protection);
                            }
                            _ => {}
                        },
                        Some(_) => {}
                    }
                }
                Self::Steps(reader) => match reader.read()? {
                    None => return Ok(Mark::End(false)),
                    Some(AddressStep::Stamp(time)) => {
                        return Ok(Mark::Stamp(reader.position(), time));
                    }
                    Some(AddressStep::Note(note)) => match *note {
                        Note::End(reason) => return Ok(Mark::End(reason == EndReason::Gap)),
                        Note::Map(mapping) => mappings.map(mapping),
                        Note::Unmap(range) => drop(mappings.take(range)),
                        Note::Protect(range, protection) => mappings.protect(range, protection),
                        _ => {}
                    },
                    Some(_) => {}
                },
            }
        }
    }
}
