//! Shards, `merge` and `batch` on this machine.

use std::{
    env, fs,
    os::unix::fs::symlink,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rewake_formats::tables::{MetricRow, Results, TraceRow};

use crate::support::*;

const SHORT_SLICES: &[&str] = &["--slice-length", "70000"];

/// Records a program with many key frames, which cuts must not depend on.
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
        let options = &[options, SHORT_SLICES].concat();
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

#[test]
fn any_shard_and_the_merge_may_have_little_memory() {
    let sandbox = Sandbox::default();
    record(&sandbox, "t.rwk", "analyses/sweeps.s", &[]);
    sandbox.analyze("t.rwk", "whole", SHORT_SLICES);
    for (name, memory) in [("0/2", "1M"), ("1/2", "2G")] {
        shard(&sandbox, "t.rwk", name, &format!("free-{}", &name[..1]), SHORT_SLICES);
        let flags = [SHORT_SLICES, &["--memory", memory]].concat();
        shard(&sandbox, "t.rwk", name, &format!("bounded-{}", &name[..1]), &flags);
    }
    for words in
        [&["free-0", "bounded-1"][..], &["bounded-0", "free-1", "--memory", "1M", "-j", "3"]]
    {
        sandbox.rewake(&[&["merge", "-o", "out", "--force"], words].concat()).success();
        assert_same_files(&sandbox, "whole", "out");
    }
}

/// Two traces, and Slurm's commands as mocks.
struct Cluster(Sandbox);

impl Cluster {
    fn new() -> Self {
        let sandbox = Sandbox::default();
        record(&sandbox, "a.rwk", "counts/loop.s", &[]);
        record(&sandbox, "b.rwk", "counts/stack.s", &[]);
        fs::create_dir(sandbox.path("mock")).unwrap();
        fs::write(sandbox.path("mock/submitted"), "").unwrap();
        for tool in ["sbatch", "squeue", "scancel", "scontrol"] {
            symlink(source_path("mock_slurm.sh"), sandbox.path("mock").join(tool)).unwrap();
        }
        Self(sandbox)
    }

    /// A batch of four tasks.
    fn batch(&self, flags: &[&str]) -> Command {
        let words = [REWAKE, "batch", "a.rwk", "b.rwk", "-o", "all", "--shards", "2", "--slurm"];
        let mut batch = self.0.command(&[&words, flags].concat());
        let mock = self.0.path("mock");
        batch.env("PATH", format!("{}:{}", mock.display(), env::var("PATH").unwrap()));
        batch.env("MOCK", mock);
        batch
    }

    fn lines(&self, file: &str) -> usize {
        fs::read_to_string(self.0.path("mock").join(file)).unwrap().lines().count()
    }
}

#[test]
fn queued_jobs_are_found_whatever_slurm_is_told() {
    // With how many jobs each takes: the far cluster needs two arrays.
    for (options, variables, jobs) in [
        (&["--clusters=far"][..], &[][..], 3),
        (&["-M", "far,near"], &[], 3),
        (&[], &[("SBATCH_CLUSTERS", "far")], 3),
        (&[], &[("SLURM_CLUSTERS", "near,far")], 3),
        (&[], &[("SQUEUE_STATES", "RUNNING"), ("SQUEUE_PARTITION", "gpu")], 2),
        (&[], &[("SBATCH_WAIT", "1"), ("SBATCH_ARRAY_INX", "0-1")], 2),
        (&["--quiet", "--wait", "-QWv", "--uid=colleague"], &[], 2),
    ] {
        let cluster = Cluster::new();
        let flags: Vec<_> = options.iter().flat_map(|&option| ["--sbatch", option]).collect();
        let said = run(cluster.batch(&flags).envs(variables.iter().copied())).success().stderr;
        assert!(said.contains("2 of 2 traces") && !said.contains("error"), "{said}");
        assert_eq!(cluster.lines("submitted"), jobs, "{options:?} {variables:?}");
    }
}

#[test]
fn a_second_batch_waits_for_the_first_one_s_jobs_on_their_cluster() {
    for (first, second) in [("SBATCH_CLUSTERS", "SQUEUE_NAMES"), ("SQUEUE_QOS", "SLURM_CLUSTERS")] {
        let cluster = Cluster::new();
        run(cluster.batch(&["--no-wait"]).env(first, "far")).success();
        let submitted = cluster.lines("submitted");
        let said = run(cluster.batch(&[]).env(second, "far")).success().stderr;
        assert!(said.contains("waiting for the earlier jobs 100, 101"), "{said}");
        assert_eq!(cluster.lines("submitted"), submitted);
        assert_eq!(files_of(&cluster.0, "all"), ["a.rwk", "b.rwk"]);
    }
}

#[test]
fn a_submission_that_fails_leaves_no_jobs() {
    let cluster = Cluster::new();
    let mut batch = cluster.batch(&["--sbatch", "--clusters=far"]);
    run(batch.env("MOCK_LIMIT", "2").env("SCANCEL_STATE", "RUNNING"))
        .refusal(1, &["limit on jobs"]);
    assert_eq!((cluster.lines("submitted"), cluster.lines("far")), (2, 0));
    run(&mut cluster.batch(&["--sbatch", "--array=1-9"])).refusal(1, &["--array=1-9"]);
}

#[test]
fn a_batch_that_is_resumed_with_or_without_memory_counts_right() {
    let bounded = &["--memory", "4G"][..];
    for (first, second) in [(&[][..], bounded), (bounded, &[])] {
        let cluster = Cluster::new();
        let sandbox = &cluster.0;
        run(cluster.batch(first).arg("--no-wait")).success();
        // One shard of each trace is made, and the jobs are then lost.
        for task in ["0", "3"] {
            let memory = first.first().map(|_| "--memory=4000000000");
            run(sandbox.command(&[REWAKE, "batch-task", "all/logs/1", task]).args(memory))
                .success();
        }
        fs::write(sandbox.path("mock/near"), "").unwrap();
        let said = run(&mut cluster.batch(second)).success().stderr;
        assert!(said.contains("tasks were done before"), "{said}");
        for trace in ["a", "b"] {
            let alone = sandbox.analyze(&format!("{trace}.rwk"), trace, &[]);
            let parts = sandbox.list("all/parts");
            let part = parts.iter().find(|name| name.starts_with(&alone.info().trace)).unwrap();
            assert_same_files(sandbox, trace, &format!("all/parts/{part}"));
        }
    }
}

#[track_caller]
fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < TIME_OUT, "{what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn tasks_end_with_their_batch() {
    let sandbox = Sandbox::default();
    record(&sandbox, "a.rwk", "counts/loop.s", &[]);
    let preload = sandbox.build("hang_in_task.c", &["-shared", "-fPIC"]);
    for (signal, trap) in [("KILL", ""), ("TERM", ""), ("HUP", ""), ("KILL", "trap '' TERM;")] {
        let script = format!("{trap} LD_PRELOAD={preload} exec \"$0\" batch a.rwk -o all");
        let mut batch = sandbox.command(&["sh", "-c", &script, REWAKE]);
        let mut batch = batch.stderr(Stdio::null()).spawn().unwrap();
        let task: u32 = eventually("no task starts", || {
            fs::read_to_string(sandbox.path("task.pid")).ok()?.trim().parse().ok()
        });
        sandbox.native(&["sh", "-c", &format!("kill -{signal} {}", batch.id())]).success();
        batch.wait().unwrap();
        eventually("the task runs on", || {
            let status = fs::read_to_string(format!("/proc/{task}/stat"));
            status.ok().is_none_or(|status| status.contains(") Z ")).then_some(())
        });
        fs::remove_file(sandbox.path("task.pid")).unwrap();
    }
}

