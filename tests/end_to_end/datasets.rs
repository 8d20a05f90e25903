//! The traces and results in `datasets/`, which earlier releases may have written.

use std::path::Path;

use rewake_formats::{tables::*, trace::FORMAT_VERSION};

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
