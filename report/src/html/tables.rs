//! The page's tables of figures: simulated caches, data objects and their pages.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::tables::{CacheLevelRow, CacheRow, NumaRow, ObjectRow, TableError, metric};
use serde_json::{Value, json};

use crate::run::{Run, total};

/// Longer tables keep their first rows.
const MAX_ROWS: usize = 1000;

/// A column's title, how the page shows it (`text`, `count`, `size` or `share`), and its value.
pub(super) type Column<'c, Row> = (&'c str, &'c str, &'c dyn Fn(&Row) -> Value);

/// None without rows.
pub(super) fn table<Row>(
    title: &str,
    note: &str,
    rows: &[Row],
    columns: &[Column<Row>],
) -> Option<Value> {
    let cut = match rows.len() {
        ..=MAX_ROWS => String::new(),
        all => format!(" These are the first {MAX_ROWS} of {all}."),
    };
    let rows = &rows[..rows.len().min(MAX_ROWS)];
    let has_values = |column: &&Column<Row>| rows.iter().any(|row| !column.2(row).is_null());
    let columns: Vec<_> = columns.iter().filter(has_values).collect();
    let cells = |row| columns.iter().map(|column| column.2(row)).collect::<Value>();
    (!rows.is_empty()).then(|| {
        json!({
            "title": title,
            "note": format!("{note}{cut}"),
            "columns": columns.iter().map(|column| [column.0, column.1]).collect::<Vec<_>>(),
            "rows": rows.iter().map(cells).collect::<Value>(),
        })
    })
}

/// Null if there is no whole.
fn share(part: i64, whole: i64) -> Value {
    (whole > 0).then(|| total([part]) as f64 / whole as f64).into()
}

/// Null for 0, which would only crowd a table.
fn nonzero(count: i64) -> Value {
    (count > 0).then_some(count).into()
}

pub(super) fn caches(run: &Run) -> Result<Value, TableError> {
    let levels = run.results.read::<CacheLevelRow>()?.unwrap_or_default();
    let instructions = run.metric(metric::INSTRUCTIONS).max(1) as f64;
    let of_unit = |(unit, title): (&str, &str)| {
        let rows: Vec<_> = levels.iter().filter(|row| row.unit == unit).collect();
        let level = |row: &CacheLevelRow| match row.shared {
            true => format!("L{}, shared", row.level),
            false => format!("L{}", row.level),
        };
        table(
            title,
            "The whole run. MPKI is misses per thousand instructions.",
            &rows,
            &[
                ("Configuration", "text", &|row| json!(row.config)),
                ("Level", "text", &|row| json!(level(row))),
                ("Holds", "size", &|row| json!(row.entries.saturating_mul(row.line_size))),
                ("Accesses", "count", &|row| json!(row.counts.accesses)),
                ("Misses", "count", &|row| json!(row.counts.misses)),
                ("Miss ratio", "share", &|row| share(row.counts.misses, row.counts.accesses)),
                ("MPKI", "count", &|row| json!(1000.0 * row.counts.misses as f64 / instructions)),
                ("Cold", "count", &|row| nonzero(row.counts.cold)),
                ("Capacity", "count", &|row| nonzero(row.counts.capacity)),
                ("Conflict", "count", &|row| nonzero(row.counts.conflict)),
                ("Coherence", "count", &|row| nonzero(row.counts.coherence)),
                ("Unknown", "count", &|row| nonzero(row.counts.unknown)),
            ],
        )
    };
    Ok([("cache", "Simulated caches"), ("tlb", "Simulated TLBs")]
        .into_iter()
        .filter_map(of_unit)
        .collect())
}

pub(super) fn objects(run: &Run) -> Result<Value, TableError> {
    Ok([contents(run)?, misses(run)?, pages(run)?].into_iter().flatten().collect())
}

