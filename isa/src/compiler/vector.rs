//! The common vector and floating-point instructions, compiled half by half.

use std::mem::offset_of;

use cranelift_codegen::ir::{
    Endianness, InstBuilder, MemFlagsData, Type, Value,
    condcodes::{FloatCC, IntCC},
    types::*,
};
use iced_x86::{EncodingKind, Mnemonic, OpKind};

use super::{
    emitter::{Emitter, integer_type},
    flags::Pending,
    memory::Content,
};
use crate::{Machine, float::Mode};

impl Emitter<'_> {
    /// Emits the current instruction. None, with nothing emitted, if it is not one of these.
    pub fn vector(&mut self) -> Option<()> {
        use Mnemonic::*;
        let instruction = self.instruction();
        match instruction.mnemonic() {
            _ if instruction.is_string_instruction() => return None,
            Movaps | Vmovaps | Movapd | Vmovapd | Movups | Vmovups | Movupd | Vmovupd | Movdqa
            | Vmovdqa | Movdqu | Vmovdqu | Movntdq | Vmovntdq | Movntps | Vmovntps | Movntpd
            | Vmovntpd => {
                let halves = self.source(1);
                self.set_destination(&halves);
            }
            Movss | Vmovss => self.move_lane(I32X4),
            Movsd | Vmovsd => self.move_lane(I64X2),
            Movd | Vmovd => self.move_low(I32X4),
            Movq | Vmovq => self.move_low(I64X2),
            Vpbroadcastb => self.broadcast(I8X16),
            Vpbroadcastd | Vbroadcastss => self.broadcast(I32X4),
            Vpbroadcastq | Vbroadcastsd => self.broadcast(I64X2),
            Vzeroupper => {
                let zero = self.zero_vector();
                (0..16).for_each(|number| self.set_half(number, 1, zero));
            }
            Punpcklqdq | Vpunpcklqdq | Unpcklpd | Vunpcklpd | Movlhps | Vmovlhps => {
                self.lanes(I64X2, |e, a, b| e.with_lane(a, 1, b, 0))
            }
            Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => {
                self.lanes(I64X2, |e, a, b| e.with_lane(b, 0, a, 1))
            }

            Pand | Vpand | Andps | Vandps | Andpd | Vandpd => {
                self.lanes(I64X2, |e, a, b| e.at.ins().band(a, b))
            }
            Por | Vpor | Orps | Vorps | Orpd | Vorpd => {
                self.lanes(I64X2, |e, a, b| e.at.ins().bor(a, b))
            }
            Pxor | Vpxor | Xorps | Vxorps | Xorpd | Vxorpd => {
                self.lanes(I64X2, |e, a, b| e.at.ins().bxor(a, b))
            }
            Paddd | Vpaddd => self.lanes(I32X4, |e, a, b| e.at.ins().iadd(a, b)),
            Paddq | Vpaddq => self.lanes(I64X2, |e, a, b| e.at.ins().iadd(a, b)),
            Psubd | Vpsubd => self.lanes(I32X4, |e, a, b| e.at.ins().isub(a, b)),
            Psubq | Vpsubq => self.lanes(I64X2, |e, a, b| e.at.ins().isub(a, b)),
            Psubusw | Vpsubusw => self.lanes(I16X8, |e, a, b| e.at.ins().usub_sat(a, b)),
            Pminub | Vpminub => self.lanes(I8X16, |e, a, b| e.at.ins().umin(a, b)),
            Pcmpeqb | Vpcmpeqb => self.lanes(I8X16, |e, a, b| e.at.ins().icmp(IntCC::Equal, a, b)),
            Pcmpeqd | Vpcmpeqd => self.lanes(I32X4, |e, a, b| e.at.ins().icmp(IntCC::Equal, a, b)),
            Pmovmskb | Vpmovmskb => self.assign(|e, ty| {
                let masks: Vec<_> = e
                    .source(1)
                    .into_iter()
                    .map(|half| {
                        let bytes = e.cast(half, I8X16);
                        e.at.ins().vhigh_bits(I32, bytes)
                    })
                    .collect();
                let mask = masks.into_iter().reduce(|low, high| {
                    let high = e.shifted_left(high, 16);
                    e.at.ins().bor(low, high)
                });
                e.resized(mask.expect("a vector has a half"), ty)
            }),

            Addps | Vaddps | Addpd | Vaddpd | Addss | Vaddss | Addsd | Vaddsd => {
                self.arithmetic(2, |e, x| e.at.ins().fadd(x[0], x[1]))
            }
            Subps | Vsubps | Subpd | Vsubpd | Subss | Vsubss | Subsd | Vsubsd => {
                self.arithmetic(2, |e, x| e.at.ins().fsub(x[0], x[1]))
            }
            Mulps | Vmulps | Mulpd | Vmulpd | Mulss | Vmulss | Mulsd | Vmulsd => {
                self.arithmetic(2, |e, x| e.at.ins().fmul(x[0], x[1]))
            }
            Divps | Vdivps | Divpd | Vdivpd | Divss | Vdivss | Divsd | Vdivsd => {
                self.arithmetic(2, |e, x| e.at.ins().fdiv(x[0], x[1]))
            }
            Comiss | Vcomiss | Ucomiss | Vucomiss => self.compare(F32X4),
            Comisd | Vcomisd | Ucomisd | Vucomisd => self.compare(F64X2),
            _ => return self.fused(),
        }
        Some(())
    }

    /// The multiply-adds whose lanes all do the same. Their names say the signs and the order.
    fn fused(&mut self) -> Option<()> {
        let name = format!("{:?}", self.instruction().mnemonic());
        let name = name.strip_prefix("Vf").filter(|_| self.isa.has_native_fma())?;
        let (negates_product, name) =
            name.strip_prefix('n').map_or((false, name), |rest| (true, rest));
        let negates_addend = name.starts_with("msub");
        let order = match name.get(4..7)? {
            "132" => [0, 2, 1],
            "213" => [1, 0, 2],
            "231" => [1, 2, 0],
            _ => return None,
        };
        self.arithmetic(3, |e, operands| {
            let [a, b, c] = order.map(|operand| operands[operand]);
            let a = if negates_product { e.at.ins().fneg(a) } else { a };
            let c = if negates_addend { e.at.ins().fneg(c) } else { c };
            e.at.ins().fma(a, b, c)
        });
        Some(())
    }

    /// Computes on the last `count` operands. The host's result is right in the default modes, unless
    /// it is a NaN. A scalar result takes its other lanes from the first of those operands.
    fn arithmetic(&mut self, count: u32, compute: impl Fn(&mut Self, &[Value]) -> Value) {
        self.require_default_modes();
        let instruction = self.instruction();
        let size = self.instruction().memory_size();
        let ty = if size.element_size() == 4 { F32X4 } else { F64X2 };
        let operands = instruction.op_count() - count..instruction.op_count();
        let sources: Vec<_> = operands.map(|operand| self.source(operand)).collect();
        let result = |half: usize| {
            let mut typed = |source: &Content| match size.is_packed() {
                true => self.cast(source[half], ty),
                false => self.lowest(source[half], ty),
            };
            let operands: Vec<_> = sources.iter().map(&mut typed).collect();
            let result = compute(self, &operands);
            let is_number = self.at.ins().fcmp(FloatCC::Ordered, result, result);
            if size.is_packed() {
                let all = self.at.ins().vall_true(is_number);
                self.stop_unless(all);
                result
            } else {
                self.stop_unless(is_number);
                let others = self.cast(sources[0][0], ty);
                self.at.ins().insertlane(others, result, 0)
            }
        };
        let halves: Vec<_> = (0..sources[0].len()).map(result).collect();
        self.set_destination(&halves);
    }

    fn compare(&mut self, ty: Type) {
        self.require_default_modes();
        let a = self.source(0)[0];
        let b = self.source(1)[0];
        let a = self.lowest(a, ty);
        let b = self.lowest(b, ty);
        let mut holds = |how, ty| {
            let holds = self.at.ins().fcmp(how, a, b);
            self.resized(holds, ty)
        };
        let differ = holds(FloatCC::OrderedNotEqual, I64);
        let ordered = holds(FloatCC::Ordered, I64);
        let below = holds(FloatCC::UnorderedOrLessThan, I8);
        let clear = self.constant(I8, 0);
        self.store_each_flag([differ, ordered, below, clear]);
        self.path.flags = Pending::Stored;
    }

    fn require_default_modes(&mut self) {
        if !std::mem::replace(&mut self.path.default_modes, true) {
            let mxcsr = self.field(I32, offset_of!(Machine, mxcsr));
            let modes = self.masked(mxcsr, Mode::SPECIAL.into());
            let is_default = self.against_zero(IntCC::Equal, modes);
            self.stop_unless(is_default);
        }
    }

    /// Each half of the result follows from the same half of the last two operands.
    fn lanes(&mut self, ty: Type, compute: impl Fn(&mut Self, Value, Value) -> Value) {
        let last = self.instruction().op_count() - 1;
        let a = self.source(last - 1);
        let b = self.source(last);
        let half = |(a, b)| {
            let a = self.cast(a, ty);
            let b = self.cast(b, ty);
            compute(self, a, b)
        };
        let halves: Vec<_> = a.into_iter().zip(b).map(half).collect();
        self.set_destination(&halves);
    }

    /// `movss` and `movsd`, which merge between registers and clear the rest otherwise.
    fn move_lane(&mut self, ty: Type) {
        match self.instruction().op_kinds().any(|kind| kind == OpKind::Memory) {
            true => self.move_low(ty),
            false => self.lanes(ty, |e, a, b| e.with_lane(a, 0, b, 0)),
        }
    }

    /// Copies the lowest lane between operands of any kind, and clears the rest.
    fn move_low(&mut self, ty: Type) {
        let source = self.source(1)[0];
        let lane = self.lowest(source, ty);
        if self.instruction().op0_register().is_xmm() {
            let zero = self.zero_vector();
            let zero = self.cast(zero, ty);
            let vector = self.at.ins().insertlane(zero, lane, 0);
            self.set_destination(&[vector]);
        } else {
            self.assign(|_, _| lane);
        }
    }

    fn broadcast(&mut self, ty: Type) {
        let source = self.source(1)[0];
        let lane = self.lowest(source, ty);
        let half = self.at.ins().splat(ty, lane);
        self.set_destination(&[half, half][..self.instruction().op0_register().size() / 16]);
    }

    fn with_lane(&mut self, into: Value, at: u8, from: Value, lane: u8) -> Value {
        let lane = self.at.ins().extractlane(from, lane);
        self.at.ins().insertlane(into, lane, at)
    }

    /// The lowest lane of a vector, or a lone integer as such a lane.
    fn lowest(&mut self, value: Value, ty: Type) -> Value {
        if self.type_of(value).is_vector() {
            let vector = self.cast(value, ty);
            return self.at.ins().extractlane(vector, 0);
        }
        let bits = self.resized(value, integer_type(ty.lane_type().bytes() as usize));
        self.cast(bits, ty.lane_type())
    }

    fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.type_of(value) == ty {
            return value;
        }
        self.at.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn zero_vector(&mut self) -> Value {
        let zeros = self.at.func.dfg.constants.insert([0; 16][..].into());
        self.at.ins().vconst(I64X2, zeros)
    }

    fn source(&mut self, operand: u32) -> Content {
        let register = self.instruction().op_register(operand);
        if self.instruction().op_kind(operand) == OpKind::Memory {
            let place = self.operand_place();
            self.load(place)
        } else if register.is_gpr() {
            vec![self.register(register)]
        } else {
            (0..register.size() / 16).map(|half| self.half(register.number(), half)).collect()
        }
    }

    /// Writes one or two halves to the first operand.
    fn set_destination(&mut self, halves: &[Value]) {
        let instruction = self.instruction();
        let mut halves: Vec<_> = halves.iter().map(|&half| self.cast(half, I64X2)).collect();
        if instruction.op0_kind() == OpKind::Memory {
            let place = self.operand_place();
            return self.store(place, &halves);
        }
        if halves.len() == 1 && instruction.encoding() != EncodingKind::Legacy {
            halves.push(self.zero_vector());
        }
        for (half, value) in halves.into_iter().enumerate() {
            self.set_half(instruction.op0_register().number(), half, value);
        }
    }
}
