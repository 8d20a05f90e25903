//! The cache and TLB simulation, and sharing, on programs whose answers are known by construction.

use std::fs;

use rewake_formats::{
    caches::Hierarchy,
    tables::{CacheLevelRow, CacheRow, MissCounts, NumaRow, Results, SharingRow, TlbRow},
    trace::Trace,
};
use rewake_report::{Filter, Run, estimate_misses, sections};

use crate::{
    analyses::{analyzed, is_at, marked},
    support::{self, REWAKE, Sandbox, installed, line_of, rows},
};

const CACHES: &str = "32K:8,256K:8,4M:16";
const THREADED: [&str; 3] = ["-O1", "-g", "-pthread"];
const ORDERS: [&str; 2] = ["recorded", "uniform"];

/// Accesses, and the cold, capacity, conflict and coherence misses.
fn classes(counts: &MissCounts) -> [i64; 5] {
    assert_eq!(counts.misses, counts.cold + counts.capacity + counts.conflict + counts.coherence);
    [counts.accesses, counts.cold, counts.capacity, counts.conflict, counts.coherence]
}

fn sum(all: impl Iterator<Item = [i64; 5]>) -> [i64; 5] {
    all.fold([0; 5], |sum, more| std::array::from_fn(|at| sum[at] + more[at]))
}

#[test]
fn each_class_of_miss_is_counted_exactly_and_controls_have_none() {
    const SOURCE: &str = "misses.c";
    let options =
        ["--only", "cache", "--cache", CACHES, "--tlb", "64:4,1536:12", "--tlb", "4:4@2M"];
    let (_sandbox, results) = analyzed(SOURCE, &["-O1", "-g"], &options);
    let (lines, pages) = (rows::<CacheRow>(&results), rows::<TlbRow>(&results));
    let cache = |marker, level| {
        let found = lines.iter().filter(|r| is_at(&r.site, SOURCE, marker) && r.level == level);
        sum(found.map(|row| classes(&row.counts)))
    };
    assert_eq!(cache("lines that just fit", 1), [5120, 512, 0, 0, 0]);
    assert_eq!(cache("twice as many lines", 1), [10240, 1024, 9216, 0, 0]);
    assert_eq!(cache("twice as many lines", 2), [10240, 1024, 0, 0, 0]);
    assert_eq!(cache("twice as many lines", 3), [1024, 1024, 0, 0, 0]);
    assert_eq!(cache("nine lines in one set", 1), [90, 9, 0, 81, 0]);
    assert_eq!(cache("nine lines in nine sets", 1), [90, 9, 0, 0, 0]);
    let column = lines.iter().find(|row| is_at(&row.site, SOURCE, "nine lines in one set"));
    assert!(column.unwrap().object.as_ref().unwrap().starts_with("column"));

    let tlb = |marker, config: &str, level| {
        let found = pages.iter().filter(|r| (&r.config[..], r.level) == (config, level));
        sum(found.filter(|r| is_at(&r.site, SOURCE, marker)).map(|row| classes(&row.counts)))
    };
    let (small, huge) = ("64:4,1536:12@4K", "4:4@2M");
    assert_eq!(tlb("pages that just fit", small, 1), [640, 64, 0, 0, 0]);
    assert_eq!(tlb("twice as many pages", small, 1), [1280, 128, 1152, 0, 0]);
    assert_eq!(tlb("twice as many pages", small, 2), [1280, 128, 0, 0, 0]);
    assert_eq!(tlb("five pages in one set", small, 1), [50, 5, 0, 45, 0]);
    assert_eq!(tlb("twice as many pages", huge, 1), [1280, 1, 0, 0, 0]);
}

#[test]
fn two_counters_on_one_line_are_false_sharing_and_padded_ones_are_not() {
    const SOURCE: &str = "counters.c";
    let (sandbox, _) = analyzed(SOURCE, &THREADED, &["--only", "sharing"]);
    for order in ORDERS {
        let flags = ["--only", "sharing,cache", "--cache", CACHES, "--interleave", order];
        let results = sandbox.analyze("t.rwk", order, &flags);
        let (all, caches) = (rows::<SharingRow>(&results), rows::<CacheRow>(&results));
        let at = |marker| all.iter().filter(move |row| is_at(&row.site, SOURCE, marker));
        let found = |marker| -> Vec<_> {
            at(marker)
                .map(|r| (&r.kind[..], r.offset, r.other_offset, r.other_line, r.count))
                .collect()
        };
        let line = |marker| marked(SOURCE, marker);
        let apart =
            |offset, other, marker| ("false_sharing", Some(offset), Some(other), line(marker), 99);
        assert_eq!(found("first counter"), [apart(16, 24, "second counter")], "{order}");
        assert_eq!(found("second counter"), [apart(24, 16, "first counter")]);
        assert_eq!(
            found("on the heap"),
            [apart(12, 16, "on the heap"), apart(16, 12, "on the heap")]
        );
        assert_eq!(
            found("one variable"),
            [("true_sharing", Some(0), Some(0), line("one variable"), 198)]
        );
        assert_eq!((found("padded"), found("only read")), (vec![], vec![]));
        let objects = |marker| {
            at(marker).flat_map(|r| [&r.object, &r.other_object].map(|o| o.clone().unwrap()))
        };
        assert!(objects("first counter").all(|name| name == "packed"));
        assert!(objects("on the heap").all(|name| name.contains("main (counters.c:")));

        let coherence = |level| -> i64 {
            caches.iter().filter(|row| row.level == level).map(|row| row.counts.coherence).sum()
        };
        let misses: i64 = all.iter().map(|row| row.count).sum();
        assert_eq!([1, 2, 3].map(coherence), [misses, misses, 0]);
    }
}

