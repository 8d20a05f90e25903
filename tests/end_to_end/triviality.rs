//! Trivial operations, and the work that they make dead, in programs with known answers.

use std::fs;

use rewake_formats::tables::{Results, SiteColumns, TrivialityRow, TrivialityThreadRow};

use crate::support::{
    Sandbox, installed, line_of, metric, rows, run, skip_for_hardware, source_path,
};

/// A program, recorded as `t.rwk`.
struct Case {
    sandbox: Sandbox,
    source: String,
    output: String,
}

impl Case {
    /// `build` is a compiler and its flags. The program gets 3 for its threads or rounds.
    fn new(source: &str, build: &[&str]) -> Self {
        let sandbox = Sandbox::default();
        let mut compiler = sandbox.command(build);
        run(compiler.args(["-g", "-o", "program"]).arg(source_path(source)).arg("-lm")).success();
        let output = sandbox.record("t.rwk", &["./program", "3"]).success().text();
        Self { sandbox, source: source.into(), output }
    }

    fn analyze(&self, flags: &[&str]) -> Results {
        self.sandbox.analyze(
            "t.rwk",
            "out",
            &[&["--force", "--only", "triviality"], flags].concat(),
        )
    }

    /// The rows of the line with a comment.
    fn at(&self, results: &Results, comment: &str) -> Vec<TrivialityRow> {
        let line = Some(line_of(&self.source, &format!("// {comment}")));
        let name = self.source.rsplit('/').next().unwrap();
        let is_there = |row: &TrivialityRow| {
            row.site.line == line && row.site.file.as_ref().is_some_and(|f| f.ends_with(name))
        };
        rows(results).into_iter().filter(is_there).collect()
    }
}

fn builds() -> Vec<Vec<&'static str>> {
    let mut levels = vec![&["-O0"][..], &["-O2"]];
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        levels.push(&["-O3", "-mavx2", "-mfma"]);
    } else {
        skip_for_hardware("this CPU lacks AVX2 or FMA, so -O3 is left out");
    }
    let compilers = ["gcc", "clang"].into_iter().filter(|compiler| installed(compiler));
    compilers.flat_map(|cc| levels.iter().map(move |level| [&[cc], *level].concat())).collect()
}

fn sum(rows: &[TrivialityRow], column: impl Fn(&TrivialityRow) -> i64) -> i64 {
    rows.iter().map(column).sum()
}

/// Asserts that of an operation's 1,024 lanes, `lanes` are trivial, in whole executions of one kind.
#[track_caller]
fn assert_counts(rows: &[TrivialityRow], kind: &str, lanes: i64, build: &[&str]) {
    assert!(rows.iter().all(|row| row.kind == kind), "{build:?} {rows:#?}");
    let in_whole = sum(rows, |row| row.trivial * row.lanes / row.executions);
    let counts = (sum(rows, |row| row.trivial_lanes), in_whole);
    assert_eq!(counts, (lanes, lanes), "{build:?} {rows:#?}");
    // An unrolled loop has copies that are never trivial, and so have no row.
    assert!(sum(rows, |row| row.lanes) <= 1024, "{build:?} {rows:#?}");
}

#[test]
fn trivial_operations_are_counted_exactly_and_controls_not_at_all() {
    for build in builds().into_iter().chain([vec!["cc", "-O2", "-static"]]) {
        let case = Case::new("analyses/trivial_operations.c", &build);
        let results = case.analyze(&[]);
        let at = |comment, operation: &str| -> Vec<_> {
            case.at(&results, comment).into_iter().filter(|r| r.operation == operation).collect()
        };
        let expected = [
            ("sparse product", "multiply", "absorbing", 256),
            ("division", "divide", "identical", 128),
            ("call of exp", "call of exp", "functional", 256),
            ("call of sinf", "call of sinf", "functional", 256),
            ("call of pow", "call of pow", "identical", 128),
            ("tail call", "call of log", "functional", 128),
            ("jump through a pointer", "call of cosh", "functional", 256),
        ];
        for (comment, operation, kind, lanes) in expected {
            let rows = at(comment, operation);
            assert_counts(&rows, kind, lanes, &build);
            assert!(rows.iter().all(|r| r.expected_benefit > r.trivial.max(r.branch_benefit)));
        }
        assert_eq!(at("dense product", "multiply"), []);
        assert_eq!(at("zero times infinity", "multiply"), []);
        assert_eq!(at("dense call", "call of cos"), []);
    }
}

#[test]
fn nothing_within_a_trivial_call_counts_again() {
    let case = Case::new("../../datasets/trivial_call/trivial_call.c", &["cc", "-O2"]);
    let results = case.analyze(&[]);
    let in_library =
        |site: &SiteColumns| site.module.as_ref().is_some_and(|name| name.starts_with("libm"));
    let all = rows::<TrivialityRow>(&results);
    let (calls, runs) = all
        .iter()
        .filter(|row| row.operation == "call of pow")
        .fold((0, 0), |sums, row| (sums.0 + row.trivial, sums.1.max(row.executions)));
    assert!(calls > runs / 2);
    assert!(all.iter().filter(|row| in_library(&row.site)).all(|row| row.trivial <= runs - calls));
}

