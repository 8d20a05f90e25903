//! Versions run inside the program as if it had been linked with them. A variable that they did not
//! share would change the output, and so drop them.

use crate::support::{Project, installed, search, work};

const LEVELS: [&str; 3] = ["-O3 -march=native -DCOST=25", "-O0 -DCOST=200", "-Os -DCOST=50"];

#[track_caller]
fn check(build: &str, function: &str, compile: &str, candidates: &[&str]) {
    let project = Project::build(build);
    let request = project.request(function, compile, candidates);
    let before = project.files();
    search(&request).assert_measured(candidates);
    assert!(project.files() == before, "the project's files have changed");
}

#[test]
fn a_static_function_shares_every_kind_of_variable() {
    for options in ["-O2", "-O0 -fno-pie -no-pie", "-O2 -fPIC -fno-plt -fcommon -Wl,--gc-sections"]
    {
        let compile = format!("gcc {options} -MD -rdynamic main.c state.c clock.c -o app");
        check(&compile, "step", &compile, &LEVELS);
    }
}

#[test]
fn a_file_in_a_library_is_replaced_before_its_constructor_runs() {
    let compile = "gcc -O2 -fPIC -shared state.c -o libstate.so";
    let link = "gcc -rdynamic main.c clock.c -L. -lstate -Wl,-rpath,'$ORIGIN' -o app";
    check(&format!("{compile}; {link}"), "step", compile, &LEVELS);
}

#[test]
fn clang_takes_flags_and_sequences_of_passes() {
    if installed("clang") && installed("opt") && installed("ld.lld") {
        let compile = "clang -O2 -fuse-ld=lld -rdynamic main.c state.c clock.c -o app";
        let passes = "passes=function(sroa,instcombine),globalopt -DCOST=40";
        check(compile, "step", compile, &[LEVELS[0], "-O2 -fno-unroll-loops -DCOST=50", passes]);
    }
}

#[test]
fn exceptions_pass_through_a_timed_method() {
    for compiler in ["g++", "clang++"].into_iter().filter(|compiler| installed(compiler)) {
        let compile = format!("{compiler} -O2 -rdynamic mesh.cc clock.o -o app");
        let build = format!("gcc -c clock.c; {compile}");
        check(&build, "Mesh::refine(int, int)", &compile, &LEVELS);
    }
}

#[test]
fn a_fortran_procedure_shares_its_module() {
    if installed("gfortran") {
        let compile = "gfortran -O2 -J. -rdynamic waves.F90 tides.f90 clock.o -o app";
        check(&format!("gcc -c clock.c; {compile}"), "advance", compile, &LEVELS);
    }
}

#[test]
fn an_internal_procedure_shares_the_variables_of_its_host() {
    if installed("gfortran") {
        let compile = "gfortran -O2 -fno-inline -rdynamic nested.F90 clock.o -o app";
        check(&format!("gcc -c clock.c; {compile}"), "Inner", compile, &LEVELS);
    }
}

#[test]
fn a_script_may_start_the_program_which_may_fork_and_have_threads() {
    let (_project, mut request) = work("200 parallel", &LEVELS);
    request.command.splice(..0, ["sh", "-c", r#""$0" "$@"; "$0" 3 steady"#].map(Into::into));
    search(&request).assert_measured(&LEVELS);
}
