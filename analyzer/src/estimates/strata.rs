//! The parts of a run that samples stand for.

/// A part of the run, and the slices that stand for it.
#[derive(Clone, Copy, Debug)]
pub struct Stratum {
    pub sort: Sort,
    pub phase: usize,
    /// How many it stands for, and how many of those were counted.
    pub instructions: u64,
    pub counted: u64,
    /// The most times that its amounts have any of their slices.
    pub most_scale: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    /// Slices that count once.
    Exact,
    /// One sample, whose amounts are not scaled until its weight is known.
    Held,
    /// Some samples, whose amounts are scaled by their planned weights.
    Pooled,
}

impl Stratum {
    pub fn new(sort: Sort, phase: usize) -> Self {
        Self { sort, phase, instructions: 0, counted: 0, most_scale: 1 }
    }

    /// The instructions that its amounts are of.
    pub fn size(&self) -> f64 {
        let size = if self.sort == Sort::Held { self.counted } else { self.instructions };
        size.max(1) as f64
    }

    /// How often its amounts count, by the plan.
    pub fn planned_weight(&self) -> f64 {
        self.instructions.max(1) as f64 / self.size()
    }
}

/// The nearest sampled stratum on each side of one that has the same phase, or else any phase.
pub fn peers(strata: &[Stratum], index: usize) -> Vec<usize> {
    let nearest = |phase: Option<usize>| {
        let fits = |&other: &usize| {
            let other = &strata[other];
            other.sort != Sort::Exact && phase.is_none_or(|phase| other.phase == phase)
        };
        let before = (0..index).rfind(fits);
        let after = (index + 1..strata.len()).find(fits);
        Vec::from_iter(before.into_iter().chain(after))
    };
    let alike = nearest(Some(strata[index].phase));
    if alike.is_empty() { nearest(None) } else { alike }
}

/// Makes the held samples stand for all of a run that the others do not. Slices differ a little in
/// length, so the plan only comes near that.
pub fn stretch(strata: &mut [Stratum], instructions: u64) {
    let planned: u64 = strata.iter().map(|stratum| stratum.instructions).sum();
    let held = Vec::from_iter(strata.iter_mut().filter(|stratum| stratum.sort == Sort::Held));
    let of_held: u64 = held.iter().map(|stratum| stratum.instructions).sum();
    let factor = 1.0 + (instructions as f64 - planned as f64) / of_held.max(1) as f64;
    for stratum in held {
        let stretched = (stratum.instructions as f64 * factor).round() as u64;
        stratum.instructions = stretched.max(stratum.counted);
    }
}
