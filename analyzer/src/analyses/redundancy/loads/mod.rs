//! The worker that looks at loads: for [`repeats`] of earlier ones, and for [`zeros`].

mod edge;
mod elements;
mod loaded;
mod loops;
mod nest;
mod repeats;
mod turns;
mod zeros;

use std::ops::Range;

pub use edge::{Edge, Past};
pub use loops::Loops;
pub use repeats::Repeats;
pub use zeros::Zeros;

use super::{
    edges::Sweep,
    findings::Findings,
    pages,
    parts::{self, Part, STRETCH},
};
use crate::{
    engine::Observer,
    events::{Batch, Interval, ObjectKey, Step, Steps},
};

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
                        repeats.sweep(batch.space, Sweep::Unmap(pages::numbers(&range)));
                    }
                }
                (Part::Retired(range), Some(repeats)) => {
                    repeats.sweep(batch.space, Sweep::Retire(range))
                }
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

impl Observer<Findings> for Loads<'_> {
    fn feed(&mut self, slice: &Steps) {
        if let (Some(batch), Some(repeats)) = (&slice.joined, &mut self.repeats) {
            repeats.begin(batch, false);
        }
        for step in &slice.steps {
            match (step, &mut self.repeats) {
                (&Step::ThreadEnd(thread), Some(repeats)) => repeats.end(thread, false),
                _ if false => {}
                (Step::Close(interval), _) => self.close(interval),
                (Step::Window(window), Some(repeats)) => repeats.sweep(window.space, Sweep::FORGET),
                _ => {}
            }
        }
    }

    fn harvest(&mut self) -> Findings {
        let mut findings = Findings::default();
        self.repeats.iter_mut().for_each(|repeats| repeats.harvest(&mut findings));
        self.zeros.iter_mut().for_each(|zeros| zeros.harvest(&mut findings));
        findings
    }

    fn finish(mut self: Box<Self>) -> Findings {
        let mut findings = self.harvest();
        self.repeats.into_iter().for_each(|repeats| repeats.finish(&mut findings));
        self.zeros.into_iter().for_each(|zeros| zeros.finish(&mut findings));
        findings
    }
}
