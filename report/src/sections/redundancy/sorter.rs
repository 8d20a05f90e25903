//! Tells the rows that make findings from those that no change to their own line would save.

use rewake_formats::tables::{SiteRow, WastedAccess};

use super::{
    KINDS,
    charge::{Charge, Charges, Function},
    zeros,
};
use crate::run::Run;

pub enum Fate<'r> {
    /// With the instruction that made the accesses, and where they are charged.
    Finding { access: &'r SiteRow, at: Charge<'r> },
    /// With whether other code might avoid them, as by fewer calls.
    Folded { is_avoidable: bool },
}

pub struct Sorter<'c, 'r> {
    run: &'r Run<'r>,
    charges: &'c Charges<'r>,
    /// Neighbouring rows mostly have the same.
    last: Option<Access<'r>>,
}

/// What holds for all rows of a site.
#[derive(Clone, Copy)]
struct Access<'r> {
    site: &'r SiteRow,
    is_selected: bool,
    function: Option<Function<'r>>,
}

impl<'c, 'r> Sorter<'c, 'r> {
    pub fn new(run: &'r Run, charges: &'c Charges<'r>) -> Self {
        Self { run, charges, last: None }
    }

    /// The index of a row's kind, and its fate. None if it is of no such kind, or is not selected.
    #[inline]
    pub fn sort(&mut self, row: &WastedAccess) -> Option<(usize, Fate<'r>)> {
        let run = self.run;
        let kind = KINDS.iter().position(|kind| kind.name == row.kind)?;
        if self.last.is_none_or(|last| last.site.site.site_id != row.site_id) {
            let site = run.site(row.site_id)?;
            let is_selected = run.selects(&site.site);
            self.last = Some(Access { site, is_selected, function: Function::of(&site.site) });
        }
        let Access { site, is_selected, function } = self.last?;
        let at = self.charges.of(site, function, row.context_id);
        if !(is_selected || at.inside.is_some() && run.selects(&at.site.site)) {
            return None;
        }
        let is_data = row.class == "data";
        // Zeros in a return address or a saved register are no type's fault.
        let is_needed = row.zero_map.is_some() && (!is_data || zeros::are_needed(row));
        if !is_data || site.loader || is_needed || at.inside.is_some_and(|it| it.is_internal) {
            return Some((kind, Fate::Folded { is_avoidable: !site.loader && !is_needed }));
        }
        Some((kind, Fate::Finding { access: site, at }))
    }
}
