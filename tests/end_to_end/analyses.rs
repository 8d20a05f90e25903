//! The analyses on programs whose answers are known by construction.

use std::collections::{BTreeMap, HashSet};

use rewake_analyzer::TaskTime;
use rewake_formats::{
    tables::{Results, ReuseRow, ReuseSiteRow, SiteColumns, TrivialityRow},
    trace::Trace,
};
use rewake_replay::{
    Replay,
    events::{Batch, Program, Source, Wants},
};

use crate::support::{Sandbox, line_of, metric, rows};

/// Builds a program of `tests/programs/analyses`, records it as `t.rwk`, and analyzes it.
pub fn analyzed(source: &str, flags: &[&str], options: &[&str]) -> (Sandbox, Results) {
    let sandbox = Sandbox::default();
    let program = sandbox.build(&format!("analyses/{source}"), flags);
    sandbox.record("t.rwk", &[&program]).success();
    let results = sandbox.analyze("t.rwk", "out", options);
    (sandbox, results)
}

pub fn marked(source: &str, marker: &str) -> Option<i64> {
    Some(line_of(&format!("analyses/{source}"), &format!("// {marker}")))
}

pub fn is_at(site: &SiteColumns, source: &str, marker: &str) -> bool {
    site.file.as_ref().is_some_and(|file| file.ends_with(source))
        && site.line == marked(source, marker)
}

/// Counts by outcome and least distance.
fn profile(results: &Results, name: &str) -> Vec<(String, Option<i64>, i64)> {
    let all = rows::<ReuseRow>(results).into_iter().filter(|row| row.profile == name);
    all.map(|row| (row.outcome, row.distance_min, row.count)).collect()
}

#[test]
fn sweeps_have_the_distance_of_their_length() {
    let (sandbox, results) = analyzed("sweeps.s", &[], &[]);
    let reuse = |distance, count| ("reuse".to_string(), Some(distance), count);
    let cold = |count| ("cold".to_string(), None, count);
    for name in ["crd", "prd"] {
        assert_eq!(profile(&results, name), [reuse(1, 2), reuse(99, 200), cold(100)]);
    }
    let totals = ["loads", "stores", "references"].map(|name| metric(&results, name));
    assert_eq!(totals, [301, 1, 302]);
    let wide = sandbox.analyze("t.rwk", "wide", &["--line-size", "128"]);
    assert_eq!(profile(&wide, "crd"), [reuse(0, 151), reuse(49, 100), cold(50)]);
}

#[test]
fn a_block_counts_whole_where_its_thread_sleeps_through_a_cut() {
    const SOURCE: &str = "sleeping_block.c";
    let only = ["--only", "triviality"];
    let (sandbox, whole) = analyzed(SOURCE, &["-O1", "-g", "-pthread"], &only);
    let cut = sandbox.analyze("t.rwk", "cut", &[only, ["--slice-length", "9000"]].concat());
    let found = |results| {
        let mut own = rows::<TrivialityRow>(results);
        own.retain(|row| is_at(&row.site, SOURCE, "multiplies"));
        Vec::from_iter(own.iter().map(|row| (row.executions, row.trivial, row.expected_benefit)))
    };
    assert_eq!(Vec::from_iter(found(&cut).iter().map(|row| (row.0, row.1))), [(20, 20); 6]);
    assert_eq!(found(&cut), found(&whole));
}

#[test]
fn a_line_that_threads_write_in_turn_misses_by_coherence() {
    const SOURCE: &str = "ping_pong.c";
    let (_sandbox, results) = analyzed(SOURCE, &["-O1", "-g", "-pthread"], &["--only", "reuse"]);
    let all = rows::<ReuseSiteRow>(&results);
    let outcomes = |profile: &str, marker| {
        let at =
            all.iter().filter(|row| row.profile == profile && is_at(&row.site, SOURCE, marker));
        let count = |outcome| at.clone().filter(|r| r.outcome == outcome).map(|r| r.count).sum();
        ["cold", "coherence", "reuse"].map::<_, i64>(count)
    };
    assert_eq!(outcomes("prd", "shared line"), [2, 198, 0]);
    assert_eq!(outcomes("crd", "shared line"), [1, 0, 199]);
    assert_eq!(outcomes("prd", "own line"), [2, 0, 198]);
    assert!(rows::<ReuseRow>(&results).iter().all(|row| row.cores == 2));
}

