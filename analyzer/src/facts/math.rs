//! Finds the functions of the math library among a trace's sites.

use crate::subject::Subject;
use rewake_formats::trace::{Module, Site, SiteId, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// The first instruction of each math function that `describe` knows by its symbol.
pub fn entries<T>(subject: &Subject, describe: impl Fn(&str) -> Option<T>) -> FxHashMap<SiteId, T> {
    let mut by_address = FxHashMap::default();
    let modules = subject.trace.modules().iter().enumerate();
    for (index, module) in modules.filter(|(_, module)| may_hold_libm(module)) {
        let resolved = module.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Resolved);
        let resolved = FxHashSet::from_iter(resolved.map(|symbol| symbol.name.as_str()));
        for symbol in &module.symbols {
            // A segment that ends between a stub and its function would count the call twice.
            let is_stub = symbol.name.strip_suffix("@plt").is_some_and(|it| resolved.contains(it));
            if matches!(symbol.kind, SymbolKind::Function | SymbolKind::Resolved)
                && !is_stub
                && let Some(found) = describe(symbol.name.split('@').next().unwrap_or_default())
            {
                by_address.insert((index, symbol.address), found);
            }
        }
    }
    let sites = (0..).map(SiteId).zip(subject.trace.code().sites());
    sites
        .filter_map(|(id, site)| {
            Some((id, by_address.remove(&(site.module?.index(), site.address))?))
        })
        .collect()
}

/// By site: whether it lies in one of the functions that start at `entries`, by their unwind tables.
pub fn bodies(subject: &Subject, entries: impl Iterator<Item = SiteId>) -> Vec<bool> {
    let sites = subject.trace.code().sites();
    let body = |entry: SiteId| {
        let module = sites[entry.index()].module?;
        let address = sites[entry.index()].address;
        let mut bounds = subject.trace.modules()[module.index()].functions.iter();
        Some((module, *bounds.find(|(start, size)| address.wrapping_sub(*start) < *size)?))
    };
    let bodies: Vec<_> = entries.filter_map(body).collect();
    let is_within = |site: &Site| {
        bodies.iter().any(|&(module, (start, size))| {
            site.module == Some(module) && site.address.wrapping_sub(start) < size
        })
    };
    sites.iter().map(is_within).collect()
}

/// Elsewhere than in the math library or a static program, `log` or `exp` may be any function.
fn may_hold_libm(module: &Module) -> bool {
    let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let has = |section: &str| module.sections.iter().any(|(name, ..)| name == section);
    let is_library = name.windows(3).any(|part| part == b".so");
    [&b"libm."[..], b"libm-", b"ld-musl"].iter().any(|start| name.starts_with(start))
        || !(is_library || has(".interp"))
}
