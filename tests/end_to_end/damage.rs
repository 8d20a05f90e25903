//! A damaged or cut trace is found out, and a cut one still gives what it holds.

use std::fs;

use crate::support::{Sandbox, metric, run};

fn recorded(source: &str) -> (Sandbox, Vec<u8>) {
    let sandbox = Sandbox::default();
    sandbox.record_checked("t.rwk", &[&sandbox.build(source, &["-O2", "-g", "-pthread"])]);
    let bytes = fs::read(sandbox.path("t.rwk")).unwrap();
    (sandbox, bytes)
}

#[test]
fn one_changed_byte_fails_verify_and_it_says_where() {
    const PREAMBLE: usize = 12;
    let (sandbox, bytes) = recorded("inlined_waste.c");
    let mut random = fastrand::Rng::with_seed(2);
    let step = bytes.len() / 100;
    let spread: Vec<_> = (0..100).map(|part| part * step + random.usize(..step)).collect();
    for position in (0..40).chain(spread).chain(bytes.len() - 40..bytes.len()) {
        let mut changed = bytes.clone();
        changed[position] ^= random.u8(1..);
        fs::write(sandbox.path("changed.rwk"), changed).unwrap();
        let ran = sandbox.rewake(&["verify", "changed.rwk"]);
        println!("byte {position} of {}: {}", bytes.len(), ran.stderr);
        ran.refusal(1, &["changed.rwk"]);
        if position >= PREAMBLE {
            let (_, rest) = ran.stderr.split_once("byte ").expect("a place");
            let named = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap();
            assert!((PREAMBLE..=position).contains(&named.parse().unwrap()));
        }
    }
}

#[test]
fn a_cut_trace_fails_verify_and_gives_partial_results() {
    let (sandbox, bytes) = recorded("two_sweeps.c");
    let whole = sandbox.info("t.rwk");
    assert_eq!(whole["complete"], true);
    for size in (1..10).map(|tenths| bytes.len() * tenths / 10).chain([bytes.len() - 1]) {
        fs::write(sandbox.path("cut.rwk"), &bytes[..size]).unwrap();
        let info = sandbox.info("cut.rwk");
        assert_eq!(info["complete"], false);
        if size == bytes.len() - 1 {
            assert_eq!(info["instructions"], whole["instructions"]);
        }
        sandbox.rewake(&["verify", "cut.rwk"]).refusal(1, &["cut.rwk", " cut"]);

        let ran = sandbox.rewake(&["analyze", "cut.rwk", "-o", "out", "--force"]).success();
        assert!(ran.stderr.contains("warning") && ran.stderr.contains("partial"), "{}", ran.stderr);
        let results = rewake_formats::tables::Results::open(&sandbox.path("out")).unwrap();
        assert!(results.info().partial);
        assert_eq!(info["instructions"], metric(&results, "instructions"));
        assert!(sandbox.rewake(&["report", "out"]).success().text().contains("Partial results"));
    }
}

#[test]
fn the_densest_real_runs_verify() {
    recorded("dense_run.c");
}

#[test]
fn a_footprint_beyond_the_memory_limit_gets_one_line() {
    let (sandbox, _) = recorded("sparse_footprint.c");
    for command in ["verify -j 1 t.rwk", "analyze -j 1 t.rwk -o out"] {
        let script = format!("ulimit -d 131072; exec \"$0\" {command}");
        let ran = run(&mut sandbox.command(&["sh", "-c", &script, env!("CARGO_BIN_EXE_rewake")]));
        ran.refusal(1, &["not enough memory"]);
    }
}
