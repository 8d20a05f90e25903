//! Learns which code a program always runs, for builds and scripts that start it again and again.
//!
//! The first two runs of a program show where it stops for new code. In later runs, the first stop in a
//! mapping translates from all the places there at which both had stopped, or takes over the blocks
//! that an earlier run made that way.

use rewake_formats::trace::{ModuleId, SpaceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{BlockMaker, prepared::Prepared};

/// When prepared blocks take more memory than this, all are dropped.
const MAX_PREPARED: usize = 256 << 20;

#[derive(Default)]
pub struct Habits {
    /// By the program, and then the module whose code it runs.
    stops: FxHashMap<(ModuleId, ModuleId), Stops>,
}

/// Addresses are those in the module.
struct Stops {
    first_run: SpaceId,
    of_first_run: FxHashSet<u64>,
    second_run: Option<SpaceId>,
    /// In the order of the second run.
    of_both: Vec<u64>,
    prepared: Option<Prepared>,
}

/// What an address space that `exec` made has to do with habits.
pub struct Run {
    program: ModuleId,
    /// The modules whose expected code has been asked for.
    served: FxHashSet<ModuleId>,
}

impl Run {
    pub fn of(program: ModuleId) -> Self {
        Self { program, served: FxHashSet::default() }
    }
}

impl Habits {
    /// Notes that a thread has stopped for the code at `ip`, and adds the blocks that it is expected to
    /// need there later.
    pub(super) fn on_new_code(&mut self, maker: &mut BlockMaker, ip: u64) {
        // Blocks that follow calls have more of the process in them than its code.
        if maker.policy.follows_calls {
            return;
        }
        let space = maker.space;
        let region = space.region(ip).filter(|region| region.trusted);
        let module = maker.reader.mappings.at(ip).and_then(|mapping| mapping.module);
        let (Some(run), Some(region), Some((module, bias))) =
            (&mut *space.run.borrow_mut(), region, module)
        else {
            return;
        };
        let stops = self.stops.entry((run.program, module)).or_insert_with(|| Stops::new(space.id));
        if stops.learn(space.id, ip.wrapping_sub(bias)) || !run.served.insert(module) {
            return;
        }
        let range = region.range;
        if !stops
            .prepared
            .as_ref()
            .is_some_and(|found| maker.take_over(found, &range, (module, bias)))
        {
            let starts = stops.of_both.iter().map(|address| address.wrapping_add(bias));
            let starts = starts.filter(|start| range.contains(start));
            stops.prepared = maker.prepare(starts, &range, bias).or(stops.prepared.take());
            self.limit_memory();
        }
    }

    fn limit_memory(&mut self) {
        let prepared = self.stops.values().flat_map(|stops| &stops.prepared);
        if prepared.map(Prepared::size).sum::<usize>() > MAX_PREPARED {
            self.stops.values_mut().for_each(|stops| stops.prepared = None);
        }
    }
}

impl Stops {
    fn new(first_run: SpaceId) -> Self {
        Self {
            first_run,
            of_first_run: FxHashSet::default(),
            second_run: None,
            of_both: Vec::new(),
            prepared: None,
        }
    }

    /// Notes a stop if it belongs to one of the first two runs, and says whether it does.
    fn learn(&mut self, run: SpaceId, address: u64) -> bool {
        if run == self.first_run {
            self.of_first_run.insert(address);
            return true;
        }
        let is_second = *self.second_run.get_or_insert(run) == run;
        if is_second && self.of_first_run.remove(&address) {
            self.of_both.push(address);
        }
        is_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_first_two_runs_share_is_expected() {
        let mut stops = Stops::new(SpaceId(4));
        for (run, addresses) in [(4, [1, 2, 3, 4]), (7, [4, 9, 2, 4]), (8, [1, 2, 3, 9])] {
            for address in addresses {
                assert_eq!(stops.learn(SpaceId(run), address), run != 8);
            }
        }
        assert_eq!(stops.of_both, [4, 2]);
    }
}
