//! When the windows of each address space open, and when its threads and the space end.

use std::collections::BTreeSet;

use rewake_formats::trace::{ProcessId, Segment, Trace, TraceError};

use super::Timed;
use crate::events::{Step, Window};

#[derive(Clone, Default)]
struct Space {
    segments_left: usize,
    started: bool,
    /// The round of its last window. Rounds only rise, so no layout is read twice.
    round: u32,
    /// The round that a gap ended, until a later one starts.
    gap_in: Option<u32>,
}

/// What any order keeps track of.
#[derive(Clone)]
pub struct Spaces<'t> {
    trace: &'t Trace,
    spaces: Vec<Space>,
    /// By process: when its last window opened. An earlier gap says nothing of a space made since.
    last_windows: Vec<u64>,
    /// When each gap began.
    gaps: BTreeSet<(ProcessId, u64)>,
}

impl<'t> Spaces<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        let mut spaces = vec![Space::default(); trace.space_count()];
        for thread in trace.threads() {
            spaces[thread.start.space.index()].segments_left += thread.segments.len();
        }
        let gaps = trace.gaps().iter().map(|gap| (gap.process, gap.start_time)).collect();
        Self { trace, spaces, last_windows: vec![0; trace.process_count()], gaps }
    }

    fn of(&mut self, segment: &Segment) -> &mut Space {
        &mut self.spaces[self.trace.threads()[segment.thread.index()].start.space.index()]
    }

    /// Notes that a segment ends with a gap.
    pub fn note_gap(&mut self, timed: &Timed) {
        let space = self.of(timed.segment);
        space.gap_in = Some(timed.segment.round.max(space.round));
    }

    /// Whether a segment is in a later window than the one that is open.
    pub fn is_after_gap(&mut self, segment: &Segment) -> bool {
        self.of(segment).gap_in.is_some_and(|round| round < segment.round)
    }

    /// Announces a window if a segment is the first in it.
    pub fn open_window(&mut self, timed: &Timed) -> Result<Option<Step>, TraceError> {
        let &Timed { segment, start, .. } = timed;
        let origin = &self.trace.threads()[segment.thread.index()].start;
        let space = &mut self.spaces[origin.space.index()];
        let last_window = &mut self.last_windows[origin.process.index()];
        let after_gap = if !std::mem::replace(&mut space.started, true) {
            let next = self.gaps.range((origin.process, *last_window)..).next();
            next.is_some_and(|&gap| gap < (origin.process, start))
        } else if space.gap_in.take_if(|round| *round < segment.round).is_some() {
            true
        } else {
            return Ok(None);
        };
        *last_window = start;
        space.round = segment.round;
        let mappings = self.trace.layout(origin.space, segment.round)?.unwrap_or_default().mappings;
        Ok(Some(Step::Window(Box::new(Window { space: origin.space, after_gap, mappings }))))
    }

    /// What ends with a segment.
    pub fn end_segment(&mut self, timed: &Timed) -> impl Iterator<Item = Step> + use<> {
        let thread = timed.segment.thread;
        let id = self.trace.threads()[thread.index()].start.space;
        let space = self.of(timed.segment);
        space.segments_left -= 1;
        let space_end = (space.segments_left == 0).then_some(Step::SpaceEnd(id));
        timed.ends_thread.then_some(Step::ThreadEnd(thread)).into_iter().chain(space_end)
    }
}
