//! What the report says about each analysis: a verdict, and findings with the largest first.

mod origin;
mod redundancy;
mod reuse;
mod triviality;

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::tables::{SiteColumns, SiteRow, TableError};

use crate::{
    places::{Place, Places, in_c_library},
    run::{Run, total},
};

/// Waste below this share of the run is not worth a change.
const WORTHWHILE_SHARE: f64 = 0.01;

/// Nor is waste that happens fewer times than this, though it may be much of a very short run.
const WORTHWHILE_TIMES: u64 = 500;

/// One analysis, or one kind of redundancy.
pub(crate) struct Section<'r> {
    pub title: &'static str,
    /// How much the program's own code wastes, in words.
    pub amount: String,
    /// The same, to compare.
    pub waste: Waste,
    /// Rows of a small table: a label, then its cells.
    pub table: Vec<(String, Vec<String>)>,
    pub findings: Vec<Finding<'r>>,
    /// How much was left out as nothing that a programmer can fix, if that is worth a mention.
    pub folded: Option<String>,
}

/// The waste of one kind at one place.
pub(crate) struct Finding<'r> {
    /// The instruction that wastes most there.
    pub site: &'r SiteRow,
    pub waste: Waste,
    /// How much of the section's whole it is, in words.
    pub amount: String,
    /// What happens.
    pub detail: String,
    /// The context id of each of its rows, with that row's part of the waste.
    pub contexts: Vec<(i64, i64)>,
    /// What to try.
    pub advice: &'static str,
}

/// An amount of waste, in terms that compare across analyses.
#[derive(Clone, Copy)]
pub(crate) struct Waste {
    /// Its share of the run's cost, or of its memory accesses, which are much of that cost.
    pub share: f64,
    pub is_worthwhile: bool,
}

impl Waste {
    fn new(part: u64, whole: u64, times: u64) -> Self {
        let share = part as f64 / whole.max(1) as f64;
        Self { share, is_worthwhile: share >= WORTHWHILE_SHARE && times >= WORTHWHILE_TIMES }
    }
}

/// A section for each analysis that ran.
pub(crate) fn all<'r>(run: &'r Run, places: &Places) -> Result<Vec<Section<'r>>, TableError> {
    let mut sections = Vec::from_iter(triviality::section(run)?);
    sections.extend(redundancy::sections(run, places)?);
    sections.extend(reuse::sections(run)?);
    for section in &mut sections {
        section.findings.sort_by(|a, b| b.waste.share.total_cmp(&a.waste.share));
        for finding in section.findings.iter_mut().filter(|f| in_c_library(&f.site.site)) {
            finding.advice =
                "look at the callers of this C library code: call it less, or on less data";
        }
    }
    Ok(sections)
}

/// The rows of each key, in the keys' order.
fn group<'t, T, K: Ord>(
    rows: impl IntoIterator<Item = &'t T>,
    key: impl Fn(&'t T) -> K,
) -> Vec<Vec<&'t T>> {
    let mut groups = BTreeMap::<K, Vec<&T>>::new();
    for row in rows {
        groups.entry(key(row)).or_default().push(row);
    }
    groups.into_values().collect()
}

/// The rows of each place in the program.
fn by_place<'t, T>(rows: &[&'t T], site: impl Fn(&T) -> &SiteColumns) -> Vec<Vec<&'t T>> {
    group(rows.iter().copied(), |row| Place::of(site(row)))
}

/// The first row of the key whose rows weigh most together.
fn heaviest<'t, T, K: Ord>(
    rows: &[&'t T],
    key: impl Fn(&'t T) -> K,
    weight: impl Fn(&T) -> i64,
) -> Option<&'t T> {
    let groups = group(rows.iter().copied(), key);
    groups.iter().min_by_key(|rows| Reverse(sum(rows, &weight))).map(|rows| rows[0])
}

fn sum<T>(rows: &[&T], column: impl Fn(&T) -> i64) -> u64 {
    total(rows.iter().map(|row| column(row)))
}
