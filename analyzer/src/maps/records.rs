//! Small records at sparse ids, which wait on disk in groups when they outgrow their room.

use std::{io, ops::Range};

use serde::{Deserialize, Serialize};

use super::{BoundedPages, Spillable};

/// Records for each key, such as a space, by an id, such as an address.
pub struct BoundedRecords<K, R> {
    groups: BoundedPages<K, Group<R>>,
    /// How many neighbouring ids share a group.
    grain: u64,
}

/// By rising id.
#[derive(Serialize, Deserialize)]
struct Group<R>(Vec<(u64, R)>);

impl<R: Spillable> Spillable for Group<R> {
    fn size(&self) -> usize {
        let records = self.0.iter().map(|(_, record)| weight(record));
        size_of::<Self>() + records.sum::<usize>()
    }
}

impl<R> Group<R> {
    fn search(&self, id: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |&(id, _)| id)
    }
}

impl<K: Copy + Ord, R: Spillable> BoundedRecords<K, R> {
    /// One that keeps about `room` bytes in memory, or everything.
    pub fn new(room: Option<u64>, grain: u64) -> Self {
        Self { groups: BoundedPages::new(room), grain }
    }

    /// A record, which must not grow.
    pub fn get(&mut self, key: K, id: u64) -> io::Result<Option<&mut R>> {
        let Some(group) = self.groups.get(key, id / self.grain)? else { return Ok(None) };
        Ok(group.search(id).ok().map(|index| &mut group.0[index].1))
    }

    /// Changes a record, which `new` makes if there is none.
    pub fn update(
        &mut self,
        key: K,
        id: u64,
        new: impl FnOnce() -> R,
        change: impl FnOnce(&mut R),
    ) -> io::Result<()> {
        let empty = || Box::new(Group(Vec::with_capacity(1)));
        let group = self.groups.get_or_insert_with(key, id / self.grain, empty)?;
        let found = group.search(id);
        let before = found.map_or(0, |index| weight(&group.0[index].1));
        let index = found.unwrap_or_else(|index| {
            group.0.insert(index, (id, new()));
            index
        });
        let record = &mut group.0[index].1;
        change(record);
        let growth = weight(record).saturating_sub(before);
        self.groups.grew(growth as u64);
        self.groups.make_room()
    }

    pub fn take(&mut self, key: K, id: u64) -> io::Result<Option<R>> {
        let number = id / self.grain;
        let Some(group) = self.groups.get(key, number)? else { return Ok(None) };
        let record = group.search(id).ok().map(|index| group.0.remove(index).1);
        if group.0.is_empty() {
            self.groups.remove(key, number..number + 1);
        }
        Ok(record)
    }

    /// Takes out the records in a range, in no particular order.
    pub fn drain(&mut self, key: K, ids: Range<u64>, mut take: impl FnMut(R)) -> io::Result<()> {
        let mut rests = Vec::new();
        let numbers = ids.start / self.grain..ids.end.div_ceil(self.grain);
        self.groups.drain(key, numbers, |number, mut group| {
            let gone = group.0.extract_if(.., |(id, _)| ids.contains(id));
            gone.for_each(|(_, record)| take(record));
            rests.extend((!group.0.is_empty()).then_some((number, group)));
        })?;
        rests.into_iter().try_for_each(|(number, group)| self.groups.put(key, number, group))
    }

    /// Drops all of a key's records.
    pub fn clear(&mut self, key: K) {
        self.groups.remove(key, 0..u64::MAX);
    }
}

fn weight(record: &impl Spillable) -> usize {
    size_of::<u64>() + record.size()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_an_ordered_map_holds_in_any_room() -> io::Result<()> {
        for room in [None, Some(600)] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut records = BoundedRecords::<(), u64>::new(room, 8);
            let mut expected = BTreeMap::new();
            for value in 0..3000 {
                let id = random.u64(..200);
                match random.u8(..10) {
                    0 => {
                        let ids = id..id + random.u64(..20);
                        let mut sum = 0;
                        records.drain((), ids.clone(), |record| sum += record)?;
                        let gone = expected.extract_if(ids, |_, _| true);
                        assert_eq!(sum, gone.map(|(_, record)| record).sum::<u64>());
                    }
                    1 => assert_eq!(records.take((), id)?, expected.remove(&id)),
                    2..5 => assert_eq!(records.get((), id)?, expected.get_mut(&id)),
                    _ => {
                        records.update((), id, || value, |record| *record += 1)?;
                        *expected.entry(id).or_insert(value) += 1;
                    }
                }
            }
            assert_eq!(records.groups.has_spilled(), room.is_some());
        }
        Ok(())
    }
}
