//! The player: runs instructions up to each record, and then the record.

use iced_x86::Mnemonic;
use rewake_formats::trace::{
    Event, MAX_REPEAT_DISTANCE, Record, Segment, SegmentReader, SiteId, Trace, TraceError,
};
use rewake_isa::{MODEL_REVISION, Machine, MachineSnapshot, Progress};

use super::{
    Mismatch, ReplayError,
    blocks::{Block, Blocks, Body, ReplayPlan},
    records::{registers, set_registers},
};
use crate::events;

/// How many misses of one string instruction are held at once.
const QUEUED_MISSES: usize = 64;

const RCX: usize = 1;

/// Looks on while a segment is played. The machine's log is its to empty.
pub trait Observer {
    /// These instructions of a block retired.
    #[inline(always)]
    fn retired(&mut self, _machine: &mut Machine, _block: &Block, _sites: &[SiteId]) {}

    /// Compiled code ran, and logged what the plan asks for.
    #[inline(always)]
    fn ran(&mut self, _machine: &mut Machine, _progress: Progress) {}

    /// A site that the plan announces is about to run.
    fn announce(&mut self, _machine: &mut Machine, _site: SiteId) {}

    /// A repeated string instruction has paused or ended.
    fn repeated(&mut self, _machine: &mut Machine) {}

    /// Something else happened.
    #[inline(always)]
    fn event(&mut self, _machine: &mut Machine, _event: events::Event) {}

    /// The thread sees the code of another version.
    fn code_version(&mut self, _machine: &mut Machine, _version: u32) {}

    /// The instruction that runs next need not be the one that follows the last.
    fn diverted(&mut self) {}

    /// Whether the player should return now. It asks after every block and record.
    #[inline(always)]
    fn has_enough(&mut self, _machine: &mut Machine) -> bool {
        false
    }
}

/// Looks at nothing.
impl Observer for () {}

/// One segment, being replayed.
pub struct Player<'t> {
    pub(super) segment: &'t Segment,
    pub(super) reader: SegmentReader<'t>,
    pub(super) machine: Box<Machine>,
    pub(super) blocks: Blocks<'t>,
    /// How many instructions the thread has retired.
    pub(super) position: u64,
    pub(super) last_good: u64,
    /// How many captured instructions have retired.
    pub(super) captured: u64,
    /// If the player stands in the middle of a block: its index, and how much of it has run.
    pub(super) inside: Option<(usize, usize)>,
    /// What the probe of a lone instruction read, until that retires.
    held_operands: Vec<u64>,
    /// The number of the current instruction's last miss.
    last_miss: Option<u64>,
    /// Repeated elements since the last interruption. A made-up count could run for days.
    repeats: u64,
}

/// All that a [`Player`] needs to go on, but for its blocks.
pub struct Bookmark<'t> {
    segment: &'t Segment,
    reader: SegmentReader<'t>,
    pub machine: MachineSnapshot,
    /// That of the code.
    pub version: u32,
    position: u64,
    last_good: u64,
    captured: u64,
    held_operands: Vec<u64>,
    last_miss: Option<u64>,
    repeats: u64,
}

impl<'t> Bookmark<'t> {
    /// `blocks` must be at its version.
    pub fn resume(&self, blocks: Blocks<'t>) -> Player<'t> {
        let mut machine = self.machine.resume();
        machine.log.enabled = blocks.plan.logs_accesses;
        Player {
            segment: self.segment,
            reader: self.reader.clone(),
            machine,
            blocks,
            position: self.position,
            last_good: self.last_good,
            captured: self.captured,
            inside: None,
            held_operands: self.held_operands.clone(),
            last_miss: self.last_miss,
            repeats: self.repeats,
        }
    }
}

impl<'t> Player<'t> {
    pub fn new(
        trace: &'t Trace,
        segment: &'t Segment,
        plan: ReplayPlan<'t>,
    ) -> Result<Self, ReplayError> {
        let revision = trace.header().model_revision;
        if revision > MODEL_REVISION {
            return Err(TraceError::TooNew(format!("model revision {revision}")).into());
        }
        let mut reader = trace.read(segment)?;
        let Some((_, Record::Event(Event::KeyFrame(key_frame)))) = reader.current() else {
            unreachable!("a reader starts at a key frame");
        };
        let mut machine = Box::<Machine>::default();
        machine.mirror.reset(key_frame.mirror_bits);
        machine.log.enabled = plan.logs_accesses;
        set_registers(&mut machine, &key_frame.registers);
        let space = trace.threads()[segment.thread.index()].start.space;
        let blocks = Blocks::new(trace.code(), space, key_frame.code_version, plan);
        reader.advance()?;
        Ok(Self {
            segment,
            reader,
            machine,
            blocks,
            position: segment.start,
            last_good: segment.start,
            captured: 0,
            inside: None,
            held_operands: Vec::new(),
            last_miss: None,
            repeats: 0,
        })
    }

