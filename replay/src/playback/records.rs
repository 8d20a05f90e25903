//! The records that take effect between two instructions, and the checks that they carry.

use rewake_formats::trace::{
    EndReason, Event, MIRROR_PAGE, Record, Registers, RegistersCause, SegmentDigest, Stamp,
    StampKind, register_hash,
};
use rewake_isa::Machine;

use super::{
    ReplayError,
    player::{Observer, Player},
};
use crate::events;

const RSP: usize = 4;

pub fn registers(machine: &mut Machine) -> Registers {
    Registers {
        general: *machine.general(),
        ip: machine.ip,
        flags: machine.rflags(),
        mxcsr: machine.mxcsr,
        fs_base: *machine.fs_base(),
        vectors: *machine.vectors(),
    }
}

pub fn set_registers(machine: &mut Machine, registers: &Registers) {
    *machine.general() = registers.general;
    *machine.vectors() = registers.vectors;
    *machine.fs_base() = registers.fs_base;
    machine.ip = registers.ip;
    machine.mxcsr = registers.mxcsr;
    machine.set_rflags(registers.flags);
}

fn digest(machine: &mut Machine) -> u64 {
    let mut digest = SegmentDigest::new(&registers(machine));
    for (offset, bytes) in machine.mirror.parts() {
        let first = (offset / MIRROR_PAGE as u64) as u32;
        (first..).zip(bytes.as_chunks().0).for_each(|(number, page)| digest.page(number, page));
    }
    digest.finish()
}

impl Player<'_> {
    /// Applies the current record, which comes before the next instruction, and passes it.
    pub(super) fn apply_record(&mut self, observer: &mut impl Observer) -> Result<(), ReplayError> {
        let machine = &mut *self.machine;
        let event = match self.reader.current().map(|(_, record)| record) {
            Some(Record::Stamp(stamp)) => Some(self.check_stamp(stamp)?),
            Some(Record::Event(event)) => match *event {
                Event::End { reason, digest } => return self.end(reason, digest, observer),
                Event::Flags(flags) => {
                    machine.set_status_flags(flags);
                    None
                }
                Event::CodeVersion(version) => {
                    self.blocks.set_version(version);
                    self.inside = None;
                    observer.code_version(machine, version);
                    None
                }
                Event::Registers { cause, ref registers } => {
                    let event = match cause {
                        RegistersCause::SignalEntry(signal) => {
                            let stack_pointer = registers.general[RSP];
                            let interrupted = machine.general()[RSP];
                            Some(events::Event::SignalEntry { signal, stack_pointer, interrupted })
                        }
                        RegistersCause::SignalReturn => Some(events::Event::SignalReturn {
                            stack_pointer: machine.general()[RSP],
                        }),
                        RegistersCause::Progress => None,
                    };
                    set_registers(machine, registers);
                    self.inside = None;
                    observer.diverted();
                    event
                }
                Event::SyscallRange { kind, address, size } => {
                    Some(events::Event::SyscallRange { kind, address, size })
                }
                Event::Map(ref mapping) => Some(events::Event::Map(mapping.clone())),
                Event::Unmap { start, end } => Some(events::Event::Unmap { start, end }),
                Event::Protect { start, end, protection } => {
                    Some(events::Event::Protect { start, end, protection })
                }
                Event::OpenCalls(ref calls) => Some(events::Event::OpenCalls(calls.clone())),
                Event::Preload { address, ref bytes } => {
                    machine.mirror.write(address, bytes);
                    None
                }
                Event::Heap(ref heap) => Some(events::Event::Heap(heap.clone())),
                _ => return Err(self.mismatch("a key frame lies inside a segment")),
            },
            _ => unreachable!("the player runs an instruction's own records with it"),
        };
        if let Some(event) = event {
            observer.event(&mut self.machine, event);
        }
        Ok(self.reader.advance()?)
    }

    fn check_stamp(&mut self, stamp: Stamp) -> Result<events::Event, ReplayError> {
        if let StampKind::Periodic { ip, hash } = stamp.kind {
            if ip != self.machine.ip {
                return Err(self.mismatch(format!("the recorded run was at {ip:#x}")));
            }
            if hash != register_hash(self.machine.general()) {
                return Err(self.mismatch("the general registers differ from the recorded ones"));
            }
            self.last_good = self.position;
        }
        Ok(events::Event::Stamp(stamp.time))
    }

    /// A thread that was killed has no digest, and may have left results that nothing retired.
    fn end(
        &mut self,
        reason: EndReason,
        recorded: Option<u64>,
        observer: &mut impl Observer,
    ) -> Result<(), ReplayError> {
        self.reader.advance()?;
        if self.reader.current().is_some() {
            return Err(self.mismatch("records follow the end of a segment"));
        }
        if let Some(recorded) = recorded {
            if recorded != digest(&mut self.machine) {
                return Err(self.mismatch("registers or memory differ from the recorded ones"));
            }
            if self.reader.captures_left() > 0 {
                return Err(self.mismatch("captured results are left over"));
            }
            if self.captured != self.segment.captured {
                let ran = self.captured;
                let listed = self.segment.captured;
                return Err(self.mismatch(format!("{ran} captured instructions ran, not {listed}")));
            }
        }
        match reason {
            EndReason::KeyFrame => {}
            EndReason::Gap => observer.event(&mut self.machine, events::Event::Gap),
            EndReason::Exit | EndReason::Exec => {
                observer.event(&mut self.machine, events::Event::Exit)
            }
        }
        Ok(())
    }
}
