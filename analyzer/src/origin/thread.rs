//! One thread's tags, and how its blocks and events change them.

use std::collections::VecDeque;

use rewake_formats::{
    syscalls::{self, Effect},
    trace::SiteId,
};

use super::{
    Kind,
    flow::{FILE, Move, RAX},
    memory::Memory,
    plan::{Action, Plan, Plans, Step},
    poll::Poll,
    roles::Role,
    run::Run,
    tags::{Tag, Tags},
};
use crate::{
    events::{Batch, Block, Event, Syscall},
    outside::{Agent, Touch},
};

/// How deep signal handlers, saved registers and calls into libraries are remembered. `longjmp`
/// leaves entries behind, so the oldest must go.
const DEPTH: usize = 16;

const MREMAP: u64 = 25;

/// What all threads use.
pub struct Shared<'a> {
    pub plans: Plans<'a>,
    pub tags: Tags<'a>,
    pub poll: Poll<'a>,
}

/// How much of each column of a batch is done.
#[derive(Default)]
pub struct Cursor {
    pub block: usize,
    pub access: usize,
    pub word: usize,
    pub mark: usize,
}

/// A call from the program's own code into a library.
#[derive(Clone, Copy)]
struct Visit {
    call: Option<SiteId>,
    /// Whether it has come past the linkage, to the function.
    has_entered: bool,
    tag: Tag,
}

#[derive(Clone)]
pub struct Thread {
    pub file: Box<[Tag; FILE]>,
    /// By word of the file: the address that it was last loaded from, and the tag that it got. It
    /// holds something else by now if its tag differs.
    pub loaded: Box<[(u64, Tag); FILE / 8]>,
    interrupted: VecDeque<Box<[Tag; FILE]>>,
    pub saved: VecDeque<Box<[Tag; FILE]>>,
    visits: VecDeque<Visit>,
    /// The last block's role, and whether it ended with a return.
    previous: (Role, bool),
    /// The last instruction that ran, but for linkage. At the start of a function, it is the call.
    pub last: Option<SiteId>,
    /// The tag of the last system call's input.
    input: Tag,
    /// Where the program asked for the last system call.
    asked_at: Option<SiteId>,
}

/// Adds to a stack that forgets its oldest entry.
pub fn push<T>(stack: &mut VecDeque<T>, item: T) {
    if stack.len() == DEPTH {
        stack.pop_front();
    }
    stack.push_back(item);
}

impl Thread {
    /// A thread whose registers all have one tag.
    pub fn new(tag: Tag) -> Self {
        let (interrupted, saved, visits) = <_>::default();
        let (file, previous) = (Box::new([tag; FILE]), (Role::Linkage, false));
        let (last, input, asked_at) = (None, tag, None);
        Self {
            file,
            loaded: Box::new([(0, tag); _]),
            interrupted,
            saved,
            visits,
            previous,
            last,
            input,
            asked_at,
        }
    }

    /// Runs a batch up to a block and an access, and returns how many instructions that were.
    pub fn run(
        &mut self,
        batch: &Batch,
        cursor: &mut Cursor,
        (blocks, accesses): (usize, usize),
        memory: &mut Memory,
        Shared { plans, tags, poll }: &mut Shared,
    ) -> u64 {
        let mut instructions = 0;
        let mut run = Run { batch, accesses: &batch.accesses[cursor.access..], memory, tags, poll };
        for &block in &batch.blocks[cursor.block..blocks] {
            let plan = plans.of(block, run.tags);
            let library = self.enter(block.first, plan, run.tags);
            let words = &batch.operands[cursor.word..];
            for step in &plan.steps {
                run.step(self, step, library.unwrap_or(step.site.0), words);
            }
            if plan.role != Role::Linkage {
                self.last = Some(plan.last);
            }
            cursor.word += plan.words;
            instructions += u64::from(block.length);
        }
        // What is left belongs to an instruction that has not retired, such as a long `rep movs`.
        let later = batch.accesses.len() - accesses;
        while let Some(access) = run.accesses.first().filter(|_| run.accesses.len() > later) {
            let plan = plans.of(Block { first: access.site, length: 1 }, run.tags);
            let (made, left) = (self.library(plan.role).unwrap_or(access.site.0), run.accesses);
            run.accesses = &left[..left.len() - later];
            match plan.steps.last() {
                Some(step @ Step { action: Action::Move(Move::Repeat { .. }), .. }) => {
                    run.step(self, step, made, &[]);
                }
                _ => run.pass(access.site, 1, made),
            }
            run.accesses = &left[left.len() - later - run.accesses.len()..];
        }
        (cursor.block, cursor.access) = (blocks, batch.accesses.len() - run.accesses.len());
        instructions
    }

