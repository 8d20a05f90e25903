//! What a command leaves behind, and says, when it is stopped.

use std::{
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use rewake_formats::tables::Results;

use crate::support::*;

/// A program whose trace is quick to make, and takes far longer to analyze than a test waits.
fn build_long(sandbox: &Sandbox) -> String {
    sandbox.build("coverage/long_run.c", &["-O2"])
}

fn unfinished(directory: &Path) -> usize {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let count =
        |entry: fs::DirEntry| match entry.file_name().to_string_lossy().starts_with(".unfinished-")
        {
            true => 1,
            false => unfinished(&entry.path()),
        };
    entries.map(count).sum()
}

fn start(sandbox: &Sandbox, words: &[&str]) -> Child {
    let messages = File::create(sandbox.path("messages")).unwrap();
    // The tests may themselves run in the background, with SIGINT ignored.
    let mut command = sandbox.command(&["env", "--default-signal"]);
    command.args(words).stdout(Stdio::null()).stderr(messages).spawn().unwrap()
}

fn wait_until(child: &mut Child, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(child.try_wait().unwrap().is_none() && started.elapsed() < TIME_OUT);
        thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until the command handles SIGTERM itself.
fn wait_for_handler(child: &mut Child) {
    let path = format!("/proc/{}/status", child.id());
    wait_until(child, || {
        let status = fs::read_to_string(&path).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() & 1 << (libc::SIGTERM - 1) != 0
    });
}

fn send(sandbox: &Sandbox, child: &Child, signal: i32) {
    sandbox.native(&["sh", "-c", &format!("kill -{signal} {}", child.id())]).success();
}

fn messages(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("messages")).unwrap()
}

#[test]
fn a_signal_leaves_no_unfinished_file() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&build_long(&sandbox)]).success();
    for (signal, name, command) in [
        (libc::SIGINT, "SIGINT", "export t.rwk --format dinero -o out.gz"),
        (libc::SIGTERM, "SIGTERM", "slice t.rwk --addresses-only -o out.rwk"),
        (libc::SIGHUP, "SIGHUP", "analyze t.rwk --shard 0/1 -o shards"),
        (libc::SIGUSR1, "SIGUSR1", "export t.rwk --format drmemtrace -o threads/"),
    ] {
        let mut child =
            start(&sandbox, &Vec::from_iter([REWAKE].into_iter().chain(command.split(' '))));
        wait_until(&mut child, || unfinished(&sandbox.path("")) > 0);
        send(&sandbox, &child, signal);
        assert_eq!(child.wait().unwrap().signal(), Some(signal), "{command}");
        assert_eq!(messages(&sandbox), format!("rewake: stopped by {name}\n"));
        assert_eq!(unfinished(&sandbox.path("")), 0, "{command}");
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&build_long(&sandbox)]).success();
    let mut child = start(&sandbox, &["nohup", REWAKE, "analyze", "t.rwk", "-o", "out"]);
    wait_for_handler(&mut child);
    send(&sandbox, &child, libc::SIGHUP);
    send(&sandbox, &child, libc::SIGTERM);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn a_limit_on_file_size_is_named_and_leaves_nothing() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &["true"]).success();
    sandbox.analyze("t.rwk", "results", &["--only", "dead_store"]);
    for command in [
        "analyze t.rwk --only dead_store -o out",
        "analyze t.rwk --only dead_store --shard 0/1 -o out",
        "merge results -o out",
        "report results --html page.html",
        "export t.rwk --format dinero -o t.din",
        "slice t.rwk --skip 1 -o slice.rwk",
        "dump t.rwk > dump.txt",
    ] {
        let script = format!("ulimit -f 8; exec \"$0\" {command}");
        sandbox.native(&["sh", "-c", &script, REWAKE]).refusal(1, &["ulimit -f"]);
        assert_eq!(unfinished(&sandbox.path("")), 0, "{command}");
    }
    assert_eq!(sandbox.list("."), ["dump.txt", "out", "results", "t.rwk"]);
    assert!(sandbox.list("out").is_empty());
}

#[test]
fn a_trace_that_shrinks_under_its_reader_gives_an_error() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &["true"]).success();
    let trace = rewake::Trace::open(sandbox.path("t.rwk")).unwrap();
    File::options().write(true).open(sandbox.path("t.rwk")).unwrap().set_len(100).unwrap();
    let error = trace.fold(|(), _| (), |(), ()| ()).unwrap_err().to_string();
    assert!(error.contains("truncated while it was being read"), "{error}");
}

#[test]
fn run_says_how_to_go_on_after_a_signal() {
    let sandbox = Sandbox::default();
    let program = build_long(&sandbox);
    let mut child = start(&sandbox, &[REWAKE, "run", "--no-contexts", "--", &program]);
    wait_for_handler(&mut child);
    send(&sandbox, &child, libc::SIGINT);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    let expected = "the trace is kept; to go on, run: rewake analyze rewake-1/trace.rwk -o rewake-1 \
                    --no-contexts && rewake report rewake-1\n";
    assert!(messages(&sandbox).ends_with(expected), "{}", messages(&sandbox));
    assert_eq!(sandbox.list("rewake-1"), ["trace.rwk"]);
}

#[test]
fn the_command_that_run_gives_after_an_error_finishes_the_work() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/stack.s", &[]);
    // The trace is smaller than that, and a table is not.
    let script =
        "ulimit -f 4; exec \"$0\" run -o 'my run' --only reuse,cache --cache 8K:2 -- \"$1\"";
    let ran = sandbox.native(&["sh", "-c", script, REWAKE, &program]);
    assert_eq!(ran.status, 125, "{}", ran.stderr);
    let (_, command) =
        ran.stderr.split_once("the trace is kept; to go on, run: ").expect(&ran.stderr);
    let script = format!("rewake() {{ \"$0\" \"$@\"; }}; {command}");
    sandbox.native(&["sh", "-c", &script, REWAKE]).success();
    let results = Results::open(&sandbox.path("my run")).unwrap();
    assert_eq!(results.info().analyses, ["reuse", "cache"]);
    assert!(results.info().options["cache"].starts_with("8K:2"));
}
