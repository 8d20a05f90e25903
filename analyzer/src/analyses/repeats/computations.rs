//! Operations whose opcode and operands' value numbers were seen before (Wen, Liu and Chabbi,
//! runtime value numbering). Each thread has its own numbers, and starts anew in each slice.

use rewake_formats::{
    tables::{RedundancyRow, TableError},
    trace::{SiteId, ThreadId},
};
use rustc_hash::FxHashMap;

use super::{
    findings::{Amount, Findings, Pair, Place},
    numbers::{Held, Number},
    operations::{self, Action, Operation, Operations, REGISTERS, Source, Target},
    recent::Recent,
};
use crate::{
    analyses::{Analysis, Output},
    engine::{Lookout, Observer, Sliced, within_slices},
    events::{Access, Batch, Carried, Event, Mark, Program, Step, Steps, Wants},
    facts::class::Class,
    maps::mix,
    subject::Subject,
};

const KIND: &str = "redundant_computation";

/// A thread remembers at least this many different operations, and the numbers at as many addresses.
const BOUND: usize = 1 << 17;
/// If many threads are under way at the start of a slice, they share this many, down to a least bound.
const SHARED_BOUND: usize = 1 << 19;
const LEAST_BOUND: usize = 1 << 12;

pub struct RedundantComputations(Operations);

impl Sliced for RedundantComputations {
    type Counts = Findings;
    type Edges = ();

    fn want(&self, wants: &mut Wants) {
        wants.blocks = true;
        wants.accesses = true;
        wants.values = true;
        wants.contexts = true;
    }

    fn lookout<'a>(
        &'a self,
        subject: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, ()> + 'a> {
        within_slices(move |start| Numbering {
            program: subject.program,
            operations: &self.0,
            bound: bound(&start.carried),
            threads: FxHashMap::default(),
            findings: Findings::default(),
        })
    }
}

impl Analysis for RedundantComputations {
    const NAME: &'static str = super::FAMILY;
    const KINDS: &'static [&'static str] = &[KIND];
    const COSTLY: &'static [&'static str] = Self::KINDS;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self(operations::of_sites(subject))
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        let describe = |site: SiteId, _| {
            let class = if self.0[site.index()].steers { "control" } else { Class::Data.name() };
            RedundancyRow { class: class.into(), ..RedundancyRow::default() }
        };
        findings.write(KIND, describe, output)
    }
}

fn bound(threads: &[Carried]) -> usize {
    (SHARED_BOUND / threads.len().next_power_of_two()).clamp(LEAST_BOUND, BOUND)
}

struct Numbering<'a> {
    program: &'a Program,
    operations: &'a Operations,
    /// That of each thread in this slice.
    bound: usize,
    threads: FxHashMap<ThreadId, Thread>,
    findings: Findings,
}

struct Thread {
    registers: [Held; REGISTERS],
    /// By address: a hash of the size and value of the last access there, and its number. A load takes
    /// the number only if it finds that value, so nothing needs to hear of other writers.
    memory: Recent<u64, (u64, Number)>,
    /// Where each operation last ran, by the hash of its opcode and numbers.
    seen: Recent<u64, Place>,
    /// How many new numbers it has given out.
    issued: u64,
}

impl Numbering<'_> {
    fn run(&mut self, batch: &Batch) {
        let thread = self.threads.entry(batch.thread).or_insert_with(|| Thread::new(self.bound));
        let mut index = 0;
        let mut start = 0;
        let mut marks = &batch.marks[..];
        for (context, blocks) in batch.blocks_by_context() {
            for &block in blocks {
                thread.pass_marks(&mut marks, index, self.bound);
                let end = batch.block_ends[index] as usize;
                let mut accesses = &batch.accesses[std::mem::replace(&mut start, end)..end];
                for site in self.program.sites(block) {
                    let operation = &self.operations[site.index()];
                    let place = (site, context);
                    let access = take(&mut accesses, site).map(|access| (batch, access));
                    if let Some(earlier) = thread.run(operation, access, place) {
                        let amount = Amount { count: 1, bytes: operation.bytes, instructions: 1 };
                        self.findings.add(Pair::Operations([place, earlier]), amount);
                    }
                }
                index += 1;
            }
        }
        thread.pass_marks(&mut marks, index, self.bound);
    }
}

/// Takes an instruction's accesses, and gives the first.
#[inline]
fn take<'b>(accesses: &mut &'b [Access], site: SiteId) -> Option<&'b Access> {
    let own = accesses.iter().take_while(|access| access.site == site).count();
    accesses.split_off(..own)?.first()
}

