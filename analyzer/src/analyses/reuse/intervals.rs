//! The figures of an estimate: references, far reuses and coherence misses.

use rewake_formats::{
    tables::{TableError, estimate, metric},
    trace::SiteId,
};

use super::{bins::Bin, tallies::Profiles};
use crate::{
    analyses::{Output, first_touches::lines_in_doubt},
    engine::{Quantity, Sheet},
    estimates::{BySite, Figure, Unknown},
};

const REFERENCES: Quantity = Quantity(metric::REFERENCES, 0);
/// These are of the private stacks.
const FAR: Quantity = Quantity("far_reuse", 0);
const COHERENCE: Quantity = Quantity("coherence_miss", 0);
const UNKNOWN: Quantity = Quantity("unknown reuse", 0);

pub fn measure(profiles: &Profiles, line_size: u64, sheet: &mut Sheet) {
    let is_far = |bin: Bin| bin.least() >= Some(estimate::FAR_REUSE_BYTES / line_size);
    for &(key @ (site, _, bin), [shared, private]) in &profiles.by_site.list {
        // Each profile has a row.
        sheet.expect_row((key, 0));
        sheet.expect_row((key, 1));
        sheet.add(REFERENCES, None, shared);
        match bin {
            Bin::COHERENCE => sheet.add(COHERENCE, Some(site), private),
            Bin::UNKNOWN => sheet.add(UNKNOWN, Some(site), private),
            _ if is_far(bin) => sheet.add(FAR, Some(site), private),
            _ => {}
        }
    }
}

pub fn write(output: &mut Output) -> Result<(), TableError> {
    let Some(samples) = output.samples else { return Ok(()) };
    let if_missed = samples.missed_share * samples.total(REFERENCES) as f64;
    output.estimate(Figure::new(REFERENCES.0, REFERENCES, if_missed))?;

    let at = |all: &BySite, site| all.get(&site).copied().unwrap_or(0);
    let first_lines = lines_in_doubt(samples, u64::MAX / 2);
    let early_lines = lines_in_doubt(samples, estimate::FAR_REUSE_BYTES);
    let far = samples.by_site([FAR]);
    let unknown = samples.by_site([UNKNOWN]);
    let of_far = |site: SiteId| {
        // A first touch that is not far yet may be. That needs a skimmed touch, or more depth.
        let open = at(&early_lines, site) + at(&unknown, site);
        let less = at(&early_lines, site).min(at(&far, site));
        Unknown { less, more: open.min(at(&first_lines, site).max(at(&unknown, site))) }
    };
    output.estimate(Figure {
        unknown: first_lines.keys().map(|&site| of_far(site)).sum(),
        unknown_at: Some(&of_far),
        ..Figure::new(FAR.0, FAR, if_missed)
    })?;
    if !output.subject.has_threads() {
        return Ok(());
    }
    // Another thread may have written the line of any first touch, or this one have read it since.
    let invalidated = samples.by_site([COHERENCE]);
    let of_coherence = |site: SiteId| {
        let more = at(&first_lines, site);
        Unknown { less: more.min(at(&invalidated, site)), more }
    };
    output.estimate(Figure {
        unknown: first_lines.keys().map(|&site| of_coherence(site)).sum(),
        unknown_at: Some(&of_coherence),
        ..Figure::new(COHERENCE.0, COHERENCE, if_missed)
    })
}
