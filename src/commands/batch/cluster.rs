//! Runs Slurm's commands so that no setting of the user's changes what their answers mean.

use std::{
    env, fmt,
    io::{self, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

/// Slurm's own default, for a controller that does not tell its limit.
const DEFAULT_ARRAY_SIZE: usize = 1001;
/// They would make `sbatch` block, repeat the merge job, or send errors past the logs.
const SBATCH_VARIABLES: [&str; 3] = ["SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR"];
/// It sends every command to other clusters.
const CLUSTERS_VARIABLE: &str = "SLURM_CLUSTERS";

/// A job or an array. It is written as `sbatch --parsable` prints it.
pub struct Job {
    pub id: u64,
    /// None for the local one. An id means nothing on another.
    pub cluster: Option<String>,
}

impl Job {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().splitn(2, ';');
        let id = parts.next()?.parse().ok()?;
        Some(Self { id, cluster: parts.next().map(Into::into) })
    }
}

impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.id)?;
        self.cluster.iter().try_for_each(|cluster| write!(formatter, ";{cluster}"))
    }
}

/// The user's options for `sbatch`, less those that would hide a job's id or hold it back.
pub fn usable_options(options: &[String]) -> Result<Vec<String>> {
    let mut usable = Vec::new();
    for option in options {
        // A long option may be shortened while it is unique.
        let name = option.split('=').next().unwrap_or_default();
        let means = |whole: &str, least: &str| whole.starts_with(name) && name.starts_with(least);
        if means("--array", "--ar") || means("--wrap", "--wr") || option.starts_with("-a") {
            bail!("the batch makes its own arrays and scripts; leave out --sbatch {option}");
        }
        if means("--quiet", "--qu") || name == "--wait" {
            continue;
        }
        // Short options without a value may be written together, also before one that has a value.
        let letters = option.strip_prefix('-').unwrap_or_default();
        let rest = letters.trim_start_matches(['H', 'O', 'Q', 'W', 's', 'v']);
        let switches = &letters[..letters.len() - rest.len()];
        if switches.is_empty() {
            usable.push(option.clone());
        }
        let kept = switches.chars().filter(|letter| !['Q', 'W'].contains(letter));
        usable.extend(kept.map(|letter| format!("-{letter}")));
        if !switches.is_empty() && !rest.is_empty() {
            usable.push(format!("-{rest}"));
        }
    }
    Ok(usable)
}

pub fn sbatch() -> Command {
    let mut sbatch = Command::new("sbatch");
    for name in SBATCH_VARIABLES {
        sbatch.env_remove(name);
    }
    sbatch.arg("--parsable");
    sbatch
}

/// Gives a script to a command that [`sbatch`] began.
pub fn submit(sbatch: &mut Command, script: &str) -> Result<Job> {
    let said = answer(sbatch, script)?;
    // A site's plug-ins and wrappers may print lines of their own.
    said.lines().rev().find_map(Job::parse).with_context(|| {
        format!("sbatch gave no job id but {said:?}; check the options after --sbatch")
    })
}

/// The most tasks in one array, on any cluster that `sbatch` may choose with these options.
pub fn array_size(options: &[String]) -> Result<usize> {
    let clusters = requested_clusters(options).filter(|names| !names.eq_ignore_ascii_case("all"));
    let Some(clusters) = clusters else { return array_size_on(None) };
    // `sbatch` passes over a cluster that does not answer.
    let sizes = clusters.split(',').filter_map(|name| array_size_on(Some(name)).ok());
    sizes.min().map_or_else(|| array_size_on(None), Ok)
}

fn requested_clusters(options: &[String]) -> Option<String> {
    let given = options.iter().enumerate().rev().find_map(|(index, option)| {
        let spellings = ["--clusters", "--cluster", "-M"];
        if spellings.contains(&option.as_str()) {
            return options.get(index + 1).cloned();
        }
        let attached = ["--clusters=", "--cluster=", "-M"];
        attached.iter().find_map(|prefix| option.strip_prefix(prefix)).map(Into::into)
    });
    given.or_else(|| env::var(CLUSTERS_VARIABLE).or_else(|_| env::var("SBATCH_CLUSTERS")).ok())
}

fn array_size_on(cluster: Option<&str>) -> Result<usize> {
    let configuration = answer(unfiltered("scontrol", cluster).args(["show", "config"]), "")?;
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

/// Whether any of the jobs, which are all on one cluster, has not ended.
pub fn is_queued(jobs: &[Job]) -> Result<bool> {
    let Some(first) = jobs.first() else { return Ok(false) };
    // Slurm forgets ended jobs, and then takes a question about their ids for an error.
    let is_listed = |filter: &[&str]| -> Result<bool> {
        let mut squeue = unfiltered("squeue", first.cluster.as_deref());
        let queue = answer(squeue.args(filter).args(["--all", "--noheader", "--format=%F"]), "")?;
        let mut ids = queue.lines().filter_map(|line| line.trim().parse::<u64>().ok());
        Ok(ids.any(|id| jobs.iter().any(|job| job.id == id)))
    };
    // The whole queue is costly to list, but the jobs may belong to a colleague.
    Ok(is_listed(&["--me"])? || is_listed(&[])?)
}

pub fn cancel(jobs: &[Job]) -> Result<()> {
    let Some(first) = jobs.first() else { return Ok(()) };
    let ids = jobs.iter().map(|job| job.id.to_string());
    answer(unfiltered("scancel", first.cluster.as_deref()).args(ids), "").map(drop)
}

/// A command for one cluster, without the variables that are named after it and set its defaults.
fn unfiltered(name: &str, cluster: Option<&str>) -> Command {
    let mut command = Command::new(name);
    let prefix = format!("{}_", name.to_ascii_uppercase());
    for (variable, _) in env::vars_os() {
        if variable.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(variable);
        }
    }
    command.env_remove(CLUSTERS_VARIABLE);
    command.args(cluster.map(|cluster| format!("--clusters={cluster}")));
    command
}

/// Runs one of Slurm's commands, and returns what it printed.
fn answer(command: &mut Command, input: &str) -> Result<String> {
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
