//! What cannot be tuned gets a message with the cause and the fix.

use rewake_tuner::{Build, Compile};

use crate::support::{Project, assert_refused, make_plain, search, work};

const HALF: [&str; 1] = ["-DCOST=50"];

#[test]
fn calls_that_cannot_be_compared_lead_to_plain_mode() {
    for (arguments, cause) in [
        ("1000 random", "work is unstable"),
        ("3 steady", "too few stable calls"),
        ("15 steady", "too few stable calls"),
        ("0 steady", "never called"),
        ("1000 tiny", "too little to time"),
    ] {
        let (_project, mut request) = work(arguments, &HALF);
        request.time_from = None;
        request.checks.ignore = vec!["ticks".into()];
        assert_refused(&request, &[cause, "--plain"]);
    }
    let (_project, mut request) = work("1000 random", &HALF);
    make_plain(&mut request);
    search(&request).assert_measured(&HALF);
}

#[test]
fn a_function_that_cannot_be_found_is_explained() {
    let project = Project::build("");
    for (function, compile, words) in [
        ("twice", "gcc -O2 -c work.c", ["inlined", "noinline"]),
        ("wrok", "gcc -O2 -c work.c", ["no function", "are work"]),
        ("main", "gcc work.c main.c", ["both work.c and main.c", "--source"]),
        ("work", "gcc -DBROKEN work.c", ["does not compile", "broken on purpose"]),
        ("work", "gcc -flto work.c", ["-flto", "--build"]),
        ("work", "no-such-compiler work.c", ["no-such-compiler", "check its path"]),
        ("work", "make all", ["no C, C++ or Fortran file", "--build"]),
        ("work", "gcc -O2 -c work.c", ["cannot start", "built"]),
    ] {
        assert_refused(&project.request(function, compile, &HALF), &words);
    }
    let mut request = project.request("work", "", &HALF);
    if let Build::File { compile, .. } = &mut request.build {
        *compile = Compile::Command("cd src && gcc -c work.c".into());
    }
    assert_refused(&request, &["no shell", "&&"]);
}

#[test]
fn a_program_that_lacks_the_source_or_its_symbols_is_refused() {
    for (options, words) in [("-s", "do not strip"), ("-DWRONG", "built from this source")] {
        let project =
            Project::build(&format!("gcc -O2 {options} -rdynamic -pthread work.c clock.c -o app"));
        let mut request = project.request("work", "gcc -O2 -c work.c", &HALF);
        request.command.extend(["100", "steady"].map(Into::into));
        assert_refused(&request, &[words]);
    }
}

#[test]
fn output_that_changes_by_itself_must_be_ignored() {
    let (_project, mut request) = work("100 changing", &HALF);
    assert_refused(&request, &["two runs of the original disagree", "process", "--ignore"]);
    request.checks.ignore.push("process".into());
    search(&request).assert_measured(&HALF);
}
