//! Compiles hot blocks to the host's code.
//!
//! The host is an x86-64 machine too, so most instructions compute for themselves: they are encoded anew,
//! with other registers and with a checked place in the mirror as their operand in memory. The interpreter
//! runs the others on a *detour*. Where a case is rare, such as a part of the mirror that is not allocated
//! yet, the code *stops* before that instruction, and its caller interprets.
//!
//! A *unit* is some blocks with one entry. Registers stay in the host's from one unit to the next.

mod actions;
mod address;
mod assembler;
mod emitter;
mod flags;
mod flow;
mod frame;
mod gate;
mod halts;
mod instructions;
mod linked;
mod links;
mod logging;
mod memory;
mod native;
mod paths;
mod registers;

pub use assembler::jump_code;
pub use flags::may_read_flags;
pub use linked::{Entry, Linked, Progress};

use crate::Step;

/// The most instructions in a unit.
pub const MAX_UNIT_LENGTH: usize = 256;

/// What a block must do beside its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The most words that the probe of one instruction may read.
    const MAX_PROBE: usize = 12;

    /// Whether an instruction's probe is small enough.
    pub fn can_hold(step: &Step) -> bool {
        step.probe.words() <= Self::MAX_PROBE
    }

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

/// Whether this host can run compiled code: it must be x86-64-v3.
pub fn can_compile() -> bool {
    #[cfg(all(target_arch = "x86_64", unix))]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        has!("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
            && has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe")
    }
    #[cfg(not(all(target_arch = "x86_64", unix)))]
    false
}
