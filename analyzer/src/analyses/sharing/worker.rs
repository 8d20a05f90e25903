//! Takes the steps of some slices to the parts for lines and pages.

use std::{ops::Range, sync::Arc};

use rewake_formats::trace::SpaceId;
use rewake_isa::syscalls::Effect;

use super::{
    Found,
    lines::Classifier,
    mail::{Letter, Mail},
    pages::{Counter, Fate, Toucher},
};
use crate::{
    coherence::Change,
    engine::{Lookout, Outbox, Start, Worker},
    events::{Interval, Step, Steps},
    outside::{Agent, Scouted},
    shared_memory::{EVERYTHING, SHARED, SharedMemory},
    subject::Subject,
};

/// The part of a task's room that is for lines and pages. Its last edges take about as much again.
const ROOM_SHARE: u64 = 10;
/// With less than this, the owners would get nearly every touch.
const LEAST_ROOM: u64 = if cfg!(test) { 1 << 8 } else { 1 << 20 };

pub struct SharingLookout<'a> {
    /// None if there is only one thread, which has no coherence misses.
    line_bits: Option<u32>,
    memory: SharedMemory<'a>,
    outside: Scouted<'a>,
}

impl<'a> SharingLookout<'a> {
    pub fn new(subject: &Subject<'a>) -> Self {
        let has_threads = subject.trace.threads().len() > 1;
        Self {
            line_bits: has_threads.then(|| subject.options.line_size.ilog2()),
            memory: SharedMemory::new(subject.trace),
            outside: Scouted::new(subject),
        }
    }
}

impl<'a> Lookout<'a, Found, Letter> for SharingLookout<'a> {
    fn feed(&mut self, steps: &Steps) {
        for step in &steps.steps {
            self.memory.follow(step, |_, _| {});
            self.outside.step(step);
        }
    }

    fn worker(&mut self, start: &Start) -> Box<dyn Worker<Found, Letter> + 'a> {
        let room = (start.room / ROOM_SHARE).max(LEAST_ROOM);
        let has_company = start.lone_thread.is_none();
        Box::new(SharingWorker {
            memory: self.memory.clone(),
            outside: self.outside.clone(),
            lines: self.line_bits.map(|bits| Classifier::new(bits, has_company, room - room / 4)),
            pages: Counter::new(room / 4),
            mail: Mail::default(),
            found: Found::default(),
        })
    }
}

struct SharingWorker<'a> {
    memory: SharedMemory<'a>,
    outside: Scouted<'a>,
    lines: Option<Classifier>,
    pages: Counter,
    mail: Mail,
    found: Found,
}

impl SharingWorker<'_> {
    fn change(&mut self, change: Change) {
        self.lines.iter_mut().for_each(|lines| lines.change(&change, &mut self.mail));
        if let Change::Forget(space, bytes) = change {
            self.pages.note(space, bytes, Fate::Forgotten, &mut self.mail);
        }
    }

    /// Notes what happens to some of a process's bytes, and so to the shared memory among them.
    fn place(&mut self, space: SpaceId, bytes: Range<u64>, fate: Fate) {
        self.pages.note(space, bytes.clone(), fate, &mut self.mail);
        let Some(aliases) = self.memory.aliases(space) else { return };
        for shared in aliases.locate_all(bytes) {
            self.pages.note(SHARED, shared, fate, &mut self.mail);
        }
    }

    /// Follows an interval's changes of mappings and its touches from outside, in their order.
    fn open(&mut self, interval: &Interval) {
        let thread = interval.batch.thread;
        let touches = self.outside.touches(thread);
        let mut touches = touches.iter().peekable();
        for index in interval.marks.start..=interval.marks.end {
            let mut changes = Vec::new();
            if let Some(mark) = interval.marks().get(index - interval.marks.start) {
                let mut forget = |space, bytes| changes.push(Change::Forget(space, bytes));
                self.memory.follow_event(interval, &mark.event, &mut forget);
            }
            changes.into_iter().for_each(|change| self.change(change));
            while let Some(touch) = touches.next_if(|touch| touch.mark <= index) {
                let fate = match (&touch.effect, touch.by) {
                    (Effect::Overwrites(_), Agent::Syscall(site)) => {
                        Fate::Placed(Some(Toucher { site, thread }))
                    }
                    (effect, _) if effect.writes() => Fate::InDoubt(thread),
                    _ => continue,
                };
                self.place(touch.space, touch.effect.range(), fate);
            }
        }
    }

    fn step(&mut self, steps: &Steps, step: &Step) {
        self.outside.step(step);
        match step {
            Step::Open(interval) => self.open(interval),
            Step::Runs(runs) => {
                let runs = &steps.runs[runs.clone()];
                self.pages.count(steps, runs, &self.memory);
                if let Some(lines) = &mut self.lines {
                    lines.run(steps, runs, &self.memory, &mut self.mail, &mut self.found);
                }
            }
            _ => Change::of(step, &mut self.memory).into_iter().for_each(|it| self.change(it)),
        }
        if let Step::Window(window) = step
            && window.after_gap
        {
            self.place(window.space, EVERYTHING, Fate::Placed(None));
        }
    }
}

impl Worker<Found, Letter> for SharingWorker<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Letter>) {
        steps.steps.iter().for_each(|step| self.step(steps, step));
        if let Some(lines) = self.lines.as_mut().filter(|lines| lines.is_full()) {
            lines.hand_over(&mut self.mail);
        }
        if self.pages.is_full() {
            self.pages.hand_over(&mut self.mail);
        }
        if self.mail.is_full() {
            self.mail.send(outbox);
        }
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Letter>) -> Found {
        self.lines.iter_mut().for_each(|lines| lines.hand_over(&mut self.mail));
        self.pages.hand_over(&mut self.mail);
        self.mail.send(outbox);
        self.found
    }
}
