//! Reads the entries of one drmemtrace file.

use std::collections::BTreeMap;

use crate::{
    exchange::{
        drmemtrace::{Entry, FILTERS, VERSION, file_type, kind, marker},
        import::{
            Result,
            builder::{Builder, MAX_THREADS},
            input::{Input, Records},
            refuse,
        },
    },
    trace::{AccessKind, Flow, MAX_INSTRUCTION, Traits},
};

/// The most entries in a row that are neither an instruction nor an access, nor mark an idle core.
const MAX_IDLE: u32 = 1 << 24;
/// The thread of a core that runs none.
const NO_THREAD: u64 = u64::MAX;
/// DynamoRIO's scheduler makes up a core's times, at so many instructions or idle markers a microsecond.
const TICKS_PER_MICROSECOND: u64 = 1000;

pub fn starts(head: &[u8]) -> bool {
    let first = head.first_chunk().map(Entry::parse);
    first.is_some_and(|first| (first.kind, first.size) == (kind::HEADER, 0))
}

#[derive(Default)]
struct Thread {
    process: u64,
    time: u64,
    window: u64,
    /// Whether its window's warm-up, if it has one, is over.
    is_past_filter: bool,
    /// How many instructions it ran under a filter, and how many of those are listed.
    counted: u64,
    listed: u64,
}

/// What lasts from file to file.
#[derive(Default)]
pub struct Threads {
    by_id: BTreeMap<u64, Thread>,
    /// How often a thread's time on a core was before its last.
    pub overlaps: u64,
}

impl Threads {
    fn get(&mut self, id: u64) -> Result<&mut Thread> {
        if self.by_id.len() > MAX_THREADS + 2 {
            return refuse(format!("it has over {MAX_THREADS} threads; import some of them"));
        }
        Ok(self.by_id.entry(id).or_default())
    }

    pub fn finish(self, builder: &mut Builder) -> Result<()> {
        for (id, thread) in self.by_id {
            if thread.counted > thread.listed {
                builder.switch(thread.process, id);
                builder.unlisted(thread.counted - thread.listed)?;
            }
        }
        Ok(())
    }
}

pub struct Stream<'a> {
    records: Records<'a>,
    file_type: u64,
    thread: u64,
    /// The address and length of the last instruction.
    last: (u64, u64),
    /// That of the next one, so far.
    encoding: Vec<u8>,
    /// The last time stamp. It waits for a marker that would make it the first of a new window.
    stamp: Option<u64>,
    /// Each chunk of an archive starts with the last one's time stamp again.
    skips_stamp: bool,
    /// The thread's instructions that are not yet added to its count.
    listed: u64,
    /// In ticks.
    clock: u64,
    is_between_turns: bool,
    /// The first entry of the next turn.
    ahead: Option<Entry>,
    idle: u32,
    has_ended: bool,
}

/// What the type of an instruction's entry says of it.
fn traits(kind: u16) -> Traits {
    let flow = match kind {
        kind::DIRECT_JUMP => Flow::Jump,
        kind::INDIRECT_JUMP => Flow::IndirectJump,
        kind::CONDITIONAL_JUMP | kind::TAKEN_JUMP | kind::UNTAKEN_JUMP => Flow::Conditional,
        kind::DIRECT_CALL => Flow::Call,
        kind::INDIRECT_CALL => Flow::IndirectCall,
        kind::RETURN => Flow::Return,
        _ => Flow::Next,
    };
    let has_direction = matches!(kind, kind::TAKEN_JUMP | kind::UNTAKEN_JUMP);
    Traits { flow, taken: has_direction.then_some(kind == kind::TAKEN_JUMP), champsim: None }
}

#[inline]
fn is_instruction(kind: u16) -> bool {
    matches!(
        kind,
        kind::INSTRUCTION..=kind::RETURN
            | kind::NO_FETCH..=kind::SYSENTER
            | kind::TAKEN_JUMP
            | kind::UNTAKEN_JUMP
    )
}

/// Whether an entry's place among its thread's matters.
fn is_in_turn(entry: Entry) -> bool {
    match entry.kind {
        kind::MARKER => [marker::TIME, marker::WINDOW, marker::FILTER_END].contains(&entry.size),
        kind => is_instruction(kind) || [kind::READ, kind::WRITE, kind::BUNDLE].contains(&kind),
    }
}