#[test]
fn the_rank_is_that_of_the_innermost_launcher() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/loop.s", &[]);
    // Each launcher's variable, with those that an outer one leaves behind.
    for (own, outer) in [
        ("PMI_RANK", &["PMIX_RANK", "SLURM_PROCID", "PALS_RANKID", "FLUX_TASK_RANK"][..]),
        ("PMI_ID", &["PMI_RANK", "PMIX_RANK", "SLURM_PROCID"]),
        ("OMPI_COMM_WORLD_RANK", &["PMI_RANK", "ALPS_APP_PE", "SLURM_PROCID"]),
        ("MV2_COMM_WORLD_RANK", &["PMI_RANK", "PMIX_RANK", "SLURM_PROCID"]),
        ("FLUX_TASK_RANK", &["PMIX_RANK", "SLURM_PROCID"]),
        ("PMIX_RANK", &["ALPS_APP_PE", "SLURM_PROCID"]),
        ("PALS_RANKID", &["SLURM_PROCID"]),
        ("ALPS_APP_PE", &["SLURM_PROCID"]),
    ] {
        let mut record =
            sandbox.command(&[REWAKE, "record", "-o", &format!("{own}.%r"), "--", &program]);
        run(record.env_clear().env(own, "5").envs(outer.iter().map(|name| (name, "1")))).success();
        assert!(sandbox.path(&format!("{own}.5")).exists(), "{own}");
    }
}
