//! The calls that lead to a finding, as far as they help to find it.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::tables::{ContextRow, SiteColumns};

use crate::{
    model::Finding,
    places::{Place, in_c_library},
    run::{Run, total},
    text::percent,
};

/// How many callers are named.
const SHOWN: usize = 3;
/// How far up a path is searched for them.
const SEARCHED: usize = 200;

/// Calls from these only start threads and regions.
const RUNTIMES: [&str; 3] = ["libgomp.so", "libomp.so", "libpthread.so"];

/// The program's own calls that lead to most of a finding.
pub struct CallPath<'r> {
    /// The innermost first.
    pub calls: Vec<&'r ContextRow>,
    /// How much of the finding comes this way.
    pub amount: u64,
    /// How much there is of the finding.
    pub whole: u64,
}

impl CallPath<'_> {
    /// As a sentence.
    pub(crate) fn describe(&self, run: &Run) -> String {
        let lead = match self.amount < self.whole - self.whole / 100 {
            true => format!("{} of it is called", percent(self.amount, self.whole)),
            false => "Called".into(),
        };
        let calls: Vec<_> = self.calls.iter().map(|row| run.places.call(row)).collect();
        format!("{lead} from {}.", calls.join(", from "))
    }
}

pub(crate) fn of<'r>(finding: &Finding, run: &'r Run) -> Option<CallPath<'r>> {
    // A bare address is worth showing only as the way out of a library.
    let needs_names = !in_c_library(&finding.site?.site);
    let mut by_context = BTreeMap::<i64, i64>::new();
    for part in &finding.parts {
        let sum = by_context.entry(part.context_id?).or_default();
        *sum = sum.saturating_add(part.amount);
    }
    let callers = |id| {
        let own = run.path(id).take(SEARCHED).filter(|row| is_own(row, run));
        own.take_while(|row| !needs_names || row.site.function.is_some()).take(SHOWN).collect()
    };
    let mut paths: Vec<(Vec<_>, _)> = by_context.iter().map(|(&id, &n)| (callers(id), n)).collect();
    let whole = total(by_context.into_values());

    // Follow the heaviest caller outwards, for as long as it stands for most of what is left.
    let mut shown = Vec::new();
    let mut share = whole;
    for depth in 0..SHOWN {
        let mut by_caller = BTreeMap::<_, Vec<_>>::new();
        for (path, weight) in paths {
            by_caller.entry(path.get(depth).map(|row| key(row))).or_default().push((path, weight));
        }
        let weight = |paths: &Vec<(_, i64)>| total(paths.iter().map(|path| path.1));
        paths = by_caller.into_values().min_by_key(|paths| Reverse(weight(paths)))?;
        match paths[0].0.get(depth) {
            Some(row) if depth == 0 || weight(&paths) > share / 2 => shown.push(*row),
            _ => break,
        }
        share = weight(&paths);
    }
    (!shown.is_empty()).then_some(CallPath { calls: shown, amount: share, whole })
}

fn key(row: &ContextRow) -> (Place<'_>, Option<i64>) {
    match Place::of(&row.site) {
        place @ Place::Line(..) => (place, None),
        place => (place, row.address),
    }
}

/// Whether a call is in the program's own code.
fn is_own(row: &ContextRow, run: &Run) -> bool {
    let site = &row.site;
    let is_entry_point = row.parent_id == Some(0) && site.file.is_none();
    let is_call = row.address.is_some() || site.line.is_some();
    is_call && !is_entry_point && !in_c_library(site) && !in_runtime(site) && !run.in_loader(site)
}

pub(crate) fn in_runtime(site: &SiteColumns) -> bool {
    site.module.as_deref().is_some_and(|name| RUNTIMES.iter().any(|start| name.starts_with(start)))
        || site.outer_function.as_deref().is_some_and(|name| name.starts_with("__libc_start"))
}
