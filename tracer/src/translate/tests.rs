//! What can be checked without running the code, so also for instructions that this CPU lacks.

use iced_x86::{Decoder, EncodingKind, Instruction, Mnemonic, Register, code_asm::*};
use rewake_formats::trace::{AccessKind, Capture, CapturedAccess, Place};

use super::{block::translate, classify::Form, *};
use crate::runtime::{
    CACHE_ADDRESS, Mode,
    emitter::{Emitter, relocate},
    state::STASH_SIZE,
};
use crate::sys::memory::PAGE;

const START: u64 = 0x7f00_0000_0000;
const RARE_ADDRESS: u64 = CACHE_ADDRESS + (1 << 20);

impl CodeSource for &[u8] {
    fn bytes_at(&mut self, address: u64) -> &[u8] {
        self.get((address % PAGE) as usize..).unwrap_or_default()
    }
}

/// Plans and translates the first instruction, as if it were at `start`.
fn emitted_at(start: u64, mut code: &[u8], policy: Policy) -> Option<(BlockPlan, Emitter)> {
    let region = Region { range: start..start + code.len() as u64, trusted: true, volatile: false };
    let plan = plan(&mut code, &mut Lookahead::default(), policy, (&region, start), 1);
    let instruction = plan.steps.first()?.instruction;
    let mut emitter = Emitter::new(CACHE_ADDRESS);
    let result = translate(&mut emitter, &plan, 0, RARE_ADDRESS);
    assert!(result.is_ok(), "{:?} {code:02x?}", instruction.code());
    Some((plan, emitter))
}

/// The same, and decodes what comes of it.
fn translated(code: &[u8], policy: Policy) -> Option<(BlockPlan, Vec<Instruction>)> {
    let (plan, mut emitter) = emitted_at(START, code, policy)?;
    Some((plan, Decoder::new(64, emitter.finish().unwrap(), 0).into_iter().collect()))
}

fn random_code(random: &mut fastrand::Rng) -> Vec<u8> {
    let starts: [&[u8]; 9] =
        [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a], &[0xc5], &[0xc4], &[0x62], &[0x62], &[0x62]];
    let prefixes = [0x66, 0x67, 0xf2, 0xf3, 0xf0, 0x64, 0x48, 0x45];
    let mut code: Vec<u8> = prefixes.into_iter().filter(|_| random.u8(..8) == 0).collect();
    let start = starts[random.usize(..starts.len())];
    code.extend(start);
    if start == [0x62] {
        // Most EVEX instructions need one of three opcode maps, and these fixed bits.
        code.extend([random.u8(..) & 0xf0 | random.u8(1..4), random.u8(..) | 4, random.u8(..) | 8]);
    }
    code.extend((0..12).map(|_| random.u8(..)));
    code
}

#[test]
fn relocations_name_all_that_depends_on_the_load_address() {
    const SHIFT: u64 = 0x12_89ab_c000;
    let mut random = fastrand::Rng::with_seed(4096);
    let mut low_halves = 0;
    for _ in 0..200_000 {
        let mut code = random_code(&mut random);
        // As a ModRM byte, this makes the operand relative to rip.
        code[random.usize(1..7)] = random.u8(..) & 0x38 | 5;
        let policy = Policy {
            capture_all: random.bool(),
            masks_addresses: random.bool(),
            ..Policy::default()
        };
        let Some((_, mut here)) = emitted_at(START, &code, policy) else { continue };
        let (_, mut there) = emitted_at(START + SHIFT, &code, policy).unwrap();
        let mut bytes = here.finish().unwrap().to_vec();
        if here.relocations.is_pinned {
            continue;
        }
        let rare_offset = bytes.len() - (here.here().unwrap() - RARE_ADDRESS) as usize;
        for &(field, size) in &here.relocations.fields {
            let offset = match field.checked_sub(RARE_ADDRESS) {
                Some(offset) => rare_offset + offset as usize,
                None => (field - CACHE_ADDRESS) as usize,
            };
            relocate(&mut bytes[offset..][..size], SHIFT);
            low_halves += usize::from(size == 4);
        }
        assert_eq!(bytes, there.finish().unwrap(), "{code:02x?}");
    }
    assert!(low_halves > 500, "{low_halves}");
}