impl<'a> Stream<'a> {
    pub fn new(input: Input<'a>) -> Result<Self> {
        if !starts(input.head()) {
            return refuse(
                "it lacks drmemtrace's header; name a trace that DynamoRIO has converted",
            );
        }
        let mut entries = input.head().as_chunks().0.iter().map(Entry::parse);
        let found =
            entries.find(|entry| (entry.kind, entry.size) == (kind::MARKER, marker::FILE_TYPE));
        let file_type = found.map_or(0, |entry| entry.value);
        let is_core = file_type & file_type::CORE_SHARDED != 0;
        Ok(Self {
            records: input.records(Entry::SIZE),
            file_type,
            thread: if is_core { NO_THREAD } else { 0 },
            last: (0, 0),
            encoding: Vec::new(),
            stamp: None,
            skips_stamp: false,
            listed: 0,
            clock: 0,
            is_between_turns: is_core,
            ahead: None,
            idle: 0,
            has_ended: false,
        })
    }

    pub fn is_core(&self) -> bool {
        self.file_type & file_type::CORE_SHARDED != 0
    }

    /// Reads to the end of the file. A core's stops before a thread's next turn, and gives its time.
    pub fn run(&mut self, threads: &mut Threads, builder: &mut Builder) -> Result<Option<u64>> {
        if self.ahead.is_some() {
            builder.switch(threads.get(self.thread)?.process, self.thread);
        }
        while let Some(entry) = self.next_entry()? {
            if self.is_between_turns && is_in_turn(entry) {
                if (entry.kind, entry.size) == (kind::MARKER, marker::TIME) {
                    self.set_clock(entry.value);
                }
                self.is_between_turns = false;
                self.ahead = Some(entry);
                return Ok(Some(self.clock));
            }
            self.take(entry, threads, builder).map_err(|error| self.records.locate(error))?;
        }
        if !self.has_ended {
            return refuse("it is cut before its footer; copy or make it again");
        }
        self.end_turn(threads, builder).map(|()| None)
    }

    #[inline]
    fn next_entry(&mut self) -> Result<Option<Entry>> {
        match self.ahead.take() {
            None => Ok(self.records.read()?.and_then(<[u8]>::first_chunk).map(Entry::parse)),
            ahead => Ok(ahead),
        }
    }

    fn set_clock(&mut self, microseconds: u64) {
        self.clock = self.clock.max(microseconds.saturating_mul(TICKS_PER_MICROSECOND));
    }

    #[inline]
    fn release_stamp(&mut self, builder: &mut Builder) -> Result<()> {
        self.stamp.take().map_or(Ok(()), |time| builder.stamp(time))
    }

