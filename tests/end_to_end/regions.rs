//! Regions and uniform order, on programs whose profiles follow from theory.

use std::ops::RangeInclusive;

use rewake_analyzer::profile_accuracy;
use rewake_formats::tables::*;

use crate::support::{
    Sandbox, assert_same_tables, builds_with, line_of, metric, rows, run, source_path,
};

pub const SWEEPS: &str = "regions/team_sweeps.c";
pub const UNIFORM: [&str; 4] = ["--only", "reuse", "--interleave", "uniform"];

/// Records a command as `NAME.rwk`, and analyzes it in uniform order into `NAME`.
#[track_caller]
pub fn uniform(sandbox: &Sandbox, name: &str, command: &[&str]) -> Results {
    let trace = format!("{name}.rwk");
    sandbox.record(&trace, command).success();
    sandbox.analyze(&trace, name, &UNIFORM)
}

/// The rows of one profile in the region after a marked barrier.
fn after(results: &Results, marker: &str, profile: &str) -> Vec<ReuseRow> {
    let end = format!(" after team_sweeps.c:{}", line_of(SWEEPS, &format!("// {marker}")));
    let mut all = rows::<ReuseRow>(results);
    all.retain(|row| row.profile == profile && row.region.ends_with(&end));
    all
}

/// The reuses in the bins that reach into a range.
fn reuses(rows: &[ReuseRow], sharing: &str, distances: RangeInclusive<i64>) -> i64 {
    let reaches = |row: &&ReuseRow| {
        row.distance_max >= Some(*distances.start()) && row.distance_min <= Some(*distances.end())
    };
    rows.iter().filter(|row| row.sharing == sharing).filter(reaches).map(|row| row.count).sum()
}

/// Checks the profiles of `threads` threads that sweep 100 lines each.
#[track_caller]
fn assert_theory(results: &Results, threads: i64) {
    assert_eq!(results.info().warnings, [""; 0]);
    assert!(
        rows::<ReuseRow>(results).iter().all(|row| row.cores == threads && row.region != "waiting")
    );
    let again = 19 * 100 * threads;
    // The lines of the stacks and of the barrier's call lie between some, and are a few reuses more.
    let within =
        |found: i64, least: i64| assert!((least..=least + 4 * threads).contains(&found), "{found}");
    within(reuses(&after(results, "before own", "prd"), "private", 99..=99), again);
    let depth = 100 * threads - 1;
    within(reuses(&after(results, "before own", "crd"), "private", depth..=depth + threads), again);
    // All but the first thread find each line of the table on top.
    let table = after(results, "before table", "crd");
    within(reuses(&table, "shared", 0..=0), 50 * (threads - 1));
    let cold =
        after(results, "before table", "prd").into_iter().filter(|row| row.outcome == "cold");
    within(cold.filter(|row| row.sharing == "shared").map(|row| row.count).sum(), 50 * threads);
}

#[test]
fn sixty_four_threads_have_the_profile_of_as_many_cores() {
    let sandbox = Sandbox::default();
    let program = sandbox.build(SWEEPS, &["-O1", "-g", "-fopenmp"]);
    let [first, second] = ["a", "b"].map(|name| uniform(&sandbox, name, &[&program, "64", "6400"]));
    assert_theory(&first, 64);
    // The loader is a quarter of so short a run, and its distances change with the stack's address.
    let mut profiles = [&first, &second].map(rows::<ReuseRow>);
    profiles.iter_mut().for_each(|rows| rows.retain(|row| row.region != "serial"));
    for profile in ["crd", "prd"] {
        let accuracy = profile_accuracy([&profiles[0], &profiles[1]], profile);
        assert!(accuracy >= 0.999, "{profile}: {accuracy}");
    }
    let [capacities] = &rows::<ReuseCapacityRow>(&first)[..] else { panic!("one row") };
    assert!((6400 * 64..10_000 * 64).contains(&capacities.cmax), "{capacities:?}");
    let curves = rows::<ReuseCurveRow>(&first);
    let misses = |profile: &str, lines: i64| {
        curves
            .iter()
            .find(|row| row.profile == profile && row.capacity == 64 * lines)
            .unwrap()
            .misses
    };
    for (profile, small, large) in [("crd", 6144, 7168), ("prd", 96, 112)] {
        let saved = misses(profile, small) - misses(profile, large);
        assert!((121_600..123_000).contains(&saved), "{profile}: {saved}");
    }
    let instructions = metric(&first, "profiled_instructions");
    assert!(instructions < metric(&first, "instructions"));
    assert!(
        curves.iter().all(|row| row.mpki == Some(1000.0 * row.misses as f64 / instructions as f64))
    );
    let mut own = rows::<ReuseSiteRow>(&first);
    own.retain(|row| row.site.function.as_deref() == Some("work") && row.profile == "prd");
    own.retain(|row| row.object.as_deref() == Some("lines"));
    assert_eq!(own.iter().map(|row| row.count).sum::<i64>(), 20 * 6400);
    assert!(own.iter().all(|row| row.site.line == Some(line_of(SWEEPS, "// own"))));
}

#[test]
fn each_runtime_gives_the_same_profile() {
    for flags in [&["-pthread"][..], &["-pthread", "-static"], &["-fopenmp", "-static"]] {
        let sandbox = Sandbox::default();
        let program = sandbox.build(SWEEPS, &[&["-O1", "-g"], flags].concat());
        assert_theory(&uniform(&sandbox, "out", &[&program, "8", "800"]), 8);
    }
}

