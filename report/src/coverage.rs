//! Says in words what results lack of their run. Every view and command uses these sentences.

use rewake_formats::trace::Coverage;

use crate::text::{percent, plural};

/// A sentence, without its full stop, for each way in which the run is not covered whole.
pub fn sentences(coverage: &Coverage) -> Vec<String> {
    let mut sentences = Vec::new();
    sentences.extend(partial(coverage).map(|cause| format!("Partial results: {cause}")));
    sentences.extend(windows(coverage).map(|share| format!("The trace holds {share}")));
    sentences.extend(coverage.filtered.iter().map(|kept| format!("The trace holds {kept}")));
    let ending = ending(coverage);
    sentences
        .extend(ending.map(|how| format!("The program {how}, so it may not have done its work")));
    sentences
}

/// Why the results are partial, if they are.
pub fn partial(coverage: &Coverage) -> Option<String> {
    let mut causes = Vec::new();
    if coverage.cut {
        causes.push("the trace is cut, so it lacks the end of the run".to_owned());
    }
    for (cause, &count) in &coverage.untraced {
        // A trace without private data has no causes.
        let because = if cause.is_empty() { String::new() } else { format!(", because {cause}") };
        causes.push(format!("{} ran on untraced{because}", plural(count as u64, "process")));
    }
    (!causes.is_empty()).then(|| causes.join("; "))
}

/// The part of the run that windows cover, such as `2.5% of the run's 4G instructions`.
pub fn windows(coverage: &Coverage) -> Option<String> {
    if !coverage.has_windows() {
        return None;
    }
    let share = percent(coverage.instructions, coverage.counted());
    let held = plural(coverage.instructions, "instruction");
    Some(match (coverage.share(), coverage.left_out) {
        (Some(_), _) => {
            format!("only {share} of the run's {}", plural(coverage.counted(), "instruction"))
        }
        (None, 0) if coverage.instructions == 0 => {
            "only a part of the run, of unknown share".into()
        }
        (None, 0) => format!("only a part of the run: {held}, and the rest was not counted"),
        (None, _) => format!("at most {share} of the run: {held}, and not all others were counted"),
    })
}

/// How the program ended, unless it ended well.
pub fn ending(coverage: &Coverage) -> Option<String> {
    let killed = coverage.signal.map(|signal| format!("was killed by signal {signal}"));
    killed.or(coverage.status.map(|status| format!("ended with status {status}")))
}
