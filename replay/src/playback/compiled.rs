//! Decides which blocks are compiled, and shares them between segments.
//!
//! When a block is compiled depends on the order of work, so nothing that replay shows may depend on it.

use std::{
    iter::successors,
    sync::{Arc, OnceLock},
};

use iced_x86::{FlowControl, OpKind};
use parking_lot::Mutex;
use rewake_formats::trace::SiteId;
use rewake_isa::{
    Compiler, Duties, Entry, Linked, Machine, Probe, Progress, Step, Unit, may_read_flags,
    successor,
};
use rustc_hash::FxHashMap;

use super::blocks::{Blocks, Body};

/// Compiling a block costs as much as interpreting it several thousand times.
const HOT: u32 = 4096;
/// After this many runs, a block takes the unit that another segment has had compiled.
const WARM: u32 = 128;
/// The most bytes of code in all, and in one segment. Further blocks are interpreted.
const MAX_SIZE: usize = 64 << 20;
/// How many instructions after a block are searched for one that overwrites the flags.
const LOOK_AHEAD: usize = 16;

/// How often a block was interpreted, or its unit.
#[derive(Clone, Copy)]
pub enum Heat {
    Runs(u32),
    Compiled(Entry),
    Refused,
}

impl Default for Heat {
    fn default() -> Self {
        Self::Runs(0)
    }
}

/// All that decides a unit's code: its address, its sites with their probes, and its duties.
type Key = (u64, Vec<(u32, Probe)>, Duties);

/// The compiled blocks of one trace.
pub struct Units {
    compiler: OnceLock<Option<Compiler>>,
    known: Mutex<KnownUnits>,
    hot: u32,
}

#[derive(Default)]
struct KnownUnits {
    by_key: FxHashMap<Key, Arc<Unit>>,
    total_size: usize,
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
        self.known.lock().by_key.len()
    }

    fn compiler(&self) -> Option<&Compiler> {
        self.compiler.get_or_init(Compiler::new).as_ref()
    }

    fn find(&self, steps: &[Step], duties: Duties, may_compile: bool) -> Option<Arc<Unit>> {
        let sites = steps.iter().map(|step| (step.tag, step.probe)).collect();
        let key = (steps[0].instruction.ip(), sites, duties);
        let known = self.known.lock();
        if known.by_key.contains_key(&key) || !may_compile || known.total_size >= MAX_SIZE {
            return known.by_key.get(&key).cloned();
        }
        drop(known);
        let unit = self.compiler()?.compile(steps, duties)?;
        let mut known = self.known.lock();
        known.total_size += unit.size();
        Some(known.by_key.entry(key).or_insert(Arc::new(unit)).clone())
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
            Heat::Runs(runs) => {
                *runs += 1;
                let (runs, hot) = (*runs, self.plan.units.map_or(0, |units| units.hot));
                if runs >= hot || runs == WARM {
                    match self.compile(index, runs >= hot) {
                        Some(entry) => self.all[index].heat = Heat::Compiled(entry),
                        None if runs >= hot => self.all[index].heat = Heat::Refused,
                        None => {}
                    }
                }
            }
            Heat::Refused => {}
        }
        None
    }

    #[cold]
    fn compile(&mut self, index: usize, is_hot: bool) -> Option<Entry> {
        let (units, block) = (self.plan.units?, &self.all[index]);
        if !matches!(block.body, Body::Modelled(..)) {
            return None;
        }
        let (mut steps, mut versions) =
            (vec![self.step(block.sites[0], block.ip)], block.versions.clone());
        while let Some(last) =
            steps.last().filter(|last| last.instruction.flow_control() == FlowControl::Next)
            && steps.len() < Unit::MAX_LENGTH
            && let Some((step, valid)) = self.next_step(last)
        {
            versions = *versions.start().max(valid.start())..=*versions.end().min(valid.end());
            steps.push(step);
        }
        let unit = units.find(&steps, self.duties(&steps[steps.len() - 1]), is_hot)?;
        self.all[index].versions = versions;
        if self.linked.is_none() {
            self.linked = Linked::new(units.compiler()?);
        }
        self.linked.as_mut().filter(|linked| linked.size() < MAX_SIZE)?.add(unit)
    }

    fn duties(&self, last: &Step) -> Duties {
        let instruction = &last.instruction;
        let (goes_on, jumps) = match instruction.flow_control() {
            FlowControl::Next => (true, false),
            FlowControl::ConditionalBranch => (true, true),
            _ => (false, true),
        };
        let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
        Duties {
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
