//! What the analyses get to see.

use iced_x86::code_asm::*;

use super::*;
use crate::{
    events::{self, Batch, Block, Call, CallKind, Probe, Program, Source, Syscall, Wants},
    playback::Replay,
};

/// All columns of the first segment, with rax and rcx probed at every site.
fn batches(script: Script) -> Vec<Batch> {
    let trace = script.trace();
    let (program, mut wants) = (Program::new(trace.code().sites()), Wants::default());
    (wants.accesses, wants.values, wants.calls) = (true, true, true);
    for (site, _) in program.instructions() {
        wants.add_probe(site, Probe { general: 0b11, ..Probe::default() });
    }
    let replay = Replay::new(&trace);
    let mut source = replay.open(trace.segments().next().unwrap(), &program, &wants).unwrap();
    let (mut batches, mut more) = (Vec::new(), true);
    while more {
        let mut batch = Batch::default();
        more = source.fill(&mut batch).unwrap();
        batches.push(batch);
    }
    batches
}

fn block(first: u32, length: u32) -> Block {
    Block { first: SiteId(first), length }
}

fn accesses(batch: &Batch) -> Vec<(u32, AccessKind, u64, u64, u64)> {
    batch.accesses.iter().map(|a| (a.site.0, a.kind, a.address, a.old, a.value)).collect()
}

fn marks(batch: &Batch) -> Vec<(u32, events::Event)> {
    batch.marks.iter().map(|mark| (mark.access, mark.event.clone())).collect()
}

/// Calls a function that adds to memory and runs `rdtsc`, then makes a system call.
pub fn call_and_system_call() -> Script {
    let mut run = assemble(|a| {
        let mut function = a.create_label();
        a.call(function)?;
        a.syscall()?;
        a.set_label(&mut function)?;
        a.mov(ecx, 3)?;
        a.add(dword_ptr(rbx), ecx)?;
        a.rdtsc()?;
        a.ret()
    });
    let capture = Capture { general: 1 << RAX, ..Capture::default() };
    run.captures = vec![(1, capture), (4, capture)];
    Script::new(&run, &[(RDI, 2)])
        .miss(2, 0, &40u32.to_le_bytes())
        .capture(&39u64.to_le_bytes())
        .stamp(5, StampKind::SyscallEntry)
        .capture(&77u64.to_le_bytes())
        .event(6, Event::Unmap { start: 0x1000, end: 0x2000 })
        .stamp(6, StampKind::SyscallExit)
        .killed(7)
}

#[test]
fn misses_and_captures_leave_no_mark_on_the_columns() {
    let [batch] = &batches(call_and_system_call())[..] else { panic!("not one batch") };
    assert_eq!(batch.instructions, 7);
    assert_eq!(batch.blocks, [block(0, 1), block(2, 4), block(1, 1), block(2, 1)]);
    assert_eq!(
        batch.operands,
        [[0, 0], [0, 0], [0, 3], [0, 3], [39, 3], [39, 3], [77, 3]].concat()
    );
    let (slot, back) = (STACK - 8, START + 5);
    assert_eq!(
        accesses(batch),
        [
            (0, AccessKind::Store, slot, 0, back),
            (3, AccessKind::Modify, DATA, 40, 43),
            (5, AccessKind::Load, slot, back, back)
        ]
    );
    let call = |kind, site, block, access, target| Call {
        kind,
        site: SiteId(site),
        block,
        access,
        slot,
        target,
    };
    let callee = START + 7;
    assert_eq!(
        batch.calls,
        [call(CallKind::Call, 0, 1, 1, callee), call(CallKind::Return, 5, 2, 3, back)]
    );
    let arguments = [2, 0, 0, 0, 0, 0];
    let syscall = Syscall { site: SiteId(1), number: 39, arguments, result: Some(77) };
    let expected = [
        events::Event::Stamp(5),
        events::Event::Syscall(Box::new(syscall)),
        events::Event::Unmap { start: 0x1000, end: 0x2000 },
        events::Event::Stamp(6),
        events::Event::Exit,
    ];
    assert_eq!(marks(batch), expected.map(|event| (3, event)));
}

#[test]
fn an_interrupted_instruction_shows_only_the_accesses_that_happened() {
    let run = assemble(|a| {
        a.nop()?;
        a.push(qword_ptr(rbx))
    });
    let handler = registers(START, &[(RAX, 8), (RSP, STACK - 512)]);
    let cause = RegistersCause::SignalEntry(11);
    let script = Script::new(&run, &[])
        .miss(1, 0, &6u64.to_le_bytes())
        .event(1, Event::Interrupted { accesses: 1 })
        .event(1, Event::Registers { cause, registers: Box::new(handler.clone()) })
        .end(2, &Registers { ip: START + 1, ..handler }, &[(DATA, &[6])]);
    let [batch] = &batches(script)[..] else { panic!("not one batch") };
    assert_eq!(batch.blocks, [block(0, 1), block(0, 1)]);
    assert_eq!(batch.operands, [0, 0, 8, 0]);
    assert_eq!(accesses(batch), [(1, AccessKind::Load, DATA, 6, 6)]);
    let entry =
        events::Event::SignalEntry { signal: 11, stack_pointer: STACK - 512, interrupted: STACK };
    assert_eq!(marks(batch)[0], (1, entry));
}

#[test]
fn listed_and_wide_accesses_carry_their_bytes() {
    let mut run = assemble(|a| {
        a.maskmovdqu(xmm0, xmm1)?;
        a.movups(xmm0, xmmword_ptr(rbx))
    });
    run.captures.push((0, Capture::default()));
    let listed =
        Event::Listed { kind: AccessKind::Store, address: DATA, old: vec![1; 9], new: vec![2; 9] };
    let script = Script::new(&run, &[]).event(0, listed).capture(&[]).killed(2);
    let batch = &batches(script)[0];
    let [store, load] = &batch.accesses[..] else { panic!("not two accesses") };
    assert_eq!(batch.old_bytes(store, &mut [0; 8]), [1; 9]);
    assert_eq!(batch.new_bytes(store, &mut [0; 8]), [2; 9]);
    assert_eq!(batch.new_bytes(load, &mut [0; 8]), [0; 16], "a listed store bypasses the mirror");
}

#[test]
fn a_long_repetition_spreads_over_bounded_batches_and_retires_once() {
    let (run, count) = (assemble(|a| a.rep().stosb()), 700_000);
    let script = Script::new(&run, &[(RAX, 1), (RCX, count), (RDI, DATA)]).killed(1);
    let batches = batches(script);
    let (last, earlier) = batches.split_last().unwrap();
    assert_eq!(earlier.len(), 2);
    assert!(
        earlier
            .iter()
            .all(|b| b.accesses.len() < 270_000 && b.operands.is_empty() && b.instructions == 0)
    );
    assert_eq!((&last.blocks[..], &last.operands[..]), (&[block(0, 1)][..], &[1, count][..]));
    assert!(batches.iter().flat_map(|b| &b.accesses).map(|a| a.address).eq(DATA..DATA + count));
}

#[test]
fn a_batch_ends_at_the_first_stamp_at_which_it_is_ready() {
    let run = assemble(|a| a.jmp(START));
    let stamped = |script: Script, n: u64| script.stamp(n * 40_000, StampKind::Atomic);
    let script = (1..=5).fold(Script::new(&run, &[]), stamped).killed(200_001);
    let sizes: Vec<_> = batches(script).iter().map(|batch| batch.instructions).collect();
    assert_eq!(sizes, [80_000, 80_000, 40_001]);
}
