//! Origins of trivial values: one case for each kind of origin and each path.

use rewake_formats::{
    tables::{Results, TrivialityRow, TrivialityThreadRow},
    trace::Trace,
};

use crate::support::{Sandbox, line_of, rows};

const SOURCE: &str = "analyses/origins.c";

/// The case, and its origin's kind, marked line and name.
const CASES: &[(&str, &str, Option<&str>, Option<&str>)] = &[
    ("computed", "computed", Some("subtract"), None),
    ("literal", "constant", Some("literal"), None),
    ("immediate", "constant", Some("immediate"), None),
    ("overwritten", "computed", Some("subtract"), None),
    ("calls", "computed", Some("return"), None),
    ("truncate", "computed", Some("truncate"), None),
    ("shuffle", "computed", Some("subtract"), None),
    ("gather", "computed", Some("subtract"), None),
    ("masked", "computed", Some("subtract"), None),
    ("memcpy", "computed", Some("subtract"), None),
    ("string", "computed", Some("subtract"), None),
    ("signal", "computed", Some("subtract"), None),
    ("thread", "computed", Some("subtract"), None),
    ("fork", "computed", Some("subtract"), None),
    ("realloc", "computed", Some("subtract"), None),
    ("argument", "computed", Some("subtract"), None),
    ("readv", "computed", Some("subtract"), None),
    ("memset", "constant", Some("memset"), None),
    ("library", "library", Some("fdim"), Some("fdim")),
    ("jump in a callback", "library", Some("lfind"), Some("lfind")),
    ("calloc", "library", Some("reused calloc"), Some("calloc")),
    ("large calloc", "fresh", Some("fresh calloc"), None),
    ("brk", "fresh", Some("sbrk"), Some("heap")),
    ("anonymous", "fresh", Some("map"), None),
    ("bss", "fresh", None, Some("untouched")),
    ("data", "data", None, Some("table")),
    ("file", "file", Some("file"), Some("/zeros")),
    ("read", "input", Some("input"), Some("read")),
    ("scatter", "input", Some("scatter"), Some("readv")),
    ("other process", "unknown", None, None),
];

fn marked(marker: &str) -> i64 {
    line_of(SOURCE, &format!("// {marker}"))
}

fn build(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.build(SOURCE, &[flags, &["-g", "-pthread", "-lm"]].concat());
    sandbox
}

/// The row of the multiplication, or the call, that a case makes trivial.
fn finding(sandbox: &Sandbox, case: &str, options: &[&str]) -> TrivialityRow {
    let record = [&["record", "--force", "-o", "t.rwk"], options, &["--", "./origins", case]];
    sandbox.rewake(&record.concat()).success();
    let results = sandbox.analyze("t.rwk", "out", &["--force", "--only", "triviality"]);
    let is_use = |row: &TrivialityRow| {
        row.site.file.as_ref().is_some_and(|file| file.ends_with("origins.c"))
            && [marked("use"), marked("call")].map(Some).contains(&row.site.line)
            && row.trivial == 1 << 11
            && row.operation != "add"
    };
    rows::<TrivialityRow>(&results).into_iter().find(is_use).expect(case)
}

fn check_all(flags: &[&str]) {
    let (sandbox, mut wrong) = (build(flags), Vec::new());
    for &(case, kind, marker, name) in CASES {
        let row = finding(&sandbox, case, &[]);
        let is_named = match (&row.origin_name, name) {
            (Some(found), Some(name)) => found.contains(name),
            (found, name) => found.is_none() && name.is_none(),
        };
        let is_in_source = row.origin_file.as_ref().is_some_and(|file| file.ends_with("origins.c"));
        let found = (row.origin_kind.as_deref(), row.origin_line, is_in_source, is_named);
        if found != (Some(kind), marker.map(marked), marker.is_some(), true) {
            wrong.push(format!(
                "{case}: {found:?}, {:?} in {:?}",
                row.origin_name, row.origin_function
            ));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_origin_is_found_in_unoptimised_code() {
    check_all(&["-O0"]);
}

#[test]
fn each_origin_is_found_in_optimised_code() {
    check_all(&["-O2"]);
}

#[test]
fn each_origin_is_found_in_a_static_program() {
    check_all(&["-O2", "-static"]);
}

#[test]
fn a_value_is_followed_across_key_frames_but_not_into_a_gap() {
    let sandbox = build(&["-O2"]);
    let row = finding(&sandbox, "far", &["--key-frames", "1M"]);
    assert!(Trace::open(&sandbox.path("t.rwk")).unwrap().segments().count() > 1);
    assert_eq!(row.origin_function.as_deref(), Some("subtract"));
    assert_eq!((row.origin_line, row.origin_percent), (Some(marked("subtract")), Some(100)));
    let row = finding(&sandbox, "computed", &["--function", "use"]);
    assert_eq!((row.origin_kind.as_deref(), row.origin_line), (Some("before_window"), None));
}

#[test]
fn a_small_finding_gets_the_late_origin_of_most_of_its_values() {
    let source = "analyses/late_origin.c";
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build(source, &["-O1", "-g"])]).success();
    let only = ["--only", "triviality"];
    let results = sandbox.analyze("t.rwk", "out", &only);
    let is_use = |row: &TrivialityRow| {
        row.site.function.as_deref() == Some("use") && row.operation != "add" && row.trivial > 9999
    };
    let row = rows::<TrivialityRow>(&results).into_iter().find(is_use).unwrap();
    let cost: i64 = rows::<TrivialityThreadRow>(&results).iter().map(|thread| thread.cost).sum();
    assert!(row.expected_benefit < cost / 100, "{row:#?}");
    assert!(Trace::open(&sandbox.path("t.rwk")).unwrap().instructions() > 40 << 20);
    assert_eq!(row.origin_line, Some(line_of(source, "// solve")), "{row:#?}");
    assert!((50..80).contains(&row.origin_percent.unwrap()), "{row:#?}");
    assert_eq!(row.object.as_deref(), Some("values"));

    for shard in ["0/2", "1/2"] {
        let words = ["analyze", "t.rwk", "--shard", shard, "-o", "shards"];
        sandbox.rewake(&[&words[..], &only].concat()).success();
    }
    sandbox.rewake(&["merge", "shards", "-o", "merged", "--memory", "64M"]).success();
    let merged = Results::open(&sandbox.path("merged")).unwrap();
    assert_eq!(rows::<TrivialityRow>(&merged), rows::<TrivialityRow>(&results));
}

#[test]
fn a_value_made_in_start_up_is_credited_to_no_function() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build("no_waste.c", &["-O2", "-g"])]).success();
    let mut all =
        rows::<TrivialityRow>(&sandbox.analyze("t.rwk", "out", &["--only", "triviality"]));
    all.retain(|row| row.origin_kind.as_deref() == Some("library") && row.origin_site_id.is_none());
    assert!(!all.is_empty());
    assert!(all.iter().all(|row| row.origin_name.is_none()), "{all:#?}");
}

#[test]
fn the_summary_tells_the_origin() {
    let sandbox = build(&["-O2"]);
    finding(&sandbox, "argument", &[]);
    let summary = sandbox.rewake(&["report", "out"]).success().text();
    let words = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    let origin = format!("The value is computed at origins.c:{} in subtract", marked("subtract"));
    assert!(words.contains(&origin), "{summary}");
}
