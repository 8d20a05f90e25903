//! `rewake batch --slurm` on the cluster that the script `run` starts.

#[path = "../end_to_end/support.rs"]
pub mod support;

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use rewake_formats::tables::{MetricRow, Results, SiteRow};
use support::*;

const BATCH: [&str; 14] = [
    "batch",
    "a.rwk",
    "it's b.rwk",
    "-o",
    "100% of $them",
    "--shards",
    "3",
    "--slurm",
    "--partition",
    "held",
    "--time",
    "7",
    "--memory",
    "2G",
];

fn queue(sandbox: &Sandbox, format: &str) -> Vec<String> {
    let words = ["squeue", "--noheader", "--array", "--sort=i", "--format", format];
    sandbox.native(&words).success().text().lines().map(Into::into).collect()
}

#[test]
fn a_killed_task_is_the_only_one_that_runs_again() {
    let configuration = std::env::var("SLURM_CONF").map(|path| fs::read_to_string(path).unwrap());
    let is_ours = configuration.is_ok_and(|text| text.contains("ClusterName=rewake"));
    assert!(is_ours, "start this test with tests/slurm/run");
    let sandbox = Sandbox::default();
    for (trace, source) in [(BATCH[1], "two_sweeps.c"), (BATCH[2], "contexts/product.c")] {
        let program = sandbox.build(source, &["-O1", "-g", "-pthread"]);
        sandbox
            .rewake(&["record", "-o", trace, "--key-frames", "100000", "--", &program])
            .success();
    }

    // The partition is down, so the jobs stay in the queue to be looked at.
    sandbox.rewake(&[&BATCH[..], &["--no-wait"]].concat()).success();
    let mut arrays = queue(&sandbox, "%j %K %P %l %m");
    arrays.sort();
    let job = |name: &str| format!("{name} held 7:00 2G");
    let expected = [
        "rewake 0",
        "rewake 0",
        "rewake 1",
        "rewake 1",
        "rewake 2",
        "rewake 3",
        "rewake-merge N/A",
    ];
    assert_eq!(arrays, expected.map(job));
    let ids = queue(&sandbox, "%i");
    let victim = ids.iter().find(|id| id.ends_with("_2")).unwrap();
    sandbox.native(&["scancel", victim]).success();
    sandbox.native(&["scontrol", "update", "PartitionName=held", "State=UP"]).success();
    let started = Instant::now();
    while !queue(&sandbox, "%i").is_empty() {
        assert!(started.elapsed() < TIME_OUT, "the jobs do not end");
        thread::sleep(Duration::from_millis(200));
    }
    let dataset = sandbox.path(BATCH[4]);
    assert_eq!(Results::open(&dataset).unwrap().traces().unwrap().len(), 1);
    let log = fs::read_to_string(dataset.join("logs/1/merge.log")).unwrap();
    assert!(log.contains("a.rwk, shard 2/3: it was stopped"), "{log}");

    let again = sandbox.rewake(&BATCH).success().stderr;
    for words in [
        "5 of 6 tasks were done before",
        "submitted 1 task",
        "1 of 1 tasks have ended",
        "2 of 2 traces",
    ] {
        assert!(again.contains(words), "{again}");
    }
    for (trace, directory) in [(BATCH[1], "a"), (BATCH[2], "b")] {
        let alone = sandbox.analyze(trace, directory, &[]);
        let stacked = Results::open(&dataset).unwrap().only(&alone.info().trace);
        assert_eq!(stacked.info(), alone.info());
        assert_eq!(rows::<MetricRow>(&stacked), rows::<MetricRow>(&alone));
        assert_eq!(rows::<SiteRow>(&stacked), rows::<SiteRow>(&alone));
    }

    let refused =
        sandbox.rewake(&["batch", "a.rwk", "-o", "other", "--slurm", "--partition", "none"]);
    refused.refusal(1, &["sbatch failed", "partition"]);
}
