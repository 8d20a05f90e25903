//! The source lines and instructions that the page can show, with what each one wastes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rewake_formats::tables::{self, SiteColumns, SiteRow};
use serde_json::{Value, json};

use crate::{
    model::Finding,
    run::Run,
    sources::{Sources, Text, Withheld},
    text::shorten,
};

/// How many instructions are listed on each side of a finding's.
const NEIGHBOURS: usize = 6;
/// An instruction that is more bytes away than this belongs to other code.
const NEAR: u64 = 128;

/// Of a file with more lines than this, only those around findings are embedded.
const WHOLE_FILE: usize = 4000;
const LINES_AROUND: i64 = 30;
const MAX_LINE: usize = 400;

/// The instructions that ran, by module and address.
pub(super) struct Code<'r>(Vec<&'r SiteRow>);

impl<'r> Code<'r> {
    pub fn new(run: &'r Run) -> Self {
        let mut rows: Vec<_> = run.sites().collect();
        rows.sort_unstable_by_key(|row| order(row));
        Self(rows)
    }

    /// The ids of the instructions around a finding's.
    pub fn around(&self, finding: &Finding) -> Vec<i64> {
        self.neighbours(finding).filter_map(|row| row.site.site_id).collect()
    }

    fn neighbours(&self, finding: &Finding) -> impl Iterator<Item = &'r SiteRow> {
        let found = finding
            .site
            .and_then(|row| self.0.binary_search_by_key(&order(row), |row| order(row)).ok());
        found.into_iter().flat_map(|at| {
            let middle = self.0[at];
            let end = self.0.len().min(at + NEIGHBOURS + 1);
            self.0[at.saturating_sub(NEIGHBOURS)..end].iter().copied().filter(move |row| {
                row.site.module == middle.site.module
                    && row.address.abs_diff(middle.address) <= NEAR
            })
        })
    }

    /// The files that findings are in, and by id the instructions that the page can list.
    pub fn annotate(&self, sources: &Sources, findings: &[&Finding]) -> (Value, Value) {
        // In the order of their largest findings, each with the lines that must be shown.
        let mut wanted = Vec::<(&str, BTreeSet<i64>)>::new();
        for finding in findings {
            let sites = finding.site.into_iter().chain(finding.related.iter().map(|pair| pair.1));
            for (file, line) in sites.flat_map(|row| lines_of(&row.site)) {
                let index = wanted.iter().position(|known| known.0 == file).unwrap_or_else(|| {
                    wanted.push((file, BTreeSet::new()));
                    wanted.len() - 1
                });
                wanted[index].1.insert(line);
            }
        }
        let mut by_line = HashMap::<_, Vec<&SiteRow>>::new();
        for &row in &self.0 {
            lines_of(&row.site).for_each(|line| by_line.entry(line).or_default().push(row));
        }

        let mut shown: Vec<_> = findings.iter().flat_map(|f| self.neighbours(f)).collect();
        let mut files = Vec::new();
        for (path, marked) in wanted {
            let text = sources.read(path);
            let mut lines = Vec::new();
            for (number, line) in text.iter().flat_map(|text| excerpt(text, &marked)) {
                let rows = by_line.get(&(path, number)).map_or(&[][..], Vec::as_slice);
                shown.extend(rows);
                let ids: Vec<_> = rows.iter().map(|row| row.site.site_id).collect();
                lines.push(json!([number, shorten(&expand_tabs(line), MAX_LINE), ids]));
            }
            let note = match text {
                Ok(Text { is_checked: true, .. }) => None,
                Ok(_) => Some(Withheld::Unchecked.words()),
                Err(reason) => Some(reason.words()),
            };
            files.push(json!({ "path": path, "note": note, "lines": lines }));
        }
        (files.into(), instructions(&shown, findings))
    }
}

fn order(row: &SiteRow) -> (&Option<tables::Text>, i64, Option<i64>) {
    (&row.site.module, row.address, row.site.site_id)
}

/// A site's line, and the one in another file that it was inlined into.
fn lines_of(site: &SiteColumns) -> impl Iterator<Item = (&str, i64)> {
    let outer = site.outer_file.as_deref().zip(site.outer_line);
    let inner = site.file.as_deref().zip(site.line);
    inner.into_iter().chain(outer.filter(|_| site.outer_file != site.file))
}

fn excerpt<'t>(text: &'t Text, marked: &BTreeSet<i64>) -> impl Iterator<Item = (i64, &'t String)> {
    let is_near = |line| marked.range(line - LINES_AROUND..=line + LINES_AROUND).next().is_some();
    (1..).zip(&text.lines).filter(move |&(line, _)| text.lines.len() <= WHOLE_FILE || is_near(line))
}

fn expand_tabs(line: &str) -> String {
    line.split('\t')
        .map(String::from)
        .reduce(|mut text, next| {
            text.extend(std::iter::repeat_n(' ', 4 - text.len() % 4));
            text + &next
        })
        .unwrap_or_default()
}

fn instructions(rows: &[&SiteRow], findings: &[&Finding]) -> Value {
    // By site: the index of each finding that it is part of, with its amount there.
    let mut waste = HashMap::<_, BTreeMap<usize, i64>>::new();
    for (index, finding) in findings.iter().enumerate() {
        for part in &finding.parts {
            let sum = waste.entry(part.site_id).or_default().entry(index).or_default();
            *sum = sum.saturating_add(part.amount);
        }
    }
    let instruction = |row: &&SiteRow| {
        let parts = Vec::from_iter(waste.get(&row.site.site_id).into_iter().flatten());
        // As text, since the numbers of JavaScript have only 53 bits.
        let address = format!("{:x}", row.address);
        let value = json!([address, row.disassembly, row.executions, row.site.line, parts]);
        Some((row.site.site_id?.to_string(), value))
    };
    rows.iter().filter_map(instruction).collect()
}
