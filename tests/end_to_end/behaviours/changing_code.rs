//! Code that appears, changes or moves while the program runs.

use super::*;

const LIBRARY: &[&str] = &["-shared", "-fPIC"];

behaviours! {
    rewrite_in_place;
    rewrite_next_instruction;
    rewrite_between_mprotects;
    rewrite_own_text;
    rewrite_through_second_mapping;
    rewrite_by_read;
    rewrite_in_another_thread.threads(2);
    rewrite_after_fork.processes(2);
    rewrite_file.processes(3);
    rewrite_through_proc.processes(2);
    discard_by_madvise.processes(2);
    open_is_interrupted;
    replace_mapping;
    flags_in_generated_code;
}

#[test]
fn another_library_at_the_same_address() {
    let behaviour = Behaviour::of("changing_code/reload_library")
        .beside("changing_code/first_library.c", LIBRARY)
        .beside("changing_code/second_library.c", LIBRARY);
    let sandbox = behaviour.check().unwrap();
    let results = sandbox.analyze(TRACE, "out", &["--only", "triviality"]);
    assert!(functions_run(&results, 2000).contains("first"));
    assert!(functions_run(&results, 1000).contains("second"));
    assert!(!functions_run(&results, 1001).contains("second"));
}

#[test]
fn generated_code_is_named_by_its_perf_map() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "changing_code/perf_map.c", &[]);
    let map = sandbox.record(TRACE, &[&program]).success().text();
    std::fs::remove_file(map).unwrap();
    let results = sandbox.analyze(TRACE, "out", &["--only", "triviality"]);
    assert!(functions_run(&results, 1000).contains("Script:answer a.js:1"));
}
