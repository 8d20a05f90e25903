//! The lookout, which knows the live blocks at each cut, and the worker that goes on from there.

use std::sync::Arc;

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{
    blocks::Blocks,
    edges::Edges,
    elements::Element,
    space::{Space, Thread, UsageByKey},
    usage::Usages,
};
use crate::{
    engine::{Lookout, Outbox, Start, Worker},
    events::{Event, Interval, ObjectKey, Step, Steps},
    outside::Scouted,
    subject::Subject,
};

/// A worker hands the bytes that it has seen to their owners once they take this much memory, or its
/// share of the task's room.
const MOST_CONTENTS: u64 = 12 << 20;
const SHARE_OF_ROOM: u64 = 8;
/// It sends other edges once they take this much.
const MOST_MAIL: usize = 1 << 20;

#[derive(Clone)]
pub struct Census<'a> {
    subject: &'a Subject<'a>,
    /// By site.
    elements: &'a [Option<Element>],
    outside: Scouted<'a>,
    spaces: FxHashMap<SpaceId, Blocks>,
}

impl<'a> Census<'a> {
    pub fn new(subject: &'a Subject, elements: &'a [Option<Element>]) -> Self {
        Self { subject, elements, outside: Scouted::new(subject), spaces: FxHashMap::default() }
    }
}

impl<'a> Lookout<'a, Usages, Edges> for Census<'a> {
    fn feed(&mut self, steps: &Steps) {
        for step in &steps.steps {
            self.outside.step(step);
            match step {
                Step::Close(interval) if !interval.lives.is_empty() => {
                    let blocks = self.spaces.entry(interval.batch.space).or_default();
                    interval.lives.iter().for_each(|life| blocks.apply(life, |_, _| {}));
                }
                Step::SpaceEnd(space) => drop(self.spaces.remove(space)),
                _ => {}
            }
        }
    }

    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Usages, Edges> + 'a> {
        let Self { subject, elements, outside, spaces } = self.clone();
        Box::new(Watcher {
            subject,
            elements,
            outside,
            spaces: spaces.into_iter().map(|(id, blocks)| (id, Space::new(blocks))).collect(),
            threads: FxHashMap::default(),
            usages: UsageByKey::default(),
            most_contents: (start.room / SHARE_OF_ROOM).min(MOST_CONTENTS) as usize,
        })
    }
}

struct Watcher<'a> {
    subject: &'a Subject<'a>,
    elements: &'a [Option<Element>],
    outside: Scouted<'a>,
    spaces: FxHashMap<SpaceId, Space>,
    threads: FxHashMap<ThreadId, Thread>,
    usages: UsageByKey,
    most_contents: usize,
}

impl Watcher<'_> {
    fn apply(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        let touches = self.outside.touches(batch.thread);
        for touch in touches.iter().filter(|touch| touch.space != batch.space) {
            self.spaces.entry(touch.space).and_modify(|space| space.touch(&touch.effect));
        }
        let mut touches = touches.iter().filter(|touch| touch.space == batch.space).peekable();
        let mut lives = interval.lives.iter().peekable();
        let mut marks = interval.marks().iter().peekable();
        let space = self.spaces.entry(batch.space).or_default();
        let thread = self.threads.entry(batch.thread).or_default();
        let mut done = interval.accesses.start;
        loop {
            while let Some(life) = lives.next_if(|life| life.access as usize <= done) {
                space.live(life, &mut self.usages);
            }
            while let Some(mark) = marks.next_if(|mark| mark.access as usize <= done) {
                space.event(&mark.event);
            }
            while let Some(touch) = touches.next_if(|touch| touch.access <= done) {
                space.touch(&touch.effect);
            }
            if done == interval.accesses.end {
                return;
            }
            let events = [
                lives.peek().map(|life| life.access as usize),
                marks.peek().map(|mark| mark.access as usize),
                touches.peek().map(|touch| touch.access),
            ];
            let end = events.into_iter().flatten().fold(interval.accesses.end, usize::min);
            for access in &batch.accesses[done..end] {
                let element = self.elements[access.site.index()];
                space.access(thread, batch, access, element, &mut self.usages);
            }
            done = end;
        }
    }

    fn space_of(&mut self, thread: ThreadId) -> &mut Space {
        let id = self.subject.trace.threads()[thread.index()].start.space;
        self.spaces.entry(id).or_default()
    }

    fn end_space(&mut self, id: SpaceId, outbox: &mut Outbox<Edges>) {
        let mut space = self.spaces.remove(&id).unwrap_or_default();
        if !self.subject.trace.complete() {
            space.event(&Event::Gap);
        }
        space.end(id, &mut self.usages, outbox);
    }

    fn end_slice(&mut self, outbox: &mut Outbox<Edges>) {
        self.send_contents(outbox);
        for (id, thread) in std::mem::take(&mut self.threads) {
            self.space_of(id).leave_trail(id, &thread);
        }
        self.spaces.iter_mut().for_each(|(&id, space)| space.end_slice(id, outbox));
    }

    fn send_contents(&mut self, outbox: &mut Outbox<Edges>) {
        self.spaces.iter_mut().for_each(|(&id, space)| space.send_contents(id, outbox));
    }

    /// Keeps its memory bounded. No result depends on when this happens.
    fn make_room(&mut self, outbox: &mut Outbox<Edges>) {
        if self.spaces.values().map(Space::contents_size).sum::<usize>() > self.most_contents {
            self.send_contents(outbox);
        }
        for (&id, space) in self.spaces.iter_mut().filter(|(_, it)| it.mail.size() > MOST_MAIL) {
            space.mail.send(id, outbox);
        }
    }
}

impl Worker<Usages, Edges> for Watcher<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Edges>) {
        for step in &steps.steps {
            self.outside.step(step);
            match *step {
                Step::Close(ref interval) => self.apply(interval),
                Step::ThreadEnd(thread) => {
                    self.threads.remove(&thread);
                    self.space_of(thread).end_thread(thread);
                }
                Step::SpaceEnd(space) => self.end_space(space, outbox),
                Step::Cut(_) => self.end_slice(outbox),
                _ => {}
            }
        }
        self.make_room(outbox);
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Edges>) -> Usages {
        self.end_slice(outbox);
        let usages = self.usages.into_entries();
        Usages(usages.filter_map(|(key, usage)| Some((ObjectKey(key), *usage?))).collect())
    }
}
