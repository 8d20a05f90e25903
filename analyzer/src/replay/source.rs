//! Replay as a source of batches for the analyses.

use std::{mem::swap, sync::OnceLock};

use rewake_formats::trace::{AccessKind, Code, Segment, SiteId, SpaceId, Trace};
use rewake_isa::Machine;
use rustc_hash::FxHashMap;

use super::{
    blocks::{self, Plan},
    player::{Observer, Player},
};
use crate::events::{
    Access, Batch, Batches, Block, Call, CallKind, Event, Probe, Program, Source, SourceError,
    Transfer, Transfers, Wants,
};

/// The machine's log moves to the batch whenever it has this many accesses, while it is in cache.
const LOG_LENGTH: usize = 512;

/// A made-up trace may have no stamps, so a batch also ends at this many instructions or marks.
const MAX_INSTRUCTIONS: u64 = 1 << 18;
const MAX_MARKS: usize = 1 << 16;

const RSP: usize = 4;

/// The events of a recorded trace.
pub struct Replay<'t> {
    trace: &'t Trace,
    transfers: OnceLock<Transfers>,
}

impl<'t> Replay<'t> {
    /// A source that replays the trace's segments, and checks them as it goes.
    pub fn new(trace: &'t Trace) -> Self {
        Self { trace, transfers: OnceLock::new() }
    }
}

impl Source for Replay<'_> {
    fn has_values(&self) -> bool {
        true
    }

    fn open<'a>(
        &'a self,
        segment: &'a Segment,
        program: &'a Program,
        wants: &'a Wants,
    ) -> Result<Box<dyn Batches + 'a>, SourceError> {
        let follows_blocks = wants.blocks || wants.calls;
        let plan = Plan {
            logs_accesses: wants.accesses || wants.values,
            joins: Box::new(move |site, next| !follows_blocks || program.next(site) == Some(next)),
            probe: Box::new(|site| {
                let Probe { general, vectors, vector_words } = wants.probe(site);
                rewake_isa::Probe { general, vectors, vector_words }
            }),
        };
        let player = Player::new(self.trace, segment, plan)?;
        let calls = wants.calls.then(|| Calls {
            transfers: self.transfers.get_or_init(|| Transfers::new(self.trace, program)),
            code: self.trace.code(),
            space: self.trace.threads()[segment.thread.index()].start.space,
            entries: FxHashMap::default(),
        });
        Ok(Box::new(SegmentBatches { player, program, follows_blocks, calls }))
    }
}

struct SegmentBatches<'a> {
    player: Player<'a>,
    program: &'a Program,
    follows_blocks: bool,
    calls: Option<Calls<'a>>,
}

/// Tells which instructions changed the call stack.
struct Calls<'a> {
    transfers: &'a Transfers,
    code: &'a Code,
    space: SpaceId,
    /// Whether a function starts at each address that a jump went to.
    entries: FxHashMap<u64, bool>,
}

impl Calls<'_> {
    #[inline(always)]
    fn kind(&mut self, site: SiteId, target: u64) -> Option<CallKind> {
        match self.transfers.of(site) {
            Transfer::None => None,
            Transfer::Always(kind) => Some(kind),
            Transfer::Jump => self.is_entry(target).then_some(CallKind::TailCall),
        }
    }

    fn is_entry(&mut self, address: u64) -> bool {
        *self.entries.entry(address).or_insert_with(|| {
            let placed = self.code.find(self.space, address, u32::MAX);
            placed.is_some_and(|placed| self.transfers.is_entry(placed.site))
        })
    }
}

impl Batches for SegmentBatches<'_> {
    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError> {
        let &mut Self { ref mut player, program, follows_blocks, ref mut calls } = self;
        let mut filler = Filler { batch, program, follows_blocks, calls, chain: None, ends: false };
        let start = player.position;
        filler.swap_columns(&mut player.machine);
        let more = player.play(start + MAX_INSTRUCTIONS, &mut filler);
        filler.take_accesses(&mut player.machine);
        filler.swap_columns(&mut player.machine);
        batch.instructions = player.position - start;
        Ok(more?)
    }
}

struct Filler<'a, 'c> {
    batch: &'a mut Batch,
    program: &'a Program,
    follows_blocks: bool,
    calls: &'a mut Option<Calls<'c>>,
    /// The site that would continue the batch's last block.
    chain: Option<SiteId>,
    ends: bool,
}

impl Filler<'_, '_> {
    /// Lends the machine the columns that it fills in their final form, or takes them back.
    fn swap_columns(&mut self, machine: &mut Machine) {
        swap(&mut self.batch.wide, &mut machine.log.wide);
        swap(&mut self.batch.operands, &mut machine.log.operands);
    }

    fn take_accesses(&mut self, machine: &mut Machine) {
        self.batch.accesses.extend(machine.log.accesses.drain(..).map(|access| {
            let rewake_isa::Access { address, value, old, tag, size, kind } = access;
            let kind = match kind {
                rewake_isa::AccessKind::Load => AccessKind::Load,
                rewake_isa::AccessKind::Store => AccessKind::Store,
                rewake_isa::AccessKind::Modify => AccessKind::Modify,
            };
            Access { address, value, old, site: SiteId(tag), size, kind }
        }));
        self.ends |= self.batch.is_full();
    }

    fn note_call(&mut self, machine: &mut Machine, site: SiteId, kind: CallKind) {
        let mut slot = machine.general()[RSP];
        if kind == CallKind::Return {
            slot =
                slot.wrapping_sub(self.program.instruction(site).stack_pointer_increment() as u64);
        }
        let block = self.batch.blocks.len() as u32;
        let access = (self.batch.accesses.len() + machine.log.accesses.len()) as u32;
        self.batch.calls.push(Call { kind, site, block, access, slot, target: machine.ip });
    }
}

impl Observer for Filler<'_, '_> {
    #[inline(always)]
    fn retired(&mut self, machine: &mut Machine, _: &blocks::Block, sites: &[SiteId]) {
        self.batch.instructions += sites.len() as u64;
        if self.follows_blocks
            && let (Some(&first), Some(&last)) = (sites.first(), sites.last())
        {
            // A block stays whole where a record or a captured instruction made replay stop.
            match self.batch.blocks.last_mut() {
                Some(block) if self.chain == Some(first) => block.length += sites.len() as u32,
                _ => self.batch.blocks.push(Block { first, length: sites.len() as u32 }),
            }
            self.batch.block_ends.truncate(self.batch.blocks.len() - 1);
            let accesses = self.batch.accesses.len() + machine.log.accesses.len();
            self.batch.block_ends.push(accesses as u32);
            self.chain = self.program.next(last);
            if let Some(kind) = self.calls.as_mut().and_then(|calls| calls.kind(last, machine.ip)) {
                self.note_call(machine, last, kind);
            }
        }
    }

    fn event(&mut self, machine: &mut Machine, event: Event) {
        let is_stamp = matches!(event, Event::Stamp(_));
        self.take_accesses(machine);
        self.batch.push_mark(event);
        self.ends |= is_stamp && self.batch.is_ready() || self.batch.marks.len() >= MAX_MARKS;
    }

    fn diverted(&mut self) {
        self.chain = None;
    }

    #[inline(always)]
    fn has_enough(&mut self, machine: &mut Machine) -> bool {
        if machine.log.accesses.len() >= LOG_LENGTH {
            self.take_accesses(machine);
        }
        self.ends
    }
}
