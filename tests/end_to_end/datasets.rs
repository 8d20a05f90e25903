//! The traces and results in `datasets/`, which earlier releases may have written.

use std::path::Path;

use rewake_formats::{tables::*, trace::FORMAT_VERSION};
use serde_json::Value;

use crate::support::*;

fn dataset(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("datasets").join(name).display().to_string()
}

fn frozen(name: &str) -> impl Iterator<Item = (u32, String)> {
    (1..=FORMAT_VERSION)
        .map(move |version| (version, dataset(&format!("frozen/v{version}/{name}"))))
}

#[test]
fn frozen_traces_verify_and_analyze_whole() {
    for name in ["whole.rwk", "windows.rwk", "slice.rwk", "addresses.rwk"] {
        for (version, trace) in frozen(name) {
            let sandbox = Sandbox::default();
            sandbox.rewake(&["verify", &trace]).success();
            let info = sandbox.info(&trace);
            assert_eq!(
                (&info["format_version"], &info["complete"]),
                (&version.into(), &true.into())
            );
            let results = sandbox.analyze(&trace, "results", &["--only", "all"]);
            assert_eq!(info["instructions"], metric(&results, metric::INSTRUCTIONS), "{trace}");
        }
    }
}

#[test]
fn frozen_results_keep_their_counts_and_columns() {
    for ((_, trace), (_, results)) in frozen("whole.rwk").zip(frozen("results")) {
        let new = Sandbox::default();
        let (old, new) = (
            Results::open(results.as_ref()).unwrap(),
            &new.analyze(&trace, "results", &["--only", "all"]),
        );
        for name in [metric::INSTRUCTIONS, metric::LOADS, metric::STORES, metric::THREADS] {
            assert_eq!(metric(&old, name), metric(new, name), "{name}");
        }
        let executions = |results| {
            Vec::from_iter(rows::<SiteRow>(results).into_iter().map(|r| (r.address, r.executions)))
        };
        assert_eq!(executions(&old), executions(new));
        assert!(old.info().tables.len() > 10);
        for table in &old.info().tables {
            let (old, new) = (old.raw(table).unwrap(), new.raw(table).unwrap());
            for column in old.columns() {
                assert!(new.columns().contains(column), "{table} has lost {column:?}");
            }
        }
    }
}

/// The findings that are worth a look, the heaviest first.
fn findings(sandbox: &Sandbox, results: &str) -> Vec<Value> {
    let report = sandbox.rewake(&["report", results, "--json"]).success();
    let report: Value = serde_json::from_slice(&report.stdout).unwrap();
    report["findings"].as_array().unwrap().clone()
}

#[test]
fn frozen_results_have_the_findings_of_a_new_analysis() {
    for ((_, trace), (_, results)) in frozen("whole.rwk").zip(frozen("results")) {
        let sandbox = Sandbox::default();
        sandbox.analyze(&trace, "new", &["--only", "all"]);
        let (old, new) = (findings(&sandbox, &results), findings(&sandbox, "new"));
        assert!(old.len() > 5);
        assert_eq!(old.len(), new.len());
        for (old, new) in old.iter().zip(&new) {
            for key in ["id", "site", "related", "call_path", "object", "thread", "waste"] {
                assert_eq!(old[key], new[key], "the {key} of {}", old["id"]);
            }
        }
    }
}

/// Each finding is a kind, a line of `tour.c`, an amount and how many times, as the first release found.
#[track_caller]
fn assert_findings(trace: &str, expected: &[(&str, u64, u64, u64)]) {
    let sandbox = Sandbox::default();
    sandbox.analyze(&dataset(trace), "results", &["--only", "all"]);
    let findings = findings(&sandbox, "results");
    let number = |finding: &Value, path| finding.pointer(path).unwrap().as_u64().unwrap();
    let found = findings.iter().map(|finding| {
        let [line, amount, times] =
            ["/site/line", "/waste/amount", "/waste/times"].map(|path| number(finding, path));
        (finding["kind"].as_str().unwrap(), line, amount, times)
    });
    assert_eq!(found.collect::<Vec<_>>(), expected, "{trace}");
}

#[test]
fn frozen_traces_keep_their_findings() {
    let whole = [
        ("dead_store", 30, 256_000, 32_000),
        ("trivial_operation", 29, 370_842, 28_546),
        ("redundant_load", 29, 220_016, 27_502),
        ("spatial_load", 29, 200_208, 25_026),
        ("redundant_computation", 29, 80_000, 80_000),
        ("redundant_zero", 29, 228_112, 28_514),
    ];
    assert_findings("frozen/v1/whole.rwk", &whole);
    let windows = [
        ("trivial_operation", 29, 59_076, 4_549),
        ("dead_store", 30, 39_224, 4_903),
        ("spatial_load", 29, 15_056, 1_882),
        ("redundant_zero", 29, 36_328, 4_541),
        ("redundant_load", 29, 6_824, 853),
    ];
    assert_findings("frozen/v1/windows.rwk", &windows);
    let slice = [
        ("dead_store", 30, 25_080, 3_135),
        ("trivial_operation", 29, 35_717, 2_750),
        ("redundant_zero", 29, 21_960, 2_745),
    ];
    assert_findings("frozen/v1/slice.rwk", &slice);
}

#[test]
fn frozen_addresses_have_the_reuse_profile_of_their_slice() {
    for ((_, slice), (_, addresses)) in frozen("slice.rwk").zip(frozen("addresses.rwk")) {
        let [slice, addresses] = [slice, addresses].map(|trace| {
            let sandbox = Sandbox::default();
            rows::<ReuseRow>(&sandbox.analyze(&trace, "results", &["--only", "reuse"]))
        });
        assert!(!slice.is_empty());
        assert_eq!(slice, addresses);
    }
}

#[test]
fn every_reader_opens_frozen_results() {
    for (_, results) in frozen("results") {
        let sandbox = Sandbox::default();
        let findings = sandbox.rewake(&["report", &results, "--json"]).success().text();
        assert!(findings.contains("tour.c") && findings.contains("dead_store"), "{findings}");
        sandbox.rewake(&["report", &results, "--html", "page.html"]).success();
        sandbox.rewake(&["diff", &results, &results]).success();
        sandbox.rewake(&["export", &results, "--format", "pprof", "-o", "profile"]).success();
        sandbox.rewake(&["merge", &results, "-o", "stacked"]).success();
    }
}

#[test]
fn the_example_traces_show_their_findings() {
    for (name, flags) in [
        ("sparse_product", &[][..]),
        ("cleared_table", &[]),
        ("column_sums", &["--cache", "32K:8,1M:16"]),
        ("shared_counters", &["--only", "sharing,reuse"]),
    ] {
        let (sandbox, path) = (Sandbox::default(), dataset(&format!("{name}/{name}")));
        sandbox.analyze(&format!("{path}.rwk"), "results", flags);
        let report = sandbox.rewake(&["report", "results"]).success().text();
        let place = format!("{name}.c:{}", line_of(&format!("{path}.c"), "the finding"));
        assert!(report.contains(&place), "no {place} in {report}; run datasets/remake");
    }
}
