//! Exports of real programs come back with every reference, and Valgrind's listing imports.

use rewake_formats::tables::{Results, ReuseRow};

use crate::support::*;

/// Static, so that little else runs.
pub const FLAGS: [&str; 5] = ["-O2", "-g", "-static", "-D_GNU_SOURCE", INCLUDE];
const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/tests/programs");

fn counts(results: &Results) -> [i64; 3] {
    ["instructions", "loads", "stores"].map(|name| metric(results, name))
}

/// A trace's references as Dinero's lines, with or without their sizes.
pub fn references(sandbox: &Sandbox, trace: &str, flags: &[&str], has_sizes: bool) -> Vec<String> {
    let export = ["export", trace, "--format", "dinero", "-o", "listing", "--force"];
    sandbox.rewake(&[&export, flags].concat()).success();
    let text = std::fs::read_to_string(sandbox.path("listing")).unwrap();
    let line = |line: &str| if has_sizes { line } else { line.rsplit_once(' ').unwrap().0 }.into();
    text.lines().map(line).collect()
}

#[test]
fn export_then_import_keeps_every_reference() {
    let sandbox = Sandbox::default();
    for source in ["counts/strings.s", "counts/modify.s", "counts/stack.s", "signals/nested.c"] {
        let program = sandbox.build(source, if source.ends_with('c') { &FLAGS } else { &[] });
        sandbox.rewake(&["record", "--force", "-o", "t.rwk", "--", &program]).success();
        let whole = sandbox.analyze("t.rwk", "whole", &["--force", "--only", "reuse"]);
        for format in ["parquet", "champsim", "drmemtrace", "dinero"] {
            let file = if format == "parquet" { "out" } else { "out.gz" };
            sandbox
                .rewake(&["export", "t.rwk", "--format", format, "-o", file, "--force"])
                .success();
            sandbox.rewake(&["import", file, "-o", "back.rwk", "--force"]).success();
            assert_eq!(sandbox.info("back.rwk")["imported_from"], format);
            let [before, after] = ["t.rwk", "back.rwk"]
                .map(|trace| references(&sandbox, trace, &[], format != "champsim"));
            assert!(before == after, "{source} as {format}");
            let back = sandbox.analyze("back.rwk", "back", &["--force", "--only", "reuse"]);
            assert_eq!(counts(&back), counts(&whole), "{source} as {format}");
            assert!(format == "champsim" || rows::<ReuseRow>(&back) == rows::<ReuseRow>(&whole));
        }
    }
}

#[test]
fn threads_go_to_a_file_each_and_come_back() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("contexts/fork.c", &FLAGS);
    sandbox.record("t.rwk", &[&program]).success();
    sandbox.rewake(&["export", "t.rwk", "--format", "drmemtrace", "-o", "threads/"]).success();
    sandbox.rewake(&["import", "threads", "-o", "back.rwk"]).success();
    let [before, after] = ["t.rwk", "back.rwk"].map(|trace| sandbox.info(trace));
    assert_eq!(before["threads"], sandbox.list("threads").len());
    for key in ["threads", "processes", "instructions"] {
        assert_eq!(before[key], after[key]);
    }
}

#[test]
fn vectors_count_each_block_in_each_interval() {
    let sandbox = Sandbox::default();
    let turn = "I 1000,2\nI 1002,2\nI 1004,2\n";
    std::fs::write(sandbox.path("log"), format!("I 500,5\n{}I 2000,1\n", turn.repeat(3))).unwrap();
    sandbox.rewake(&["import", "log", "-o", "t.rwk"]).success();
    sandbox
        .rewake(&["export", "t.rwk", "--format", "bbv", "--interval", "5", "-o", "bb"])
        .success();
    let vectors = std::fs::read_to_string(sandbox.path("bb")).unwrap();
    assert_eq!(vectors, "T:1:1 :2:4\nT:2:5\nT:3:1\n");
}

#[test]
fn every_command_takes_an_imported_trace() {
    let sandbox = Sandbox::default();
    // Two threads take turns at different words of one line. No instructions are listed.
    let turns = "1,0x400,store,0x1000,8\n2,0x500,store,0x1008,8\n".repeat(500);
    std::fs::write(sandbox.path("t.csv"), format!("thread,ip,kind,address,size\n{turns}")).unwrap();
    let piped = format!("gzip < t.csv | {REWAKE} import - -o t.rwk");
    sandbox.native(&["sh", "-c", &piped]).success();
    sandbox.rewake(&["verify", "t.rwk"]).success();
    let listing =
        sandbox.rewake(&["dump", "t.rwk", "--thread", "1", "--limit", "1"]).success().text();
    assert_eq!(
        Vec::from_iter(listing.split_whitespace()),
        ["#", "thread", "1", "0", "0x500", "store8", "[0x1008]"]
    );
    let results = sandbox.analyze("t.rwk", "out", &["--only", "all"]);
    assert_eq!(counts(&results), [0, 0, 1000]);
    assert!(
        ["triviality", "dead_store"].iter().all(|kind| results.info().skipped.contains_key(*kind))
    );
    let shared = rows::<rewake_formats::tables::SharingRow>(&results);
    assert!(shared.iter().all(|row| row.kind == "false_sharing"));
    assert_eq!(shared.iter().map(|row| row.count).sum::<i64>(), 998);
    sandbox.rewake(&["report", "out"]).success();
    sandbox.rewake(&["import", "t.csv", "-o", "t.rwk"]).refusal(1, &["already exists"]);
    sandbox.rewake(&["import", "t.csv", "-o", "t.csv", "--force"]).refusal(1, &["the input too"]);
}

#[test]
fn lackey_counts_what_recording_counts() {
    if !installed("valgrind") {
        return;
    }
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/stack.s", &[]);
    sandbox.record("t.rwk", &[&program]).success();
    sandbox
        .native(&["valgrind", "--tool=lackey", "--trace-mem=yes", "--log-file=log", &program])
        .success();
    sandbox.rewake(&["import", "log", "-o", "lackey.rwk"]).success();
    let [ours, theirs] = ["t", "lackey"]
        .map(|name| counts(&sandbox.analyze(&format!("{name}.rwk"), name, &["--only", "reuse"])));
    assert_eq!(ours, theirs);
}
