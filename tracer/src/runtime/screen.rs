//! Picks out the system calls that concern the recorder only with some arguments, or at some times.
//!
//! A *watched* call may change code. It runs as an ordinary one, because it can sleep and be
//! interrupted, and the thread parks after it.

use iced_x86::{ConditionCode as If, code_asm::*};
use libc::c_long;

use super::{
    emitter::{Emitted, Emitter},
    state::*,
};

/// When a call is watched.
#[derive(Clone, Copy)]
enum When {
    Always,
    /// If the flags of `open` in this register let it change the file.
    OpensToWrite(AsmRegister32),
    SlotIsSet(Slot),
}

const WATCHED: [(c_long, When); 15] = [
    (libc::SYS_open, When::OpensToWrite(esi)),
    (libc::SYS_openat, When::OpensToWrite(edx)),
    (libc::SYS_open_by_handle_at, When::OpensToWrite(edx)),
    (libc::SYS_openat2, When::Always),
    (libc::SYS_creat, When::Always),
    (libc::SYS_memfd_create, When::Always),
    (libc::SYS_pidfd_getfd, When::Always),
    (libc::SYS_truncate, When::Always),
    (libc::SYS_write, When::SlotIsSet(WATCHES_WRITES)),
    (libc::SYS_writev, When::SlotIsSet(WATCHES_WRITES)),
    (libc::SYS_pwrite64, When::SlotIsSet(WATCHES_WRITES)),
    (libc::SYS_pwritev, When::SlotIsSet(WATCHES_WRITES)),
    (libc::SYS_pwritev2, When::SlotIsSet(WATCHES_WRITES)),
    (libc::SYS_madvise, When::SlotIsSet(WATCHES_ADVICE)),
    (libc::SYS_process_madvise, When::SlotIsSet(WATCHES_ADVICE)),
];

/// Entered by the dispatch convention. It has the recorder manage a call that sets a limit, and goes on
/// to `syscall` with any other.
pub(super) fn before_call(e: &mut Emitter, park: u64, syscall: u64) -> Emitted<u64> {
    let sets_limit = e.here()?;
    e.mov(r9d, Parked::ManagedSyscall.number())?;
    e.jump(park)?;

    let start = e.here()?;
    let other = e.label();
    e.mov(r9d, eax)?;
    e.cmp(eax, libc::SYS_setrlimit as i32)?;
    e.jump_if(If::e, sets_limit)?;
    e.cmp(eax, libc::SYS_prlimit64 as i32)?;
    e.jump_if(If::ne, other)?;
    e.test(rdx, rdx)?;
    e.jump_if(If::ne, sets_limit)?;
    e.bind(other)?;

    e.mov(WATCHED_CALL.q(), r9)?;
    for (number, when) in WATCHED {
        let next = e.label();
        e.cmp(eax, number as i32)?;
        e.jump_if(If::ne, next)?;
        match when {
            When::Always => e.jump(syscall)?,
            When::OpensToWrite(flags) => {
                e.test(flags, libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC)?;
                e.jump_if(If::ne, syscall)?;
            }
            When::SlotIsSet(slot) => {
                e.cmp(slot.q(), 0)?;
                e.jump_if(If::ne, syscall)?;
            }
        }
        e.bind(next)?;
    }
    e.mov(WATCHED_CALL.q(), 0)?;
    e.jump(syscall)?;
    Ok(start)
}

/// Jumped to after an ordinary call, with all registers in their slots.
pub(super) fn after_call(e: &mut Emitter, park_saved: u64, poll: u64) -> Emitted<u64> {
    let start = e.here()?;
    e.mov(eax, Parked::AfterWatchedSyscall.number())?;
    e.cmp(WATCHED_CALL.q(), 0)?;
    e.jump_if(If::ne, park_saved)?;
    e.jump(poll)?;
    Ok(start)
}
