//! Where in the program a site is, as a programmer would look for it.

use std::collections::{HashMap, HashSet};

use rewake_formats::tables::{ContextRow, SiteColumns, SiteRow, Text};
use rewake_names::{FunctionName, demangle};

/// Longer function names, which templates make, lose their arguments and outer scopes.
const MAX_FUNCTION: usize = 60;
/// Longer ones lose their parameters first.
const MAX_SIGNATURE: usize = 40;

/// Sites with the same place make one finding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place<'s> {
    /// A file and line. Code from a header is told apart by the line that it was inlined into.
    Line(&'s str, i64, Option<(&'s str, i64)>),
    /// An instruction without a line.
    Site(Option<i64>),
}

impl<'s> Place<'s> {
    pub fn of(site: &'s SiteColumns) -> Self {
        let outer = site.outer_file.as_deref().zip(site.outer_line);
        match site.file.as_deref().zip(site.line) {
            Some((file, line)) => Self::Line(file, line, outer.filter(|outer| outer.0 != file)),
            None => Self::Site(site.site_id),
        }
    }
}

/// Puts sites into words.
pub(crate) struct Places {
    /// The file names that several paths have.
    ambiguous: HashSet<String>,
}

impl Places {
    pub fn new(sites: &[SiteRow]) -> Self {
        let mut paths = HashMap::new();
        let files = sites.iter().flat_map(|row| [&row.site.file, &row.site.outer_file]).flatten();
        let clashes = files.filter(|&path| *paths.entry(tail(path, 1)).or_insert(path) != path);
        Self { ambiguous: clashes.map(|path| tail(path, 1).into()).collect() }
    }

    /// `file:line in function`, or `module+offset` where there is no line.
    pub fn short(&self, row: &SiteRow) -> String {
        self.at(&row.site, row.address)
    }

    /// The same for the last call of a context.
    pub fn call(&self, row: &ContextRow) -> String {
        self.at(&row.site, row.address.unwrap_or(0))
    }

    /// The same without the function.
    pub fn position(&self, row: &SiteRow) -> String {
        self.line_or_offset(&row.site, row.address)
    }

    fn at(&self, site: &SiteColumns, address: i64) -> String {
        with_function(self.line_or_offset(site, address), &site.function)
    }

    fn line_or_offset(&self, site: &SiteColumns, address: i64) -> String {
        self.source(&site.file, site.line).unwrap_or_else(|| match &site.module {
            Some(module) => format!("{module}+{address:#x}"),
            None => format!("generated code at {address:#x}"),
        })
    }

    /// [`short`](Self::short), with where it was inlined and the library that it is in.
    pub fn full(&self, row: &SiteRow) -> String {
        let site = &row.site;
        let mut text = self.short(row);
        if (&site.file, site.line) != (&site.outer_file, site.outer_line)
            && let Some(outer) = self.source(&site.outer_file, site.outer_line)
        {
            text += &format!(", inlined at {}", with_function(outer, &site.outer_function));
        }
        if let (Place::Line(..), Some(module)) = (Place::of(site), &site.module)
            && (module.ends_with(".so") || module.contains(".so."))
        {
            text += &format!(" ({module})");
        }
        text
    }

    fn source(&self, file: &Option<Text>, line: Option<i64>) -> Option<String> {
        let (path, line) = file.as_deref().zip(line)?;
        let ambiguous = self.ambiguous.contains(tail(path, 1));
        Some(format!("{}:{line}", tail(path, if ambiguous { 3 } else { 1 })))
    }
}

/// Nobody edits the C library. Where it is linked statically, its best known functions give it away.
pub(crate) fn in_c_library(site: &SiteColumns) -> bool {
    /// `memcpy` for `__memcpy_avx_unaligned`.
    fn stem(name: &str) -> &str {
        name.strip_prefix("__").and_then(|rest| rest.split('_').next()).unwrap_or(name)
    }
    const FUNCTIONS: [&str; 6] = ["memcmp", "memcpy", "memmove", "memset", "strcmp", "strlen"];
    site.module.as_deref().is_some_and(|name| ["libc.so.6", "libm.so.6"].contains(&name))
        || site.outer_function.as_deref().is_some_and(|name| FUNCTIONS.contains(&stem(name)))
}

fn with_function(position: String, function: &Option<Text>) -> String {
    let Some(function) = function else { return position };
    format!("{position} in {}", short_function(function, MAX_FUNCTION))
}

/// A function's name in about `most` characters, in a form that options take.
pub(crate) fn short_function(function: &str, most: usize) -> String {
    // Stored results may have a name that was not demangled then.
    let readable = demangle(function);
    FunctionName::new(abbreviated(readable.as_deref().unwrap_or(function))).shortened(most)
}

/// A long C++ name without its parameters, which say less than the line beside it.
pub(crate) fn abbreviated(function: &str) -> &str {
    if function.len() <= MAX_SIGNATURE {
        return function;
    }
    let bare = FunctionName::new(function).without_parameters();
    let has_parameters = !function[bare.len()..].starts_with("()");
    if has_parameters { bare } else { function }
}

/// The last `parts` components of a path.
pub(crate) fn tail(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// An object's name, such that the allocator in it is not taken for the code that wastes.
pub(crate) fn memory(object: &str) -> String {
    match object.split_once(' ') {
        Some(("malloc" | "new" | "alloc" | "mmap", rest))
            if rest.starts_with("in ") || rest.starts_with("by ") =>
        {
            format!("memory from {object}")
        }
        _ => object.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::abbreviated;

    #[test]
    fn only_long_names_lose_their_parameters() {
        assert_eq!(abbreviated("solve(int)"), "solve(int)");
        let without_any = "simulation::detail::AdaptiveMesh::refine() const";
        assert_eq!(abbreviated(without_any), without_any);
        for name in ["grid::solve", "(anonymous namespace)::solve", "Grid::operator()"] {
            assert_eq!(abbreviated(&format!("{name}(Domain&, double*, double*, int, int)")), name);
        }
    }
}
