//! Memory that the kernel, other processes and MPI read or write.
//!
//! `outside/cases.h` has the two kinds of case. One sends `NAME_sent` and never `NAME_wasted`, in
//! three rounds. The other receives `NAME_received`.

use std::collections::BTreeMap;

use rewake_formats::tables::{NumaRow, ObjectRow, RedundancyRow, Results, TrivialityRow};

use crate::support::*;

const BYTES: i64 = 8 << 10;
const MPI_BYTES: i64 = 32 << 10;
const FLAGS: &[&str] = &["-O2", "-g", "-pthread", "-fPIE", "-pie"];
const BOTH: &[&str] = &["--only", "dead_store,objects"];

/// The dead bytes of the buffers that have some.
fn dead_bytes(results: &Results) -> BTreeMap<String, i64> {
    let mut dead = BTreeMap::new();
    for row in rows::<RedundancyRow>(results).into_iter().filter(|row| row.kind == "dead_store") {
        let name = row.object.unwrap_or_default().trim_end_matches('_').to_owned();
        if name.ends_with("_sent") || name.ends_with("_wasted") {
            *dead.entry(name).or_default() += row.bytes;
        }
    }
    dead
}

/// What is dead if each case wastes two rounds, and nothing that it sends.
fn wasted(cases: &str, bytes: i64) -> BTreeMap<String, i64> {
    cases.split_whitespace().map(|case| (format!("{case}_wasted"), 2 * bytes)).collect()
}

/// Asserts the untouched and the always zero bytes of some cases' buffers.
#[track_caller]
fn assert_received(results: &Results, cases: &str, expected: (i64, i64)) {
    let objects = rows::<ObjectRow>(results);
    for case in cases.split_whitespace() {
        let row = objects.iter().find(|row| row.object == format!("{case}_received")).expect(case);
        assert_eq!((row.untouched_bytes, row.zero_bytes), expected, "{case}");
        assert!(expected != (0, 0) || row.dominant_value.is_none(), "{case}");
    }
}

fn analyzed(source: &str, arguments: &[&str], flags: &[&str]) -> (Sandbox, Results) {
    let sandbox = Sandbox::default();
    let program = sandbox.build(source, FLAGS);
    sandbox.record("t.rwk", &[&[&*program], arguments].concat()).success();
    let results = sandbox.analyze("t.rwk", "results", flags);
    (sandbox, results)
}

#[test]
fn what_the_kernel_reads_is_no_dead_store() {
    let (_sandbox, results) = analyzed("outside/sends.c", &[], &["--only", "dead_store"]);
    let mut dead = dead_bytes(&results);
    // The C library starts threads for it as it needs them, and `clone` reads everything.
    dead.remove("aio_write_wasted");
    let cases = "sendmsg sendmmsg vmsplice local remote io_submit io_submit_vector refused everyday \
        proc_mem";
    assert_eq!(dead, wasted(cases, BYTES));
}

#[test]
fn what_the_kernel_writes_is_touched_and_no_zero() {
    let (_sandbox, results) = analyzed("outside/receives.c", &[], &["--only", "objects"]);
    let cases = "recv truncating recvmsg recvmmsg vmsplice local remote io_submit io_submit_vector";
    assert_received(&results, cases, (0, 0));
    assert_received(&results, "aio_read interfaces proc_mem", (0, 0));
    assert_received(&results, "short", (BYTES / 2, BYTES / 4));
    assert_received(&results, "nothing", (BYTES / 2, BYTES / 2));
    let shared =
        rows::<ObjectRow>(&results).into_iter().find(|row| row.object.starts_with("mmap in main"));
    assert_eq!(shared.map(|row| (row.stores, row.zero_bytes)), Some((BYTES, 0)));
}

#[test]
fn an_unknown_call_may_write_any_object() {
    let (_sandbox, results) = analyzed("outside/receives.c", &["unknown"], &["--only", "objects"]);
    assert_received(&results, "short nothing", (0, 0));
}

#[test]
fn requests_in_an_io_uring_have_their_buffers() {
    let sandbox = Sandbox::default();
    if !builds_with(&["cc", "-luring"], "liburing.h") {
        return;
    }
    let program = sandbox.build("outside/rings.c", &[FLAGS, &["-luring"]].concat());
    if sandbox.native(&[&program, "polled"]).status == 77 {
        return skip("the kernel refuses io_uring");
    }
    for words in [&[&*program][..], &[&program, "polled"]] {
        let name = words.len().to_string();
        let trace = format!("{name}.rwk");
        sandbox.record(&trace, words).success();
        let results = sandbox.analyze(&trace, &name, BOTH);
        assert_eq!(dead_bytes(&results), wasted("write writev fixed sendmsg late", BYTES));
        assert_received(&results, "read readv provided buffer_ring", (0, 0));
        assert_received(&results, "nothing", (BYTES / 2, BYTES / 2));
        let mut dead = rows::<RedundancyRow>(&results).into_iter();
        assert!(!dead.any(|row| row.object.is_some_and(|name| name.starts_with("mmap"))));
    }
}

#[test]
fn another_process_of_the_trace_touches_only_what_it_names() {
    let (_sandbox, results) = analyzed("outside/processes.c", &["./processes", "named"], BOTH);
    assert_eq!(dead_bytes(&results), wasted("named", BYTES));
    // The parent has the variable too, and so has the child before its `exec`.
    assert_received(&results, "named_write", (2 * BYTES, 0));
}

