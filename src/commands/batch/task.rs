//! The hidden command that carries out one task of a saved plan.

use std::{env, fs, num::NonZeroUsize, path::PathBuf};

use anyhow::{Context, Result};
use rewake_analyzer::{Options, Timings};

use super::{
    collect, lifeline,
    plan::{BatchPlan, Saved, Task},
};
use crate::{commands::analyze, memory};

pub const NAME: &str = "batch-task";

/// What a task needs beside its state for addresses, which gets most of the rest.
const BASE_MEMORY: u64 = 300 << 20;

/// Carry out one task of a batch
#[derive(clap::Args)]
pub struct Arguments {
    /// The directory of the plan
    directory: PathBuf,
    /// The task's number; in a Slurm array, that of the array's first. Without it, collect the results
    task: Option<usize>,
    /// Add the number of this task in its Slurm array
    #[arg(long)]
    in_array: bool,
    /// End when standard input does
    #[arg(long)]
    local: bool,
    /// The most threads that work at once
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// The most bytes that the task may use
    #[arg(long)]
    memory: Option<u64>,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    if arguments.local {
        lifeline::watch().context("cannot start a thread; pass a smaller -j")?;
    }
    let saved = Saved(arguments.directory.clone());
    let plan = saved.read()?;
    let Some(mut number) = arguments.task else {
        return collect::collect_after(&plan, &saved);
    };
    if arguments.in_array {
        let index = env::var("SLURM_ARRAY_TASK_ID").ok().and_then(|index| index.parse().ok());
        number = number.saturating_add(index.context("this is no task of a Slurm array")?);
    } else if let Some(bytes) = arguments.memory {
        // Under Slurm, the limit is Slurm's to enforce.
        memory::limit(bytes);
    }
    let &task = plan.tasks.get(number).context("the plan has no such task")?;
    let state = arguments.memory.map(|all| all.saturating_sub(BASE_MEMORY).max(all / 4) / 2);
    let jobs = arguments.jobs.unwrap_or(plan.options.jobs);
    run(&plan, task, &Options { jobs, memory: state, force: true, ..plan.options.clone() })
        .inspect_err(|error| drop(fs::write(saved.failure(number), format!("{error:#}"))))
}

fn run(plan: &BatchPlan, task: Task, options: &Options) -> Result<()> {
    let entry = plan.traces.get(task.trace).context("the plan has no such trace")?;
    let trace = crate::commands::open_trace(&entry.file)?;
    anyhow::ensure!(
        trace.identity() == entry.identity,
        "{} has changed; run the batch again",
        entry.name
    );
    drop(trace);
    match task.shard {
        Some(shard) => analyze::analyze_shard(
            &entry.file,
            &entry.shard_directory(),
            options,
            shard,
            Timings::NONE,
        ),
        None => analyze::analyze(&entry.file, &entry.directory, options, Timings::NONE),
    }
}
