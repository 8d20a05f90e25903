//! Runs in many slices against the run in one.

use std::num::NonZeroUsize;

use tempfile::TempDir;

use super::{
    driver::{analyze, files},
    script::Script,
    shards::assert_shards_equal_whole,
};
use crate::Options;

/// Asserts that no file depends on the slices' length, the jobs, the memory or the shards.
#[track_caller]
pub fn assert_slices_equal_whole(script: &Script, options: &Options) {
    let run = |length: u64, jobs: usize, memory: Option<u64>| {
        let directory = TempDir::new().unwrap();
        let jobs = NonZeroUsize::new(jobs).unwrap();
        let options = Options { slice_length: Some(length), jobs, memory, ..options.clone() };
        analyze(script, &options, directory.path()).unwrap();
        files(directory.path())
    };
    let whole = run(u64::MAX, 1, None);
    for (length, jobs, memory) in [(1, 2, None), (7, 1, Some(1 << 14)), (60, 3, None)] {
        let sliced = run(length, jobs, memory);
        assert_eq!(whole.len(), sliced.len());
        let differing = whole.iter().zip(&sliced).filter(|(a, b)| a != b).map(|(a, _)| &a.0);
        assert_eq!(Vec::from_iter(differing), [""; 0], "in slices of {length}");
    }
    assert_shards_equal_whole(script, &Options { slice_length: Some(5), ..options.clone() }, 3);
}
