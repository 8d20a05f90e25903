//! Short numbers for who stored: a point, and the object that it stored to.
//!
//! A dead store is found when it is overwritten. Its block may belong to another object by then.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::events::{ObjectKey, PointKey};

/// A number below 2^24, so that the shadow holds it in 3 bytes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Writer(pub u32);

impl Writer {
    pub const NONE: Self = Self(0);
    const LIMIT: usize = 1 << 24;
}

#[derive(Default)]
pub struct Writers {
    /// By point: the object that it last stored to.
    last: Vec<(ObjectKey, Writer)>,
    /// Those of points that stored to several.
    others: FxHashMap<(PointKey, ObjectKey), Writer>,
    /// By number, less one.
    pub all: Vec<(PointKey, ObjectKey)>,
}

impl Writers {
    /// None once the numbers have run out.
    #[inline(always)]
    pub fn of(&mut self, point: PointKey, object: ObjectKey) -> Writer {
        match self.last.get(point.0 as usize) {
            Some(&(last, writer)) if last == object => writer,
            _ => self.find(point, object),
        }
    }

    pub fn get(&self, writer: Writer) -> Option<(PointKey, ObjectKey)> {
        Some(self.all[writer.0.checked_sub(1)? as usize])
    }

    #[inline(never)]
    fn find(&mut self, point: PointKey, object: ObjectKey) -> Writer {
        if self.last.len() <= point.0 as usize {
            self.last.resize(point.0 as usize + 1, (ObjectKey(u32::MAX), Writer::NONE));
        }
        let last = &mut self.last[point.0 as usize];
        let writer = self.others.get(&(point, object)).copied().unwrap_or_else(|| {
            if self.all.len() + 1 == Writer::LIMIT {
                return Writer::NONE;
            }
            self.all.push((point, object));
            let writer = Writer(self.all.len() as u32);
            if last.1 != Writer::NONE {
                self.others.extend([((point, last.0), last.1), ((point, object), writer)]);
            }
            writer
        });
        *last = (object, writer);
        writer
    }
}