#[test]
fn so_does_llvms_runtime() {
    if builds_with(&["clang", "-fopenmp"], "omp.h") {
        let sandbox = Sandbox::default();
        let mut clang = sandbox.command(&["clang", "-O1", "-g", "-fopenmp", "-o", "program"]);
        run(clang.arg(source_path(SWEEPS))).success();
        assert_theory(&uniform(&sandbox, "out", &["./program", "8", "800"]), 8);
    }
}

#[test]
fn recorded_order_has_the_same_regions_and_keeps_waiting() {
    let sandbox = Sandbox::default();
    let program = sandbox.build(SWEEPS, &["-O1", "-g", "-fopenmp"]);
    let uniform = rows::<ReuseRegionRow>(&uniform(&sandbox, "t", &[&program, "4", "400"]));
    let results = sandbox.analyze("t.rwk", "recorded", &["--only", "reuse"]);
    let mut regions = rows::<ReuseRegionRow>(&results);
    assert_eq!(
        regions.extract_if(.., |row| row.region == "waiting" && row.threads == 4).count(),
        1
    );
    assert_eq!(regions, uniform);
    assert_eq!(reuses(&after(&results, "before own", "prd"), "private", 99..=99), 19 * 400);
    let table =
        after(&results, "before table", "crd").into_iter().filter(|row| row.sharing == "shared");
    assert!((200..220).contains(&table.map(|row| row.count).sum::<i64>()));
}

#[test]
fn other_analyses_keep_the_recorded_order_and_no_table_depends_on_the_jobs() {
    let sandbox = Sandbox::default();
    let program = sandbox.build(SWEEPS, &["-O1", "-g", "-fopenmp"]);
    sandbox.record("t.rwk", &[&program, "5", "5000"]).success();
    let [one, three] = ["1", "3"]
        .map(|jobs| sandbox.analyze("t.rwk", jobs, &["--interleave", "uniform", "-j", jobs]));
    assert_same_tables(&one, &three);
    let recorded = sandbox.analyze("t.rwk", "recorded", &[]);
    assert_eq!(rows::<RedundancyRow>(&one), rows::<RedundancyRow>(&recorded));
    assert_eq!(
        rows::<ReuseRow>(&one),
        rows::<ReuseRow>(&sandbox.analyze("t.rwk", "alone", &UNIFORM))
    );
}

#[test]
fn work_that_is_not_divided_statically_gets_a_warning() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("regions/habits.c", &["-O1", "-fopenmp"]);
    for (habit, words) in
        [("dynamic", "dynamic schedule"), ("tasks", "tasks"), ("serial", "no parallel regions")]
    {
        let results = uniform(&sandbox, habit, &[&program, habit]);
        let [warning] = &results.info().warnings[..] else {
            panic!("{:?}", results.info().warnings)
        };
        assert!(warning.contains(words), "{warning}");
        let mut own = rows::<ReuseSiteRow>(&results);
        own.retain(|row| row.profile == "crd" && row.object.as_deref() == Some("lines"));
        assert_eq!(
            own.iter().map(|row| row.count).sum::<i64>(),
            if habit == "serial" { 1000 } else { 4000 }
        );
    }
    let again = sandbox.rewake(&[&["analyze", "tasks.rwk", "-o", "again"], &UNIFORM[..]].concat());
    assert!(again.success().stderr.contains("warning: the program uses OpenMP tasks"));
    assert!(
        sandbox.analyze("tasks.rwk", "recorded", &["--only", "reuse"]).info().warnings.is_empty()
    );
}

#[test]
fn workers_join_only_the_regions_that_had_a_team() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("regions/habits.c", &["-O1", "-fopenmp"]);
    let mut all = rows::<ReuseRow>(&uniform(&sandbox, "out", &[&program, "alternating"]));
    all.retain(|row| row.profile == "crd" && row.region.starts_with("main._omp_fn"));
    // Within each of ten regions, nine sweeps come after one.
    assert!(reuses(&all, "private", 99..=99) >= 10 * 900);
    assert!(reuses(&all, "private", 399..=410) >= 10 * 4 * 900);
}

#[test]
fn windows_that_open_within_regions_lose_no_work() {
    let sandbox = Sandbox::default();
    let program = sandbox.build(SWEEPS, &["-O1", "-g", "-fopenmp"]);
    for (name, window) in
        [("function", ["--function", "work"]), ("sample", ["--sample", "100K:300K"])]
    {
        let trace = format!("{name}.rwk");
        sandbox
            .rewake(
                &[&["record", "-o", &trace], &window[..], &["--", &program, "4", "40000"]].concat(),
            )
            .success();
        let own = |results: Results| -> i64 {
            let all = rows::<ReuseSiteRow>(&results).into_iter().filter(|row| row.profile == "crd");
            all.filter(|row| row.object.as_deref() == Some("lines")).map(|row| row.count).sum()
        };
        let recorded =
            own(sandbox.analyze(&trace, &format!("{name}-recorded"), &["--only", "reuse"]));
        assert_eq!(own(sandbox.analyze(&trace, name, &UNIFORM)), recorded, "{name}");
        assert!(recorded > 0, "{name}");
    }
}
