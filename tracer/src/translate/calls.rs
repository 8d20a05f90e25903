//! What blocks do so that a window can open later: keep the shadow stack, and watch functions.

use iced_x86::ConditionCode as If;

use super::{block::Translator, plan::Hook};
use crate::runtime::{
    calls::{AFTER_RETURN, FRAME_SIZE, allocator_tag, frame},
    emitter::{Emitted, Gpr},
    routines::routines,
    state::{self, MAX_DEPTH, Parked},
};

impl Translator<'_> {
    /// At the start of a block that begins a watched function.
    pub fn hook(&mut self, hook: Hook) -> Emitted {
        self.free_flags()?;
        if hook.opens_window {
            let ip = self.plan.start;
            let entered = self.out_of_line(move |t| t.park(Parked::FunctionEntry, ip));
            self.e.cmp(state::FUNCTION_DEPTH.q(), 0)?;
            self.e.jump_if(If::e, entered)?;
        }
        match hook.allocator {
            Some(allocator) => {
                self.call_routine(routines().calls.allocator, allocator_tag(allocator), None)
            }
            None => Ok(()),
        }
    }

    /// After a `call` has pushed its return address.
    pub fn push_frame(&mut self, return_address: u64) -> Emitted {
        self.free_flags()?;
        // Ending a stale frame may use up the budget in its slot.
        self.budget = None;
        let depth = self.scratch()?;
        let full = self.e.label();
        let again = self.e.here()?;
        self.e.load(8, depth, state::DEPTH)?;
        self.e.cmp(frame(depth.q(), 0), Gpr::RSP.q())?;
        // An earlier frame at this slot has ended without a `ret`.
        let stale = self.out_of_line(move |t| {
            t.move_stack(8)?;
            t.call_routine(routines().calls.prune, 0, None)?;
            t.move_stack(-8)?;
            t.e.jump(again)
        });
        self.e.jump_if(If::be, stale)?;
        self.e.add(depth.d(), FRAME_SIZE)?;
        self.e.cmp(depth.d(), MAX_DEPTH as i32)?;
        self.e.jump_if(If::a, full)?;
        self.e.store(8, state::DEPTH, depth)?;
        self.e.mov(frame(depth.q(), 0), Gpr::RSP.q())?;
        self.e.relocations.is_pinned = true;
        for (half, offset) in [(return_address as u32, 8), ((return_address >> 32) as u32, 12)] {
            self.e.mov(iced_x86::code_asm::dword_ptr(frame(depth.q(), offset)), half)?;
        }
        self.e.bind(full).map(drop)
    }

    /// Moves the stack pointer for a `ret`, and ends its frame.
    pub fn pop_frame(&mut self, bytes: i64) -> Emitted {
        self.free_flags()?;
        // Ending a frame may use up the budget in its slot.
        self.budget = None;
        let depth = self.scratch_among(!Gpr::RAX.bit())?;
        let done = self.e.label();
        self.e.load(8, depth, state::DEPTH)?;
        self.e.cmp(frame(depth.q(), 0), Gpr::RSP.q())?;
        self.move_stack(bytes)?;
        let unusual = self.out_of_line(move |t| {
            if t.displaced.general & Gpr::RAX.bit() != 0 {
                t.e.load(8, Gpr::RAX, state::home(0))?;
            }
            t.call_routine(routines().calls.prune, AFTER_RETURN, None)?;
            t.e.jump(done)
        });
        self.e.jump_if(If::ne, unusual)?;
        self.e.sub(state::DEPTH.q(), FRAME_SIZE)?;
        self.e.bind(done).map(drop)
    }
}
