//! Emits one block: its main path, then its side exits, and elsewhere what hardly ever runs.

use iced_x86::{ConditionCode as If, Instruction};
use rewake_formats::trace::AccessKind;
use smallvec::SmallVec;

use super::{
    budget::Budget,
    classify::Form,
    flags,
    loops::LoopHead,
    plan::{BlockPlan, PlannedInstruction},
    scratch::{Displaced, FlagsAt},
};
use crate::runtime::{
    Mode,
    emitter::{Emitted, Emitter, Gpr, Label},
    routines::{OWN_REGISTERS, routines},
    state::{self, Entry, Parked, Tag},
};

/// An instruction of generated code that may fault, and how to get the program's state back.
#[derive(Clone, Copy, Debug)]
pub struct FaultPoint {
    /// Its address in the cache.
    pub at: u64,
    /// The program's instruction that it belongs to.
    pub ip: u64,
    /// Instructions retired since the block began.
    pub index: u8,
    pub displaced: Displaced,
    pub recovery: Recovery,
}

/// What a fault means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// The program's own fault, after this many accesses of the instruction or its current element.
    Deliver { accesses: u8 },
    /// The same, but it came from the load that checks a store, so it must look like the store's.
    DeliverAsStore { accesses: u8 },
    /// Only the recorder wanted this load; go on this many bytes further.
    Skip { distance: u8 },
}

/// A direct branch to another block.
pub struct Link {
    pub target: u64,
    /// The end of the jump that is to be patched.
    pub jump_end: u64,
    /// Where that jump goes while the target has no block.
    pub unlinked: u64,
}

/// What the cache must know of a translated block.
pub struct Translated {
    pub links: SmallVec<[Link; 4]>,
    /// Ascending. All are in the usual paths.
    pub faults: Vec<FaultPoint>,
    /// How many of the emitter's bytes come before the rare paths.
    pub usual_size: usize,
}

/// What differs between the paths through a block.
#[derive(Clone, Copy)]
pub(super) struct PathState {
    index: usize,
    displaced: Displaced,
    unchanged: u16,
    budget: Option<Budget>,
    zero: u16,
    taken: (u16, u16),
    live: u32,
}

type Deferred<'p> = Box<dyn FnOnce(&mut Translator<'p>) -> Emitted + 'p>;

/// The state of emitting a block. The other modules add a method for each form.
pub(super) struct Translator<'p> {
    pub e: &'p mut Emitter,
    pub plan: &'p BlockPlan,
    /// The step being translated.
    pub index: usize,
    pub displaced: Displaced,
    /// General registers that are back from their slots, which still hold their values.
    pub unchanged: u16,
    pub budget: Option<Budget>,
    /// Displaced registers that hold 0.
    pub zero: u16,
    /// The general and vector registers that serve as scratch in this step.
    pub taken: (u16, u16),
    /// General registers that this step has other plans for, and that are not to serve as scratch.
    pub reserved: u16,
    /// The flags whose values must survive generated code at this point.
    pub live: u32,
    pub loop_head: Option<LoopHead>,
    /// Each link, and the label that is to become its `unlinked`.
    links: SmallVec<[(Link, Label); 4]>,
    faults: Vec<FaultPoint>,
    side_exits: Vec<Deferred<'p>>,
    rare_paths: Vec<Deferred<'p>>,
}

/// Emits a block, which must have steps, with its rare paths at `rare_address`. Its instructions need
/// code version `version`.
///
/// If an instruction cannot be rewritten, the error is its index.
pub fn translate(
    e: &mut Emitter,
    plan: &BlockPlan,
    version: u32,
    rare_address: u64,
) -> Result<Translated, usize> {
    let live = plan.entry_needs.live;
    let flags = if live == 0 { FlagsAt::Register } else { FlagsAt::Slot };
    let mut translator = Translator {
        e,
        plan,
        index: 0,
        displaced: Displaced { general: OWN_REGISTERS, flags, ..Displaced::default() },
        unchanged: 0,
        budget: Some(Budget::AT_ENTRY),
        zero: 0,
        taken: (0, 0),
        reserved: 0,
        live,
        loop_head: None,
        links: SmallVec::new(),
        faults: Vec::with_capacity(16),
        side_exits: Vec::new(),
        rare_paths: Vec::with_capacity(16),
    };
    let usual_size = translator.block(version, rare_address).map_err(|_| translator.index)?;
    let links = translator.links.into_iter().map(|(link, _)| link).collect();
    Ok(Translated { links, faults: translator.faults, usual_size })
}

