//! What survives the import and export of other tools' traces.

use std::{collections::BTreeMap, fs};

use rewake_formats::{
    tables::ReuseRow,
    trace::{GapReason, Trace},
};

use crate::{exchange::references, support::*};

/// A drmemtrace entry: type, size and value.
type Entry = (u16, u16, u64);

const X86_64: u64 = 0x40;
const CORE_SHARDED: u64 = 0x10000;
const FOOTER: Entry = (26, 0, 0);
const IDLE: Entry = (28, 33, 0);

fn header(file_type: u64) -> Vec<Entry> {
    vec![(25, 0, 7), (28, 12, 7), (28, 9, X86_64 | file_type)]
}

fn thread(tid: u64) -> Vec<Entry> {
    vec![(22, 4, tid), (24, 4, 1)]
}

fn stamp(time: u64) -> Vec<Entry> {
    vec![(28, 2, time), (28, 3, 0)]
}

fn window(time: u64, number: u64) -> Vec<Entry> {
    vec![(28, 2, time), (28, 14, number), (28, 3, 0)]
}

/// An instruction and a load for each of ten lines.
fn sweep(start: u64) -> Vec<Entry> {
    (0..10).flat_map(|line| [(10, 4, 0x1000 + 4 * line), (0, 8, start + 64 * line)]).collect()
}

fn exit(tid: u64) -> Vec<Entry> {
    vec![(23, 4, tid), FOOTER]
}

fn write(sandbox: &Sandbox, name: &str, parts: &[Vec<Entry>]) {
    let bytes = |&(kind, size, value): &Entry| {
        [&kind.to_le_bytes()[..], &size.to_le_bytes(), &value.to_le_bytes()].concat()
    };
    let path = sandbox.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, Vec::from_iter(parts.iter().flatten().flat_map(bytes))).unwrap();
}

fn import(sandbox: &Sandbox, input: &str, trace: &str) -> Trace {
    sandbox.rewake(&["import", input, "-o", trace, "--force"]).success();
    sandbox.rewake(&["verify", trace]).success();
    Trace::open(&sandbox.path(trace)).unwrap()
}

fn export(sandbox: &Sandbox, trace: &str, format: &str) -> Vec<u8> {
    sandbox.rewake(&["export", trace, "--format", format, "-o", "out", "--force"]).success();
    fs::read(sandbox.path("out")).unwrap()
}

/// How many references of each kind a trace has, and at what distance.
fn reuse(sandbox: &Sandbox, trace: &str) -> String {
    let results = sandbox.analyze(trace, "results", &["--force", "--only", "reuse"]);
    let mut counts = BTreeMap::new();
    for row in rows::<ReuseRow>(&results).into_iter().filter(|row| row.profile == "crd") {
        *counts.entry((row.outcome, row.distance_min)).or_insert(0) += row.count;
    }
    let count = |((kind, distance), count): ((String, Option<i64>), i64)| match distance {
        Some(distance) => format!("{count} {kind} at {distance}"),
        None => format!("{count} {kind}"),
    };
    Vec::from_iter(counts.into_iter().map(count)).join(", ")
}

const A: u64 = 0x10000;
const B: u64 = 0x90000;

#[test]
fn a_thread_is_followed_from_core_to_core() {
    let sandbox = Sandbox::default();
    let core = || header(CORE_SHARDED);
    // The second turn has no time stamp: only the idle markers before it tell its time.
    let idle = [thread(u64::MAX), vec![IDLE; 50_000]].concat();
    let first = [core(), thread(8), stamp(100), exit(8), idle, thread(7), sweep(B), vec![FOOTER]];
    let second =
        [core(), thread(7), stamp(120), sweep(A), thread(7), stamp(300), sweep(A), exit(7)];
    write(&sandbox, "cores/core.0.trace", &first);
    write(&sandbox, "cores/core.1.trace", &second);
    write(
        &sandbox,
        "cores/core.2.trace",
        &[core(), thread(u64::MAX), stamp(1), vec![IDLE, FOOTER]],
    );
    let trace = import(&sandbox, "cores", "t.rwk");
    assert_eq!((trace.thread_count(), trace.filtered()), (2, None));
    assert_eq!(reuse(&sandbox, "t.rwk"), "20 cold, 10 reuse at 19");

    let alone = import(&sandbox, "cores/core.1.trace", "one.rwk");
    assert_eq!(alone.filtered(), Some("only what ran on one core"));
    write(&sandbox, "joined", &[&second[..], &second].concat());
    sandbox.rewake(&["import", "joined", "-o", "j.rwk"]).refusal(1, &["several cores"]);
}

