//! Redundancy against maps with an entry for each byte.

use std::collections::{BTreeMap, HashMap, HashSet};

use rewake_formats::{
    tables::RedundancyRow,
    trace::AccessKind::{Load, Modify, Store},
};
use rewake_isa::syscalls::{Effect, pointers::Remote};

use super::{
    script::{Item, Script, Touch, only, stamp, touch},
    streams::{self, FORK, READ, Stretch, WRITE, stretches, syscall},
};
use crate::{
    Options,
    events::{Clue, Event},
};

/// Count and bytes by kind, class, site and other site.
type Found = BTreeMap<(String, String, u32, Option<u32>), (i64, i64)>;

#[derive(Clone, Copy)]
struct Written {
    site: u32,
    /// Tells stores apart.
    number: usize,
    unread: bool,
    counted: bool,
}

#[derive(Default)]
struct Memory {
    written: HashMap<u64, Written>,
    /// The site and value of each thread's last load.
    loaded: HashMap<(usize, u64), (u32, u8)>,
    shared: HashSet<u64>,
}

fn bytes(touch: &Touch) -> std::ops::Range<u64> {
    touch.address..touch.address + touch.old.len() as u64
}

fn reads(stretch: &Stretch, byte: u64) -> bool {
    let within = |start: u64, size: u64| (start..start + size).contains(&byte);
    stretch.items.iter().any(|item| match item {
        Item::Touch(touch) => touch.kind != Store && bytes(touch).contains(&byte),
        Item::Event(Event::SyscallRange { address, size, .. }) => within(*address, *size),
        Item::Event(Event::Syscall(call)) => {
            call.number == FORK || within(call.arguments[1], call.result.unwrap())
        }
        _ => false,
    })
}

fn add(found: &mut Found, kind: &str, class: &str, pair: (u32, Option<u32>), amount: (i64, i64)) {
    let sum = found.entry((kind.into(), class.into(), pair.0, pair.1)).or_default();
    *sum = (sum.0 + amount.0, sum.1 + amount.1);
}

impl Memory {
    fn read(&mut self, is_read: impl Fn(u64) -> bool) {
        self.written.iter_mut().for_each(|(&byte, written)| written.unread &= !is_read(byte));
    }

    fn kill(&mut self, byte: u64, by: u32, found: &mut Found) {
        let Some(&Written { site, number, unread: true, counted }) = self.written.get(&byte) else {
            return;
        };
        add(found, "dead_store", "data", (site, Some(by)), ((!counted).into(), 1));
        let line = byte / 64 * 64..byte / 64 * 64 + 64;
        let sides: [Vec<u64>; 2] = [(byte..line.end).collect(), (line.start..byte).rev().collect()];
        for side in sides {
            for byte in side {
                match self.written.get_mut(&byte) {
                    Some(written) if written.number == number => written.counted = true,
                    _ => break,
                }
            }
        }
    }

    fn load(&mut self, thread: usize, touch: &Touch, found: &mut Found) {
        let earlier: Vec<_> = (bytes(touch).zip(&touch.old))
            .map(|(byte, &value)| self.loaded.insert((thread, byte), (touch.site, value)))
            .collect();
        if earlier.iter().zip(&touch.old).all(|(e, value)| e.is_some_and(|e| e.1 == *value)) {
            let pair = (touch.site, earlier[0].map(|earlier| earlier.0));
            add(found, "redundant_load", "data", pair, (1, touch.old.len() as i64));
        }
        for byte in bytes(touch) {
            self.written.entry(byte).and_modify(|written| written.unread = false);
        }
    }

    fn store(&mut self, number: usize, touch: &Touch, rivals: &[&Stretch], found: &mut Found) {
        if touch.old == touch.new {
            let writer = self.written.get(&touch.address).map(|written| written.site);
            let is_fresh = writer.is_none() && touch.new.iter().all(|&byte| byte == 0);
            let class = if is_fresh { "first_touch" } else { "data" };
            add(found, "silent_store", class, (touch.site, writer), (1, touch.old.len() as i64));
        }
        let is_certain = |byte: &u64| {
            !self.shared.contains(&(byte / streams::PAGE))
                && !rivals.iter().any(|r| reads(r, *byte))
        };
        let certain: Vec<u64> = bytes(touch).filter(is_certain).collect();
        certain.iter().for_each(|&byte| self.kill(byte, touch.site, found));
        for byte in bytes(touch) {
            let (unread, counted) = (certain.contains(&byte), byte / 64 != touch.address / 64);
            self.written.insert(byte, Written { site: touch.site, number, unread, counted });
        }
    }

