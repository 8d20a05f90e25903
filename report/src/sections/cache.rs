//! The sections on simulated caches and TLBs: misses by level and class, and the places that miss.

use std::cmp::Reverse;

use rewake_formats::tables::{
    CacheLevelRow, CacheRow, MissCounts, SiteColumns, TableError, TlbRow,
};

use super::{by_place, heaviest, sum};
use crate::{
    model::{Finding, Measure, Part, Section},
    run::{Run, total},
    text::{count, percent, plural, size},
};

/// Typical cycles for a first-level hit. With the penalties, it makes misses of all levels comparable.
const HIT: i64 = 4;
const MAX_TABLE_ROWS: usize = 12;

struct Unit {
    name: &'static str,
    kind: &'static str,
    title: &'static str,
    /// Typical cycles for a miss in the first level, in a middle one, and in the last.
    penalties: [i64; 3],
    advise: fn(Class, &Culprit) -> String,
}

const CACHE: Unit = Unit {
    name: "cache",
    kind: "cache_miss",
    title: "Cache misses",
    penalties: [10, 40, 200],
    advise: advise_on_cache,
};

const TLB: Unit = Unit {
    name: "tlb",
    kind: "tlb_miss",
    title: "TLB misses",
    penalties: [7, 15, 30],
    advise: advise_on_tlb,
};

/// The classes of miss that a program can avoid.
#[derive(Clone, Copy)]
enum Class {
    Capacity,
    Conflict,
    Coherence,
}

impl Class {
    const ALL: [Self; 3] = [Self::Capacity, Self::Conflict, Self::Coherence];

    fn of(self, counts: &MissCounts) -> i64 {
        [counts.capacity, counts.conflict, counts.coherence][self as usize]
    }

    fn name(self) -> &'static str {
        ["capacity", "conflict", "coherence"][self as usize]
    }
}

/// What either table says of a site and object at one level.
struct Row {
    level: usize,
    site: SiteColumns,
    object: Option<String>,
    counts: MissCounts,
}

/// The level whose misses cost a finding most.
struct Culprit<'c> {
    level: &'c CacheLevelRow,
    object: &'c str,
    /// Whether most references miss the first level, so that each uses little of its line.
    is_scattered: bool,
}

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let all = run.results.read::<CacheLevelRow>()?.unwrap_or_default();
    let mut sections = Vec::new();
    for unit in [CACHE, TLB] {
        let levels: Vec<_> = all.iter().filter(|row| row.unit == unit.name).collect();
        let mut asked = run.filter.caches.iter().map(ToString::to_string);
        let asked = asked.find_map(|spec| levels.iter().find(|level| level.config == spec));
        let Some(first) = asked.or(levels.first()) else { continue };
        let judged: Vec<_> = levels.iter().copied().filter(|l| l.config == first.config).collect();
        let mut rows = Vec::new();
        let mut keep = |config: String, level: i64, site, object, counts| {
            if config == first.config && !run.in_loader(&site) && run.selects(&site) {
                let level = judged.iter().position(|row| row.level == level);
                rows.extend(level.map(|level| Row { level, site, object, counts }));
            }
        };
        match unit.name == CACHE.name {
            true => (run.results)
                .visit(|r: CacheRow| keep(r.config, r.level, r.site, r.object, r.counts))?,
            false => (run.results)
                .visit(|r: TlbRow| keep(r.config, r.level, r.site, r.object, r.counts))?,
        };
        let mut section = MissExplainer { run, unit: &unit, levels: &judged }.section(&rows);
        section.table = table(&levels, levels.len() > judged.len());
        section.notes = notes(&unit, first, levels.len() > judged.len());
        sections.push(section);
    }
    Ok(sections)
}

/// Makes findings for the levels of one configuration.
struct MissExplainer<'r, 'j> {
    run: &'r Run<'r>,
    unit: &'j Unit,
    levels: &'j [&'j CacheLevelRow],
}

