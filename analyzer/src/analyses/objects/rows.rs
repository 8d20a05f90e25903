//! Turns each object's usage into its row.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use rewake_formats::tables::{ObjectRow, TableError};

use super::{
    fields::{self, Loops},
    usage::{Usage, Usages},
};
use crate::{analyses::Output, objects::Description};

pub fn write(usages: Usages, output: &mut Output) -> Result<(), TableError> {
    let objects = output.objects;
    let subject = output.subject;
    let mut by_id = BTreeMap::<usize, Usage>::new();
    for (key, usage) in usages.0 {
        if let Some(id) = objects.id(key) {
            by_id.entry(id).or_default().merge(usage);
        }
    }
    let loops = Loops::new(subject);
    output.tables.write(by_id.into_iter().map(|(id, usage)| {
        let object = objects.get(id);
        let mut row = ObjectRow {
            object: object.name.clone(),
            kind: object.description.kind().name().into(),
            source: object.description.source(subject.trace).into(),
            site: object.site.clone(),
            context_id: object.context_id,
            blocks: count(usage.blocks),
            bytes: count(usage.bytes),
            complete: usage.incomplete == 0,
            accesses: count(usage.accesses),
            loads: count(usage.loads),
            stores: count(usage.stores),
            untouched_bytes: count(usage.untouched),
            zero_bytes: count(usage.zero),
            ..ObjectRow::default()
        };
        let busiest =
            usage.sites.iter().max_by_key(|&(site, reach)| (reach.accesses, Reverse(site)));
        row.busiest_site_id = busiest.map(|(site, _)| site.0.into());
        // The others hold many variables, which have no type or pattern in common.
        if matches!(object.description, Description::Variable(..) | Description::Allocation { .. })
        {
            add_values(&mut row, &usage);
            add_pattern(&mut row, &usage);
            add_fields(&mut row, fields::of(&usage, |site| loops.around(subject, site)));
        }
        row
    }))
}

fn add_values(row: &mut ObjectRow, usage: &Usage) {
    let element = usage.ranges.element();
    row.element_type = element.map(|element| element.name().into());
    // What came from outside is seen only when the program loads it.
    let is_seen = usage.loaded >= usage.written_outside;
    row.narrower_type = usage.ranges.narrower().filter(|_| is_seen);
    row.values = count(usage.values);
    // Without a type, only zero means the same in every access.
    let dominant =
        usage.frequent_values.most_frequent().filter(|&(_, n)| is_seen && n > usage.values / 2);
    if let Some(((_, bits), times)) =
        dominant.filter(|&((_, bits), _)| bits == 0 || element.is_some())
    {
        row.dominant_value = Some(element.map_or("0".into(), |element| element.show(bits)));
        row.dominant_count = count(times);
    }
    for ((_, size), blocks) in usage.contents.counts() {
        row.replicas += count(blocks - 1);
        row.replica_bytes =
            row.replica_bytes.saturating_add(count(size.saturating_mul(blocks - 1)));
    }
}

fn add_pattern(row: &mut ObjectRow, usage: &Usage) {
    // A walk across a matrix is the news, though the loop that fills it makes as many steps.
    let stride = usage.strides.counts().rfind(|&(_, times)| times > usage.accesses / 4);
    if let Some(((length, goes_down), times)) = stride {
        row.stride = Some(if goes_down { -count(length) } else { count(length) });
        row.stride_count = count(times);
    }
    row.scattered = count(usage.scattered);
}

fn add_fields(row: &mut ObjectRow, fields: Option<fields::Fields>) {
    let Some(fields) = fields else { return };
    let show = |group: &Vec<Range<u64>>| {
        let ranges = group.iter().map(|range| match range.end - 1 {
            last if last == range.start => last.to_string(),
            last => format!("{}-{last}", range.start),
        });
        ranges.collect::<Vec<_>>().join(", ")
    };
    row.record_size = Some(count(fields.record_size));
    row.hot_fields = Some(fields.groups.iter().map(show).collect::<Vec<_>>().join("; "));
    row.hot_bytes = Some(fields.groups[0].iter().map(|range| count(range.end - range.start)).sum());
}

fn count(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
