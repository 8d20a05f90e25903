//! Redundancy on programs whose answers are known by construction.

use std::collections::{BTreeMap, HashSet};

use rewake_formats::tables::{RedundancyRow, Results};

use crate::{
    analyses::{analyzed, is_at, marked},
    support::{REWAKE, Sandbox, line_of, rows},
};

#[test]
fn wasted_accesses_are_counted_exactly_and_controls_not_at_all() {
    const SOURCE: &str = "wasted_accesses.c";
    for level in ["-O0", "-O2"] {
        let options = ["--only", "redundancy", "--rel-tolerance", "0.01"];
        let (_sandbox, results) = analyzed(SOURCE, &[level, "-g", "-pthread"], &options);
        let mut all = rows::<RedundancyRow>(&results);
        for class in ["data", "linkage", "first_touch"] {
            let mut contexts = (all.iter().filter(|row| row.class == class))
                .flat_map(|row| [row.context_id, row.other_context_id.unwrap_or(0)]);
            assert_eq!(contexts.any(|id| id != 0), class == "data", "{class}");
        }
        all.retain(|row| row.kind != "redundant_zero");
        let at = |marker| all.iter().filter(move |row| is_at(&row.site, SOURCE, marker));
        let found = |marker, kind: &str| -> Vec<_> {
            let of_kind = at(marker).filter(|row| row.kind == kind);
            of_kind.map(|row| (&row.class[..], row.exact, row.count, row.bytes)).collect()
        };
        assert_eq!(found("dead", "dead_store"), [("data", true, 1000, 8000)], "{level}");
        assert_eq!(found("half dead", "dead_store"), [("data", true, 1000, 4000)]);
        assert_eq!(found("refilled", "dead_store"), [("data", true, 500, 4000)]);
        assert_eq!(found("growing heap", "dead_store"), [("data", true, 1000, 8000)]);
        assert_eq!(found("across signals", "dead_store"), [("data", true, 1000, 8000)]);
        assert_eq!(found("long string", "dead_store"), [("data", true, 1 << 20, 1 << 20)]);
        assert_eq!(found("control: signal frame", "dead_store"), []);
        assert_eq!(found("silent", "silent_store"), [("data", true, 1000, 8000)]);
        assert_eq!(found("first touch", "silent_store"), [("first_touch", true, 1000, 8000)]);
        assert_eq!(found("nearly silent", "silent_store"), [("data", false, 1000, 8000)]);
        assert_eq!(found("redundant", "redundant_load"), [("data", true, 1000, 8000)]);
        for (marker, object) in [
            ("dead", "dead"),
            ("silent", "silent"),
            ("redundant", "loaded"),
            ("refilled", "refilled"),
        ] {
            assert!(at(marker).all(|row| row.object.as_deref() == Some(object)), "{marker}");
        }
        let pairs = [("dead", "killer"), ("silent", "last writer"), ("redundant", "earlier load")];
        for (marker, other) in pairs {
            assert!(at(marker).map(|row| row.other_line).eq([marked(SOURCE, other)]), "{marker}");
        }
        let controls = [
            "control: read",
            "control: first load",
            "control: changed",
            "control: write",
            "control: gather",
            "control: sendmsg",
            "control: shared",
            "control: unmapped",
            "control: mapped anew",
            "control: segment",
            "control: pwritev",
            "control: ioctl",
            "control: mremap",
            "control: inherited mapping",
            "control: fork",
            "control: other thread",
        ];
        for marker in controls {
            assert_eq!(at(marker).next(), None, "{marker} at {level}");
        }
    }
}

#[test]
fn calls_and_spin_loops_are_not_data() {
    let flags = ["-O2", "-fstack-protector-all"];
    let (_sandbox, results) = analyzed("classes.c", &flags, &["--only", "redundancy"]);
    let all = rows::<RedundancyRow>(&results);
    let classes = |function: &str| -> HashSet<_> {
        let frequent = all.iter().filter(|row| row.count >= 900 && row.kind != "redundant_zero");
        let inside = frequent.filter(|row| row.site.outer_function.as_deref() == Some(function));
        inside.map(|row| &row.class[..]).collect()
    };
    assert_eq!(classes("callee"), ["linkage"].into());
    assert_eq!(classes("spin"), ["wait"].into());
}

