//! Loads that find what the same thread's last load from the same block found elsewhere (LoadSpy).
//!
//! A worker sends each thread's first and last load from a block to the owner of that block.

use std::{io, mem, sync::Arc};

use rewake_formats::{
    tables::{RedundancyRow, TableError},
    trace::{SiteId, SpaceId, ThreadId},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::findings::{Amount, Findings, Pair};
use crate::{
    analyses::{Analysis, Output},
    engine::{self, Keys, Lookout, Outbox, Owner, Owners, Sliced, Start, Worker},
    events::{Access, Batch, Interval, ObjectKey, PointKey, Step, Steps, Wants},
    facts::{class, tolerance::Tolerance},
    maps::{BoundedRecords, Spillable, capacity_bytes, mix},
    subject::Subject,
};

const KIND: &str = "spatial_load";
const OWNERS: usize = 16;
/// Blocks that start in one aligned range of this size have one owner, and go to disk together.
const GRAIN: u64 = 1 << 12;
/// A worker hands over what it knows once that takes so many bytes, or its share of the task's room.
const MOST_BYTES: u64 = 12 << 20;
const SHARE_OF_ROOM: u64 = 8;
/// About what a block or a first load takes.
const ENTRY_SIZE: u64 = 96;

pub struct SpatialLoads(Tolerance);

impl Sliced for SpatialLoads {
    type Counts = Findings;
    type Edges = Edges;

    fn want(&self, wants: &mut Wants) {
        wants.objects = true;
        wants.offsets = true;
        wants.values = true;
        wants.contexts = true;
        wants.points = true;
    }

    fn lookout<'a>(
        &'a self,
        _: &'a Subject,
        _: &'a Wants,
    ) -> Box<dyn Lookout<'a, Findings, Edges> + 'a> {
        Box::new(move |start: &Start| {
            let room = (start.room / SHARE_OF_ROOM).min(MOST_BYTES);
            let reader =
                Reader { matches: Matches::new(&self.0), spaces: FxHashMap::default(), room };
            Box::new(reader) as Box<dyn Worker<Findings, Edges> + 'a>
        })
    }

    fn owners<'a>(&'a self, _: &'a Subject, room: Option<u64>) -> Owners<'a, Findings, Edges> {
        let share = room.map(|room| room / OWNERS as u64);
        let owner = || LastLoads {
            matches: Matches::new(&self.0),
            blocks: BoundedRecords::new(share, GRAIN),
        };
        (0..OWNERS).map(|_| Box::new(owner()) as _).collect()
    }
}

impl Analysis for SpatialLoads {
    const NAME: &'static str = super::FAMILY;
    const KINDS: &'static [&'static str] = &[KIND];
    const COSTLY: &'static [&'static str] = Self::KINDS;

    fn obstacle(subject: &Subject, _: &str) -> Option<&'static str> {
        subject.lack_of_values()
    }

    fn new(subject: &Subject, _: &[&str]) -> Self {
        Self(Tolerance::new(subject))
    }

    fn write(&self, findings: Findings, output: &mut Output) -> Result<(), TableError> {
        let classes = class::of_sites(output.subject);
        let describe = |site: SiteId, _| RedundancyRow {
            class: classes[site.index()].name().into(),
            ..RedundancyRow::default()
        };
        findings.write(KIND, describe, output)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Load {
    thread: ThreadId,
    site: SiteId,
    point: PointKey,
    object: ObjectKey,
    address: u64,
    value: Value,
}

#[derive(Clone, Serialize, Deserialize)]
enum Value {
    Narrow { bytes: [u8; Access::NARROW], size: u8 },
    Wide(Vec<u8>),
}

impl Load {
    #[inline]
    fn new(batch: &Batch, index: usize, spare: Option<&mut Value>) -> Self {
        let access = &batch.accesses[index];
        let value = if usize::from(access.size) <= Access::NARROW {
            Value::Narrow { bytes: access.old.to_le_bytes(), size: access.size as u8 }
        } else {
            let mut bytes = match spare {
                Some(Value::Wide(bytes)) => mem::take(bytes),
                _ => Vec::new(),
            };
            batch.old_bytes(access, &mut [0; 8]).clone_into(&mut bytes);
            Value::Wide(bytes)
        };
        Self {
            thread: batch.thread,
            site: access.site,
            point: batch.points[index],
            object: batch.object(index),
            address: access.address,
            value,
        }
    }

    /// The bytes that it has on the heap.
    fn heap_size(&self) -> usize {
        if let Value::Wide(bytes) = &self.value { bytes.capacity() } else { 0 }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.value {
            Value::Narrow { bytes, size } => &bytes[..usize::from(*size)],
            Value::Wide(bytes) => bytes,
        }
    }
}

/// Compares loads, and counts those that match.
struct Matches<'a> {
    tolerance: &'a Tolerance,
    findings: Findings,
}

