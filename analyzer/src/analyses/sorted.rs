//! Puts the packed sums of an analysis in the order of its table, on all cores.

use std::ops::Range;

use super::output::TASK_ROWS;
use crate::{
    engine::Crew,
    maps::{Packed, PackedRow},
};

/// Sums by rising key, in consecutive parts. The parts' sizes depend on the order of work, which a file
/// must not show.
pub struct Sorted<const N: usize>(Vec<Packed<N>>);

impl<const N: usize> Sorted<N> {
    /// `rekey` gives each row's key in the table, or none if it is left out. Several may get the same.
    pub fn new<const M: usize>(
        runs: Vec<Packed<M>>,
        rekey: impl Fn([u64; M]) -> Option<[u64; N]> + Sync,
        crew: &mut Crew,
    ) -> Self {
        let runs = crew.map("sort", runs, |run| {
            let rows = run.rows_from(0).filter_map(|(key, sums)| Some((rekey(key)?, sums)));
            Packed::new(rows.collect())
        });
        let bounds = bounds(&runs);
        Self(crew.map("sort", 0..bounds.len(), |index| {
            let is_within =
                |row: &PackedRow<N>| bounds.get(index + 1).is_none_or(|end| row.0 < *end);
            let pieces =
                runs.iter().map(|run| run.rows_from_key(bounds[index]).take_while(is_within));
            Packed::new(pieces.flatten().collect())
        }))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Packed::len).sum()
    }

    pub fn rows(&self, range: Range<usize>) -> impl Iterator<Item = PackedRow<N>> {
        let mut skipped = range.start;
        let rest = self.0.iter().flat_map(move |part| {
            let own = skipped.min(part.len());
            skipped -= own;
            part.rows_from(own)
        });
        rest.take(range.len())
    }
}

/// The first keys of ranges that each have about one task's rows.
fn bounds<const N: usize>(runs: &[Packed<N>]) -> Vec<[u64; N]> {
    let mut landmarks = Vec::from_iter(runs.iter().flat_map(Packed::landmarks));
    landmarks.sort_unstable();
    let mut bounds = vec![[0; N]];
    let mut rows = 0;
    for (key, more) in landmarks {
        if rows >= TASK_ROWS {
            bounds.push(key);
            rows = 0;
        }
        rows += more;
    }
    bounds
}
