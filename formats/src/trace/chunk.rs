//! Chunks: pieces of a thread's stream, split into columns that each compress well.
//!
//! The encoder and the decoder mirror each other; keep them side by side.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Event, MAX_ACCESS, Record, Stamp, StampKind, ThreadId, error::Breach, frame::unpack, limits,
};

/// The most that one column of a chunk may unpack to.
const MAX_COLUMN: usize = 16 << 20;

// A miss's tag is its size code plus 8 times its access code.
const SIZE_FOLLOWS: u8 = 7;
const ACCESS_FOLLOWS: u8 = 2;
const LAST_MISS: u8 = 8 * ACCESS_FOLLOWS + SIZE_FOLLOWS;
const PERIODIC: u8 = 32;
const SYSCALL_ENTRY: u8 = 33;
const SYSCALL_EXIT: u8 = 34;
const ATOMIC: u8 = 35;
const EVENT: u8 = 36;

/// What a chunk says of itself without being unpacked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChunkHeader {
    /// Whose stream it continues.
    pub thread: ThreadId,
    /// If it starts a segment, its key frame's round.
    pub starts_round: Option<u32>,
    /// Whether its last record ends the segment.
    pub ends_segment: bool,
    /// The position that its first record counts from.
    pub start: u64,
    /// The position of its last record.
    pub end: u64,
    /// The time that its first stamp counts from.
    pub start_time: u64,
    /// The time of its last stamp.
    pub end_time: u64,
    /// How many captured instructions it adds to the thread's count.
    pub captured: u64,
}

impl ChunkHeader {
    pub(super) fn split(payload: &[u8]) -> Result<(Self, &[u8]), Breach> {
        postcard::take_from_bytes(payload).map_err(|_| "its chunk header cannot be parsed")
    }
}

/// A chunk, not yet compressed.
#[derive(Debug, Default)]
pub struct Chunk {
    pub(super) header: ChunkHeader,
    pub(super) interruptions: u64,
    pub(super) control: Vec<u8>,
    pub(super) stamps: Vec<u8>,
    /// In an address-only trace, the addresses of accesses.
    pub(super) misses: Vec<u8>,
    /// There, the addresses of instructions.
    pub(super) captures: Vec<u8>,
}

impl Chunk {
    pub(super) fn columns(&self) -> [&[u8]; 4] {
        [&self.control, &self.stamps, &self.misses, &self.captures]
    }

    /// How many instructions it spans.
    pub fn instructions(&self) -> u64 {
        self.header.end - self.header.start
    }

    /// Its size before compression.
    pub fn size(&self) -> usize {
        self.columns().iter().map(|column| column.len()).sum()
    }
}

/// What records are coded relative to. Each chunk starts afresh from its header.
#[derive(Clone, Default)]
struct Previous {
    position: u64,
    access: u64,
    time: u64,
    ip: u64,
}

impl Previous {
    fn at_start(header: &ChunkHeader) -> Self {
        Self { position: header.start, time: header.start_time, ..Self::default() }
    }

    fn advance(&mut self, position: u64) {
        if position != self.position {
            self.position = position;
            self.access = 0;
        }
    }
}

/// Turns one thread's records into chunks.
pub struct ChunkEncoder {
    chunk: Chunk,
    previous: Previous,
}

impl ChunkEncoder {
    /// An encoder for a thread's stream. Its first record must be a key frame.
    pub fn new(thread: ThreadId) -> Self {
        let header = ChunkHeader { thread, ..ChunkHeader::default() };
        Self { chunk: Chunk { header, ..Chunk::default() }, previous: Previous::default() }
    }