impl<'a> Matches<'a> {
    fn new(tolerance: &'a Tolerance) -> Self {
        Self { tolerance, findings: Findings::default() }
    }

    #[inline]
    fn compare(&mut self, last: &Load, load: &Load) {
        let earlier = last.bytes();
        let bytes = load.bytes();
        if last.address == load.address || earlier.len() != bytes.len() {
            return;
        }
        let exact = earlier == bytes;
        let near = self.tolerance;
        if exact || near.applies(load.site) && near.near(load.site, earlier, bytes) {
            let pair = Pair::Loads { points: [load.point, last.point], object: load.object, exact };
            self.findings
                .add(pair, Amount { count: 1, bytes: bytes.len() as u64, instructions: 0 });
        }
    }
}

/// What a worker has seen of the blocks that start at one address.
#[derive(Default, Serialize, Deserialize)]
struct Block {
    /// Whether one was born or died, so that what the owner knows is void.
    is_renewed: bool,
    /// Each thread's last load.
    loads: Vec<Load>,
}

/// What a worker has seen of one owner's blocks in an address space. A block is named by its start.
#[derive(Default, Serialize, Deserialize)]
pub struct Edges {
    space: SpaceId,
    /// The loads that may repeat one that the owner knows.
    firsts: Vec<(u64, Load)>,
    blocks: Vec<(u64, Block)>,
    /// Whether the space then ends, or a window opens in it.
    forgets: bool,
}

impl engine::Edges for Edges {
    fn size(&self) -> usize {
        let firsts = self.firsts.iter().map(|(_, load)| load.heap_size());
        let lasts = self.blocks.iter().map(|(_, block)| heap_size(&block.loads));
        capacity_bytes(&self.firsts)
            + capacity_bytes(&self.blocks)
            + firsts.chain(lasts).sum::<usize>()
    }

    fn translate(&mut self, keys: &Keys) {
        let lasts = self.blocks.iter_mut().flat_map(|(_, block)| &mut block.loads);
        for load in self.firsts.iter_mut().map(|(_, load)| load).chain(lasts) {
            load.point = keys.point(load.point);
            load.object = keys.object(load.object);
        }
    }
}

struct Reader<'a> {
    matches: Matches<'a>,
    spaces: FxHashMap<SpaceId, Space>,
    room: u64,
}

/// As in [`Edges`], for all owners.
#[derive(Default)]
struct Space {
    firsts: Vec<(u64, Load)>,
    blocks: FxHashMap<u64, Block>,
}

impl Space {
    fn apply(&mut self, interval: &Interval, matches: &mut Matches) {
        let batch = &*interval.batch;
        let mut done = interval.accesses.start;
        // The value that was replaced last. A wide one lends its buffer to the next.
        let mut spare = None;
        for life in interval.lives.iter().map(Some).chain([None]) {
            let end = life.map_or(interval.accesses.end, |life| life.access as usize);
            for index in mem::replace(&mut done, end)..end {
                let access = &batch.accesses[index];
                if access.kind.reads() && batch.object(index) != ObjectKey::NONE {
                    let load = Load::new(batch, index, spare.as_mut());
                    spare = self.load(access.address - batch.offset(index), load, matches);
                }
            }
            if let Some(life) = life {
                let block = self.blocks.entry(life.start).or_default();
                block.is_renewed = true;
                block.loads.clear();
            }
        }
    }

