//! Follows calls, to charge a math function's trivial runs to the place that called it.

use iced_x86::{FlowControl, Instruction, Mnemonic};
use rewake_formats::trace::SiteId;
use rustc_hash::FxHashMap;

use super::{
    check::Lanes,
    findings::{Cause, Findings, Scope, Tally},
    operations::FUNCTIONS,
    rule::Rule,
};
use crate::{facts::math, subject::Subject};

/// Only the innermost calls matter, and `longjmp` leaves some behind for good.
const KEPT_CALLS: usize = 1 << 10;

/// The first instruction of each math function, with its rule.
pub fn entries(subject: &Subject) -> FxHashMap<SiteId, Rule> {
    math::entries(subject, rule_for)
}

fn rule_for(name: &str) -> Option<Rule> {
    let (double, size) = name.strip_suffix('f').map_or((name, 8), |double| (double, 4));
    let (_, operation) = FUNCTIONS.iter().find(|(names, _)| names.contains(&double))?;
    Some(Rule::call(name, operation, size))
}

/// What the last instruction of a block does to the calls in progress.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    None,
    Call,
    /// A jump to another function, which becomes the call that counts.
    TailCall,
    Return,
}

impl Transfer {
    /// `is_entry` says whether a math function starts at an address in the site's module.
    pub fn of(subject: &Subject, site: SiteId, is_entry: impl Fn(u64) -> bool) -> Self {
        let instruction: &Instruction = subject.program.instruction(site);
        let module = subject.trace.code().sites()[site.index()].module;
        let is_in = |section: &str, address: u64| {
            let mut sections =
                module.iter().flat_map(|m| &subject.trace.modules()[m.index()].sections);
            sections.any(|(name, start, size)| {
                address.wrapping_sub(*start) < *size && name.contains(section)
            })
        };
        let target = instruction.near_branch_target();
        let leaves = match instruction.flow_control() {
            _ if instruction.mnemonic() == Mnemonic::Call => return Self::Call,
            FlowControl::Return => return Self::Return,
            FlowControl::UnconditionalBranch => is_in("plt", target) || is_entry(target),
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                is_in(".got", instruction.ip_rel_memory_address())
            }
            _ => false,
        };
        if leaves && !is_in("plt", instruction.ip()) { Self::TailCall } else { Self::None }
    }
}

/// A math function that is running.
struct Running {
    /// The condition that made it trivial.
    cause: Option<(Cause, Scope)>,
    /// How many calls it has in progress.
    depth: u64,
    cost: u64,
}

/// One segment's calls of math functions.
pub struct Calls {
    stack: Vec<(SiteId, Scope)>,
    running: Option<Running>,
    /// The least cost of a heavy call.
    heavy: u64,
}

impl Calls {
    pub fn new(heavy: u64) -> Self {
        Self { stack: Vec::new(), running: None, heavy }
    }

    /// Notes the start of a math function. What that calls in turn is part of it.
    pub fn enter(
        &mut self,
        entry: (SiteId, Scope),
        lanes: &Lanes,
        registers: &[u64],
        findings: &mut Findings,
    ) {
        if self.running.is_none() {
            let (site, scope) = self.stack.last().copied().unwrap_or(entry);
            *findings.calls.entry((site, entry.0, scope)).or_default() += 1;
            let held = lanes.rule.held(&lanes.check(registers, &[0; _]));
            let cause = Cause { site, entry: Some(entry.0), number: held.trailing_zeros() as u8 };
            self.running =
                Some(Running { cause: (held != 0).then_some((cause, scope)), depth: 0, cost: 0 });
        }
    }

    /// Whether a trivial call is running.
    #[inline]
    pub fn is_trivial(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.cause.is_some())
    }

    /// Notes a block that cost `cost` and ended at `last`.
    #[inline]
    pub fn leave(
        &mut self,
        last: (SiteId, Scope),
        transfer: Transfer,
        cost: u64,
        findings: &mut Findings,
    ) {
        if let Some(running) = &mut self.running {
            running.cost += cost;
            match transfer {
                Transfer::Call => running.depth += 1,
                Transfer::Return if running.depth > 0 => running.depth -= 1,
                Transfer::Return => self.end(findings),
                _ => {}
            }
            return;
        }
        if matches!(transfer, Transfer::Return | Transfer::TailCall) {
            self.stack.pop();
        }
        if matches!(transfer, Transfer::Call | Transfer::TailCall) {
            if self.stack.len() == 2 * KEPT_CALLS {
                self.stack.drain(..KEPT_CALLS);
            }
            self.stack.push(last);
        }
    }

    /// Ends the function that is running, if any.
    pub fn end(&mut self, findings: &mut Findings) {
        self.stack.pop();
        if let Some(Running { cause: Some(key), cost, .. }) = self.running.take() {
            let heavy = if cost >= self.heavy { cost } else { 0 };
            let tally = Tally { trivial: 1, expected: cost, heavy, ..Tally::default() };
            *findings.tallies.entry(key).or_default() += tally;
            findings.trivial += 1;
        }
    }
}
