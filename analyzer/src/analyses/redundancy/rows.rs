//! Turns findings into rows of the `redundancy` table.

use rewake_formats::{
    tables::{RedundancyRow, TableError},
    trace::SiteId,
};

use super::findings::{Findings, Kind, Traits, ZeroMap};
use crate::{
    analyses::Output,
    facts::class::{self, Class},
};

/// What tells rows apart, in the order that sorts them. There can be millions, so ids are narrow.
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

pub fn write(findings: Findings, output: &mut Output) -> Result<(), TableError> {
    let (columns, classes) = (output.site_columns(), class::of_sites(output.subject));
    let (names, contexts, objects) = (output.names, output.contexts, output.objects);
    let point_of = |key| {
        let (site, context_id) = contexts.point(key);
        (site, context_id as u32)
    };
    let mut sums = Vec::from_iter(findings.pairs.into_iter().map(|(pair, amount)| {
        let point = point_of(pair.point);
        let class = match classes[point.0.index()] {
            Class::Data if pair.traits.has(Traits::FRESH) => Class::FirstTouch,
            Class::Data if pair.traits.has(Traits::REUSED) => Class::Reused,
            class => class,
        };
        let (other, object) =
            (pair.other.map(point_of), objects.id(pair.object).map(|id| id as u32));
        let near = pair.traits.has(Traits::NEAR);
        let key = Key { kind: pair.kind, point, other, class, near, object, scope: pair.scope };
        (key, amount)
    }));
    sums.sort_unstable_by_key(|sum| sum.0);
    sums.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        if is_same {
            kept.1 += next.1;
        }
        is_same
    });
    output.tables.write(sums.into_iter().map(|(key, amount)| {
        let other = key.other.map(|(site, _)| names.of(site)).unwrap_or_default();
        let scope = key.scope.map(|site| names.of(site)).unwrap_or_default();
        let zero_map =
            findings.zero_maps.get(&key.point.0).filter(|_| key.kind == Kind::RedundantZero);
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
    }))
}
