//! The shadow stack: what a window must know of the calls that began before it.
//!
//! Each frame is the address of a return slot on the program's stack, and the return address. A
//! frame ends when the stack pointer passes it, so `longjmp` and exceptions need no special care. The
//! low bits of the slot address mark frames whose end someone waits for. They also make the quick
//! test in `ret` fail, which brings it to [`Calls::prune`].

use iced_x86::{ConditionCode as If, code_asm::*};
use rewake_formats::trace::OpenCall;

use super::{
    emitter::{Emitted, Emitter},
    routines::{STAMP_SIZE, from_block, keeping},
    state::*,
};

pub const FRAME_SIZE: i32 = 16;
/// The frame of the function that opens windows.
const OF_FUNCTION: u64 = 1;
/// The frame of an allocator.
const OF_ALLOCATOR: i32 = 2;
/// The frame of an allocator that stores its result through a pointer.
const WITH_RESULT_POINTER: i32 = 4;
const MARKS: u64 = 7;
/// How many of the innermost calls are kept for a heap block.
const ALLOCATION_DEPTH: i32 = 64;
/// Where the return addresses start in an [`Entry::AllocatorCall`]: after the stamp, the
/// [`Allocator`], the frame's slot and three arguments.
pub const ALLOCATION_CALLS: usize = STAMP_SIZE + 5 * 8;

/// Routines that blocks jump to as they do to `log`. They clobber the flags.
pub struct Calls {
    /// Ends every frame below the stack pointer.
    pub prune: u64,
    /// Logs the entry into the [`Allocator`] whose number is in the tag's place.
    pub allocator: u64,
}

/// The field at `offset` of the frame at `depth`.
pub fn frame(depth: AsmRegister64, offset: i32) -> AsmMemoryOperand {
    qword_ptr(depth + FRAMES.offset() + offset).gs()
}

pub(super) fn generate(e: &mut Emitter, stamp: u64) -> Emitted<Calls> {
    let (prune, allocator) = (prune(e, stamp)?, allocator(e, stamp)?);
    Ok(Calls { prune: from_block(e, prune)?, allocator: from_block(e, allocator)? })
}

fn prune(e: &mut Emitter, stamp: u64) -> Emitted<u64> {
    let (start, done, not_allocator, has_result) = (e.here()?, e.label(), e.label(), e.label());
    keeping(e, &[rcx, rdx], |e| {
        let next = e.here()?;
        e.mov(rdx, DEPTH.q())?;
        e.mov(rcx, frame(rdx, 0))?;
        e.cmp(rcx, PROGRAM_STACK.q())?;
        e.jump_if(If::ae, done)?;
        e.sub(DEPTH.q(), FRAME_SIZE)?;

        e.test(ecx, OF_ALLOCATOR)?;
        e.jump_if(If::e, not_allocator)?;
        e.mov(rdx, rax)?;
        e.test(ecx, WITH_RESULT_POINTER)?;
        e.jump_if(If::e, has_result)?;
        // Only after a plain return with success is the pointer known to be good.
        e.lea(rdx, rcx + 8)?;
        e.and(rdx, !(MARKS as i32))?;
        e.cmp(rdx, PROGRAM_STACK.q())?;
        e.mov(edx, 0)?;
        e.jump_if(If::ne, has_result)?;
        e.test(eax, eax)?;
        e.jump_if(If::ne, has_result)?;
        e.mov(rdx, RESULT_POINTER.q())?;
        e.mov(rdx, qword_ptr(rdx))?;
        e.bind(has_result)?;
        e.mov(STASH.plus(STAMP_SIZE).q(), rcx)?;
        e.mov(STASH.plus(STAMP_SIZE + 8).q(), rdx)?;
        e.mov(
            TAG.d(),
            Tag { entry: Entry::AllocatorReturn, size: STAMP_SIZE + 16, index: 0 }.encode(),
        )?;
        e.call_to(stamp)?;

        e.bind(not_allocator)?;
        e.mov(rdx, DEPTH.q())?;
        e.add(rdx, OF_FUNCTION as i32)?;
        e.cmp(rdx, FUNCTION_DEPTH.q())?;
        e.jump_if(If::ae, next)?;
        // The thread has left the function: use up the budget, so that it parks at the block's end.
        e.mov(FUNCTION_DEPTH.q(), 0)?;
        e.mov(ATTENTION.q(), 1)?;
        e.xor(edx, edx)?;
        e.xchg(BUDGET.q(), rdx)?;
        e.add(BASE.q(), rdx)?;
        e.jump(next)?;
        e.bind(done).map(drop)
    })?;
    e.ret()?;
    Ok(start)
}

