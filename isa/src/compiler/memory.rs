//! Accesses to the mirror from compiled code.
//!
//! A trace is untrusted, so every access is checked to lie within one allocated granule. Accesses at
//! constant distances from each other, as in a frame or a structure, share one check.

use std::ops::Range;

use iced_x86::{ConditionCode, MemoryOperand, Register};

use super::{
    actions::{Action, Touch},
    address::{Address, Change, Form},
    assembler::{at, at_sum, emit},
    emitter::Emitter,
    frame::{WINDOWS, local},
    registers::{CURSOR, POINTER, SCRATCH, low},
};
use crate::Mirror;

/// The most bytes under one check. The more there are, the likelier they are in two granules.
const MOST_SPAN: i64 = 256;

const GRANULE: i64 = Mirror::GRANULE as i64;

/// So many bytes from a displacement on lie together in the host's memory.
#[derive(Clone, Copy)]
struct Window {
    form: Form,
    start: i64,
    size: i64,
}

/// By their places in the frame.
#[derive(Clone, Default)]
pub struct Windows {
    all: [Option<Window>; WINDOWS],
    /// The place that the next one takes if none is free.
    victim: usize,
}

impl Windows {
    /// Keeps those whose place is still known after an instruction.
    pub fn follow(&mut self, change: Change) {
        for place in &mut self.all {
            *place = place.and_then(|window| {
                Some(Window { start: window.start - window.form.growth(change)?, ..window })
            });
        }
    }

    /// The one that holds an access, and the offset in it.
    fn find(&self, touch: Touch) -> Option<(usize, i32)> {
        self.all.iter().enumerate().find_map(|(place, window)| {
            let window = window.filter(|window| window.form == touch.address.form)?;
            let offset = touch.address.displacement.checked_sub(window.start)?;
            (0..=window.size - touch.size as i64)
                .contains(&offset)
                .then_some((place, offset as i32))
        })
    }

    fn add(&mut self, window: Window) -> usize {
        let place = self.all.iter().position(Option::is_none).unwrap_or_else(|| {
            self.victim = (self.victim + 1) % WINDOWS;
            self.victim
        });
        self.all[place] = Some(window);
        place
    }
}

