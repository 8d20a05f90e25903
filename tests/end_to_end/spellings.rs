//! The names that findings show, and that options take.

use std::{collections::BTreeSet, fs};

use rewake_formats::tables::{RedundancyRow, SiteRow};
use rewake_names::demangle;

use crate::support::{REWAKE, Sandbox, installed, rows, run, source_path};

fn compiled(compiler: &[&str], source: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    let source = source_path(&format!("names/{source}"));
    sandbox.native(&[compiler, &["-o", "program", source.to_str().unwrap()]].concat()).success();
    sandbox
}

/// Records a part of the program into `all.rwk`, with its results in `all`.
fn analyze(sandbox: &Sandbox, window: &str) {
    sandbox.rewake(&["record", "-o", "all.rwk", "--function", window, "./program"]).success();
    sandbox.analyze("all.rwk", "all", &["--only", "dead_store"]);
}

/// The numbers of dead stores that the test programs' loops make.
fn wastes(sandbox: &Sandbox, trace: &str) -> Vec<i64> {
    let results = sandbox.analyze(trace, "part", &["--force", "--only", "dead_store"]);
    let counts = rows::<RedundancyRow>(&results).into_iter().map(|row| row.count);
    Vec::from_iter(counts.filter(|&count| count >= 999).collect::<BTreeSet<_>>())
}

/// The functions that the report names for the findings that `name` selects.
fn shown(sandbox: &Sandbox, name: &str) -> BTreeSet<String> {
    let mut command = sandbox.command(&[REWAKE, "report", "all", "--top", "1"]);
    let text = run(command.args(["--function", name]).env("COLUMNS", "999"));
    let text = text.success().text();
    let titles = text.lines().filter(|line| line.starts_with("  1. "));
    let places = titles.filter_map(|title| title.split(" on ").next()?.rsplit_once(" in "));
    places.map(|(_, function)| function.into()).collect()
}

/// Asserts that the function which wastes `count` stores is shown as `expected`, and that this name
/// and the others select it alone in `report`, `slice` and `record`.
#[track_caller]
fn assert_spellings(sandbox: &Sandbox, count: i64, expected: &str, others: &[&str]) {
    let mut sizes = BTreeSet::new();
    for name in [&[expected], others].concat() {
        assert_eq!(shown(sandbox, name), [expected.to_owned()].into(), "{name}");
        let options = ["--force", "--function", name];
        sandbox.rewake(&[&["slice", "all.rwk", "-o", "s.rwk"], &options[..]].concat()).success();
        sandbox
            .rewake(&[&["record", "-o", "r.rwk"], &options[..], &["./program"]].concat())
            .success();
        sizes.extend(["s.rwk", "r.rwk"].map(|trace| sandbox.info(trace)["instructions"].as_u64()));
    }
    assert!(sizes.len() == 1 && !sizes.contains(&None), "{expected}: {sizes:?}");
    assert_eq!(wastes(sandbox, "r.rwk"), [count], "{expected}");
}

#[test]
fn cpp_names_work_as_they_are_shown_and_as_they_are_written() {
    if !installed("g++") {
        return;
    }
    let sandbox = compiled(&["g++", "-O1", "-g", "-static"], "shapes.cc");
    analyze(&sandbox, "main");
    assert_spellings(&sandbox, 1000, "physics::Model<physics::Pair<...> >::step", &["Model::step"]);
    let operator = "physics::Model<physics::Pair<...> >::operator()";
    assert_spellings(&sandbox, 1100, operator, &["Model::operator()(const char *)"]);
    assert_spellings(&sandbox, 1200, "(anonymous namespace)::Left::go()", &["Left::go"]);
    let instance = "(anonymous namespace)::fixed<unsigned long, 1400ul>()";
    assert_spellings(&sandbox, 1400, instance, &["fixed<unsigned long, 1400>"]);
}

#[test]
fn rust_generics_work_in_both_manglings() {
    if !installed("rustc") {
        return;
    }
    let rustc = ["rustc", "--edition=2021", "-Copt-level=1", "-Cstrip=debuginfo"];
    let sandbox = compiled(&[&rustc[..], &["-Csymbol-mangling-version=v0"]].concat(), "shapes.rs");
    analyze(&sandbox, "shapes::main");
    assert_spellings(&sandbox, 1000, "<shapes::Grid<f64>>::fill", &["Grid::fill"]);
    assert_spellings(
        &sandbox,
        2000,
        "<shapes::Grid<f64> as shapes::Clear>::clear",
        &["Grid::clear"],
    );
    assert_spellings(&sandbox, 3000, "shapes::scale::<f64>", &["scale"]);

    // Which mangling is the default depends on the compiler's version.
    let sandbox = compiled(&rustc, "shapes.rs");
    for (name, count) in [("Grid::<f64>::fill", 1000), ("Clear::clear", 2000)] {
        sandbox
            .rewake(&["record", "--force", "-o", "r.rwk", "--function", name, "./program"])
            .success();
        assert_eq!(wastes(&sandbox, "r.rwk"), [count], "{name}");
    }
}

