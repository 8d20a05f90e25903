//! The worker's half for stores.
//!
//! Each interval is applied whole when it closes, since all that overlap it are known by then. If some
//! of those were in an earlier slice, only the owners know them all, and the interval is *deferred*:
//! all its accesses go to the owners.

use std::{mem::take, ops::Range};

use rewake_formats::trace::{SpaceId, ThreadId, Trace};
use rewake_isa::syscalls::Effect;
use rustc_hash::FxHashMap;

use super::{
    op::{Op, Post, Progress},
    overlap::{Bytes, Overlaps, Verdict},
    recent::{Desk, Recent},
    stretch::{self, Lists, Stack, Target},
    surroundings::{self, Surroundings},
    writers::Who,
};
use crate::{
    analyses::redundancy::{
        findings::{Amount, Pair, Tally},
        parts::{self, Part},
        pieces::GROUP,
        room::Room,
    },
    engine::Start,
    events::{Batch, Event, Interval, ObjectKey, PointKey, Role, Step, Steps},
    facts::tolerance::Tolerance,
    maps::pages,
    outside::{Agent, Touch},
    subject::Subject,
};

/// The part of a task's room that is for stores.
const ROOM_SHARE: u64 = 12;

pub struct Stores<'a> {
    trace: &'a Trace,
    surroundings: Surroundings<'a>,
    spaces: FxHashMap<SpaceId, Recent>,
    /// Of the spaces that ever have several threads.
    overlaps: FxHashMap<SpaceId, Overlaps>,
    stacks: FxHashMap<ThreadId, Stack>,
    desk: Desk,
    /// None unless silent stores are wanted.
    tolerance: Option<&'a Tolerance>,
    lists: Lists,
    /// What is skimmed may read anything.
    is_skimmed: bool,
}

impl<'a> Stores<'a> {
    /// Silent stores are only looked for if there is a `tolerance` to compare them by.
    pub fn new(
        subject: &Subject<'a>,
        known: &Surroundings<'a>,
        tolerance: Option<&'a Tolerance>,
        start: &Start,
    ) -> Self {
        let mut surroundings = known.clone();
        let mut overlaps = FxHashMap::<_, Overlaps>::default();
        for carried in start.carried.iter().filter(|it| known.is_threaded[it.batch().space.index()])
        {
            let open =
                carried.open.clone().map(|open| (open, known.outside.touches(carried.thread)));
            let pieces = surroundings.pieces.remove(&carried.thread);
            if open.is_some() || pieces.is_some() {
                let overlaps = overlaps.entry(carried.batch().space).or_default();
                overlaps.inherit(carried.thread, open, pieces.unwrap_or_default());
            }
        }
        let mut stores = Self {
            trace: subject.trace,
            surroundings,
            spaces: FxHashMap::default(),
            overlaps,
            stacks: FxHashMap::default(),
            desk: Desk {
                post: Post::default(),
                tally: Tally::default(),
                room: Room::new(start.room / ROOM_SHARE),
            },
            tolerance,
            lists: Lists::default(),
            is_skimmed: start.role == Role::Skimmed,
        };
        for (&id, shared) in known.shared.iter().filter(|(_, shared)| !shared.is_empty()) {
            space(&mut stores.spaces, id).shared.clone_from(shared);
        }
        stores
    }

    pub fn feed(&mut self, steps: &Steps) {
        steps.joined.iter().for_each(|batch| self.surroundings.inside_mpi.join(batch));
        for step in &steps.steps {
            let is_watched = self.surroundings.step(step);
            match step {
                Step::Window(window) => {
                    self.forget(window.space);
                    space(&mut self.spaces, window.space).shared =
                        surroundings::shared_of(&window.mappings);
                }
                Step::Open(interval)
                    if self.surroundings.is_threaded[interval.batch.space.index()] =>
                {
                    let touches = self.surroundings.outside.touches(interval.batch.thread);
                    self.overlaps.entry(interval.batch.space).or_default().open(interval, &touches);
                }
                Step::Close(interval) => self.close(interval, is_watched),
                Step::SpaceEnd(space) => self.forget(*space),
                Step::ThreadEnd(thread) => _ = self.stacks.remove(thread),
                Step::Cut(_) => self.stacks.clear(),
                Step::Open(_) | Step::Runs(_) => {}
            }
        }
    }

    /// The bytes of ops that wait to be sent.
    pub fn logged(&self) -> usize {
        self.desk.post.size()
    }

    pub fn take_log(&mut self, owner: usize) -> Vec<Op> {
        self.desk.post.take(owner)
    }

    pub fn counts_size(&self) -> usize {
        self.desk.tally.size()
    }

    pub fn take_counts(&mut self) -> impl Iterator<Item = (Pair, Amount)> {
        self.desk.tally.take()
    }

    /// Logs all that the owners lack.
    pub fn finish(&mut self) {
        self.spaces.values_mut().for_each(|recent| recent.hand_in(pages::ALL, &mut self.desk));
        for (space, overlaps) in take(&mut self.overlaps) {
            for (thread, contested) in overlaps.into_contested() {
                tell_contested(&mut self.desk.post, space, thread, contested);
            }
        }
        if self.is_skimmed {
            self.desk.post.broadcast(SpaceId(0), Op::Skim);
        }
    }

    fn make_room(&mut self) {
        while let Some((id, number)) = self.desk.room.next_to_go() {
            if let Some(recent) = self.spaces.get_mut(&id) {
                recent.hand_in(number..number + 1, &mut self.desk);
            }
        }
    }

