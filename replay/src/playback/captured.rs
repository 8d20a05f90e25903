//! Instructions whose results come from the trace, system calls among them.

use iced_x86::Instruction;
use rewake_formats::trace::{AccessKind, Capture, EndReason, Event, Place, Record, SiteId};
use rewake_isa::Machine;

use super::{
    ReplayError,
    player::{Observer, Player},
};
use crate::events::{self, Syscall};

/// Far more listed accesses than any instruction makes.
const MAX_LISTED: usize = 1 << 10;

const RAX: usize = 0;
const RSP: usize = 4;
/// rdi, rsi, rdx, r10, r8 and r9.
const SYSCALL_ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];

fn machine_kind(kind: AccessKind) -> rewake_isa::AccessKind {
    match kind {
        AccessKind::Load => rewake_isa::AccessKind::Load,
        AccessKind::Store => rewake_isa::AccessKind::Store,
        AccessKind::Modify => rewake_isa::AccessKind::Modify,
    }
}

impl Player<'_> {
    /// Makes the instruction's accesses and takes its results. Says whether it retired.
    pub(super) fn run_captured(
        &mut self,
        site: SiteId,
        instruction: &Instruction,
        capture: Capture,
    ) -> Result<bool, ReplayError> {
        self.log_listed(site)?;
        let stack = self.machine.general()[RSP];
        let address = capture.memory.map_or(Some(0), |access| match access.place {
            Place::Operand => self.machine.operand_address(instruction),
            Place::Push => Some(stack.wrapping_sub(access.size.into())),
            Place::Pop => Some(stack),
        });
        let address = address.ok_or_else(|| self.mismatch("a captured access has no address"))?;
        if let Some((at, Record::Event(&Event::Interrupted { accesses }))) = self.reader.current()
            && at == self.position
        {
            self.machine.watch.stop_at(accesses);
            if let Some(access) = capture.memory {
                let kind = rewake_isa::AccessKind::Load;
                self.machine.access(site.0, kind, address, access.size.into(), &[]);
            }
            return Ok(false);
        }
        let machine = &mut *self.machine;
        machine.ip = machine.ip.wrapping_add(self.blocks.bytes(site).len() as u64);
        let stored = take_registers(machine, capture, self.reader.capture(capture.size())?);
        if let Some(access) = capture.memory {
            machine.access(site.0, machine_kind(access.kind), address, access.size.into(), stored);
        }
        self.captured += 1;
        Ok(true)
    }

    fn log_listed(&mut self, site: SiteId) -> Result<(), ReplayError> {
        for _ in 0..MAX_LISTED {
            match self.reader.current() {
                Some((at, Record::Event(Event::Listed { kind, address, old, new })))
                    if at == self.position =>
                {
                    self.machine.log.push(site.0, machine_kind(*kind), *address, old, new);
                    self.reader.advance()?;
                }
                _ => return Ok(()),
            }
        }
        Err(self.mismatch("the instruction has too many listed accesses"))
    }

    /// The system call that the registers ask for.
    pub(super) fn syscall_entry(&mut self, site: SiteId) -> Syscall {
        let general = self.machine.general();
        let arguments = SYSCALL_ARGUMENTS.map(|register| general[register]);
        Syscall { site, number: general[RAX], arguments, result: None }
    }

    pub(super) fn syscall_exit(&mut self, mut syscall: Syscall, observer: &mut impl Observer) {
        let ends_thread = matches!(
            self.reader.current(),
            Some((at, Record::Event(Event::End { reason: EndReason::Exit | EndReason::Exec, .. })))
                if at == self.position
        );
        syscall.result = (!ends_thread).then_some(self.machine.general()[RAX]);
        observer.event(&mut self.machine, events::Event::Syscall(Box::new(syscall)));
    }
}

/// Applies the [`Capture::size`] bytes of one execution, and returns those that it stored.
fn take_registers<'a>(machine: &mut Machine, capture: Capture, mut bytes: &'a [u8]) -> &'a [u8] {
    fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
        let (first, rest) = bytes.split_first_chunk().expect("the capture's size covers its parts");
        *bytes = rest;
        *first
    }
    let numbers = |set: u16| (0..16).filter(move |number| set >> number & 1 != 0);
    for number in numbers(capture.general) {
        machine.general()[number] = u64::from_le_bytes(take(&mut bytes));
    }
    for number in numbers(capture.vectors) {
        machine.vectors()[number] = take(&mut bytes);
    }
    if capture.flags {
        machine.set_rflags(u32::from_le_bytes(take(&mut bytes)));
    }
    if capture.mxcsr {
        machine.mxcsr = u32::from_le_bytes(take(&mut bytes));
    }
    if capture.fs_base {
        *machine.fs_base() = u64::from_le_bytes(take(&mut bytes));
    }
    if capture.jumps {
        machine.ip = u64::from_le_bytes(take(&mut bytes));
    }
    bytes
}
