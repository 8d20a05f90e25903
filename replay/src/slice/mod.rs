//! Makes a smaller trace of part of another.
//!
//! `plan` chooses the pieces of segments to keep, and `calls` finds the call stacks that they start in.
//! They are then written as windows, like those of a recording.

mod calls;
mod originals;
mod plan;
mod private;
mod provenance;
mod rest;
mod suspects;

use std::{io::Write, ops::Range};

use plan::{Piece, SlicePlan};
use rewake_formats::trace::{
    AddressStep, AddressWriter, Derivation, EndReason, Gap, Metadata, Note, Parent, ProcessId,
    ThreadId, ThreadStart, Trace, TraceWriter,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    events::Progress,
    playback::walk::{ConvertError, Seen, Walks, chosen_threads},
    playback::{Excerpts, Part},
};

/// What to keep of a trace. The default is all.
#[derive(Clone, Debug, Default)]
pub struct SliceOptions {
    /// Only these threads.
    pub threads: Vec<u32>,
    /// Only these instructions, counted over those threads in the order of time.
    pub ranges: Vec<Range<u64>>,
    /// Only the time in which a thread of the same process is in a call of this function.
    pub function: Option<String>,
    /// No values, arguments or environment.
    pub addresses_only: bool,
}

type WriteSegment<'a> = &'a mut dyn FnMut(&[Piece], &[Part]) -> Result<(), ConvertError>;
/// By thread: its id in the slice, if it is kept.
type NewIds = Vec<Option<ThreadId>>;

/// Writes a slice, and returns how many instructions it has.
pub fn slice(
    trace: &Trace,
    options: &SliceOptions,
    out: &mut dyn Write,
    progress: Progress,
) -> Result<u64, ConvertError> {
    let walks = Walks::new(trace);
    let chosen = chosen_threads(trace, &options.threads)?;
    let mut plan = SlicePlan::new(trace, &chosen, &options.ranges, None)?;
    if let Some(name) = &options.function {
        let within = calls::find_function(&walks, &plan, name)?;
        plan = SlicePlan::new(trace, &chosen, &options.ranges, Some(&within))?;
    }
    calls::find_open_calls(&walks, &mut plan)?;
    let addresses_only = options.addresses_only || trace.derivation().addresses_only;
    let (mut writer, ids) = write_metadata(&walks, &plan, &chosen, addresses_only, out)?;

    let size = |piece: &Piece| piece.positions.end - piece.positions.start;
    let total = plan.pieces.iter().flatten().map(size).sum();
    let mut done = 0;
    let same_segment = |a: &Piece, b: &Piece| std::ptr::eq(a.segment, b.segment);
    let groups = plan.pieces.iter().flat_map(|pieces| pieces.chunk_by(same_segment));
    let mut each_segment = |write: WriteSegment| {
        for pieces in groups.clone() {
            write(pieces, &pieces.iter().map(|piece| piece.part(&ids)).collect::<Vec<_>>())?;
            done += pieces.iter().map(size).sum::<u64>();
            progress(done, total);
        }
        Ok::<_, ConvertError>(())
    };
    if addresses_only {
        let mut writer = AddressWriter::new(writer);
        each_segment(&mut |pieces, parts| write_steps(&walks, pieces, parts, &mut writer))?;
        writer.finish()?;
    } else {
        let excerpts = Excerpts::new(&walks);
        each_segment(&mut |pieces, parts| excerpts.write(pieces[0].segment, parts, &mut writer))?;
        writer.finish()?;
    }
    Ok(total)
}

