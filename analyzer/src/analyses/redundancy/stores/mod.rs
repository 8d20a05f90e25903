//! The worker that finds dead stores, which nothing reads, and silent stores, which change nothing.
//!
//! Each interval is applied whole when it closes, since all that overlap it are known by then.

mod bytes;
mod edge;
mod footprint;
mod outsiders;
mod overlap;
mod silent;
mod writers;
mod writes;

use std::{mem::take, ops::Range, sync::Arc};

use bytes::Piece;
pub use edge::Edges;
use edge::{Firsts, Touch};
use outsiders::Outsiders;
use overlap::{Bytes, Overlaps};
use rewake_formats::{
    syscalls::Effect,
    trace::{SpaceId, ThreadId},
};
use rustc_hash::FxHashMap;
use writers::Writer;
pub use writers::Writers;
pub use writes::Writes;
use writes::{Earlier, Store};

use super::{
    edges::Sweep,
    findings::{Amount, Findings, Kind, Pair, Tally, Traits},
    pages::{self, PAGE},
    parts::{self, Part},
    passes::Pass,
};
use crate::{
    engine::Observer,
    events::{Access, Batch, CallKind, Event, Interval, ObjectKey, PointKey, Step, Steps},
    facts::tolerance::Tolerance,
    host,
    outside::{self, Agent, Follower, mpi},
    subject::Subject,
};

#[derive(Default)]
struct Space {
    writes: Writes,
    /// None if the space only ever has one thread.
    overlaps: Option<Overlaps>,
    /// None unless an earlier shard has part of its shadow.
    firsts: Option<Firsts>,
}

impl Space {
    fn remap(&mut self, event: &Event) {
        if let Some(range) = event.remapped() {
            self.sweep(Sweep::Unmap(pages::numbers(&range)));
        }
        if let Event::Map(mapping) = event {
            self.writes.note_sharing(mapping);
        }
    }

    fn sweep(&mut self, sweep: Sweep) {
        self.writes.sweep(&sweep);
        if let Some(firsts) = &mut self.firsts {
            firsts.sweep(sweep);
        }
    }
}

const READ_EVERYTHING: Sweep = Sweep::KernelRead(0..u64::MAX);

/// A thread's stack.
struct Stack {
    bounds: Range<u64>,
    /// All that the thread has stored to it below this is retired.
    lowest: u64,
}

pub struct Stores<'a> {
    /// By space: how many threads it has.
    thread_counts: Vec<usize>,
    /// By thread.
    stacks: Vec<Stack>,
    spaces: FxHashMap<SpaceId, Space>,
    /// By the two writers.
    dead: Tally,
    /// What the early pieces of a long interval found, until its last shows whether that holds.
    held: FxHashMap<ThreadId, Tally>,
    /// None unless there are several address spaces.
    outsiders: Option<Outsiders>,
    follower: Follower<'a>,
    /// Those of each thread's open interval, if it has any.
    touches: FxHashMap<ThreadId, Arc<[outside::Touch]>>,
    inside_mpi: mpi::Inside,
    judge: Judge<'a>,
    edges: Edges,
    /// Whether the last batch was skimmed.
    is_skimming: bool,
}

/// What every store needs.
struct Judge<'a> {
    pass: Pass<'a>,
    writers: Writers,
    /// None unless silent stores are wanted.
    tolerance: Option<&'a Tolerance>,
    /// By writer, and by last writer and traits.
    silent: Tally,
}

/// Where one interval's accesses go.
struct Target<'t> {
    space: &'t mut Space,
    stack: &'t mut Stack,
    dead: &'t mut Tally,
    /// The bytes that another thread may have read meanwhile, if any.
    in_doubt: Option<&'t Bytes>,
}

impl<'a> Stores<'a> {
    /// Silent stores are only looked for if there is a `tolerance` to compare them by.
    pub fn new(subject: &Subject<'a>, pass: Pass<'a>, tolerance: Option<&'a Tolerance>) -> Self {
        let Subject { trace, .. } = *subject;
        let (mut thread_counts, mut stacks) = (vec![0; trace.space_count()], Vec::new());
        for start in trace.threads().iter().map(|thread| &thread.start) {
            thread_counts[start.space.index()] += 1;
            stacks.push(Stack { bounds: start.stack_low..start.stack_high, lowest: u64::MAX });
        }
        let (spaces, dead, held, writers, silent) = Default::default();
        let judge = Judge { pass, writers, tolerance, silent };
        let outsiders = (trace.space_count() > 1).then(Outsiders::default);
        Self {
            thread_counts,
            stacks,
            spaces,
            dead,
            held,
            outsiders,
            follower: Follower::new(trace, subject.program, subject.has_values),
            touches: FxHashMap::default(),
            inside_mpi: mpi::Inside::default(),
            judge,
            edges: Edges::default(),
            is_skimming: false,
        }
    }

