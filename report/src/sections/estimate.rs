//! What a reuse profile says of set-associative caches. It needs no simulation, and so no replay.

use rewake_formats::{
    caches::Hierarchy,
    tables::{ReuseRow, TableError, metric},
};

use crate::{
    misses::estimate_misses,
    run::{Run, total},
    text::percent,
};

/// A sentence for each hierarchy that the user asks about, or else for the run's first, and for each
/// number of cores.
pub(crate) fn sentences(run: &Run) -> Result<Vec<String>, TableError> {
    let profiles = run.results.read::<ReuseRow>()?.unwrap_or_default();
    let analyzed = run.results.info().options.get("cache");
    let first: Option<Hierarchy> = analyzed.and_then(|specs| specs.split(' ').next()?.parse().ok());
    let hierarchies =
        if run.filter.caches.is_empty() { first.as_slice() } else { &run.filter.caches };
    let line_size = run.metric(metric::LINE_SIZE).max(1);
    let mut sentences = Vec::new();
    for caches in hierarchies {
        let rows = estimate_misses(caches, line_size, &profiles).unwrap_or_default();
        let by_cores: Vec<_> = rows.chunk_by(|a, b| a.cores == b.cores).collect();
        for levels in &by_cores {
            let shares = levels.iter().map(|row| {
                format!("L{} {}", row.level, percent(total([row.misses]), total([row.references])))
            });
            let cores = match by_cores.len() {
                1 => String::new(),
                _ => format!(" on {} cores", levels[0].cores),
            };
            let shares = shares.collect::<Vec<_>>().join(", ");
            sentences.push(format!("Estimated misses in {caches}{cores}: {shares}."));
        }
    }
    Ok(sentences)
}

/// Says what is wrong if the results tell nothing of a hierarchy that the user asks about.
pub(crate) fn check(run: &Run) -> Result<(), String> {
    let info = run.results.info();
    let simulated = info.options.get("cache").filter(|_| run.ran("cache"));
    for caches in &run.filter.caches {
        if info.tables.iter().any(|table| table == "reuse") {
            caches.levels(run.metric(metric::LINE_SIZE).max(1))?;
        } else if simulated.is_none_or(|all| all.split(' ').all(|one| one != caches.to_string())) {
            return Err(format!(
                "these results have neither a simulation of {caches} nor a reuse profile; analyze \
                 with --cache {caches}"
            ));
        }
    }
    Ok(())
}
