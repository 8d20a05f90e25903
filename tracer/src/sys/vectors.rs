//! A stopped thread's vector registers, in the standard `xsave` layout.

use std::io;

use super::{host, ptrace::Tid};

const MXCSR: usize = 24;
const XMM: usize = 160;
const COMPONENTS_IN_USE: usize = 512;
const YMM_HIGH: usize = 576;

/// An `xsave` image.
pub struct VectorState(Vec<u8>);

impl VectorState {
    pub fn read(thread: Tid) -> io::Result<Self> {
        let mut image = vec![0; host::features().xsave_size];
        let size = thread.transfer_xsave(libc::PTRACE_GETREGSET, &mut image)?;
        image.truncate(size);
        Ok(Self(image))
    }

    pub fn write(mut self, thread: Tid) -> io::Result<()> {
        thread.transfer_xsave(libc::PTRACE_SETREGSET, &mut self.0).map(drop)
    }

    pub fn mxcsr(&self) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.0[MXCSR + byte]))
    }

    pub fn ymm(&self, number: usize) -> [u8; 32] {
        std::array::from_fn(|byte| self.0[[XMM, YMM_HIGH][byte / 16] + 16 * number + byte % 16])
    }

    /// Sets the low 16, 32 or 64 bytes of one of the first 16 registers.
    pub fn set(&mut self, number: usize, value: &[u8]) {
        let parts =
            [(1, XMM, 0..16), (2, YMM_HIGH, 16..32), (6, host::features().zmm_high, 32..64)];
        for (component, offset, range) in parts {
            if let Some(part) = value.get(range) {
                self.0[offset + number * part.len()..][..part.len()].copy_from_slice(part);
                self.0[COMPONENTS_IN_USE] |= 1 << component;
            }
        }
    }
}
