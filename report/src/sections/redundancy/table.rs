//! Reads the `redundancy` table, whose pairs of contexts can run into millions, as pairs of sites.

use std::{collections::HashMap, sync::Arc};

use rewake_formats::tables::{RedundantAccess, SiteRow, TableError};

use super::{KINDS, zeros};
use crate::{model::Part, places::in_c_library, run::Run};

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
    fn new(run: &'r Run, site_id: Option<i64>, context_id: i64) -> Option<Self> {
        let own = Self { site: run.site(site_id)?, context_id, inside: None };
        let mut callee = &own.site.site;
        // Most accesses are the program's own, and need no look at their context.
        if !in_c_library(callee) {
            return Some(own);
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
                return Some(Self {
                    site,
                    context_id: caller.map_or(0, |row| row.context_id),
                    inside,
                });
            }
            callee = &step.site;
        }
        Some(own)
    }

    /// Whether it is in a function that works on the library's own data, such as `cos` or `printf`.
    fn is_internal(&self) -> bool {
        let takes_arrays = |name: &str| ARRAY_FUNCTIONS.iter().any(|word| name.contains(word));
        self.inside.is_some_and(|name| name != UNNAMED && !takes_arrays(name))
    }
}

/// The `data` findings of one kind that have the same sites.
pub struct Sum<'r> {
    /// The instruction that made the accesses.
    pub access: &'r SiteRow,
    /// Where they, and those that they pair with, are charged. The contexts are the first row's.
    pub at: Charge<'r>,
    pub other: Option<Charge<'r>>,
    pub scope: Option<&'r SiteRow>,
    pub object: Option<Arc<str>>,
    pub zero_map: Option<Arc<str>>,
    pub count: i64,
    pub bytes: i64,
    /// How many of them matched only within the tolerance.
    pub near: i64,
    /// The context of the charge and its bytes, for each run of rows that have the same.
    contexts: Vec<(i64, i64)>,
}

impl Sum<'_> {
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        let site_id = self.at.site.site.site_id;
        (self.contexts.iter()).map(move |&(id, amount)| Part {
            site_id,
            context_id: Some(id),
            amount,
        })
    }
}

/// One kind's part of the table.
#[derive(Default)]
pub struct Rows<'r> {
    pub sums: Vec<Sum<'r>>,
    /// The accesses that no change to their own line would save.
    pub folded: i64,
    /// Those of them that other code might avoid, as by fewer calls, and their bytes.
    pub avoidable: i64,
    pub avoidable_bytes: i64,
}

/// In the order of [`KINDS`].
pub fn read<'r>(run: &'r Run) -> Result<[Rows<'r>; KINDS.len()], TableError> {
    let mut all = KINDS.each_ref().map(|_| Rows::default());
    let mut indices = HashMap::new();
    run.results.visit(|row: RedundantAccess| {
        let Some(kind) = KINDS.iter().position(|kind| *kind.name == *row.kind) else { return };
        let at = Charge::new(run, row.site_id, row.context_id);
        let Some((access, at)) = run.site(row.site_id).zip(at) else { return };
        let Rows { sums, folded, avoidable, avoidable_bytes } = &mut all[kind];
        if !run.selects(&access.site) && !run.selects(&at.site.site) {
            return;
        }
        if &*row.class != "data" || access.loader || zeros::are_needed(&row) || at.is_internal() {
            *folded = folded.saturating_add(row.count);
            // Zeros in a return address or a saved register are no type's fault.
            let is_needed =
                row.zero_map.is_some() && (&*row.class != "data" || zeros::are_needed(&row));
            if !access.loader && !is_needed {
                *avoidable = avoidable.saturating_add(row.count);
                *avoidable_bytes = avoidable_bytes.saturating_add(row.bytes);
            }
            return;
        }
        let other = Charge::new(run, row.other_site_id, row.other_context_id.unwrap_or(0));
        let ends = [Some(at), other].map(|end| end.map(|end| (end.site.site.site_id, end.inside)));
        let key = (kind, row.site_id, ends, row.scope_site_id, row.object.clone());
        let index = *indices.entry(key).or_insert_with(|| {
            let scope = run.site(row.scope_site_id);
            sums.push(Sum {
                access,
                at,
                other,
                scope,
                object: row.object,
                zero_map: row.zero_map,
                count: 0,
                bytes: 0,
                near: 0,
                contexts: vec![(at.context_id, 0)],
            });
            sums.len() - 1
        });
        let sum = &mut sums[index];
        let near = if row.exact { 0 } else { row.count };
        if sum.contexts.last().is_none_or(|(id, _)| *id != at.context_id) {
            sum.contexts.push((at.context_id, 0));
        }
        let (_, in_context) = sum.contexts.last_mut().expect("it has just been given one");
        let totals = [&mut sum.count, &mut sum.bytes, &mut sum.near, in_context];
        for (total, amount) in totals.into_iter().zip([row.count, row.bytes, near, row.bytes]) {
            *total = total.saturating_add(amount);
        }
    })?;
    Ok(all)
}
