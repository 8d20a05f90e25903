//! Names the generated instructions at addresses that a JIT compiler used for several functions.

use std::collections::VecDeque;

use rewake_formats::trace::{GENERATED, ModuleId, SiteId, SymbolKind, Trace};
use rustc_hash::FxHashMap;

use super::demangle::Name;

#[derive(PartialEq, Eq, Hash)]
struct Extent {
    module: ModuleId,
    address: u64,
    size: u64,
}

/// The recorder gives each such instruction a symbol of its own, in the order of their sites.
pub(super) fn names(trace: &Trace) -> FxHashMap<SiteId, Name<'_>> {
    let mut waiting = FxHashMap::<Extent, VecDeque<&str>>::default();
    let modules = (0..).map(ModuleId).zip(trace.modules());
    for (module, generated) in modules.filter(|(_, module)| module.path == GENERATED) {
        for symbol in generated.symbols.iter().filter(|s| s.kind == SymbolKind::Resolved) {
            let extent = Extent { module, address: symbol.address, size: symbol.size };
            waiting.entry(extent).or_default().push_back(&symbol.name);
        }
    }
    let sites = (0..).map(SiteId).zip(trace.code().sites());
    let named = sites.filter_map(|(id, site)| {
        let extent =
            Extent { module: site.module?, address: site.address, size: site.length().into() };
        Some((id, Name::new(waiting.get_mut(&extent)?.pop_front()?)))
    });
    named.collect()
}
