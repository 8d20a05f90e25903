//! What the recorder puts into the program beside translated blocks: each thread's state, and the
//! routines that all blocks share.
//!
//! Between blocks, the program's r9, r10, r11 and live status flags are in their slots, and r11 holds
//! the budget. Compilers use those registers least. Routines are entered by the *dispatch convention*,
//! which adds that r10 holds the address of the program's next instruction.

pub mod calls;
pub mod emitter;
mod encoding;
pub mod routines;
mod screen;
pub mod state;
pub mod syscall;

/// Where the code cache lies in every address space, with the threads' areas below it.
///
/// That is just under the lowest place of a position-independent executable. Linux puts nothing there,
/// the largest free range stays whole, and the sanitizers count it as the program's own memory.
pub const CACHE_ADDRESS: u64 = 0x5554_0000_0000;
/// Its largest size. Offsets in it fit a 32-bit immediate.
pub const CACHE_SIZE: usize = 1 << 30;
/// It starts with a look-up table for each mode: for the low 16 bits of a branch target, the first
/// entry to try.
pub const TABLE_SIZE: usize = 8 << 16;
/// The routines follow the tables.
pub const ROUTINES_OFFSET: usize = 2 * TABLE_SIZE;

/// What a thread's blocks do. Each mode has its own blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// They check every access.
    #[default]
    Recording,
    /// They only count, outside a window.
    Skipping,
}

impl Mode {
    /// The address of its look-up table.
    pub const fn table(self) -> u64 {
        CACHE_ADDRESS + (self as usize * TABLE_SIZE) as u64
    }
}
