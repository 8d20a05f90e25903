//! The blocks that one thread has reached, each decoded and lowered once.

use std::{cell::OnceCell, ops::RangeInclusive};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use rewake_formats::trace::{Capture, Code, SiteId, SpaceId};
use rewake_isa::{
    Linked, Probe, Routine, Step, Style, can_compile, is_modelled, is_repeated, successor,
};
use rustc_hash::FxHashMap;

use super::compiled::{Heat, Units};

/// The table that finds a block by the low bits of its address has at least so many entries for each.
const RECENT_PER_BLOCK: usize = 4;
const LEAST_RECENT: usize = 1 << 12;

/// What an observer needs of the blocks.
pub struct ReplayPlan<'a> {
    /// Whether accesses are logged.
    pub logs_accesses: bool,
    /// Whether wide ones may lack their values.
    pub omits_wide: bool,
    /// Whether a block may go on from one site to another.
    pub joins: Box<dyn Fn(SiteId, SiteId) -> bool + Send + 'a>,
    /// What to read before a site runs.
    pub probe: Box<dyn Fn(SiteId) -> Probe + Send + 'a>,
    /// When blocks are compiled. Without it, all are interpreted.
    pub units: Option<&'a Units>,
    /// Whether compiled code logs its blocks.
    pub logs_blocks: bool,
    /// Whether it logs where a site went.
    pub logs_transfer: Box<dyn Fn(SiteId) -> bool + Send + 'a>,
    /// Whether the observer is told before a site runs.
    pub announces: Box<dyn Fn(SiteId) -> bool + Send + 'a>,
}

impl<'a> ReplayPlan<'a> {
    /// For an observer that looks at nothing.
    pub fn fastest() -> Self {
        Self {
            logs_accesses: false,
            omits_wide: false,
            joins: Box::new(|_, _| true),
            probe: Box::new(|_| Probe::default()),
            units: Some(Units::usual()),
            logs_blocks: false,
            logs_transfer: Box::new(|_| false),
            announces: Box::new(|_| false),
        }
    }
}

pub struct Block {
    pub ip: u64,
    pub sites: Box<[SiteId]>,
    pub body: Body,
    pub heat: Heat,
    pub(super) versions: RangeInclusive<u32>,
}

pub enum Body {
    /// Instructions with models. The second routine is made when a record first falls among them.
    Modelled(Routine, OnceCell<Box<Routine>>),
    /// One instruction with a model, which the observer is told of first.
    Announced(Routine),
    /// One repeated string instruction, which may take many runs.
    Repeated(Routine),
    /// One instruction whose results are in the trace.
    Captured(Box<(Instruction, Capture)>),
}

pub struct Blocks<'t> {
    pub(super) code: &'t Code,
    pub(super) space: SpaceId,
    pub(super) version: u32,
    pub(super) linked: Option<Linked>,
    pub plan: ReplayPlan<'t>,
    pub all: Vec<Block>,
    pub(super) by_address: FxHashMap<u64, u32>,
    /// It names only blocks that are valid in the current version.
    recent: Vec<u32>,
}

/// What [`Blocks`] have made, without what they borrow.
pub struct Lowered {
    pub version: u32,
    linked: Option<Linked>,
    all: Vec<Block>,
    by_address: FxHashMap<u64, u32>,
    recent: Vec<u32>,
}

impl Lowered {
    /// Nothing yet.
    pub fn new(version: u32) -> Self {
        let recent = Vec::new();
        Self { version, linked: None, all: Vec::new(), by_address: FxHashMap::default(), recent }
    }
}

/// Leaves of some versions those that are also `valid`.
pub fn narrow(versions: &mut RangeInclusive<u32>, valid: &RangeInclusive<u32>) {
    *versions = *versions.start().max(valid.start())..=*versions.end().min(valid.end());
}

impl<'t> Blocks<'t> {
    pub fn new(code: &'t Code, space: SpaceId, version: u32, plan: ReplayPlan<'t>) -> Self {
        Self::of(Lowered::new(version), code, space, plan)
    }

    /// Goes on with what was lowered for the same space and an equal plan.
    pub fn of(lowered: Lowered, code: &'t Code, space: SpaceId, plan: ReplayPlan<'t>) -> Self {
        let Lowered { version, linked, all, by_address, recent } = lowered;
        Self { code, space, version, linked, plan, all, by_address, recent }
    }

    pub fn into_lowered(self) -> Lowered {
        let Self { version, linked, all, by_address, recent, .. } = self;
        Lowered { version, linked, all, by_address, recent }
    }

    /// None yet, for the same code and another plan.
    pub fn with_plan(&self, plan: ReplayPlan<'t>) -> Self {
        Self::new(self.code, self.space, self.version, plan)
    }

    pub fn set_version(&mut self, version: u32) {
        self.version = version;
        self.recent.fill(u32::MAX);
        self.linked.iter_mut().for_each(Linked::unlink);
    }

    /// The index of the block at an address, if it was found lately.
    #[inline(always)]
    pub fn recent(&self, ip: u64) -> Option<usize> {
        let index = *self.recent.get(self.recent_slot(ip))? as usize;
        self.all.get(index).is_some_and(|block| block.ip == ip).then_some(index)
    }

