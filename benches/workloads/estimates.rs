//! Compares estimates from the representatives of phases with the exact figures.

use std::path::Path;

use anyhow::{Context, Result};
use rewake_formats::tables::{
    CacheLevelRow, MetricRow, PhaseRow, RedundancyRow, Results, Table, metric,
};

use crate::process::{self, REWAKE};

/// The same on every machine.
const CACHES: &str = "32K:8,512K:8,32M:16";
const KINDS: [(&str, &str); 4] = [
    ("dead_store", metric::BYTES_STORED),
    ("silent_store", metric::BYTES_STORED),
    ("redundant_load", metric::BYTES_LOADED),
    ("redundant_zero", metric::BYTES_LOADED),
];

pub struct Estimates {
    pub phases: f64,
    /// The share of the instructions that was analyzed.
    pub sampled: f64,
    /// How many times less CPU time the estimate takes.
    pub saving: f64,
    /// Each level's misses for a reference, and then each kind's fraction: exact, and estimated.
    pub shares: Vec<(f64, f64)>,
}

pub fn compare(directory: &Path, trace: &str) -> Result<Estimates> {
    let analyze = |name: &str, flags: &[&str]| -> Result<_> {
        let words = [REWAKE, "analyze", trace, "-o", name, "--only", "redundancy,cache"];
        let (usage, _) =
            process::run(directory, &[&words, flags, &["--cache", CACHES]].concat(), 1)?;
        Ok((Results::open(&directory.join(name))?, usage.cpu_seconds))
    };
    let (exact, estimate) = (analyze("exact", &[])?, analyze("estimate", &["--representatives"])?);
    let last_phase = rows::<PhaseRow>(&estimate.0)?.iter().map(|row| row.phase).max();
    Ok(Estimates {
        phases: last_phase.map_or(0.0, |last| last as f64 + 1.0),
        sampled: figure(&estimate.0, metric::SAMPLED_INSTRUCTIONS)?
            / figure(&exact.0, metric::INSTRUCTIONS)?,
        saving: exact.1 / estimate.1,
        shares: shares(&exact.0)?.into_iter().zip(shares(&estimate.0)?).collect(),
    })
}

fn rows<T: Table>(results: &Results) -> Result<Vec<T>> {
    results.read()?.context(T::NAME)
}

pub fn figure(results: &Results, name: &'static str) -> Result<f64> {
    let row = rows::<MetricRow>(results)?.into_iter().find(|row| row.name == name);
    Ok(row.context(name)?.value as f64)
}

fn shares(results: &Results) -> Result<Vec<f64>> {
    let mut levels = rows::<CacheLevelRow>(results)?;
    levels.retain(|row| row.unit == "cache");
    let references = levels.first().context("no cache")?.counts.accesses as f64;
    let mut shares: Vec<_> =
        levels.iter().map(|row| row.counts.misses as f64 / references).collect();
    for (kind, whole) in KINDS {
        let mut bytes = 0;
        results.visit(|row: RedundancyRow| bytes += row.bytes * i64::from(row.kind == kind))?;
        shares.push(bytes as f64 / figure(results, whole)?);
    }
    Ok(shares)
}

/// Prints each exact share as a percentage, and the estimate's relative error.
pub fn print(all: &[(&str, Estimates)]) {
    let names = ["L1", "L2", "L3"].into_iter().chain(KINDS.map(|kind| kind.0));
    let heading: String = names.map(|name| format!("{name:>19}")).collect();
    println!("\n{:<13} phases  sampled  faster{heading}", "estimates");
    for (name, Estimates { phases, sampled, saving, shares }) in all {
        print!("{name:<13}{phases:>7}{:>8.1}%{saving:>7.1}x", 100.0 * sampled);
        for (exact, estimate) in shares {
            print!("{:>9.4}% {:>+7.1}%", 100.0 * exact, 100.0 * (estimate / exact - 1.0));
        }
        println!();
    }
}