    fn event(&mut self, event: &Event, alone: bool, found: &mut Found) {
        if let Some(range) = event.remapped() {
            self.written.retain(|byte, _| !range.contains(byte));
            self.loaded.retain(|(_, byte), _| !range.contains(byte));
        }
        match event {
            Event::Map(mapping) => {
                let pages = mapping.start / streams::PAGE..mapping.end / streams::PAGE;
                self.shared.retain(|page| !pages.contains(page));
                self.shared.extend(pages.filter(|_| mapping.shared));
            }
            Event::SyscallRange { address, size, .. } => {
                self.read(|byte| (*address..address + size).contains(&byte));
            }
            Event::Syscall(call) => {
                let buffer = call.arguments[1]..call.arguments[1] + call.result.unwrap();
                if call.number == READ && alone {
                    buffer.clone().for_each(|byte| self.kill(byte, call.site.0, found));
                    self.written.retain(|byte, _| !buffer.contains(byte));
                } else {
                    self.read(|byte| call.number == FORK || buffer.contains(&byte));
                }
            }
            _ => {}
        }
    }
}

fn naive(script: &Script) -> Found {
    let mut all = stretches(script);
    all.sort_by_key(|stretch| (stretch.end, stretch.thread));
    let (mut found, mut memories, mut stores) = (Found::new(), HashMap::<_, Memory>::new(), 0);
    for stretch in &all {
        let starts_first = |a: &Stretch, b: &Stretch| (a.start, a.thread) < (b.end, b.thread);
        let rivals: Vec<_> = (all.iter())
            .filter(|other| other.thread != stretch.thread && other.space == stretch.space)
            .filter(|other| starts_first(stretch, other) && starts_first(other, stretch))
            .collect();
        let memory = memories.entry((stretch.space, stretch.after_gap)).or_default();
        for item in &stretch.items {
            match item {
                Item::Touch(touch) => {
                    if touch.kind != Store {
                        memory.load(stretch.thread, touch, &mut found);
                    }
                    if touch.kind != Load {
                        stores += 1;
                        memory.store(stores, touch, &rivals, &mut found);
                    }
                }
                Item::Event(event) => memory.event(event, rivals.is_empty(), &mut found),
                _ => {}
            }
        }
    }
    found
}

fn analyzed(script: &Script, jobs: usize, kind: &str) -> Found {
    let mut found = Found::new();
    let rows = script.analyze(jobs, &only(&[kind])).rows::<RedundancyRow>();
    for row in rows.iter().filter(|row| row.kind != "redundant_zero") {
        let pair = (row.site.site_id.unwrap() as u32, row.other_site_id.map(|site| site as u32));
        add(&mut found, &row.kind, &row.class, pair, (row.count, row.bytes));
    }
    found
}

#[test]
fn findings_equal_per_byte_maps() {
    let mut kinds = HashSet::new();
    for seed in 0..32 {
        let script = streams::random(seed, [1, 2, 3, 5][seed as usize % 4], 1200, 1 + seed % 3);
        let expected = naive(&script);
        for jobs in [1, 2, 5] {
            assert_eq!(analyzed(&script, jobs, "redundancy"), expected, "seed {seed}, -j {jobs}");
        }
        kinds.extend(expected.into_keys().map(|(kind, class, ..)| (kind, class)));
    }
    assert_eq!(kinds.len(), 4, "the streams must reach every kind, and first touches");
}