    fn open(&mut self, interval: &Interval) {
        let touches = self.follower.interval(interval);
        self.outsiders.iter_mut().for_each(|outsiders| outsiders.open(interval, &touches));
        let touches = if touches.is_empty() { Arc::default() } else { Arc::from(touches) };
        let space = self.spaces.entry(interval.batch.space).or_default();
        space.overlaps.iter_mut().for_each(|overlaps| overlaps.open(interval, &touches));
        if !touches.is_empty() {
            self.touches.insert(interval.batch.thread, touches);
        }
    }

    fn close(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        let overlaps = self.spaces.entry(batch.space).or_default().overlaps.as_mut();
        let is_held = overlaps.is_some() && interval.continues;
        let contested = overlaps.filter(|_| !is_held).and_then(|all| all.close(batch.thread));
        let in_doubt = contested.as_ref().filter(|bytes| !bytes.is_empty());
        let is_watched = self.outsiders.as_mut().is_some_and(|all| all.close(interval));
        self.spaces.entry(batch.space).or_default().writes.is_watched = is_watched;
        let touches = self.touches.remove(&batch.thread).unwrap_or_default();
        let mut touches = &touches[..];
        // The last system call's point, if no other thread overlaps it.
        let mut lone_call = None;
        for part in parts::of(interval) {
            if !matches!(part, Part::Retired(_)) {
                self.keep_within_memory();
            }
            match part {
                Part::Accesses(mut range) => {
                    while !range.is_empty() {
                        self.touch(batch, &mut touches, |touch| touch.access <= range.start, None);
                        let next_touch = touches.first().map_or(range.end, |touch| touch.access);
                        let end = range.end.min(next_touch);
                        range.start = self.accesses(batch, range.start..end, is_held, in_doubt);
                    }
                }
                Part::Mark(index) => {
                    lone_call =
                        batch.point_of_mark(index).or(lone_call).filter(|_| contested.is_none());
                    self.spaces.entry(batch.space).or_default().remap(&batch.marks[index].event);
                    self.touch(batch, &mut touches, |touch| touch.mark <= index, lone_call);
                }
                Part::Retired(range) => {
                    self.spaces.entry(batch.space).or_default().sweep(Sweep::Retire(range));
                }
            }
        }
        self.touch(batch, &mut touches, |_| true, None);
        if !interval.continues
            && let Some(held) = self.held.remove(&batch.thread)
        {
            let writes = &mut self.spaces.entry(batch.space).or_default().writes;
            match in_doubt {
                Some(bytes) => bytes.iter().for_each(|(&at, &mask)| writes.read_group(at, mask)),
                None if is_watched => {}
                None => held.into_entries().for_each(|(key, amount)| self.dead.add(key, amount)),
            }
        }
    }

    /// Applies accesses up to where a call of MPI starts or ends, and returns the index of the next.
    fn accesses(
        &mut self,
        batch: &Batch,
        range: Range<usize>,
        is_held: bool,
        in_doubt: Option<&Bytes>,
    ) -> usize {
        let (is_in_mpi, change) = self.inside_mpi.at(batch.thread, range.start);
        let end = range.end.min(change);
        let space = self.spaces.entry(batch.space).or_default();
        space.writes.is_shown = is_in_mpi;
        let stack = &mut self.stacks[batch.thread.index()];
        let dead =
            if is_held { self.held.entry(batch.thread).or_default() } else { &mut self.dead };
        let target = Target { space, stack, dead, in_doubt };
        host::tuned(
            &mut self.judge,
            #[inline(always)]
            move |judge| judge.accesses(batch, range.start..end, target),
        );
        end
    }