#[test]
fn a_process_outside_may_read_a_block_whose_address_it_was_sent() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("outside/processes.c", FLAGS);
    sandbox
        .native(&[&program, REWAKE, "record", "-o", "t.rwk", "--", &program, "handed"])
        .success();
    let only = ["--only", "dead_store"];
    assert_eq!(dead_bytes(&sandbox.analyze("t.rwk", "whole", &only)), wasted("handed", BYTES));
    for shard in ["0/4", "1/4", "2/4", "3/4"] {
        let words = ["analyze", "t.rwk", "--shard", shard, "-o", "shards"];
        sandbox.rewake(&[&words[..], &only].concat()).success();
    }
    sandbox.rewake(&["merge", "shards", "-o", "merged"]).success();
    let merged = Results::open(&sandbox.path("merged")).unwrap();
    assert_eq!(dead_bytes(&merged), wasted("handed", BYTES));
}

/// Runs two ranks that talk through shared memory, and analyzes the first.
fn first_rank(family: &str, compiler: &str, source: &str) -> Option<(Sandbox, Results)> {
    let [compiler, launcher] = [compiler, "mpirun"].map(|tool| format!("{tool}.{family}"));
    let has_library = builds_with(&[&format!("mpicc.{family}")], "mpi.h");
    if !has_library || !installed(&compiler) || !installed(&launcher) {
        return None;
    }
    let sandbox = Sandbox::default();
    run(sandbox.command(&[&compiler, "-O2", "-g"]).arg(source_path(source))).success();
    let options = match family {
        "mpich" => "-launcher fork -hosts 127.0.0.1 -iface lo -genv UCX_TLS self,sm",
        _ => {
            "--oversubscribe --allow-run-as-root --mca btl self,vader --mca pml ob1 \
            --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1"
        }
    };
    let mut launch = sandbox.command(&[&launcher]);
    launch.args(options.split_whitespace());
    launch.args([
        "-n", "1", REWAKE, "record", "-o", "t.rwk", "--", "./a.out", ":", "-n", "1", "./a.out",
    ]);
    run(&mut launch).success();
    let results = sandbox.analyze("t.rwk", "results", BOTH);
    Some((sandbox, results))
}

fn check_ranks(family: &str) {
    let Some((_sandbox, results)) = first_rank(family, "mpicc", "outside/ranks.c") else { return };
    let cases = "send isend half sendrecv persistent bcast allreduce gather alltoall derived bottom \
        window put";
    let mut expected = wasted(cases, MPI_BYTES);
    expected.insert("half_sent".into(), MPI_BYTES);
    assert_eq!(dead_bytes(&results), expected);
    assert_received(&results, "recv target", (0, 0));
    assert_received(&results, "nothing", (MPI_BYTES / 2, MPI_BYTES / 2));
}

fn check_fortran_ranks(family: &str) {
    if let Some((_sandbox, results)) = first_rank(family, "mpif90", "outside/ranks.f90") {
        assert_eq!(dead_bytes(&results), wasted("fortran", MPI_BYTES));
    }
}

#[test]
fn peers_use_the_buffers_of_open_mpi() {
    check_ranks("openmpi");
}

#[test]
fn peers_use_the_buffers_of_mpich() {
    check_ranks("mpich");
}

#[test]
fn peers_use_the_buffers_of_fortran_in_open_mpi() {
    check_fortran_ranks("openmpi");
}

#[test]
fn peers_use_the_buffers_of_fortran_in_mpich() {
    check_fortran_ranks("mpich");
}

#[test]
fn a_value_written_over_its_equal_has_the_later_origin() {
    let source = "outside/zeros.c";
    for (call, kind, name) in [
        ("recvfrom", "input", Some("recvfrom")),
        ("recvmmsg", "input", Some("recvmmsg")),
        ("process_vm_readv", "input", Some("process_vm_readv")),
        ("unknown", "unknown", None),
        ("nothing", "constant", None),
    ] {
        let (_sandbox, results) = analyzed(source, &[call], &["--only", "triviality"]);
        let is_product = |row: &TrivialityRow| row.site.line == Some(line_of(source, "// product"));
        let mut products = rows::<TrivialityRow>(&results).into_iter().filter(is_product);
        let row = products.find(|row| row.origin_kind.is_some()).expect(call);
        assert_eq!((row.origin_kind.as_deref(), row.origin_name.as_deref()), (Some(kind), name));
    }
}

#[test]
fn the_kernel_touches_first_for_the_thread_that_receives() {
    let (_sandbox, results) = analyzed("outside/first_touch.c", &[], &["--only", "sharing"]);
    let numa = rows::<NumaRow>(&results);
    for (object, thread) in [
        ("by_recv", Some(0)),
        ("by_readv", Some(0)),
        ("by_recvmmsg", None),
        ("by_nothing", Some(1)),
    ] {
        let own = numa.iter().filter(|row| row.object.as_deref() == Some(object));
        assert_eq!(
            Vec::from_iter(own.map(|row| (row.thread, row.pages))),
            [(thread, 2)],
            "{object}"
        );
    }
}
