//! The memory that a process hands to other ranks of MPI.
//!
//! A peer reads a send buffer and writes a receive buffer by `process_vm_readv`, XPMEM or RDMA, and
//! none of that is in this rank's trace. So the arguments of each call say what it may touch.

mod inside;
mod types;

use std::{collections::BTreeSet, ops::Range};

pub use inside::Inside;
use rewake_formats::trace::{Mapping, Trace};
use rewake_isa::syscalls::{self, Direction, Effect};
pub use rewake_replay::mpi::Functions;
use rewake_replay::mpi::{Action, Buffer, Extent, Function, Use};
use types::Types;

use super::exposed::Exposed;
use crate::events::{Life, ObjectKind, Window};

/// `MPI_IN_PLACE`, in Open MPI and in MPICH.
const IN_PLACE: [u64; 2] = [1, u64::MAX];

/// What is known of one process.
#[derive(Clone, Default)]
pub(super) struct Rank {
    types: Types,
    /// The start of each block whose address was taken. A derived type may reach into it.
    addressed: BTreeSet<u64>,
    /// The size of the window that the last call was to allocate.
    allocating: Option<u64>,
    /// Whether requests and windows may have been made unseen.
    has_past: bool,
    /// Whether a persistent request may send anything.
    sends_anything: bool,
    /// Whether a window may be anywhere.
    exposes_anything: bool,
}

impl Rank {
    pub fn open_window(&mut self, trace: &Trace, window: &Window) {
        self.has_past |= window.after_gap;
        window.mappings.iter().for_each(|mapping| self.map(trace, mapping));
    }

    pub fn map(&mut self, trace: &Trace, mapping: &Mapping) {
        self.types.map(trace, mapping);
    }

    /// Any block that is large enough may be the window that `MPI_Win_allocate` makes.
    pub fn live(&mut self, life: &Life, exposed: &mut Exposed) -> Option<Effect> {
        if !life.born {
            self.addressed.remove(&life.start);
            return None;
        }
        self.allocating.filter(|&size| life.kind == ObjectKind::Heap && life.size >= size)?;
        let range = life.start..life.start.saturating_add(life.size);
        exposed.add(range.clone());
        Some(Effect::Changes(range))
    }

    pub fn call(
        &mut self,
        function: Function,
        arguments: &[u64],
        exposed: &mut Exposed,
    ) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.allocating = None;
        match function.action {
            Action::Communicates(buffers) => {
                effects = self.buffers(function, buffers, arguments, exposed)
            }
            Action::Prepares(buffers) => {
                effects = self.buffers(function, buffers, arguments, exposed);
                for effect in &effects {
                    match effect {
                        Effect::Reads(range) | Effect::Changes(range) => exposed.add(range.clone()),
                        Effect::ReadsAll | Effect::Unknown => self.sends_anything = true,
                        Effect::Writes(_) | Effect::Overwrites(_) => {}
                    }
                }
            }
            Action::Starts if self.has_past => effects.push(Effect::Unknown),
            Action::Starts => effects.extend(self.sends_anything.then_some(Effect::ReadsAll)),
            Action::Exposes(base) => {
                effects.extend(syscalls::on(Effect::Changes, arguments[base], arguments[base + 1]));
                effects.iter().for_each(|effect| exposed.add(effect.range()));
            }
            Action::Allocates => self.allocating = Some(arguments[0]).filter(|&size| size > 0),
            Action::Publishes => self.exposes_anything |= self.has_past,
            Action::TakesAddress => {
                self.addressed.extend(exposed.block(arguments[0]).map(|block| block.start));
            }
        }
        effects.extend(exposed.synchronize());
        effects.extend(self.exposes_anything.then_some(Effect::Unknown));
        effects
    }

    fn buffers(
        &self,
        function: Function,
        buffers: &[Buffer],
        arguments: &[u64],
        exposed: &Exposed,
    ) -> Vec<Effect> {
        let is_in_place = |&Buffer(_, pointer, _): &Buffer| IN_PLACE.contains(&arguments[pointer]);
        let mut effects = Vec::new();
        for &Buffer(role, pointer, extent) in buffers.iter().filter(|it| !is_in_place(it)) {
            let direction: Direction = match role {
                Use::Sent => Effect::Reads,
                Use::Received if !buffers.iter().any(is_in_place) => Effect::Writes,
                Use::Received | Use::Both => Effect::Changes,
            };
            match self.ranges(function, arguments[pointer], extent, arguments, exposed) {
                Some(ranges) => effects.extend(ranges.into_iter().map(direction)),
                None if role == Use::Sent => effects.push(Effect::ReadsAll),
                None => effects.push(Effect::Unknown),
            }
        }
        effects
    }

    /// Where a buffer may lie; none if that is anywhere.
    fn ranges(
        &self,
        function: Function,
        start: u64,
        extent: Extent,
        arguments: &[u64],
        exposed: &Exposed,
    ) -> Option<Vec<Range<u64>>> {
        let count = |index: usize| match function.has_large_counts {
            true => arguments[index],
            false => u64::from(arguments[index] as u32),
        };
        let (count, handle) = match extent {
            Extent::Counted(index, handle) => (Some(count(index)), Some(handle)),
            Extent::One(handle) => (Some(1), Some(handle)),
            Extent::PerRank(handle) => (None, Some(handle)),
            Extent::Scattered => (None, None),
        };
        let size = handle.and_then(|handle| self.types.size(arguments[handle]));
        let addressed = self.addressed.iter().filter_map(|&start| exposed.block(start));
        let one = |range: Range<u64>| Some(Vec::from([range]));
        match (start, count, size) {
            (_, Some(0), _) | (0, _, Some(_)) => Some(Vec::new()),
            (_, Some(count), Some(size)) => {
                one(start..start.saturating_add(count.saturating_mul(size)))
            }
            (_, None, Some(_)) => one(start..exposed.block(start)?.end),
            // That is `MPI_BOTTOM`, or the root's argument at another rank.
            (0, Some(_), None) if self.addressed.is_empty() || self.has_past => None,
            (0, _, None) => Some(addressed.collect()),
            // Displacements may be negative.
            (_, _, None) => {
                let block = exposed.block(start)?;
                let has_others = self.addressed.contains(&block.start);
                if has_others { Some(addressed.collect()) } else { one(block) }
            }
        }
    }
}
