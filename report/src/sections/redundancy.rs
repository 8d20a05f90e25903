//! A section for each kind of redundant access.

use std::collections::{HashMap, hash_map::Entry};

use rewake_formats::tables::{RedundancyRow, TableError, metric};

use super::{by_place, heaviest, sum};
use crate::{
    model::{Finding, Measure, Part, Section, Waste},
    places::Place,
    run::Run,
    text::{count, plural, size},
};

/// The words for one kind.
struct Kind {
    name: &'static str,
    title: &'static str,
    noun: &'static str,
    /// The metric that its bytes are a share of, and that metric in words.
    whole: (&'static str, &'static str),
    /// What happens to the accesses, and the words that lead to the other end of the pair.
    detail: (&'static str, &'static str),
    advice: &'static str,
}

const STORED: (&str, &str) = (metric::BYTES_STORED, "the bytes stored");

const KINDS: [Kind; 3] = [
    Kind {
        name: "dead_store",
        title: "Dead stores",
        noun: "store",
        whole: STORED,
        detail: ("are never read", "overwritten by"),
        advice: "drop the first store, or keep the value in a local and store it once",
    },
    Kind {
        name: "silent_store",
        title: "Silent stores",
        noun: "store",
        whole: STORED,
        detail: ("write the value already there", "last written by"),
        advice: "skip the update when its inputs have not changed, or do it once",
    },
    Kind {
        name: "redundant_load",
        title: "Redundant loads",
        noun: "load",
        whole: (metric::BYTES_LOADED, "the bytes loaded"),
        detail: ("get the same value again", "last loaded by"),
        advice: "hoist the load if it is invariant; else block the loop, or cache what it computes",
    },
];

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let table = Table::read(run)?;
    let kinds = KINDS.iter().filter(|kind| run.ran(kind.name));
    Ok(kinds.map(|kind| kind.section(run, &table)).collect())
}

/// The table, with one row for each pair of sites. Pairs of contexts can run into millions.
#[derive(Default)]
struct Table {
    /// Each has its own index in place of a context id.
    rows: Vec<RedundancyRow>,
    /// By row: the contexts that it sums up, each with its bytes.
    contexts: Vec<Vec<Part>>,
}

impl Table {
    fn read(run: &Run) -> Result<Self, TableError> {
        let (mut table, mut indices) = (Self::default(), HashMap::new());
        run.results.visit(|row: RedundancyRow| {
            let kind = KINDS.iter().position(|kind| kind.name == row.kind);
            let key = (kind, row.class == "data", row.exact, row.site.site_id, row.other_site_id);
            let context = Part {
                site_id: row.site.site_id,
                context_id: Some(row.context_id),
                amount: row.bytes,
            };
            match indices.entry(key) {
                Entry::Vacant(entry) => {
                    let context_id = *entry.insert(table.rows.len()) as i64;
                    table.rows.push(RedundancyRow { context_id, ..row });
                    table.contexts.push(vec![context]);
                }
                Entry::Occupied(entry) => {
                    let sum = &mut table.rows[*entry.get()];
                    sum.count = sum.count.saturating_add(row.count);
                    sum.bytes = sum.bytes.saturating_add(row.bytes);
                    table.contexts[*entry.get()].push(context);
                }
            }
        })?;
        Ok(table)
    }
}

impl Kind {
    fn section<'r>(&self, run: &'r Run, table: &Table) -> Section<'r> {
        let (own, folded): (Vec<_>, Vec<_>) =
            (table.rows.iter().filter(|row| row.kind == self.name && run.selects(&row.site)))
                .partition(|row| row.class == "data" && !run.in_loader(&row.site));
        let folded = sum(&folded, |row| row.count);
        let findings = by_place(&own, |row| &row.site);
        let findings = findings.iter().filter_map(|rows| self.finding(run, table, rows)).collect();
        Section {
            folded: (folded > 0).then(|| plural(folded, &self.name.replace('_', " "))),
            ..Section::new("redundancy", self.name, self.title, self.waste(run, &own), findings)
        }
    }

    fn finding<'r>(
        &self,
        run: &'r Run,
        table: &Table,
        rows: &[&RedundancyRow],
    ) -> Option<Finding<'r>> {
        let site =
            run.site(heaviest(rows, |row| row.site.site_id, |row| row.bytes)?.site.site_id)?;
        let (accesses, bytes) = (sum(rows, |row| row.count), sum(rows, |row| row.bytes));
        let mut detail =
            format!("{} ({}) {}", plural(accesses, self.noun), size(bytes), self.detail.0);

        let other = |row: &RedundancyRow| run.site(row.other_site_id);
        let other_place = |row: &RedundancyRow| other(row).map(|other| Place::of(&other.site));
        let other = heaviest(rows, other_place, |row| row.bytes).and_then(other);
        if let Some(other) = other {
            let name = match Place::of(&other.site) {
                place if place != Place::of(&site.site) => run.places.short(other),
                Place::Line(..) => "this line".into(),
                Place::Site(_) => "this instruction".into(),
            };
            detail += &format!(", {} {name}", self.detail.1);
        }
        let approximate = sum(rows, |row| if row.exact { 0 } else { row.count });
        if approximate > 0 {
            detail += &format!("; {} match only within the tolerance", count(approximate));
        }
        let parts =
            rows.iter().flat_map(|row| &table.contexts[row.context_id as usize]).copied().collect();
        Some(Finding {
            related: other.map(|other| (self.detail.1, other)).into_iter().collect(),
            ..Finding::new(run, self.waste(run, rows), parts, detail, self.advice)
        })
    }

    fn waste(&self, run: &Run, rows: &[&RedundancyRow]) -> Waste {
        // Judged against all traffic: a program that hardly stores gains little from fewer stores.
        let scale = run.metric(metric::BYTES_LOADED) + run.metric(metric::BYTES_STORED);
        Measure { unit: "bytes", whole: run.metric(self.whole.0), of: self.whole.1, scale }
            .waste(sum(rows, |row| row.bytes), sum(rows, |row| row.count))
    }
}
