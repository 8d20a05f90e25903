//! Writes a drmemtrace file, in which the threads follow each other.

use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Accessed, Executed, Exporter, UNKNOWN_FLOW, counted};
use crate::{
    exchange::drmemtrace::{Entry, FILTERS, VERSION, file_type, kind, marker},
    trace::{ClockTie, Flow, ThreadId, ThreadStart, Trace},
};

/// DynamoRIO counts microseconds since 1601.
const MICROS_BEFORE_1970: u64 = 11_644_473_600_000_000;
/// No branch is followed by more entries than this, so an instruction that is waits no longer.
const MAX_HELD: usize = 256;
/// Linux has no id this large, so it is free for threads that lack one of their own.
const FIRST_FREE_ID: u64 = 1 << 30;

/// The exporter for DynamoRIO's tools.
pub struct Drmemtrace<'a, W> {
    out: W,
    has_encodings: bool,
    /// The bits of the file type that say what the trace lacks.
    filter: u64,
    unknown_flows: u64,
    clocks: (ClockTie, ClockTie),
    /// The process and thread id that each thread gets.
    ids: Vec<(u64, u64)>,
    thread: Option<u64>,
    /// The encodings that the thread has given.
    encodings: FxHashMap<u64, &'a [u8]>,
    /// The last instruction, which waits for where it went, and the entries after it.
    held: Option<Executed<'a>>,
    after: Vec<Entry>,
}

/// Ids that are not 0, with one process for each address space and none shared by two threads.
fn ids(trace: &Trace) -> Vec<(u64, u64)> {
    let mut pids = FxHashSet::default();
    let mut tids = FxHashSet::default();
    let mut spaces = FxHashMap::default();
    let unique = |taken: &mut FxHashSet<u32>, id: u32, index: usize| {
        let is_free = (1..FIRST_FREE_ID).contains(&id.into()) && taken.insert(id);
        if is_free { id.into() } else { FIRST_FREE_ID + index as u64 }
    };
    let starts = trace.threads().iter().map(|thread| &thread.start).enumerate();
    let ids = starts.map(|(index, start)| {
        let pid = spaces.entry(start.space).or_insert_with(|| unique(&mut pids, start.pid, index));
        (*pid, unique(&mut tids, start.tid, index))
    });
    ids.collect()
}

fn filter(trace: &Trace) -> u64 {
    let found = FILTERS.iter().find(|(_, kept)| Some(*kept) == trace.filtered());
    // The trace does not keep where a warm-up ends.
    found.map_or(0, |(bits, _)| bits & !file_type::FILTERED_WARM_UP)
}

impl<W: Write> Drmemtrace<'_, W> {
    /// An exporter for threads of `trace`.
    pub fn new(out: W, trace: &Trace) -> Self {
        Self {
            out,
            has_encodings: trace.code().sites().iter().all(|site| !site.bytes().is_empty()),
            filter: filter(trace),
            unknown_flows: 0,
            clocks: (trace.header().clock, trace.last_clock()),
            ids: ids(trace),
            thread: None,
            encodings: FxHashMap::default(),
            held: None,
            after: Vec::new(),
        }
    }

    fn write(&mut self, kind: u16, size: u16, value: u64) -> io::Result<()> {
        self.out.write_all(&Entry { kind, size, value }.bytes())
    }

    fn append(&mut self, kind: u16, size: u16, value: u64) -> io::Result<()> {
        self.after.push(Entry { kind, size, value });
        if self.after.len() > MAX_HELD { self.release(None) } else { Ok(()) }
    }

    /// Writes what is held, given the address of the next instruction.
    fn release(&mut self, next: Option<u64>) -> io::Result<()> {
        if let Some(held @ Executed { ip, retires, facts, .. }) = self.held.take() {
            if self.has_encodings && self.encodings.insert(ip, facts.bytes) != Some(facts.bytes) {
                for part in facts.bytes.chunks(8) {
                    let value = part.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
                    self.write(kind::ENCODING, part.len() as u16, value)?;
                }
            }
            self.unknown_flows += u64::from(retires && held.flow() == Flow::Unknown);
            let kind = match held.flow() {
                _ if !retires => kind::NO_FETCH,
                Flow::Next | Flow::Unknown | Flow::OtherBranch => kind::INSTRUCTION,
                Flow::Jump => kind::DIRECT_JUMP,
                Flow::IndirectJump => kind::INDIRECT_JUMP,
                Flow::Conditional if held.is_taken(next) => kind::TAKEN_JUMP,
                Flow::Conditional => kind::UNTAKEN_JUMP,
                Flow::Call => kind::DIRECT_CALL,
                Flow::IndirectCall => kind::INDIRECT_CALL,
                Flow::Return => kind::RETURN,
            };
            if matches!(kind, kind::INDIRECT_JUMP | kind::INDIRECT_CALL | kind::RETURN) {
                self.write(kind::MARKER, marker::BRANCH_TARGET, next.unwrap_or(0))?;
            }
            // Size 0 only names the instruction of the next accesses.
            self.write(kind, facts.length.max(retires.into()).into(), ip)?;
        }
        self.after.drain(..).try_for_each(|entry| self.out.write_all(&entry.bytes()))
    }
}

