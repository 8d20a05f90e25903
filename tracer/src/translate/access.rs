//! Loads and stores: read memory once, compare it with the mirror, and log only a difference.

use iced_x86::{
    Code, ConditionCode as If, Instruction, MemoryOperand, Mnemonic, OpCodeOperandKind, OpKind,
    Register,
};

use super::{
    block::{Recovery, Translator, pieces},
    classify::{has_bit_offset, is_legacy, memory_operand, register_bits},
    plan::PlannedInstruction,
};
use crate::runtime::{
    emitter::{Emitted, Gpr},
    state::{self, Entry},
};

/// A place in the program's memory, and the same place in the mirror.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub real: MemoryOperand,
    pub mirror: MemoryOperand,
}

/// The place in a mirror of 4 GiB for an operand that has a base or an index, and no segment.
fn in_full_mirror(real: MemoryOperand) -> MemoryOperand {
    let low = |part: Register| if part.is_gpr() { Gpr::of(part).sized(4) } else { part };
    let displacement = i64::from(real.displacement as i32);
    MemoryOperand {
        base: low(real.base),
        index: low(real.index),
        displacement,
        displ_size: u32::from(displacement != 0),
        segment_prefix: Register::GS,
        ..real
    }
}

impl Address {
    fn new(real: MemoryOperand) -> Self {
        Self { real, mirror: in_full_mirror(real) }
    }
}

/// Which access of its instruction a check belongs to.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub second: bool,
    pub is_store: bool,
}

impl Access {
    pub const LOAD: Self = Self { second: false, is_store: false };
    pub const STORE: Self = Self { second: false, is_store: true };

    pub const fn second(self) -> Self {
        Self { second: true, ..self }
    }

    pub fn recovery(self) -> Recovery {
        let accesses = self.second.into();
        if self.is_store {
            Recovery::DeliverAsStore { accesses }
        } else {
            Recovery::Deliver { accesses }
        }
    }

    fn entry(self) -> Entry {
        if self.second { Entry::SecondMiss } else { Entry::Miss }
    }
}

/// What a check leaves behind of the value that it read.
pub(super) enum Checked {
    InRegister(Gpr),
    OnlyInMirror,
}

/// The instruction's memory operand, less its segment.
pub(super) fn operand_of(instruction: &Instruction) -> MemoryOperand {
    let base = instruction.memory_base();
    let index = instruction.memory_index();
    let displacement = i64::from(instruction.memory_displacement32() as i32);
    let scale = instruction.memory_index_scale();
    let size = u32::from(displacement != 0);
    MemoryOperand::new(base, index, scale, displacement, size, false, Register::None)
}

/// The instruction with another memory operand.
pub(super) fn redirect(instruction: &Instruction, to: impl Into<MemoryOperand>) -> Instruction {
    let to = to.into();
    let mut new = *instruction;
    new.set_code(match new.code() {
        Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
        Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
        Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
        Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
        Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
        Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
        Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
        Code::Mov_moffs64_RAX => Code::Mov_rm64_r64,
        code => code,
    });
    new.set_segment_prefix(to.segment_prefix);
    new.set_memory_base(to.base);
    new.set_memory_index(to.index);
    new.set_memory_index_scale(to.scale);
    new.set_memory_displacement64(to.displacement as u64);
    new.set_memory_displ_size(to.displ_size);
    new.set_has_lock_prefix(false);
    new.set_has_xacquire_prefix(false);
    new.set_has_xrelease_prefix(false);
    new
}

/// Whether it names ah, bh, ch or dh, which cannot be encoded beside the newer registers.
fn has_high_byte(instruction: &Instruction) -> bool {
    (0..instruction.op_count())
        .any(|operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand)))
}

/// The instruction with a register in place of its memory operand, if that does the same.
pub(super) fn on_register(instruction: &Instruction, register: Gpr) -> Option<Instruction> {
    let operand = memory_operand(instruction)?;
    let size = match instruction.op_code().op_kind(operand) {
        OpCodeOperandKind::r8_or_mem => 1,
        OpCodeOperandKind::r16_or_mem => 2,
        OpCodeOperandKind::r32_or_mem => 4,
        OpCodeOperandKind::r64_or_mem => 8,
        _ => return None,
    };
    if size != instruction.memory_size().size() || has_high_byte(instruction) {
        return None;
    }
    let mut new = redirect(instruction, MemoryOperand::default());
    new.set_op_kind(operand, OpKind::Register);
    new.set_op_register(operand, register.sized(size));
    Some(new)
}

