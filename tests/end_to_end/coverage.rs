//! What results say of the parts of a run that they miss.

use std::fs;

use serde_json::Value;

use crate::support::*;

const ALL_CLEAR: &str = "Found nothing worth acting on";

/// Runs `rewake run` into the directory `name`, whatever the program's status.
fn run_into(sandbox: &Sandbox, name: &str, options: &[&str], command: &[&str]) -> String {
    sandbox.rewake(&[&["run", "-o", name], options, &["--"], command].concat());
    report(sandbox, name)
}

fn report(sandbox: &Sandbox, name: &str) -> String {
    run(sandbox.command(&[REWAKE, "report", name]).env("COLUMNS", "999")).success().text()
}

fn json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&sandbox.rewake(&["report", name, "--json"]).success().stdout).unwrap()
}

/// The data that the page's scripts get.
fn page(sandbox: &Sandbox, name: &str, options: &[&str]) -> Value {
    sandbox
        .rewake(&[&["report", name, "--html", "page.html", "--force"], options].concat())
        .success();
    let text = fs::read_to_string(sandbox.path("page.html")).unwrap();
    let (_, data) = text.split_once("id=\"data\">").unwrap();
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

fn section<'j>(report: &'j Value, kind: &str) -> &'j Value {
    report["sections"].as_array().unwrap().iter().find(|section| section["kind"] == kind).unwrap()
}

fn gate(sandbox: &Sandbox, old: &str, new: &str) -> Ran {
    sandbox.rewake(&["diff", old, new, "--threshold", "1%"])
}

/// A sandbox with `./leaves`, and the results of its plain run in `whole`.
fn with_whole_run() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.build("coverage/leaves.c", &["-O2", "-g", &format!("-I{}", source_path("").display())]);
    assert!(run_into(&sandbox, "whole", &[], &["./leaves"]).contains(ALL_CLEAR));
    gate(&sandbox, "whole", "whole").success();
    sandbox
}

#[test]
fn an_untraced_process_makes_every_view_partial() {
    let sandbox = with_whole_run();
    assert_eq!(json(&sandbox, "whole")["coverage"], 1.0);
    for mode in ["self", "child"] {
        let text = run_into(&sandbox, mode, &[], &["./leaves", mode]);
        assert!(text.contains("Partial results: 1 process ran on untraced, because"), "{text}");
        assert!(!text.contains(ALL_CLEAR) && !text.contains("negligible"), "{text}");
        for data in [json(&sandbox, mode), page(&sandbox, mode, &[])] {
            assert_eq!((&data["partial"], &data["all_clear"]), (&true.into(), &false.into()));
            assert_eq!(data["coverage"], Value::Null);
        }
        gate(&sandbox, "whole", mode).refusal(1, &["new results are partial", "untraced"]);
        gate(&sandbox, mode, "whole").refusal(1, &["old results are partial"]);
        let trace = format!("{mode}/trace.rwk");
        assert_eq!(sandbox.info(&trace)["partial"], true);
        assert!(rewake::Trace::open(sandbox.path(&trace)).unwrap().is_partial());
        sandbox
            .rewake(&["export", mode, "--format", "callgrind", "-o", "out", "--force"])
            .success();
        assert!(fs::read_to_string(sandbox.path("out")).unwrap().contains("Partial results"));
    }
    sandbox.rewake(&["merge", "whole", "child", "-o", "both"]).success();
    let both = rewake_formats::tables::Results::open(&sandbox.path("both")).unwrap();
    let partial =
        rows::<rewake_formats::tables::TraceRow>(&both).into_iter().map(|row| row.partial);
    assert_eq!((both.info().partial, partial.collect()), (true, vec![false, true]));
}

#[test]
fn windows_and_slices_say_their_share() {
    let sandbox = with_whole_run();
    let all = sandbox.info("whole/trace.rwk")["instructions"].as_f64().unwrap();
    run_into(&sandbox, "sampled", &["--sample", "10K:100K"], &["./leaves"]);
    run_into(&sandbox, "skipped", &["--skip", "500K"], &["./leaves"]);
    sandbox.rewake(&["slice", "whole/trace.rwk", "--range", "300K:400K", "-o", "t.rwk"]).success();
    sandbox.analyze("t.rwk", "sliced", &[]);
    for name in ["sampled", "skipped", "sliced"] {
        let (text, data) = (report(&sandbox, name), json(&sandbox, name));
        let share = data["metrics"]["instructions"].as_f64().unwrap() / all;
        assert!((data["coverage"].as_f64().unwrap() / share - 1.0).abs() < 0.001, "{name}: {data}");
        assert!(text.contains("The trace holds only") && !text.contains(ALL_CLEAR), "{text}");
        assert_eq!(data["partial"], false);
        gate(&sandbox, name, name).success();
        gate(&sandbox, "whole", name).refusal(1, &["different parts"]);
    }
    // After the limit the program runs natively, so nobody counts the rest.
    let text = run_into(&sandbox, "limited", &["--skip", "300K", "--limit", "100K"], &["./leaves"]);
    assert!(text.contains("The trace holds at most 25% of the run"), "{text}");
    assert_eq!(json(&sandbox, "limited")["coverage"], Value::Null);
}

