//! Runs instructions on the real CPU, from and to a given state.

#![allow(unsafe_code)]

use std::mem::offset_of;

use iced_x86::code_asm::*;

/// How much memory a case may use.
pub const WINDOW: usize = 1024;

/// How many bytes of instructions a case may have.
const SLOT: usize = 96;

const SIZE: usize = 4 << 16;
const STATE: u64 = 0x2000;
const SAVED_RSP: u64 = 0x3000;
const SAVED_MXCSR: u64 = 0x3008;
const EPILOGUE: u64 = 0x1000;
const CODE: u64 = 0x800;
const NOP: u8 = 0x90;

/// All that an instruction can read or write.
#[derive(Clone, Debug, PartialEq)]
#[repr(C)]
pub struct State {
    pub general: [u64; 16],
    pub vectors: [[u8; 32]; 16],
    pub rflags: u64,
    /// Not 0 if control went to [`Host::target`].
    pub jumped: u64,
    pub mxcsr: u32,
    pub memory: [u8; WINDOW],
}

/// Executable memory below 2 GiB, so that every form of address can reach it.
pub struct Host {
    base: u64,
    target: u64,
    pub fs_base: u64,
}

const GENERAL: [AsmRegister64; 16] =
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
const VECTORS: [AsmRegisterYmm; 16] = [
    ymm0, ymm1, ymm2, ymm3, ymm4, ymm5, ymm6, ymm7, ymm8, ymm9, ymm10, ymm11, ymm12, ymm13, ymm14,
    ymm15,
];
const CALLEE_SAVED: [AsmRegister64; 6] = [rbx, rbp, r12, r13, r14, r15];

impl Host {
    pub fn new() -> Self {
        assert!(is_x86_feature_detected!("avx2"), "the differential test needs a CPU with AVX2");
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: A new anonymous mapping overlaps nothing.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), SIZE, protection, flags, -1, 0) };
        assert_ne!(base, libc::MAP_FAILED, "the differential test needs executable memory");
        let fs_base;
        // SAFETY: The ABI keeps the thread pointer at `fs:0`.
        unsafe { std::arch::asm!("mov {}, fs:0", out(reg) fs_base) };
        let mut host = Self { base: base as u64, target: 0, fs_base };
        host.assemble().expect("the harness assembles");
        host
    }

    /// The address of a case's first instruction.
    pub fn code(&self) -> u64 {
        self.base + CODE
    }

    /// Where a case may jump to.
    pub fn target(&self) -> u64 {
        self.target
    }

    /// The address of [`State::memory`]. It straddles a multiple of 64 KiB, as few real accesses do.
    pub fn window(&self) -> u64 {
        (self.base + (1 << 16)).next_multiple_of(1 << 16) - WINDOW as u64 / 2
    }

    /// Runs instructions that touch only the window, jump only to the target, and do not fault.
    pub fn run(&mut self, code: &[u8], before: &State) -> State {
        let mut slot = [NOP; SLOT];
        slot[..code.len()].copy_from_slice(code);
        self.write(self.code(), &slot);
        self.write(self.window(), &before.memory);
        let state = (self.base + STATE) as *mut State;
        // SAFETY: The state and the window lie in the mapping. The code at its start keeps to the
        // C calling convention, and the cases are made so that they touch nothing else.
        unsafe {
            state.write(before.clone());
            std::mem::transmute::<u64, extern "C" fn()>(self.base)();
            State { memory: (self.window() as *const [u8; WINDOW]).read(), ..state.read() }
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        assert!(address >= self.base && address + bytes.len() as u64 <= self.base + SIZE as u64);
        // SAFETY: The range lies in the mapping, which no reference points into.
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    fn assemble(&mut self) -> Result<(), IcedError> {
        let base = self.base;
        let field = |offset: usize| base + STATE + offset as u64;
        let general = |i: usize| qword_ptr(field(offset_of!(State, general) + 8 * i));
        let vector = |i: usize| ymmword_ptr(field(offset_of!(State, vectors) + 32 * i));
        let rflags = qword_ptr(field(offset_of!(State, rflags)));

        let mut a = CodeAssembler::new(64)?;
        CALLEE_SAVED.iter().try_for_each(|&register| a.push(register))?;
        a.mov(qword_ptr(base + SAVED_RSP), rsp)?;
        a.stmxcsr(dword_ptr(base + SAVED_MXCSR))?;
        a.ldmxcsr(dword_ptr(field(offset_of!(State, mxcsr))))?;
        (0..16).try_for_each(|i| a.vmovdqu(VECTORS[i], vector(i)))?;
        a.push(rflags)?;
        a.popfq()?;
        (0..16).try_for_each(|i| a.mov(GENERAL[i], general(i)))?;
        a.jmp(self.code())?;
        self.write(base, &a.assemble(base)?);

        let mut at = self.code() + SLOT as u64;
        for jumped in [0, 1] {
            a.reset();
            a.mov(qword_ptr(field(offset_of!(State, jumped))), jumped)?;
            a.jmp(base + EPILOGUE)?;
            let bytes = a.assemble(at)?;
            self.write(at, &bytes);
            (self.target, at) = (at, at + bytes.len() as u64);
        }

        a.reset();
        (0..16).try_for_each(|i| a.mov(general(i), GENERAL[i]))?;
        a.mov(rsp, qword_ptr(base + SAVED_RSP))?;
        a.pushfq()?;
        a.pop(rflags)?;
        a.cld()?;
        (0..16).try_for_each(|i| a.vmovdqu(vector(i), VECTORS[i]))?;
        a.vzeroupper()?;
        a.ldmxcsr(dword_ptr(base + SAVED_MXCSR))?;
        CALLEE_SAVED.iter().rev().try_for_each(|&register| a.pop(register))?;
        a.ret()?;
        self.write(base + EPILOGUE, &a.assemble(base + EPILOGUE)?);
        Ok(())
    }
}

/// Whether the CPU has the extensions beyond x86-64-v3 that a form needs.
pub fn supports(code: iced_x86::Code) -> bool {
    use iced_x86::CpuidFeature::*;
    let extended = |bit: u32| std::arch::x86_64::__cpuid_count(7, 0).ebx >> bit & 1 != 0;
    code.cpuid_features().iter().all(|feature| match feature {
        ADX => extended(19),
        CLFLUSHOPT => extended(23),
        CLWB => extended(24),
        _ => true,
    })
}
