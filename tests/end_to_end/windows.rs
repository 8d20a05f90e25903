//! Recording part of a run: `--skip`, `--limit`, `--sample` and `--function`.

use std::collections::BTreeMap;

use rewake_formats::{
    tables::{Results, ReuseRow},
    trace::{Event, GapReason, Record, Segment, Trace},
};

use crate::support::*;

const COUNT_UP: u64 = 2 + 5 * 100_000 + 3;

/// Records with flags, checks the status, and gives the verified trace and the program's output.
#[track_caller]
fn record(sandbox: &Sandbox, flags: &[&str], program: &str) -> (Trace, String) {
    let words = [&["record", "--force", "-o", "t.rwk"], flags, &["--", program]].concat();
    let ran = sandbox.rewake(&words).success();
    sandbox.rewake(&["verify", "t.rwk"]).success();
    (Trace::open(&sandbox.path("t.rwk")).unwrap(), ran.text())
}

fn stretches(trace: &Trace) -> Vec<(u64, u64)> {
    trace.segments().map(|segment| (segment.start, segment.end)).collect()
}

fn events(trace: &Trace, segment: &Segment) -> Vec<Event> {
    let (mut reader, mut events) = (trace.read(segment).unwrap(), Vec::new());
    while let Some((_, record)) = reader.current() {
        if let Record::Event(event) = record {
            events.push(event.clone());
        }
        reader.advance().unwrap();
    }
    events
}

#[test]
fn skip_and_limit_are_exact() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/count_up.s", &[]);
    let mut random = fastrand::Rng::with_seed(3);
    let edges = [(0, 1), (1, 1), (47, 49), (65_279, 65_537), (COUNT_UP - 1, 1), (400_000, 1 << 40)];
    for (skip, limit) in
        edges.into_iter().chain((0..6).map(|_| (random.u64(..300_000), random.u64(1..200_000))))
    {
        let flags = ["--skip", &skip.to_string(), "--limit", &limit.to_string()];
        let (trace, _) = record(&sandbox, &flags, &program);
        assert_eq!(stretches(&trace), [(skip, COUNT_UP.min(skip + limit))], "{flags:?}");
        let skipped = trace.gaps().iter().find_map(|gap| gap.instructions);
        assert_eq!(skipped.unwrap_or(0), skip);
    }
}

#[test]
fn a_window_sees_what_was_stored_before_it() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/count_up.s", &[]);
    record(&sandbox, &["--skip", &(2 + 5 * 0x1234 + 1).to_string(), "--limit", "1"], &program);
    let line = sandbox.rewake(&["dump", "t.rwk"]).success().text();
    assert!(line.contains("incq") && line.contains("0x1235") && line.contains("0x1234"), "{line}");
}

#[test]
fn samples_are_exact_and_the_gaps_hold_the_rest() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/count_up.s", &[]);
    let (trace, _) = record(&sandbox, &["--skip", "7", "--sample", "1001:70K"], &program);
    let expected: Vec<_> =
        (7..COUNT_UP).step_by(70_000).map(|start| (start, start + 1001)).collect();
    assert_eq!(stretches(&trace), expected);
    assert!(trace.gaps().iter().all(|gap| gap.reason == GapReason::OutsideWindow));
    let skipped: u64 = trace.gaps().iter().filter_map(|gap| gap.instructions).sum();
    assert_eq!(skipped + trace.instructions(), COUNT_UP);
    assert_eq!(metric(&sandbox.analyze("t.rwk", "out", &[]), "instructions"), 8 * 1001);
    // Each window touches the counter's line and the stack's, and cannot know them to be new.
    let reuse = rows::<ReuseRow>(&Results::open(&sandbox.path("out")).unwrap());
    let firsts = reuse.iter().filter(|row| row.profile == "crd" && row.outcome != "reuse");
    assert!(firsts.clone().all(|row| row.outcome == "unknown"));
    assert_eq!(firsts.map(|row| row.count).sum::<i64>(), 8 * 2);
    assert!(!sandbox.rewake(&["report", "out"]).success().text().contains("footprint"));
}

#[test]
fn a_function_window_runs_from_its_entry_to_its_return() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/count_up.s", &[]);
    let (trace, _) = record(&sandbox, &["--function", "bump", "--limit", "200"], &program);
    let expected: Vec<_> = (0..100).map(|round| (3 + 5 * round, 5 + 5 * round)).collect();
    assert_eq!(stretches(&trace), expected);
}