/// Loops that each walk a few streams through some pages, with some of their values changing.
fn sweeps(seed: u64) -> Script {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut items = Vec::new();
    for round in 0..16 {
        let size = *rng.choice(&[1, 4, 8, 16, 32, 32]).unwrap();
        let alignment = *rng.choice(&[1, 8, 8, 32]).unwrap();
        let streams = Vec::from_iter((0..rng.u32(1..4)).map(|site| {
            let start = streams::PAGE * rng.u64(256..259) - rng.u64(..1500) / alignment * alignment;
            (site, *rng.choice(&[Load, Load, Store, Store, Modify]).unwrap(), start)
        }));
        for step in 0..rng.u64(..120) {
            for &(site, kind, start) in &streams {
                let [old, new] = [20, 2].map(|odds| vec![u8::from(rng.u8(..odds) == 0); size]);
                let address = start + step * size as u64;
                items.push(Item::Touch(Touch { site, kind, address, old, new }));
            }
        }
        items.extend([stamp(100 * round + 100), Item::Cut]);
    }
    Script::of([items])
}

#[test]
fn sweeps_equal_per_byte_maps() {
    for seed in 0..12 {
        let script = sweeps(seed);
        assert_eq!(analyzed(&script, 2, "redundancy"), naive(&script), "seed {seed}");
    }
}

#[test]
fn each_kind_runs_alone() {
    let script = streams::random(9, 2, 1200, 2);
    for kind in ["dead_store", "silent_store", "redundant_load"] {
        let mut expected = naive(&script);
        expected.retain(|key, _| key.0 == kind);
        assert_eq!(analyzed(&script, 2, kind), expected);
    }
}

#[test]
fn little_memory_finds_the_same() {
    for seed in 0..6 {
        let mut script = streams::random(seed, [1, 3][seed as usize % 2], 6000, 2);
        // Copies of the two pages side by side, so that accesses also span pages that are on disk.
        let mut rng = fastrand::Rng::with_seed(seed);
        let segments = script.threads.iter_mut().flat_map(|thread| &mut thread.segments);
        for item in segments.flat_map(|segment| &mut segment.items) {
            if let Item::Touch(touch) = item {
                touch.address += rng.u64(..16) * streams::PAGE;
            }
        }
        let run = |jobs, memory| {
            let options = Options { memory, ..only(&["redundancy"]) };
            script.analyze(jobs, &options).rows::<RedundancyRow>()
        };
        let expected = run(1, None);
        for (jobs, memory) in [(1, 1), (3, 1), (2, 500 << 10)] {
            assert!(
                run(jobs, Some(memory)) == expected,
                "seed {seed}, -j {jobs}, --memory {memory}"
            );
        }
    }
}

/// The count and bytes of all dead stores.
fn dead(threads: impl IntoIterator<Item = Vec<Item>>) -> (i64, i64) {
    let found = analyzed(&Script::of(threads), 2, "dead_store");
    found.values().fold((0, 0), |sum, amount| (sum.0 + amount.0, sum.1 + amount.1))
}

fn store(address: u64, size: usize) -> Item {
    touch(0, Store, address, size, 1, 2)
}

#[test]
fn a_store_counts_once_and_its_bytes_each() {
    assert_eq!(dead([]), (0, 0));
    assert_eq!(dead([vec![store(64, 8)]]), (0, 0));
    assert_eq!(dead([vec![store(64, 8), touch(1, Load, 64, 2, 2, 2), store(64, 8)]]), (1, 6));
    assert_eq!(dead([vec![store(64, 8), store(68, 4), store(64, 4)]]), (1, 8));
    assert_eq!(dead([vec![store(64, 4), store(68, 4), store(64, 32)]]), (2, 8));
    assert_eq!(dead([vec![store(4090, 16), store(4090, 16)]]), (1, 16));
}

#[test]
fn what_the_kernel_may_read_is_not_dead() {
    let between = |event| dead([vec![store(4096, 8), Item::Event(event), store(4096, 8)]]);
    assert_eq!(between(syscall(WRITE, 4096, 3, 3)), (1, 5));
    assert_eq!(between(syscall(WRITE, 8192, 8, 8)), (1, 8));
    assert_eq!(between(syscall(WRITE, 1, u64::MAX, 0)), (0, 0));
    assert_eq!(between(syscall(9999, 0, 0, 0)), (0, 0));
    assert_eq!(between(Event::SignalReturn { stack_pointer: 4000 }), (0, 0));
    assert_eq!(between(Event::SignalReturn { stack_pointer: 5000 }), (1, 8));
}

