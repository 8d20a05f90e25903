//! The rows of a table, found by their ids.

/// Ids have gaps, as for code that never ran. Those below this many times the count of rows are
/// looked up directly, because a binary search of a large table misses the cache at most steps.
const SPREAD: usize = 8;
const ABSENT: u32 = u32::MAX;

pub(crate) struct ById<T> {
    rows: Vec<T>,
    id_of: fn(&T) -> i64,
    /// For each small id, the index of its row.
    indices: Vec<u32>,
}

impl<T> ById<T> {
    pub fn new(mut rows: Vec<T>, id_of: fn(&T) -> i64) -> Self {
        rows.sort_unstable_by_key(id_of);
        let largest = rows.last().map_or(0, id_of) as usize;
        let mut indices = vec![ABSENT; largest.saturating_add(1).min(SPREAD * rows.len())];
        for (index, row) in (0..ABSENT).zip(&rows) {
            if let Some(slot) = indices.get_mut(id_of(row) as usize) {
                *slot = index;
            }
        }
        Self { rows, id_of, indices }
    }

    /// Where the row is among the [`rows`](Self::rows).
    pub fn index(&self, id: i64) -> Option<usize> {
        match self.indices.get(id as usize) {
            Some(&ABSENT) => None,
            Some(&index) => Some(index as usize),
            None => self.rows.binary_search_by_key(&id, self.id_of).ok(),
        }
    }

    pub fn get(&self, id: i64) -> Option<&T> {
        self.rows.get(self.index(id)?)
    }

    /// By rising id.
    pub fn rows(&self) -> &[T] {
        &self.rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_whatever_their_gaps() {
        let tables: [&[i64]; 5] =
            [&[], &[2, 0, 1], &[9, 3, 4], &[i64::MAX, 5, -1, 40, i64::MIN, 39], &[-3, -1]];
        for ids in tables {
            let table = ById::new(ids.to_vec(), |&id| id);
            for id in (-5..60).chain([i64::MIN, i64::MAX]) {
                assert_eq!(table.get(id), ids.contains(&id).then_some(&id), "{id} in {ids:?}");
            }
        }
    }
}
