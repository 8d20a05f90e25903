//! Accounts for the rest of a run, so that a slice can say what share of it it holds.

use rewake_formats::trace::{Coverage, Gap, GapReason, ProcessId, Trace};

use super::plan::SlicePlan;

/// Gaps for what neither the slice's pieces nor its `gaps` stand for: whatever comes after its last
/// piece, and the threads and processes that it drops. They lie after all else in time.
pub fn unaccounted(trace: &Trace, plan: &SlicePlan, gaps: &[Gap]) -> Vec<Gap> {
    let whole = Coverage::of(trace);
    let pieces = plan.pieces.iter().flatten();
    let kept = pieces.map(|piece| piece.positions.end - piece.positions.start);
    let known = kept.chain(gaps.iter().filter_map(|gap| gap.instructions));
    let rest = known.fold(whole.counted(), u64::saturating_sub);
    let loses_doubt = whole.share().is_none() && gaps.iter().all(|gap| gap.instructions.is_some());
    let counts = [(rest > 0).then_some(Some(rest)), loses_doubt.then_some(None)];
    let gap = |instructions| Gap {
        process: ProcessId(0),
        reason: GapReason::OutsideWindow,
        start_time: u64::MAX,
        end_time: None,
        instructions,
    };
    counts.into_iter().flatten().map(gap).collect()
}
