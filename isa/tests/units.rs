//! Compiled code against the interpreter: on random code near the mirror's seams, and on operands that
//! no real run can have.
#![cfg(all(target_arch = "x86_64", unix))]

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl, IcedError, code_asm::*};
use rewake_isa::{
    BasicBlock, Duties, Linked, Machine, Probe, Routine, Step, Style, is_modelled, is_repeated,
};

const CODE: u64 = 0x40_0000;
const BLOCKS: usize = 7;
const INSTRUCTIONS: usize = 600;

fn random_code(random: &mut fastrand::Rng) -> Result<Vec<u8>, IcedError> {
    let mut code = CodeAssembler::new(64)?;
    let mut labels = [(); BLOCKS].map(|()| code.create_label());
    for index in 0..BLOCKS {
        code.set_label(&mut labels[index])?;
        for _ in 0..random.usize(1..7) {
            let base = [rbx, rbp, rsp, r10][random.usize(..4)];
            let place = base + random.i32(-40..40);
            let value = [rax, rdx, r9, r15][random.usize(..4)];
            match random.u8(..19) {
                0 => code.mov(value, qword_ptr(place)),
                1 => code.mov(qword_ptr(place), value),
                2 => code.add(dword_ptr(place + rcx * 4), eax),
                3 => code.movzx(edx, byte_ptr(place)),
                4 => code.push(value),
                5 => code.pop(value),
                6 => code.add(base, random.i32(-9..9)),
                7 => code.lea(rbp, place),
                8 => code.adc(rax, rdx),
                9 => code.xor(ecx, random.i32(0..4)),
                10 => code.vmovups(ymmword_ptr(place), ymm1),
                11 => code.add(rdx, qword_ptr(labels[0])),
                12 => code.xchg(qword_ptr(place), value),
                13 => code.inc(word_ptr(place)),
                14 => code.cmovb(value, qword_ptr(place)),
                15 => code.push(qword_ptr(place)),
                16 => code.paddd(xmm1, xmmword_ptr(place)),
                17 => code.mov(value, qword_ptr(place).fs()),
                _ => code.xchg(value, rdx),
            }?;
        }
        let target = labels[random.usize(..BLOCKS)];
        match random.u8(..4) {
            _ if index + 1 == BLOCKS => code.jmp(labels[0]),
            0 => code.jb(target),
            1 => code.jp(target),
            _ => code.js(target),
        }?;
    }
    code.assemble(CODE)
}

fn machine(mut random: fastrand::Rng, mirror_bits: u8) -> Machine {
    let mut machine = Machine::default();
    machine.mirror.reset(mirror_bits);
    machine.log.enabled = true;
    machine.ip = CODE;
    machine.general().fill_with(|| random.u64(..));
    machine.general()[1] = 0;
    // Each lies near the end of a granule, and of the whole mirror.
    for base in [3, 4, 5, 10] {
        machine.general()[base] = (1 << 32) + random.u64(..128) - 64;
    }
    machine.vectors()[1].fill_with(|| random.u8(..));
    machine
}

fn duties(mirror_bits: u8) -> Duties {
    Duties {
        mirror_bits,
        log_accesses: true,
        omit_wide: false,
        log_block: false,
        log_transfer: false,
        flags_at_next: true,
        flags_at_target: true,
    }
}

