//! One thread's tags, and how its blocks and events change them.

use std::ops::Range;

use rewake_formats::trace::SiteId;
use rewake_isa::syscalls::{self, Effect};

use super::{
    Kind,
    flow::{Move, RAX},
    heritage::Heritage,
    memory::Memory,
    plan::{Action, TagStep},
    registers::Registers,
    run::Run,
    tags::{Tag, Tags},
    visits::{Outline, Visits},
};
use crate::{
    events::{Batch, Block, Event, Syscall},
    outside::{Agent, Touch},
};

const MREMAP: u64 = 25;

/// A load notices what a peer may have written anywhere, and to forget all would leave an MPI program
/// no origins.
pub fn changes_tags(touch: &Touch) -> bool {
    touch.effect.writes() && (&touch.effect, touch.by) != (&Effect::Unknown, Agent::Peer)
}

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

    /// Follows some of a batch's blocks only into and out of libraries.
    pub fn skim(&mut self, batch: &Batch, blocks: Range<usize>, tags: &Tags) {
        let mut depth_at = batch.depths();
        let mut pass = |index: usize| {
            let outline = Outline::of(batch.blocks[index], tags);
            self.visits.enter(&outline, || depth_at(index));
            self.visits.leave(&outline);
            outline.role
        };
        let mut first = blocks.start;
        while first < blocks.end {
            let role = pass(first);
            let others = tags.roles.count_leading(&batch.blocks[first + 1..blocks.end], role);
            if others > 0 {
                pass(first + others);
            }
            first += 1 + others;
        }
    }

    /// Tags some of the batch's blocks, and returns how many probed words they have.
    pub fn run(&mut self, blocks: Range<usize>, all_words: &[u64], run: &mut Run) -> usize {
        let mut words = all_words;
        let mut depth_at = run.batch.depths();
        for index in blocks {
            let plan = run.plans.of(run.batch.blocks[index]);
            self.visits.enter(&plan.outline, || depth_at(index));
            let library = self.visits.current(plan.outline.role).map(|visit| run.tag_of(visit));
            for step in &plan.steps {
                run.step(self, step, library.unwrap_or(Tag::of(step.site)), words);
            }
            self.visits.leave(&plan.outline);
            words = &words[plan.words..];
        }
        all_words.len() - words.len()
    }

    /// Tags the accesses of an instruction that has not retired, such as a long `rep movs`, until only
    /// `later` ones are left.
    pub fn run_unretired(&mut self, later: usize, run: &mut Run) {
        while let Some(access) = run.accesses.first().filter(|_| run.accesses.len() > later) {
            let plan = run.plans.of(Block { first: access.site, length: 1 });
            let library = self.visits.current(plan.outline.role).map(|visit| run.tag_of(visit));
            let made = library.unwrap_or(Tag::of(access.site));
            let left = run.accesses;
            run.accesses = &left[..left.len() - later];
            match plan.steps.last() {
                Some(step @ TagStep { action: Action::Move(Move::Repeat { .. }), .. }) => {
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

    /// Applies a touch for this thread that [`changes_tags`].
    pub fn touch(&self, touch: &Touch, memory: &mut Memory) {
        match (touch.effect.clone(), touch.by) {
            (Effect::Unknown, _) => memory.forget(),
            (Effect::Overwrites(range) | Effect::Writes(range), Agent::Syscall(_)) => {
                memory.assign(range, self.input);
            }
            (Effect::Writes(range), Agent::Ring) => {
                let call = self.visits.own_call(self.visits.last);
                let tag = memory.tags.of(Kind::Input, call, Some("io_uring"));
                memory.assign(range, tag);
            }
            (effect, _) => memory.assign(effect.range(), Tag::UNKNOWN),
        }
    }
}
