//! Turns the tallies into tables.

use std::collections::{BTreeMap, BTreeSet};

use rewake_formats::{
    tables::{ReuseRegionRow, ReuseSiteRow, TableError, metric},
    trace::{SiteId, ThreadId},
};

use super::{
    bins::Bin,
    curves::Curves,
    tallies::{Pair, Profiles},
};
use crate::{
    Interleave,
    analyses::{Output, namer::Namer},
    events::{ObjectKey, Region},
    regions,
};

/// The values of `profile`.
pub const PROFILES: [&str; 2] = ["crd", "prd"];
/// The values of `sharing`.
pub const SHARINGS: [&str; 2] = ["private", "shared"];

pub fn write(profiles: Profiles, output: &mut Output) -> Result<(), TableError> {
    let trace = output.subject.trace;
    let options = output.subject.options;
    let regions: BTreeSet<_> =
        profiles.by_region.list.iter().map(|((region, ..), _)| *region).collect();
    let names: BTreeMap<_, _> =
        regions.iter().map(|&r| (r, regions::name(r, trace, output.names))).collect();
    let cores = profiles.cores.values().sum::<u64>().max(1) as i64;

    let key = |(region, is_shared, bin): (Region, bool, Bin)| {
        (&names[&region], is_shared, bin.rank(), bin)
    };
    let bins =
        summed(profiles.by_region.list.iter().map(|&(bin, pair)| (key(bin), pair)).collect());
    let rows =
        Vec::from_iter(by_profile(&bins).map(|(profile, &(region, is_shared, _, bin), count)| {
            bin.row(profile, cores, region, SHARINGS[usize::from(is_shared)], count)
        }));

    let is_uniform = options.interleave == Interleave::Uniform;
    let left_out = if is_uniform { profiles.waiting_instructions } else { 0 };
    let instructions = trace.instructions().saturating_sub(left_out);
    output.metrics(&[
        (metric::REFERENCES, bins.iter().map(|(_, pair)| pair[0]).sum()),
        (metric::PROFILED_INSTRUCTIONS, instructions),
        (metric::LINE_SIZE, options.line_size),
    ])?;
    Curves::new(&rows, cores, options.line_size).write(instructions, None, output.tables)?;
    output.tables.write(rows)?;
    write_regions(&profiles, &names, output)?;
    write_sites(profiles.by_site.list, output)
}

fn write_regions(
    profiles: &Profiles,
    names: &BTreeMap<Region, String>,
    output: &mut Output,
) -> Result<(), TableError> {
    let mut by_name = BTreeMap::<_, (_, BTreeSet<&ThreadId>, u64)>::new();
    for (region, name) in names {
        by_name.entry(name).or_insert((region.site(), BTreeSet::new(), 0));
    }
    for ((region, ..), pair) in &profiles.by_region.list {
        by_name.entry(&names[region]).and_modify(|(.., references)| *references += pair[0]);
    }
    for (name, thread) in profiles.threads.iter().filter_map(|(r, t)| Some((names.get(r)?, t))) {
        by_name.entry(name).and_modify(|(_, threads, _)| threads.extend([thread]));
    }
    let columns = output.site_columns();
    output.tables.write(by_name.into_iter().map(|(name, (site, threads, references))| {
        ReuseRegionRow {
            region: name.clone(),
            site: site.map(&columns).unwrap_or_default(),
            threads: threads.len() as i64,
            references: references as i64,
        }
    }))
}

fn write_sites(
    found: Vec<((SiteId, ObjectKey, Bin), Pair)>,
    output: &mut Output,
) -> Result<(), TableError> {
    let Output { names, objects, .. } = *output;
    let named = |((site, object, bin), pair): ((_, _, Bin), _)| {
        ((site, objects.id(object).map(|id| id as u32), bin.rank(), bin), pair)
    };
    let bins = summed(found.into_iter().map(named).collect());
    PROFILES.iter().enumerate().try_for_each(|(index, &profile)| {
        output.write_large(bins.len(), |range| {
            let mut namer = Namer::new(names);
            let found = bins[range].iter().filter(move |(_, pair)| pair[index] > 0);
            found.map(move |&((site, object, _, bin), pair)| {
                let (outcome, distance_min, distance_max) = bin.columns(true);
                ReuseSiteRow {
                    profile: namer.text(profile),
                    site: namer.site(site).clone(),
                    object: object.map(|id| namer.text(&objects.get(id as usize).name)),
                    outcome: namer.text(outcome),
                    distance_min,
                    distance_max,
                    count: pair[index] as i64,
                }
            })
        })
    })
}

/// Sorts counts by key, and adds up those with the same.
fn summed<K: Ord>(mut counts: Vec<(K, Pair)>) -> Vec<(K, Pair)> {
    counts.sort_unstable();
    counts.dedup_by(|(key, pair), (kept, sum)| {
        let is_same = key == kept;
        if is_same {
            *sum = [sum[0] + pair[0], sum[1] + pair[1]];
        }
        is_same
    });
    counts
}

/// The counts that are not zero, each with its profile's name and its key.
fn by_profile<K>(counts: &[(K, Pair)]) -> impl Iterator<Item = (&'static str, &K, i64)> {
    PROFILES.iter().enumerate().flat_map(move |(index, &profile)| {
        let found = counts.iter().filter(move |(_, pair)| pair[index] > 0);
        found.map(move |(key, pair)| (profile, key, pair[index] as i64))
    })
}
