//! One thread's stream: what it logs in its ring, and what the recorder adds while it is stopped.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use rewake_formats::trace::{
    AccessKind, ChunkEncoder, EndReason, Event, KeyFrame, MAX_RECORD_DISTANCE, Record, Stamp,
    StampKind, ThreadId,
};

use super::{Heap, Output, heap::AllocatorCalls};
use crate::{
    runtime::state::{self, Area, ENTRY_HEAD, Entry, MAX_ENTRY, RING_SIZE, Tag},
    sys::host,
};

const CHUNK_SIZE: usize = 1 << 20;
/// If the recorder is killed, the trace lacks at most about this much.
const CHUNK_AGE: Duration = Duration::from_millis(500);

/// A thread's ring, and the stream that it is drained into.
pub struct ThreadLog {
    pub area: Arc<Area>,
    stream: Mutex<Stream>,
}

impl ThreadLog {
    pub fn new(thread: ThreadId, area: Arc<Area>, heap: Arc<Mutex<Heap>>, output: Output) -> Self {
        let stream = Stream {
            allocator_calls: AllocatorCalls::new(heap),
            is_closed: false,
            area: area.clone(),
            encoder: ChunkEncoder::new(thread),
            output,
            segment: None,
            unfinished: None,
            retired: 0,
            counted: 0,
            flushed: Instant::now(),
            overwritten: false,
            buffer: Vec::new(),
        };
        Self { area, stream: Mutex::new(stream) }
    }

    /// The stream, with all that the thread has logged so far.
    pub fn drained(&self) -> MutexGuard<'_, Stream> {
        let mut stream = self.stream.lock();
        stream.drain();
        stream
    }
}

/// The segment that is being recorded.
#[derive(Clone, Copy)]
pub struct OpenSegment {
    pub round: u32,
    pub start: u64,
    /// Its size before compression, less the current chunk.
    pub size: u64,
    captured: u64,
}

pub struct Stream {
    area: Arc<Area>,
    encoder: ChunkEncoder,
    output: Output,
    allocator_calls: AllocatorCalls,
    /// None outside a window.
    pub segment: Option<OpenSegment>,
    /// Whether the thread is done with its ring, which may then pass to another.
    is_closed: bool,
    /// The last access that was logged of an instruction that may not have retired.
    unfinished: Option<u64>,
    /// The log shows that this many instructions have retired.
    retired: u64,
    /// The thread's count of captured instructions, as far as the chunks have it.
    counted: u64,
    flushed: Instant,
    /// Whether the program has written over its log, which ends the stream.
    pub overwritten: bool,
    buffer: Vec<u8>,
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?))
}

impl Stream {
    fn drain(&mut self) {
        if self.is_closed {
            return;
        }
        let head = self.area.get(state::HEAD);
        let mut tail = self.area.get(state::TAIL);
        let mut buffer = std::mem::take(&mut self.buffer);
        while tail < head && !self.overwritten {
            // Entries that start in this stretch end within the copy.
            let offset = tail as usize % RING_SIZE;
            let stretch = (head - tail).min((RING_SIZE - offset).min(1 << 16) as u64) as usize;
            buffer.resize(stretch + MAX_ENTRY, 0);
            self.area.read(state::RING.plus(offset), &mut buffer);
            let mut at = 0;
            while at < stretch && !self.overwritten {
                let size = self.entry(&buffer[at..]);
                self.overwritten = size.is_none();
                at += size.unwrap_or(0);
            }
            tail += at as u64;
            self.area.set(state::TAIL, tail);
            if self.encoder.size() >= CHUNK_SIZE {
                self.flush();
            }
        }
        if self.overwritten {
            self.area.set(state::TAIL, head);
            self.area.set(state::ATTENTION, 1);
        }
        self.buffer = buffer;
    }

    /// Encodes the entry at the start of `bytes`, and gives its size; none if it is no entry.
    fn entry(&mut self, bytes: &[u8]) -> Option<usize> {
        let position = word(bytes, 0)?;
        let access = word(bytes, 2)?;
        let Tag { entry, size, .. } = Tag::decode(word(bytes, 1)?)?;
        let data = bytes.get(ENTRY_HEAD..ENTRY_HEAD + size)?;
        let is_in_reach = || {
            position
                .checked_sub(self.encoder.position())
                .is_some_and(|distance| distance <= MAX_RECORD_DISTANCE)
        };
        match entry {
            Entry::AllocatorCall => self.allocator_calls.call(data)?,
            Entry::AllocatorReturn => self.allocator_calls.returned(data)?,
            _ if self.segment.is_none() => {}
            _ if !is_in_reach() => return None,
            Entry::Miss | Entry::SecondMiss => {
                let access = access + u64::from(entry == Entry::SecondMiss);
                self.encoder.push(position, &Record::Miss { access, bytes: data });
                self.unfinished = Some(access);
            }
            Entry::Capture => self.capture(position, data),
            Entry::Periodic => {
                let kind = StampKind::Periodic { ip: word(data, 3)?, hash: word(data, 4)? as u16 };
                self.logged_stamp(position, kind, data)?;
            }
            Entry::BeforeSyscall => self.logged_stamp(position, StampKind::SyscallEntry, data)?,
            Entry::AfterSyscall => self.logged_stamp(position, StampKind::SyscallExit, data)?,
            Entry::Atomic => self.logged_stamp(position, StampKind::Atomic, data)?,
            Entry::Flags | Entry::CodeVersion => {
                let value = u32::from_le_bytes(*data.first_chunk()?);
                let flags = Event::Flags(state::flags_from_slot(value.into()) as u32);
                self.event_at(
                    position,
                    &if entry == Entry::Flags { flags } else { Event::CodeVersion(value) },
                );
            }
            Entry::ListedLoad | Entry::ListedStore => {
                let address = word(data, 0)?;
                let values = &data[8..];
                let kind =
                    if entry == Entry::ListedLoad { AccessKind::Load } else { AccessKind::Store };
                let (old, new) = values.split_at(values.len() >> usize::from(kind.writes()));
                self.event_at(
                    position,
                    &Event::Listed { kind, address, old: old.into(), new: new.into() },
                );
                self.unfinished = Some(0);
            }
            Entry::KernelRead | Entry::KernelWrite => {
                let kind =
                    if entry == Entry::KernelRead { AccessKind::Load } else { AccessKind::Store };
                let address = word(data, 0)?;
                let size = word(data, 1)?;
                if address != 0 && size != 0 {
                    self.event_at(position, &Event::SyscallRange { kind, address, size });
                }
            }
        }
        Some(ENTRY_HEAD + size.next_multiple_of(8))
    }

