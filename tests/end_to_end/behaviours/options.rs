//! Options that change the trace, but not what it says of the program.

use rewake_formats::tables::ReuseRow;

use super::*;

/// Records a program with options that should give each thread many segments.
fn in_many_segments(behaviour: Behaviour, options: &'static [&'static str]) {
    let info = behaviour.options(options).check().unwrap().info(TRACE);
    let [segments, threads] = ["segments", "threads"].map(|key| info[key].as_u64().unwrap());
    assert!(segments >= threads + 2, "{segments} segments in {threads} threads");
}

const OFTEN: &[&str] = &["--key-frames", "20000"];

#[test]
fn key_frames_among_threads() {
    in_many_segments(Behaviour::of("threads/at_once").arguments(&["16"]), OFTEN);
    in_many_segments(Behaviour::of("threads/data_race"), OFTEN);
}

#[test]
fn key_frames_among_signals() {
    in_many_segments(Behaviour::of("signals/timer_while_computing").arguments(&["100"]), OFTEN);
    in_many_segments(Behaviour::of("signals/timer_while_calling").arguments(&["100"]), OFTEN);
    in_many_segments(Behaviour::of("signals/between_threads"), OFTEN);
}

#[test]
fn key_frames_among_forks_and_changing_code() {
    in_many_segments(Behaviour::of("processes/fork_from_thread"), OFTEN);
    in_many_segments(Behaviour::of("changing_code/rewrite_in_another_thread"), OFTEN);
}

#[test]
fn key_frames_keep_mirrors_small() {
    in_many_segments(Behaviour::of("threads/large_footprint"), &["--mirror-limit", "1M"]);
}

/// Asserts that capturing every instruction shows the same accesses as modelling them.
fn capturing_changes_nothing(source: &str) {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, source, &["-static"]);
    // With the stack at a fixed address, two runs are the same.
    let fixed = ["setarch", "--addr-no-randomize"];
    if !installed("setarch") {
        return;
    }
    if sandbox.native(&[&fixed[..], &["true"]].concat()).status != 0 {
        return skip("this system does not allow fixed addresses");
    }
    let [modelled, captured] = [&[][..], &["--capture-all"]].map(|options| {
        let record = [REWAKE, "record", "--force", "-o", TRACE];
        let ran =
            sandbox.native(&[&fixed, &record[..], options, &[program.as_str()]].concat()).success();
        let results = sandbox.analyze(TRACE, "out", &["--force", "--only", "reuse"]);
        let counts = ["instructions", "loads", "stores"].map(|name| metric(&results, name));
        let captured = sandbox.info(TRACE)["captured_instructions"].as_i64().unwrap();
        assert_eq!(captured > counts[0] / 3, !options.is_empty(), "{captured} of {counts:?}");
        (ran.text(), counts, rows::<ReuseRow>(&results))
    });
    assert_same_lines(&modelled.0, &captured.0);
    assert_eq!(modelled.1, captured.1);
    assert!(!modelled.2.is_empty() && modelled.2 == captured.2, "the reuse tables differ");
}

#[test]
fn capture_all_of_accesses() {
    capturing_changes_nothing("instructions/accesses.c");
}

#[test]
fn capture_all_of_addressing() {
    capturing_changes_nothing("instructions/addressing.c");
}

#[test]
fn capture_all_of_lanes() {
    capturing_changes_nothing("instructions/lanes.c");
}

#[test]
fn capture_all_of_strings() {
    capturing_changes_nothing("instructions/strings.c");
}
