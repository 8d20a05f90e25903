//! What the kernel, other processes and MPI's peers do to a program's memory.
//!
//! Every analysis that asks who else reads or writes a byte gets its answer from a [`Follower`], as
//! [`Touch`]es. Where the trace does not tell, a touch covers all that it might.

mod exposed;
pub mod mpi;
mod rings;
mod scouted;
mod stored;

use std::ops::Range;

use exposed::Exposed;
use rewake_formats::trace::{SiteId, SpaceId, ThreadId, Trace};
use rewake_isa::syscalls::{
    self, Effect,
    pointers::{Logged, Remote},
};
pub use rings::RING_NAME;
use rings::Rings;
use rustc_hash::FxHashMap;
pub use scouted::Scouted;

use crate::{
    events::{Batch, Clue, Event, Interval, Life, Window},
    subject::Subject,
};

/// More than the largest signal frame, which holds the AMX tiles.
const SIGNAL_FRAME: u64 = 16 << 10;

/// An effect on memory, and its place among a batch's events. One that lasts for a while, as that of
/// a non-blocking call does, is placed at its start: the program must leave the buffer alone till its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    /// How many of the batch's accesses come before it.
    pub access: usize,
    /// The index of the mark that it belongs to, or else of the next.
    pub mark: usize,
    /// Whose memory it is.
    pub space: SpaceId,
    pub effect: Effect,
    pub by: Agent,
}

/// What touches memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    /// The thread's last system call, which was made here.
    Syscall(SiteId),
    /// A request in an io_uring.
    Ring,
    /// The kernel, for a signal.
    Signal,
    /// Another process, or the program's MPI library in its stead.
    Peer,
}

/// Follows all threads' events in one order.
#[derive(Clone)]
pub struct Follower<'a> {
    trace: &'a Trace,
    has_values: bool,
    /// Whether accesses come with their values, since the program has rings.
    reads_rings: bool,
    /// About how many bytes each space may keep in memory for that.
    room: Option<u64>,
    functions: mpi::Functions,
    spaces: FxHashMap<SpaceId, Space>,
    /// Each thread's last system call.
    calls: FxHashMap<ThreadId, (SiteId, Logged)>,
}

#[derive(Clone)]
struct Space {
    rings: Rings,
    exposed: Exposed,
    rank: mpi::Rank,
}

impl Space {
    fn new(room: Option<u64>) -> Self {
        Self { rings: Rings::new(room), exposed: Exposed::default(), rank: mpi::Rank::default() }
    }
}

impl<'a> Follower<'a> {
    /// If the program has rings, the batches must have values.
    pub fn new(subject: &Subject<'a>, room: Option<u64>) -> Self {
        let Subject { trace, has_values, has_rings, .. } = *subject;
        Self {
            trace,
            has_values,
            reads_rings: has_rings,
            room,
            functions: mpi::Functions::new(trace),
            spaces: FxHashMap::default(),
            calls: FxHashMap::default(),
        }
    }

    pub fn open_window(&mut self, window: &Window) {
        let space = self.spaces.entry(window.space).or_insert_with(|| Space::new(self.room));
        space.rings.open_window(window);
        space.rank.open_window(self.trace, window);
    }

    pub fn end_thread(&mut self, thread: ThreadId) {
        self.calls.remove(&thread);
    }

    pub fn end_space(&mut self, space: SpaceId) {
        self.spaces.remove(&space);
    }

    /// The touches of an interval, in order.
    pub fn interval(&mut self, interval: &Interval) -> Vec<Touch> {
        let Interval { batch, accesses, marks, lives, .. } = interval;
        self.follow(batch, accesses.clone(), marks.clone(), lives)
    }

    /// The touches of some accesses and of the marks among them, in order.
    pub fn follow(
        &mut self,
        batch: &Batch,
        mut accesses: Range<usize>,
        marks: Range<usize>,
        mut lives: &[Life],
    ) -> Vec<Touch> {
        let mut touches = Vec::new();
        for mark in marks.start..=marks.end {
            let is_mark = mark < marks.end;
            let end = if is_mark { batch.marks[mark].access as usize } else { accesses.end };
            let stretch = std::mem::replace(&mut accesses.start, end)..end;
            let space = self.spaces.entry(batch.space).or_insert_with(|| Space::new(self.room));
            let due = lives.partition_point(|life| !is_mark || life.access as usize <= end);
            for life in lives.split_off(..due).unwrap_or_default() {
                space.exposed.live(life);
                let effect = space.rank.live(life, &mut space.exposed);
                let access = stretch.start;
                let space = batch.space;
                touches.extend(effect.map(|effect| Touch {
                    access,
                    mark,
                    space,
                    effect,
                    by: Agent::Peer,
                }));
            }
            space.exposed.note_stores(&batch.accesses[stretch.clone()]);
            space.rings.note_stores(batch, stretch, self.reads_rings, |access, effect| {
                touches.push(Touch { access, mark, space: batch.space, effect, by: Agent::Ring });
            });
            if is_mark {
                self.mark(batch, mark, &mut |space, by, effect| {
                    touches.push(Touch { access: end, mark, space, effect, by });
                });
            }
        }
        touches
    }