fn allocator(e: &mut Emitter, stamp: u64) -> Emitted<u64> {
    let (start, marked, copied) = (e.here()?, e.label(), e.label());
    let field = |number: usize| STASH.plus(STAMP_SIZE + 8 * number).q();
    keeping(e, &[rax, rcx, rdx], |e| {
        e.mov(eax, TAG.d())?;
        e.mov(field(0), rax)?;
        for (number, argument) in (2..).zip([rdi, rsi, rdx]) {
            e.mov(field(number), argument)?;
        }
        e.mov(rdx, DEPTH.q())?;
        e.mov(rcx, frame(rdx, 0))?;
        e.mov(field(1), rcx)?;
        e.xor(ecx, ecx)?;
        e.cmp(eax, Allocator::Free.number())?;
        e.jump_if(If::e, copied)?;
        e.or(frame(rdx, 0), OF_ALLOCATOR)?;
        e.cmp(eax, Allocator::PosixMemalign.number())?;
        e.jump_if(If::ne, marked)?;
        e.or(frame(rdx, 0), WITH_RESULT_POINTER)?;
        e.mov(RESULT_POINTER.q(), rdi)?;

        let next = e.bind(marked)?;
        e.test(edx, edx)?;
        e.jump_if(If::e, copied)?;
        e.mov(rax, frame(rdx, 8))?;
        e.mov(qword_ptr(rcx + STASH.plus(ALLOCATION_CALLS).offset()).gs(), rax)?;
        e.sub(edx, FRAME_SIZE)?;
        e.add(ecx, 8)?;
        e.cmp(ecx, 8 * ALLOCATION_DEPTH)?;
        e.jump_if(If::b, next)?;

        e.bind(copied)?;
        e.add(ecx, Tag { entry: Entry::AllocatorCall, size: ALLOCATION_CALLS, index: 0 }.encode())?;
        e.mov(TAG.d(), ecx)
    })?;
    e.jump(stamp)?;
    Ok(start)
}

/// The slot address in the first field of a frame.
pub fn slot_of(field: u64) -> u64 {
    field & !MARKS
}

/// The shadow stack of a parked thread.
impl Area {
    fn depth(&self) -> usize {
        (self.get(DEPTH) as usize).min(MAX_DEPTH) & !(FRAME_SIZE as usize - 1)
    }

    /// Starts it afresh, with a frame at the bottom that never ends.
    pub(super) fn reset_calls(&self) {
        self.set(FRAMES, u64::MAX);
    }

    /// Takes over the calls of the thread that forked this one.
    pub fn inherit_calls(&self, parent: &Self) {
        for offset in (0..parent.depth() + FRAME_SIZE as usize).step_by(8) {
            self.set(FRAMES.plus(offset), parent.get(FRAMES.plus(offset)));
        }
        self.set(DEPTH, parent.depth() as u64);
        self.set(FUNCTION_DEPTH, parent.get(FUNCTION_DEPTH));
    }

    /// Outermost first. Frames that the stack pointer has passed may still be among them.
    pub fn calls(&self) -> impl Iterator<Item = OpenCall> {
        (0..=self.depth()).step_by(FRAME_SIZE as usize).skip(1).map(|offset| OpenCall {
            stack_pointer: slot_of(self.get(FRAMES.plus(offset))),
            return_address: self.get(FRAMES.plus(offset + 8)),
        })
    }

    /// Adds a frame that no `call` made: a signal handler's.
    pub fn push_call(&self, call: OpenCall) {
        let depth = (self.depth() + FRAME_SIZE as usize).min(MAX_DEPTH);
        self.set(FRAMES.plus(depth), call.stack_pointer);
        self.set(FRAMES.plus(depth + 8), call.return_address);
        self.set(DEPTH, depth as u64);
    }

    /// Notes that the innermost frame is the function that opens windows.
    pub fn enter_function(&self) {
        let top = FRAMES.plus(self.depth());
        self.set(top, self.get(top) | OF_FUNCTION);
        self.set(FUNCTION_DEPTH, self.depth() as u64 + OF_FUNCTION);
    }

    pub fn is_in_function(&self) -> bool {
        self.get(FUNCTION_DEPTH) != 0
    }
}
