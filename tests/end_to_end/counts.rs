//! Counts of instructions, loads and stores are exact. Each program's comment derives its own.

use crate::support::{Sandbox, installed, metric};

/// Lackey counts a `rep` form once per element, and an atomic as a load and then a modification.
const LIKE_LACKEY: [(&str, [i64; 3]); 4] = [
    ("counts/loop.s", [6006, 1000, 1000]),
    ("counts/stack.s", [1005, 300, 300]),
    ("counts/modify.s", [805, 300, 300]),
    ("counts/vectors.s", [605, 200, 200]),
];
const UNLIKE_LACKEY: [(&str, [i64; 3]); 2] =
    [("counts/strings.s", [12, 50, 150]), ("counts/atomics.s", [505, 300, 300])];

fn counted_by_rewake(sandbox: &Sandbox, program: &str) -> [i64; 3] {
    sandbox.record_checked("t.rwk", &[program]);
    let results = sandbox.analyze("t.rwk", "out", &[]);
    let counts = ["instructions", "loads", "stores"].map(|name| metric(&results, name));
    assert_eq!(sandbox.info("t.rwk")["instructions"], counts[0]);
    counts
}

#[test]
fn counts_are_as_derived() {
    for (source, expected) in LIKE_LACKEY.into_iter().chain(UNLIKE_LACKEY) {
        let sandbox = Sandbox::default();
        assert_eq!(counted_by_rewake(&sandbox, &sandbox.build(source, &[])), expected, "{source}");
    }
}

#[test]
fn counts_agree_with_lackey() {
    if !installed("valgrind") {
        return;
    }
    for (source, _) in LIKE_LACKEY {
        let sandbox = Sandbox::default();
        let program = sandbox.build(source, &[]);
        let lackey = ["valgrind", "-q", "--tool=lackey", "--trace-mem=yes", &program];
        let log = sandbox.native(&lackey).success().stderr;
        let count = |tag| log.lines().filter(|line| line.starts_with(tag)).count() as i64;
        let expected = [count("I "), count(" L") + count(" M"), count(" S") + count(" M")];
        assert_eq!(counted_by_rewake(&sandbox, &program), expected, "{source}");
    }
}

#[test]
fn dump_lists_the_instructions_that_it_is_asked_for() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build("counts/loop.s", &[])]).success();
    let rounds = |flags: &[&str]| {
        let listing = sandbox.rewake(&[&["dump", "t.rwk"], flags].concat()).success().text();
        listing.lines().filter(|line| line.contains("jne")).count()
    };
    assert_eq!(rounds(&[]), 1000);
    assert_eq!(rounds(&["--limit", "8"]), 0);
    assert_eq!(rounds(&["--thread", "0", "--skip", "8", "--limit", "1"]), 1);
    assert_eq!(rounds(&["--skip", "3K"]), 501);
    sandbox.rewake(&["dump", "t.rwk", "--thread", "1"]).refusal(1, &["thread"]);
}
