//! Finds out whether a program has an io_uring, since following one makes the scout slow.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rewake_formats::trace::{Segment, ThreadId, Trace};
use rewake_isa::syscalls;

use crate::{
    engine::{Crew, Timings},
    events::{Batch, Event, Limit, Source, SourceError, Wants},
    facts::syscall_numbers::may_make_call,
    outside::RING_NAME,
    subject::Subject,
};

const IO_URING_SETUP: u64 = 425;

/// Whether the program sets one up, or has one when a window opens.
pub fn has_rings(subject: &Subject, source: &dyn Source, timings: &Timings) -> bool {
    let Subject { trace, program, .. } = *subject;
    if !subject.has_values {
        return false;
    }
    let starts_late = !trace.gaps().is_empty() || trace.derivation().sliced_from.is_some();
    if timings.serial("prepare", || starts_late && maps_rings(trace)) {
        return true;
    }
    if !timings.serial("prepare", || may_make_call(trace, program, IO_URING_SETUP)) {
        return false;
    }
    // The call may not run, or may fail, so only a replay can tell.
    let is_found = AtomicBool::new(false);
    let wants = Wants::default();
    let search = |segment: &Segment| -> Result<(), SourceError> {
        let mut batches = source.open(segment, program, &wants)?;
        batches.steer(Limit { skims: true, ..Limit::NONE });
        let mut batch = Batch::default();
        let mut has_more = true;
        while has_more && !is_found.load(Relaxed) {
            batch.clear();
            has_more = batches.fill(&mut batch)?;
            is_found.fetch_or(batch.marks.iter().any(|mark| is_setup(&mark.event)), Relaxed);
        }
        Ok(())
    };
    let outcomes = Crew::new(timings, subject.options.jobs).map("rings", trace.segments(), search);
    // The analysis reports a trace that cannot be replayed.
    is_found.into_inner() || outcomes.iter().any(Result::is_err)
}

fn is_setup(event: &Event) -> bool {
    let Event::Syscall(call) = event else { return false };
    call.number == IO_URING_SETUP && syscalls::success(call.result).is_some()
}

fn maps_rings(trace: &Trace) -> bool {
    let space = |thread: ThreadId| trace.threads()[thread.index()].start.space;
    let rounds = BTreeSet::from_iter(trace.segments().map(|it| (space(it.thread), it.round)));
    // Replay reports a layout that cannot be read.
    let layouts =
        rounds.into_iter().filter_map(|(space, round)| trace.layout(space, round).ok()?);
    layouts.flat_map(|layout| layout.mappings).any(|mapping| mapping.name == RING_NAME)
}