fn contents(run: &Run) -> Result<Option<Value>, TableError> {
    let mut rows = run.results.read::<ObjectRow>()?.unwrap_or_default();
    let busiest = |row: &ObjectRow| run.site(row.busiest_site_id);
    rows.retain(|row| run.selects(&row.site) || busiest(row).is_some_and(|b| run.selects(&b.site)));
    rows.sort_by_key(|row| Reverse((row.accesses, row.bytes)));
    let element = |row: &ObjectRow| match (&row.element_type, &row.narrower_type) {
        (Some(element), Some(narrower)) => json!(format!("{element}, fits {narrower}")),
        (element, _) => json!(element),
    };
    let dominant = |row: &ObjectRow| {
        let share = crate::text::percent(total([row.dominant_count]), total([row.values]));
        json!(row.dominant_value.as_ref().map(|value| format!("{value} ({share})")))
    };
    Ok(table(
        "Data objects",
        "Variables, stacks, and the heap blocks of each allocating call, the busiest first.",
        &rows,
        &[
            ("Object", "text", &|row| json!(row.object)),
            ("Kind", "text", &|row| json!(row.kind)),
            ("Size", "size", &|row| json!(row.bytes)),
            ("Blocks", "count", &|row| json!(row.blocks)),
            ("Accesses", "count", &|row| json!(row.accesses)),
            ("Untouched", "share", &|row| share(row.untouched_bytes, row.bytes)),
            ("Always zero", "share", &|row| share(row.zero_bytes, row.bytes)),
            ("Elements", "text", &element),
            ("Usual value", "text", &dominant),
            ("Stride", "count", &|row| json!(row.stride)),
            ("Replicas", "count", &|row| nonzero(row.replicas)),
            ("Busiest line", "text", &|row| json!(busiest(row).map(|b| run.places.position(b)))),
        ],
    ))
}

/// Each object's misses at each level of the first hierarchy.
fn misses(run: &Run) -> Result<Option<Value>, TableError> {
    let mut config = None;
    let mut objects = BTreeMap::<_, BTreeMap<i64, [i64; 2]>>::new();
    run.results.visit(|row: CacheRow| {
        if *config.get_or_insert_with(|| row.config.clone()) == row.config && run.selects(&row.site)
        {
            let sums = objects.entry(row.object).or_default().entry(row.level).or_default();
            add(sums, [row.counts.accesses, row.counts.misses]);
        }
    })?;
    let last = objects.values().filter_map(|levels| levels.keys().last()).max().copied();
    let at = |levels: &BTreeMap<i64, [i64; 2]>, level| *levels.get(&level).unwrap_or(&[0; 2]);
    let mut rows: Vec<_> = (objects.iter())
        .map(|(object, levels)| (object, at(levels, 1), at(levels, last.unwrap_or(1))))
        .collect();
    rows.sort_by_key(|row| Reverse(row.1[1]));
    Ok(table(
        "Cache misses by object",
        &format!("In the simulated hierarchy {}.", config.unwrap_or_default()),
        &rows,
        &[
            ("Object", "text", &|row| object_name(row.0)),
            ("Accesses", "count", &|row| json!(row.1[0])),
            ("First-level misses", "count", &|row| json!(row.1[1])),
            ("First-level miss ratio", "share", &|row| share(row.1[1], row.1[0])),
            ("Last-level misses", "count", &|row| json!(row.2[1])),
        ],
    ))
}

fn pages(run: &Run) -> Result<Option<Value>, TableError> {
    let mut objects = BTreeMap::<_, [i64; 4]>::new();
    run.results.visit(|row: NumaRow| {
        if let Some(remote) = row.remote_accesses.filter(|_| run.selects(&row.site)) {
            let counts = [row.pages, row.accesses, remote, row.avoidable_accesses.unwrap_or(0)];
            add(objects.entry(row.object).or_default(), counts);
        }
    })?;
    let mut rows: Vec<_> = objects.iter().filter(|(_, sums)| sums[2] > 0).collect();
    rows.sort_by_key(|(_, sums)| Reverse(sums[2]));
    Ok(table(
        "Pages used by other threads",
        "A remote access is by another thread than the one that first touched the page.",
        &rows,
        &[
            ("Object", "text", &|row| object_name(row.0)),
            ("Pages", "count", &|row| json!(row.1[0])),
            ("Accesses", "count", &|row| json!(row.1[1])),
            ("Remote", "share", &|row| share(row.1[2], row.1[1])),
            ("Avoidable by first touch", "share", &|row| share(row.1[3], row.1[1])),
        ],
    ))
}

fn object_name(object: &Option<String>) -> Value {
    object.as_deref().unwrap_or("(no known object)").into()
}

fn add<const N: usize>(sums: &mut [i64; N], counts: [i64; N]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
}
