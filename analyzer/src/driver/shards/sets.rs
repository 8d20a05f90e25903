//! Sorts shards into whole sets.

use super::{Shard, ShardError, ShardFile};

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
    let a = &a.manifest;
    let b = &b.manifest;
    let differences = [
        (a.identity != b.identity, "another trace"),
        (a.shard.count != b.shard.count, "another number of shards"),
        (a.options != b.options, "other options"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
