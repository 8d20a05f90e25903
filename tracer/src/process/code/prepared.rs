//! A mapping's blocks, made in one go so that other address spaces can take them over.

use std::ops::Range;

use rewake_formats::trace::{Capture, ModuleId};
use smallvec::SmallVec;

use super::{BlockMaker, Pages};
use crate::{
    log,
    sys::memory::PAGE,
    translate::{BlockPlan, CodeSource, Image, Policy},
};

/// Addresses are those of the space that made it.
pub struct Prepared {
    image: Image,
    policy: Policy,
    range: Range<u64>,
    bias: u64,
    /// All the code that the blocks rely on.
    pages: Pages,
    /// Ascending.
    instructions: Vec<Recorded>,
}

impl Prepared {
    /// The memory that it takes, roughly.
    pub fn size(&self) -> usize {
        self.image.size() + self.pages.len() * PAGE as usize + size_of_val(&*self.instructions)
    }
}

/// What the trace must be given of an instruction.
pub struct Recorded {
    address: u64,
    encoding: SmallVec<[u8; 16]>,
    capture: Option<Capture>,
}

impl Recorded {
    pub fn all_of(block: &BlockPlan) -> impl Iterator<Item = Self> {
        block.steps.iter().map(|step| Self {
            address: step.instruction.ip(),
            encoding: step.encoding().into(),
            capture: step.capture,
        })
    }
}

impl BlockMaker<'_> {
    /// Whether a mapping has no blocks, and new ones will need no code version.
    fn is_untouched(&self, range: &Range<u64>) -> bool {
        self.code.log.version == 0
            && !self.code.cache.has_blocks_in(self.policy.mode, range.clone())
    }

    /// Translates from each start as if a thread had stopped there, while the cache has room to spare.
    /// Gives the blocks if they rely on nothing but the mapping that has `range`.
    pub fn prepare(
        &mut self,
        starts: impl Iterator<Item = u64>,
        range: &Range<u64>,
        bias: u64,
    ) -> Option<Prepared> {
        if !self.is_untouched(range) {
            return None;
        }
        // What it knows may come from pages that it no longer has.
        self.code.lookahead.clear();
        let image_start = self.code.cache.begin_image();
        self.recorded = Some(Vec::new());
        for start in starts {
            if !self.code.has_room_to_spare() || self.translate_from(start).is_err() {
                break;
            }
        }
        let image = self.code.cache.finish_image(self.policy.mode, image_start);
        let mut instructions = self.recorded.take()?;
        instructions.sort_unstable_by_key(|instruction| instruction.address);
        instructions.dedup_by_key(|instruction| instruction.address);
        let last = instructions.last()?;
        let is_inside = range.start <= instructions[0].address
            && last.address + last.encoding.len() as u64 <= range.end;
        let mut pages = self.reader.pages.clone();
        pages.retain(|page, _| range.contains(&(page * PAGE)));
        let range = range.clone();
        (is_inside && self.code.log.version == 0).then_some(Prepared {
            image,
            policy: self.policy,
            range,
            bias,
            pages,
            instructions,
        })
    }

    /// Adds blocks that another space has prepared, if they suit the mapping that has `range`. Says
    /// whether they do.
    pub fn take_over(
        &mut self,
        prepared: &Prepared,
        range: &Range<u64>,
        module: (ModuleId, u64),
    ) -> bool {
        let shift = module.1.wrapping_sub(prepared.bias);
        let moved = |address: u64| address.wrapping_add(shift);
        let suits = prepared.policy == self.policy
            && *range == (moved(prepared.range.start)..moved(prepared.range.end))
            && self.is_untouched(range)
            && self.code.cache.can_take(&prepared.image, shift)
            && prepared.pages.iter().all(|(page, bytes)| {
                self.reader.bytes_at(moved(page * PAGE)) == bytes.as_deref().unwrap_or_default()
            });
        if !suits {
            return false;
        }
        let instructions = prepared.instructions.iter().map(|instruction| log::Instruction {
            address: moved(instruction.address),
            encoding: &instruction.encoding,
            capture: instruction.capture,
            module: Some(module),
        });
        let version = self.code.note((self.space.id, self.output), instructions);
        if version == 0 {
            self.code.cache.add_image(&prepared.image, shift);
        }
        version == 0
    }
}
