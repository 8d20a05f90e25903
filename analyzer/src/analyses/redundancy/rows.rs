//! Turns findings into rows of the `redundancy` table.

use rewake_formats::{
    tables::{RedundancyRow, TableError},
    trace::SiteId,
};

use super::{
    findings::{Amount, Findings, Kind, Pair, Trait, ZeroMap},
    loads::Loops,
};
use crate::{
    analyses::{Output, output::TASK_ROWS},
    engine::Crew,
    facts::class::{self, Class},
};

/// What tells rows apart, in the order that sorts them. Ids are narrow, to save memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: Kind,
    point: (SiteId, u32),
    other: Option<(SiteId, u32)>,
    class: Class,
    near: bool,
    object: Option<u32>,
    scope: Option<SiteId>,
}

pub fn write(
    Findings { pairs, zero_maps }: Findings,
    loops: Option<&Loops>,
    output: &mut Output,
) -> Result<(), TableError> {
    let columns = output.site_columns();
    let classes = class::of_sites(output.subject);
    let names = output.names;
    let contexts = output.contexts;
    let objects = output.objects;
    let point_of = |key| {
        let (site, context_id) = contexts.point(key);
        (site, context_id as u32)
    };
    let keyed = |&(pair, amount): &(Pair, Amount)| {
        let point = point_of(pair.point());
        let class = match classes[point.0.index()] {
            Class::Data if pair.has(Trait::Fresh) => Class::FirstTouch,
            Class::Data if pair.has(Trait::Reused) => Class::Reused,
            class => class,
        };
        let key = Key {
            kind: pair.kind(),
            point,
            other: pair.other().map(point_of),
            class,
            near: pair.has(Trait::Near),
            object: objects.id(pair.object()).map(|id| id as u32),
            scope: loops.and_then(|loops| loops.name(pair.scope())),
        };
        (key, amount)
    };
    let row = |&(key, amount): &(Key, Amount)| {
        let other = key.other.map(|(site, _)| names.of(site)).unwrap_or_default();
        let scope = key.scope.map(|site| names.of(site)).unwrap_or_default();
        let zero_map = zero_maps.get(&key.point.0).filter(|_| key.kind == Kind::RedundantZero);
        RedundancyRow {
            kind: key.kind.name().into(),
            class: key.class.name().into(),
            exact: !key.near,
            site: columns(key.point.0),
            context_id: key.point.1.into(),
            other_site_id: key.other.map(|(site, _)| site.0.into()),
            other_function: other.function.map(Into::into),
            other_file: other.file.map(Into::into),
            other_line: other.line.map(Into::into),
            other_context_id: key.other.map(|(_, context_id)| context_id.into()),
            object: key.object.map(|id| objects.get(id as usize).name.clone()),
            scope_site_id: key.scope.map(|site| site.0.into()),
            scope_function: scope.function.map(Into::into),
            scope_file: scope.file.map(Into::into),
            scope_line: scope.line.map(Into::into),
            zero_map: zero_map.map(|&ZeroMap { size, nonzero }| {
                (0..size).map(|byte| if nonzero >> byte & 1 == 0 { '0' } else { 'X' }).collect()
            }),
            count: amount.count as i64,
            bytes: amount.bytes as i64,
            ..RedundancyRow::default()
        }
    };
    let parts = Crew::within_task(output.timings, output.subject.options.jobs, |crew| {
        let runs = crew
            .map("sort", pairs.chunks(TASK_ROWS), |part| summed(part.iter().map(keyed).collect()));
        drop(pairs);
        merged(runs, crew)
    });
    // The parts' sizes depend on the order of the pairs, which the file must not show.
    output.write_large(parts.iter().map(Vec::len).sum(), |range| {
        parts.iter().flatten().skip(range.start).take(range.len()).map(row)
    })
}

/// Sorts, and adds up what has the same key.
fn summed(mut sums: Vec<(Key, Amount)>) -> Vec<(Key, Amount)> {
    sums.sort_unstable_by_key(|sum| sum.0);
    sums.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        if is_same {
            kept.1 += next.1;
        }
        is_same
    });
    sums.shrink_to_fit();
    sums
}

/// Joins sorted runs into consecutive parts. Each task takes one range of keys from them all.
fn merged(runs: Vec<Vec<(Key, Amount)>>, crew: &mut Crew) -> Vec<Vec<(Key, Amount)>> {
    const SAMPLES: usize = 16;
    let mut bounds = Vec::from_iter(
        runs.iter().flat_map(|run| run.iter().step_by(TASK_ROWS / SAMPLES)).map(|sum| sum.0),
    );
    bounds.sort_unstable();
    let bounds = Vec::from_iter(bounds.into_iter().step_by(SAMPLES));
    crew.map("sort", 0..bounds.len(), |index| {
        let place = |run: &[(Key, Amount)], index: usize| {
            bounds.get(index).map_or(run.len(), |&bound| run.partition_point(|sum| sum.0 < bound))
        };
        summed(
            runs.iter()
                .flat_map(|run| &run[place(run, index)..place(run, index + 1)])
                .copied()
                .collect(),
        )
    })
}
