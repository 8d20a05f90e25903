//! Shards, `merge` and `batch` on this machine.

use std::fs;

use rewake_formats::tables::{MetricRow, Results, TraceRow};

use crate::support::*;

/// Records a program with many key frames, so that it can be cut.
fn record(sandbox: &Sandbox, trace: &str, source: &str, flags: &[&str]) {
    let program = sandbox.build(source, flags);
    // Only origins.c reads its argument.
    let words = [REWAKE, "record", "-o", trace, "--key-frames", "50000", "--", &program, "thread"];
    run(sandbox.command(&words).env("OMP_WAIT_POLICY", "passive")).success();
}

fn shard(sandbox: &Sandbox, trace: &str, shard: &str, directory: &str, flags: &[&str]) {
    sandbox
        .rewake(&[&["analyze", trace, "--shard", shard, "-o", directory], flags].concat())
        .success();
}

#[track_caller]
fn assert_same_files(sandbox: &Sandbox, a: &str, b: &str) {
    assert_eq!(sandbox.list(a), sandbox.list(b));
    for name in sandbox.list(a) {
        let [a, b] = [a, b].map(|directory| fs::read(sandbox.path(directory).join(&name)).unwrap());
        assert!(a == b, "{name} differs");
    }
}

fn files_of(sandbox: &Sandbox, dataset: &str) -> Vec<String> {
    let results = Results::open(&sandbox.path(dataset)).unwrap();
    rows::<TraceRow>(&results).into_iter().map(|row| row.file.unwrap_or_default()).collect()
}

fn two_traces() -> Sandbox {
    let sandbox = Sandbox::default();
    record(&sandbox, "a.rwk", "sum_to_a_million.s", &[]);
    record(&sandbox, "b.rwk", "analyses/sweeps.s", &[]);
    sandbox
}

#[test]
fn merged_shards_equal_the_uncut_tables() {
    for (source, flags, options) in [
        ("two_sweeps.c", &["-O1", "-g", "-pthread"][..], &["--only", "all"][..]),
        ("contexts/openmp.c", &["-O1", "-g", "-fopenmp"], &["--interleave", "uniform"]),
        ("contexts/fork.c", &["-O1", "-g"], &[]),
        ("analyses/origins.c", &["-O1", "-g", "-pthread", "-lm"], &["--only", "all"]),
    ] {
        let sandbox = Sandbox::default();
        record(&sandbox, "t.rwk", source, flags);
        sandbox.analyze("t.rwk", "whole", options);
        for (name, directory) in [("2/3", "x"), ("0/3", "y"), ("1/3", "x")] {
            shard(&sandbox, "t.rwk", name, directory, options);
        }
        sandbox.rewake(&["merge", "x", "y", "-o", "merged"]).success();
        assert_same_files(&sandbox, "whole", "merged");
    }
}

#[test]
fn a_wrong_set_of_shards_is_refused_by_name() {
    let sandbox = two_traces();
    shard(&sandbox, "a.rwk", "0/2", "first", &[]);
    shard(&sandbox, "a.rwk", "0/2", "again", &[]);
    shard(&sandbox, "a.rwk", "1/2", "second", &[]);
    shard(&sandbox, "b.rwk", "1/2", "other", &[]);
    shard(&sandbox, "a.rwk", "1/2", "wider", &["--line-size", "128"]);
    shard(&sandbox, "a.rwk", "1/3", "third", &[]);
    let merge =
        |directories: &[&str]| sandbox.rewake(&[&["merge", "-o", "out"], directories].concat());
    merge(&["first"]).refusal(1, &["first/0-of-2.shard", "lacks shard 1/2"]);
    merge(&["first", "again", "second"]).refusal(1, &["first/", "again/", "both hold shard 0/2"]);
    merge(&["first", "other"]).refusal(1, &["other/1-of-2.shard", "another trace"]);
    merge(&["first", "wider"]).refusal(1, &["wider/1-of-2.shard", "other options"]);
    merge(&["first", "third"]).refusal(1, &["third/1-of-3.shard", "number of shards"]);
    merge(&["first", "second", "other"]).refusal(1, &["other/1-of-2.shard"]);
    merge(&["first", "."]).refusal(1, &["neither shards nor results"]);
    sandbox.rewake(&["analyze", "a.rwk", "--shard", "0/2", "-o", "first"]).refusal(1, &["--force"]);
    assert_eq!(sandbox.rewake(&["analyze", "a.rwk", "--shard", "2/2", "-o", "first"]).status, 2);

    let path = sandbox.path("again/0-of-2.shard");
    let sound = fs::read(&path).unwrap();
    for place in [3, 40, sound.len() / 2, sound.len() - 1] {
        let mut changed = sound.clone();
        changed[place] ^= 4;
        for bytes in [&changed, &sound[..place]] {
            fs::write(&path, bytes).unwrap();
            merge(&["again", "second"]).refusal(1, &["again/0-of-2.shard", "not a sound shard"]);
        }
    }

    fs::rename(sandbox.path("a.rwk"), sandbox.path("moved.rwk")).unwrap();
    merge(&["first", "second"]).refusal(1, &["a.rwk", "--trace"]);
    merge(&["first", "second", "--trace", "moved.rwk"]).success();
}