impl Emitter<'_> {
    /// Makes an access with `run`, which gets its place and must leave `POINTER` alone if it stores. The
    /// unit may stop first, so the instruction must have changed nothing yet.
    pub fn access(&mut self, touch: Touch, run: impl FnOnce(&mut Self, MemoryOperand)) {
        let place = at(POINTER, self.reach(touch));
        self.log_before(touch, place);
        run(self, place);
        self.log_after(touch, place);
    }

    /// Computes an address, and leaves the flags alone. It may change `SCRATCH` and `CURSOR`.
    pub fn address(&mut self, into: Register, Address { form, displacement }: Address) {
        if form.base.is_none() && form.index.is_none() {
            self.constant(into, displacement as u64);
        } else {
            let base = form.base.map_or(Register::None, |base| self.reading(base, SCRATCH));
            let (index, scale) = form
                .index
                .map_or((Register::None, 1), |(index, scale)| (self.reading(index, CURSOR), scale));
            let mut sum = at_sum(base, index, scale, displacement as i32);
            if form.base.is_none() {
                sum.displ_size = 8;
            }
            match form.is_short {
                true => emit!(self, Lea_r32_m, low(into, 4), sum),
                false => emit!(self, Lea_r64_m, into, sum),
            }
        }
        if form.is_in_fs {
            emit!(self, Mov_r64_rm64, CURSOR, local!(frame.fs_base));
            emit!(self, Lea_r64_m, into, at_sum(into, CURSOR, 1, 0));
        }
    }

    /// Has `POINTER` hold a checked place, and returns how far after it the access lies.
    fn reach(&mut self, touch: Touch) -> i32 {
        if let Some((place, offset)) = self.path.windows.find(touch) {
            if self.path.window != Some(place) {
                emit!(self, Mov_r64_rm64, POINTER, local!(windows[place]));
                self.path.window = Some(place);
            }
            return offset;
        }
        self.vacate_flags(self.at.live_before != 0);
        let Address { form, displacement } = touch.address;
        let offset = i64::from(displacement as u32 & self.mirror_mask());
        let (span, is_shared) =
            if form.is_constant() && offset % GRANULE <= GRANULE - touch.size as i64 {
                emit!(self, Mov_r64_rm64, POINTER, local!(frame.granules));
                emit!(self, Mov_r64_rm64, POINTER, at(POINTER, (offset / GRANULE * 8) as i32));
                self.stop_without_granule();
                (-(offset % GRANULE)..GRANULE - offset % GRANULE, true)
            } else {
                let (span, is_shared) = self.span(touch);
                // Only the low 32 bits matter, so the sum may wrap.
                let displacement = displacement.wrapping_add(span.start);
                self.check(Address { form, displacement }, span.end - span.start);
                (span, is_shared)
            };
        if is_shared && self.has_whole_granules() {
            let start = displacement.wrapping_add(span.start);
            let place = self.path.windows.add(Window { form, start, size: span.end - span.start });
            emit!(self, Mov_rm64_r64, local!(windows[place]), POINTER);
            self.path.window = Some(place);
        }
        -span.start as i32
    }

    /// Has `POINTER` hold where some bytes lie in the host's memory.
    fn check(&mut self, address: Address, size: i64) {
        const { assert!(Mirror::GRANULE == 1 << 16) };
        let (offset, number) = (low(SCRATCH, 4), low(POINTER, 4));
        self.address(SCRATCH, address);
        if self.mirror_mask() != u32::MAX {
            emit!(self, And_rm32_imm32, offset, self.mirror_mask());
        }
        emit!(self, Mov_r32_rm32, number, offset);
        emit!(self, Shr_rm32_imm8, number, 16);
        emit!(self, Mov_r64_rm64, CURSOR, local!(frame.granules));
        emit!(self, Mov_r64_rm64, POINTER, at_sum(CURSOR, POINTER, 8, 0));
        self.stop_without_granule();
        emit!(self, Movzx_r32_rm16, offset, low(SCRATCH, 2));
        if size > 1 {
            emit!(self, Cmp_rm32_imm32, offset, (GRANULE - size) as u32);
            self.stop_if(ConditionCode::a);
        }
        emit!(self, Add_r64_rm64, POINTER, SCRATCH);
    }

    fn stop_without_granule(&mut self) {
        emit!(self, Test_rm64_r64, POINTER, POINTER);
        self.stop_if(ConditionCode::e);
    }

    fn mirror_mask(&self) -> u32 {
        u32::MAX >> (32 - self.duties().mirror_bits)
    }

    /// A smaller mirror wraps within its granule, so that neighbours need not stay neighbours.
    fn has_whole_granules(&self) -> bool {
        u32::from(self.duties().mirror_bits) >= Mirror::GRANULE.ilog2()
    }

    /// The bytes around an access that the rest of the tree is likely to use, and whether it has any
    /// other access to them. It is only a guess, on which no result depends.
    fn span(&self, touch: Touch) -> (Range<i64>, bool) {
        let Address { form, displacement } = touch.address;
        let mut span = 0..touch.size as i64;
        if !self.has_whole_granules() || form.is_short {
            return (span, false);
        }
        let mut count = 0;
        let mut parts = vec![(self.at.block, self.at.index, displacement.wrapping_neg())];
        'parts: while let Some((block, first, mut moved)) = parts.pop() {
            for study in &self.studies[block][first..] {
                for other in study.touches.iter().flatten().filter(|it| it.address.form == form) {
                    let start = moved.wrapping_add(other.address.displacement);
                    let end = start.saturating_add(other.size as i64);
                    let wider = span.start.min(start)..span.end.max(end);
                    if wider.end.saturating_sub(wider.start) <= MOST_SPAN {
                        span = wider;
                        count += 1;
                    }
                }
                match form.growth(study.change) {
                    Some(growth) if !matches!(study.action, Action::Detour) => {
                        moved = moved.wrapping_add(growth);
                    }
                    _ => continue 'parts,
                }
            }
            parts.extend(self.paths.branches(block).map(|next| (next, 0, moved)));
        }
        (span, count > 1)
    }
}
