use std::{fs, path::Path};

use tempfile::TempDir;

use super::*;

fn write(directory: &Path, trace: &str, rows: &[RedundancyRow]) {
    let mut writer = ResultWriter::create(directory, trace, false).unwrap();
    writer.write(rows.iter().cloned()).unwrap();
    writer.finish(RunInfo { trace: trace.into(), ..RunInfo::default() }).unwrap();
}

#[test]
fn rows_come_back_as_written() {
    let row = |number: i64| RedundancyRow {
        exact: number % 2 == 0,
        site: SiteColumns {
            function: Some(format!("é<{number}>").into()),
            ..SiteColumns::default()
        },
        other_line: (number % 3 == 0).then_some(number),
        bytes: number << 40,
        ..RedundancyRow::default()
    };
    for count in [0, 1, 40_000] {
        let directory = TempDir::new().unwrap();
        let rows = (0..count).map(row).collect::<Vec<_>>();
        write(directory.path(), "a", &rows);
        let results = Results::open(directory.path()).unwrap();
        assert!(results.read().unwrap() == Some(rows));
        assert_eq!(results.read::<ReuseRow>().unwrap(), None);
    }
}

#[test]
fn only_the_groups_that_may_have_a_text_are_read() {
    let directory = TempDir::new().unwrap();
    let mut writer = ResultWriter::create(directory.path(), "a", false).unwrap();
    let encode = writer.encoder();
    for kinds in [["a", "b"], ["c", "e"], ["e", "e"], ["f", "g"]] {
        let row = |kind: &str| RedundancyRow { kind: kind.into(), ..RedundancyRow::default() };
        writer.write_encoded(encode(&mut kinds.into_iter().map(row)).unwrap()).unwrap();
    }
    writer.finish(RunInfo { trace: "a".into(), ..RunInfo::default() }).unwrap();
    let results = Results::open(directory.path()).unwrap();
    let read = |column, texts: &[&str]| {
        let mut kinds = String::new();
        results.visit_with(column, texts, |row: RedundancyRow| kinds += &row.kind).unwrap();
        kinds
    };
    assert_eq!(read("kind", &["e"]), "ceee");
    assert_eq!(read("kind", &["a", "g"]), "abfg");
    assert_eq!(read("kind", &["h"]), "");
    assert_eq!(read("no such column", &["h"]), "abceeefg");
}

#[test]
fn branches_add_their_rows_in_the_order_in_which_they_are_absorbed() {
    let rows = |values: std::ops::Range<i64>| {
        values.map(|value| MetricRow { value, ..MetricRow::default() })
    };
    let directory = TempDir::new().unwrap();
    let mut writer = ResultWriter::create(directory.path(), "a", false).unwrap();
    let mut first = writer.branch();
    let mut second = writer.branch();
    second.write(rows(2000..2001)).unwrap();
    second.write([RedundancyRow::default()]).unwrap();
    first.write(rows(3..2000)).unwrap();
    writer.write(rows(0..3)).unwrap();
    [first, second].into_iter().for_each(|branch| writer.absorb(branch).unwrap());
    writer.finish(RunInfo { trace: "a".into(), ..RunInfo::default() }).unwrap();

    let results = Results::open(directory.path()).unwrap();
    assert!(results.read().unwrap() == Some(Vec::from_iter(rows(0..2001))));
    assert_eq!(results.read().unwrap(), Some(vec![RedundancyRow::default()]));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
fn an_unfinished_run_leaves_nothing() {
    let directory = TempDir::new().unwrap();
    let mut writer = ResultWriter::create(directory.path(), "a", false).unwrap();
    writer.write([MetricRow::default()]).unwrap();
    assert!(matches!(Results::open(directory.path()), Err(TableError::NoResults(_))));
    drop(writer);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn a_cut_table_or_one_of_another_run_is_refused() {
    let [ours, other] = ["a", "b"].map(|trace| {
        let directory = TempDir::new().unwrap();
        write(directory.path(), trace, &[RedundancyRow::default()]);
        directory
    });
    let path = |directory: &TempDir| table_path(directory.path(), RedundancyRow::NAME);
    let [whole, foreign] = [&ours, &other].map(|directory| fs::read(path(directory)).unwrap());
    for bytes in [&whole[..whole.len() / 2], &foreign] {
        fs::write(path(&ours), bytes).unwrap();
        let read = Results::open(ours.path()).unwrap().read::<RedundancyRow>();
        assert!(matches!(read, Err(TableError::Damaged(..))), "{read:?}");
    }
}
