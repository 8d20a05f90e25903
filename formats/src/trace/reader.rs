//! Opens a trace file: through its index if it has one, else by walking its frames.

use std::{io, path::Path};

use super::{
    ClockTie, Code, CodeKey, Derivation, FORMAT_VERSION, Gap, Header, Inheritance, Layout, Lines,
    Metadata, Module, Outcome, Segment, SegmentReader, SourceFile, SpaceId, StepReader, Thread,
    Traits,
    catalog::Catalog,
    error::{TraceError, damaged},
    frame::{Frame, IndexEntry, IndexPiece, MAGIC, PREAMBLE_SIZE, TRAILER_SIZE, kind},
    limits::{index_budget, metadata_budget},
    storage::Storage,
};
use crate::files::open_source;

/// An open trace. Everything but the chunks and layouts is in memory.
pub struct Trace {
    file: Storage,
    version: u32,
    header: Header,
    index: Vec<IndexEntry>,
    indexed: bool,
    catalog: Catalog,
}

impl Trace {
    /// Opens the trace at `path`. A cut file opens too, with all its whole frames.
    pub fn open(path: &Path) -> Result<Self, TraceError> {
        // Checked before opening, which would block on a named pipe.
        if !path.metadata().map_err(TraceError::Io)?.is_file() {
            return Err(TraceError::Io(io::Error::other("not a regular file")));
        }
        Self::parse(open_source(path).and_then(Storage::of_file).map_err(TraceError::Io)?)
    }

