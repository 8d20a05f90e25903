//! Frames: the typed, length-prefixed and checksummed units that a trace file is made of.

use std::{cell::RefCell, ops::Range};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zstd::zstd_safe::DCtx;

use super::{
    ChunkHeader, Layout, SpaceId,
    error::{Breach, TraceError, damaged},
    storage::Storage,
};

pub(super) const MAGIC: [u8; 8] = *b"\x89REWAKE\n";
/// The magic number and the format version.
pub(super) const PREAMBLE_SIZE: u64 = 12;
/// Kind, payload length and checksum, of 4 bytes each.
pub(super) const HEAD_SIZE: usize = 12;
pub(super) const TRAILER_SIZE: usize = HEAD_SIZE + 8;
/// The most that one compressed block may unpack to.
pub(super) const MAX_UNPACKED: usize = 256 << 20;

/// Frame kinds. One with [`OPTIONAL`](kind::OPTIONAL) set may be skipped by a reader that does not
/// know it.
pub(super) mod kind {
    pub const OPTIONAL: u32 = 1 << 31;
    pub const HEADER: u32 = 1;
    pub const SPACE: u32 = 2;
    pub const THREAD: u32 = 3;
    pub const MODULE: u32 = 4;
    pub const SYMBOLS: u32 = 5;
    pub const LINES: u32 = 6;
    pub const CODE: u32 = 7;
    pub const LAYOUT: u32 = 8;
    pub const GAP: u32 = 9;
    pub const CLOCK: u32 = 10;
    pub const OUTCOME: u32 = 11;
    pub const CHUNK: u32 = 12;
    pub const INDEX: u32 = 13;
    pub const TRAILER: u32 = 14;
    pub const DERIVATION: u32 = 15;
    pub const SOURCES: u32 = OPTIONAL | 1;
    pub const FILTER: u32 = OPTIONAL | 2;
    pub const TRAITS: u32 = OPTIONAL | 3;
}

/// The content of an index frame.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct IndexPiece {
    /// The frames since the previous piece.
    pub entries: Vec<IndexEntry>,
    /// The offset of that piece.
    pub previous: Option<u64>,
}

/// What the index says of a frame: enough to plan a replay without touching the bulky ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct IndexEntry {
    pub offset: u64,
    pub kind: u32,
    pub checksum: u32,
    pub summary: Summary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Summary {
    None,
    Chunk(ChunkHeader),
    Layout(SpaceId, u32),
}

/// A frame whose checksum is right.
pub(super) struct Frame {
    pub offset: u64,
    pub kind: u32,
    pub checksum: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    /// Reads the frame that starts a range of the file, or nothing if the range ends before it does.
    pub fn read(file: &Storage, extent: &Range<u64>) -> Result<Option<Self>, TraceError> {
        let offset = extent.start;
        let Some(head) = file.read(offset, HEAD_SIZE, extent.end)? else { return Ok(None) };
        let [kind, length, stored] = std::array::from_fn(|field| {
            u32::from_le_bytes(std::array::from_fn(|byte| head[4 * field + byte]))
        });
        let payload = file.read(offset + HEAD_SIZE as u64, length as usize, extent.end)?;
        let Some(payload) = payload else { return Ok(None) };
        if checksum(kind, &payload) != stored {
            return Err(damaged(offset, "its checksum is wrong"));
        }
        Ok(Some(Self { offset, kind, checksum: stored, payload }))
    }

    /// Reads a frame that the index lists.
    pub fn listed(file: &Storage, offset: u64) -> Result<Self, TraceError> {
        Self::within(file, &(offset..file.size()))
    }

    /// Reads the listed frame that starts a range of the file, and may not run past it. Frames that
    /// overlap would have the same bytes read any number of times.
    pub fn within(file: &Storage, extent: &Range<u64>) -> Result<Self, TraceError> {
        Self::read(file, extent)?.ok_or_else(|| damaged(extent.start, "it runs past its end"))
    }

    pub fn end(&self) -> u64 {
        self.offset + (HEAD_SIZE + self.payload.len()) as u64
    }

    pub fn breach(&self, what: Breach) -> TraceError {
        damaged(self.offset, what)
    }

    /// The value in a frame that is one compressed block, charged to a budget of unpacked bytes.
    pub fn value<T: DeserializeOwned>(&self, budget: &mut usize) -> Result<T, TraceError> {
        let mut bytes = Vec::new();
        unpack(&self.payload, MAX_UNPACKED.min(*budget), &mut bytes).map_err(|b| self.breach(b))?;
        *budget -= bytes.len();
        postcard::from_bytes(&bytes).map_err(|_| self.breach("its content cannot be parsed"))
    }

    /// Charges for such a frame without unpacking it.
    pub fn charge(&self, budget: &mut usize) -> Result<(), TraceError> {
        *budget -= unpacked_size(&self.payload, *budget).map_err(|b| self.breach(b))?;
        Ok(())
    }

    pub fn index_entry(&self, budget: &mut usize) -> Result<IndexEntry, TraceError> {
        let summary = match self.kind {
            kind::CHUNK => {
                Summary::Chunk(ChunkHeader::split(&self.payload).map_err(|b| self.breach(b))?.0)
            }
            kind::LAYOUT => {
                let Layout { space, round, .. } = self.value(budget)?;
                Summary::Layout(space, round)
            }
            _ => Summary::None,
        };
        Ok(IndexEntry { offset: self.offset, kind: self.kind, checksum: self.checksum, summary })
    }
}

pub(super) fn checksum(kind: u32, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&kind.to_le_bytes());
    hasher.update(&(payload.len() as u32).to_le_bytes());
    hasher.update(payload);
    hasher.finalize()
}

const BAD: Breach = "its compressed data is invalid";

fn unpacked_size(packed: &[u8], limit: usize) -> Result<usize, Breach> {
    let size = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten().ok_or(BAD)?;
    let size = usize::try_from(size).ok().filter(|&size| size <= limit);
    size.ok_or("it unpacks to more than its size allows")
}

thread_local! {
    /// Making one takes longer than unpacking a short thread.
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::default();
}

/// Appends the content of a zstd frame to `out`, unless it claims more than `limit` bytes.
pub(super) fn unpack(packed: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Breach> {
    if packed.is_empty() {
        return Ok(());
    }
    let start = out.len();
    let size = unpacked_size(packed, limit)?;
    out.resize(start + size, 0);
    match CONTEXT.with_borrow_mut(|context| context.decompress(&mut out[start..], packed)) {
        Ok(written) if written == size => Ok(()),
        _ => Err(BAD),
    }
}
