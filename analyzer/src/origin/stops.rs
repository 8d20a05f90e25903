//! Chooses the slices whose executions vote. That depends on the trace and the queries alone.

use std::ops::Range;

use crate::{engine::Cuts, events::Role};

/// The rest of a long run is divided into this many parts, and each has one sample.
const SAMPLES: u64 = 128;
/// The open votes of one in so many samples are followed back first.
const DELEGATION: u64 = 8;

/// The sizes that a search works with. Lengths are in instructions.
#[derive(Clone, Copy)]
pub struct Scale {
    /// How much of the start of a run is polled whole. A run of up to twice that is polled to its end.
    pub opening: u64,
    /// The length of the slices there.
    pub slice: u64,
    /// The length of a sample. As much again is tagged before it, which settles short-lived values.
    pub sample: u64,
    /// How many bytes the snapshots may take.
    pub room: u64,
}

impl Scale {
    pub const DEFAULT: Self =
        Self { opening: 16 << 20, slice: 4 << 20, sample: 64 << 10, room: 256 << 20 };
}

/// A cut at which the scout leaves a snapshot, and a tagging starts.
pub struct Stop {
    pub slice: usize,
    /// The slices that vote.
    pub polled: Range<usize>,
    /// Of each vote: the length of the part of the run that a sample's length stands for.
    pub weight: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// All executions up to the next stop vote.
    Census,
    Sample,
    /// A sample whose open votes may speak for those of the others.
    Delegate,
}

/// Which parts of a run are polled.
pub enum Coverage {
    Whole,
    Opening,
    /// With the cuts, and the length of each sample's part of the run.
    Sampled(Vec<(u64, Role)>, u64),
}

impl Coverage {
    /// To go beyond the opening of a long run takes a replay of all of it, so that must `matter`.
    pub fn new(instructions: u64, matters: bool, scale: Scale) -> Self {
        let part = instructions.saturating_sub(scale.opening) / SAMPLES;
        if instructions <= 2 * scale.opening || part < 2 * scale.sample {
            return Self::Whole;
        } else if !matters {
            return Self::Opening;
        }
        let opening = (1..=scale.opening_slices() as u64).map(|slice| slice * scale.slice);
        let samples = (0..SAMPLES).flat_map(|index| {
            let start = scale.opening + index * part + scatter(index, part - 2 * scale.sample);
            [start, start + scale.sample, start + 2 * scale.sample]
        });
        Self::Sampled(opening.chain(samples).map(|end| (end, Role::Exact)).collect(), part)
    }

    pub fn cuts(&self, scale: Scale) -> Cuts<'_> {
        match self {
            Self::Whole => Cuts::Even(Some(scale.slice)),
            Self::Opening => Cuts::First { count: scale.opening_slices(), length: scale.slice },
            Self::Sampled(cuts, _) => Cuts::Chosen(cuts),
        }
    }

    /// Those of a run with so many slices, in order. The first is at its start.
    pub fn stops(&self, slices: usize, scale: Scale) -> Vec<Stop> {
        let whole = if let Self::Whole = self { slices } else { scale.opening_slices() };
        let census = |slice| Stop {
            slice,
            polled: slice..slice + 1,
            weight: scale.sample,
            purpose: Purpose::Census,
        };
        let mut stops = Vec::from_iter((0..whole).map(census));
        if let Self::Sampled(_, weight) = *self {
            stops.extend((0..SAMPLES).map(|index| {
                let slice = whole + 1 + 3 * index as usize;
                let is_delegate = index % DELEGATION == DELEGATION / 2;
                let purpose = if is_delegate { Purpose::Delegate } else { Purpose::Sample };
                Stop { slice, polled: slice + 1..slice + 2, weight, purpose }
            }));
        }
        stops.retain(|stop| stop.polled.end <= slices);
        stops
    }
}

impl Scale {
    fn opening_slices(self) -> usize {
        (self.opening / self.slice) as usize
    }
}

/// A number below `limit`, or 0. Those for rising indices follow the golden ratio, so that they fall
/// in step with no period of the program.
pub fn scatter(index: u64, limit: u64) -> u64 {
    let fraction = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((u128::from(fraction) * u128::from(limit)) >> 64) as u64
}
