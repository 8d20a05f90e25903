//! One thread's tags, and how its blocks and events change them.

use rewake_formats::trace::{SiteId, ThreadId};
use rewake_isa::syscalls::{self, Effect};

use super::{
    Kind,
    flow::{Move, RAX},
    heritage::Heritage,
    memory::Memory,
    plan::{Action, Plans, Step},
    registers::Registers,
    run::Run,
    tags::{Tag, Tags},
    visits::Visits,
};
use crate::{
    events::{Block, Event, Syscall},
    outside::{Agent, Touch},
};

const MREMAP: u64 = 25;

#[derive(Clone)]
pub struct Thread {
    pub registers: Registers,
    pub visits: Visits,
    /// The tag of the last system call's input.
    input: Tag,
    /// Where the program asked for the last system call.
    asked_at: Option<SiteId>,
}

impl Thread {
    /// A thread whose registers all have one tag.
    pub fn new(tag: Tag) -> Self {
        let registers = Registers::new(tag);
        Self { registers, visits: Visits::default(), input: tag, asked_at: None }
    }

    /// The same thread at the start of a tagging.
    pub fn heir(&self, id: ThreadId, heritage: &mut Heritage) -> Self {
        Self { registers: Registers::inherited(id, heritage), visits: self.visits.clone(), ..*self }
    }

    /// Follows blocks only into and out of libraries.
    pub fn skim(&mut self, mut blocks: &[Block], plans: &Plans) {
        while let Some(&first) = blocks.first() {
            let role = plans.roles.of(first.first);
            let differs = |block: &Block| plans.roles.of(block.first) != role;
            let count = blocks.iter().position(differs).unwrap_or(blocks.len());
            for block in [first, blocks[count - 1]] {
                let plan = plans.of(block);
                self.visits.enter(block.first, plan);
                self.visits.leave(plan);
            }
            blocks = &blocks[count..];
        }
    }

    /// Tags blocks, and returns how many probed words they have.
    pub fn run(&mut self, blocks: &[Block], all_words: &[u64], run: &mut Run) -> usize {
        let mut words = all_words;
        for &block in blocks {
            let plan = run.plans.of(block);
            self.visits.enter(block.first, plan);
            let library = self.visits.current(plan.role).map(|visit| run.tag_of(visit));
            for step in &plan.steps {
                run.step(self, step, library.unwrap_or(Tag::of(step.site)), words);
            }
            self.visits.leave(plan);
            words = &words[plan.words..];
        }
        all_words.len() - words.len()
    }

    /// Tags the accesses of an instruction that has not retired, such as a long `rep movs`, until only
    /// `later` ones are left.
    pub fn run_unretired(&mut self, later: usize, run: &mut Run) {
        while let Some(access) = run.accesses.first().filter(|_| run.accesses.len() > later) {
            let plan = run.plans.of(Block { first: access.site, length: 1 });
            let library = self.visits.current(plan.role).map(|visit| run.tag_of(visit));
            let made = library.unwrap_or(Tag::of(access.site));
            let left = run.accesses;
            run.accesses = &left[..left.len() - later];
            match plan.steps.last() {
                Some(step @ Step { action: Action::Move(Move::Repeat { .. }), .. }) => {
                    run.step(self, step, made, &[]);
                }
                _ => run.pass(access.site, 1, made),
            }
            run.accesses = &left[left.len() - later - run.accesses.len()..];
        }
    }

    pub fn event(&mut self, event: &Event, memory: &mut Memory, heritage: &mut Heritage) {
        let Registers { file, interrupted, .. } = &mut self.registers;
        match *event {
            Event::Syscall(ref call) => self.syscall(call, memory),
            Event::Map(ref mapping) => memory.map(mapping, self.asked_at),
            Event::Unmap { start, end } => memory.unmap(start..end),
            Event::SignalEntry { .. } => {
                interrupted.push(file.clone());
                file.fill(Tag::UNKNOWN);
            }
            Event::SignalReturn { .. } => match interrupted.pop(heritage) {
                Some(earlier) => *file = earlier,
                None => file.fill(Tag::UNKNOWN),
            },
            Event::Gap => *self = Self::new(Tag::BEFORE_WINDOW),
            _ => {}
        }
    }

    fn syscall(&mut self, call: &Syscall, memory: &mut Memory) {
        self.asked_at = self.visits.own_call(Some(call.site));
        self.input = memory.tags.of(Kind::Input, self.asked_at, syscalls::name(call.number));
        self.registers.file[RAX..][..8].fill(self.input);
        let success = syscalls::success(call.result);
        let [address, size, new_size, ..] = call.arguments;
        if let Some(start) = success.filter(|&start| call.number == MREMAP && start != address) {
            memory.remap(address..address.saturating_add(size.min(new_size)), start);
        }
    }

    /// Applies what something outside has done to memory for this thread.
    pub fn touch(&self, touch: &Touch, memory: &mut Memory, tags: &Tags) {
        match (touch.effect.clone(), touch.by) {
            (Effect::Reads(_) | Effect::ReadsAll, _) => {}
            // A load notices the changes, and to forget all would leave an MPI program no origins.
            (Effect::Unknown, Agent::Peer) => {}
            (Effect::Unknown, _) => memory.forget(),
            (Effect::Overwrites(range) | Effect::Writes(range), Agent::Syscall(_)) => {
                memory.assign(range, self.input);
            }
            (Effect::Writes(range), Agent::Ring) => {
                let call = self.visits.own_call(self.visits.last);
                memory.assign(range, tags.of(Kind::Input, call, Some("io_uring")));
            }
            (effect, _) => memory.assign(effect.range(), Tag::UNKNOWN),
        }
    }
}
