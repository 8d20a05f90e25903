//! Decodes a block and works out what each of its instructions needs.
//!
//! A block runs on past forward conditional branches, which become side exits.

use std::{cell::RefCell, collections::VecDeque, ops::Range};

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};
use rewake_formats::trace::{AccessKind, Capture, MAX_INSTRUCTION};

use super::{
    cache::Reach,
    classify::{Form, Policy, classify, register_bits, writes},
    flags::{self, FlagEffect, FlagNeeds, Lookahead},
    shortcuts,
};

use crate::runtime::Mode;

pub const MAX_STEPS: usize = 48;
pub const MAX_BLOCK_BYTES: u64 = (MAX_STEPS * MAX_INSTRUCTION) as u64;

thread_local! {
static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
/// The room for the last plan's steps, which is too large for the allocator's quick path.
static SPARE_STEPS: RefCell<Vec<PlannedInstruction>> = RefCell::default();
}

/// An executable mapping.
#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<u64>,
    /// Whether it is a file's code that changes only through a system call that the recorder sees.
    pub trusted: bool,
    /// Whether it can change unnoticed, as by a plain store, so that its blocks must check their bytes.
    pub volatile: bool,
}

/// The program's code.
pub trait CodeSource {
    /// The bytes from `address` to the end of its page at least; none if it is not executable.
    fn bytes_at(&mut self, address: u64) -> &[u8];

    /// The instruction at `address` and its bytes, if it is valid.
    fn decode(&mut self, address: u64) -> Option<(Instruction, [u8; MAX_INSTRUCTION])> {
        let first = self.bytes_at(address);
        let (bytes, size) = match first.first_chunk() {
            Some(&bytes) => (bytes, MAX_INSTRUCTION),
            None if first.is_empty() => return None,
            None => {
                let mut joined = first.to_vec();
                let second = self.bytes_at(address.wrapping_add(joined.len() as u64));
                joined.extend(second.iter().take(MAX_INSTRUCTION - joined.len()));
                (std::array::from_fn(|at| joined.get(at).copied().unwrap_or(0)), joined.len())
            }
        };
        let instruction =
            Decoder::with_ip(64, &bytes[..size], address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some((instruction, bytes))
    }
}

/// What must happen when a watched function starts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hook {
    pub opens_window: bool,
    pub allocator: Option<rewake_formats::allocators::Allocator>,
}

/// One instruction of a block.
pub struct PlannedInstruction {
    pub instruction: Instruction,
    /// Its encoding, and then anything.
    bytes: [u8; MAX_INSTRUCTION],
    pub capture: Option<Capture>,
    pub(super) form: Form,
    /// The general registers that must hold the program's values before it.
    pub(super) needs: u16,
    /// Those that it uses in any way, and those that it may write.
    pub(super) uses: u16,
    pub(super) writes: u16,
    pub(super) vectors: u16,
    /// Whether it reads or writes memory.
    pub(super) has_access: bool,
    pub(super) may_store: bool,
    /// Whether it is a store to a place that the block has read, with no store since.
    pub(super) overwrites_what_was_read: bool,
    /// The index of the comparison that set the flags before it, if that can be run again.
    pub(super) comparison: Option<u8>,
    pub(super) flags: FlagEffect,
    pub(super) live_before: u32,
    pub(super) live_after: u32,
    /// The flags that replay may not know after it.
    pub(super) undefined_after: u32,
    /// What its direct target needs, if it has one.
    pub(super) target_needs: FlagNeeds,
}

impl PlannedInstruction {
    pub fn encoding(&self) -> &[u8] {
        &self.bytes[..self.instruction.len()]
    }

    pub(super) fn direct_target(&self) -> Option<u64> {
        (self.instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| self.instruction.near_branch_target())
    }

    pub(super) fn is_atomic(&self) -> bool {
        matches!(self.form, Form::Access(AccessKind::Modify, _))
            && (self.instruction.has_lock_prefix() || self.instruction.mnemonic() == Mnemonic::Xchg)
    }

    fn falls_through(&self) -> bool {
        !matches!(self.form, Form::Jump | Form::Call | Form::Return | Form::Syscall)
    }

    /// Whether it may change the code that follows it. Stacks are taken not to hold running code.
    fn may_store_code(&self) -> bool {
        self.may_store && !self.instruction.is_stack_instruction()
    }
}

/// A decoded block. It has no steps if its first instruction cannot be translated.
pub struct BlockPlan {
    pub start: u64,
    pub end: u64,
    pub steps: Vec<PlannedInstruction>,
    pub trusted: bool,
    pub hook: Option<Hook>,
    pub(super) policy: Policy,
    /// Whether it compares its bytes with memory each time that it is entered.
    pub(super) checks_itself: bool,
    /// What it needs when it is entered through the look-up table.
    pub(super) entry_needs: FlagNeeds,
    /// What the code at its end needs.
    pub(super) next_needs: FlagNeeds,
}

impl Drop for BlockPlan {
    fn drop(&mut self) {
        self.steps.clear();
        SPARE_STEPS.set(std::mem::take(&mut self.steps));
    }
}

/// Code that may run after a block.
pub struct Successor {
    pub ip: u64,
    pub reach: Reach,
    pub chance: f32,
}

