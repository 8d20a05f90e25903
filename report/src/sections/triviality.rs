//! The section on trivial operations.

use rewake_formats::tables::{TableError, TrivialityRow, metric};

use super::{Finding, Section, Waste, by_place, executions, group, heaviest, sum};
use crate::{
    run::Run,
    text::{count, percent, plural},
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
    let main = heaviest(rows, test, |row| row.expected_benefit)?;
    let cost = run.metric(metric::TOTAL_COST);
    let benefit = sum(rows, |row| row.expected_benefit);
    let trivial = Some(sum(rows, |row| row.trivial)).filter(|&trivial| trivial > 0)?;
    // A programmer adds only the tests that pay.
    let tests = group(rows.iter().copied(), test);
    let pays = tests.iter().any(|rows| sum(rows, |row| row.branch_benefit) > 0);
    let operations = executions(run, rows.iter().map(|row| &row.site));
    let (share, operations) = (percent(trivial, operations), count(operations));
    let mostly = if tests.len() > 1 { "most often " } else { "" };
    let (operation, condition) = (&main.operation, &main.condition);
    Some(Finding {
        site: run.site(main.site.site_id)?,
        waste: waste(run, rows),
        amount: percent(benefit, cost),
        detail: format!(
            "{share} of {operations} operations are trivial, {mostly}{operation} with {condition}"
        ),
        advice: match main.kind.as_str() {
            _ if !pays => "test outside the loop; a test here would cost more than it saves",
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
