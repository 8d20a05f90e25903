//! Bad input gets one line with the cause and the fix, and the documented exit status.

use std::fs;

use crate::support::Sandbox;

#[test]
fn a_directory_without_results_is_refused() {
    Sandbox::default().rewake(&["report", "."]).refusal(1, &["no results", "rewake analyze"]);
}

#[test]
fn a_file_that_is_no_trace_is_refused() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("notes.txt"), "These are no instructions.").unwrap();
    sandbox.rewake(&["info", "notes.txt"]).refusal(1, &["not a Rewake trace", "rewake record"]);
}
