//! Compiles hot blocks to the host's code, with Cranelift.
//!
//! A [`Unit`] is some blocks with one entry. It works on the same [`Machine`](crate::Machine) as the interpreter,
//! does the common instructions itself, and calls the interpreter for the others. Where a case is
//! rare, such as a NaN or a part of the mirror that is not allocated yet, it *stops* before that
//! instruction, and its caller interprets. So the interpreter alone defines every result.

mod emitter;
mod flags;
mod flow;
mod integer;
mod logging;
mod memory;
mod native;
mod paths;
mod vector;

use std::sync::atomic::{AtomicU32, Ordering};

use cranelift_codegen::{
    Context,
    control::ControlPlane,
    ir::Function,
    isa::OwnedTargetIsa,
    settings::{self, Configurable},
};
use emitter::Emitter;
pub use flags::may_read_flags;
use native::Appetite;
pub(crate) use native::Frame;
pub use native::{Entry, Linked, Progress};

use crate::{Block, Routine, Step};

/// What a block must do beside its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Duties {
    /// The mirror's [`bits`](crate::Mirror::bits). They are the same for all blocks of a unit.
    pub mirror_bits: u8,
    /// Fill [`Log::accesses`](crate::Log::accesses).
    pub log_accesses: bool,
    /// Leave [`Log::wide`](crate::Log::wide) out, so that wide accesses have no values.
    pub omit_wide: bool,
    /// Fill [`Log::blocks`](crate::Log::blocks).
    pub log_block: bool,
    /// Put its last instruction in [`Log::transfers`](crate::Log::transfers).
    pub log_transfer: bool,
    /// Leave the status flags right when it goes on to the next instruction.
    pub flags_at_next: bool,
    /// Leave them right when it jumps.
    pub flags_at_target: bool,
}

/// Consecutive instructions, of which only the last may jump. None may be [repeated](crate::is_repeated).
pub struct BasicBlock {
    /// At least one.
    pub steps: Vec<Step>,
    /// What it must do beside them.
    pub duties: Duties,
}

impl BasicBlock {
    /// Its address.
    pub fn ip(&self) -> u64 {
        self.steps[0].instruction.ip()
    }

    /// Where it may jump to within a unit. A call, a return and an indirect jump leave it.
    pub fn targets(&self) -> impl Iterator<Item = u64> + use<> {
        let last = &self.steps[self.steps.len() - 1].instruction;
        let is_conditional = last.is_jcc_short_or_near();
        let is_direct = is_conditional || last.is_jmp_short_or_near();
        let taken = is_direct.then(|| last.near_branch_target());
        is_conditional.then(|| last.next_ip()).into_iter().chain(taken)
    }
}

/// Compiled blocks. Any number of threads can [link](Linked) it.
pub struct Unit {
    id: u32,
    ip: u64,
    /// It does nothing unless so many instructions may run.
    least_budget: u32,
    appetite: Appetite,
    code: Box<[u8]>,
    stops: Vec<Stop>,
    /// The code holds their addresses, so they must not move.
    #[allow(clippy::vec_box)]
    _interpreted: Vec<Box<Routine>>,
}

impl Unit {
    /// The most instructions in a unit.
    pub const MAX_LENGTH: usize = 256;
    /// The most words that the probe of one instruction may read.
    const MAX_PROBE: usize = 12;

    /// Whether an instruction's probe is small enough.
    pub fn can_hold(step: &Step) -> bool {
        step.probe.words() <= Self::MAX_PROBE
    }

    /// The bytes of host code.
    pub fn size(&self) -> usize {
        self.code.len()
    }
}

/// A place where a unit returns to its caller, with what it has not yet entered in the frame.
#[derive(Clone, Copy)]
struct Stop {
    ip: u64,
    /// With those of `block`.
    retired: u32,
    logged: Logged,
    /// The part of a block that lies before it, if any.
    block: Option<Begun>,
}

#[derive(Clone, Copy)]
struct Begun {
    block: Block,
    is_logged: bool,
    last_tag: u32,
}

/// Bytes written past the end of each column of the log.
type Logged = [u32; native::COLUMNS];

/// Makes [`Unit`]s.
pub struct Compiler {
    isa: OwnedTargetIsa,
    /// What calls a unit from Rust, and what returns to it from an address without a unit.
    enter: Box<[u8]>,
    leave: Box<[u8]>,
    units: AtomicU32,
}

impl Compiler {
    /// None on a host whose code is not tested against the interpreter.
    pub fn new() -> Option<Self> {
        if !cfg!(all(target_arch = "x86_64", unix)) {
            return None;
        }
        let mut flags = settings::builder();
        let verify = if cfg!(debug_assertions) { "true" } else { "false" };
        // Tail calls need frame pointers.
        for (name, value) in [("preserve_frame_pointers", "true"), ("enable_verifier", verify)] {
            flags.set(name, value).ok()?;
        }
        let isa = cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()?;
        let enter = generate(&isa, flow::enter(isa.default_call_conv()))?;
        let leave = generate(&isa, flow::leave())?;
        Some(Self { isa, enter, leave, units: AtomicU32::new(1) })
    }

    /// Compiles blocks, each of which is among the [`targets`](BasicBlock::targets) of an earlier one.
    /// A unit must be able to [hold](Unit::can_hold) them. None if they are better left to the interpreter.
    pub fn compile(&self, blocks: &[BasicBlock]) -> Option<Unit> {
        let steps = || blocks.iter().flat_map(|block| &block.steps);
        assert!((1..=Unit::MAX_LENGTH).contains(&steps().count()) && steps().all(Unit::can_hold));
        let id =
            self.units.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_add(1));
        let id = id.ok()?;
        let mut function = flow::unit_function();
        let mut emitter = Emitter::new(&mut function, &*self.isa, id, blocks);
        emitter.unit();
        let Emitter { stops, interpreted, paths, .. } = emitter;
        Some(Unit {
            id,
            ip: blocks[0].ip(),
            least_budget: paths.prepaid(0),
            appetite: Appetite {
                logs_accesses: blocks.iter().any(|block| block.duties.log_accesses),
                probed_words: steps().map(|step| step.probe.words()).max().unwrap_or(0),
            },
            code: generate(&self.isa, function)?,
            stops,
            _interpreted: interpreted,
        })
    }
}

/// Code that runs at any address. None if it would need a library function that the CPU lacks.
fn generate(isa: &OwnedTargetIsa, function: Function) -> Option<Box<[u8]>> {
    let mut context = Context::for_function(function);
    let compiled = context.compile(&**isa, &mut ControlPlane::default());
    debug_assert!(compiled.is_ok(), "{:?}", compiled.err());
    let compiled = compiled.ok()?;
    compiled.buffer.relocs().is_empty().then(|| compiled.code_buffer().into())
}
