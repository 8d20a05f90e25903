//! Compiled blocks against the interpreter, on whole programs.

use rewake_formats::trace::Trace;
use rewake_replay::{
    Replay,
    events::{Access, Batch, Probe, Program, Source, Wants},
};

use crate::support::*;

/// Asserts that every batch is the same, if blocks are compiled after a few runs or never.
#[track_caller]
fn check(source: &str, flags: &[&str], arguments: &[&str]) {
    let sandbox = Sandbox::default();
    let include = format!("-I{}", source_path("").display());
    let program = sandbox.build(source, &[flags, &[&include]].concat());
    sandbox.record("t.rwk", &[&[&*program], arguments].concat()).success();
    let trace = Trace::open(&sandbox.path("t.rwk")).unwrap();
    let (program, mut wants) = (Program::new(trace.code().sites()), Wants::default());
    (wants.blocks, wants.accesses, wants.values, wants.calls) = (true, true, true, true);
    for (site, _) in program.instructions().step_by(3) {
        let general = 1 << (site.0 % 16) | 1;
        wants.add_probe(
            site,
            Probe { general, vectors: general, vector_words: [0, 1, 2, 4][site.index() % 4] },
        );
    }
    let replays = [Replay::compiling_after(&trace, 8), Replay::compiling_after(&trace, u32::MAX)];
    for segment in trace.segments() {
        let mut readers =
            replays.each_ref().map(|replay| replay.open(segment, &program, &wants).unwrap());
        loop {
            let [(a, more), (b, also_more)] = readers.each_mut().map(|reader| {
                let mut batch = Batch::default();
                let more = reader.fill(&mut batch).unwrap();
                (batch, more)
            });
            assert_eq!((a.instructions, more), (b.instructions, also_more));
            assert!(a.blocks == b.blocks && a.block_ends == b.block_ends, "the blocks differ");
            assert!(a.accesses == b.accesses && a.wide == b.wide, "the accesses differ");
            assert!(a.operands == b.operands, "the operands differ");
            assert!(a.calls == b.calls && a.marks == b.marks, "the calls or marks differ");
            let ends_right = |&block| program.sites(block).last() == Some(program.last(block));
            assert!(a.blocks.iter().all(ends_right), "a block has another last site");
            if !more {
                break;
            }
        }
    }
    assert!(replays[0].compiled_blocks() > 20 && replays[1].compiled_blocks() == 0);
    assert!(addresses(&trace, &program, 8) == addresses(&trace, &program, u32::MAX));
}

/// Every access, from a replay that wants no values.
fn addresses(trace: &Trace, program: &Program, compile_after: u32) -> Vec<Access> {
    let (replay, mut wants) = (Replay::compiling_after(trace, compile_after), Wants::default());
    wants.accesses = true;
    let mut all = Vec::new();
    for segment in trace.segments() {
        let (mut reader, mut more) = (replay.open(segment, program, &wants).unwrap(), true);
        while more {
            let mut batch = Batch::default();
            more = reader.fill(&mut batch).unwrap();
            all.extend(batch.accesses.iter().map(|&access| Access { value: 0, old: 0, ..access }));
        }
    }
    all
}

#[test]
fn threads_and_floating_point() {
    check("two_sweeps.c", &["-O3", "-march=x86-64-v3", "-pthread"], &[]);
}

#[test]
fn signals_in_the_middle_of_blocks() {
    check("signals/timer_while_calling.c", &["-O2"], &["100"]);
}

#[test]
fn exceptions_and_library_code() {
    check("threads/exceptions.cc", &["-O2", "-pthread", "-lstdc++"], &[]);
}

#[test]
fn code_that_changes() {
    check("changing_code/rewrite_in_another_thread.c", &["-O2", "-pthread"], &[]);
    check("changing_code/flags_in_generated_code.c", &["-O2"], &[]);
}
