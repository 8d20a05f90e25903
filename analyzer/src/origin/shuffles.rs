//! The instructions that only carry bytes, and where each byte of their result comes from.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::flow::{LOADED, place};

/// The bytes of the operand whose value steers an instruction.
pub type Control = [u8; 32];

/// From a byte of the result to the place of its source; none if the instruction makes it.
pub type Pick = Box<dyn Fn(usize, &Control) -> Option<usize> + Send + Sync>;

/// An operand whose value decides which bytes are carried.
#[derive(Clone, Copy)]
pub enum Steering {
    Register(Register),
    Memory,
}

/// The operand that an instruction's [`Pick`] reads as its [`Control`], if it reads any.
pub fn steering(instruction: &Instruction) -> Option<Steering> {
    use Mnemonic::*;
    let last = instruction.op_count().checked_sub(1)?;
    let operand = match instruction.mnemonic() {
        Blendvps | Blendvpd | Pblendvb => return Some(Steering::Register(Register::XMM0)),
        Vpermd | Vpermps => 1,
        Vblendvps | Vblendvpd | Vpblendvb | Pshufb | Vpshufb | Vpermilps | Vpermilpd => last,
        mnemonic if conversion(mnemonic, 0, 0).is_some_and(|c| c.exact.is_some()) => last,
        _ => return None,
    };
    match instruction.op_kind(operand) {
        OpKind::Register => Some(Steering::Register(instruction.op_register(operand))),
        OpKind::Memory => Some(Steering::Memory),
        _ => None,
    }
}

struct Conversion {
    /// The sizes of a lane of the source and of the result.
    from: usize,
    to: usize,
    is_scalar: bool,
    /// Whether a floating-point number survives it; none if all do.
    exact: Option<fn(f64) -> bool>,
}

/// `source` and `result` are the sizes of the operands.
fn conversion(mnemonic: Mnemonic, source: usize, result: usize) -> Option<Conversion> {
    use Mnemonic::*;
    let whole: Option<fn(f64) -> bool> = Some(|x| x.fract() == 0.0);
    let single: Option<fn(f64) -> bool> = Some(|x| f64::from(x as f32) == x);
    let (from, to, is_scalar, exact) = match mnemonic {
        Cvtsi2ss | Vcvtsi2ss => (source, 4, true, None),
        Cvtsi2sd | Vcvtsi2sd => (source, 8, true, None),
        Cvtss2sd | Vcvtss2sd => (4, 8, true, None),
        Cvtsd2ss | Vcvtsd2ss => (8, 4, true, single),
        Cvtss2si | Vcvtss2si | Cvttss2si | Vcvttss2si => (4, result, true, whole),
        Cvtsd2si | Vcvtsd2si | Cvttsd2si | Vcvttsd2si => (8, result, true, whole),
        Cvtdq2ps | Vcvtdq2ps => (4, 4, false, None),
        Cvtdq2pd | Vcvtdq2pd | Cvtps2pd | Vcvtps2pd => (4, 8, false, None),
        Cvtpd2ps | Vcvtpd2ps => (8, 4, false, single),
        Cvtps2dq | Vcvtps2dq | Cvttps2dq | Vcvttps2dq => (4, 4, false, whole),
        Cvtpd2dq | Vcvtpd2dq | Cvttpd2dq | Vcvttpd2dq => (8, 4, false, whole),
        Vcvtph2ps => (2, 4, false, None),
        _ => return None,
    };
    Some(Conversion { from, to, is_scalar, exact })
}

/// The number in a floating-point lane.
pub fn float(bytes: &[u8]) -> f64 {
    match bytes.first_chunk() {
        Some(&double) => f64::from_le_bytes(double),
        None => bytes.first_chunk().map_or(f64::NAN, |&single| f32::from_le_bytes(single).into()),
    }
}

