//! Decides which blocks are compiled.
//!
//! When a block is compiled depends on the order of work, so nothing that replay shows may depend on it.

use std::{
    collections::VecDeque,
    iter::successors,
    ops::RangeInclusive,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use iced_x86::{FlowControl, OpKind};
use rewake_formats::trace::SiteId;
use rewake_isa::{
    BasicBlock, Duties, Entry, Linked, MAX_UNIT_LENGTH, Machine, Progress, Step, may_read_flags,
    successor,
};

use super::blocks::{Blocks, Body, narrow};

/// Compiling a block costs as much as interpreting it a few hundred times.
pub const HOT: u32 = 256;
/// A block that is within a unit already must run so many times as often to start one of its own. It
/// is interpreted whenever that unit has stopped just before it.
const PATIENCE: u32 = 4;
/// A block joins the unit of a hot one if it has run at least once for so many of that one's runs.
const RARITY: u32 = 16;
/// A reader starts anew when it has so many bytes of code for each run that makes a block hot. Else code
/// that is long gone could keep out what is hot now.
const ROOM_PER_RUN: usize = 128 << 10;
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

/// When the blocks of one trace are compiled.
pub struct Units {
    hot: u32,
    count: AtomicUsize,
}

impl Units {
    pub fn usual() -> &'static Self {
        static USUAL: Units = Units::after(HOT);
        &USUAL
    }

    /// Compiles each block that has run so many times.
    pub const fn after(hot: u32) -> Self {
        Self { hot, count: AtomicUsize::new(0) }
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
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
                if *runs >= hot.saturating_mul(if *is_held { PATIENCE } else { 1 }) {
                    let entry = self.compile(index, machine.mirror.bits());
                    self.all[index].heat = entry.map_or(Heat::Refused, Heat::Compiled);
                }
            }
            Heat::Refused => {}
        }
        None
    }

    #[cold]
    fn compile(&mut self, index: usize, mirror_bits: u8) -> Option<Entry> {
        let units = self.plan.units?;
        if self.linked.take_if(|linked| linked.size() / ROOM_PER_RUN > units.hot as usize).is_some()
        {
            self.all.iter_mut().for_each(|block| block.heat = Heat::default());
        }
        let entry = &self.all[index];
        if !matches!(entry.body, Body::Modelled(..)) {
            return None;
        }
        let belongs = |ip| self.is_warm(ip, units.hot / RARITY);
        let mut versions = entry.versions.clone();
        let blocks = self.gather(entry.ip, mirror_bits, belongs, &mut versions);
        let (_, others) = blocks.split_first()?;
        if self.linked.is_none() {
            self.linked = Linked::new();
        }
        let unit = self.linked.as_mut()?.compile(&blocks)?;
        units.count.fetch_add(1, Relaxed);
        self.all[index].versions = versions;
        for block in others {
            if let Some(heat @ Heat::Runs(_, false)) = self.heat_at(block.ip()) {
                *heat = Heat::Runs(0, true);
            }
        }
        Some(unit)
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
        let mut room = MAX_UNIT_LENGTH;
        let mut reached = VecDeque::from([entry]);
        while let Some(ip) = reached.pop_front() {
            if blocks.iter().any(|block| block.ip() == ip) {
                continue;
            }
            let goes_on = |(last, _): &(Step, _)| {
                let is_straight = last.instruction.flow_control() == FlowControl::Next;
                is_straight.then(|| self.next_step(last))?
            };
            let straight = successors(self.plain_step(ip), goes_on).take(MAX_UNIT_LENGTH);
            let (steps, valid): (Vec<_>, Vec<_>) =
                straight.take_while(|(step, _)| BasicBlock::can_hold(step)).unzip();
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
