//! Bad input gets one line with the cause and the fix, and nothing is lost or left behind.

use std::fs;

use crate::support::Sandbox;

const PRECIOUS: &str = "These words must survive.";

fn with_files(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::default();
    for path in names.iter().map(|name| sandbox.path(name)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, PRECIOUS).unwrap();
    }
    sandbox
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox, name: &str) {
    assert_eq!(fs::read_to_string(sandbox.path(name)).unwrap(), PRECIOUS);
}

#[test]
fn a_program_that_cannot_start_leaves_nothing_behind() {
    let sandbox = with_files(&["old.rwk", "notes.txt"]);
    for (program, status) in [("no-such-program", 127), ("./absent", 127), ("./notes.txt", 126)] {
        for command in [
            &["record", "-o", "new.rwk"][..],
            &["record", "-o", "old.rwk", "--force"],
            &["run"],
            &["run", "-o", "deep/new"],
        ] {
            sandbox.rewake(&[command, &["--", program]].concat()).refusal(status, &[program]);
            assert_eq!(sandbox.list("."), ["notes.txt", "old.rwk"]);
        }
    }
    assert_untouched(&sandbox, "old.rwk");
}

#[test]
fn a_file_that_is_no_trace_is_refused() {
    let sandbox = with_files(&["notes.txt"]);
    fs::write(sandbox.path("empty"), "").unwrap();
    for command in [&["info"][..], &["verify"], &["dump"], &["analyze", "-o", "out"]] {
        let on = |file| sandbox.rewake(&[command, &[file]].concat());
        on("notes.txt").refusal(1, &["notes.txt", "not a Rewake trace", "rewake record"]);
        on("empty").refusal(1, &["empty", "not a Rewake trace"]);
        on("absent\n\x1b[2J").refusal(1, &[r"absent\n\u{1b}[2J", "check the path"]);
        on(".").refusal(1, &["not a regular file"]);
    }
    sandbox.rewake(&["report", "."]).refusal(1, &["no results", "rewake analyze"]);
    assert_eq!(sandbox.list("."), ["empty", "notes.txt"]);
}

#[test]
fn an_existing_output_is_replaced_only_by_force() {
    let outputs = ["t.rwk", "traced/trace.rwk", "tables/sites.parquet"];
    let sandbox = with_files(&[&outputs[..], &["tables/notes.txt"]].concat());
    let program = sandbox.build("end_as_told.c", &[]);
    sandbox.record("good.rwk", &[&program]).success();
    let commands = [
        (&["record", "-o", "t.rwk"][..], &["--", &program][..], 125),
        (&["run", "-o", "traced"], &["--", &program], 125),
        (&["run", "-o", "tables"], &["--", &program], 125),
        (&["analyze", "-o", "tables"], &["good.rwk"], 1),
    ];
    // A refusal has no output, so the program did not run.
    for (command, input, status) in commands {
        sandbox.rewake(&[command, input].concat()).refusal(status, &["exists", "--force"]);
    }
    outputs.iter().for_each(|name| assert_untouched(&sandbox, name));
    assert_eq!(sandbox.list("tables"), ["notes.txt", "sites.parquet"]);

    for (command, input, _) in commands {
        sandbox.rewake(&[command, &["--force"], input].concat()).success();
    }
    sandbox.rewake(&["verify", "t.rwk"]).success();
    sandbox.rewake(&["verify", "traced/trace.rwk"]).success();
    sandbox.rewake(&["verify", "traced"]).refusal(1, &["directory", "traced/trace.rwk"]);
    sandbox.rewake(&["report", "tables"]).success();
    assert_untouched(&sandbox, "tables/notes.txt");
    assert!(sandbox.list(".").iter().all(|name| !name.ends_with(".part")));
}

#[test]
fn an_impossible_output_is_refused_before_the_program_starts() {
    let sandbox = with_files(&["notes.txt"]);
    let program = sandbox.build("end_as_told.c", &[]);
    sandbox.record("absent/t.rwk", &[&program]).refusal(125, &["absent/t.rwk"]);
    sandbox.record(".", &[&program]).refusal(125, &["directory"]);
    sandbox.rewake(&["run", "--force", "-o", "notes.txt", &program]).refusal(125, &["notes.txt"]);
    assert_untouched(&sandbox, "notes.txt");
}

#[test]
fn wrong_usage_has_its_own_status() {
    let sandbox = Sandbox::default();
    for (arguments, status, word) in [
        ("frobnicate", 2, "frobnicate"),
        ("info", 2, "FILE"),
        ("verify t.rwk -j 0", 2, "from 1"),
        ("dump t.rwk --skip many", 2, "10M"),
        ("analyze t.rwk -o out --only speed", 2, "triviality"),
        ("analyze t.rwk -o out --line-size 48", 2, "power of two"),
        ("analyze t.rwk -o out --abs-tolerance nan", 2, "tolerance"),
        ("record -- true", 125, "--output"),
        ("run --only speed -- true", 125, "triviality"),
    ] {
        let ran = sandbox.rewake(&arguments.split(' ').collect::<Vec<_>>());
        assert!(ran.status == status && ran.stderr.contains(word), "{arguments}: {ran:?}");
    }
    assert!(sandbox.list(".").is_empty());
    assert!(sandbox.rewake(&["record", "--help"]).success().text().contains("Example"));
}