    /// Follows the way into and out of libraries. Within one, it returns the tag of what that makes.
    #[inline]
    fn enter(&mut self, first: SiteId, plan: &Plan, tags: &mut Tags) -> Option<Tag> {
        let (from, returned) = std::mem::replace(&mut self.previous, (plan.role, plan.returns));
        if plan.role == Role::Own {
            // A stub that leads to the program's own code was no visit.
            if from != Role::Own && (returned || self.visits.back().is_some_and(|v| !v.has_entered))
            {
                self.visits.pop_back();
            }
            return None;
        }
        if from == Role::Own && !returned || self.visits.is_empty() {
            let call = self.last.filter(|_| from == Role::Own);
            push(
                &mut self.visits,
                Visit { call, has_entered: false, tag: tags.of_call(call, None) },
            );
        }
        let visit = self.visits.back_mut()?;
        if plan.role == Role::Library && !visit.has_entered {
            // Without a call, as in start-up and exit, the visit goes on through unrelated functions.
            let entry = visit.call.and(Some(first));
            (visit.has_entered, visit.tag) = (true, tags.of_call(visit.call, entry));
        }
        Some(visit.tag)
    }

    fn library(&self, role: Role) -> Option<Tag> {
        self.visits.back().filter(|_| role != Role::Own).map(|visit| visit.tag)
    }

    pub fn event(&mut self, event: &Event, memory: &mut Memory, tags: &mut Tags) {
        match *event {
            Event::Syscall(ref call) => self.syscall(call, memory, tags),
            Event::Map(ref mapping) => memory.map(mapping, self.asked_at, tags),
            Event::Unmap { start, end } => memory.unmap(start..end),
            Event::SignalEntry { .. } => {
                push(&mut self.interrupted, self.file.clone());
                self.file.fill(tags.unknown);
            }
            Event::SignalReturn { .. } => match self.interrupted.pop_back() {
                Some(file) => self.file = file,
                None => self.file.fill(tags.unknown),
            },
            _ => {}
        }
    }

    fn syscall(&mut self, call: &Syscall, memory: &mut Memory, tags: &mut Tags) {
        self.asked_at = self.own_call(Some(call.site));
        let name = syscalls::name(call.number);
        let tag = tags.of(Kind::Input, self.asked_at, name);
        let success = syscalls::success(call.result);
        self.input = tag;
        self.file[RAX..][..8].fill(tag);
        let [address, size, new_size, ..] = call.arguments;
        if let Some(start) = success.filter(|&start| call.number == MREMAP && start != address) {
            memory.remap(address..address.saturating_add(size.min(new_size)), start);
        }
    }

    /// The program's call of the library that the thread is in, or else a site of its own.
    fn own_call(&self, site: Option<SiteId>) -> Option<SiteId> {
        let visit = self.visits.back().filter(|_| self.previous.0 != Role::Own);
        visit.map_or(site, |visit| visit.call)
    }

    /// Applies what something outside has done to memory for this thread.
    pub fn touch(&self, touch: Touch, memory: &mut Memory, tags: &mut Tags) {
        match (touch.effect, touch.by) {
            (Effect::Reads(_) | Effect::ReadsAll, _) => {}
            // This search knows no blocks, and so not where most collectives' buffers end.
            (Effect::Unknown, Agent::Peer) => {}
            (Effect::Unknown, _) => memory.forget(tags),
            (Effect::Overwrites(range) | Effect::Writes(range), Agent::Syscall(_)) => {
                memory.assign(range, self.input);
            }
            (Effect::Writes(range), Agent::Ring) => {
                let tag = tags.of(Kind::Input, self.own_call(self.last), Some("io_uring"));
                memory.assign(range, tag);
            }
            (effect, _) => memory.assign(effect.range(), tags.unknown),
        }
    }
}