    /// The index of the block at an address.
    #[inline]
    pub fn find(&mut self, ip: u64) -> Result<usize, &'static str> {
        if let Some(index) = self.recent(ip) {
            return Ok(index);
        }
        let known = self.by_address.get(&ip).copied();
        let is_valid = |&index: &u32| self.all[index as usize].versions.contains(&self.version);
        let index = match known.filter(is_valid) {
            Some(index) => index,
            None => self.lower(ip, known)?,
        };
        if self.recent.len() < RECENT_PER_BLOCK * self.all.len() {
            self.recent = vec![u32::MAX; (2 * self.recent.len()).max(LEAST_RECENT)];
        }
        let slot = self.recent_slot(ip);
        self.recent[slot] = index;
        Ok(index as usize)
    }

    #[inline(always)]
    fn recent_slot(&self, ip: u64) -> usize {
        ip as usize & self.recent.len().wrapping_sub(1)
    }

    /// The routine that can run any part of a block of modelled instructions.
    #[inline]
    pub fn divisible<'b>(&self, block: &Block, cell: &'b OnceCell<Box<Routine>>) -> &'b Routine {
        cell.get_or_init(|| {
            let mut ip = block.ip;
            let step = |&site: &SiteId| {
                let step = self.step(site, ip);
                ip = successor(&step.instruction).unwrap_or_default();
                step
            };
            let steps: Vec<_> = block.sites.iter().map(step).collect();
            Box::new(Routine::new(&steps, Style::Divisible))
        })
    }

    /// Makes the block at an address, in place of a stale one if there is one.
    #[cold]
    fn lower(&mut self, ip: u64, stale: Option<u32>) -> Result<u32, &'static str> {
        let placed =
            self.code.find(self.space, ip, self.version).ok_or("the trace has no code there")?;
        let first = self.step(placed.site, ip);
        let mut versions = placed.versions;
        let mut steps = vec![first];
        let body = if let Some(capture) = placed.capture {
            Body::Captured(Box::new((first.instruction, capture)))
        } else if !self.has_model(&first) {
            return Err("the instruction has no model, and its results are not in the trace");
        } else if is_repeated(&first.instruction) {
            // The player runs its probe, once.
            Body::Repeated(Routine::new(
                &[Step { probe: Probe::default(), ..first }],
                Style::Watched,
            ))
        } else if (self.plan.announces)(placed.site) {
            let step = Step { probe: Probe::default(), ..first };
            Body::Announced(Routine::new(&[step], Style::Watched))
        } else {
            // The compiler must know how often each side of a branch runs.
            let passes_jumps = self.plan.units.is_none() || !can_compile();
            while let Some(last) = steps.last().filter(|_| steps.len() < Routine::MAX_LENGTH)
                && (passes_jumps || last.instruction.flow_control() == FlowControl::Next)
                && let Some((step, valid)) = self.next_step(last)
            {
                narrow(&mut versions, &valid);
                steps.push(step);
            }
            let style = if self.plan.logs_accesses { Style::Watched } else { Style::Quick };
            Body::Modelled(Routine::new(&steps, style), OnceCell::new())
        };
        let sites = steps.iter().map(|step| SiteId(step.tag)).collect();
        let block = Block { ip, sites, body, heat: Heat::default(), versions };
        let index = stale.unwrap_or(self.all.len() as u32);
        match self.all.get_mut(index as usize) {
            Some(place) => *place = block,
            None => self.all.push(block),
        }
        self.by_address.insert(ip, index);
        Ok(index)
    }

    /// The instruction that can follow another in a block, and the versions in which it does.
    pub(super) fn next_step(&self, last: &Step) -> Option<(Step, RangeInclusive<u32>)> {
        let next = self.plain_step(successor(&last.instruction)?);
        next.filter(|(step, _)| (self.plan.joins)(SiteId(last.tag), SiteId(step.tag)))
    }

    /// The instruction at an address, if it can share a block with others.
    pub(super) fn plain_step(&self, ip: u64) -> Option<(Step, RangeInclusive<u32>)> {
        let placed = self.code.find(self.space, ip, self.version)?;
        let step = self.step(placed.site, ip);
        let is_plain = placed.capture.is_none()
            && self.has_model(&step)
            && !(self.plan.announces)(placed.site)
            && !is_repeated(&step.instruction);
        is_plain.then_some((step, placed.versions))
    }

    pub fn step(&self, site: SiteId, ip: u64) -> Step {
        let instruction = Decoder::with_ip(64, self.bytes(site), ip, DecoderOptions::NONE).decode();
        Step { instruction, tag: site.0, probe: (self.plan.probe)(site) }
    }

    fn has_model(&self, step: &Step) -> bool {
        is_modelled(&step.instruction)
            && step.instruction.len() == self.bytes(SiteId(step.tag)).len()
    }

    pub fn bytes(&self, site: SiteId) -> &'t [u8] {
        self.code.sites()[site.index()].bytes()
    }
}