    /// Applies the touches that are due, and takes them off the list.
    fn touch(
        &mut self,
        batch: &Batch,
        touches: &mut &[outside::Touch],
        is_due: impl Fn(&outside::Touch) -> bool,
        lone_call: Option<PointKey>,
    ) {
        while let Some(touch) = touches.first().filter(|touch| is_due(touch)) {
            *touches = &touches[1..];
            let Some(space) = self.spaces.get_mut(&touch.space) else { continue };
            let (range, by) = match (&touch.effect, lone_call) {
                (Effect::Overwrites(range), Some(call)) if touch.space == batch.space => {
                    (range, self.judge.writers.of(call, ObjectKey::NONE))
                }
                // Often it is the library that writes, and then its stores tell more.
                (Effect::Writes(_), _) if touch.by == Agent::Peer => continue,
                // It kills nothing, but what the bytes hold may no longer be from their last store.
                (Effect::Writes(range), _) => {
                    space.sweep(Sweep::KernelRead(range.clone()));
                    (range, Writer::NONE)
                }
                (effect, _) => {
                    space.sweep(Sweep::KernelRead(effect.range()));
                    continue;
                }
            };
            space.writes.overwrite(range, by, &mut self.judge.pass, &mut self.dead);
            space.firsts.iter_mut().for_each(|firsts| firsts.kernel_write(range, by));
        }
    }

    /// Learns from an interval before the shard's own part.
    fn lead_in(&mut self, interval: &Interval) {
        self.touches.remove(&interval.batch.thread);
        self.outsiders.iter_mut().for_each(|outsiders| _ = outsiders.close(interval));
        for mark in interval.marks() {
            if let Event::Map(mapping) = &mark.event {
                self.spaces.entry(interval.batch.space).or_default().writes.note_sharing(mapping);
            }
        }
    }

    /// Drops all that is known of a space.
    fn forget(&mut self, id: SpaceId, in_lead_in: bool) {
        if let Some(mut firsts) = self.spaces.remove(&id).and_then(|space| space.firsts)
            && !in_lead_in
        {
            firsts.sweep(Sweep::FORGET);
            self.edges.spaces.push((id, firsts.finish()));
        }
    }

    fn keep_within_memory(&mut self) {
        let dropped = self.judge.pass.step(|| {
            let mut sizes = Vec::new();
            self.spaces.values_mut().for_each(|space| space.writes.census(&mut sizes));
            sizes
        });
        if let Some(dropped) = dropped {
            self.spaces
                .values_mut()
                .for_each(|space| space.writes.sweep(&Sweep::Unmap(dropped.clone())));
        }
    }
}

impl Judge<'_> {
    /// Applies a stretch of accesses, and the returns that follow them.
    #[inline(always)]
    fn accesses(&mut self, batch: &Batch, range: Range<usize>, mut target: Target) {
        let calls = if self.tolerance.is_some() { &batch.calls[..] } else { &[] };
        let before = |access| calls.partition_point(|call| call.access as usize <= access);
        let mut returns = (calls[before(range.start)..before(range.end)].iter())
            .filter(|call| call.kind == CallKind::Return);
        let mut start = range.start;
        while start < range.end {
            let call = returns.next();
            let end = call.map_or(range.end, |call| call.access as usize);
            if let Some(firsts) = &mut target.space.firsts {
                self.log_firsts(batch, start..end, firsts, target.space.writes.is_watched);
            }
            for (index, access) in (start..).zip(&batch.accesses[start..end]) {
                if access.kind.reads() {
                    target.space.writes.read(access.address, access.size.into());
                }
                if access.kind.writes() {
                    self.store(batch, index, access, &mut target);
                }
            }
            let Stack { bounds, lowest } = target.stack;
            if let Some(slot) = call.map(|call| call.slot).filter(|slot| bounds.contains(slot)) {
                if *lowest < slot {
                    target.space.writes.retire(&(std::mem::replace(lowest, slot)..slot));
                }
                if let Some(firsts) = &mut target.space.firsts {
                    firsts.leave(bounds.start..slot);
                }
            }
            start = end;
        }
    }

    #[inline(never)]
    fn log_firsts(
        &mut self,
        batch: &Batch,
        range: Range<usize>,
        firsts: &mut Firsts,
        watched: bool,
    ) {
        for (index, access) in range.clone().zip(&batch.accesses[range]) {
            let writer = || self.writers.of(batch.points[index], batch.object(index));
            let silent = || silent::check(batch, access, Earlier::default(), self.tolerance?);
            firsts.access(access, writer, silent, watched);
        }
    }

    #[inline(always)]
    fn store(&mut self, batch: &Batch, index: usize, access: &Access, target: &mut Target) {
        let writer = self.writers.of(batch.points[index], batch.object(index));
        let earlier = match Piece::whole(access.address, access.size.into()) {
            Some(piece) if target.in_doubt.is_none() => {
                let store = Store { piece, writer, is_rest: false, contested: 0 };
                target.space.writes.store(store, &mut self.pass, target.dead)
            }
            _ => self.store_in_pieces(access, writer, target),
        };
        let Some(tolerance) = self.tolerance else { return };
        let Stack { bounds, lowest } = target.stack;
        *lowest =
            (*lowest).min(if access.address < bounds.start { u64::MAX } else { access.address });
        if let Some(traits) = silent::check(batch, access, earlier, tolerance)
            && self.pass.counts(access.address / PAGE)
            && writer != Writer::NONE
        {
            let key = (writer.0.into(), u64::from(earlier.writer.0) << 8 | u64::from(traits));
            self.silent.add(key, Amount { count: 1, bytes: access.size.into() });
        }
    }

    #[inline(never)]
    fn store_in_pieces(&mut self, access: &Access, writer: Writer, target: &mut Target) -> Earlier {
        let mut first = None;
        for piece in Piece::all(access.address, access.size.into()) {
            let contested = target.in_doubt.and_then(|bytes| bytes.get(&piece.group()));
            let (is_rest, contested) = (first.is_some(), contested.copied().unwrap_or(0));
            let store = Store { piece, writer, is_rest, contested };
            first = first.or(Some(target.space.writes.store(store, &mut self.pass, target.dead)));
        }
        first.unwrap_or_default()
    }
}