#[test]
fn a_slice_counts_the_processes_that_it_drops() {
    let sandbox = with_whole_run();
    sandbox.record("t.rwk", &["sh", "-c", "./leaves; ./leaves; :"]).success();
    let all = sandbox.info("t.rwk")["instructions"].as_f64().unwrap();
    for part in [["--thread", "0"], ["--limit", "10K"]] {
        sandbox
            .rewake(&[&["slice", "t.rwk", "-o", "s.rwk", "--force"], &part[..]].concat())
            .success();
        let info = sandbox.info("s.rwk");
        assert_eq!(info["coverage"], info["instructions"].as_f64().unwrap() / all, "{part:?}");
    }
}

#[test]
fn a_program_that_did_not_do_its_work_is_not_cleared() {
    let sandbox = with_whole_run();
    for (name, command, cause) in [
        ("crash", &["./leaves", "crash"][..], "killed by signal 11"),
        ("fail", &["./leaves", "fail"], "ended with status 3"),
        ("idle", &["true"], "dynamic loader"),
    ] {
        let text = run_into(&sandbox, name, &[], command);
        assert!(text.contains(cause) && !text.contains(ALL_CLEAR), "{text}");
        assert!(!text.contains("negligible"), "{text}");
        let data = page(&sandbox, name, &[]);
        assert!(data["all_clear"] == false && data["conclusion"].as_str().unwrap().contains(cause));
    }
    gate(&sandbox, "whole", "crash").refusal(1, &["killed by signal 11"]);
    gate(&sandbox, "whole", "fail").refusal(1, &["status 3"]);
    gate(&sandbox, "fail", "fail").success();
}

#[test]
fn what_was_not_examined_or_was_left_out_keeps_a_verdict_open() {
    let sandbox = Sandbox::default();
    sandbox.build("coverage/unseen.c", &["-O2", "-g"]);
    assert!(run_into(&sandbox, "plain", &[], &["./unseen"]).contains(ALL_CLEAR));
    let unexamined = |data: &Value| data["metrics"]["unexamined_instructions"].as_u64().unwrap();
    let at_start = unexamined(&json(&sandbox, "plain"));
    for (mode, count) in [("x87", 80_000), ("mmx", 60_000)] {
        let (text, data) =
            (run_into(&sandbox, mode, &[], &["./unseen", mode]), json(&sandbox, mode));
        assert_eq!(unexamined(&data), at_start + count);
        let trivial = section(&data, "trivial_operation");
        assert_eq!(trivial["unexamined_instructions"], at_start + count);
        assert_eq!(trivial["verdict"], "inconclusive");
        assert_eq!(section(&data, "dead_store")["verdict"], "negligible");
        assert!(text.contains("could not be examined") && !text.contains(ALL_CLEAR), "{text}");
        gate(&sandbox, "plain", mode).refusal(1, &["could not be examined"]);
    }
    // Capturing changes how a result is stored, not what is known of the operands.
    run_into(&sandbox, "captured", &["--capture-all"], &["./unseen"]);
    assert_eq!(unexamined(&json(&sandbox, "captured")), at_start);

    let text = run_into(&sandbox, "library", &["--only", "redundant_load"], &["./unseen", "c"]);
    assert!(text.contains("is left out") && !text.contains(ALL_CLEAR), "{text}");
    assert_eq!(section(&json(&sandbox, "library"), "redundant_load")["verdict"], "inconclusive");
}

#[test]
fn a_page_without_findings_is_no_all_clear() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("two_wastes.c", &["-O2", "-g"]);
    run_into(&sandbox, "out", &[], &[&program]);
    let data = page(&sandbox, "out", &["--top", "0"]);
    assert_eq!(data["findings"], Value::Array(Vec::new()));
    assert_eq!((&data["all_clear"], &data["conclusion"]), (&false.into(), &Value::Null));
}

#[test]
fn a_gate_does_not_pass_for_want_of_an_analysis() {
    let sandbox = with_whole_run();
    sandbox.rewake(&["slice", "whole/trace.rwk", "--addresses-only", "-o", "t.rwk"]).success();
    sandbox.analyze("t.rwk", "addresses", &[]);
    assert!(!report(&sandbox, "addresses").contains(ALL_CLEAR));
    gate(&sandbox, "whole", "addresses").refusal(1, &["lack dead_store"]);
    sandbox
        .rewake(&["diff", "whole", "addresses", "--threshold", "1", "--only", "reuse"])
        .success();
}
