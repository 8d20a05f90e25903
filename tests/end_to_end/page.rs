//! `rewake report --html`, in a real browser, and foreign names in every form of the report.

use std::{fs, path::Path};

use rewake_formats::tables::{MetricRow, ResultWriter, ReuseCurveRow, RunInfo};
use serde_json::{Value, json};

use crate::support::{REWAKE, Sandbox, installed, line_of, run, skip, source_path};

const SOURCE: &str = "report/everything.c";

const FILE: &str = "<img src=x onerror=alert(1)>.c";
const FUNCTION: &str = "operator<</script>=cmd()";
const OBJECT: &str = "<script>alert(2)</script>";
const ARGUMENT: &str = "</title></script><img src=x>&amp;";
/// What a terminal would obey, or would turn text around with.
const CODES: &str = "\x1b[2J\x1b]0;title\x07\u{9b}1m\u{202e}";

/// Has results in `out`, of a program with the names above.
fn analyzed() -> Sandbox {
    let sandbox = Sandbox::default();
    fs::copy(source_path(SOURCE), sandbox.path(FILE)).unwrap();
    // No compiler takes such names, so placeholders of the same length are overwritten.
    let names = [("slice", format!("{FUNCTION}{CODES}")), ("last", format!("{OBJECT}{CODES}"))];
    let placeholder = |(old, new): &(&str, String)| format!("{old:_<0$}", new.len());
    let [function, object] = names.each_ref().map(|n| format!("-D{}={}", n.0, placeholder(n)));
    let flags = ["-O2", "-g", "-gz=none", "-fno-tree-vectorize", &function, &object];
    sandbox.native(&[&["cc", "-o", "program", FILE], &flags[..]].concat()).success();
    let mut bytes = fs::read(sandbox.path("program")).unwrap();
    for name in &names {
        let (old, new) = (placeholder(name), name.1.as_bytes());
        while let Some(at) = bytes.windows(new.len()).position(|found| found == old.as_bytes()) {
            bytes[at..][..new.len()].copy_from_slice(new);
        }
    }
    fs::write(sandbox.path("program"), bytes).unwrap();
    sandbox.record("t.rwk", &["./program", ARGUMENT, CODES]).success();
    sandbox.analyze("t.rwk", "out", &["--only", "all"]);
    sandbox
}

#[test]
fn foreign_names_stay_text_in_the_terminal_and_in_json() {
    let sandbox = analyzed();
    let [text, json] = [&["report", "out"][..], &["report", "out", "--json"]].map(|words| {
        run(sandbox.command(&[REWAKE]).args(words).env("COLUMNS", "999")).success().text()
    });
    for output in [&text, &json] {
        assert!([FILE, FUNCTION, ARGUMENT].iter().all(|name| output.contains(name)), "{output}");
        let is_obeyed = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(!output.contains(is_obeyed), "{output:?}");
    }
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["command"][2], CODES);
}

#[test]
fn a_page_replaces_nothing_unasked_and_embeds_no_file_from_elsewhere() {
    let (sandbox, elsewhere) = (analyzed(), Sandbox::default());
    let results = sandbox.path("out");
    let words = ["report", results.to_str().unwrap(), "--html", "page.html"];
    let has_source =
        || fs::read_to_string(elsewhere.path("page.html")).unwrap().contains("the dead store");
    elsewhere.rewake(&words).success();
    assert!(!has_source());
    let directory = sandbox.path("");
    let allowed = [&words[..], &["--source-dir", directory.to_str().unwrap()]].concat();
    elsewhere.rewake(&allowed).refusal(1, &["exists", "--force"]);
    assert!(!has_source());
    elsewhere.rewake(&[&allowed[..], &["--force"]].concat()).success();
    assert!(has_source());
}

fn write_curves(directory: &Path, analysis: &str, cores: i64) {
    let mut writer = ResultWriter::create(directory, "other", false).unwrap();
    writer.write([MetricRow { name: "threads".into(), value: cores }]).unwrap();
    for profile in ["crd", "prd"] {
        let point = |(capacity, miss_ratio)| ReuseCurveRow {
            profile: profile.into(),
            cores,
            capacity,
            miss_ratio,
            ..ReuseCurveRow::default()
        };
        writer.write([(1 << 10, 0.5), (1 << 20, 0.0)].map(point)).unwrap();
    }
    writer.finish(RunInfo { analyses: vec![analysis.into()], ..RunInfo::default() }).unwrap();
}

#[test]
fn the_page_works_in_chromium() {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("report/page");
    if !installed("chromium") || !installed("node") {
        return;
    }
    if !scripts.join("node_modules/playwright-core").is_dir() {
        return skip("run `npm ci` in report/page");
    }
    let sandbox = analyzed();
    write_curves(&sandbox.path("two"), "reuse", 2);
    write_curves(&sandbox.path("four"), "predict", 4);
    sandbox
        .rewake(&["report", "out", "--html", "page.html", "--curves", "two", "--curves", "four"])
        .success();
    fs::write(sandbox.path(FILE), fs::read_to_string(source_path(SOURCE)).unwrap() + "\n").unwrap();
    sandbox.rewake(&["report", "out", "--html", "changed.html"]).success();
    sandbox.rewake(&["report", "out", "--html", "empty.html", "--top", "0"]).success();

    let case = json!({
        "browserPath": sandbox.native(&["sh", "-c", "command -v chromium"]).success().text().trim(),
        "pagePath": sandbox.path("page.html"),
        "changedPagePath": sandbox.path("changed.html"),
        "emptyPagePath": sandbox.path("empty.html"),
        "names": { "file": FILE, "function": FUNCTION, "object": OBJECT, "argument": ARGUMENT },
        "deadLine": line_of(SOURCE, "the dead store"),
    });
    let mut node = sandbox.command(&["node"]);
    let ran = run(node.arg(scripts.join("test/page.test.mjs")).env("CASE", case.to_string()));
    assert_eq!(ran.status, 0, "{}{}", ran.text(), ran.stderr);
}
