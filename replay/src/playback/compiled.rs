//! Decides which blocks are compiled, and shares them between segments.
//!
//! When a block is compiled depends on the order of work, so nothing that replay shows may depend on it.

use std::{
    collections::VecDeque,
    iter::successors,
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use iced_x86::{FlowControl, OpKind};
use parking_lot::Mutex;
use rewake_formats::trace::SiteId;
use rewake_isa::{
    BasicBlock, Compiler, Duties, Entry, Linked, Machine, Probe, Progress, Step, Unit,
    may_read_flags, successor,
};
use rustc_hash::FxHashMap;

use super::blocks::{Blocks, Body, narrow};

/// Compiling a block costs as much as interpreting it several thousand times.
const HOT: u32 = 4096;
/// A block that is within a unit already must run so many times as often to start one of its own. It
/// is interpreted whenever that unit has stopped just before it.
const PATIENCE: u32 = 4;
/// A block joins the unit of a hot one if it has run at least once for so many of that one's runs.
const RARITY: u32 = 16;
/// After this many runs, a block takes the unit that another reader has had compiled.
const WARM: u32 = 128;
/// The most bytes of code in all, and in one segment. Further blocks are interpreted.
const MAX_SIZE: usize = 64 << 20;
/// How many instructions after a block are searched for one that overwrites the flags.
const LOOK_AHEAD: usize = 16;

/// How often a block was interpreted, or its unit.
#[derive(Clone, Copy)]
pub enum Heat {
    /// With whether some unit holds it.
    Runs(u32, bool),
    Compiled(Entry),
    Refused,
}

impl Default for Heat {
    fn default() -> Self {
        Self::Runs(0, false)
    }
}

/// All that decides the code of a block in a unit.
#[derive(PartialEq, Eq, Hash)]
struct Recipe {
    ip: u64,
    sites: Vec<(u32, Probe)>,
    duties: Duties,
}

impl Recipe {
    fn of(block: &BasicBlock) -> Self {
        let sites = block.steps.iter().map(|step| (step.tag, step.probe)).collect();
        Self { ip: block.ip(), sites, duties: block.duties }
    }
}

/// The compiled blocks of one trace.
pub struct Units {
    compiler: OnceLock<Option<Compiler>>,
    known: Mutex<Known>,
    hot: u32,
}

#[derive(Default)]
struct Known {
    /// By the address and site of a unit's entry: the addresses of its blocks. The first reader decides
    /// them, so that the others can share its units.
    shapes: FxHashMap<(u64, SiteId), Arc<[u64]>>,
    units: FxHashMap<Vec<Recipe>, Arc<Unit>>,
    size: usize,
}

impl Units {
    pub fn new() -> Self {
        Self::after(HOT)
    }

    /// Compiles each block that has run so many times.
    pub fn after(hot: u32) -> Self {
        Self { compiler: OnceLock::new(), known: Mutex::default(), hot }
    }

    pub fn count(&self) -> usize {
        self.known.lock().units.len()
    }

    pub fn can_compile(&self) -> bool {
        self.compiler().is_some()
    }

    fn compiler(&self) -> Option<&Compiler> {
        self.compiler.get_or_init(Compiler::new).as_ref()
    }

    fn find(&self, blocks: &[BasicBlock], may_compile: bool) -> Option<Arc<Unit>> {
        let recipes = Vec::from_iter(blocks.iter().map(Recipe::of));
        let mut known = self.known.lock();
        if known.units.contains_key(&recipes) || !may_compile || known.size >= MAX_SIZE {
            return known.units.get(&recipes).cloned();
        }
        let entry = (blocks[0].ip(), SiteId(blocks[0].steps[0].tag));
        known.shapes.entry(entry).or_insert_with(|| blocks.iter().map(BasicBlock::ip).collect());
        drop(known);
        let unit = self.compiler()?.compile(blocks)?;
        let mut known = self.known.lock();
        known.size += unit.size();
        Some(known.units.entry(recipes).or_insert(Arc::new(unit)).clone())
    }
}

impl Blocks<'_> {
    /// Runs compiled code from a block on, if there is some and it retires anything.
    #[inline(always)]
    pub fn run_compiled(
        &mut self,
        index: usize,
        machine: &mut Machine,
        most: usize,
    ) -> Option<Progress> {
        match &mut self.all[index].heat {
            &mut Heat::Compiled(entry) => {
                let progress = self.linked.as_mut()?.run(entry, machine, most);
                return (progress.retired > 0).then_some(progress);
            }
            Heat::Runs(runs, is_held) => {
                *runs += 1;
                let hot = self.plan.units.map_or(0, |units| units.hot);
                let is_hot = *runs >= hot.saturating_mul(if *is_held { PATIENCE } else { 1 });
                if is_hot || *runs == WARM {
                    match self.compile(index, machine.mirror.bits(), is_hot) {
                        Some(entry) => self.all[index].heat = Heat::Compiled(entry),
                        None if is_hot => self.all[index].heat = Heat::Refused,
                        None => {}
                    }
                }
            }
            Heat::Refused => {}
        }
        None
    }

    #[cold]
    fn compile(&mut self, index: usize, mirror_bits: u8, is_hot: bool) -> Option<Entry> {
        let units = self.plan.units?;
        let entry = &self.all[index];
        if !matches!(entry.body, Body::Modelled(..)) {
            return None;
        }
        let shape = units.known.lock().shapes.get(&(entry.ip, entry.sites[0])).cloned();
        if shape.is_none() && !is_hot {
            return None;
        }
        let belongs = |ip| match &shape {
            Some(shape) => shape.contains(&ip),
            None => self.is_warm(ip, units.hot / RARITY),
        };
        let mut versions = entry.versions.clone();
        let blocks = self.gather(entry.ip, mirror_bits, belongs, &mut versions);
        let (_, others) = blocks.split_first()?;
        let unit = units.find(&blocks, is_hot)?;
        self.all[index].versions = versions;
        for block in others {
            if let Some(heat @ Heat::Runs(_, false)) = self.heat_at(block.ip()) {
                *heat = Heat::Runs(0, true);
            }
        }
        if self.linked.is_none() {
            self.linked = Linked::new(units.compiler()?);
        }
        self.linked.as_mut().filter(|linked| linked.size() < MAX_SIZE)?.add(unit)
    }

    /// One that starts a unit of its own is reached through its link.
    fn is_warm(&self, ip: u64, least_runs: u32) -> bool {
        let heat = self.by_address.get(&ip).map(|&index| self.all[index as usize].heat);
        matches!(heat, Some(Heat::Runs(runs, is_held)) if is_held || runs >= least_runs)
    }

    fn heat_at(&mut self, ip: u64) -> Option<&mut Heat> {
        Some(&mut self.all[*self.by_address.get(&ip)? as usize].heat)
    }

    /// The block at `entry`, and the nearest that it leads to. Narrows `versions` to those that have them.
    fn gather(
        &self,
        entry: u64,
        mirror_bits: u8,
        belongs: impl Fn(u64) -> bool,
        versions: &mut RangeInclusive<u32>,
    ) -> Vec<BasicBlock> {
        let mut blocks = Vec::<BasicBlock>::new();
        let mut room = Unit::MAX_LENGTH;
        let mut reached = VecDeque::from([entry]);
        while let Some(ip) = reached.pop_front() {
            if blocks.iter().any(|block| block.ip() == ip) {
                continue;
            }
            let goes_on = |(last, _): &(Step, _)| {
                let is_straight = last.instruction.flow_control() == FlowControl::Next;
                is_straight.then(|| self.next_step(last))?
            };
            let straight = successors(self.plain_step(ip), goes_on).take(Unit::MAX_LENGTH);
            let (steps, valid): (Vec<_>, Vec<_>) =
                straight.take_while(|(step, _)| Unit::can_hold(step)).unzip();
            let Some(last) = steps.last().filter(|_| steps.len() <= room) else { continue };
            room -= steps.len();
            valid.iter().for_each(|valid| narrow(versions, valid));
            let block = BasicBlock { duties: self.duties(last, mirror_bits), steps };
            reached.extend(block.targets().filter(|&target| belongs(target)));
            blocks.push(block);
        }
        blocks
    }

    fn duties(&self, last: &Step, mirror_bits: u8) -> Duties {
        let instruction = &last.instruction;
        let (goes_on, jumps) = match instruction.flow_control() {
            FlowControl::Next => (true, false),
            FlowControl::ConditionalBranch => (true, true),
            _ => (false, true),
        };
        let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
        Duties {
            mirror_bits,
            log_accesses: self.plan.logs_accesses,
            omit_wide: self.plan.omits_wide,
            log_block: self.plan.logs_blocks,
            log_transfer: (self.plan.logs_transfer)(SiteId(last.tag)),
            flags_at_next: goes_on && self.may_read_flags(instruction.next_ip()),
            flags_at_target: jumps
                && (!is_direct || self.may_read_flags(instruction.near_branch_target())),
        }
    }

    /// Only code that is never replaced can promise to read no flags.
    fn may_read_flags(&self, ip: u64) -> bool {
        let lasting = |ip: u64| {
            let placed = self.code.find(self.space, ip, self.version)?;
            let lasts = placed.capture.is_none() && *placed.versions.end() == u32::MAX;
            lasts.then(|| self.step(placed.site, ip).instruction)
        };
        may_read_flags(successors(lasting(ip), |last| lasting(successor(last)?)).take(LOOK_AHEAD))
    }
}