    /// Adds a record. Positions must not fall, and the chunk must be taken after a segment's end.
    pub fn push(&mut self, position: u64, record: &Record) {
        let Self { chunk, previous } = self;
        if let Record::Event(Event::KeyFrame(key_frame)) = record {
            chunk.header.starts_round = Some(key_frame.round);
            chunk.header.start = position;
            chunk.header.start_time = key_frame.time.max(previous.time);
            *previous = Previous::at_start(&chunk.header);
        }
        let distance = position - previous.position;
        previous.advance(position);
        let mut begin = |tag: u8| {
            chunk.control.push(tag);
            put(&mut chunk.control, distance);
        };
        match *record {
            Record::Miss { access, bytes } => {
                let size = match bytes.len() {
                    size @ ..=64 if size.is_power_of_two() => size.ilog2() as u8,
                    _ => SIZE_FOLLOWS,
                };
                let step = access.wrapping_sub(previous.access);
                begin(size + 8 * step.min(ACCESS_FOLLOWS.into()) as u8);
                if size == SIZE_FOLLOWS {
                    put(&mut chunk.control, bytes.len() as u64);
                }
                if step >= ACCESS_FOLLOWS.into() {
                    put(&mut chunk.control, step);
                }
                previous.access = access;
                chunk.misses.extend_from_slice(bytes);
            }
            Record::Stamp(Stamp { kind, time, cpu }) => {
                begin(match kind {
                    StampKind::Periodic { .. } => PERIODIC,
                    StampKind::SyscallEntry => SYSCALL_ENTRY,
                    StampKind::SyscallExit => SYSCALL_EXIT,
                    StampKind::Atomic => ATOMIC,
                });
                put(&mut chunk.control, cpu.into());
                put(&mut chunk.stamps, time.saturating_sub(previous.time));
                previous.time = previous.time.max(time);
                if let StampKind::Periodic { ip, hash } = kind {
                    put(&mut chunk.control, zigzag(previous.ip, ip));
                    chunk.stamps.extend_from_slice(&hash.to_le_bytes());
                    previous.ip = ip;
                }
            }
            Record::Event(event) => {
                begin(EVENT);
                postcard::to_io(event, &mut chunk.control).expect("events always serialise");
                previous.access = 0;
                chunk.interruptions += u64::from(matches!(event, Event::Interrupted { .. }));
                chunk.header.ends_segment = matches!(event, Event::End { .. });
            }
        }
    }

    /// Adds the results of a captured instruction.
    pub fn capture(&mut self, bytes: &[u8]) {
        self.chunk.captures.extend_from_slice(bytes);
    }

    /// Counts captured instructions, also those without results.
    pub fn count_captured(&mut self, instructions: u64) {
        self.chunk.header.captured += instructions;
    }

    /// The position of the last record.
    pub fn position(&self) -> u64 {
        self.previous.position
    }

    /// The size of the chunk so far. Take it well before 16 MiB.
    pub fn size(&self) -> usize {
        self.chunk.size()
    }

    /// Ends the chunk and starts the next.
    pub fn take(&mut self) -> Chunk {
        let start = self.previous.position;
        let start_time = self.previous.time;
        self.chunk.header.end = start;
        self.chunk.header.end_time = start_time;
        let thread = self.chunk.header.thread;
        let header = ChunkHeader { thread, start, start_time, ..ChunkHeader::default() };
        self.previous = Previous::at_start(&header);
        std::mem::replace(&mut self.chunk, Chunk { header, ..Chunk::default() })
    }
}

/// The step from one address to another, as a number that is small if the step is.
pub(super) fn zigzag(from: u64, to: u64) -> u64 {
    let step = to.wrapping_sub(from) as i64;
    ((step << 1) ^ (step >> 63)) as u64
}

/// The address that a [`zigzag`] step leads to.
pub(super) fn after_zigzag(from: u64, step: u64) -> u64 {
    from.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg())
}

pub(super) fn put(column: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        column.push(value as u8 | 0x80);
        value >>= 7;
    }
    column.push(value as u8);
}

/// A column that is being read.
#[derive(Clone, Default)]
pub(super) struct Column {
    bytes: Vec<u8>,
    at: usize,
}

const SHORT: Breach = "a column ends too soon";

