//! Finds a function among symbols by the name that its source or a finding gives it.

use super::FunctionName;
use crate::demangle::{demangle, fortran};

/// How many near names an unknown one gets.
const SUGGESTIONS: usize = 3;
/// Names that are less alike than this are not worth suggesting.
const MIN_LIKENESS: f64 = 0.7;

/// Looks for the user's function among the symbols of each module.
#[derive(Clone)]
pub struct FunctionSearch {
    wanted: String,
    /// Its own name in lower case.
    own: String,
    /// What any mangled form of it contains, in lower case.
    stem: String,
    found: bool,
    nearest: Vec<(f64, String)>,
}

impl FunctionSearch {
    /// A search for the function with this name.
    pub fn new(wanted: &str) -> Self {
        let own = FunctionName::new(wanted).own().to_ascii_lowercase();
        let stem = own.trim_matches(['~', '.', '_']);
        // Operators, closures and letters outside ASCII are encoded.
        let is_literal = stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let stem = if is_literal { stem.into() } else { String::new() };
        Self { wanted: wanted.into(), own, stem, found: false, nearest: Vec::new() }
    }

    /// Whether the symbol is the function, or a compiler's clone of it.
    pub fn matches(&mut self, symbol: &str) -> bool {
        let matches = symbol == self.wanted || self.is_spelled_by(symbol);
        self.found |= matches;
        if !self.found && !symbol.contains('@') {
            self.consider(symbol);
        }
        matches
    }

    /// The same for the name that debugging information gives to an inlined call. That may lack the
    /// function's scopes.
    pub fn matches_inlined(&mut self, name: &str) -> bool {
        let readable = demangle(name);
        let known = FunctionName::new(readable.as_deref().unwrap_or(name));
        let wanted = FunctionName::new(&self.wanted);
        let matches = match known.is_bare() {
            true => wanted.unscoped().means_in_fortran(&known),
            false => wanted.means(&known) || self.is_spelled_by(name),
        };
        self.found |= matches;
        matches
    }

    /// Whether some module so far has the function.
    pub fn is_found(&self) -> bool {
        self.found
    }

    fn is_spelled_by(&self, symbol: &str) -> bool {
        // Cold parts are jumped to from the function itself.
        let is_cold = symbol.ends_with(".cold") || symbol.contains(".cold.");
        if is_cold || !self.is_stub_wanted(symbol) || !self.has_stem(symbol) {
            return false;
        }
        let wanted = FunctionName::new(&self.wanted);
        if let Some(scoped) = fortran::scoped(symbol) {
            return wanted.means_in_fortran(&FunctionName::new(&scoped));
        }
        if let Some(unscoped) = fortran::unscoped(symbol) {
            let name = FunctionName::new(&unscoped);
            // The symbol of an internal procedure does not name its host.
            let is_internal = symbol.starts_with(&format!("{unscoped}."));
            let wanted = if is_internal { &wanted.unscoped() } else { &wanted };
            if wanted.means_in_fortran(&name) {
                return true;
            }
        }
        let readable = demangle(symbol);
        wanted.means(&FunctionName::new(symbol))
            || readable.is_some_and(|readable| wanted.means(&FunctionName::new(&readable)))
    }

    /// PLT stubs only lead to the function.
    fn is_stub_wanted(&self, symbol: &str) -> bool {
        symbol.ends_with("@plt") == self.wanted.ends_with("@plt")
    }

    /// Spares most symbols from being demangled. That of `std::string::~basic_string` is `_ZNSsD1Ev`.
    fn has_stem(&self, symbol: &str) -> bool {
        symbol.to_ascii_lowercase().contains(&self.stem)
            || symbol.starts_with("_ZNS") && !symbol.starts_with("_ZNSt")
    }

    fn consider(&mut self, symbol: &str) {
        let readable = demangle(symbol);
        let name = FunctionName::new(readable.as_deref().unwrap_or(symbol));
        let likeness = strsim::jaro_winkler(&name.own().to_ascii_lowercase(), &self.own);
        if likeness < MIN_LIKENESS {
            return;
        }
        let name = name.outline();
        if self.nearest.iter().all(|(_, known)| *known != name) {
            self.nearest.push((likeness, name));
            self.nearest.sort_by(|a, b| b.0.total_cmp(&a.0));
            self.nearest.truncate(SUGGESTIONS);
        }
    }

    /// What to tell the user, if no module so far has the function.
    pub fn complaint(&self) -> Option<String> {
        let nearest: Vec<_> = self.nearest.iter().map(|(_, name)| name.as_str()).collect();
        let hint = if nearest.is_empty() {
            String::new()
        } else {
            format!("the nearest names are {}; ", nearest.join(", "))
        };
        let fix =
            "a function that is stripped or inlined needs its debugging information, or `noinline`";
        (!self.found).then(|| format!("no function is named {:?}; {hint}{fix}", self.wanted))
    }
}