#[test]
fn slices_and_chains_earn_exactly_what_they_cost() {
    for build in builds() {
        let case = Case::new("analyses/dead_work.c", &build);
        // Only divisions cost anything, so a benefit counts those that are dead.
        fs::write(case.sandbox.path("costs"), "* 0\nmemory 0\nguard 1\ndiv* 100\n").unwrap();
        let results = case.analyze(&["--costs", "costs"]);
        let expected = [("slice", 0, 100), ("stored", 0, 0), ("chain", 100, 0), ("fused", 0, 0)];
        for (comment, chained, sliced) in expected {
            // Without optimisation, an index of 0 makes some address arithmetic trivial too.
            let (products, others): (Vec<_>, Vec<_>) = (case.at(&results, comment).into_iter())
                .partition(|row| row.operation.starts_with("multiply"));
            assert!(others.iter().all(|row| row.trivial == 1), "{build:?} {others:#?}");
            assert_counts(&products, "absorbing", 256, &build);
            for row in products {
                let (parts, all) = (&row.parts, (chained + sliced) * row.trivial);
                let found = [parts.chained_benefit, parts.sliced_benefit, parts.heavy_benefit];
                assert_eq!(
                    found,
                    [chained * row.trivial, sliced * row.trivial, all],
                    "{build:?} {row:#?}"
                );
                assert_eq!((row.expected_benefit, row.branch_benefit), (all, all - row.executions));
            }
        }
        assert!(case.at(&results, "dense").iter().all(|row| row.trivial == 1), "{build:?}");
    }
}

#[test]
fn totals_add_up_by_thread_and_over_the_run() {
    let case = Case::new(
        "threads/openmp.c",
        &["cc", "-O2", "-fopenmp", "-I", source_path("").to_str().unwrap()],
    );
    let results = case.analyze(&[]);
    let (all, threads) = (rows::<TrivialityRow>(&results), rows::<TrivialityThreadRow>(&results));
    assert!(threads.len() > 1 && threads.len() as i64 == metric(&results, "threads"));
    for thread in &threads {
        let own: Vec<_> = all.iter().filter(|row| row.thread == thread.thread).cloned().collect();
        assert_eq!(thread.expected_benefit, sum(&own, |row| row.expected_benefit));
        assert_eq!(thread.branch_benefit, sum(&own, |row| row.branch_benefit.max(0)));
    }
    assert_eq!(metric(&results, "total_cost"), threads.iter().map(|t| t.cost).sum::<i64>());
    assert_eq!(metric(&results, "expected_benefit"), sum(&all, |row| row.expected_benefit));
    assert_eq!(metric(&results, "branch_benefit"), sum(&all, |row| row.branch_benefit.max(0)));
}

#[test]
fn the_printed_costs_are_the_default_and_bad_ones_are_refused() {
    let case = Case::new("analyses/dead_work.c", &["cc", "-O2"]);
    let (sandbox, by_default) = (&case.sandbox, rows::<TrivialityRow>(&case.analyze(&[])));
    fs::write(sandbox.path("costs"), sandbox.rewake(&["costs"]).success().stdout).unwrap();
    assert_eq!(rows::<TrivialityRow>(&case.analyze(&["--costs", "costs"])), by_default);
    fs::write(sandbox.path("bad"), "add 1\ndivsd slow\n").unwrap();
    for (file, problem) in [("bad", "line 2"), ("t.rwk", "rewake costs"), ("none", "No such")] {
        let ran = sandbox.rewake(&["analyze", "t.rwk", "-o", "new", "--costs", file]);
        ran.refusal(1, &[file, problem]);
    }
}

#[test]
fn each_example_has_its_finding_until_it_is_fixed() {
    let examples = [
        ("sparse_product", "Trivial multiply: factor"),
        ("absorbing_chain", "2 divisions"),
        ("trivial_call", "Trivial call of pow: exponent == 1"),
    ];
    for (name, words) in examples {
        let source = format!("../../datasets/{name}/{name}.c");
        let [before, after] = ["-DSLOW", "-DFIXED"].map(|d| Case::new(&source, &["cc", "-O2", d]));
        assert_eq!(before.output, after.output);
        let [(benefit, summary), (left, later)] = [&before, &after].map(|case| {
            let benefit = sum(&case.at(&case.analyze(&[]), "the finding"), |r| r.expected_benefit);
            let summary = case.sandbox.rewake(&["report", "out"]).success().text();
            (benefit, summary.split_whitespace().collect::<Vec<_>>().join(" "))
        });
        let first = summary.split(" 2. ").next().unwrap();
        let place = format!("{name}.c:{}", line_of(&source, "// the finding"));
        assert!([&place, words, "Estimated gain"].iter().all(|w| first.contains(w)), "{summary}");
        assert!(left < benefit / 1000 && !later.contains(&place), "{later}");
    }
}
