//! Makes an address-only trace of what a parser finds: threads, time, instructions and accesses.

use std::{collections::hash_map::Entry, io::Write};

use rustc_hash::FxHashMap;

use super::{Format, Imported, Result, refuse};
use crate::trace::{
    AccessKind, AddressWriter, CodeRun, Derivation, EndReason, Header, Inheritance, MAX_ACCESS,
    MAX_INSTRUCTION, Metadata, Note, ProcessId, SpaceId, SpaceStart, Step, ThreadId, ThreadStart,
    TraceWriter,
};

pub const MAX_THREADS: usize = 1 << 16;
const MAX_SITES: usize = 1 << 23;
const MAX_SIZE: u64 = 1 << 16;
/// Without times in the input, the clock ticks after this many instructions and accesses.
const TICK: u32 = 1 << 13;

/// What is known of the instruction at an address.
#[derive(Clone, Copy, Default, PartialEq)]
struct Shape {
    length: u8,
    bytes: Option<[u8; MAX_INSTRUCTION]>,
}

#[derive(Default)]
struct Thread {
    id: ThreadId,
    space: SpaceId,
    /// Its last stamp. None until it has started.
    time: Option<u64>,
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
    /// The latest instruction at each address, with its code version.
    code: FxHashMap<(SpaceId, u64), (Shape, u32)>,
    version: u32,
    sites: usize,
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
            version: 0,
            sites: 0,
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

    /// Goes on with another thread.
    #[inline]
    pub fn switch(&mut self, process: u64, thread: u64) {
        if self.label != (process, thread) {
            (self.label, self.current, self.since_tick) = ((process, thread), None, u32::MAX);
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

    /// An instruction runs. `length` is 0 and `bytes` are empty where the input does not give them.
    #[inline]
    pub fn instruction(&mut self, ip: u64, length: u64, bytes: &[u8]) -> Result<()> {
        if length > MAX_SIZE {
            return refuse(format!(
                "an instruction of {length} bytes is impossible; check the size"
            ));
        }
        // Valgrind lists a client request as one instruction that is longer than any real one.
        let mut shape = Shape { length: length.min(MAX_INSTRUCTION as u64) as u8, bytes: None };
        if !bytes.is_empty() && bytes.len() == usize::from(shape.length) {
            shape.bytes.insert([0; MAX_INSTRUCTION])[..bytes.len()].copy_from_slice(bytes);
        }
        let index = self.running()?;
        self.imported.instructions += 1;
        self.go_to(index, ip, shape, Step::Instruction)
    }

    /// The next accesses are by the instruction at `ip`, but it is not counted.
    #[inline]
    pub fn at(&mut self, ip: u64) -> Result<()> {
        let index = self.running()?;
        if self.threads[index].ip == Some(ip) {
            return Ok(());
        }
        self.go_to(index, ip, Shape::default(), Step::At)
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
            self.go_to(index, 0, Shape::default(), Step::At)?;
            self.threads[index].knows_ip = false;
        }
        if size > MAX_ACCESS as u64 {
            self.remark("accesses of over 1,024 bytes were split", 1);
        }
        while size > 0 {
            let part = size.min(MAX_ACCESS as u64);
            self.small_access(index, kind, address, part as u16)?;
            (address, size) = (address.wrapping_add(part), size - part);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Imported> {
        for index in 0..self.threads.len() {
            self.push(index, &Note::End(EndReason::Exit).into())?;
        }
        if self.sites == 0 {
            return refuse("it has no instructions or accesses; check the command that made it");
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
            self.push(index, &Step::Access { kind: AccessKind::Modify, address, size })
        } else if kind == AccessKind::Load && thread.knows_ip {
            self.release(index)?;
            self.threads[index].load = Some((address, size));
            Ok(())
        } else {
            self.push(index, &Step::Access { kind, address, size })
        }
    }

    /// Writes the load that was held back.
    #[inline]
    fn release(&mut self, index: usize) -> Result<()> {
        let thread = &mut self.threads[index];
        if let Some((address, size)) = thread.load.take() {
            self.writer.push(thread.id, &Step::Access { kind: AccessKind::Load, address, size })?;
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, index: usize, step: &Step) -> Result<()> {
        self.release(index)?;
        Ok(self.writer.push(self.threads[index].id, step)?)
    }

    #[inline]
    fn go_to(&mut self, index: usize, ip: u64, shape: Shape, step: fn(u64) -> Step) -> Result<()> {
        let space = self.threads[index].space;
        let version = match self.code.get(&(space, ip)) {
            // DynamoRIO gives an encoding once, and an access alone gives not even a length.
            Some(&(known, version))
                if shape == known
                    || shape.bytes.is_none() && [0, known.length].contains(&shape.length) =>
            {
                version
            }
            _ => self.add_code(space, ip, shape)?,
        };
        if self.threads[index].version < version {
            self.threads[index].version = self.version;
            self.push(index, &Note::CodeVersion(self.version).into())?;
        }
        self.push(index, &step(ip))?;
        let thread = &mut self.threads[index];
        (thread.ip, thread.knows_ip) = (Some(ip), true);
        Ok(())
    }

    #[cold]
    fn add_code(&mut self, space: SpaceId, address: u64, shape: Shape) -> Result<u32> {
        self.sites += 1;
        if self.sites > MAX_SITES {
            return refuse(format!(
                "it has over {MAX_SITES} different instructions; import a part"
            ));
        }
        let is_replaced = self.code.contains_key(&(space, address));
        self.version += u32::from(is_replaced);
        let version = if is_replaced { self.version } else { 0 };
        self.code.insert((space, address), (shape, version));
        let bytes = shape.bytes.map_or(Vec::new(), |bytes| bytes[..shape.length.into()].into());
        let run =
            CodeRun { address, version, lengths: vec![shape.length], bytes, ..CodeRun::default() };
        self.writer.code(space, run)?;
        Ok(version)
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
            (self.clock, self.since_tick) = (self.clock + 1, 0);
            self.jump(index, self.clock)?;
        }
        Ok(index)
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
        let last = thread.time;
        thread.time = last.max(Some(time));
        if last.is_none() {
            self.writer.start(thread.id, 0, 0, time);
            return Ok(());
        }
        self.push(index, &Step::Stamp(time))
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
        let (index, (pid, tid)) = (self.threads.len(), self.label);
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