#[test]
fn processes_share_the_lines_of_every_kind_of_shared_memory() {
    const SOURCE: &str = "processes.c";
    let flags = ["--only", "sharing,cache", "--cache", CACHES];
    let (_sandbox, results) = analyzed(SOURCE, &["-O1", "-g"], &flags);
    let (all, caches) = (rows::<SharingRow>(&results), rows::<CacheRow>(&results));
    let misses = |marker| {
        let at = |site: &_| is_at(site, SOURCE, marker);
        let shared = all.iter().filter(|row| at(&row.site) && row.kind == "false_sharing");
        let first = caches.iter().filter(|row| at(&row.site) && row.level == 1);
        let coherence: i64 = first.map(|row| row.counts.coherence).sum();
        (shared.map(|row| row.count).sum::<i64>(), coherence)
    };
    for marker in ["anonymous", "moved", "file", "POSIX", "System V"] {
        assert_eq!(misses(marker), (38, 38), "{marker}");
    }
    assert_eq!(misses("private"), (0, 0));
}

#[test]
fn accesses_are_remote_if_another_thread_touched_their_page_first() {
    const SOURCE: &str = "first_touch.c";
    const WORDS: i64 = 8 * 512;
    let (sandbox, _) = analyzed(SOURCE, &THREADED, &["--only", "sharing"]);
    for order in ORDERS {
        let results =
            sandbox.analyze("t.rwk", order, &["--only", "sharing", "--interleave", order]);
        let all = rows::<NumaRow>(&results);
        let of = |name| all.iter().filter(move |row| row.object.as_deref() == Some(name));
        let found = |name| -> Vec<_> {
            let known = |row: &NumaRow| [row.thread, row.remote_accesses, row.avoidable_accesses];
            of(name).map(|row| (row.pages, row.accesses, known(row).map(Option::unwrap))).collect()
        };
        assert_eq!(found("serial"), [(8, 4 * WORDS, [0, 3 * WORDS / 2, WORDS])], "{order}");
        assert_eq!(found("from_file"), [(8, 3 * WORDS, [0, 3 * WORDS / 2, 3 * WORDS / 2])]);
        assert_eq!(found("parallel"), [(4, 2 * WORDS, [0, 0, 0]), (4, 2 * WORDS, [1, 0, 0])]);
        assert!(of("serial").all(|row| is_at(&row.site, SOURCE, "by one thread")));
        assert!(of("parallel").all(|row| is_at(&row.site, SOURCE, "in parallel")));
    }
}

/// Builds an example of `datasets`.
fn example(sandbox: &Sandbox, name: &str, version: &str) -> (String, Option<i64>) {
    let source = format!("../../datasets/{name}/{name}.c");
    let program = sandbox.build(&source, &["-O2", "-g", "-fopenmp", version]);
    (program, Some(line_of(&source, "// the finding")))
}

#[test]
fn examples_get_their_advice_and_fixed_ones_do_not() {
    let examples: [(_, _, &[_]); 4] = [
        ("shared_counters", "sharing", &[("false_sharing", "pad `tallies`")]),
        ("serial_initialisation", "sharing", &[("remote_access", "initialise it in parallel")]),
        ("column_sums", "cache", &[("cache_miss", "pad each row of `table`")]),
        (
            "matrix_transpose",
            "cache",
            &[("cache_miss", "block the loop"), ("tlb_miss", "put `from`")],
        ),
    ];
    for (name, analysis, expected) in examples {
        let [slow, fixed] = ["-DSLOW", "-DFIXED"].map(|version| {
            let sandbox = Sandbox::default();
            let (program, line) = example(&sandbox, name, version);
            let mut record = sandbox.command(&[REWAKE, "record", "-o", "t.rwk", "--"]);
            let output = support::run(record.arg(program).env("OMP_WAIT_POLICY", "passive"));
            let flags =
                ["--only", analysis, "--cache", "32K:8,1M:16,32M:16", "--interleave", "uniform"];
            let results = sandbox.analyze("t.rwk", "out", &flags);
            let run = Run::read(&results, Filter::default()).unwrap();
            let findings = sections(&run, usize::MAX)
                .unwrap()
                .into_iter()
                .flat_map(|section| section.findings);
            let here = findings.filter(|f| f.site.is_some_and(|row| row.site.line == line));
            let here = here.filter(|finding| finding.waste.is_worthwhile);
            (output.success().stdout, Vec::from_iter(here.map(|f| (f.kind, f.fix, f.waste.amount))))
        });
        assert_eq!(slow.0, fixed.0);
        for &(kind, advice) in expected {
            let before = slow.1.iter().find(|finding| finding.0 == kind).expect(name);
            assert!(before.1.contains(advice), "{name}: {before:?}");
            let left = fixed.1.iter().find(|finding| finding.0 == kind).map_or(0, |f| f.2);
            assert!(left < before.2 / 5, "{name}: {left} are left of {before:?}");
        }
    }
}

