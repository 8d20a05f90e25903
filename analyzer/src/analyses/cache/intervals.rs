//! The figures of an estimate: the misses of each level.

use rewake_formats::tables::{TableError, estimate};

use super::{
    Counts,
    plan::{Config, Forest, Unit},
    tally::{Class, counter},
};
use crate::{
    analyses::{Output, first_touches::lines_in_doubt, totals},
    engine::{Quantity, Sheet},
    estimates::{Figure, Unknown},
};

/// Each level of each configuration, with the quantity of its misses.
fn levels(plan: &Forest) -> impl Iterator<Item = (Quantity, &Config, usize)> {
    let all = plan
        .configs
        .iter()
        .flat_map(|config| std::iter::repeat(config).zip(0..config.levels.len()))
        .enumerate();
    all.map(|(number, (config, level))| (Quantity("misses", number), config, level))
}

pub fn measure(plan: &Forest, counts: &Counts, sheet: &mut Sheet) {
    for (quantity, config, level) in levels(plan) {
        let places = Class::MISSES.map(|class| counter(config.levels[level].0, class));
        let own = counts.0.iter().filter(|((tree, ..), _)| *tree == Some(config.tree));
        let misses = own.flat_map(|(_, counters)| places.iter().filter_map(|&at| counters.get(at)));
        sheet.add(quantity, None, misses.sum());
    }
}

pub fn write(plan: &Forest, output: &mut Output) -> Result<(), TableError> {
    let Some(samples) = output.samples else { return Ok(()) };
    let if_missed = samples.missed_share * totals::accesses(samples) as f64;
    for (quantity, config, level) in levels(plan) {
        let capacity = config.levels[level].1.entries() << plan.trees[config.tree].line_bits;
        let doubt = lines_in_doubt(samples, capacity).values().sum();
        let name = if config.unit == Unit::Cache { "cache_miss" } else { "tlb_miss" };
        output.estimate(Figure {
            part: Some(&estimate::level(&config.name, level as i64 + 1)),
            unknown: Unknown { less: doubt, more: doubt },
            ..Figure::new(name, quantity, if_missed)
        })?;
    }
    Ok(())
}
