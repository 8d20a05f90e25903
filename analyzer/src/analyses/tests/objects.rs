//! The `objects` analysis and spatial loads, on random runs whose blocks come from `mmap`.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use rewake_formats::{
    tables::{ObjectRow, RedundancyRow},
    trace::{AccessKind, Mapping, SiteId},
};

use super::{
    script::{Item, Part, Script, Tables, Thread, Touch, only, stamp},
    shards::assert_shards_equal_whole,
    slicing::assert_slices_equal_whole,
    streams::READ,
};
use crate::events::{Event, Syscall};

const MMAP: u64 = 9;
const WRITE: u64 = 1;
const PLACES: u64 = 4;
const OBJECTS: u32 = 3;
/// Few enough that their counts are exact.
const VALUES: [i32; 4] = [0, 7, -3, 300];
const STEPS: [i64; 3] = [4, -8, 128];

/// What the reference knows of a live block.
#[derive(Default)]
struct Block {
    object: u32,
    start: u64,
    /// By offset: every value that the program saw there.
    bytes: Vec<Vec<u8>>,
    /// How many of its first bytes the kernel read.
    written_out: usize,
    /// By thread: the last load, and the offset of each site's last access.
    loads: HashMap<usize, (u32, u64, Vec<u8>)>,
    offsets: HashMap<(usize, u32), u64>,
}

#[derive(Default)]
struct Expected {
    row: ObjectRow,
    values: Vec<i32>,
    steps: Vec<i64>,
    contents: Vec<Vec<Option<u8>>>,
}

/// Writes a run in which the threads take turns, and works out its results as it goes.
#[derive(Default)]
struct World {
    blocks: BTreeMap<u64, Block>,
    objects: BTreeMap<u32, Expected>,
    /// By thread and site: the block that it last accessed.
    places: HashMap<(usize, u32), u64>,
    /// By thread: the address of each access.
    addresses: HashMap<usize, Vec<u64>>,
    /// By site, the site before, and object.
    spatial: BTreeMap<(i64, i64, u32), i64>,
}

fn syscall(site: u32, number: u64, arguments: [u64; 6], result: u64) -> Item {
    let call = Syscall { site: SiteId(site), number, arguments, result: Some(result) };
    Item::Event(Event::Syscall(call.into()))
}

impl World {
    fn act(&mut self, rng: &mut Rng, thread: usize, place: u64) -> Vec<Item> {
        let Some(block) = self.blocks.get_mut(&place) else {
            // Most blocks lie across the start of a page.
            let (object, start) = (rng.u32(..OBJECTS), (place + 1) * 0x10000 - 4 * rng.u64(..4));
            let size = [8, 8, 1024][object as usize];
            self.blocks.insert(
                place,
                Block { object, start, bytes: vec![vec![]; size], ..<_>::default() },
            );
            let mapping = Mapping { start, end: start + size as u64, ..Mapping::default() };
            return vec![
                syscall(object, MMAP, [0; 6], start),
                Item::Event(Event::Map(mapping.into())),
            ];
        };
        let (start, size) = (block.start, block.bytes.len());
        match rng.usize(..size / 8 + 8) {
            0 | 1 => {
                self.end(place);
                vec![Item::Event(Event::Unmap { start, end: start + size as u64 })]
            }
            2 => {
                let length = rng.u64(1..size as u64);
                block.written_out = block.written_out.max(length as usize);
                vec![syscall(0, WRITE, [1, start, length, 0, 0, 0], length)]
            }
            _ => vec![self.access(rng, thread, place)],
        }
    }

    fn access(&mut self, rng: &mut Rng, thread: usize, place: u64) -> Item {
        let block = self.blocks.get_mut(&place).unwrap();
        let expected = self.objects.entry(block.object).or_default();
        let (site, step) = (rng.u32(..2), STEPS[rng.usize(..8).saturating_sub(5)]);
        let last = block.offsets.get(&(thread, site)).copied();
        let step = if block.bytes.len() == 8 && last == Some(4) { -4 } else { step };
        let stepped = last.and_then(|last| last.checked_add_signed(step));
        let stepped = stepped.filter(|&offset| offset < block.bytes.len() as u64);
        let stays = self.places.insert((thread, site), place) == Some(place);
        expected.steps.extend(stepped.filter(|_| stays).map(|_| step));
        let offset = stepped.or(last).unwrap_or(0);
        block.offsets.insert((thread, site), offset);
        let (address, addresses) =
            (block.start + offset, self.addresses.entry(thread).or_default());
        let is_apart = addresses.iter().rev().take(16).all(|other| other.abs_diff(address) >= 64);
        expected.row.scattered += i64::from(stays && stepped.is_some() && step >= 64 && is_apart);
        addresses.push(address);

        let kind = *rng.choice(&[AccessKind::Load, AccessKind::Store, AccessKind::Modify]).unwrap();
        let choices = block.object as usize + 2;
        let [old, new] =
            [(); 2].map(|()| VALUES[if rng.bool() { 0 } else { rng.usize(..choices) }]);
        for (value, _) in [(old, kind.reads()), (new, kind.writes())].into_iter().filter(|v| v.1) {
            expected.values.push(value);
            let bytes = block.bytes[offset as usize..].iter_mut().zip(value.to_le_bytes());
            bytes.for_each(|(seen, byte)| seen.push(byte));
        }
        expected.row.accesses += 1;
        expected.row.loads += i64::from(kind.reads());
        expected.row.stores += i64::from(kind.writes());
        let [old, new] = [old, new].map(|value| value.to_le_bytes().to_vec());
        if kind.reads()
            && let Some(last) = block.loads.insert(thread, (site, offset, old.clone()))
            && last.1 != offset
            && last.2 == old
        {
            *self.spatial.entry((site.into(), last.0.into(), block.object)).or_default() += 1;
        }
        Item::Touch(Touch { site, kind, address, old, new })
    }

