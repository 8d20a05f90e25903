//! Clusters that were planted, and the calls of random call trees.

use std::collections::BTreeMap;

use fastrand::Rng;
use rewake_formats::tables::{PhaseRow, StableCallRow};

use super::{
    script::{Item, Part, Script, Thread, only, stamp},
    slicing::assert_slices_equal_whole,
};
use crate::{
    Interleave, Options,
    analyses::Clusters,
    events::{CallKind, Event},
};

#[test]
fn planted_phases_are_found_despite_noise_and_transitions() {
    for seed in 0..12 {
        let (rng, count) = (&mut Rng::with_seed(seed), 1 + seed as usize % 4);
        let centres: Vec<[f64; 15]> =
            (0..count).map(|_| [0; 15].map(|_| 2.0 * rng.f64() - 1.0)).collect();
        let (mut points, mut planted) = (Vec::new(), Vec::new());
        for phase in (0..count).cycle().take(12) {
            for _ in 0..rng.usize(8..20) {
                points.push(centres[phase].map(|x| x + 0.003 * rng.f64()));
                planted.push(Some(phase));
            }
            let (share, next) = (rng.f64(), centres[(phase + 1) % count]);
            points
                .push(std::array::from_fn(|i| share * centres[phase][i] + (1.0 - share) * next[i]));
            planted.push(None);
        }
        points.pop();
        let found = Clusters::find(&points);
        let stand_for: Vec<_> = found.representatives.iter().map(|&index| planted[index]).collect();
        assert_eq!(stand_for, Vec::from_iter((0..count).map(Some)), "seed {seed}");
        assert!(found.phases.iter().zip(planted).all(|(&a, b)| b.is_none_or(|b| a == b)));
    }
    assert_eq!(
        Clusters::find(&[[0.0; 15]]),
        Clusters { phases: vec![0], representatives: vec![0] }
    );
}

#[test]
fn further_samples_divide_the_largest_phases() {
    let phases = [vec![0; 6], vec![1; 2], vec![0; 3]].concat();
    let clusters = Clusters { phases, representatives: vec![3, 6] };
    assert_eq!(clusters.samples(0), [(3, 9), (6, 2)]);
    assert_eq!(clusters.samples(4), [(1, 3), (3, 3), (9, 3), (6, 2)]);
    let mut all = clusters.samples(100);
    all.sort();
    assert_eq!(all, Vec::from_iter((0..11).map(|interval| (interval, 1))));
}

/// By function: the work of each outermost call, and its own instructions.
type Expected = BTreeMap<u32, (Vec<i64>, i64)>;

/// Runs one call of a random function, and returns its instructions.
fn call(rng: &mut Rng, stack: &[u32], items: &mut Vec<Item>, expected: &mut Expected) -> i64 {
    let (function, slot) = (rng.u32(1..5), 0x8000 - 8 * stack.len() as u64);
    let (mut own, mut callees) = (0, 0);
    items.push(Item::Call(CallKind::Call, slot));
    for is_last in [false, false, true] {
        items.extend((rng.u8(..9) == 0).then_some(Item::Cut));
        for _ in 0..rng.u32(1..9) {
            items.push(Item::Retire(function, Box::default()));
            // A slice can end only at a stamp.
            items.extend((own % 5 == 2).then(|| stamp(0)));
            own += 1;
        }
        if !is_last && stack.len() < 4 && rng.bool() {
            callees += call(rng, &[stack, &[function]].concat(), items, expected);
        }
    }
    items.push(Item::Call(CallKind::Return, slot));
    let (calls, all_own) = expected.entry(function).or_default();
    calls.extend((!stack.contains(&function)).then_some(own + callees));
    *all_own += own;
    own + callees
}

#[test]
fn calls_are_measured_as_a_recursive_walk_does() {
    for seed in 0..10 {
        let (rng, mut items, mut expected) =
            (&mut Rng::with_seed(seed), Vec::new(), Expected::new());
        for _ in 0..30 {
            items.push(Item::Retire(0, Box::default()));
            call(rng, &[], &mut items, &mut expected);
        }
        let script = Script { code: vec![vec![0xc3]; 5], ..Script::of([items]) };
        let options = Options { only: vec!["phases".into()], ..Options::default() };
        let rows = script.analyze(1 + seed as usize % 2, &options).rows::<StableCallRow>();
        assert_eq!(rows.len(), expected.len());
        for row in rows {
            let (mut calls, own) = expected.remove(&(row.site.site_id.unwrap() as u32)).unwrap();
            calls.sort();
            assert_eq!(
                (row.calls, row.instructions, row.own_instructions, row.median_instructions),
                (calls.len() as i64, calls.iter().sum(), own, calls[calls.len() / 2]),
            );
        }
    }
}

/// Threads that overlap in time, and call, return and jump at random, with gaps.
fn wild(seed: u64) -> Script {
    use CallKind::*;
    let rng = &mut Rng::with_seed(seed);
    let thread = |_| {
        let mut time = rng.u64(..50);
        let mut depth = 0;
        let part = |round| {
            let mut part = Part { round, time, items: Vec::new() };
            for _ in 0..rng.usize(..200) {
                // A few functions are hot, among more blocks than an interval is named by.
                let site = if rng.bool() { rng.u32(..3) } else { rng.u32(..60) };
                part.items.push(Item::Retire(site, Box::default()));
                let (kind, level) = match rng.u8(..16) {
                    0..5 => (Some(Call), depth + 1),
                    5..9 => (Some(Return), depth),
                    9 | 10 => (Some(TailCall), depth),
                    11 => (Some(LongJump), depth - rng.i64(0..3)),
                    _ => (None, depth),
                };
                depth = level - i64::from(kind == Some(Return));
                part.items.extend(kind.map(|kind| Item::Call(kind, (0x8000 - 8 * level) as u64)));
                time += rng.u64(..3);
                part.items.extend((rng.u8(..4) == 0).then(|| stamp(time)));
            }
            part.items
                .extend((round == 1 && seed.is_multiple_of(2)).then_some(Item::Event(Event::Gap)));
            part
        };
        Thread { space: 0, segments: (0..3).map(part).collect() }
    };
    let threads = (0..1 + seed % 3).map(thread).collect();
    Script { code: vec![vec![0xc3]; 60], threads, ..Script::default() }
}

#[test]
fn cuts_change_neither_phases_nor_calls() {
    for seed in 0..8 {
        let (script, options) = (wild(seed), Options { intervals: 3, ..only(&["phases"]) });
        assert!(!script.analyze(1, &options).rows::<StableCallRow>().is_empty());
        assert_slices_equal_whole(&script, &options);
    }
}

#[test]
fn phases_and_calls_are_the_same_in_uniform_order() {
    for seed in [1, 2, 5] {
        let [recorded, uniform] = [Interleave::Recorded, Interleave::Uniform].map(|interleave| {
            let options = Options { interleave, intervals: 3, ..only(&["phases", "reuse"]) };
            wild(seed).analyze(2, &options)
        });
        assert_eq!(recorded.rows::<PhaseRow>(), uniform.rows(), "seed {seed}");
        assert_eq!(recorded.rows::<StableCallRow>(), uniform.rows(), "seed {seed}");
    }
}
