//! Writes Dinero IV's extended format, which unlike the traditional one has sizes.

use std::io::{self, Write};

use super::{Accessed, Executed, Exporter};

/// The exporter for `dineroIV -informat D`.
pub struct Dinero<W>(pub W);

impl<W: Write> Exporter<'_> for Dinero<W> {
    fn instruction(&mut self, Executed { ip, retires, facts, .. }: Executed) -> io::Result<()> {
        if retires { writeln!(self.0, "i {ip:x} {:x}", facts.length.max(1)) } else { Ok(()) }
    }

    fn access(&mut self, Accessed { kind, address, size, .. }: Accessed) -> io::Result<()> {
        if kind.reads() {
            writeln!(self.0, "r {address:x} {size:x}")?;
        }
        if kind.writes() {
            writeln!(self.0, "w {address:x} {size:x}")?;
        }
        Ok(())
    }
}