impl BlockPlan {
    /// Adds where the block can go directly, and where its last instruction returns to, given the
    /// chance that it runs.
    pub fn add_successors(&self, mut chance: f32, successors: &mut VecDeque<Successor>) {
        // Guesses at how often a branch ever goes each way, and a call ever returns.
        const TAKEN: f32 = 0.4;
        const NOT_TAKEN: f32 = 0.85;
        const RETURNS: f32 = 0.9;
        for step in &self.steps {
            let is_branch = step.form == Form::Branch;
            if let Some(ip) = step.direct_target() {
                successors.push_back(Successor {
                    ip,
                    reach: Reach::Direct,
                    chance: if is_branch { chance * TAKEN } else { chance },
                });
            }
            chance *= if is_branch { NOT_TAKEN } else { 1.0 };
        }
        match self.steps.last().map(|last| last.form) {
            Some(Form::Call | Form::Syscall) => successors.push_back(Successor {
                ip: self.end,
                reach: Reach::Indirect,
                chance: chance * RETURNS,
            }),
            _ if self.falls_through() => {
                successors.push_back(Successor { ip: self.end, reach: Reach::Direct, chance })
            }
            _ => {}
        }
    }

    pub(super) fn falls_through(&self) -> bool {
        self.steps.last().is_some_and(PlannedInstruction::falls_through)
    }
}

/// Decodes at most `limit` instructions from `start`, which lies in `region`.
pub fn plan(
    code: &mut impl CodeSource,
    lookahead: &mut Lookahead,
    policy: Policy,
    (region, start): (&Region, u64),
    limit: usize,
) -> BlockPlan {
    let records = policy.mode == Mode::Recording;
    let mut steps = SPARE_STEPS.take();
    let mut end = start;
    // Branches into trusted code vouch for the flags that it reads; others do not.
    let mut undefined = if region.trusted { 0 } else { flags::ALL };
    while steps.len() < limit.min(MAX_STEPS) && end < region.range.end {
        let Some(mut step) =
            FACTORY.with_borrow_mut(|factory| decode_step(code, factory, policy, end))
        else {
            break;
        };
        if step.flags.read & undefined != 0 && records {
            if !steps.is_empty() {
                break;
            }
            undefined = 0;
        }
        undefined = match step.capture {
            Some(capture) if capture.flags => 0,
            Some(_) => undefined,
            None => {
                undefined & !step.flags.replaced | rewake_isa::undefined_flags(&step.instruction)
            }
        };
        step.undefined_after = if records { undefined } else { 0 };
        step.overwrites_what_was_read = shortcuts::overwrites_what_was_read(&step, &steps);
        step.comparison = shortcuts::repeatable_comparison(&step, &steps);
        let target = step.direct_target();
        if let Some(target) = target {
            step.target_needs = lookahead.needs(code, region, target);
        }
        let is_last = !step.falls_through()
            || target.is_some_and(|target| target <= end)
            || region.volatile && step.may_store_code();
        end = step.instruction.next_ip();
        steps.push(step);
        if is_last {
            break;
        }
    }
    let next_needs = match steps.last() {
        Some(last) if last.falls_through() => lookahead.needs(code, region, end),
        _ => FlagNeeds::UNKNOWN,
    };
    let mut live = next_needs.live;
    for step in steps.iter_mut().rev() {
        step.live_after = match step.form {
            Form::Branch => live | step.target_needs.live,
            _ if step.direct_target().is_some() => step.target_needs.live,
            _ => live,
        };
        live = step.flags.before(step.live_after);
        if step.form == Form::Syscall {
            live = flags::ALL;
        }
        step.live_before = live;
    }
    let read = if records { lookahead.needs(code, region, start).read } else { 0 };
    let checks_itself = region.volatile || end > region.range.end;
    if checks_itself && let Some(first) = steps.first_mut() {
        // The check may find other code, which reads flags that this code would overwrite.
        live = flags::ALL;
        first.live_before = flags::ALL;
    }
    let entry_needs = FlagNeeds { live, read };
    let trusted = region.trusted;
    BlockPlan {
        start,
        end,
        steps,
        trusted,
        hook: None,
        policy,
        checks_itself,
        entry_needs,
        next_needs,
    }
}

fn decode_step(
    code: &mut impl CodeSource,
    factory: &mut InstructionInfoFactory,
    policy: Policy,
    address: u64,
) -> Option<PlannedInstruction> {
    use Mnemonic::*;
    let (instruction, bytes) = code.decode(address)?;
    let info = factory.info(&instruction);
    let (form, capture) = classify(&instruction, info, policy)?;
    let overwrites =
        matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd | Lea | Pop | Xor);
    let mut needs = 0;
    let mut uses = 0;
    let mut written = 0;
    let mut vectors = 0;
    for used in info.used_registers() {
        let (general, vector) = register_bits(used.register());
        uses |= general;
        vectors |= vector;
        if writes(used.access()) {
            written |= general;
        }
        if !(overwrites && used.access() == OpAccess::Write && used.register().size() >= 4) {
            needs |= general;
        }
    }
    // These operands are not accessed, so the decoder may not list their registers.
    if form != Form::Nothing {
        needs |= register_bits(instruction.memory_base()).0
            | register_bits(instruction.memory_index()).0;
    }
    if instruction.is_save_restore_instruction() {
        vectors = u16::MAX;
    }
    Some(PlannedInstruction {
        flags: FlagEffect::of(&instruction),
        instruction,
        bytes,
        capture,
        form,
        needs,
        uses: uses | needs,
        writes: written,
        vectors,
        has_access: !info.used_memory().is_empty(),
        may_store: info.used_memory().iter().any(|used| writes(used.access())),
        overwrites_what_was_read: false,
        comparison: None,
        live_before: 0,
        live_after: 0,
        undefined_after: 0,
        target_needs: FlagNeeds::UNKNOWN,
    })
}
