//! `rewake analyze`: replays a trace and writes the result tables.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, anyhow};
use rewake_analyzer::{
    AnalyzeError, Interleave, Options, Shard, Timings, Watchers, analysis_names,
};
use rewake_formats::{
    caches::{Hierarchy, Tlb},
    tables::RunInfo,
    trace::Trace,
};
use rewake_replay::source;

use super::timings::TimingsFlag;
use crate::{memory, messages, progress::Activities, units};

/// Replay a trace and write the results as Parquet tables
#[derive(clap::Args)]
#[command(after_help = "Example: rewake analyze gzip.rwk -o results --only dead_store,reuse")]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// Where to write the tables
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Analyze only part I of N in time, counted from 0, and save it for `rewake merge`
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Replace the tables in DIR
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    timings: TimingsFlag,
    #[command(flatten)]
    flags: AnalysisFlags,
}

#[derive(clap::Args)]
pub struct AnalysisFlags {
    #[arg(long, value_name = "LIST", value_delimiter = ',', help = only_help())]
    only: Vec<String>,
    /// The most threads that work at once [default: all cores]
    #[arg(short, long, value_name = "N", value_parser = units::jobs)]
    pub jobs: Option<NonZeroUsize>,
    /// How caches see the threads' references: recorded (by time), or uniform (as if each had a core)
    #[arg(long, value_name = "ORDER", default_value = Options::default().interleave.name())]
    interleave: Interleave,
    /// The bytes in a cache line
    #[arg(long, value_name = "N", value_parser = units::size, default_value_t = Options::default().line_size)]
    line_size: u64,
    /// Simulate these caches, such as 32K:8,1M:16,32M:16: SIZE:WAYS for each level, the last one
    /// shared. Repeat it for more [default: the recording machine's]
    #[arg(long = "cache", value_name = "SPEC")]
    caches: Vec<Hierarchy>,
    /// Simulate this TLB: ENTRIES:WAYS for each level, and the page size. Repeat it for more
    /// [default: 64:4,1536:12@4K]
    #[arg(long = "tlb", value_name = "SPEC")]
    tlbs: Vec<Tlb>,
    /// Count a floating-point operand within E of 0 or 1 as trivial too
    #[arg(long, value_name = "E", default_value_t = Options::default().abs_tolerance)]
    abs_tolerance: f64,
    /// Count floating-point values that differ by at most the share E as redundant too
    #[arg(long, value_name = "E", default_value_t = Options::default().rel_tolerance)]
    rel_tolerance: f64,
    /// Price instructions by this table; `rewake costs` prints the default one
    #[arg(long, value_name = "FILE")]
    costs: Option<PathBuf>,
    /// Keep at most this much state for addresses, such as 8G, and the rest on disk
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// Do not tell findings apart by their call paths
    #[arg(long)]
    no_contexts: bool,
    /// How many intervals to divide the run into, for its phases and for estimates
    #[arg(long, value_name = "N", default_value_t = Options::default().intervals)]
    intervals: u32,
    /// Analyze one interval of each phase, and scale the counts up to estimates
    #[arg(long)]
    representatives: bool,
    /// Take about this long: analyze as many slices as fit, and give estimates with their intervals
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = units::seconds)]
    budget: Option<f64>,
    /// Cut slices of about this many instructions, for tests of the joins
    #[arg(long, hide = true, value_name = "N")]
    slice_length: Option<NonZeroU64>,
}

fn only_help() -> String {
    format!("Run only these analyses, separated by commas: {}", analysis_names().join(", "))
}

