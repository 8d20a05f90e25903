//! Accesses to the mirror from compiled code.
//!
//! A trace is untrusted, so every access is checked to lie within one allocated granule. Accesses at
//! constant distances from each other, as in a frame or a structure, share one check.

use std::{mem::offset_of, ops::Range};

use cranelift_codegen::ir::{InstBuilder, Value, condcodes::IntCC, types::*};
use iced_x86::{OpAccess, Register, UsedMemory};

use super::{
    Frame,
    emitter::{Emitter, integer_type, unaligned},
};
use crate::{
    AccessKind, Machine, Mirror,
    op::{FS_BASE, RSP},
    table::has_short_address,
};

/// The most bytes under one check. The more there are, the likelier they are in two granules.
const MOST_SPAN: i64 = 256;

/// A checked place in the mirror.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: Value,
    /// It lies at the sum of these.
    host: Value,
    offset: i32,
    pub size: usize,
}

/// What a place holds: one integer of its size, or above 8 bytes one or two vectors of two words.
pub type Content = Vec<Value>;

/// What a path knows of addresses.
#[derive(Clone, Default)]
pub struct Checked {
    windows: Vec<Window>,
    sums: Vec<(Indexing, Value)>,
}

/// The registers of an address that has an index.
#[derive(Clone, Copy, PartialEq)]
struct Indexing {
    base: Option<Value>,
    index: Value,
    scale: u32,
}

/// So many bytes from the address `root + start` on lie at `host`.
#[derive(Clone, Copy)]
struct Window {
    root: Value,
    start: u64,
    size: u64,
    host: Value,
}