    fn mark(&mut self, batch: &Batch, index: usize, tell: &mut dyn FnMut(SpaceId, Agent, Effect)) {
        let Space { rings, exposed, rank } =
            self.spaces.entry(batch.space).or_insert_with(|| Space::new(self.room));
        let mut own = |by, effects: Vec<Effect>| {
            effects.into_iter().for_each(|effect| tell(batch.space, by, effect));
        };
        let call = self.calls.get_mut(&batch.thread);
        let caller = call.as_ref().map_or(Agent::Signal, |call| Agent::Syscall(call.0));
        match batch.marks[index].event {
            // A trace of addresses only has no arguments.
            Event::Syscall(ref call) if !self.has_values && call.result.is_none() => {}
            Event::Syscall(ref call) => {
                let number = call.number;
                let arguments = &call.arguments;
                own(Agent::Peer, exposed.synchronize());
                own(Agent::Ring, rings.syscall(call));
                own(Agent::Syscall(call.site), syscalls::effects(number, arguments, call.result));
                let logged = Logged::new(number, arguments, syscalls::success(call.result));
                self.calls.insert(batch.thread, (call.site, logged));
            }
            Event::SyscallRange { kind, address, size } => {
                let effect = match call {
                    Some((_, logged)) => logged.next(kind.writes(), address, size),
                    None if kind.writes() => syscalls::on(Effect::Changes, address, size),
                    None => syscalls::on(Effect::Reads, address, size),
                };
                own(caller, Vec::from_iter(effect));
            }
            Event::SignalEntry { stack_pointer, .. } | Event::SignalReturn { stack_pointer } => {
                let frame = syscalls::on(Effect::Reads, stack_pointer, SIGNAL_FRAME);
                own(Agent::Signal, Vec::from_iter(frame));
            }
            Event::Map(ref mapping) => {
                rings.map(mapping, true);
                rank.map(self.trace, mapping);
            }
            Event::Unmap { start, end } => rings.unmap(start..end),
            Event::Clue(ref clue) => match **clue {
                // What the recorder has logged is from real memory, and so is surer.
                // It leaves out the messages and requests that the call did not get to.
                Clue::Pointed(ref effects) if has_logged_ranges(batch, index) => {
                    let reads = effects.iter().filter(|it| matches!(it, Effect::Reads(_)));
                    own(caller, reads.cloned().collect());
                }
                Clue::Pointed(ref effects) => own(caller, effects.clone()),
                Clue::Sent(ref addresses) => own(Agent::Peer, exposed.hand_over(addresses)),
                Clue::Mpi(ref call) => {
                    if let Some(function) = self.functions.at(call.entry) {
                        own(Agent::Peer, rank.call(function, &call.arguments, exposed));
                    }
                }
                Clue::Remote(Remote { process, ref effects }) => {
                    for space in spaces_of(self.trace, process, batch.space) {
                        effects.iter().for_each(|effect| tell(space, caller, effect.clone()));
                    }
                }
            },
            _ => {}
        }
    }
}

fn has_logged_ranges(batch: &Batch, clue: usize) -> bool {
    let mut later = batch.marks[clue..].iter().map(|mark| &mark.event);
    matches!(later.find(|event| !matches!(event, Event::Clue(_))), Some(Event::SyscallRange { .. }))
}

/// The address spaces that a process or thread id may stand for. One that the trace does not have
/// may be from another namespace.
fn spaces_of(trace: &Trace, id: Option<u32>, caller: SpaceId) -> Vec<SpaceId> {
    let starts = || trace.threads().iter().map(|thread| &thread.start);
    let named = starts().filter(|start| id.is_none_or(|id| start.pid == id || start.tid == id));
    let mut spaces = Vec::from_iter(named.map(|start| start.space));
    if spaces.is_empty() {
        spaces.extend(starts().map(|start| start.space).filter(|&space| space != caller));
    }
    spaces.sort_unstable();
    spaces.dedup();
    spaces
}
