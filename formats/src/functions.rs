//! Finds a function among symbols by the name that its source gives it.

use crate::demangle;

/// How many near names an unknown one gets.
const SUGGESTIONS: usize = 3;
/// Names that are less alike than this are not worth suggesting.
const MIN_LIKENESS: f64 = 0.7;

/// Looks for the user's function among the symbols of each module.
pub struct FunctionSearch {
    wanted: String,
    /// Its last identifier, which any mangled form of it contains.
    stem: String,
    found: bool,
    nearest: Vec<(f64, String)>,
}

/// The name without its parameters and template arguments.
fn bare(name: &str) -> String {
    let mut depth = 0u32;
    let outside = |character: &char| {
        let was = depth;
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was == 0 && depth == 0
    };
    let kept: String = name.chars().filter(outside).collect();
    kept.trim_end_matches(" const").trim().to_owned()
}

fn last_part(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

impl FunctionSearch {
    /// A search for the function with this name.
    pub fn new(wanted: &str) -> Self {
        let stem =
            last_part(&bare(wanted)).split('.').next().unwrap_or_default().to_ascii_lowercase();
        Self { wanted: wanted.into(), stem, found: false, nearest: Vec::new() }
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

    fn is_spelled_by(&self, symbol: &str) -> bool {
        // Cold parts are jumped to from the function itself; PLT stubs only lead to it.
        if symbol.contains(".cold")
            || symbol.contains('@')
            || !symbol.to_ascii_lowercase().contains(&self.stem)
        {
            return false;
        }
        let original = original(symbol);
        let Some(full) = demangle(original) else {
            // Fortran adds an underscore, and knows no letter case.
            return original == self.wanted
                || original.strip_suffix('_') == Some(&self.wanted.to_ascii_lowercase());
        };
        let name = bare(&full);
        full == self.wanted
            || name
                .strip_suffix(&self.wanted)
                .is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
    }

    fn consider(&mut self, symbol: &str) {
        let name = demangle(original(symbol))
            .map_or_else(|| original(symbol).to_owned(), |full| bare(&full));
        let likeness = strsim::jaro_winkler(&last_part(&name).to_ascii_lowercase(), &self.stem);
        if likeness >= MIN_LIKENESS && self.nearest.iter().all(|(_, known)| *known != name) {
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
        let fix = "a function that is inlined or stripped needs `noinline` and its symbol";
        (!self.found).then(|| format!("no function is named {:?}; {hint}{fix}", self.wanted))
    }
}

/// The symbol less a suffix such as `.constprop.0`. Rust's older names have `..` inside.
fn original(symbol: &str) -> &str {
    let suffixes =
        [".constprop.", ".isra.", ".part.", ".llvm.", ".lto_priv.", ".localalias", ".cold"];
    &symbol
        [..suffixes.iter().filter_map(|suffix| symbol.find(suffix)).min().unwrap_or(symbol.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_as_its_source_spells_it() {
        for (wanted, symbol, expected) in [
            ("solve", "solve", true),
            ("solve", "solve.constprop.0.isra.0", true),
            ("solve", "solve.cold", false),
            ("solve", "solve@plt", false),
            ("solve", "solve._omp_fn.0", false),
            ("solve._omp_fn.0", "solve._omp_fn.0", true),
            ("solve", "resolve", false),
            ("Solve", "solve_", true),
            ("solve", "__mesh_MOD_solve", true),
            ("mesh::solve", "__mesh_MOD_solve", true),
            ("solve", "_ZN4Mesh5solveEi", true),
            ("Mesh::solve", "_ZNK4Mesh5solveEi", true),
            ("Mesh::solve(int)", "_ZN4Mesh5solveEi", true),
            ("Mesh::solve(int)", "_ZN4Mesh5solveEd", false),
            ("solve", "_Z5solveIdEvT_", true),
            ("solve", "_ZN4Mesh7resolveEi", false),
            ("solve", "_ZN4mesh5solve17h0123456789abcdefE", true),
        ] {
            assert_eq!(FunctionSearch::new(wanted).matches(symbol), expected, "{wanted} {symbol}");
        }
    }

    #[test]
    fn an_unknown_name_gets_the_nearest_first() {
        let mut search = FunctionSearch::new("mutliply");
        assert!(
            !["main", "multiple_of", "_ZN3mat8multiplyEv", "qsort"]
                .iter()
                .any(|name| search.matches(name))
        );
        assert!(search.complaint().unwrap().contains("are mat::multiply, multiple_of;"));
        assert!(search.matches("mutliply") && search.complaint().is_none());
    }
}
