//! The driver's promises: to analyses, and about the result directory.

use std::{fs, num::NonZeroUsize, path::Path};

use parking_lot::Mutex;
use rewake_formats::{
    tables::{MetricRow, Results, RunInfo, SiteRow},
    trace::AccessKind::*,
};
use tempfile::TempDir;

use super::{
    script::{Item, Registers, Script, only, stamp, touch},
    streams,
};
use crate::{
    Activity, AnalyzeError, Interleave, Options, Watchers, driver, engine::Timings, events::Program,
};

pub fn analyze(script: &Script, options: &Options, into: &Path) -> Result<RunInfo, AnalyzeError> {
    crate::analyze(&script.trace(), script, &script.sliced(options), into, Watchers::NONE)
}

pub fn files(directory: &Path) -> Vec<(String, Vec<u8>)> {
    let file = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    let mut files: Vec<_> = fs::read_dir(directory).unwrap().flatten().map(file).collect();
    files.sort();
    files
}

/// A random run whose threads are in separate address spaces, and run `add eax, ecx` on zeros.
fn busy(spaces: std::ops::Range<u32>) -> Script {
    let threads = spaces.map(|space| {
        let mut thread = streams::random(space.into(), 1, 500, 2).threads.remove(0);
        thread.space = space;
        thread.segments[0].items.insert(0, Item::Retire(space, Box::<Registers>::default()));
        thread
    });
    Script { code: vec![vec![0x01, 0xc8]; 8], threads: threads.collect(), ..Script::default() }
}

#[test]
fn files_do_not_depend_on_the_number_of_jobs() {
    let [one, two, many] = [1, 2, 9].map(|jobs| {
        let directory = TempDir::new().unwrap();
        let options = Options { jobs: NonZeroUsize::new(jobs).unwrap(), ..Options::default() };
        analyze(&busy(0..5), &options, directory.path()).unwrap();
        files(directory.path())
    });
    assert!(one.len() >= 13);
    assert!(one == two && one == many);
}

#[test]
fn progress_covers_both_orders_and_then_the_tables() {
    let script = busy(0..5);
    let trace = script.trace();
    let options =
        Options { jobs: NonZeroUsize::MIN, interleave: Interleave::Uniform, ..Options::default() };
    let reports = Mutex::new(Vec::new());
    let progress = &|activity, done, total| reports.lock().push((activity, done, total));
    let directory = TempDir::new().unwrap();
    let watchers = Watchers { progress, ..Watchers::NONE };
    crate::analyze(&trace, &script, &script.sliced(&options), directory.path(), watchers).unwrap();

    let reports = reports.into_inner();
    assert!(reports.is_sorted());
    let [passes, tables] = Vec::from_iter(reports.chunk_by(|a, b| a.0 == b.0))[..] else {
        panic!("{reports:?}")
    };
    let twice = 2 * trace.instructions();
    assert_eq!(passes.first(), Some(&(Activity::Analyzing, 0, twice)));
    assert_eq!(passes.last(), Some(&(Activity::Analyzing, twice, twice)));
    let (&(activity, done, total), earlier) = tables.split_last().unwrap();
    assert_eq!((activity, done), (Activity::Writing, total));
    assert!(earlier.iter().all(|(_, done, total)| done < total));
}

#[test]
fn totals_count_a_modification_as_a_load_and_a_store() {
    let retire = |site| Item::Retire(site, Box::default());
    let accesses =
        [(Load, 8), (Store, 32), (Modify, 4)].map(|(k, size)| touch(0, k, 0, size, 0, 0));
    let items = accesses.into_iter().chain([0, 1, 2, 0, 1, 1].map(retire)).collect();
    let tables = Script::of([items]).analyze(1, &only(&["dead_store"]));
    let metrics: Vec<_> = tables.rows::<MetricRow>().iter().map(|row| row.value).collect();
    assert_eq!(metrics, [6, 2, 2, 12, 36, 1, 1, 6 * (1 + 4), 0, 0]);
    let executions: Vec<_> = tables.rows::<SiteRow>().iter().map(|row| row.executions).collect();
    assert_eq!(executions, [2, 3, 1]);
}

#[test]
fn analyses_that_need_values_are_skipped_with_the_reason() {
    let tables = Script { lacks_values: true, ..busy(0..1) }.analyze(2, &Options::default());
    let info = tables.0.info();
    assert_eq!(info.analyses, ["dead_store", "reuse"]);
    assert!(info.skipped.keys().eq([
        "redundant_load",
        "redundant_zero",
        "repeated_call",
        "silent_store",
        "triviality"
    ]));
    assert!(info.skipped.values().all(|reason| reason.contains("no values")));
}

#[test]
fn thousands_of_short_threads_are_merged() {
    let thread = |id: u64| vec![stamp(id), touch(0, Store, 64, 8, 1, 1), stamp(id + 1)];
    let mut script = Script::of((0..3000).map(thread));
    (0..).zip(&mut script.threads).for_each(|(id, thread)| thread.segments[0].time = id);
    let rows = script.analyze(4, &Options::default()).rows::<rewake_formats::tables::ReuseRow>();
    let count = |profile: &str, outcome: &str| -> i64 {
        let chosen = rows.iter().filter(|row| row.profile == profile && row.outcome == outcome);
        chosen.map(|row| row.count).sum()
    };
    assert_eq!(
        [count("crd", "reuse"), count("crd", "cold"), count("prd", "cold")],
        [2999, 1, 3000]
    );
}

