//! Prints a comparison for a terminal, or as JSON.

use rewake_formats::tables::metric;
use serde_json::{Value, json};

use super::{Change, Diff, KindDiff, Status};
use crate::{
    model::{Finding, WORTHWHILE_SHARE},
    places::memory,
    run::Run,
    terminal::{ALERT, CALM, FAINT, PLAIN, Page, STRONG, SummaryOptions},
    text::{count, escape_json, percent, plural, size},
};

/// How many changes of one kind are listed unasked.
const SCREENFUL: usize = 5;

const SIDES: [&str; 2] = ["old", "new"];

/// The whole-run figures that show whether waste has only turned into other work.
const TOTALS: [&str; 3] = [metric::INSTRUCTIONS, metric::LOADS, metric::STORES];

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Removed => "removed",
            Self::Reduced => "reduced",
            Self::Unchanged => "unchanged",
            Self::Grown => "grown",
            Self::Added => "added",
        }
    }
}

impl<'r> Diff<'r> {
    /// The comparison as text. What grew by more than `threshold` is always listed, and marked.
    pub fn summary(&self, options: SummaryOptions, threshold: Option<f64>) -> String {
        let mut page = Page { text: String::new(), options };
        for (label, run) in ["Old: ", "New: "].into_iter().zip(self.runs) {
            page.line(STRONG, label, &run.results.info().command.join(" "));
        }
        let totals = TOTALS.map(|name| {
            format!("{name} {}", from_to(self.runs.map(|run| run.metric(name)), count))
        });
        page.line(PLAIN, "", &totals.join(", "));
        for warning in self.warnings() {
            page.line(ALERT, "", &warning);
        }
        page.gap();

        let mut listed = 0;
        let mut unlisted = 0;
        for kind in &self.kinds {
            let is_over = |amounts| threshold.is_some_and(|limit| kind.growth(amounts) > limit);
            let mark = |amounts| if is_over(amounts) { ", over the threshold" } else { "" };
            let [old, new] = kind.waste.map(|waste| waste.percent());
            let total = format!(
                "{}: {}, {old} -> {new} of {}{}",
                kind.section.title,
                kind.words(kind.amounts()),
                kind.section.waste.of,
                mark(kind.amounts()),
            );
            page.line(if is_over(kind.amounts()) { ALERT } else { STRONG }, "", &total);

            let mut room = options.top.unwrap_or(SCREENFUL);
            for change in &kind.changes {
                let is_wanted = change.status() != Status::Unchanged
                    && (options.top.is_some() || change.is_worthwhile());
                if is_over(change.amounts()) || (is_wanted && room > 0) {
                    self.list(&mut page, kind, change, mark(change.amounts()));
                    room = room.saturating_sub(1);
                    listed += 1;
                } else if is_wanted && change.is_worthwhile() {
                    unlisted += 1;
                }
            }
        }
        page.gap();
        if unlisted > 0 {
            let more = plural(unlisted, "more finding");
            page.line(
                PLAIN,
                "",
                &format!("{more} worth a look changed: --top N lists N of each kind."),
            );
        } else if listed == 0 && self.obstacle(threshold.unwrap_or(WORTHWHILE_SHARE)).is_some() {
            page.line(PLAIN, "", "No change shows, but the results do not cover the runs alike.");
        } else if listed == 0 {
            page.line(CALM, "", "No finding that is worth a look has changed.");
        }
        page.text.trim_end().to_owned() + "\n"
    }

    fn list(&self, page: &mut Page, kind: &KindDiff, change: &Change, mark: &str) {
        let status = change.status();
        let amounts = change.amounts();
        let [old, new] = [0, 1].map(|side| Some(place(self.runs[side], change.0[side].first()?)));
        let (style, side, place) = match (status, old, new) {
            (Status::Removed, Some(old), _) | (_, Some(old), None) => (CALM, 0, old),
            (Status::Added, _, new) | (_, None, new) => (ALERT, 1, new.unwrap_or_default()),
            (_, Some(old), Some(new)) => {
                let style = if status == Status::Reduced { CALM } else { ALERT };
                (style, 1, if old == new { new } else { format!("{new} (was {old})") })
            }
        };
        let lead = format!("  {:8} ", status.word());
        let indent = " ".repeat(lead.len());
        page.line(style, &lead, &place);
        let share = percent(amounts[0].abs_diff(amounts[1]), kind.section.waste.whole.max(1));
        let way = if amounts[1] < amounts[0] { "down" } else { "up" };
        let of = kind.section.waste.of;
        let figures = format!("{}, {way} by {share} of {of}{mark}", kind.words(amounts));
        page.line(PLAIN, &indent, &figures);
        if let Some(finding) = change.0[side].first().filter(|_| amounts[1] > amounts[0]) {
            page.line(FAINT, &indent, &format!("{}. Try: {}.", finding.explanation, finding.fix));
        }
    }

