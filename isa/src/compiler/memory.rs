//! Accesses to the mirror from compiled code, and what it writes to the log.
//!
//! A trace is untrusted, so every access is checked to lie within one allocated granule.

use std::mem::offset_of;

use cranelift_codegen::ir::{InstBuilder, Value, condcodes::IntCC, types::*};
use iced_x86::Register;

use super::{
    Frame,
    emitter::{Emitter, integer_type, unaligned},
    native::Column,
};
use crate::{
    Access, AccessKind, Machine, Mirror, Probe,
    machine::{Block, Transfer},
    op::{FS_BASE, RSP},
    table::has_short_address,
};

/// A checked place in the mirror.
#[derive(Clone, Copy)]
pub struct Place {
    address: Value,
    host: Value,
    size: usize,
}

/// What a place holds: one integer of its size, or above 8 bytes one or two vectors of two words.
pub type Content = Vec<Value>;

/// The frame's fields that have been loaded.
#[derive(Default)]
pub struct Columns {
    mirror: Option<(Value, Value)>,
    /// For the accesses, the wide bytes and the operands: the length, and the address of the end.
    ends: [Option<(Value, Value)>; 3],
}

const ACCESSES: usize = 0;
const WIDE: usize = 1;
const OPERANDS: usize = 2;
const BLOCKS: usize = 3;
const TRANSFERS: usize = 4;

fn column_offset(column: usize) -> usize {
    Machine::FRAME + offset_of!(Frame, columns) + column * size_of::<Column>()
}

