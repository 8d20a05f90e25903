//! Compares estimates with the exact figures: those from representatives, and those within a budget.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};
use rewake_formats::tables::{
    CacheLevelRow, EstimateRow, MetricRow, PhaseRow, RedundancyRow, Results, ReuseSiteRow, Table,
    TrivialityRow, estimate, metric,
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

/// The budget's share of the exact analysis's wall time.
const BUDGET_SHARE: f64 = 0.25;
const TOTALS: [&str; 6] =
    [metric::EXPECTED_BENEFIT, KINDS[0].0, KINDS[1].0, KINDS[2].0, KINDS[3].0, "far_reuse"];

/// The default analyses within a budget.
pub struct Budgeted {
    /// Its wall time over the budget.
    time: f64,
    sampled: f64,
    /// For each of [`TOTALS`]: the exact figure, and its row.
    totals: Vec<(i64, EstimateRow)>,
    /// Whether each interval holds the exact figure: those of the whole run, and those of sites.
    of_run: Vec<bool>,
    of_sites: Vec<bool>,
}

/// A figure, its part and its site.
type Key = (String, Option<String>, Option<i64>);

pub fn compare_budget(directory: &Path, trace: &str) -> Result<Budgeted> {
    let analyze = |name: &str, flags: &[&str]| -> Result<_> {
        let words = [REWAKE, "analyze", trace, "-o", name];
        let (usage, _) = process::run(directory, &[&words, flags].concat(), 1)?;
        Ok((Results::open(&directory.join(name))?, usage.seconds))
    };
    let (exact, exact_seconds) = analyze("unbudgeted", &[])?;
    let budget = BUDGET_SHARE * exact_seconds;
    let (estimate, seconds) = analyze("budgeted", &["--budget", &budget.to_string()])?;
    let mut found = Budgeted {
        time: seconds / budget,
        sampled: figure(&estimate, metric::SAMPLED_INSTRUCTIONS)?
            / figure(&exact, metric::INSTRUCTIONS)?,
        totals: Vec::new(),
        of_run: Vec::new(),
        of_sites: Vec::new(),
    };
    let figures = exact_figures(&exact)?;
    for row in rows::<EstimateRow>(&estimate)? {
        let key = (row.figure.clone(), row.part.clone(), row.site.site_id);
        let exact = figures.get(&key).copied().unwrap_or(0);
        let all = if key.2.is_none() { &mut found.of_run } else { &mut found.of_sites };
        all.push((row.low..=row.high).contains(&exact));
        if key.1.is_none() && key.2.is_none() && TOTALS.contains(&key.0.as_str()) {
            found.totals.push((exact, row));
        }
    }
    found.totals.sort_by_key(|(_, row)| TOTALS.iter().position(|&name| name == row.figure));
    Ok(found)
}

/// All that an estimate of the default analyses may have a row for.
fn exact_figures(results: &Results) -> Result<HashMap<Key, i64>> {
    let mut sums = HashMap::<Key, i64>::new();
    let mut add = |figure: &str, part: Option<&str>, sites: &[Option<i64>], amount: i64| {
        for &site in sites {
            *sums.entry((figure.into(), part.map(Into::into), site)).or_default() += amount;
        }
    };
    results.visit(|row: MetricRow| add(&row.name, None, &[None], row.value))?;
    results.visit(|row: RedundancyRow| {
        let amount = row.instructions.unwrap_or(row.bytes);
        for part in [None, Some(&*row.class)] {
            add(&row.kind, part, &[None, row.site.site_id], amount);
        }
    })?;
    results.visit(|row: TrivialityRow| {
        add(metric::EXPECTED_BENEFIT, None, &[row.site.site_id], row.expected_benefit);
        add(metric::BRANCH_BENEFIT, None, &[row.site.site_id], row.branch_benefit.max(0));
    })?;
    let far = (estimate::FAR_REUSE_BYTES as f64 / figure(results, metric::LINE_SIZE)?) as i64;
    results.visit(|row: ReuseSiteRow| {
        let figure = match &*row.outcome {
            _ if row.profile != "prd" => return,
            "coherence" => "coherence_miss",
            _ if row.distance_min >= Some(far) => "far_reuse",
            _ => return,
        };
        add(figure, None, &[None, row.site.site_id], row.count);
    })?;
    Ok(sums)
}

/// Prints each total's relative error, with the ends of its interval in the same terms.
pub fn print_budgets(all: &[(&str, Budgeted)]) {
    let heading: String = TOTALS.map(|name| format!("{name:>28}")).concat();
    println!("\n{:<13}  time sampled  held, run  held, sites{heading}", "budget");
    let held = |all: &[bool]| format!("{}/{}", all.iter().filter(|&&it| it).count(), all.len());
    for (name, Budgeted { time, sampled, totals, of_run, of_sites }) in all {
        let percent = 100.0 * sampled;
        print!("{name:<13}{time:>6.2}{percent:>7.1}%{:>11}{:>13}", held(of_run), held(of_sites));
        for (exact, row) in totals {
            let error = |figure: i64| 100.0 * (figure - exact) as f64 / (*exact).max(1) as f64;
            let [error, low, high] = [row.estimate, row.low, row.high].map(error);
            print!("{:>28}", format!("{error:+.1}% ({low:+.0} to {high:+.0})"));
        }
        println!();
    }
}