fn first_level_misses(results: &Results) -> i64 {
    rows::<CacheLevelRow>(results)[0].counts.misses
}

#[test]
fn first_level_misses_are_within_a_hundredth_of_cachegrinds() {
    if !installed("valgrind") {
        return;
    }
    let sandbox = Sandbox::default();
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..30_000).map(|_| format!("{}\n", random.u32(..3000))).collect();
    fs::write(sandbox.path("numbers"), text).unwrap();
    let (transpose, _) = example(&sandbox, "matrix_transpose", "-DSLOW");
    let cases: [(&[&str], _, _); 2] =
        [(&["gzip", "-c", "numbers"], 32 << 10, 8), (&[&transpose], 16 << 10, 2)];
    for (index, (command, size, ways)) in cases.into_iter().enumerate() {
        let (name, shape) = (index.to_string(), format!("--D1={size},{ways},64"));
        let cachegrind = ["--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=counts"];
        sandbox.native(&[&["valgrind", &shape], &cachegrind[..], command].concat()).success();
        let counts = fs::read_to_string(sandbox.path("counts")).unwrap();
        let words =
            |start| counts.lines().find(|l| l.starts_with(start)).unwrap().split_whitespace();
        let misses =
            words("events:").zip(words("summary:")).filter(|pair| pair.0.starts_with("D1m"));
        let expected: i64 = misses.map(|pair| pair.1.parse::<i64>().unwrap()).sum();

        sandbox.record(&name, command).success();
        let flags = ["--only", "cache", "--cache", &format!("{size}:{ways},8M:16")];
        let found = first_level_misses(&sandbox.analyze(&name, &format!("out-{name}"), &flags));
        assert!((found - expected).abs() < expected / 100, "{command:?}: {found}, not {expected}");
    }
}

#[test]
fn the_recording_machines_caches_are_the_default_and_bad_ones_are_refused() {
    let (sandbox, results) = analyzed("sweeps.s", &[], &["--only", "cache"]);
    let trace = Trace::open(&sandbox.path("t.rwk")).unwrap();
    let machine = trace.header().cpu.caches.iter().map(|c| (c.size as i64, i64::from(c.ways)));
    let levels = rows::<CacheLevelRow>(&results);
    match levels[0].source == "recorded" {
        true => {
            let caches = levels.iter().filter(|level| level.unit == "cache");
            assert!(caches.map(|level| (level.entries * level.line_size, level.ways)).eq(machine));
        }
        false => assert_eq!(Hierarchy::of_machine(&trace.header().cpu.caches), None),
    }
    assert_eq!((levels[0].counts.accesses, first_level_misses(&results)), (302, 100));

    let analyze =
        |flags: &[&str]| sandbox.rewake(&[&["analyze", "t.rwk", "-o", "x"], flags].concat());
    analyze(&["--cache", "32K:7"]).refusal(2, &["32K:7", "multiple"]);
    analyze(&["--cache", "1T:16"]).refusal(2, &["full"]);
    for [option, spec] in [["--cache", "32K"], ["--tlb", "64:4@3K"]] {
        let refused = analyze(&[option, spec]);
        assert!(refused.status == 2 && refused.stderr.contains("such as"), "{}", refused.stderr);
    }
}

#[test]
fn the_estimate_from_a_profile_is_near_the_simulation_and_needs_no_replay() {
    let (sandbox, results) = analyzed(
        "scatter.c",
        &["-O1"],
        &["--only", "reuse,cache", "--cache", "16K:2,64K:1,128K:8"],
    );
    let caches: Hierarchy = results.info().options["cache"].parse().unwrap();
    let estimates = estimate_misses(&caches, 64, &rows(&results)).unwrap();
    assert_eq!(estimates.len(), 3);
    for (estimate, level) in estimates.iter().zip(rows::<CacheLevelRow>(&results)) {
        let error = estimate.misses as f64 / level.counts.misses as f64 - 1.0;
        assert!(error.abs() < 0.1, "{estimate:?} for {level:?}");
    }

    let report = |out, spec| sandbox.rewake(&["report", out, "--cache", spec]);
    let text = report("out", "64:1,1M:full").success().text();
    assert!(text.contains("Estimated misses in 64:1,1M:full: L1 9"), "{text}");
    report("out", "32K:7").refusal(1, &["multiple"]);
    sandbox.analyze("t.rwk", "two", &["--only", "cache", "--cache", "4K:2", "--cache", "8K:2"]);
    assert!(report("two", "8k:2").success().text().contains("Findings are for 8K:2."));
    report("two", "16K:2").refusal(1, &["analyze with --cache 16K:2"]);
}
