//! Measures how well an analysis divides into shards, and checks that their tables are the same.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use crate::process::{self, REWAKE};

const SHARDS: usize = 16;

/// CPU times, each over that of an uncut analysis.
#[derive(Clone, Copy)]
pub struct Shares {
    pub slowest: f64,
    pub merge: f64,
}

pub fn measure(directory: &Path, trace: &str, options: &[&str]) -> Result<Shares> {
    let outputs = tempfile::tempdir_in(directory)?;
    let trace = format!("../{trace}");
    let cpu = |words: &[&str]| {
        process::run(outputs.path(), &[&[REWAKE], words].concat(), 1).map(|ran| ran.0.cpu_seconds)
    };
    let analyze = |words: &[&str]| cpu(&[&["analyze", &trace, "-j", "1"], options, words].concat());
    let uncut = analyze(&["-o", "uncut"])?;
    let mut slowest = 0.0;
    for shard in (0..SHARDS).map(|index| format!("{index}/{SHARDS}")) {
        slowest = analyze(&["--shard", &shard, "-o", "shards"])?.max(slowest);
    }
    let merge = cpu(&["merge", "shards", "-o", "merged"])?;
    for entry in fs::read_dir(outputs.path().join("uncut"))? {
        let name = entry?.file_name();
        let [uncut, merged] =
            ["uncut", "merged"].map(|run| fs::read(outputs.path().join(run).join(&name)));
        ensure!(uncut? == merged?, "the merged {name:?} differs");
    }
    Ok(Shares { slowest: slowest / uncut, merge: merge / uncut })
}
