//! The streams of an address-only trace: what ran and what it touched, spelled out step by step.
//!
//! The encoder and the reader mirror each other; keep them side by side.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    AccessKind, Chunk, ChunkHeader, EndReason, MAX_ACCESS, Mapping, OpenCall, Segment, SiteId,
    SpaceId, Trace,
    chunk::{Column, after_zigzag, put, zigzag},
    error::{Breach, TraceError, damaged},
    frame::Frame,
    storage::Storage,
};

// A lower tag is an instruction that lies so many bytes after the last.
const FAR_INSTRUCTION: u8 = 16;
const AT: u8 = 17;
const STAMP: u8 = 18;
const NOTE: u8 = 19;
const FIRST_CALL: u8 = 20;
const LAST_CALL: u8 = FIRST_CALL + CALL_KINDS.len() as u8 - 1;
// An access's tag is this, plus 8 times its kind, plus its size code.
const FIRST_ACCESS: u8 = 32;
const LAST_ACCESS: u8 = FIRST_ACCESS + 8 * ACCESS_KINDS.len() as u8 - 1;
const SIZE_FOLLOWS: u8 = 7;

const ACCESS_KINDS: [AccessKind; 3] = [AccessKind::Load, AccessKind::Store, AccessKind::Modify];
const CALL_KINDS: [CallKind; 4] =
    [CallKind::Call, CallKind::Return, CallKind::TailCall, CallKind::LongJump];

/// Entries in the table that finds a site by the low bits of its address.
const RECENT: usize = 1 << 12;

/// One thing that a thread did.
#[derive(Clone, Debug, PartialEq)]
pub enum AddressStep {
    /// The instruction at this address retires. Its accesses follow.
    Instruction(u64),
    /// The accesses that follow are by the instruction at this address, which does not count: it is
    /// interrupted, or the trace lists no instructions.
    At(u64),
    /// An access by the last instruction.
    Access {
        /// What it does.
        kind: AccessKind,
        /// Its first address.
        address: u64,
        /// Its size in bytes, 1 to [`MAX_ACCESS`].
        size: u16,
    },
    /// The last instruction changed the call stack.
    Call {
        /// How.
        kind: CallKind,
        /// Where on the stack the return address lies. For a long jump, the new stack pointer.
        slot: u64,
        /// The address that it went to.
        target: u64,
    },
    /// A reading of the clock.
    Stamp(u64),
    /// Anything rarer.
    Note(Box<Note>),
}

/// The direction of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// Into a function.
    Call,
    /// Out of one.
    Return,
    /// Into a function that will return in place of this one.
    TailCall,
    /// Out of any number, by `longjmp` or an exception.
    LongJump,
}

/// A rare step. Field and variant order is the wire format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The last step of each whole segment.
    End(EndReason),
    /// The thread sees the code of this version from here on. A segment starts with 0.
    CodeVersion(u32),
    /// A new mapping, in place of anything that was there.
    Map(Mapping),
    /// A range is no longer mapped.
    Unmap(Range<u64>),
    /// A range has a new [`Mapping::protection`].
    Protect(Range<u64>, u8),
    /// At the start of a window: the thread's calls that began before it, outermost first.
    OpenCalls(Vec<OpenCall>),
    /// A signal's handler starts.
    SignalEntry {
        /// The signal's number.
        signal: u8,
        /// The handler's stack pointer.
        stack_pointer: u64,
        /// The interrupted code's.
        interrupted: u64,
    },
    /// A handler returns, with this stack pointer.
    SignalReturn(u64),
    /// The last instruction made the system call with this number.
    Syscall(u64),
}

impl From<Note> for AddressStep {
    fn from(note: Note) -> Self {
        Self::Note(Box::new(note))
    }
}

/// What steps are coded relative to. Each chunk starts afresh.
#[derive(Clone, Default)]
struct Previous {
    ip: u64,
    address: u64,
    slot: u64,
    /// The last address that each instruction accessed.
    addresses: FxHashMap<u64, u64>,
}

impl Previous {
    /// Finds an access's address from its base, and makes it the next base.
    #[inline]
    fn access(&mut self, address: impl FnOnce(u64) -> u64) -> u64 {
        let base = self.addresses.entry(self.ip).or_insert(self.address);
        *base = address(*base);
        self.address = *base;
        self.address
    }
}

