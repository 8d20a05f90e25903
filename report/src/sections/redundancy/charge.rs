//! Charges an access in the C library to the program's line that called it.

use rewake_formats::tables::SiteRow;

use crate::{places::in_c_library, run::Run};

/// How many calls deep the C library is followed.
const LIBRARY_DEPTH: usize = 32;

const UNNAMED: &str = "the C library";
/// Parts of the names of the library's functions that sweep over the program's data.
const ARRAY_FUNCTIONS: [&str; 8] =
    ["mem", "str", "stp", "wcs", "bzero", "calloc", "realloc", "search"];

/// Where the program made an access: at a site of its own, or in a function of the C library that
/// it called there.
#[derive(Clone, Copy)]
pub struct Charge<'r> {
    pub site: &'r SiteRow,
    pub context_id: i64,
    /// The name of that function.
    pub inside: Option<&'r str>,
}

impl<'r> Charge<'r> {
    pub fn new(run: &'r Run, site: &'r SiteRow, context_id: i64) -> Self {
        let own = Self { site, context_id, inside: None };
        let mut callee = &own.site.site;
        // Most accesses are the program's own, and need no look at their context.
        if !in_c_library(callee) {
            return own;
        }
        for step in run.path(context_id).take(LIBRARY_DEPTH).filter(|row| row.kind != "inlined") {
            // A signal has no address.
            if step.address.is_none() {
                break;
            }
            if !in_c_library(&step.site) {
                // The entry point is no line of the program's.
                let is_start = step.parent_id == Some(0) && step.site.file.is_none();
                let Some(site) = run.site(step.site.site_id).filter(|_| !is_start) else { break };
                let caller = run.path(step.context_id).skip(1).find(|row| row.kind != "inlined");
                let inside = Some(callee.outer_function.as_deref().unwrap_or(UNNAMED));
                return Self { site, context_id: caller.map_or(0, |row| row.context_id), inside };
            }
            callee = &step.site;
        }
        own
    }

    /// Whether it is in a function that works on the library's own data, such as `cos` or `printf`.
    pub fn is_internal(&self) -> bool {
        let takes_arrays = |name: &str| ARRAY_FUNCTIONS.iter().any(|word| name.contains(word));
        self.inside.is_some_and(|name| name != UNNAMED && !takes_arrays(name))
    }
}
