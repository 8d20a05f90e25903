//! The summary of what `rewake tune` wrote. It has no sites, and so no findings.

use rewake_formats::tables::{MetricRow, Results, TableError, TuningRow, tuning_metric as metric};

use crate::text::{escape, percent, plural};

/// How many of the fastest versions are listed.
const SHOWN: usize = 10;

/// The ranking and the verdict; none unless the results are of a search.
pub fn tuning(results: &Results) -> Result<Option<String>, TableError> {
    let Some(rows) = results.read::<TuningRow>()? else { return Ok(None) };
    let info = results.info();
    let metrics = results.read::<MetricRow>()?.unwrap_or_default();
    let figure =
        |name| metrics.iter().find(|row| row.name == name).map(|row| row.value.unsigned_abs());
    let command = info.command.join(" ");
    let is_live = figure(metric::CALL_PERIOD).is_some();
    let subject = info.options.get("function").filter(|_| is_live).map_or("the run", |name| name);

    let mut lines = vec![format!("Speed-up of {subject} in {command}")];
    lines.extend(info.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    lines.push(String::new());
    lines.extend(ranking(&rows));
    lines.push(String::new());
    let calls = [metric::CALL_PERIOD, metric::RIGHT_PREDICTIONS, metric::PREDICTIONS];
    if let [Some(period), Some(right), Some(all)] = calls.map(figure) {
        let share = percent(right, all);
        lines.push(format!(
            "Its calls repeat with a period of {period}, and {share} were predicted."
        ));
    }
    let seconds = |name| figure(name).unwrap_or(0) as f64 / 1e9;
    lines.push(format!(
        "The search took {} and {:.1} s, compiling {:.1} s, and the other runs {:.1} s.",
        plural(figure(metric::SEARCH_RUNS).unwrap_or(0), "run"),
        seconds(metric::SEARCH_NANOSECONDS),
        seconds(metric::COMPILE_NANOSECONDS),
        seconds(metric::REFERENCE_NANOSECONDS) + seconds(metric::CONFIRM_NANOSECONDS),
    ));
    lines.push(String::new());
    lines.extend(verdict(&rows, info.options.get("source").map_or("the build", |file| file)));
    Ok(Some(lines.iter().map(|line| escape(line) + "\n").collect()))
}

fn interval(low: Option<f64>, high: Option<f64>) -> Option<String> {
    Some(format!("{:.2} to {:.2}", low?, high?))
}

fn ranking(rows: &[TuningRow]) -> Vec<String> {
    let line = |speedup: &str, interval: &str, status: &str, flags: &str| {
        format!("{speedup:>10}  {interval:<15} {status:<9}{flags}").trim_end().to_owned()
    };
    let mut lines = vec![line("speed-up", "95% interval", "", "flags")];
    let distinct = rows.iter().filter(|row| row.rank.is_some() && row.same_code_as.is_none());
    for (place, row) in distinct.enumerate() {
        if place < SHOWN || row.winner || row.flags.is_empty() {
            let range = interval(row.speedup_low, row.speedup_high).filter(|_| row.trials > 0);
            let speedup = format!("{:.2}×", row.speedup.unwrap_or(1.0));
            lines.push(line(&speedup, &range.unwrap_or_default(), &row.status, &row.flags));
        }
    }
    let count = |test: fn(&TuningRow) -> bool| rows.iter().filter(|row| test(row)).count();
    let fates = [
        (count(|row| row.evaluation.is_some() && row.rank.is_some()), "measured"),
        (count(|row| row.same_code_as.is_some() && row.rank.is_some()), "with the code of another"),
        (count(|row| row.reason.is_some()), "dropped"),
        (count(|row| row.status == "untried"), "untried"),
    ];
    let fates =
        fates.iter().filter(|fate| fate.0 > 0).map(|(count, fate)| format!("{count} {fate}"));
    lines.extend([String::new(), format!("Candidates: {}.", fates.collect::<Vec<_>>().join(", "))]);
    lines
}

fn verdict(rows: &[TuningRow], place: &str) -> Vec<String> {
    let Some(winner) = rows.iter().find(|row| row.winner && !row.flags.is_empty()) else {
        let why = if !rows.iter().any(|row| row.rank.is_some() && !row.flags.is_empty()) {
            "No candidate works"
        } else if rows.iter().any(|row| row.status == "faster") {
            "Whole runs did not confirm the gains"
        } else if rows.iter().any(|row| row.status == "tie") {
            "It is a tie: no candidate is measurably faster"
        } else {
            "Every candidate is slower"
        };
        return vec![format!("{why}. Keep the flags as they are.")];
    };
    let range = interval(winner.run_speedup_low, winner.run_speedup_high);
    let mut lines = vec![
        format!("Add to the flags of {place}: {}", winner.flags),
        format!(
            "A whole run is then {:.2}× as fast{}, and its output matches the original's.",
            winner.run_speedup.unwrap_or(1.0),
            range.map(|range| format!(" ({range})")).unwrap_or_default(),
        ),
    ];
    let rivals = rows.iter().filter(|row| row.ties_best && row.evaluation.is_some() && !row.winner);
    if let (true, count @ 1..) = (winner.ties_best, rivals.count()) {
        lines.push(format!("It ties with {}.", plural(count as u64, "other candidate")));
    }
    if winner.flags.contains("passes=") {
        lines.push("The passes are for LLVM's opt: docs/tune.md has the commands.".into());
    }
    lines
}