/// Writes all but the chunks, and gives each kept thread's new id.
fn write_metadata<'w>(
    walks: &Walks,
    plan: &SlicePlan,
    chosen: &[bool],
    addresses_only: bool,
    out: &'w mut dyn Write,
) -> Result<(TraceWriter<&'w mut dyn Write>, NewIds), ConvertError> {
    let trace = walks.trace;
    let mut ids = Vec::new();
    let mut processes = FxHashMap::default();
    let mut frames = Vec::new();
    for (thread, pieces) in trace.threads().iter().zip(&plan.pieces) {
        let id = (!pieces.is_empty()).then_some(ThreadId(frames.len() as u32));
        if id.is_some() {
            let next = ProcessId(processes.len() as u32);
            let process = *processes.entry(thread.start.process).or_insert(next);
            let renamed = |parent: Parent| {
                let thread: Option<ThreadId> = ids[parent.thread.index()];
                Some(Parent { thread: thread?, ..parent })
            };
            let parent = thread.start.parent.and_then(renamed);
            frames.push(Metadata::Thread(ThreadStart { process, parent, ..thread.start.clone() }));
        }
        ids.push(id);
    }
    let gaps = trace.gaps().iter().chain(&plan.gaps);
    let renamed = |gap: &Gap| Some(Gap { process: *processes.get(&gap.process)?, ..gap.clone() });
    let mut gaps: Vec<_> = gaps.filter_map(renamed).collect();
    if !processes.is_empty() {
        gaps.extend(rest::unaccounted(trace, plan, &gaps));
    }
    frames.extend(gaps.into_iter().map(Metadata::Gap));
    frames.push(Metadata::Clock(trace.last_clock()));
    frames.extend(trace.outcome().map(Metadata::Outcome));

    let spaces = |kept: bool| -> FxHashSet<_> {
        let threads = trace.threads().iter().zip(chosen).filter(|(_, chosen)| **chosen == kept);
        threads.map(|(thread, _)| thread.start.space).collect()
    };
    let derivation = Derivation {
        addresses_only,
        lacks_threads: trace.derivation().lacks_threads
            || !spaces(true).is_disjoint(&spaces(false)),
        imported_from: trace.derivation().imported_from.clone(),
        sliced_from: Some(trace.identity()),
    };
    let header = trace.header();
    let header = if addresses_only { &private::header(header) } else { header };
    let mut writer = TraceWriter::new(out, header)?;
    writer.metadata(&Metadata::Derivation(derivation))?;
    let layouts = plan.layouts.values().cloned().map(Metadata::Layout);
    let mut filter = addresses_only.then(|| private::FrameFilter::new(walks));
    for frame in trace.program_frames().chain(frames.into_iter().chain(layouts).map(Ok)) {
        let kept = match &mut filter {
            Some(filter) => filter.keep(frame?),
            None => Some(frame?),
        };
        kept.map_or(Ok(()), |frame| writer.metadata(&frame))?;
    }
    Ok((writer, ids))
}

/// Writes the pieces of one segment to an address-only trace.
fn write_steps(
    walks: &Walks,
    pieces: &[Piece],
    parts: &[Part],
    writer: &mut AddressWriter<impl Write>,
) -> Result<(), ConvertError> {
    let segment = pieces[0].segment;
    let mut walker = walks.start(segment)?;
    for &Part { ref positions, thread, round, time, open_calls, ends_with_gap } in parts {
        let version = walker.skip_to(positions.start)?;
        writer.start(thread, round, positions.start, time);
        let open_calls = open_calls.map(|calls| Note::OpenCalls(calls.into()));
        for note in open_calls.into_iter().chain([Note::CodeVersion(version)]) {
            writer.push(thread, &note.into())?;
        }
        let mut reason = EndReason::KeyFrame;
        let until = if positions.end == segment.end { u64::MAX } else { positions.end };
        walker.walk(until, &mut |Seen { step, .. }| match step {
            AddressStep::Note(note) => match **note {
                Note::End(found) => {
                    reason = found;
                    Ok(())
                }
                Note::Map(ref mapping) => {
                    writer.push(thread, &Note::Map(private::mapping(mapping.clone())).into())
                }
                _ => writer.push(thread, step),
            },
            _ => writer.push(thread, step),
        })?;
        writer
            .push(thread, &Note::End(if ends_with_gap { EndReason::Gap } else { reason }).into())?;
    }
    Ok(())
}
