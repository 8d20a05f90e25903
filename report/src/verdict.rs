//! Judges each section and the whole run. Neither is cleared while something unseen could change that.

use rewake_formats::tables::metric;

use crate::{
    coverage,
    model::{Section, Verdict, Waste},
    run::{Run, total},
    text::{percent, plural},
};

/// An operation can make several others dead, so one that was not examined counts this many times.
const REACH: f64 = 4.0;

/// Waste that was left out is only held against a verdict if it happens once in so many instructions.
/// In a program that hardly touches memory, the C library's start would else be enough.
const RAREST: u64 = 1000;

/// What the report says below its findings.
pub struct Conclusion {
    /// A sentence.
    pub text: String,
    /// Whether all was examined, and nothing found.
    pub is_all_clear: bool,
}

/// Gives each section its doubt, and has its summary say what it has not seen.
pub(crate) fn add_doubts(run: &Run, sections: &mut [Section]) {
    let of_run = doubt_of_run(run);
    for section in sections {
        let of_section = doubt_of_section(run, section);
        section.doubt = of_run.clone().or(of_section.clone());
        let is_notable = section.unexamined > run.metric(metric::INSTRUCTIONS) / RAREST;
        let remark = match section.verdict() {
            Verdict::Inconclusive if of_section.is_some() => of_section,
            _ => is_notable.then(|| not_examined(run, section)),
        };
        section.summary.extend(remark.map(|remark| format!("; {remark}")));
    }
}

fn not_examined(run: &Run, section: &Section) -> String {
    let share = percent(section.unexamined, run.metric(metric::INSTRUCTIONS));
    format!("{share} of the instructions could not be examined")
}

/// Why no verdict of the run can be negligible, as a clause.
fn doubt_of_run(run: &Run) -> Option<String> {
    let coverage = &run.results.info().coverage;
    let in_loader = total(run.sites().filter(|row| row.loader).map(|row| row.executions));
    let instructions = run.metric(metric::INSTRUCTIONS);
    if coverage.is_partial() {
        Some("the results are partial".into())
    } else if let Some(ending) = coverage::ending(coverage) {
        Some(format!("the program {ending}"))
    } else if coverage.filtered.is_some() {
        Some("the trace is filtered".into())
    } else if instructions == 0 && run.metric(metric::LOADS) == 0 && run.metric(metric::STORES) == 0
    {
        Some("nothing was recorded".into())
    } else if in_loader > instructions / 2 {
        Some(format!("{} of the run is the dynamic loader", percent(in_loader, instructions)))
    } else {
        None
    }
}

/// Why one section could hold more than it shows, by enough to matter, as a clause.
fn doubt_of_section(run: &Run, section: &Section) -> Option<String> {
    let instructions = run.metric(metric::INSTRUCTIONS);
    let unexamined = section.unexamined;
    let most_unexamined = REACH * unexamined_share(run, section);
    let folded = section.folded_waste.filter(|folded| folded.times >= instructions / RAREST);
    let would_matter = |weight: f64, times: u64| {
        Waste::matters(section.waste.weight + weight, section.waste.times.saturating_add(times))
    };
    if unexamined > 0 && would_matter(most_unexamined, unexamined) {
        return Some(not_examined(run, section));
    }
    let Waste { amount, whole, interval, .. } = section.waste;
    let may_be_more = interval.map_or(0, |interval| interval.high - amount);
    if may_be_more > 0 && would_matter(may_be_more as f64 / whole.max(1) as f64, may_be_more) {
        return Some("the samples cannot rule out more".into());
    }
    let folded = folded?;
    would_matter(folded.weight + most_unexamined, folded.times.saturating_add(unexamined))
        .then(|| format!("another {} is left out", folded.percent()))
}

/// The share of the run that a section could not examine: of the instructions or of their cost,
/// whichever is more.
pub(crate) fn unexamined_share(run: &Run, section: &Section) -> f64 {
    if section.unexamined == 0 {
        return 0.0;
    }
    let share = |part: u64, whole| part as f64 / run.metric(whole).max(1) as f64;
    let of_cost = share(run.metric(metric::UNEXAMINED_COST), metric::TOTAL_COST);
    share(section.unexamined, metric::INSTRUCTIONS).max(of_cost)
}

/// What to say of a run in which no finding is worth a look; none if one is, or if none was sought.
pub fn conclusion(run: &Run, sections: &[Section]) -> Option<Conclusion> {
    let with = |verdict| sections.iter().filter(move |section| section.verdict() == verdict);
    if sections.is_empty() || with(Verdict::WorthALook).next().is_some() {
        return None;
    }
    let info = run.results.info();
    let doubted: Vec<_> = with(Verdict::Inconclusive).map(|s| s.title.to_lowercase()).collect();
    let is_asked =
        |name: &&String| run.filter.analyses.is_empty() || run.filter.analyses.contains(name);
    let skipped = info.skipped.keys().filter(is_asked).count() as u64;
    let text = if let Some(doubt) = doubt_of_run(run) {
        format!("No finding stands out, but waste is not ruled out: {doubt}.")
    } else if !doubted.is_empty() {
        format!("No finding stands out, but these are not ruled out: {}.", doubted.join(", "))
    } else if with(Verdict::SpreadThin).next().is_some() {
        "No finding stands out: the waste is spread over many places.".into()
    } else if skipped > 0 {
        format!("No finding stands out, but {} could not be looked for.", plural(skipped, "kind"))
    } else if info.estimated || info.coverage.has_windows() {
        "No finding stands out in the part of the run that was analyzed.".into()
    } else {
        let text = "Found nothing worth acting on.".into();
        return Some(Conclusion { text, is_all_clear: true });
    };
    Some(Conclusion { text, is_all_clear: false })
}