impl<'a, W: Write> Exporter<'a> for Drmemtrace<'a, W> {
    fn thread(&mut self, id: ThreadId, _: &ThreadStart) -> io::Result<()> {
        let (pid, tid) = self.ids[id.index()];
        if self.thread.replace(tid).is_none() {
            self.write(kind::HEADER, 0, VERSION)?;
        }
        self.encodings.clear();
        self.write(kind::THREAD, 4, tid)?;
        self.write(kind::PROCESS, 4, pid)?;
        let file_type =
            if self.has_encodings { file_type::X86_64 | file_type::ENCODINGS } else { 0 };
        self.write(kind::MARKER, marker::VERSION, VERSION)?;
        self.write(kind::MARKER, marker::FILE_TYPE, file_type | self.filter)?;
        self.write(kind::MARKER, marker::LINE_SIZE, 64)?;
        self.write(kind::MARKER, marker::PAGE_SIZE, 4096)
    }

    fn stamp(&mut self, time: u64) -> io::Result<()> {
        let (first, last) = self.clocks;
        let nanos = u128::from(last.unix_nanos.saturating_sub(first.unix_nanos));
        let elapsed = u128::from(time.saturating_sub(first.time)) * nanos;
        // An imported trace has no tie to wall time, and keeps its own.
        let time = match elapsed.checked_div(last.time.saturating_sub(first.time).into()) {
            Some(nanos) => {
                MICROS_BEFORE_1970 + first.unix_nanos.saturating_add(nanos as u64) / 1000
            }
            None => time.max(1),
        };
        self.append(kind::MARKER, marker::TIME, time)?;
        // All ones stands for an unknown CPU.
        self.append(kind::MARKER, marker::CPU, u64::MAX)
    }

    fn window(&mut self, number: u64) -> io::Result<()> {
        self.release(None)?;
        self.write(kind::MARKER, marker::WINDOW, number)
    }

    fn instruction(&mut self, next: Executed<'a>) -> io::Result<()> {
        self.release(Some(next.ip))?;
        self.held = Some(next);
        Ok(())
    }

    fn access(&mut self, Accessed { kind, address, size, .. }: Accessed) -> io::Result<()> {
        if kind.reads() {
            self.append(kind::READ, size, address)?;
        }
        if kind.writes() {
            self.append(kind::WRITE, size, address)?;
        }
        Ok(())
    }

    fn end_thread(&mut self) -> io::Result<()> {
        self.release(None)?;
        self.write(kind::THREAD_EXIT, 4, self.thread.unwrap_or_default())
    }

    fn finish(&mut self) -> io::Result<Vec<String>> {
        self.write(kind::FOOTER, 0, 0)?;
        Ok(counted([(self.unknown_flows, UNKNOWN_FLOW)]))
    }
}