    /// Opens a trace that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, TraceError> {
        Self::parse(Storage::of_bytes(bytes))
    }

    fn parse(file: Storage) -> Result<Self, TraceError> {
        if file.read(0, MAGIC.len(), PREAMBLE_SIZE)?.is_none_or(|start| start != MAGIC) {
            return Err(TraceError::NotATrace);
        }
        let version = file.read(MAGIC.len() as u64, 4, PREAMBLE_SIZE)?;
        let version = version.and_then(|bytes| bytes.try_into().ok()).map(u32::from_le_bytes);
        let version = version.ok_or(TraceError::NoHeader)?;
        match version {
            0 => return Err(damaged(0, "its format version is 0")),
            1..=FORMAT_VERSION => {}
            _ => return Err(TraceError::TooNew(format!("format version {version}"))),
        }
        let stored = stored_index(&file)?;
        let indexed = stored.is_some();
        let index = stored.map_or_else(|| walk(&file), Ok)?;
        let (first, entries) = index.split_first().ok_or(TraceError::NoHeader)?;
        if (first.offset, first.kind) != (PREAMBLE_SIZE, kind::HEADER) {
            return Err(damaged(PREAMBLE_SIZE, "the first frame is not the header"));
        }
        let starts = index.iter().map(|entry| entry.offset).chain([file.size()]);
        if !starts.clone().is_sorted_by(|a, b| a < b) {
            return Err(damaged(file.size(), "the index is out of order"));
        }
        let mut budget = metadata_budget(file.size());
        let header = Frame::listed(&file, first.offset)?.value(&mut budget)?;
        let mut catalog = Catalog::default();
        for (entry, end) in entries.iter().zip(starts.skip(2)) {
            catalog.add(&file, entry, end, &mut budget)?;
        }
        catalog.code.finish();
        Ok(Self { file, version, header, index, indexed, catalog })
    }

    /// Checks the checksum of every frame, and that the index lists exactly those frames.
    pub fn check_frames(&self) -> Result<(), TraceError> {
        let walked = walk(&self.file)?;
        let same = walked.iter().zip(&self.index).take_while(|(a, b)| a == b).count();
        match self.index.get(same).or(walked.get(same)) {
            Some(entry) => Err(damaged(entry.offset, "it differs from its index entry")),
            None => Ok(()),
        }
    }

    /// The version of the format that the file has.
    pub fn format_version(&self) -> u32 {
        self.version
    }

    /// What was recorded, where and when.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How it was made from another trace, and what it lacks.
    pub fn derivation(&self) -> &Derivation {
        &self.catalog.derivation
    }

    /// What it holds, if it was imported from a source with only some of the run's references. That is
    /// a phrase such as "only the references that missed the first-level cache".
    pub fn filtered(&self) -> Option<&str> {
        self.catalog.filter.as_deref()
    }

    /// The frames that hold for any part of the run, in their order: address spaces, modules, sources,
    /// code, its traits, and the filter.
    pub fn program_frames(&self) -> impl Iterator<Item = Result<Metadata, TraceError>> {
        let read = |entry: &IndexEntry| {
            let frame = || Frame::listed(&self.file, entry.offset);
            let budget = &mut metadata_budget(self.size());
            Ok(Some(match entry.kind {
                kind::SPACE => Metadata::Space(frame()?.value(budget)?),
                kind::MODULE => Metadata::Module(frame()?.value(budget)?),
                kind::SYMBOLS => Metadata::Symbols(frame()?.value(budget)?),
                kind::LINES => Metadata::Lines(frame()?.value(budget)?),
                kind::SOURCES => Metadata::Sources(frame()?.value(budget)?),
                kind::CODE => Metadata::Code(frame()?.value(budget)?),
                kind::TRAITS => Metadata::Traits(frame()?.value(budget)?),
                kind::FILTER => Metadata::Filter(frame()?.value(budget)?),
                _ => return Ok(None),
            }))
        };
        self.index.iter().filter_map(move |entry| read(entry).transpose())
    }

    /// Whether the recorder finished the file, and nothing was cut from it since.
    pub fn complete(&self) -> bool {
        self.indexed && self.segments().all(|segment| segment.whole)
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.file.size()
    }

    /// Where the last whole frame ends, index and trailer aside.
    pub fn whole_size(&self) -> u64 {
        let last = self.index.last().and_then(|entry| Frame::listed(&self.file, entry.offset).ok());
        last.map_or(PREAMBLE_SIZE, |frame| frame.end())
    }

    /// A name for the trace's content, the same for every copy of the file: 16 hexadecimal digits.
    pub fn identity(&self) -> String {
        let checksums: Vec<u8> = self.index.iter().flat_map(|e| e.checksum.to_le_bytes()).collect();
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&checksums))
    }

    /// The threads' streams, by id. A thread that calls `exec` has two.
    pub fn threads(&self) -> &[Thread] {
        &self.catalog.threads
    }

    /// How many threads the program had. One that calls `exec` counts once.
    pub fn thread_count(&self) -> usize {
        let is_exec = |t: &&Thread| t.start.parent.is_some() && t.start.memory == Inheritance::New;
        self.threads().len() - self.threads().iter().filter(is_exec).count()
    }

    /// How many processes the program had.
    pub fn process_count(&self) -> usize {
        self.catalog.processes as usize
    }

    /// How many address spaces the program had.
    pub fn space_count(&self) -> usize {
        self.catalog.code.space_count()
    }

    /// Every segment, by thread and then by position.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.threads().iter().flat_map(|thread| &thread.segments)
    }

    /// How many instructions the trace holds.
    pub fn instructions(&self) -> u64 {
        self.catalog.instructions
    }

    /// How many of them are captured.
    pub fn captured_instructions(&self) -> u64 {
        self.segments().map(|segment| segment.captured).sum()
    }

    /// The modules by id, each with all its symbols.
    pub fn modules(&self) -> &[Module] {
        &self.catalog.modules
    }

    /// Source lines. A module's may be spread over several entries, in any order.
    pub fn lines(&self) -> &[Lines] {
        &self.catalog.lines
    }

    /// The source files that were on the recording machine. Several modules may each list one.
    pub fn sources(&self) -> &[SourceFile] {
        &self.catalog.sources
    }

    /// The instructions.
    pub fn code(&self) -> &Code {
        &self.catalog.code
    }

    /// What an import knows of the instruction at `address`, for a thread that sees code `version`.
    pub fn traits(&self, space: SpaceId, address: u64, version: u32) -> Traits {
        if self.catalog.traits.is_empty() {
            return Traits::default();
        }
        let placed = self.code().find(space, address, version);
        let key =
            placed.map(|placed| CodeKey { space, address, version: *placed.versions.start() });
        key.and_then(|key| self.catalog.traits.get(&key)).copied().unwrap_or_default()
    }

    /// What was not recorded.
    pub fn gaps(&self) -> &[Gap] {
        &self.catalog.gaps
    }

    /// The last reading of the clocks. The header has the first.
    pub fn last_clock(&self) -> ClockTie {
        self.catalog.clock.unwrap_or(self.header.clock)
    }

    /// How the command ended, if the trace gets that far.
    pub fn outcome(&self) -> Option<Outcome> {
        self.catalog.outcome
    }

    /// An address space at the start of a round of key frames.
    pub fn layout(&self, space: SpaceId, round: u32) -> Result<Option<Layout>, TraceError> {
        let read =
            |extent| Frame::within(&self.file, extent)?.value(&mut metadata_budget(self.size()));
        self.catalog.layouts.get(&(space, round)).map(read).transpose()
    }

    /// Starts to read one of this trace's segments.
    pub fn read<'t>(&'t self, segment: &'t Segment) -> Result<SegmentReader<'t>, TraceError> {
        SegmentReader::new(&self.file, segment)
    }

    /// The same for an address-only trace.
    pub fn read_steps<'t>(&'t self, segment: &'t Segment) -> StepReader<'t> {
        StepReader::new(self, &self.file, segment)
    }
}