#[test]
fn a_function_window_closes_however_the_function_is_left() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/leave_function.c", &["-O2"]);
    let (trace, output) = record(&sandbox, &["--function", "target"], &program);
    assert_eq!(output, sandbox.native(&[&program]).text());
    assert_eq!((trace.segments().count(), trace.process_count()), (5, 2));
    assert!(trace.instructions() < 20_000, "{:?}", stretches(&trace));
}

#[test]
fn a_window_opens_for_every_thread_of_the_process() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/parallel_function.c", &["-O1", "-fopenmp"]);
    let (trace, _) = record(&sandbox, &["--function", "target"], &program);
    // A round takes four instructions, and a running thread follows within 64K of them.
    for thread in trace.threads() {
        let recorded: u64 = thread.segments.iter().map(Segment::instructions).sum();
        assert!((7_900_000..20_000_000).contains(&recorded), "{recorded}");
    }
    assert_eq!(trace.thread_count(), 4);
}

#[test]
fn a_window_opens_with_the_calls_and_the_heap() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/calls_and_heap.c", &["-O0", "-pthread"]);
    let (trace, output) = record(&sandbox, &["--function", "target"], &program);
    let hex = |word: &str| u64::from_str_radix(&word[2..], 16).unwrap();
    let mut heap = BTreeMap::new();
    let expectations: Vec<_> = output.split_terminator("window\n").collect();
    assert_eq!((expectations.len(), trace.segments().count()), (2, 2));
    for (segment, expected) in trace.segments().zip(expectations) {
        let mut calls = Vec::new();
        for event in events(&trace, segment) {
            match event {
                Event::OpenCalls(open) => calls.extend(open.iter().map(|call| call.return_address)),
                Event::Heap(changes) => {
                    heap.retain(|address, _| !changes.freed.contains(address));
                    for block in changes.live {
                        heap.insert(
                            block.address,
                            (block.size, changes.origins[block.origin as usize].clone()),
                        );
                    }
                }
                _ => {}
            }
        }
        let mut expected_calls = Vec::new();
        for line in expected.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["call", address] => expected_calls.push(hex(address)),
                ["gone", address] => assert!(!heap.contains_key(&hex(address)), "{line}"),
                [_, address, size, origin] => {
                    let (found_size, found_calls) = &heap[&hex(address)];
                    assert_eq!(found_size.to_string(), size);
                    assert_eq!(found_calls[found_calls.len() - 2], hex(origin), "{line}");
                }
                _ => panic!("{line}"),
            }
        }
        // The C library's start-up makes up to three calls before `main`.
        assert!(calls.ends_with(&expected_calls) && calls.len() <= 5, "{calls:x?}");
        let space = trace.threads()[0].start.space;
        let mappings = trace.layout(space, segment.round).unwrap().unwrap().mappings;
        assert!(mappings.iter().any(|mapping| mapping.name == b"[heap]"));
    }
}

#[test]
fn an_unknown_function_gets_the_nearest_names() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/count_up.s", &[]);
    let ran = sandbox.rewake(&["record", "-o", "t.rwk", "--function", "bumb", "--", &program]);
    ran.refusal(125, &["bumb", "nearest names are bump"]);
    assert_eq!(sandbox.list("."), ["count_up"]);
}

#[test]
fn a_window_that_never_opens_is_reported() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("windows/count_up.s", &[]);
    let ran = sandbox.rewake(&["record", "-o", "t.rwk", "--skip", "1G", "--", &program]).success();
    assert!(
        ran.stderr.contains(&format!("no window opened in the {COUNT_UP} instr")),
        "{}",
        ran.stderr
    );
}

#[test]
fn after_the_limit_children_and_threads_run_on_untraced() {
    let sandbox = Sandbox::default();
    let script = "sleep 0.2 & for word in a b c; do echo $word | cat; done; wait; exit 7";
    let words = ["record", "-o", "t.rwk", "--limit", "600K", "--", "sh", "-c", script];
    let ran = sandbox.rewake(&words);
    assert_eq!((ran.status, ran.text().as_str()), (7, "a\nb\nc\n"), "{}", ran.stderr);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    sandbox.rewake(&["verify", "t.rwk"]).success();
    let recorded = sandbox.info("t.rwk")["instructions"].as_u64().unwrap();
    assert!((600_000..900_000).contains(&recorded), "{recorded}");
}