/// Turns one thread's steps into chunks.
pub(super) struct StepEncoder {
    pub chunk: Chunk,
    previous: Previous,
}

impl StepEncoder {
    /// An encoder for a chunk that starts and, so far, ends as `header` says.
    pub fn new(header: ChunkHeader) -> Self {
        Self { chunk: Chunk { header, ..Chunk::default() }, previous: Previous::default() }
    }

    #[inline]
    pub fn push(&mut self, step: &AddressStep) {
        let Self { chunk, previous } = self;
        let Chunk { header, control, stamps, misses: addresses, captures: jumps, .. } = chunk;
        match *step {
            AddressStep::Instruction(ip) | AddressStep::At(ip) => {
                let retires = matches!(step, AddressStep::Instruction(_));
                let distance = ip.wrapping_sub(previous.ip).min(FAR_INSTRUCTION.into());
                let tag = if retires { distance as u8 } else { AT };
                control.push(tag);
                if tag >= FAR_INSTRUCTION {
                    put(jumps, zigzag(previous.ip, ip));
                }
                previous.ip = ip;
                header.end += u64::from(retires);
            }
            AddressStep::Access { kind, address, size } => {
                let is_usual = size <= 64 && size.is_power_of_two();
                let code = if is_usual { size.ilog2() as u8 } else { SIZE_FOLLOWS };
                control.push(FIRST_ACCESS + 8 * kind as u8 + code);
                if !is_usual {
                    put(control, size.into());
                }
                previous.access(|base| {
                    put(addresses, zigzag(base, address));
                    address
                });
            }
            AddressStep::Call { kind, slot, target } => {
                control.push(FIRST_CALL + kind as u8);
                put(jumps, zigzag(previous.slot, slot));
                put(jumps, zigzag(previous.ip, target));
                previous.slot = slot;
            }
            AddressStep::Stamp(time) => {
                control.push(STAMP);
                put(stamps, time.saturating_sub(header.end_time));
                header.end_time = header.end_time.max(time);
            }
            AddressStep::Note(ref note) => {
                control.push(NOTE);
                postcard::to_io(note, control).expect("notes always serialise");
                header.ends_segment = matches!(**note, Note::End(_));
            }
        }
    }

    /// Ends the chunk and starts the next.
    pub fn take(&mut self) -> Chunk {
        let ChunkHeader { thread, end, end_time, .. } = self.chunk.header;
        let start = end;
        let start_time = end_time;
        let next = ChunkHeader { thread, start, end, start_time, end_time, ..Default::default() };
        std::mem::replace(self, Self::new(next)).chunk
    }
}

/// Reads one segment's steps in order, and checks that they fit together.
#[derive(Clone)]
pub struct StepReader<'t> {
    trace: &'t Trace,
    file: &'t Storage,
    space: SpaceId,
    chunks: std::slice::Iter<'t, (Range<u64>, ChunkHeader)>,
    /// The offset of the current chunk's frame, and its header.
    chunk: (u64, ChunkHeader),
    /// Control, stamps, addresses and jumps.
    columns: [Column; 4],
    previous: Previous,
    position: u64,
    time: u64,
    version: u32,
    ended: bool,
    /// That of the last instruction.
    site: Option<SiteId>,
    /// Sites that were found lately, with their addresses and versions.
    recent: Vec<Option<(u64, u32, SiteId)>>,
}

impl<'t> StepReader<'t> {
    pub(super) fn new(trace: &'t Trace, file: &'t Storage, segment: &'t Segment) -> Self {
        let position = segment.start;
        let time = segment.start_time;
        Self {
            trace,
            file,
            space: trace.threads()[segment.thread.index()].start.space,
            chunks: segment.chunks.iter(),
            chunk: (0, ChunkHeader { end: position, end_time: time, ..ChunkHeader::default() }),
            columns: Default::default(),
            previous: Previous::default(),
            position,
            time,
            version: 0,
            ended: false,
            site: None,
            recent: vec![None; RECENT],
        }
    }

    /// How many instructions the thread has retired.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The site of the last [`AddressStep::Instruction`] or [`AddressStep::At`]. Any access or call has one.
    #[inline]
    pub fn site(&self) -> SiteId {
        self.site.unwrap_or_default()
    }

