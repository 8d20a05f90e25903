//! Short numbers for who stored: a point, and the object that it stored to.
//!
//! A dead store is found when it is overwritten. Its block may belong to another object by then.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    analyses::redundancy::findings::{Amount, Kind, Pair, Tally, Traits},
    events::{ObjectKey, PointKey},
    maps::DenseMap,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Who {
    pub point: PointKey,
    pub object: ObjectKey,
}

/// A number below 2^24, so that the shadow holds it in 3 bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Writer(pub u32);

impl Writer {
    pub const NONE: Self = Self(0);
    const LIMIT: usize = 1 << 24;
}

/// Each worker and each owner has its own numbers.
#[derive(Default)]
pub struct Writers {
    /// By point: the object that it last stored to.
    last: DenseMap<(ObjectKey, Writer)>,
    /// Those of points that stored to several.
    others: FxHashMap<Who, Writer>,
    /// By number, less one.
    all: Vec<Who>,
}

impl Writers {
    /// None once the numbers have run out.
    #[inline(always)]
    pub fn of(&mut self, who: Who) -> Writer {
        match self.last.existing(who.point.0) {
            Some(&mut (object, writer)) if object == who.object && writer != Writer::NONE => writer,
            _ => self.find(who),
        }
    }

    pub fn get(&self, writer: Writer) -> Option<Who> {
        Some(self.all[writer.0.checked_sub(1)? as usize])
    }

    /// `dead` is by the two writers, and `silent` by writer, and by last writer and traits.
    pub fn pairs(&self, dead: Tally, silent: Tally) -> impl Iterator<Item = (Pair, Amount)> {
        let dead = dead
            .into_entries()
            .map(|((writer, other), amount)| (Kind::DeadStore, writer, other << 8, amount));
        let silent = silent
            .into_entries()
            .map(|((writer, rest), amount)| (Kind::SilentStore, writer, rest, amount));
        dead.chain(silent).filter_map(|(kind, writer, rest, amount)| {
            let Who { point, object } = self.get(Writer(writer as u32))?;
            let other = self.get(Writer((rest >> 8) as u32)).map(|who| who.point);
            Some((
                Pair { other, traits: Traits(rest as u8), ..Pair::new(kind, point, object) },
                amount,
            ))
        })
    }

    #[inline(never)]
    fn find(&mut self, who: Who) -> Writer {
        let last = self.last.entry(who.point.0);
        let writer = self.others.get(&who).copied().unwrap_or_else(|| {
            if self.all.len() + 1 == Writer::LIMIT {
                return Writer::NONE;
            }
            self.all.push(who);
            let writer = Writer(self.all.len() as u32);
            if last.1 != Writer::NONE {
                self.others.extend([(Who { object: last.0, ..who }, last.1), (who, writer)]);
            }
            writer
        });
        *last = (who.object, writer);
        writer
    }
}
