//! The routines that all translated blocks share. They are the same in every address space.

use std::sync::LazyLock;

use iced_x86::{ConditionCode as If, code_asm::*};

use rewake_formats::trace::MAX_RECORD_DISTANCE;

use super::{
    CACHE_ADDRESS, Mode, ROUTINES_OFFSET,
    calls::{self, Calls},
    emitter::{Emitted, Emitter, Gpr, Label},
    screen,
    state::*,
    syscall::{self, SyscallRoutine},
};
use crate::sys::host::{CLOCK_SHIFT, CPU_NUMBER_MASK};

/// The routines' code, which follows the look-up table, and their addresses.
pub struct Routines {
    pub code: Vec<u8>,
    /// Logs the stash under the tag, then goes back. Clobbers the flags.
    pub log: u64,
    /// The same, for a time stamp.
    pub stamp: u64,
    /// Goes to the program's next instruction, by the dispatch convention.
    pub dispatch: u64,
    /// Where the look-up of an unknown target ends.
    pub unknown_target: u64,
    /// Parks the thread for the reason in r9, by the dispatch convention.
    pub park: u64,
    /// Stops a parked thread again.
    pub stop_parked: u64,
    /// The instruction pointer of a thread that has stopped itself.
    pub stopped: u64,
    /// Lets a parked thread go on, after clearing its mirror if that is stale.
    pub resume: u64,
    /// A lone `syscall`, for the recorder's own use.
    pub bare_syscall: u64,
    /// The way into `syscall` for the program's own calls.
    pub screen: u64,
    pub syscall: SyscallRoutine,
    pub calls: Calls,
}

pub fn routines() -> &'static Routines {
    static ROUTINES: LazyLock<Routines> =
        LazyLock::new(|| generate().expect("the routines use only encodable instructions"));
    &ROUTINES
}

/// Parts that several routines are built from. They run on the routines' stack.
pub(super) struct Parts {
    /// Called to log the stash under the tag.
    pub append: u64,
    /// Called to log a stamp under the tag.
    pub stamp: u64,
    /// Jumped to with all registers in their slots: stops for the reason in rax.
    pub park_saved: u64,
    /// Jumped to with all registers in their slots: stops if asked to, and goes on.
    pub poll: u64,
}

fn generate() -> Emitted<Routines> {
    let mut emitter = Emitter::new(CACHE_ADDRESS + ROUTINES_OFFSET as u64);
    let e = &mut emitter;
    let (stop, stopped) = stop(e)?;
    let append = append(e, stop)?;
    let take_stamp = take_stamp(e, append)?;
    let log = from_block(e, append)?;
    let stamp = from_block(e, take_stamp)?;

    let dispatch_label = e.label();
    let resume_label = e.label();
    let unknown_target = e.here()?;
    ask_for_block(e, dispatch_label)?;
    e.mov(r9d, Parked::Lookup.number())?;
    let park = e.here()?;
    save_all(e)?;
    e.mov(eax, r9d)?;
    let park_saved = e.here()?;
    e.mov(PARKED.q(), rax)?;
    let stop_parked = e.here()?;
    e.mov(rsp, STACK_TOP.q())?;
    e.call_to(stop)?;
    e.jump(resume_label)?;

    let clear_mirror = e.here()?;
    e.mov(eax, libc::SYS_madvise as i32)?;
    e.mov(rdi, MIRROR_PAGES.q())?;
    e.mov(rsi, MIRROR_MASK.q())?;
    e.add(rsi, 1 + MIRROR_OVERHANG as i32)?;
    e.mov(edx, libc::MADV_DONTNEED)?;
    e.syscall()?;
    e.mov(MIRROR_IS_STALE.q(), 0)?;
    e.jump(resume_label)?;

    let tick = e.here()?;
    periodic_stamp(e, take_stamp)?;
    e.mov(eax, Parked::Attention.number())?;
    e.mov(rcx, BASE.q())?;
    e.add(rcx, MAX_RECORD_DISTANCE as i32 - STAMP_INTERVAL as i32)?;
    e.cmp(rcx, DEADLINE.q())?;
    e.jump_if(If::ae, park_saved)?;
    let poll = e.here()?;
    e.mov(eax, Parked::Attention.number())?;
    e.cmp(ATTENTION.q(), 0)?;
    e.jump_if(If::ne, park_saved)?;
    let resume = e.bind(resume_label)?;
    e.cmp(MIRROR_IS_STALE.q(), 0)?;
    e.jump_if(If::ne, clear_mirror)?;
    e.mov(PARKED.q(), 0)?;
    load_all(e)?;
    e.mov(r10, IP.q())?;
    e.mov(r11, BUDGET.q())?;
    e.mov(r9, NEXT_ENTRY.q())?;
    e.test(r9, r9)?;
    e.jump_if(If::e, dispatch_label)?;
    e.mov(NEXT_ENTRY.q(), 0)?;
    e.jmp(r9)?;

    let dispatch = e.bind(dispatch_label)?;
    e.test(r11, r11)?;
    e.jump_if(If::ns, tick)?;
    look_up(e, None)?;

    let bare_syscall = e.here()?;
    e.syscall()?;
    e.ud2()?;
    let poll = screen::after_call(e, park_saved, poll)?;
    let syscall = syscall::generate(e, &Parts { append, stamp: take_stamp, park_saved, poll })?;
    let screen = screen::before_call(e, park, syscall.start)?;
    let calls = calls::generate(e, take_stamp)?;
    Ok(Routines {
        code: emitter.finish()?.to_vec(),
        calls,
        log,
        stamp,
        dispatch,
        unknown_target,
        park,
        stop_parked,
        stopped,
        resume,
        bare_syscall,
        screen,
        syscall,
    })
}

