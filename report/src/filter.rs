//! The part of the results that the user asks about.

use rewake_formats::{
    caches::Hierarchy,
    tables::{SiteColumns, metric},
};

use crate::{model::Section, run::Run};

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
    /// Caches to estimate from the reuse profile. Findings are for the first that was simulated.
    pub caches: Vec<Hierarchy>,
}

impl Filter {
    pub(crate) fn selects(&self, site: &SiteColumns) -> bool {
        let lists = [&self.functions, &self.files, &self.modules];
        lists.into_iter().zip(names(site)).all(|(patterns, names)| any_matches(patterns, &names))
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
    for (index, (noun, patterns)) in lists.into_iter().enumerate() {
        for pattern in patterns.chunks(1) {
            if !run.sites().any(|row| any_matches(pattern, &names(&row.site)[index])) {
                let pattern = &pattern[0];
                return Err(format!(
                    "no {noun} that ran matches {pattern}; a * at either end matches part of a word"
                ));
            }
        }
    }
    Ok(())
}

/// A site's functions, files and modules.
fn names(site: &SiteColumns) -> [[&Option<String>; 2]; 3] {
    [[&site.function, &site.outer_function], [&site.file, &site.outer_file], [&site.module; 2]]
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