    fn end(&mut self, place: u64) {
        let Some(Block { object, bytes, written_out, .. }) = self.blocks.remove(&place) else {
            return;
        };
        let Expected { row, contents, .. } = self.objects.entry(object).or_default();
        row.blocks += 1;
        row.bytes += bytes.len() as i64;
        row.untouched_bytes +=
            bytes[written_out..].iter().filter(|seen| seen.is_empty()).count() as i64;
        row.zero_bytes += bytes.iter().filter(|seen| seen.iter().max() == Some(&0)).count() as i64;
        let last: Vec<_> = bytes.iter().map(|seen| seen.last().copied()).collect();
        if last.iter().any(Option::is_some) && contents.contains(&last) {
            row.replicas += 1;
            row.replica_bytes += bytes.len() as i64;
        }
        contents.push(last);
    }
}

fn random(seed: u64) -> (Script, World) {
    let (rng, mut world) = (&mut Rng::with_seed(seed), World::default());
    let mut threads = vec![Thread { space: 0, segments: Vec::new() }; rng.usize(1..=3)];
    for turn in 0..300 {
        let (thread, time) = (rng.usize(..threads.len()), 10 * turn);
        let segments = &mut threads[thread].segments;
        if segments.is_empty() || rng.u8(..20) == 0 {
            segments.push(Part { time, ..Part::default() });
        }
        let items = &mut segments.last_mut().unwrap().items;
        items.push(stamp(time + 1));
        let place = rng.u64(..PLACES);
        for _ in 0..rng.usize(..24) {
            items.extend(world.act(rng, thread, place));
            // As in a real trace, a stamp follows each system call.
            items.extend(matches!(items.last(), Some(Item::Event(_))).then(|| stamp(time + 1)));
        }
        items.push(stamp(time + 2));
        items.extend(rng.bool().then_some(Item::Cut));
    }
    (0..PLACES).for_each(|place| world.end(place));
    (Script { threads, ..Script::of([]) }, world)
}

/// The objects but for the threads' stacks.
fn mapped(tables: &Tables) -> Vec<ObjectRow> {
    tables.rows::<ObjectRow>().into_iter().filter(|row| row.kind != "stack").collect()
}

fn times<T: PartialEq>(all: &[T], one: &T) -> i64 {
    all.iter().filter(|other| *other == one).count() as i64
}

#[test]
fn each_figure_of_an_object_equals_the_reference() {
    let mut seen = [0; 5];
    for seed in 0..12 {
        let (script, world) = random(seed);
        let rows = mapped(&script.analyze(1 + seed as usize % 3, &only(&["objects"])));
        assert_eq!(rows.len(), world.objects.len());
        for (row, Expected { row: sums, values, steps, .. }) in
            rows.iter().zip(world.objects.values())
        {
            let dominant =
                VALUES.iter().find(|value| 2 * times(values, value) > values.len() as i64);
            let common =
                [128, -8, -4, 4].into_iter().find(|step| 4 * times(steps, step) > sums.accesses);
            let narrower = match (values.contains(&300), values.contains(&-3)) {
                (true, _) => "int16",
                (_, true) => "int8",
                _ => "uint8",
            };
            let expected = ObjectRow {
                kind: "heap".into(),
                source: "mmap".into(),
                complete: true,
                element_type: Some("int32".into()),
                narrower_type: Some(narrower.into()),
                values: values.len() as i64,
                dominant_value: dominant.map(i32::to_string),
                dominant_count: dominant.map_or(0, |value| times(values, value)),
                stride: common,
                stride_count: common.map_or(0, |step| times(steps, &step)),
                scattered: sums.scattered,
                blocks: sums.blocks,
                bytes: sums.bytes,
                accesses: sums.accesses,
                loads: sums.loads,
                stores: sums.stores,
                untouched_bytes: sums.untouched_bytes,
                zero_bytes: sums.zero_bytes,
                replicas: sums.replicas,
                replica_bytes: sums.replica_bytes,
                ..row.clone()
            };
            assert_eq!(*row, expected, "seed {seed}");
            let figures =
                [row.replicas, row.zero_bytes, row.dominant_count, row.stride_count, row.scattered];
            seen.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
        }
    }
    assert!(!seen.contains(&0), "{seen:?}");
}

