//! `rewake analyze`: replays a trace and writes the result tables.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use rewake_analyzer::{
    AnalyzeError, Interleave, Options, ReplayTimes, Shard, analysis_names, analyze_timed,
};
use rewake_formats::{
    caches::{Hierarchy, Tlb},
    tables::RunInfo,
};

use crate::{messages, progress::Progress, units};

/// Replay a trace and write the results as Parquet tables
#[derive(clap::Args)]
#[command(after_help = "Example: rewake analyze gzip.rwk -o results --only dead_store,reuse")]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// Where to write the tables
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Analyze only time slice I of N, counted from 0, and save it for `rewake merge`
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Replace the tables in DIR
    #[arg(long)]
    force: bool,
    /// Print the times of each replay as JSON, for the benchmark
    #[arg(long, hide = true, conflicts_with = "shard")]
    timings: bool,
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
    /// Keep at most this much state for addresses, such as 8G, and replay again for the rest
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// Do not tell findings apart by their call paths
    #[arg(long)]
    no_contexts: bool,
    /// How many intervals to divide the run into, for its phases
    #[arg(long, value_name = "N", default_value_t = Options::default().intervals)]
    intervals: u32,
    /// Analyze one interval of each phase, and scale the counts up to estimates
    #[arg(long)]
    representatives: bool,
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
            force,
        };
        options.check().map_err(AnalyzeError::Options)?;
        Ok(options)
    }
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let (options, shown) = (arguments.flags.options(arguments.force)?, arguments.output.display());
    if let Some(shard) = arguments.shard {
        analyze_shard(&arguments.file, &arguments.output, &options, shard)?;
        messages::note(format_args!(
            "wrote shard {shard} to {shown}; finish the set with `rewake merge`"
        ));
        return Ok(());
    }
    let times = analyze(&arguments.file, &arguments.output, &options)?;
    if arguments.timings {
        writeln!(io::stdout(), "{}", serde_json::to_string(&times)?)?;
    }
    messages::note(format_args!("wrote the tables; read them with `rewake report {shown}`"));
    Ok(())
}

pub fn analyze(file: &Path, output: &Path, options: &Options) -> Result<Vec<ReplayTimes>> {
    let (info, times) = analyze_quietly(file, output, options)?;
    warn(file, &info);
    Ok(times)
}

pub fn analyze_quietly(
    file: &Path,
    output: &Path,
    options: &Options,
) -> Result<(RunInfo, Vec<ReplayTimes>)> {
    let trace = super::open_trace(file)?;
    let progress = Progress::new("Analyzing");
    analyze_timed(&trace, options, output, &|done, all| progress.set(done, all))
        .map_err(|error| with_file(file, error))
}

pub fn analyze_shard(file: &Path, output: &Path, options: &Options, shard: Shard) -> Result<()> {
    let (trace, progress) = (super::open_trace(file)?, Progress::new("Analyzing"));
    let (source, progress) = (rewake_analyzer::source(&trace), |done, all| progress.set(done, all));
    rewake_analyzer::analyze_shard((&trace, file), &*source, options, shard, output, &progress)
        .map_err(|error| with_file(file, error))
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
