//! What `verify` accepts, and what it refuses.

use iced_x86::code_asm::*;

use super::*;

/// Adds the word at `DATA` to rax, rcx times.
fn summing_loop(subtracts: bool) -> CodeRun {
    assemble(|a| {
        let mut again = a.create_label();
        a.set_label(&mut again)?;
        if subtracts { a.sub(rax, qword_ptr(rbx)) } else { a.add(rax, qword_ptr(rbx)) }?;
        a.dec(rcx)?;
        a.jnz(again)
    })
}

/// A run of [`summing_loop`] that adds 0 twice, then 5 three times, then 7 five times.
fn summing_trace(run: &CodeRun) -> Script {
    Script::new(run, &[(RCX, 10)])
        .periodic(4, &registers(address(run, 1), &[(RCX, 9)]))
        .miss(6, 0, &5u64.to_le_bytes())
        .periodic(11, &registers(address(run, 2), &[(RAX, 10), (RCX, 6)]))
        .miss(15, 0, &7u64.to_le_bytes())
        .end(30, &registers(address(run, 3), &[(RAX, 50)]), &[(DATA, &[7])])
}

#[test]
fn misses_and_stamps_may_fall_anywhere_in_a_block() {
    summing_trace(&summing_loop(false)).verify().unwrap();
}

#[test]
fn an_instruction_that_computes_otherwise_is_found_between_two_stamps() {
    let run = summing_loop(true);
    let found = summing_trace(&run).mismatch("general registers differ");
    assert_eq!((found.last_good, found.position, found.ip), (4, 11, address(&run, 2)));
    assert!(
        found.to_string().starts_with("replay of thread 0 fails at position 11 (address 0x400006)")
    );
}

#[test]
fn the_digest_covers_vectors_and_memory() {
    let run = assemble(|a| {
        a.pcmpeqb(xmm1, xmm1)?;
        a.movd(dword_ptr(rbx), xmm1)
    });
    let without = registers(address(&run, 2), &[]);
    let mut with = without.clone();
    with.vectors[1][..16].fill(0xff);
    Script::new(&run, &[]).end(2, &with, &[(DATA, &[0xff; 4])]).verify().unwrap();
    Script::new(&run, &[]).end(2, &with, &[(DATA, &[0xff; 3])]).mismatch("memory differ");
    Script::new(&run, &[]).end(2, &without, &[(DATA, &[0xff; 4])]).mismatch("memory differ");
}

#[test]
fn an_access_runs_on_past_the_end_of_the_mirror() {
    let run = assemble(|a| {
        a.mov(qword_ptr(rdi), -1)?;
        a.mov(eax, dword_ptr(rdi + 4))
    });
    for bits in [12, 16, 32] {
        let general = [(RDI, (5 << 32) - 4)];
        let end = registers(address(&run, 2), &general);
        let script = Script::new(&run, &[]).killed(0).thread(bits, &general);
        script.end(2, &end, &[((1 << bits) - 4, &[0xff; 8])]).verify().unwrap();
    }
}

#[test]
fn the_first_error_is_reported_whichever_thread_ends_first() {
    let run = summing_loop(false);
    let wrong = registers(0, &[]);
    let slow =
        (1..40).fold(Script::new(&run, &[]), |script, n| script.stamp(n << 16, StampKind::Atomic));
    let script = slow.periodic(40 << 16, &wrong).thread(32, &[]).periodic(1, &wrong);
    assert_eq!(script.mismatch("the recorded run was at 0x0").thread, ThreadId(0));
}

#[test]
fn records_that_fit_no_access_are_refused() {
    let script = || Script::new(&summing_loop(false), &[]);
    script().miss(0, 0, &[1; 4]).killed(3).mismatch("differs in size");
    script().miss(0, 1, &[1; 8]).killed(3).mismatch("belongs to no access");
    script().miss(1, 0, &[1; 8]).killed(3).mismatch("belongs to no access");
    script().miss(0, 0, &[1; 8]).miss(0, 0, &[1; 8]).killed(3).mismatch("out of order");
    script().miss(0, 0, &[1; 8]).stamp(0, StampKind::Atomic).killed(3).mismatch("does not fit");
    script().event(0, Event::Interrupted { accesses: 0 }).killed(3).mismatch("no registers follow");
}