    /// Brings the thread's count of listed instructions up to date.
    fn settle<'t>(&mut self, threads: &'t mut Threads) -> Result<&'t mut Thread> {
        let thread = threads.get(self.thread)?;
        let listed = std::mem::take(&mut self.listed);
        thread.listed += if thread.is_past_filter { 0 } else { listed };
        Ok(thread)
    }

    fn end_turn(&mut self, threads: &mut Threads, builder: &mut Builder) -> Result<()> {
        self.is_between_turns = self.is_core();
        self.settle(threads)?;
        self.release_stamp(builder)
    }

    #[inline]
    fn take(&mut self, entry: Entry, threads: &mut Threads, builder: &mut Builder) -> Result<()> {
        let Entry { kind, size, value } = entry;
        self.has_ended = kind == kind::FOOTER;
        self.idle += 1;
        match kind {
            kind::READ | kind::WRITE => {
                self.idle = 0;
                self.release_stamp(builder)?;
                let kind = if kind == kind::READ { AccessKind::Load } else { AccessKind::Store };
                builder.access(kind, value, size.max(1).into())
            }
            _ if is_instruction(kind) => self.instruction(entry, builder),
            _ if self.idle > MAX_IDLE => {
                refuse(format!("over {MAX_IDLE} entries in a row are no reference; check the file"))
            }
            kind::MARKER => self.take_marker(entry, threads, builder),
            _ => self.take_rare(entry, threads, builder),
        }
    }

    #[inline]
    fn instruction(&mut self, entry: Entry, builder: &mut Builder) -> Result<()> {
        let Entry { kind, size, value: ip } = entry;
        self.release_stamp(builder)?;
        // A filtered trace gives only the address of an access's instruction, with size 0.
        let repeats = kind == kind::MAYBE_FETCH && ip == self.last.0;
        if size == 0 || kind == kind::NO_FETCH || repeats {
            builder.repeat()?;
            builder.at(ip)?;
        } else {
            builder.described_instruction(ip, size.into(), &self.encoding, traits(kind))?;
            self.listed += 1;
            self.clock = self.clock.saturating_add(1);
        }
        self.last = (ip, size.into());
        self.idle = 0;
        self.encoding.clear();
        Ok(())
    }

    fn take_marker(
        &mut self,
        entry: Entry,
        threads: &mut Threads,
        builder: &mut Builder,
    ) -> Result<()> {
        let value = entry.value;
        match entry.size {
            marker::FILE_TYPE => self.take_file_type(value, builder)?,
            marker::CHUNK_END => self.skips_stamp = true,
            marker::CORE_IDLE | marker::CORE_WAIT => {
                self.idle = 0;
                self.clock = self.clock.saturating_add(1);
                if !self.is_between_turns {
                    self.end_turn(threads, builder)?;
                }
            }
            marker::TIME if std::mem::take(&mut self.skips_stamp) => {}
            _ if self.thread == NO_THREAD => {}
            marker::TIME => {
                self.release_stamp(builder)?;
                self.stamp = Some(value);
                self.set_clock(value);
                let last = std::mem::replace(&mut threads.get(self.thread)?.time, value);
                threads.overlaps += u64::from(self.is_core() && value < last);
            }
            marker::WINDOW => {
                let thread = self.settle(threads)?;
                if std::mem::replace(&mut thread.window, value) != value {
                    thread.is_past_filter = false;
                }
                builder.enter_window(value.try_into().unwrap_or(u32::MAX))?;
            }
            marker::FILTER_END => self.settle(threads)?.is_past_filter = true,
            // It counts on through all windows, but only while instructions are filtered.
            marker::INSTRUCTION_COUNT => {
                let thread = threads.get(self.thread)?;
                thread.counted = thread.counted.max(value);
            }
            _ => {}
        }
        Ok(())
    }

    fn take_file_type(&mut self, bits: u64, builder: &mut Builder) -> Result<()> {
        if bits & file_type::KERNEL_TEMPLATES != 0 {
            return refuse("it holds templates of the kernel's code; name the trace of a run");
        }
        self.file_type = bits | self.file_type & file_type::CORE_SHARDED;
        if let Some((_, kept)) = FILTERS.iter().find(|(needed, _)| bits & needed == *needed) {
            builder.filter(kept);
        }
        if bits & file_type::KERNEL != 0 {
            builder.remark("the kernel's instructions count as those of their threads", 0);
        }
        Ok(())
    }

    fn take_rare(
        &mut self,
        entry: Entry,
        threads: &mut Threads,
        builder: &mut Builder,
    ) -> Result<()> {
        let Entry { size, value, .. } = entry;
        let bytes = value.to_le_bytes();
        match entry.kind {
            kind::BUNDLE | kind::ENCODING if usize::from(size) > bytes.len() => {
                return refuse("an entry claims more bytes than it has; copy the file again");
            }
            kind::BUNDLE => {
                for &length in &bytes[..size.into()] {
                    let value = self.last.0.wrapping_add(self.last.1);
                    let next = Entry { kind: kind::INSTRUCTION, size: length.into(), value };
                    self.instruction(next, builder)?;
                }
            }
            kind::ENCODING if self.file_type & file_type::OTHER_MACHINES != 0 => {}
            kind::ENCODING => {
                self.encoding.extend(&bytes[..size.into()]);
                if self.encoding.len() > MAX_INSTRUCTION {
                    return refuse("an instruction's encoding is too long; copy the file again");
                }
            }
            kind::THREAD | kind::THREAD_EXIT => {
                self.end_turn(threads, builder)?;
                self.thread = value;
                builder.switch(threads.get(value)?.process, value);
            }
            kind::PROCESS => {
                threads.get(self.thread)?.process = value;
                builder.switch(value, self.thread);
            }
            kind::HEADER if value > u32::MAX.into() => {
                return refuse("its entries have 32-bit addresses; only 64-bit traces can be read");
            }
            kind::HEADER if value > VERSION => {
                return refuse(format!("its version, {value}, is above {VERSION}; upgrade rewake"));
            }
            kind::FIRST_PREFETCH..=kind::LAST_PREFETCH
            | kind::FIRST_LATER_PREFETCH..=kind::LAST_LATER_PREFETCH
            | kind::HARDWARE_PREFETCH => builder.remark("prefetches were left out", 1),
            kind::INSTRUCTION_FLUSH | kind::DATA_FLUSH => {
                builder.remark("flushes were left out", 1)
            }
            kind::INSTRUCTION_FLUSH_END | kind::DATA_FLUSH_END | kind::HEADER | kind::FOOTER => {}
            unknown => {
                return refuse(format!(
                    "an entry has the unknown type {unknown}; copy the file again"
                ));
            }
        }
        Ok(())
    }
}
