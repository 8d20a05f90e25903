//! Which analyses run, and what the results say about the run.

use rewake_formats::{
    tables::RunInfo,
    trace::{Coverage, Trace},
};

use crate::{
    Options,
    analyses::{ALL, Analysis, Chosen, EVERYTHING, FirstTouches, Phases, Totals, hierarchies},
    engine::{Crew, Running, Timings},
    subject::Subject,
};

/// Every name that [`Options::only`] accepts.
pub fn analysis_names() -> Vec<&'static str> {
    let names = ALL.iter().flat_map(|listing| [&[listing.name], listing.kinds].concat());
    let mut seen = std::collections::BTreeSet::new();
    names.chain([EVERYTHING]).filter(|&name| seen.insert(name)).collect()
}

impl Options {
    /// Says what is wrong with the options, if anything, and how to mend it.
    pub fn check(&self) -> Result<(), String> {
        let names = analysis_names();
        if let Some(name) = self.only.iter().find(|name| !names.contains(&name.as_str())) {
            return Err(format!("no analysis is named {name:?}; choose from {}", names.join(", ")));
        }
        self.check_values()
    }
}

/// Starts the analyses that were asked for and can run, and notes which those are.
pub fn choose(subject: &Subject, info: &mut RunInfo, timings: &Timings) -> Vec<Box<dyn Chosen>> {
    let mut wanted = Vec::new();
    let is_estimate = subject.options.estimate_flag().is_some();
    let has_phases = subject.options.representatives;
    for listing in ALL.iter().filter(|listing| !has_phases || listing.name != Phases::NAME) {
        let mut kinds = Vec::new();
        for &kind in listing.kinds.iter().filter(|kind| listing.is_chosen(kind, subject.options)) {
            let needs_all = (is_estimate && !listing.estimated.contains(&kind))
                .then_some("it needs the whole run, not only samples");
            match (listing.obstacle)(subject, kind)
                .or(missing_part(subject.trace, kind))
                .or(needs_all)
            {
                Some(reason) => drop(info.skipped.insert(kind.into(), reason.into())),
                None => kinds.push(kind),
            }
        }
        if !kinds.is_empty() {
            info.analyses.extend(kinds.iter().map(|kind| kind.to_string()));
            wanted.push((listing.start, kinds));
        }
    }
    let mut crew = Crew::new(timings, subject.options.jobs);
    let mut jobs = crew.map("prepare", wanted, |(start, kinds)| start(subject, &kinds));
    jobs.insert(0, Box::new(Running::new(Totals)));
    if is_estimate {
        jobs.push(Box::new(Running::new(FirstTouches)));
    }
    jobs
}

/// Why a kind would find what is not there in an imported trace or a slice.
fn missing_part(trace: &Trace, kind: &str) -> Option<&'static str> {
    let derivation = trace.derivation();
    match kind {
        "dead_store" if derivation.addresses_only => {
            Some("the trace holds addresses, but not what system calls read")
        }
        "dead_store" | "sharing" if derivation.lacks_threads => {
            Some("the slice lacks some of the program's threads")
        }
        _ => None,
    }
}

fn spelled(all: &[impl ToString]) -> String {
    all.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

pub fn describe(trace: &Trace, options: &Options) -> RunInfo {
    let command = trace.header().command.iter().map(|word| String::from_utf8_lossy(word).into());
    let coverage = Coverage::of(trace);
    let options = [
        ("interleave", options.interleave.name().to_string()),
        ("line-size", options.line_size.to_string()),
        ("cache", spelled(&hierarchies(trace, options).0)),
        ("tlb", spelled(&options.tlbs)),
        ("abs-tolerance", options.abs_tolerance.to_string()),
        ("rel-tolerance", options.rel_tolerance.to_string()),
        ("costs", options.costs.to_string()),
        ("intervals", options.intervals.to_string()),
    ];
    RunInfo {
        trace: trace.identity(),
        command: command.collect(),
        options: options.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        partial: coverage.is_partial(),
        coverage,
        warnings: Vec::from_iter(trace.derivation().lacks_threads.then(|| {
            "the slice lacks some of the program's threads, and so their use of the caches".into()
        })),
        ..RunInfo::default()
    }
}
