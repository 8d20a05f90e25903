//! Tells the dataflow engine what a condition that held does to its operation.

use super::{
    operations::{AND_NOT, FUSED},
    rule::{Held, Kind, Lane, MIXED, Operand, Rule, Value},
};
use crate::dataflow::{Locations, Outcome, Shortcut};

/// The shortcut of each condition that held, in order.
pub fn shortcuts(rule: &Rule, held: Held) -> Vec<Shortcut> {
    let numbers = (0..=MIXED).filter(|number| held >> number & 1 != 0);
    numbers.map(|number| shortcut(rule, number)).collect()
}

fn shortcut(rule: &Rule, number: usize) -> Shortcut {
    let tested = locations(&rule.tested(number));
    if number == MIXED {
        return Shortcut {
            tested,
            equals: None,
            ignored: Locations::NONE,
            outcome: Outcome::Other,
        };
    }
    // Where the lanes are absorbed by different operands, any of those conditions tells the result.
    let single = rule.conditions.get(number);
    let condition = single.unwrap_or(&rule.conditions[0]);
    let is = |name: &str| rule.operation.name == name;
    let operand = |role: usize| locations(&rule.operands[role..=role]);
    let (ignored, outcome) = match (condition.kind, rule.operands.len()) {
        (Kind::Absorbing, _) if is(FUSED.name) && rule.negates_addend => (0..2, Outcome::Other),
        (Kind::Absorbing, _) if is(FUSED.name) => (0..2, Outcome::Operand(operand(2))),
        (Kind::Absorbing, _) if is(AND_NOT.name) => (0..2, Outcome::Constant(Value::Zero)),
        (Kind::Absorbing | Kind::Functional, all) => (0..all, Outcome::Constant(condition.value)),
        _ if is(AND_NOT.name) && condition.operand == 1 || rule.low_halves => {
            (0..0, Outcome::Other)
        }
        (Kind::Identical, 2) => (0..0, Outcome::Operand(operand(1 - condition.operand))),
        (Kind::Identical, _) => (0..0, Outcome::Other),
    };
    let (Lane::Integer(size) | Lane::Float(size)) = rule.lane;
    let is_count = rule.operation.roles[condition.operand] == "count";
    let bytes = if is_count { 1 } else { size * rule.lanes };
    // The high half of a dividend only extends the low one.
    let subject = match rule.operands[condition.operand] {
        Operand::Pair(_, low) => Locations::of(low),
        _ => tested,
    };
    let equals = single.map(|condition| (subject, condition.value, bytes));
    // One register may play two parts.
    let is_source = |role: &usize| !ignored.contains(role) && *role != condition.operand;
    let sources = (0..rule.operands.len()).filter(is_source).map(operand);
    let ignored = sources.fold(locations(&rule.operands), |ignored, source| ignored - source);
    Shortcut { tested, equals, ignored, outcome }
}

fn locations(operands: &[Operand]) -> Locations {
    operands.iter().fold(Locations::NONE, |all, operand| {
        all | match *operand {
            Operand::Register(register) => Locations::of(register),
            Operand::Pair(high, low) => Locations::of_all([high, low]),
            Operand::Memory => Locations::MEMORY,
            Operand::Immediate => Locations::NONE,
        }
    })
}
