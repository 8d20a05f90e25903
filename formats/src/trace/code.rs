//! The trace's instructions, by address space, address and code version.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Capture, CodeRun, MAX_ACCESS, MAX_INSTRUCTION, ModuleId, SpaceId, SpaceStart, error::Breach,
};

/// A site's number. Sites count up from 0 in the order in which the trace first holds them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct SiteId(pub u32);

impl SiteId {
    /// The id as an index into [`Code::sites`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One instruction of the program, whichever processes load it and wherever they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// Its module; none for generated code.
    pub module: Option<ModuleId>,
    /// Its address in the module, or in memory if it has no module.
    pub address: u64,
    length: u8,
    has_bytes: bool,
    bytes: [u8; MAX_INSTRUCTION],
}

impl Site {
    /// The instruction's encoding. An address-only trace may lack it, and then it is empty.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..if self.has_bytes { self.length.into() } else { 0 }]
    }

    /// The length of its encoding; 0 if an address-only trace does not know even that.
    pub fn length(&self) -> u8 {
        self.length
    }
}

/// What a thread finds at an address.
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    /// The instruction.
    pub site: SiteId,
    /// What the trace holds for it, if replay does not compute it.
    pub capture: Option<Capture>,
    /// The code versions for which the answer is the same.
    pub versions: std::ops::RangeInclusive<u32>,
}

struct Placement {
    site: SiteId,
    version: u32,
    capture: Option<Capture>,
}

#[derive(Default)]
struct SpaceCode {
    /// The space that this one was copied from, and how many placements there were by then.
    copy_of: Option<(SpaceId, u32)>,
    first: FxHashMap<u64, u32>,
    /// Later placements at an address, by rising version. Most addresses have none.
    later: FxHashMap<u64, Vec<u32>>,
}

/// All instructions in a trace. It may hold some that never ran.
#[derive(Default)]
pub struct Code {
    sites: Vec<Site>,
    placements: Vec<Placement>,
    spaces: Vec<SpaceCode>,
    site_ids: FxHashMap<Site, SiteId>,
}

impl Code {
    /// Every site, by id.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The instruction at `address` for a thread that sees code `version`.
    pub fn find(&self, space: SpaceId, address: u64, version: u32) -> Option<Placed> {
        let mut next = Some((space, u32::MAX));
        let mut last_version = u32::MAX;
        while let Some((space, visible)) = next {
            let code = self.spaces.get(space.index())?;
            let later = code.later.get(&address).map_or(&[][..], Vec::as_slice);
            let first = code.first.get(&address).map_or(&[][..], std::slice::from_ref);
            for indices in [later, first] {
                let indices = &indices[..indices.partition_point(|&index| index < visible)];
                let placement = |index: &u32| &self.placements[*index as usize];
                let (past, future) =
                    indices.split_at(indices.partition_point(|i| placement(i).version <= version));
                if let Some(replacement) = future.first().map(placement) {
                    last_version = last_version.min(replacement.version - 1);
                }
                if let Some(found) = past.last().map(placement) {
                    let versions = found.version..=last_version;
                    return Some(Placed { site: found.site, capture: found.capture, versions });
                }
            }
            next = code.copy_of;
        }
        None
    }

    /// The instructions that replay does not compute. A site may come more than once.
    pub fn captures(&self) -> impl Iterator<Item = (SiteId, Capture)> {
        self.placements.iter().filter_map(|placement| Some((placement.site, placement.capture?)))
    }

    pub(super) fn space_count(&self) -> usize {
        self.spaces.len()
    }

    pub(super) fn add_space(&mut self, start: SpaceStart) -> Result<(), Breach> {
        if start.copy_of.is_some_and(|space| space.index() >= self.spaces.len()) {
            return Err("it copies an unknown address space");
        }
        // A space that has no code of its own yet is left out, so chains of forks stay short.
        let copy_of = start.copy_of.and_then(|space| match &self.spaces[space.index()] {
            parent if parent.first.is_empty() => parent.copy_of,
            _ => Some((space, self.placements.len() as u32)),
        });
        self.spaces.push(SpaceCode { copy_of, ..SpaceCode::default() });
        Ok(())
    }

    pub(super) fn add_run(
        &mut self,
        space: SpaceId,
        run: &CodeRun,
        may_lack_bytes: bool,
    ) -> Result<(), Breach> {
        let has_bytes = !(may_lack_bytes && run.bytes.is_empty());
        let code = self.spaces.get_mut(space.index()).ok_or("it names an unknown address space")?;
        let mut captures = run.captures.iter().peekable();
        let mut offset = 0;
        for (index, &length) in run.lengths.iter().enumerate() {
            let size = usize::from(length);
            let encoding =
                if has_bytes { run.bytes.get(offset..offset + size) } else { Some(&[][..]) };
            let encoding = encoding
                .filter(|_| (usize::from(has_bytes)..=MAX_INSTRUCTION).contains(&size))
                .ok_or("an instruction has an impossible length")?;
            let capture = captures.next_if(|(at, _)| *at as usize == index).map(|entry| entry.1);
            let access = capture.and_then(|capture| capture.memory);
            if access.is_some_and(|access| !(1..=MAX_ACCESS).contains(&access.size.into())) {
                return Err("a captured access has an impossible size");
            }
            let mut bytes = [0; MAX_INSTRUCTION];
            bytes[..encoding.len()].copy_from_slice(encoding);
            let base = run.module.map_or(run.address, |(_, address)| address);
            let module = run.module.map(|(module, _)| module);
            let site = Site {
                module,
                address: base.wrapping_add(offset as u64),
                length,
                has_bytes,
                bytes,
            };
            let site = *self.site_ids.entry(site).or_insert_with(|| {
                self.sites.push(site);
                SiteId(self.sites.len() as u32 - 1)
            });
            let placement = u32::try_from(self.placements.len()).map_err(|_| "too much code")?;
            self.placements.push(Placement { site, version: run.version, capture });
            let address = run.address.wrapping_add(offset as u64);
            let first = *code.first.entry(address).or_insert(placement);
            if first != placement {
                let later = code.later.entry(address).or_default();
                if self.placements[*later.last().unwrap_or(&first) as usize].version >= run.version
                {
                    return Err("an instruction replaces another without a higher code version");
                }
                later.push(placement);
            }
            offset += size;
        }
        if has_bytes && offset != run.bytes.len() || captures.next().is_some() {
            return Err("a run of code has parts that belong to no instruction");
        }
        Ok(())
    }

    /// Frees what only loading needs.
    pub(super) fn finish(&mut self) {
        self.site_ids = FxHashMap::default();
    }
}
