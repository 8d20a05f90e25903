//! Works out what an input leaves out: the time between its windows, and instructions that it only counts.

use std::{collections::BTreeMap, ops::Range};

use crate::trace::{Gap, GapReason, ProcessId};

#[derive(Default)]
struct Process {
    /// The first and last time of each window, by its number.
    windows: BTreeMap<u32, Range<u64>>,
    unlisted: u64,
}

#[derive(Default)]
pub struct Gaps(BTreeMap<ProcessId, Process>);

impl Gaps {
    /// Notes that a window is open at this time.
    pub fn cover(&mut self, process: ProcessId, window: u32, time: u64) {
        let span = self.0.entry(process).or_default().windows.entry(window).or_insert(time..time);
        *span = span.start.min(time)..span.end.max(time);
    }

    pub fn add_unlisted(&mut self, process: ProcessId, instructions: u64) {
        let sum = &mut self.0.entry(process).or_default().unlisted;
        *sum = sum.saturating_add(instructions);
    }

    pub fn is_last_window(&self, process: ProcessId, window: u32) -> bool {
        let last = self.0.get(&process).and_then(|process| process.windows.keys().next_back());
        last.is_none_or(|&last| last <= window)
    }

    pub fn all(&self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (&process, Process { windows, unlisted }) in &self.0 {
            let gap = |start_time: u64, end: u64, instructions| Gap {
                process,
                reason: GapReason::OutsideWindow,
                start_time,
                end_time: Some(end.max(start_time)),
                instructions,
            };
            let mut last_end = None;
            for (&number, span) in windows {
                // The input may start with a later window than the run's first.
                let start = last_end.or((number > 0).then_some(span.start.saturating_sub(1)));
                gaps.extend(start.map(|start| gap(start, span.start, None)));
                last_end = last_end.max(Some(span.end));
            }
            // These ran all along. A gap after the end hides no first touch.
            if *unlisted > 0 {
                let end = last_end.unwrap_or_default().saturating_add(1);
                gaps.push(gap(end, end, Some(*unlisted)));
            }
        }
        gaps
    }
}
