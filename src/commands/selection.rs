//! The options that choose a part of a result directory.

use std::path::Path;

use anyhow::{Result, bail};
use rewake_formats::tables::{Results, TraceRow};
use rewake_report::Filter;

/// How many traces an error lists.
const LISTED: usize = 10;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Of results that hold several traces, the one with this file name or start of identity
    #[arg(long, value_name = "ID")]
    trace: Option<String>,
    /// Only these analyses or kinds, such as triviality,dead_store
    #[arg(long, visible_alias = "analysis", value_name = "LIST", value_delimiter = ',')]
    only: Vec<String>,
    /// Only code in this function, or inlined into it; a * at either end stands for anything
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// Only code from this source file or directory
    #[arg(long, value_name = "NAME")]
    file: Vec<String>,
    /// Only code in this executable or library
    #[arg(long, value_name = "NAME")]
    module: Vec<String>,
    /// Only these threads, numbered from 0
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    thread: Vec<u32>,
    /// Findings for these simulated caches, and their misses as the reuse profile estimates them
    #[arg(long, value_name = "SPEC")]
    cache: Vec<rewake_formats::caches::Hierarchy>,
}

impl Selection {
    /// The results of the chosen trace.
    pub fn open(&self, directory: &Path) -> Result<Results> {
        self.open_trace(directory, None)
    }

    /// The same, unless `other` names another trace.
    pub fn open_trace(&self, directory: &Path, other: Option<&str>) -> Result<Results> {
        let results = Results::open(directory)?;
        let wanted = other.or(self.trace.as_deref());
        let all = results.traces()?;
        let start = wanted.unwrap_or_default();
        let file = |trace: &String| -> Option<String> {
            Results::open(directory).ok()?.only(trace).read::<TraceRow>().ok()??.pop()?.file
        };
        let mut chosen: Vec<_> = all.iter().filter(|trace| trace.starts_with(start)).collect();
        if chosen.is_empty() {
            chosen.extend(
                all.iter().filter(|t| file(t).is_some_and(|f| Path::new(&f).ends_with(start))),
            );
        }
        let exact = chosen.iter().find(|trace| **trace == start);
        match (exact, &chosen[..]) {
            (Some(trace), _) | (None, [trace]) => Ok(results.only(trace)),
            (None, []) if wanted.is_none() => Ok(results),
            _ => {
                let more = if all.len() > LISTED { ", ..." } else { "" };
                let name = |trace| file(trace).map_or(trace.clone(), |f| format!("{trace} ({f})"));
                let names: Vec<_> = all.iter().take(LISTED).map(name).collect();
                let shown = directory.display();
                let listed = names.join(", ");
                bail!("choose one of the traces in {shown} with --trace: {listed}{more}")
            }
        }
    }

    pub fn filter(&self) -> Filter {
        Filter {
            analyses: self.only.iter().filter(|name| *name != "all").cloned().collect(),
            functions: self.function.clone(),
            files: self.file.clone(),
            caches: self.cache.clone(),
            modules: self.module.clone(),
            threads: self.thread.iter().map(|&thread| thread.into()).collect(),
        }
    }
}