    /// The comparison as one JSON object, with every change, or the `top` largest of each kind.
    pub fn json(&self, top: Option<usize>, threshold: Option<f64>) -> String {
        let run = |run: &Run| {
            let info = run.results.info();
            let mut object = json!({
                "trace": run.results.trace(), "command": info.command, "partial": info.partial,
                "coverage": info.coverage.share(),
            });
            for name in TOTALS {
                object[name] = run.metric(name).into();
            }
            object
        };
        let kinds = self.kinds.iter().map(|kind| self.kind_json(kind, top, threshold));
        let object = json!({
            "old": run(self.runs[0]),
            "new": run(self.runs[1]),
            "warnings": self.warnings(),
            "threshold": threshold,
            "exceeded": threshold.is_some_and(|limit| !self.exceeding(limit).is_empty()),
            "kinds": kinds.collect::<Value>(),
        });
        escape_json(&format!("{object:#}\n"))
    }

    fn kind_json(&self, kind: &KindDiff, top: Option<usize>, threshold: Option<f64>) -> Value {
        let is_over =
            |change: &Change| threshold.is_some_and(|t| kind.growth(change.amounts()) > t);
        let (changed, unchanged): (Vec<_>, Vec<_>) = (kind.changes.iter())
            .partition(|change| change.status() != Status::Unchanged || is_over(change));
        let changes = (changed.into_iter().enumerate())
            .filter(|(rank, change)| top.is_none_or(|top| *rank < top) || is_over(change))
            .map(|(_, change)| {
                let [old, new] = [0, 1].map(|side| {
                    let finding = change.0[side].first()?;
                    let site = finding.site.map(|row| &row.site);
                    Some(json!({
                        "id": finding.id,
                        "amount": change.amounts()[side],
                        "module": site.map(|site| &site.module),
                        "function": site.map(|site| &site.function),
                        "file": site.map(|site| &site.file),
                        "line": site.map(|site| site.line),
                        "object": finding.object,
                        "explanation": finding.explanation,
                    }))
                });
                json!({
                    "status": change.status().word(),
                    "growth": kind.growth(change.amounts()),
                    "exceeded": is_over(change),
                    "worthwhile": change.is_worthwhile(),
                    "old": old,
                    "new": new,
                })
            });
        let [old, new] = kind.waste.map(|w| json!({ "amount": w.amount, "whole": w.whole }));
        json!({
            "analysis": kind.section.analysis,
            "kind": kind.section.kind,
            "unit": kind.section.waste.unit,
            "old": old,
            "new": new,
            "growth": kind.growth(kind.amounts()),
            "exceeded": threshold.is_some_and(|limit| kind.exceeds(limit)),
            "unchanged": unchanged.len(),
            "changes": changes.collect::<Value>(),
        })
    }

    /// Why figures may differ though the program does not.
    fn warnings(&self) -> Vec<String> {
        let infos = self.runs.map(|run| run.results.info());
        let mut warnings = Vec::new();
        for ((side, run), kinds) in SIDES.iter().zip(self.runs).zip(&self.uncompared) {
            warnings
                .extend(run.warnings().iter().map(|text| format!("In the {side} run: {text}.")));
            if !kinds.is_empty() {
                let kinds = kinds.join(", ");
                warnings
                    .push(format!("Not compared, since only the {side} results have it: {kinds}."));
            }
        }
        warnings
            .extend(self.less_examined(WORTHWHILE_SHARE).map(|what| format!("Warning: {what}.")));
        for (name, old) in &infos[0].options {
            if let Some(new) = infos[1].options.get(name).filter(|&new| new != old) {
                warnings.push(format!("The option --{name} differs: it was {old}, and is {new}."));
            }
        }
        warnings
    }
}

impl KindDiff<'_> {
    /// An old and a new amount, with their unit.
    fn words(&self, amounts: [u64; 2]) -> String {
        match self.section.waste.unit {
            "bytes" => from_to(amounts, size),
            unit => format!("{} {unit}", from_to(amounts, count)),
        }
    }
}

fn from_to([old, new]: [u64; 2], words: fn(u64) -> String) -> String {
    format!("{} -> {}", words(old), words(new))
}

fn place(run: &Run, finding: &Finding) -> String {
    let site = finding.site.map(|site| run.places.full(site));
    site.into_iter().chain(finding.object.as_deref().map(memory)).collect::<Vec<_>>().join(" on ")
}
