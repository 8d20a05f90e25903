//! Makes an address-only trace of what a parser finds: threads, time, instructions and accesses.

use std::{collections::hash_map::Entry, io::Write};

use rustc_hash::FxHashMap;

use super::{Format, Imported, Result, gaps::Gaps, refuse};
use crate::trace::{
    AccessKind, AddressStep, AddressWriter, CodeRun, Derivation, EndReason, Header, Inheritance,
    MAX_ACCESS, MAX_INSTRUCTION, Metadata, Note, ProcessId, SpaceId, SpaceStart, ThreadId,
    ThreadStart, TraceWriter, Traits,
};

pub const MAX_THREADS: usize = 1 << 16;
const MAX_SITES: usize = 1 << 23;
const MAX_SIZE: u64 = 1 << 16;
/// Without times in the input, the clock ticks after this many instructions and accesses.
const TICK: u32 = 1 << 13;

/// What is known of the instruction at an address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Shape {
    length: u8,
    bytes: Option<[u8; MAX_INSTRUCTION]>,
    traits: Traits,
}

impl Shape {
    /// An encoding tells all traits but the direction of a branch.
    fn with_bytes(self, bytes: [u8; MAX_INSTRUCTION]) -> Self {
        let traits = Traits { taken: self.traits.taken, ..Traits::default() };
        Self { bytes: Some(bytes), traits, ..self }
    }

    /// DynamoRIO gives an encoding once, and an access alone gives not even a length.
    #[inline]
    fn completed_by(self, known: Self) -> Self {
        let may_be_same = self.bytes.is_none() && [0, known.length].contains(&self.length);
        match known.bytes {
            _ if may_be_same && self.traits == Traits::default() => known,
            Some(bytes) if may_be_same => Self { length: known.length, ..self }.with_bytes(bytes),
            _ => self,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    space: SpaceId,
    ip: u64,
}

/// The instruction that ran last at an address. The n-th different one there has code version n.
#[derive(Clone, Copy)]
struct Latest {
    shape: Shape,
    version: u32,
    highest_version: u32,
}

#[derive(Default)]
struct Thread {
    id: ThreadId,
    space: SpaceId,
    /// Its last stamp, if it has had one.
    time: Option<u64>,
    position: u64,
    window: u32,
    /// Whether it has done anything in that window, and whether in any.
    is_open: bool,
    has_run: bool,
    version: u32,
    /// The instruction that accesses are charged to, if any, and whether the input named it.
    ip: Option<u64>,
    knows_ip: bool,
    /// A load that a store may yet turn into a read-modify-write.
    load: Option<(u64, u16)>,
}

pub struct Builder<'w> {
    writer: AddressWriter<&'w mut dyn Write>,
    imported: Imported,
    /// The input's process and thread that the next steps are of, and that thread's index, once known.
    label: (u64, u64),
    current: Option<usize>,
    indices: FxHashMap<(u64, u64), usize>,
    threads: Vec<Thread>,
    spaces: FxHashMap<u64, SpaceId>,
    code: FxHashMap<Place, Latest>,
    /// The code versions of the instructions that share their address with another.
    versions: FxHashMap<(Place, Shape), u32>,
    sites: usize,
    gaps: Gaps,
    /// Until the input gives a time, a clock of our own keeps its order.
    is_timed: bool,
    clock: u64,
    since_tick: u32,
}

impl<'w> Builder<'w> {
    pub fn new(format: Format, out: &'w mut dyn Write) -> Result<Self> {
        let writer = concat!("rewake ", env!("CARGO_PKG_VERSION")).into();
        let mut writer = TraceWriter::new(out, &Header { writer, ..Header::default() })?;
        writer.metadata(&Metadata::Derivation(Derivation {
            addresses_only: true,
            imported_from: Some(format.name().into()),
            ..Derivation::default()
        }))?;
        Ok(Self {
            writer: AddressWriter::new(writer),
            imported: Imported { format: format.name(), ..Imported::default() },
            label: (0, 0),
            current: None,
            indices: FxHashMap::default(),
            threads: Vec::new(),
            spaces: FxHashMap::default(),
            code: FxHashMap::default(),
            versions: FxHashMap::default(),
            sites: 0,
            gaps: Gaps::default(),
            is_timed: false,
            clock: 1,
            since_tick: 0,
        })
    }

