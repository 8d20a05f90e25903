//! Turns findings into rows of the `redundancy` table.

use rewake_formats::{
    tables::{RedundancyRow, TableError},
    trace::SiteId,
};

use super::{
    class::{self, Class},
    findings::{Findings, Kind, Traits, ZeroMap},
};
use crate::analyses::Output;

/// What tells rows apart, in the order that sorts them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: Kind,
    point: (SiteId, i64),
    other: Option<(SiteId, i64)>,
    class: Class,
    near: bool,
    object: Option<usize>,
    scope: Option<SiteId>,
}

pub fn write(findings: Findings, output: &mut Output) -> Result<(), TableError> {
    let (columns, classes) = (output.site_columns(), class::of_sites(output.subject));
    let (contexts, objects) = (output.contexts, output.objects);
    let mut sums = Vec::from_iter(findings.pairs.into_iter().map(|(pair, amount)| {
        let point = contexts.point(pair.point);
        let class = match classes[point.0.index()] {
            Class::Data if pair.traits.has(Traits::FRESH) => Class::FirstTouch,
            Class::Data if pair.traits.has(Traits::REUSED) => Class::Reused,
            class => class,
        };
        let (other, object) = (pair.other.map(|key| contexts.point(key)), objects.id(pair.object));
        let near = pair.traits.has(Traits::NEAR);
        let key = Key { kind: pair.kind, point, other, class, near, object, scope: pair.scope };
        (key, pair.object, amount)
    }));
    sums.sort_unstable_by_key(|sum| sum.0);
    sums.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        if is_same {
            kept.2 += next.2;
        }
        is_same
    });
    output.tables.write(sums.into_iter().map(|(key, object, amount)| {
        let other = key.other.map(|(site, _)| columns(site)).unwrap_or_default();
        let scope = key.scope.map(&columns).unwrap_or_default();
        let zero_map =
            findings.zero_maps.get(&key.point.0).filter(|_| key.kind == Kind::RedundantZero);
        RedundancyRow {
            kind: key.kind.name().into(),
            class: key.class.name().into(),
            exact: !key.near,
            site: columns(key.point.0),
            context_id: key.point.1,
            other_site_id: other.site_id,
            other_function: other.function,
            other_file: other.file,
            other_line: other.line,
            other_context_id: key.other.map(|(_, context_id)| context_id),
            object: objects.name(object).map(Into::into),
            scope_site_id: scope.site_id,
            scope_function: scope.function,
            scope_file: scope.file,
            scope_line: scope.line,
            zero_map: zero_map.map(|&ZeroMap { size, nonzero }| {
                (0..size).map(|byte| if nonzero >> byte & 1 == 0 { '0' } else { 'X' }).collect()
            }),
            count: amount.count as i64,
            bytes: amount.bytes as i64,
            ..RedundancyRow::default()
        }
    }))
}
