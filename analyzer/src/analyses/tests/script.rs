//! A run written down event by event, which serves as both a trace and its source.

use std::{num::NonZeroUsize, sync::Arc};

use rewake_formats::{
    tables::{Results, Table},
    trace::{
        self, AccessKind, ChunkEncoder, CodeRun, CodeRuns, EndReason, Header, Inheritance,
        KeyFrame, Layout, Mapping, Metadata, Module, ModuleId, Parent, ProcessId, Record, Segment,
        SiteId, SpaceId, SpaceStart, Stamp, StampKind, ThreadId, ThreadStart, Trace, TraceWriter,
    },
};
use tempfile::TempDir;

use crate::{
    Options, Watchers, analyze,
    events::{
        Batch, Batches, Block, Call, CallKind, Event, Limit, Program, Snapshot, Source,
        SourceError, Wants,
    },
};

#[derive(Clone, Debug)]
pub struct Touch {
    pub site: u32,
    pub kind: AccessKind,
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Registers {
    pub general: [u64; 16],
    pub vectors: [[u8; 32]; 16],
}

#[derive(Clone, Debug)]
pub enum Item {
    Touch(Touch),
    /// An instruction retires. It found these registers.
    Retire(u32, Box<Registers>),
    /// The instruction that just retired changes the call stack, at this slot.
    Call(CallKind, u64),
    Event(Event),
    /// The batch ends here.
    Cut,
    /// Replay fails here.
    Mismatch,
}

#[derive(Clone, Debug, Default)]
pub struct Part {
    pub round: u32,
    pub time: u64,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub space: u32,
    pub segments: Vec<Part>,
}

/// A thread whose address space is a copy of an earlier thread's. That one should have a call of `fork`
/// that returns [`pid_of`] the child. Both are indices.
#[derive(Clone, Debug)]
pub struct Fork {
    pub parent: usize,
    pub child: usize,
    /// What the child has mapped at its start.
    pub mappings: Vec<Mapping>,
}

/// The id of the process that a fork makes for a thread.
pub fn pid_of(child: usize) -> u32 {
    1000 + child as u32
}

#[derive(Clone, Debug, Default)]
pub struct Script {
    /// The encoding of each site.
    pub code: Vec<Vec<u8>>,
    pub threads: Vec<Thread>,
    /// By rising child.
    pub forks: Vec<Fork>,
    pub lacks_values: bool,
    /// That of every thread.
    pub stack: std::ops::Range<u64>,
    pub cpu: trace::Cpu,
}

/// The results of a run, which are deleted with it.
pub struct Tables(pub Results, #[expect(dead_code, reason = "held until dropped")] TempDir);

impl Tables {
    pub fn rows<T: Table>(&self) -> Vec<T> {
        self.0.read().unwrap().unwrap()
    }
}

impl Script {
    /// Threads of one address space, with one segment each, that run `mov eax, [rbx]` at every site.
    pub fn of(threads: impl IntoIterator<Item = Vec<Item>>) -> Self {
        let thread = |items| Thread { space: 0, segments: vec![Part { items, ..Part::default() }] };
        let threads = threads.into_iter().map(thread).collect();
        Self { code: vec![vec![0x8b, 0x03]; 8], threads, ..Self::default() }
    }

    pub fn analyze(&self, jobs: usize, options: &Options) -> Tables {
        self.analyze_in(None, jobs, options)
    }

    /// The same, with the code at address 0x1000 of a module.
    pub fn analyze_in(&self, module: Option<&Module>, jobs: usize, options: &Options) -> Tables {
        let directory = TempDir::new().unwrap();
        let options = Options { jobs: NonZeroUsize::new(jobs).unwrap(), ..self.sliced(options) };
        analyze(&self.trace_in(module), self, &options, directory.path(), Watchers::NONE).unwrap();
        Tables(Results::open(directory.path()).unwrap(), directory)
    }

    /// Unless the options say otherwise, slices are tiny, so that every case falls on a cut in some test.
    pub fn sliced(&self, options: &Options) -> Options {
        let parts = self.threads.iter().flat_map(|thread| &thread.segments);
        let items: usize = parts.map(|part| part.items.len()).sum();
        let length = [1, 3, 17, 101][items % 4].max(items as u64 / 150);
        Options { slice_length: options.slice_length.or(Some(length)), ..options.clone() }
    }

    /// A trace with this code, and with segments that have the same stamps and instructions.
    pub fn trace(&self) -> Trace {
        self.trace_in(None)
    }

    pub fn trace_in(&self, module: Option<&Module>) -> Trace {
        let header = Header { cpu: self.cpu.clone(), ..Header::default() };
        let mut writer = TraceWriter::new(Vec::new(), &header).unwrap();
        for space in 0..=self.threads.iter().map(|thread| thread.space).max().unwrap_or(0) {
            let copy_of =
                self.fork_of(space).map(|(_, fork)| SpaceId(self.threads[fork.parent].space));
            writer.metadata(&Metadata::Space(SpaceStart { copy_of })).unwrap();
        }
        for Fork { child, mappings, .. } in &self.forks {
            let space = SpaceId(self.threads[*child].space);
            let layout = Layout { space, round: 0, mappings: mappings.clone() };
            writer.metadata(&Metadata::Layout(layout)).unwrap();
        }
        let lengths = self.code.iter().map(|bytes| bytes.len() as u8).collect();
        let run = CodeRun { address: 0x1000, lengths, bytes: self.code.concat(), ..<_>::default() };
        module.into_iter().for_each(|m| writer.metadata(&Metadata::Module(m.clone())).unwrap());
        let run = CodeRun { module: module.map(|_| (ModuleId(0), 0x1000)), ..run };
        writer.metadata(&Metadata::Code(CodeRuns { space: SpaceId(0), runs: vec![run] })).unwrap();
        for (id, thread) in (0..).zip(&self.threads) {
            let fork = self.fork_of(thread.space);
            let own_fork = fork.map(|(_, fork)| fork).filter(|fork| fork.child == id as usize);
            let start = ThreadStart {
                process: fork.map_or(ProcessId(0), |(process, _)| process),
                space: SpaceId(thread.space),
                pid: fork.map_or(1, |(_, fork)| pid_of(fork.child)),
                tid: id,
                parent: own_fork.map(|fork| self.parent(fork)),
                memory: if own_fork.is_some() { Inheritance::Copied } else { Inheritance::Shared },
                stack_low: self.stack.start,
                stack_high: self.stack.end,
                fs_base: 0,
            };
            writer.metadata(&Metadata::Thread(start)).unwrap();
            let mut encoder = ChunkEncoder::new(ThreadId(id));
            let mut position = 0;
            for &Part { round, time, ref items } in &thread.segments {
                let key_frame = KeyFrame { round, time, mirror_bits: 12, ..KeyFrame::default() };
                encoder.push(position, &Record::Event(&trace::Event::KeyFrame(key_frame.into())));
                for item in items {
                    position += u64::from(matches!(item, Item::Retire(..)));
                    if let &Item::Event(Event::Stamp(time)) = item {
                        let stamp = Stamp { kind: StampKind::Atomic, time, cpu: 0 };
                        encoder.push(position, &Record::Stamp(stamp));
                    }
                }
                let last = items.iter().rfind(|item| !matches!(item, Item::Cut));
                let has_gap = matches!(last, Some(Item::Event(Event::Gap)));
                let reason = if has_gap { EndReason::Gap } else { EndReason::KeyFrame };
                let end = trace::Event::End { reason, digest: None };
                encoder.push(position, &Record::Event(&end));
                writer.chunk(&encoder.take()).unwrap();
            }
        }
        Trace::from_bytes(writer.finish().unwrap()).unwrap()
    }
}

impl Script {
    /// The fork that makes a space, and its process.
    fn fork_of(&self, space: u32) -> Option<(ProcessId, &Fork)> {
        let mut forks = (1..).map(ProcessId).zip(&self.forks);
        forks.find(|(_, fork)| self.threads[fork.child].space == space)
    }

    fn parent(&self, fork: &Fork) -> Parent {
        let pid = Some(pid_of(fork.child).into());
        let is_call =
            |item: &Item| matches!(item, Item::Event(Event::Syscall(it)) if it.result == pid);
        let items = self.threads[fork.parent].segments.iter().flat_map(|part| &part.items);
        let before = items.take_while(|item| !is_call(item));
        let position = before.filter(|item| matches!(item, Item::Retire(..))).count() as u64;
        Parent { thread: ThreadId(fork.parent as u32), position }
    }

    /// A segment's index in its thread.
    fn number(&self, segment: &Segment) -> usize {
        let parts = &self.threads[segment.thread.index()].segments;
        let retired =
            |part: &Part| part.items.iter().filter(|it| matches!(it, Item::Retire(..))).count();
        let mut position = 0;
        let is_it = |part: &Part| {
            let start = position;
            position += retired(part) as u64;
            (start, position, part.time, part.round)
                == (segment.start, segment.end, segment.start_time, segment.round)
        };
        parts.iter().position(is_it).unwrap()
    }
}

impl Source for Script {
    fn has_values(&self) -> bool {
        !self.lacks_values
    }

    fn open<'a>(
        &'a self,
        segment: &'a Segment,
        program: &'a Program,
        wants: &'a Wants,
    ) -> Result<Box<dyn Batches<'a> + 'a>, SourceError> {
        let part = &self.threads[segment.thread.index()].segments[self.number(segment)];
        Ok(Box::new(Reader { items: part.items.iter(), program, wants, limit: Limit::NONE }))
    }
}

#[derive(Clone)]
struct Reader<'a> {
    limit: Limit,
    items: std::slice::Iter<'a, Item>,
    program: &'a Program,
    wants: &'a Wants,
}

