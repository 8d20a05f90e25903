//! Joins the time slices of a run with one thread.
//!
//! A reuse within a slice has its true distance. So a slice only leaves open its first touch of each
//! line, which the join repeats on the stack that the earlier slices left. It then puts the slice's
//! lines on top, in their last order.

use std::ops::Range;

use rewake_formats::trace::{SiteId, SpaceId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{bins::Bin, lines::Lines, lru::Lru, tallies::Profiles};
use crate::{events::ObjectKey, regions::Region};

/// Stands for a first touch whose outcome is open. A thread that is alone has no such misses.
pub const OPEN: Bin = Bin::COHERENCE;

/// One thread has one address space.
const SPACE: SpaceId = SpaceId(0);

/// What a slice did to the lines of earlier ones.
#[derive(Serialize, Deserialize)]
pub enum Arrival {
    /// Its first touch of a line, and the outcome if no earlier slice has that line.
    Touch {
        line: u64,
        site: SiteId,
        object: ObjectKey,
        region: Region,
        first: Bin,
    },
    Forget(Range<u64>),
    /// A new window makes them all unknown.
    Window,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Edges {
    pub arrivals: Vec<Arrival>,
    /// The lines of its last stack from the bottom up, each with whether it was unmapped since.
    pub held: Vec<(u64, bool)>,
    /// The stack of the slices that are joined.
    #[serde(skip)]
    joined: Option<Box<(Lines, Lru)>>,
}

/// Adds the next slice to those before it.
pub fn join(earlier: &mut Profiles, later: Edges) {
    let (lines, lru) = &mut **earlier.edges.joined.get_or_insert_default();
    let mut counts = FxHashMap::<_, u64>::default();
    for arrival in later.arrivals {
        match arrival {
            Arrival::Touch { line, site, object, region, first } => {
                let bin = lru.touch(lines.index(SPACE, line), first);
                *counts.entry((site, object, region, bin)).or_default() += 1;
            }
            Arrival::Forget(range) => {
                lines.existing(SPACE, range).for_each(|page| lru.forget(page))
            }
            Arrival::Window => (*lines, *lru) = Default::default(),
        }
    }
    for (line, is_forgotten) in later.held {
        let index = lines.index(SPACE, line);
        lru.touch(index, Bin::COLD);
        if is_forgotten {
            lru.forget(index..index + 1);
        }
    }
    for ((site, object, region, bin), count) in counts {
        earlier.by_region.push(((region, false, bin), [count; 2]));
        earlier.by_site.push(((site, object, Bin::of_coarse(bin.coarse())), [count; 2]));
    }
}
