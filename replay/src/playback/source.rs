//! Replay as a source of batches for the analyses.

use std::sync::{Arc, OnceLock};

use rewake_formats::trace::{AccessKind, Code, Segment, SiteId, SpaceId, Trace};
use rewake_isa::{Log, Machine, Progress};
use rustc_hash::FxHashMap;

use super::{
    blocks::{self, Blocks, Lowered, ReplayPlan},
    clues,
    columns::exchange,
    compiled::{HOT, Units},
    player::{Bookmark, Observer, Player},
    shelf::{Purpose, Shelf, Shelves},
};
use crate::events::{
    Batch, Batches, Call, CallKind, Event, Limit, Probe, Program, Snapshot, Source, SourceError,
    Transfer, Transfers, Wants,
};
use crate::mpi::Functions;

/// A made-up trace may have no stamps, so a batch also ends at this many instructions or marks.
const MAX_INSTRUCTIONS: u64 = 1 << 18;
const MAX_MARKS: usize = 1 << 16;

const RSP: usize = 4;

/// The events of a recorded trace.
pub struct Replay<'t> {
    trace: &'t Trace,
    transfers: OnceLock<Transfers>,
    mpi: OnceLock<Functions>,
    units: Units,
    shelves: Shelves,
}

impl<'t> Replay<'t> {
    /// A source that replays the trace's segments, and checks them as it goes.
    pub fn new(trace: &'t Trace) -> Self {
        Self {
            trace,
            transfers: OnceLock::new(),
            mpi: OnceLock::new(),
            units: Units::after(HOT),
            shelves: Shelves::default(),
        }
    }

    /// The same, but a block is compiled once it has run so many times. No event depends on that.
    pub fn compiling_after(trace: &'t Trace, runs: u32) -> Self {
        Self { units: Units::after(runs), ..Self::new(trace) }
    }

    /// How many blocks have been compiled.
    pub fn compiled_blocks(&self) -> usize {
        self.units.count()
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
    ) -> Result<Box<dyn Batches<'a> + 'a>, SourceError> {
        let transfers =
            wants.calls.then(|| self.transfers.get_or_init(|| Transfers::new(self.trace, program)));
        let mpi = wants.clues.then(|| self.mpi.get_or_init(|| Functions::new(self.trace)));
        let planner = Planner { units: &self.units, program, wants, transfers, mpi };
        let mut player = Player::new(self.trace, segment, planner.plan(false))?;
        let calls = transfers.map(|transfers| Calls::new(self.trace, transfers, segment));
        let Blocks { code, space, version, .. } = player.blocks;
        let mirror_bits = player.machine.mirror.bits();
        let shelf = self.shelves.get(Purpose { space, mirror_bits, wants: wants.clone() });
        let supply = Supply { planner, code, space, shelf };
        player.exchange_blocks(supply.take(false, version));
        Ok(Box::new(SegmentBatches { player: Some(player), supply, calls, limit: Limit::NONE }))
    }
}

/// Where a reader gets its blocks.
#[derive(Clone)]
struct Supply<'a> {
    planner: Planner<'a>,
    code: &'a Code,
    space: SpaceId,
    shelf: Arc<Shelf>,
}

impl<'a> Supply<'a> {
    fn take(&self, skims: bool, version: u32) -> Blocks<'a> {
        let lowered = self.shelf.take(skims, version).unwrap_or_else(|| Lowered::new(version));
        let mut blocks = Blocks::of(lowered, self.code, self.space, self.planner.plan(skims));
        if blocks.version != version {
            blocks.set_version(version);
        }
        blocks
    }
}

/// What decides how a segment's blocks run.
#[derive(Clone, Copy)]
struct Planner<'a> {
    units: &'a Units,
    program: &'a Program,
    wants: &'a Wants,
    transfers: Option<&'a Transfers>,
    mpi: Option<&'a Functions>,
}

impl<'a> Planner<'a> {
    fn follows_blocks(self) -> bool {
        self.wants.blocks || self.wants.calls
    }

    fn plan(self, skims: bool) -> ReplayPlan<'a> {
        let Self { units, program, wants, transfers, mpi } = self;
        let follows_blocks = self.follows_blocks();
        ReplayPlan {
            logs_accesses: (wants.accesses || wants.values) && !skims,
            omits_wide: !wants.values,
            joins: Box::new(move |site, next| !follows_blocks || program.next(site) == Some(next)),
            probe: Box::new(move |site| {
                let Probe { general, vectors, vector_words } = wants.probe_in(site, skims);
                rewake_isa::Probe { general, vectors, vector_words }
            }),
            units: Some(units),
            logs_blocks: follows_blocks,
            logs_transfer: Box::new(move |site| {
                transfers.is_some_and(|transfers| transfers.of(site) != Transfer::None)
            }),
            announces: Box::new(move |site| mpi.is_some_and(|mpi| mpi.at(site).is_some())),
        }
    }
}

