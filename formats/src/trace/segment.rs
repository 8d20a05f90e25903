//! Reads one segment's records in order, across its chunks.

use std::ops::Range;

use super::{
    ChunkHeader, Event, Record, Segment,
    chunk::ChunkDecoder,
    error::{TraceError, damaged},
    frame::Frame,
    storage::Storage,
};

/// A cursor over a segment's records, and over the captured results between them.
#[derive(Clone)]
pub struct SegmentReader<'t> {
    file: &'t Storage,
    chunks: std::slice::Iter<'t, (Range<u64>, ChunkHeader)>,
    /// The offset of the current chunk's frame, and the position at which the chunk ends.
    chunk: (u64, u64),
    decoder: ChunkDecoder,
}

impl<'t> SegmentReader<'t> {
    pub(super) fn new(file: &'t Storage, segment: &'t Segment) -> Result<Self, TraceError> {
        let chunks = segment.chunks.iter();
        let mut reader = Self { file, chunks, chunk: (0, 0), decoder: ChunkDecoder::default() };
        reader.advance()?;
        match reader.current() {
            Some((at, Record::Event(Event::KeyFrame(_)))) if at == segment.start => Ok(reader),
            _ => Err(damaged(reader.chunk.0, "a segment does not start with a key frame")),
        }
    }

    /// The current record and its position. The first is the key frame. After the last there is
    /// none, and if that was not [`Event::End`], the trace is cut.
    #[inline]
    pub fn current(&self) -> Option<(u64, Record<'_>)> {
        Some((self.decoder.position(), self.decoder.current()?))
    }

    /// Moves to the next record.
    #[inline]
    pub fn advance(&mut self) -> Result<(), TraceError> {
        while !self.decoder.advance().map_err(|what| damaged(self.chunk.0, what))? {
            if !self.next_chunk()? {
                return Ok(());
            }
        }
        if self.decoder.position() > self.chunk.1 {
            return Err(damaged(self.chunk.0, "a record lies past the chunk's end"));
        }
        Ok(())
    }

    /// Takes the results of the next captured instruction, which lies before the current record.
    #[inline]
    pub fn capture(&mut self, size: usize) -> Result<&[u8], TraceError> {
        let offset = self.chunk.0;
        self.decoder
            .captures
            .take(size)
            .map_err(|_| damaged(offset, "captured results are missing"))
    }

    /// How many captured bytes have been read from the file but not taken. None at a segment's end.
    pub fn captures_left(&self) -> usize {
        self.decoder.captures.rest().len()
    }

    #[cold]
    fn next_chunk(&mut self) -> Result<bool, TraceError> {
        if self.decoder.position() != self.chunk.1 {
            return Err(damaged(self.chunk.0, "its records stop before the chunk's end"));
        }
        let Some((extent, expected)) = self.chunks.next() else { return Ok(false) };
        let frame = Frame::within(self.file, extent)?;
        let header = self.decoder.load(&frame.payload).map_err(|what| frame.breach(what))?;
        if header != *expected {
            return Err(frame.breach("it differs from its index entry"));
        }
        self.chunk = (extent.start, header.end);
        Ok(true)
    }
}
