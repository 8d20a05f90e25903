//! Estimates from samples of a run.
//!
//! The scout skims most slices, without their accesses. Those just before a *sample* warm the
//! analyses' state up, and what is found in the sample counts once for each slice that it stands
//! for. State is kept across what is skimmed, where it is stale but better than none.
//!
//! The samples are the [representatives](super::representatives) of phases, or as many as the
//! [pacer](super::pacer) has time for.

use std::{collections::BTreeMap, mem::take};

use parking_lot::Mutex;

use crate::{
    contexts::Contexts,
    engine::{Crew, Cuts, Job, Parcel, Sampler, Sheet, Spent},
    estimates::{Choice, Collector, Samples},
    events::Role,
};

/// Chooses for each slice in turn, given what the pass has cost and found so far.
pub type Chooser<'a> = Box<dyn FnMut(Spent, &Collector) -> Choice + Send + 'a>;

pub struct Sampling<'a> {
    /// Where each slice ends among all instructions.
    ends: Vec<u64>,
    /// The length of the even cuts that have those ends, if they are such.
    pub even_length: Option<u64>,
    chooser: Mutex<Chooser<'a>>,
    collector: Mutex<Collector>,
    /// By job: the counts that wait for their weights, each with its stratum.
    held: Mutex<BTreeMap<usize, Vec<(usize, Parcel)>>>,
}

impl<'a> Sampling<'a> {
    pub fn new(ends: Vec<u64>, chooser: Chooser<'a>) -> Self {
        let collector = Collector::new(ends.last().copied().unwrap_or(0)).into();
        Self { ends, even_length: None, chooser: chooser.into(), collector, held: Mutex::default() }
    }

    pub fn cuts(&self) -> Cuts<'_> {
        match self.even_length {
            Some(length) => Cuts::Even(Some(length)),
            None => Cuts::Chosen(&self.ends[..self.ends.len() - 1]),
        }
    }

    /// Weighs the samples, and adds their counts to the totals of the pass's jobs.
    pub fn settle(&self, jobs: &[&dyn Job], contexts: &Contexts, crew: &mut Crew) -> Samples {
        let collector = std::mem::replace(&mut *self.collector.lock(), Collector::new(0));
        let samples = crew.next("weigh", [], || collector.finish(contexts.point_sites()));
        crew.map("add", take(&mut *self.held.lock()), |(job, held)| {
            for (stratum, counts) in held {
                jobs[job].add(counts, samples.weights[stratum]);
            }
        });
        samples
    }
}

impl Sampler for Sampling<'_> {
    fn role(&self, slice: usize, spent: Spent) -> Role {
        let start = slice.checked_sub(1).map_or(0, |before| self.ends[before]);
        let collector = &mut *self.collector.lock();
        let choice = (self.chooser.lock())(Spent { scouted: start, ..spent }, collector);
        collector.push(self.ends[slice] - start, choice);
        choice.role
    }

    fn note(&self, slice: usize, sheet: Sheet, job: usize, counts: Parcel) -> Option<Parcel> {
        let collector = &mut *self.collector.lock();
        collector.note(slice, sheet);
        let Some(stratum) = collector.holder(slice) else { return Some(counts) };
        self.held.lock().entry(job).or_default().push((stratum, counts));
        None
    }
}