#[test]
fn nothing_is_known_across_the_gap_between_windows() {
    let sandbox = Sandbox::default();
    let start = |tid| [header(0), thread(tid)].concat();
    let part = |time, number| [window(time, number), sweep(A)].concat();
    write(&sandbox, "one/7", &[start(7), part(100, 0), part(900, 1), sweep(A), exit(7)]);
    write(&sandbox, "split/trace/window.0000/7", &[start(7), part(100, 0), exit(7)]);
    write(&sandbox, "split/trace/window.0001/7", &[start(7), part(900, 1), sweep(A), exit(7)]);
    // One thread ends in the first window, and another starts in a later one.
    write(&sandbox, "two/7", &[start(7), part(100, 0), exit(7)]);
    write(&sandbox, "two/8", &[start(8), part(900, 3), sweep(A), exit(8)]);
    for input in ["one", "split", "split/trace", "two"] {
        let trace = import(&sandbox, input, "t.rwk");
        let gaps = trace.gaps().iter().map(|gap| (&gap.reason, gap.start_time, gap.end_time));
        assert_eq!(Vec::from_iter(gaps), [(&GapReason::OutsideWindow, 100, Some(900))]);
        let expected = "10 cold, 10 reuse at 9, 10 unknown";
        assert_eq!(reuse(&sandbox, "t.rwk"), expected, "{input}");
        export(&sandbox, "t.rwk", "drmemtrace");
        import(&sandbox, "out", "back.rwk");
        assert_eq!(reuse(&sandbox, "back.rwk"), expected, "{input}, exported");
    }
    import(&sandbox, "split/trace/window.0001", "late.rwk");
    assert_eq!(reuse(&sandbox, "late.rwk"), "10 reuse at 9, 10 unknown");
}

#[test]
fn a_filtered_trace_says_what_it_holds_and_how_much_ran() {
    let sandbox = Sandbox::default();
    let count = vec![(28, 11, 1000)];
    for (bits, kept) in [
        (0x180, "only the references that missed the first-level cache"),
        (0x1, "only the references that missed the first-level cache"),
        (0x80, "only the instructions that missed the first-level cache"),
        (0x100, "only the accesses that missed the first-level cache"),
        (0x4, "only instructions, without their accesses"),
    ] {
        write(
            &sandbox,
            "in",
            &[header(bits), thread(7), stamp(5), sweep(A), count.clone(), exit(7)],
        );
        let trace = import(&sandbox, "in", "t.rwk");
        assert_eq!(trace.filtered(), Some(kept));
        assert_eq!(Vec::from_iter(trace.gaps().iter().map(|gap| gap.instructions)), [Some(990)]);
        sandbox.rewake(&["slice", "t.rwk", "--limit", "5", "-o", "s.rwk", "--force"]).success();
        assert_eq!(Trace::open(&sandbox.path("s.rwk")).unwrap().filtered(), Some(kept));
        export(&sandbox, "t.rwk", "drmemtrace");
        assert_eq!(import(&sandbox, "out", "back.rwk").filtered(), Some(kept));
    }
    assert_eq!(reuse(&sandbox, "t.rwk"), "10 cold");

    // The count stands still after the warm-up.
    let warm_up = [stamp(5), sweep(A), vec![(28, 23, 0)]].concat();
    write(&sandbox, "in", &[header(0x2180), thread(7), warm_up, sweep(B), count, exit(7)]);
    let trace = import(&sandbox, "in", "t.rwk");
    assert!(trace.filtered().unwrap().ends_with("during its warm-up"));
    assert_eq!((trace.instructions(), trace.gaps()[0].instructions), (20, Some(990)));
}

