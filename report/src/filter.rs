//! The part of the results that the user asks about.

use rewake_formats::{
    caches::Hierarchy,
    tables::{SiteColumns, metric},
};
use rewake_names::{FunctionName, Language, demangle};

use crate::{model::Section, run::Run};

/// An empty list selects everything. Otherwise, one of its entries must match.
///
/// A name matches where it occurs as whole words, so `solve` finds `grid::solve(int)` but not
/// `resolve`. A `*` at either end lets it start or stop inside a word. A function also matches
/// as its source or a finding spells it.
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
    /// Caches to estimate from the reuse profile. Findings are for the first that was simulated.
    pub caches: Vec<Hierarchy>,
}

impl Filter {
    pub(crate) fn selects(&self, site: &SiteColumns) -> bool {
        let lists = [&self.functions, &self.files, &self.modules];
        lists.into_iter().zip(TESTS).all(|(patterns, has)| {
            patterns.is_empty() || patterns.iter().any(|pattern| has(site, pattern))
        })
    }

    /// The filters on code and threads as a sentence; none if there are none.
    pub(crate) fn describe(&self) -> Option<String> {
        let threads = self.threads.iter().map(i64::to_string).collect();
        let lists =
            [("function", &self.functions), ("file", &self.files), ("module", &self.modules)];
        let lists = lists.into_iter().chain([("thread", &threads)]).filter(|l| !l.1.is_empty());
        let lists: Vec<_> = lists.map(|(noun, l)| format!("{noun} {}", l.join(" or "))).collect();
        (!lists.is_empty())
            .then(|| format!("Only {}; shares are of the whole run", lists.join(", ")))
    }
}

/// Says what is wrong if a filter names something that the run does not have. A slip of the
/// keyboard must not look like a clean program.
pub fn check_filter(run: &Run, sections: &[Section]) -> Result<(), String> {
    crate::sections::estimate::check(run)?;
    let filter = &run.filter;
    let threads = run.metric(metric::THREADS);
    if let Some(thread) = filter.threads.iter().find(|&&thread| thread as u64 >= threads) {
        return Err(format!(
            "there is no thread {thread}; the last is {}",
            threads.saturating_sub(1)
        ));
    }
    let is_shown = |name: &&String| {
        sections.iter().any(|s| *name == s.analysis || *name == s.kind)
            || *name == crate::phases::ANALYSIS && run.phases.is_some()
    };
    match filter.analyses.iter().find(|name| !is_shown(name)) {
        Some(name) if run.tells_threads_apart() => {
            return Err(format!("these results have no {name} by thread; leave out --thread"));
        }
        Some(name) => {
            let ran = run.results.info().analyses.join(", ");
            return Err(format!("these results have no {name}; they have {ran}"));
        }
        None => {}
    }
    let lists =
        [("function", &filter.functions), ("file", &filter.files), ("module", &filter.modules)];
    for ((noun, patterns), has) in lists.into_iter().zip(TESTS) {
        for pattern in patterns {
            if !run.sites().any(|row| has(&row.site, pattern)) {
                return Err(format!(
                    "no {noun} that ran matches {pattern}; a * at either end matches part of a word"
                ));
            }
        }
    }
    Ok(())
}

/// Whether a site has a function, a file and a module that match a pattern.
const TESTS: [fn(&SiteColumns, &str) -> bool; 3] = [has_function, has_file, has_module];

fn has_function(site: &SiteColumns, pattern: &str) -> bool {
    let frames = [(&site.function, &site.file), (&site.outer_function, &site.outer_file)];
    frames.into_iter().any(|(function, file)| {
        let language = file.as_deref().map(Language::of);
        (function.as_deref())
            .is_some_and(|name| matches(pattern, name) || spells(pattern, name, language))
    })
}

fn has_file(site: &SiteColumns, pattern: &str) -> bool {
    [&site.file, &site.outer_file].into_iter().flatten().any(|file| matches(pattern, file))
}

fn has_module(site: &SiteColumns, pattern: &str) -> bool {
    site.module.as_deref().is_some_and(|module| matches(pattern, module))
}

/// Whether the pattern is a spelling of the function, or of the one that it was split from.
fn spells(pattern: &str, function: &str, language: Option<Language>) -> bool {
    // Stored results may have a name that was not demangled then.
    let [pattern, function] =
        [pattern, function].map(|name| demangle(name).unwrap_or_else(|| name.into()));
    let whole = function.split("._omp_fn.").next().unwrap_or_default().trim_end_matches(" [clone ");
    let wanted = FunctionName::new(&pattern);
    [whole, &function].into_iter().any(|text| {
        let name = FunctionName::new(text);
        // Debugging information gives no scopes to internal procedures, nor to the functions that
        // gcc inlines and only one file can see.
        let is_bare = name.is_bare();
        let may_lack_scopes = is_bare && language.is_some_and(|language| language != Language::C);
        let wanted = if may_lack_scopes { &wanted.unscoped() } else { &wanted };
        let may_be_fortran = language.map_or(!text.contains('('), |it| it == Language::Fortran);
        wanted.means(&name) || may_be_fortran && wanted.means_in_fortran(&name)
    })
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
    use super::*;

    #[test]
    fn a_function_matches_as_its_source_spells_it_and_as_it_was_once_stored() {
        for (pattern, function, file, expected) in [
            ("rows", "rows_", "a.f90", true),
            ("rows_", "rows", "a.F", true),
            ("Rows", "rows_._omp_fn.0", "a.f90", true),
            ("rows", "rows_", "a.c", false),
            ("Rows", "rows", "a.c", false),
            ("Field::Clear", "field::clear", "a.f90", true),
            ("img::paint", "paint", "a.cc", true),
            ("img::paint", "paint", "a.c", false),
            ("img::paint", "other::paint(int)", "a.cc", false),
            ("Mesh::solve", "_ZN4MeshIdE5solveEi", "a.cc", true),
            ("_ZN4MeshIdE5solveEi", "Mesh<double>::solve(int)", "a.cc", true),
            ("Mesh<3ul>::solve", "Mesh<(unsigned long)3>::solve(int)", "a.cc", true),
            ("Mesh::solve", "Mesh<int>::solve() [clone ._omp_fn.0]", "a.cc", true),
        ] {
            let function = Some(function.into());
            let file = Some(file.into());
            let site = SiteColumns { function, file, ..SiteColumns::default() };
            assert_eq!(has_function(&site, pattern), expected, "{pattern} in {site:?}");
        }
    }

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