    /// Tells the user of something that was left out or assumed.
    pub fn remark(&mut self, what: &str, count: u64) {
        match self.imported.remarks.get_mut(what) {
            Some(sum) => *sum += count,
            None => drop(self.imported.remarks.insert(what.into(), count)),
        }
    }

    /// Says that the input holds only some of the run's references, and which. The first call counts.
    pub fn filter(&mut self, kept: &'static str) {
        self.imported.filtered.get_or_insert(kept);
    }

    /// The thread ran so many instructions that the input does not list.
    pub fn unlisted(&mut self, instructions: u64) -> Result<()> {
        let index = self.index()?;
        self.gaps.add_unlisted(ProcessId(self.threads[index].space.0), instructions);
        Ok(())
    }

    /// The thread's next steps are in the window with this number, unless it has been in a later one.
    pub fn enter_window(&mut self, window: u32) -> Result<()> {
        let index = self.index()?;
        if self.threads[index].window < window {
            self.close(index, EndReason::Gap)?;
            self.threads[index].window = window;
        }
        Ok(())
    }

    /// Goes on with another thread.
    #[inline]
    pub fn switch(&mut self, process: u64, thread: u64) {
        if self.label != (process, thread) {
            self.label = (process, thread);
            self.current = None;
            self.since_tick = u32::MAX;
        }
    }

    /// The thread's clock reads `time` here. What lies between two readings is spread evenly.
    pub fn stamp(&mut self, time: u64) -> Result<()> {
        self.is_timed = true;
        let index = self.index()?;
        self.stamp_thread(index, time)
    }

    /// The thread's next steps happen at exactly this time.
    #[inline]
    pub fn happen_at(&mut self, time: u64) -> Result<()> {
        self.is_timed = true;
        let index = self.index()?;
        self.jump(index, time)
    }

    /// An instruction runs. `length` is 0 where the input does not give it.
    #[inline]
    pub fn instruction(&mut self, ip: u64, length: u64) -> Result<()> {
        self.described_instruction(ip, length, &[], Traits::default())
    }

    /// The same, with its traits and perhaps its encoding.
    #[inline]
    pub fn described_instruction(
        &mut self,
        ip: u64,
        length: u64,
        bytes: &[u8],
        traits: Traits,
    ) -> Result<()> {
        if length > MAX_SIZE {
            return refuse(format!(
                "an instruction of {length} bytes is impossible; check the size"
            ));
        }
        // Valgrind lists a client request as one instruction that is longer than any real one.
        let length = length.min(MAX_INSTRUCTION as u64) as u8;
        let mut shape = Shape { length, bytes: None, traits };
        if !bytes.is_empty() && bytes.len() == usize::from(shape.length) {
            let mut padded = [0; MAX_INSTRUCTION];
            padded[..bytes.len()].copy_from_slice(bytes);
            shape = shape.with_bytes(padded);
        }
        let index = self.running()?;
        self.imported.instructions += 1;
        self.threads[index].position += 1;
        self.go_to(index, ip, shape, AddressStep::Instruction)
    }

    /// The next accesses are by the instruction at `ip`, but it is not counted.
    #[inline]
    pub fn at(&mut self, ip: u64) -> Result<()> {
        let index = self.running()?;
        if self.threads[index].ip == Some(ip) {
            return Ok(());
        }
        self.go_to(index, ip, Shape::default(), AddressStep::At)
    }

    /// The last instruction runs again, so its next store does not complete its last load.
    pub fn repeat(&mut self) -> Result<()> {
        let index = self.running()?;
        self.release(index)
    }

