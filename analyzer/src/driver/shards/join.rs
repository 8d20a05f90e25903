//! Sorts shards into whole sets, and finishes a set into tables.

use std::path::Path;

use rewake_formats::{
    tables::{ResultWriter, RunInfo},
    trace::Trace,
};

use super::{Shard, ShardError, ShardFile, file::Part};
use crate::{
    Options,
    analyses::{Keys, Subject},
    contexts::{Contexts, Regions},
    driver::{AnalyzeError, choose, describe, write},
    events::{Program, Source},
    objects::Catalog,
};

/// How many missing shards a message names.
const NAMED: usize = 8;

/// The shards of each run, in order. It fails if one is missing, repeated or foreign.
pub fn shard_sets(files: Vec<ShardFile>) -> Result<Vec<Vec<ShardFile>>, ShardError> {
    let mut sets: Vec<Vec<ShardFile>> = Vec::new();
    for file in files {
        match sets.iter_mut().find(|set| difference(&set[0], &file).is_none()) {
            Some(set) => set.push(file),
            None => sets.push(vec![file]),
        }
    }
    for set in &mut sets {
        set.sort_by_key(|file| file.manifest.shard.index);
        if let Some([a, b]) =
            set.array_windows().find(|[a, b]| a.manifest.shard == b.manifest.shard)
        {
            return Err(ShardError::Repeated(a.path.clone(), b.path.clone(), a.manifest.shard));
        }
    }
    let mut partial: Vec<_> = sets.iter().filter(|set| !missing(set).is_empty()).collect();
    partial.sort_by_key(|set| std::cmp::Reverse(set.len()));
    let Some(&set) = partial.first() else { return Ok(sets) };
    let gaps = missing(set);
    // A shard that stands where another is missing was meant to be that one.
    let fills_gap =
        |file: &&ShardFile| gaps.iter().any(|gap| gap.index == file.manifest.shard.index);
    if let Some(foreign) = partial[1..].iter().copied().flatten().find(fills_gap) {
        let what = difference(&set[0], foreign).expect("it is in another set");
        return Err(ShardError::Foreign(foreign.path.clone(), set[0].path.clone(), what));
    }
    let mut names: Vec<_> = gaps.iter().take(NAMED).map(|gap| format!("shard {gap}")).collect();
    names.extend((gaps.len() > NAMED).then(|| format!("{} more", gaps.len() - NAMED)));
    Err(ShardError::Missing(set[0].path.clone(), names.join(", ")))
}

fn missing(set: &[ShardFile]) -> Vec<Shard> {
    let has = |shard: &Shard| {
        set.binary_search_by_key(&shard.index, |file| file.manifest.shard.index).is_ok()
    };
    Shard::all(set[0].manifest.shard.count).filter(|shard| !has(shard)).collect()
}

fn difference(a: &ShardFile, b: &ShardFile) -> Option<&'static str> {
    let (a, b) = (&a.manifest, &b.manifest);
    let differences = [
        (a.identity != b.identity, "another trace"),
        (a.shard.count != b.shard.count, "another number of shards"),
        (a.options != b.options, "other options"),
        (a.cut_jobs != b.cut_jobs, "another share of the work, as only one of them had --memory"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}

/// Joins one of the [`shard_sets`], and writes the tables that an uncut run would have.
pub fn merge_shards(
    trace: &Trace,
    source: &dyn Source,
    set: &[ShardFile],
    output: &Path,
    force: bool,
) -> Result<RunInfo, AnalyzeError> {
    let first = set.first().expect("a set has a shard");
    if first.manifest.identity != trace.identity() {
        return Err(ShardError::OtherTrace(first.path.clone()).into());
    }
    let options = &Options { force, ..first.manifest.options.clone() };
    let mut info = describe(trace, options);
    let tables = ResultWriter::create(output, &info.trace, force)?;
    let program = Program::new(trace.code().sites());
    let subject = Subject::new(trace, &program, options, source.has_values());
    let mut jobs = choose(&subject, &mut info);
    let (contexts, mut catalog) =
        (Contexts::new(&subject, source, Regions::default()), Catalog::default());
    for file in set {
        let damaged = || ShardError::Damaged(file.path.clone());
        for Part { paths, objects, mut warnings, states } in file.parts()? {
            warnings.retain(|warning| !info.warnings.contains(warning));
            info.warnings.extend(warnings);
            let (contexts, points) = contexts.absorb(paths).ok_or_else(damaged)?;
            let objects = catalog.absorb(objects, &contexts).ok_or_else(damaged)?;
            let keys = Keys { contexts, points, objects };
            for (job, state) in states {
                let job = jobs.get_mut(job).ok_or_else(damaged)?;
                job.join(&subject, state, &keys).map_err(|_| damaged())?;
            }
        }
    }
    write(&subject, source, jobs, (contexts, catalog), tables, info)
}