#[test]
fn fortran_names_are_the_sources_in_any_case() {
    if !installed("gfortran") {
        return;
    }
    let sandbox = compiled(&["gfortran", "-O1", "-g", "-fno-inline", "-static"], "shapes.f90");
    analyze(&sandbox, "Heat");
    assert_eq!(wastes(&sandbox, "all.rwk"), [1000, 2000, 3000]);
    assert_spellings(&sandbox, 1000, "field::clear", &["CLEAR"]);
    assert_spellings(&sandbox, 2000, "rows", &["Rows", "rows_"]);
    assert_spellings(&sandbox, 3000, "inner", &["Heat::Inner"]);

    let sandbox = compiled(&["gfortran", "-O1", "-fno-inline"], "shapes.f90");
    analyze(&sandbox, "main");
    assert_eq!(shown(&sandbox, "ROWS"), ["rows".to_owned()].into());
    assert_eq!(shown(&sandbox, "Inner"), ["inner".to_owned()].into());

    // Here the program is inlined into `main`.
    let sandbox = compiled(&["gfortran", "-O2", "-g", "-static"], "shapes.f90");
    analyze(&sandbox, "HEAT");
    assert_eq!(wastes(&sandbox, "all.rwk"), [1000, 2000, 3000]);
}

#[test]
fn go_methods_and_generics_work_as_they_are_written() {
    if !installed("go") {
        return;
    }
    let sandbox = compiled(&["go", "build"], "shapes.go");
    for (name, symbol) in [("Grid.Paint", "main.(*Grid).Paint"), ("Stretch[int]", "main.Stretch[")]
    {
        sandbox
            .rewake(&["record", "--force", "-o", "r.rwk", "--function", name, "./program"])
            .success();
        let results = sandbox.analyze("r.rwk", "part", &["--force", "--only", "triviality"]);
        let sites = rows::<SiteRow>(&results);
        let mut functions = sites.into_iter().filter_map(|row| row.site.function);
        let shown = functions.find(|function| function.starts_with(symbol)).expect(symbol);
        for name in [name, &shown] {
            sandbox.rewake(&["report", "part", "--function", name]).success();
            sandbox
                .rewake(&["slice", "r.rwk", "--force", "-o", "s.rwk", "--function", name])
                .success();
        }
    }
}

#[test]
fn an_inlined_function_is_sliced_with_its_caller() {
    let sandbox = Sandbox::default();
    sandbox
        .record("t.rwk", &[&sandbox.build("inlined_waste.c", &["-O2", "-g", "-static"])])
        .success();
    let [inlined, caller] = ["put", "fill"].map(|name| {
        sandbox.rewake(&["slice", "t.rwk", "--function", name, "-o", name]).success();
        sandbox.info(name)["instructions"].as_u64().unwrap()
    });
    assert!(inlined == caller && caller > 100_000, "{inlined} {caller}");
}

#[test]
fn every_name_that_cxxfilt_reads_is_spelled_as_there() {
    let sandbox = Sandbox::default();
    let source = source_path("names/templates.cc");
    if !["g++", "nm", "c++filt"].iter().all(|tool| installed(tool)) {
        return;
    }
    let mut script = "nm $(g++ -print-file-name=libstdc++.a) > listed".to_owned();
    for compiler in ["g++", "clang++"].iter().filter(|compiler| installed(compiler)) {
        script += &format!("\n{compiler} -w -std=c++20 -c \"$0\" -o t.o; nm t.o >> listed");
    }
    script += "\ngrep -o ' _Z[^@]*' listed | cut -c2- | sort -u > raw; c++filt -i < raw > read";
    sandbox.native(&["sh", "-ec", &script, source.to_str().unwrap()]).success();
    let [raw, read] = ["raw", "read"].map(|name| fs::read_to_string(sandbox.path(name)).unwrap());
    let pairs: Vec<_> = raw.lines().zip(read.lines()).filter(|(raw, read)| raw != read).collect();
    assert!(pairs.len() > 5000);
    for (raw, expected) in pairs {
        let name = demangle(raw).expect(raw);
        // It also prints return types, and is known to mix up the template parameters of lambdas.
        let is_same = expected.replace(" >", ">").contains(&name.replace(" >", ">"));
        assert!(is_same || name.contains("{lambda"), "{raw}\n{name}\n{expected}");
    }
}
