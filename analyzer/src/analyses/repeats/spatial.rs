//! Loads that find what the same thread's last load from the same block found elsewhere (LoadSpy).

use rewake_formats::trace::{SpaceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{Amount, Findings, Pair, Tolerance};
use crate::{
    engine::Observer,
    events::{Batch, Interval, ObjectKey, PointKey, Step, Steps},
};

pub struct Loads<'a> {
    tolerance: &'a Tolerance,
    /// By the start of a block: each thread's last load from it.
    spaces: FxHashMap<SpaceId, FxHashMap<u64, Vec<Load>>>,
    findings: Findings,
}

struct Load {
    thread: ThreadId,
    point: PointKey,
    address: u64,
    bytes: Vec<u8>,
}

impl<'a> Loads<'a> {
    pub fn new(tolerance: &'a Tolerance) -> Self {
        Self { tolerance, spaces: FxHashMap::default(), findings: Findings::default() }
    }

    fn apply(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        let mut blocks = self.spaces.remove(&batch.space).unwrap_or_default();
        let mut done = interval.accesses.start;
        for life in interval.lives.iter().map(Some).chain([None]) {
            let end = life.map_or(interval.accesses.end, |life| life.access as usize);
            for index in std::mem::replace(&mut done, end)..end {
                let access = &batch.accesses[index];
                if access.kind.reads() && batch.object(index) != ObjectKey::NONE {
                    let loads = blocks.entry(access.address - batch.offset(index)).or_default();
                    self.load(batch, index, loads);
                }
            }
            life.map(|life| blocks.remove(&life.start));
        }
        self.spaces.insert(batch.space, blocks);
    }

    #[inline]
    fn load(&mut self, batch: &Batch, index: usize, loads: &mut Vec<Load>) {
        let (access, point, buffer) = (&batch.accesses[index], batch.points[index], &mut [0; 8]);
        let (thread, address, bytes) =
            (batch.thread, access.address, batch.old_bytes(access, buffer));
        let Some(last) = loads.iter_mut().find(|load| load.thread == thread) else {
            loads.reserve_exact(1);
            return loads.push(Load { thread, point, address, bytes: bytes.into() });
        };
        if last.address != address && last.bytes.len() == bytes.len() {
            let exact = last.bytes == bytes;
            let tolerance = Some(self.tolerance).filter(|near| near.applies(access.site));
            if exact || tolerance.is_some_and(|near| near.near(access.site, &last.bytes, bytes)) {
                let (points, object) = ([point, last.point], batch.object(index));
                let amount = Amount { count: 1, bytes: bytes.len() as u64, instructions: 0 };
                self.findings.add(Pair::Loads { points, object, exact }, amount);
            }
        }
        (last.point, last.address) = (point, address);
        bytes.clone_into(&mut last.bytes);
    }
}

impl Observer<Findings> for Loads<'_> {
    fn feed(&mut self, slice: &Steps) {
        for step in &slice.steps {
            match step {
                Step::Open(interval) => self.apply(interval),
                Step::Window(window) => drop(self.spaces.remove(&window.space)),
                Step::SpaceEnd(space) => drop(self.spaces.remove(space)),
                _ => {}
            }
        }
    }

    fn finish(self: Box<Self>) -> Findings {
        self.findings
    }
}
