//! What the commands print and where, what they name their outputs, and how they exit.

use std::{fs, io, os::unix::fs::PermissionsExt};

use crate::support::{REWAKE, Sandbox, installed, line_of, run};

#[test]
fn record_and_run_exit_as_the_program_does() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("end_as_told.c", &[]);
    for (argument, status) in [("0", 0), ("3", 3), ("-15", 143)] {
        let recorded = sandbox.record_checked(&format!("{status}.rwk"), &[&program, argument]);
        let analyzed = sandbox.rewake(&["run", "--", &program, argument]);
        let is_told = analyzed.stderr.contains(&format!("ended with status {status}"));
        assert_eq!(is_told, status != 0, "{}", analyzed.stderr);
        for ran in [recorded, analyzed] {
            assert_eq!((ran.status, &*ran.text()), (status, "to stdout\n"), "{}", ran.stderr);
            assert!(ran.stderr.starts_with("to stderr\n"), "{}", ran.stderr);
        }
    }
    for folder in ["rewake-1", "rewake-2", "rewake-3"] {
        sandbox.rewake(&["verify", &format!("{folder}/trace.rwk")]).success();
    }
}

#[test]
fn a_trace_is_private_and_its_name_may_hold_the_rank() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/loop.s", &[]);
    let script = r#"echo "t.$$.$(uname -n).7.%.rwk"; exec "$0" record -o t.%p.%h.%r.%%.rwk "$1""#;
    let mut shell = sandbox.command(&["sh", "-c", script, REWAKE, &program]);
    let name =
        run(shell.env("OMPI_COMM_WORLD_RANK", "7").env("SLURM_PROCID", "2")).success().text();
    let mode = fs::metadata(sandbox.path(name.trim())).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn info_gives_the_documented_keys_and_escapes_the_command() {
    let sandbox = Sandbox::default();
    let (program, argument) = (sandbox.build("counts/loop.s", &[]), "\x1b[2J\u{9b}");
    sandbox.record("t.rwk", &[&program, argument]).success();
    let info = sandbox.info("t.rwk");
    let keys = ["format_version", "instructions", "threads", "processes", "captured_instructions"];
    assert_eq!(keys.map(|key| info[key].as_u64()), [1, 6006, 1, 1, 1].map(Some));
    assert_eq!(info["command"][1], argument);
    sandbox.analyze("t.rwk", "out", &[]);
    for command in [&["info", "t.rwk"][..], &["info", "--json", "t.rwk"], &["report", "out"]] {
        let text = sandbox.rewake(command).success().text();
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\u{9b}']), "{text:?}");
    }
}

#[test]
fn the_summary_leads_with_the_wasteful_line() {
    let (sandbox, source) = (Sandbox::default(), "inlined_waste.c");
    let program = sandbox.build(source, &["-O2", "-g"]);
    let ran = sandbox.rewake(&["run", "-o", "out", "--", &program]).success();
    assert_eq!(ran.text(), "200010000\n");
    let report = sandbox.rewake(&["report", "out"]).success().text();
    assert!(ran.stderr.contains(&report), "{}", ran.stderr);
    let first = report.lines().find(|line| line.starts_with("  1. ")).expect(&report);
    assert!(
        first.contains(&format!("{source}:{} in put", line_of(source, "the dead store"))),
        "{report}"
    );
    assert!(report.lines().count() <= 40 && !report.contains("ld-linux"), "{report}");
}

#[test]
fn the_summary_points_out_a_build_without_optimisation() {
    for (level, warns) in [("-O0", true), ("-O2", false)] {
        let sandbox = Sandbox::default();
        let program = sandbox.build("inlined_waste.c", &[level, "-fno-omit-frame-pointer"]);
        let summary = sandbox.rewake(&["run", &program]).success().stderr;
        assert_eq!(summary.contains("without optimisation"), warns, "{summary}");
    }
}

#[test]
fn a_clean_program_has_nothing_worth_acting_on() {
    let sandbox = Sandbox::default();
    let ran = sandbox.rewake(&["run", &sandbox.build("no_waste.c", &["-O2", "-g"])]).success();
    assert!(ran.stderr.contains("nothing worth acting on"), "{}", ran.stderr);
}

#[test]
fn run_passes_the_analysis_flags_on() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("counts/loop.s", &[]);
    let ran = sandbox.rewake(&["run", "--only", "reuse", "--line-size", "4K", "-j1", &program]);
    let summary = ran.success().stderr;
    assert!(summary.contains("Cache reuse") && !summary.contains("Dead stores"), "{summary}");
    let results = rewake_formats::tables::Results::open(&sandbox.path("rewake-1")).unwrap();
    assert_eq!(crate::support::metric(&results, "line_size"), 4096);
}

#[test]
fn progress_and_colour_appear_only_on_a_terminal() {
    if !installed("script") {
        return;
    }
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build("inlined_waste.c", &["-O2"])]).success();
    let on_terminal = |arguments: &str, variables: &str| {
        let line =
            format!(r#"stty cols 100 rows 30; TERM=xterm {variables} "$REWAKE" {arguments}"#);
        let mut script = sandbox.command(&["script", "-qec", &line, "/dev/null"]);
        run(script.env("REWAKE", REWAKE).env("SHELL", "/bin/sh")).success().text()
    };
    for (arguments, sign) in [
        ("verify t.rwk", "instructions/s"),
        ("analyze t.rwk -o out --force", " left"),
        ("analyze t.rwk -o out --force", "Preparing"),
        ("report out", "\x1b[1m"),
    ] {
        let shown = on_terminal(arguments, "");
        assert!(shown.contains(sign), "{arguments}: {shown:?}");
        let piped = sandbox.rewake(&arguments.split(' ').collect::<Vec<_>>()).success();
        let piped = piped.text() + &piped.stderr;
        assert!(!piped.contains(sign) && !piped.contains(['\r', '\x1b']), "{piped:?}");
    }
    assert!(!on_terminal("report out", "NO_COLOR=1").contains('\x1b'));
}

#[test]
fn help_names_each_analysis_once() {
    let help = Sandbox::default().rewake(&["analyze", "--help"]).success().text();
    assert_eq!(help.matches(" redundancy,").count(), 1, "{help}");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let sandbox = Sandbox::default();
    sandbox.record("t.rwk", &[&sandbox.build("counts/loop.s", &[])]).success();
    sandbox.analyze("t.rwk", "out", &[]);
    for words in [["info", "t.rwk"], ["verify", "t.rwk"], ["dump", "t.rwk"], ["report", "out"]] {
        let (_, writer) = io::pipe().unwrap();
        let output = sandbox.command(&[REWAKE]).args(words).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{words:?}: {output:?}");
    }
}

#[test]
fn bash_completes_commands_options_and_their_values() {
    let sandbox = Sandbox::default();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = sandbox.rewake(&["completions", shell]).success().stdout;
        assert!(String::from_utf8_lossy(&script).contains("threshold"), "{shell}");
        fs::write(sandbox.path(shell), script).unwrap();
    }
    let script = r#". ./bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _rewake rewake "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("rewake ver", "verify"),
        ("rewake diff --thres", "--threshold"),
        ("rewake export --format pp", "pprof"),
    ] {
        let mut bash = sandbox.command(&["bash", "-c", script, "bash"]);
        assert_eq!(run(bash.args(typed.split(' '))).success().text().trim(), offered);
    }
}