#[test]
fn spatial_loads_equal_the_reference() {
    for seed in 0..12 {
        let (script, world) = random(seed);
        let tables = script.analyze(1 + seed as usize % 3, &only(&["spatial_load", "objects"]));
        let objects = mapped(&tables);
        let found = tables.rows::<RedundancyRow>().into_iter().map(|row| {
            assert_eq!((&*row.kind, row.bytes), ("spatial_load", 4 * row.count));
            let object =
                objects.iter().position(|object| Some(&*object.object) == row.object.as_deref());
            (
                (row.site.site_id.unwrap(), row.other_site_id.unwrap(), object.unwrap() as u32),
                row.count,
            )
        });
        assert!(!world.spatial.is_empty());
        assert_eq!(BTreeMap::from_iter(found), world.spatial, "seed {seed}");
    }
}

#[test]
fn shards_give_the_same_objects() {
    assert_shards_equal_whole(&random(1).0, &only(&["objects", "spatial_load"]), 3);
}

/// Threads of two address spaces that overlap in time, and map, unmap and use the same places with no
/// regard for each other. A block has at most four values and strides, so that their counts are exact.
pub fn unruly(seed: u64) -> Script {
    // The last access to a block reaches into the next.
    const SIZE: u64 = 258;
    const UNKNOWN: u64 = 9999;
    let rng = &mut Rng::with_seed(seed);
    let act = |rng: &mut Rng, start: u64| match rng.u8(..120) {
        0..8 => {
            let mapping = Mapping { start, end: start + SIZE, ..Mapping::default() };
            vec![
                syscall(rng.u32(..3), MMAP, [0; 6], start),
                Item::Event(Event::Map(mapping.into())),
            ]
        }
        8..11 => vec![Item::Event(Event::Unmap { start, end: start + SIZE })],
        11..14 => {
            let (number, length) = (if rng.bool() { READ } else { WRITE }, rng.u64(1..50));
            vec![syscall(0, number, [1, start + rng.u64(..SIZE), length, 0, 0, 0], length)]
        }
        14 if rng.u8(..8) == 0 => vec![syscall(0, UNKNOWN, [0; 6], 0)],
        _ => {
            let kind =
                *rng.choice(&[AccessKind::Load, AccessKind::Store, AccessKind::Modify]).unwrap();
            let [old, new] =
                [(); 2].map(|()| VALUES[rng.usize(..9).saturating_sub(5)].to_le_bytes().into());
            let address = start + 128 * rng.u64(..3);
            vec![Item::Touch(Touch { site: rng.u32(..3), kind, address, old, new })]
        }
    };
    let thread = |index: u32| {
        let mut time = rng.u64(..100);
        let part = |round| {
            let has_gap = seed.is_multiple_of(3);
            time += u64::from(has_gap && round == 2) << 40;
            let mut part = Part { round, time, items: Vec::new() };
            let mut start = 0;
            for _ in 0..rng.usize(100..300) {
                if start == 0 || rng.u8(..5) == 0 {
                    start = 0x10000 * rng.u64(1..4) - 300 + SIZE * rng.u64(..3);
                }
                part.items.extend(act(rng, start));
                if matches!(part.items.last(), Some(Item::Event(_))) || rng.u8(..8) == 0 {
                    time += rng.u64(..20);
                    part.items.push(stamp(time));
                    part.items.extend((rng.u8(..4) == 0).then_some(Item::Cut));
                }
            }
            part.items.extend((has_gap && round == 1).then_some(Item::Event(Event::Gap)));
            part
        };
        Thread { space: index / 3, segments: (0..3).map(part).collect() }
    };
    Script { threads: (0..1 + seed as u32 % 4).map(thread).collect(), ..Script::of([]) }
}

#[test]
fn cuts_change_neither_objects_nor_spatial_loads() {
    for seed in 0..8 {
        let (script, options) = (unruly(seed), only(&["objects", "spatial_load"]));
        let tables = script.analyze(1, &options);
        assert!(mapped(&tables).iter().any(|row| row.scattered > 0));
        assert!(!tables.rows::<RedundancyRow>().is_empty());
        assert_slices_equal_whole(&script, &options);
    }
}