fn pair(writers: &Writers, kind: Kind, (writer, other): (u64, u64), traits: u8) -> Option<Pair> {
    let (point, object) = writers.get(Writer(writer as u32))?;
    let other = writers.get(Writer(other as u32)).map(|(point, _)| point);
    Some(Pair { other, traits: Traits(traits), ..Pair::new(kind, point, object) })
}

fn dead_pairs(dead: Tally, writers: &Writers) -> impl Iterator<Item = (Pair, Amount)> {
    let entries = dead.into_entries();
    entries.filter_map(|(key, amount)| Some((pair(writers, Kind::DeadStore, key, 0)?, amount)))
}

impl Observer<Findings> for Stores<'_> {
    fn feed(&mut self, slice: &Steps) {
        // What is skimmed may read anything.
        if std::mem::replace(&mut self.is_skimming, slice.is_skimmed()) != self.is_skimming {
            self.spaces.values_mut().for_each(|space| space.sweep(READ_EVERYTHING));
        }
        slice.joined.iter().for_each(|batch| self.inside_mpi.join(batch));
        for step in &slice.steps {
            match step {
                Step::Window(window) => {
                    self.follower.open_window(window);
                    let overlaps =
                        (self.thread_counts[window.space.index()] > 1).then(<_>::default);
                    let mut writes = Writes::default();
                    window
                        .mappings
                        .iter()
                        .filter(|m| m.shared)
                        .for_each(|m| writes.note_sharing(m));
                    self.forget(window.space, false);
                    let firsts = false.then(Firsts::default);
                    self.spaces.insert(window.space, Space { writes, overlaps, firsts });
                }
                Step::Open(interval) => self.open(interval),
                Step::Close(interval) if false => self.lead_in(interval),
                Step::Close(interval) => self.close(interval),
                &Step::SpaceEnd(space) => {
                    self.follower.end_space(space);
                    self.forget(space, false);
                }
                &Step::ThreadEnd(thread) => {
                    self.follower.end_thread(thread);
                    self.inside_mpi.end_thread(thread);
                }
                Step::Runs(_) | Step::Cut(_) => {}
            }
        }
        if false || self.is_skimming {
            self.follower.miss_accesses();
        }
    }

    fn harvest(&mut self) -> Findings {
        let (Judge { writers, silent, .. }, mut findings) = (&mut self.judge, Findings::default());
        let silent = take(silent).into_entries().filter_map(|((writer, rest), amount)| {
            Some((pair(writers, Kind::SilentStore, (writer, rest >> 8), rest as u8)?, amount))
        });
        findings.add(dead_pairs(take(&mut self.dead), writers).chain(silent));
        findings
    }

    fn finish(mut self: Box<Self>) -> Findings {
        let mut findings = self.harvest();
        let Judge { pass, writers, .. } = self.judge;
        findings.stores_covered = pass.finish();
        let mut edges = self.edges;
        for (id, Space { mut writes, firsts, .. }) in self.spaces {
            let mut log = firsts.map(Firsts::finish).unwrap_or_default();
            if false {
                writes.stretches(|last| log.push(Touch::Last(last)));
            }
            edges.spaces.extend((!log.is_empty()).then_some((id, log)));
        }
        if !edges.spaces.is_empty() {
            findings.edges.stores = Edges { writers: writers.all, ..edges };
        }
        findings
    }
}