struct SegmentBatches<'a> {
    /// None only while it is dropped.
    player: Option<Player<'a>>,
    supply: Supply<'a>,
    calls: Option<Calls<'a>>,
    limit: Limit,
}

impl Drop for SegmentBatches<'_> {
    fn drop(&mut self) {
        if let Some(player) = self.player.take() {
            self.supply.shelf.put(self.limit.skims, player.blocks.into_lowered());
        }
    }
}

struct Paused<'a> {
    bookmark: Bookmark<'a>,
    supply: Supply<'a>,
    calls: Option<Calls<'a>>,
}

impl<'a> Snapshot<'a> for Paused<'a> {
    fn size(&self) -> u64 {
        self.bookmark.machine.size()
    }

    fn resume(&self) -> Box<dyn Batches<'a> + 'a> {
        let blocks = self.supply.take(false, self.bookmark.version);
        Box::new(SegmentBatches {
            player: Some(self.bookmark.resume(blocks)),
            supply: self.supply.clone(),
            calls: self.calls.clone(),
            limit: Limit::NONE,
        })
    }
}

/// Tells which instructions changed the call stack.
#[derive(Clone)]
pub(super) struct Calls<'a> {
    transfers: &'a Transfers,
    code: &'a Code,
    space: SpaceId,
    /// Whether a function starts at each address that a jump went to.
    entries: FxHashMap<u64, bool>,
}

#[inline(always)]
pub(super) fn access_kind(kind: rewake_isa::AccessKind) -> AccessKind {
    match kind {
        rewake_isa::AccessKind::Load => AccessKind::Load,
        rewake_isa::AccessKind::Store => AccessKind::Store,
        rewake_isa::AccessKind::Modify => AccessKind::Modify,
    }
}

/// A call's [`slot`](Call::slot), given the stack pointer after its instruction.
#[inline(always)]
pub(super) fn slot(program: &Program, site: SiteId, kind: CallKind, stack_pointer: u64) -> u64 {
    match kind {
        CallKind::Return => stack_pointer.wrapping_sub(match program.instruction(site) {
            plain if plain.code() == iced_x86::Code::Retnq => 8,
            other => other.stack_pointer_increment() as u64,
        }),
        _ => stack_pointer,
    }
}