    /// Goes on with another plan.
    pub fn replan(&mut self, plan: ReplayPlan<'t>) {
        self.exchange_blocks(self.blocks.with_plan(plan));
    }

    /// Goes on with other blocks of the same version, and returns those that it had.
    pub fn exchange_blocks(&mut self, blocks: Blocks<'t>) -> Blocks<'t> {
        self.machine.log.enabled = blocks.plan.logs_accesses;
        self.inside = None;
        std::mem::replace(&mut self.blocks, blocks)
    }

    pub fn bookmark(&mut self) -> Bookmark<'t> {
        Bookmark {
            segment: self.segment,
            reader: self.reader.clone(),
            machine: self.machine.snapshot(),
            version: self.blocks.version,
            position: self.position,
            last_good: self.last_good,
            captured: self.captured,
            held_operands: self.held_operands.clone(),
            last_miss: self.last_miss,
            repeats: self.repeats,
        }
    }

    /// Plays until a position, or until the observer has enough. Says whether anything is left.
    pub fn play(&mut self, until: u64, observer: &mut impl Observer) -> Result<bool, ReplayError> {
        while self.position < until {
            let Some((at, record)) = self.reader.current() else { return Ok(false) };
            if self.position < at {
                self.run_to(at.min(until), until, observer)?;
            } else if !happens_during(&record) && self.last_miss.is_none() {
                self.apply_record(observer)?;
            } else if at == self.segment.end && !self.segment.whole {
                // The cut may have taken some of this instruction's records.
                return Ok(false);
            } else if matches!(record, Record::Miss { access: 0, .. }) {
                self.run_through_misses(until, observer)?;
            } else {
                self.run_one(observer)?;
            }
            if self.machine.mirror.exhausted() {
                return Err(ReplayError::OutOfMemory);
            }
            if observer.has_enough(&mut self.machine) {
                break;
            }
        }
        Ok(self.reader.current().is_some())
    }

    /// Runs some of the instructions before `until`. Those before `limit` have no records.
    #[inline]
    fn run_to(
        &mut self,
        limit: u64,
        until: u64,
        observer: &mut impl Observer,
    ) -> Result<(), ReplayError> {
        if self.inside.is_none() {
            let machine = &mut *self.machine;
            let mut left = (limit - self.position) as usize;
            let mut has_enough = false;
            while !has_enough
                && left > 0
                && let Some(index) = self.blocks.recent(machine.ip)
            {
                if let Some(progress) = self.blocks.run_compiled(index, machine, left) {
                    left -= progress.retired;
                    observer.ran(machine, progress);
                    has_enough = observer.has_enough(machine);
                    continue;
                }
                let block = &self.blocks.all[index];
                let Body::Modelled(routine, _) = &block.body else { break };
                if routine.length() > left {
                    break;
                }
                let retired = machine.run(routine);
                left -= retired;
                observer.retired(machine, block, block.sites.get(..retired).unwrap_or_default());
                has_enough = observer.has_enough(machine);
            }
            self.position = limit - left as u64;
            if has_enough || left == 0 {
                return Ok(());
            }
        }
        let (index, offset) = self.locate()?;
        let left = (limit - self.position) as usize;
        match &self.blocks.all[index].body {
            // It is recent now, so the loop above takes it.
            Body::Modelled(routine, _) if offset == 0 && routine.length() <= left => Ok(()),
            _ => self.run_through_misses(until, observer),
        }
    }

