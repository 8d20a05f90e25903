//! Maps a trace file into memory.
#![allow(unsafe_code)]

use std::{fs::File, io};

use memmap2::Mmap;

pub(super) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the bytes are only read through bounds-checked slices, and traces are append-only.
    // Truncating a trace while it is open ends the reader with SIGBUS, as for any mapped file.
    unsafe { Mmap::map(file) }
}
