//! Routines: instructions that run one after another, compiled to operations.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

use crate::{
    Machine,
    bits::Lane,
    lower::Lowering,
    op::{Op, handler, next},
    table,
};

/// Registers to copy to [`Log::operands`](crate::Log::operands): the general ones, then the
/// vectors, each by rising number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Probe {
    /// A bit for each general register.
    pub general: u16,
    /// A bit for each vector register.
    pub vectors: u16,
    /// How many 64-bit words each vector gives, lowest first: at most 4.
    pub vector_words: u8,
}

impl Probe {
    pub(crate) fn words(self) -> usize {
        let vector_words = self.vectors.count_ones() * u32::from(self.vector_words.min(4));
        (self.general.count_ones() + vector_words) as usize
    }
}

/// One instruction of a routine.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The instruction, decoded at the address where it runs. It must have a model.
    pub instruction: Instruction,
    /// A name for it in the log.
    pub tag: u32,
    /// What to read before it runs.
    pub probe: Probe,
}

/// How much a routine lets its caller see and do. Each is slower than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// It runs from its start, and only while the log is off and the watch is empty.
    Quick,
    /// It runs from its start.
    Watched,
    /// Any part of it can run, and the flags are right after every instruction.
    Divisible,
}

/// Compiled instructions. A conditional jump that is taken leaves the routine.
pub struct Routine {
    ops: Box<[Op]>,
    length: usize,
    end: u64,
    /// If it is divisible: one for each instruction, and one for its end.
    starts: Box<[Start]>,
}

#[derive(Clone, Copy)]
struct Start {
    address: u64,
    /// The index of its first operation.
    op: u32,
    /// If the instruction begins with a plain load or store: that one's index, and its size.
    access: Option<(u16, u8)>,
}

/// Where a routine goes on after a modelled instruction; nowhere if that depends on data.
pub fn successor(instruction: &Instruction) -> Option<u64> {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::ConditionalBranch => Some(instruction.next_ip()),
        _ if instruction.op0_kind() == OpKind::NearBranch64 => {
            Some(instruction.near_branch_target())
        }
        _ => None,
    }
}

impl Routine {
    /// The most instructions in a routine.
    pub const MAX_LENGTH: usize = 48;

    /// Compiles instructions, each of which is the [`successor`] of the one before. A
    /// [repeated](crate::is_repeated) instruction must be alone.
    pub fn new(steps: &[Step], style: Style) -> Self {
        assert!((1..=Self::MAX_LENGTH).contains(&steps.len()));
        let divisible = style == Style::Divisible;
        let flags_live = live_flags(steps);
        let mut ops = Vec::with_capacity(2 * steps.len());
        let mut starts = Vec::new();
        let mut remaining = steps.iter().enumerate().peekable();
        while let Some((index, step)) = remaining.next() {
            let instruction = &step.instruction;
            let mut start = Start { address: instruction.ip(), op: ops.len() as u32, access: None };
            let (model, variant) = table::find(instruction).expect("the instruction has a model");
            let mut lowering = Lowering {
                instruction,
                variant,
                index: index as u8,
                tag: step.tag,
                flags_live: divisible || flags_live[index],
                watched: style != Style::Quick,
                ops: &mut ops,
                accesses: 0,
                pinned: false,
                plain_access: None,
            };
            lower_probe(&mut lowering, step.probe);
            let first = lowering.ops.len();
            let compares = matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
            let fuses = |(_, jump): &(usize, &Step)| {
                jump.instruction.is_jcc_short_or_near() && jump.probe == Probe::default()
            };
            match remaining.next_if(|next| compares && !divisible && fuses(next)) {
                Some((_, jump)) => table::compare_and_branch(&mut lowering, &jump.instruction),
                None => model(&mut lowering),
            }
            if lowering.plain_access == Some(first) {
                start.access = Some((first as u16, instruction.memory_size().size() as u8));
            }
            starts.extend(divisible.then_some(start));
        }
        let end = successor(&steps[steps.len() - 1].instruction).unwrap_or_default();
        starts.extend(divisible.then_some(Start {
            address: end,
            op: ops.len() as u32,
            access: None,
        }));
        Self { ops: ops.into(), length: steps.len(), end, starts: starts.into() }
    }

    /// How many instructions it holds.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// The address of an instruction of a [divisible](Style::Divisible) routine.
    #[inline]
    pub fn address(&self, index: usize) -> u64 {
        self.starts[index].address
    }
}

impl Machine {
    /// Runs a routine, and says how many instructions retired: none if a string instruction paused.
    #[inline]
    pub fn run(&mut self, routine: &Routine) -> usize {
        self.ip = routine.end;
        self.retired = routine.length;
        next(self, routine.ops.iter());
        self.retired
    }

    /// Runs some instructions of a [divisible](Style::Divisible) routine, and says how many retired.
    #[inline]
    pub fn run_part(&mut self, routine: &Routine, part: Range<usize>) -> usize {
        let end = routine.starts[part.end];
        self.ip = end.address;
        self.retired = part.end;
        next(self, routine.ops[routine.starts[part.start].op as usize..end.op as usize].iter());
        self.retired - part.start
    }

    /// Has the first access of the next instruction, which has an index in a divisible routine, find
    /// some bytes. That costs far less than the [`Watch`](crate::Watch), but works only if the
    /// instruction begins with a plain access of that size. Says whether it does.
    #[inline]
    pub fn take_miss(&mut self, routine: &Routine, index: usize, bytes: &[u8]) -> bool {
        let fits = |&(_, size): &(u16, u8)| usize::from(size) == bytes.len();
        let Some((op, _)) = routine.starts[index].access.filter(fits) else { return false };
        self.mirror.write(self.address(&routine.ops[usize::from(op)], true), bytes);
        true
    }

    /// Copies registers to the log.
    #[inline(always)]
    pub fn probe(&mut self, probe: Probe) {
        let numbers = |mut set: u16| {
            std::iter::from_fn(move || {
                let number = (set != 0).then(|| set.trailing_zeros() as u8)?;
                set &= set - 1;
                Some(number)
            })
        };
        for slot in numbers(probe.general) {
            self.log.operands.push(self.get(64, slot));
        }
        for slot in numbers(probe.vectors) {
            for word in 0..probe.vector_words.min(4) {
                self.log.operands.push(u64::at(self.vector(slot), word.into()));
            }
        }
    }
}

fn lower_probe(lowering: &mut Lowering, probe: Probe) {
    if probe != Probe::default() {
        let op = lowering.push(handler!(|m, op| {
            m.probe(Probe {
                general: op.wide as u16,
                vectors: op.imm as u16,
                vector_words: op.scale,
            })
        }));
        op.wide = probe.general.into();
        op.imm = probe.vectors.into();
        op.scale = probe.vector_words;
    }
}

/// For each instruction, whether a flag that it writes may be read before it is written again.
fn live_flags(steps: &[Step]) -> [bool; Routine::MAX_LENGTH] {
    const ALL: u32 = !RflagsBits::NONE;
    let mut result = [false; _];
    let mut live = ALL;
    for (index, Step { instruction, .. }) in steps.iter().enumerate().rev() {
        result[index] = instruction.rflags_modified() & table::STATUS_FLAGS & live != 0;
        if instruction.flow_control() == FlowControl::ConditionalBranch {
            live = ALL;
        } else if !table::may_keep_flags(instruction) {
            live &= !instruction.rflags_modified();
        }
        live |= instruction.rflags_read();
    }
    result
}