/// How many references of a one-thread trace have each distance; none is cold.
fn naive_distances(trace: &Trace) -> BTreeMap<Option<i64>, i64> {
    let (program, replay) = (Program::new(trace.code().sites()), Replay::new(trace));
    let mut wants = Wants::default();
    wants.accesses = true;
    let (mut stack, mut mapped, mut counts) = (Vec::new(), HashSet::new(), BTreeMap::new());
    for segment in trace.segments() {
        let (mut batches, mut more) = (replay.open(segment, &program, &wants).unwrap(), true);
        while more {
            let mut batch = Batch::default();
            more = batches.fill(&mut batch).unwrap();
            let mut marks = batch.marks.iter().peekable();
            for index in 0..=batch.accesses.len() {
                while let Some(mark) = marks.next_if(|mark| mark.access as usize == index) {
                    if let Some(range) = mark.event.remapped() {
                        mapped.retain(|line| !range.contains(&(line * 64)));
                    }
                }
                let Some(access) = batch.accesses.get(index) else { break };
                for line in
                    access.address / 64..(access.address + u64::from(access.size)).div_ceil(64)
                {
                    let depth = stack.iter().rev().position(|&other| other == line);
                    if let Some(depth) = depth {
                        stack.remove(stack.len() - 1 - depth);
                    }
                    stack.push(line);
                    let is_cold = mapped.insert(line);
                    *counts.entry(depth.filter(|_| !is_cold).map(|d| d as i64)).or_default() += 1;
                }
            }
        }
    }
    counts
}

#[test]
fn a_real_program_has_the_profile_of_a_naive_stack() {
    let sandbox = Sandbox::default();
    let text: String = (0..4000).map(|number| format!("{}\n", number * 7919 % 1009)).collect();
    std::fs::write(sandbox.path("numbers"), text).unwrap();
    sandbox.record("t.rwk", &["gzip", "-c", "numbers"]).success();
    let expected = naive_distances(&Trace::open(&sandbox.path("t.rwk")).unwrap());
    let all = rows::<ReuseRow>(&sandbox.analyze("t.rwk", "out", &["--only", "reuse"]));
    for row in &all {
        let count: i64 = expected.range(row.distance_min..=row.distance_max).map(|e| e.1).sum();
        assert_eq!(row.count, count, "{row:?}");
    }
    let references: i64 = expected.values().sum();
    assert_eq!(all.iter().map(|row| row.count).sum::<i64>(), 2 * references);
    assert!(references > 100_000);
}

#[test]
fn timings_list_each_task_after_those_that_it_waits_for() {
    let (sandbox, _) = analyzed("sweeps.s", &[], &[]);
    let words = ["analyze", "t.rwk", "-o", "timed", "-j", "2", "--timings", "tasks.json"];
    sandbox.rewake(&words).success();
    let lines = std::fs::read_to_string(sandbox.path("tasks.json")).unwrap();
    let tasks =
        Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<TaskTime>(line).unwrap()));
    for (index, task) in tasks.iter().enumerate() {
        assert_eq!(task.id.0, index);
        assert_eq!(task.after.is_empty(), index == 0, "{task:?}");
        assert!(task.after.iter().all(|&earlier| earlier < task.id), "{task:?}");
    }
    for stage in ["open", "scout", "slice", "join", "names", "write", "finish"] {
        assert!(tasks.iter().any(|task| task.stage == stage && task.seconds > 0.0), "{stage}");
    }
    let again = ["analyze", "t.rwk", "-o", "other", "--timings", "tasks.json"];
    sandbox.rewake(&again).refusal(1, &["--force"]);
    assert_eq!(std::fs::read_to_string(sandbox.path("tasks.json")).unwrap(), lines);
}
