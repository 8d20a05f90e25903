//! Phases, estimates from their representatives or within a budget, and stable calls.

use std::collections::{BTreeMap, BTreeSet};

use rewake_formats::tables::{
    CacheLevelRow, EstimateRow, PhaseRow, RedundancyRow, Results, ReuseRow, StableCallRow, Text,
    TrivialityRow,
    metric::{BYTES_LOADED, BYTES_STORED, INSTRUCTIONS, LOADS, REFERENCES, SAMPLED_INSTRUCTIONS},
};

use crate::support::*;

/// Records `t.rwk` in several segments, and without the start-up, which would be a phase too.
fn recorded(rhythm: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    let program = sandbox.build("phases/kernels.c", &["-O2", "-g", "-static"]);
    let record = ["record", "--function", "main", "--key-frames", "3M", "-o", "t.rwk", "--"];
    sandbox.rewake(&[&record[..], &[&program, rhythm]].concat()).success();
    sandbox
}

#[test]
fn two_kernels_in_turn_are_two_phases_which_slice_cuts_out() {
    let sandbox = recorded("steady");
    let results = sandbox.analyze("t.rwk", "out", &["--only", "phases", "-j", "1"]);
    let all = rows::<PhaseRow>(&results);
    assert_eq!(all, rows(&sandbox.analyze("t.rwk", "more", &["--only", "phases,cache"])));
    assert_eq!(all.len(), 400);
    assert!(all.iter().all(|row| row.instructions == row.stop - row.start));
    assert_eq!(all.iter().map(|row| row.instructions).sum::<i64>(), metric(&results, INSTRUCTIONS));

    let chosen: Vec<_> = all.iter().filter(|row| row.representative).collect();
    let names: Vec<_> = chosen.iter().map(|row| row.site.function.as_deref().unwrap()).collect();
    assert_eq!(names, ["refill", "scramble"]);

    assert_eq!(all.chunk_by(|a, b| a.phase == b.phase).count(), 12);
    assert!((all.iter().map(|row| row.weight).sum::<f64>() - 1.0).abs() < 1e-9);

    let slice = |flags: &[&str]| {
        let words = ["slice", "t.rwk", "-o", "s.rwk", "--force", "--representatives"];
        sandbox.rewake(&[&words, flags].concat())
    };
    slice(&["out"]).success();
    sandbox.rewake(&["verify", "s.rwk"]).success();
    let kept = || sandbox.info("s.rwk")["instructions"].as_i64().unwrap();
    assert_eq!(kept(), chosen.iter().map(|row| row.instructions).sum::<i64>());
    let last = chosen.iter().max_by_key(|row| row.phase).unwrap();
    slice(&["out", "--phase", &last.phase.to_string(), "--warm-up", "1K"]).success();
    assert_eq!(kept(), last.instructions + 1000);
    slice(&["out", "--phase", "9"]).refusal(1, &["no phase 9"]);
    let other = ["slice", "s.rwk", "-o", "x.rwk", "--representatives", "out"];
    sandbox.rewake(&other).refusal(1, &["no phases of s.rwk", "--only phases"]);
}

/// Figures of each analysis that can be estimated.
fn figures(results: &Results) -> BTreeMap<String, i64> {
    let names = [INSTRUCTIONS, LOADS, BYTES_LOADED, BYTES_STORED, REFERENCES];
    let mut figures = BTreeMap::from(names.map(|name| (name.into(), metric(results, name))));
    let mut add = |name: &str, count| *figures.entry(name.into()).or_default() += count;
    let is_kernel = |function: &Option<Text>| function.as_deref() == Some("refill");
    for row in results.read::<RedundancyRow>().unwrap().into_iter().flatten() {
        if is_kernel(&row.site.function) && row.kind != "dead_store" {
            add(&row.kind, row.bytes);
        }
    }
    for row in results.read::<TrivialityRow>().unwrap().into_iter().flatten() {
        add("trivial", if is_kernel(&row.site.function) { row.trivial } else { 0 });
    }
    let far = rows::<ReuseRow>(results).into_iter().filter(|row| row.distance_min >= Some(256));
    far.for_each(|row| add("far", row.count));
    add("misses", rows::<CacheLevelRow>(results)[0].counts.misses);
    figures
}