#[test]
fn merge_stacks_results_and_shards_of_several_traces() {
    let sandbox = two_traces();
    let a = sandbox.analyze("a.rwk", "a", &[]);
    let b = sandbox.analyze("b.rwk", "b", &["--only", "reuse"]);
    shard(&sandbox, "b.rwk", "0/1", "shards", &["--only", "reuse"]);
    sandbox.rewake(&["merge", "a", "shards", "-o", "both"]).success();
    for alone in [a, b] {
        let stacked = Results::open(&sandbox.path("both")).unwrap().only(&alone.info().trace);
        assert_eq!(stacked.info(), alone.info());
        assert_eq!(rows::<MetricRow>(&stacked), rows::<MetricRow>(&alone));
    }
    sandbox.rewake(&["merge", "both", "b", "-o", "twice"]).refusal(1, &["both", "same trace"]);
    sandbox.rewake(&["merge", "a", "b", "-o", "both"]).refusal(1, &["--force"]);
}

#[test]
fn a_batch_passes_over_bad_traces_and_redoes_only_those() {
    let sandbox = two_traces();
    let sound = fs::read(sandbox.path("b.rwk")).unwrap();
    fs::write(sandbox.path("b.rwk"), "no trace").unwrap();
    let batch = ["batch", "a.rwk", "b.rwk", "-o", "all", "--shards", "2", "--memory", "4G"];
    let first = sandbox.rewake(&batch);
    assert_eq!(first.status, 1);
    assert!(
        first.stderr.contains("error: b.rwk") && first.stderr.contains("1 of 2 traces failed"),
        "{}",
        first.stderr
    );
    assert_eq!(files_of(&sandbox, "all"), ["a.rwk"]);
    let part = format!("all/parts/{}", sandbox.list("all/parts")[0]);
    sandbox.analyze("a.rwk", "a", &[]);
    assert_same_files(&sandbox, "a", &part);

    let written =
        || fs::metadata(sandbox.path(&part).join("metrics.parquet")).unwrap().modified().unwrap();
    let before = written();
    fs::write(sandbox.path("b.rwk"), sound).unwrap();
    assert!(sandbox.rewake(&batch).success().stderr.contains("2 of 4 tasks were done before"));
    assert_eq!(
        (files_of(&sandbox, "all"), written()),
        (vec!["a.rwk".into(), "b.rwk".into()], before)
    );

    sandbox.rewake(&["batch", "a.rwk", "-o", "a"]).refusal(1, &["--force"]);
    for fewer in [&["a.rwk"][..], &["a.rwk", "b.rwk", "--only", "reuse"]] {
        let refused = sandbox.rewake(&[&["batch", "-o", "all"], fewer].concat());
        assert!(refused.status == 1 && refused.stderr.contains("--force"), "{}", refused.stderr);
    }
    sandbox.rewake(&["batch", "a.rwk", "./a.rwk", "-o", "all", "--force"]).success();
    assert_eq!(files_of(&sandbox, "all"), ["a.rwk"]);
}

#[test]
fn a_batch_keeps_within_its_memory() {
    let ran = two_traces().rewake(&["batch", "a.rwk", "-o", "all", "--memory", "3M"]);
    assert!(ran.status == 1 && ran.stderr.contains("error: a.rwk"), "{}", ran.stderr);
}

#[test]
fn slurm_is_asked_for_where_it_is_missing() {
    let sandbox = two_traces();
    let mut batch = sandbox.command(&[REWAKE, "batch", "a.rwk", "-o", "all", "--slurm"]);
    run(batch.env("PATH", "")).refusal(1, &["not installed", "--slurm"]);
}
