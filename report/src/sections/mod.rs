//! What the report says about each analysis: a verdict, and findings with the largest first.

mod cache;
pub(crate) mod estimate;
mod objects;
mod origin;
mod redundancy;
mod repeats;
pub(crate) mod reuse;
mod sharing;
mod triviality;

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::tables::{SiteColumns, TableError};

use crate::{
    identity, intervals,
    model::Section,
    places::{Place, in_c_library},
    run::{Run, total},
    threads::side_by_side,
    verdict,
};

/// Makes the sections of one analysis; none if it did not run. It gets the arguments of [`sections`].
type Maker = for<'r> fn(&'r Run, usize) -> Result<Vec<Section<'r>>, TableError>;

/// In the order of the report.
const MAKERS: &[Maker] = &[
    // One line for each analysis.
    |run, _| triviality::sections(run),
    redundancy::sections,
    |run, _| repeats::sections(run),
    |run, _| reuse::sections(run),
    |run, _| cache::sections(run),
    |run, _| sharing::sections(run),
    |run, _| objects::sections(run),
];

/// A section for each kind of waste that was looked for, and that the run's filter selects. Each has
/// the findings that are worth a change, and at least the `listed` largest.
pub fn sections<'r>(run: &'r Run, listed: usize) -> Result<Vec<Section<'r>>, TableError> {
    // The first keeps to one core, and fills the gaps that the others leave.
    let (first, others) = MAKERS.split_at(1);
    let (later, sections) = side_by_side(|| make(others, run, listed), || make(first, run, listed));
    let mut sections = sections?;
    sections.extend(later?);
    if let Some(reuse) = sections.iter_mut().find(|section| section.analysis == "reuse") {
        reuse.notes.extend(estimate::sentences(run)?);
    }
    let wanted = &run.filter.analyses;
    let is_named = |s: &Section| wanted.iter().any(|name| name == s.analysis || name == s.kind);
    sections.retain(|section| wanted.is_empty() || is_named(section));
    sections.retain(|section| section.by_thread || !run.tells_threads_apart());
    for section in &mut sections {
        section.findings.sort_by(|a, b| b.waste.weight.total_cmp(&a.waste.weight));
        intervals::add(run, section);
        for finding in &mut section.findings {
            finding.analysis = section.analysis;
            finding.kind = section.kind;
            // Advice on sharing is about the data, whatever code touches it.
            let is_about_code = section.analysis != "sharing";
            if is_about_code && finding.site.is_some_and(|row| in_c_library(&row.site)) {
                finding.fix = CALL_IT_LESS.into();
            }
        }
    }
    verdict::add_doubts(run, &mut sections);
    identity::assign(run, &mut sections);
    Ok(sections)
}

fn make<'r>(makers: &[Maker], run: &'r Run, listed: usize) -> Result<Vec<Section<'r>>, TableError> {
    let mut sections = Vec::new();
    for make in makers {
        sections.extend(make(run, listed)?);
    }
    Ok(sections)
}

const CALL_IT_LESS: &str =
    "look at the callers of this C library code: call it less, or on less data";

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