impl<'p> Translator<'p> {
    pub fn step(&self) -> &'p PlannedInstruction {
        &self.plan.steps[self.index]
    }

    pub fn records(&self) -> bool {
        self.plan.policy.mode == Mode::Recording
    }

    /// Gives the size of the usual paths.
    fn block(&mut self, version: u32, rare_address: u64) -> Emitted<usize> {
        let plan = self.plan;
        self.prologue(version)?;
        for (index, step) in plan.steps.iter().enumerate() {
            self.index = index;
            self.live = step.live_before;
            self.taken = (0, 0);
            self.reserved = 0;
            self.prepare_registers()?;
            let is_checked = step.has_access && step.form != Form::Plain && self.records();
            if is_checked && step.comparison.is_none() {
                // Its check will need this, and now a scratch register is still free for it.
                self.free_flags()?;
            }
            self.instruction(step)?;
            // Find an instruction that cannot be encoded while its index is still known.
            self.e.here()?;
        }
        if plan.falls_through() {
            self.exit_to_next()?;
        }
        std::mem::take(&mut self.side_exits).into_iter().try_for_each(|path| path(self))?;
        let usual_size = self.e.continue_at(rare_address)?;
        let fault_count = self.faults.len();
        std::mem::take(&mut self.rare_paths).into_iter().try_for_each(|path| path(self))?;
        debug_assert!(self.side_exits.is_empty() && self.rare_paths.is_empty());
        debug_assert_eq!(self.faults.len(), fault_count);
        for (link, label) in &mut self.links {
            link.unlinked = self.e.bind(*label)?;
            self.e.program_address(Gpr::R10, link.target)?;
            self.e.jump(routines().dispatch)?;
        }
        Ok(usual_size)
    }

    /// Jumps to the block for `target`, once there is one.
    pub fn link(&mut self, condition: If, target: u64) -> Emitted {
        let label = self.e.label();
        let jump_end = self.e.patchable_jump(condition, label)?;
        self.links.push((Link { target, jump_end, unlinked: 0 }, label));
        Ok(())
    }

    fn prologue(&mut self, version: u32) -> Emitted {
        self.check_budget()?;
        let first = self.step();
        if self.plan.checks_itself {
            self.check_own_bytes()?;
        }
        if let Some(hook) = self.plan.hook {
            self.hook(hook)?;
        }
        if version > 0 {
            self.free_flags()?;
            self.e.cmp(state::CODE_VERSION.d(), version)?;
            self.rarely(If::b, move |t, back| {
                t.e.mov(state::CODE_VERSION.d(), version)?;
                t.e.mov(state::STASH.d(), version)?;
                t.log(Entry::CodeVersion, 4, back)
            })?;
        }
        if !self.plan.trusted && first.flags.read != 0 && self.records() {
            self.live = flags::ALL;
            self.free_flags()?;
            let copy = self.scratch()?;
            self.e.load(8, copy, state::FLAGS)?;
            self.e.store(8, state::STASH, copy)?;
            self.log_here(Entry::Flags, 4)?;
        }
        if !self.plan.checks_itself && version == 0 && self.plan.trusted && self.plan.hook.is_none()
        {
            self.prepare_loop()?;
        }
        Ok(())
    }

    fn check_own_bytes(&mut self) -> Emitted {
        let plan = self.plan;
        let bytes: Vec<u8> =
            plan.steps.iter().flat_map(PlannedInstruction::encoding).copied().collect();
        self.free_flags()?;
        let code = self.scratch()?;
        let expected = self.scratch()?;
        self.e.program_address(code, plan.start)?;
        let stale = self.out_of_line(move |t| t.park(Parked::Stale, plan.start));
        for (offset, size) in pieces(plan.start, bytes.len()) {
            let mut piece = [0; 8];
            piece[..size].copy_from_slice(&bytes[offset..offset + size]);
            self.e.constant(expected, u64::from_le_bytes(piece))?;
            self.may_fault(Recovery::Deliver { accesses: 0 })?;
            self.e.compare(size, expected, code.at(offset as i64))?;
            self.e.jump_if(If::ne, stale)?;
        }
        self.taken = (0, 0);
        Ok(())
    }

    fn instruction(&mut self, step: &'p PlannedInstruction) -> Emitted {
        match step.form {
            Form::Plain => self.plain(),
            Form::Nothing => Ok(()),
            Form::Access(_, size) if step.instruction.is_save_restore_instruction() => {
                self.save_or_restore(size)
            }
            Form::Access(AccessKind::Load, size) => self.load_form(size),
            Form::Access(AccessKind::Store, size) => self.store_form(size),
            Form::Access(AccessKind::Modify, size) => self.update_form(size),
            Form::Lanes(kind) => self.lanes(kind),
            Form::String => self.string(),
            Form::Push => self.push(),
            Form::Pop => self.pop(),
            Form::Leave => self.leave(),
            Form::PushFlags => self.push_flags(),
            Form::PopFlags => self.pop_flags(),
            Form::Cpuid => self.cpuid(),
            Form::Branch => return self.branch(),
            Form::Jump | Form::Call => return self.jump_or_call(),
            Form::Return => return self.ret(),
            Form::Syscall => return self.syscall(),
        }?;
        self.retired();
        if let Some(capture) = step.capture {
            self.capture(capture)?;
        }
        if step.is_atomic() { self.stamp_atomic(1) } else { Ok(()) }
    }

    /// Notes that the next instruction of generated code may fault.
    pub fn may_fault(&mut self, recovery: Recovery) -> Emitted {
        let ip = self.step().instruction.ip();
        let index = self.index as u8;
        let at = self.e.here()?;
        self.faults.push(FaultPoint { at, ip, index, displaced: self.displaced, recovery });
        Ok(())
    }

    /// Makes a fault of the last instruction that may fault go on here instead.
    pub fn skip_to_here_on_fault(&mut self) -> Emitted {
        let here = self.e.here()?;
        if let Some(point) = self.faults.last_mut() {
            point.recovery = Recovery::Skip { distance: (here - point.at) as u8 };
        }
        Ok(())
    }

    /// Emits the program's instruction, or a variant of it, with the flags that it needs.
    pub fn run(&mut self, variant: Option<Instruction>) -> Emitted {
        let step = self.step();
        self.flags_for_step()?;
        let is_simple = step.form == Form::Plain
            && step.capture.is_none()
            && step.vectors == 0
            && !step.has_access
            && self.records();
        if !is_simple || divides(&step.instruction) {
            self.may_fault(Recovery::Deliver { accesses: 0 })?;
        }
        match variant {
            Some(instruction) => self.e.add_instruction(instruction)?,
            None => self.e.copy(step.encoding())?,
        }
        self.flags_after_step();
        Ok(())
    }

    pub fn state(&self) -> PathState {
        let Self { index, displaced, unchanged, budget, zero, taken, live, .. } = *self;
        PathState { index, displaced, unchanged, budget, zero, taken, live }
    }

    pub fn restore(&mut self, state: PathState) {
        self.index = state.index;
        self.displaced = state.displaced;
        self.unchanged = state.unchanged;
        self.budget = state.budget;
        self.zero = state.zero;
        self.taken = state.taken;
        self.live = state.live;
    }

    fn defer(&mut self, path: impl FnOnce(&mut Self) -> Emitted + 'p) -> (Label, Deferred<'p>) {
        let label = self.e.label();
        let state = self.state();
        let deferred = Box::new(move |t: &mut Self| {
            t.restore(state);
            t.e.bind(label)?;
            path(t)
        });
        (label, deferred)
    }

    /// A path that is emitted right after the main one, in the state that holds now.
    pub fn side_exit(&mut self, path: impl FnOnce(&mut Self) -> Emitted + 'p) -> Label {
        let (label, deferred) = self.defer(path);
        self.side_exits.push(deferred);
        label
    }

    /// The same, for a path that hardly ever runs.
    pub fn out_of_line(&mut self, path: impl FnOnce(&mut Self) -> Emitted + 'p) -> Label {
        let (label, deferred) = self.defer(path);
        self.rare_paths.push(deferred);
        label
    }

    /// Runs `path` on a condition. It is given the address to come back to.
    pub fn rarely(
        &mut self,
        condition: If,
        path: impl FnOnce(&mut Self, u64) -> Emitted + 'p,
    ) -> Emitted {
        const JUMP_SIZE: u64 = 6;
        let back = self.e.here()? + JUMP_SIZE;
        let label = self.out_of_line(move |t| path(t, back));
        self.e.jump_if(condition, label)
    }

    /// Logs the stash at this step's position, and goes on at `back`. The flags must be free.
    pub fn log(&mut self, entry: Entry, size: usize, back: u64) -> Emitted {
        self.call_routine(
            routines().log,
            Tag { entry, size, index: self.index }.encode(),
            Some(back),
        )
    }

    pub fn log_here(&mut self, entry: Entry, size: usize) -> Emitted {
        self.call_routine(routines().log, Tag { entry, size, index: self.index }.encode(), None)
    }

    pub fn call_routine(&mut self, routine: u64, tag: u32, back: Option<u64>) -> Emitted {
        call_routine(self.e, routine, tag, back)
    }

    /// Adds to a slot without touching the flags.
    pub fn count(&mut self, slot: state::Slot, scratch: Gpr) -> Emitted {
        self.e.load(8, scratch, slot)?;
        self.e.load_address(scratch, scratch.at(1))?;
        self.e.store(8, slot, scratch)
    }
}

/// Jumps to a routine that logs under `tag`, and comes back at `back` or right here.
pub(super) fn call_routine(e: &mut Emitter, routine: u64, tag: u32, back: Option<u64>) -> Emitted {
    const STORE_AND_JUMP_SIZE: u64 = 12 + 5;
    e.store_constant(state::TAG, tag)?;
    let after = e.here()? + STORE_AND_JUMP_SIZE;
    e.store_constant(state::BACK, back.unwrap_or(after) as u32)?;
    e.jump(routine)?;
    debug_assert_eq!(e.here()?, after);
    Ok(())
}

/// Offsets and sizes of register-sized pieces that cover `size` bytes from `start`. Each is aligned,
/// because the program may have turned alignment checks on.
pub(super) fn pieces(start: u64, size: usize) -> impl Iterator<Item = (usize, usize)> {
    let piece = move |offset: usize| {
        let alignment = (start + offset as u64).trailing_zeros().min(3);
        (offset < size).then(|| (offset, 1 << alignment.min((size - offset).ilog2())))
    };
    std::iter::successors(piece(0), move |(offset, size)| piece(offset + size))
}

fn divides(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), iced_x86::Mnemonic::Div | iced_x86::Mnemonic::Idiv)
}
