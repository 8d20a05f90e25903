//! Asks where the values of the top findings came from, and fills the origin columns.

use std::cmp::Reverse;

use rewake_formats::tables::TrivialityRow;

use super::{
    Triviality,
    findings::{Cause, Findings},
    rule::{Lane, Operand, Value},
};
use crate::{
    analyses::Output,
    engine::{Observer, Start},
    events::{Role, Steps},
    origin::{self, Origin, Query, Recorder, Writes},
};

/// This many causes are followed for their expected benefit, and this many for their branch benefit.
const TOP: usize = 16;
/// A cause is major if it is worth one in so many of the total cost.
const MAJOR_PART: u64 = 100;

/// Adds the stores to another observer's findings.
pub struct WithStores<O> {
    observer: O,
    /// None in a sample, since an estimate sees too few.
    recorder: Option<Recorder>,
}

impl<O> WithStores<O> {
    pub fn new(observer: O, start: &Start) -> Self {
        let recorder = || Recorder::new(start.slice, start.slices);
        Self { observer, recorder: (start.role == Role::Exact).then(recorder) }
    }
}

impl<O: Observer<Findings>> Observer<Findings> for WithStores<O> {
    fn feed(&mut self, steps: &Steps) {
        // Triviality leaves nothing to the next slice, so it needs no warm-up.
        if steps.role != Role::WarmUp {
            self.observer.feed(steps);
        }
        self.recorder.iter_mut().for_each(|recorder| recorder.feed(steps));
    }

    fn finish(self: Box<Self>) -> Findings {
        let stores = self.recorder.map(Recorder::finish).unwrap_or_default();
        Findings { stores, ..Box::new(self.observer).finish() }
    }
}

/// `causes` has the cause of each row. Equal ones are together.
pub fn fill(
    analysis: &Triviality,
    output: &Output,
    total_cost: u64,
    stores: Writes,
    causes: &[Cause],
    mut rows: &mut [TrivialityRow],
) {
    let mut findings = Vec::new();
    for same in causes.chunk_by(|a, b| a == b) {
        let rows = rows.split_off_mut(..same.len()).expect("each row has a cause");
        if !output.names.of(same[0].site).in_loader {
            findings.extend(query(analysis, same[0], rows, total_cost).map(|query| (query, rows)));
        }
    }
    let mut top = Vec::new();
    let benefits: [fn(&TrivialityRow) -> i64; 2] = [|r| r.expected_benefit, |r| r.branch_benefit];
    for benefit in benefits {
        findings.sort_by_cached_key(|(_, rows)| Reverse(rows.iter().map(benefit).sum::<i64>()));
        top.extend(findings.drain(..findings.len().min(TOP)));
    }
    let (queries, rows): (Vec<_>, Vec<_>) = top.into_iter().unzip();
    let stores = output.samples.is_none().then_some(stores);
    let finder = output.origins.expect("the analysis says that it finds origins");
    let origins = finder.find(queries, stores, output.objects.first_keys(), output.timings);
    for (rows, origin) in rows.into_iter().zip(origins) {
        if let Some(origin) = origin {
            rows.iter_mut().for_each(|row| describe(output, &origin, row));
        }
    }
}

/// None if the condition never held in all lanes, or is about several operands.
fn query(
    analysis: &Triviality,
    cause: Cause,
    rows: &[TrivialityRow],
    total_cost: u64,
) -> Option<Query> {
    let sum = |column: fn(&TrivialityRow) -> i64| rows.iter().map(column).sum::<i64>() as u64;
    let rule = analysis.rule(cause.site, cause.entry);
    let condition = rule.conditions.get(usize::from(cause.number))?;
    let is_last = condition.operand + 1 == rule.operands.len();
    let (lane_bytes, lanes) = match rule.lane {
        _ if rule.one_count && is_last => (8, 1),
        Lane::Integer(size) | Lane::Float(size) => (size, rule.lanes),
    };
    let value = if let Lane::Float(_) = rule.lane {
        origin::Value::Float(if condition.value == Value::One { 1.0 } else { 0.0 })
    } else {
        let whole = u64::MAX >> (64 - 8 * lane_bytes) >> if rule.low_halves { 32 } else { 0 };
        let mask = rule.count_mask.filter(|_| is_last).unwrap_or(whole);
        origin::Value::Integer { bits: condition.value.bits(mask), mask }
    };
    let query = Query {
        site: cause.entry.unwrap_or(cause.site),
        call: cause.entry.map(|_| cause.site),
        register: match rule.operands[condition.operand] {
            Operand::Register(register) | Operand::Pair(_, register) => Some(register),
            Operand::Memory | Operand::Immediate => None,
        },
        lane_bytes,
        lanes,
        value,
        held: sum(|row| row.trivial),
        is_major: sum(|row| row.expected_benefit) >= total_cost / MAJOR_PART,
    };
    (query.held > 0).then_some(query)
}

fn describe(output: &Output, origin: &Origin, row: &mut TrivialityRow) {
    let name = origin.site.map(|site| output.names.of(site)).unwrap_or_default();
    // A line of `std::fill` or of a fortified `memset` is as useless as one in the library.
    let is_in_header = name.file.is_some_and(|file| file.starts_with("/usr/include/"));
    let (function, file, line) = match is_in_header {
        true => (name.outer_function, name.outer_file, name.outer_line),
        false => (name.function, name.file, name.line),
    };
    row.origin_function = function.map(Into::into);
    row.origin_file = file.map(Into::into);
    row.origin_line = line.map(Into::into);
    row.origin_site_id = origin.site.map(|site| site.0.into());
    row.origin_kind = Some(origin.kind.name().into());
    let object = origin.object.and_then(|key| output.objects.name_among(key, &origin.objects));
    row.object = object.map(Into::into);
    row.origin_name = origin.name.as_deref().map(Into::into);
    row.origin_percent = Some((100.0 * origin.share).round() as i64);
}