#[test]
fn code_is_needed_only_once_it_is_reached() {
    let run = assemble(|a| a.nop());
    Script::new(&run, &[]).end(1, &registers(START + 1, &[]), &[]).verify().unwrap();
    assert_eq!(Script::new(&run, &[]).killed(2).mismatch("no code").ip, START + 1);
    Script::new(&assemble(|a| a.cpuid()), &[]).killed(1).mismatch("no model");
}

#[test]
fn a_later_model_revision_needs_a_newer_rewake() {
    let mut script = Script::new(&summing_loop(false), &[]).killed(1);
    script.header.model_revision += 1;
    assert!(script.verify().unwrap_err().to_string().contains("needs a newer rewake"));
}

#[test]
fn a_cut_segment_replays_up_to_its_last_record() {
    let result = Script::new(&summing_loop(false), &[]).miss(4, 7, &[1]).verify();
    assert!(matches!(result, Err(ReplayError::Cut { instructions: 4, .. })), "{result:?}");
}

#[test]
fn recorded_flags_replace_computed_ones() {
    let run = assemble(|a| {
        a.imul_2(ecx, ecx)?;
        a.sete(al)
    });
    for (flags, result) in [(0x40, 1), (0, 0)] {
        let end = registers(address(&run, 2), &[(RAX, result)]);
        Script::new(&run, &[]).event(1, Event::Flags(flags)).end(2, &end, &[]).verify().unwrap();
    }
}

#[test]
fn new_code_takes_over_in_the_middle_of_a_block_with_its_flags() {
    let run = assemble(|a| {
        a.stc()?;
        a.add(eax, 1)
    });
    let patch = CodeRun { address: START + 1, version: 1, ..assemble(|a| a.adc(eax, 4)) };
    let restart = Box::new(registers(START, &[(RAX, 5)]));
    let mut script = Script::new(&run, &[])
        .event(1, Event::CodeVersion(1))
        .periodic(2, &registers(address(&run, 2), &[(RAX, 5)]))
        .event(2, Event::Registers { cause: RegistersCause::Progress, registers: restart })
        .end(4, &registers(address(&run, 2), &[(RAX, 10)]), &[]);
    script.runs.push(patch);
    script.verify().unwrap();
}

#[test]
fn captured_results_stand_in_for_any_instruction() {
    let mut run = assemble(|a| {
        a.xadd(dword_ptr(rbx + 8), ebx)?;
        a.setc(al)
    });
    let memory = Some(CapturedAccess { place: Place::Operand, kind: AccessKind::Modify, size: 4 });
    run.captures
        .push((0, Capture { general: 1 << RBX, flags: true, memory, ..Capture::default() }));
    let results = [&9u64.to_le_bytes()[..], &1u32.to_le_bytes(), &[1, 2, 3, 4]].concat();
    let end = registers(address(&run, 2), &[(RAX, 1), (RBX, 9)]);
    let finish =
        |script: Script| script.miss(0, 0, &[7; 4]).end(2, &end, &[(DATA + 8, &[1, 2, 3, 4])]);
    finish(Script::new(&run, &[]).capture(&results)).verify().unwrap();
    finish(Script::new(&run, &[]).capture(&results).capture(&[0])).mismatch("left over");
    finish(Script::new(&run, &[]).capture(&results).capture(&[]))
        .mismatch("1 captured instructions ran, not 2");
    let short = finish(Script::new(&run, &[]).capture(&results[1..])).verify();
    assert!(short.unwrap_err().to_string().contains("captured results are missing"));
}

