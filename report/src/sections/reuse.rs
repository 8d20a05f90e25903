//! The sections on reuse distance: miss ratios, and the places that miss.

use rewake_formats::tables::{
    ReuseBin, ReuseCapacityRow, ReuseRow, SiteColumns, TableError, Text, metric,
};

use super::{by_place, group, heaviest, sum};
use crate::{
    model::{Finding, Measure, Part, Section},
    run::{Run, total},
    text::{percent, plural, size},
};

/// Powers of two, which no bin straddles.
pub(crate) const CACHE_SIZES: [u64; 5] = [32 << 10, 256 << 10, 1 << 20, 8 << 20, 32 << 20];

/// Findings are misses in a cache of this size.
const JUDGED_SIZE: u64 = rewake_formats::tables::estimate::FAR_REUSE_BYTES;

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let Some(bins) = run.results.read::<ReuseRow>()?.filter(|_| run.ran("reuse")) else {
        return Ok(Vec::new());
    };
    let rows = possible_misses(run)?;
    let selected = rows.iter();
    let own = selected.clone().filter(|row| !in_openmp_runtime(row));
    let judged = size(JUDGED_SIZE);

    let far: Vec<_> = own.clone().filter(|r| beyond(run, r.distance_min, JUDGED_SIZE)).collect();
    let mut sections = vec![Section {
        table: miss_ratios(run, &bins),
        notes: notes(run, &bins)?,
        ..section(
            run,
            &far,
            SectionText {
                kind: "far_reuse",
                title: "Cache reuse",
                what: &format!("come back to data that has left a {judged} cache"),
                advice: "block or fuse the loops so that data is used again sooner, or shrink it",
            },
        )
    }];
    // The first touch of a line after a gap may have been a far reuse.
    let is_unseen = |row: &&Miss| {
        row.outcome == "unknown"
            || in_openmp_runtime(row) && beyond(run, row.distance_min, JUDGED_SIZE)
    };
    let unseen = total(selected.filter(is_unseen).map(|row| row.count));
    sections[0].folded_waste = Some(measure(run).waste(unseen, unseen));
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
            SectionText {
                kind: "coherence_miss",
                title: "Coherence misses",
                what: "find that another thread wrote their line",
                advice: "give each thread its own copy, or pad the data to separate lines",
            },
        ));
    }
    Ok(sections)
}

/// A bin of a site's private profile.
struct Miss<'r> {
    site: &'r SiteColumns,
    object: Option<Text>,
    outcome: Text,
    distance_min: Option<i64>,
    count: i64,
}

/// Those of the selected code that miss a cache of the judged size, or may.
fn possible_misses<'r>(run: &'r Run) -> Result<Vec<Miss<'r>>, TableError> {
    let Some(scan) = run.results.scan::<ReuseBin>()? else { return Ok(Vec::new()) };
    let least = lines(run, JUDGED_SIZE);
    let groups = scan.map_groups(|group| {
        let mut misses = Vec::new();
        scan.visit::<ReuseBin>(
            group,
            |ReuseBin { profile, site_id, object, outcome, distance_min, count }| {
                let is_far = distance_min.is_some_and(|distance| total([distance]) >= least);
                if (is_far || ["unknown", "coherence"].contains(&outcome))
                    && profile == "prd"
                    && let Some(row) =
                        run.site(site_id).filter(|row| !row.loader && run.selects(&row.site))
                {
                    let object = object.map(Text::from);
                    misses.push(Miss {
                        site: &row.site,
                        object,
                        outcome: outcome.into(),
                        distance_min,
                        count,
                    });
                }
            },
        )?;
        Ok(misses)
    })?;
    Ok(groups.into_iter().flatten().collect())
}

struct SectionText<'w> {
    kind: &'static str,
    title: &'static str,
    what: &'w str,
    advice: &'static str,
}

fn measure(run: &Run) -> Measure {
    let whole = run.metric(metric::REFERENCES);
    Measure { unit: "references", whole, of: "the references", scale: whole }
}

fn section<'r>(run: &'r Run, misses: &[&Miss], words: SectionText) -> Section<'r> {
    let measure = measure(run);
    let finding = |rows: &Vec<&Miss>| {
        let count = sum(rows, |row| row.count);
        let parts = (rows.iter()).map(|row| Part {
            site_id: row.site.site_id,
            context_id: None,
            amount: row.count,
        });
        let explanation = format!("{} {}", plural(count, "reference"), words.what);
        let waste = measure.waste(count, count);
        Finding {
            object: heaviest(rows, |row| &row.object, |row| row.count)
                .and_then(|row| row.object.as_deref().map(String::from)),
            ..Finding::new(run, waste, parts.collect(), explanation, words.advice)
        }
    };
    let count = sum(misses, |row| row.count);
    let findings = by_place(misses, |row| row.site).iter().map(finding).collect();
    Section {
        summary: format!("{} of the references {}", percent(count, measure.whole), words.what),
        ..Section::new("reuse", words.kind, words.title, measure.waste(count, count), findings)
    }
}

