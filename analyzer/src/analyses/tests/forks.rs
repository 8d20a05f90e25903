//! Random runs of processes that fork, with cuts before, at and after each fork.

use fastrand::Rng;
use rewake_formats::{
    tables::{ObjectRow, RedundancyRow, ReuseSiteRow, SharingRow},
    trace::{AccessKind, Mapping, SiteId},
};

use super::{
    script::{Fork, Item, Part, Script, Thread, only, pid_of, stamp, touch},
    shards::assert_shards_equal_whole,
    slicing::assert_slices_equal_whole,
    streams::{FORK, PAGE},
};
use crate::{
    Options,
    events::{Event, Syscall},
};

const MMAP: u64 = 9;
/// The first thread maps these pages. Its descendants share the last.
const PAGES: [u64; 3] = [16 * PAGE, 32 * PAGE, 48 * PAGE];
const SHARED_PAGE: u64 = PAGES[2];

fn call(number: u64, result: u64) -> Item {
    let call = Syscall { site: SiteId(7), number, arguments: [0; 6], result: Some(result) };
    Item::Event(Event::Syscall(call.into()))
}

fn mapping(start: u64) -> Mapping {
    Mapping { start, end: start + PAGE, shared: start == SHARED_PAGE, ..Mapping::default() }
}

fn map(start: u64) -> [Item; 2] {
    [call(MMAP, start), Item::Event(Event::Map(mapping(start).into()))]
}

/// Each thread but the first is forked by an earlier one, and starts at once or a while later. A block
/// has at most four values and strides, so that their counts are exact.
fn random(seed: u64) -> Script {
    let rng = &mut Rng::with_seed(seed);
    let count = 2 + seed as usize % 3;
    let fork =
        |child| Fork { parent: rng.usize(..child), child, mappings: PAGES.map(mapping).into() };
    let forks = Vec::from_iter((1..count).map(fork));
    let mut starts = vec![0; count];
    let mut threads = Vec::new();
    for id in 0..count {
        let mut time = starts[id];
        let mut part = Part { time, ..Part::default() };
        for start in PAGES.into_iter().filter(|_| id == 0) {
            part.items.extend(map(start));
            part.items.push(stamp(time));
        }
        let children = forks.iter().filter(|fork| fork.parent == id).map(|fork| fork.child);
        let children = Vec::from_iter(children.map(|child| (rng.u32(2..18), child)));
        for turn in 0..24 {
            for _ in 0..rng.usize(..8) {
                let kind = if rng.bool() { AccessKind::Load } else { AccessKind::Store };
                let address = PAGES[rng.usize(..3)] + 128 * rng.u64(..3);
                part.items.push(touch(rng.u32(..3), kind, address, 4, rng.u8(..2), rng.u8(..2)));
            }
            time += rng.u64(1..10);
            part.items.push(stamp(time));
            for &(_, child) in children.iter().filter(|child| child.0 == turn) {
                part.items.extend([call(FORK, pid_of(child).into()), stamp(time + 1)]);
                time += 1;
                starts[child] = time + rng.u64(..2) * rng.u64(..60);
            }
            if rng.u8(..10) == 0 {
                part.items.extend(map(PAGES[rng.usize(..2)]));
                part.items.push(stamp(time));
            }
            part.items.extend(rng.bool().then_some(Item::Cut));
        }
        threads.push(Thread { space: id as u32, segments: vec![part] });
    }
    Script { threads, forks, ..Script::of([]) }
}

/// The same run, but of processes that are not related.
fn unrelated(script: &Script) -> Script {
    Script { forks: Vec::new(), ..script.clone() }
}

#[test]
fn a_child_has_copies_of_its_parents_blocks_at_any_cut() {
    for seed in 0..6 {
        let script = random(seed);
        let options = only(&["objects", "spatial_load"]);
        let blocks = |script: &Script| -> i64 {
            let rows = script.analyze(1, &options).rows::<ObjectRow>();
            rows.iter().filter(|row| row.kind == "heap").map(|row| row.blocks).sum()
        };
        let copies = (PAGES.len() * script.forks.len()) as i64;
        assert_eq!(blocks(&script), blocks(&unrelated(&script)) + copies, "{seed}");
        assert_slices_equal_whole(&script, &options);
    }
}

#[test]
fn a_child_shares_only_its_parents_shared_lines_at_any_cut() {
    let mut runs_with_misses = 0;
    for seed in 0..6 {
        let script = random(seed);
        let options = only(&["sharing"]);
        let rows = script.analyze(1, &options).rows::<SharingRow>();
        runs_with_misses += u32::from(!rows.is_empty());
        assert!(rows.iter().all(|row| row.address as u64 / PAGE * PAGE == SHARED_PAGE));
        assert!(unrelated(&script).analyze(1, &options).rows::<SharingRow>().is_empty());
        assert_slices_equal_whole(&script, &options);
    }
    // An only child may start after its parent has ended.
    assert!(runs_with_misses >= 4);
}

#[test]
fn reuse_distances_are_the_same_with_a_fork_at_any_cut() {
    let mut runs_with_misses = 0;
    for seed in 0..6 {
        let script = random(seed);
        let options = |length| Options { slice_length: Some(length), ..only(&["reuse"]) };
        let sites = |length| script.analyze(2, &options(length)).rows::<ReuseSiteRow>();
        let whole = sites(u64::MAX);
        runs_with_misses += u32::from(whole.iter().any(|row| row.outcome == "coherence"));
        for length in [1, 3, 20] {
            assert_eq!(sites(length), whole, "{seed} in slices of {length}");
        }
        assert_shards_equal_whole(&script, &options(1), 5);
    }
    assert!(runs_with_misses >= 4);
}

#[test]
fn redundancy_is_the_same_with_a_fork_at_any_cut() {
    for seed in 0..6 {
        let script = random(seed);
        let options = only(&["dead_store", "silent_store", "redundant_load", "redundant_zero"]);
        let rows = script.analyze(1, &options).rows::<RedundancyRow>();
        assert!(rows.iter().any(|row| row.kind == "dead_store"), "{seed}");
        assert_slices_equal_whole(&script, &options);
    }
}
