//! Hands a plan's tasks to Slurm as job arrays, with a job that collects them, and follows those.

use std::{
    env, fs,
    io::{self, Write},
    num::NonZeroUsize,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{
    collect,
    plan::{self, Plan, Saved},
    task,
};
use crate::{messages, progress::Tasks};

/// Slurm's own default, for a controller that does not tell its limit.
const DEFAULT_ARRAY_SIZE: usize = 1001;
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

pub fn run(plan: Plan, flags: &Flags, cores: Option<NonZeroUsize>) -> Result<()> {
    let (size, saved) = (array_size()?, plan.save()?);
    let mut jobs = Vec::new();
    let submitted =
        submit_all(&plan, &saved, flags, (cores.map_or(1, NonZeroUsize::get), size), &mut jobs);
    let list = plan::logs(&plan.output).join(JOBS);
    if let Err(error) = submitted.and_then(|()| Ok(fs::write(&list, jobs.join(","))?)) {
        if !jobs.is_empty() {
            let _ = slurm(Command::new("scancel").args(&jobs), "");
        }
        return Err(error);
    }
    let count = plan.tasks.len();
    let tasks = if count == 1 { "task" } else { "tasks" };
    messages::note(format_args!(
        "submitted {count} {tasks} as jobs {}; their logs are in {}",
        jobs.join(", "),
        saved.0.display()
    ));
    if flags.no_wait {
        return Ok(());
    }
    let (progress, mut missing) = (Tasks::new(count), plan.tasks.clone());
    wait(&jobs.join(","), || {
        missing.retain(|&task| !plan.is_done(task));
        progress.set(count - missing.len());
    })?;
    drop(progress);
    fs::remove_file(&list).with_context(|| list.display().to_string())?;
    collect::conclude(&plan, &saved)
}

/// Waits for the jobs that an earlier run left in the queue, so that no task runs twice at once.
pub fn await_earlier(output: &Path) -> Result<()> {
    let list = plan::logs(output).join(JOBS);
    let Ok(jobs) = fs::read_to_string(&list) else { return Ok(()) };
    let context = || format!("if the earlier jobs have ended, delete {}", list.display());
    if is_queued(&jobs).with_context(context)? {
        messages::note(format_args!("waiting for the earlier jobs {jobs}; end them with scancel"));
        wait(&jobs, || ())?;
    }
    fs::remove_file(&list).with_context(context)
}

fn submit_all(
    plan: &Plan,
    saved: &Saved,
    flags: &Flags,
    (cores, array_size): (usize, usize),
    jobs: &mut Vec<String>,
) -> Result<()> {
    let program = env::current_exe()?;
    let command = [&program, Path::new(task::NAME), &saved.0].map(quoted).join(" ");
    let memory = plan.options.memory;
    let submit = |name: &str, log: &str, options: &[String], arguments: &str| {
        let mut sbatch = Command::new("sbatch");
        // The log is relative, because sbatch reads patterns into its path.
        sbatch.args(["--parsable", "--job-name", name, "--output", log, "--chdir"]).arg(&saved.0);
        sbatch.args(flags.partition.iter().map(|partition| format!("--partition={partition}")));
        sbatch.args(flags.time.iter().map(|time| format!("--time={time}")));
        sbatch.args(memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))));
        let said = slurm(
            sbatch.args(&flags.sbatch).args(options),
            &format!("#!/bin/sh\nexec {command} {arguments}\n"),
        )?;
        let id =
            said.lines().last().and_then(|line| line.split(';').next()?.trim().parse::<u64>().ok());
        id.map(|id| id.to_string()).with_context(|| format!("sbatch gave no job id but {said:?}"))
    };
    for first in (0..plan.tasks.len()).step_by(array_size) {
        let last = array_size.min(plan.tasks.len() - first) - 1;
        let options = [format!("--array=0-{last}"), format!("--cpus-per-task={cores}")];
        let memory = memory.map(|bytes| format!(" --memory={bytes}")).unwrap_or_default();
        jobs.push(submit(
            "rewake",
            "%A_%a.log",
            &options,
            &format!("{first} --in-array --jobs={cores}{memory}"),
        )?);
    }
    // After any end, so that one bad trace does not hold back the others.
    let dependency =
        (!jobs.is_empty()).then(|| format!("--dependency=afterany:{}", jobs.join(":")));
    jobs.push(submit("rewake-merge", "merge.log", dependency.as_slice(), "")?);
    Ok(())
}

/// The most tasks in one array.
fn array_size() -> Result<usize> {
    let configuration = slurm(Command::new("scontrol").args(["show", "config"]), "")?;
    let number = |name: &str| {
        let rest = configuration.split_once(name)?.1.trim_start().strip_prefix('=')?.trim_start();
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    match [number("MaxArraySize"), number("max_array_tasks")].into_iter().flatten().min() {
        Some(0) => {
            bail!("this cluster allows no job arrays; run the batch in one job, without --slurm")
        }
        size => Ok(size.unwrap_or(DEFAULT_ARRAY_SIZE)),
    }
}

fn wait(jobs: &str, mut look: impl FnMut()) -> Result<()> {
    let mut pause = Duration::from_millis(500);
    while is_queued(jobs).context("the jobs go on; run the same command again to follow them")? {
        look();
        thread::sleep(pause);
        pause = LONGEST_WAIT.min(pause.mul_f32(1.1));
    }
    look();
    Ok(())
}

/// Slurm forgets ended jobs, and then takes a question about their ids for an error.
fn is_queued(jobs: &str) -> Result<bool> {
    let queue =
        slurm(Command::new("squeue").args(["--me", "--all", "--noheader", "--format=%F"]), "")?;
    Ok(queue.split_whitespace().any(|queued| jobs.split(',').any(|job| job.trim() == queued)))
}

/// Runs one of Slurm's commands, and returns what it printed.
fn slurm(command: &mut Command, input: &str) -> Result<String> {
    let name = command.get_program().display().to_string();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = match child {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!(
                "{name} is not installed; run this on a cluster's login node, or leave out --slurm"
            )
        }
        child => child.with_context(|| format!("cannot start {name}"))?,
    };
    // If it stops reading, its status says why.
    let _ = child.stdin.take().expect("it is piped").write_all(input.as_bytes());
    let ended = child.wait_with_output()?;
    if !ended.status.success() {
        let said = String::from_utf8_lossy(&ended.stderr);
        bail!("{name} failed: {}", said.lines().collect::<Vec<_>>().join("; "));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into())
}

/// A path as one word of a shell script. A saved plan's paths are all UTF-8.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