fn assert_intervals_hold(estimate: &Results, exact: &BTreeMap<String, i64>) {
    let all = rows::<EstimateRow>(estimate);
    for name in [LOADS, BYTES_LOADED, BYTES_STORED, REFERENCES] {
        let row = all.iter().find(|row| row.figure == name).unwrap();
        assert_eq!(row.estimate, metric(estimate, name));
        assert!((row.low..=row.high).contains(&exact[name]), "{row:?}: {}", exact[name]);
    }
}

#[test]
fn estimates_are_near_the_exact_counts_and_marked() {
    let sandbox = recorded("steady");
    sandbox.rewake(&["slice", "t.rwk", "-o", "bare.rwk", "--addresses-only"]).success();
    for (trace, count) in [("t.rwk", 11), ("bare.rwk", 7)] {
        let flags = ["--force", "--cache", "4K:4,1M:8", "--representatives", "-j", "1"];
        let exact = figures(&sandbox.analyze(trace, "exact", &flags[..3]));
        let results = sandbox.analyze(trace, "estimate", &flags);
        let estimate = figures(&results);
        assert_eq!(exact.len(), count);
        for (name, &exact) in &exact {
            assert!(
                exact > 0 && (estimate[name] - exact).abs() <= exact / 20,
                "{name}: {estimate:?}"
            );
        }
        assert!(metric(&results, SAMPLED_INSTRUCTIONS) <= exact[INSTRUCTIONS] / 10 + 400);
        assert_eq!(estimate, figures(&sandbox.analyze(trace, "again", &flags[..4])));
        assert!(results.info().estimated && !rows::<PhaseRow>(&results).is_empty());
        assert_intervals_hold(&results, &exact);
        assert!(sandbox.rewake(&["report", "estimate"]).success().text().contains("are estimates"));
    }
    let analyze = |flags: &[&str]| {
        sandbox.rewake(&[&["analyze", "t.rwk", "-o", "x", "--representatives"], flags].concat())
    };
    analyze(&["--shard", "0/2"]).refusal(2, &["shards", "--representatives"]);
    assert!(analyze(&["--only", "objects"]).success().stderr.contains("skipped objects"));
}

/// No machine is fast enough for the one budget, or too slow for the other.
#[test]
fn a_budget_gives_intervals_in_every_view_or_else_exact_figures() {
    let sandbox = recorded("steady");
    let analyze = |output: &str, budget: &[&str]| {
        let flags = ["--cache", "4K:4,1M:8", "--slice-length", "50000"];
        sandbox.analyze("t.rwk", output, &[&flags, budget].concat())
    };
    let exact = analyze("exact", &[]);
    let ample = analyze("ample", &["--budget", "1e9"]);
    assert_eq!((ample.info(), figures(&ample)), (exact.info(), figures(&exact)));

    let estimate = analyze("estimate", &["--budget", "1e-9"]);
    assert!(estimate.info().estimated);
    assert!(metric(&estimate, SAMPLED_INSTRUCTIONS) < metric(&exact, INSTRUCTIONS) / 4);
    assert_intervals_hold(&estimate, &figures(&exact));
    let report = |flags: &[&str]| sandbox.rewake(&[&["report", "estimate"], flags].concat());
    let text = report(&[]).success().text();
    assert!(text.contains("was too small") && text.contains("% to "), "{text}");
    let json: serde_json::Value =
        serde_json::from_str(&report(&["--json"]).success().text()).unwrap();
    assert!(json["estimates"].as_array().unwrap().iter().any(|row| row["figure"] == "cache_miss"));
    let section = &json["sections"][0];
    let ends = ["low", "amount", "high"].map(|key| section["waste"][key].as_u64().unwrap());
    assert!(ends.is_sorted() && ends[0] < ends[2], "{section}");
    report(&["--html", "page.html"]).success();
    let page = std::fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(page.contains(section["summary"].as_str().unwrap()));
}

#[test]
fn a_bad_budget_is_refused_with_the_fix() {
    let sandbox = recorded("steady");
    let analyze = |flags: &[&str]| {
        sandbox.rewake(&[&["analyze", "t.rwk", "-o", "x", "--budget"], flags].concat())
    };
    for bad in ["0", "-1", "nan", "inf", "5m"] {
        let ran = analyze(&[bad]);
        assert_eq!(ran.status, 2, "{bad}");
        assert!(ran.stderr.contains("--budget") && ran.stderr.contains("seconds above 0"), "{bad}");
    }
    analyze(&["9", "--shard", "0/2"]).refusal(2, &["shards", "leave out --budget"]);
    analyze(&["9", "--interleave", "uniform"]).refusal(2, &["--interleave or --budget"]);
    analyze(&["9", "--representatives"]).refusal(2, &["--representatives", "leave out one"]);
    let batch = ["batch", "t.rwk", "-o", "x", "--budget", "9", "--shards", "2"];
    sandbox.rewake(&batch).refusal(2, &["shards", "leave out --budget"]);
}

