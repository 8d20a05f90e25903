//! Where the merger opens windows.

use std::sync::Arc;

use rewake_formats::trace::{self, *};

use super::recorded::{Merger, by_start};
use crate::events::{Batch, Event, Step};

/// Merges one thread whose segments start at times 10, 20 and so on, and each end in a gap.
/// Says of each window whether it follows a gap.
fn windows(rounds: &[u32], gaps: &[(u32, u64)]) -> Vec<bool> {
    let mut writer = TraceWriter::new(Vec::new(), &Header::default()).unwrap();
    writer.metadata(&Metadata::Space(SpaceStart { copy_of: None })).unwrap();
    let start = ThreadStart {
        process: ProcessId(0),
        space: SpaceId(0),
        pid: 1,
        tid: 1,
        parent: None,
        memory: Inheritance::New,
        stack_low: 0,
        stack_high: 0,
        fs_base: 0,
    };
    writer.metadata(&Metadata::Thread(start)).unwrap();
    for &(process, start_time) in gaps {
        let (process, reason) = (ProcessId(process), GapReason::OutsideWindow);
        let gap = Gap { process, reason, start_time, end_time: None, instructions: None };
        writer.metadata(&Metadata::Gap(gap)).unwrap();
    }
    let mut encoder = ChunkEncoder::new(ThreadId(0));
    for (&round, time) in rounds.iter().zip((10..).step_by(10)) {
        let first = Box::new(KeyFrame { round, time, mirror_bits: 12, ..KeyFrame::default() });
        let end = trace::Event::End { reason: EndReason::Gap, digest: None };
        encoder.push(0, &Record::Event(&trace::Event::KeyFrame(first)));
        encoder.push(0, &Record::Event(&end));
        writer.chunk(&encoder.take()).unwrap();
    }
    let trace = Trace::from_bytes(writer.finish().unwrap()).unwrap();
    let segments = by_start(&trace);
    let (mut merger, mut windows) = (Merger::new(&trace, &segments, false), Vec::new());
    while merger.needs().is_some() {
        let mut batch = Batch { starts_segment: true, ends_segment: true, ..Batch::default() };
        batch.push_mark(Event::Gap);
        for step in &merger.supply(Arc::new(batch)).unwrap().steps {
            if let Step::Window(window) = step {
                windows.push(window.after_gap);
            }
        }
    }
    windows
}

#[test]
fn the_first_window_follows_only_an_earlier_gap_of_its_process() {
    assert_eq!(windows(&[0], &[(0, 10), (1, 0)]), [false]);
    assert_eq!(windows(&[0], &[(1, 0)]), [false]);
    assert_eq!(windows(&[0], &[(0, 30), (0, 9)]), [true]);
}

#[test]
fn a_made_up_trace_cannot_open_one_round_twice() {
    assert_eq!(windows(&[0, 1, 2, 3], &[]), [false, true, true, true]);
    assert_eq!(windows(&[0, 1, 0, 1], &[]), [false, true]);
}
