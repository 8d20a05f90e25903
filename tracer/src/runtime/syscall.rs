//! The routine through which the program makes all its system calls.
//!
//! Most run without a stop. Those that change code, threads or processes park the thread first.

use std::ops::Range;

use iced_x86::{ConditionCode as If, code_asm::*};
use libc::c_long;

use super::{
    emitter::{Emitted, Emitter, Gpr, Label},
    routines::{Parts, STAMP_SIZE, flags_from_their_slot, load_all, save_all},
    state::*,
};

/// The calls that the recorder manages.
const MANAGED: [c_long; 21] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_pkey_mprotect,
    libc::SYS_brk,
    libc::SYS_shmat,
    libc::SYS_shmdt,
    libc::SYS_mlockall,
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_fork,
    libc::SYS_vfork,
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_rt_sigreturn,
    libc::SYS_arch_prctl,
    libc::SYS_rseq,
    libc::SYS_ptrace,
];

/// The calls whose second and third arguments give an array of `iovec`.
const VECTORED: [(c_long, Entry); 9] = [
    (libc::SYS_readv, Entry::KernelWrite),
    (libc::SYS_preadv, Entry::KernelWrite),
    (libc::SYS_preadv2, Entry::KernelWrite),
    (libc::SYS_process_vm_readv, Entry::KernelWrite),
    // It reads instead if it is given the other end of the pipe.
    (libc::SYS_vmsplice, Entry::KernelWrite),
    (libc::SYS_process_vm_writev, Entry::KernelRead),
    (libc::SYS_writev, Entry::KernelRead),
    (libc::SYS_pwritev, Entry::KernelRead),
    (libc::SYS_pwritev2, Entry::KernelRead),
];

/// The calls whose second argument is a `msghdr`.
const MESSAGES: [(c_long, Entry); 2] =
    [(libc::SYS_recvmsg, Entry::KernelWrite), (libc::SYS_sendmsg, Entry::KernelRead)];

/// The calls whose second argument is an array of `mmsghdr`, and whose result counts those used.
const MESSAGE_ARRAYS: [(c_long, Entry); 2] =
    [(libc::SYS_recvmmsg, Entry::KernelWrite), (libc::SYS_sendmmsg, Entry::KernelRead)];

/// The operations of an `iocb` that have one buffer, and those that have an array of `iovec`.
const PLAIN_REQUESTS: [(c_long, Entry); 2] = [(0, Entry::KernelWrite), (1, Entry::KernelRead)];
const VECTORED_REQUESTS: [(c_long, Entry); 2] = [(7, Entry::KernelWrite), (8, Entry::KernelRead)];
const IOCB_SIZE: i32 = 64;

/// The places in the routine that the recorder must know.
pub struct SyscallRoutine {
    /// Entered by the dispatch convention, with the address of the `syscall` instruction.
    pub start: u64,
    /// From the last look at the attention slot to the call itself. A thread anywhere in here can be
    /// put back to the start of the range.
    pub committing: Range<u64>,
    /// Where the routine reads pointers in the program's memory. After a fault it goes on at the end.
    pub following_pointers: Range<u64>,
}

impl SyscallRoutine {
    /// The instruction pointer of a thread that is in a call or just out of it.
    pub fn in_call(&self) -> u64 {
        self.committing.end
    }
}

/// The size of the `syscall` instruction.
pub const SIZE: u64 = 2;

pub(super) fn generate(e: &mut Emitter, parts: &Parts) -> Emitted<SyscallRoutine> {
    let stamp = |e: &mut Emitter, entry: Entry| {
        e.mov(TAG.d(), Tag { entry, size: STAMP_SIZE, index: 0 }.encode())?;
        e.call_to(parts.stamp)
    };
    let start = e.here()?;
    save_all(e)?;
    e.mov(eax, Parked::ManagedSyscall.number())?;
    e.mov(ecx, home(0).d())?;
    for number in MANAGED {
        e.cmp(ecx, number as i32)?;
        e.jump_if(If::e, parts.park_saved)?;
    }
    stamp(e, Entry::BeforeSyscall)?;
    e.mov(PARKED.q(), Parked::InSyscall.number())?;
    load_all(e)?;
    e.mov(r9, home(9).q())?;
    e.mov(r10, home(10).q())?;

    let last_look = e.here()?;
    e.mov(eax, Parked::BeforeSyscall.number())?;
    e.cmp(ATTENTION.q(), 0)?;
    e.jump_if(If::ne, parts.park_saved)?;
    flags_from_their_slot(e)?;
    e.mov(rax, home(0).q())?;
    e.syscall()?;
    let committing = last_look..e.here()?;

    e.mov(PARKED.q(), 0)?;
    e.mov(rsp, STACK_TOP.q())?;
    e.mov(ebx, home(0).d())?;
    e.add(IP.q(), SIZE as i32)?;
    e.mov(rcx, IP.q())?;
    for (field, register) in [Gpr::RAX, Gpr::RCX, Gpr::R11].into_iter().enumerate() {
        e.store(8, home(register.0), register)?;
        e.store(8, STASH.plus(8 * field), register)?;
    }
    e.mov(TAG.d(), Tag { entry: Entry::Capture, size: 24, index: 0 }.encode())?;
    e.call_to(parts.append)?;
    e.inc(BUDGET.q())?;
    e.inc(CAPTURED.q())?;
    let following_pointers = log_pointed_ranges(e, parts.append)?;
    stamp(e, Entry::AfterSyscall)?;
    e.jump(parts.poll)?;
    Ok(SyscallRoutine { start, committing, following_pointers })
}

