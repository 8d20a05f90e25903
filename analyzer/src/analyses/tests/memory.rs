//! Runs with hardly any memory against runs with all they want.

use tempfile::TempDir;

use super::{
    driver::{analyze, files},
    objects,
    script::{Script, only},
    shards::assert_shards_equal_whole,
    streams,
};
use crate::{Options, maps::has_spilled};

/// Asserts that no file changes, and that values of some types have been on disk.
#[track_caller]
fn assert_spills_and_equals(script: &Script, name: &str, types: &[&str]) {
    let options = |memory| Options { memory, slice_length: Some(300), ..only(&[name]) };
    let [ample, tiny] = [None, Some(1 << 12)].map(|memory| {
        let directory = TempDir::new().unwrap();
        analyze(script, &options(memory), directory.path()).unwrap();
        files(directory.path())
    });
    assert!(ample == tiny);
    assert_shards_equal_whole(script, &options(Some(1 << 12)), 2);
    types.iter().for_each(|name| assert!(has_spilled(name), "{name}"));
}

#[test]
fn the_stacks_of_one_thread_go_to_disk() {
    assert_spills_and_equals(&streams::random(1, 1, 2000, 300), "reuse", &["reuse::lines::Page"]);
}

#[test]
fn the_stacks_and_ledgers_of_several_threads_go_to_disk() {
    let types = ["reuse::ledger::Use", "reuse::caches::Holders"];
    assert_spills_and_equals(&streams::random(2, 3, 2000, 20), "reuse", &types);
}

#[test]
fn the_lines_and_pages_of_sharing_go_to_disk() {
    let types = ["sharing::joiner::Group", "sharing::pages::Page"];
    assert_spills_and_equals(&streams::random(3, 3, 1200, 6), "sharing", &types);
}

#[test]
fn the_accounts_and_contents_of_objects_go_to_disk() {
    let types = ["objects::owner::Kept", "objects::contents::Page"];
    assert_spills_and_equals(&objects::unruly(2), "objects", &types);
}

#[test]
fn last_spatial_loads_go_to_disk() {
    assert_spills_and_equals(&objects::unruly(2), "spatial_load", &["spatial::Lasts"]);
}