#[test]
fn a_unit_does_what_the_interpreter_does() {
    let mut compiled_instructions = 0;
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bytes = random_code(&mut random).unwrap();
        let decoded = Decoder::with_ip(64, &bytes, CODE, DecoderOptions::NONE).into_iter().zip(0..);
        let step = |(instruction, tag)| Step { instruction, tag, probe: Probe::default() };
        let steps = Vec::from_iter(decoded.map(step));
        let alone = |step: &Step| (step.instruction.ip(), Routine::new(&[*step], Style::Watched));
        let routines = BTreeMap::from_iter(steps.iter().map(alone));
        let interpret = |machine: &mut Machine| machine.run(&routines[&machine.ip]);

        let mirror_bits = [12, 16, 20, 32][seed as usize % 4];
        let duties = duties(mirror_bits);
        let jumps = |step: &Step| step.instruction.flow_control() != FlowControl::Next;
        let block = |steps: &[Step]| BasicBlock { steps: steps.into(), duties };
        let blocks = Vec::from_iter(steps.split_inclusive(jumps).map(block));
        let mut linked = Linked::new().expect("the host is x86-64-v3");
        let entry = linked.compile(&blocks).unwrap();

        let [mut expected, mut found] = [(); 2].map(|()| machine(random.clone(), mirror_bits));
        (0..INSTRUCTIONS).for_each(|_| _ = interpret(&mut expected));
        let mut left = INSTRUCTIONS;
        while left > 0 {
            let most = random.usize(..150).min(left);
            let is_at_entry = found.ip == CODE;
            let retired = if is_at_entry { linked.run(entry, &mut found, most).retired } else { 0 };
            assert!(retired <= most, "seed {seed}");
            compiled_instructions += retired;
            left -= if retired > 0 { retired } else { interpret(&mut found) };
        }
        let state = |machine: &mut Machine| (machine.ip, machine.rflags(), *machine.general());
        assert_eq!(state(&mut found), state(&mut expected), "seed {seed}");
        assert!(found.log.accesses == expected.log.accesses, "seed {seed}");
        assert!(found.log.wide == expected.log.wide, "seed {seed}");
    }
    assert!(compiled_instructions > 40_000, "only {compiled_instructions} ran as compiled code");
}

fn random_step(random: &mut fastrand::Rng) -> Step {
    const STARTS: [&[u8]; 9] = [
        &[],
        &[0x0f],
        &[0x66, 0x0f],
        &[0x66, 0x0f, 0x38],
        &[0xf2, 0x0f],
        &[0xc4],
        &[0xc5],
        &[0xf7],
        &[0x49, 0xf7],
    ];
    loop {
        let mut bytes = STARTS[random.usize(..STARTS.len())].to_vec();
        bytes.resize_with(15, || random.u8(..));
        let instruction = Decoder::with_ip(64, &bytes, CODE, DecoderOptions::NONE).decode();
        if is_modelled(&instruction) && !is_repeated(&instruction) {
            return Step { instruction, tag: 0, probe: Probe::default() };
        }
    }
}

/// The CPU faults on a divisor of zero, an overflow, a misaligned vector or a wild address.
#[test]
fn operands_that_would_fault_are_left_to_the_interpreter() {
    const BITS: u8 = 16;
    let mut random = fastrand::Rng::with_seed(1);
    let mut linked = Linked::new().expect("the host is x86-64-v3");
    let mut machines = [(); 2].map(|()| machine(random.clone(), BITS));
    let mut stops = 0;
    for _ in 0..40_000 {
        let step = random_step(&mut random);
        let general = [(); 16]
            .map(|()| [0, 1, u64::MAX, 1 << 63, u64::MAX << 31, random.u64(..)][random.usize(..6)]);
        // Its exceptions may be unmasked.
        let mxcsr = random.u32(..1 << 16);
        for machine in &mut machines {
            (*machine.general(), machine.mxcsr, machine.ip) = (general, mxcsr, CODE);
            machine.set_rflags(0);
            machine.log.accesses.clear();
            machine.log.wide.clear();
        }
        let [expected, found] = &mut machines;
        let routine = Routine::new(&[step], Style::Watched);
        expected.run(&routine);
        let entry = linked.compile(&[BasicBlock { steps: vec![step], duties: duties(BITS) }]);
        if linked.run(entry.unwrap(), found, 1).retired == 0 {
            stops += 1;
            found.run(&routine);
        }
        linked.unlink();
        let state =
            |it: &mut Machine| (it.ip, *it.general(), *it.vectors(), it.log.accesses.clone());
        assert_eq!(state(found), state(expected), "{:?}", step.instruction.code());
        if linked.size() > 1 << 17 {
            linked = Linked::new().unwrap();
        }
    }
    assert!((1000..20_000).contains(&stops), "{stops} stopped");
}
