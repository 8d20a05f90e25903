//! A first look at the `redundancy` table: how much each place wastes, and where its rows are.

use std::{cmp::Reverse, ops::AddAssign};

use rewake_formats::tables::{Scan, SiteRow, TableError, WastedAccess};

use super::{
    KINDS,
    charge::Charges,
    sorter::{Fate, Sorter},
};
use crate::{places::Place, run::Run};

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub count: i64,
    pub bytes: i64,
}

impl AddAssign for Amount {
    /// The tables may hold anything, so it cannot overflow.
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// Neighbouring rows that are charged to one site.
#[derive(Clone, Copy)]
pub struct Stretch<'r> {
    pub site: &'r SiteRow,
    pub amount: Amount,
    /// The index of their row group.
    pub group: usize,
}

/// One kind's part of the table.
#[derive(Default)]
pub struct Survey<'r> {
    /// Those of one place are together, by site.
    stretches: Vec<Stretch<'r>>,
    /// The accesses that no change to their own line would save.
    pub folded: Amount,
    /// Those of them that other code might avoid.
    pub avoidable: Amount,
}

/// What one place wastes.
pub struct Total<'s, 'r> {
    pub amount: Amount,
    pub stretches: &'s [Stretch<'r>],
}

impl<'r> Total<'_, 'r> {
    pub fn place(&self) -> Place<'r> {
        Place::of(&self.stretches[0].site.site)
    }

    /// The first of those that waste most.
    pub fn site(&self) -> &'r SiteRow {
        let sites = self.stretches.chunk_by(|a, b| std::ptr::eq(a.site, b.site));
        sites.min_by_key(|same| Reverse(sum(same).bytes)).unwrap_or(self.stretches)[0].site
    }
}

impl<'r> Survey<'r> {
    /// The largest first.
    pub fn places(&self) -> Vec<Total<'_, 'r>> {
        let places =
            self.stretches.chunk_by(|a, b| Place::of(&a.site.site) == Place::of(&b.site.site));
        let mut places =
            Vec::from_iter(places.map(|stretches| Total { amount: sum(stretches), stretches }));
        places.sort_by_key(|place| Reverse(place.amount.bytes.max(0)));
        places
    }

    pub fn total(&self) -> Amount {
        sum(&self.stretches)
    }

    #[inline]
    fn add(&mut self, fate: Fate<'r>, amount: Amount, group: usize) {
        match (fate, self.stretches.last_mut()) {
            (Fate::Finding { at, .. }, Some(last)) if std::ptr::eq(last.site, at.site) => {
                last.amount += amount;
            }
            (Fate::Finding { at, .. }, _) => {
                self.stretches.push(Stretch { site: at.site, amount, group })
            }
            (Fate::Folded { is_avoidable }, _) => {
                self.folded += amount;
                self.avoidable += if is_avoidable { amount } else { Amount::default() };
            }
        }
    }
}

fn sum(stretches: &[Stretch]) -> Amount {
    let mut sum = Amount::default();
    stretches.iter().for_each(|stretch| sum += stretch.amount);
    sum
}

/// In the order of [`KINDS`].
pub fn read<'r>(
    run: &'r Run,
    charges: &Charges<'r>,
    scan: &Scan,
) -> Result<[Survey<'r>; KINDS.len()], TableError> {
    let groups = scan.map_groups(|group| {
        let mut kinds = <[Survey; KINDS.len()]>::default();
        let mut sorter = Sorter::new(run, charges);
        scan.visit::<WastedAccess>(group, |row| {
            let Some((kind, fate)) = sorter.sort(&row) else { return };
            kinds[kind].add(fate, Amount { count: row.count, bytes: row.bytes }, group);
        })?;
        Ok(kinds)
    })?;
    let mut kinds = <[Survey; KINDS.len()]>::default();
    for group in groups {
        for (all, part) in kinds.iter_mut().zip(group) {
            all.stretches.extend(part.stretches);
            all.folded += part.folded;
            all.avoidable += part.avoidable;
        }
    }
    for survey in &mut kinds {
        survey.stretches.sort_by_cached_key(|it| (Place::of(&it.site.site), it.site.site.site_id));
    }
    Ok(kinds)
}
