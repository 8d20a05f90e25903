//! The cost model of You et al.: an instruction's latency, and a fixed price for memory.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::LazyLock};

use iced_x86::{Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{dataflow::plain_name, events::Program};

/// The rows that every table has. One that a file leaves out keeps its default.
const SETTINGS: [&str; 4] = ["memory", "guard", "heavy", "*"];
/// Low enough that the cost of any run fits a column.
const MAX_COST: u64 = 10_000;

static MNEMONICS: LazyLock<Vec<String>> =
    LazyLock::new(|| Mnemonic::values().map(plain_name).collect());

/// A table of costs in cycles. It parses from the format of [`Costs::DEFAULT`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Costs(BTreeMap<String, u64>);

impl Costs {
    /// The text of the default table.
    pub const DEFAULT: &str = include_str!("default.txt");

    /// The cost of each memory operand.
    pub(crate) fn memory(&self) -> u64 {
        self.0["memory"]
    }

    /// The cost of testing one condition.
    pub(crate) fn guard(&self) -> u64 {
        self.0["guard"]
    }

    /// The least cost of a heavy instruction.
    pub(crate) fn heavy(&self) -> u64 {
        self.0["heavy"]
    }

    /// The cost of one execution of each site.
    pub(crate) fn of_sites(&self, program: &Program) -> Vec<u64> {
        let mut latencies = FxHashMap::default();
        let cost = |(_, instruction): (_, &Instruction)| {
            let mnemonic = instruction.mnemonic();
            *latencies.entry(mnemonic).or_insert_with(|| self.latency(&plain_name(mnemonic)))
                + self.memory() * memory_operands(instruction)
        };
        program.instructions().map(cost).collect()
    }

    fn latency(&self, mnemonic: &str) -> u64 {
        let rows = self.0.iter().filter(|(pattern, _)| matches(pattern, mnemonic));
        let best = rows.max_by_key(|(name, _)| (*name == mnemonic, name.len()));
        *best.expect("`*` matches all").1
    }
}

impl Default for Costs {
    fn default() -> Self {
        Self(rows(Self::DEFAULT).expect("the default table is well formed"))
    }
}

impl FromStr for Costs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rows = rows(text)?;
        let defaults = Self::default();
        if rows.is_empty() {
            return Err("it lists no costs".into());
        }
        for name in SETTINGS {
            rows.entry(name.into()).or_insert(defaults.0[name]);
        }
        Ok(Self(rows))
    }
}

/// The whole table on one line.
impl fmt::Display for Costs {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::default() {
            return out.write_str("default");
        }
        let rows: Vec<_> = self.0.iter().map(|(name, cost)| format!("{name} {cost}")).collect();
        out.write_str(&rows.join(", "))
    }
}

fn rows(text: &str) -> Result<BTreeMap<String, u64>, String> {
    let mut rows = BTreeMap::new();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let at_line = |problem| format!("line {number}: {problem}");
        if let Some((name, cost)) = row(line).map_err(at_line)?
            && rows.insert(name.clone(), cost).is_some()
        {
            return Err(at_line(format!("{name} has a cost already; keep one")));
        }
    }
    Ok(rows)
}

fn row(line: &str) -> Result<Option<(String, u64)>, String> {
    let words: Vec<_> = line.split('#').next().unwrap_or_default().split_whitespace().collect();
    let (written, cost) = match words[..] {
        [] => return Ok(None),
        [name, cost] => (name.to_lowercase(), cost),
        _ => return Err("expected a name and a cost, such as `divsd 14`".into()),
    };
    let is_known = |name: &&str| {
        SETTINGS.contains(name) || MNEMONICS.iter().any(|mnemonic| matches(name, mnemonic))
    };
    let without_v = written.strip_prefix('v').filter(|rest| *rest != "*");
    let name = without_v.into_iter().chain([&written[..]]).find(is_known).ok_or_else(|| {
        format!("no instruction is named {written:.40}; use Intel's mnemonic, such as `imul`")
    })?;
    let cost = cost.parse().ok().filter(|&cost| cost <= MAX_COST).ok_or_else(|| {
        format!("the cost of {name} must be a whole number from 0 to {MAX_COST}, not {cost:.40}")
    })?;
    Ok(Some((name.into(), cost)))
}

fn matches(pattern: &str, mnemonic: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == mnemonic, |start| mnemonic.starts_with(start))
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
    fn a_table_replaces_the_latencies_and_the_closest_row_wins() {
        let text = "\u{feff}# mine\r\n\r\n mul* 7\r\nMUL\t9 # exact\r\nvmulp* 8\r\nmemory 50";
        let costs: Costs = text.parse().unwrap();
        let latencies = ["mul", "mulsd", "mulpd", "div"].map(|name| costs.latency(name));
        assert_eq!((latencies, costs.memory(), costs.guard()), ([9, 7, 8, 1], 50, 2));
        assert_eq!(Costs::DEFAULT.parse(), Ok(Costs::default()));
    }

    #[test]
    fn errors_name_the_line() {
        let cases = [
            ("# nothing\n", "it lists no costs"),
            ("add 1\n\nimulq 3", "line 3: no instruction is named imulq"),
            ("add 1\r\nadd,1", "line 2: expected a name and a cost"),
            ("add 1.5", "line 1: the cost of add must be a whole number"),
            ("add -1", "line 1: the cost of add must be"),
            ("add 10001", "line 1: the cost of add must be"),
            ("addsd 1\nvaddsd 2", "line 2: addsd has a cost already"),
        ];
        for (text, start) in cases {
            let error = text.parse::<Costs>().unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
