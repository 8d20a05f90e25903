//! Reuse distances against lists that are searched from the top, and against simulated caches.

use std::collections::{BTreeMap, HashMap, HashSet};

use rewake_formats::{
    tables::{ReuseRow, ReuseSiteRow},
    trace::AccessKind::{Load, Store},
};

use super::{
    script::{Item, Script, Tables, only, stamp, touch},
    streams::{self, stretches},
};
use crate::Options;

/// An address space, whether after the gap, and a line's number.
type Line = (u32, bool, u64);

enum Step {
    Reference { thread: usize, site: u32, line: Line, writes: bool },
    Forget(Line),
}

/// A site, an outcome, and for a reuse its distance.
type Outcome = (u32, &'static str, Option<i64>);

fn recorded_order(script: &Script, line_size: u64) -> Vec<Step> {
    let mut timed = Vec::new();
    for stretch in stretches(script) {
        let count = stretch.items.iter().filter(|item| matches!(item, Item::Touch(_))).count();
        let (mut done, thread) = (0, stretch.thread);
        let lines = |start: u64, end: u64| {
            let numbers = start / line_size..=(end - 1) / line_size;
            numbers.map(|number| (stretch.space, stretch.after_gap, number))
        };
        for item in &stretch.items {
            match item {
                Item::Touch(touch) => {
                    done += 1;
                    let time =
                        stretch.start + (stretch.end - stretch.start) * done / (count as u64 + 1);
                    for line in lines(touch.address, touch.address + touch.old.len() as u64) {
                        let (site, writes) = (touch.site, touch.kind != Load);
                        timed.push((time, thread, Step::Reference { thread, site, line, writes }));
                    }
                }
                Item::Event(event) => {
                    let lines = event.remapped().into_iter().flat_map(|r| lines(r.start, r.end));
                    timed.extend(lines.map(|line| (stretch.start, thread, Step::Forget(line))));
                }
                _ => {}
            }
        }
    }
    timed.sort_by_key(|&(time, thread, _)| (time, thread));
    timed.into_iter().map(|(.., step)| step).collect()
}

/// One stack for all if `shared`, else one for each thread. A hole is `None`; the top is first.
fn naive(order: &[Step], shared: bool) -> Vec<Outcome> {
    let mut stacks: HashMap<usize, Vec<Option<Line>>> = HashMap::new();
    let (mut known, mut forgotten, mut outcomes) = (HashSet::new(), HashSet::new(), Vec::new());
    for step in order {
        match *step {
            Step::Forget(line) => {
                for (&owner, stack) in &stacks {
                    if known.remove(&(owner, line)) && stack.contains(&Some(line)) {
                        forgotten.insert((owner, line));
                    }
                }
            }
            Step::Reference { thread, site, line, writes } => {
                let owner = if shared { 0 } else { thread };
                for (&other, stack) in stacks.iter_mut().filter(|(other, _)| **other != owner) {
                    if let Some(entry) = stack.iter_mut().find(|e| writes && **e == Some(line)) {
                        *entry = None;
                        forgotten.remove(&(other, line));
                    }
                }
                let stack = stacks.entry(owner).or_default();
                let depth = stack.iter().position(|&entry| entry == Some(line));
                let hole = stack.iter().position(Option::is_none);
                outcomes.push(match (known.insert((owner, line)), depth) {
                    (false, Some(depth)) => (site, "reuse", Some(depth as i64)),
                    (false, None) => (site, "coherence", None),
                    _ if forgotten.remove(&(owner, line)) || !line.1 => (site, "cold", None),
                    _ => (site, "unknown", None),
                });
                if let Some(depth) = depth {
                    stack[depth] = None;
                }
                if let Some(gone) = [depth, hole].into_iter().flatten().min() {
                    stack.remove(gone);
                }
                stack.insert(0, Some(line));
            }
        }
    }
    outcomes
}

fn rows(tables: &Tables, profile: &str) -> Vec<ReuseRow> {
    tables.rows::<ReuseRow>().into_iter().filter(|row| row.profile == profile).collect()
}

fn assert_profile(tables: &Tables, profile: &str, expected: &[Outcome]) {
    let mut counts = BTreeMap::new();
    expected.iter().for_each(|outcome| *counts.entry(*outcome).or_insert(0) += 1);
    let count = |site: Option<i64>, name: &str, min, max| -> i64 {
        let is_in = |&(&(at, outcome, distance), _): &(&Outcome, &i64)| {
            site.is_none_or(|site| site == i64::from(at))
                && outcome == name
                && (min..=max).contains(&distance)
        };
        counts.iter().filter(is_in).map(|(_, count)| count).sum()
    };
    let whole = rows(tables, profile);
    for row in &whole {
        let (min, max) = (row.distance_min, row.distance_max);
        assert_eq!(row.count, count(None, &row.outcome, min, max), "{row:?}");
        assert!(min >= Some(128) || min == max, "{row:?}");
        assert_eq!(min.map(i64::leading_zeros), max.map(i64::leading_zeros), "{row:?}");
    }
    assert_eq!(whole.iter().map(|row| row.count).sum::<i64>(), expected.len() as i64);
    let mut by_site = tables.rows::<ReuseSiteRow>();
    by_site.retain(|row| row.profile == profile);
    for row in &by_site {
        let found = count(row.site.site_id, &row.outcome, row.distance_min, row.distance_max);
        assert_eq!(row.count, found, "{row:?}");
    }
    assert_eq!(by_site.iter().map(|row| row.count).sum::<i64>(), expected.len() as i64);
}

fn check(script: &Script, line_size: u64, jobs: &[usize]) -> [Vec<Outcome>; 2] {
    let order = recorded_order(script, line_size);
    let [shared, private] = [true, false].map(|shared| naive(&order, shared));
    for &jobs in jobs {
        let tables = script.analyze(jobs, &Options { line_size, ..only(&["reuse"]) });
        assert_profile(&tables, "crd", &shared);
        assert_profile(&tables, "prd", &private);
    }
    [shared, private]
}

#[test]
fn profiles_equal_naive_stacks() {
    let mut outcomes = HashSet::new();
    for seed in 0..24 {
        let script = streams::random(seed, [1, 2, 3, 5][seed as usize % 4], 3000, 1 + seed % 5);
        let [_, private] = check(&script, [64, 16, 4096][seed as usize % 3], &[1, 2, 5]);
        outcomes.extend(private.into_iter().map(|outcome| outcome.1));
    }
    assert_eq!(outcomes.len(), 4, "the streams must reach every outcome");
}

#[test]
fn deep_stacks_equal_naive_ones() {
    let [shared, _] = check(&streams::random(1, 2, 20_000, 100), 64, &[2]);
    assert!(shared.iter().any(|outcome| outcome.2 > Some(4096)));
}

#[test]
fn more_threads_than_bits_in_a_word_stay_coherent() {
    check(&streams::random(3, 150, 9000, 1), 64, &[3]);
}

#[test]
fn private_profiles_predict_simulated_caches() {
    for seed in 0..6 {
        let mut script = streams::random(seed, 4, 4000, 1);
        let parts = script.threads.iter_mut().flat_map(|thread| &mut thread.segments);
        let is_kept = |item: &Item| !matches!(item, Item::Event(e) if e.remapped().is_some());
        parts.for_each(|part| part.items.retain(is_kept));
        let (order, tables) = (recorded_order(&script, 64), script.analyze(2, &only(&["reuse"])));
        let profile = rows(&tables, "prd");
        for capacity in [1, 2, 3, 5, 8, 13, 30, 64] {
            let (mut caches, mut hits) = (vec![Vec::new(); 4], 0);
            for step in &order {
                let &Step::Reference { thread, line, writes, .. } = step else { unreachable!() };
                hits += i64::from(caches[thread].contains(&line));
                for (owner, cache) in caches.iter_mut().enumerate() {
                    cache.retain(|&held| held != line || (owner != thread && !writes));
                }
                caches[thread].insert(0, line);
                caches[thread].truncate(capacity as usize);
            }
            let near = profile.iter().filter(|row| row.distance_max.is_some_and(|d| d < capacity));
            assert_eq!(near.map(|row| row.count).sum::<i64>(), hits, "{seed} {capacity}");
        }
    }
}

#[test]
fn a_long_sweep_has_one_distance() {
    let sweeps = (0..3).flat_map(|_| (0..100_000).map(|line| touch(0, Load, 64 * line, 8, 0, 0)));
    let profile = rows(&Script::of([sweeps.collect()]).analyze(1, &only(&["reuse"])), "crd");
    let bins: Vec<_> = profile.iter().map(|r| (r.distance_min, r.distance_max, r.count)).collect();
    assert_eq!(bins, [(Some(99_328), Some(100_351), 200_000), (None, None, 100_000)]);
}

#[test]
fn tiny_inputs_work() {
    let reference = || touch(0, Store, u64::MAX - 3, 4, 0, 0);
    assert!(check(&Script::of([]), 64, &[1, 2])[0].is_empty());
    assert!(check(&Script::of([vec![], vec![stamp(5)]]), 64, &[1, 2])[0].is_empty());
    let tables = Script::of([vec![reference()]]).analyze(2, &only(&["reuse"]));
    assert_profile(&tables, "prd", &[(0, "cold", None)]);
    let tables = Script::of([vec![reference(), reference()]]).analyze(2, &only(&["reuse"]));
    assert_profile(&tables, "crd", &[(0, "cold", None), (0, "reuse", Some(0))]);
}
