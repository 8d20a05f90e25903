//! What a batch has to do, and where each part of it is kept.

use std::{
    fs::{self, File, TryLockError},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use rewake_analyzer::{Options, Shard};
use rewake_formats::tables::Results;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::messages;

/// The directories in the output for each trace's own results, and for plans and logs.
const PARTS: &str = "parts";
const LOGS: &str = "logs";

/// A batch. Its paths are absolute, since tasks may run elsewhere.
#[derive(Serialize, Deserialize)]
pub struct BatchPlan {
    pub output: PathBuf,
    pub options: Options,
    pub traces: Vec<Entry>,
    /// Why each of the other files cannot be analyzed.
    pub refused: Vec<String>,
    /// Those that were missing when the plan was made, the longest first.
    pub tasks: Vec<Task>,
}

/// One trace.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// As the user wrote it.
    pub name: String,
    pub file: PathBuf,
    pub identity: String,
    /// For its tables. The name follows from all that they depend on.
    pub directory: PathBuf,
    pub shards: u32,
}

/// What one process does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Task {
    /// An index into [`BatchPlan::traces`].
    pub trace: usize,
    pub shard: Option<Shard>,
}

impl Entry {
    pub fn results(&self) -> Option<Results> {
        Results::open(&self.directory).ok()
    }

    pub fn shard_directory(&self) -> PathBuf {
        self.directory.join(format!("shards-{}", self.shards))
    }
}

impl BatchPlan {
    pub fn new(files: &[PathBuf], output: &Path, options: Options, shards: u32) -> Result<Self> {
        let output = path::absolute(output)?;
        let recipe = serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), options.for_results()))?;
        let mut plan =
            Self { output, options, traces: Vec::new(), refused: Vec::new(), tasks: Vec::new() };
        let mut lengths = Vec::new();
        for file in files {
            let name = file.display().to_string();
            let trace = match crate::commands::open_trace(file) {
                Ok(trace) => trace,
                Err(error) => {
                    plan.refused.push(format!("{error:#}"));
                    continue;
                }
            };
            let identity = trace.identity();
            if let Some(earlier) = plan.traces.iter().find(|entry| entry.identity == identity) {
                messages::note(format_args!(
                    "warning: {name} is the same trace as {}, and counts once",
                    earlier.name
                ));
                continue;
            }
            let directory =
                plan.output.join(PARTS).join(format!("{identity}-{:08x}", xxh3_64(&recipe) as u32));
            let entry = Entry { name, file: path::absolute(file)?, identity, directory, shards };
            plan.traces.push(entry);
            lengths.push(trace.instructions());
        }
        let parts: Vec<_> = Shard::all(shards).map(|shard| (shards > 1).then_some(shard)).collect();
        let all = (0..plan.traces.len())
            .flat_map(|trace| parts.iter().map(move |&shard| Task { trace, shard }));
        plan.tasks = all.filter(|&task| !plan.is_done(task)).collect();
        plan.tasks.sort_by_key(|task| std::cmp::Reverse(lengths[task.trace]));
        let missing = plan.tasks.len();
        let all = plan.traces.len() * parts.len();
        if missing < all {
            messages::note(format_args!("{} of {all} tasks were done before", all - missing));
        }
        Ok(plan)
    }

    /// Writes it to a new directory, which will also hold its tasks' logs.
    pub fn save(&self) -> Result<Saved> {
        let logs = logs(&self.output);
        let free =
            (1..).map(|number: u32| logs.join(number.to_string())).find(|path| !path.exists());
        let saved = Saved(free.expect("some number is free"));
        let text = serde_json::to_vec_pretty(self)
            .context("a batch needs paths that are UTF-8; rename the files")?;
        let written = fs::create_dir_all(&saved.0).and_then(|()| fs::write(saved.plan(), text));
        written.with_context(|| saved.0.display().to_string())?;
        Ok(saved)
    }

    pub fn is_done(&self, task: Task) -> bool {
        let entry = &self.traces[task.trace];
        task.shard.is_some_and(|shard| entry.shard_directory().join(shard.file_name()).is_file())
            || entry.results().is_some()
    }

    pub fn name(&self, task: Task) -> String {
        let name = &self.traces[task.trace].name;
        task.shard.map_or_else(|| name.clone(), |shard| format!("{name}, shard {shard}"))
    }
}

/// The directory of one run of a plan.
pub struct Saved(pub PathBuf);

impl Saved {
    pub fn read(&self) -> Result<BatchPlan> {
        let path = self.plan();
        let text = fs::read(&path).with_context(|| path.display().to_string())?;
        serde_json::from_slice(&text)
            .with_context(|| format!("{} is damaged; run the batch again", path.display()))
    }

    /// Where a task that fails says why.
    pub fn failure(&self, task: usize) -> PathBuf {
        self.0.join(format!("task-{task}.failed"))
    }

    fn plan(&self) -> PathBuf {
        self.0.join("plan.json")
    }
}

pub fn logs(output: &Path) -> PathBuf {
    output.join(LOGS)
}

/// Keeps a second batch out of the directory, where its file system has locks.
pub fn lock(output: &Path) -> Result<File> {
    let logs = logs(output);
    let file = fs::create_dir_all(&logs).and_then(|()| File::create(logs.join("lock")));
    let file = file.with_context(|| {
        format!("cannot write to {}; check the path and its permissions", output.display())
    })?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!(
            "another batch is at work in {}; wait for it, or choose another directory",
            output.display()
        );
    }
    Ok(file)
}
