//! Spells a replay out as the steps of an address-only trace.

use std::io;

use rewake_formats::trace::{AddressStep, EndReason, Note, Segment, SiteId};
use rewake_isa::{Machine, Probe};

use super::{
    ReplayError,
    blocks::{Block, ReplayPlan},
    player::{Observer, Player},
    source::{Calls, access_kind},
};
use crate::{
    events::Event,
    playback::walk::{ConvertError, Seen, Sink, Walks},
};

/// A string instruction's accesses wait for it to retire, unless there are this many.
const HELD_ACCESSES: usize = 1 << 16;

const RSP: usize = 4;

/// One segment, being walked.
pub struct Stepper<'a> {
    walks: &'a Walks<'a>,
    player: Player<'a>,
    calls: Calls<'a>,
    is_skipping: bool,
}

fn plan<'a>(walks: &'a Walks) -> ReplayPlan<'a> {
    ReplayPlan {
        logs_accesses: true,
        joins: Box::new(|site, next| walks.program.next(site) == Some(next)),
        probe: Box::new(|_| Probe::default()),
        units: None,
        ..ReplayPlan::fastest()
    }
}

impl<'a> Stepper<'a> {
    pub fn new(walks: &'a Walks<'a>, segment: &'a Segment) -> Result<Self, ReplayError> {
        let player = Player::new(walks.trace, segment, plan(walks))?;
        let calls = Calls::new(walks.trace, &walks.transfers, segment);
        Ok(Self { walks, player, calls, is_skipping: false })
    }

    /// Moves on to a position, and gives the code version there.
    pub fn skip_to(&mut self, position: u64) -> Result<u32, ReplayError> {
        if self.player.position < position {
            self.player.replan(ReplayPlan::fastest());
            self.is_skipping = true;
            self.player.play(position, &mut ())?;
        }
        Ok(self.player.blocks.version)
    }

    pub fn walk(&mut self, until: u64, sink: Sink) -> Result<(), ConvertError> {
        if std::mem::take(&mut self.is_skipping) {
            self.player.replan(plan(self.walks));
        }
        let walks = self.walks;
        let calls = &mut self.calls;
        let site = SiteId::default();
        let result = Ok(());
        let mut teller =
            StepReporter { walks, calls, sink, site, held_at: 0, is_diverted: false, result };
        let played = self.player.play(until, &mut teller);
        teller.tell_held(&mut self.player.machine);
        teller.result?;
        Ok(played.map(drop)?)
    }
}

struct StepReporter<'a, 'w, 's> {
    walks: &'w Walks<'w>,
    calls: &'a mut Calls<'w>,
    sink: Sink<'s>,
    site: SiteId,
    /// The address of the instruction whose accesses are in the log, and whether it was given up.
    held_at: u64,
    is_diverted: bool,
    result: io::Result<()>,
}

impl StepReporter<'_, '_, '_> {
    #[inline]
    fn tell_with(&mut self, step: &AddressStep, old: &[u8], new: &[u8]) {
        if self.result.is_ok() {
            self.result = (self.sink)(Seen { step, site: self.site, old, new });
        }
    }

    #[inline]
    fn tell(&mut self, step: AddressStep) {
        self.tell_with(&step, &[], &[]);
    }

    fn tell_access(&mut self, access: &rewake_isa::Access, wide: &[u8]) {
        let &rewake_isa::Access { address, value, old, size, kind, .. } = access;
        let words = [old, value].map(u64::to_le_bytes);
        let length = usize::from(size);
        let [old, new] = match length {
            ..=8 => [&words[0][..length], &words[1][..length]],
            _ => [old, value].map(|offset| &wide[offset as usize..][..length]),
        };
        self.tell_with(&AddressStep::Access { kind: access_kind(kind), address, size }, old, new);
    }

    /// Tells of the accesses of an instruction that has not retired.
    fn tell_held(&mut self, machine: &mut Machine) {
        let log = &mut machine.log;
        if let Some(first) = log.accesses.first() {
            self.site = SiteId(first.tag);
            self.tell(AddressStep::At(self.held_at));
            log.accesses.drain(..).for_each(|access| self.tell_access(&access, &log.wide));
            log.wide.clear();
        }
        self.is_diverted = false;
    }
}

impl Observer for StepReporter<'_, '_, '_> {
    fn retired(&mut self, machine: &mut Machine, block: &Block, sites: &[SiteId]) {
        let all = self.walks.trace.code().sites();
        let bias = block.ip.wrapping_sub(all[block.sites[0].index()].address);
        let mut accesses = machine.log.accesses.drain(..).peekable();
        for &site in sites {
            self.site = site;
            self.tell(AddressStep::Instruction(all[site.index()].address.wrapping_add(bias)));
            while let Some(access) = accesses.next_if(|access| access.tag == site.0) {
                self.tell_access(&access, &machine.log.wide);
            }
        }
        drop(accesses);
        machine.log.wide.clear();
        let stack_pointer = machine.general()[RSP];
        let target = machine.ip;
        if let Some(&last) = sites.last()
            && let Some(kind) = self.calls.kind(last, target)
        {
            let slot = super::source::slot(&self.walks.program, last, kind, stack_pointer);
            self.tell(AddressStep::Call { kind, slot, target });
        }
    }

    fn event(&mut self, machine: &mut Machine, event: Event) {
        self.tell_held(machine);
        let note = match event {
            Event::Stamp(time) => return self.tell(AddressStep::Stamp(time)),
            Event::Syscall(call) => Note::Syscall(call.number),
            Event::Map(mapping) => Note::Map(*mapping),
            Event::Unmap { start, end } => Note::Unmap(start..end),
            Event::Protect { start, end, protection } => Note::Protect(start..end, protection),
            Event::SignalEntry { signal, stack_pointer, interrupted } => {
                Note::SignalEntry { signal, stack_pointer, interrupted }
            }
            Event::SignalReturn { stack_pointer } => Note::SignalReturn(stack_pointer),
            Event::OpenCalls(calls) => Note::OpenCalls(calls),
            Event::Gap => Note::End(EndReason::Gap),
            Event::Exit => Note::End(EndReason::Exit),
            Event::SyscallRange { .. } | Event::Heap(_) | Event::Clue(_) => return,
        };
        self.tell(note.into());
    }

    fn code_version(&mut self, machine: &mut Machine, version: u32) {
        self.tell_held(machine);
        self.tell(Note::CodeVersion(version).into());
    }

    fn diverted(&mut self) {
        self.is_diverted = true;
    }

    fn has_enough(&mut self, machine: &mut Machine) -> bool {
        if !self.is_diverted {
            self.held_at = machine.ip;
        }
        if self.is_diverted || machine.log.accesses.len() >= HELD_ACCESSES {
            self.tell_held(machine);
        }
        self.result.is_err()
    }
}
