//! What replay reads from registers and the mirror about accesses from outside.

use rewake_formats::trace::SiteId;
use rewake_isa::syscalls::{Effect, pointers::Remote};

/// A sign that something other than the program's instructions uses its memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Clue {
    /// What the last system call did through the pointers that its thread had in memory.
    Pointed(Vec<Effect>),
    /// What the last system call did to a process that may be another.
    Remote(Remote),
    /// The last system call sent a short message with these words, which look like addresses.
    Sent(Vec<u64>),
    /// A function of MPI is about to start.
    Mpi(MpiCall),
}

/// The start of a function of MPI.
#[derive(Clone, Debug, PartialEq)]
pub struct MpiCall {
    /// Its first instruction.
    pub entry: SiteId,
    /// Its first arguments. The high half of an `int` means nothing.
    pub arguments: [u64; 9],
}