/// A ChampSim record with `N` places for what it writes: 2, or 4 for CloudSuite.
fn record<const N: usize>(
    (ip, is_branch, taken): (u64, u8, u8),
    (destinations, sources): ([u8; N], [u8; 4]),
    (stores, loads): ([u64; N], [u64; 4]),
) -> Vec<u8> {
    let mut bytes = [&ip.to_le_bytes()[..], &[is_branch, taken], &destinations, &sources].concat();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes.extend(stores.iter().chain(&loads).flat_map(|address| address.to_le_bytes()));
    bytes.extend(if N == 4 { &[3, 5, 0, 0, 0, 0, 0, 0][..] } else { &[] });
    bytes
}

/// The types of the instructions in a drmemtrace file.
fn instruction_types(file: &[u8]) -> Vec<u8> {
    let types = file.chunks(12).map(|entry| entry[0]);
    types.filter(|kind| matches!(kind, 10..=16 | 48 | 49)).collect()
}

#[test]
fn champsim_records_come_back_as_they_were() {
    let sandbox = Sandbox::default();
    let none = ([0; 2], [0; 4]);
    let records = [
        record((0x100, 0, 0), ([9, 25], [9, 40, 0, 0]), ([0x7000, 0], [0x7000, 0x7100, 0, 0])),
        // It skips two bytes or none, which addresses without lengths cannot tell apart.
        record((0x104, 1, 1), ([26, 0], [26, 25, 0, 0]), none),
        record((0x108, 1, 1), ([26, 0], [0; 4]), none),
        record((0x104, 1, 0), ([26, 0], [26, 25, 0, 0]), none),
        record((0x106, 0, 0), ([6, 26], [26, 6, 0, 0]), ([0x8000, 0], [0; 4])),
        record((0x200, 1, 1), ([26, 6], [6, 26, 11, 0]), ([0x7ff8, 0], [0; 4])),
        record((0x300, 1, 1), ([26, 0], [12, 0, 0, 0]), none),
        record((0x400, 1, 1), ([6, 26], [6, 0, 0, 0]), ([0; 2], [0x7ff8, 0, 0, 0])),
        // Other code at a known address, and then a step aside that is no branch.
        record((0x100, 0, 0), ([3, 0], [4, 0, 0, 0]), none),
        record((0x900, 1, 0), ([26, 0], [25, 0, 0, 0]), none),
    ];
    let input = records.concat().repeat(3);
    fs::write(sandbox.path("in"), &input).unwrap();
    import(&sandbox, "in", "t.rwk");
    assert!(export(&sandbox, "t.rwk", "champsim") == input);
    let types = [10, 48, 11, 49, 14, 15, 12, 16, 10, 10].repeat(3);
    assert_eq!(instruction_types(&export(&sandbox, "t.rwk", "drmemtrace")), types);

    // drmemtrace has the kinds of branches, and no registers.
    import(&sandbox, "out", "kinds.rwk");
    fs::write(sandbox.path("kinds"), export(&sandbox, "kinds.rwk", "champsim")).unwrap();
    import(&sandbox, "kinds", "kinds.rwk");
    assert_eq!(instruction_types(&export(&sandbox, "kinds.rwk", "drmemtrace")), types);

    sandbox.rewake(&["slice", "t.rwk", "--skip", "13", "--limit", "9", "-o", "s.rwk"]).success();
    assert!(export(&sandbox, "s.rwk", "champsim") == input[13 * 64..22 * 64]);
}

#[test]
fn a_branch_keeps_its_direction_where_a_signal_follows() {
    let sandbox = Sandbox::default();
    // `jne +2`, and a `nop` in the handler. Each encoding comes once.
    let first =
        vec![(47, 2, 0x0275), (49, 2, 0x100), (28, 0, 0x102), (47, 1, 0x90), (10, 1, 0x500)];
    let later = vec![(48, 2, 0x100), (28, 0, 0x104), (10, 1, 0x500), (49, 2, 0x100)];
    write(&sandbox, "in", &[header(0x200), thread(7), stamp(5), first, later, exit(7)]);
    let trace = import(&sandbox, "in", "t.rwk");
    assert!(trace.code().sites().iter().all(|site| !site.bytes().is_empty()));
    assert_eq!(instruction_types(&export(&sandbox, "t.rwk", "drmemtrace")), [49, 10, 48, 10, 49]);
    let taken =
        Vec::from_iter(export(&sandbox, "t.rwk", "champsim").chunks(64).map(|record| record[9]));
    assert_eq!(taken, [0, 0, 1, 0, 0]);
}

