//! The sections on sharing between threads: false and true sharing of lines, and NUMA placement.

use rewake_formats::tables::{NumaRow, SharingRow, TableError, metric};

use super::{by_place, cache::quoted, group, heaviest, sum};
use crate::{
    model::{Finding, Measure, Part, Section},
    run::{Run, total},
    text::{count, percent, plural, size},
};

/// Fetching a line from another core takes about as long as this many hits.
const HITS_PER_MISS: u64 = 25;

/// Only accesses that miss every cache cross to another node, so a remote one weighs this many times
/// less than other waste.
const REMOTE_DISCOUNT: u64 = 4;

/// An object with fewer pages stays in the caches, wherever its memory is.
const MIN_PAGES: u64 = 256;
const PAGE: u64 = 4096;

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    if !run.ran("sharing") {
        return Ok(Vec::new());
    }
    let accesses = run.metric(metric::LOADS).saturating_add(run.metric(metric::STORES));
    let rows = run.results.read::<SharingRow>()?.unwrap_or_default();
    let scale = (accesses / HITS_PER_MISS).saturating_add(total(rows.iter().map(|row| row.count)));
    let measure = Measure { unit: "misses", whole: accesses, of: "the accesses", scale };
    let section = |kind: &'static str, title, what: &str| {
        let own = |row: &&SharingRow| run.selects(&row.site) && !run.in_loader(&row.site);
        let rows: Vec<_> = rows.iter().filter(own).filter(|row| row.kind == kind).collect();
        let places = by_place(&rows, |row| &row.site);
        let findings = places.iter().filter_map(|rows| shared_line(run, measure, rows));
        let misses = sum(&rows, |row| row.count);
        Section {
            summary: format!("{} {what}", plural(misses, "miss")),
            ..Section::new(
                "sharing",
                kind,
                title,
                measure.waste(misses, misses),
                findings.collect(),
            )
        }
    };
    let mut sections = vec![
        section("false_sharing", "False sharing", "after a write to other bytes of the line"),
        section("true_sharing", "True sharing", "for bytes that another thread wrote"),
        placement(run, accesses)?,
    ];
    let order = run.results.info().options.get("interleave");
    if run.metric(metric::THREADS) > 1 && order.is_none_or(|order| order == "recorded") {
        let note = "Sharing counts are estimates in recorded order, and low for threads that ran \
                    in turn; --interleave uniform runs them in step.";
        sections[1].notes.push(note.into());
    }
    Ok(sections)
}

/// The finding of one place, told by its most frequent pair of accesses.
fn shared_line<'r>(run: &'r Run, measure: Measure, rows: &[&SharingRow]) -> Option<Finding<'r>> {
    let same = |row: &SharingRow| (row.object.clone(), row.other_object.clone(), row.other_site_id);
    let typical = same(heaviest(rows, same, |row| row.count)?);
    let alike = rows.iter().filter(|row| same(row) == typical);
    let row = alike.clone().max_by_key(|row| (row.count, row.offset.map(std::cmp::Reverse)))?;
    let misses = sum(rows, |row| row.count);
    let writer = run.site(row.other_site_id);
    let written_at = writer.map_or("an unknown place".into(), |site| run.places.short(site));
    let here = spot(&row.object, row.offset, row.address);
    let object = quoted(&row.object);
    let line = run.results.info().options.get("line-size").and_then(|text| text.parse().ok());
    let line: u64 = line.unwrap_or(64);

    let (explanation, fix) = if row.kind == "true_sharing" {
        let fix = format!(
            "let each thread work on its own copy of {object} and combine them at the end, or keep \
             each part with one thread"
        );
        (format!("another thread wrote those bytes at {written_at}"), fix)
    } else {
        let there = spot(&row.other_object, row.other_offset, row.other_address);
        let spans = alike.filter_map(|row| Some(row.last_offset?.saturating_sub(row.offset?)));
        let few_lines = run.metric(metric::THREADS).saturating_mul(line).saturating_mul(2);
        let fix = match &row.other_object {
            Some(other) if row.object != row.other_object => {
                format!("put {object} and `{other}` on separate lines: align each to {line} bytes")
            }
            _ if total(spans.max()) > few_lines => {
                format!("give each thread longer stretches of {object}, or pad its elements")
            }
            _ => format!(
                "pad {object} so that each thread's part has its own {line}-byte line, or work on a \
                 local copy"
            ),
        };
        (format!("another thread wrote {there}, in the same line, at {written_at}"), fix)
    };
    let explanation = format!("{}, as on {here} after {explanation}", plural(misses, "miss"));
    let part =
        |row: &&SharingRow| Part { site_id: row.site.site_id, context_id: None, amount: row.count };
    let waste = measure.waste(misses, misses);
    let parts = rows.iter().map(part).collect();
    Some(Finding {
        object: row.object.clone(),
        related: Vec::from_iter(writer.map(|site| ("written by", site))),
        ..Finding::new(run, waste, parts, explanation, fix)
    })
}

/// Such as `byte 8 of counters`.
fn spot(object: &Option<String>, offset: Option<i64>, address: i64) -> String {
    match object.as_ref().zip(offset) {
        Some((object, offset)) => format!("byte {offset} of `{object}`"),
        None => format!("address {address:#x}"),
    }
}

fn placement<'r>(run: &'r Run, accesses: u64) -> Result<Section<'r>, TableError> {
    let rows = run.results.read::<NumaRow>()?.unwrap_or_default();
    let scale = accesses.saturating_mul(REMOTE_DISCOUNT);
    let measure = Measure { unit: "accesses", whole: accesses, of: "the accesses", scale };
    let known: Vec<_> =
        rows.iter().filter(|r| r.thread.is_some() && run.selects(&r.site)).collect();
    let remote = |row: &NumaRow| row.remote_accesses.unwrap_or(0);
    let avoidable = |row: &NumaRow| row.avoidable_accesses.unwrap_or(0);
    let finding = |rows: &Vec<&NumaRow>| {
        let pages = sum(rows, |row| row.pages);
        let amount = sum(rows, avoidable);
        let thread = heaviest(rows, |row| row.thread, avoidable)?.thread?;
        let first = sum(rows, |row| if row.thread == Some(thread) { row.pages } else { 0 });
        let all = sum(rows, |row| row.accesses);
        let explanation = format!(
            "Thread {thread} touches {} of its {} first, and {} of its {} accesses are by other \
             threads than a page's first. Only {} need be",
            percent(first, pages),
            size(pages.saturating_mul(PAGE)),
            percent(sum(rows, remote), all),
            count(all),
            percent(sum(rows, remote).saturating_sub(amount), all),
        );
        let fix = "initialise it in parallel, with the schedule of the loops that use it";
        let parts = (rows.iter().filter(|row| avoidable(row) > 0)).map(|row| Part {
            site_id: row.site.site_id,
            context_id: None,
            amount: avoidable(row),
        });
        let waste = measure.waste(amount, amount);
        (pages >= MIN_PAGES && amount > 0).then(|| Finding {
            object: rows[0].object.clone(),
            ..Finding::new(run, waste, parts.collect(), explanation, fix)
        })
    };
    let objects = group(known.iter().copied(), |row| &row.object);
    let findings: Vec<_> = objects.iter().filter_map(finding).collect();
    let amount = total(findings.iter().map(|finding| finding.waste.amount as i64));
    let share = percent(sum(&known, remote), sum(&known, |row| row.accesses));
    let waste = measure.waste(amount, amount);
    Ok(Section {
        summary: format!("{share} of the accesses are to pages that another thread touched first"),
        ..Section::new("sharing", "remote_access", "NUMA placement", waste, findings)
    })
}
