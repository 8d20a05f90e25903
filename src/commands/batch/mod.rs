//! `rewake batch`: many traces, or the shards of a large one, to one dataset.
//!
//! A [`plan`] lists the tasks that are still missing. Each runs in a process of its own, started
//! [here](local) or by [`slurm`], and leaves a file only when it is whole. So a run can be cut at any
//! point, and the next one goes on from there.

mod cluster;
mod collect;
mod lifeline;
mod local;
mod plan;
mod slurm;
pub mod task;

use std::path::PathBuf;

use anyhow::Result;
use plan::BatchPlan;
use rewake_analyzer::AnalyzeError;
use rewake_analyzer::Shard;

use super::analyze::AnalysisFlags;

/// Analyze many traces, or one large one in shards, into one dataset
#[derive(clap::Args)]
#[command(
    after_help = "Example: rewake batch a.rwk b.rwk -o dataset --slurm --partition short --time 30 --memory 8G\n\n\
    Run the same command again to redo only what is missing. Here, -j and --memory bound all tasks together; \
    under Slurm, they are what each task asks for."
)]
pub struct Arguments {
    /// The traces
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the dataset
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Cut each trace into N parts in time that run at once
    #[arg(long, value_name = "N", default_value_t = 1,
        value_parser = clap::value_parser!(u32).range(1..=i64::from(Shard::MAX_COUNT)))]
    shards: u32,
    /// Replace tables in DIR that hold other traces, or were made with other options
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: AnalysisFlags,
    #[command(flatten)]
    slurm: slurm::Flags,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let options = arguments.flags.options(arguments.force)?;
    if arguments.shards > 1 {
        options.check_shards().map_err(AnalyzeError::Options)?;
    }
    let _lock = plan::lock(&arguments.output)?;
    slurm::await_earlier(&arguments.output)?;
    let plan = BatchPlan::new(&arguments.files, &arguments.output, options, arguments.shards)?;
    collect::check_replaceable(&plan)?;
    if arguments.slurm.slurm && plan.traces.iter().any(|entry| entry.results().is_none()) {
        return slurm::run(plan, &arguments.slurm, arguments.flags.jobs);
    }
    local::run(&plan)?;
    collect::collect(&plan)
}
