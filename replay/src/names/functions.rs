//! Finds the symbol of the function that holds an address.

use std::ops::Range;

use rewake_formats::trace::{GENERATED, Module, Symbol, SymbolKind};

use super::demangle::Name;

/// A module's named functions, as ranges that ascend and do not overlap.
pub(super) struct Functions<'t> {
    /// Each range has an index into `names`.
    ranges: Vec<(Range<u64>, usize)>,
    names: Vec<Name<'t>>,
}

impl<'t> Functions<'t> {
    pub fn new(module: &'t Module) -> Self {
        let mut bounds = module.functions.clone();
        bounds.sort_unstable();
        let is_generated = module.path == GENERATED;
        let is_function = |symbol: &&Symbol| match symbol.kind {
            SymbolKind::Data | SymbolKind::ThreadLocal => false,
            SymbolKind::Resolved => !is_generated,
            _ => true,
        };
        let symbols = module.symbols.iter().rev().filter(is_function);
        let mut functions: Vec<_> =
            symbols.map(|symbol| (extent(symbol, &bounds), symbol)).collect();
        // A perf map has no aliases. Its last line for an address comes first.
        let rank = |symbol: &'t Symbol| (!is_generated).then(|| obscurity(symbol));
        functions.sort_by(|(a, a_symbol), (b, b_symbol)| {
            let by_name = || rank(a_symbol).cmp(&rank(b_symbol));
            a.start.cmp(&b.start).then(b.end.cmp(&a.end)).then_with(by_name)
        });
        functions.dedup_by(|alias, kept| alias.0 == kept.0);
        let names = functions.iter().map(|(_, symbol)| Name::new(&symbol.name)).collect();
        Self { ranges: flatten(functions.into_iter().map(|(range, _)| range)), names }
    }

    /// The name of the function at `address`. A function without a symbol has none.
    pub fn at(&self, address: u64) -> Option<&Name<'t>> {
        let next = self.ranges.partition_point(|(range, _)| range.end <= address);
        let (range, name) = self.ranges.get(next)?;
        range.contains(&address).then(|| &self.names[*name])
    }
}

/// The code that a symbol names. Without a size, that is the rest of its function in `bounds`, or
/// else only its first instruction.
fn extent(symbol: &Symbol, bounds: &[(u64, u64)]) -> Range<u64> {
    let start = symbol.address;
    let end = match bounds[..bounds.partition_point(|bound| bound.0 <= start)].last() {
        Some(&(from, size)) if symbol.size == 0 && start - from < size => from.saturating_add(size),
        _ => start.saturating_add(symbol.size.max(1)),
    };
    start..end
}

/// Orders aliases so that the name a programmer would write comes first.
pub fn obscurity(symbol: &Symbol) -> impl Ord {
    let name = &*symbol.name;
    let underscores = name.len() - name.trim_start_matches('_').len();
    // glibc's oldest names are also its shortest.
    let obsolete = ["bcmp", "cfree", "index", "rindex"].contains(&name);
    (underscores, name.contains('.'), obsolete, name.len(), name)
}

/// Cuts ranges, sorted by start, into numbered pieces. Where they overlap, the later one wins.
fn flatten(ranges: impl Iterator<Item = Range<u64>>) -> Vec<(Range<u64>, usize)> {
    let mut pieces = Vec::new();
    let mut open = Vec::<(u64, usize)>::new();
    let mut position = 0;
    for (index, range) in ranges.chain(std::iter::once(u64::MAX..u64::MAX)).enumerate() {
        while let Some(&(end, owner)) = open.last() {
            let stop = end.min(range.start);
            if position < stop {
                pieces.push((position..stop, owner));
                position = stop;
            }
            if end > range.start {
                break;
            }
            open.pop();
        }
        position = range.start;
        open.push((range.end, index));
    }
    pieces
}
