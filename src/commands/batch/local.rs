//! Runs a plan's tasks on this machine, as many at once as cores and memory allow.

use std::{
    env, fs,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{
    collect, lifeline,
    plan::{BatchPlan, Saved},
    task,
};
use crate::{memory, messages, progress::Tasks};

/// No task is started with less, unless it runs alone.
const LEAST_SHARE: u64 = 1 << 30;

pub fn run(plan: &BatchPlan) -> Result<()> {
    if plan.tasks.is_empty() {
        return Ok(());
    }
    let saved = plan.save()?;
    let progress = Tasks::new(plan.tasks.len());
    let cores = plan.options.jobs.get();
    let memory = plan.options.memory;
    let most = memory.map_or(cores, |bytes| cores.min((bytes / LEAST_SHARE).max(1) as usize));
    let slots = most.min(plan.tasks.len());
    let next = AtomicUsize::new(0);
    let ended = Mutex::new(0);
    let advance = || {
        let mut ended = ended.lock();
        *ended += 1;
        progress.set(*ended);
    };
    let work = |slot: usize| {
        let share = ((cores + slot) / slots, memory.map(|bytes| bytes / slots as u64));
        let mut starved = Vec::new();
        while let number = next.fetch_add(1, Relaxed)
            && number < plan.tasks.len()
        {
            match start(&saved, number, share)? {
                Outcome::OutOfMemory if slots > 1 => starved.push(number),
                _ => advance(),
            }
        }
        Ok(starved)
    };
    let starved: Result<Vec<_>> = thread::scope(|scope| {
        let workers: Vec<_> = (0..slots).map(|slot| scope.spawn(move || work(slot))).collect();
        workers.into_iter().map(|worker| worker.join().expect("a worker only waits")).collect()
    });
    for number in starved?.concat() {
        let name = plan.name(plan.tasks[number]);
        progress
            .suspend(|| messages::note(format_args!("{name} needs more memory, so it runs alone")));
        start(&saved, number, (cores, memory))?;
        advance();
    }
    drop(progress);
    collect::report_tasks(plan, &saved);
    Ok(())
}

enum Outcome {
    Ended,
    OutOfMemory,
}

/// Runs a task with so many threads and bytes. If it fails, its plan's directory says why.
fn start(saved: &Saved, number: usize, (jobs, bytes): (usize, Option<u64>)) -> Result<Outcome> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(task::NAME).arg(&saved.0).arg(number.to_string()).arg(format!("--jobs={jobs}"));
    command.args(bytes.map(|bytes| format!("--memory={bytes}")));
    let _lifeline = lifeline::tie(command.arg("--local")).context("cannot start a task")?;
    let failure = saved.failure(number);
    let _ = fs::remove_file(&failure);
    let ended = command.output().context("cannot start a task; pass a smaller -j")?;
    let said = String::from_utf8_lossy(&ended.stderr);
    // The kernel answers a lack of memory with a signal.
    let starved = said.contains(memory::EXHAUSTED) || ended.status.code().is_none();
    if !ended.status.success() && !failure.exists() {
        let cause = match said.contains(memory::EXHAUSTED) {
            true => format!("{}; raise --memory", memory::EXHAUSTED),
            false => format!("it ended with {}", ended.status),
        };
        fs::write(&failure, cause).with_context(|| failure.display().to_string())?;
    }
    Ok(if starved { Outcome::OutOfMemory } else { Outcome::Ended })
}