    /// Drops all that is known of a space.
    fn forget(&mut self, id: SpaceId) {
        if let Some(mut recent) = self.spaces.remove(&id) {
            recent.drop_pages(pages::ALL, &mut self.desk);
        }
        self.overlaps.remove(&id);
        self.desk.post.broadcast(id, Op::Unmap(pages::ALL));
    }

    fn close(&mut self, interval: &Interval, is_watched: bool) {
        let thread = interval.batch.thread;
        let id = interval.batch.space;
        let is_early = interval.continues && self.surroundings.is_threaded[id.index()];
        let Verdict { contested, is_deferred } = match self.overlaps.get_mut(&id) {
            Some(overlaps) if !is_early => overlaps.close(thread),
            _ => Verdict { contested: None, is_deferred: is_early },
        };
        let recent = space(&mut self.spaces, id);
        recent.is_watched = is_watched;
        if !is_deferred {
            return self.apply(interval, contested.as_ref());
        }
        recent.hand_in(pages::ALL, &mut self.desk);
        recent.is_deferring = true;
        let post = &mut self.desk.post;
        contested.into_iter().for_each(|contested| tell_contested(post, id, thread, contested));
        let early = Progress::Early { has_accesses: !interval.accesses.is_empty() };
        post.broadcast(id, Op::Defer(thread, if is_early { early } else { Progress::Last }));
        self.apply(interval, None);
        self.desk.post.broadcast(id, Op::Resume { is_watched });
        space(&mut self.spaces, id).is_deferring = false;
    }

    /// `contested` is none if no other interval is known to have overlapped it.
    fn apply(&mut self, interval: &Interval, contested: Option<&Bytes>) {
        let batch = &*interval.batch;
        let in_doubt = contested.filter(|bytes| !bytes.is_empty());
        let touches = self.surroundings.outside.touches(batch.thread);
        let mut touches = &touches[..];
        // The last system call's point, if no other thread overlaps it.
        let mut lone_call = None;
        for part in parts::of(interval) {
            match part {
                Part::Accesses(mut range) => {
                    self.make_room();
                    while !range.is_empty() {
                        self.touch(batch, &mut touches, |touch| touch.access <= range.start, None);
                        let next_touch = touches.first().map_or(range.end, |touch| touch.access);
                        range.start =
                            self.accesses(batch, range.start..range.end.min(next_touch), in_doubt);
                    }
                }
                Part::Mark(index) => {
                    lone_call =
                        batch.point_of_mark(index).or(lone_call).filter(|_| contested.is_none());
                    self.remap(batch.space, &batch.marks[index].event);
                    self.touch(batch, &mut touches, |touch| touch.mark <= index, lone_call);
                }
                Part::Retired(range) => {
                    space(&mut self.spaces, batch.space).retire(range, &mut self.desk.post)
                }
            }
        }
        self.touch(batch, &mut touches, |_| true, None);
    }

    fn remap(&mut self, id: SpaceId, event: &Event) {
        let recent = space(&mut self.spaces, id);
        if let Some(bytes) = event.remapped() {
            recent.unmap(&bytes, &mut self.desk);
        }
        if let Event::Map(mapping) = event {
            surroundings::note_sharing(&mut recent.shared, mapping);
        }
    }

    /// Applies accesses up to where a call of MPI starts or ends, and returns the index of the next.
    fn accesses(&mut self, batch: &Batch, range: Range<usize>, in_doubt: Option<&Bytes>) -> usize {
        let (is_in_mpi, change) = self.surroundings.inside_mpi.at(batch.thread, range.start);
        let end = range.end.min(change);
        let recent = space(&mut self.spaces, batch.space);
        recent.is_shown = is_in_mpi;
        let stack = self.stacks.entry(batch.thread).or_insert_with(|| {
            let start = &self.trace.threads()[batch.thread.index()].start;
            Stack::new(start.stack_low..start.stack_high)
        });
        let Self { desk, tolerance, lists, .. } = self;
        let mut target = Target { recent, stack, in_doubt, tolerance: *tolerance, desk };
        stretch::follow_stores(&mut target, lists, batch, range.start..end);
        end
    }

    /// Applies the touches that are due, and takes them off the list.
    fn touch(
        &mut self,
        batch: &Batch,
        touches: &mut &[Touch],
        is_due: impl Fn(&Touch) -> bool,
        lone_call: Option<PointKey>,
    ) {
        while let Some(touch) = touches.first().filter(|touch| is_due(touch)) {
            *touches = &touches[1..];
            let recent = space(&mut self.spaces, touch.space);
            let desk = &mut self.desk;
            match (&touch.effect, lone_call) {
                (Effect::Overwrites(range), Some(point)) if touch.space == batch.space => {
                    recent.overwrite(range, Some(Who { point, object: ObjectKey::NONE }), desk);
                }
                // Often it is the library that writes, and then its stores tell more.
                (Effect::Writes(_), _) if touch.by == Agent::Peer => {}
                // It kills nothing, but what the bytes hold may no longer be from their last store.
                (Effect::Writes(range), _) => {
                    recent.read_range(range.clone(), &mut desk.post);
                    recent.overwrite(range, None, desk);
                }
                (effect, _) => recent.read_range(effect.range(), &mut desk.post),
            }
        }
    }
}

fn space(spaces: &mut FxHashMap<SpaceId, Recent>, id: SpaceId) -> &mut Recent {
    spaces.entry(id).or_insert_with(|| Recent::new(id))
}

/// Tells the owners that a thread's open interval was overlapped.
fn tell_contested(post: &mut Post, space: SpaceId, thread: ThreadId, contested: Bytes) {
    post.broadcast(space, Op::Overlap { thread, is_contested: !contested.is_empty() });
    for (group, bytes) in contested {
        post.send(space, group * GROUP, Op::Contest { thread, group, bytes });
    }
}
