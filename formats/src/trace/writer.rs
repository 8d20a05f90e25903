//! Appends frames to a trace file.

use std::io::{self, Write};

use serde::Serialize;
use zstd::bulk::Compressor;

use super::{
    Chunk, FORMAT_VERSION, Header, Metadata,
    frame::{IndexEntry, IndexPiece, MAGIC, MAX_UNPACKED, PREAMBLE_SIZE, Summary, checksum, kind},
    limits::{least_chunk_size, least_file_size},
};

const ZSTD_LEVEL: i32 = 3;
/// The index goes out in pieces of this many entries, so that memory stays flat.
const INDEX_PIECE: usize = 4096;

/// Writes a trace. Each frame goes out in one write, so the file is usable at any moment.
///
/// A frame must follow those that it names, and a chunk must follow the code that it runs.
pub struct TraceWriter<W> {
    out: W,
    size: u64,
    /// What the metadata so far unpacks to.
    unpacked: u64,
    /// The frames since the last piece of the index.
    index: IndexPiece,
    compressor: Compressor<'static>,
}

impl<W: Write> TraceWriter<W> {
    /// Starts a trace.
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        let compressor = Compressor::new(ZSTD_LEVEL)?;
        let mut writer = Self {
            out,
            size: PREAMBLE_SIZE,
            unpacked: 0,
            index: IndexPiece::default(),
            compressor,
        };
        writer.value(kind::HEADER, header, Summary::None)?;
        Ok(writer)
    }

    /// Appends a frame of metadata.
    pub fn metadata(&mut self, metadata: &Metadata) -> io::Result<()> {
        match metadata {
            Metadata::Space(space) => self.value(kind::SPACE, space, Summary::None),
            Metadata::Thread(thread) => self.value(kind::THREAD, thread, Summary::None),
            Metadata::Module(module) => self.value(kind::MODULE, module, Summary::None),
            Metadata::Symbols(symbols) => self.value(kind::SYMBOLS, symbols, Summary::None),
            Metadata::Lines(lines) => self.value(kind::LINES, lines, Summary::None),
            Metadata::Sources(files) => self.value(kind::SOURCES, files, Summary::None),
            Metadata::Code(code) => self.value(kind::CODE, code, Summary::None),
            Metadata::Layout(layout) => {
                self.value(kind::LAYOUT, layout, Summary::Layout(layout.space, layout.round))
            }
            Metadata::Gap(gap) => self.value(kind::GAP, gap, Summary::None),
            Metadata::Clock(clock) => self.value(kind::CLOCK, clock, Summary::None),
            Metadata::Derivation(how) => self.value(kind::DERIVATION, how, Summary::None),
            Metadata::Filter(kept) => self.value(kind::FILTER, kept, Summary::None),
            Metadata::Traits(all) => self.value(kind::TRAITS, all, Summary::None),
            Metadata::Outcome(outcome) => self.value(kind::OUTCOME, outcome, Summary::None),
        }
    }

    /// Compresses and appends a chunk.
    pub fn chunk(&mut self, chunk: &Chunk) -> io::Result<()> {
        let mut payload = serialize(&chunk.header)?;
        for column in chunk.columns() {
            let packed =
                if column.is_empty() { vec![] } else { self.compressor.compress(column)? };
            payload.extend(serialize(&packed.len())?);
            payload.extend(packed);
        }
        let least = least_chunk_size(&chunk.header, chunk.size(), chunk.interruptions);
        payload.resize(payload.len().max(least as usize), 0);
        self.frame(kind::CHUNK, &payload, Summary::Chunk(chunk.header))
    }

    /// The size of the file so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends the index and the trailer, which mark the trace as complete.
    pub fn finish(mut self) -> io::Result<W> {
        let offset = self.write_index()?;
        self.frame(kind::TRAILER, &offset.to_le_bytes(), Summary::None)?;
        self.out.flush()?;
        Ok(self.out)
    }

    /// Appends a piece of the index, and gives its offset.
    fn write_index(&mut self) -> io::Result<u64> {
        let offset = self.size;
        let piece = std::mem::take(&mut self.index);
        self.value(kind::INDEX, &piece, Summary::None)?;
        self.index = IndexPiece { entries: Vec::new(), previous: Some(offset) };
        Ok(offset)
    }

    fn value(&mut self, kind: u32, value: &impl Serialize, summary: Summary) -> io::Result<()> {
        let bytes = serialize(value)?;
        if bytes.len() > MAX_UNPACKED {
            return Err(io::Error::other("a frame is larger than the format allows"));
        }
        let mut packed = self.compressor.compress(&bytes)?;
        if kind != kind::INDEX {
            self.unpacked += bytes.len() as u64;
            let end = self.size + packed.len() as u64;
            pad(&mut packed, least_file_size(self.unpacked).saturating_sub(end));
        }
        self.frame(kind, &packed, summary)
    }

    fn frame(&mut self, kind: u32, payload: &[u8], summary: Summary) -> io::Result<()> {
        let checksum = checksum(kind, payload);
        let head = [kind, payload.len() as u32, checksum].map(u32::to_le_bytes);
        let frame = [head.as_flattened(), payload].concat();
        self.out.write_all(&frame)?;
        self.index.entries.push(IndexEntry { offset: self.size, kind, checksum, summary });
        self.size += frame.len() as u64;
        if self.index.entries.len() == INDEX_PIECE {
            self.write_index()?;
        }
        Ok(())
    }
}

/// Adds at least `size` bytes to compressed data, as a frame that zstd skips.
fn pad(packed: &mut Vec<u8>, size: u64) {
    if size > 0 {
        let head = [zstd::zstd_safe::MAGIC_SKIPPABLE_START, size as u32].map(u32::to_le_bytes);
        packed.extend(head.as_flattened());
        packed.resize(packed.len() + size as usize, 0);
    }
}

fn serialize(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}