impl<'a> Calls<'a> {
    pub fn new(trace: &'a Trace, transfers: &'a Transfers, segment: &Segment) -> Self {
        let space = trace.threads()[segment.thread.index()].start.space;
        Self { transfers, code: trace.code(), space, entries: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn kind(&mut self, site: SiteId, target: u64) -> Option<CallKind> {
        match self.transfers.of(site) {
            Transfer::None => None,
            Transfer::Always(kind) => Some(kind),
            Transfer::Jump => self.is_entry(target).then_some(CallKind::TailCall),
        }
    }

    #[inline(always)]
    fn is_entry(&mut self, address: u64) -> bool {
        self.entries.get(&address).copied().unwrap_or_else(|| self.look_up(address))
    }

    #[cold]
    fn look_up(&mut self, address: u64) -> bool {
        let placed = self.code.find(self.space, address, u32::MAX);
        let is_entry = placed.is_some_and(|placed| self.transfers.is_entry(placed.site));
        self.entries.insert(address, is_entry);
        is_entry
    }
}

impl<'a> Batches<'a> for SegmentBatches<'a> {
    fn fill(&mut self, batch: &mut Batch) -> Result<bool, SourceError> {
        let player = self.player.as_mut().expect("it has not been dropped");
        let planner = self.supply.planner;
        let mut filler = Filler {
            batch,
            program: planner.program,
            follows_blocks: planner.follows_blocks(),
            reads_clues: planner.wants.clues,
            calls: &mut self.calls,
            chain: None,
            blocks: 0,
            stamps_left: self.limit.stamps,
            ends: false,
        };
        let start = player.position;
        exchange(filler.batch, &mut player.machine.log);
        let more = player.play(start + self.limit.instructions.min(MAX_INSTRUCTIONS), &mut filler);
        exchange(filler.batch, &mut player.machine.log);
        batch.instructions = player.position - start;
        Ok(more?)
    }

    fn steer(&mut self, limit: Limit) {
        let player = self.player.as_mut().expect("it has not been dropped");
        let skimmed = std::mem::replace(&mut self.limit, limit).skims;
        if skimmed != limit.skims {
            let blocks = self.supply.take(limit.skims, player.blocks.version);
            let earlier = player.exchange_blocks(blocks);
            self.supply.shelf.put(skimmed, earlier.into_lowered());
        }
    }

    fn snapshot(&mut self) -> Arc<dyn Snapshot<'a> + 'a> {
        let bookmark = self.player.as_mut().expect("it has not been dropped").bookmark();
        Arc::new(Paused { bookmark, supply: self.supply.clone(), calls: self.calls.clone() })
    }
}

struct Filler<'a, 'c> {
    batch: &'a mut Batch,
    program: &'a Program,
    follows_blocks: bool,
    reads_clues: bool,
    calls: &'a mut Option<Calls<'c>>,
    /// The site that would continue the batch's last block.
    chain: Option<SiteId>,
    /// How many blocks the log had when it last looked.
    blocks: usize,
    stamps_left: u64,
    ends: bool,
}

impl Filler<'_, '_> {
    /// A block stays whole where a record or a captured instruction made replay stop. Says whether the
    /// first new block was the rest of the one before.
    #[inline(always)]
    fn join_blocks(&mut self, log: &mut Log) -> bool {
        let goes_on = self.chain == Some(SiteId(log.blocks[self.blocks].tag));
        if goes_on {
            log.blocks[self.blocks - 1].length += log.blocks.remove(self.blocks).length;
            log.block_ends.remove(self.blocks - 1);
        }
        self.blocks = log.blocks.len();
        goes_on
    }
}

impl Observer for Filler<'_, '_> {
    #[inline(always)]
    fn retired(&mut self, machine: &mut Machine, _: &blocks::Block, sites: &[SiteId]) {
        self.batch.instructions += sites.len() as u64;
        let (true, Some(&first), Some(&site)) = (self.follows_blocks, sites.first(), sites.last())
        else {
            return;
        };
        let log = &mut machine.log;
        let access = log.accesses.len() as u32;
        log.blocks.push(rewake_isa::Block { tag: first.0, length: sites.len() as u32 });
        log.block_ends.push(access);
        self.join_blocks(log);
        self.chain = self.program.next(site);
        let target = machine.ip;
        if let Some(kind) = self.calls.as_mut().and_then(|calls| calls.kind(site, target)) {
            let slot = slot(self.program, site, kind, machine.general()[RSP]);
            let block = self.blocks as u32;
            self.batch.calls.push(Call { kind, site, block, access, slot, target });
        }
    }

    fn ran(&mut self, machine: &mut Machine, progress: Progress) {
        self.batch.instructions += progress.retired as u64;
        if !self.follows_blocks {
            return;
        }
        let log = &mut machine.log;
        let joined = self.join_blocks(log);
        self.chain = progress.last_tag.and_then(|tag| self.program.next(SiteId(tag)));
        let Some(calls) = self.calls else { return };
        for &rewake_isa::Transfer { slot, target, tag, blocks } in &log.transfers {
            let site = SiteId(tag);
            let block = blocks - u32::from(joined);
            if let Some(kind) = calls.kind(site, target) {
                let access = log.block_ends[block as usize - 1];
                self.batch.calls.push(Call { kind, site, block, access, slot, target });
            }
        }
        log.transfers.clear();
    }

    /// Elsewhere, the end of a full batch would depend on which blocks are compiled.
    fn repeated(&mut self, machine: &mut Machine) {
        self.ends |= machine.log.accesses.len() >= Batch::FULL_ACCESSES;
    }

    fn event(&mut self, machine: &mut Machine, event: Event) {
        let is_stamp = matches!(event, Event::Stamp(_));
        let clues = match &event {
            Event::Syscall(call) if self.reads_clues => Some(clues::of_syscall(machine, call)),
            _ => None,
        };
        exchange(self.batch, &mut machine.log);
        self.batch.push_mark(event);
        for clue in clues.into_iter().flatten() {
            self.batch.push_mark(Event::Clue(Box::new(clue)));
        }
        self.stamps_left = self.stamps_left.saturating_sub(is_stamp.into());
        let is_due = self.batch.is_ready() || self.stamps_left == 0;
        self.ends |= is_stamp && is_due || self.batch.marks.len() >= MAX_MARKS;
        exchange(self.batch, &mut machine.log);
    }

    fn announce(&mut self, machine: &mut Machine, site: SiteId) {
        let clue = clues::of_mpi(machine, site);
        self.event(machine, Event::Clue(Box::new(clue)));
    }

    fn diverted(&mut self) {
        self.chain = None;
    }

    #[inline(always)]
    fn has_enough(&mut self, _: &mut Machine) -> bool {
        self.ends
    }
}