    /// An access. A store completes a load of the same bytes if one instruction makes both in a row.
    #[inline]
    pub fn access(&mut self, kind: AccessKind, mut address: u64, mut size: u64) -> Result<()> {
        if !(1..=MAX_SIZE).contains(&size) {
            return refuse(format!("an access has size {size}; it must be from 1 to {MAX_SIZE}"));
        }
        let index = self.running()?;
        if self.threads[index].ip.is_none() {
            self.go_to(index, 0, Shape::default(), AddressStep::At)?;
            self.threads[index].knows_ip = false;
        }
        if size > MAX_ACCESS as u64 {
            self.remark("accesses of over 1,024 bytes were split", 1);
        }
        while size > 0 {
            let part = size.min(MAX_ACCESS as u64);
            self.small_access(index, kind, address, part as u16)?;
            address = address.wrapping_add(part);
            size -= part;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Imported> {
        for index in 0..self.threads.len() {
            if !self.threads[index].has_run {
                self.open(index);
            }
        }
        for index in 0..self.threads.len() {
            let Thread { space, window, .. } = self.threads[index];
            let is_last = self.gaps.is_last_window(ProcessId(space.0), window);
            self.close(index, if is_last { EndReason::Exit } else { EndReason::Gap })?;
        }
        if self.sites == 0 {
            return refuse("it has no instructions or accesses; check the command that made it");
        }
        for gap in self.gaps.all() {
            self.writer.metadata(&Metadata::Gap(gap))?;
        }
        if let Some(kept) = self.imported.filtered {
            self.writer.metadata(&Metadata::Filter(kept.into()))?;
        }
        self.writer.finish()?;
        Ok(Imported { threads: self.threads.len() as u64, ..self.imported })
    }

    #[inline]
    fn small_access(
        &mut self,
        index: usize,
        kind: AccessKind,
        address: u64,
        size: u16,
    ) -> Result<()> {
        self.imported.loads += u64::from(kind.reads());
        self.imported.stores += u64::from(kind.writes());
        let thread = &mut self.threads[index];
        if kind == AccessKind::Store && thread.load == Some((address, size)) {
            thread.load = None;
            self.push(index, &AddressStep::Access { kind: AccessKind::Modify, address, size })
        } else if kind == AccessKind::Load && thread.knows_ip {
            self.release(index)?;
            self.threads[index].load = Some((address, size));
            Ok(())
        } else {
            self.push(index, &AddressStep::Access { kind, address, size })
        }
    }

    /// Writes the load that was held back.
    #[inline]
    fn release(&mut self, index: usize) -> Result<()> {
        let thread = &mut self.threads[index];
        if let Some((address, size)) = thread.load.take() {
            self.writer
                .push(thread.id, &AddressStep::Access { kind: AccessKind::Load, address, size })?;
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, index: usize, step: &AddressStep) -> Result<()> {
        self.release(index)?;
        Ok(self.writer.push(self.threads[index].id, step)?)
    }

    #[inline]
    fn go_to(
        &mut self,
        index: usize,
        ip: u64,
        shape: Shape,
        step: fn(u64) -> AddressStep,
    ) -> Result<()> {
        let place = Place { space: self.threads[index].space, ip };
        let latest = self.code.get(&place);
        let shape = latest.map_or(shape, |latest| shape.completed_by(latest.shape));
        let version = match latest {
            Some(latest) if latest.shape == shape => latest.version,
            _ => self.replace_code(place, shape)?,
        };
        if std::mem::replace(&mut self.threads[index].version, version) != version {
            self.push(index, &Note::CodeVersion(version).into())?;
        }
        self.push(index, &step(ip))?;
        let thread = &mut self.threads[index];
        thread.ip = Some(ip);
        thread.knows_ip = true;
        Ok(())
    }

    /// Makes an instruction the latest at its address, and gives its code version.
    fn replace_code(&mut self, place: Place, shape: Shape) -> Result<u32> {
        let mut latest = Latest { shape, version: 0, highest_version: 0 };
        let mut is_new = true;
        if let Some(last) = self.code.get(&place) {
            self.versions.insert((place, last.shape), last.version);
            let known = self.versions.get(&(place, shape)).copied();
            is_new = known.is_none();
            latest.version = known.unwrap_or(last.highest_version + 1);
            latest.highest_version = last.highest_version.max(latest.version);
        }
        self.code.insert(place, latest);
        if is_new {
            self.add_code(place, shape, latest.version)?;
        }
        Ok(latest.version)
    }

    #[cold]
    fn add_code(&mut self, place: Place, shape: Shape, version: u32) -> Result<()> {
        self.sites += 1;
        if self.sites > MAX_SITES {
            return refuse(format!(
                "it has over {MAX_SITES} different instructions; import a part"
            ));
        }
        let bytes = shape.bytes.map_or(Vec::new(), |bytes| bytes[..shape.length.into()].into());
        let lengths = vec![shape.length];
        let run = CodeRun { address: place.ip, version, lengths, bytes, ..CodeRun::default() };
        Ok(self.writer.code(place.space, run, shape.traits)?)
    }

    /// The current thread, ready for a step.
    #[inline]
    fn running(&mut self) -> Result<usize> {
        let index = self.index()?;
        self.since_tick = self.since_tick.saturating_add(1);
        let thread = &self.threads[index];
        // A tick waits while a store may complete a load, but not after a switch of threads.
        let is_due = self.since_tick > if thread.load.is_some() { 2 * TICK } else { TICK };
        if thread.time.is_none() || is_due && !self.is_timed {
            self.clock += 1;
            self.since_tick = 0;
            self.jump(index, self.clock)?;
        }
        if !self.threads[index].is_open {
            self.open(index);
        }
        Ok(index)
    }

    /// Starts the thread's part of its window, at its last stamp.
    #[cold]
    fn open(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        let time = *thread.time.get_or_insert(self.clock);
        thread.is_open = true;
        thread.has_run = true;
        self.writer.start(thread.id, thread.window, thread.position, time);
        self.gaps.cover(ProcessId(thread.space.0), thread.window, time);
    }

    fn close(&mut self, index: usize, reason: EndReason) -> Result<()> {
        if !self.threads[index].is_open {
            return Ok(());
        }
        self.push(index, &Note::End(reason).into())?;
        let Thread { id, space, time, position, window, .. } = self.threads[index];
        self.gaps.cover(ProcessId(space.0), window, time.unwrap_or_default());
        self.threads[index] =
            Thread { id, space, time, position, window, has_run: true, ..Thread::default() };
        Ok(())
    }

    #[inline]
    fn jump(&mut self, index: usize, time: u64) -> Result<()> {
        match self.threads[index].time {
            Some(last) if last == time => return Ok(()),
            Some(last) if last > time => {
                return refuse(format!(
                    "its time, {time}, is before its thread's last, {last}; sort the rows by time"
                ));
            }
            // Else the steps so far would be spread up to the new time.
            Some(last) => self.stamp_thread(index, last)?,
            None => {}
        }
        self.stamp_thread(index, time)
    }

    fn stamp_thread(&mut self, index: usize, time: u64) -> Result<()> {
        let thread = &mut self.threads[index];
        thread.time = thread.time.max(Some(time));
        if thread.is_open { self.push(index, &AddressStep::Stamp(time)) } else { Ok(()) }
    }

    #[inline]
    fn index(&mut self) -> Result<usize> {
        if let Some(index) = self.current {
            return Ok(index);
        }
        let index = match self.indices.get(&self.label) {
            Some(&index) => index,
            None => self.add_thread()?,
        };
        Ok(*self.current.insert(index))
    }

    #[cold]
    fn add_thread(&mut self) -> Result<usize> {
        let index = self.threads.len();
        let (pid, tid) = self.label;
        if index == MAX_THREADS {
            return refuse(format!("it has over {MAX_THREADS} threads; import some of them"));
        }
        let next = SpaceId(self.spaces.len() as u32);
        let (space, memory) = match self.spaces.entry(pid) {
            Entry::Occupied(known) => (*known.get(), Inheritance::Shared),
            Entry::Vacant(new) => {
                self.writer.metadata(&Metadata::Space(SpaceStart { copy_of: None }))?;
                (*new.insert(next), Inheritance::New)
            }
        };
        self.writer.metadata(&Metadata::Thread(ThreadStart {
            process: ProcessId(space.0),
            space,
            pid: pid as u32,
            tid: tid as u32,
            parent: None,
            memory,
            stack_low: 0,
            stack_high: 0,
            fs_base: 0,
        }))?;
        self.threads.push(Thread { id: ThreadId(index as u32), space, ..Thread::default() });
        self.indices.insert(self.label, index);
        Ok(index)
    }
}
