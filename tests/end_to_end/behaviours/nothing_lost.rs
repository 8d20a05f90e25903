//! What is left when the program, the recorder, the disk or an analysis fails.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use super::*;

/// Polls until something is so.
#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < TIME_OUT, "timed out");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Asserts that a trace is cut but can be analyzed, and returns the results.
#[track_caller]
fn partial_results(sandbox: &Sandbox) -> Results {
    assert_eq!(sandbox.info(TRACE)["complete"], false);
    let results = sandbox.analyze(TRACE, "out", &["--only", "triviality"]);
    assert!(results.info().partial && metric(&results, "instructions") > 0);
    results
}

#[test]
fn a_program_that_dies_is_recorded_to_its_end() {
    for (how, signal) in [(&["crash"], libc::SIGSEGV), (&["kill"], libc::SIGKILL)] {
        let dies = Behaviour::of("nothing_lost/last_words").arguments(how).killed_by(signal);
        let sandbox = dies.check().unwrap();
        assert_eq!(sandbox.info(TRACE)["outcome"]["signal"], signal);
        let results = sandbox.analyze(TRACE, "out", &["--only", "triviality"]);
        assert!(functions_run(&results, 1000).contains("last_words"));
    }
}

#[test]
fn a_killed_recorder_leaves_a_trace_and_no_process() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "nothing_lost/last_words.c", &[]);
    let mut command = sandbox.command(&[REWAKE, "record", "-o", TRACE, &program, "linger"]);
    let mut recorder = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(recorder.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    // The program is idle now, so what it did must reach the file without being pushed out by more.
    wait_until(|| {
        let analyze = ["analyze", TRACE, "-o", "early", "--force", "--only", "triviality"];
        sandbox.rewake(&analyze).status == 0
            && functions_run(&Results::open(&sandbox.path("early")).unwrap(), 1000)
                .contains("last_words")
    });
    recorder.kill().unwrap();
    recorder.wait().unwrap();

    // The pipe ends when both of the program's processes have. Left alone, they would say more.
    let mut rest = String::new();
    output.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "");
    assert!(functions_run(&partial_results(&sandbox), 1000).contains("last_words"));
}

/// Records a program that needs more room than the shell `script` leaves it.
fn runs_out_of_room(shell: &[&str], script: &str, cause: &str) {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "nothing_lost/large_trace.c", &[]);
    let ran = sandbox.native(&[shell, &["sh", "-c", script, REWAKE, &program]].concat());
    assert_eq!((ran.status, ran.text().as_str()), (125, "finished\n"), "{}", ran.stderr);
    assert!(ran.stderr.lines().count() == 1 && ran.stderr.contains(cause), "{}", ran.stderr);
    partial_results(&sandbox);
}

#[test]
fn the_program_outlasts_a_file_size_limit() {
    runs_out_of_room(&[], r#"ulimit -f 4096; exec "$0" record -o t.rwk "$1""#, "too large");
}

#[test]
fn the_program_outlasts_a_full_disk() {
    let own_mounts = ["unshare", "--map-root-user", "--mount"];
    let mount = "mkdir small && mount -t tmpfs -o size=2m none small";
    if !installed("unshare") {
        return;
    }
    if Sandbox::default().native(&[&own_mounts[..], &["sh", "-c", mount]].concat()).status != 0 {
        return skip("this system allows no private mounts");
    }
    let script =
        format!(r#"{mount}; "$0" record -o small/t.rwk "$1"; s=$?; cp small/* .; exit $s"#);
    runs_out_of_room(&own_mounts, &script, "No space left");
}

#[test]
fn the_end_of_recording_cuts_no_call_short() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "nothing_lost/blocked_write.c", &[]);
    sandbox.rewake(&["record", "-o", TRACE, "--limit", "5M", &program]).success();
    assert_eq!(sandbox.info(TRACE)["gaps"], 1);
}

#[test]
fn a_slow_disk_drops_nothing() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "nothing_lost/large_trace.c", &[]);
    let script = r#"mkfifo slow; (sleep 1; cat) < slow > t.rwk &
        "$0" record --force -o slow "$1" && wait"#;
    sandbox.native(&["sh", "-c", script, REWAKE, &program]).success();
    sandbox.rewake(&["verify", TRACE]).success();
}

#[test]
fn an_interrupted_analysis_leaves_earlier_results_intact() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "nothing_lost/large_trace.c", &[]);
    sandbox.record(TRACE, &[&program]).success();
    let reference = sandbox.analyze(TRACE, "reference", &[]);
    sandbox.analyze(TRACE, "out", &[]);
    let listing = || [sandbox.list("."), sandbox.list("out")];
    for signal in ["-TERM", "-KILL"] {
        let before = listing();
        let mut command = sandbox.command(&[REWAKE, "analyze", TRACE, "-o", "out", "--force"]);
        let mut analysis = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // As soon as it has begun to write.
        wait_until(|| listing() != before || analysis.try_wait().unwrap().is_some());
        assert!(analysis.try_wait().unwrap().is_none(), "it ended before it could be interrupted");
        sandbox.native(&["sh", "-c", &format!("kill {signal} {}", analysis.id())]).success();
        analysis.wait().unwrap();
        assert_same_tables(&Results::open(&sandbox.path("out")).unwrap(), &reference);
    }
    assert_same_tables(&sandbox.analyze(TRACE, "out", &["--force"]), &reference);
}

#[test]
fn forbidden_ptrace_names_the_setting() {
    let sandbox = Sandbox::default();
    let wrapper = build(&sandbox, "nothing_lost/forbid_ptrace.c", &[]);
    let ran = sandbox.native(&[&wrapper, REWAKE, "record", "-o", TRACE, "echo", "ran"]);
    if ran.status == SKIPPED {
        return skip(ran.text().trim());
    }
    ran.refusal(125, &["not allowed to trace", "SYS_PTRACE"]);
    assert_eq!(sandbox.list("."), ["forbid_ptrace"]);
}

#[test]
fn odd_paths_work_and_traces_are_private() {
    let sandbox = Sandbox::default();
    let [program, trace, results, word] =
        [&b"./a \xff program"[..], b"a \xfe\ntrace", b"some \xfd results", b"\xfc \"word\""]
            .map(OsStr::from_bytes);
    let path = |name| sandbox.path(".").join(name);
    fs::copy("/bin/echo", path(program)).unwrap();
    let rewake = |words: &[&OsStr]| {
        let without_umask = ["sh", "-c", r#"umask 0; exec "$0" "$@""#, REWAKE];
        run(sandbox.command(&without_umask).args(words)).success()
    };
    let [record, output, force] = ["record", "-o", "--force"].map(OsStr::new);
    // The second time, it replaces the file.
    for _ in 0..2 {
        let ran = rewake(&[record, force, output, trace, program, word]);
        assert_eq!(ran.stdout, [word.as_bytes(), b"\n"].concat());
        assert_eq!(path(trace).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    rewake(&["verify".as_ref(), trace]);
    rewake(&["info".as_ref(), trace]);
    rewake(&["analyze".as_ref(), trace, output, results]);
    assert!(rewake(&["report".as_ref(), results]).text().contains("program"));
}
