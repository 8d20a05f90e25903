//! What compiled code writes to the log.
//!
//! A path writes past the ends of the columns, and lengthens them only when it ends. Only that changes
//! the flags. All may change `SCRATCH` and `CURSOR`.

use std::mem::{offset_of, take};

use iced_x86::{EncodingKind, MemoryOperand, Register};

use super::{
    actions::Touch,
    assembler::{at, at_sum, emit},
    emitter::Emitter,
    frame::{ACCESSES, BLOCK_ENDS, BLOCKS, OPERANDS, TRANSFERS, WIDE, local},
    registers::{CURSOR, POINTER, SCRATCH, STACK, low},
};
use crate::{Access, AccessKind, Block, Probe, Transfer};

impl Emitter<'_> {
    /// Writes all of an access but what it stores.
    pub fn log_before(&mut self, touch: Touch, place: MemoryOperand) {
        if !self.duties().log_accesses {
            return;
        }
        self.address(SCRATCH, touch.address);
        self.put(ACCESSES, offset_of!(Access, address), SCRATCH);
        self.keep(touch.size, place);
        self.put(ACCESSES, offset_of!(Access, old), SCRATCH);
        if touch.kind == AccessKind::Load {
            self.put(ACCESSES, offset_of!(Access, value), SCRATCH);
        }
        let field = |value: u64, offset: usize| value << (8 * (offset - offset_of!(Access, tag)));
        let rest = u64::from(self.step().tag)
            | field(touch.size as u64, offset_of!(Access, size))
            | field(touch.kind as u64, offset_of!(Access, kind));
        self.constant(SCRATCH, rest);
        self.put(ACCESSES, offset_of!(Access, tag), SCRATCH);
    }

    pub fn log_after(&mut self, touch: Touch, place: MemoryOperand) {
        if !self.duties().log_accesses {
            return;
        }
        if touch.kind != AccessKind::Load {
            self.keep(touch.size, place);
            self.put(ACCESSES, offset_of!(Access, value), SCRATCH);
        }
        self.count(ACCESSES, size_of::<Access>());
    }

    /// Has `SCRATCH` hold the content of a place, in the form that an [`Access`] has for it.
    fn keep(&mut self, size: usize, place: MemoryOperand) {
        match size {
            1 => emit!(self, Movzx_r32_rm8, low(SCRATCH, 4), place),
            2 => emit!(self, Movzx_r32_rm16, low(SCRATCH, 4), place),
            4 => emit!(self, Mov_r32_rm32, low(SCRATCH, 4), place),
            8 => emit!(self, Mov_r64_rm64, SCRATCH, place),
            _ if self.duties().omit_wide => self.constant(SCRATCH, 0),
            _ => {
                for offset in (0..size).step_by(8) {
                    let word = at(POINTER, place.displacement as i32 + offset as i32);
                    emit!(self, Mov_r64_rm64, SCRATCH, word);
                    self.put(WIDE, offset, SCRATCH);
                }
                self.rows::<u8>(WIDE);
                self.count(WIDE, size);
            }
        }
    }

    pub fn probe(&mut self, probe: Probe) {
        for number in (0..16).filter(|number| probe.general >> number & 1 != 0) {
            let value = self.reading(number, SCRATCH);
            self.put(OPERANDS, 0, value);
            self.count(OPERANDS, 8);
        }
        let size = 8 * usize::from(probe.vector_words.min(4));
        // Intel's CPUs are slow to change between the two encodings.
        let is_legacy = self.instruction().encoding() == EncodingKind::Legacy;
        for number in (0..16).filter(|number| probe.vectors >> number & 1 != 0 && size > 0) {
            // It may write more than it counts, for which the column has room.
            let row = self.field(OPERANDS, 0);
            match size {
                17.. => emit!(self, VEX_Vmovups_ymmm256_ymm, row, Register::YMM0 + number),
                _ if is_legacy => emit!(self, Movups_xmmm128_xmm, row, Register::XMM0 + number),
                _ => emit!(self, VEX_Vmovups_xmmm128_xmm, row, Register::XMM0 + number),
            }
            self.count(OPERANDS, size);
        }
    }

    /// Enters what was logged in the columns' lengths.
    pub fn commit(&mut self) {
        for (column, size) in take(&mut self.path.logged).into_iter().enumerate() {
            if size > 0 {
                emit!(self, Add_rm64_imm32, local!(frame.ends[column]), size as i32);
            }
        }
        self.path.column = None;
    }

    /// Without accesses, the caller fills in where the blocks end.
    pub fn log_block(&mut self) {
        let field = |value: usize, offset: usize| (value as u64) << (8 * offset);
        let row = field(self.steps()[0].tag as usize, offset_of!(Block, tag))
            | field(self.steps().len(), offset_of!(Block, length));
        if self.duties().log_accesses {
            self.rows::<Access>(ACCESSES);
            self.put(BLOCK_ENDS, 0, low(SCRATCH, 4));
            self.count(BLOCK_ENDS, size_of::<u32>());
        }
        self.constant(SCRATCH, row);
        self.put(BLOCKS, 0, SCRATCH);
        self.count(BLOCKS, size_of::<Block>());
    }

    /// `POINTER` holds its target, and the stack pointer lies `popped` bytes above its slot.
    pub fn log_transfer(&mut self, popped: i32) {
        self.rows::<Block>(BLOCKS);
        self.put(TRANSFERS, offset_of!(Transfer, blocks), low(SCRATCH, 4));
        let tag = self.field(TRANSFERS, offset_of!(Transfer, tag));
        emit!(self, Mov_rm32_imm32, tag, self.step().tag);
        emit!(self, Lea_r64_m, SCRATCH, at(STACK, -popped));
        self.put(TRANSFERS, offset_of!(Transfer, slot), SCRATCH);
        self.put(TRANSFERS, offset_of!(Transfer, target), POINTER);
        self.count(TRANSFERS, size_of::<Transfer>());
    }

    /// Has `SCRATCH` hold how many rows a column has by now.
    fn rows<T>(&mut self, column: usize) {
        const { assert!(size_of::<T>().is_power_of_two()) };
        let end = self.field(column, 0).displacement as i32;
        emit!(self, Mov_r64_rm64, SCRATCH, local!(frame.negated_starts[column]));
        emit!(self, Lea_r64_m, SCRATCH, at_sum(CURSOR, SCRATCH, 1, end));
        if size_of::<T>() > 1 {
            emit!(self, VEX_Rorx_r64_rm64_imm8, SCRATCH, SCRATCH, size_of::<T>().ilog2());
        }
    }

    /// Writes a register of 4 or 8 bytes to a column's next row.
    fn put(&mut self, column: usize, offset: usize, value: Register) {
        let field = self.field(column, offset);
        match value.size() {
            4 => emit!(self, Mov_rm32_r32, field, value),
            _ => emit!(self, Mov_rm64_r64, field, value),
        }
    }

    /// A place in a column's next row.
    fn field(&mut self, column: usize, offset: usize) -> MemoryOperand {
        if self.path.column != Some(column) {
            emit!(self, Mov_r64_rm64, CURSOR, local!(frame.ends[column]));
            self.path.column = Some(column);
        }
        at(CURSOR, self.path.logged[column] as i32 + offset as i32)
    }

    fn count(&mut self, column: usize, size: usize) {
        self.path.logged[column] += size as u32;
    }
}
