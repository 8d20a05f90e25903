//! Writes the tables `phases` and `stable_calls`.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::{
    calls::Pattern,
    tables::{PhaseRow, StableCallRow, TableError},
    trace::SiteId,
};

use super::{Findings, Phases, calls::Function, vectors::Summary};
use crate::{analyses::Output, names::Names};

/// A function is hot if its calls run one in this many instructions.
const HOT: u64 = 100;
/// Calls do the same work if their instructions differ by at most this share.
const TOLERANCE: f64 = 0.05;

pub fn write_phases(
    phases: &Phases,
    found: &Findings,
    output: &mut Output,
) -> Result<(), TableError> {
    let clusters = phases.clusters(found);
    let columns = output.site_columns();
    let mut rows = Vec::new();
    for (&interval, summary) in &found.intervals {
        let phase = clusters.phases[interval];
        let range = phases.timeline.range(interval);
        let representative = clusters.representatives[phase] == interval;
        let share = clusters.size(phase) as f64 / clusters.phases.len() as f64;
        let weight = if representative { share / (range.end - range.start) as f64 } else { 0.0 };
        let site = busiest(summary, output.names).map(&columns).unwrap_or_default();
        rows.extend(summary.threads.iter().map(|(thread, &instructions)| PhaseRow {
            thread: thread.0.into(),
            interval: interval as i64,
            phase: phase as i64,
            representative,
            weight: weight * instructions as f64,
            start: range.start as i64,
            stop: range.end as i64,
            instructions: instructions as i64,
            site: site.clone(),
        }));
    }
    output.tables.write(rows)
}

fn busiest(summary: &Summary, names: &Names) -> Option<SiteId> {
    let mut functions = BTreeMap::<_, (u64, (u64, SiteId))>::new();
    for (&site, &count) in &summary.blocks {
        let name = names.of(site);
        let (all, most) = functions.entry((name.module, name.outer_function)).or_default();
        *all += count;
        *most = (count, site).max(*most);
    }
    functions.into_values().max().map(|(_, (_, site))| site)
}

pub fn write_calls(
    mut functions: Vec<(SiteId, Function)>,
    output: &mut Output,
) -> Result<(), TableError> {
    let least = output.subject.trace.instructions() / HOT;
    let columns = output.site_columns();
    functions.retain(|(_, function)| function.instructions > least);
    functions.sort_by_key(|(site, function)| (Reverse(function.own_instructions), *site));
    output.tables.write(functions.into_iter().map(|(site, function)| {
        let mut work = Vec::from(function.work);
        let pattern = Pattern::find(&work, TOLERANCE);
        work.sort_unstable();
        StableCallRow {
            site: columns(site),
            calls: function.calls as i64,
            instructions: function.instructions as i64,
            own_instructions: function.own_instructions as i64,
            thread: function.thread.0.into(),
            median_instructions: work[work.len() / 2] as i64,
            period: pattern.as_ref().map(|pattern| pattern.period as i64),
            classes: pattern.as_ref().map(|pattern| pattern.classes.len() as i64),
            accuracy: pattern.as_ref().map(|pattern| pattern.accuracy),
            stable: pattern.is_some_and(|pattern| pattern.is_stable()),
        }
    }))
}