/// Asks the recorder for the block at r10, and goes to `answered`. It falls through if the recorder
/// does not listen, or takes too long.
fn ask_for_block(e: &mut Emitter, answered: Label) -> Emitted {
    let unanswered = e.label();
    // A request for address 0 would look answered.
    e.test(r10, r10)?;
    e.jump_if(If::e, unanswered)?;
    e.mov(WANTED.q(), r10)?;
    e.xor(r9d, r9d)?;
    let again = e.here()?;
    e.cmp(r9, PATIENCE.q())?;
    e.jump_if(If::ae, unanswered)?;
    e.inc(r9)?;
    e.pause()?;
    e.cmp(WANTED.q(), 0)?;
    e.jump_if(If::ne, again)?;
    e.jump(answered)?;
    e.bind(unanswered)?;
    e.mov(WANTED.q(), 0)
}

/// Jumps to the first entry for the target in r10. Each indirect branch has its own copy, so that
/// the CPU predicts each by itself.
pub fn look_up(e: &mut Emitter, mode: Option<Mode>) -> Emitted {
    match mode {
        Some(mode) => e.constant(Gpr::R9, mode.table() / 8)?,
        None => e.load(8, Gpr::R9, TABLE)?,
    }
    // mov r9w, r10w; jmp [r9*8]
    e.copy(&[0x66, 0x45, 0x89, 0xd1, 0x42, 0xff, 0x24, 0xcd, 0, 0, 0, 0])
}

/// Copies the flags to their slot, through rax.
pub fn flags_to_their_slot(e: &mut Emitter) -> Emitted {
    // lahf; seto al
    e.copy(&[0x9f, 0x0f, 0x90, 0xc0])?;
    e.store(4, FLAGS, Gpr::RAX)
}

/// Sets the flags from their slot, through rax.
pub fn flags_from_their_slot(e: &mut Emitter) -> Emitted {
    e.load(4, Gpr::RAX, FLAGS)?;
    // add al, 0x7f; sahf
    e.copy(&[0x04, 0x7f, 0x9e])
}

/// The registers that are the recorder's between blocks.
pub const OWN_REGISTERS: u16 = Gpr::R9.bit() | Gpr::R10.bit() | Gpr::R11.bit();

/// From the dispatch convention to all state in slots, on the routines' stack. Keeps the registers.
pub(super) fn save_all(e: &mut Emitter) -> Emitted {
    for register in Gpr::each(!OWN_REGISTERS) {
        e.mov(home(register.0).q(), register.q())?;
    }
    e.mov(IP.q(), r10)?;
    e.mov(BUDGET.q(), r11)?;
    e.mov(rsp, STACK_TOP.q())
}

pub(super) fn load_all(e: &mut Emitter) -> Emitted {
    Gpr::each(!OWN_REGISTERS).try_for_each(|register| e.mov(register.q(), home(register.0).q()))
}

/// Wraps a subroutine so that a block can jump to it on the program's stack.
pub(super) fn from_block(e: &mut Emitter, subroutine: u64) -> Emitted<u64> {
    let start = e.here()?;
    e.mov(PROGRAM_STACK.q(), rsp)?;
    e.mov(rsp, STACK_TOP.q())?;
    e.call_to(subroutine)?;
    e.mov(rsp, PROGRAM_STACK.q())?;
    e.jmp(BACK.q())?;
    Ok(start)
}

pub(super) fn keeping(
    e: &mut Emitter,
    kept: &[AsmRegister64],
    body: impl FnOnce(&mut Emitter) -> Emitted,
) -> Emitted {
    kept.iter().try_for_each(|&register| e.push(register))?;
    body(e)?;
    kept.iter().rev().try_for_each(|&register| e.pop(register))
}

