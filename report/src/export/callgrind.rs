//! Callgrind's format, for `callgrind_annotate` and KCachegrind.
//!
//! It is a call graph, not a tree: each function has the amounts at its own lines, and each call
//! those of everything under it.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Write},
};

use super::{Function, Profile};

/// Viewers take a called function's inclusive amount from the calls of it alone. So whatever has no
/// caller gets this one.
const ROOT: Function = Function { module: 0, file: 0, name: usize::MAX };

/// What a function holds: by line, and by callee or none, an amount for each metric.
type Records = BTreeMap<(u64, Option<Function>), Vec<i64>>;

impl Profile {
    /// Writes it in Callgrind's format.
    pub fn write_callgrind(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "# callgrind format\nversion: 1")?;
        writeln!(out, "creator: rewake {}", env!("CARGO_PKG_VERSION"))?;
        for warning in &self.warnings {
            writeln!(out, "desc: Note: {warning}")?;
        }
        writeln!(out, "cmd: {}\npositions: line", self.command)?;
        for metric in &self.metrics {
            writeln!(out, "event: {} : {} ({})", metric.name, metric.title, metric.unit)?;
        }
        let events: Vec<_> = self.metrics.iter().map(|metric| metric.name).collect();
        writeln!(out, "events: {}", events.join(" "))?;
        let mut totals = vec![0i64; self.metrics.len()];
        for (&(_, metric), &amount) in &self.amounts {
            totals[metric] = totals[metric].saturating_add(amount);
        }
        writeln!(out, "summary: {}", words(&totals))?;

        // A name is spelled out once, and then goes by its number.
        let mut known = HashSet::new();
        let mut name = |sort: char, index: usize| {
            let (number, text) = match self.names.values.get(index) {
                None => (self.names.values.len(), "[all]"),
                Some(text) => (index, if text.trim().is_empty() { "???" } else { text.as_str() }),
            };
            match known.insert((sort, number)) {
                true => format!("({}) {text}", number + 1),
                false => format!("({})", number + 1),
            }
        };
        let mut names = |f: Function| (name('o', f.module), name('f', f.file), name('n', f.name));
        for (function, records) in self.call_graph() {
            let (module, file, function) = names(function);
            writeln!(out, "\nob={module}\nfl={file}\nfn={function}")?;
            for ((line, callee), amounts) in records {
                if let Some((module, file, callee)) = callee.map(&mut names) {
                    // The tables do not count calls by their targets.
                    writeln!(out, "cob={module}\ncfi={file}\ncfn={callee}\ncalls=1 0")?;
                }
                writeln!(out, "{line} {}", words(&amounts))?;
            }
        }
        writeln!(out, "\ntotals: {}", words(&totals))
    }

    fn call_graph(&self) -> BTreeMap<Function, Records> {
        let mut graph = BTreeMap::<Function, Records>::new();
        for metric in 0..self.metrics.len() {
            let mut add = |function, line, callee, amount: i64| {
                let record = graph.entry(function).or_default().entry((line, callee));
                let sum = &mut record.or_insert_with(|| vec![0; self.metrics.len()])[metric];
                *sum = sum.saturating_add(amount);
            };
            let mut inclusive = vec![0; self.nodes.values.len()];
            for (&(node, _), &amount) in self.amounts.iter().filter(|(key, _)| key.1 == metric) {
                add(self.frame(node).function, self.frame(node).line, None, amount);
                inclusive[node] = amount;
            }
            for (index, node) in self.nodes.values.iter().enumerate().rev() {
                let callee = self.frame(index).function;
                let amount = inclusive[index];
                match node.parent {
                    _ if amount == 0 => {}
                    None => add(ROOT, 0, Some(callee), amount),
                    Some(parent) => {
                        inclusive[parent] = inclusive[parent].saturating_add(amount);
                        let caller = self.frame(parent);
                        // A function's call of itself would count the amount twice.
                        if caller.function != callee {
                            add(caller.function, caller.line, Some(callee), amount);
                        }
                    }
                }
            }
        }
        graph
    }
}

fn words(amounts: &[i64]) -> String {
    amounts.iter().map(i64::to_string).collect::<Vec<_>>().join(" ")
}
