//! Tells the accesses that a programmer chose from those that conventions and runtimes force.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rewake_formats::trace::{ModuleId, SiteId};
use rustc_hash::FxHashMap;

use crate::{events::Block, subject::Subject};

/// Why a finding is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Data,
    Linkage,
    Wait,
    FirstTouch,
    Reused,
}

impl Class {
    pub const ALL: [Self; 5] =
        [Self::Data, Self::Linkage, Self::Wait, Self::FirstTouch, Self::Reused];

    pub fn name(self) -> &'static str {
        ["data", "linkage", "wait", "first_touch", "reused"][self as usize]
    }
}

/// The most instructions in one turn of a spin loop.
const SPIN_LOOP: usize = 24;
/// How far a compiler may move the load of the stack protector's canary from its use.
const CANARY_REACH: u32 = 8;
/// The size of the start of the thread control block, which holds its own address and the guards.
const CONTROL_BLOCK: u64 = 0x38;
const CANARY: u64 = 0x28;

/// The class of each site's findings, as far as the instruction decides it.
pub fn of_sites(subject: &Subject) -> Vec<Class> {
    let mut classes = vec![Class::Data; subject.program.site_count()];
    let mut by_address = FxHashMap::default();
    for (id, instruction) in subject.program.instructions() {
        let module = subject.trace.code().sites()[id.index()].module;
        if is_calling_convention(instruction) || reads_link_table(subject, module, instruction) {
            classes[id.index()] = Class::Linkage;
        }
        if let Some(canary) = canary_on_stack(subject, id) {
            classes[canary.index()] = Class::Linkage;
        }
        if is_lock_attempt(instruction) {
            classes[id.index()] = Class::Wait;
        }
        by_address.insert((module, instruction.ip()), id);
    }
    let pauses = subject.program.instructions().filter(|(_, i)| i.mnemonic() == Mnemonic::Pause);
    for site in pauses.flat_map(|(pause, _)| spin_loop(subject, &by_address, pause)) {
        classes[site.index()] = Class::Wait;
    }
    classes
}

fn is_calling_convention(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Call | Ret | Leave | Enter => true,
        Push | Pop => instruction.op0_kind() == OpKind::Register,
        Fxsave | Fxsave64 | Fxrstor | Fxrstor64 => true,
        Xsave | Xsave64 | Xsavec | Xsavec64 | Xrstor | Xrstor64 => true,
        _ => control_block_offset(instruction).is_some(),
    }
}

fn control_block_offset(instruction: &Instruction) -> Option<u64> {
    let is_fixed = instruction.segment_prefix() == Register::FS
        && instruction.memory_base() == Register::None
        && instruction.memory_index() == Register::None;
    Some(instruction.memory_displacement64()).filter(|&offset| is_fixed && offset < CONTROL_BLOCK)
}

fn reads_link_table(
    subject: &Subject,
    module: Option<ModuleId>,
    instruction: &Instruction,
) -> bool {
    let Some(module) = module.filter(|_| instruction.is_ip_rel_memory_operand()) else {
        return false;
    };
    subject.trace.modules()[module.index()].sections.iter().any(|(name, start, size)| {
        instruction.ip_rel_memory_address().wrapping_sub(*start) < *size && name.starts_with(".got")
    })
}

/// If a site starts the stack protector's prologue or epilogue, the access to the stack in it.
fn canary_on_stack(subject: &Subject, first: SiteId) -> Option<SiteId> {
    let program = subject.program;
    let load = program.instruction(first);
    if load.mnemonic() != Mnemonic::Mov || load.op1_kind() != OpKind::Memory {
        return None;
    }
    let register = load.op0_register();
    let is_canary = |i| control_block_offset(i) == Some(CANARY);
    let uses = |site: &SiteId| {
        let instruction = program.instruction(*site);
        [instruction.op0_register(), instruction.op1_register()].contains(&register)
    };
    let user = program.sites(Block { first, length: CANARY_REACH }).skip(1).find(uses)?;
    let on_stack = |i: &Instruction| matches!(i.memory_base(), Register::RSP | Register::RBP);
    let other = program.instruction(user);
    if is_canary(load) && on_stack(other) {
        Some(user)
    } else {
        (on_stack(load) && is_canary(other)).then_some(first)
    }
}

fn is_lock_attempt(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg
}

/// The sites on a short cycle through a `pause`, without calls or indirect jumps.
fn spin_loop(
    subject: &Subject,
    by_address: &FxHashMap<(Option<ModuleId>, u64), SiteId>,
    pause: SiteId,
) -> Vec<SiteId> {
    let module = subject.trace.code().sites()[pause.index()].module;
    // The fewest steps from one site to each that is near. A cycle gives the start a distance too.
    let distances = |from: SiteId| {
        let mut found = FxHashMap::default();
        let mut queue = VecDeque::from([(from, 0)]);
        while let Some((site, steps)) = queue.pop_front().filter(|(_, steps)| *steps < SPIN_LOOP) {
            let instruction = subject.program.instruction(site);
            let next = instruction.next_ip();
            let target = instruction.near_branch_target();
            let successors = match instruction.flow_control() {
                FlowControl::Next => vec![next],
                FlowControl::ConditionalBranch => vec![next, target],
                FlowControl::UnconditionalBranch => vec![target],
                _ => vec![],
            };
            for &next in successors.iter().filter_map(|&at| by_address.get(&(module, at))) {
                found.entry(next).or_insert_with(|| {
                    queue.push_back((next, steps + 1));
                    steps + 1
                });
            }
        }
        found
    };
    let returns = |&(site, out): &(SiteId, usize)| {
        distances(site).get(&pause).is_some_and(|back| out + back <= SPIN_LOOP)
    };
    distances(pause).into_iter().filter(returns).map(|(site, _)| site).collect()
}
