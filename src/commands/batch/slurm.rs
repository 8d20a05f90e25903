//! Hands a plan's tasks to Slurm as job arrays, with a job that collects them, and follows those.

use std::{env, fs, num::NonZeroUsize, path::Path, thread, time::Duration};

use anyhow::{Context, Result};

use super::{
    cluster::{self, Job},
    collect,
    plan::{self, BatchPlan, Saved},
    task,
};
use crate::{messages, progress::Tasks};

/// The waits between two looks at the queue grow to this, to spare the controller.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The file, among the logs, that lists the jobs of the last submission.
const JOBS: &str = "jobs";

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
pub struct Flags {
    /// Submit the tasks to Slurm. DIR, the traces and rewake must be on a shared file system
    #[arg(long)]
    pub slurm: bool,
    /// The partition for the jobs
    #[arg(long, value_name = "NAME", requires = "slurm")]
    partition: Option<String>,
    /// The time limit of each job, as sbatch takes it: 30 or 2:00:00
    #[arg(long, value_name = "TIME", requires = "slurm")]
    time: Option<String>,
    /// Another option for sbatch, such as --account=lab; repeatable
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// Return once the jobs are submitted
    #[arg(long, requires = "slurm")]
    no_wait: bool,
}

pub fn run(plan: BatchPlan, flags: &Flags, cores: Option<NonZeroUsize>) -> Result<()> {
    let options = cluster::usable_options(&flags.sbatch)?;
    let array_size = cluster::array_size(&options)?;
    let saved = plan.save()?;
    let mut submission =
        Submission { plan: &plan, saved: &saved, flags, options, jobs: Vec::new() };
    let submitted = submission.submit_all(cores.map_or(1, NonZeroUsize::get), array_size);
    let jobs = submission.jobs;
    if submitted.is_err() {
        let _ = cluster::cancel(&jobs);
        return submitted;
    }
    let count = plan.tasks.len();
    let tasks = if count == 1 { "task" } else { "tasks" };
    messages::note(format_args!(
        "submitted {count} {tasks} as jobs {}; their logs are in {}",
        described(&jobs),
        saved.0.display()
    ));
    if flags.no_wait {
        return Ok(());
    }
    let progress = Tasks::new(count);
    let mut missing = plan.tasks.clone();
    wait(&jobs, || {
        missing.retain(|&task| !plan.is_done(task));
        progress.set(count - missing.len());
    })?;
    drop(progress);
    let list = plan::logs(&plan.output).join(JOBS);
    fs::remove_file(&list).with_context(|| list.display().to_string())?;
    collect::conclude(&plan, &saved)
}

/// Waits for the jobs that an earlier run left in the queue, so that no task runs twice at once.
pub fn await_earlier(output: &Path) -> Result<()> {
    let list = plan::logs(output).join(JOBS);
    let Ok(text) = fs::read_to_string(&list) else { return Ok(()) };
    let jobs: Vec<_> = text.split(',').filter_map(Job::parse).collect();
    let context = || format!("if the earlier jobs have ended, delete {}", list.display());
    if cluster::is_queued(&jobs).with_context(context)? {
        let named = described(&jobs);
        messages::note(format_args!("waiting for the earlier jobs {named}; end them with scancel"));
        wait(&jobs, || ())?;
    }
    fs::remove_file(&list).with_context(context)
}

/// The jobs of one plan, as they are submitted.
struct Submission<'a> {
    plan: &'a BatchPlan,
    saved: &'a Saved,
    flags: &'a Flags,
    /// The user's options for `sbatch`.
    options: Vec<String>,
    jobs: Vec<Job>,
}

impl Submission<'_> {
    fn submit_all(&mut self, cores: usize, array_size: usize) -> Result<()> {
        let count = self.plan.tasks.len();
        let memory = self.plan.options.memory.map(|bytes| format!(" --memory={bytes}"));
        let memory = memory.unwrap_or_default();
        for first in (0..count).step_by(array_size) {
            let last = array_size.min(count - first) - 1;
            let options = [format!("--array=0-{last}"), format!("--cpus-per-task={cores}")];
            let arguments = format!("{first} --in-array --jobs={cores}{memory}");
            self.submit("rewake", "%A_%a.log", &options, &arguments)?;
        }
        // After any end, so that one bad trace does not hold back the others.
        let dependency = (!self.jobs.is_empty())
            .then(|| format!("--dependency=afterany:{}", ids(&self.jobs).join(":")));
        self.submit("rewake-merge", "merge.log", dependency.as_slice(), "")
    }

    fn submit(&mut self, name: &str, log: &str, options: &[String], arguments: &str) -> Result<()> {
        let Self { plan, saved, flags, .. } = *self;
        let mut sbatch = cluster::sbatch();
        // The log is relative, because sbatch reads patterns into its path.
        sbatch.args(["--job-name", name, "--output", log, "--chdir"]).arg(&saved.0);
        sbatch.args(flags.partition.iter().map(|partition| format!("--partition={partition}")));
        sbatch.args(flags.time.iter().map(|time| format!("--time={time}")));
        sbatch.args(plan.options.memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))));
        sbatch.args(&self.options).args(options);
        // A job can depend only on those of its own cluster, so the first one's choice holds for all.
        sbatch.args(cluster_of(&self.jobs).map(|cluster| format!("--clusters={cluster}")));

        let program = env::current_exe()?;
        let command = [&program, Path::new(task::NAME), &saved.0].map(quoted).join(" ");
        let script = format!("#!/bin/sh\nexec {command} {arguments}\n");
        self.jobs.push(cluster::submit(&mut sbatch, &script)?);

        // At once, so that the next run knows of the job if this one is killed.
        let list = plan::logs(&plan.output).join(JOBS);
        let jobs: Vec<_> = self.jobs.iter().map(Job::to_string).collect();
        fs::write(&list, jobs.join(",")).with_context(|| list.display().to_string())
    }
}

fn ids(jobs: &[Job]) -> Vec<String> {
    jobs.iter().map(|job| job.id.to_string()).collect()
}

fn cluster_of(jobs: &[Job]) -> Option<&str> {
    jobs.first()?.cluster.as_deref()
}

fn described(jobs: &[Job]) -> String {
    let place = cluster_of(jobs).map(|cluster| format!(" on cluster {cluster}"));
    ids(jobs).join(", ") + &place.unwrap_or_default()
}

fn wait(jobs: &[Job], mut look: impl FnMut()) -> Result<()> {
    let mut pause = Duration::from_millis(500);
    while cluster::is_queued(jobs)
        .context("the jobs go on; run the same command again to follow them")?
    {
        look();
        thread::sleep(pause);
        pause = LONGEST_WAIT.min(pause.mul_f32(1.1));
    }
    look();
    Ok(())
}

/// A path as one word of a shell script. A saved plan's paths are all UTF-8.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
