//! A faulty candidate is dropped, and the others are still measured.

use std::{fs, time::Duration};

use crate::support::{Tuned, make_plain, search, work};

const SOUND: [&str; 3] = ["-DCOST=50", "-DCOST=80", "-DCOST=125"];
const FAULTY: [(&str, &str, &str); 6] = [
    ("-DBROKEN", "compile_error", "broken on purpose"),
    ("-DCRASH", "crashed", "SIGABRT"),
    ("-DHANG", "hung", "within"),
    ("-DWRONG -DCOST=10", "wrong_output", "line 1"),
    ("-DWRONG_IN_MAIN -DCOST=20", "wrong_output", "line 1"),
    ("-ffast-math -DCOST=30", "changes_math", "--fast-math"),
];

fn mixed() -> Vec<&'static str> {
    [&SOUND[1..], &FAULTY.map(|fault| fault.0), &SOUND[..1]].concat()
}

#[track_caller]
fn assert_sorted_out(tuned: &Tuned) {
    tuned.assert_measured(&SOUND);
    for (flags, status, reason) in FAULTY {
        let row = tuned.row(flags);
        assert_eq!((&*row.status, row.rank), (status, None), "{row:?}");
        assert!(row.reason.as_ref().unwrap().contains(reason), "{row:?}");
    }
}

#[test]
fn a_live_search_finds_each_faulty_candidate() {
    let (_project, request) = work("500 steady", &mixed());
    assert_sorted_out(&search(&request));
}

#[test]
fn a_plain_search_does_too() {
    let (_project, mut request) = work("5 steady", &mixed());
    make_plain(&mut request);
    request.timeout = Some(Duration::from_secs(5));
    assert_sorted_out(&search(&request));
}

#[test]
fn a_checked_file_counts_as_output_and_is_left_right() {
    let (project, mut request) = work("100 steady", &["-DWRONG -DCOST=10"]);
    request.command.push(project.path("result").into());
    request.checks.files.push(project.path("result"));
    let tuned = search(&request);
    assert_eq!((&*tuned.row("-DWRONG -DCOST=10").status, tuned.winner()), ("wrong_output", ""));
    assert_eq!(fs::read_to_string(project.path("result")).unwrap(), "200\n");
}

#[test]
fn other_rounding_takes_both_consent_and_a_tolerance() {
    let candidates = ["-ffast-math -DROUNDS -DCOST=50"];
    let (_project, mut request) = work("100 steady", &candidates);
    request.fast_math = true;
    assert_eq!(search(&request).row(candidates[0]).status, "wrong_output");
    request.checks.tolerance = 1e-9;
    search(&request).assert_measured(&candidates);
}
