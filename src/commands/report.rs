//! `rewake report`: the summary of a result directory.

use std::{
    env,
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use console::Term;
use rewake_formats::tables::Results;
use rewake_report::{
    Curves, Run, Section, SourceOptions, Sources, SummaryOptions, check_filter, html, json,
    sections, summary,
};

use super::selection::Selection;
use crate::{messages, output::Output, units};

/// The width in a pipe or a file.
const DEFAULT_WIDTH: usize = 120;

/// Print the findings in a result directory, or write them as a page
#[derive(clap::Args)]
#[command(after_help = "Example: rewake report rewake-1 --html report.html")]
pub struct Arguments {
    /// The directory that `run` or `analyze` wrote
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    flags: ReportFlags,
    /// Print JSON for scripts
    #[arg(long)]
    json: bool,
    /// Write one page that works offline, with sources, flame graphs and plots
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Draw the miss-ratio curves of other results, or of a prediction, in the page too
    #[arg(long, value_name = "DIR", requires = "html")]
    curves: Vec<PathBuf>,
    /// Replace FILE
    #[arg(long, requires = "html")]
    force: bool,
    /// Show source files under this directory too, not only under the current one
    #[arg(long, value_name = "DIR", value_parser = directory)]
    source_dir: Vec<PathBuf>,
    /// Look in the directory NEW for source files whose recorded paths start with OLD
    #[arg(long, value_name = "OLD=NEW", value_parser = map)]
    source_map: Vec<(PathBuf, PathBuf)>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct ReportFlags {
    /// List the N largest findings of each analysis, however small
    #[arg(long, value_name = "N", value_parser = units::count)]
    top: Option<u64>,
}

/// Fits text to the stream that will show it.
pub fn layout(top: Option<u64>, terminal: &Term) -> SummaryOptions {
    let columns = env::var("COLUMNS").ok().and_then(|text| text.parse().ok()).filter(|&n| n > 0);
    let measured = || terminal.size_checked().map(|(_, columns)| columns.into());
    SummaryOptions {
        top: top.map(|top| top.try_into().unwrap_or(usize::MAX)),
        width: columns.or_else(measured).unwrap_or(DEFAULT_WIDTH),
        // This heeds NO_COLOR and TERM.
        color: terminal.features().colors_supported(),
    }
}

fn directory(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_dir()).ok_or("there is no such directory")
}

fn map(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (old, new) = text.split_once('=').ok_or("write it as OLD=NEW, such as /build/app=.")?;
    Ok((old.into(), directory(new)?))
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { directory, flags, selection, .. } = arguments;
    let sources = SourceOptions {
        directories: arguments.source_dir.clone(),
        maps: arguments.source_map.clone(),
    };
    let options = layout(flags.top, &Term::stdout());
    if let Some(text) = rewake_report::tuning(&selection.open(directory)?)? {
        if arguments.json || arguments.html.is_some() {
            bail!(
                "results of `tune` have no page or JSON; for their table, run \
                 `rewake query DIR 'select * from tuning' --csv`"
            );
        }
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    if let Some(path) = &arguments.html {
        let mut file = Output::create(path, arguments.force)?;
        let curves = curves(arguments)?;
        // Its graphs and listings show all findings.
        let page = view(directory, selection, usize::MAX, sources, |run, sections, sources| {
            Ok(html(run, sections, sources, &curves, options.top)?)
        })?;
        file.write_all(page.as_bytes())?;
        file.finish()?;
        messages::note(format_args!("wrote {}; open it in a browser", path.display()));
        return Ok(());
    }
    let listed = options.top.unwrap_or(0);
    let text = view(directory, selection, listed, sources, |run, sections, sources| {
        Ok(match arguments.json {
            true => json(run, sections, options.top),
            false => rewake_report::prediction(run)?
                .unwrap_or_else(|| summary(run, sections, sources, options)),
        })
    })?;
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn curves(arguments: &Arguments) -> Result<Curves> {
    let mut curves = Curves::default();
    let directory = &arguments.directory;
    curves.add(&arguments.selection.open(directory)?, &directory.to_string_lossy())?;
    for directory in &arguments.curves {
        let traces = Results::open(directory)?.traces()?;
        let name = directory.display();
        let mut has_any = false;
        for trace in &traces {
            let origin =
                if traces.len() > 1 { format!("{name}, {trace}") } else { name.to_string() };
            has_any |= curves.add(&Results::open(directory)?.only(trace), &origin)?;
        }
        if !has_any {
            bail!("{name} has no miss-ratio curves; analyze its trace with --only reuse");
        }
    }
    Ok(curves)
}

/// The summary of all results, for `terminal`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn render(directory: &Path, flags: &ReportFlags, terminal: &Term) -> Result<String> {
    let options = layout(flags.top, terminal);
    let listed = options.top.unwrap_or(0);
    view(
        directory,
        &Selection::default(),
        listed,
        SourceOptions::default(),
        |run, sections, sources| Ok(summary(run, sections, sources, options)),
    )
}

fn view(
    directory: &Path,
    selection: &Selection,
    listed: usize,
    mut sources: SourceOptions,
    show: impl FnOnce(&Run, &[Section], &Sources) -> Result<String>,
) -> Result<String> {
    let results = selection.open(directory)?;
    let run = Run::read(&results, selection.filter())?;
    let sections = sections(&run, listed)?;
    check_filter(&run, &sections).map_err(|message| anyhow!(message))?;
    sources.directories.push(".".into());
    let text = show(&run, &sections, &Sources::new(&run, sources)?);
    // The command is about to end, and freeing the rows one by one would delay that.
    mem::forget(sections);
    mem::forget(run);
    text
}
