//! Turns one instruction into operations.
//!
//! A model works on slots alone. An operand in memory or in a high byte is first staged in a spare
//! slot and written back afterwards, so one handler serves every form of an instruction.

use iced_x86::{EncodingKind, Instruction, OpKind, Register};

use crate::{
    AccessKind::{self, Load, Modify, Store},
    op::{ADDRESS, FS_BASE, Handler, Op, STAGE, Width, ZERO, either, handler, sized},
    table::has_short_address,
    transfer,
};

/// Which slots an operand in memory is staged in.
#[derive(Clone, Copy, PartialEq)]
pub enum File {
    General,
    Vector,
}

/// What a row of the table works with.
pub struct Lowering<'a> {
    pub instruction: &'a Instruction,
    /// The place of the instruction's mnemonic among those of its row.
    pub variant: usize,
    /// How many instructions come before it in the routine.
    pub index: u8,
    pub tag: u32,
    /// Whether any flag that it writes may be read.
    pub flags_live: bool,
    pub watched: bool,
    pub ops: &'a mut Vec<Op>,
    /// How many accesses it has made.
    pub accesses: u8,
    /// Whether [`ADDRESS`] holds the address of its memory operand.
    pub pinned: bool,
    /// The index among `ops` of its first plain load or store.
    pub plain_access: Option<usize>,
}