    /// The next step. If the last was not [`Note::End`], the trace is cut.
    #[inline]
    pub fn read(&mut self) -> Result<Option<AddressStep>, TraceError> {
        while self.columns[0].rest().is_empty() {
            if !self.next_chunk()? {
                return Ok(None);
            }
        }
        self.decode().map(Some).map_err(|what| damaged(self.chunk.0, what))
    }

    #[inline]
    fn decode(&mut self) -> Result<AddressStep, Breach> {
        const ORPHAN: Breach = "a step belongs to no instruction";
        let [control, stamps, addresses, jumps] = &mut self.columns;
        let previous = &mut self.previous;
        match control.byte()? {
            tag @ ..=AT => {
                previous.ip = match tag {
                    ..FAR_INSTRUCTION => previous.ip.wrapping_add(tag.into()),
                    _ => after_zigzag(previous.ip, jumps.number()?),
                };
                let ip = previous.ip;
                self.site = Some(self.find(ip)?);
                self.position += u64::from(tag != AT);
                if self.position > self.chunk.1.end {
                    return Err("an instruction lies past the chunk's end");
                }
                Ok(if tag == AT { AddressStep::At(ip) } else { AddressStep::Instruction(ip) })
            }
            tag @ FIRST_ACCESS..=LAST_ACCESS => {
                let size = match tag % 8 {
                    SIZE_FOLLOWS => control.number()?,
                    code => 1 << code,
                };
                if !(1..=MAX_ACCESS as u64).contains(&size) {
                    return Err("an access has an impossible size");
                }
                self.site.ok_or(ORPHAN)?;
                let step = addresses.number()?;
                let address = previous.access(|base| after_zigzag(base, step));
                let kind = ACCESS_KINDS[usize::from(tag - FIRST_ACCESS) / 8];
                Ok(AddressStep::Access { kind, address, size: size as u16 })
            }
            tag @ FIRST_CALL..=LAST_CALL => {
                self.site.ok_or(ORPHAN)?;
                previous.slot = after_zigzag(previous.slot, jumps.number()?);
                let target = after_zigzag(previous.ip, jumps.number()?);
                let kind = CALL_KINDS[usize::from(tag - FIRST_CALL)];
                Ok(AddressStep::Call { kind, slot: previous.slot, target })
            }
            STAMP => {
                self.time = self.time.saturating_add(stamps.number()?);
                Ok(AddressStep::Stamp(self.time))
            }
            NOTE => {
                let note = control.value()?;
                match note {
                    Note::End(_) if !control.rest().is_empty() => {
                        return Err("steps follow the end of a segment");
                    }
                    Note::End(_) => self.ended = true,
                    Note::CodeVersion(version) => self.version = version,
                    Note::Syscall(_) => _ = self.site.ok_or(ORPHAN)?,
                    _ => {}
                }
                Ok(note.into())
            }
            _ => Err("a step has an unknown tag"),
        }
    }

    #[inline]
    fn find(&mut self, ip: u64) -> Result<SiteId, Breach> {
        let recent = &mut self.recent[ip as usize % RECENT];
        match *recent {
            Some((at, version, site)) if (at, version) == (ip, self.version) => Ok(site),
            _ => {
                let placed = self.trace.code().find(self.space, ip, self.version);
                let site = placed.ok_or("the trace has no code for one of its steps")?.site;
                *recent = Some((ip, self.version, site));
                Ok(site)
            }
        }
    }

    #[cold]
    fn next_chunk(&mut self) -> Result<bool, TraceError> {
        let (offset, ChunkHeader { end, end_time, ends_segment, .. }) = self.chunk;
        if (self.position, self.time, self.ended) != (end, end_time, ends_segment) {
            return Err(damaged(offset, "its steps do not end as its header says"));
        }
        if self.columns.iter().any(|column| !column.rest().is_empty()) {
            return Err(damaged(offset, "it has data that no step uses"));
        }
        let Some((extent, expected)) = self.chunks.next() else { return Ok(false) };
        let frame = Frame::within(self.file, extent)?;
        let header = Column::load(&frame.payload, self.columns.each_mut());
        if header.map_err(|what| frame.breach(what))? != *expected {
            return Err(frame.breach("it differs from its index entry"));
        }
        self.chunk = (extent.start, *expected);
        self.previous = Previous::default();
        Ok(true)
    }
}