/// Stops the thread until the recorder has answered.
///
/// SIGSTOP, not `int3`: the kernel resets a SIGTRAP that is blocked or ignored, which the program
/// would see. A SIGCONT from elsewhere can cancel the stop, hence the loop.
fn stop(e: &mut Emitter) -> Emitted<(u64, u64)> {
    let start = e.here()?;
    let mut stopped = 0;
    keeping(e, &[rax, rcx, rsi, rdi, r11], |e| {
        e.mov(WAITING.q(), 1)?;
        let again = e.here()?;
        e.mov(eax, libc::SYS_gettid as i32)?;
        e.syscall()?;
        e.mov(edi, eax)?;
        e.mov(esi, libc::SIGSTOP)?;
        e.mov(eax, libc::SYS_tkill as i32)?;
        e.syscall()?;
        stopped = e.here()?;
        e.cmp(WAITING.q(), 0)?;
        e.jump_if(If::ne, again)
    })?;
    e.ret()?;
    Ok((start, stopped))
}

/// Copies the stash into the ring, after waiting for room.
fn append(e: &mut Emitter, stop: u64) -> Emitted<u64> {
    let start = e.here()?;
    let check_room = e.label();
    let full = e.label();
    let entry = |field: i32| qword_ptr(rdx + RING.offset() + field).gs();
    keeping(e, &[rax, rcx, rdx, rsi], |e| {
        e.bind(check_room)?;
        e.mov(rdx, HEAD.q())?;
        e.mov(rcx, rdx)?;
        e.sub(rcx, TAIL.q())?;
        e.cmp(rcx, (RING_SIZE - MAX_ENTRY) as i32)?;
        e.jump_if(If::a, full)?;
        e.and(edx, RING_SIZE as i32 - 1)?;
        e.mov(ecx, TAG.d())?;
        e.mov(entry(8), rcx)?;
        e.movzx(esi, cx)?;
        e.shr(ecx, Tag::INDEX_SHIFT)?;
        e.add(rcx, BASE.q())?;
        e.add(rcx, BUDGET.q())?;
        e.mov(entry(0), rcx)?;
        e.mov(rcx, ACCESS.q())?;
        e.mov(entry(16), rcx)?;
        e.xor(ecx, ecx)?;
        let next_word = e.here()?;
        e.mov(rax, qword_ptr(rcx + STASH.offset()).gs())?;
        e.mov(qword_ptr(rdx + rcx + RING.offset() + ENTRY_HEAD as i32).gs(), rax)?;
        e.add(ecx, 8)?;
        e.cmp(ecx, esi)?;
        e.jump_if(If::b, next_word)?;
        e.add(ecx, ENTRY_HEAD as i32)?;
        e.add(HEAD.q(), rcx)
    })?;
    e.ret()?;
    e.bind(full)?;
    e.call_to(stop)?;
    e.jump(check_room)?;
    Ok(start)
}

/// The size of a stamp's data: clock, CPU and captured count.
pub const STAMP_SIZE: usize = 24;

fn take_stamp(e: &mut Emitter, append: u64) -> Emitted<u64> {
    let start = e.here()?;
    keeping(e, &[rax, rcx, rdx], |e| {
        e.rdtscp()?;
        e.shl(rdx, 32)?;
        e.or(rdx, rax)?;
        e.shr(rdx, CLOCK_SHIFT)?;
        e.mov(STASH.q(), rdx)?;
        e.and(ecx, CPU_NUMBER_MASK)?;
        e.mov(STASH.plus(8).q(), rcx)?;
        e.mov(CPU.q(), rcx)?;
        e.mov(rcx, CAPTURED.q())?;
        e.mov(STASH.plus(16).q(), rcx)
    })?;
    e.jump(append)?;
    Ok(start)
}

/// Logs a periodic stamp and renews the budget. Leaves all state in slots.
fn periodic_stamp(e: &mut Emitter, take_stamp: u64) -> Emitted {
    save_all(e)?;
    e.mov(STASH.plus(STAMP_SIZE).q(), r10)?;
    // `register_hash` of the trace format.
    e.xor(edx, edx)?;
    for number in 0..16 {
        e.xor(rdx, home(number).q())?;
        e.imul_3(rdx, rdx, 0x5bd1_e995)?;
        e.rol(rdx, 29)?;
    }
    e.mov(rcx, 0x9e37_79b9_7f4a_7c15_u64)?;
    e.imul_2(rdx, rcx)?;
    e.shr(rdx, 48)?;
    e.mov(STASH.plus(STAMP_SIZE + 8).q(), rdx)?;
    e.mov(TAG.d(), Tag { entry: Entry::Periodic, size: STAMP_SIZE + 16, index: 0 }.encode())?;
    e.call_to(take_stamp)?;
    // In this order, a thread that is killed in between does not seem further on than it is.
    e.mov(rcx, BUDGET.q())?;
    e.mov(BUDGET.q(), -STAMP_INTERVAL as i32)?;
    e.add(rcx, STAMP_INTERVAL as i32)?;
    e.add(BASE.q(), rcx)
}
