//! Programs under limits on their memory, and those that want the address space for themselves.

use super::*;

const SPACE: &[&str] = &["-v 2000000"];
const DATA: &[&str] = &["-d 2000000"];

behaviours! {
    threads_in_8_gb = busy_threads.limited(&["-v 8000000"]).threads(16);
    threads_in_1_gb = busy_threads.limited(&["-v 1000000"]).threads(16);
    threads_in_400_mb = busy_threads.limited(&["-v 400000", "-s 8192"]).threads(16);
    threads_with_little_data = busy_threads.limited(&["-d 1000000"]).threads(16);
    most_by_malloc = most_of_limit.arguments(&["malloc"]).limited(SPACE).threads(4);
    most_by_brk = most_of_limit.arguments(&["brk"]).limited(DATA).threads(4);
    most_by_mremap = most_of_limit.arguments(&["mremap"]).limited(SPACE).threads(4);
    most_by_shmat = most_of_limit.arguments(&["shmat"]).limited(SPACE).threads(4);
    most_by_mprotect = most_of_limit.arguments(&["mprotect"]).limited(DATA).threads(4);
    most_in_pieces = most_of_limit.arguments(&["pieces"]).limited(DATA).threads(4);
    most_as_stack = most_of_limit.arguments(&["stack"]).limited(&["-v 1000000", "-s 2000000"]);
    own_limit_on_space = most_of_limit.arguments(&["malloc", "v"]).threads(4);
    own_limit_on_data = most_of_limit.arguments(&["malloc", "d"]).threads(4);
    much_code.limited(SPACE).processes(2);
    reservation_of_64_tib = reservation.arguments(&["64"]);
    reservation_of_80_tib = reservation.arguments(&["80"]);
}

#[test]
fn thread_sanitizer() {
    if builds_with(&["cc", "-fsanitize=thread"], "pthread.h") {
        Behaviour::of("confinement/busy_threads").flags(&["-fsanitize=thread"]).check();
    }
}

#[test]
fn mirrors_shrink_among_windows() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "confinement/most_of_limit.c", &[]);
    let options = ["record", "-o", TRACE, "--sample", "20k:60k"];
    let ran = sandbox.rewake(&[&options[..], &[&program, "malloc", "v"]].concat()).success();
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    sandbox.rewake(&["verify", TRACE]).success();
}

/// Blocks for small mirrors compute each place in the mirror anew.
#[test]
fn every_form_of_access_works_with_a_small_mirror() {
    let cases: [(&str, &[&str]); 11] = [
        ("accesses", &[]),
        ("accesses", &["forbidden", "straddling"]),
        ("accesses", &["allowed", "straddling"]),
        ("lanes", &[]),
        ("strings", &[]),
        ("strings", &["forbidden"]),
        ("addressing", &[]),
        ("control", &[]),
        ("flags", &[]),
        ("bit_test_far", &[]),
        ("xsave", &[]),
    ];
    for (name, arguments) in cases {
        let behaviour = Behaviour::of(&format!("instructions/{name}")).flags(&["-no-pie"]);
        behaviour.arguments(arguments).limited(SPACE).check();
    }
}

#[test]
fn a_program_that_runs_on_untraced_gets_the_memory_back() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "confinement/most_of_limit.c", &[]);
    let script =
        format!("ulimit -v 2000000; {REWAKE} record -o {TRACE} --limit 999 {program} malloc");
    sandbox.native(&["sh", "-c", &script]).success();
    assert_eq!(sandbox.info(TRACE)["instructions"], 999);
}
