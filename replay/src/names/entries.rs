//! Finds where the function that a user names starts.

use rewake_formats::trace::{GENERATED, ModuleId, SiteId, SymbolKind, Trace};
use rewake_names::FunctionSearch;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Names;

#[derive(PartialEq, Eq, Hash)]
struct Place {
    module: Option<ModuleId>,
    address: u64,
}

/// By site: whether the function starts there. For one that has no code of its own, the functions
/// that it was inlined into stand in.
pub fn entries(trace: &Trace, wanted: &str) -> Result<Vec<bool>, String> {
    let mut search = FunctionSearch::new(wanted);
    // Each function's start, and whether it is the wanted one.
    let mut starts = FxHashMap::<Place, bool>::default();
    for (id, module) in (0..).map(ModuleId).zip(trace.modules()) {
        let is_code = |kind| {
            kind == SymbolKind::Function || kind == SymbolKind::Resolved && module.path != GENERATED
        };
        for symbol in module.symbols.iter().filter(|symbol| is_code(symbol.kind)) {
            let place = Place { module: Some(id), address: symbol.address };
            let is_wanted = search.matches(&symbol.name);
            if is_wanted || !symbol.name.contains(".cold") {
                *starts.entry(place).or_default() |= is_wanted;
            }
        }
    }
    let names = Names::new(trace);
    let hosts = if search.is_found() { FxHashSet::default() } else { hosts(&names, &mut search) };
    let sites = (0..).map(SiteId).zip(trace.code().sites());
    let is_entry = sites.map(|(id, site)| {
        let Some(&is_wanted) = starts.get(&Place { module: site.module, address: site.address })
        else {
            return false;
        };
        match names.reused.get(&id) {
            Some(name) if is_wanted => search.matches(name.raw()),
            _ => is_wanted || Host::of(&names, id).is_some_and(|host| hosts.contains(&host)),
        }
    });
    let is_entry = is_entry.collect();
    search.complaint().map_or(Ok(is_entry), Err)
}

/// A function that the compiler emitted.
#[derive(PartialEq, Eq, Hash)]
struct Host<'n> {
    module: &'n str,
    function: &'n str,
}

impl<'n> Host<'n> {
    fn of(names: &'n Names, site: SiteId) -> Option<Self> {
        let name = names.of(site);
        Some(Self { module: name.module?, function: name.outer_function? })
    }
}

/// The functions that have the wanted one among their inline frames.
fn hosts<'n>(names: &'n Names, search: &mut FunctionSearch) -> FxHashSet<Host<'n>> {
    let mut judged = FxHashMap::default();
    let mut hosts = FxHashSet::default();
    for (id, site) in (0..).map(SiteId).zip(names.sites) {
        let frames =
            names.inlined_into(site.module, site.address).into_iter().chain([names.of(id)]);
        for function in frames.filter_map(|frame| frame.function) {
            if *judged.entry(function).or_insert_with(|| search.matches_inlined(function)) {
                hosts.extend(Host::of(names, id));
            }
        }
    }
    hosts
}
