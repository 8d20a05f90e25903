//! Dead stores, which nothing reads, and silent stores, which change nothing.
//!
//! Each interval is applied whole when it closes, since all that overlap it are known by then.

use rewake_formats::{
    syscalls::Effect,
    trace::{SpaceId, ThreadId, Trace},
};
use rustc_hash::FxHashMap;

use super::{
    Findings, Kind, Match,
    bytes::{Owner, Piece},
    kernel,
    overlap::{Bytes, Overlaps},
    tally::Tally,
    tolerance::Tolerance,
    writes::{Store, Writes},
};
use crate::{
    analyses::Worker,
    events::{Access, Batch, Event, Interval, PointKey, Slice, Step},
};

#[derive(Default)]
struct Space {
    writes: Writes,
    /// None if the space only ever has one thread.
    overlaps: Option<Overlaps>,
}

pub struct Stores<'a> {
    /// By space: how many threads it has.
    thread_counts: Vec<usize>,
    spaces: FxHashMap<SpaceId, Space>,
    dead: Tally,
    /// What the early pieces of a long interval found, until its last shows whether that holds.
    held: FxHashMap<ThreadId, Tally>,
    /// None unless silent stores are wanted.
    silent: Option<Silent<'a>>,
    findings: Findings,
}

struct Silent<'a> {
    tolerance: &'a Tolerance,
    exact: Tally,
    fresh_zero: Tally,
    near: Tally,
}

impl Silent<'_> {
    #[inline]
    fn check(&mut self, batch: &Batch, access: &Access, point: PointKey, last_writer: Owner) {
        // Most stores differ in their first word already.
        let first_word = |kept: u64| match usize::from(access.size) {
            ..=Access::NARROW => Some(kept),
            _ => batch.wide[kept as usize..].first_chunk().copied().map(u64::from_le_bytes),
        };
        let differs = first_word(access.old) != first_word(access.value);
        if differs && !self.tolerance.applies(access.site) {
            return;
        }
        let (mut old, mut new) = ([0; 8], [0; 8]);
        let (old, new) = (batch.old_bytes(access, &mut old), batch.new_bytes(access, &mut new));
        let tally = if !differs && (old.len() <= Access::NARROW || old == new) {
            let fresh = last_writer == Owner::NONE && new.iter().all(|&byte| byte == 0);
            if fresh { &mut self.fresh_zero } else { &mut self.exact }
        } else if self.tolerance.applies(access.site) && self.tolerance.near(access.site, old, new)
        {
            &mut self.near
        } else {
            return;
        };
        tally.add(point, last_writer, 1, access.size.into());
    }
}

impl<'a> Stores<'a> {
    /// Silent stores are only looked for if there is a `tolerance` to compare them by.
    pub fn new(trace: &Trace, tolerance: Option<&'a Tolerance>) -> Self {
        let mut thread_counts = vec![0; trace.space_count()];
        trace.threads().iter().for_each(|thread| thread_counts[thread.start.space.index()] += 1);
        let silent = tolerance.map(|tolerance| {
            let (exact, fresh_zero, near) = Default::default();
            Silent { tolerance, exact, fresh_zero, near }
        });
        let (spaces, dead, held, findings) = Default::default();
        Self { thread_counts, spaces, dead, held, silent, findings }
    }

    fn close(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        let Space { writes, overlaps } = self.spaces.entry(batch.space).or_default();
        let (contested, dead) = match overlaps {
            Some(_) if interval.continues => (None, self.held.entry(batch.thread).or_default()),
            Some(overlaps) => (overlaps.close(batch.thread), &mut self.dead),
            None => (None, &mut self.dead),
        };
        let in_doubt = contested.as_ref().filter(|bytes| !bytes.is_empty());
        let mut points = interval.points().iter();
        for (index, (accesses, mark)) in (interval.marks.start..).zip(interval.stretches()) {
            for (access, &point) in accesses.iter().zip(&mut points) {
                if access.kind.reads() {
                    Piece::all(access.address, access.size.into()).for_each(|p| writes.read(p));
                }
                if access.kind.writes() {
                    let last_writer = store(writes, access, point, in_doubt, dead);
                    if let Some(silent) = &mut self.silent {
                        silent.check(batch, access, point, last_writer);
                    }
                }
            }
            if let Some(mark) = mark {
                let lone_call = batch.point_of_mark(index).filter(|_| contested.is_none());
                apply(writes, &mark.event, lone_call, dead);
            }
        }
        if !interval.continues
            && let Some(held) = self.held.remove(&batch.thread)
        {
            match in_doubt {
                Some(bytes) => bytes.iter().for_each(|(&at, &mask)| writes.read_group(at, mask)),
                None => held.drain_into(&mut self.findings, Kind::DeadStore, Match::Exact),
            }
        }
    }
}

/// Applies a store, and returns the last writer of its first byte.
#[inline]
fn store(
    writes: &mut Writes,
    access: &Access,
    point: PointKey,
    doubt: Option<&Bytes>,
    dead: &mut Tally,
) -> Owner {
    let (writer, mut last_writer) = (Owner::of(point), None);
    for piece in Piece::all(access.address, access.size.into()) {
        let contested = doubt.and_then(|bytes| bytes.get(&piece.group)).copied().unwrap_or(0);
        let store = Store { piece, writer, is_rest: last_writer.is_some(), contested };
        last_writer = last_writer.or(Some(writes.store(store, dead)));
    }
    last_writer.unwrap_or_default()
}

/// Applies an event. `lone_call` is its point, if it is a system call that no other thread overlaps.
fn apply(writes: &mut Writes, event: &Event, lone_call: Option<PointKey>, dead: &mut Tally) {
    match *event {
        Event::Map(ref mapping) => writes.map(mapping),
        Event::Unmap { start, end } => writes.unmap(&(start..end)),
        _ => {}
    }
    for effect in kernel::effects(event) {
        match (effect, lone_call) {
            (Effect::Overwrites(range), Some(call)) => {
                writes.overwrite(&range, Owner::of(call), dead);
            }
            (Effect::Uses(range) | Effect::Overwrites(range), _) => writes.read_range(&range),
            (Effect::Unknown, _) => writes.read_everything(),
        }
    }
}

impl Worker<Slice, Findings> for Stores<'_> {
    fn feed(&mut self, slice: &Slice) {
        for step in &slice.steps {
            match step {
                Step::Window(window) => {
                    let overlaps =
                        (self.thread_counts[window.space.index()] > 1).then(<_>::default);
                    let mut writes = Writes::default();
                    window.mappings.iter().filter(|m| m.shared).for_each(|m| writes.map(m));
                    self.spaces.insert(window.space, Space { writes, overlaps });
                }
                Step::Open(interval) => {
                    let space = self.spaces.entry(interval.batch.space).or_default();
                    space.overlaps.iter_mut().for_each(|overlaps| overlaps.open(interval));
                }
                Step::Close(interval) => self.close(interval),
                Step::SpaceEnd(space) => drop(self.spaces.remove(space)),
                Step::Runs(_) | Step::ThreadEnd(_) => {}
            }
        }
    }

    fn finish(self: Box<Self>) -> Findings {
        let mut findings = self.findings;
        self.dead.drain_into(&mut findings, Kind::DeadStore, Match::Exact);
        if let Some(Silent { exact, fresh_zero, near, .. }) = self.silent {
            exact.drain_into(&mut findings, Kind::SilentStore, Match::Exact);
            fresh_zero.drain_into(&mut findings, Kind::SilentStore, Match::FreshZero);
            near.drain_into(&mut findings, Kind::SilentStore, Match::Near);
        }
        findings
    }
}
