//! Counts what is found of each point's loads. The usual load touches one row, and needs no hashing.

use std::mem::{replace, take};

use super::{
    elements::{Elements, Width},
    loaded::Loader,
    loops::LoopId,
    matching::Repeat,
};
use crate::{
    analyses::redundancy::findings::{Amount, Kind, Pair, Tally},
    events::{ObjectKey, PointKey},
    maps::DenseMap,
};

/// The rows are emptied after so many loads, before a sum can overflow.
const MOST_LOADS: usize = if cfg!(test) { 1 << 9 } else { 1 << 25 };

#[derive(Default)]
pub struct Counters {
    /// By point, so that the loads of a block are neighbours.
    pub rows: DenseMap<Row>,
    /// What the rows held when their points went on to other objects or partners.
    pub earlier: Tally,
    loads: usize,
}

#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub struct Row {
    /// That of the last repeat, with its scope, and how many in a row were such.
    partner: Partner,
    scope: LoopId,
    repeats: u32,
    /// The zeros in the object that it last loaded from. The two sums lie apart, or they would be added as
    /// one vector, for which a short loop has to wait.
    zero_count: u32,
    pub object: ObjectKey,
    zero_bytes: u32,
    /// Of the widest load that the site's map of zeros has heard of; 0 before the first.
    pub size: u8,
    /// A bit for each of the first 8 bytes which that map knows to be other than zero.
    pub nonzero: u8,
    pub elements: Elements,
    /// For [`Nest::relate`](super::nest::Nest::relate).
    guess: u8,
}

impl Default for Row {
    fn default() -> Self {
        Self {
            partner: Partner(0),
            scope: 0,
            repeats: 0,
            zero_count: 0,
            object: ObjectKey::NONE,
            zero_bytes: 0,
            size: 0,
            nonzero: 0,
            elements: Elements::Integers(Width::Eight),
            guess: 0,
        }
    }
}

/// What tells a point's repeats apart, but for their scope. From the lowest bit: whether the values are
/// only near, whether the address was reused, the size, the other point, and the object.
#[derive(Clone, Copy, PartialEq)]
struct Partner(u64);

impl Partner {
    const SIZE: u32 = 2;
    const OTHER: u32 = 16;
    const OBJECT: u32 = 40;

    #[inline(always)]
    fn new(repeat: Repeat, is_reused: bool, size: u16, object: ObjectKey) -> Self {
        let traits = u64::from(repeat.is_near) | u64::from(is_reused) << 1;
        let other = u64::from(repeat.earlier.point().0) << Self::OTHER;
        Self(traits | u64::from(size) << Self::SIZE | other | u64::from(object.0) << Self::OBJECT)
    }

    #[inline(always)]
    fn finding(self, point: PointKey, scope: LoopId, count: u32) -> (Pair, Amount) {
        let field = |first: u32, end: u32| (self.0 % (1 << end)) >> first;
        let other = PointKey(field(Self::OTHER, Self::OBJECT) as u32);
        let repeat = Repeat { earlier: Loader::new(other, 0), is_near: self.0 & 1 != 0 };
        let object = ObjectKey((self.0 >> Self::OBJECT) as u32);
        let bytes = u64::from(count) * field(Self::SIZE, Self::OTHER);
        (repeat.pair(point, object, self.0 & 2 != 0, scope), Amount { count: count.into(), bytes })
    }
}

impl Row {
    #[inline(always)]
    pub fn add_zeros(&mut self, bytes: u32) {
        self.zero_count += u32::from(bytes != 0);
        self.zero_bytes += bytes;
    }

    pub fn take_zeros(&mut self, point: PointKey) -> Option<(Pair, Amount)> {
        let count = take(&mut self.zero_count).into();
        let bytes = take(&mut self.zero_bytes).into();
        let pair = Pair::new(Kind::RedundantZero, point, self.object);
        (bytes > 0).then_some((pair, Amount { count, bytes }))
    }

    fn findings(mut self, point: PointKey) -> impl Iterator<Item = (Pair, Amount)> {
        let repeats =
            (self.repeats > 0).then(|| self.partner.finding(point, self.scope, self.repeats));
        repeats.into_iter().chain(self.take_zeros(point))
    }
}

impl Counters {
    /// Prepares for some more loads.
    pub fn expect(&mut self, loads: usize) {
        self.loads += loads;
        if self.loads > MOST_LOADS {
            self.take_rows().for_each(|(pair, amount)| self.earlier.add(pair, amount));
        }
    }

    /// `relate` gets the point's guess, and tells whether the address was reused, and the scope.
    #[inline(always)]
    pub fn add_repeat(
        &mut self,
        point: PointKey,
        (size, object): (u16, ObjectKey),
        repeat: Repeat,
        relate: impl FnOnce(&mut u8) -> (bool, LoopId),
    ) {
        let row = self.rows.entry(point.0);
        let (is_reused, scope) = relate(&mut row.guess);
        let partner = Partner::new(repeat, is_reused, size, object);
        if (row.partner == partner) & (row.scope == scope) {
            row.repeats += 1;
            return;
        }
        let last = replace(row, Row { partner, scope, repeats: 1, ..*row });
        if last.repeats > 0 {
            let (pair, amount) = last.partner.finding(point, last.scope, last.repeats);
            self.earlier.add(pair, amount);
        }
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        self.rows.size() + self.earlier.size()
    }

    /// Empties it. A pair may come twice.
    pub fn take(&mut self) -> impl Iterator<Item = (Pair, Amount)> + use<> {
        self.take_rows().chain(self.earlier.take())
    }

    fn take_rows(&mut self) -> impl Iterator<Item = (Pair, Amount)> + use<> {
        self.loads = 0;
        take(&mut self.rows).into_entries().flat_map(|(point, row)| row.findings(PointKey(point)))
    }
}
