//! `rewake info`: what a trace holds, without replaying it.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use rewake_formats::trace::{Coverage, Outcome, Trace};
use rewake_report::{
    coverage,
    text::{escape, percent, plural, size},
};
use serde_json::{Value, json};

/// Say what a trace holds
#[derive(clap::Args)]
#[command(after_help = "Example: rewake info gzip.rwk --json")]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let trace = super::open_trace(&arguments.file)?;
    let text = if arguments.json { as_json(&trace) } else { as_text(&trace) };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn command(trace: &Trace) -> Vec<String> {
    trace.header().command.iter().map(|word| lossy(word)).collect()
}

fn seconds(trace: &Trace) -> f64 {
    trace.last_clock().unix_nanos.saturating_sub(trace.header().clock.unix_nanos) as f64 / 1e9
}

fn as_json(trace: &Trace) -> String {
    let header = trace.header();
    let coverage = Coverage::of(trace);
    let outcome = match trace.outcome() {
        Some(Outcome::Exited(status)) => json!({ "status": status }),
        Some(Outcome::Killed(signal)) => json!({ "signal": signal }),
        None => Value::Null,
    };
    let object = json!({
        "format_version": trace.format_version(),
        "instructions": trace.instructions(),
        "threads": trace.thread_count(),
        "processes": trace.process_count(),
        "captured_instructions": trace.captured_instructions(),
        "complete": trace.complete(),
        "partial": coverage.is_partial(),
        "coverage": coverage.share(),
        "segments": trace.segments().count(),
        "gaps": trace.gaps().len(),
        "bytes": trace.size(),
        "seconds": seconds(trace),
        "identity": trace.identity(),
        "writer": header.writer,
        "command": command(trace),
        "directory": lossy(&header.directory),
        "cpu": header.cpu.name,
        "modules": trace.modules().iter().map(|module| lossy(&module.path)).collect::<Vec<_>>(),
        "outcome": outcome,
        "addresses_only": trace.derivation().addresses_only,
        "lacks_threads": trace.derivation().lacks_threads,
        "imported_from": trace.derivation().imported_from,
        "sliced_from": trace.derivation().sliced_from,
    });
    rewake_report::text::escape_json(&format!("{object:#}\n"))
}

fn as_text(trace: &Trace) -> String {
    let header = trace.header();
    let instructions = trace.instructions();
    let captured = trace.captured_instructions();
    let bits = 8.0 * trace.size() as f64 / instructions.max(1) as f64;
    let density = format!(" ({bits:.3} bits per instruction)");
    let outcome = match trace.outcome() {
        Some(Outcome::Exited(status)) => format!("exit status {status}"),
        Some(Outcome::Killed(signal)) => format!("killed by signal {signal}"),
        None => "unknown".into(),
    };
    let features = if header.cpu.native_features { "native" } else { "v3" };
    let cpus = plural(header.cpu.count.into(), "CPU");
    let rows = [
        ("command", command(trace).join(" ")),
        ("directory", lossy(&header.directory)),
        ("outcome", outcome),
        ("instructions", instructions.to_string()),
        ("captured", format!("{captured} ({})", percent(captured, instructions))),
        ("threads", trace.thread_count().to_string()),
        ("processes", trace.process_count().to_string()),
        ("segments", trace.segments().count().to_string()),
        ("gaps", trace.gaps().len().to_string()),
        ("modules", trace.modules().len().to_string()),
        ("size", size(trace.size()) + if instructions > 0 { &density } else { "" }),
        ("recorded in", format!("{:.2} s", seconds(trace))),
        ("recorded on", format!("{}, {cpus}, --cpu {features}", header.cpu.name)),
        ("format", format!("version {}, written by {}", trace.format_version(), header.writer)),
        ("identity", trace.identity()),
        ("complete", if trace.complete() { "yes" } else { "no: the trace is cut" }.into()),
    ];
    let derivation = trace.derivation();
    let lacks = [(derivation.addresses_only, "values"), (derivation.lacks_threads, "some threads")];
    let lacks: Vec<_> =
        lacks.into_iter().filter_map(|(lacks, what)| lacks.then_some(what)).collect();
    let coverage = Coverage::of(trace);
    let derived = [
        ("imported from", derivation.imported_from.clone()),
        ("sliced from", derivation.sliced_from.clone()),
        ("partial", coverage::partial(&coverage)),
        ("covers", coverage::windows(&coverage)),
        ("lacks", (!lacks.is_empty()).then(|| lacks.join(", "))),
    ];
    let is_unknown = |label: &str| match label {
        "directory" | "outcome" | "captured" => derivation.addresses_only,
        "command" | "modules" | "recorded in" | "recorded on" => derivation.imported_from.is_some(),
        _ => false,
    };
    let derived = derived.into_iter().filter_map(|(label, value)| Some((label, value?)));
    let rows: Vec<_> = derived.chain(rows).filter(|(label, _)| !is_unknown(label)).collect();
    rows.iter().map(|(label, value)| format!("{label:<14}{}\n", escape(value))).collect()
}
