//! A run's phases, and the functions whose calls suit `rewake tune`. Neither is waste, so they are no
//! [`Section`](crate::Section).

use std::collections::BTreeMap;

use rewake_formats::tables::{PhaseRow, SiteColumns, StableCallRow, TableError, metric};
use serde_json::{Value, json};

use crate::{
    places::{in_c_library, short_function},
    run::{Run, total},
    terminal::{FAINT, PLAIN, Page},
    text::{count, percent, plural},
};

/// The name for `--only`.
pub(crate) const ANALYSIS: &str = "phases";

/// `tune` needs this many calls, each of about half a microsecond.
const LEAST_CALLS: i64 = 100;
const LEAST_WORK: i64 = 2000;
/// A function is worth tuning if its own code runs one in this many instructions.
const WORTH_TUNING: u64 = 20;
/// The endings of C, C++ and Fortran files.
const SOURCES: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "f", "for", "f90", "f95", "f03", "f08"];

/// How many phases and functions the terminal lists.
const LISTED: usize = 5;
const MAX_NAME: usize = 60;

/// What the tables `phases` and `stable_calls` say.
pub(crate) struct Phases {
    /// By interval: its phase, and the instruction at which it starts.
    pub intervals: Vec<(i64, i64)>,
    /// The largest first.
    pub phases: Vec<Phase>,
    /// Those that run most themselves first.
    pub functions: Vec<Function>,
    pub instructions: u64,
}

pub(crate) struct Phase {
    pub number: i64,
    pub intervals: u64,
    /// The busiest place of its representative.
    pub place: String,
    pub representative: PhaseRow,
}

pub(crate) struct Function {
    pub name: String,
    pub row: StableCallRow,
    /// Why a live search would not do, if it would not.
    pub obstacle: Option<&'static str>,
}

impl Phases {
    /// None unless phases were found, and the run's filter keeps them.
    pub fn read(run: &Run) -> Result<Option<Self>, TableError> {
        let wanted = &run.filter.analyses;
        if !run.ran(ANALYSIS) || !wanted.is_empty() && !wanted.iter().any(|name| name == ANALYSIS) {
            return Ok(None);
        }
        let mut rows = run.results.read::<PhaseRow>()?.unwrap_or_default();
        rows.dedup_by_key(|row| row.interval);
        let mut sizes = BTreeMap::<i64, u64>::new();
        rows.iter().for_each(|row| *sizes.entry(row.phase).or_default() += 1);
        let phase = |row: &PhaseRow| Phase {
            number: row.phase,
            intervals: sizes[&row.phase],
            place: run
                .site(row.site.site_id)
                .map(|site| run.places.short(site))
                .unwrap_or_default(),
            representative: row.clone(),
        };
        let mut phases: Vec<_> = rows.iter().filter(|row| row.representative).map(phase).collect();
        phases.sort_by_key(|phase| std::cmp::Reverse(phase.intervals));

        let instructions = run.metric(metric::INSTRUCTIONS);
        let function = |row: StableCallRow| Function {
            name: name(run, &row.site),
            obstacle: obstacle(&row, instructions),
            row,
        };
        let calls = run.results.read::<StableCallRow>()?.unwrap_or_default().into_iter();
        Ok(Some(Self {
            intervals: rows.iter().map(|row| (row.phase, row.start)).collect(),
            phases,
            functions: calls.filter(|row| run.selects(&row.site)).map(function).collect(),
            instructions,
        }))
    }

    pub fn share(&self, phase: &Phase) -> f64 {
        phase.intervals as f64 / self.intervals.len() as f64
    }

    /// Adds a few lines to the summary: two unless `is_asked`.
    pub fn print(&self, page: &mut Page, is_asked: bool) {
        let all = self.intervals.len() as u64;
        let listed = page.options.top.unwrap_or(LISTED);
        let each = plural(self.instructions / all.max(1), "instruction");
        let intervals = plural(all, "interval");
        page.line(PLAIN, "", &format!("Phases: {} in {intervals} of {each}", self.phases.len()));
        for Phase { number, intervals, place, representative } in
            self.phases.iter().take(if is_asked { listed } else { 0 })
        {
            let share = percent(*intervals, all);
            let PhaseRow { start, stop, .. } = representative;
            let text = format!("{number}: {share}, mostly {place}; typical range {start}:{stop}");
            page.line(PLAIN, "     ", &text);
        }
        let suited = self.functions.iter().filter(|function| function.obstacle.is_none());
        let names: Vec<_> = suited.take(listed).map(|function| &*function.name).collect();
        let verdict = match names[..] {
            [] => "no function suits a live `rewake tune`".into(),
            _ => format!("try `rewake tune` on {}", names.join(", ")),
        };
        page.line(PLAIN, "", &format!("Stable calls: {verdict}"));
        for Function { name, row, obstacle } in
            self.functions.iter().take(if is_asked { listed } else { 0 })
        {
            let own = percent(total([row.own_instructions]), self.instructions);
            let mut text = format!("{name}: {own} in {}", plural(total([row.calls]), "call"));
            if let (true, Some(period), Some(classes), Some(accuracy)) =
                (row.stable, row.period, row.classes, row.accuracy)
            {
                let period = count(total([period]));
                let classes = plural(total([classes]), "class");
                text += &format!(
                    ", period {period} with {classes}, {:.1}% predicted",
                    100.0 * accuracy
                );
            }
            text.extend(obstacle.map(|obstacle| format!("; {obstacle}")));
            page.line(if obstacle.is_some() { FAINT } else { PLAIN }, "     ", &text);
        }
    }

    pub fn json(&self) -> Value {
        let phase = |phase: &Phase| {
            let PhaseRow { interval, start, stop, .. } = phase.representative;
            let representative = json!({ "interval": interval, "start": start, "stop": stop });
            json!({
                "phase": phase.number,
                "share": self.share(phase),
                "place": phase.place,
                "representative": representative,
            })
        };
        let function = |Function { name, row, obstacle }: &Function| {
            json!({
                "function": name,
                "calls": row.calls,
                "period": row.period,
                "classes": row.classes,
                "accuracy": row.accuracy,
                "suits_tune": obstacle.is_none(),
                "reason": obstacle,
            })
        };
        json!({
            "phases": self.phases.iter().map(phase).collect::<Value>(),
            "functions": self.functions.iter().map(function).collect::<Value>(),
        })
    }
}

fn name(run: &Run, site: &SiteColumns) -> String {
    match &site.outer_function {
        Some(function) => short_function(function, MAX_NAME),
        None => run.site(site.site_id).map(|row| run.places.position(row)).unwrap_or_default(),
    }
}

fn obstacle(row: &StableCallRow, instructions: u64) -> Option<&'static str> {
    let ending = row.site.outer_file.as_deref().and_then(|file| file.rsplit('.').next());
    let is_known = |ending: &str| SOURCES.iter().any(|known| known.eq_ignore_ascii_case(ending));
    Some(match ending {
        _ if in_c_library(&row.site) => "it is in the C library",
        _ if total([row.own_instructions]) < instructions / WORTH_TUNING => "it does little itself",
        None => "it has no source lines, so build it with -g",
        Some(ending) if !is_known(ending) => "it is not C, C++ or Fortran, so tune it with --build",
        _ if row.calls < LEAST_CALLS => "it has too few calls, so tune it with --plain",
        _ if !row.stable => "its calls are unstable, so tune it with --plain",
        _ if row.median_instructions < LEAST_WORK => "its calls are too short, so tune its caller",
        _ => return None,
    })
}