impl AnalysisFlags {
    pub fn options(&self, force: bool) -> Result<Options> {
        let options = Options {
            only: self.only.clone(),
            jobs: self.jobs.unwrap_or_else(super::all_cores),
            interleave: self.interleave,
            line_size: self.line_size,
            caches: self.caches.clone(),
            tlbs: self.tlbs.clone(),
            abs_tolerance: self.abs_tolerance,
            rel_tolerance: self.rel_tolerance,
            costs: self.costs.as_deref().map(super::costs::read).transpose()?.unwrap_or_default(),
            contexts: !self.no_contexts,
            memory: self.memory,
            intervals: self.intervals,
            representatives: self.representatives,
            budget: self.budget,
            force,
            slice_length: self.slice_length.map(NonZeroU64::get),
        };
        options.check().map_err(AnalyzeError::Options)?;
        Ok(options)
    }
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let options = arguments.flags.options(arguments.force)?;
    let shown = arguments.output.display();
    let log = arguments.timings.open(arguments.force)?;
    if let Some(shard) = arguments.shard {
        analyze_shard(&arguments.file, &arguments.output, &options, shard, &log.timings)?;
        log.save()?;
        messages::note(format_args!(
            "wrote shard {shard} to {shown}; finish the set with `rewake merge`"
        ));
        return Ok(());
    }
    analyze(&arguments.file, &arguments.output, &options, &log.timings)?;
    log.save()?;
    messages::note(format_args!("wrote the tables; read them with `rewake report {shown}`"));
    Ok(())
}

pub fn analyze(file: &Path, output: &Path, options: &Options, timings: &Timings) -> Result<()> {
    warn(file, &analyze_quietly(file, output, options, timings)?);
    Ok(())
}

pub fn analyze_quietly(
    file: &Path,
    output: &Path,
    options: &Options,
    timings: &Timings,
) -> Result<RunInfo> {
    with_trace(file, options, timings, Some(shortcuts(options)), |trace, watchers| {
        rewake_analyzer::analyze(trace, &*source(trace), options, output, watchers)
    })
}

pub fn analyze_shard(
    file: &Path,
    output: &Path,
    options: &Options,
    shard: Shard,
    timings: &Timings,
) -> Result<()> {
    with_trace(file, options, timings, None, |trace, watchers| {
        rewake_analyzer::analyze_shard(
            (trace, file),
            &*source(trace),
            options,
            shard,
            output,
            watchers,
        )
    })
}

/// What would make an analysis with these options shorter.
fn shortcuts(options: &Options) -> String {
    let ways = [
        (options.jobs < super::all_cores(), "raise -j"),
        (options.only.len() != 1 || options.only == ["all"], "run fewer analyses with --only"),
        (options.estimate_flag().is_none(), "estimate with --budget SECONDS"),
        (true, "record only a part"),
    ];
    let ways = ways.iter().filter(|(helps, _)| *helps).map(|(_, way)| *way);
    Vec::from_iter(ways).join(", or ")
}

fn with_trace<R>(
    file: &Path,
    options: &Options,
    timings: &Timings,
    shortcuts: Option<String>,
    work: impl FnOnce(&Trace, Watchers) -> Result<R, AnalyzeError>,
) -> Result<R> {
    let since = Some(Instant::now());
    memory::prepare(options.jobs, options.memory);
    let trace = timings.serial("open", || super::open_trace(file))?;
    let bar = Activities::new(shortcuts);
    let progress = &|activity, done, total| bar.set(activity, done, total);
    let watchers = Watchers { progress, timings, since };
    work(&trace, watchers).map_err(|error| with_file(file, error))
}

fn with_file(file: &Path, error: AnalyzeError) -> anyhow::Error {
    match error {
        AnalyzeError::Replay(cause) => anyhow!("{}: {cause}", file.display()),
        other => other.into(),
    }
}

/// Says what a trace's results lack.
pub fn warn(file: &Path, info: &RunInfo) {
    super::warn_of_coverage(&info.coverage, file);
    for (analysis, reason) in &info.skipped {
        messages::note(format_args!("warning: skipped {analysis}: {reason}"));
    }
    info.warnings.iter().for_each(|warning| messages::note(format_args!("warning: {warning}")));
}
