//! The calls that lead to a finding, as far as they help to find it.

use std::{cmp::Reverse, collections::BTreeMap};

use rewake_formats::tables::{ContextRow, SiteColumns};

use crate::{
    places::{Place, Places, in_c_library},
    run::{Run, total},
    sections::Finding,
    text::percent,
};

/// How many callers are named.
const SHOWN: usize = 3;
/// How far up a path is searched for them.
const SEARCHED: usize = 200;

/// Calls from these only start threads and regions.
const RUNTIMES: [&str; 3] = ["libgomp.so", "libomp.so", "libpthread.so"];

/// A sentence on the callers that cause most of a finding; none if only start-up code called it.
pub(crate) fn describe(finding: &Finding, run: &Run, places: &Places) -> Option<String> {
    let site = &finding.site.site;
    // A bare address is worth showing only as the way out of a library.
    let needs_names = !in_c_library(site);
    let mut by_context = BTreeMap::<i64, i64>::new();
    for &(id, weight) in &finding.contexts {
        let sum = by_context.entry(id).or_default();
        *sum = sum.saturating_add(weight);
    }
    let callers = |id| {
        let path = std::iter::successors(run.context(id), |row| run.context(row.parent_id?));
        let own = path.take(SEARCHED).filter(|row| is_own(row, run));
        own.take_while(|row| !needs_names || row.site.function.is_some()).take(SHOWN).collect()
    };
    let mut paths: Vec<(Vec<_>, _)> = by_context.iter().map(|(&id, &n)| (callers(id), n)).collect();
    let whole = total(by_context.into_values());

    // Follow the heaviest caller outwards, for as long as it stands for most of what is left.
    let (mut shown, mut share) = (Vec::new(), whole);
    for depth in 0..SHOWN {
        let mut by_caller = BTreeMap::<_, Vec<_>>::new();
        for (path, weight) in paths {
            by_caller.entry(path.get(depth).map(|row| key(row))).or_default().push((path, weight));
        }
        let weight = |paths: &Vec<(_, i64)>| total(paths.iter().map(|path| path.1));
        paths = by_caller.into_values().min_by_key(|paths| Reverse(weight(paths)))?;
        match paths[0].0.get(depth) {
            Some(row) if depth == 0 || weight(&paths) > share / 2 => shown.push(places.call(row)),
            _ => break,
        }
        share = weight(&paths);
    }
    let lead = match share < whole - whole / 100 {
        true => format!("{} of it is called", percent(share, whole)),
        false => "Called".into(),
    };
    (!shown.is_empty()).then(|| format!("{lead} from {}.", shown.join(", from ")))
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

fn in_runtime(site: &SiteColumns) -> bool {
    site.module.as_deref().is_some_and(|name| RUNTIMES.iter().any(|start| name.starts_with(start)))
        || site.outer_function.as_deref().is_some_and(|name| name.starts_with("__libc_start"))
}
