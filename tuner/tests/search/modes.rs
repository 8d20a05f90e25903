//! What a search measures, in how many runs, and in which order.

use std::{fs, num::NonZeroUsize, process::Command};

use rewake_formats::tables::tuning_metric as metric;
use rewake_tuner::{Build, Candidates, Request};

use crate::support::{search, work};

#[test]
fn one_run_measures_64_candidates_on_periodic_calls() {
    let candidates: Vec<_> = (60..124).map(|cost| format!("-DCOST={cost}")).collect();
    let candidates: Vec<_> = candidates.iter().map(String::as_str).collect();
    let (_project, request) = work("2000 cycle", &candidates);
    let tuned = search(&request);
    tuned.assert_measured(&candidates);
    let figures = [metric::SEARCH_RUNS, metric::CALL_PERIOD, metric::CALL_CLASSES];
    assert_eq!(figures.map(|name| tuned.metric(name)), [1, 5, 3]);
    assert_eq!(tuned.metric(metric::RIGHT_PREDICTIONS), tuned.metric(metric::PREDICTIONS));
    let statuses = ["-DCOST=98", "-DCOST=100", "-DCOST=101", "-DCOST=102"]
        .map(|flags| &*tuned.row(flags).status);
    assert_eq!(statuses, ["faster", "tie", "tie", "slower"]);
    assert_eq!(tuned.row("-DCOST=100").same_code_as.as_deref(), Some(""));
    let best = &tuned.rows[0];
    assert!(best.rank == Some(1) && (best.run_speedup.unwrap() - 100.0 / 60.0).abs() < 1e-9);
}

#[test]
fn a_short_run_is_repeated_until_all_are_measured() {
    let candidates = ["-DCOST=10", "-DCOST=20", "-DCOST=30", "-DCOST=40", "-DCOST=50"];
    let (_project, request) = work("50 steady", &candidates);
    let tuned = search(&request);
    tuned.assert_measured(&candidates);
    assert!(tuned.metric(metric::SEARCH_RUNS) > 1);
}

#[test]
fn the_original_stays_if_nothing_is_faster() {
    let (_project, request) = work("100 steady", &["-O0", "-DCOST=150"]);
    let tuned = search(&request);
    assert_eq!((tuned.winner(), &*tuned.row("-O0").status), ("", "tie"));
}

#[test]
fn training_orders_a_search_that_builds_each_candidate() {
    let (project, mut request) = work("100 steady", &["-DCOST=90", "-DCOST=150", "-DCOST=25"]);
    search(&request);
    let trained = Candidates::train(&[&request.output], NonZeroUsize::new(2).unwrap()).unwrap();
    assert_eq!(trained.flags().collect::<Vec<_>>(), ["-DCOST=25", "-DCOST=90"]);
    fs::write(project.path("candidates"), format!("-DCOST=1\n{trained}")).unwrap();

    let home = project.path("").display().to_string();
    let build = format!("cd '{home}' && gcc $TUNE_FLAGS -pthread work.c clock.c -o app");
    request = Request { build: Build::Shell(build), evaluations: NonZeroUsize::new(1), ..request };
    let tuned = search(&request);
    tuned.assert_measured(&["-DCOST=25"]);
    assert!(["-DCOST=1", "-DCOST=90"].iter().all(|flags| tuned.row(flags).status == "untried"));
    let left = Command::new(project.path("app")).args(["1", "steady"]).output().unwrap();
    assert!(left.stdout.ends_with(b"ticks 100\n"), "the original must be built again");
}
