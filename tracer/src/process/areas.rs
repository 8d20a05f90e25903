//! The threads' areas in one address space, and the sizes of their mirrors.

use std::{ops::Range, sync::Arc};

use super::{
    Handled, StopError,
    inject::{Injector, no_shared_memory},
};
use crate::{
    runtime::{
        CACHE_ADDRESS,
        state::{AREA_SIZE, Area, FULL_MIRROR_BITS, mirror_pages_size},
    },
    sys::shared::SharedMemory,
};

/// Mirrors lie below the cache at this distance from each other, if those places are free.
const STRIDE: u64 = 8 << 30;
const LEAST_MIRROR_BITS: u8 = 16;
/// Under a limit, the first mirror takes this part of the room, and each later one a smaller part.
const FIRST_SHARE: i64 = 4;
const LATER_SHARE: i64 = 32;

/// An area. Its mirror shrinks in three steps: it is wanted smaller, used smaller, and mapped smaller.
struct Placed {
    area: Arc<Area>,
    wanted_bits: u8,
    mapped_bits: u8,
}

impl Placed {
    fn end_with(&self, bits: u8) -> u64 {
        self.area.mirror_pages().start + mirror_pages_size(bits)
    }

    fn surplus(&self) -> Range<u64> {
        self.end_with(self.wanted_bits)..self.end_with(self.mapped_bits)
    }
}

#[derive(Default)]
pub struct Areas {
    all: Vec<Placed>,
    /// Those of threads that have ended.
    spare: Vec<Arc<Area>>,
    has_surplus: bool,
}

impl Areas {
    pub fn take_spare(&mut self) -> Option<Arc<Area>> {
        self.spare.pop()
    }

    pub fn give_back(&mut self, area: Arc<Area>) {
        self.spare.push(area);
    }

    /// Maps a new one, in a process that has `room` under its limits, if it has any.
    pub fn add(&mut self, injector: &mut Injector, room: Option<i64>) -> Handled<Arc<Area>> {
        let share = if self.all.is_empty() { FIRST_SHARE } else { LATER_SHARE };
        let mut bits = room.map_or(FULL_MIRROR_BITS, |room| (room / share).max(1).ilog2() as u8);
        bits = bits.clamp(LEAST_MIRROR_BITS, FULL_MIRROR_BITS);
        let wish = CACHE_ADDRESS - STRIDE * (self.all.len() as u64 + 1) - AREA_SIZE as u64;
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        let (start, size) = loop {
            let size = AREA_SIZE as u64 + mirror_pages_size(bits);
            match injector.call(libc::SYS_mmap, &[wish, size, protection, flags, u64::MAX, 0])? {
                Ok(start) => break (start, size),
                Err(_) if bits > LEAST_MIRROR_BITS => bits -= 1,
                Err(error) => {
                    return Err(StopError::Untraceable(format!(
                        "each thread needs 3 MiB of address space, which was refused ({error}); \
                         raise `ulimit -v` and `ulimit -d`"
                    )));
                }
            }
        };
        let memory = SharedMemory::new(AREA_SIZE).map_err(no_shared_memory)?;
        injector.attach(&memory, start, libc::SHM_REMAP)?;
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            let _ = injector.call(libc::SYS_madvise, &[start, size, advice as u64])?;
        }
        let area = Arc::new(Area::new(memory, start, bits));
        self.all.push(Placed { area: area.clone(), wanted_bits: bits, mapped_bits: bits });
        Ok(area)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Area> {
        self.all.iter().map(|placed| &*placed.area)
    }

    /// Where they are mapped.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.all.iter().map(|placed| placed.area.start..placed.end_with(placed.mapped_bits))
    }

    /// The size of mirror that an area is to have from its next key frame on.
    pub fn wanted_bits(&self, area: &Area) -> u8 {
        let placed = self.all.iter().find(|placed| placed.area.start == area.start);
        placed.map_or(area.mirror_bits(), |placed| placed.wanted_bits)
    }

    /// How much would be free if all mirrors had the least size.
    pub fn spare_size(&self) -> i64 {
        self.all.iter().map(|placed| (1 << placed.mapped_bits) - (1 << LEAST_MIRROR_BITS)).sum()
    }

    /// Wants the largest mirrors smaller until that frees `size` bytes, or none can be. Says whether
    /// that is any change.
    pub fn want_freed(&mut self, size: i64) -> bool {
        let surplus = self.all.iter().map(Placed::surplus);
        let mut freed: i64 = surplus.map(|range| (range.end - range.start) as i64).sum();
        let before = freed;
        while freed < size
            && let Some(largest) = self.all.iter_mut().max_by_key(|placed| placed.wanted_bits)
            && largest.wanted_bits > LEAST_MIRROR_BITS
        {
            largest.wanted_bits -= 1;
            freed += 1 << largest.wanted_bits;
        }
        self.has_surplus = freed > 0;
        freed > before
    }

    /// Whether any mirror is mapped larger than it is wanted.
    pub fn has_surplus(&self) -> bool {
        self.has_surplus
    }

    /// Unmaps what is not wanted. No thread may use that again.
    pub fn unmap_surplus(&mut self, injector: &mut Injector) -> Handled {
        for placed in self.all.iter_mut().filter(|placed| !placed.surplus().is_empty()) {
            placed.area.set_mirror_bits(placed.wanted_bits);
            injector.unmap(placed.surplus())?;
            placed.mapped_bits = placed.wanted_bits;
        }
        self.has_surplus = false;
        Ok(())
    }

    /// Unmaps the mirrors that no thread has, and that of one that is leaving.
    pub fn unmap_unused(&mut self, leaving: &Area, injector: &mut Injector) -> Handled {
        let unused = self.spare.iter().map(|area| area.start).chain([leaving.start]);
        for start in unused {
            let Some(placed) = self.all.iter_mut().find(|placed| placed.area.start == start) else {
                continue;
            };
            placed.wanted_bits = LEAST_MIRROR_BITS;
            placed.area.set_mirror_bits(LEAST_MIRROR_BITS);
            injector.unmap(placed.surplus())?;
            placed.mapped_bits = LEAST_MIRROR_BITS;
        }
        Ok(())
    }
}
