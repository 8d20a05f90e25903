//! The section on trivial operations.

use rewake_formats::tables::{TableError, TrivialityRow, metric};

use super::{Finding, Section, Waste, by_place, heaviest, sum};
use crate::{
    run::{Run, total},
    text::{percent, plural},
};

pub(super) fn section<'r>(run: &'r Run) -> Result<Option<Section<'r>>, TableError> {
    let Some(rows) = run.results.read::<TrivialityRow>()? else { return Ok(None) };
    let (loader, own): (Vec<_>, Vec<_>) = rows.iter().partition(|row| run.in_loader(&row.site));
    let cost = run.metric(metric::TOTAL_COST);
    let benefit = sum(&own, |row| row.expected_benefit);
    let folded = sum(&loader, |row| row.trivial);
    let places = by_place(&own, |row| &row.site);
    Ok(Some(Section {
        title: "Trivial operations",
        amount: format!("{} of the estimated cost", percent(benefit, cost)),
        waste: waste(run, &own),
        table: Vec::new(),
        findings: places.iter().filter_map(|rows| finding(run, rows)).collect(),
        folded: (folded > 0).then(|| plural(folded, "trivial operation")),
    }))
}

fn finding<'r>(run: &'r Run, rows: &[&TrivialityRow]) -> Option<Finding<'r>> {
    fn test(row: &TrivialityRow) -> (Option<i64>, &str) {
        (row.site.site_id, &row.condition)
    }
    // A zero product makes the sum after it trivial too, but the place to test is the product.
    let absorbing: Vec<_> = rows.iter().copied().filter(|row| row.kind == "absorbing").collect();
    let causes = if waste(run, &absorbing).is_worthwhile { &absorbing } else { rows };
    let main = heaviest(causes, test, |row| row.expected_benefit)?;
    let same: Vec<_> = rows.iter().copied().filter(|row| test(row) == test(main)).collect();
    let site = run.site(main.site.site_id)?;
    let (held, executions) = (sum(&same, |row| row.trivial), total([site.executions]));
    let pays = sum(&same, |row| row.branch_benefit) > 0;
    let mut detail = format!(
        "Trivial {}: {} in {} of {}",
        main.operation,
        main.condition,
        percent(held, executions),
        plural(executions, "execution"),
    );
    if let others @ 1.. = sum(rows, |row| row.trivial).saturating_sub(held) {
        detail += &format!("; {} here", plural(others, "other trivial operation"));
    }
    (held > 0).then(|| Finding {
        site,
        waste: waste(run, rows),
        amount: percent(sum(rows, |row| row.expected_benefit), run.metric(metric::TOTAL_COST)),
        detail,
        advice: match main.kind.as_str() {
            _ if !pays => {
                "test outside the loop, or avoid the value; a test here costs more than it saves"
            }
            "absorbing" => "test for that value, and skip this and the work that feeds it",
            "identical" => "test for that value, and use the other operand as it is",
            _ => "test for that value, and use the known result",
        },
    })
}

fn waste(run: &Run, rows: &[&TrivialityRow]) -> Waste {
    let (benefit, trivial) = (sum(rows, |row| row.expected_benefit), sum(rows, |row| row.trivial));
    let mut waste = Waste::new(benefit, run.metric(metric::TOTAL_COST), trivial);
    // An absorbed operand need not be computed either, which the benefit leaves out.
    let absorbed = sum(rows, |row| if row.kind == "absorbing" { row.trivial } else { 0 });
    let by_count = Waste::new(absorbed, run.metric(metric::INSTRUCTIONS), absorbed);
    waste.is_worthwhile |= by_count.is_worthwhile;
    waste
}
