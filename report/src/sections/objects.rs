//! A section for each piece of advice on data objects.

use rewake_formats::tables::{ObjectRow, SiteRow, TableError};

use super::sum;
use crate::{
    model::{Finding, Measure, Part, Section, Waste},
    places::in_c_library,
    run::{Run, total},
    text::{count, percent, plural, size},
};

/// A share of wasted memory ranks as this much smaller a share of wasted work.
const MEMORY_WEIGHT: f64 = 0.25;
/// Each so many wasted bytes count as one occurrence, so that a few kilobytes are no finding.
const BYTES_AT_A_TIME: u64 = 32;
/// Advice on a smaller object would not change what fits in a cache.
const SMALL_OBJECT: i64 = 1024;
const LINE: i64 = 64;

/// What one object wastes in one way.
struct Advice {
    amount: i64,
    explanation: String,
    fix: String,
}

struct Kind {
    name: &'static str,
    title: &'static str,
    /// Whether its amounts are bytes of memory, and not accesses.
    in_bytes: bool,
    advise: fn(&ObjectRow) -> Option<Advice>,
}

const KINDS: [Kind; 7] = [
    Kind { name: "untouched_bytes", title: "Untouched memory", in_bytes: true, advise: untouched },
    Kind { name: "zero_bytes", title: "Zero memory", in_bytes: true, advise: always_zero },
    Kind { name: "replica", title: "Replicas", in_bytes: true, advise: replicas },
    Kind { name: "wide_type", title: "Wide types", in_bytes: true, advise: narrower },
    Kind { name: "dominant_value", title: "Dominant values", in_bytes: false, advise: dominant },
    Kind { name: "long_stride", title: "Long strides", in_bytes: false, advise: stride },
    Kind { name: "cold_fields", title: "Cold fields", in_bytes: false, advise: fields },
];

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let Some(rows) = run.results.read::<ObjectRow>()? else { return Ok(Vec::new()) };
    let all: Vec<_> = rows.iter().collect();
    let own: Vec<_> = rows.iter().filter(|row| is_the_programs(run, row)).collect();
    let bytes = sum(&own, |row| row.bytes);
    let accesses = sum(&all, |row| row.accesses);
    let section = |kind: &Kind| {
        let measure = match kind.in_bytes {
            true => Measure { unit: "bytes", whole: bytes, of: "the program's data", scale: bytes },
            false => {
                Measure { unit: "accesses", whole: accesses, of: "the accesses", scale: accesses }
            }
        };
        let findings = own.iter().filter_map(|row| kind.finding(run, measure, row));
        let findings: Vec<_> = findings.collect();
        let amount = findings.iter().fold(0, |all, f| f.waste.amount.saturating_add(all));
        Section::new("objects", kind.name, kind.title, kind.waste(measure, amount), findings)
    };
    Ok(KINDS.iter().map(section).collect())
}

/// Whether it is one variable or allocation, and not the C library's or the loader's own.
fn is_the_programs(run: &Run, row: &ObjectRow) -> bool {
    let allocation = row.context_id.and_then(|id| run.context(id)).map(|context| &context.site);
    let is_runtime = |site| in_c_library(site) || run.in_loader(site);
    let is_loader = |name: &str| name.starts_with("ld-linux");
    !row.site.module.as_deref().is_some_and(is_loader)
        && !matches!(&*row.source, "stack" | "section" | "brk")
        && !allocation.into_iter().chain([&row.site]).any(is_runtime)
}

impl Kind {
    fn waste(&self, measure: Measure, amount: u64) -> Waste {
        if !self.in_bytes {
            return measure.waste(amount, amount);
        }
        let waste = measure.waste(amount, amount / BYTES_AT_A_TIME);
        Waste { weight: waste.weight * MEMORY_WEIGHT, ..waste }
    }

    fn finding<'r>(&self, run: &'r Run, measure: Measure, row: &ObjectRow) -> Option<Finding<'r>> {
        let Advice { amount, explanation, fix } = (self.advise)(row)?;
        let is_own = |site: &&SiteRow| !in_c_library(&site.site);
        let busiest = run.site(row.busiest_site_id).filter(is_own);
        // The call of an allocator may lie in a header, which the object's name does not point at.
        let allocation = run.site(row.site.site_id).filter(|site| site.site.line == row.site.line);
        let site = if self.in_bytes { allocation.filter(is_own) } else { busiest };
        let mut places = [&row.site].into_iter().chain(busiest.map(|busiest| &busiest.site));
        if amount <= 0 || row.bytes < SMALL_OBJECT || !places.any(|site| run.selects(site)) {
            return None;
        }
        let parts =
            vec![Part { site_id: site.and_then(|s| s.site.site_id), context_id: None, amount }];
        let waste = self.waste(measure, total([amount]));
        Some(Finding {
            object: Some(row.object.clone()),
            related: busiest
                .filter(|_| self.in_bytes)
                .map(|s| ("used most by", s))
                .into_iter()
                .collect(),
            ..Finding::new(run, waste, parts, explanation, fix)
        })
    }
}

/// Such as `3 MiB of its 4 MiB (75%)`.
fn part_of(row: &ObjectRow, bytes: i64) -> String {
    let part = total([bytes]);
    let whole = total([row.bytes]);
    let blocks = if row.blocks > 1 {
        format!(" in {}", plural(total([row.blocks]), "block"))
    } else {
        String::new()
    };
    format!("{} of its {}{blocks} ({})", size(part), size(whole), percent(part, whole))
}

