//! The part of the results that the user asks about.

use rewake_formats::tables::SiteColumns;

/// An empty list selects everything. Otherwise, one of its entries must match.
///
/// A name matches where it occurs as whole words, so `solve` finds `grid::solve(int)` but not
/// `resolve`. A `*` at either end lets it start or stop inside a word.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Analyses or kinds of waste, by their exact names.
    pub analyses: Vec<String>,
    /// Functions, with the code that was inlined into them.
    pub functions: Vec<String>,
    /// Source files, or their directories.
    pub files: Vec<String>,
    /// Executables and libraries.
    pub modules: Vec<String>,
    /// Threads, by their numbers in the trace.
    pub threads: Vec<i64>,
}

impl Filter {
    pub(crate) fn selects(&self, site: &SiteColumns) -> bool {
        any_matches(&self.functions, &[&site.function, &site.outer_function])
            && any_matches(&self.files, &[&site.file, &site.outer_file])
            && any_matches(&self.modules, &[&site.module])
    }
}

fn any_matches(patterns: &[String], names: &[&Option<String>]) -> bool {
    let found = |name: &String| patterns.iter().any(|pattern| matches(pattern, name));
    patterns.is_empty() || names.iter().copied().flatten().any(found)
}

fn matches(pattern: &str, name: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let words = pattern.trim_matches('*');
    name.match_indices(words).any(|(start, _)| {
        let cuts_start = pattern.starts_with(in_word) && name[..start].ends_with(in_word);
        let cuts_end =
            pattern.ends_with(in_word) && name[start + words.len()..].starts_with(in_word);
        !cuts_start && !cuts_end
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn names_match_as_whole_words() {
        for (pattern, name, expected) in [
            ("solve", "grid::solve(int)", true),
            ("solve", "solve._omp_fn.0", true),
            ("solve", "resolve", false),
            ("solve", "solve_all", false),
            ("solve*", "solve_all", true),
            ("*solve", "resolve", true),
            ("demo.c", "/src/demo.c", true),
            ("demo.c", "/src/demo.cc", false),
            ("src/", "/src/demo.c", true),
            ("libc", "libc.so.6", true),
            ("operator<", "operator<(a, b)", true),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} in {name}");
        }
    }
}