#[test]
fn earlier_results_survive_a_refusal_and_a_failed_replay() {
    let directory = TempDir::new().unwrap();
    let mut script = busy(0..3);
    analyze(&script, &Options::default(), directory.path()).unwrap();
    let before = files(directory.path());
    let refusal = analyze(&script, &only(&["reuse"]), directory.path()).unwrap_err();
    assert!(refusal.to_string().contains("--force"), "{refusal}");
    script.threads[1].segments[2].items.push(Item::Mismatch);
    for jobs in [1, 4].map(|jobs| NonZeroUsize::new(jobs).unwrap()) {
        let options = Options { force: true, jobs, ..Options::default() };
        let failure = analyze(&script, &options, directory.path()).unwrap_err();
        assert_eq!(failure.to_string(), "replay differs");
    }
    assert!(files(directory.path()) == before);
}

#[test]
fn force_removes_stale_tables_and_nothing_else() {
    let directory = TempDir::new().unwrap();
    let path = |name| directory.path().join(name);
    analyze(&busy(0..1), &Options::default(), directory.path()).unwrap();
    fs::write(path("trace.rwk"), "kept").unwrap();
    fs::copy(path("reuse.parquet"), path("saved.parquet")).unwrap();
    let options = Options { force: true, ..only(&["triviality"]) };
    let info = analyze(&busy(0..2), &options, directory.path()).unwrap();
    let names: Vec<_> = files(directory.path()).into_iter().map(|(name, _)| name).collect();
    let expected = "contexts.parquet metrics.parquet saved.parquet sites.parquet sources.parquet \
                    trace.rwk triviality.parquet triviality_graphs.parquet \
                    triviality_threads.parquet";
    assert_eq!(names.join(" "), expected);
    assert_eq!(Results::open(directory.path()).unwrap().info(), &info);
}

#[test]
fn bad_options_are_refused_before_anything_is_written() {
    let directory = TempDir::new().unwrap();
    let bad = [
        only(&["reuse", "dead"]),
        Options { line_size: 48, ..Options::default() },
        Options { abs_tolerance: f64::NAN, ..Options::default() },
        Options { rel_tolerance: -0.1, ..Options::default() },
    ];
    for options in bad {
        let outcome = analyze(&busy(0..1), &options, &directory.path().join("out"));
        assert!(matches!(outcome, Err(AnalyzeError::Options(_))), "{options:?}");
    }
    assert_eq!(files(directory.path()), []);
}

const IO_URING_SETUP: u64 = 425;
const SYSCALL: &[u8] = &[0x0f, 0x05];
const MOV_EAX_425: &[u8] = &[0xb8, 0xa9, 0x01, 0, 0];

/// Of a program that starts with some code, and makes one system call.
fn has_rings(code: &[&[u8]], number: u64, result: u64) -> bool {
    let call = Item::Event(streams::syscall(number, 0x1000, 8, result));
    let mut script = Script::of([vec![], vec![Item::Cut, call]]);
    script.code.splice(..code.len(), code.iter().map(|bytes| bytes.to_vec()));
    let trace = script.trace();
    let program = Program::new(trace.code().sites());
    driver::subject(&trace, &program, &Options::default(), &script, Timings::NONE).has_rings
}

#[test]
fn only_a_call_that_sets_up_a_ring_makes_the_scout_follow_stores() {
    const NO_SUCH_CALL: u64 = -38_i64 as u64;
    assert!(has_rings(&[MOV_EAX_425, SYSCALL], IO_URING_SETUP, 3));
    assert!(!has_rings(&[MOV_EAX_425, SYSCALL], IO_URING_SETUP, NO_SUCH_CALL));
    assert!(!has_rings(&[MOV_EAX_425, SYSCALL], 0, 3));
}

#[test]
fn a_number_that_is_passed_on_matters_only_if_some_system_call_takes_any() {
    const MOV_EDI_425: &[u8] = &[0xbf, 0xa9, 0x01, 0, 0];
    const MOV_ESI_60: &[u8] = &[0xbe, 60, 0, 0, 0];
    const MOV_EAX_ESI: &[u8] = &[0x89, 0xf0];
    const MOV_RAX_RDI: &[u8] = &[0x48, 0x89, 0xf8];
    const LOAD_EAX: &[u8] = &[0x8b, 0x03];
    const XOR_EAX: &[u8] = &[0x31, 0xc0];
    const RET: &[u8] = &[0xc3];
    let is_looked_for = |code: &[&[u8]]| has_rings(code, IO_URING_SETUP, 3);
    assert!(is_looked_for(&[MOV_EAX_425, XOR_EAX, SYSCALL]));
    assert!(is_looked_for(&[MOV_EDI_425, MOV_RAX_RDI, SYSCALL]));
    assert!(is_looked_for(&[MOV_EDI_425, MOV_ESI_60, RET, MOV_EAX_ESI, SYSCALL]));
    assert!(is_looked_for(&[MOV_EDI_425, XOR_EAX, SYSCALL, LOAD_EAX, SYSCALL]));
    assert!(!is_looked_for(&[MOV_EDI_425, XOR_EAX, SYSCALL]));
    assert!(!is_looked_for(&[MOV_EDI_425, MOV_ESI_60, XOR_EAX, SYSCALL, MOV_EAX_ESI, SYSCALL]));
}