fn untouched(row: &ObjectRow) -> Option<Advice> {
    // Pages of a mapping that are never touched cost nothing.
    let matters = row.complete && row.source != "mmap" && row.untouched_bytes >= row.bytes / 4;
    matters.then(|| Advice {
        amount: row.untouched_bytes,
        explanation: format!("{} are never touched", part_of(row, row.untouched_bytes)),
        fix: match row.untouched_bytes == row.bytes {
            true => "remove it, or allocate it only when it is needed".into(),
            false => "make it smaller, or grow it on demand".into(),
        },
    })
}

/// The high bytes of small numbers are zero too, but a narrower type is the advice for those.
fn always_zero(row: &ObjectRow) -> Option<Advice> {
    let touched = row.bytes.saturating_sub(row.untouched_bytes);
    let explained = narrower_sizes(row).map_or(0, |(old, new)| touched / old * (old - new));
    let is_sparse = row.dominant_value.as_deref().is_some_and(|value| matches!(value, "0" | "0.0"));
    let matters = row.zero_bytes >= touched / 2 && (is_sparse || row.zero_bytes == touched);
    (matters && row.zero_bytes > explained).then(|| Advice {
        amount: row.zero_bytes,
        explanation: format!("{} are always zero", part_of(row, row.zero_bytes)),
        fix: match row.zero_bytes == touched {
            true => "remove it, with the work that uses its zeros".into(),
            false => "store only what is not zero, in a sparse form".into(),
        },
    })
}

fn replicas(row: &ObjectRow) -> Option<Advice> {
    (row.replica_bytes >= row.bytes / 4).then(|| Advice {
        amount: row.replica_bytes,
        explanation: format!(
            "{} of its {} ({}) are replicas: they end with the same contents as another",
            count(total([row.replicas])),
            plural(total([row.blocks]), "block"),
            size(total([row.replica_bytes])),
        ),
        fix: "build one copy and share it".into(),
    })
}

/// The sizes of an element and of the narrower type.
fn narrower_sizes(row: &ObjectRow) -> Option<(i64, i64)> {
    let size = |name: &str| match name.trim_start_matches('u') {
        "int8" => Some(1),
        "int16" => Some(2),
        "int32" | "float" => Some(4),
        "int64" | "double" => Some(8),
        _ => None,
    };
    size(row.element_type.as_deref()?).zip(size(row.narrower_type.as_deref()?))
}

fn narrower(row: &ObjectRow) -> Option<Advice> {
    let (old, new) = narrower_sizes(row).filter(|_| !is_single_valued(row))?;
    let (element, narrower) = row.element_type.as_ref().zip(row.narrower_type.as_ref())?;
    let (fits, name) = match &**narrower {
        "float" => ("are exact as a float".into(), "float".into()),
        _ => (format!("fit in {} bits", 8 * new), format!("{narrower}_t")),
    };
    let amount = row.bytes / old * (old - new);
    Some(Advice {
        amount,
        explanation: format!(
            "its elements are {element}, but all values {fits}; that would save {}",
            part_of(row, amount)
        ),
        fix: format!("make them {name}, if no other input needs more"),
    })
}

fn is_single_valued(row: &ObjectRow) -> bool {
    row.dominant_value.is_some() && row.dominant_count == row.values
}

fn dominant(row: &ObjectRow) -> Option<Advice> {
    let value = row.dominant_value.as_ref().filter(|_| row.dominant_count >= row.values / 4 * 3)?;
    let times = total([row.dominant_count]);
    let values = total([row.values]);
    let amount = (row.accesses as f64 * times as f64 / values.max(1) as f64) as i64;
    let (explanation, fix) = match is_single_valued(row) {
        true => (
            format!(
                "it holds a single value: all {} read or written are {value}",
                plural(values, "element")
            ),
            "replace it with that one value",
        ),
        false => (
            format!(
                "{} of the {} read or written are {value}",
                percent(times, values),
                plural(values, "element")
            ),
            "store only the other values, or give this one a fast path",
        ),
    };
    Some(Advice { amount, explanation, fix: fix.into() })
}

fn stride(row: &ObjectRow) -> Option<Advice> {
    let stride = row.stride.filter(|stride| stride.saturating_abs() >= LINE)?;
    (row.scattered >= row.accesses / 4 && fields(row).is_none()).then(|| Advice {
        amount: row.scattered,
        explanation: format!(
            "it is walked with a stride of {stride} bytes, so {} of its {} go to another cache line",
            percent(total([row.scattered]), total([row.accesses])),
            plural(total([row.accesses]), "access"),
        ),
        fix: "interchange the loops, or transpose it, so that the inner loop walks neighbours".into(),
    })
}

fn fields(row: &ObjectRow) -> Option<Advice> {
    let (record, hot) =
        row.record_size.zip(row.hot_bytes).filter(|&(record, hot)| hot <= record / 2)?;
    let mut groups = row.hot_fields.as_deref()?.split("; ");
    let mut explanation = format!(
        "of each record of {record} bytes, the hottest loops use only bytes {}",
        groups.next()?
    );
    if let Some(next) = groups.next() {
        explanation += &format!("; others use bytes {next}");
    }
    let amount = (row.accesses as f64 * (1.0 - hot as f64 / record.max(1) as f64)) as i64;
    Some(Advice {
        amount,
        explanation,
        fix: "split these fields off into an array of their own".into(),
    })
}
