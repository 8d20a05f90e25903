//! The worker's half for loads: it looks for [`repeats`] of earlier ones, and for [`zeros`].

mod counters;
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

use counters::Counters;
pub use last::LastLoads;
pub use log::Log;
pub use loops::{LoopId, Loops};
pub use nests::Nests;
pub use repeats::Repeats;
pub use zeros::Zeros;

use super::{
    findings::{Amount, Findings, Pair},
    parts::{self, Part, STRETCH},
};
use crate::events::{Batch, Interval, Step, Steps};

pub struct Loads<'a> {
    repeats: Option<Repeats<'a>>,
    zeros: Option<Zeros<'a>>,
    counters: Counters,
    /// Those of the current stretch, as indices among the batch's accesses.
    loads: Box<[u32; STRETCH]>,
}

impl<'a> Loads<'a> {
    pub fn new(repeats: Option<Repeats<'a>>, zeros: Option<Zeros<'a>>) -> Self {
        Self { repeats, zeros, counters: Counters::default(), loads: Box::new([0; _]) }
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

    /// The bytes that its counts take.
    pub fn counts_size(&self) -> usize {
        self.counters.size()
    }

    pub fn take_counts(&mut self) -> impl Iterator<Item = (Pair, Amount)> {
        self.counters.take()
    }

    /// Logs all that the owners lack, and gives up its maps of zeros.
    pub fn finish(&mut self, findings: &mut Findings) {
        self.zeros.iter_mut().for_each(|zeros| zeros.finish(findings));
        self.repeats.iter_mut().for_each(Repeats::finish);
    }

    fn close(&mut self, interval: &Interval) {
        let batch = &*interval.batch;
        for part in parts::of(interval) {
            match (part, &mut self.repeats) {
                (Part::Accesses(range), repeats) => {
                    let loads = pick_loads(batch, range, &mut self.loads);
                    let counters = &mut self.counters;
                    counters.expect(loads.len());
                    repeats.iter_mut().for_each(|repeats| repeats.load(batch, loads, counters));
                    self.zeros.iter_mut().for_each(|zeros| zeros.load(batch, loads, counters));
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
fn pick_loads<'l>(batch: &Batch, range: Range<usize>, loads: &'l mut [u32; STRETCH]) -> &'l [u32] {
    let mut count = 0;
    for (access, index) in batch.accesses[range.clone()].iter().zip(range) {
        loads[count % STRETCH] = index as u32;
        count += usize::from(access.kind.reads());
    }
    &loads[..count]
}
