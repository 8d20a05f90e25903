//! The section on trivial operations.

use std::cmp::Reverse;

use rewake_formats::tables::{BenefitParts, SiteRow, TableError, TrivialityRow, metric};

use super::{by_place, group, heaviest, sum};
use crate::{
    model::{Finding, Measure, Part, Section, Trivial, Waste},
    run::{Run, total},
    text::{percent, plural},
};

/// One `if`: a condition of one operation, in all contexts and threads.
struct Guard<'r, 't> {
    site: &'r SiteRow,
    rows: Vec<&'t TrivialityRow>,
    executions: u64,
    /// The cost of the work that it skips.
    saves: u64,
    /// That, less its own cost; 0 if it does not pay.
    gain: u64,
}

impl<'r, 't> Guard<'r, 't> {
    fn new(run: &'r Run, rows: Vec<&'t TrivialityRow>) -> Option<Self> {
        let site = run.site(rows[0].site.site_id)?;
        // It also runs in the contexts where the condition never held, which have no rows.
        let here = sum(&rows, |row| row.executions);
        // The tables do not say which threads those were.
        let executions = if run.tells_threads_apart() { here } else { total([site.executions]) };
        let elsewhere = executions.saturating_sub(here);
        let gain = sum(&rows, |row| row.branch_benefit)
            .saturating_sub(elsewhere.saturating_mul(total([rows[0].guard_cost])));
        let saves = sum(&rows, |row| row.expected_benefit);
        (sum(&rows, |row| row.trivial) > 0).then_some(Self { site, rows, executions, saves, gain })
    }
}

pub(super) fn sections<'r>(run: &'r Run) -> Result<Vec<Section<'r>>, TableError> {
    let Some(rows) = run.results.read::<TrivialityRow>()? else { return Ok(Vec::new()) };
    let (loader, own): (Vec<_>, Vec<_>) =
        (rows.iter().filter(|row| run.selects(&row.site) && run.selects_thread(row.thread)))
            .partition(|row| run.in_loader(&row.site));
    let saves = sum(&own, |row| row.expected_benefit);
    let folded = sum(&loader, |row| row.trivial);
    let mut places = by_place(&own, |row| &row.site);
    // Findings rank by their gain. This orders those that have none.
    places.sort_by_cached_key(|rows| Reverse(sum(rows, |row| row.expected_benefit)));
    let waste = measure(run).waste(saves, sum(&own, |row| row.trivial));
    let findings = places.iter().filter_map(|rows| finding(run, rows)).collect();
    Ok(vec![Section {
        table: if waste.is_worthwhile { shares(&own, saves) } else { Vec::new() },
        folded: (folded > 0).then(|| plural(folded, "trivial operation")),
        unexamined: run.metric(metric::UNEXAMINED_INSTRUCTIONS),
        by_thread: true,
        ..Section::new("triviality", "trivial_operation", "Trivial operations", waste, findings)
    }])
}

fn measure(run: &Run) -> Measure {
    let whole = run.metric(metric::TOTAL_COST);
    Measure { unit: "cycles", whole, of: "the estimated cost", scale: whole }
}

fn shares(rows: &[&TrivialityRow], whole: u64) -> Vec<(String, Vec<String>)> {
    let parts: [fn(&BenefitParts) -> i64; 4] =
        [|p| p.heavy_benefit, |p| p.chained_benefit, |p| p.sliced_benefit, |p| p.combined_benefit];
    let shares = parts.map(|part| percent(sum(rows, |row| part(&row.parts)), whole));
    let names = ["heavy", "chained", "sliced", "combined"].map(String::from);
    vec![("Dead work".into(), names.into()), ("Share".into(), shares.into())]
}

fn finding<'r>(run: &'r Run, rows: &[&TrivialityRow]) -> Option<Finding<'r>> {
    let guards = group(rows.iter().copied(), |row| (row.site.site_id, &row.condition));
    let guards: Vec<_> = guards.into_iter().filter_map(|rows| Guard::new(run, rows)).collect();
    let main = guards.iter().min_by_key(|guard| Reverse((guard.gain, guard.saves)))?;
    let gain = guards.iter().fold(0, |gain: u64, guard| gain.saturating_add(guard.gain));
    let cost = run.metric(metric::TOTAL_COST);
    let saves = sum(rows, |row| row.expected_benefit);
    let row = main.rows[0];
    let trivial = sum(rows, |row| row.trivial);
    let held = sum(&main.rows, |row| row.trivial);
    let executions = main.executions;
    let mut detail = format!(
        "Trivial {}: {} in {} of {}",
        row.operation,
        row.condition,
        percent(held, executions),
        plural(executions, "execution"),
    );
    if let others @ 1.. = trivial.saturating_sub(held) {
        detail += &format!("; {} here", plural(others, "other trivial operation"));
    }
    if let Some(work) = &row.dead_work {
        detail += &format!(". Dead with it: {work}");
        if let Some(lines) = &row.dead_lines {
            detail += &match lines.split(", ").collect::<Vec<_>>()[..] {
                [line] => format!(" (line {line})"),
                [first, _, _, .., last] => format!(" (within lines {first} to {last})"),
                _ => format!(" (lines {lines})"),
            };
        }
    }
    if gain > 0 {
        detail += &format!(". Estimated gain: {} of the run", percent(gain, cost));
    }
    let origin = super::origin::sentence(run, row);
    if let Some(origin) = &origin {
        detail += &format!(". {origin}");
    }
    let weight = measure(run).waste(gain, trivial).weight;
    let waste = Waste { weight, ..measure(run).waste(saves, trivial) };
    let parts = rows.iter().map(|row| Part {
        site_id: row.site.site_id,
        context_id: Some(row.context_id),
        amount: row.expected_benefit,
    });
    let fix = match row.kind.as_str() {
        _ if gain == 0 => {
            "test outside the loop, or avoid the value; a test here costs more than it saves"
        }
        "absorbing" => "test for that value, and skip this and the work that feeds it",
        _ if row.dead_work.is_some() => "test for that value, and skip all of that work",
        "identical" => "test for that value, and use the other operand as it is",
        _ => "test for that value, and use the known result",
    };
    Some(Finding {
        site: Some(main.site),
        related: run
            .site(row.origin_site_id)
            .map(|site| ("value from", site))
            .into_iter()
            .collect(),
        object: row.object.as_deref().map(Into::into),
        trivial: Some(Trivial { condition: row.condition.to_string(), origin }),
        thread: main_thread(run, rows),
        ..Finding::new(run, waste, parts.collect(), detail, fix)
    })
}

/// The thread with nine tenths of the benefit, if there are others.
fn main_thread(run: &Run, rows: &[&TrivialityRow]) -> Option<i64> {
    let thread = heaviest(rows, |row| row.thread, |row| row.expected_benefit)?.thread;
    let own = sum(rows, |row| if row.thread == thread { row.expected_benefit } else { 0 });
    let all = sum(rows, |row| row.expected_benefit);
    (run.metric(metric::THREADS) > 1 && own >= all - all / 10).then_some(thread)
}
