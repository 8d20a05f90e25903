//! The units that one thread runs.

use std::sync::LazyLock;

use super::{
    BasicBlock, MAX_UNIT_LENGTH,
    actions::{Student, Study},
    assembler::Assembler,
    can_compile,
    emitter::{Emitter, Path, Position},
    gate::Gate,
    halts::Halt,
    links::{Links, Start},
    native::{Appetite, BUDGET, Executable, Tables},
    paths::Paths,
};
use crate::Machine;

static GATE: LazyLock<Option<Gate>> = LazyLock::new(|| can_compile().then(Gate::new)?);

/// A unit's place in one [`Linked`].
#[derive(Clone, Copy)]
pub struct Entry(u32);

/// What a run did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// How many instructions retired.
    pub retired: usize,
    /// The tag of the last, unless it was a jump.
    pub last_tag: Option<u32>,
}

/// Compiled blocks, in executable memory of their own.
pub struct Linked {
    memory: Executable,
    links: Links,
    units: Vec<Unit>,
    halts: Vec<Halt>,
    /// That of all its units.
    appetite: Appetite,
}

struct Unit {
    start: Start,
    /// It does nothing unless so many instructions may run.
    least_budget: u32,
}

impl Linked {
    /// None if the host [cannot compile](can_compile), or allows no generated code.
    pub fn new() -> Option<Self> {
        let memory = Executable::new(GATE.as_ref()?)?;
        let links = Links::new(memory.leave);
        let appetite = Appetite::default();
        Some(Self { memory, links, units: Vec::new(), halts: Vec::new(), appetite })
    }

    /// The bytes of executable memory.
    pub fn size(&self) -> usize {
        self.memory.size()
    }

    /// Compiles blocks, each of which is among the [`targets`](BasicBlock::targets) of an earlier one.
    /// They must be able to [hold](BasicBlock::can_hold) their instructions. None if there is no room.
    pub fn compile(&mut self, blocks: &[BasicBlock]) -> Option<Entry> {
        let steps = || blocks.iter().flat_map(|block| &block.steps);
        assert!((1..=MAX_UNIT_LENGTH).contains(&steps().count()));
        assert!(steps().all(BasicBlock::can_hold));
        let mut student = Student::new();
        let study = |block: &BasicBlock| -> Vec<Study> {
            block.steps.iter().map(|step| student.study(&step.instruction)).collect()
        };
        let paths = Paths::new(blocks);
        let unit = self.units.len() as u32;
        let mut emitter = Emitter {
            code: Assembler::new(),
            paths: &paths,
            studies: &Vec::from_iter(blocks.iter().map(study)),
            unit,
            links: &mut self.links,
            halts: &mut self.halts,
            heads: Vec::new(),
            stubs: Vec::new(),
            at: Position::default(),
            path: Path::default(),
        };
        let offset = emitter.unit();
        let check = self.memory.add(&emitter.code.finish()?)?;
        let ip = blocks[0].ip();
        let start = Start { ip, cell: self.links.cell(ip), check, code: check + offset };
        self.units.push(Unit { start, least_budget: paths.prepaid(0) });
        let appetite = &mut self.appetite;
        appetite.logs_accesses |= blocks.iter().any(|block| block.duties.log_accesses);
        appetite.probed_words =
            steps().map(|step| step.probe.words()).fold(appetite.probed_words, usize::max);
        Some(Entry(unit))
    }

    /// Makes units return before they go on to another, until that is run again.
    pub fn unlink(&mut self) {
        self.units.iter().for_each(|unit| self.links.unlink(&unit.start));
    }

    /// Runs a unit and those that it leads to, for at most `most` instructions. It may end at any
    /// instruction before that, the first too. The machine's watch must be empty.
    #[inline]
    pub fn run(&mut self, entry: Entry, machine: &mut Machine, most: usize) -> Progress {
        let unit = &self.units[entry.0 as usize];
        if unit.least_budget as usize > most {
            return Progress::default();
        }
        self.links.link(&unit.start);
        let Self { links, halts, appetite, .. } = &*self;
        let tables =
            Tables { cells: &links.cells, links: &links.indirect, halts, appetite: *appetite };
        let budget = most.min(BUDGET) as i64;
        let mut left = budget;
        let mut address = unit.start.code;
        let stop = loop {
            match self.memory.run(address, machine, &mut left, &tables) {
                None => break None,
                Some(Halt::Stop(stop)) => break Some(stop),
                Some(Halt::Detour { routine, unit, offset }) => {
                    machine.run(routine);
                    address = self.units[*unit as usize].start.check + *offset as usize;
                }
            }
        };
        let mut progress = Progress { retired: (budget - left) as usize, last_tag: None };
        let log = &mut machine.log;
        if let Some(stop) = stop {
            machine.ip = stop.ip;
            progress.retired += stop.retired as usize;
            progress.last_tag = stop.block.map(|begun| begun.last_tag);
            log.blocks.extend(stop.block.filter(|begun| begun.is_logged).map(|begun| begun.block));
        }
        log.block_ends.resize(log.blocks.len(), log.accesses.len() as u32);
        progress
    }
}