impl Emitter<'_> {
    /// The address of the operand in memory, less its segment.
    pub fn effective_address(&mut self) -> Value {
        let instruction = self.instruction();
        let mut part = |register: Register| {
            register.is_gpr().then(|| self.general(register.full_register().number()))
        };
        let (base, index) = (part(instruction.memory_base()), part(instruction.memory_index()));
        let index = index.map(|index| match instruction.memory_index_scale() {
            1 => index,
            scale => self.shifted_left(index, scale.ilog2()),
        });
        let displacement = instruction.memory_displacement64();
        let address = match base.into_iter().chain(index).reduce(|a, b| self.at.ins().iadd(a, b)) {
            Some(sum) => self.plus(sum, displacement),
            None => self.constant(I64, displacement),
        };
        if has_short_address(instruction) { self.masked(address, 0xffff_ffff) } else { address }
    }

    /// The place of the operand in memory.
    pub fn operand_place(&mut self) -> Place {
        let mut address = self.effective_address();
        if self.instruction().memory_segment() == Register::FS {
            let base = self.field(I64, Machine::GENERAL + 8 * usize::from(FS_BASE));
            address = self.at.ins().iadd(address, base);
        }
        self.place(address, self.instruction().memory_size().size())
    }

    /// It may stop the unit, so the instruction must have changed nothing yet.
    pub fn place(&mut self, address: Value, size: usize) -> Place {
        let mirror = self.columns.mirror.unwrap_or_else(|| {
            let granules = self.field(I64, Machine::FRAME + offset_of!(Frame, granules));
            (granules, self.field(I32, Machine::FRAME + offset_of!(Frame, mask)))
        });
        let (granules, mask) = *self.columns.mirror.insert(mirror);
        let low = self.resized(address, I32);
        let offset = self.at.ins().band(low, mask);
        let number = self.shifted_right(offset, Mirror::GRANULE.ilog2());
        let number = self.resized(number, I64);
        let entry = self.shifted_left(number, 3);
        let entry = self.at.ins().iadd(granules, entry);
        let granule = self.at.ins().load(I64, unaligned(), entry, 0);
        self.stop_unless(granule);
        let within = self.masked(offset, Mirror::GRANULE as u64 - 1);
        if size > 1 {
            let last = self.constant(I32, (Mirror::GRANULE - size) as u64);
            let fits = self.at.ins().icmp(IntCC::UnsignedLessThanOrEqual, within, last);
            self.stop_unless(fits);
        }
        let within = self.resized(within, I64);
        Place { address, host: self.at.ins().iadd(granule, within), size }
    }

    /// Reads a place, without logging that.
    pub fn peek(&mut self, place: Place) -> Content {
        let ty = if place.size <= 8 { integer_type(place.size) } else { I64X2 };
        let offsets = (0..place.size as i32).step_by(16);
        offsets.map(|offset| self.at.ins().load(ty, unaligned(), place.host, offset)).collect()
    }

    pub fn load(&mut self, place: Place) -> Content {
        let content = self.peek(place);
        self.log_access(place, AccessKind::Load, &content, &[]);
        content
    }

    pub fn store(&mut self, place: Place, new: &[Value]) {
        let is_kept = self.duties.log_accesses && (place.size <= 8 || !self.duties.omit_wide);
        let old = if is_kept { self.peek(place) } else { Vec::new() };
        self.replace(place, AccessKind::Store, &old, new);
    }

    pub fn replace(&mut self, place: Place, kind: AccessKind, old: &[Value], new: &[Value]) {
        self.log_access(place, kind, old, new);
        for (offset, &part) in (0..).step_by(16).zip(new) {
            self.at.ins().store(unaligned(), part, place.host, offset);
        }
    }

    fn log_access(&mut self, place: Place, kind: AccessKind, old: &[Value], new: &[Value]) {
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
        self.append(ACCESSES, self.logged.accesses, &fields);
        self.logged.accesses += size_of::<Access>() as u32;
    }

    /// Content in the form that an [`Access`] has for it.
    fn keep(&mut self, place: Place, content: &[Value]) -> Value {
        if place.size <= 8 {
            return self.resized(content[0], I64);
        }
        if self.duties.omit_wide {
            return self.constant(I64, 0);
        }
        let start = self.logged.wide;
        self.append(
            WIDE,
            start,
            &(0..).step_by(16).zip(content.iter().copied()).collect::<Vec<_>>(),
        );
        self.logged.wide += place.size as u32;
        let length = self.end(WIDE).0;
        self.plus(length, start.into())
    }

    pub fn probe(&mut self, probe: Probe) {
        let (mut fields, mut size) = (Vec::new(), 0);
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
        self.append(OPERANDS, self.logged.operands, &fields);
        self.logged.operands += size as u32;
    }

    /// Enters what was logged in the columns' lengths.
    pub fn commit(&mut self) {
        let logged = std::mem::take(&mut self.logged);
        for (column, size) in
            [logged.accesses, logged.wide, logged.operands].into_iter().enumerate()
        {
            if size > 0 {
                let length = self.end(column).0;
                self.lengthen(column, length, size as usize);
                self.columns.ends[column] = None;
            }
        }
    }

    /// Its accesses must be committed.
    pub fn log_block(&mut self) {
        const { assert!(offset_of!(Block, length) == offset_of!(Block, tag) + 4) };
        let run = u64::from(self.steps[0].tag) | (self.steps.len() as u64) << 32;
        let fields = [
            (offset_of!(Block, tag), self.constant(I64, run)),
            (offset_of!(Block, accesses), self.rows::<Access>(ACCESSES)),
        ];
        self.push_row(BLOCKS, size_of::<Block>(), &fields);
    }

    pub fn log_transfer(&mut self, target: Value) {
        let blocks = self.rows::<Block>(BLOCKS);
        let fields = [
            (offset_of!(Transfer, tag), self.constant(I32, self.steps[self.index].tag.into())),
            (offset_of!(Transfer, blocks), self.resized(blocks, I32)),
            (offset_of!(Transfer, stack_pointer), self.general(RSP.into())),
            (offset_of!(Transfer, target), target),
        ];
        self.push_row(TRANSFERS, size_of::<Transfer>(), &fields);
    }

    fn rows<T>(&mut self, column: usize) -> Value {
        const { assert!(size_of::<T>().is_power_of_two()) };
        let bytes = self.field(I64, column_offset(column) + offset_of!(Column, length));
        self.shifted_right(bytes, size_of::<T>().ilog2())
    }

    fn push_row(&mut self, column: usize, size: usize, fields: &[(usize, Value)]) {
        let (length, end) = self.load_end(column);
        for &(offset, value) in fields {
            self.at.ins().store(unaligned(), value, end, offset as i32);
        }
        self.lengthen(column, length, size);
    }

    fn lengthen(&mut self, column: usize, length: Value, by: usize) {
        let length = self.plus(length, by as u64);
        self.set_field(column_offset(column) + offset_of!(Column, length), length);
    }

    /// Writes past the end of a column.
    fn append(&mut self, column: usize, start: u32, fields: &[(usize, Value)]) {
        for &(offset, value) in fields {
            let end = self.end(column).1;
            self.at.ins().store(unaligned(), value, end, start as i32 + offset as i32);
        }
    }

    fn end(&mut self, column: usize) -> (Value, Value) {
        let end = self.columns.ends[column].unwrap_or_else(|| self.load_end(column));
        *self.columns.ends[column].insert(end)
    }

    fn load_end(&mut self, column: usize) -> (Value, Value) {
        let length = self.field(I64, column_offset(column) + offset_of!(Column, length));
        let start = self.field(I64, column_offset(column) + offset_of!(Column, start));
        (length, self.at.ins().iadd(start, length))
    }
}
