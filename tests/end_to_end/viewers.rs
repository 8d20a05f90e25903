//! Exports results, and reads them back with the real `callgrind_annotate` and pprof.

use std::fs;

use rewake_formats::tables::{RedundancyRow, Results};

use crate::support::{Sandbox, installed, line_of, metric, rows};

const SOURCE: &str = "inlined_waste.c";

/// Has the results in `out`, and their export in `profile`.
fn exported(source: &str, format: &str) -> (Sandbox, Results) {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build(source, &["-O2", "-g"]), "a\nb\x1b[2J"]).success();
    let results = sandbox.analyze("t.rwk", "out", &[]);
    sandbox.rewake(&["export", "out", "--format", format, "-o", "profile"]).success();
    (sandbox, results)
}

/// What a viewer prints, which must not complain.
#[track_caller]
fn view(sandbox: &Sandbox, words: &[&str]) -> String {
    let ran = sandbox.native(&[words, &["profile"]].concat()).success();
    assert_eq!(ran.stderr, "");
    ran.text()
}

/// The words of the first line that has `marker`.
#[track_caller]
fn words<'t>(text: &'t str, marker: &str) -> Vec<&'t str> {
    let line = text.lines().find(|line| line.contains(marker));
    line.unwrap_or_else(|| panic!("no {marker} in {text}")).split_whitespace().collect()
}

#[test]
fn callgrind_annotate_shows_totals_lines_and_callers() {
    if !installed("callgrind_annotate") {
        return;
    }
    let (sandbox, results) = exported(SOURCE, "callgrind");
    let annotate = |event: &str, flags: &[&str]| {
        let (show, sort) = (format!("--show={event}"), format!("--sort={event}"));
        let command = ["callgrind_annotate", "--threshold=100", &show, &sort];
        view(&sandbox, &[&command, flags].concat()).replace(',', "")
    };
    let instructions = metric(&results, "instructions").to_string();
    let inclusive = annotate("instructions", &["--inclusive=yes", "--auto=no"]);
    assert_eq!(words(&inclusive, "PROGRAM TOTALS")[0], instructions);
    assert_eq!(words(&inclusive, "[all]")[0], instructions);

    let own = annotate("dead_store", &["--auto=yes"]);
    assert_eq!(words(&own, "inlined_waste.c:put")[0], "160000");
    assert_eq!(words(&own, "/* the dead store */")[0], "160000");
    let inclusive = annotate("dead_store", &["--inclusive=yes", "--auto=no"]);
    assert_eq!(words(&inclusive, "inlined_waste.c:fill")[0], "160000");
    assert!(words(&inclusive, "inlined_waste.c:main")[0].parse::<u64>().unwrap() >= 160_000);
}

#[test]
fn pprof_shows_totals_lines_and_stacks() {
    if !installed("go") {
        return;
    }
    let (sandbox, results) = exported(SOURCE, "pprof");
    let pprof = |flags: &[&str]| view(&sandbox, &[&["go", "tool", "pprof"], flags].concat());
    let total = format!("of {} total", metric(&results, "instructions"));
    assert!(pprof(&["-top", "-sample_index=instructions"]).contains(&total));

    let top = pprof(&["-top", "-lines", "-unit=B"]);
    assert!(top.contains("Type: dead_store"), "the largest waste is the default: {top}");
    let dead = format!("{SOURCE}:{}", line_of(SOURCE, "the dead store"));
    let in_put = rows::<RedundancyRow>(&results)
        .into_iter()
        .filter(|row| row.kind == "dead_store" && row.site.function.as_deref() == Some("put"));
    assert_eq!(words(&top, &dead)[0], format!("{}B", in_put.map(|row| row.bytes).sum::<i64>()));

    let traces = pprof(&["-traces", "-unit=B"]);
    let stack = traces.lines().skip_while(|line| !line.contains("160000B")).take(3);
    let stack: Vec<_> = stack.filter_map(|line| line.split_whitespace().last()).collect();
    assert_eq!(stack, ["put", "fill", "main"], "{traces}");
}

#[test]
fn hostile_names_stay_text_in_the_viewers_and_in_a_diff() {
    let viewers: [(_, &[_]); 2] = [
        ("callgrind", &["callgrind_annotate", "--auto=no"]),
        ("pprof", &["go", "tool", "pprof", "-top", "-files"]),
    ];
    for (format, viewer) in viewers.into_iter().filter(|(_, viewer)| installed(viewer[0])) {
        let (sandbox, _) = exported("hostile_names.c", format);
        sandbox.rewake(&["run", "-o", "clean", &sandbox.build("no_waste.c", &["-O2"])]).success();
        let diff = sandbox.rewake(&["diff", "clean", "out"]).success().text();
        let json = sandbox.rewake(&["diff", "clean", "out", "--json"]).success().text();
        let viewed = view(&sandbox, viewer);
        assert!(viewed.contains(r#"=cmd()|\u{1b}[2J\n</script>,"x".c"#), "{viewed}");
        for text in [viewed, diff, json] {
            assert!(text.contains("script>") && !text.contains('\x1b'), "{text}");
        }
    }
}

#[test]
fn an_export_replaces_a_file_only_when_forced_and_whole() {
    let (sandbox, _) = exported(SOURCE, "callgrind");
    let first = fs::read(sandbox.path("profile")).unwrap();
    let export = |input, flags: &[&str]| {
        sandbox.rewake(&[&["export", input, "--format", "callgrind", "-o"], flags].concat())
    };
    fs::write(sandbox.path("profile"), "mine").unwrap();
    let before = sandbox.list(".");
    export("out", &["profile"]).refusal(1, &["already exists", "--force"]);
    export("nowhere", &["profile", "--force"]).refusal(1, &["nowhere"]);
    export("out", &["out", "--force"]).refusal(1, &["is a directory"]);
    export("out", &["missing/profile"]).refusal(1, &["missing/profile", "check the directory"]);
    assert_eq!(fs::read(sandbox.path("profile")).unwrap(), b"mine");
    export("out", &["profile", "--force"]).success();
    assert!(fs::read(sandbox.path("profile")).unwrap() == first, "two exports differ");
    assert_eq!(sandbox.list("."), before);
}
