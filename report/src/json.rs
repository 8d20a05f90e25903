//! Verdicts and findings as JSON, for scripts and for the page. `docs/report.md` lists the keys.

use std::collections::BTreeMap;

use rewake_formats::tables::{EstimateRow, SiteColumns, SiteRow};
use serde_json::{Value, json};

use crate::{
    intervals,
    model::{Finding, Section, Waste, ranked},
    phases::Phases,
    run::Run,
    text::is_unprintable,
    verdict::conclusion,
};

/// Rises when a key is removed or changes its meaning.
const VERSION: u32 = 1;

/// The most steps of a call path, which only a damaged table exceeds.
const MAX_PATH: usize = 1000;

/// The report as JSON: the `top` largest findings of each section, or else those worth a look.
pub fn json(run: &Run, sections: &[Section], top: Option<usize>) -> String {
    let listed = sections.iter().flat_map(|section| match top {
        Some(top) => section.findings.iter().take(top).collect::<Vec<_>>(),
        None => section.worthwhile().collect(),
    });
    let mut report = outline(run, sections);
    report["findings"] = ranked(listed).into_iter().map(|f| finding(run, f)).collect();
    report["phases"] = run.phases.as_ref().map(Phases::json).into();
    escape(&format!("{report:#}\n"), is_unprintable)
}

/// Writes some characters of JSON text as `\u` escapes. They must be ones that only strings hold.
pub(crate) fn escape(json: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        // JSON has no other new lines than those between values.
        match character != '\n' && is_unsafe(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

/// All but the findings.
pub(crate) fn outline(run: &Run, sections: &[Section]) -> Value {
    let info = run.results.info();
    let section = |section: &Section| {
        let row =
            |(label, cells): &(String, Vec<String>)| [std::slice::from_ref(label), cells].concat();
        json!({
            "analysis": section.analysis,
            "kind": section.kind,
            "title": section.title,
            "verdict": section.verdict().words(),
            "summary": section.summary,
            "waste": waste(&section.waste),
            "table": section.table.iter().map(row).collect::<Vec<_>>(),
            "notes": section.notes,
            "left_out": section.folded,
            "unexamined_instructions": section.unexamined,
            "doubt": section.doubt,
            "findings": section.findings.len() + section.unlisted.len(),
        })
    };
    json!({
        "version": VERSION,
        "trace": run.results.trace(),
        "command": info.command,
        "partial": info.partial,
        "coverage": info.coverage.share(),
        "estimated": info.estimated,
        "estimates": intervals::of_run(run).map(estimate).collect::<Vec<_>>(),
        "all_clear": conclusion(run, sections).is_some_and(|found| found.is_all_clear),
        "warnings": run.warnings(),
        "metrics": run.metrics().collect::<BTreeMap<_, _>>(),
        "sections": sections.iter().map(section).collect::<Vec<_>>(),
    })
}

pub(crate) fn finding(run: &Run, finding: &Finding) -> Value {
    let related = |(role, row): &(&str, &SiteRow)| json!({ "role": role, "site": site(row) });
    let path = finding.context_id().into_iter().flat_map(|id| run.path(id).take(MAX_PATH));
    json!({
        "id": finding.id,
        "analysis": finding.analysis,
        "kind": finding.kind,
        "site": finding.site.map(site),
        "related": finding.related.iter().map(related).collect::<Vec<_>>(),
        "call_path": path.map(|row| place(&row.site, row.address)).collect::<Vec<_>>(),
        "object": finding.object,
        "thread": finding.thread,
        "waste": waste(&finding.waste),
        "explanation": finding.explanation,
        "fix": finding.fix,
    })
}

fn waste(waste: &Waste) -> Value {
    json!({
        "amount": waste.amount,
        "unit": waste.unit,
        "share": waste.share(),
        "of": waste.of,
        "times": waste.times,
        "weight": waste.weight,
        "worthwhile": waste.is_worthwhile,
        "low": waste.interval.map(|interval| interval.low),
        "high": waste.interval.map(|interval| interval.high),
    })
}

fn estimate(row: &EstimateRow) -> Value {
    json!({
        "figure": row.figure,
        "part": row.part,
        "estimate": row.estimate,
        "low": row.low,
        "high": row.high,
        "unknown": row.unknown,
    })
}

fn site(row: &SiteRow) -> Value {
    let mut site = place(&row.site, Some(row.address));
    site["disassembly"] = row.disassembly.as_str().into();
    site["executions"] = row.executions.into();
    site
}

fn place(site: &SiteColumns, address: Option<i64>) -> Value {
    json!({
        "site_id": site.site_id,
        "module": site.module,
        "address": address,
        "function": site.function,
        "file": site.file,
        "line": site.line,
        "outer_function": site.outer_function,
        "outer_file": site.outer_file,
        "outer_line": site.outer_line,
    })
}