    fn logged_stamp(&mut self, position: u64, kind: StampKind, data: &[u8]) -> Option<()> {
        let stamp = Stamp { kind, time: word(data, 0)?, cpu: word(data, 1)? as u32 };
        self.push_stamp(position, stamp, word(data, 2)?);
        Some(())
    }

    fn push_stamp(&mut self, position: u64, stamp: Stamp, captured: u64) {
        self.encoder.push(position, &Record::Stamp(stamp));
        self.unfinished = None;
        self.count_captured(position, captured);
    }

    fn count_captured(&mut self, position: u64, total: u64) {
        if let Some(segment) = &mut self.segment {
            // A thread that is killed in mid-block has counted instructions that the trace lacks.
            let new =
                total.saturating_sub(self.counted).min(position - segment.start - segment.captured);
            self.encoder.count_captured(new);
            segment.captured += new;
            self.counted = total;
        }
    }

    fn event_at(&mut self, position: u64, event: &Event) {
        self.encoder.push(position, &Record::Event(event));
        self.unfinished = None;
    }

    /// The position of the stopped or dead thread, if the stream takes more records.
    fn position(&mut self) -> Option<u64> {
        self.segment?;
        let position = self.area.position().max(self.retired).max(self.encoder.position());
        self.overwritten |= position - self.encoder.position() > MAX_RECORD_DISTANCE;
        (!self.overwritten).then_some(position)
    }

    /// Adds an event before the parked thread's next instruction.
    pub fn event(&mut self, event: &Event) {
        if let Some(position) = self.position() {
            self.event_at(position, event);
        }
        if self.encoder.size() >= CHUNK_SIZE {
            self.flush();
        }
    }

    pub fn stamp(&mut self, kind: StampKind) {
        let stamp = Stamp { kind, time: host::now(), cpu: self.area.get(state::CPU) as u32 };
        if let Some(position) = self.position() {
            self.push_stamp(position, stamp, self.area.get(state::CAPTURED));
        }
    }

    fn capture(&mut self, position: u64, results: &[u8]) {
        self.encoder.capture(results);
        self.retired = position + 1;
        self.unfinished = None;
    }

    /// Retires the parked thread's next instruction, which the recorder has run for it.
    pub fn retire_captured(&mut self, results: &[u8]) {
        if let Some(position) = self.position() {
            self.capture(position, results);
        }
        self.area.add(state::BUDGET, 1);
        self.area.add(state::CAPTURED, 1);
    }

    /// Says that the thread's next instruction stopped after `accesses`, if it got anywhere.
    pub fn interrupted(&mut self, accesses: u64) {
        if accesses > 0 || self.has_begun() {
            self.event(&Event::Interrupted { accesses });
        }
    }

    /// Whether the last record belongs to the thread's next instruction.
    fn has_begun(&mut self) -> bool {
        self.unfinished.is_some() && self.position() == Some(self.encoder.position())
    }

    pub fn start_segment(&mut self, key_frame: KeyFrame) {
        let round = key_frame.round;
        let start = self.area.position();
        if !self.overwritten {
            self.segment = Some(OpenSegment { round, start, size: 0, captured: 0 });
            self.counted = self.area.get(state::CAPTURED);
            self.event_at(start, &Event::KeyFrame(Box::new(key_frame)));
        }
    }

    pub fn end_segment(&mut self, reason: EndReason, digest: Option<u64>) {
        // A thread that is killed may have logged misses of an instruction that it never finished.
        if let Some(accesses) = self.unfinished.filter(|_| self.has_begun()) {
            self.event(&Event::Interrupted { accesses });
        }
        if let Some(position) = self.position() {
            self.count_captured(position, self.area.get(state::CAPTURED));
            self.event_at(position, &Event::End { reason, digest });
        }
        self.flush();
        self.segment = None;
    }

    /// Ends the stream of a thread that is gone.
    pub fn close(&mut self) {
        self.end_segment(EndReason::Exit, None);
        self.is_closed = true;
    }

    /// The open segment's size before compression.
    pub fn segment_size(&self) -> u64 {
        self.segment.map_or(0, |segment| segment.size) + self.encoder.size() as u64
    }

    pub fn flush_if_old(&mut self) {
        if self.flushed.elapsed() >= CHUNK_AGE {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Some(segment) = self.segment.as_mut().filter(|_| self.encoder.size() > 0) {
            segment.size += self.encoder.size() as u64;
            self.output.chunk(self.encoder.take());
        }
        self.flushed = Instant::now();
    }
}
