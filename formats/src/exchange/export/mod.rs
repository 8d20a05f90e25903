//! Writes a run in another tool's format.
//!
//! Whoever walks the trace tells an [`Exporter`] what happens, one thread after another.

mod bbv;
mod champsim;
mod compression;
mod dinero;
mod drmemtrace;
mod events;

use std::io;

pub use bbv::Bbv;
pub use champsim::Champsim;
pub use compression::{Compression, Compressor};
pub use dinero::Dinero;
pub use drmemtrace::Drmemtrace;
pub use events::Events;

pub use super::champsim::RecordLayout;
use crate::trace::{AccessKind, Flow, ThreadId, ThreadStart, Traits};

/// The registers that an instruction reads or writes, each at its full size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet {
    /// A bit for each of rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi and r8 to r15.
    pub general: u16,
    /// A bit for each vector register.
    pub vectors: u32,
    /// Whether any flag is among them.
    pub flags: bool,
}

/// What never changes about an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// Its encoding, or nothing.
    pub bytes: &'a [u8],
    /// Its length; 0 if unknown.
    pub length: u8,
    /// Where it goes.
    pub flow: Flow,
    /// What it reads.
    pub reads: RegisterSet,
    /// What it writes.
    pub writes: RegisterSet,
}

impl Facts<'_> {
    /// Whether the instruction at `next` comes straight after this one, which is at `ip`.
    fn is_followed(&self, ip: u64, next: u64) -> bool {
        match (self.length, next.wrapping_sub(ip)) {
            (0, distance) => (1..=crate::trace::MAX_INSTRUCTION as u64).contains(&distance),
            (length, distance) => distance == u64::from(length),
        }
    }
}

/// One execution of an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Executed<'a> {
    /// Its address in memory.
    pub ip: u64,
    /// How many instructions its thread had retired before.
    pub position: u64,
    /// Whether it counts. If not, it is only here for its accesses.
    pub retires: bool,
    /// What it is.
    pub facts: &'a Facts<'a>,
    /// What the trace says of it beside its encoding.
    pub traits: Traits,
}

impl Executed<'_> {
    fn flow(&self) -> Flow {
        match self.facts.flow {
            Flow::Unknown => self.traits.flow,
            known => known,
        }
    }

    /// Whether a conditional branch was taken, given the address of the next instruction.
    fn is_taken(&self, next: Option<u64>) -> bool {
        let steps_aside = || next.is_some_and(|next| !self.facts.is_followed(self.ip, next));
        self.traits.taken.unwrap_or_else(steps_aside)
    }
}

/// The remarks whose counts are not 0, each after its count.
fn counted<const N: usize>(remarks: [(u64, &str); N]) -> Vec<String> {
    let remarks = remarks.into_iter().filter(|(count, _)| *count > 0);
    remarks.map(|(count, what)| format!("{count} {what}")).collect()
}

const UNKNOWN_FLOW: &str =
    "instructions are written as no branches, since the trace does not say what they are";

/// One access by the last instruction.
#[derive(Clone, Copy, Debug)]
pub struct Accessed<'a> {
    /// What it does.
    pub kind: AccessKind,
    /// Its first address.
    pub address: u64,
    /// Its size in bytes.
    pub size: u16,
    /// What memory held before; nothing if the trace has no values.
    pub old: &'a [u8],
    /// What it holds afterwards.
    pub new: &'a [u8],
}

/// The writer of one format. `'a` is the life of the instructions' facts.
pub trait Exporter<'a> {
    /// The next thread starts.
    fn thread(&mut self, _id: ThreadId, _start: &ThreadStart) -> io::Result<()> {
        Ok(())
    }

    /// Its clock reads `time`. Each thread starts with that.
    fn stamp(&mut self, _time: u64) -> io::Result<()> {
        Ok(())
    }

    /// It is in the window with this number from that stamp on. A trace without gaps has none.
    fn window(&mut self, _number: u64) -> io::Result<()> {
        Ok(())
    }

    /// An instruction runs.
    fn instruction(&mut self, instruction: Executed<'a>) -> io::Result<()>;

    /// It accesses memory.
    fn access(&mut self, _access: Accessed) -> io::Result<()> {
        Ok(())
    }

    /// The thread has ended.
    fn end_thread(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Ends the file, and returns what the user should know about it.
    fn finish(&mut self) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }
}
