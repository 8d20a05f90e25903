//! The program's source files, which the recorder and the report must read alike.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

/// A larger file is not taken for source code.
const MAX_SIZE: u64 = 16 << 20;

/// The bytes of a source file. Its path comes from debugging information, so it may name anything.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Checked before opening, which would block on a named pipe.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_SIZE {
        return Err(io::Error::other("it is not a regular file of at most 16 MiB"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Tells one content from another: XXH3 with 64 bits.
pub fn digest(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

/// A digest as the `sources` table has it, and as `xxhsum -H3` prints it.
pub fn digest_text(digest: u64) -> String {
    format!("{digest:016x}")
}