impl<'r> MissExplainer<'r, '_> {
    fn cycles(&self, level: usize, misses: i64) -> i64 {
        let place = if level + 1 == self.levels.len() { 2 } else { level.min(1) };
        misses.saturating_mul(self.unit.penalties[place])
    }

    fn avoidable_cycles(&self, row: &Row) -> i64 {
        self.cycles(row.level, avoidable(row))
    }

    fn section(&self, rows: &[Row]) -> Section<'r> {
        let waits = self.levels.iter().enumerate().map(|(at, l)| self.cycles(at, l.counts.misses));
        let whole = total(waits.chain([self.levels[0].counts.accesses.saturating_mul(HIT)]));
        let measure = Measure { unit: "cycles", whole, of: "the access time", scale: whole };
        let waste = |rows: &[&Row]| {
            let times = sum(rows, |row| if row.level == 0 { avoidable(row) } else { 0 });
            measure.waste(sum(rows, |row| self.avoidable_cycles(row)), times)
        };
        let rows: Vec<_> = rows.iter().collect();
        let places = by_place(&rows, |row| &row.site);
        let findings = places.iter().filter(|rows| waste(rows).amount > 0).map(|rows| {
            let (object, explanation, fix) = self.explain(rows);
            let parts = rows.iter().map(|row| Part {
                site_id: row.site.site_id,
                context_id: None,
                amount: self.avoidable_cycles(row),
            });
            let parts = parts.filter(|part| part.amount > 0).collect();
            Finding { object, ..Finding::new(self.run, waste(rows), parts, explanation, fix) }
        });
        let Unit { kind, title, .. } = self.unit;
        let all = waste(&rows);
        Section {
            summary: format!("{} of the modelled access time, first touches aside", all.percent()),
            ..Section::new("cache", kind, title, all, findings.collect())
        }
    }

    /// A place's main object, what happens there, and what to try.
    fn explain(&self, rows: &[&Row]) -> (Option<String>, String, String) {
        let at = |level: usize, column: &dyn Fn(&MissCounts) -> i64| {
            sum(rows, |row| if row.level == level { column(&row.counts) } else { 0 })
        };
        let causes =
            (0..self.levels.len()).flat_map(|level| Class::ALL.map(|class| (level, class)));
        let cost = |&(level, class): &(usize, Class)| {
            Reverse(self.cycles(level, at(level, &|counts| class.of(counts)) as i64))
        };
        let (level, class) = causes.min_by_key(cost).unwrap_or((0, Class::Capacity));
        let references = at(0, &|counts| counts.accesses);
        let misses = |level| at(level, &|counts| counts.misses);
        let shares: Vec<_> = (0..self.levels.len())
            .map(|level| format!("{} L{}", percent(misses(level), references), level + 1))
            .collect();
        let explanation = format!(
            "Of {}, these miss: {}. {} {} misses in L{} cost most",
            plural(references, "reference"),
            shares.join(", "),
            count(at(level, &|counts| class.of(counts))),
            class.name(),
            level + 1,
        );
        let worst = heaviest(rows, |row| &row.object, |row| self.avoidable_cycles(row));
        let object = worst.and_then(|row| row.object.clone());
        let culprit = Culprit {
            level: self.levels[level],
            object: &quoted(&object),
            is_scattered: misses(0) > references / 3,
        };
        let fix = (self.unit.advise)(class, &culprit);
        (object, explanation, fix)
    }
}

/// An object's name in a sentence.
pub(super) fn quoted(object: &Option<String>) -> String {
    object.as_ref().map_or("the data".into(), |name| format!("`{name}`"))
}

fn avoidable(row: &Row) -> i64 {
    total(Class::ALL.map(|class| class.of(&row.counts))) as i64
}

/// The bytes that a level holds, and the distance at which addresses fall in the same set.
fn reach(level: &CacheLevelRow) -> (String, String) {
    let bytes = total([level.entries]).saturating_mul(total([level.line_size]));
    (size(bytes), size(bytes / total([level.ways]).max(1)))
}

fn advise_on_cache(class: Class, culprit: &Culprit) -> String {
    let object = culprit.object;
    let (capacity, stride) = reach(culprit.level);
    match class {
        Class::Conflict => format!(
            "pad each row of {object} by a line, or shift the arrays against each other: addresses \
             {stride} apart compete for one set"
        ),
        Class::Capacity if culprit.is_scattered => format!(
            "swap the loops or reorder {object} so that neighbours are used together, or block the \
             loop to fit {capacity}"
        ),
        Class::Capacity => format!("block or fuse the loops so that their data fits {capacity}"),
        Class::Coherence => {
            "analyze with --only sharing, which tells true sharing from false".into()
        }
    }
}

fn advise_on_tlb(class: Class, culprit: &Culprit) -> String {
    let object = culprit.object;
    let (capacity, stride) = reach(culprit.level);
    let change = match class {
        Class::Conflict => format!("pad its rows so that they are no multiple of {stride} apart"),
        _ => format!("walk it in order, or in blocks of under {capacity}"),
    };
    match culprit.level.line_size < 2 << 20 {
        true => format!("put {object} on huge pages (madvise with MADV_HUGEPAGE), or {change}"),
        false => format!("shrink {object}, or {change}"),
    }
}

/// A row for each level. Configurations that start alike share their first rows.
fn table(levels: &[&CacheLevelRow], has_several: bool) -> Vec<(String, Vec<String>)> {
    let heading = ["misses", "of all", "cold", "capacity", "conflict", "coher."];
    let mut table = vec![(String::new(), heading.map(String::from).into())];
    let mut references = 0;
    for level in levels {
        let (specs, page) =
            level.config.split_at(level.config.find('@').unwrap_or(level.config.len()));
        let specs: Vec<_> = specs.split(',').take(total([level.level]) as usize).collect();
        let shown =
            if has_several { specs.join(",") } else { specs.last().unwrap_or(&"").to_string() };
        let MissCounts { accesses, misses, cold, capacity, conflict, coherence, .. } = level.counts;
        if level.level == 1 {
            references = total([accesses]);
        }
        let misses = total([misses]);
        let classes = [cold, capacity, conflict, coherence].map(|n| percent(total([n]), misses));
        let cells = [count(misses), percent(misses, references)].into_iter().chain(classes);
        let row = (format!("L{} {shown}{page}", level.level), cells.collect());
        if !table.contains(&row) {
            table.push(row);
        }
    }
    if table.len() > MAX_TABLE_ROWS + 1 {
        table.truncate(MAX_TABLE_ROWS);
        table.push(("more in cache_levels".into(), Vec::new()));
    }
    table
}

fn notes(unit: &Unit, first: &CacheLevelRow, has_several: bool) -> Vec<String> {
    let note = match (&first.source[..], unit.name == CACHE.name) {
        _ if has_several => format!("Findings are for {}.", first.config),
        ("recorded", _) => "The recording machine's caches, with LRU and no prefetching.".into(),
        ("default", true) => "The trace names no usable caches, so these are typical ones.".into(),
        ("default", false) => "A typical TLB; pass --tlb for another.".into(),
        _ => return Vec::new(),
    };
    vec![note]
}