    /// Returns the value that the load replaces.
    #[inline]
    fn load(&mut self, start: u64, load: Load, matches: &mut Matches) -> Option<Value> {
        let block = self.blocks.entry(start).or_default();
        if let Some(last) = block.loads.iter_mut().find(|last| last.thread == load.thread) {
            matches.compare(last, &load);
            return Some(mem::replace(last, load).value);
        }
        if !block.is_renewed {
            self.firsts.push((start, load.clone()));
        }
        block.loads.reserve_exact(1);
        block.loads.push(load);
        None
    }

    fn send(self, space: SpaceId, forgets: bool, outbox: &mut Outbox<Edges>) {
        let mut all = [(); OWNERS].map(|()| Edges { space, forgets, ..Edges::default() });
        let owner = |start| mix(0, start / GRAIN) as usize % OWNERS;
        self.firsts.into_iter().for_each(|first| all[owner(first.0)].firsts.push(first));
        if !forgets {
            self.blocks.into_iter().for_each(|block| all[owner(block.0)].blocks.push(block));
        }
        let all = all.into_iter().enumerate();
        outbox.extend(all.filter(|(_, edges)| forgets || !edges.blocks.is_empty()));
    }
}

impl Reader<'_> {
    fn forget(&mut self, id: SpaceId, outbox: &mut Outbox<Edges>) {
        self.spaces.remove(&id).unwrap_or_default().send(id, true, outbox);
    }

    fn send_all(&mut self, outbox: &mut Outbox<Edges>) {
        self.spaces.drain().for_each(|(id, space)| space.send(id, false, outbox));
    }
}

impl Worker<Findings, Edges> for Reader<'_> {
    fn feed(&mut self, steps: &Arc<Steps>, outbox: &mut Outbox<Edges>) {
        for step in &steps.steps {
            match step {
                Step::Open(interval) => {
                    let space = self.spaces.entry(interval.batch.space).or_default();
                    space.apply(interval, &mut self.matches);
                }
                Step::Window(window) => self.forget(window.space, outbox),
                Step::SpaceEnd(space) => self.forget(*space, outbox),
                _ => {}
            }
        }
        let entries = self.spaces.values().map(|space| space.firsts.len() + space.blocks.len());
        if entries.sum::<usize>() as u64 * ENTRY_SIZE > self.room {
            self.send_all(outbox);
        }
    }

    fn finish(mut self: Box<Self>, outbox: &mut Outbox<Edges>) -> Findings {
        self.send_all(outbox);
        self.matches.findings
    }
}

fn heap_size(loads: &Vec<Load>) -> usize {
    capacity_bytes(loads) + loads.iter().map(Load::heap_size).sum::<usize>()
}

/// Each thread's last load from a block.
#[derive(Default, Serialize, Deserialize)]
struct Lasts(Vec<Load>);

impl Spillable for Lasts {
    fn size(&self) -> usize {
        size_of::<Self>() + heap_size(&self.0)
    }
}

impl Lasts {
    fn follow(&mut self, Block { is_renewed, mut loads }: Block) {
        if !is_renewed {
            self.0.retain(|other| loads.iter().all(|load| load.thread != other.thread));
            loads.append(&mut self.0);
        }
        self.0 = loads;
    }
}

struct LastLoads<'a> {
    matches: Matches<'a>,
    /// By their starts.
    blocks: BoundedRecords<SpaceId, Lasts>,
}

impl Owner<Findings, Edges> for LastLoads<'_> {
    fn join(&mut self, edges: Edges) -> io::Result<()> {
        for (start, first) in edges.firsts {
            if let Some(Lasts(loads)) = self.blocks.get(edges.space, start)?
                && let Some(last) = loads.iter().find(|last| last.thread == first.thread)
            {
                self.matches.compare(last, &first);
            }
        }
        for (start, block) in edges.blocks {
            if block.is_renewed && block.loads.is_empty() {
                self.blocks.take(edges.space, start)?;
            } else {
                self.blocks
                    .update(edges.space, start, Lasts::default, |lasts| lasts.follow(block))?;
            }
        }
        if edges.forgets {
            self.blocks.clear(edges.space);
        }
        Ok(())
    }

    fn harvest(&mut self) -> Findings {
        mem::take(&mut self.matches.findings)
    }

    fn finish(self: Box<Self>) -> io::Result<Findings> {
        Ok(self.matches.findings)
    }
}