/// Logs the buffers that the call in ebx, with the result in rax, reached through pointers.
///
/// A call may have several items, which are messages or requests: r12 counts those that are left,
/// r13 points to the next, and r14 says whether they are requests.
fn log_pointed_ranges(e: &mut Emitter, append: u64) -> Emitted<Range<u64>> {
    let message = e.label();
    let vector = e.label();
    let done = e.label();
    let next_item = e.label();
    let request = e.label();
    let plain_request = e.label();
    let kernel_read = Tag { entry: Entry::KernelRead, size: 16, index: 0 }.encode();
    let select = |e: &mut Emitter, calls: &[(c_long, Entry)], target: Label| {
        calls.iter().try_for_each(|&(number, entry)| {
            e.mov(ebp, Tag { entry, size: 16, index: 0 }.encode())?;
            e.cmp(ebx, number as i32)?;
            e.jump_if(If::e, target)
        })
    };
    let log = |e: &mut Emitter, tag: AsmRegister32| {
        e.mov(STASH.q(), rax)?;
        e.mov(STASH.plus(8).q(), rcx)?;
        e.mov(TAG.d(), tag)?;
        e.call_to(append)
    };
    let start = e.here()?;
    e.test(rax, rax)?;
    e.jump_if(If::s, done)?;
    e.xor(r12d, r12d)?;
    select(e, &VECTORED, vector)?;
    select(e, &MESSAGES, message)?;
    e.mov(r12d, eax)?;
    e.mov(r13, rsi)?;
    e.xor(r14d, r14d)?;
    select(e, &MESSAGE_ARRAYS, next_item)?;
    e.cmp(ebx, libc::SYS_io_submit as i32)?;
    e.jump_if(If::ne, done)?;
    e.mov(r13, rdx)?;
    e.inc(r14d)?;

    e.bind(next_item)?;
    e.dec(r12d)?;
    e.jump_if(If::s, done)?;
    e.test(r14d, r14d)?;
    e.jump_if(If::ne, request)?;
    e.mov(rsi, r13)?;
    e.add(r13, size_of::<libc::mmsghdr>() as i32)?;

    e.bind(message)?;
    e.mov(rax, qword_ptr(rsi))?; // msg_name
    e.mov(ecx, dword_ptr(rsi + 8))?;
    log(e, ebp)?;
    e.mov(rax, qword_ptr(rsi + 32))?; // msg_control
    e.mov(rcx, qword_ptr(rsi + 40))?;
    log(e, ebp)?;
    e.mov(rdx, qword_ptr(rsi + 24))?; // msg_iovlen
    e.mov(rsi, qword_ptr(rsi + 16))?;

    e.bind(vector)?;
    e.and(edx, 2 * libc::UIO_MAXIOV - 1)?;
    e.mov(rax, rsi)?;
    e.imul_3(ecx, edx, size_of::<libc::iovec>() as i32)?;
    e.mov(ebx, kernel_read)?;
    log(e, ebx)?;
    let next = e.here()?;
    e.dec(edx)?;
    e.jump_if(If::s, next_item)?;
    e.mov(rax, qword_ptr(rsi))?;
    e.mov(rcx, qword_ptr(rsi + 8))?;
    log(e, ebp)?;
    e.add(rsi, size_of::<libc::iovec>() as i32)?;
    e.jump(next)?;

    e.bind(request)?;
    e.mov(rsi, qword_ptr(r13))?;
    e.add(r13, 8)?;
    e.mov(rax, rsi)?;
    e.mov(ecx, IOCB_SIZE)?;
    e.mov(ebx, kernel_read)?;
    log(e, ebx)?;
    e.movzx(ebx, word_ptr(rsi + 16))?; // aio_lio_opcode
    e.mov(rdx, qword_ptr(rsi + 32))?; // aio_nbytes
    e.mov(rsi, qword_ptr(rsi + 24))?; // aio_buf
    select(e, &VECTORED_REQUESTS, vector)?;
    select(e, &PLAIN_REQUESTS, plain_request)?;
    e.jump(next_item)?;

    e.bind(plain_request)?;
    e.mov(rax, rsi)?;
    e.mov(rcx, rdx)?;
    log(e, ebp)?;
    e.jump(next_item)?;
    Ok(start..e.bind(done)?)
}
