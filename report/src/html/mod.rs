//! The report as one page that works offline.
//!
//! These modules gather what the page shows as JSON, and the scripts in `page/` lay it out. Text from
//! the results reaches the page only as JSON strings, which the scripts put only into text nodes.

mod code;
mod curves;
mod dataflow;
mod flame;
mod plot;
mod tables;
mod timeline;

pub use curves::Curves;
use rewake_formats::tables::TableError;
use serde_json::{Value, json};

use crate::{
    json,
    model::{Finding, Section, ranked},
    places::abbreviated,
    run::Run,
    sources::Sources,
    text::{count, escape, size},
    verdict::conclusion,
};

/// How many findings of each section the page lists, unless the user says otherwise.
const LISTED: usize = 100;

const TEMPLATE: &str = include_str!("../../page/index.html");
const STYLES: [&str; 3] = [
    include_str!("../../page/base.css"),
    include_str!("../../page/views.css"),
    include_str!("../../page/figures.css"),
];
const SCRIPTS: [&str; 10] = [
    include_str!("../../page/elements.js"),
    include_str!("../../page/table.js"),
    include_str!("../../page/overview.js"),
    include_str!("../../page/source.js"),
    include_str!("../../page/dataflow.js"),
    include_str!("../../page/findings.js"),
    include_str!("../../page/flame.js"),
    include_str!("../../page/memory.js"),
    include_str!("../../page/phases.js"),
    include_str!("../../page/main.js"),
];

/// The page, with the `top` largest findings of each section and the miss-ratio `curves`.
pub fn html(
    run: &Run,
    sections: &[Section],
    sources: &Sources,
    curves: &Curves,
    top: Option<usize>,
) -> Result<String, TableError> {
    let listed =
        ranked(sections.iter().flat_map(|s| s.findings.iter().take(top.unwrap_or(LISTED))));
    let code = code::Code::new(run);
    let graphs = dataflow::Graphs::read(run)?;
    let mut findings = Vec::new();
    for finding in &listed {
        let mut value = describe(run, finding);
        value["listing"] = json!(code.around(finding));
        value["graph"] = graphs.of(run, finding);
        findings.push(value);
    }
    let mut data = json::outline(run, sections);
    data["totals"] = run.totals().into();
    data["filter"] = run.filter.describe().into();
    data["unoptimised"] = run.looks_unoptimised().into();
    data["conclusion"] = conclusion(run, sections).map(|found| found.text).into();
    data["findings"] = findings.into();
    (data["files"], data["sites"]) = code.annotate(sources, &listed);
    data["flames"] = flame::all(run, sections, &listed);
    data["caches"] = tables::caches(run)?;
    data["objects"] = tables::objects(run)?;
    data["curves"] = curves.describe();
    data["phases"] = run.phases.as_ref().map_or(json!([]), timeline::tables);
    spell_out(&mut data);

    // Without a `<`, nothing in the data can end its element.
    let data = json::escape(&data.to_string(), |character| character == '<');
    let (head, rest) = TEMPLATE.split_once("<!-- style -->").expect("the template has this mark");
    let (body, end) = rest.split_once("<!-- scripts -->").expect("the template has this mark");
    let style = STYLES.join("\n");
    let mut plots = curves.plots();
    let script = SCRIPTS.join("\n");
    plots.extend(run.phases.as_ref().map(timeline::plot));
    Ok(format!(
        "{head}<style>\n{style}</style>{body}{plots}\n\
         <script type=\"application/json\" id=\"data\">{data}</script>\n\
         <script type=\"module\">\n{script}</script>{end}"
    ))
}

/// A finding as `--json` has it, with the words that the terminal would use.
fn describe(run: &Run, finding: &Finding) -> Value {
    let mut value = json::finding(run, finding);
    let object = || finding.object.clone().unwrap_or_default();
    value["place"] = finding.site.map_or_else(object, |site| run.places.full(site)).into();
    value["position"] = finding.site.map_or_else(object, |site| run.places.position(site)).into();
    value["call_path"].as_array_mut().into_iter().flatten().for_each(abbreviate);
    let related = value["related"].as_array_mut().into_iter().flatten();
    related.for_each(|other| abbreviate(&mut other["site"]));
    value["amount"] = match finding.waste.unit {
        "bytes" => size(finding.waste.amount),
        unit => format!("{} {unit}", count(finding.waste.amount)),
    }
    .into();
    value
}

fn abbreviate(place: &mut Value) {
    place["function"] = place["function"].as_str().map(abbreviated).into();
}

/// Spells out control characters in every string, so that none can hide or reorder text.
fn spell_out(value: &mut Value) {
    match value {
        Value::String(text) => *text = escape(text),
        Value::Array(values) => values.iter_mut().for_each(spell_out),
        Value::Object(values) => values.values_mut().for_each(spell_out),
        _ => {}
    }
}
