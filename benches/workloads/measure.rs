//! Measures one case, and checks that Rewake gets it right.

use std::{fs, num::NonZeroUsize};

use anyhow::{Context, Result, ensure};
use rewake_formats::tables::{Results, ReuseRow, metric};

use crate::{
    cases::Case,
    cores::Estimate,
    estimates::{self, Budgeted, Estimates},
    process::{self, REWAKE, Usage},
    shards::{self, Shares},
};

const TRACE: &str = "trace.rwk";
/// The analyses that no other measurement runs alone on all cores.
const OTHERS: [&str; 7] = [
    "reuse",
    "sharing",
    "objects",
    "phases",
    "spatial_load",
    "redundant_computation",
    "repeated_call",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Measurement {
    /// Nothing more
    Record,
    /// `rewake record` with a window that never opens
    Outside,
    /// `rewake verify -j 1`
    Verify,
    /// `rewake analyze` with the default analyses, on all cores
    Analyze,
    /// The same with `-j 1`
    Serial,
    /// `rewake analyze --only triviality`, on all cores
    Triviality,
    /// `rewake analyze --only redundancy`, on all cores
    Redundancy,
    /// `rewake analyze --only cache`, on all cores
    Cache,
    /// `rewake analyze --only reuse -j 1`
    Reuse,
    /// Each other analysis alone on all cores, for its time on many
    Others,
    /// The default analyses in 16 shards
    Shards,
    /// The same for the multicore profiles in uniform order
    UniformShards,
    /// `valgrind --tool=cachegrind --cache-sim=yes`
    Cachegrind,
    /// `rewake analyze --representatives` against the exact figures
    Estimates,
    /// `rewake analyze --budget`, at a quarter of the exact time, against the exact figures
    Budget,
    /// `rewake report` on the results of the last analysis
    #[value(skip)]
    Report,
    /// `valgrind --tool=callgrind`, also of children
    #[value(skip)]
    Callgrind,
}

pub struct Plan {
    pub runs: NonZeroUsize,
    pub measurements: Vec<Measurement>,
}

pub struct Figures {
    pub instructions: f64,
    pub captured: f64,
    pub trace_bytes: f64,
    pub native: Usage,
    pub record: Usage,
    pub outside: Option<Usage>,
    pub verify: Option<Usage>,
    pub analyze: Option<Usage>,
    pub serial: Option<Usage>,
    /// The lines that each thread touched, summed over the threads, in MiB.
    pub touched: Option<f64>,
    /// The recording and that one analysis together, as for the next two.
    pub triviality: Option<Usage>,
    pub redundancy: Option<Usage>,
    pub cache: Option<Usage>,
    /// References per second of CPU, replay included.
    pub reuse: Option<f64>,
    pub shards: Option<Shares>,
    pub uniform_shards: Option<Shares>,
    pub cachegrind: Option<Usage>,
    pub report: Option<Usage>,
    pub callgrind: Option<Usage>,
    pub estimates: Option<Estimates>,
    pub budgeted: Option<Budgeted>,
    /// One for each analysis that ran on all cores.
    pub on_cores: Vec<(&'static str, Estimate)>,
}

pub fn measure(case: &Case, plan: &Plan) -> Result<Figures> {
    let directory = tempfile::tempdir()?;
    let command = case.prepare(directory.path())?;
    let run = |words: &[&str]| process::run(directory.path(), words, case.threads);
    // This first run also brings the program's files into the page cache.
    let (_, expected) = run(command).context("native")?;
    let run_under = |tool: &[&str]| {
        let (usage, output) = run(&[tool, command].concat())?;
        ensure!(output == expected, "the output differs from the native run's");
        Ok(usage)
    };
    // Taking turns spreads a change in the machine's load over both.
    let (mut native, mut record) = (Vec::new(), Vec::new());
    for _ in 0..plan.runs.get() {
        native.push(run_under(&[]).context("native")?);
        record
            .push(run_under(&[REWAKE, "record", "--force", "-o", TRACE, "--"]).context("record")?);
    }
    // Not opened here: this process's size is the least that a child's peak memory can read as.
    let info: serde_json::Value =
        serde_json::from_slice(&run(&[REWAKE, "info", "--json", TRACE])?.1)?;
    let count = |key: &str| info[key].as_f64().context("info");
    let mut figures = Figures {
        instructions: count("instructions")?,
        captured: count("captured_instructions")?,
        trace_bytes: count("bytes")?,
        native: median(native),
        record: median(record),
        outside: None,
        verify: None,
        analyze: None,
        serial: None,
        touched: None,
        triviality: None,
        redundancy: None,
        cache: None,
        reuse: None,
        shards: None,
        uniform_shards: None,
        cachegrind: None,
        report: None,
        callgrind: None,
        estimates: None,
        budgeted: None,
        on_cores: Vec::new(),
    };

    let mut analyze = |only: Option<&'static str>| -> Result<Usage> {
        let mut words =
            vec![REWAKE, "analyze", "--force", "--timings", "tasks", "-o", "results", TRACE];
        words.extend(only.into_iter().flat_map(|analysis| ["--only", analysis]));
        let name = only.unwrap_or("default");
        let (usage, _) = run(&words).with_context(|| format!("analyze, {name}"))?;
        let tasks = fs::read_to_string(directory.path().join("tasks"))?;
        figures.on_cores.push((name, Estimate::new(&tasks)?));
        Ok(usage)
    };
    let record = figures.record;
    let and_record = |Usage { seconds, cpu_seconds, mebibytes }| Usage {
        seconds: record.seconds + seconds,
        cpu_seconds: record.cpu_seconds + cpu_seconds,
        mebibytes: record.mebibytes.max(mebibytes),
    };
    for measurement in &plan.measurements {
        match measurement {
            Measurement::Record => {}
            Measurement::Outside => {
                let record =
                    [REWAKE, "record", "--force", "--skip", "1e18", "-o", "empty.rwk", "--"];
                let runs: Result<_> = (0..plan.runs.get()).map(|_| run_under(&record)).collect();
                figures.outside = Some(median(runs.context("outside a window")?));
            }
            Measurement::Verify => {
                let verify = [REWAKE, "verify", "-j", "1", TRACE];
                figures.verify = Some(run(&verify).context("verify")?.0);
            }
            Measurement::Analyze => {
                figures.analyze = Some(analyze(None)?);
                let mut lines = 0;
                Results::open(&directory.path().join("results"))?.visit(|row: ReuseRow| {
                    lines += row.count * i64::from(row.profile == "prd" && row.outcome == "cold");
                })?;
                figures.touched = Some(lines as f64 * 64.0 / f64::from(1 << 20));
            }
            Measurement::Serial => {
                let analyze = [REWAKE, "analyze", "--force", "-j", "1", "-o", "results", TRACE];
                figures.serial = Some(run(&analyze).context("analyze -j 1")?.0);
            }
            Measurement::Triviality => {
                figures.triviality = Some(and_record(analyze(Some("triviality"))?))
            }
            Measurement::Redundancy => {
                figures.redundancy = Some(and_record(analyze(Some("redundancy"))?))
            }
            Measurement::Cache => figures.cache = Some(and_record(analyze(Some("cache"))?)),
            Measurement::Reuse => {
                let analyze = [
                    REWAKE, "analyze", "--force", "--only", "reuse", "-j", "1", "-o", "results",
                    TRACE,
                ];
                let (usage, _) = run(&analyze).context("reuse")?;
                let results = Results::open(&directory.path().join("results"))?;
                figures.reuse =
                    Some(estimates::figure(&results, metric::REFERENCES)? / usage.cpu_seconds);
            }
            Measurement::Others => {
                OTHERS.into_iter().try_for_each(|name| analyze(Some(name)).map(drop))?
            }
            Measurement::Shards => {
                figures.shards =
                    Some(shards::measure(directory.path(), TRACE, &[]).context("shards")?);
            }
            Measurement::UniformShards => {
                let options = ["--only", "reuse,cache,sharing", "--interleave", "uniform"];
                let shares = shards::measure(directory.path(), TRACE, &options);
                figures.uniform_shards = Some(shares.context("shards in uniform order")?);
            }
            Measurement::Estimates => {
                figures.estimates =
                    Some(estimates::compare(directory.path(), TRACE).context("estimates")?)
            }
            Measurement::Budget => {
                figures.budgeted =
                    Some(estimates::compare_budget(directory.path(), TRACE).context("budget")?)
            }
            Measurement::Report => {
                figures.report = Some(run(&[REWAKE, "report", "results"]).context("report")?.0);
            }
            Measurement::Callgrind => {
                let callgrind =
                    ["valgrind", "--tool=callgrind", "--trace-children=yes", "--max-threads=1000"];
                figures.callgrind = Some(run_under(&callgrind).context("callgrind")?);
            }
            Measurement::Cachegrind => {
                let cachegrind = ["valgrind", "--tool=cachegrind", "--cache-sim=yes"];
                figures.cachegrind = Some(run_under(&cachegrind).context("cachegrind")?);
            }
        }
    }
    Ok(figures)
}

/// The run with the median time.
fn median(mut runs: Vec<Usage>) -> Usage {
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    runs[runs.len() / 2]
}
