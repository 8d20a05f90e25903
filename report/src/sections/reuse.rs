//! The sections on reuse distance: miss ratios, and the places that miss.

use rewake_formats::tables::{ReuseRow, ReuseSiteRow, TableError, metric};

use super::{by_place, sum};
use crate::{
    model::{Finding, Measure, Part, Section},
    run::{Run, total},
    text::{percent, plural, size},
};

/// Powers of two, which no bin straddles.
const CACHE_SIZES: [u64; 5] = [32 << 10, 256 << 10, 1 << 20, 8 << 20, 32 << 20];

/// Findings are misses in a cache of this size: about the largest that a core has to itself.
const JUDGED_SIZE: u64 = 1 << 20;

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let Some(bins) = run.results.read::<ReuseRow>()? else { return Ok(Vec::new()) };
    let rows = run.results.read::<ReuseSiteRow>()?.unwrap_or_default();
    let own = (rows.iter())
        .filter(|row| row.profile == "prd" && !run.in_loader(&row.site) && run.selects(&row.site));
    let judged = size(JUDGED_SIZE);

    let far: Vec<_> = own.clone().filter(|r| beyond(run, r.distance_min, JUDGED_SIZE)).collect();
    let mut sections = vec![Section {
        table: miss_ratios(run, &bins),
        ..section(
            run,
            &far,
            Words {
                kind: "far_reuse",
                title: "Cache reuse",
                what: &format!("come back to data that has left a {judged} cache"),
                advice: "block or fuse the loops so that data is used again sooner, or shrink it",
            },
        )
    }];
    let cold = bins.iter().filter(|bin| bin.profile == "crd" && bin.outcome == "cold");
    let footprint = total(cold.map(|bin| bin.count)).saturating_mul(run.metric(metric::LINE_SIZE));
    // After a gap, a first touch may or may not be of a new line.
    if bins.iter().all(|bin| bin.outcome != "unknown") {
        sections[0].summary += &format!("; footprint {}", size(footprint));
    }

    let invalidated: Vec<_> = own.filter(|row| row.outcome == "coherence").collect();
    if !invalidated.is_empty() {
        sections.push(section(
            run,
            &invalidated,
            Words {
                kind: "coherence_miss",
                title: "Coherence misses",
                what: "find that another thread wrote their line",
                advice: "give each thread its own copy, or pad the data to separate lines",
            },
        ));
    }
    Ok(sections)
}

struct Words<'w> {
    kind: &'static str,
    title: &'static str,
    what: &'w str,
    advice: &'static str,
}

fn section<'r>(run: &'r Run, misses: &[&ReuseSiteRow], words: Words) -> Section<'r> {
    let whole = run.metric(metric::REFERENCES);
    let measure = Measure { unit: "references", whole, of: "the references", scale: whole };
    let finding = |rows: &Vec<&ReuseSiteRow>| {
        let count = sum(rows, |row| row.count);
        let parts = (rows.iter()).map(|row| Part {
            site_id: row.site.site_id,
            context_id: None,
            amount: row.count,
        });
        let explanation = format!("{} {}", plural(count, "reference"), words.what);
        Finding::new(run, measure.waste(count, count), parts.collect(), explanation, words.advice)
    };
    let count = sum(misses, |row| row.count);
    let findings = by_place(misses, |row| &row.site).iter().map(finding).collect();
    Section {
        summary: format!("{} of the references {}", percent(count, whole), words.what),
        ..Section::new("reuse", words.kind, words.title, measure.waste(count, count), findings)
    }
}

/// Whether a reuse at this distance misses a fully associative LRU cache of `cache` bytes.
fn beyond(run: &Run, distance: Option<i64>, cache: u64) -> bool {
    distance.is_some() && total(distance) >= cache / run.metric(metric::LINE_SIZE).max(1)
}

fn miss_ratios(run: &Run, bins: &[ReuseRow]) -> Vec<(String, Vec<String>)> {
    let row = |label: &str, profile: &str| {
        // After a gap, nobody knows whether a first touch would have hit.
        let known = bins.iter().filter(|bin| bin.profile == profile && bin.outcome != "unknown");
        let ratio = |cache| {
            let misses = (known.clone())
                .filter(|bin| bin.outcome != "reuse" || beyond(run, bin.distance_min, cache));
            percent(total(misses.map(|bin| bin.count)), total(known.clone().map(|bin| bin.count)))
        };
        (label.to_owned(), CACHE_SIZES.map(ratio).into())
    };
    let mut table = vec![("LRU cache of".to_owned(), CACHE_SIZES.map(size).into())];
    if run.metric(metric::THREADS) > run.metric(metric::PROCESSES).max(1) {
        table.extend([row("misses, shared (CRD)", "crd"), row("misses, private (PRD)", "prd")]);
    } else {
        table.push(row("misses", "crd"));
    }
    table
}
