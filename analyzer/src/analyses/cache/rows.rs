//! Turns the counters into the tables `cache`, `tlb` and `cache_levels`.

use std::collections::BTreeMap;

use rewake_formats::{
    tables::{CacheLevelRow, CacheRow, MissCounts, TableError, TlbRow},
    trace::SiteId,
};

use super::{
    Counts, add,
    plan::{Config, Forest, Unit},
    tally::{Class, counter},
};
use crate::analyses::Output;

/// The counters of one site and object: first of its accesses, then in each tree.
type Counters = Vec<Vec<u64>>;

pub fn write(plan: &Forest, counts: Counts, output: &mut Output) -> Result<(), TableError> {
    let columns = output.site_columns();
    let objects = output.objects;
    let empty = || vec![Vec::new(); plan.trees.len() + 1];
    let (mut pairs, mut whole) = (BTreeMap::<(SiteId, Option<&str>), Counters>::new(), empty());
    for ((tree, site, object), counters) in counts.0 {
        let part = tree.map_or(0, |tree| tree + 1);
        add(&mut pairs.entry((site, objects.name(object))).or_insert_with(empty)[part], &counters);
        add(&mut whole[part], &counters);
    }
    for config in &plan.configs {
        for (index, &(_, geometry)) in config.levels.iter().enumerate() {
            let name = || config.name.clone();
            let level = index as i64 + 1;
            let is_cache = config.unit == Unit::Cache;
            output.tables.write([CacheLevelRow {
                unit: if is_cache { "cache" } else { "tlb" }.into(),
                config: name(),
                source: config.source.into(),
                level,
                entries: geometry.entries() as i64,
                ways: geometry.ways as i64,
                line_size: 1 << plan.trees[config.tree].line_bits,
                shared: is_cache && index + 1 == config.levels.len(),
                counts: at_level(config, index, &whole),
            }])?;
            let rows = pairs.iter().filter_map(|(&(site, object), counters)| {
                let counts = Some(at_level(config, index, counters)).filter(|c| c.accesses > 0)?;
                Some((columns(site), object.map(String::from), counts))
            });
            match config.unit {
                Unit::Cache => output.tables.write(rows.map(|(site, object, counts)| {
                    CacheRow { config: name(), level, site, object, counts }
                }))?,
                Unit::Tlb => output.tables.write(rows.map(|(site, object, counts)| TlbRow {
                    config: name(),
                    level,
                    site,
                    object,
                    counts,
                }))?,
            }
        }
    }
    Ok(())
}

fn at_level(config: &Config, level: usize, counters: &Counters) -> MissCounts {
    let get = |part: usize, at: usize| counters[part].get(at).map_or(0, |&count| count as i64);
    let count = |level: usize, class| get(config.tree + 1, counter(config.levels[level].0, class));
    let misses = |level: usize| Class::MISSES.into_iter().map(|class| count(level, class)).sum();
    MissCounts {
        accesses: level.checked_sub(1).map_or(get(0, 0) + get(0, config.tree + 1), misses),
        misses: misses(level),
        cold: count(level, Class::Cold),
        capacity: count(level, Class::Evicted) - count(level, Class::Conflict),
        conflict: count(level, Class::Conflict),
        coherence: count(level, Class::Coherence),
        unknown: count(level, Class::Unknown),
    }
}
