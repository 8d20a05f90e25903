//! The moves of whole blocks, made once, with the probes that they need.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Register};
use rewake_formats::trace::SiteId;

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

pub struct Step {
    pub site: SiteId,
    /// Where the value of the register that it reads is among the block's probed words.
    pub word: u32,
    /// For a `cmov`, where its result is, if the next instruction is in the block.
    pub result_word: Option<u32>,
    pub action: Action,
}

pub struct Plan {
    length: u32,
    pub steps: Vec<Step>,
    /// How many words its probes read.
    pub words: usize,
    pub role: Role,
    pub last: SiteId,
    pub returns: bool,
}

pub struct Plans<'a> {
    program: &'a Program,
    roles: Roles<'a>,
    wants: &'a Wants,
    queries: &'a [Query],
    factory: InstructionInfoFactory,
    /// By first site. Batches and faults cut blocks to other lengths.
    made: Vec<Vec<Plan>>,
}

impl<'a> Plans<'a> {
    pub fn new(
        subject: &Subject<'a>,
        names: &'a Names<'a>,
        wants: &'a Wants,
        queries: &'a [Query],
    ) -> Self {
        let (program, roles) = (subject.program, Roles::new(subject.trace, names));
        let made = (0..program.site_count()).map(|_| Vec::new()).collect();
        Self { program, roles, wants, queries, factory: InstructionInfoFactory::new(), made }
    }

    #[inline]
    pub fn of(&mut self, block: Block, tags: &mut Tags) -> &Plan {
        let first = block.first.index();
        let known = self.made[first].iter().position(|plan| plan.length == block.length);
        let index = known.unwrap_or_else(|| self.add(block, tags));
        &self.made[first][index]
    }

    #[cold]
    fn add(&mut self, block: Block, tags: &mut Tags) -> usize {
        let (mut steps, mut words, mut last) = (Vec::new(), 0, block.first);
        let word = |site, start: usize, register: Register| {
            let (probe, number) = (self.wants.probe(site), register.full_register().number() % 16);
            let offset =
                if register.is_gpr() { Probe::general_offset } else { Probe::vector_offset };
            (start + offset(probe, number)) as u32
        };
        let mut sites = self.program.sites(block).peekable();
        while let Some(site) = sites.next() {
            let instruction = self.program.instruction(site);
            tags.meet(site);
            let literal = self.roles.loads_literal(site, instruction);
            let (start, end) = (words, words + self.wants.probe(site).words());
            for (index, query) in self.queries.iter().enumerate().filter(|(_, q)| q.site == site) {
                let word = query.register.map_or(0, |register| word(site, start, register));
                let action = Action::Vote(index, literal);
                steps.push(Step { site, word, result_word: None, action });
            }
            let next = sites.peek().filter(|_| flow::selects(instruction));
            let result_word = next.map(|&next| word(next, end, instruction.op0_register()));
            let word = control(instruction).map_or(0, |register| word(site, start, register));
            let moves = flow::moves(instruction, literal, &mut self.factory).into_iter();
            steps.extend(moves.map(|m| Step { site, word, result_word, action: Action::Move(m) }));
            (words, last) = (end, site);
        }
        let returns = self.program.instruction(last).flow_control() == FlowControl::Return;
        let (role, plans) = (self.roles.of(block.first), &mut self.made[block.first.index()]);
        plans.push(Plan { length: block.length, steps, words, role, last, returns });
        plans.len() - 1
    }
}
