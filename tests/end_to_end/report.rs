//! `rewake report`: filters, JSON, and which source files it shows.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    time::{Duration, SystemTime},
};

use rewake_formats::tables::{SiteRow, TrivialityGraphRow};
use serde_json::Value;

use crate::support::{REWAKE, Sandbox, line_of, rows, run, source_path};

const SOURCE: &str = "inlined_waste.c";

/// Has the program's source at `path`, and its results in `out`.
fn analyzed(path: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    fs::create_dir_all(sandbox.path(path).parent().unwrap()).unwrap();
    fs::copy(source_path(SOURCE), sandbox.path(path)).unwrap();
    build_and_run(&sandbox, path, "out");
    sandbox
}

fn build_and_run(sandbox: &Sandbox, path: &str, results: &str) {
    sandbox.native(&["cc", "-O2", "-g", "-o", "program", path]).success();
    sandbox.rewake(&["run", "-o", results, "./program"]).success();
}

/// With every run of white space as one space.
fn report(sandbox: &Sandbox, flags: &[&str]) -> String {
    let text = sandbox.rewake(&[&["report", "out"], flags].concat()).success().text();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn findings(sandbox: &Sandbox, results: &str, flags: &[&str]) -> Vec<Value> {
    let ran = sandbox.rewake(&[&["report", results, "--json"], flags].concat()).success();
    serde_json::from_slice::<Value>(&ran.stdout).unwrap()["findings"].as_array().unwrap().clone()
}

#[test]
fn json_has_the_finding_under_an_id_that_outlives_shifted_lines() {
    let sandbox = analyzed(SOURCE);
    let before = &findings(&sandbox, "out", &[])[0];
    assert_eq!(before["kind"], "dead_store");
    assert_eq!(before["site"]["line"], line_of(SOURCE, "the dead store"));
    assert_eq!(before["call_path"][0]["function"], "main");
    assert_eq!(before["waste"]["amount"], 160_000);

    let text = fs::read_to_string(sandbox.path(SOURCE)).unwrap();
    fs::write(sandbox.path(SOURCE), format!("\n\n\n{text}")).unwrap();
    build_and_run(&sandbox, SOURCE, "later");
    let after = &findings(&sandbox, "later", &[])[0];
    assert_eq!(after["site"]["line"], line_of(SOURCE, "the dead store") + 3);
    assert_eq!(after["id"], before["id"]);
}

#[test]
fn filters_select_and_a_wrong_name_is_an_error() {
    let sandbox = analyzed(SOURCE);
    let all = findings(&sandbox, "out", &["--top", "1000"]);
    for (flag, name, key) in [
        ("--only", "dead_store", "/kind"),
        ("--only", "redundancy", "/analysis"),
        ("--function", "fill", "/site/outer_function"),
        ("--file", SOURCE, "/site/outer_file"),
        ("--module", "program", "/site/module"),
    ] {
        let has =
            |f: &&Value| f.pointer(key).and_then(Value::as_str).is_some_and(|v| v.ends_with(name));
        let expected: Vec<_> = all.iter().filter(has).cloned().collect();
        assert!(!expected.is_empty() && expected.len() < all.len(), "{flag} {name}");
        assert_eq!(findings(&sandbox, "out", &["--top", "1000", flag, name]), expected, "{flag}");
    }
    assert_eq!(findings(&sandbox, "out", &["--top", "1000", "--thread", "0"]), all);
    assert!(report(&sandbox, &["--module", "libc"]).contains("nothing worth acting on"));
    for (flag, name, words) in [
        ("--only", "dead", "dead_store"),
        ("--function", "fil", "no function"),
        ("--file", "other.c", "no file"),
        ("--module", "libz", "no module"),
        ("--thread", "1", "the last is 0"),
        ("--trace", "nothing", "choose one of the traces"),
    ] {
        sandbox.rewake(&["report", "out", flag, name]).refusal(1, &[words]);
    }
}

#[test]
fn a_source_line_is_shown_only_if_it_is_the_recorded_one() {
    let sandbox = analyzed("src/waste.c");
    let check = |flags: &[&str], is_shown: bool, words: &str| {
        let text = report(&sandbox, flags);
        assert!(text.contains("the dead store") == is_shown && text.contains(words), "{text}");
    };
    check(&[], true, "waste.c");

    fs::rename(sandbox.path("src"), sandbox.path("moved")).unwrap();
    check(&[], false, "waste.c was not found");
    let map = format!(
        "{}=moved",
        sandbox.path("src").canonicalize().unwrap_or(sandbox.path("src")).display()
    );
    check(&["--source-map", &map], true, "waste.c");

    let path = sandbox.path("moved/waste.c");
    fs::write(&path, format!("{}\n", fs::read_to_string(&path).unwrap())).unwrap();
    check(&["--source-map", &map], false, "waste.c has changed since the recording");

    fs::rename(sandbox.path("moved"), sandbox.path("src")).unwrap();
    let file = File::options().write(true).open(sandbox.path("src/waste.c")).unwrap();
    file.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    sandbox.rewake(&["run", "--force", "-o", "out", "./program"]).success();
    check(&[], false, "waste.c was changed after the build");
}

#[test]
fn only_files_under_chosen_directories_are_read() {
    let (sandbox, elsewhere) = (analyzed(".hidden/waste.c"), Sandbox::default());
    let is_shown = |flags: &[&str]| report(&sandbox, flags).contains("the dead store");
    assert!(!is_shown(&[]) && is_shown(&["--source-dir", ".hidden"]));

    // The same content, behind a link that leads out of the chosen directory.
    fs::rename(sandbox.path(".hidden/waste.c"), elsewhere.path("waste.c")).unwrap();
    symlink(elsewhere.path("waste.c"), sandbox.path(".hidden/waste.c")).unwrap();
    assert!(!is_shown(&["--source-dir", ".hidden"]));
    assert!(is_shown(&["--source-dir", elsewhere.path("").to_str().unwrap()]));
}

#[test]
fn the_dataflow_graph_of_a_root_has_its_dead_work() {
    let (sandbox, source) = (Sandbox::default(), "analyses/dead_work.c");
    let program = sandbox.build(source, &["-O2", "-g", "-fno-tree-vectorize"]);
    sandbox.record("t.rwk", &[&program]).success();
    let results = sandbox.analyze("t.rwk", "out", &["--only", "triviality"]);
    let (sites, graphs) = (rows::<SiteRow>(&results), rows::<TrivialityGraphRow>(&results));
    let mnemonic = |id: Option<i64>| {
        let row = sites.iter().find(|row| row.site.site_id == id).unwrap();
        row.disassembly.split(' ').next().unwrap()
    };
    // Each edge between arithmetic instructions, with the role of its reader and of its input.
    let edges = |marker: &str| {
        let line = Some(line_of(source, marker));
        let graph = graphs
            .iter()
            .filter(|row| row.site.line == line && row.site.module.as_deref() == Some("dead_work"));
        let role = |id| graph.clone().find(|row| row.site.site_id == id).map(|row| &row.role[..]);
        let edge = |row: &TrivialityGraphRow| {
            let (from, to) = (mnemonic(Some(row.input_site_id?)), mnemonic(row.site.site_id));
            let roles = (role(row.input_site_id)?, &row.role);
            (from.ends_with("sd") && !from.starts_with("mov") && !to.starts_with("mov"))
                .then(|| format!("{} {from} > {} {to}", roles.0, roles.1))
        };
        graph.clone().filter_map(edge).collect::<Vec<_>>()
    };
    assert_eq!(edges("// slice"), ["slice divsd > root mulsd"]);
    assert_eq!(edges("// stored"), ["live divsd > root mulsd"]);
    assert_eq!(edges("// chain"), ["root mulsd > chain divsd"]);
}

#[test]
fn one_of_several_traces_is_chosen_by_its_file() {
    let sandbox = Sandbox::default();
    for (trace, source) in [("clean.rwk", "no_waste.c"), ("waste.rwk", SOURCE)] {
        sandbox.record(trace, &[&sandbox.build(source, &["-O2", "-g"])]).success();
    }
    sandbox.rewake(&["batch", "clean.rwk", "waste.rwk", "-o", "out"]).success();
    sandbox.rewake(&["report", "out"]).refusal(1, &["--trace", "clean.rwk", "waste.rwk"]);
    let [clean, waste] = ["clean.rwk", "waste.rwk"].map(|t| report(&sandbox, &["--trace", t]));
    assert!(clean.starts_with("./no_waste") && clean.contains("nothing worth"), "{clean}");
    assert!(waste.starts_with("./inlined_waste") && waste.contains("Try:"), "{waste}");
}

#[test]
fn threads_split_the_analyses_that_tell_them_apart() {
    let sandbox = Sandbox::default();
    let include = format!("-I{}", source_path("").display());
    let program = sandbox.build("threads/openmp.c", &["-O2", "-g", "-fopenmp", &include]);
    let mut command = sandbox.command(&[REWAKE, "run", "-o", "out", &program, "2"]);
    run(command.env("OMP_WAIT_POLICY", "passive")).success();
    let [first, second, both] = ["0", "1", "0,1"].map(|threads| {
        let ran = sandbox.rewake(&["report", "out", "--json", "--thread", threads]).success();
        let report: Value = serde_json::from_slice(&ran.stdout).unwrap();
        assert!(report["warnings"].to_string().contains("threads apart"), "{report}");
        report["sections"][0]["waste"]["amount"].as_u64().unwrap()
    });
    assert!(first > 0 && second > 0 && first + second == both, "{first} {second} {both}");
    sandbox
        .rewake(&["report", "out", "--thread", "1", "--only", "reuse"])
        .refusal(1, &["--thread"]);
}