#[test]
fn every_kind_of_instruction_can_be_rewritten() {
    let mut random = fastrand::Rng::with_seed(512);
    let mut avx512 = 0;
    for _ in 0..400_000 {
        let code = random_code(&mut random);
        let mode = if random.u8(..4) == 0 { Mode::Skipping } else { Mode::Recording };
        let policy = Policy {
            mode,
            capture_all: random.bool(),
            follows_calls: random.bool(),
            masks_addresses: false,
            native_cpu: false,
        };
        let Some((plan, emitted)) = translated(&code, policy) else { continue };
        let (_, masked) = translated(&code, Policy { masks_addresses: true, ..policy }).unwrap();
        let step = &plan.steps[0];
        assert!(
            emitted
                .iter()
                .chain(&masked)
                .all(|new| !new.is_invalid() && !new.is_ip_rel_memory_operand()),
            "{code:02x?}"
        );
        assert!(step.capture.is_none_or(|capture| capture.size() <= STASH_SIZE));
        if step.instruction.encoding() == EncodingKind::EVEX && mode == Mode::Recording {
            assert!(step.capture.is_some(), "{code:02x?}");
            assert!(emitted.iter().any(|new| new.code() == step.instruction.code()), "{code:02x?}");
            avx512 += 1;
        }
    }
    assert!(avx512 > 1000, "{avx512}");
}

#[test]
fn an_instruction_with_two_addresses_keeps_their_width() {
    for (prefix, mnemonic) in
        [(0x66, Mnemonic::Movdir64b), (0xf2, Mnemonic::Enqcmd), (0xf3, Mnemonic::Enqcmds)]
    {
        for (address_size, width) in [(&[][..], 8), (&[0x67], 4)] {
            let relative = [prefix, 0x0f, 0x38, 0xf8, 0x05, 0x40, 0, 0, 0];
            let code = [address_size, &relative].concat();
            let (_, emitted) = translated(&code, Policy::default()).unwrap();
            let moved = emitted.iter().find(|new| new.mnemonic() == mnemonic).unwrap();
            assert_eq!((moved.op0_register().size(), moved.memory_base().size()), (width, width));
        }
    }
}

fn first_step(
    assemble: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>,
) -> (Form, Capture, Vec<Instruction>) {
    let mut assembler = CodeAssembler::new(64).unwrap();
    assemble(&mut assembler).unwrap();
    let (plan, emitted) =
        translated(&assembler.assemble(START).unwrap(), Policy::default()).unwrap();
    (plan.steps[0].form, plan.steps[0].capture.unwrap(), emitted)
}

#[test]
fn avx512_captures_what_reaches_the_state_that_replay_follows() {
    let nothing = Capture::default();
    let operand = |kind, size| Some(CapturedAccess { place: Place::Operand, kind, size });
    let load = first_step(|a| a.vaddpd(zmm3, zmm20, zmmword_ptr(rax)));
    assert_eq!(
        load.1,
        Capture { vectors: 1 << 3, memory: operand(AccessKind::Load, 64), ..nothing }
    );
    let on_mirror = load.2.iter().find(|new| new.mnemonic() == Mnemonic::Vaddpd).unwrap();
    assert_eq!(on_mirror.memory_segment(), Register::GS);

    assert_eq!(
        first_step(|a| a.vaddpd(zmm19, zmm1, qword_bcst(rax))).1,
        Capture { memory: operand(AccessKind::Load, 8), ..nothing }
    );
    assert_eq!(
        first_step(|a| a.vmovdqu64(zmmword_ptr(rax), zmm31)).1,
        Capture { memory: operand(AccessKind::Store, 64), ..nothing }
    );
    assert_eq!(first_step(|a| a.vpcmpeqb(k1, zmm0, zmm1)).1, nothing);
    assert_eq!(first_step(|a| a.kmovd(edx, k1)).1, Capture { general: 1 << 2, ..nothing });
    assert_eq!(first_step(|a| a.kortestd(k1, k2)).1, Capture { flags: true, ..nothing });
}

#[test]
fn avx512_masks_and_indices_select_lanes() {
    for (kind, (form, _, emitted)) in [
        (AccessKind::Load, first_step(|a| a.vmovdqu8(zmm1.k2().z(), zmmword_ptr(rax)))),
        (AccessKind::Store, first_step(|a| a.vpcompressd(zmmword_ptr(rax).k2(), zmm1))),
        (AccessKind::Load, first_step(|a| a.vpgatherdd(zmm1.k2(), dword_ptr(rax + zmm25 * 4)))),
        (AccessKind::Store, first_step(|a| a.vscatterqpd(qword_ptr(rax + zmm2 * 8).k2(), zmm1))),
    ] {
        assert_eq!(form, Form::Lanes(kind));
        assert!(
            emitted
                .iter()
                .any(|new| new.mnemonic() == Mnemonic::Kmovq && new.op1_register() == Register::K2)
        );
    }
}
