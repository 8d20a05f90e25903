//! What a part knows of some neighbouring lines. This alone grows with the program's footprint.

use rewake_formats::trace::ThreadId;
use serde::{Deserialize, Serialize};

use crate::{
    host,
    maps::{Spillable, capacity_bytes},
};

/// How many of a part's lines a page has.
pub const LINES: usize = 32;
/// How many cells ahead are fetched, since most programs that miss much walk upwards.
const AHEAD: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    pub cores: Seats,
    pub domains: Seats,
    /// For each line, the cores that may have it: bit `core % 64`.
    pub holders: [u64; LINES],
}

impl Spillable for Page {
    fn size(&self) -> usize {
        size_of::<Self>() + self.cores.size() + self.domains.size()
    }
}

/// A core or a domain.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub number: u32,
    /// The thread on a core. Its cells mean nothing to the next one there.
    pub thread: ThreadId,
    /// How many cells it has for each line: one for each of its families.
    pub width: u32,
}

/// The cells of the holders that have touched a page, by rising number.
#[derive(Default, Serialize, Deserialize)]
pub struct Seats(Vec<(Holder, Box<[u64]>)>);

impl Seats {
    /// A holder's cells for a line. Adds to `grown` the bytes that it had to allocate.
    #[inline(always)]
    pub fn cells(&mut self, holder: Holder, at: usize, grown: &mut u64) -> &mut [u64] {
        let index = match self.find(holder) {
            Some(index) => index,
            None => self.add(holder, grown),
        };
        self.of_line(index, at)
    }

    /// The same, if it has any.
    pub fn existing(&mut self, holder: Holder, at: usize) -> Option<&mut [u64]> {
        let index = self.find(holder)?;
        Some(self.of_line(index, at))
    }

    /// Each holder, with its cells for one line after another.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Holder, impl Iterator<Item = &mut [u64]>)> {
        self.0.iter_mut().map(|(holder, cells)| (*holder, cells.chunks_mut(holder.width as usize)))
    }

    #[inline(always)]
    fn search(&self, number: u32) -> Result<usize, usize> {
        self.0.binary_search_by_key(&number, |(holder, _)| holder.number)
    }

    #[inline(always)]
    fn find(&self, holder: Holder) -> Option<usize> {
        self.search(holder.number).ok().filter(|&index| self.0[index].0.thread == holder.thread)
    }

    #[inline(always)]
    fn of_line(&mut self, index: usize, at: usize) -> &mut [u64] {
        let (holder, cells) = &mut self.0[index];
        let width = holder.width as usize;
        cells.get(at * width + AHEAD).into_iter().for_each(host::prefetch);
        &mut cells[at * width..][..width]
    }

    #[cold]
    fn add(&mut self, holder: Holder, grown: &mut u64) -> usize {
        let seat = (holder, vec![0; LINES * holder.width as usize].into_boxed_slice());
        match self.search(holder.number) {
            Ok(index) => {
                self.0[index] = seat;
                index
            }
            Err(index) => {
                *grown += (size_of_val(&seat) + size_of_val(&*seat.1)) as u64;
                self.0.reserve_exact(1);
                self.0.insert(index, seat);
                index
            }
        }
    }

    fn size(&self) -> usize {
        capacity_bytes(&self.0)
            + self.0.iter().map(|(_, cells)| size_of_val(&**cells)).sum::<usize>()
    }
}