impl Observer<Findings> for Numbering<'_> {
    fn feed(&mut self, slice: &Steps) {
        slice.joined.iter().for_each(|batch| self.run(batch));
        for step in &slice.steps {
            match step {
                Step::ThreadEnd(thread) => drop(self.threads.remove(thread)),
                Step::Cut(carried) => {
                    self.threads.clear();
                    self.bound = bound(carried);
                }
                _ => {}
            }
        }
    }

    fn finish(self: Box<Self>) -> Findings {
        self.findings
    }
}

impl Thread {
    fn new(bound: usize) -> Self {
        let mut thread = Self {
            registers: [Held::new(Number::ZERO); _],
            memory: Recent::new(bound),
            seen: Recent::new(bound),
            issued: 0,
        };
        thread.clobber(u64::MAX >> (64 - REGISTERS));
        thread
    }

    /// Applies the events that come before a block.
    #[inline]
    fn pass_marks(&mut self, marks: &mut &[Mark], block: usize, bound: usize) {
        while let [mark, later @ ..] = marks
            && mark.block as usize <= block
        {
            match mark.event {
                Event::Gap => *self = Self::new(bound),
                Event::SignalEntry { .. } | Event::SignalReturn { .. } => {
                    self.clobber(u64::MAX >> (64 - REGISTERS));
                }
                _ => {}
            }
            *marks = later;
        }
    }

    fn issue(&mut self, width: usize) -> Number {
        self.issued += 1;
        Number::new(mix(0, self.issued), width)
    }

    #[inline]
    fn clobber(&mut self, mut registers: u64) {
        while registers != 0 {
            self.registers[registers.trailing_zeros() as usize] = Held::new(self.issue(32));
            registers &= registers - 1;
        }
    }

    /// Runs one instruction. If it repeats an operation, returns where that last ran.
    #[inline]
    fn run(
        &mut self,
        operation: &Operation,
        access: Option<(&Batch, &Access)>,
        place: Place,
    ) -> Option<Place> {
        let mut earlier = None;
        let (copied, hash) = match operation.action {
            Action::Unknown => (None, 0),
            Action::Copy => (Some(self.read(operation.sources[0], access)), 0),
            Action::Compute(opcode) | Action::Convey(opcode) => {
                let hash = self.hash(opcode, operation, access);
                if let Action::Compute(_) = operation.action {
                    earlier = self.seen.update(hash, |_| place);
                }
                (None, hash)
            }
        };
        self.clobber(operation.clobbers);
        for (position, &target) in (0..).zip(&operation.targets) {
            let made = |width| Number::new(hash.wrapping_add(position << 8), width);
            let number = |width| copied.map_or_else(|| made(width), |n| n.narrowed(width));
            match (target, access) {
                (Target::Flag(index), _) => self.registers[index] = Held::new(made(1)),
                (Target::Register { index, width, rest }, _) => {
                    self.registers[index] = match rest {
                        Some(rest) => self.registers[rest].merged(number(width), width),
                        None => Held::new(number(width)),
                    };
                }
                (Target::Memory, Some((batch, access))) => {
                    let value = digest(batch.new_bytes(access, &mut [0; 8]));
                    self.memory.update(access.address, |_| (value, number(access.size.into())));
                }
                (Target::Memory, None) => {}
            }
        }
        earlier
    }

    #[inline]
    fn hash(
        &mut self,
        opcode: u64,
        operation: &Operation,
        access: Option<(&Batch, &Access)>,
    ) -> u64 {
        let mut hash = opcode;
        let mut sources = &operation.sources[..];
        if let (true, &[first, second, ref rest @ ..]) = (operation.commutes, sources) {
            let [first, second] = [first, second].map(|source| self.read(source, access));
            hash = first.max(second).after(first.min(second).after(hash));
            sources = rest;
        }
        sources.iter().fold(hash, |hash, &source| self.read(source, access).after(hash))
    }

    #[inline]
    fn read(&mut self, source: Source, access: Option<(&Batch, &Access)>) -> Number {
        match (source, access) {
            (Source::Register(index, width), _) => self.registers[index].read(width),
            (Source::HighByte(index), _) => Number::new(self.registers[index].read(2).after(0), 1),
            (Source::Constant(number), _) => number,
            (Source::Memory, None) => self.issue(32),
            (Source::Memory, Some((batch, access))) => {
                let value = digest(batch.old_bytes(access, &mut [0; 8]));
                let new = (value, self.issue(access.size.into()));
                let current =
                    |old: Option<(u64, _)>| old.filter(|old| old.0 == value).unwrap_or(new);
                current(self.memory.update(access.address, current)).1
            }
        }
    }
}

#[inline]
fn digest(bytes: &[u8]) -> u64 {
    let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(8).fold(bytes.len() as u64, |hash, chunk| mix(hash, word(chunk)))
}