    /// Runs the rest of a block, as far as it lies before `until` and has only the usual misses: one for
    /// an instruction's first access. It runs at least one instruction, with any records.
    fn run_through_misses(
        &mut self,
        until: u64,
        observer: &mut impl Observer,
    ) -> Result<(), ReplayError> {
        let (index, offset) = self.locate()?;
        let block = &self.blocks.all[index];
        let Body::Modelled(_, cell) = &block.body else { return self.run_one(observer) };
        let routine = self.blocks.divisible(block, cell);
        let start = self.position - offset as u64;
        let place = |position: u64| (position - start).min(routine.length() as u64) as usize;
        let end = place(until.min(self.segment.end));
        let mut done = offset;
        while let Some((at, record)) = self.reader.current() {
            let stop = place(at).min(end);
            if done < stop {
                self.last_miss = None;
                done += self.machine.run_part(routine, done..stop);
            }
            let Record::Miss { access: 0, bytes } = record else { break };
            let is_due = done == stop && done < end && self.machine.ip == routine.address(done);
            if !is_due || self.last_miss.is_some() || !self.machine.take_miss(routine, done, bytes)
            {
                break;
            }
            self.last_miss = Some(0);
            self.reader.advance()?;
        }
        if done == offset {
            return self.run_one(observer);
        }
        self.retire(index, offset, done - offset, observer);
        Ok(())
    }

    /// Runs one instruction with the records that it has, or a stretch of a repeated one.
    fn run_one(&mut self, observer: &mut impl Observer) -> Result<(), ReplayError> {
        let interruption = self.queue_misses()?;
        if interruption == Some(0) && self.last_miss.is_none() {
            // Nothing of it happened, and there may be no code at its address.
            return self.abandon();
        }
        let (index, offset) = self.locate()?;
        let undo =
            interruption.map(|_| (registers(&mut self.machine), self.machine.log.operands.len()));
        let block = &self.blocks.all[index];
        let ip = self.machine.ip;
        let site = block.sites[offset];
        let mut syscall = None;
        if !matches!(block.body, Body::Modelled(..)) && self.machine.elements() == 0 {
            if (self.blocks.plan.announces)(site) {
                observer.announce(&mut self.machine, site);
            }
            let start = self.machine.log.operands.len();
            self.machine.probe((self.blocks.plan.probe)(site));
            self.held_operands.clear();
            self.held_operands.extend(self.machine.log.operands.drain(start..));
        }
        match &block.body {
            Body::Modelled(_, cell) => {
                self.machine.run_part(self.blocks.divisible(block, cell), offset..offset + 1);
            }
            Body::Announced(routine) => _ = self.machine.run(routine),
            Body::Repeated(routine) => {
                let count = self.machine.general()[RCX];
                let retired = self.machine.run(routine);
                self.repeats += (count - self.machine.general()[RCX]).saturating_sub(1);
                if self.repeats > MAX_REPEAT_DISTANCE {
                    self.machine.ip = ip;
                    return Err(self.mismatch("an instruction repeats more often than allowed"));
                }
                observer.repeated(&mut self.machine);
                if retired == 0 && !self.machine.watch.stopped() {
                    return Ok(());
                }
            }
            Body::Captured(captured) => {
                let (instruction, capture) = **captured;
                let is_syscall = instruction.mnemonic() == Mnemonic::Syscall;
                syscall = is_syscall.then(|| self.syscall_entry(site));
                if !self.run_captured(site, &instruction, capture)? {
                    self.check_misses(ip)?;
                    self.machine.ip = ip;
                    return self.abandon();
                }
            }
        }
        self.check_misses(ip)?;
        if let Some((before, operands)) = undo {
            set_registers(&mut self.machine, &before);
            self.machine.log.operands.truncate(operands);
            return self.abandon();
        }
        if self.reader.current().is_some_and(|(at, _)| at == self.position) {
            self.machine.ip = ip;
            return Err(self.mismatch("a record does not fit the instruction"));
        }
        self.machine.log.operands.append(&mut self.held_operands);
        self.finish_instruction();
        self.retire(index, offset, 1, observer);
        if let Some(syscall) = syscall {
            self.syscall_exit(syscall, observer);
        }
        Ok(())
    }

