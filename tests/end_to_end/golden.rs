//! Every row of every table, against those that `datasets/golden` keeps for the same traces.

use std::{convert::Infallible, path::Path};

use rewake_formats::tables::{Results, Values};

use crate::support::*;

/// Each row of some columns, as text.
fn lines(results: &Results, table: &str, columns: &[&str]) -> Vec<String> {
    let mut lines = Vec::new();
    let add = |count: usize, values: Vec<Values>| {
        let mut rows = vec![String::new(); count];
        for (name, values) in columns.iter().zip(values) {
            let cells: Vec<_> = match values {
                Values::Integer(all) => all.iter().map(|cell| format!("{cell:?}")).collect(),
                Values::Real(all) => all.iter().map(|cell| format!("{cell:.9?}")).collect(),
                Values::Boolean(all) => all.iter().map(|cell| format!("{cell:?}")).collect(),
                Values::Text(all) => all.iter().map(|cell| format!("{cell:?}")).collect(),
            };
            rows.iter_mut().zip(cells).for_each(|(row, cell)| *row += &format!("{name}={cell} "));
        }
        lines.extend(rows);
        Ok::<_, Infallible>(())
    };
    results.raw(table).unwrap().visit(columns, None, add).unwrap();
    lines
}

/// New tables, columns and metrics may come on top.
#[track_caller]
fn check(trace: &str, tables: &str, flags: &[&str]) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("datasets/golden");
    let golden = Results::open(&directory.join(tables)).unwrap();
    let sandbox = Sandbox::default();
    let results = sandbox.analyze(directory.join(trace).to_str().unwrap(), "out", flags);
    assert!(golden.info().tables.len() > 10);
    for table in &golden.info().tables {
        let raw = golden.raw(table).unwrap();
        let columns: Vec<_> = raw.columns().iter().map(|column| column.0.as_str()).collect();
        let expected = lines(&golden, table, &columns);
        let mut found = lines(&results, table, &columns);
        found.retain(|line| table != "metrics" || expected.contains(line));
        for (row, (expected, found)) in expected.iter().zip(&found).enumerate() {
            assert_eq!(expected, found, "row {row} of {table}");
        }
        assert_eq!(expected.len(), found.len(), "the rows of {table}");
    }
}

#[test]
fn one_thread_gives_its_golden_tables() {
    check("single.rwk", "single", &["--only", "all"]);
}

#[test]
fn threads_give_their_golden_tables() {
    check("threads.rwk", "threads", &["--only", "all"]);
}

#[test]
fn threads_in_uniform_order_give_theirs() {
    check("threads.rwk", "uniform", &["--only", "reuse,cache,sharing", "--interleave", "uniform"]);
}

#[test]
fn processes_give_their_golden_tables() {
    check("processes.rwk", "processes", &["--only", "all"]);
}
