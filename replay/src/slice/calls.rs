//! Finds a function's calls, and the calls that a window opens in.

use std::ops::Range;

use rewake_formats::trace::{Mapping, OpenCall, SiteId, Thread, Trace};

use super::plan::{MAX_WINDOWS, SlicePlan};
use crate::{
    events::{Batch, CallStack, ChangeKind, Event, Source, StackChange, Wants},
    names::entries,
    playback::source,
    playback::walk::{ConvertError, Walks},
};

/// The most calls that a window opens in. That is more than fit on a usual stack.
const MAX_OPEN_CALLS: usize = 1 << 19;

/// What began a frame.
#[derive(Clone, Copy)]
enum Frame {
    /// With its slot.
    Call(SiteId, u64),
    /// One from before the trace's own window.
    Open(OpenCall),
    /// A signal or a jump, which leave no return address.
    Other,
}

/// Applies a change. `earlier` are the calls that the batch's window opens in, if it does.
fn apply(frames: &mut Vec<Frame>, change: &StackChange, earlier: &[OpenCall]) {
    let depth = change.depth as usize;
    let new = match change.kind {
        ChangeKind::Call => Frame::Call(change.site, change.slot),
        ChangeKind::Earlier => earlier.get(depth - 1).copied().map_or(Frame::Other, Frame::Open),
        ChangeKind::Jump | ChangeKind::Signal(_) | ChangeKind::Inherited => Frame::Other,
        _ => return frames.truncate(depth),
    };
    frames.push(new);
}

/// Shows `visit` the positions, first site and stack of each of a thread's blocks, up to a position.
fn follow(
    walks: &Walks,
    source: &dyn Source,
    thread: &Thread,
    until: u64,
    mut visit: impl FnMut(Range<u64>, SiteId, &[Frame]),
) -> Result<(), ConvertError> {
    let mut wants = Wants::default();
    wants.blocks = true;
    wants.calls = true;
    let mut batch = Batch::default();
    let mut stack = CallStack::default();
    let mut frames = Vec::new();
    for segment in thread.segments.iter().take_while(|segment| segment.start < until) {
        let mut batches =
            source.open(segment, &walks.program, &wants).map_err(ConvertError::Input)?;
        let mut position = segment.start;
        let mut has_more = true;
        while has_more && position < until {
            batch.clear();
            has_more = batches.fill(&mut batch).map_err(ConvertError::Input)?;
            stack.follow(&mut batch, &[], &[]);
            let earlier = batch.marks.iter().find_map(|mark| match &mark.event {
                Event::OpenCalls(calls) => Some(&calls[..]),
                _ => None,
            });
            for (index, change) in batch.stack.iter().enumerate() {
                apply(&mut frames, change, earlier.unwrap_or_default());
                for block in &batch.blocks[batch.blocks_after(index)] {
                    visit(position..position + u64::from(block.length), block.first, &frames);
                    position += u64::from(block.length);
                }
            }
        }
    }
    Ok(())
}

/// By thread: the positions of the function's outermost calls that a plan keeps something of.
pub fn find_function(
    walks: &Walks,
    plan: &SlicePlan,
    name: &str,
) -> Result<Vec<Vec<Range<u64>>>, ConvertError> {
    if walks.trace.modules().is_empty() {
        return Err(ConvertError::Options("the trace has no symbols; slice it by --range".into()));
    }
    let is_entry = entries(walks.trace, name).map_err(ConvertError::Options)?;
    let source = source(walks.trace);
    let mut all = Vec::new();
    for (thread, pieces) in walks.trace.threads().iter().zip(&plan.pieces) {
        let mut calls = Vec::<Range<u64>>::new();
        let mut depth = None;
        let mut later = &pieces[..];
        let until = pieces.last().map_or(0, |piece| piece.positions.end);
        follow(walks, &*source, thread, until, |positions, site, frames| {
            depth = depth.filter(|&depth| frames.len() >= depth);
            depth = depth.or(is_entry[site.index()].then_some(frames.len()));
            while later.first().is_some_and(|piece| piece.positions.end <= positions.start) {
                later = &later[1..];
            }
            if depth.is_some()
                && later.first().is_some_and(|next| next.positions.start < positions.end)
            {
                let is_full = calls.len() > MAX_WINDOWS;
                match calls.last_mut() {
                    Some(last) if last.end == positions.start => last.end = positions.end,
                    _ if is_full => {}
                    _ => calls.push(positions),
                }
            }
        })?;
        if calls.len() > MAX_WINDOWS {
            return Err(ConvertError::Options(format!(
                "a thread calls {name:?} over {MAX_WINDOWS} times; add --range, or name its caller"
            )));
        }
        all.push(calls);
    }
    if all.iter().all(Vec::is_empty) {
        let why = format!("{name:?} is not called in that part of the trace; it may be inlined");
        return Err(ConvertError::Options(why));
    }
    Ok(all)
}

/// Fills in the open calls of the pieces that follow a gap.
pub fn find_open_calls(walks: &Walks, plan: &mut SlicePlan) -> Result<(), ConvertError> {
    let trace = walks.trace;
    let source = source(walks.trace);
    for (thread, pieces) in trace.threads().iter().zip(&mut plan.pieces) {
        let last = pieces.iter().rfind(|piece| piece.follows_gap);
        let until = last.map_or(0, |piece| piece.positions.start + 1);
        let mut waiting = pieces.iter_mut().filter(|piece| piece.follows_gap).peekable();
        follow(walks, &*source, thread, until, |positions, _, frames| {
            while let Some(piece) = waiting.next_if(|piece| piece.positions.start < positions.end) {
                let mappings = &plan.layouts[&(thread.start.space, piece.window)].mappings;
                let calls = frames.iter().filter_map(|frame| open_call(trace, mappings, frame));
                piece.open_calls = Some(calls.take(MAX_OPEN_CALLS).collect());
            }
        })?;
    }
    Ok(())
}

fn open_call(trace: &Trace, mappings: &[Mapping], frame: &Frame) -> Option<OpenCall> {
    let (site, stack_pointer) = match *frame {
        Frame::Call(site, slot) => (&trace.code().sites()[site.index()], slot),
        Frame::Open(call) => return Some(call),
        Frame::Other => return None,
    };
    let mut loaded = mappings.iter().filter_map(|mapping| mapping.module);
    let bias = loaded.find(|&(module, _)| Some(module) == site.module).map_or(0, |(_, bias)| bias);
    let return_address = site.address.wrapping_add(bias).wrapping_add(site.length().into());
    Some(OpenCall { return_address, stack_pointer })
}
