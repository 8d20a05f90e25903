//! Charges an access in the C library to the program's line that called it.

use std::sync::OnceLock;

use rewake_formats::tables::{SiteColumns, SiteRow};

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
    /// That function.
    pub inside: Option<Function<'r>>,
}

/// One of the C library's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function<'r> {
    pub name: &'r str,
    /// Whether it works on the library's own data, as `cos` and `printf` do.
    pub is_internal: bool,
}

impl<'r> Function<'r> {
    /// The one that holds a site; none if that is the program's own.
    pub fn of(site: &'r SiteColumns) -> Option<Self> {
        let takes_arrays = |name: &str| ARRAY_FUNCTIONS.iter().any(|word| name.contains(word));
        let name = site.outer_function.as_deref();
        in_c_library(site).then(|| Self {
            name: name.unwrap_or(UNNAMED),
            is_internal: name.is_some_and(|name| !takes_arrays(name)),
        })
    }
}

/// Finds charges, and keeps what any thread has learnt of each context.
pub struct Charges<'r> {
    run: &'r Run<'r>,
    /// By the index of a context: the program's call that leads to code of the library. It names no
    /// function if it led straight there. Most contexts need none, hence the box.
    calls: Vec<OnceLock<Option<Box<Charge<'r>>>>>,
}

impl<'r> Charges<'r> {
    pub fn new(run: &'r Run) -> Self {
        Self { run, calls: vec![OnceLock::new(); run.contexts.rows().len()] }
    }

    /// `function` is that [of](Function::of) the site.
    #[inline]
    pub fn of(
        &self,
        site: &'r SiteRow,
        function: Option<Function<'r>>,
        context_id: i64,
    ) -> Charge<'r> {
        match function.and_then(|_| self.call(context_id)) {
            Some(call) => Charge { inside: call.inside.or(function), ..call },
            None => Charge { site, context_id, inside: None },
        }
    }

    fn call(&self, context_id: i64) -> Option<Charge<'r>> {
        let known = &self.calls[self.run.contexts.index(context_id)?];
        known.get_or_init(|| own_call(self.run, context_id).map(Box::new)).as_deref().copied()
    }
}

fn own_call<'r>(run: &'r Run, context_id: i64) -> Option<Charge<'r>> {
    let mut inside = None;
    let calls = run.path(context_id).take(LIBRARY_DEPTH).filter(|row| row.kind != "inlined");
    // A signal has no address.
    for step in calls.take_while(|step| step.address.is_some()) {
        if let Some(function) = Function::of(&step.site) {
            inside = Some(function);
            continue;
        }
        // The entry point is no line of the program's.
        let is_start = step.parent_id == Some(0) && step.site.file.is_none();
        let site = run.site(step.site.site_id).filter(|_| !is_start)?;
        let caller = run.path(step.context_id).skip(1).find(|row| row.kind != "inlined");
        return Some(Charge { site, context_id: caller.map_or(0, |row| row.context_id), inside });
    }
    None
}
