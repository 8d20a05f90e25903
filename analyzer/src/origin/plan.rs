//! The moves of whole blocks, made once, with the probes that they need.

use std::sync::OnceLock;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register};
use rewake_formats::trace::{SiteId, Trace};

use super::{
    Query,
    flow::{self, Move},
    roles::{Role, Roles},
    shuffles::{self, Steering},
    tags::Tags,
};
use crate::{
    events::{Block, Probe, Program, Wants},
    names::Names,
    subject::Subject,
};

/// All that the search reads of a replay.
pub fn wants(program: &Program, queries: &[Query]) -> Wants {
    let mut wants = Wants::default();
    (wants.blocks, wants.accesses, wants.values) = (true, true, true);
    let mut read = |site, register: Register| {
        let (bit, vector_words) =
            (1 << (register.full_register().number() % 16), register.size() / 8);
        let probe = match register.is_gpr() {
            true => Probe { general: bit, ..Probe::default() },
            false => Probe { general: 0, vectors: bit, vector_words: vector_words.min(4) as u8 },
        };
        wants.add_probe(site, probe);
    };
    for (site, instruction) in program.instructions() {
        if let Some(register) = control(instruction) {
            read(site, register);
        }
        if let Some(next) = program.next(site).filter(|_| flow::selects(instruction)) {
            read(next, instruction.op0_register());
        }
    }
    for query in queries {
        query.register.into_iter().for_each(|register| read(query.site, register));
    }
    wants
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

pub struct Step<'a> {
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

pub struct Plan<'a> {
    length: u32,
    pub steps: Vec<Step<'a>>,
    /// How many words its probes read.
    pub words: usize,
    /// As in [`Move::written`].
    pub written: u64,
    pub role: Role,
    pub last: SiteId,
    pub returns: bool,
    /// One with the same first site. Batches and faults cut blocks to other lengths.
    other: Slot<'a>,
}

type Slot<'a> = OnceLock<Box<Plan<'a>>>;

/// What all taggings know of the program.
pub struct Plans<'a> {
    pub trace: &'a Trace,
    pub tags: &'a Tags<'a>,
    pub roles: Roles<'a>,
    program: &'a Program,
    wants: &'a Wants,
    queries: &'a [Query],
    /// By first site.
    made: Vec<Slot<'a>>,
}

impl<'a> Plans<'a> {
    pub fn new(
        subject: &Subject<'a>,
        names: &'a Names<'a>,
        tags: &'a Tags<'a>,
        wants: &'a Wants,
        queries: &'a [Query],
    ) -> Self {
        let Subject { trace, program, .. } = *subject;
        let made = (0..program.site_count()).map(|_| Slot::new()).collect();
        Self { trace, tags, roles: Roles::new(trace, names), program, wants, queries, made }
    }

    #[inline]
    pub fn of(&self, block: Block) -> &Plan<'a> {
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
    fn make(&self, block: Block) -> Plan<'a> {
        let mut factory = InstructionInfoFactory::new();
        let (mut steps, mut words, mut last) = (Vec::new(), 0, block.first);
        let mut written = 0;
        let word = |site, start: usize, register: Register| {
            let (probe, number) = (self.wants.probe(site), register.full_register().number() % 16);
            let offset =
                if register.is_gpr() { Probe::general_offset } else { Probe::vector_offset };
            (start + offset(probe, number)) as u32
        };
        let mut sites = self.program.sites(block).peekable();
        while let Some(site) = sites.next() {
            let instruction = self.program.instruction(site);
            let function = self.tags.function(site);
            let is_push = instruction.mnemonic() == Mnemonic::Push;
            let step = |word, result_word, action| Step {
                site,
                function,
                is_push,
                word,
                result_word,
                action,
            };
            let literal = self.roles.loads_literal(site, instruction);
            let (start, end) = (words, words + self.wants.probe(site).words());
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
            (words, last) = (end, site);
        }
        let returns = self.program.instruction(last).flow_control() == FlowControl::Return;
        let role = self.roles.of(block.first);
        Plan {
            length: block.length,
            steps,
            words,
            written,
            role,
            last,
            returns,
            other: Slot::new(),
        }
    }
}
