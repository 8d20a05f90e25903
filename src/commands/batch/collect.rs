//! The end of a batch: finishes the traces whose tasks are all done, and stacks their tables.

use std::{fs, path::Path};

use anyhow::{Result, bail};
use rewake_analyzer::{
    AnalyzeError, MergeOptions, Options, Shard, ShardError, ShardFile, shard_sets,
};
use rewake_formats::tables::{ResultWriter, Results, stack};

use super::plan::{BatchPlan, Entry, Saved, Task};
use crate::{
    commands::{analyze, merge},
    messages,
};

/// An earlier dataset may be replaced if all its rows will be in the new one.
pub fn check_replaceable(plan: &BatchPlan) -> Result<()> {
    let is_part = |results: Results| {
        let parts: Vec<_> = plan.traces.iter().filter_map(Entry::results).collect();
        let runs = &results.info().stacked;
        !runs.is_empty() && runs.iter().all(|run| parts.iter().any(|part| part.info() == run))
    };
    let force = plan.options.force || Results::open(&plan.output).is_ok_and(is_part);
    Ok(ResultWriter::create(&plan.output, "", force).map(drop)?)
}

/// Says why each task that is still missing failed.
pub fn report_tasks(plan: &BatchPlan, saved: &Saved) {
    for (number, &task) in plan.tasks.iter().enumerate().filter(|&(_, &task)| !plan.is_done(task)) {
        let cause = fs::read_to_string(saved.failure(number));
        let cause = cause.unwrap_or_else(|_| format!("it was stopped; see {}", saved.0.display()));
        let cause = cause
            .strip_prefix(&format!("{}: ", plan.traces[task.trace].file.display()))
            .unwrap_or(&cause);
        messages::note(format_args!("error: {}: {cause}", plan.name(task)));
    }
}

pub fn collect_after(plan: &BatchPlan, saved: &Saved) -> Result<()> {
    report_tasks(plan, saved);
    collect(plan)
}

/// Says how the jobs of a plan went, and leaves all work to them: this may be a login node.
pub fn conclude(plan: &BatchPlan, saved: &Saved) -> Result<()> {
    report_tasks(plan, saved);
    report_refused(plan);
    let dataset = Results::open(&plan.output).ok();
    let runs = dataset.as_ref().map_or(&[][..], Results::runs);
    let mut done = 0;
    for (trace, entry) in plan.traces.iter().enumerate() {
        match entry.results().filter(|results| runs.contains(results.info())) {
            Some(results) => {
                analyze::warn(entry.name.as_ref(), results.info());
                done += 1;
            }
            None if has_all_tasks(plan, trace) => messages::note(format_args!(
                "error: {} was not merged; see {}",
                entry.name,
                saved.0.display()
            )),
            None => {}
        }
    }
    sum_up(plan, done)
}

/// It fails if any trace did, once the others are written.
pub fn collect(plan: &BatchPlan) -> Result<()> {
    report_refused(plan);
    let mut inputs = Vec::new();
    for (trace, entry) in plan.traces.iter().enumerate() {
        if entry.results().is_none()
            && has_all_tasks(plan, trace)
            && let Err(error) = finish(entry, &plan.options)
        {
            messages::note(format_args!("error: {}: {error:#}", entry.name));
        }
        if let Some(results) = entry.results() {
            analyze::warn(entry.name.as_ref(), results.info());
            inputs.push((results, Some(entry.name.clone())));
        }
    }
    if !inputs.is_empty() {
        check_replaceable(plan)?;
        stack(&inputs, &plan.output, true)?;
    }
    sum_up(plan, inputs.len())
}

fn report_refused(plan: &BatchPlan) {
    plan.refused.iter().for_each(|cause| messages::note(format_args!("error: {cause}")));
}

fn has_all_tasks(plan: &BatchPlan, trace: usize) -> bool {
    Shard::all(plan.traces[trace].shards)
        .all(|shard| plan.is_done(Task { trace, shard: Some(shard) }))
}

fn sum_up(plan: &BatchPlan, done: usize) -> Result<()> {
    let all = plan.traces.len() + plan.refused.len();
    if done > 0 {
        let shown = plan.output.display();
        messages::note(format_args!(
            "wrote the tables of {done} of {all} traces; read them with `rewake query {shown} SQL`"
        ));
    }
    if done < all {
        bail!(
            "{} of {all} traces failed; mend the cause, and run the same command again",
            all - done
        );
    }
    Ok(())
}

/// Merged shards are deleted, as they are large. So is a damaged one, so that the next run redoes it.
fn finish(entry: &Entry, options: &Options) -> Result<()> {
    let directory = entry.shard_directory();
    let options = MergeOptions { jobs: options.jobs, memory: options.memory, force: true };
    let merge = || {
        for set in shard_sets(ShardFile::list(&directory)?)? {
            merge::finish(&set, std::slice::from_ref(&entry.file), &entry.directory, options)?;
        }
        Ok(())
    };
    let merged: Result<()> = merge();
    match merged.as_ref().err().and_then(damaged_shard) {
        Some(path) => drop(fs::remove_file(path)),
        None if merged.is_ok() => drop(fs::remove_dir_all(&directory)),
        None => {}
    }
    merged
}

fn damaged_shard(error: &anyhow::Error) -> Option<&Path> {
    let nested = error.downcast_ref().and_then(|error| match error {
        AnalyzeError::Shards(error) => Some(error),
        _ => None,
    });
    match nested.or(error.downcast_ref())? {
        ShardError::Damaged(path) => Some(path),
        _ => None,
    }
}
