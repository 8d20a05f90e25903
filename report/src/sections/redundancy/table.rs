//! Reads the rows of the places that a view lists. Their pairs of contexts can run into millions, and
//! become pairs of sites.

use std::collections::{HashMap, HashSet};

use rewake_formats::tables::{PairedAccess, Scan, SiteRow, TableError, Text, WastedAccess};

use super::{
    charge::{Charge, Charges, Function},
    sorter::{Fate, Sorter},
};
use crate::{model::Part, places::Place, run::Run};

/// The `data` findings of one kind that have the same sites.
pub struct Sum<'r> {
    /// The instruction that made the accesses.
    pub access: &'r SiteRow,
    /// Where they, and those that they pair with, are charged. The contexts are the first row's.
    pub at: Charge<'r>,
    pub other: Option<Charge<'r>>,
    pub scope: Option<&'r SiteRow>,
    pub object: Option<Text>,
    pub zero_map: Option<Text>,
    pub count: i64,
    pub bytes: i64,
    /// How many of them matched only within the tolerance.
    pub near: i64,
    /// The context of the charge and its bytes, for each run of rows that have the same.
    contexts: Vec<(i64, i64)>,
}

impl Sum<'_> {
    fn add(&mut self, row: &PairedAccess, context_id: i64) {
        let WastedAccess { count, bytes, .. } = row.access;
        let near = if row.exact { 0 } else { count };
        if self.contexts.last().is_none_or(|(id, _)| *id != context_id) {
            self.contexts.push((context_id, 0));
        }
        let (_, in_context) = self.contexts.last_mut().expect("it has just been given one");
        let totals = [&mut self.count, &mut self.bytes, &mut self.near, in_context];
        for (total, amount) in totals.into_iter().zip([count, bytes, near, bytes]) {
            *total = total.saturating_add(amount);
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        let site_id = self.at.site.site.site_id;
        (self.contexts.iter()).map(move |&(id, amount)| Part {
            site_id,
            context_id: Some(id),
            amount,
        })
    }
}

/// The sums of each place that is wanted for a kind.
pub type Sums<'r> = HashMap<(usize, Place<'r>), Vec<Sum<'r>>>;

/// Fills `places` from some row groups.
pub fn read<'r>(
    run: &'r Run,
    charges: &Charges<'r>,
    scan: &Scan,
    groups: impl IntoIterator<Item = usize>,
    places: &mut Sums<'r>,
) -> Result<(), TableError> {
    let mut sorter = Sorter::new(run, charges);
    let mut objects = HashSet::<Text>::new();
    let mut indices = HashMap::new();
    let mut add = |row: PairedAccess| {
        let Some((kind, Fate::Finding { access, at })) = sorter.sort(&row.access) else { return };
        let Some(sums) = places.get_mut(&(kind, Place::of(&at.site.site))) else { return };
        let other = run.site(row.other_site_id);
        let other_context = row.other_context_id.unwrap_or(0);
        let other = other.map(|it| charges.of(it, Function::of(&it.site), other_context));
        let ends = [Some(at), other].map(|end| end.map(|end| (end.site.site.site_id, end.inside)));
        let object = row.access.object.map(|name| shared(&mut objects, name));
        let key = (kind, row.access.site_id, ends, row.scope_site_id, object.clone());
        let index = *indices.entry(key).or_insert_with(|| {
            sums.push(Sum {
                access,
                at,
                other,
                scope: run.site(row.scope_site_id),
                object,
                zero_map: row.access.zero_map.map(Text::from),
                count: 0,
                bytes: 0,
                near: 0,
                contexts: vec![(at.context_id, 0)],
            });
            sums.len() - 1
        });
        sums[index].add(&row, at.context_id);
    };
    groups.into_iter().try_for_each(|group| scan.visit::<PairedAccess>(group, &mut add))
}

fn shared(known: &mut HashSet<Text>, text: &str) -> Text {
    known.get(text).cloned().unwrap_or_else(|| {
        let new = Text::from(text);
        known.insert(new.clone());
        new
    })
}
