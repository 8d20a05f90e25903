//! Memory that another process may use at any time, since it knows the address.
//!
//! That process can only count on a store once the program has synchronized with it. So the memory
//! is read at every system call and every call of MPI, and stores between two of those can be dead.

use std::{collections::BTreeMap, ops::Range};

use rewake_isa::syscalls::Effect;

use crate::events::{Access, Life};

#[derive(Clone)]
struct Region {
    range: Range<u64>,
    /// The smallest range that holds all stores since the last synchronization.
    stored: Option<Range<u64>>,
}

/// Those of one address space.
#[derive(Clone, Default)]
pub struct Exposed {
    /// The end of each live block, by its start.
    blocks: BTreeMap<u64, u64>,
    /// Ascending, and none overlap.
    regions: Vec<Region>,
    /// An address in each region that has been stored to.
    changed: Vec<u64>,
}

impl Exposed {
    pub fn live(&mut self, life: &Life) {
        let range = life.start..life.start.saturating_add(life.size);
        if life.born {
            self.blocks.insert(range.start, range.end);
        } else {
            self.blocks.remove(&range.start);
            let is_inside =
                |inner: &Range<u64>| range.start <= inner.start && inner.end <= range.end;
            let near = self.overlapping(&range);
            self.regions.extract_if(near, |region| is_inside(&region.range)).for_each(drop);
        }
    }

    /// The block that holds an address.
    pub fn block(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.blocks.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    pub fn add(&mut self, mut range: Range<u64>) {
        let joined = self.overlapping(&range);
        for region in &self.regions[joined.clone()] {
            range = hull(&range, &region.range);
        }
        self.changed.push(range.start);
        self.regions.splice(joined, [Region { stored: Some(range.clone()), range }]);
    }

    /// Exposes the blocks whose addresses the program has sent out.
    pub fn hand_over(&mut self, addresses: &[u64]) -> Vec<Effect> {
        let mut effects = Vec::new();
        for &address in addresses {
            let Some(block) = self.block(address) else { continue };
            let known = &self.regions[self.overlapping(&block)];
            if !matches!(known, [region] if hull(&region.range, &block) == region.range) {
                self.add(block.clone());
                effects.push(Effect::Changes(block));
            }
        }
        effects
    }

    pub fn note_stores(&mut self, accesses: &[Access]) {
        if self.regions.is_empty() {
            return;
        }
        for access in accesses.iter().filter(|access| access.kind.writes()) {
            let bytes = access.address..access.address.saturating_add(access.size.into());
            let reached = self.overlapping(&bytes);
            for Region { range, stored } in &mut self.regions[reached] {
                let inside = bytes.start.max(range.start)..bytes.end.min(range.end);
                self.changed.extend(stored.is_none().then_some(inside.start));
                *stored = Some(hull(stored.as_ref().unwrap_or(&inside), &inside));
            }
        }
    }

    pub fn miss_stores(&mut self) {
        for Region { range, stored } in &mut self.regions {
            self.changed.extend(stored.is_none().then_some(range.start));
            *stored = Some(range.clone());
        }
    }

    /// Reads what was stored since the last time. A polling loop then costs next to nothing.
    pub fn synchronize(&mut self) -> Vec<Effect> {
        let read = |address: u64| {
            let index = self.regions.partition_point(|region| region.range.end <= address);
            self.regions.get_mut(index)?.stored.take().map(Effect::Reads)
        };
        self.changed.drain(..).filter_map(read).collect()
    }

    /// Indices into `regions`.
    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        let later = self.regions[first..].iter();
        first..first + later.take_while(|region| region.range.start < range.end).count()
    }
}

fn hull(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}