impl Reader<'_> {
    fn retire(&self, batch: &mut Batch, site: SiteId, registers: &Registers) {
        batch.instructions += 1;
        let next = |block: &Block| self.program.next(self.program.sites(*block).last().unwrap());
        match batch.blocks.last_mut() {
            Some(block) if next(block) == Some(site) => block.length += 1,
            _ => batch.blocks.push(Block { first: site, length: 1 }),
        }
        batch.block_ends.truncate(batch.blocks.len() - 1);
        batch.block_ends.push(batch.accesses.len() as u32);
        let probe = self.wants.probe_in(site, self.limit.skims);
        let chosen = |mask: u16| (0..16).filter(move |number| mask >> number & 1 != 0);
        batch.operands.extend(chosen(probe.general).map(|number| registers.general[number]));
        for number in chosen(probe.vectors) {
            let words = registers.vectors[number].as_chunks().0.iter().copied();
            batch.operands.extend(words.map(u64::from_le_bytes).take(probe.vector_words.into()));
        }
    }
}

impl<'a> Snapshot<'a> for Reader<'a> {
    fn resume(&self) -> Box<dyn Batches<'a> + 'a> {
        Box::new(self.clone())
    }
}

impl<'a> Batches<'a> for Reader<'a> {
    fn steer(&mut self, limit: Limit) {
        self.limit = limit;
    }

    fn snapshot(&mut self) -> Arc<dyn Snapshot<'a> + 'a> {
        Arc::new(self.clone())
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError> {
        let mut stamps = 0;
        while let Some(item) = self.items.as_slice().first() {
            let is_due =
                batch.instructions == self.limit.instructions || stamps == self.limit.stamps;
            if is_due && !matches!(item, Item::Call(..)) {
                return Ok(true);
            }
            self.items.next();
            stamps += u64::from(matches!(item, Item::Event(Event::Stamp(_))));
            match item {
                Item::Touch(_) if self.limit.skims => {}
                Item::Touch(Touch { site, kind, address, old, new }) => {
                    batch.push_access(SiteId(*site), *kind, *address, old, new);
                }
                Item::Retire(site, registers) => self.retire(batch, SiteId(*site), registers),
                &Item::Call(kind, slot) => {
                    let site = batch.blocks.last().unwrap().first;
                    let (block, access) = (batch.blocks.len() as u32, batch.accesses.len() as u32);
                    batch.calls.push(Call { kind, site, block, access, slot, target: 0 });
                }
                Item::Event(event) => batch.push_mark(event.clone()),
                Item::Cut => return Ok(true),
                Item::Mismatch => return Err("replay differs".into()),
            }
        }
        Ok(false)
    }
}

/// An access that finds `size` bytes of `old`, and leaves bytes of `new` if it writes.
pub fn touch(site: u32, kind: AccessKind, address: u64, size: usize, old: u8, new: u8) -> Item {
    Item::Touch(Touch { site, kind, address, old: vec![old; size], new: vec![new; size] })
}

pub fn stamp(time: u64) -> Item {
    Item::Event(Event::Stamp(time))
}

pub fn only(names: &[&str]) -> Options {
    Options { only: names.iter().map(|name| name.to_string()).collect(), ..Options::default() }
}