#[test]
fn threads_share_intervals() {
    let sandbox = Sandbox::default();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads/programs/jacobi.c");
    sandbox.native(&["cc", "-O2", "-fopenmp", "-o", "jacobi", source]).success();
    let words = ["env", "OMP_NUM_THREADS=3", "OMP_WAIT_POLICY=passive", "./jacobi", "300", "30"];
    sandbox.record("t.rwk", &words).success();
    let results = sandbox.analyze("t.rwk", "out", &["--representatives", "--only", "reuse"]);
    let (all, mut sums) = (rows::<PhaseRow>(&results), BTreeMap::new());
    all.iter().for_each(|row| *sums.entry((row.start, row.stop)).or_insert(0) += row.instructions);
    assert!(sums.len() == 400 && sums.iter().all(|((start, stop), sum)| stop - start == *sum));
    assert!(BTreeSet::from_iter(all.iter().map(|row| row.thread)).len() >= 3);
    assert!((all.iter().map(|row| row.weight).sum::<f64>() - 1.0).abs() < 1e-9);
    let instructions = sandbox.info("t.rwk")["instructions"].as_i64().unwrap();
    assert!((metric(&results, INSTRUCTIONS) - instructions).abs() <= 400);
    // The grid is filled in what is skimmed.
    let flags = ["--representatives", "--intervals", "40", "--only", "reuse,cache"];
    let results = sandbox.analyze("t.rwk", "few", &flags);
    assert!(rows::<ReuseRow>(&results).iter().any(|row| row.outcome == "unknown"));
    assert!(rows::<CacheLevelRow>(&results)[0].counts.unknown > 0);
}

#[test]
fn periodic_calls_are_predicted_and_random_ones_are_unstable() {
    for (rhythm, expected) in
        [("steady", Some((1, 1))), ("periodic", Some((5, 3))), ("random", None)]
    {
        let sandbox = recorded(rhythm);
        let all = rows::<StableCallRow>(&sandbox.analyze("t.rwk", "out", &["--only", "phases"]));
        let row = all.iter().find(|row| row.site.function.as_deref() == Some("refill")).unwrap();
        assert_eq!((row.calls, row.own_instructions), (360, row.instructions));
        assert_eq!(row.period.zip(row.classes).filter(|_| row.stable), expected, "{rhythm}");
        assert_eq!(row.accuracy == Some(1.0), expected.is_some());

        let text = sandbox.rewake(&["report", "out", "--only", "phases"]).success().text();
        let verdict = text.lines().find(|line| line.starts_with("Stable calls")).unwrap();
        assert!(verdict.contains("scramble") && !verdict.contains("main"), "{text}");
        assert_eq!(verdict.contains("refill"), expected.is_some(), "{text}");
        assert_eq!(text.contains("calls are unstable"), expected.is_none(), "{text}");
    }
}

#[test]
fn phases_agree_with_vectors_that_are_counted_one_instruction_at_a_time() {
    let sandbox = recorded("random");
    sandbox.rewake(&["slice", "t.rwk", "-o", "s.rwk", "--skip", "1M", "--limit", "4M"]).success();
    let export = ["export", "s.rwk", "--format", "bbv", "--interval", "20K", "-o", "s.bb"];
    sandbox.rewake(&export).success();
    let busiest = |line: &str| {
        let pairs = line[1..].split(' ').map(|pair| pair[1..].split_once(':').unwrap());
        pairs.map(|(block, count)| (count.parse::<u64>().unwrap(), block.to_owned())).max().unwrap()
    };
    let text = std::fs::read_to_string(sandbox.path("s.bb")).unwrap();
    let flags = ["--only", "phases", "--intervals", "200"];
    let all = rows::<PhaseRow>(&sandbox.analyze("s.rwk", "out", &flags));
    assert_eq!((all.len(), text.lines().count()), (200, 200));
    let pure = text.lines().map(busiest).zip(&all).filter(|((count, _), _)| *count > 19_000);
    let pairs =
        BTreeSet::from_iter(pure.map(|((_, block), row)| (block, row.phase, row.site.site_id)));
    assert_eq!(pairs.len(), 2, "{pairs:?}");
    assert_ne!(pairs.first().unwrap().1, pairs.last().unwrap().1);
}