impl Column {
    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    #[inline]
    pub fn take(&mut self, size: usize) -> Result<&[u8], Breach> {
        let bytes = self.bytes.get(self.at..self.at.saturating_add(size)).ok_or(SHORT)?;
        self.at += size;
        Ok(bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Breach> {
        Ok(self.take(1)?[0])
    }

    #[inline]
    pub fn number(&mut self) -> Result<u64, Breach> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("a number is too long")
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T, Breach> {
        let (value, rest) =
            postcard::take_from_bytes(self.rest()).map_err(|_| "an event cannot be parsed")?;
        self.at = self.bytes.len() - rest.len();
        Ok(value)
    }

    /// Appends the four columns of a chunk's payload, and returns its header.
    pub fn load(payload: &[u8], columns: [&mut Self; 4]) -> Result<ChunkHeader, Breach> {
        let (header, mut rest) = ChunkHeader::split(payload)?;
        let mut budget = limits::column_budget(payload);
        for column in columns {
            let packed: &[u8];
            (packed, rest) = postcard::take_from_bytes(rest).map_err(|_| SHORT)?;
            // Moving a long rest for each of many small chunks would take quadratic time.
            if column.at >= column.rest().len() {
                column.bytes.drain(..std::mem::take(&mut column.at));
            }
            let kept = column.bytes.len();
            unpack(packed, MAX_COLUMN.min(budget), &mut column.bytes)?;
            budget -= column.bytes.len() - kept;
        }
        Ok(header)
    }
}

/// A decoded record, with a miss's bytes left in their column.
#[derive(Clone)]
enum Decoded {
    Miss { access: u64, size: usize },
    Stamp(Stamp),
    Event(Event),
}

/// Turns chunks back into records, one at a time.
#[derive(Clone, Default)]
pub(super) struct ChunkDecoder {
    control: Column,
    stamps: Column,
    misses: Column,
    pub captures: Column,
    previous: Previous,
    current: Option<Decoded>,
    interruptions_left: u64,
}

impl ChunkDecoder {
    /// Moves on to a chunk. Captures that the last one left over stay in front of the new ones.
    pub fn load(&mut self, payload: &[u8]) -> Result<ChunkHeader, Breach> {
        if !self.stamps.rest().is_empty() || !self.misses.rest().is_empty() {
            return Err("the chunk before it has data that no record uses");
        }
        if self.captures.rest().len() > 8 * MAX_COLUMN {
            return Err("too many captured results lie between two records");
        }
        let columns = [&mut self.control, &mut self.stamps, &mut self.misses, &mut self.captures];
        let header = Column::load(payload, columns)?;
        self.interruptions_left = limits::interruption_budget(payload);
        self.previous = Previous::at_start(&header);
        Ok(header)
    }

    pub fn position(&self) -> u64 {
        self.previous.position
    }

    #[inline]
    pub fn current(&self) -> Option<Record<'_>> {
        Some(match self.current.as_ref()? {
            &Decoded::Miss { access, size } => {
                let end = self.misses.at;
                Record::Miss { access, bytes: &self.misses.bytes[end - size..end] }
            }
            Decoded::Stamp(stamp) => Record::Stamp(*stamp),
            Decoded::Event(event) => Record::Event(event),
        })
    }

    /// Decodes the next record, and says whether the chunk had one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, Breach> {
        self.current = None;
        let Ok(tag) = self.control.byte() else { return Ok(false) };
        let distance = self.control.number()?;
        if distance > super::MAX_RECORD_DISTANCE {
            return Err("two records are too far apart");
        }
        self.previous.advance(self.previous.position.saturating_add(distance));
        self.current = Some(match tag {
            ..=LAST_MISS => self.miss(tag)?,
            PERIODIC..=ATOMIC => Decoded::Stamp(self.stamp(tag)?),
            EVENT => Decoded::Event(self.event()?),
            _ => return Err("a record has an unknown tag"),
        });
        Ok(true)
    }

    #[inline]
    fn miss(&mut self, tag: u8) -> Result<Decoded, Breach> {
        let size = match tag % 8 {
            SIZE_FOLLOWS => self.control.number()?,
            code => 1 << code,
        };
        if size > MAX_ACCESS as u64 {
            return Err("a miss is larger than any access");
        }
        let step = match tag / 8 {
            ACCESS_FOLLOWS => self.control.number()?,
            code => code.into(),
        };
        self.previous.access = self.previous.access.wrapping_add(step);
        self.misses.take(size as usize)?;
        Ok(Decoded::Miss { access: self.previous.access, size: size as usize })
    }

    fn stamp(&mut self, tag: u8) -> Result<Stamp, Breach> {
        let cpu = self.control.number()? as u32;
        self.previous.time = self.previous.time.saturating_add(self.stamps.number()?);
        let kind = match tag {
            PERIODIC => {
                let ip = after_zigzag(self.previous.ip, self.control.number()?);
                self.previous.ip = ip;
                let hash = u16::from_le_bytes([self.stamps.byte()?, self.stamps.byte()?]);
                StampKind::Periodic { ip, hash }
            }
            SYSCALL_ENTRY => StampKind::SyscallEntry,
            SYSCALL_EXIT => StampKind::SyscallExit,
            _ => StampKind::Atomic,
        };
        Ok(Stamp { kind, time: self.previous.time, cpu })
    }

    fn event(&mut self) -> Result<Event, Breach> {
        let event = self.control.value()?;
        self.previous.access = 0;
        match &event {
            Event::KeyFrame(key_frame) if !(12..=32).contains(&key_frame.mirror_bits) => {
                Err("a key frame has an impossible mirror size")
            }
            Event::Listed { kind, old, new, .. }
                if !(1..=MAX_ACCESS).contains(&old.len())
                    || new.len() != if kind.writes() { old.len() } else { 0 } =>
            {
                Err("a listed access has an impossible size")
            }
            Event::Preload { bytes, .. } if bytes.len() > MAX_ACCESS => {
                Err("a preload is larger than any access")
            }
            Event::Interrupted { .. } => {
                let left = self.interruptions_left.checked_sub(1);
                self.interruptions_left =
                    left.ok_or("it has more interruptions than its size allows")?;
                Ok(event)
            }
            Event::Heap(heap)
                if heap.live.iter().any(|block| block.origin as usize >= heap.origins.len()) =>
            {
                Err("a heap block has an unknown origin")
            }
            _ => Ok(event),
        }
    }
}
