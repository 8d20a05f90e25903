//! The shadow stack: what a window must know of the calls that began before it.
//!
//! Each frame is the address of a return slot on the program's stack, and the return address. A
//! frame ends when the stack pointer passes it, so `longjmp` and exceptions need no special care. The
//! low bits of the slot address mark frames whose end someone waits for. They also make the quick
//! test in `ret` fail, which brings it to [`Calls::prune`].

use iced_x86::{ConditionCode as If, code_asm::*};
use rewake_formats::{
    allocators::{ARGUMENTS, Allocator, Delivery},
    trace::OpenCall,
};

use super::{
    emitter::{Emitted, Emitter},
    routines::{STAMP_SIZE, from_block, keeping},
    state::*,
};

pub const FRAME_SIZE: i32 = 16;
/// The frame of the function that opens windows.
const OF_FUNCTION: u64 = 1;
/// The frame of an allocator has one of these marks, by its [`Delivery`].
const IN_REGISTER: i32 = 2;
const AS_STRING: i32 = 4;
const THROUGH_POINTER: i32 = IN_REGISTER | AS_STRING;
const OF_ALLOCATOR: i32 = THROUGH_POINTER;
const MARKS: u64 = 7;
/// How many of the innermost calls are kept for a heap block.
const ALLOCATION_DEPTH: i32 = 64;
/// Where the return addresses start in an [`Entry::AllocatorCall`]: after the stamp, the
/// [`allocator_tag`], the frame's slot and the arguments.
pub const ALLOCATION_CALLS: usize = STAMP_SIZE + (2 + ARGUMENTS) * 8;
/// The tag with which a `ret` goes to [`Calls::prune`]. A frame that ends otherwise has no result.
pub const AFTER_RETURN: u32 = 1;
/// Where an allocator's number is in its tag, above its frame's marks.
const NUMBER_SHIFT: u32 = 8;

/// Routines that blocks jump to as they do to `log`. They clobber the flags.
pub struct Calls {
    /// Ends every frame below the stack pointer.
    pub prune: u64,
    /// Logs the entry into an allocator, given its [`allocator_tag`].
    pub allocator: u64,
}

pub fn allocator_tag(allocator: Allocator) -> u32 {
    let marks = match allocator.delivery() {
        None => 0,
        Some(Delivery::Register) => IN_REGISTER,
        Some(Delivery::Pointer) => THROUGH_POINTER,
        Some(Delivery::String) => AS_STRING,
    };
    u32::from(allocator.number()) << NUMBER_SHIFT | marks as u32
}

pub fn allocator_of(tag: u64) -> Option<Allocator> {
    Allocator::from_number((tag >> NUMBER_SHIFT).try_into().ok()?)
}

/// The field at `offset` of the frame at `depth`.
pub fn frame(depth: AsmRegister64, offset: i32) -> AsmMemoryOperand {
    qword_ptr(depth + FRAMES.offset() + offset).gs()
}

pub(super) fn generate(e: &mut Emitter, stamp: u64) -> Emitted<Calls> {
    let prune = prune(e, stamp)?;
    let allocator = allocator(e, stamp)?;
    Ok(Calls { prune: from_block(e, prune)?, allocator: from_block(e, allocator)? })
}

fn prune(e: &mut Emitter, stamp: u64) -> Emitted<u64> {
    let start = e.here()?;
    let done = e.label();
    let not_allocator = e.label();
    keeping(e, &[rcx, rdx], |e| {
        let next = e.here()?;
        e.mov(rdx, DEPTH.q())?;
        e.mov(rcx, frame(rdx, 0))?;
        e.cmp(rcx, PROGRAM_STACK.q())?;
        e.jump_if(If::ae, done)?;
        e.sub(DEPTH.q(), FRAME_SIZE)?;

        e.test(ecx, OF_ALLOCATOR)?;
        e.jump_if(If::e, not_allocator)?;
        describe_return(e)?;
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

/// Prepares the [`Entry::AllocatorReturn`] for the frame whose first field is in rcx. It clobbers rcx
/// and rdx.
fn describe_return(e: &mut Emitter) -> Emitted {
    let field = |number: usize| STASH.plus(STAMP_SIZE + 8 * number).q();
    let result = field(1);
    let string_size = field(2);
    let done = e.label();
    let returns_it = e.label();
    e.mov(field(0), rcx)?;
    e.mov(result, 0)?;
    e.mov(string_size, 0)?;
    // Only after the function's own return do the registers hold its result.
    e.cmp(TAG.d(), AFTER_RETURN)?;
    e.jump_if(If::ne, done)?;
    e.lea(rdx, rcx + 8)?;
    e.and(rdx, !(MARKS as i32))?;
    e.cmp(rdx, PROGRAM_STACK.q())?;
    e.jump_if(If::ne, done)?;

    e.and(ecx, OF_ALLOCATOR)?;
    e.cmp(ecx, THROUGH_POINTER)?;
    e.jump_if(If::ne, returns_it)?;
    // Only after success is the pointer known to be good.
    e.test(eax, eax)?;
    e.jump_if(If::ne, done)?;
    e.mov(rdx, RESULT_POINTER.q())?;
    e.mov(rdx, qword_ptr(rdx))?;
    e.mov(result, rdx)?;
    e.jump(done)?;

    e.bind(returns_it)?;
    e.mov(result, rax)?;
    e.cmp(ecx, AS_STRING)?;
    e.jump_if(If::ne, done)?;
    e.test(rax, rax)?;
    e.jump_if(If::e, done)?;
    e.xor(edx, edx)?;
    let next_byte = e.here()?;
    e.inc(rdx)?;
    e.cmp(byte_ptr(rax + rdx - 1), 0)?;
    e.jump_if(If::ne, next_byte)?;
    e.mov(string_size, rdx)?;

    e.bind(done)?;
    e.mov(TAG.d(), Tag { entry: Entry::AllocatorReturn, size: STAMP_SIZE + 24, index: 0 }.encode())
}

fn allocator(e: &mut Emitter, stamp: u64) -> Emitted<u64> {
    let start = e.here()?;
    let marked = e.label();
    let copied = e.label();
    let field = |number: usize| STASH.plus(STAMP_SIZE + 8 * number).q();
    keeping(e, &[rax, rcx, rdx], |e| {
        e.mov(eax, TAG.d())?;
        e.mov(field(0), rax)?;
        for (number, argument) in (2..).zip([rdi, rsi, rdx, rcx]) {
            e.mov(field(number), argument)?;
        }
        e.mov(rdx, DEPTH.q())?;
        e.mov(rcx, frame(rdx, 0))?;
        e.mov(field(1), rcx)?;
        e.xor(ecx, ecx)?;
        e.and(eax, OF_ALLOCATOR)?;
        e.jump_if(If::e, copied)?;
        // A function that another has jumped to shares its frame, and the first one counts.
        e.test(frame(rdx, 0), OF_ALLOCATOR)?;
        e.jump_if(If::ne, marked)?;
        e.or(frame(rdx, 0), rax)?;
        e.cmp(eax, THROUGH_POINTER)?;
        e.jump_if(If::ne, marked)?;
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
