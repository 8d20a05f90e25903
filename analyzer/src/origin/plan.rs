//! The moves of whole blocks, made once, with the probes that they need.

use std::sync::{Arc, OnceLock};

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, Register};
use rewake_formats::trace::SiteId;

use super::{
    Query,
    flow::{self, Move},
    shuffles::{self, Steering},
    tags::Tags,
    visits::Outline,
};
use crate::{
    events::{Block, ObjectKey, Probe, Wants},
    outside::Scouted,
    subject::Subject,
};

/// What a pass must ask for, so that the search can go on from its snapshots.
pub struct Needs {
    probes: Vec<(SiteId, Probe)>,
    has_rings: bool,
}

impl Needs {
    pub fn new(subject: &Subject) -> Self {
        let program = subject.program;
        let mut probes = Vec::new();
        for (site, instruction) in program.instructions() {
            probes.extend(control(instruction).map(|register| (site, probe(register))));
            if let Some(next) = program.next(site).filter(|_| flow::selects(instruction)) {
                probes.push((next, probe(instruction.op0_register())));
            }
        }
        Self { probes, has_rings: subject.has_rings }
    }

    pub fn want(&self, wants: &mut Wants) {
        wants.blocks = true;
        wants.calls = true;
        wants.accesses = true;
        wants.values = true;
        Scouted::want(self.has_rings, wants);
        self.probes.iter().for_each(|&(site, probe)| wants.add_probe(site, probe));
    }
}

fn probe(register: Register) -> Probe {
    let bit = 1 << (register.full_register().number() % 16);
    match register.is_gpr() {
        true => Probe { general: bit, ..Probe::default() },
        false => {
            Probe { general: 0, vectors: bit, vector_words: (register.size() / 8).min(4) as u8 }
        }
    }
}

/// The register whose value decides what an instruction carries.
fn control(instruction: &Instruction) -> Option<Register> {
    match shuffles::steering(instruction) {
        Some(Steering::Register(register)) => Some(register),
        _ if flow::selects(instruction) => Some(instruction.op0_register()),
        _ => flow::masked(instruction).map(|(_, _, mask)| mask),
    }
}

pub enum Action {
    Move(Move),
    /// The vote for a query, by its index. It says whether the operand is a literal.
    Vote(usize, bool),
}

pub struct TagStep<'a> {
    pub site: SiteId,
    /// The function that has the site.
    pub function: Option<&'a str>,
    /// Whether it is a `push`, which mostly saves the value of another function.
    pub is_push: bool,
    /// Where the value of the register that it reads is among the block's probed words.
    pub word: u32,
    /// For a `cmov`, where its result is, if the next instruction is in the block.
    pub result_word: Option<u32>,
    pub action: Action,
}

pub struct TagPlan<'a> {
    length: u32,
    pub steps: Vec<TagStep<'a>>,
    /// How many words its probes read.
    pub words: usize,
    /// As in [`Move::written`].
    pub written: u64,
    pub outline: Outline,
    /// One with the same first site. Batches and faults cut blocks to other lengths.
    other: Slot<'a>,
}

type Slot<'a> = OnceLock<Box<TagPlan<'a>>>;

/// The plans for some queries.
pub struct Plans<'a> {
    pub tags: Arc<Tags<'a>>,
    wants: &'a Wants,
    pub queries: Vec<Query>,
    /// As in [`Finder::find`](super::Finder::find).
    pub objects: Vec<ObjectKey>,
    /// By first site.
    made: Vec<Slot<'a>>,
}

impl<'a> Plans<'a> {
    pub fn new(
        tags: Arc<Tags<'a>>,
        wants: &'a Wants,
        queries: Vec<Query>,
        objects: Vec<ObjectKey>,
    ) -> Self {
        let made = (0..tags.program.site_count()).map(|_| Slot::new()).collect();
        Self { tags, wants, queries, objects, made }
    }

    #[inline]
    pub fn of(&self, block: Block) -> &TagPlan<'a> {
        let mut slot = &self.made[block.first.index()];
        loop {
            let plan = slot.get_or_init(|| self.make(block).into());
            if plan.length == block.length {
                return plan;
            }
            slot = &plan.other;
        }
    }

    #[cold]
    fn make(&self, block: Block) -> TagPlan<'a> {
        let mut factory = InstructionInfoFactory::new();
        let mut steps = Vec::new();
        let mut words = 0;
        let mut written = 0;
        let word = |site, start: usize, register: Register| {
            let probe = self.wants.probe(site);
            let number = register.full_register().number() % 16;
            let offset =
                if register.is_gpr() { Probe::general_offset } else { Probe::vector_offset };
            (start + offset(probe, number)) as u32
        };
        let mut sites = self.tags.program.sites(block).peekable();
        while let Some(site) = sites.next() {
            let instruction = self.tags.program.instruction(site);
            let function = self.tags.function(site);
            let is_push = instruction.mnemonic() == Mnemonic::Push;
            let step = |word, result_word, action| TagStep {
                site,
                function,
                is_push,
                word,
                result_word,
                action,
            };
            let literal = self.tags.roles.loads_literal(site, instruction);
            let start = words;
            let end = words + self.wants.probe(site).words();
            for (index, query) in self.queries.iter().enumerate().filter(|(_, q)| q.site == site) {
                let word = query.register.map_or(0, |register| word(site, start, register));
                steps.push(step(word, None, Action::Vote(index, literal)));
            }
            let next = sites.peek().filter(|_| flow::selects(instruction));
            let result_word = next.map(|&next| word(next, end, instruction.op0_register()));
            let word = control(instruction).map_or(0, |register| word(site, start, register));
            for change in flow::moves(instruction, literal, &mut factory) {
                written |= change.written();
                steps.push(step(word, result_word, Action::Move(change)));
            }
            words = end;
        }
        let outline = Outline::of(block, &self.tags);
        TagPlan { length: block.length, steps, words, written, outline, other: Slot::new() }
    }
}
