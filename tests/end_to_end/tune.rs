//! `rewake tune` and `rewake train` as commands. The search itself is tested in `tuner/tests`.

use std::{fs, process::Stdio, thread, time::Duration};

use rewake_formats::tables::{Results, TuningRow};

use crate::support::{REWAKE, Sandbox, TIME_OUT, rows, run, source_path};

/// The program's clock counts the work that it claims, so no result depends on timing.
fn project() -> Sandbox {
    let sandbox = Sandbox::default();
    fs::copy(source_path("own_clock.c"), sandbox.path("own_clock.c")).unwrap();
    fs::write(sandbox.path("input"), "200").unwrap();
    sandbox
}

#[test]
fn a_search_is_summed_up_and_trains_the_next() {
    let sandbox = project();
    fs::write(sandbox.path("mine"), "-DCOST=125\n-DCOST=50\n-DCOST=\x1b[2J\n").unwrap();
    let tune = |more: &[&str]| {
        let mut command = sandbox.command(&[REWAKE, "tune", "--function", "step", "-o", "out"]);
        command.args(["--compile", "cc -O2 -rdynamic own_clock.c -o app", "--time-from", "ticks"]);
        run(command.args(more).arg("./app").stdin(fs::File::open(sandbox.path("input")).unwrap()))
    };
    let ran = tune(&["--candidates", "mine"]).success();
    let summary = ran.text();
    for line in [
        "     2.00×  2.00 to 2.00    faster   -DCOST=50",
        "     0.80×  0.80 to 0.80    slower   -DCOST=125",
        "Candidates: 2 measured, 1 dropped.",
        "Add to the flags of own_clock.c: -DCOST=50",
    ] {
        assert!(summary.lines().any(|own| own == line), "{line:?} in {summary}");
    }
    assert!(
        ran.stderr.contains("dropped -DCOST=") && !ran.stderr.contains('\x1b'),
        "{}",
        ran.stderr
    );
    assert_eq!(sandbox.rewake(&["report", "out"]).success().text(), summary);
    for form in [&["--json"][..], &["--html", "page.html"]] {
        sandbox.rewake(&[&["report", "out"], form].concat()).refusal(1, &["from tuning"]);
    }
    tune(&[]).refusal(1, &["already exists", "--force"]);

    sandbox.rewake(&["train", "out", "--keep", "1", "-o", "trained"]).success();
    sandbox.rewake(&["train", "out", "-o", "trained"]).refusal(1, &["already exists"]);
    tune(&["--candidates", "trained", "--force"]).success();
    let table = rows::<TuningRow>(&Results::open(&sandbox.path("out")).unwrap());
    assert_eq!(table.iter().map(|row| &*row.flags).collect::<Vec<_>>(), ["-DCOST=50", ""]);
}

#[test]
fn the_original_is_compiled_with_all_its_options() {
    let sandbox = project();
    fs::write(sandbox.path("mine"), "-Wp,-UCOST,-DCOST=25\n").unwrap();
    sandbox.native(&["cc", "-O2", "-rdynamic", "-DCOST=50", "own_clock.c", "-o", "app"]).success();
    fs::write(sandbox.path("rest"), "-DCOST=50 -MMD -MF own.d -o own.o").unwrap();
    for options in
        ["--sysroot / -DCOST=50", "-iprefix /opt/ -DCOST=50", "-Wp,-MD,own.d,-DCOST=50", "@rest"]
    {
        let compile = format!("cc -O2 {options} -c own_clock.c");
        let mut tune = sandbox.command(&[REWAKE, "tune", "--function", "step", "-o", "out"]);
        tune.args([
            "--compile",
            &compile,
            "--time-from",
            "ticks",
            "--candidates",
            "mine",
            "--force",
        ]);
        run(tune.arg("./app").stdin(fs::File::open(sandbox.path("input")).unwrap())).success();
        let table = rows::<TuningRow>(&Results::open(&sandbox.path("out")).unwrap());
        assert!((table[0].speedup.unwrap() - 2.0).abs() < 1e-9, "{options}: {table:?}");
        assert!(!sandbox.path("own.d").exists() && !sandbox.path("own.o").exists());
    }
}

#[test]
fn options_that_do_not_go_together_are_wrong_usage() {
    let sandbox = Sandbox::default();
    for options in
        ["--function f", "--compile cc", "--function f --build make", "--build make --tolerance 2"]
    {
        let words: Vec<_> = ["tune", "-o", "out"].into_iter().chain(options.split(' ')).collect();
        assert_eq!(sandbox.rewake(&[&words[..], &["true"]].concat()).status, 2, "{options}");
    }
}

#[test]
fn an_interrupted_search_ends_the_program_and_leaves_no_files() {
    let sandbox = Sandbox::default();
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let script = "echo $$ > starting; mv starting pid; exec sleep 1000";
    let mut command =
        sandbox.command(&[REWAKE, "tune", "--build", ":", "-o", "out", "sh", "-c", script]);
    let mut tune =
        command.env("TMPDIR", sandbox.path("tmp")).stderr(Stdio::null()).spawn().unwrap();
    let start = std::time::Instant::now();
    while !sandbox.path("pid").exists() && start.elapsed() < TIME_OUT {
        thread::sleep(Duration::from_millis(5));
    }
    sandbox.native(&["sh", "-c", &format!("kill {}", tune.id())]).success();
    assert_eq!(tune.wait().unwrap().code(), Some(1));
    assert_ne!(sandbox.native(&["sh", "-c", "kill -0 $(cat pid)"]).status, 0);
    assert!(sandbox.list("tmp").is_empty() && sandbox.list("out").is_empty());
}
