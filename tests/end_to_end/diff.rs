//! `rewake diff` on two builds of a real program.

use std::io;

use serde_json::Value;

use crate::support::{REWAKE, Sandbox, line_of};

const SOURCE: &str = "two_wastes.c";

/// Has the results `old` and `new`, from before and after the fix.
fn before_and_after(flag: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    for (name, fix) in [("old", "-UFIXED"), ("new", "-DFIXED")] {
        let program = sandbox.build(SOURCE, &["-O2", flag, fix]);
        sandbox.rewake(&["run", "-o", name, "--", &program]).success();
    }
    sandbox
}

/// The changes of dead stores that are worth a look.
fn changes(sandbox: &Sandbox, old: &str, new: &str) -> Vec<Value> {
    let json: Value =
        sandbox.rewake(&["diff", old, new, "--json"]).success().text().parse().unwrap();
    let mut kinds = json["kinds"].as_array().unwrap().iter();
    let changes = &kinds.find(|kind| kind["kind"] == "dead_store").unwrap()["changes"];
    changes.as_array().unwrap().iter().filter(|c| c["worthwhile"] == true).cloned().collect()
}

#[test]
fn a_fix_removes_its_finding_and_leaves_the_shifted_one() {
    let sandbox = before_and_after("-g");
    let line = line_of(SOURCE, "the fix drops");
    let [change] = &changes(&sandbox, "old", "new")[..] else { panic!("not one change") };
    assert_eq!((&change["status"], &change["old"]["line"]), (&"removed".into(), &line.into()));
    assert_eq!(change["old"]["amount"], 160_000);
    let text = sandbox.rewake(&["diff", "old", "new", "--threshold", "1"]).success().text();
    assert!(text.contains(&format!("removed  {SOURCE}:{line} in fill")), "{text}");
    assert!(!text.contains("added"), "{text}");

    let same = sandbox.rewake(&["diff", "old", "old", "--threshold=0", "--top=9"]).success().text();
    assert!(same.contains("No finding that is worth a look has changed"), "{same}");

    let undone = ["diff", "new", "old", "--threshold", "5%"];
    let ran = sandbox.rewake(&undone);
    assert_eq!(ran.status, 1);
    assert!(ran.text().contains(&format!("added    {SOURCE}:{line} in fill")), "{}", ran.text());
    assert!(ran.stderr.contains("threshold: dead_store"), "{}", ran.stderr);
    let (_, closed) = io::pipe().unwrap();
    let unread = sandbox.command(&[REWAKE]).args(undone).stdout(closed).output().unwrap();
    assert_eq!(unread.status.code(), Some(1));
    sandbox.rewake(&["diff", "new", "old", "--threshold", "50"]).success();
    sandbox.rewake(&["diff", "new", "old"]).success();
}

#[test]
fn stripped_builds_are_matched_by_their_instructions() {
    let changes = changes(&before_and_after("-s"), "old", "new");
    let statuses: Vec<_> = changes.iter().map(|change| &change["status"]).collect();
    assert_eq!(statuses, ["removed"], "{changes:?}");
}

#[test]
fn results_that_cannot_be_compared_are_refused_or_marked() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build(SOURCE, &["-O2"])]).success();
    sandbox.analyze("t.rwk", "dead", &["--only", "dead_store"]);
    sandbox.analyze("t.rwk", "reuse", &["--only", "reuse"]);
    sandbox.analyze("t.rwk", "both", &["--only", "dead_store,reuse", "--line-size", "128"]);
    sandbox.rewake(&["diff", "dead", "reuse"]).refusal(1, &["in common", "--only"]);
    sandbox.rewake(&["diff", "dead", "nowhere"]).refusal(1, &["nowhere", "no results"]);
    let text = sandbox.rewake(&["diff", "both", "reuse"]).success().text();
    assert!(text.contains("only the old results have it: dead_store"), "{text}");
    assert!(text.contains("--line-size differs") && !text.contains("removed"), "{text}");
    for threshold in ["nan", "-1", "much"] {
        let ran = sandbox.rewake(&["diff", "dead", "dead", &format!("--threshold={threshold}")]);
        assert_eq!(ran.status, 2, "{threshold}");
    }
}
