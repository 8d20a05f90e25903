//! Where a trace's bytes are.
//!
//! A file is read frame by frame, and not mapped. A mapped file that shrinks kills its reader, and
//! all of it counts against a limit on address space.

use std::{fs::File, io};

use positioned_io::ReadAt;

use super::TraceError;

pub(super) struct Storage {
    bytes: Box<dyn ReadAt + Send + Sync>,
    /// As it was when the trace was opened. A recorder may have added to it since.
    size: u64,
}

impl Storage {
    pub fn of_file(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), bytes: Box::new(file) })
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, bytes: Box::new(bytes) }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The `length` bytes at `offset`; none if they reach past `limit`, or past the end.
    pub fn read(
        &self,
        offset: u64,
        length: usize,
        limit: u64,
    ) -> Result<Option<Vec<u8>>, TraceError> {
        if offset.saturating_add(length as u64) > limit.min(self.size) {
            return Ok(None);
        }
        let mut bytes = vec![0; length];
        match self.bytes.read_exact_at(offset, &mut bytes) {
            Ok(()) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(TraceError::Shrunk),
            Err(error) => Err(TraceError::Io(error)),
        }
    }

    /// Its size without the zeros at its end.
    pub fn size_before_zeros(&self) -> Result<u64, TraceError> {
        const BLOCK: u64 = 1 << 16;
        let mut end = self.size;
        while end > 0 {
            let start = end.saturating_sub(BLOCK);
            let block = self.read(start, (end - start) as usize, end)?.unwrap_or_default();
            if let Some(last) = block.iter().rposition(|&byte| byte != 0) {
                return Ok(start + last as u64 + 1);
            }
            end = start;
        }
        Ok(0)
    }
}
