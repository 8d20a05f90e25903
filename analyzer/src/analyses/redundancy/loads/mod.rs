//! The worker's half for loads: it looks for [`repeats`] of earlier ones, and for [`zeros`].

mod elements;
mod last;
mod loaded;
mod log;
mod loops;
mod matching;
mod nest;
mod nests;
mod repeats;
mod turns;
mod zeros;

use std::ops::Range;

pub use last::LastLoads;
pub use log::Log;
pub use loops::Loops;
pub use nests::Nests;
pub use repeats::Repeats;
pub use zeros::Zeros;

use super::{
    findings::Findings,
    parts::{self, Part, STRETCH},
};
use crate::events::{Batch, Interval, ObjectKey, Step, Steps};

pub struct Loads<'a> {
    repeats: Option<Repeats<'a>>,
    zeros: Option<Zeros<'a>>,
    /// Those of the current stretch.
    loads: Box<[Load; STRETCH]>,
}

/// All that the usual load needs, in one place.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Load {
    address: u64,
    /// As [`Access::old`](crate::events::Access::old).
    value: u64,
    /// Among the batch's accesses.
    index: u32,
    size: u32,
    point: u32,
    object: ObjectKey,
}

impl<'a> Loads<'a> {
    pub fn new(repeats: Option<Repeats<'a>>, zeros: Option<Zeros<'a>>) -> Self {
        Self { repeats, zeros, loads: Box::new([Load::default(); _]) }
    }

    pub fn feed(&mut self, steps: &Steps) {
        if let (Some(batch), Some(repeats)) = (&steps.joined, &mut self.repeats) {
            repeats.begin(batch);
        }
        for step in &steps.steps {
            match (step, &mut self.repeats) {
                (_, None) if self.zeros.is_none() => {}
                (Step::Close(interval), _) => self.close(interval),
                (Step::ThreadEnd(thread), Some(repeats)) => repeats.end(*thread),
                (Step::Window(window), Some(repeats)) => repeats.unmap(window.space, 0..u64::MAX),
                (Step::Cut(carried), Some(repeats)) => repeats.cut(carried),
                _ => {}
            }
        }
    }

    /// The bytes that wait to be sent.
    pub fn logged(&self) -> usize {
        self.repeats.as_ref().map_or(0, Repeats::logged)
    }

    pub fn take_log(&mut self, owner: usize) -> Log {
        self.repeats.as_mut().map(|repeats| repeats.take_log(owner)).unwrap_or_default()
    }

    pub fn finish(&mut self, findings: &mut Findings) {
        self.repeats.iter_mut().for_each(|repeats| repeats.finish(findings));
        self.zeros.iter_mut().for_each(|zeros| zeros.finish(findings));
    }

    fn close(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        for part in parts::of(interval) {
            match (part, &mut self.repeats) {
                (Part::Accesses(range), repeats) => {
                    let loads = pick_loads(batch, range, &mut self.loads);
                    repeats.iter_mut().for_each(|repeats| repeats.load(batch, loads));
                    self.zeros.iter_mut().for_each(|zeros| zeros.load(batch, loads));
                }
                (Part::Mark(index), Some(repeats)) => {
                    if let Some(range) = batch.marks[index].event.remapped() {
                        repeats.unmap(batch.space, range);
                    }
                }
                (Part::Retired(range), Some(repeats)) => repeats.retire(batch.space, range),
                (_, None) => {}
            }
        }
    }
}

/// Picking them out without a branch spares each later loop one that is hard to predict.
#[inline(never)]
fn pick_loads<'l>(
    batch: &Batch,
    range: Range<usize>,
    loads: &'l mut [Load; STRETCH],
) -> &'l [Load] {
    let mut count = 0;
    let columns = batch.accesses[range.clone()].iter().zip(&batch.points[range.clone()]);
    for (((access, point), object), index) in columns.zip(batch.objects(range.clone())).zip(range) {
        let (address, value, size) = (access.address, access.old, access.size.into());
        let point = point.0;
        loads[count % STRETCH] = Load { address, value, index: index as u32, size, point, object };
        count += usize::from(access.kind.reads());
    }
    &loads[..count]
}
