//! Joined shards against the uncut run.

use std::path::Path;

use tempfile::TempDir;

use super::{
    contexts,
    driver::{analyze, files},
    script::{Script, only},
    streams,
};
use crate::{
    MergeOptions, Options, Shard, ShardFile, Watchers, analyze_shard, merge_shards, shard_sets,
};

/// Asserts that `count` shards give the same files, byte for byte, as one run.
#[track_caller]
pub fn assert_shards_equal_whole(script: &Script, options: &Options, count: u32) {
    let ([whole, shards, merged], trace) =
        ([(); 3].map(|()| TempDir::new().unwrap()), script.trace());
    let options = &script.sliced(options);
    analyze(script, options, whole.path()).unwrap();
    for shard in Shard::all(count) {
        analyze_shard(
            (&trace, Path::new("t")),
            script,
            options,
            shard,
            shards.path(),
            Watchers::NONE,
        )
        .unwrap();
    }
    let sets = shard_sets(ShardFile::list(shards.path()).unwrap()).unwrap();
    let merging = MergeOptions { jobs: options.jobs, memory: options.memory, force: false };
    merge_shards(&trace, script, &sets[0], merged.path(), merging, Watchers::NONE.progress)
        .unwrap();
    let (whole, merged) = (files(whole.path()), files(merged.path()));
    assert_eq!(whole.len(), merged.len());
    let differing = whole.iter().zip(&merged).filter(|(a, b)| a != b).map(|(a, _)| &a.0);
    assert_eq!(Vec::from_iter(differing), [""; 0], "with {count} shards");
}

#[test]
fn random_accesses_give_the_same_tables() {
    for seed in 0..12 {
        let script = streams::random(seed, 1 + seed as usize % 3, 600, 2);
        assert_shards_equal_whole(&script, &only(&["all"]), [2, 3, 40][seed as usize / 4]);
    }
}

#[test]
fn random_calls_give_the_same_contexts() {
    for seed in 0..12 {
        assert_shards_equal_whole(
            &contexts::random(seed).0,
            &Options::default(),
            2 + seed as u32 % 4,
        );
    }
}
