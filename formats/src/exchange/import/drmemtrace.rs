//! Reads DynamoRIO's drmemtrace files: one for each thread, or one with all threads interleaved.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{
    Result,
    builder::{Builder, MAX_THREADS},
    input::Input,
    refuse, unopened,
};
use crate::{
    exchange::drmemtrace::{Entry, VERSION, file_type, kind, marker},
    trace::{AccessKind, MAX_INSTRUCTION},
};

/// What DynamoRIO keeps beside the threads' files.
const OTHER_FILES: [&str; 9] = [
    ".",
    "cpu_schedule.bin",
    "encodings.bin",
    "funclist.log",
    "kallsyms",
    "kcore",
    "modules.log",
    "serial_schedule.bin",
    "v2p.textproto",
];

/// The most entries in a row that are neither an instruction nor an access.
const MAX_IDLE: u32 = 1 << 24;

pub fn starts(head: &[u8]) -> bool {
    let first = head.first_chunk().map(Entry::parse);
    first.is_some_and(|first| (first.kind, first.size) == (kind::HEADER, 0))
}

/// The threads' files in a directory, or in its `trace` directory, in the order of their names.
pub fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    let inner = directory.join("trace");
    let mut files = Vec::new();
    for entry in if inner.is_dir() { &inner } else { directory }.read_dir().map_err(unopened)? {
        let entry = entry.map_err(unopened)?;
        let name = entry.file_name();
        let is_other = |other: &&str| name.as_encoded_bytes().starts_with(other.as_bytes());
        if entry.path().is_file() && !OTHER_FILES.iter().any(is_other) {
            files.push(entry.path());
        }
    }
    files.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    if files.is_empty() {
        return refuse(
            "it has no drmemtrace files; convert raw ones with `drrun -t drmemtrace -indir DIR`",
        );
    }
    Ok(files)
}

pub fn read(input: Input, builder: &mut Builder) -> Result<()> {
    if !starts(input.head()) {
        return refuse("it lacks drmemtrace's header; name a trace that DynamoRIO has converted");
    }
    let mut reader = Reader::default();
    input.records(|bytes| reader.take(Entry::parse(bytes), builder))?;
    if !reader.has_ended {
        return refuse("it is cut before its footer; copy or make it again");
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    thread: u64,
    processes: FxHashMap<u64, u64>,
    /// The address and length of the last instruction.
    last: (u64, u64),
    /// That of the next one, so far.
    encoding: Vec<u8>,
    is_other_machine: bool,
    idle: u32,
    has_ended: bool,
}

impl Reader {
    #[inline]
    fn take(&mut self, entry: Entry, builder: &mut Builder) -> Result<()> {
        let Entry { kind, size, value } = entry;
        self.has_ended = kind == kind::FOOTER;
        self.idle += 1;
        match kind {
            kind::READ | kind::WRITE => {
                self.idle = 0;
                let kind = if kind == kind::READ { AccessKind::Load } else { AccessKind::Store };
                builder.access(kind, value, size.max(1).into())
            }
            kind::INSTRUCTION..=kind::RETURN
            | kind::NO_FETCH..=kind::SYSENTER
            | kind::TAKEN_JUMP
            | kind::UNTAKEN_JUMP => {
                // A filtered trace gives only the address of an access's instruction, with size 0.
                let repeats = kind == kind::MAYBE_FETCH && value == self.last.0;
                if size == 0 || kind == kind::NO_FETCH || repeats {
                    builder.repeat()?;
                    builder.at(value)?;
                } else {
                    builder.instruction(value, size.into(), &self.encoding)?;
                }
                (self.last, self.idle) = ((value, size.into()), 0);
                self.encoding.clear();
                Ok(())
            }
            _ if self.idle > MAX_IDLE => {
                refuse(format!("over {MAX_IDLE} entries in a row are no reference; check the file"))
            }
            _ => self.take_rare(entry, builder),
        }
    }

    fn take_rare(&mut self, entry: Entry, builder: &mut Builder) -> Result<()> {
        let (Entry { size, value, .. }, bytes) = (entry, entry.value.to_le_bytes());
        match entry.kind {
            kind::BUNDLE | kind::ENCODING if usize::from(size) > bytes.len() => {
                return refuse("an entry claims more bytes than it has; copy the file again");
            }
            kind::BUNDLE => {
                for &length in &bytes[..size.into()] {
                    (self.last, self.idle) =
                        ((self.last.0.wrapping_add(self.last.1), length.into()), 0);
                    builder.instruction(self.last.0, self.last.1, &[])?;
                }
            }
            kind::ENCODING if self.is_other_machine => {}
            kind::ENCODING => {
                self.encoding.extend(&bytes[..size.into()]);
                if self.encoding.len() > MAX_INSTRUCTION {
                    return refuse("an instruction's encoding is too long; copy the file again");
                }
            }
            kind::THREAD | kind::THREAD_EXIT => {
                self.thread = value;
                builder.switch(self.processes.get(&value).copied().unwrap_or(0), value);
            }
            kind::PROCESS => {
                if self.processes.len() <= MAX_THREADS {
                    self.processes.insert(self.thread, value);
                }
                builder.switch(value, self.thread);
            }
            kind::HEADER if value > u32::MAX.into() => {
                return refuse("its entries have 32-bit addresses; only 64-bit traces can be read");
            }
            kind::HEADER if value > VERSION => {
                return refuse(format!("its version, {value}, is above {VERSION}; upgrade rewake"));
            }
            kind::MARKER if size == marker::TIME => builder.stamp(value)?,
            kind::MARKER if size == marker::FILE_TYPE => {
                self.is_other_machine = value & file_type::OTHER_MACHINES != 0;
            }
            kind::FIRST_PREFETCH..=kind::LAST_PREFETCH
            | kind::FIRST_LATER_PREFETCH..=kind::LAST_LATER_PREFETCH
            | kind::HARDWARE_PREFETCH => builder.remark("prefetches were left out", 1),
            kind::INSTRUCTION_FLUSH | kind::DATA_FLUSH => {
                builder.remark("flushes were left out", 1)
            }
            kind::INSTRUCTION_FLUSH_END | kind::DATA_FLUSH_END => {}
            kind::HEADER | kind::FOOTER | kind::MARKER => {}
            unknown => {
                return refuse(format!(
                    "an entry has the unknown type {unknown}; copy the file again"
                ));
            }
        }
        Ok(())
    }
}
