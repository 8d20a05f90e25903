//! `rewake diff`: what a change to a program removed and added.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, bail};
use console::Term;
use rewake_report::{Diff, Run, check_filter, sections};

use super::{report::layout, selection::Selection};
use crate::units;

/// Compare the findings of two result directories
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rewake diff rewake-1 rewake-2
  rewake diff baseline results --threshold 1% --json > diff.json")]
pub struct Arguments {
    /// The results from before the change
    #[arg(value_name = "OLD")]
    old: PathBuf,
    /// The results from after it
    #[arg(value_name = "NEW")]
    new: PathBuf,
    /// Exit with 1 if a finding, or a kind's total, grew by more than this percentage of the old run
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    threshold: Option<f64>,
    /// List the N largest changes of each kind, however small
    #[arg(long, value_name = "N", value_parser = units::count)]
    top: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    /// The trace in NEW, if it is another than --trace names in OLD
    #[arg(long, value_name = "ID")]
    new_trace: Option<String>,
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    (percent.filter(|percent| percent.is_finite() && *percent >= 0.0))
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "expected a percentage such as 1 or 0.5%".into())
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let selection = &arguments.selection;
    let threshold = arguments.threshold;
    let old = selection.open(&arguments.old)?;
    let new = selection.open_trace(&arguments.new, arguments.new_trace.as_deref())?;
    let old = Run::read(&old, selection.filter())?;
    let new = Run::read(&new, selection.filter())?;
    let found = [sections(&old, usize::MAX)?, sections(&new, usize::MAX)?];
    // The change may have added or removed what a filter names.
    if let (Err(message), Err(_)) = (check_filter(&old, &found[0]), check_filter(&new, &found[1])) {
        bail!(message);
    }
    let diff = Diff::new([&old, &new], [&found[0], &found[1]]);
    if !diff.compares_anything() {
        bail!("the results have no kind of finding in common; analyze both with the same --only");
    }
    if let Some(obstacle) = threshold.and_then(|limit| diff.obstacle(limit)) {
        bail!("these runs cannot be held to a threshold: {obstacle}");
    }

    let options = layout(arguments.top, &Term::stdout());
    let text = match arguments.json {
        true => diff.json(options.top, threshold),
        false => diff.summary(options, threshold),
    };
    // A reader that has left must not hide the verdict.
    let written = io::stdout().write_all(text.as_bytes());
    let exceeding = threshold.map(|limit| diff.exceeding(limit)).unwrap_or_default();
    if !exceeding.is_empty() {
        bail!("waste has grown by more than the threshold: {}", exceeding.join(", "));
    }
    Ok(written?)
}
