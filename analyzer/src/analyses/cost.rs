//! The cost model of You et al.: an instruction's latency, and a fixed price for memory.

use iced_x86::{Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

use crate::events::Program;

/// The cost of each memory operand.
pub const MEMORY: u64 = 50;
/// The cost of testing one condition.
pub const GUARD: u64 = 2;

const LATENCIES: &str = include_str!("latencies.txt");

/// The cost of one execution of each site.
pub fn of_sites(program: &Program) -> Vec<u64> {
    let mut latencies = FxHashMap::default();
    let cost = |(_, instruction): (_, &Instruction)| {
        let mnemonic = instruction.mnemonic();
        *latencies.entry(mnemonic).or_insert_with(|| latency(&plain_name(mnemonic)))
            + MEMORY * memory_operands(instruction)
    };
    program.instructions().map(cost).collect()
}

/// A mnemonic in lower case, without the `v` of an AVX form.
pub fn plain_name(mnemonic: Mnemonic) -> String {
    let name = format!("{mnemonic:?}").to_lowercase();
    name.strip_prefix('v').unwrap_or(&name).into()
}

fn latency(name: &str) -> u64 {
    let rows = LATENCIES.lines().filter_map(|line| line.split_once(' '));
    let matching = rows.filter(|(pattern, _)| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == *pattern,
    });
    let (_, cycles) = matching.max_by_key(|(pattern, _)| pattern.len()).expect("`*` matches all");
    cycles.trim().parse().expect("the table holds numbers")
}

/// The stack slot of a push, pop, call or return is a memory operand too.
fn memory_operands(instruction: &Instruction) -> u64 {
    if matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) {
        return 0;
    }
    let is_memory =
        |kind: &OpKind| matches!(kind, OpKind::Memory | OpKind::MemorySegRSI | OpKind::MemoryESRDI);
    instruction.op_kinds().filter(is_memory).count() as u64
        + u64::from(instruction.is_stack_instruction())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_well_formed_and_reachable() {
        for row in LATENCIES.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (pattern, cycles) = row.split_once(' ').unwrap();
            let wins = |name: String| {
                name.starts_with(pattern.trim_end_matches('*'))
                    && latency(&name) == cycles.trim().parse::<u64>().unwrap()
            };
            assert!(Mnemonic::values().map(plain_name).any(wins), "{row}");
        }
    }
}
