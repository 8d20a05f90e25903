//! Instructions that replay does not compute: their results go into the log.

use iced_x86::{ConditionCode as If, code_asm::*};
use rewake_formats::trace::{AccessKind, Capture};

use super::{
    access::{Access, Address, redirect},
    block::{Recovery, Translator},
    classify::Form,
    scratch::vector,
};
use crate::runtime::{
    emitter::{Emitted, Gpr},
    state::{self, Entry, Parked, Slot},
};

/// Feature bits that `cpuid` may show, as (leaf, subleaf, [eax, ebx, ecx, edx]).
type FeatureMask = (u32, Option<u32>, [u32; 4]);

/// x86-64-v3 and the crypto extensions, so that libraries pick code that replay models.
const V3_FEATURES: [FeatureMask; 3] = [
    // ebx: BMI1, AVX2, BMI2, RDSEED, ADX, SHA. ecx: PKU, OSPKE, GFNI, VAES, VPCLMULQDQ.
    // edx: the hybrid bit and mitigations.
    (7, Some(0), [!0, 0x200c_0128, 0x0000_0718, 0xfc00_8400]),
    // AVX-VNNI, AVX10, APX and more.
    (7, Some(1), [0; 4]),
    // All but SSE4a, XOP, LWP, FMA4, TBM, MONITORX and 3DNow!.
    (0x8000_0001, None, [!0, !0, !0x2021_8840, !0xc000_0000]),
];

/// All but TSX: a transaction would roll the log back too.
const NATIVE_FEATURES: [FeatureMask; 1] = [(7, Some(0), [!0, !0x810, !0, !0])];

/// Where in the stash the bytes go that a captured instruction stored.
fn stored_bytes(capture: Capture) -> Slot {
    state::STASH.plus(Capture { memory: None, ..capture }.size())
}

impl Translator<'_> {
    /// Logs the registers that the step wrote. Stored bytes are in the stash already.
    pub fn capture(&mut self, capture: Capture) -> Emitted {
        let mut offset = 0;
        let mut field = |size: usize| {
            offset += size;
            state::STASH.plus(offset - size)
        };
        for register in Gpr::each(capture.general) {
            self.e.store(8, field(8), register)?;
        }
        for Gpr(number) in Gpr::each(capture.vectors) {
            self.e.store_vector(false, field(32), vector(number, 32))?;
        }
        self.taken = (0, 0);
        let scratch = self.scratch()?;
        if capture.flags {
            self.flags_to_register()?;
            self.e.mov(state::PROGRAM_STACK.q(), rsp)?;
            self.e.mov(rsp, state::STACK_TOP.q())?;
            self.e.pushfq()?;
            self.e.pop(scratch.q())?;
            self.e.mov(rsp, state::PROGRAM_STACK.q())?;
            self.e.store(4, field(4), scratch)?;
        }
        if capture.mxcsr {
            self.e.stmxcsr(field(4).d())?;
        }
        if capture.fs_base {
            self.e.rdfsbase(scratch.q())?;
            self.e.store(8, state::FS_BASE, scratch)?;
            self.e.store(8, field(8), scratch)?;
        }
        if capture.size() > 0 {
            self.free_flags()?;
            self.log_here(Entry::Capture, capture.size())?;
        }
        self.count(state::CAPTURED, scratch)
    }

    /// After a captured store: copies what it left in memory to the mirror and the stash.
    ///
    /// It cannot simply run twice, since an x87 store also pops.
    pub fn read_back(&mut self, size: usize, address: Address) -> Emitted {
        let Some(capture) = self.step().capture else { return Ok(()) };
        self.retired();
        let stored = stored_bytes(capture).into();
        self.copy_memory(size, stored, address.real, Some(Recovery::Deliver { accesses: 0 }))?;
        let mirror = self.linear(address.mirror)?;
        self.copy_memory(size, mirror, stored, None)
    }

    /// After a captured instruction has run on the mirror: copies what it left there to the stash.
    pub fn stash_stored(&mut self, size: usize, address: Address) -> Emitted {
        let Some(capture) = self.step().capture else { return Ok(()) };
        self.copy_memory(size, stored_bytes(capture).into(), address.mirror, None)
    }

    /// `xsave`, `xrstor` and their kin. They run on real memory, as their full size varies.
    pub fn save_or_restore(&mut self, size: usize) -> Emitted {
        let step = self.step();
        let is_save = !matches!(step.form, Form::Access(AccessKind::Load, _));
        let base = self.address_in_register()?;
        let address = self.address_at(base, 0)?;
        self.check(size, address, if is_save { Access::STORE } else { Access::LOAD })?;
        self.run(Some(redirect(&step.instruction, address.real)))?;
        if is_save { self.read_back(size, address) } else { Ok(()) }
    }

    pub fn push_flags(&mut self) -> Emitted {
        let slot = self.address_at(Gpr::RSP, -8)?;
        self.check(8, slot, Access::STORE)?;
        self.run(None)?;
        let top = self.address_at(Gpr::RSP, 0)?;
        self.read_back(8, top)
    }

    pub fn pop_flags(&mut self) -> Emitted {
        let ip = self.step().instruction.ip();
        let value = self.scratch()?;
        let top = self.address_at(Gpr::RSP, 0)?;
        self.may_fault(Access::LOAD.recovery())?;
        self.e.load(8, value, top.real)?;
        self.free_flags()?;
        self.e.test(value.d(), state::TRAP_FLAG as i32)?;
        let steps_itself = self.out_of_line(move |t| t.park(Parked::SingleStepping, ip));
        self.e.jump_if(If::ne, steps_itself)?;
        self.check_value(value, 8, top.mirror, Access::LOAD)?;
        self.run(None)
    }

    pub fn cpuid(&mut self) -> Emitted {
        self.free_flags()?;
        let leaf = self.scratch()?;
        let subleaf = self.scratch()?;
        self.e.mov(leaf.d(), eax)?;
        self.e.mov(subleaf.d(), ecx)?;
        self.run(None)?;
        let masks = if self.plan.policy.native_cpu { &NATIVE_FEATURES[..] } else { &V3_FEATURES };
        for &(number, subnumber, mask) in masks {
            let other = self.e.label();
            for (register, wanted) in [(leaf, Some(number)), (subleaf, subnumber)] {
                if let Some(wanted) = wanted {
                    self.e.cmp(register.d(), wanted)?;
                    self.e.jump_if(If::ne, other)?;
                }
            }
            for (register, bits) in [eax, ebx, ecx, edx].into_iter().zip(mask) {
                self.e.and(register, bits)?;
            }
            self.e.bind(other)?;
        }
        Ok(())
    }
}