    /// The block that holds the next instruction, and its place there.
    #[inline]
    fn locate(&mut self) -> Result<(usize, usize), ReplayError> {
        match self.inside {
            Some(place) => Ok(place),
            None => Ok((self.blocks.find(self.machine.ip).map_err(|what| self.mismatch(what))?, 0)),
        }
    }

    #[inline]
    fn retire(&mut self, index: usize, offset: usize, count: usize, observer: &mut impl Observer) {
        let block = &self.blocks.all[index];
        let end = offset + count;
        self.position += count as u64;
        observer.retired(&mut self.machine, block, &block.sites[offset..end]);
        let stays = match &block.body {
            Body::Modelled(_, cell) if end < block.sites.len() => {
                self.blocks.divisible(block, cell).address(end) == self.machine.ip
            }
            _ => false,
        };
        self.inside = stays.then_some((index, end));
    }

    /// Hands the machine the current instruction's misses. If those are followed by its
    /// interruption, returns how many accesses happened.
    #[inline]
    fn queue_misses(&mut self) -> Result<Option<u64>, ReplayError> {
        self.machine.watch.pause_before(None);
        loop {
            match self.reader.current().filter(|&(at, _)| at == self.position) {
                Some((_, Record::Miss { access, .. })) if Some(access) <= self.last_miss => {
                    return Err(self.mismatch("the instruction's misses are out of order"));
                }
                Some((_, Record::Miss { access, .. }))
                    if self.machine.watch.waiting() == QUEUED_MISSES =>
                {
                    self.machine.watch.pause_before(Some(access));
                    return Ok(None);
                }
                Some((_, Record::Miss { access, bytes })) => {
                    self.machine.watch.push_miss(access, bytes);
                    self.last_miss = Some(access);
                    self.reader.advance()?;
                }
                Some((_, Record::Event(&Event::Interrupted { accesses }))) => {
                    self.machine.watch.stop_at(accesses);
                    return Ok(Some(accesses));
                }
                _ => return Ok(None),
            }
        }
    }

    #[inline]
    fn check_misses(&mut self, ip: u64) -> Result<(), ReplayError> {
        let what = match &self.machine.watch {
            watch if watch.misfit() => "a miss differs in size from its access",
            watch if watch.waiting() > 0 => "a miss belongs to no access",
            _ => return Ok(()),
        };
        self.machine.ip = ip;
        Err(self.mismatch(what))
    }

    /// Passes the record that says that the current instruction did not retire.
    fn abandon(&mut self) -> Result<(), ReplayError> {
        self.finish_instruction();
        self.held_operands.clear();
        self.inside = None;
        self.repeats = 0;
        self.reader.advance()?;
        match self.reader.current() {
            Some((at, Record::Event(Event::Registers { .. } | Event::End { .. })))
                if at == self.position =>
            {
                Ok(())
            }
            _ => Err(self.mismatch("no registers follow an interrupted instruction")),
        }
    }

    #[inline]
    fn finish_instruction(&mut self) {
        self.machine.finish_instruction();
        self.last_miss = None;
    }

    #[cold]
    pub(super) fn mismatch(&self, what: impl Into<String>) -> ReplayError {
        let &Self { position, last_good, .. } = self;
        let thread = self.segment.thread;
        let ip = self.machine.ip;
        let what = what.into();
        ReplayError::Mismatch(Box::new(Mismatch { thread, position, last_good, ip, what }))
    }
}

#[inline]
fn happens_during(record: &Record) -> bool {
    matches!(
        record,
        Record::Miss { .. } | Record::Event(Event::Listed { .. } | Event::Interrupted { .. })
    )
}
