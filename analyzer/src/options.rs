//! What a user can choose about an analysis run.

use std::{num::NonZeroUsize, str::FromStr};

use rewake_formats::caches::{Hierarchy, Tlb};
use serde::{Deserialize, Serialize};

use crate::{Costs, maps::pressure};

/// Clustering more intervals would take minutes.
const MAX_INTERVALS: u32 = 10_000;

/// The options of [`analyze`](crate::analyze).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Names from [`analysis_names`](crate::analysis_names); none for the default analyses.
    pub only: Vec<String>,
    /// The most threads that work at once.
    pub jobs: NonZeroUsize,
    /// How the threads' references are merged.
    pub interleave: Interleave,
    /// The size of a line in reuse distances, caches and sharing: a power of two.
    pub line_size: u64,
    /// The caches to simulate; none for those of the recording machine.
    pub caches: Vec<Hierarchy>,
    /// The TLBs to simulate; none for a typical one.
    pub tlbs: Vec<Tlb>,
    /// A floating-point operand closer than this to 0 or 1 counts as trivial too.
    pub abs_tolerance: f64,
    /// Floating-point values that differ by at most this share count as redundant, apart from exact
    /// matches.
    pub rel_tolerance: f64,
    /// What each instruction costs.
    pub costs: Costs,
    /// Whether findings are told apart by calling context.
    pub contexts: bool,
    /// The most bytes of state for addresses to keep in memory. The rest goes to disk. None for what the machine allows.
    pub memory: Option<u64>,
    /// How many intervals `phases` and estimates divide the run into.
    pub intervals: u32,
    /// Whether to analyze only the representatives of the phases, and scale the counts up.
    pub representatives: bool,
    /// The seconds of wall time that the analysis should take, if it may estimate to keep to those.
    pub budget: Option<f64>,
    /// Whether to replace earlier results.
    pub force: bool,
    /// The instructions in a slice, for tests of the joins. Without it, the trace decides.
    pub slice_length: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            only: Vec::new(),
            jobs: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            interleave: Interleave::Recorded,
            line_size: 64,
            caches: Vec::new(),
            tlbs: Vec::new(),
            abs_tolerance: 0.0,
            rel_tolerance: 0.0,
            costs: Costs::default(),
            contexts: true,
            memory: None,
            intervals: 400,
            representatives: false,
            budget: None,
            force: false,
            slice_length: None,
        }
    }
}

impl Options {
    /// The bytes to divide among parts that cannot shrink when memory gets short; none if nothing limits them.
    pub(crate) fn planned_memory(&self) -> Option<u64> {
        self.memory.or_else(|| Some(pressure::capacity()? / 2))
    }

    /// The same, with fixed values for those that no result depends on.
    pub fn for_results(&self) -> Self {
        let mut only = self.only.clone();
        only.sort();
        only.dedup();
        Self { only, jobs: NonZeroUsize::MIN, memory: None, force: false, ..self.clone() }
    }

    /// The option that allows an estimate, if one is given.
    pub fn estimate_flag(&self) -> Option<&'static str> {
        self.budget.map(|_| "--budget").or(self.representatives.then_some("--representatives"))
    }

    /// Says what is wrong with cutting this analysis into shards, if anything.
    pub fn check_shards(&self) -> Result<(), String> {
        let refusal = |flag| format!("an estimate cannot be cut into shards; leave out {flag}");
        self.estimate_flag().map(refusal).map_or(Ok(()), Err)
    }

    /// Says which number is out of range, if any, and how to mend it.
    pub(crate) fn check_values(&self) -> Result<(), String> {
        if !self.line_size.is_power_of_two() || self.line_size > 1 << 30 {
            return Err("the line size must be a power of two up to 1G, such as 64".into());
        }
        self.caches.iter().try_for_each(|caches| caches.levels(self.line_size).map(drop))?;
        if !(0.0..=0.5).contains(&self.abs_tolerance) {
            return Err("the absolute tolerance must be from 0 to 0.5, such as 1e-9".into());
        }
        if !(0.0..1.0).contains(&self.rel_tolerance) {
            return Err("the relative tolerance must be from 0 to below 1, such as 0.01".into());
        }
        if !(1..=MAX_INTERVALS).contains(&self.intervals) {
            return Err(format!(
                "the number of intervals must be from 1 to {MAX_INTERVALS}, such as 400"
            ));
        }
        if self.budget.is_some_and(|seconds| !(seconds.is_finite() && seconds > 0.0)) {
            return Err("the budget must be a number of seconds above 0, such as 30".into());
        }
        if self.budget.is_some() && self.representatives {
            return Err("--budget and --representatives both choose samples; leave out one".into());
        }
        if let Some(flag) = self.estimate_flag().filter(|_| self.interleave == Interleave::Uniform)
        {
            return Err(format!(
                "samples follow the recorded order; leave out --interleave or {flag}"
            ));
        }
        Ok(())
    }
}

/// An order for the references of several threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interleave {
    /// By time stamp.
    Recorded,
    /// In turns of one access within each region, as if each thread had a core.
    Uniform,
}

impl Interleave {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Recorded => "recorded",
            Self::Uniform => "uniform",
        }
    }
}

impl FromStr for Interleave {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "recorded" => Ok(Self::Recorded),
            "uniform" => Ok(Self::Uniform),
            _ => Err(format!("no order is named {name:?}; choose recorded or uniform")),
        }
    }
}
