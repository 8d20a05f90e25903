//! Reads the members of a zip archive as one stream, which is how DynamoRIO stores a thread's chunks.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    vec,
};

use flate2::{CrcReader, read::DeflateDecoder};
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::{Result, input::unreadable};

struct Member {
    data: Range<u64>,
    is_deflated: bool,
    checksum: u32,
}

pub struct Members {
    file: File,
    later: vec::IntoIter<Member>,
    /// The member being read, and the checksum that it must have.
    current: (CrcReader<Box<dyn Read>>, u32),
}

impl Members {
    pub fn new(file: File) -> Result<Self> {
        let later = list(&file).map_err(unreadable)?.into_iter();
        Ok(Self { file, later, current: (CrcReader::new(Box::new(io::empty())), 0) })
    }
}

fn list(file: &File) -> io::Result<Vec<Member>> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let mut members = Vec::new();
    let archive =
        ZipArchive::from_file(file.try_clone()?, &mut buffer).map_err(io::Error::other)?;
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().map_err(io::Error::other)? {
        // macOS adds a member with the attributes of each file.
        if entry.is_dir() || entry.file_path().as_ref().starts_with(b"__MACOSX/") {
            continue;
        }
        let is_deflated = entry.compression_method() == CompressionMethod::DEFLATE;
        if !is_deflated && entry.compression_method() != CompressionMethod::STORE {
            return Err(io::Error::other("a member is neither stored nor deflated"));
        }
        let found = archive.get_entry(entry.wayfinder()).map_err(io::Error::other)?;
        let (start, end) = found.compressed_data_range();
        members.push(Member { data: start..end, is_deflated, checksum: entry.crc32() });
    }
    Ok(members)
}

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (reader, checksum) = &mut self.current;
            let size = reader.read(buffer)?;
            if size > 0 || buffer.is_empty() {
                return Ok(size);
            }
            if reader.crc().sum() != *checksum {
                return Err(io::Error::other("a member's checksum is wrong"));
            }
            let Some(Member { data, is_deflated, checksum }) = self.later.next() else {
                return Ok(0);
            };
            self.file.seek(SeekFrom::Start(data.start))?;
            let stored = self.file.try_clone()?.take(data.end.saturating_sub(data.start));
            let bytes: Box<dyn Read> =
                if is_deflated { Box::new(DeflateDecoder::new(stored)) } else { Box::new(stored) };
            self.current = (CrcReader::new(bytes), checksum);
        }
    }
}
