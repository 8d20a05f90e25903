//! A copy of what a program has stored.

use std::{ops::Range, sync::Arc};

use parking_lot::Mutex;

use crate::maps::{
    Spill,
    pages::{ALL, Inline, PAGE, SmallPages},
};

/// With fewer in memory, an ordinary loop would go to disk at each turn.
const FEWEST_PAGES: usize = if cfg!(test) { 2 } else { 64 };

/// Other bytes read as zero. Copies share the pages that neither changes, also those on disk.
#[derive(Clone, Default)]
pub struct Stored {
    resident: SmallPages<Arc<[u8]>>,
    /// How many those are, and how many they may be.
    count: usize,
    most: Option<usize>,
    spilled: SmallPages<Arc<Spilled>>,
    disk: Arc<Mutex<Disk>>,
    /// Whether a page could not be read back.
    pub is_damaged: bool,
}

#[derive(Default)]
struct Disk {
    spill: Spill<()>,
    last_serial: u64,
}

/// A page on disk.
struct Spilled {
    disk: Arc<Mutex<Disk>>,
    serial: u64,
}

impl Drop for Spilled {
    fn drop(&mut self) {
        self.disk.lock().spill.release((), self.serial);
    }
}

impl Stored {
    /// One that keeps about `room` bytes in memory, or everything.
    pub fn new(room: Option<u64>) -> Self {
        let most = room.map(|room| ((room / PAGE) as usize).max(FEWEST_PAGES));
        Self { most, ..Self::default() }
    }

    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let offset = (address % PAGE) as usize;
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE as usize - offset));
            let page = Arc::make_mut(self.page(address / PAGE));
            page[offset..][..part.len()].copy_from_slice(part);
            address = address.wrapping_add(part.len() as u64);
            bytes = rest;
        }
    }

    pub fn word(&mut self, address: u64) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|byte| {
            let address = address.wrapping_add(byte as u64);
            let number = address / PAGE;
            let exists = self.resident.get(number).is_some() || self.spilled.get(number).is_some();
            if exists { self.page(number)[(address % PAGE) as usize] } else { 0 }
        }))
    }

    /// Drops some pages.
    pub fn remove(&mut self, numbers: Range<u64>) {
        self.resident.drain(numbers.clone(), |_, _| self.count -= 1);
        self.spilled.remove(numbers);
    }

    #[inline(always)]
    fn page(&mut self, number: u64) -> &mut Arc<[u8]> {
        if self.resident.get(number).is_none() {
            self.fetch(number);
        }
        self.resident.get(number).expect("it has been fetched")
    }

    #[inline(never)]
    fn fetch(&mut self, number: u64) {
        if self.most.is_some_and(|most| self.count >= most) {
            self.evict();
        }
        let mut bytes = None;
        if let Some(page) = self.spilled.take(number) {
            bytes = self.disk.lock().spill.read((), page.serial).ok().flatten();
            self.is_damaged |= bytes.is_none();
        }
        let bytes: Vec<u8> = bytes.unwrap_or_else(|| vec![0; PAGE as usize]);
        self.resident.put(number, Inline(bytes.into()));
        self.count += 1;
    }

    /// Puts every eighth page on disk, and others each time. If that fails, all stay in memory.
    fn evict(&mut self) {
        let first = self.disk.lock().last_serial as usize % self.count.min(8);
        for number in Vec::from_iter(self.resident.numbers_in(ALL).skip(first).step_by(8)) {
            let mut disk = self.disk.lock();
            disk.last_serial += 1;
            let serial = disk.last_serial;
            let bytes = &self.resident.peek(number).expect("it has just been listed")[..];
            if disk.spill.put((), serial, &bytes).is_err() {
                self.most = None;
                return;
            }
            drop(disk);
            self.resident.take(number);
            self.count -= 1;
            self.spilled.put(number, Inline(Spilled { disk: self.disk.clone(), serial }.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn copies_keep_their_own_bytes_with_most_pages_on_disk() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut copies = [(); 2].map(|()| (Stored::new(Some(4 * PAGE)), BTreeMap::new()));
        for value in 0..600_u64 {
            let address = random.u64(1..12) * PAGE - 4 + 8 * random.u64(..2);
            let (stored, expected) = &mut copies[random.usize(..2)];
            match random.u8(..30) {
                0 => copies[1] = copies[0].clone(),
                1 => {
                    stored.remove(0..6);
                    expected.retain(|&address, _| address >= 6 * PAGE);
                    stored.write(6 * PAGE - 4, &[0; 8]);
                }
                2..15 => assert_eq!(stored.word(address), *expected.get(&address).unwrap_or(&0)),
                _ => {
                    stored.write(address, &value.to_le_bytes());
                    expected.insert(address, value);
                }
            }
            assert!(copies.iter().all(|(stored, _)| stored.resident.numbers_in(ALL).count() <= 4));
        }
        assert!(copies.iter().all(|(stored, _)| !stored.spilled.is_empty() && !stored.is_damaged));
    }
}
