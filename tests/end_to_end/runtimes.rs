//! Real interpreters, compilers and runtimes give their native output, and their traces verify.

use std::fs;

use rewake_formats::trace::Trace;

use crate::support::*;

/// Records a command that must succeed with no gap, and gives its trace.
#[track_caller]
fn check(sandbox: &Sandbox, words: &[&str]) -> Trace {
    assert!(!sandbox.record_checked("t.rwk", words).success().stdout.is_empty());
    let trace = Trace::open(&sandbox.path("t.rwk")).unwrap();
    assert_eq!(trace.gaps(), []);
    trace
}

fn source(name: &str) -> String {
    source_path(&format!("runtimes/{name}")).to_str().unwrap().into()
}

/// Whether the trace has this name for some generated code.
fn names_generated(trace: &Trace, name: &str) -> bool {
    let generated = trace.modules().iter().filter(|module| module.path == b"[generated]");
    generated.flat_map(|module| &module.symbols).any(|symbol| symbol.name.contains(name))
}

/// Runs a runtime that writes a perf map, and removes that map.
fn check_with_perf_map(sandbox: &Sandbox, words: &[&str]) -> Trace {
    // The shell becomes the runtime, so the map is named for the shell's id.
    let trace =
        check(sandbox, &[&["sh", "-c", r#"echo $$ >> pids; exec "$@""#, "sh"], words].concat());
    for pid in fs::read_to_string(sandbox.path("pids")).unwrap().lines() {
        fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    }
    trace
}

#[test]
fn bash() {
    if installed("bash") {
        let script = r#"trap 'echo trapped' USR1; kill -USR1 $$; declare -A seen
            while read -r line; do seen[$line]=$((line * 2)); done < <(seq 50)
            (echo "${#seen[@]}" | tr 0-9 a-j) & wait"#;
        assert!(check(&Sandbox::default(), &["bash", "-c", script]).process_count() >= 4);
    }
}

#[test]
fn perl() {
    if installed("perl") {
        let script = r#"$h{$_ % 97} .= "ab" for 1 .. 9999; $n += () = $h{$_} =~ /ba/g for keys %h;
            eval { local $SIG{ALRM} = sub { die "late\n" }; kill ALRM => $$; sleep 9 };
            fork ? wait : exit 3; print "$n $? $@""#;
        check(&Sandbox::default(), &["perl", "-e", script]);
    }
}

#[test]
fn python_with_numpy_and_multiprocessing() {
    let sandbox = Sandbox::default();
    // Debian's Python is the one that its numpy package serves.
    let python = "/usr/bin/python3";
    let has_numpy =
        sandbox.native(&["sh", "-c", &format!("{python} -c 'import numpy'")]).status == 0;
    if !has_numpy {
        skip("python3-numpy is not installed");
    } else {
        let script = "import multiprocessing, numpy\n\
            def work(n): a = numpy.arange(n * n, dtype=float).reshape(n, n); return (a @ a).sum()\n\
            with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(work, [20, 60]))";
        assert!(check(&sandbox, &[python, "-c", script]).process_count() >= 3);
    }
}

#[test]
fn node() {
    if installed("node") {
        let script =
            "function hot(n) { let s = 0; for (let i = 0; i < n; i++) s += i % 7; return s }
            let total = 0; for (let i = 0; i < 3000; i++) total += hot(i);
            setTimeout(() => console.log(total), 1)";
        let trace =
            check_with_perf_map(&Sandbox::default(), &["node", "--perf-basic-prof", "-e", script]);
        assert!(names_generated(&trace, "hot"));
    }
}

#[test]
fn java() {
    if installed("javac") {
        let sandbox = Sandbox::default();
        sandbox.native(&["javac", "-d", ".", &source("Compiled.java")]).success();
        let words =
            ["java", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "Compiled"];
        assert!(names_generated(&check_with_perf_map(&sandbox, &words), "Compiled.length"));
    }
}

#[test]
fn git() {
    if installed("git") {
        let script = "cd $(mktemp -d -p .) && git init -q && seq 999 > a && git add a &&
            git -c user.name=a -c user.email=a@example.org commit -qm a && git rev-parse HEAD:a";
        check(&Sandbox::default(), &["sh", "-c", script]);
    }
}

#[test]
fn gcc() {
    if installed("gcc") {
        let source = source_path("two_sweeps.c");
        let script = format!("gcc -O2 -o built '{}' && cksum built", source.display());
        assert!(check(&Sandbox::default(), &["sh", "-c", &script]).process_count() >= 5);
    }
}

#[test]
fn go() {
    if installed("go") {
        let sandbox = Sandbox::default();
        let mut build = sandbox.command(&["go", "build", "-o", "built", &source("goroutines.go")]);
        run(build.env("GOCACHE", sandbox.path("cache")).env("GOPATH", sandbox.path("go")))
            .success();
        assert_eq!(check(&sandbox, &["./built"]).process_count(), 2);
    }
}

#[test]
fn fortran_with_openmp() {
    if installed("gfortran") {
        let sandbox = Sandbox::default();
        sandbox.native(&["gfortran", "-O2", "-fopenmp", &source("reduction.f90")]).success();
        assert_eq!(check(&sandbox, &["./a.out"]).thread_count(), 4);
    }
}

#[test]
fn four_mpi_ranks() {
    if builds_with(&["mpicc"], "mpi.h") && installed("mpirun") {
        let sandbox = Sandbox::default();
        sandbox.native(&["mpicc", "-O2", &source("all_reduce.c")]).success();
        // The ranks talk through shared memory, and to the launcher over loopback.
        let launch = "mpirun -n 4 --oversubscribe --allow-run-as-root --mca btl self,vader \
            --mca pml ob1 --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1";
        let record = [REWAKE, "record", "-o", "run.%r.rwk", "--", "./a.out"];
        let words: Vec<_> = launch.split_whitespace().chain(record).collect();
        assert_eq!(sandbox.native(&words).success().text(), "99990\n");
        for rank in 0..4 {
            sandbox.rewake(&["verify", &format!("run.{rank}.rwk")]).success();
        }
    }
}
