//! What compiled code writes to the log.
//!
//! A path writes past the ends of the columns, and lengthens them only when it ends.

use std::mem::{offset_of, take};

use cranelift_codegen::ir::{InstBuilder, Value, types::*};

use super::{
    Frame,
    emitter::{Emitter, unaligned},
    memory::Place,
    native::{ACCESSES, BLOCK_ENDS, BLOCKS, COLUMNS, Column, OPERANDS, TRANSFERS, WIDE},
};
use crate::{Access, AccessKind, Block, Machine, Probe, Transfer, op::RSP};

/// The address of each column's end, once it has been loaded.
pub type Columns = [Option<Value>; COLUMNS];

fn column_offset(column: usize) -> usize {
    Machine::FRAME + offset_of!(Frame, columns) + column * size_of::<Column>()
}

fn length_offset(column: usize) -> usize {
    column_offset(column) + offset_of!(Column, length)
}

impl Emitter<'_> {
    pub fn log_access(&mut self, place: Place, kind: AccessKind, old: &[Value], new: &[Value]) {
        if !self.duties.log_accesses {
            return;
        }
        let old = self.keep(place, old);
        let value = if kind == AccessKind::Load { old } else { self.keep(place, new) };
        let field = |value: u64, offset: usize| value << (8 * (offset - offset_of!(Access, tag)));
        let rest = u64::from(self.steps[self.index].tag)
            | field(place.size as u64, offset_of!(Access, size))
            | field(kind as u64, offset_of!(Access, kind));
        let fields = [
            (offset_of!(Access, address), place.address),
            (offset_of!(Access, value), value),
            (offset_of!(Access, old), old),
            (offset_of!(Access, tag), self.constant(I64, rest)),
        ];
        self.append(ACCESSES, size_of::<Access>(), &fields);
    }

    /// Content in the form that an [`Access`] has for it.
    fn keep(&mut self, place: Place, content: &[Value]) -> Value {
        if place.size <= 8 {
            return self.resized(content[0], I64);
        }
        if self.duties.omit_wide {
            return self.constant(I64, 0);
        }
        let offset = self.rows::<u8>(WIDE);
        let fields = Vec::from_iter((0..).step_by(16).zip(content.iter().copied()));
        self.append(WIDE, place.size, &fields);
        offset
    }

    pub fn probe(&mut self, probe: Probe) {
        let mut fields = Vec::new();
        let mut size = 0;
        let mut push = |value, bytes| {
            fields.push((size, value));
            size += bytes;
        };
        for number in (0..16).filter(|number| probe.general >> number & 1 != 0) {
            push(self.general(number), 8);
        }
        for number in (0..16).filter(|number| probe.vectors >> number & 1 != 0) {
            let words = usize::from(probe.vector_words.min(4));
            for half in 0..words.div_ceil(2) {
                match self.half(number, half) {
                    both if 2 * half + 1 < words => push(both, 16),
                    both => push(self.at.ins().extractlane(both, 0), 8),
                }
            }
        }
        self.append(OPERANDS, size, &fields);
    }

    /// Enters what was logged in the columns' lengths.
    pub fn commit(&mut self) {
        for (column, size) in take(&mut self.path.logged).into_iter().enumerate() {
            if size > 0 {
                self.add_to_field(length_offset(column), size.into());
                self.path.columns[column] = None;
            }
        }
    }

    /// Without accesses, the caller fills in where the blocks end.
    pub fn log_block(&mut self) {
        let tag = self.constant(I32, self.steps[0].tag.into());
        let length = self.constant(I32, self.steps.len() as u64);
        let fields = [(offset_of!(Block, tag), tag), (offset_of!(Block, length), length)];
        self.append(BLOCKS, size_of::<Block>(), &fields);
        if self.duties.log_accesses {
            let accesses = self.rows::<Access>(ACCESSES);
            let accesses = self.resized(accesses, I32);
            self.append(BLOCK_ENDS, size_of::<u32>(), &[(0, accesses)]);
        }
    }

    pub fn log_transfer(&mut self, target: Value, slot: Option<Value>) {
        let blocks = self.rows::<Block>(BLOCKS);
        let fields = [
            (offset_of!(Transfer, tag), self.constant(I32, self.steps[self.index].tag.into())),
            (offset_of!(Transfer, blocks), self.resized(blocks, I32)),
            (offset_of!(Transfer, slot), slot.unwrap_or_else(|| self.general(RSP.into()))),
            (offset_of!(Transfer, target), target),
        ];
        self.append(TRANSFERS, size_of::<Transfer>(), &fields);
    }

    /// How many a column has by now.
    fn rows<T>(&mut self, column: usize) -> Value {
        const { assert!(size_of::<T>().is_power_of_two()) };
        let mut rows = self.field(I64, length_offset(column));
        if size_of::<T>() > 1 {
            rows = self.shifted_right(rows, size_of::<T>().ilog2());
        }
        self.plus(rows, u64::from(self.path.logged[column]) / size_of::<T>() as u64)
    }

    /// Writes a row of `size` bytes.
    fn append(&mut self, column: usize, size: usize, fields: &[(usize, Value)]) {
        let start = self.path.logged[column] as i32;
        for &(offset, value) in fields {
            let end = self.column_end(column);
            self.at.ins().store(unaligned(), value, end, start + offset as i32);
        }
        self.path.logged[column] += size as u32;
    }

    fn column_end(&mut self, column: usize) -> Value {
        let end = self.path.columns[column].unwrap_or_else(|| {
            let length = self.field(I64, length_offset(column));
            let start = self.field(I64, column_offset(column) + offset_of!(Column, start));
            self.at.ins().iadd(start, length)
        });
        *self.path.columns[column].insert(end)
    }
}
