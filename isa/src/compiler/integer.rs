//! The common integer instructions, compiled.

use cranelift_codegen::ir::{InstBuilder, Type, Value, condcodes::IntCC, types::*};
use iced_x86::{ConditionCode, Mnemonic, OpKind, Register, RflagsBits};

use super::{
    emitter::{Emitter, integer_type},
    flags::Pending,
};
use crate::{
    AccessKind,
    op::{RBP, RSP},
};

/// The flags that a result alone does not decide.
const CARRY_AND_OVERFLOW: u32 = RflagsBits::CF | RflagsBits::OF;

impl Emitter<'_> {
    /// Emits the current instruction. None, with nothing emitted, if it is not one of these.
    pub fn integer(&mut self) -> Option<()> {
        use Mnemonic::*;
        let instruction = self.instruction();
        let mnemonic = instruction.mnemonic();
        let needed = self.needed_flags();
        match mnemonic {
            Nop | Endbr64 | Pause | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2
            | Prefetchw => {}
            Mov | Movzx => self.assign(|e, ty| {
                let value = e.read(1);
                e.resized(value, ty)
            }),
            Movsx | Movsxd => self.assign(|e, ty| {
                let value = e.read(1);
                e.sign_extended(value, ty)
            }),
            Lea => self.assign(|e, ty| {
                let address = e.effective_address();
                e.resized(address, ty)
            }),
            Cdqe => {
                let low = self.register(Register::EAX);
                let value = self.sign_extended(low, I64);
                self.set_register(Register::RAX, value);
            }
            Cdq => self.spread_sign(Register::EAX, Register::EDX),
            Cqo => self.spread_sign(Register::RAX, Register::RDX),
            Push => {
                let value = match instruction.try_immediate(0) {
                    Ok(immediate) => self.constant(I64, immediate),
                    Err(_) => self.read(0),
                };
                self.push(value);
            }
            Pop if instruction.op0_kind() == OpKind::Register => self.assign(|e, _| {
                let top = e.general(RSP.into());
                e.pop(top, 8)
            }),
            Leave => {
                let frame = self.general(RBP.into());
                let outer = self.pop(frame, 8);
                self.set_general(RBP.into(), outer);
            }
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
            | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => self.binary(|e, old, new| {
                let holds = e.condition(instruction.condition_code());
                e.at.ins().select(holds, new, old)
            }),
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp
            | Setnp | Setl | Setge | Setle | Setg => {
                self.assign(|e, _| e.condition(instruction.condition_code()))
            }

            Add => self.binary(Self::sum),
            Sub => self.binary(Self::difference),
            Inc | Dec => self.modify(|e, a| {
                let carry =
                    (e.live_after & RflagsBits::CF != 0).then(|| e.condition(ConditionCode::b));
                let one = e.like(a, 1);
                let result = if mnemonic == Inc { e.sum(a, one) } else { e.difference(a, one) };
                if let Some(carry) = carry.filter(|_| needed != 0) {
                    let wide = e.sign_extended(result, I64);
                    let overflow = e.condition(ConditionCode::o);
                    e.store_each_flag([wide, wide, carry, overflow]);
                    e.path.flags = Pending::Stored;
                }
                result
            }),
            Neg => self.modify(|e, a| {
                let zero = e.like(a, 0);
                e.difference(zero, a)
            }),
            Adc | Sbb if needed == 0 => self.binary(|e, a, b| {
                let carry = e.condition(ConditionCode::b);
                let carry = e.resized(carry, e.type_of(a));
                let b = e.at.ins().iadd(b, carry);
                if mnemonic == Adc { e.at.ins().iadd(a, b) } else { e.at.ins().isub(a, b) }
            }),
            And | Or | Xor => self.binary(|e, a, b| {
                let result = match mnemonic {
                    And => e.at.ins().band(a, b),
                    Or => e.at.ins().bor(a, b),
                    _ => e.at.ins().bxor(a, b),
                };
                e.logic(result)
            }),
            Not => self.modify(|e, a| e.at.ins().bnot(a)),
            Cmp => {
                let a = self.read(0);
                let b = self.read(1);
                self.set_flags(Pending::Difference { a, b });
            }
            Test => {
                let a = self.read(0);
                let b = self.read(1);
                let is_same = instruction.op1_kind() == OpKind::Register
                    && instruction.op0_register() == instruction.op1_register();
                let result = if is_same { a } else { self.at.ins().band(a, b) };
                self.logic(result);
            }
            Bt if instruction.op0_kind() == OpKind::Register
                && needed == RflagsBits::CF
                && self.live_after == needed =>
            {
                let a = self.read(0);
                let index = self.read(1);
                let shifted = self.at.ins().ushr(a, index);
                let zero = self.like(a, 0);
                let bit = self.masked(shifted, 1);
                self.path.flags = Pending::Difference { a: zero, b: bit };
            }
            Imul if instruction.op_count() > 1 && needed == 0 => self.assign(|e, _| {
                let a = e.read(instruction.op_count() - 2);
                let b = e.read(instruction.op_count() - 1);
                e.at.ins().imul(a, b)
            }),
            Shl | Sal | Shr | Sar | Rol | Ror => return self.shift(),
            Shlx | Shrx | Sarx | Rorx => self.assign(|e, _| {
                let a = e.read(1);
                let count = e.read(2);
                e.shifted(a, count)
            }),
            Bswap => self.modify(|e, a| e.at.ins().bswap(a)),
            Tzcnt | Lzcnt | Popcnt if needed == 0 => {
                self.assign(|e, _| match (mnemonic, e.read(1)) {
                    (Tzcnt, b) => e.at.ins().ctz(b),
                    (Lzcnt, b) => e.at.ins().clz(b),
                    (_, b) => e.at.ins().popcnt(b),
                })
            }
            _ => return None,
        }
        Some(())
    }

    fn shift(&mut self) -> Option<()> {
        let instruction = self.instruction();
        let bits = self.operand_type(0).bits();
        let rotates = matches!(instruction.mnemonic(), Mnemonic::Rol | Mnemonic::Ror);
        // Cranelift takes a count modulo the size, which x86 does only from 32 bits on.
        let sets_result_flags = match instruction.try_immediate(1) {
            Ok(count) if (1..bits.into()).contains(&count) => !rotates,
            Err(_) if bits >= 32 => false,
            _ => return None,
        };
        let unsupported = if sets_result_flags { CARRY_AND_OVERFLOW } else { u32::MAX };
        if self.needed_flags() & unsupported != 0 {
            return None;
        }
        self.binary(|e, a, count| {
            let result = e.shifted(a, count);
            e.logic(result)
        });
        Some(())
    }

    fn shifted(&mut self, a: Value, count: Value) -> Value {
        use Mnemonic::*;
        match self.instruction().mnemonic() {
            Shr | Shrx => self.at.ins().ushr(a, count),
            Sar | Sarx => self.at.ins().sshr(a, count),
            Rol => self.at.ins().rotl(a, count),
            Ror | Rorx => self.at.ins().rotr(a, count),
            _ => self.at.ins().ishl(a, count),
        }
    }

    fn spread_sign(&mut self, from: Register, to: Register) {
        let value = self.register(from);
        let is_negative = self.against_zero(IntCC::SignedLessThan, value);
        let ty = self.type_of(value);
        let signs = self.at.ins().bmask(ty, is_negative);
        self.set_register(to, signs);
    }

    fn sum(&mut self, a: Value, b: Value) -> Value {
        let result = self.at.ins().iadd(a, b);
        self.set_flags(Pending::Sum { a, b, result });
        result
    }

    fn difference(&mut self, a: Value, b: Value) -> Value {
        self.set_flags(Pending::Difference { a, b });
        self.at.ins().isub(a, b)
    }

    fn logic(&mut self, result: Value) -> Value {
        self.set_flags(Pending::Logic(result));
        result
    }

    pub fn push(&mut self, value: Value) {
        let top = self.general(RSP.into());
        let top = self.plus(top, 8u64.wrapping_neg());
        let place = self.place(top, 8);
        self.store(place, &[value]);
        self.set_general(RSP.into(), top);
    }

    /// Loads from `top`, and puts the stack pointer `size` bytes above it.
    pub fn pop(&mut self, top: Value, size: u64) -> Value {
        let place = self.place(top, 8);
        let value = self.load(place)[0];
        let top = self.plus(top, size);
        self.set_general(RSP.into(), top);
        value
    }

    /// An immediate has the type of the first operand.
    fn operand_type(&self, operand: u32) -> Type {
        let instruction = self.instruction();
        match instruction.op_kind(operand) {
            OpKind::Register => integer_type(instruction.op_register(operand).size()),
            OpKind::Memory => integer_type(instruction.memory_size().size()),
            _ => self.operand_type(0),
        }
    }

    /// An operand that is a general register, an integer in memory or an immediate.
    pub fn read(&mut self, operand: u32) -> Value {
        let instruction = self.instruction();
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(instruction.op_register(operand)),
            OpKind::Memory => {
                let place = self.operand_place();
                self.load(place)[0]
            }
            _ => self.constant(self.operand_type(operand), instruction.immediate(operand)),
        }
    }

    /// Writes the first operand without reading it.
    pub fn assign(&mut self, compute: impl FnOnce(&mut Self, Type) -> Value) {
        let place = (self.instruction().op0_kind() == OpKind::Memory).then(|| self.operand_place());
        let value = compute(self, self.operand_type(0));
        match place {
            Some(place) => self.store(place, &[value]),
            None => self.set_register(self.instruction().op0_register(), value),
        }
    }

    /// Reads and writes the first operand.
    fn modify(&mut self, compute: impl FnOnce(&mut Self, Value) -> Value) {
        if self.instruction().op0_kind() == OpKind::Register {
            return self.assign(|e, _| {
                let old = e.read(0);
                compute(e, old)
            });
        }
        let place = self.operand_place();
        let old = self.peek(place);
        let new = compute(self, old[0]);
        self.replace(place, AccessKind::Modify, &old, &[new]);
    }

    fn binary(&mut self, compute: impl FnOnce(&mut Self, Value, Value) -> Value) {
        self.modify(|e, a| {
            let b = e.read(1);
            compute(e, a, b)
        });
    }
}