#[test]
fn a_long_copy_takes_each_miss_at_its_element() {
    let run = assemble(|a| a.rep().movsb());
    let (size, target) = (20_000, DATA + 0x1_0003);
    let source: Vec<_> =
        (0..size).map(|i| if i < 300 || i % 977 == 0 { i as u8 | 1 } else { 0 }).collect();
    let mut script = Script::new(&run, &[(RCX, size), (RSI, DATA), (RDI, target)]);
    for (element, &byte) in (0..).zip(&source).filter(|&(_, &byte)| byte != 0) {
        script = script.miss(0, 2 * element, &[byte]);
        if element % 3 == 0 {
            script = script.miss(0, 2 * element + 1, &[0xee]);
        }
    }
    let end = registers(address(&run, 1), &[(RSI, DATA + size), (RDI, target + size)]);
    script.end(1, &end, &[(DATA, &source), (target, &source)]).verify().unwrap();
}

#[test]
fn an_endless_repetition_is_refused_unless_a_fault_ends_it() {
    let run = assemble(|a| a.rep().stosb());
    let script = || Script::new(&run, &[(RAX, 7), (RCX, u64::MAX), (RDI, DATA)]);
    script().killed(1).mismatch("repeats more often");
    let after = registers(START, &[]);
    let cause = RegistersCause::SignalEntry(11);
    script()
        .event(0, Event::Interrupted { accesses: 2_000_000 })
        .event(0, Event::Registers { cause, registers: Box::new(after.clone()) })
        .end(0, &after, &[(DATA, &vec![7; 2_000_000])])
        .verify()
        .unwrap();
}

#[test]
fn repetitions_add_up_until_an_interruption() {
    let run = assemble(|a| {
        a.mov(ecx, MAX_REPEAT_DISTANCE as u32 / 4 + 1)?;
        a.repe().cmpsb()?;
        a.jmp(START)
    });
    Script::new(&run, &[]).killed(3 * 4).verify().unwrap();
    assert_eq!(Script::new(&run, &[]).killed(3 * 5).mismatch("repeats more often").position, 13);
    let (cause, registers) = (RegistersCause::Progress, Box::new(registers(START, &[])));
    Script::new(&run, &[])
        .event(10, Event::Interrupted { accesses: 2 })
        .event(10, Event::Registers { cause, registers })
        .killed(10 + 3 * 4)
        .verify()
        .unwrap();
}

#[test]
fn a_division_that_would_fault_does_not_panic() {
    let run = assemble(|a| {
        a.div(rsi)?;
        a.idiv(sil)?;
        a.cqo()?;
        a.idiv(rcx)?;
        a.mov(rdx, 1u64 << 63)?;
        a.xor(eax, eax)?;
        a.idiv(rcx)
    });
    Script::new(&run, &[(RAX, 1 << 63), (RCX, u64::MAX)]).killed(7).verify().unwrap();
}

#[test]
fn random_code_and_records_never_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut verdicts = [0; 2];
    for _ in 0..1500 {
        let mut run = CodeRun { address: START, ..CodeRun::default() };
        while run.lengths.len() < 12 {
            let bytes: [u8; 15] = std::array::from_fn(|_| rng.u8(..));
            let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
            if rewake_isa::is_repeated(&instruction) {
                continue;
            }
            if !rewake_isa::is_modelled(&instruction) {
                let place = [Place::Operand, Place::Push, Place::Pop][rng.usize(0..3)];
                let access =
                    CapturedAccess { place, kind: AccessKind::Modify, size: rng.u16(1..=1024) };
                let (general, memory) = (rng.u16(..), rng.bool().then_some(access));
                let capture = Capture { general, memory, mxcsr: true, ..Capture::default() };
                run.captures.push((run.lengths.len() as u32, capture));
            }
            run.lengths.push(instruction.len() as u8);
            run.bytes.extend(&bytes[..instruction.len()]);
        }
        let general: Vec<_> =
            (0..16).map(|number| (number, rng.i64(..) as u64 >> rng.u32(0..64))).collect();
        let results: Vec<_> = (0..4000).map(|_| rng.u8(..)).collect();
        let script = Script::new(&run, &general).capture(&results);
        let at = rng.u64(1..8);
        let script = match rng.u8(0..3) {
            0 => script.miss(at, rng.u64(0..2), &results[..1 << rng.u32(0..4)]).killed(at + 1),
            1 => script.event(at, Event::Interrupted { accesses: rng.u64(0..3) }).killed(at),
            _ => script.killed(at),
        };
        verdicts[usize::from(script.verify().is_ok())] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
}
