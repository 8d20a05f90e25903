//! The sections of spatial loads, redundant computations and repeated calls.

use std::collections::BTreeMap;

use rewake_formats::tables::{RedundancyRow, TableError, metric};

use super::{by_place, heaviest, sum};
use crate::{
    model::{Finding, Measure, Part, Section, Waste},
    places::{Place, in_c_library},
    run::Run,
    text::{count, percent, plural, size},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    SpatialLoad,
    Computation,
    Call,
}

const KINDS: [(Kind, &str, &str); 3] = [
    (Kind::SpatialLoad, "spatial_load", "Spatial loads"),
    (Kind::Computation, "redundant_computation", "Redundant computations"),
    (Kind::Call, "repeated_call", "Repeated calls"),
];

/// Rows without contexts, which can run into millions. Each has its own index in place of one.
#[derive(Default)]
struct Table {
    rows: Vec<RedundancyRow>,
    /// By row.
    parts: Vec<Vec<Part>>,
}

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let kinds: Vec<_> = KINDS.into_iter().filter(|(_, name, _)| run.ran(name)).collect();
    let mut table = Table::default();
    let mut indices = BTreeMap::new();
    let names = Vec::from_iter(kinds.iter().map(|kind| kind.1));
    // Most runs call no math function, and need not open the table for that.
    if kinds.iter().any(|kind| kind.0 != Kind::Call || run.metric(metric::MATH_CALLS) > 0) {
        run.results.visit_with("kind", &names, |row: RedundancyRow| {
            let Some(&(kind, ..)) = kinds.iter().find(|kind| kind.1 == row.kind) else { return };
            let site_id = row.site.site_id;
            let amount = kind.amount(&row);
            let part = Part { site_id, context_id: Some(row.context_id), amount };
            let names = (row.class.clone(), row.object.clone(), row.callee.clone());
            let key = (kind, site_id, row.other_site_id, row.exact, names);
            let index = *indices.entry(key).or_insert_with(|| {
                let context_id = table.rows.len() as i64;
                let instructions = Some(0);
                table.rows.push(RedundancyRow {
                    context_id,
                    count: 0,
                    bytes: 0,
                    instructions,
                    ..row.clone()
                });
                table.parts.push(Vec::new());
                table.rows.len() - 1
            });
            let sum = &mut table.rows[index];
            sum.count = sum.count.saturating_add(row.count);
            sum.bytes = sum.bytes.saturating_add(row.bytes);
            sum.instructions =
                sum.instructions.map(|n| n.saturating_add(row.instructions.unwrap_or(0)));
            table.parts[index].push(part);
        })?;
    }
    let section = |&(kind, name, title): &(Kind, &'static str, &'static str)| {
        let (own, folded): (Vec<_>, Vec<_>) =
            (table.rows.iter().filter(|row| row.kind == name && run.selects(&row.site))).partition(
                |row| row.class == "data" && !run.in_loader(&row.site) && !in_c_library(&row.site),
            );
        let findings = by_place(&own, |row| &row.site);
        let findings = findings.iter().filter_map(|rows| kind.finding(run, &table, rows)).collect();
        let mut section = Section::new("redundancy", name, title, kind.waste(run, &own), findings);
        // Loop control is no waste, and the loader's is none of the program's.
        let is_avoidable = |row: &&RedundancyRow| {
            !run.in_loader(&row.site) && (kind != Kind::Computation || row.class == "data")
        };
        let avoidable: Vec<_> = folded.iter().copied().filter(is_avoidable).collect();
        section.folded_waste = Some(kind.waste(run, &avoidable));
        if kind == Kind::Computation {
            section.unexamined = run.metric(metric::UNEXAMINED_INSTRUCTIONS);
        }
        let folded = sum(&folded, |row| row.count);
        let cause = if kind == Kind::Computation { " (also loop control)" } else { "" };
        section.folded = (folded > 0).then(|| plural(folded, &name.replace('_', " ")) + cause);
        if kind == Kind::Call && !own.is_empty() {
            let share = percent(sum(&own, |row| row.count), run.metric(metric::MATH_CALLS));
            section.summary =
                format!("{share} of the calls of math functions, {}", section.summary);
        }
        section
    };
    Ok(kinds.iter().map(section).collect())
}

impl Kind {
    fn amount(self, row: &RedundancyRow) -> i64 {
        if self == Self::SpatialLoad { row.bytes } else { row.instructions.unwrap_or(row.count) }
    }

    fn waste(self, run: &Run, rows: &[&RedundancyRow]) -> Waste {
        let measure = if self == Self::SpatialLoad {
            let whole = run.metric(metric::BYTES_LOADED);
            let scale = whole.saturating_add(run.metric(metric::BYTES_STORED));
            Measure { unit: "bytes", whole, of: "the bytes loaded", scale }
        } else {
            let whole = run.metric(metric::INSTRUCTIONS);
            Measure { unit: "instructions", whole, of: "the instructions", scale: whole }
        };
        measure.waste(sum(rows, |row| self.amount(row)), sum(rows, |row| row.count))
    }

    fn finding<'r>(
        self,
        run: &'r Run,
        table: &Table,
        rows: &[&RedundancyRow],
    ) -> Option<Finding<'r>> {
        let amount = |row: &RedundancyRow| self.amount(row);
        let top = heaviest(rows, |row| (row.site.site_id, &row.callee), amount)?;
        let site = run.site(top.site.site_id)?;
        let times = sum(rows, |row| row.count);
        let other = run.site(heaviest(rows, |row| row.other_site_id, amount)?.other_site_id);
        let other = other.filter(|other| Place::of(&other.site) != Place::of(&site.site));
        let (mut explanation, role, fix) = match self {
            Self::SpatialLoad => (
                format!(
                    "{} ({}) get the same value as the load before, from elsewhere in the object",
                    plural(times, "load"),
                    size(sum(rows, amount)),
                ),
                "loaded before by",
                "store each run of equal values once, or reuse the result while the value stays",
            ),
            Self::Computation => (
                format!(
                    "{} compute what was computed before, from the same operands",
                    plural(times, "operation")
                ),
                "computed before by",
                match other {
                    Some(_) => "keep the earlier result, and use it here",
                    None => {
                        "move it out of the loop that repeats it, or keep its results in a table"
                    }
                },
            ),
            Self::Call => (
                format!(
                    "{} of {} have the same arguments as the call before",
                    plural(times, "call"),
                    top.callee.as_deref().unwrap_or("a math function"),
                ),
                "called before by",
                "keep the last argument and result, and call only when the argument changes",
            ),
        };
        if let Some(other) = other {
            explanation += &format!(", {role} {}", run.places.short(other));
        }
        let approximate = sum(rows, |row| if row.exact { 0 } else { row.count });
        if approximate > 0 {
            explanation += &format!("; {} match only within the tolerance", count(approximate));
        }
        let parts = rows.iter().flat_map(|row| &table.parts[row.context_id as usize]);
        Some(Finding {
            related: other.map(|other| (role, other)).into_iter().collect(),
            object: heaviest(rows, |row| &row.object, amount)?.object.as_deref().map(Into::into),
            ..Finding::new(run, self.waste(run, rows), parts.copied().collect(), explanation, fix)
        })
    }
}
