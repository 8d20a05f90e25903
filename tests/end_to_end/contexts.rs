//! The call paths of findings in programs whose paths are known.

use std::collections::BTreeMap;

use rewake_formats::tables::{ContextRow, RedundancyRow, Results, Text, TrivialityRow};

use crate::support::*;

const FLAGS: [&str; 2] = ["-O2", "-g"];

/// The program's own functions on the way to each silent store of `cell`, with the stores' count. A
/// mark follows a function that went on by other means than a plain call.
fn paths(results: &Results, program: &str) -> BTreeMap<String, i64> {
    let contexts = rows::<ContextRow>(results);
    let is_own = |module: &Option<Text>| module.as_deref() == program.strip_prefix("./");
    let word = |row: &ContextRow| {
        let name = row.site.function.as_deref().filter(|_| is_own(&row.site.module));
        // Compilers have their own names for the code of a region.
        let name = name.filter(|name| *name != "_start" && !name.contains("omp_"));
        match row.kind.as_str() {
            "signal" => Some(format!("[{}]", row.signal?)),
            "call" if row.recursive => Some(format!("{}*", name?)),
            "call" => Some(name?.into()),
            kind => Some(format!("{}:{kind}", name?)),
        }
    };
    let stores_cell = |row: &RedundancyRow| {
        let (Some(file), Some(line)) = (&row.site.file, row.site.line) else { return false };
        let source = std::fs::read_to_string(file.as_str()).unwrap();
        source.lines().nth(line as usize - 1).unwrap().contains("cell = 7;")
    };
    let mut found = BTreeMap::new();
    for row in rows::<RedundancyRow>(results) {
        if row.kind == "silent_store" && is_own(&row.site.module) && stores_cell(&row) {
            let last = &contexts[row.context_id as usize];
            let path =
                std::iter::successors(Some(last), |r| Some(&contexts[r.parent_id? as usize]));
            let mut words: Vec<_> = path.filter_map(word).collect();
            words.reverse();
            words.extend(row.site.function.as_deref().map(Into::into));
            *found.entry(words.join(" ")).or_default() += row.count;
        }
    }
    found
}

/// Records with and without many key frames, and analyzes with one thread and with two.
#[track_caller]
fn check(sandbox: &Sandbox, options: &[&str], words: &[&str], expected: &[(&str, i64)]) {
    let expected: BTreeMap<_, _> = expected.iter().map(|&(path, n)| (path.into(), n)).collect();
    for key_frames in [&[][..], &["--key-frames", "50000"]] {
        let record = ["record", "--force", "-o", "t.rwk"];
        let arguments = [&[REWAKE][..], &record, options, key_frames, &["--"], words].concat();
        run(sandbox.command(&arguments).env("OMP_WAIT_POLICY", "passive")).success();
        let [one, two] = ["1", "2"].map(|j| sandbox.analyze("t.rwk", j, &["--force", "-j", j]));
        assert_eq!(paths(&one, words[0]), expected, "{words:?} {key_frames:?}");
        assert!(rows::<ContextRow>(&one) == rows::<ContextRow>(&two));
        assert!(rows::<RedundancyRow>(&one) == rows::<RedundancyRow>(&two));
    }
}

#[test]
fn inlined_tail_and_recursive_calls() {
    let sandbox = Sandbox::default();
    let expected = [
        ("main left waste", 1),
        ("main right waste", 2),
        ("main:inlined outer:inlined inner waste", 1),
        ("main direct:tail_call indirect:tail_call last waste", 1),
        ("main even waste", 1),
        ("main odd* even waste", 1000),
        ("main waste", 1),
    ];
    check(&sandbox, &[], &[&sandbox.build("contexts/calls.c", &FLAGS)], &expected);
}

#[test]
fn a_finding_in_a_library_names_its_callers() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build("contexts/calls.c", &FLAGS)]).success();
    let results = sandbox.analyze("t.rwk", "out", &["--only", "dead_store"]);
    let (contexts, dead) = (rows::<ContextRow>(&results), rows::<RedundancyRow>(&results));
    let largest = dead.iter().max_by_key(|row| row.bytes).unwrap();
    // Neither the stub nor the loader's resolver comes between the call and `memset`.
    let [fills, repeats] = ["fills", "repeats"].map(|marker| line_of("contexts/calls.c", marker));
    assert_eq!(contexts[largest.context_id as usize].site.line, Some(fills));
    let summary = sandbox.rewake(&["report", "out"]).success().text();
    let words = [format!("at calls.c:{fills} in fill"), format!("from calls.c:{repeats} in main.")];
    assert!(words.iter().all(|words| summary.contains(words)), "{summary}");

    let flat = sandbox.analyze("t.rwk", "flat", &["--only", "dead_store", "--no-contexts"]);
    assert_eq!(rows::<ContextRow>(&flat).len(), 1);
    let bytes = |rows: &[RedundancyRow]| rows.iter().map(|row| row.bytes).sum::<i64>();
    assert_eq!(bytes(&rows(&flat)), bytes(&dead));
}