impl Lowering<'_> {
    /// A model on general registers. An immediate counts as an operand.
    pub fn integer(&mut self, run: Handler, role: AccessKind) {
        self.model(run, self.instruction.op_count(), [role, Load], File::General);
    }

    /// A model that reads and writes both its operands.
    pub fn exchange(&mut self, run: Handler) {
        self.pin_address();
        self.model(run, 2, [Modify, Modify], File::General);
    }

    /// A model on vectors. An immediate does not count as an operand.
    pub fn vector(&mut self, run: Handler, role: AccessKind) {
        self.model(run, self.places(), [role, Load], File::Vector);
    }

    /// A model on vectors whose operand in memory stands for a general register.
    pub fn mixed(&mut self, run: Handler) {
        self.model(run, self.places(), [Store, Load], File::General);
    }

    /// Stages `count` operands around `run`. Its slots are the first operand, then two sources,
    /// then a fourth operand. With fewer than three operands, the first is also the first source.
    pub fn model(&mut self, run: Handler, count: u32, roles: [AccessKind; 2], file: File) {
        let role = |operand: u32| roles.get(operand as usize).copied().unwrap_or(Load);
        // A fourth operand that is not encoded is xmm0.
        let mut slots = [ZERO, ZERO, ZERO, 0];
        for operand in 0..count {
            slots[operand as usize] = self.open(operand, role(operand), file);
        }
        if count < 3 {
            slots = [slots[0], slots[0], slots[1], 0];
        }
        let imm = self.immediate();
        let op = self.push(run);
        (op.slots, op.imm) = (slots, imm);
        for operand in (0..count).rev() {
            self.close(operand, role(operand), file);
        }
    }

    /// A model without operands.
    pub fn plain(&mut self, run: Handler) {
        self.push(run);
    }

    /// A model that may leave the routine for `target`.
    pub fn exit(&mut self, run: Handler, target: u64) {
        let index = self.index;
        let op = self.push(run);
        (op.wide, op.number) = (target, index);
    }

    pub fn push(&mut self, run: Handler) -> &mut Op {
        let instruction = self.instruction;
        let is_ymm = |operand| instruction.op_register(operand).is_ymm();
        let width = if instruction.encoding() == EncodingKind::Legacy {
            Width::Legacy
        } else if (0..instruction.op_count()).any(is_ymm) || self.memory_size() == 32 {
            Width::Ymm
        } else {
            Width::Xmm
        };
        let (tag, slots) = (self.tag, [ZERO; 4]);
        self.ops.push(Op {
            run,
            wide: 0,
            imm: 0,
            tag,
            slots,
            scale: 0,
            number: 0,
            kind: Load,
            width,
        });
        self.last()
    }

    pub fn last(&mut self) -> &mut Op {
        self.ops.last_mut().expect("an operation was pushed")
    }

    /// The slot that holds an operand, after staging it if need be.
    pub fn open(&mut self, operand: u32, role: AccessKind, file: File) -> u8 {
        let stage = STAGE + operand as u8;
        if self.is_memory(operand) {
            if role != Store {
                self.load(stage, role, file).width = match self.memory_size() {
                    32 => Width::Ymm,
                    _ => Width::Legacy,
                };
            }
            stage
        } else if self.is_high_byte(operand) {
            let run = handler!(|m, op| m.set(64, op.slots[0], m.get(16, op.slots[1]) >> 8));
            self.push(run).slots = [stage, self.register(operand), ZERO, ZERO];
            stage
        } else if self.instruction.op_kind(operand) == OpKind::Register {
            self.register(operand)
        } else {
            ZERO
        }
    }

    /// Writes a staged operand back.
    pub fn close(&mut self, operand: u32, role: AccessKind, file: File) {
        let stage = STAGE + operand as u8;
        if role != Load && self.is_memory(operand) {
            self.store(stage, role, file);
        } else if role != Load && self.is_high_byte(operand) {
            let run = handler!(|m, op| {
                m.set(16, op.slots[0], m.get(8, op.slots[1]) << 8 | m.get(8, op.slots[0]))
            });
            self.push(run).slots = [self.register(operand), stage, ZERO, ZERO];
        }
    }

    /// Loads the operand in memory into a slot, padded with zeros.
    pub fn load(&mut self, slot: u8, role: AccessKind, file: File) -> &mut Op {
        let pick =
            if file == File::General { transfer::load_general } else { transfer::load_vector };
        let run = pick(self.memory_size(), self.is_indexed(), self.watched);
        let op = self.operand_access(run, slot, role);
        // The store of a read-modify-write is the same access.
        self.accesses = op.number + u8::from(role != Modify);
        self.note_plain_access();
        self.last()
    }

    /// Stores a slot to the operand in memory.
    pub fn store(&mut self, slot: u8, role: AccessKind, file: File) -> &mut Op {
        let pick =
            if file == File::General { transfer::store_general } else { transfer::store_vector };
        self.operand_access(pick(self.memory_size(), self.is_indexed(), self.watched), slot, role);
        self.note_plain_access();
        self.last()
    }

    fn note_plain_access(&mut self) {
        self.plain_access.get_or_insert(self.ops.len() - 1);
    }

    /// The instruction's next access.
    pub fn access(&mut self, run: Handler, kind: AccessKind) -> &mut Op {
        let number = self.accesses;
        self.accesses += 1;
        let op = self.push(run);
        (op.number, op.kind) = (number, kind);
        op
    }

    /// The instruction's next access, to its operand in memory.
    pub fn operand_access(&mut self, run: Handler, slot: u8, kind: AccessKind) -> &mut Op {
        if has_short_address(self.instruction) || self.instruction.memory_segment() == Register::FS
        {
            self.pin_address();
        }
        self.access(run, kind);
        self.address_last(slot)
    }

    /// Computes the address of the operand in memory now, so that registers may change.
    pub fn pin_address(&mut self) {
        if self.pinned || !(0..self.instruction.op_count()).any(|operand| self.is_memory(operand)) {
            return;
        }
        self.effective_address(64, ADDRESS);
        if self.instruction.memory_segment() == Register::FS {
            self.plain(handler!(|m, _| {
                m.set(64, ADDRESS, m.get(64, ADDRESS).wrapping_add(m.get(64, FS_BASE)))
            }));
        }
        self.pinned = true;
    }

    /// Computes the address of the operand in memory, less its segment.
    pub fn effective_address(&mut self, bits: u32, slot: u8) {
        let bits = if has_short_address(self.instruction) { bits.min(32) } else { bits };
        self.push(sized!(
            bits,
            either!(
                INDEXED = self.is_indexed(),
                handler!(|m, op| m.set(BITS, op.slots[0], m.address(op, INDEXED)))
            )
        ));
        self.address_last(slot);
    }

    /// Gives the last operation a slot and the parts of the address.
    pub fn address_last(&mut self, slot: u8) -> &mut Op {
        let instruction = self.instruction;
        let part = |register: Register| match register {
            Register::None | Register::RIP | Register::EIP => ZERO,
            _ => register.number() as u8,
        };
        let (base, index, displacement) = match self.pinned {
            true => (ADDRESS, ZERO, 0),
            false => (
                part(instruction.memory_base()),
                part(instruction.memory_index()),
                instruction.memory_displacement64(),
            ),
        };
        let op = self.last();
        op.slots = [slot, base, index, ZERO];
        (op.scale, op.wide) = (instruction.memory_index_scale() as u8, displacement);
        op
    }

    pub fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    /// The slot of the register that holds an operand.
    pub fn register(&self, operand: u32) -> u8 {
        self.instruction.op_register(operand).full_register().number() as u8
    }

    /// The size of an operand. An immediate has that of the first operand.
    pub fn bits(&self, operand: u32) -> u32 {
        match self.instruction.op_kind(operand) {
            OpKind::Register => 8 * self.instruction.op_register(operand).size() as u32,
            OpKind::Memory => 8 * self.memory_size() as u32,
            _ => self.bits(0),
        }
    }

    /// The immediate, or 0.
    pub fn immediate(&self) -> i32 {
        let last = self.instruction.op_count().saturating_sub(1);
        self.instruction.try_immediate(last).unwrap_or(0) as i32
    }

    /// How many operands are in registers or memory.
    pub fn places(&self) -> u32 {
        let is_place = |kind: &OpKind| matches!(kind, OpKind::Register | OpKind::Memory);
        self.instruction.op_kinds().filter(is_place).count() as u32
    }

    fn memory_size(&self) -> usize {
        self.instruction.memory_size().size()
    }

    fn is_indexed(&self) -> bool {
        self.instruction.memory_index() != Register::None
    }

    fn is_high_byte(&self, operand: u32) -> bool {
        (Register::AH..=Register::BH).contains(&self.instruction.op_register(operand))
    }
}
