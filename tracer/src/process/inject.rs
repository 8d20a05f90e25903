//! Makes a stopped thread run system calls for the recorder.

use std::{collections::VecDeque, io, ops::Range};

use super::{Handled, StopError};
use crate::runtime::CACHE_ADDRESS;
use crate::sys::{
    host,
    ptrace::{self, KernelRegisters, Status, Tid},
    shared::SharedMemory,
};

/// Signals stay blocked while it lives. Afterwards the thread has its registers back.
pub struct Injector<'a> {
    tid: Tid,
    registers: KernelRegisters,
    mask: u64,
    /// The address of a `syscall` instruction.
    pub site: u64,
    /// Whether the thread was told to stop meanwhile.
    owes_stop: bool,
    postponed: &'a mut VecDeque<(Tid, Status)>,
}

impl<'a> Injector<'a> {
    /// If the thread dies meanwhile, its report is left in `postponed`.
    pub fn new(tid: Tid, site: u64, postponed: &'a mut VecDeque<(Tid, Status)>) -> Handled<Self> {
        let registers = tid.registers()?;
        let mask = tid.signal_mask()?;
        tid.set_signal_mask(u64::MAX)?;
        Ok(Self { tid, registers, mask, site, owes_stop: false, postponed })
    }

    pub fn call(&mut self, number: libc::c_long, arguments: &[u64]) -> Handled<io::Result<u64>> {
        let mut registers = KernelRegisters {
            rip: self.site,
            rax: number as u64,
            orig_rax: u64::MAX,
            ..self.registers
        };
        let KernelRegisters { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9]
            .into_iter()
            .zip(arguments)
            .for_each(|(register, value)| *register = *value);
        self.tid.set_registers(&registers)?;
        // Into the call, and out of it.
        for _ in 0..2 {
            self.owes_stop |= run_to_syscall_stop(self.tid, self.postponed)?;
        }
        Ok(syscall_result(self.tid.registers()?.rax))
    }

    /// Attaches shared memory at `address`.
    pub fn attach(&mut self, memory: &SharedMemory, address: u64, flags: i32) -> Handled {
        let arguments = [memory.id(), address, flags as u64];
        let mut result = self.call(libc::SYS_shmat, &arguments)?;
        if result.is_err()
            && let Some(user) =
                self.tid.effective_id("Uid").filter(|user| *user != host::effective_user())
            && memory.give_to(user).is_ok()
        {
            result = self.call(libc::SYS_shmat, &arguments)?;
        }
        result.map(drop).map_err(no_shared_memory)
    }

    /// Attaches a code cache.
    pub fn attach_cache(&mut self, memory: &SharedMemory, size: usize, flags: i32) -> Handled {
        self.attach(memory, CACHE_ADDRESS, libc::SHM_RDONLY | libc::SHM_EXEC | flags)?;
        let arguments = [CACHE_ADDRESS, size as u64, libc::MADV_DONTDUMP as u64];
        self.call(libc::SYS_madvise, &arguments).map(drop)
    }

    /// Unmaps some of the recorder's memory. If that is refused, it merely stays.
    pub fn unmap(&mut self, range: Range<u64>) -> Handled {
        if range.is_empty() {
            return Ok(());
        }
        self.call(libc::SYS_munmap, &[range.start, range.end - range.start]).map(drop)
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        // These fail only if the thread is gone.
        let _ = self.tid.set_registers(&self.registers);
        let _ = self.tid.set_signal_mask(self.mask);
        if self.owes_stop {
            crate::sys::signals::kill(self.tid.0, libc::SIGSTOP);
        }
    }
}

/// Runs a thread to its next entry to or exit from a system call, and says whether it passed over a
/// stop on the way.
pub fn run_to_syscall_stop(tid: Tid, postponed: &mut VecDeque<(Tid, Status)>) -> Handled<bool> {
    let mut passed_stop = false;
    loop {
        tid.resume_to_syscall()?;
        match ptrace::wait(Some(tid))?.1 {
            Status::Syscall => return Ok(passed_stop),
            Status::Signal(libc::SIGSTOP) | Status::GroupStop => passed_stop = true,
            Status::Paused | Status::Signal(libc::SIGSYS) => {}
            Status::Signal(signal) => {
                return Err(StopError::Untraceable(format!(
                    "it got signal {signal} while it was being set up"
                )));
            }
            status => {
                postponed.push_back((tid, status));
                return Err(StopError::Gone);
            }
        }
    }
}

pub fn no_shared_memory(error: io::Error) -> StopError {
    StopError::Untraceable(format!(
        "System V shared memory was refused ({error}); raise kernel.shmmni, kernel.shmmax and \
         `ulimit -v`, and keep the program in the recorder's IPC namespace"
    ))
}

/// What a value of rax after a system call means.
pub fn syscall_result(rax: u64) -> io::Result<u64> {
    match rax as i64 {
        error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
        _ => Ok(rax),
    }
}