/// The counts of one kind's findings at a marked line, by a key.
fn counts<K: Ord>(
    results: &Results,
    (source, marker): (&str, &str),
    kind: &str,
    key: impl Fn(RedundancyRow) -> K,
) -> Vec<(K, i64)> {
    let mut counts = BTreeMap::new();
    for row in rows::<RedundancyRow>(results) {
        if row.kind == kind && is_at(&row.site, source, marker) {
            let count = row.count;
            *counts.entry(key(row)).or_default() += count;
        }
    }
    counts.into_iter().collect()
}

#[test]
fn a_new_frame_or_block_at_an_old_address_is_no_finding() {
    const SOURCE: &str = "reused_addresses.c";
    for level in ["-O0", "-O2"] {
        let (_sandbox, results) = analyzed(SOURCE, &[level, "-g"], &["--only", "redundancy"]);
        for place in ["frame", "block"] {
            for (access, kind) in [("store", "silent_store"), ("load", "redundant_load")] {
                let count = |age: &str, class: &str| {
                    let marker = format!("{age} {place}: {access}");
                    let found = counts(&results, (SOURCE, &marker), kind, |row| row.class == class);
                    found.iter().find(|found| found.0).map_or(0, |found| found.1)
                };
                assert_eq!(count("new", "data"), 0, "{place} {access} {level}");
                // The allocator changes a block's first two words.
                assert!(count("new", "reused") >= 99 * 30, "{place} {access} {level}");
                assert_eq!((count("same", "data"), count("same", "reused")), (3200, 0));
                let marker = format!("new {place}: store");
                assert_eq!(counts(&results, (SOURCE, &marker), "dead_store", |_| ()), []);
            }
        }
        // A store that was never read is dead, and belongs to the block that it was made to.
        let is_own = |row: RedundancyRow| row.object.is_some_and(|name| name.contains("abandon"));
        assert_eq!(counts(&results, (SOURCE, "abandoned"), "dead_store", is_own), [(true, 3200)]);
        assert_eq!(counts(&results, (SOURCE, "inherited"), "dead_store", |_| ()), []);
    }
}

#[test]
fn nothing_pairs_across_a_gap_in_the_recording() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("analyses/rare_read.s", &[]);
    let dead = |name: &str, window: &[&str]| {
        sandbox.rewake(&[&["record", "-o", name], window, &["--", &program]].concat()).success();
        let results = sandbox.analyze(name, &format!("{name}.out"), &["--only", "redundancy"]);
        let all = rows::<RedundancyRow>(&results);
        ["dead_store", "redundant_load"]
            .map(|kind| all.iter().filter(|row| row.kind == kind).map(|row| row.count).sum::<i64>())
    };
    // Each round stores, loads a constant, and reads what it stored. The windows miss that read.
    assert_eq!(dead("whole", &[]), [0, 99]);
    assert_eq!(dead("sampled", &["--skip", "1", "--sample", "2:1006"]), [0, 0]);
}

#[test]
fn a_load_has_the_outermost_loop_that_iterated() {
    const SOURCE: &str = "load_scopes.c";
    for level in ["-O0", "-O1", "-O2"] {
        let (_sandbox, results) = analyzed(SOURCE, &[level, "-g"], &["--only", "redundant_load"]);
        let scopes = |marker| {
            let is_data =
                |row: &RedundancyRow| row.object.as_ref().is_some_and(|o| !o.contains(' '));
            let scope = |row: RedundancyRow| is_data(&row).then_some(row.scope_line);
            let all = counts(&results, (SOURCE, marker), "redundant_load", scope).into_iter();
            Vec::from_iter(all.filter_map(|(scope, count)| Some((scope?, count))))
        };
        let expected = [
            ("invariant", 49),
            ("sweep", 9 * 50),
            ("middle", 8 * 49 * 10),
            ("neighbour", 49),
            ("called", 9 * 20),
            ("case", 7),
            ("handler", 9),
        ];
        for (marker, count) in expected {
            let line = marked(SOURCE, &format!("loop of {marker}"));
            assert_eq!(scopes(marker), [(line, count)], "{marker} at {level}");
        }
        assert_eq!(scopes("apart"), [(None, 30)], "{level}");
        assert_eq!(scopes("control: left"), [(None, 1)], "{level}");
    }
}

#[test]
fn zeros_are_counted_by_element_and_mapped_by_site() {
    const SOURCE: &str = "loaded_zeros.c";
    let (_sandbox, results) = analyzed(SOURCE, &["-O1", "-g"], &["--only", "redundant_zero"]);
    let found = |marker| {
        let key = |row: RedundancyRow| (row.object.unwrap(), row.zero_map.unwrap(), row.bytes);
        counts(&results, (SOURCE, marker), "redundant_zero", key)
    };
    let expected = [
        ("small", "X0000000", 7000, 1000),
        ("mixed", "XX0X", 1800, 900),
        ("sparse", "000000XX", 6000, 750),
    ];
    for (marker, map, bytes, count) in expected {
        assert_eq!(found(marker), [((marker.into(), map.into(), bytes), count)]);
    }
    assert!(found("control: full").is_empty() && found("control: dense").is_empty());
}