#[test]
fn long_jumps_leave_their_calls() {
    let sandbox = Sandbox::default();
    let expected = [
        ("main catcher deep deepest waste", 3),
        ("main catcher", 3),
        ("main catcher waste", 3),
        ("main waste", 1),
    ];
    for checks in ["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2"] {
        let program = sandbox.build("contexts/long_jump.c", &["-O2", "-g", checks]);
        check(&sandbox, &[], &[&program], &expected);
    }
}

#[test]
fn exceptions_leave_their_calls() {
    if !installed("g++") {
        return;
    }
    let sandbox = Sandbox::default();
    let expected = [
        ("main space::catcher(int) space::guarded(int) space::Guard::~Guard() waste", 3),
        ("main space::catcher(int)", 3),
        ("main space::catcher(int) waste", 3),
        ("main waste", 1),
    ];
    let program = sandbox.build("contexts/exceptions.cc", &["-O1", "-g", "-lstdc++"]);
    check(&sandbox, &[], &[&program], &expected);
}

#[test]
fn handlers_run_under_what_they_interrupt_on_any_stack() {
    let sandbox = Sandbox::default();
    let expected = [
        ("main catcher interrupted [10] returns waste", 2),
        ("main catcher interrupted waste", 2),
        ("main catcher interrupted [12] jumps waste", 2),
        ("main catcher", 2),
        ("main catcher waste", 2),
        ("main waste", 1),
    ];
    let program = sandbox.build("contexts/signals.c", &FLAGS);
    for stack in ["same", "low", "high"] {
        check(&sandbox, &[], &[&program, stack], &expected);
    }
}

#[test]
fn a_forked_child_goes_on_from_its_parent() {
    let sandbox = Sandbox::default();
    let expected = [("main parent split waste", 1), ("main parent waste", 1), ("main waste", 1)];
    check(&sandbox, &[], &[&sandbox.build("contexts/fork.c", &FLAGS)], &expected);
}

#[test]
fn openmp_workers_go_on_from_the_place_that_opened_the_region() {
    let sandbox = Sandbox::default();
    let expected = [("main left region waste", 12), ("main right region waste", 24)];
    let source = source_path("contexts/openmp.c");
    for compiler in ["cc", "clang"].into_iter().filter(|cc| builds_with(&[cc, "-fopenmp"], "omp.h"))
    {
        let words = [compiler, "-O2", "-g", "-fopenmp", "-o", "openmp"];
        run(sandbox.command(&words).arg(&source)).success();
        check(&sandbox, &[], &["./openmp"], &expected);
    }
}

#[test]
fn a_nested_region_goes_on_from_both_openers() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("contexts/nested.c", &["-O2", "-g", "-fopenmp"]);
    check(&sandbox, &[], &[&program], &[("main outer inner waste", 8)]);
}

#[test]
fn a_borrowed_stack_is_kept_and_a_new_program_starts_at_the_root() {
    let sandbox = Sandbox::default();
    let expected = [("main borrow waste", 1), ("main spawn waste", 1), ("main waste", 2)];
    check(&sandbox, &[], &[&sandbox.build("contexts/vfork.c", &FLAGS)], &expected);
}

#[test]
fn a_window_starts_within_its_open_calls() {
    let sandbox = Sandbox::default();
    let expected = [("main left chosen waste", 1), ("main right chosen waste", 2)];
    let program = sandbox.build("contexts/window.c", &FLAGS);
    check(&sandbox, &["--function", "chosen"], &[&program], &expected);
}

#[test]
fn an_operation_is_trivial_only_under_the_caller_that_passes_zero() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("contexts/product.c", &FLAGS);
    sandbox.rewake(&["record", "-o", "t.rwk", "--key-frames", "50000", "--", &program]).success();
    let line = line_of("contexts/product.c", "multiplies");
    for jobs in ["1", "2", "8"] {
        let results = sandbox.analyze("t.rwk", jobs, &["--only", "triviality", "-j", jobs]);
        let (contexts, mut found) = (rows::<ContextRow>(&results), rows::<TrivialityRow>(&results));
        found.retain(|row| row.site.function.as_deref() == Some("multiply"));
        let [row] = &found[..] else { panic!("{found:?}") };
        assert_eq!((row.site.line, row.executions, row.trivial), (Some(line), 30000, 30000));
        assert_eq!(contexts[row.context_id as usize].site.function.as_deref(), Some("sparse"));
    }
}