impl PlannedInstruction {
    /// Whether it is a plain load whose destination can be compared with the mirror afterwards.
    pub(super) fn loads_in_place(&self) -> bool {
        use Mnemonic::*;
        let instruction = &self.instruction;
        let destination = register_bits(instruction.op0_register()).0;
        matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd)
            && self.capture.is_none()
            && destination != 0
            && destination & (self.needs | Gpr::RSP.bit()) == 0
    }
}

impl Translator<'_> {
    /// A scratch register that can stand in the step's own memory operand.
    pub fn address_scratch(&mut self) -> Emitted<Gpr> {
        self.scratch_among(self.address_registers())
    }

    fn address_registers(&self) -> u16 {
        if has_high_byte(&self.step().instruction) { 0xff } else { u16::MAX }
    }

    /// The step's memory operand.
    pub fn address(&mut self) -> Emitted<Address> {
        let address = self.operand_address()?;
        self.fit_for_mirror(address)
    }

    /// The place `[base + offset]`, for as long as `base` keeps its value.
    pub fn address_at(&mut self, base: Gpr, offset: i64) -> Emitted<Address> {
        self.fit_for_mirror(Address::new(base.at(offset)))
    }

    fn fit_for_mirror(&mut self, address: Address) -> Emitted<Address> {
        match self.mirror_scratch()? {
            None if self.records() => {
                Ok(Address { mirror: self.respelled(address.mirror)?, ..address })
            }
            register => self.masked(address, register),
        }
    }

    /// The same place, with its registers in other roles where that is possible.
    ///
    /// AMD's CPUs guess that a load takes its value from the last store with the same base, index and
    /// displacement, whatever the segment. Each wrong guess costs as much as a mispredicted branch.
    fn respelled(&mut self, mirror: MemoryOperand) -> Emitted<MemoryOperand> {
        Ok(match (mirror.base, mirror.index, mirror.scale) {
            (Register::ESP, Register::None, _) => {
                let zero = self.zero_among(self.address_registers())?;
                MemoryOperand { index: zero.sized(4), scale: 1, ..mirror }
            }
            (Register::None | Register::ESP, ..) => mirror,
            (base, Register::None, _) => MemoryOperand {
                base: Register::None,
                index: base,
                scale: 1,
                displ_size: 4,
                ..mirror
            },
            (base, index, 1) => MemoryOperand { base: index, index: base, ..mirror },
            _ => mirror,
        })
    }

    /// The place `[base]`, within a loop. The register must have been taken before the loop.
    pub fn address_in_loop(&mut self, base: Gpr, register: Option<Gpr>) -> Emitted<Address> {
        self.masked(Address::new(base.at(0)), register)
    }

    /// A register for a place in the mirror, if mirrors may be smaller than 4 GiB.
    pub fn mirror_scratch(&mut self) -> Emitted<Option<Gpr>> {
        let is_needed = self.plan.policy.masks_addresses && self.records();
        is_needed.then(|| self.address_scratch()).transpose()
    }

    /// Reduces the place in the mirror to the thread's own size of mirror.
    fn masked(&mut self, address: Address, register: Option<Gpr>) -> Emitted<Address> {
        let Some(register) = register else { return Ok(address) };
        self.free_flags()?;
        let low_half = MemoryOperand { segment_prefix: Register::None, ..address.mirror };
        self.e.load_address(register, low_half)?;
        self.e.and(register.d(), state::MIRROR_MASK.d())?;
        let mirror = MemoryOperand { segment_prefix: Register::GS, ..register.at(0) };
        Ok(Address { mirror, ..address })
    }

    /// The step's memory operand, for a mirror of 4 GiB. Most are used as they are.
    fn operand_address(&mut self) -> Emitted<Address> {
        let instruction = &self.step().instruction;
        let operand = operand_of(instruction);
        let has_registers = operand.base != Register::None || operand.index != Register::None;
        let is_relative = instruction.is_ip_rel_memory_operand();
        let is_constant = is_relative || !has_registers;
        let constant = instruction.memory_displacement64();
        if instruction.memory_segment() == Register::FS {
            let base = self.address_scratch()?;
            if !has_registers && constant == operand.displacement as u64 {
                self.e.load(8, base, state::FS_BASE)?;
                return Ok(Address::new(base.at(operand.displacement)));
            }
            let offset = self.scratch()?;
            self.e.relocations.is_pinned |= is_relative;
            match is_constant {
                true => self.e.constant(offset, constant)?,
                false => self.e.load_address(offset, operand)?,
            }
            self.e.load(8, base, state::FS_BASE)?;
            self.e.lea(base.q(), base.q() + offset.q())?;
            return Ok(Address::new(base.at(0)));
        }
        if !is_constant && i32::try_from(operand.displacement + state::STASH_SIZE as i64).is_err() {
            // The pieces of a large operand would be out of a displacement's reach.
            let base = self.address_scratch()?;
            self.e.load_address(base, operand)?;
            return Ok(Address::new(base.at(0)));
        }
        if !is_constant {
            return Ok(Address::new(operand));
        }
        if i32::try_from(constant.saturating_add(state::STASH_SIZE as u64)).is_ok() {
            self.e.relocations.is_pinned |= is_relative;
            let real = MemoryOperand::with_displ(constant, 8);
            return Ok(Address {
                real,
                mirror: MemoryOperand { segment_prefix: Register::GS, ..real },
            });
        }
        self.e.relocations.is_pinned |= !is_relative;
        let mirror = MemoryOperand::with_displ(constant & u64::from(u32::MAX), 4);
        let mirror = MemoryOperand { segment_prefix: Register::GS, ..mirror };
        let base = self.address_scratch()?;
        self.e.program_address(base, constant)?;
        Ok(Address { real: base.at(0), mirror })
    }

    /// The step's address in a register of its own, which the step cannot change.
    pub fn address_in_register(&mut self) -> Emitted<Gpr> {
        let real = self.operand_address()?.real;
        let is_scratch = register_bits(real.base).0 & self.taken.0 != 0;
        let base = if is_scratch { Gpr::of(real.base) } else { self.address_scratch()? };
        self.e.load_address(base, real)?;
        Ok(base)
    }

    /// For a bit test with a register offset: moves `base` to the word that holds the bit, and gives
    /// the instruction with its offset reduced to that word.
    pub fn reach_bit(&mut self, base: Gpr, size: usize) -> Emitted<Instruction> {
        let mut instruction = self.step().instruction;
        if has_bit_offset(&instruction) {
            self.free_flags()?;
            let offset = instruction.op1_register();
            let bit = self.scratch()?;
            let extend =
                [Code::Movsx_r64_rm16, Code::Movsxd_r64_rm32, Code::Mov_r64_rm64][size / 4];
            self.e.add_instruction(Instruction::with2(extend, bit.sized(8), offset)?)?;
            self.e.sar(bit.q(), (8 * size).ilog2())?;
            self.e.lea(base.q(), base.q() + bit.q() * size as u32)?;
            self.e.mov(bit.d(), Gpr::of(offset).d())?;
            self.e.and(bit.d(), 8 * size as i32 - 1)?;
            instruction.set_op1_register(bit.sized(size));
        }
        Ok(instruction)
    }

    /// Compares a value that came from memory with the mirror.
    pub fn check_value(
        &mut self,
        value: Gpr,
        size: usize,
        mirror: MemoryOperand,
        access: Access,
    ) -> Emitted {
        if !self.records() {
            return Ok(());
        }
        self.clobbering_flags(|t| {
            t.e.compare(size, value, mirror)?;
            t.rarely(If::ne, move |t, back| {
                t.e.store(size, mirror, value)?;
                t.e.store(8, state::STASH, value)?;
                t.log(access.entry(), size, back)
            })
        })
    }

    /// Loads up to 8 bytes into `value`, and checks them.
    pub fn checked_load(
        &mut self,
        value: Gpr,
        size: usize,
        address: Address,
        access: Access,
    ) -> Emitted {
        self.may_fault(access.recovery())?;
        self.e.load(size, value, address.real)?;
        self.check_value(value, size, address.mirror, access)
    }

    /// A register to load into. One that holds a constant address is free once the load is done.
    pub fn value_scratch(&mut self, address: Address) -> Emitted<Gpr> {
        let holds_constant = address.real.base != Register::None
            && (address.mirror.base, address.mirror.index) == (Register::None, Register::None);
        if holds_constant { Ok(Gpr::of(address.real.base)) } else { self.scratch() }
    }

    /// Reads memory of any size and brings the mirror up to date.
    pub fn check(&mut self, size: usize, address: Address, access: Access) -> Emitted<Checked> {
        match size {
            1 | 2 | 4 | 8 => {
                let value =
                    if access.is_store { self.scratch()? } else { self.value_scratch(address)? };
                self.checked_load(value, size, address, access)?;
                return Ok(Checked::InRegister(value));
            }
            16 | 32 => self.check_vector(size, address, access)?,
            _ => {
                self.copy_memory(size, state::STASH.into(), address.real, Some(access.recovery()))?;
                self.check_stash(size, address)?;
            }
        }
        Ok(Checked::OnlyInMirror)
    }

    fn check_vector(&mut self, size: usize, address: Address, access: Access) -> Emitted {
        let legacy = is_legacy(&self.step().instruction);
        self.prefetch(address)?;
        let value = self.vector_scratch(size)?;
        let copy = if legacy { self.vector_scratch(size)? } else { value };
        self.may_fault(access.recovery())?;
        self.e.load_vector(legacy, value, address.real)?;
        self.free_flags()?;
        let (xor, test) = match size {
            _ if legacy => (Code::Pxor_xmm_xmmm128, Code::Ptest_xmm_xmmm128),
            16 => (Code::VEX_Vpxor_xmm_xmm_xmmm128, Code::VEX_Vptest_xmm_xmmm128),
            _ => (Code::VEX_Vpxor_ymm_ymm_ymmm256, Code::VEX_Vptest_ymm_ymmm256),
        };
        let difference = if legacy {
            self.e.load_vector(legacy, copy, address.mirror)?;
            Instruction::with2(xor, copy, value)?
        } else {
            Instruction::with3(xor, value, value, address.mirror)?
        };
        self.e.add_instruction(difference)?;
        self.e.add_instruction(Instruction::with2(test, copy, copy)?)?;
        self.rarely(If::ne, move |t, back| {
            if !legacy {
                // The same xor again gives the value back.
                t.e.add_instruction(difference)?;
            }
            t.e.store_vector(legacy, address.mirror, value)?;
            t.e.store_vector(legacy, state::STASH, value)?;
            t.log(access.entry(), size, back)
        })
    }

    /// The mirror operand in a form that can be offset without wrapping at the mirror's end.
    pub fn linear(&mut self, mirror: MemoryOperand) -> Emitted<MemoryOperand> {
        let base = self.scratch()?;
        self.e.load_address(base, MemoryOperand { segment_prefix: Register::None, ..mirror })?;
        Ok(MemoryOperand { segment_prefix: Register::GS, ..base.at(0) })
    }

    /// Copies memory in pieces. `fault` says what a fault on the source means.
    pub fn copy_memory(
        &mut self,
        size: usize,
        to: MemoryOperand,
        from: MemoryOperand,
        fault: Option<Recovery>,
    ) -> Emitted {
        let carrier = self.scratch()?;
        for (offset, size) in pieces(0, size) {
            if let Some(recovery) = fault {
                self.may_fault(recovery)?;
            }
            self.e.load(size, carrier, offset_by(from, offset))?;
            self.e.store(size, offset_by(to, offset), carrier)?;
        }
        self.taken.0 &= !carrier.bit();
        Ok(())
    }

    /// Compares the stash, which holds what came from memory, with the mirror.
    pub fn check_stash(&mut self, size: usize, address: Address) -> Emitted {
        self.free_flags()?;
        let mirror = self.linear(address.mirror)?;
        let piece = self.scratch()?;
        let done = self.e.label();
        let miss = self.out_of_line(move |t| {
            for (offset, size) in pieces(0, size) {
                t.e.load(size, piece, state::STASH.plus(offset))?;
                t.e.store(size, offset_by(mirror, offset), piece)?;
            }
            t.log_here(Entry::Miss, size)?;
            t.e.jump(done)
        });
        for (offset, size) in pieces(0, size) {
            self.e.load(size, piece, state::STASH.plus(offset))?;
            self.e.compare(size, piece, offset_by(mirror, offset))?;
            self.e.jump_if(If::ne, miss)?;
        }
        self.taken.0 &= !(piece.bit() | Gpr::of(mirror.base).bit());
        self.e.bind(done).map(drop)
    }

    /// An instruction without an access. Only an operand relative to rip needs a change.
    pub fn plain(&mut self) -> Emitted {
        let instruction = &self.step().instruction;
        let has_operand = memory_operand(instruction).is_some();
        if !instruction.is_ip_rel_memory_operand() {
            // Such as `clflush`, which faults on a bad address.
            if has_operand && instruction.mnemonic() != Mnemonic::Lea {
                self.flags_for_step()?;
                self.may_fault(Recovery::Deliver { accesses: 0 })?;
            }
            return self.run(None);
        }
        let address = instruction.ip_rel_memory_address();
        let destination = instruction.op0_register();
        if instruction.code() == Code::Lea_r64_m {
            return self.e.program_address(Gpr::of(destination), address);
        }
        let base = self.address_scratch()?;
        self.e.program_address(base, address)?;
        // `movdir64b` and `enqcmd` have a second address, which must stay as wide as this one.
        let width = if instruction.memory_base() == Register::EIP { 4 } else { 8 };
        let operand = MemoryOperand {
            segment_prefix: instruction.segment_prefix(),
            ..MemoryOperand::with_base(base.sized(width))
        };
        let mut moved = redirect(instruction, operand);
        moved.set_has_lock_prefix(instruction.has_lock_prefix());
        self.may_fault(Recovery::Deliver { accesses: 0 })?;
        self.run(Some(moved))
    }

    /// Runs the step on its memory, which `real` leads to.
    fn run_on(&mut self, real: MemoryOperand) -> Emitted {
        let instruction = &self.step().instruction;
        self.run((real != operand_of(instruction)).then(|| redirect(instruction, real)))
    }

    /// An instruction that only reads its memory operand. It runs on the value that was checked.
    pub fn load_form(&mut self, size: usize) -> Emitted {
        let step = self.step();
        if step.loads_in_place() {
            let address = self.address()?;
            self.run_on(address.real)?;
            self.retired();
            let value = Gpr::of(step.instruction.op0_register());
            return self.check_value(value, size, address.mirror, Access::LOAD);
        }
        let (address, instruction) = if has_bit_offset(&step.instruction) || step.capture.is_some()
        {
            let base = self.address_in_register()?;
            let instruction = self.reach_bit(base, size)?;
            (self.address_at(base, 0)?, instruction)
        } else {
            (self.address()?, step.instruction)
        };
        let on_copy = match self.check(size, address, Access::LOAD)? {
            Checked::InRegister(value) => on_register(&instruction, value),
            Checked::OnlyInMirror => None,
        };
        self.run(Some(on_copy.unwrap_or_else(|| redirect(&instruction, address.mirror))))
    }

    /// An instruction that only writes its memory operand. It runs on memory, then on the mirror.
    pub fn store_form(&mut self, size: usize) -> Emitted {
        let step = self.step();
        if step.capture.is_some() {
            let base = self.address_in_register()?;
            let address = self.address_at(base, 0)?;
            self.check(size, address, Access::STORE)?;
            self.run_on(address.real)?;
            return self.read_back(size, address);
        }
        let address = self.address()?;
        if !step.overwrites_what_was_read {
            self.check(size, address, Access::STORE)?;
        }
        self.run_on(address.real)?;
        let mut on_mirror = redirect(&step.instruction, address.mirror);
        on_mirror.set_code(cached_twin(on_mirror.code()));
        self.e.add_instruction(on_mirror)
    }
}

pub(super) fn offset_by(operand: MemoryOperand, offset: usize) -> MemoryOperand {
    let displacement = operand.displacement + offset as i64;
    MemoryOperand { displacement, displ_size: operand.displ_size.max(1), ..operand }
}

/// The ordinary store for a non-temporal one. The mirror's line was just read, so it is in cache.
fn cached_twin(code: Code) -> Code {
    use Code::*;
    match code {
        Movnti_m32_r32 => Mov_rm32_r32,
        Movnti_m64_r64 => Mov_rm64_r64,
        Movntdq_m128_xmm | Movntps_m128_xmm | Movntpd_m128_xmm => Movups_xmmm128_xmm,
        VEX_Vmovntdq_m128_xmm | VEX_Vmovntps_m128_xmm | VEX_Vmovntpd_m128_xmm => {
            VEX_Vmovups_xmmm128_xmm
        }
        VEX_Vmovntdq_m256_ymm | VEX_Vmovntps_m256_ymm | VEX_Vmovntpd_m256_ymm => {
            VEX_Vmovups_ymmm256_ymm
        }
        _ => code,
    }
}