/// The index that the trailer points to, if the file ends in a sound trailer.
fn stored_index(file: &Storage) -> Result<Option<Vec<IndexEntry>>, TraceError> {
    let offset = file.size().saturating_sub(TRAILER_SIZE as u64);
    let Ok(Some(Frame { kind: kind::TRAILER, payload, .. })) =
        Frame::read(file, &(offset..file.size()))
    else {
        return Ok(None);
    };
    let Some(pointer) = payload.first_chunk() else { return Ok(None) };
    let mut index = Frame::listed(file, u64::from_le_bytes(*pointer))?;
    if index.kind != kind::INDEX || index.end() != offset {
        return Err(damaged(offset, "the trailer does not point to the index"));
    }
    let mut pieces = Vec::new();
    let mut budget = index_budget(file.size());
    loop {
        let IndexPiece { entries, previous } = index.value(&mut budget)?;
        pieces.push(entries);
        let Some(previous) = previous else { break };
        let earlier = Frame::listed(file, previous)?;
        if earlier.kind != kind::INDEX || earlier.end() > index.offset {
            return Err(index.breach("it does not point to the index's previous piece"));
        }
        index = earlier;
    }
    Ok(Some(pieces.into_iter().rev().flatten().collect()))
}

/// Rebuilds the index from the whole frames at the start of the file.
fn walk(file: &Storage) -> Result<Vec<IndexEntry>, TraceError> {
    let mut index = Vec::new();
    let mut offset = PREAMBLE_SIZE;
    let mut budget = metadata_budget(file.size());
    // A machine that loses power can leave a file with zeros for its last blocks.
    let written = file.size_before_zeros()?;
    // A trailer ends in fewer zeros than this.
    let is_zero_filled = file.size() - written >= 8;
    while offset < written {
        let frame = match Frame::read(file, &(offset..file.size())) {
            Err(_) if is_zero_filled => Frame::read(file, &(offset..written))?,
            read => read?,
        };
        let Some(frame) = frame else { break };
        if !matches!(frame.kind, kind::INDEX | kind::TRAILER) {
            index.push(frame.index_entry(&mut budget)?);
        }
        offset = frame.end();
    }
    Ok(index)
}