/// The findings of a report, the largest first: each one's line, and all that is said of it.
fn reported(sandbox: &Sandbox, kind: &str) -> Vec<(Option<i64>, String)> {
    let results = Results::open(&sandbox.path("out")).unwrap();
    let run = rewake_report::Run::read(&results, Default::default()).unwrap();
    let sections = rewake_report::sections(&run, usize::MAX).unwrap();
    let findings = sections.iter().find(|section| section.kind == kind).unwrap().worthwhile();
    let line = |finding: &rewake_report::Finding| finding.site?.site.outer_line;
    findings.map(|found| (line(found), format!("{}; {}", found.explanation, found.fix))).collect()
}

#[test]
fn waste_in_memset_and_memcpy_is_charged_to_the_calling_line() {
    const SOURCE: &str = "library_calls.c";
    for flag in ["-fno-builtin", "-D_FORTIFY_SOURCE=2", "-static"] {
        let (sandbox, _) = analyzed(SOURCE, &["-O1", "-g", flag], &["--only", "redundancy"]);
        let dead = reported(&sandbox, "dead_store");
        let lines: Vec<_> = dead.iter().map(|finding| finding.0).collect();
        assert_eq!(lines, ["clears", "copies"].map(|marker| marked(SOURCE, marker)), "{dead:?}");
        assert!(dead[0].1.contains("memset") && dead[0].1.contains("clear only"), "{dead:?}");
        assert!(dead[1].1.contains("copy only"), "{dead:?}");
    }
}

#[test]
fn little_memory_gives_the_same_rows_and_untouched_memory_costs_nothing() {
    const SOURCE: &str = "byte_sweep.c";
    let (sandbox, results) = analyzed(SOURCE, &["-O1", "-g"], &["--only", "redundancy"]);
    let repeats = counts(&results, (SOURCE, "repeated"), "redundant_load", |_| ());
    assert_eq!(repeats, [((), (8_u64 << 20).div_ceil(509) as i64)]);
    // The whole shadow takes 94 MiB.
    let within = |flags: &str| {
        let script = format!("ulimit -d 80000; \"$0\" analyze t.rwk -o small -j 1 {flags}");
        sandbox.native(&["sh", "-c", &script, REWAKE])
    };
    for (flags, is_announced) in [("", true), ("--memory 16M", false)] {
        let ran = within(&format!("--only redundancy --force {flags}")).success();
        assert_eq!(ran.stderr.contains("goes to TMPDIR"), is_announced, "{}", ran.stderr);
        let small = Results::open(&sandbox.path("small")).unwrap();
        assert!(rows::<RedundancyRow>(&small) == rows::<RedundancyRow>(&results));
    }
}

#[test]
fn each_example_shows_its_finding_first_and_its_fix_removes_it() {
    let examples = [
        ("cleared_table", "dead_store", "clear only what is read"),
        ("unchanged_rows", "silent_store", "inputs have not changed"),
        ("linear_search", "redundant_load", "by bisection"),
        ("wide_counts", "redundant_zero", "a type of 8 bits"),
    ];
    for (name, kind, advice) in examples {
        let source = format!("../../datasets/{name}/{name}.c");
        let [(before, found), (after, left)] = ["-DSLOW", "-DFIXED"].map(|version| {
            let sandbox = Sandbox::default();
            let program = sandbox.build(&source, &["-O2", "-g", version, "-lm"]);
            let output = sandbox.record("t.rwk", &[&program]).success().text();
            let all = rows::<RedundancyRow>(&sandbox.analyze("t.rwk", "out", &["--only", kind]));
            let bytes =
                all.iter().filter(|row| row.class == "data").map(|row| row.bytes).sum::<i64>();
            ((output, bytes), reported(&sandbox, kind))
        });
        assert_eq!(before.0, after.0);
        assert_eq!(found[0].0, Some(line_of(&source, "// the finding")), "{found:?}");
        assert!(found[0].1.contains(advice), "{found:?}");
        assert!(after.1 < before.1 / 5, "{name}: {} of {} bytes in {left:?}", after.1, before.1);
    }
}
