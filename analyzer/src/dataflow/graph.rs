//! The def-use graph of one block, with a number for each value in it.

use iced_x86::{Instruction, InstructionInfoFactory, OpKind, Register};

use super::{Locations, effects::Effects};

/// Names a value within a block. Moves, stores and reloads keep it.
pub type Value = usize;

/// The instructions of a block in order, each linked to those whose results it reads.
pub struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) values: usize,
}

/// One instruction.
pub struct Node {
    pub effects: Effects,
    /// One for each place that it reads.
    pub uses: Vec<Use>,
    /// The values that it leaves in registers or memory.
    pub results: Vec<Value>,
    /// If it stores, the value that the block had seen there.
    pub overwrites: Option<Value>,
    /// The places that still hold its results when the block ends.
    pub survivors: Locations,
}

/// A read of one place.
pub struct Use {
    pub place: Locations,
    pub is_address: bool,
    pub value: Value,
    /// The node that wrote the register or flag, if it is in the block.
    pub producer: Option<usize>,
}

/// Bytes of memory, such as a stack slot, named by the values that form their address.
#[derive(Clone, Copy, PartialEq)]
struct Cell {
    /// Segment, base, index and scale.
    anchor: (Register, Option<Value>, Option<Value>, u32),
    offset: u64,
    size: u64,
}

impl Cell {
    fn is_apart_from(&self, other: &Self) -> bool {
        self.anchor == other.anchor
            && self.offset.wrapping_sub(other.offset) >= other.size
            && other.offset.wrapping_sub(self.offset) >= self.size
    }
}

impl Node {
    /// The value of an operand.
    pub fn value(&self, operand: Locations) -> Option<Value> {
        let is_it = |used: &&Use| !used.is_address && used.place.overlaps(operand);
        self.uses.iter().find(is_it).map(|used| used.value)
    }
}

impl Graph {
    /// The most instructions in a graph. A longer block must be taken in pieces.
    pub const MAX_NODES: usize = 512;

    pub fn new<'a>(block: impl IntoIterator<Item = &'a Instruction>) -> Self {
        let mut builder = Builder {
            registers: std::array::from_fn(|place| (place, None)),
            cells: Vec::new(),
            values: Locations::COUNT,
        };
        let mut factory = InstructionInfoFactory::new();
        let add = |(index, instruction)| {
            builder.add(index, instruction, Effects::of(instruction, &mut factory))
        };
        let mut nodes: Vec<_> = block.into_iter().enumerate().map(add).collect();
        assert!(nodes.len() <= Self::MAX_NODES);
        for (number, place) in Locations::REGISTERS.each() {
            if let (_, Some(producer)) = builder.registers[number] {
                nodes[producer].survivors |= place;
            }
        }
        Self { nodes, values: builder.values }
    }

    /// The earlier nodes whose results a node reads, each with the operand. An address has none.
    pub fn inputs(&self, node: usize) -> impl Iterator<Item = (usize, Locations)> {
        self.nodes[node].uses.iter().filter_map(move |used| {
            let stored_it = |earlier: &Node| {
                earlier.effects.writes.overlaps(Locations::MEMORY)
                    && earlier.results.last() == Some(&used.value)
            };
            let input = match used.place {
                Locations::MEMORY => self.nodes[..node].iter().rposition(stored_it),
                _ => used.producer,
            };
            Some((input?, if used.is_address { Locations::NONE } else { used.place }))
        })
    }
}

/// What each place holds so far.
struct Builder {
    /// By place: the value, and the node that put it there.
    registers: [(Value, Option<usize>); Locations::COUNT],
    cells: Vec<(Cell, Value)>,
    values: usize,
}

impl Builder {
    fn add(&mut self, index: usize, instruction: &Instruction, effects: Effects) -> Node {
        let cell = self.cell(instruction);
        let mut uses = Vec::new();
        for (places, is_address) in [(effects.reads, false), (effects.address, true)] {
            for (number, place) in places.each() {
                let (value, producer) = match place {
                    Locations::MEMORY => (self.load(cell), None),
                    _ => self.registers[number],
                };
                uses.push(Use { place, is_address, value, producer });
            }
        }
        let survivors = Locations::NONE;
        let mut node = Node { effects, uses, results: Vec::new(), overwrites: None, survivors };
        let copied = node.effects.copies.and_then(|source| node.value(source));
        let mut flags = node.effects.writes - Locations::MEMORY;
        for &places in &node.effects.results {
            let value = copied.unwrap_or_else(|| self.fresh());
            places.each().for_each(|(number, _)| self.registers[number] = (value, Some(index)));
            node.results.push(value);
            flags = flags - places;
        }
        for (number, _) in flags.each() {
            self.registers[number] = (self.fresh(), Some(index));
        }
        if node.effects.writes.overlaps(Locations::MEMORY) {
            let value = copied.unwrap_or_else(|| self.fresh());
            node.overwrites = self.content(cell);
            self.cells.retain(|(other, _)| cell.is_some_and(|cell| cell.is_apart_from(other)));
            self.cells.extend(cell.zip(Some(value)));
            node.results.push(value);
        }
        node
    }

    fn fresh(&mut self) -> Value {
        self.values += 1;
        self.values - 1
    }

    fn content(&self, cell: Option<Cell>) -> Option<Value> {
        self.cells.iter().find(|(other, _)| Some(*other) == cell).map(|&(_, value)| value)
    }

    fn load(&mut self, cell: Option<Cell>) -> Value {
        self.content(cell).unwrap_or_else(|| {
            let value = self.fresh();
            self.cells.extend(cell.zip(Some(value)));
            value
        })
    }

    /// The instruction's memory operand, if that is all the memory that it touches.
    fn cell(&self, instruction: &Instruction) -> Option<Cell> {
        let size = instruction.memory_size().size() as u64;
        let is_plain = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !(instruction.is_stack_instruction() || instruction.is_vsib())
            && size > 0;
        let value = |register| Some(self.registers[Locations::of(register).each().next()?.0].0);
        let segment = match instruction.memory_segment() {
            segment @ (Register::FS | Register::GS) => segment,
            _ => Register::None,
        };
        let base = value(instruction.memory_base());
        let index = value(instruction.memory_index());
        let anchor = (segment, base, index, instruction.memory_index_scale());
        is_plain.then_some(Cell { anchor, offset: instruction.memory_displacement64(), size })
    }
}