impl Emitter<'_> {
    /// The address of the operand in memory, less its segment.
    pub fn effective_address(&mut self) -> Value {
        let instruction = self.instruction();
        let mut part = |register: Register| {
            register.is_gpr().then(|| self.general(register.full_register().number()))
        };
        let base = part(instruction.memory_base());
        let index = part(instruction.memory_index());
        let scale = instruction.memory_index_scale();
        let displacement = instruction.memory_displacement64();
        let address = match index.map(|index| self.indexed(base, index, scale)).or(base) {
            Some(sum) => self.plus(sum, displacement),
            None => self.constant(I64, displacement),
        };
        if has_short_address(instruction) { self.masked(address, 0xffff_ffff) } else { address }
    }

    fn indexed(&mut self, base: Option<Value>, index: Value, scale: u32) -> Value {
        let parts = Indexing { base, index, scale };
        if let Some(&(_, sum)) = self.path.checked.sums.iter().find(|known| known.0 == parts) {
            return sum;
        }
        let scaled = if scale == 1 { index } else { self.shifted_left(index, scale.ilog2()) };
        let sum = base.map_or(scaled, |base| self.at.ins().iadd(base, scaled));
        self.path.checked.sums.push((parts, sum));
        sum
    }

    /// The place of the operand in memory.
    pub fn operand_place(&mut self) -> Place {
        let instruction = self.instruction();
        let mut address = self.effective_address();
        let size = instruction.memory_size().size();
        if instruction.memory_segment() == Register::FS {
            let base = self.field(I64, Machine::GENERAL + 8 * usize::from(FS_BASE));
            address = self.at.ins().iadd(address, base);
        } else if instruction.memory_base() == Register::RIP {
            let offset = (instruction.memory_displacement64() as u32 & self.mirror_mask()) as usize;
            let within = offset % Mirror::GRANULE;
            if within + size <= Mirror::GRANULE {
                let table = self.granules();
                let entry = (offset / Mirror::GRANULE * 8) as i32;
                let host = self.at.ins().load(I64, unaligned(), table, entry);
                self.stop_unless(host);
                return Place { address, host, offset: within as i32, size };
            }
        }
        self.place(address, size)
    }

    /// It may stop the unit, so the instruction must have changed nothing yet.
    pub fn place(&mut self, address: Value, size: usize) -> Place {
        let (root, at) = self.root(address);
        let holds = |window: &Window| {
            let room = window.size.checked_sub(size as u64);
            window.root == root && room.is_some_and(|room| at.wrapping_sub(window.start) <= room)
        };
        let known = self.path.checked.windows.iter().copied().rfind(holds);
        let window = known.unwrap_or_else(|| {
            let span = self.span(size);
            let first = self.plus(address, span.start as u64);
            let size = (span.end - span.start) as u64;
            let host = self.check(first, size);
            let window = Window { root, start: at.wrapping_add_signed(span.start), size, host };
            if self.has_whole_granules() {
                self.path.checked.windows.push(window);
            }
            window
        });
        Place { address, host: window.host, offset: at.wrapping_sub(window.start) as i32, size }
    }

    /// Where some bytes lie in the host's memory.
    fn check(&mut self, address: Value, size: u64) -> Value {
        let mut offset = self.resized(address, I32);
        if self.mirror_mask() != u32::MAX {
            offset = self.masked(offset, self.mirror_mask().into());
        }
        let number = self.shifted_right(offset, Mirror::GRANULE.ilog2());
        let number = self.resized(number, I64);
        let entry = self.shifted_left(number, 3);
        let table = self.granules();
        let entry = self.at.ins().iadd(table, entry);
        let granule = self.at.ins().load(I64, unaligned(), entry, 0);
        self.stop_unless(granule);
        const { assert!(Mirror::GRANULE == 1 << 16) };
        let within = self.resized(offset, I16);
        let within = self.resized(within, I64);
        if size > 1 {
            let last = self.constant(I64, Mirror::GRANULE as u64 - size);
            let fits = self.at.ins().icmp(IntCC::UnsignedLessThanOrEqual, within, last);
            self.stop_unless(fits);
        }
        self.at.ins().iadd(granule, within)
    }

    /// A load costs less than a register of the host.
    fn granules(&mut self) -> Value {
        self.field(I64, Machine::FRAME + offset_of!(Frame, granules))
    }

    fn mirror_mask(&self) -> u32 {
        u32::MAX >> (32 - self.duties.mirror_bits)
    }

    /// A smaller mirror wraps within its granule, so that neighbours need not stay neighbours.
    fn has_whole_granules(&self) -> bool {
        u32::from(self.duties.mirror_bits) >= Mirror::GRANULE.ilog2()
    }

    /// The bytes around the current access that the rest of the block is likely to use. It is only a
    /// guess, on which no result depends.
    fn span(&mut self, size: usize) -> Range<i64> {
        let mut span = 0..size as i64;
        let &[own] = self.facts.info(self.instruction()).used_memory() else { return span };
        if !self.has_whole_granules() || own.segment() == Register::FS {
            return span;
        }
        let form = |used: &UsedMemory| (used.segment(), used.base(), used.index(), used.scale());
        let mut moved = own.displacement().wrapping_neg();
        for step in &self.steps[self.index..] {
            let info = self.facts.info(&step.instruction);
            for used in info.used_memory().iter().filter(|used| form(used) == form(&own)) {
                let start = moved.wrapping_add(used.displacement()) as i64;
                let end = start.saturating_add(used.memory_size().size() as i64);
                let wider = span.start.min(start)..span.end.max(end);
                if wider.end.saturating_sub(wider.start) <= MOST_SPAN {
                    span = wider;
                }
            }
            let written = info.used_registers().iter().filter(|it| it.access() != OpAccess::Read);
            let mut written = written.map(|used| used.register().full_register());
            let pushed = step.instruction.stack_pointer_increment();
            if own.base().is_gpr64() && own.base().number() == usize::from(RSP) && pushed != 0 {
                moved = moved.wrapping_add_signed(pushed.into());
            } else if written.any(|register| register == own.base() || register == own.index()) {
                break;
            }
        }
        span
    }

    /// Reads a place, without logging that.
    pub fn peek(&mut self, place: Place) -> Content {
        let ty = if place.size <= 8 { integer_type(place.size) } else { I64X2 };
        let offsets = (place.offset..place.offset + place.size as i32).step_by(16);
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
        for (offset, &part) in (place.offset..).step_by(16).zip(new) {
            self.at.ins().store(unaligned(), part, place.host, offset);
        }
    }
}