#[test]
fn cloudsuite_records_are_told_from_standard_ones() {
    let sandbox = Sandbox::default();
    let turn = [
        record((0x100, 0, 0), ([1, 0, 0, 0], [2, 0, 0, 0]), ([0; 4], [0x7000, 0, 0, 0])),
        record((0x104, 1, 1), ([1, 2, 26, 6], [6, 26, 0, 0]), ([0; 4], [0; 4])),
        record((0x200, 0, 0), ([0; 4], [0; 4]), ([0x10, 0x20, 0x30, 0x40], [0; 4])),
    ];
    // Two turns are also a whole number of standard records.
    let input = turn.concat().repeat(2);
    fs::write(sandbox.path("in"), &input).unwrap();
    sandbox.rewake(&["import", "in", "--format", "champsim", "-o", "named.rwk"]).success();
    import(&sandbox, "in", "t.rwk");
    let expected = ["i 100", "r 7000", "i 104", "i 200", "w 10", "w 20", "w 30", "w 40"].repeat(2);
    for trace in ["named.rwk", "t.rwk"] {
        assert_eq!(references(&sandbox, trace, &[], false), expected);
    }
    assert!(export(&sandbox, "t.rwk", "cloudsuite") == input);
    export(&sandbox, "t.rwk", "champsim");
    import(&sandbox, "out", "back.rwk");
    assert_eq!(references(&sandbox, "back.rwk", &[], false), expected);
    assert_eq!(
        instruction_types(&export(&sandbox, "back.rwk", "drmemtrace")),
        [10, 14, 10].repeat(2)
    );
}

#[test]
fn no_branch_is_made_up_for_a_trace_that_names_none() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("log"), "I 1000,2\nI 5000,2\nI 1000,2\n").unwrap();
    import(&sandbox, "log", "t.rwk");
    let plain = |ip| record((ip, 0, 0), ([0; 2], [0; 4]), ([0; 2], [0; 4]));
    assert!(export(&sandbox, "t.rwk", "champsim") == [0x1000, 0x5000, 0x1000].map(plain).concat());
    assert_eq!(instruction_types(&export(&sandbox, "t.rwk", "drmemtrace")), [10; 3]);
    let ran = sandbox.rewake(&["export", "t.rwk", "--format", "champsim", "-o", "again"]).success();
    assert!(ran.stderr.contains("3 instructions are written as no branches"), "{}", ran.stderr);
}

#[test]
fn a_compression_that_the_tool_cannot_read_is_refused() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("log"), "I 1000,2\n L 7000,8\n").unwrap();
    import(&sandbox, "log", "t.rwk");
    for (format, tool, usable) in [
        ("champsim", "ChampSim", &["gz", "xz", "bz2"][..]),
        ("drmemtrace", "DynamoRIO", &["gz", "lz4", "sz"]),
        ("bbv", "SimPoint", &["gz"]),
        ("parquet", "Parquet", &[]),
    ] {
        for ending in ["gz", "xz", "bz2", "zst", "lz4", "sz", "lzma"] {
            let name = format!("{format}.{ending}");
            let ran = sandbox.rewake(&["export", "t.rwk", "--format", format, "-o", &name]);
            assert_eq!(sandbox.path(&name).exists(), usable.contains(&ending), "{name}");
            if !usable.contains(&ending) {
                ran.refusal(1, &[tool, &format!("leave .{ending} out")]);
            }
        }
    }
}

#[test]
fn parquet_names_the_types_that_pandas_does_not_round() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("log"), "I 1000,2\n L 7000,8\n").unwrap();
    import(&sandbox, "log", "t.rwk");
    let file = export(&sandbox, "t.rwk", "parquet");
    // The metadata is plain text in the file's footer.
    let start = file.windows(6).position(|name| name == b"pandas").unwrap();
    let start = start + file[start..].iter().position(|&byte| byte == b'{').unwrap();
    let mut values = serde_json::Deserializer::from_slice(&file[start..]).into_iter();
    let table: serde_json::Value = values.next().unwrap().unwrap();
    let columns = table["columns"].as_array().unwrap().iter();
    let types =
        columns.map(|column| ["name", "numpy_type"].map(|key| column[key].as_str().unwrap()));
    assert_eq!(Vec::from_iter(types), [["size", "Int64"], ["value", "UInt64"]]);
}
