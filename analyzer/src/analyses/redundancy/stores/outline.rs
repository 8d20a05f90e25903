//! Roughly where an interval reads and writes. That shows cheaply that most two have nothing in common.

use crate::{events::Interval, host};

/// Memory is divided into areas of this size, and those that lie `AREAS` apart count as one. No access is
/// longer than an area.
const AREA: u64 = if cfg!(test) { 1 << 10 } else { 16 << 10 };
const AREAS: usize = 1 << 10;

/// Whether each area is loaded from, stored to and modified.
pub struct Outline([[bool; AREAS]; 3]);

impl Outline {
    pub fn of(interval: &Interval) -> Box<Self> {
        let mut outline = Box::new(Self([[false; _]; _]));
        draw_outline(&mut outline, interval);
        outline
    }

    /// Whether it may write a byte that another reads.
    pub fn may_contest(&self, other: &Self) -> bool {
        let [_, stored, modified] = &self.0;
        let [loaded, _, theirs] = &other.0;
        let both = |area: usize| (stored[area] | modified[area]) & (loaded[area] | theirs[area]);
        (0..AREAS).fold(false, |any, area| any | both(area))
    }
}

host::tuned! {
    fn draw_outline(outline: &mut Outline, interval: &Interval) {
        for access in interval.accesses() {
            let areas = &mut outline.0[access.kind as usize];
            let last = access.address.wrapping_add(u64::from(access.size) - 1);
            areas[(access.address / AREA) as usize % AREAS] = true;
            areas[(last / AREA) as usize % AREAS] = true;
        }
    }
}
