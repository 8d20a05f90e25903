//! The figures of an estimate.
//!
//! What a trivial execution saves is only known at the end. So samples count those executions, and
//! each is worth the mean of its site.

use rewake_formats::{
    tables::{TableError, TrivialityRow, metric},
    trace::SiteId,
};

use super::{Triviality, findings::Findings};
use crate::{
    analyses::Output,
    engine::{Quantity, Sheet},
    estimates::{BySite, Figure, Unknown},
    subject::Subject,
};

const CHECKED: Quantity = Quantity(metric::CHECKED_OPERATIONS, 0);
const TRIVIAL: Quantity = Quantity(metric::TRIVIAL_OPERATIONS, 0);

pub fn measure(analysis: &Triviality, findings: &Findings, subject: &Subject, sheet: &mut Sheet) {
    let mut checked = findings.calls.values().sum();
    for ((variant, _), &count) in &findings.variants {
        let sites = subject.program.sites(variant.block());
        let operations = sites.filter(|site| analysis.rules[site.index()].is_some());
        for (index, site) in operations.enumerate() {
            checked += count;
            if variant.set.held(index) != 0 {
                sheet.add(TRIVIAL, Some(site), count);
            }
        }
    }
    sheet.add(CHECKED, None, checked);
    let mut roots = 0;
    for ((cause, _), tally) in &findings.tallies {
        sheet.add(TRIVIAL, Some(cause.site), tally.trivial);
        roots += tally.trivial;
    }
    sheet.add(TRIVIAL, None, findings.trivial.saturating_sub(roots));
}

pub fn write(
    rows: &[TrivialityRow],
    total_cost: u64,
    output: &mut Output,
) -> Result<(), TableError> {
    let Some(samples) = output.samples else { return Ok(()) };
    let missed = samples.missed_share;
    for quantity in [CHECKED, TRIVIAL] {
        let if_missed = missed * samples.total(CHECKED) as f64;
        output.estimate(Figure::new(quantity.0, quantity, if_missed))?;
    }
    let executions = samples.by_site([TRIVIAL]);
    let benefits = |column: fn(&TrivialityRow) -> i64| {
        let mut sums = BySite::default();
        for row in rows {
            let site = SiteId(row.site.site_id.expect("a finding has a site") as u32);
            *sums.entry(site).or_default() += column(row).max(0) as u64;
        }
        sums
    };
    for (name, sums) in [
        (metric::EXPECTED_BENEFIT, benefits(|row| row.expected_benefit)),
        (metric::BRANCH_BENEFIT, benefits(|row| row.branch_benefit)),
    ] {
        let mean = |site: SiteId| Some(*sums.get(&site)? as f64 / *executions.get(&site)? as f64);
        output.estimate(Figure {
            worth: &|site| site.and_then(mean).unwrap_or(0.0),
            unknown_at: Some(&|_| Unknown::default()),
            ..Figure::new(name, TRIVIAL, missed * total_cost as f64)
        })?;
    }
    Ok(())
}
