//! The intervals of an estimate, for each section and finding.
//!
//! The table has them for whole kinds and for single sites. A section or a finding, whose rows are
//! chosen in other ways, gets the same margins in proportion.

use std::collections::{BTreeMap, HashMap};

use rewake_formats::tables::{EstimateRow, estimate, metric};

use crate::{
    model::{Finding, Interval, Section, Waste},
    run::{Run, total},
    text::{count, percent},
};

/// A finding has an interval if its sites with rows have this share of it. What is charged to the caller
/// of a library has none.
const LEAST_COVERED: f64 = 0.9;

/// The figures of the whole run; none if its counts are exact.
pub(crate) fn of_run<'r>(run: &'r Run) -> impl Iterator<Item = &'r EstimateRow> {
    run.estimates.iter().filter(|row| row.site.site_id.is_none())
}

/// Gives a section and its findings their intervals, also in words.
pub(crate) fn add(run: &Run, section: &mut Section) {
    if section.analysis == "cache" {
        return section.notes.extend(of_levels(run, section.kind));
    }
    // Sites do not tell threads apart.
    if run.tells_threads_apart() {
        return;
    }
    let figure = match section.kind {
        "trivial_operation" => metric::EXPECTED_BENEFIT,
        kind => kind,
    };
    let mut rows = HashMap::new();
    for row in run.estimates.iter().filter(|row| row.figure == figure) {
        // The class `data` is what a section shows, where the kind has classes.
        if row.part.as_deref() == Some(estimate::DATA) || !rows.contains_key(&row.site.site_id) {
            rows.insert(row.site.site_id, row);
        }
    }
    if let Some(whole) = rows.get(&None).filter(|_| run.filter.describe().is_none()) {
        let (low, high) = in_proportion(whole, section.waste.amount);
        let words = set(&mut section.waste, low, high);
        section.summary += &format!(" ({words})");
    }
    for finding in &mut section.findings {
        if let Some((low, high)) = of_finding(finding, &rows) {
            let words = set(&mut finding.waste, low, high);
            finding.explanation += &format!(". Its share is {words}");
        }
    }
}

fn of_finding(finding: &Finding, rows: &HashMap<Option<i64>, &EstimateRow>) -> Option<(f64, f64)> {
    let mut amounts = BTreeMap::<_, u64>::new();
    for part in finding.parts.iter().filter(|part| part.site_id.is_some()) {
        let amount = amounts.entry(part.site_id).or_default();
        *amount = amount.saturating_add(total([part.amount]));
    }
    let all: f64 = amounts.values().map(|&amount| amount as f64).sum();
    let mut covered = 0.0;
    let mut low = 0.0;
    let mut high = 0.0;
    for (site, amount) in amounts {
        let Some(row) = rows.get(&site).filter(|row| total([row.estimate]) >= amount) else {
            continue;
        };
        let ends = in_proportion(row, amount);
        covered += amount as f64;
        low += ends.0;
        high += ends.1;
    }
    let scale = finding.waste.amount as f64 / covered;
    (covered > 0.0 && covered >= LEAST_COVERED * all).then_some((low * scale, high * scale))
}

/// The ends for a part of a row's estimate. All that is unknown might be in that part.
fn in_proportion(row: &EstimateRow, amount: u64) -> (f64, f64) {
    let share = amount as f64 / row.estimate.max(1) as f64;
    let unknown = row.unknown as f64;
    (row.low as f64 * share, (row.high as f64 - unknown) * share + unknown)
}

/// Returns the interval in words.
fn set(waste: &mut Waste, low: f64, high: f64) -> String {
    let low = (low.round() as u64).min(waste.amount);
    let high = (high.round() as u64).min(waste.whole).max(waste.amount);
    waste.interval = Some(Interval { low, high });
    format!("{} to {}", percent(low, waste.whole), percent(high, waste.whole))
}

/// A sentence for each level of the caches or of the TLBs.
fn of_levels<'r>(run: &'r Run, kind: &'r str) -> impl Iterator<Item = String> {
    of_run(run).filter(move |row| row.figure == kind).filter_map(|row| {
        let [low, high] = [row.low, row.high].map(|end| count(total([end])));
        Some(format!("{} has {low} to {high} misses.", row.part.as_ref()?))
    })
}
