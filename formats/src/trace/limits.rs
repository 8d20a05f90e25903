//! How much work and memory each byte of a trace may ask for, as listed in `docs/limits.md`.
//!
//! A made-up file compresses far better than a real run, and could claim years of work in a few
//! bytes. So the reader refuses what is too dense, and the writer pads the rare real data that is.

use super::ChunkHeader;

const INSTRUCTIONS_PER_BYTE: u64 = 1 << 15;
const COLUMN_BYTES_PER_BYTE: u64 = 1 << 10;

/// What each `Interrupted` record costs, since it lets repeated instructions run on.
const BYTES_PER_INTERRUPTION: u64 = 32;

/// Unpacked metadata can take a hundred times its size in memory, hence the low ratio.
const METADATA_PER_BYTE: u64 = 8;
const FREE_METADATA: u64 = 1 << 20;

/// An index entry is never twice as large as its frame.
const INDEX_PER_BYTE: u64 = 2;

/// The least size of a chunk's payload. Each of its claims must be covered on its own.
pub(super) fn least_chunk_size(header: &ChunkHeader, unpacked: usize, interruptions: u64) -> u64 {
    (header.end.saturating_sub(header.start).div_ceil(INSTRUCTIONS_PER_BYTE))
        .max((unpacked as u64).div_ceil(COLUMN_BYTES_PER_BYTE))
        .max(interruptions * BYTES_PER_INTERRUPTION)
}

/// How much the columns of a chunk's payload may unpack to.
pub(super) fn column_budget(payload: &[u8]) -> usize {
    payload.len().saturating_mul(COLUMN_BYTES_PER_BYTE as usize)
}

/// How many `Interrupted` records a chunk's payload may hold.
pub(super) fn interruption_budget(payload: &[u8]) -> u64 {
    payload.len() as u64 / BYTES_PER_INTERRUPTION
}

/// How much all metadata in a file may unpack to.
pub(super) fn metadata_budget(file_size: u64) -> usize {
    let budget = file_size.saturating_mul(METADATA_PER_BYTE).saturating_add(FREE_METADATA);
    budget.try_into().unwrap_or(usize::MAX)
}

/// The least size of a file whose metadata unpacks to this much.
pub(super) fn least_file_size(metadata: u64) -> u64 {
    metadata.saturating_sub(FREE_METADATA).div_ceil(METADATA_PER_BYTE)
}

/// How much a file's index may unpack to.
pub(super) fn index_budget(file_size: u64) -> usize {
    file_size.saturating_mul(INDEX_PER_BYTE).try_into().unwrap_or(usize::MAX)
}