#[test]
fn a_read_in_an_overlapping_interval_leaves_no_finding() {
    let writer = || vec![stamp(100), store(64, 8), store(64, 8), stamp(200)];
    let reader = |start, end| vec![stamp(start), touch(1, Load, 64, 4, 2, 2), stamp(end)];
    assert_eq!(dead([writer(), reader(10, 101)]), (1, 4));
    assert_eq!(dead([writer(), reader(199, 900)]), (1, 4));
    assert_eq!(dead([writer(), reader(10, 99)]), (1, 8));
    assert_eq!(dead([writer(), reader(201, 900)]), (1, 8));
}

#[test]
fn another_process_that_reads_this_one_leaves_no_finding() {
    const PROCESS_VM_READV: u64 = 310;
    let with_call = |read: Option<Effect>, start, end| {
        let writer = [stamp(100), store(64, 8), stamp(200), store(64, 8), store(64, 8), stamp(300)];
        let call = syscall(if read.is_some() { PROCESS_VM_READV } else { FORK }, 0, 0, 0);
        let clue = read.map(|read| {
            Event::Clue(
                Clue::Remote(Remote { process: Some(u32::MAX), effects: vec![read] }).into(),
            )
        });
        let events = [call].into_iter().chain(clue).map(Item::Event);
        let reader = [stamp(start)].into_iter().chain(events).chain([stamp(end)]);
        let mut script = Script::of([writer.into(), reader.collect()]);
        script.threads[1].space = 1;
        analyzed(&script, 2, "dead_store").values().map(|amount| amount.0).sum::<i64>()
    };
    for read in [Effect::ReadsAll, Effect::Reads(64..72)] {
        assert_eq!(with_call(Some(read.clone()), 10, 20), 2);
        assert_eq!(with_call(Some(read.clone()), 110, 120), 1);
        assert_eq!(with_call(Some(read), 210, 220), 0);
    }
    assert_eq!(with_call(None, 210, 220), 2);
}

#[test]
fn an_interval_longer_than_a_batch_still_overlaps_as_a_whole() {
    let long = |first: Vec<Item>| [vec![stamp(100)], first, vec![Item::Cut, stamp(200)]].concat();
    let load = |address| touch(1, Load, address, 8, 2, 2);
    let short = |items: Vec<Item>| [vec![stamp(150)], items, vec![stamp(160)]].concat();
    let stores = || vec![store(64, 8), store(64, 8)];
    assert_eq!(dead([long(stores()), short(vec![load(64)])]), (0, 0));
    assert_eq!(dead([long(stores()), short(vec![load(72)])]), (1, 8));
    assert_eq!(dead([long(vec![load(64)]), short(stores())]), (0, 0));
    assert_eq!(dead([long(vec![load(72)]), short(stores())]), (1, 8));
}

#[test]
fn near_matches_are_counted_apart_and_only_for_floating_point() {
    let double = |site, kind, old: f64, new: f64| {
        let (old, new) = (old.to_le_bytes().into(), new.to_le_bytes().into());
        Item::Touch(Touch { site, kind, address: 64 * u64::from(site), old, new })
    };
    let items = (0..2).flat_map(|site| {
        let stores = [100.0, 100.5, 102.0, f64::NAN].map(|new| double(site, Store, 100.0, new));
        let loads = [100.0, 100.0, 100.9, 103.0, 0.0].map(|old| double(site, Load, old, old));
        stores.into_iter().chain(loads)
    });
    // `movsd xmm0, [rax]` and `mov rax, [rax]`.
    let code = vec![vec![0xf2, 0x0f, 0x10, 0x00], vec![0x48, 0x8b, 0x00]];
    let script = Script { code, ..Script::of([items.collect()]) };
    let options = Options { rel_tolerance: 0.01, ..only(&["silent_store", "redundant_load"]) };
    let rows = script.analyze(1, &options).rows::<RedundancyRow>();
    let found: Vec<_> =
        rows.iter().map(|r| (&r.kind[..], r.site.site_id.unwrap(), r.exact, r.count)).collect();
    let expected = ["silent_store", "redundant_load"]
        .map(|kind| [(kind, 0, true, 1), (kind, 0, false, 1), (kind, 1, true, 1)]);
    assert_eq!(found, expected.concat());
}