/// How an instruction fills its first operand, if it only carries bytes.
pub fn pick(instruction: &Instruction) -> Option<Pick> {
    use Mnemonic::*;
    macro_rules! pick {
        (|$byte:pat_param, $control:pat_param| $body:expr) => {
            Box::new(move |$byte: usize, $control: &Control| $body)
        };
        (|$byte:pat_param| $body:expr) => {
            pick!(|$byte, _| Some($body))
        };
    }
    let operand = |number: u32| match instruction.op_kind(number) {
        OpKind::Register => {
            let register = instruction.op_register(number);
            Some((place(register)?, register.size()))
        }
        OpKind::Memory => Some((LOADED, instruction.memory_size().size())),
        _ => None,
    };
    let mnemonic = instruction.mnemonic();
    let last = instruction.op_count().checked_sub(1)?;
    let has_immediate = instruction.op_kind(last) == OpKind::Immediate8;
    let imm = usize::from(instruction.immediate8());
    let has_mask = matches!(mnemonic, Vblendvps | Vblendvpd | Vpblendvb);
    let last = last.checked_sub((has_immediate || has_mask).into())?;
    // The last two sources. In a two-operand form, the first of them is also the result.
    let (a, _) = operand(last.saturating_sub(1))?;
    let (b, size) = operand(last)?;
    let stores = instruction.op0_kind() == OpKind::Memory;
    let width = operand(0)?.1;
    let element = instruction.memory_size().size().max(1);
    let half = |i: usize| i & !15;
    let either = move |second: bool| if second { b } else { a };

    if let Some(Conversion { from, to, is_scalar, exact }) = conversion(mnemonic, size, width) {
        return Some(pick!(|i, control| match i / to * from {
            _ if is_scalar && i >= to => Some(a + i),
            at if at >= size => None,
            at => exact.is_none_or(|exact| exact(float(&control[at..at + from]))).then_some(b + at),
        }));
    }
    let low = |bytes: usize| -> Pick { pick!(|i, _| (i < bytes).then_some(b + i)) };
    let widen = |from: usize, to: usize| -> Pick {
        pick!(|i, _| (i % to < from).then_some(b + i / to * from + i % to))
    };
    let unpack = |lane: usize, start: usize| -> Pick {
        pick!(|i| either(i / lane % 2 == 1) + half(i) + start + i % 16 / lane / 2 * lane + i % lane)
    };
    let insert = |lane: usize| -> Pick {
        pick!(|i| if i / lane == imm % (width / lane).max(1) { b + i % lane } else { a + i })
    };
    let extract =
        |lane: usize| -> Pick { pick!(|i, _| (i < lane).then_some(b + imm * lane % size + i)) };
    let blend = |lane: usize| -> Pick { pick!(|i| either(imm >> (i / lane % 8) & 1 == 1) + i) };
    let blend_by_sign = |lane: usize| -> Pick {
        pick!(|i, control| Some(either(control[i | (lane - 1)] >= 0x80) + i))
    };
    // The byte that two bits of the immediate choose, among four lanes.
    let among_four = move |i: usize, lane: usize| (imm >> (i / lane % 4 * 2) & 3) * lane + i % lane;
    let among_two = move |i: usize| half(i) + (imm >> (i / 8) & 1) * 8 + i % 8;
    Some(match mnemonic {
        Mov if has_immediate => return None,
        Mov | Movzx | Movsx | Movsxd | Movnti | Movaps | Vmovaps | Movups | Vmovups | Movapd
        | Vmovapd | Movupd | Vmovupd | Movdqa | Vmovdqa | Movdqu | Vmovdqu | Lddqu | Vlddqu
        | Movntps | Vmovntps | Movntpd | Vmovntpd | Movntdq | Vmovntdq | Movntdqa | Vmovntdqa
        | Vmovdqa32 | Vmovdqa64 | Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 => low(size),
        Movd | Vmovd => low(4),
        Movq | Vmovq => low(8),
        Movss | Vmovss | Movsd | Vmovsd if b == LOADED => low(element),
        Movss | Vmovss | Movsd | Vmovsd | Movlps | Vmovlps | Movlpd | Vmovlpd => {
            let lane = if matches!(mnemonic, Movss | Vmovss) { 4 } else { 8 };
            pick!(|i| either(i < lane) + i)
        }
        Movhps | Vmovhps | Movhpd | Vmovhpd if stores => pick!(|i| b + 8 + i),
        Movhps | Vmovhps | Movhpd | Vmovhpd | Movlhps | Vmovlhps | Punpcklqdq | Vpunpcklqdq
        | Unpcklpd | Vunpcklpd => unpack(8, 0),
        Movhlps | Vmovhlps => pick!(|i| either(i < 8) + (i | 8)),
        Movddup | Vmovddup => pick!(|i| b + (i & !8)),
        Movsldup | Vmovsldup => pick!(|i| b + (i & !4)),
        Movshdup | Vmovshdup => pick!(|i| b + (i | 4)),
        Vpbroadcastb => pick!(|_| b),
        Vpbroadcastw => pick!(|i| b + i % 2),
        Vpbroadcastd | Vbroadcastss => pick!(|i| b + i % 4),
        Vpbroadcastq | Vbroadcastsd => pick!(|i| b + i % 8),
        Vbroadcastf128 | Vbroadcasti128 => pick!(|i| b + i % 16),
        Pmovzxbw | Vpmovzxbw | Pmovsxbw | Vpmovsxbw => widen(1, 2),
        Pmovzxbd | Vpmovzxbd | Pmovsxbd | Vpmovsxbd => widen(1, 4),
        Pmovzxbq | Vpmovzxbq | Pmovsxbq | Vpmovsxbq => widen(1, 8),
        Pmovzxwd | Vpmovzxwd | Pmovsxwd | Vpmovsxwd => widen(2, 4),
        Pmovzxwq | Vpmovzxwq | Pmovsxwq | Vpmovsxwq => widen(2, 8),
        Pmovzxdq | Vpmovzxdq | Pmovsxdq | Vpmovsxdq => widen(4, 8),
        Punpcklbw | Vpunpcklbw => unpack(1, 0),
        Punpckhbw | Vpunpckhbw => unpack(1, 8),
        Punpcklwd | Vpunpcklwd => unpack(2, 0),
        Punpckhwd | Vpunpckhwd => unpack(2, 8),
        Punpckldq | Vpunpckldq | Unpcklps | Vunpcklps => unpack(4, 0),
        Punpckhdq | Vpunpckhdq | Unpckhps | Vunpckhps => unpack(4, 8),
        Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => unpack(8, 8),
        Pinsrb | Vpinsrb => insert(1),
        Pinsrw | Vpinsrw => insert(2),
        Pinsrd | Vpinsrd => insert(4),
        Pinsrq | Vpinsrq => insert(8),
        Vinsertf128 | Vinserti128 => insert(16),
        Pextrb | Vpextrb => extract(1),
        Pextrw | Vpextrw => extract(2),
        Pextrd | Vpextrd | Extractps | Vextractps => extract(4),
        Pextrq | Vpextrq => extract(8),
        Vextractf128 | Vextracti128 => extract(16),
        Insertps | Vinsertps => {
            let from = if b == LOADED { b } else { b + (imm >> 6) * 4 };
            pick!(|i, _| (imm >> (i / 4) & 1 == 0).then_some(if i / 4 == imm >> 4 & 3 {
                from + i % 4
            } else {
                a + i
            }))
        }
        Pblendw | Vpblendw => blend(2),
        Blendps | Vblendps | Vpblendd => blend(4),
        Blendpd | Vblendpd => blend(8),
        Pblendvb | Vpblendvb => blend_by_sign(1),
        Blendvps | Vblendvps => blend_by_sign(4),
        Blendvpd | Vblendvpd => blend_by_sign(8),
        Pshufd | Vpshufd | Vpermilps if has_immediate => pick!(|i| b + half(i) + among_four(i, 4)),
        Pshuflw | Vpshuflw | Pshufhw | Vpshufhw => {
            let start = if matches!(mnemonic, Pshufhw | Vpshufhw) { 8 } else { 0 };
            pick!(|i| b + if i & 8 == start { (i & !7) + among_four(i, 2) } else { i })
        }
        Shufps | Vshufps => pick!(|i| either(i & 8 != 0) + half(i) + among_four(i, 4)),
        Shufpd | Vshufpd => pick!(|i| either(i & 8 != 0) + among_two(i)),
        Vpermilpd if has_immediate => pick!(|i| b + among_two(i)),
        Vpermq | Vpermpd if has_immediate => pick!(|i| b + among_four(i, 8)),
        Vperm2f128 | Vperm2i128 => pick!(|i, _| {
            let choice = imm >> (i / 16 * 4);
            (choice & 8 == 0).then_some(either(choice & 2 != 0) + (choice & 1) * 16 + i % 16)
        }),
        Palignr | Vpalignr => pick!(|i, _| {
            let at = i % 16 + imm;
            (at < 32).then_some(either(at < 16) + half(i) + at % 16)
        }),
        Pslldq | Vpslldq => pick!(|i, _| (i % 16 >= imm).then(|| b + i - imm)),
        Psrldq | Vpsrldq => pick!(|i, _| (i % 16 + imm < 16).then_some(b + i + imm)),
        Pshufb | Vpshufb => pick!(|i, control| {
            (control[i] < 0x80).then_some(a + half(i) + usize::from(control[i] % 16))
        }),
        Vpermilps => {
            pick!(|i, control| Some(a + half(i) + usize::from(control[i & !3] % 4) * 4 + i % 4))
        }
        Vpermilpd => {
            pick!(|i, control| Some(a + half(i) + usize::from(control[i & !7] & 2) * 4 + i % 8))
        }
        Vpermd | Vpermps => {
            pick!(|i, control| Some(b + usize::from(control[i & !3] % 8) * 4 + i % 4))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use iced_x86::{Decoder, DecoderOptions};
    use rewake_isa::{Machine, Probe, Routine, Step, Style, is_modelled};

    use super::{super::flow::STORED, *};

    const ADDRESS: u64 = 0x100;

    /// Random bytes in the shape of an instruction whose memory operand, if any, is `[rsi]`.
    fn instruction(random: &mut fastrand::Rng) -> Instruction {
        let prefix: &[u8] = random.choice([&[][..], &[0x66], &[0xf2], &[0xf3]]).unwrap();
        let wide = 0x40 | (random.u8(..) & 8);
        let escape: &[u8] = random.choice([&[][..], &[0xf], &[0xf, 0x38], &[0xf, 0x3a]]).unwrap();
        let vex = [0xc4, 0xe0 | random.u8(1..4), random.u8(..) | (random.u8(0..2) * 0x78)];
        let start = if random.bool() { vex.to_vec() } else { [prefix, &[wide], escape].concat() };
        let operands = if random.bool() { 0xc0 | random.u8(..) } else { random.u8(0..8) << 3 | 6 };
        let immediate = if random.bool() { random.u8(..) } else { random.u8(..16) };
        let bytes = [&start[..], &[random.u8(..), operands, immediate]].concat();
        Decoder::new(64, &bytes, DecoderOptions::NONE).decode()
    }

    /// The values of the bytes that a file has tags for.
    fn file(machine: &mut Machine) -> Vec<u8> {
        let mut file: Vec<_> = machine.general().iter().flat_map(|r| r.to_le_bytes()).collect();
        file.extend(machine.vectors().iter().flat_map(|vector| [*vector, [0; 32]].concat()));
        file.resize(STORED, 0);
        machine.mirror.read(ADDRESS, &mut file[LOADED..]);
        file
    }

    #[test]
    fn each_carried_byte_is_the_one_that_replay_moves() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut machine = Machine::default();
        let mut mnemonics = HashSet::new();
        machine.mirror.reset(12);
        for _ in 0..400_000 {
            let instruction = instruction(&mut random);
            machine.general().fill_with(|| random.u64(..));
            machine.general()[6] = ADDRESS;
            let is_conversion = conversion(instruction.mnemonic(), 0, 0).is_some();
            let address = machine.operand_address(&instruction);
            let is_elsewhere = address.is_some_and(|address| address != ADDRESS);
            let Some(pick) = pick(&instruction) else { continue };
            if is_conversion
                || is_elsewhere
                || instruction.is_string_instruction()
                || !is_modelled(&instruction)
            {
                continue;
            }
            random.fill(machine.vectors().as_flattened_mut());
            machine.mirror.write(ADDRESS, &[(); 32].map(|()| random.u8(..)));
            let before = file(&mut machine);
            let step = Step { instruction, tag: 0, probe: Probe::default() };
            machine.run(&Routine::new(&[step], Style::Divisible));
            let after = file(&mut machine);
            let result = instruction.op0_register();
            let in_memory = (LOADED, instruction.memory_size().size());
            let (to, size) = place(result).map_or(in_memory, |to| (to, result.size()));
            let control = match steering(&instruction) {
                Some(Steering::Register(register)) => place(register).unwrap(),
                _ => LOADED,
            };
            for (byte, &found) in after[to..][..size].iter().enumerate() {
                let from = pick(byte, before[control..].first_chunk().unwrap());
                // What it makes is zeros, or copies of a sign.
                let is_right = from.map_or(matches!(found, 0 | 0xff), |from| found == before[from]);
                assert!(is_right, "byte {byte} of {:?}", instruction.code());
            }
            mnemonics.insert(instruction.mnemonic());
        }
        assert!(mnemonics.len() > 150, "only {} were tried", mnemonics.len());
    }
}
