//! Masked moves, gathers and scatters, which access only their active lanes.
//!
//! A first pass reads each active lane, the instruction takes effect, and a second pass logs. So no
//! lane reaches the log unless all have succeeded. A modelled instruction's lanes go through the
//! mirror. A captured one's are listed whole, since replay may not know its mask or its indices.

use iced_x86::{Code, ConditionCode as If, Instruction, MemoryOperand, Mnemonic, Register};
use rewake_formats::trace::AccessKind;

use super::{
    access::{Access, operand_of, redirect},
    block::{Recovery, Translator},
    scratch::vector,
};
use crate::runtime::{
    emitter::{Emitted, Gpr},
    state::{self, Entry},
};

/// How an instruction's lanes map to addresses, and the scratch registers that walk them.
#[derive(Clone, Copy)]
struct Lanes {
    size: usize,
    count: usize,
    /// For a gather or scatter: the size of an index, and its scale.
    indices: Option<(usize, u32)>,
    base: Gpr,
    remaining: Gpr,
    lane: Gpr,
    address: Gpr,
    value: Gpr,
}

impl Translator<'_> {
    pub fn lanes(&mut self, kind: AccessKind) -> Emitted {
        let step = self.step();
        self.free_flags()?;
        let lanes = self.describe_lanes()?;
        let Lanes { size, lane, address, value, .. } = lanes;
        let in_mirror = self.mirror_scratch()?;
        self.find_active_lanes(lanes)?;
        let old = state::LANE_OLD.indexed(lane.sized(8), size);
        let new = state::LANE_NEW.indexed(lane.sized(8), size);
        let listed = step.capture.is_some();
        if !listed {
            self.prepare_lane_values(kind, lanes)?;
        }

        self.each_lane(lanes, |t| {
            t.may_fault(Access { second: false, is_store: kind.writes() }.recovery())?;
            t.e.load(size, value, address.at(0))?;
            t.e.store(size, old, value)?;
            // The real instruction decides whether a captured lane faults.
            if listed { t.forget_lane_on_fault(lanes) } else { Ok(()) }
        })?;

        if listed || kind.writes() {
            let moved = step.instruction.is_ip_rel_memory_operand();
            self.run(moved.then(|| redirect(&step.instruction, lanes.base.at(0))))?;
            self.retired();
            self.free_flags()?;
        } else {
            self.assemble_lanes(lanes)?;
        }

        self.each_lane(lanes, |t| {
            t.e.load(size, value, old)?;
            if listed {
                return t.list_lane(kind, lanes);
            }
            let mirror = t.address_in_loop(address, in_mirror)?.mirror;
            t.e.store(8, state::ACCESS, lane)?;
            t.check_value(value, size, mirror, Access::LOAD)?;
            if kind.writes() {
                t.e.load(size, value, new)?;
                t.e.store(size, mirror, value)?;
            }
            Ok(())
        })?;
        self.e.mov(state::ACCESS.q(), 0)
    }

    fn describe_lanes(&mut self) -> Emitted<Lanes> {
        let instruction = &self.step().instruction;
        let size = instruction.memory_size().element_size();
        let mut count = instruction.memory_size().size() / size;
        let mut indices = None;
        let base = if let Some(wide_indices) = instruction.vsib() {
            let index = instruction.memory_index();
            let index_size = if wide_indices { 8 } else { 4 };
            let data =
                instruction.op_register(u32::from(instruction.op0_register() == Register::None));
            count = (index.size() / index_size).min(data.size() / size);
            indices = Some((index_size, instruction.memory_index_scale()));
            self.store_any_vector(state::LANE_INDICES, index)?;
            let base = self.scratch()?;
            match (MemoryOperand { index: Register::None, scale: 1, ..operand_of(instruction) }) {
                start if start.base == Register::None => {
                    self.e.constant(base, start.displacement as u64)?
                }
                start => self.e.load_address(base, start)?,
            }
            if instruction.memory_segment() == Register::FS {
                self.e.add(base.q(), state::FS_BASE.q())?;
            }
            base
        } else {
            self.address_in_register()?
        };
        let remaining = self.scratch()?;
        let lane = self.scratch()?;
        let address = self.scratch()?;
        let value = self.scratch()?;
        Ok(Lanes { size, count, indices, base, remaining, lane, address, value })
    }

    /// Stores a vector register, also one that only an EVEX encoding can name.
    fn store_any_vector(&mut self, to: state::Slot, register: Register) -> Emitted {
        let number = register.number() as u8;
        self.e.store_vector(false, to, if number < 16 { register } else { vector(number, 64) })
    }

    fn find_active_lanes(&mut self, lanes: Lanes) -> Emitted {
        let instruction = &self.step().instruction;
        let Lanes { remaining: active, value: spare, .. } = lanes;
        if instruction.op_mask() == Register::None {
            let mask = instruction.op_register(if lanes.indices.is_some() { 2 } else { 1 });
            let code = match (lanes.size, mask.size()) {
                (4, 16) => Code::VEX_Vmovmskps_r32_xmm,
                (4, _) => Code::VEX_Vmovmskps_r32_ymm,
                (_, 16) => Code::VEX_Vmovmskpd_r32_xmm,
                _ => Code::VEX_Vmovmskpd_r32_ymm,
            };
            self.e.add_instruction(Instruction::with2(code, active.sized(4), mask)?)?;
        } else {
            let read =
                Instruction::with2(Code::VEX_Kmovq_r64_kr, active.sized(8), instruction.op_mask());
            self.e.add_instruction(read?)?;
        }
        if instruction.is_broadcast() {
            self.e.neg(active.q())?;
            self.e.sbb(active.q(), active.q())?;
        }
        self.e.constant(spare, u64::MAX >> (64 - lanes.count))?;
        self.e.and(active.q(), spare.q())?;
        if packs_lanes(instruction.mnemonic()) {
            self.e.pext(active.q(), spare.q(), active.q())?;
        }
        self.e.store(8, state::LANE_MASK, active)
    }

    /// Fills the buffers with what inactive lanes will hold, or with what a store writes.
    fn prepare_lane_values(&mut self, kind: AccessKind, lanes: Lanes) -> Emitted {
        let instruction = &self.step().instruction;
        if kind.writes() {
            return self.e.store_vector(false, state::LANE_NEW, instruction.op2_register());
        }
        let mut kept = 0;
        if lanes.indices.is_some() {
            self.e.store_vector(false, state::LANE_OLD, instruction.op0_register())?;
            kept = lanes.count * lanes.size;
        }
        (kept..32).step_by(8).try_for_each(|offset| self.e.mov(state::LANE_OLD.plus(offset).q(), 0))
    }

    /// Gives a masked load or a gather its result, from the values that were read once.
    fn assemble_lanes(&mut self, lanes: Lanes) -> Emitted {
        let instruction = &self.step().instruction;
        self.e.load_vector(false, instruction.op0_register(), state::LANE_OLD)?;
        if lanes.indices.is_some() {
            let mask = vector(instruction.op2_register().number() as u8, 16);
            self.e.add_instruction(Instruction::with3(
                Code::VEX_Vpxor_xmm_xmm_xmmm128,
                mask,
                mask,
                mask,
            )?)?;
        }
        Ok(())
    }

    /// Runs `body` with the number and address of each active lane.
    fn each_lane(&mut self, lanes: Lanes, body: impl FnOnce(&mut Self) -> Emitted) -> Emitted {
        let Lanes { base, remaining, lane, address, .. } = lanes;
        let done = self.e.label();
        self.e.load(8, remaining, state::LANE_MASK)?;
        let next = self.e.here()?;
        self.e.bsf(lane.q(), remaining.q())?;
        self.e.jump_if(If::e, done)?;
        self.e.btr(remaining.q(), lane.q())?;
        if let Some((size, scale)) = lanes.indices {
            let code = if size == 4 { Code::Movsxd_r64_rm32 } else { Code::Mov_r64_rm64 };
            let index = state::LANE_INDICES.indexed(lane.sized(8), size);
            self.e.add_instruction(Instruction::with2(code, address.sized(8), index)?)?;
            self.e.lea(address.q(), base.q() + address.q() * scale)?;
            if self.step().instruction.memory_base().is_gpr32() {
                self.e.mov(address.d(), address.d())?;
            }
        } else {
            self.e.lea(address.q(), base.q() + lane.q() * lanes.size as u32)?;
        }
        body(self)?;
        self.e.jump(next)?;
        self.e.bind(done).map(drop)
    }

    fn forget_lane_on_fault(&mut self, lanes: Lanes) -> Emitted {
        let loaded = self.e.label();
        self.e.jump(loaded)?;
        self.skip_to_here_on_fault()?;
        self.e.btr(state::LANE_MASK.q(), lanes.lane.q())?;
        self.e.bind(loaded).map(drop)
    }

    /// Logs a captured instruction's lane, whose old value is in the value register.
    fn list_lane(&mut self, kind: AccessKind, lanes: Lanes) -> Emitted {
        let Lanes { size, address, value, .. } = lanes;
        self.e.store(8, state::STASH, address)?;
        self.e.store(8, state::STASH.plus(8), value)?;
        if !kind.writes() {
            return self.log_here(Entry::ListedLoad, 8 + size);
        }
        self.may_fault(Recovery::Deliver { accesses: 0 })?;
        self.e.load(size, value, address.at(0))?;
        self.skip_to_here_on_fault()?;
        self.e.store(8, state::STASH.plus(8 + size), value)?;
        self.log_here(Entry::ListedStore, 8 + 2 * size)
    }
}

/// Whether the active lanes lie side by side in memory.
fn packs_lanes(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Vcompresspd
            | Vcompressps
            | Vpcompressb
            | Vpcompressw
            | Vpcompressd
            | Vpcompressq
            | Vexpandpd
            | Vexpandps
            | Vpexpandb
            | Vpexpandw
            | Vpexpandd
            | Vpexpandq
    )
}