/// Whether a reuse at this distance misses a fully associative LRU cache of `cache` bytes.
fn beyond(run: &Run, distance: Option<i64>, cache: u64) -> bool {
    distance.is_some() && total(distance) >= lines(run, cache)
}

fn lines(run: &Run, bytes: u64) -> u64 {
    bytes / run.metric(metric::LINE_SIZE).max(1)
}

/// Waiting threads pass its lines back and forth, and no change to the program's data helps that.
fn in_openmp_runtime(row: &Miss) -> bool {
    let is_runtime =
        |name: &str| ["libgomp", "libomp.", "libiomp"].iter().any(|start| name.starts_with(start));
    row.site.module.as_deref().is_some_and(is_runtime)
}

fn has_threads(run: &Run) -> bool {
    run.metric(metric::THREADS) > run.metric(metric::PROCESSES).max(1)
}

/// Misses per thousand instructions, to three digits.
pub(crate) fn rate(mpki: f64) -> String {
    let decimals =
        usize::from(mpki < 99.95) + usize::from(mpki < 9.995) + usize::from(mpki < 0.9995);
    format!("{mpki:.decimals$}")
}

fn miss_ratios(run: &Run, bins: &[ReuseRow]) -> Vec<(String, Vec<String>)> {
    let profiles: &[_] = match has_threads(run) {
        true => &[(", shared (CRD)", "crd"), (", private (PRD)", "prd")],
        false => &[("", "crd")],
    };
    let instructions = run.metric(metric::PROFILED_INSTRUCTIONS);
    let mut table = vec![("LRU cache of".to_owned(), CACHE_SIZES.map(size).into())];
    let mut rates = Vec::new();
    for &(kind, profile) in profiles {
        // After a gap, nobody knows whether a first touch would have hit.
        let known = bins.iter().filter(|bin| bin.profile == profile && bin.outcome != "unknown");
        let misses = CACHE_SIZES.map(|cache| {
            let misses =
                |bin: &&ReuseRow| bin.outcome != "reuse" || beyond(run, bin.distance_min, cache);
            total(known.clone().filter(misses).map(|bin| bin.count))
        });
        let references = total(known.map(|bin| bin.count));
        table.push((
            format!("misses{kind}"),
            misses.map(|misses| percent(misses, references)).into(),
        ));
        let mpki = |misses| rate(1000.0 * misses as f64 / instructions as f64);
        rates.extend((instructions > 0).then(|| (format!("MPKI{kind}"), misses.map(mpki).into())));
    }
    table.append(&mut rates);
    table
}

/// The capacities that matter, how much is shared, and the region that misses most.
fn notes(run: &Run, bins: &[ReuseRow]) -> Result<Vec<String>, TableError> {
    let capacities = run.results.read::<ReuseCapacityRow>()?.unwrap_or_default();
    let Some(capacities) = capacities.first() else { return Ok(Vec::new()) };
    let cmax = format!("Every reuse hits in {} (Cmax).", size(total([capacities.cmax])));
    if !has_threads(run) {
        return Ok(vec![cmax]);
    }
    let cshare = match capacities.cshare {
        Some(bytes) => format!(
            "A shared cache first beats private ones at {} in all (Cshare).",
            size(total([bytes]))
        ),
        None => "A shared cache never beats private ones of the same total (no Cshare).".into(),
    };
    let private = || bins.iter().filter(|bin| bin.profile == "prd" && bin.region != "waiting");
    let shared = total(private().filter(|bin| bin.sharing == "shared").map(|bin| bin.count));
    let mut sharing = format!(
        "{} of the references are to shared lines.",
        percent(shared, total(private().map(|bin| bin.count)))
    );
    let far: Vec<_> = private().filter(|bin| beyond(run, bin.distance_min, JUDGED_SIZE)).collect();
    let regions = group(far.iter().copied(), |bin| &bin.region);
    if let Some(rows) = regions
        .iter()
        .max_by_key(|rows| sum(rows, |bin| bin.count))
        .filter(|rows| rows[0].region != "all")
    {
        let share = percent(sum(rows, |bin| bin.count), sum(&far, |bin| bin.count));
        sharing += &format!(" The region {} has {share} of the far reuses.", rows[0].region);
    }
    Ok(vec![format!("{cmax} {cshare}"), sharing])
}
