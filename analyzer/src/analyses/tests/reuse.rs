//! Reuse distances against lists that are searched from the top, and against simulated caches.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use rewake_formats::{
    tables::{ReuseCapacityRow, ReuseCurveRow, ReuseRow, ReuseSiteRow},
    trace::{
        AccessKind::{Load, Store},
        Mapping,
    },
};

use super::{
    script::{Item, Script, Tables, only, stamp, touch},
    shards::assert_shards_equal_whole,
    streams::{self, PAGE, stretches},
};
use crate::{Interleave, Options, events::Event};

/// The length of slices at which a script has only one.
const UNCUT: Option<u64> = Some(u64::MAX);

/// An address space, whether after the gap, and a line's number.
type Line = (u32, bool, u64);

enum Step {
    Reference { thread: usize, site: u32, line: Line, writes: bool },
    Forget(Line),
}

/// A site, an outcome, and for a reuse its distance.
type Outcome = (u32, &'static str, Option<i64>);

/// Each address space has a file of this size, at [`file_address`].
const FILE_SIZE: u64 = 2 * PAGE;

fn file_address(space: u32) -> u64 {
    (1 << 30) + 3 * PAGE * u64::from(space)
}

/// A random run in which `change` has seen each mapping.
fn random_with(
    seed: u64,
    threads: usize,
    length: usize,
    pages: u64,
    change: fn(&mut Mapping),
) -> Script {
    let mut script = streams::random(seed, threads, length, pages);
    let parts = script.threads.iter_mut().flat_map(|thread| &mut thread.segments);
    for item in parts.flat_map(|part| &mut part.items) {
        if let Item::Event(Event::Map(mapping)) = item {
            change(mapping);
        }
    }
    script
}

/// One in which processes share nothing.
fn random(seed: u64, threads: usize, length: usize, pages: u64) -> Script {
    random_with(seed, threads, length, pages, |mapping| mapping.shared = false)
}

/// The references of an access, or the lines that an event discards.
fn steps(item: &Item, thread: usize, (space, after_gap): (u32, bool), line_size: u64) -> Vec<Step> {
    let line = move |number: u64| match (number * line_size).checked_sub(file_address(space)) {
        Some(offset @ ..FILE_SIZE) => (u32::MAX, after_gap, offset / line_size),
        _ => (space, after_gap, number),
    };
    let lines = |start: u64, end: u64| (start / line_size..=(end - 1) / line_size).map(line);
    match item {
        Item::Touch(touch) => {
            let (site, writes) = (touch.site, touch.kind != Load);
            let lines = lines(touch.address, touch.address + touch.old.len() as u64);
            lines.map(|line| Step::Reference { thread, site, line, writes }).collect()
        }
        Item::Event(event) => event
            .remapped()
            .into_iter()
            .flat_map(|r| lines(r.start, r.end))
            .map(Step::Forget)
            .collect(),
        _ => Vec::new(),
    }
}

fn recorded_order(script: &Script, line_size: u64) -> Vec<Step> {
    let mut timed = Vec::new();
    for stretch in stretches(script) {
        let count = stretch.items.iter().filter(|item| matches!(item, Item::Touch(_))).count();
        let (mut done, thread) = (0, stretch.thread);
        for item in &stretch.items {
            let mut time = stretch.start;
            if matches!(item, Item::Touch(_)) {
                done += 1;
                time += (stretch.end - stretch.start) * done / (count as u64 + 1);
            }
            let steps = steps(item, thread, (stretch.space, stretch.after_gap), line_size);
            timed.extend(steps.into_iter().map(|step| (time, thread, step)));
        }
    }
    timed.sort_by_key(|&(time, thread, _)| (time, thread));
    timed.into_iter().map(|(.., step)| step).collect()
}

/// One access of each thread in turn. The threads of an address space cross a gap together.
fn uniform_order(script: &Script, line_size: u64) -> Vec<Step> {
    let items = |thread: usize| script.threads[thread].segments.iter().flat_map(|part| &part.items);
    let mut rests: Vec<VecDeque<_>> =
        (0..script.threads.len()).map(|t| items(t).collect()).collect();
    let (space, mut crossed, mut order) =
        (|t: usize| script.threads[t].space, HashSet::new(), Vec::new());
    let is_gap = |item: &Item| matches!(item, Item::Event(Event::Gap));
    while rests.iter().any(|rest| !rest.is_empty()) {
        let mut take = |rests: &mut [VecDeque<&Item>], crossed: &HashSet<u32>, touches: bool| {
            for (thread, rest) in rests.iter_mut().enumerate() {
                let window = (space(thread), crossed.contains(&space(thread)));
                let is_next = |item: &mut &Item| {
                    matches!(item, Item::Touch(_)) == touches && (window.1 || !is_gap(item))
                };
                while let Some(item) = rest.pop_front_if(is_next) {
                    order.extend(steps(item, thread, window, line_size));
                    if touches {
                        break;
                    }
                }
            }
        };
        take(&mut rests, &crossed, false);
        let waits = |t: &usize| rests[*t].front().is_some_and(|item| is_gap(item));
        let all_wait = |t: &usize| {
            (0..rests.len()).filter(|&other| space(other) == space(*t)).all(|other| waits(&other))
        };
        crossed.extend((0..rests.len()).filter(all_wait).map(space));
        take(&mut rests, &crossed, false);
        take(&mut rests, &crossed, true);
    }
    order
}

/// For each reference, whether its line is shared. A window is one region, but for the time before
/// a second thread's first reference.
fn naive_sharing(order: &[Step]) -> Vec<bool> {
    let reference = |step: &Step| match *step {
        Step::Reference { thread, line, .. } => Some((thread, line)),
        Step::Forget(_) => None,
    };
    let all: Vec<_> = order.iter().filter_map(reference).collect();
    let window = |line: Line| (line.0, line.1);
    let is_left =
        |at: usize| all[at..].iter().all(|later| window(later.1) != window(all[at - 1].1));
    let alone =
        (1..all.len()).find(|&at| all[at].0 != all[at - 1].0 && !is_left(at)).unwrap_or(all.len());
    let mut counts = HashMap::<_, HashMap<_, u64>>::new();
    for &(thread, line) in &all[alone..] {
        *counts.entry(line).or_default().entry(thread).or_default() += 1;
    }
    let is_shared = |(at, (_, line)): (usize, &(usize, Line))| {
        at >= alone
            && 10 * counts[line].values().max().unwrap() < 9 * counts[line].values().sum::<u64>()
    };
    all.iter().enumerate().map(is_shared).collect()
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

fn assert_profile(
    tables: &Tables,
    profile: &str,
    expected: &[Outcome],
    is_shared: Option<&[bool]>,
) {
    let mut counts = BTreeMap::new();
    for (at, outcome) in expected.iter().enumerate() {
        *counts.entry((outcome, is_shared.map(|is_shared| is_shared[at]))).or_insert(0) += 1;
    }
    let count = |site: Option<i64>, sharing: Option<bool>, name: &str, min, max| -> i64 {
        let found = counts.iter().filter(|&(&(&(at, outcome, distance), is_shared), _)| {
            site.is_none_or(|site| site == i64::from(at))
                && (sharing.is_none() || is_shared == sharing)
                && outcome == name
                && (min..=max).contains(&distance)
        });
        found.map(|(_, count)| count).sum()
    };
    let whole = rows(tables, profile);
    let mut by_bin = BTreeMap::new();
    for row in &whole {
        let (min, max) = (row.distance_min, row.distance_max);
        let sharing = is_shared.map(|_| row.sharing == "shared");
        *by_bin.entry((sharing, &row.outcome, min, max)).or_insert(0) += row.count;
        assert!(min >= Some(128) || min == max, "{row:?}");
        assert_eq!(min.map(i64::leading_zeros), max.map(i64::leading_zeros), "{row:?}");
    }
    for (bin @ &(sharing, outcome, min, max), &found) in &by_bin {
        assert_eq!(found, count(None, sharing, outcome, min, max), "{bin:?}");
    }
    assert_eq!(whole.iter().map(|row| row.count).sum::<i64>(), expected.len() as i64);
    let mut by_site = BTreeMap::new();
    for row in tables.rows::<ReuseSiteRow>().into_iter().filter(|row| row.profile == profile) {
        let bin = (row.site.site_id, row.outcome, row.distance_min, row.distance_max);
        *by_site.entry(bin).or_insert(0) += row.count;
    }
    for (bin @ (site, outcome, min, max), &found) in &by_site {
        assert_eq!(found, count(*site, None, outcome, *min, *max), "{bin:?}");
    }
    assert_eq!(by_site.values().sum::<i64>(), expected.len() as i64);
}

/// Checks both orders, uncut and with a length of slices for each number of jobs. Returns the outcomes
/// of the recorded order.
fn check(script: &Script, line_size: u64, jobs: &[usize]) -> [Vec<Outcome>; 2] {
    let orders = [
        (Interleave::Uniform, uniform_order(script, line_size)),
        (Interleave::Recorded, recorded_order(script, line_size)),
    ];
    let [_, recorded] = orders.map(|(interleave, order)| {
        let ([shared, private], is_shared) =
            ([true, false].map(|shared| naive(&order, shared)), naive_sharing(&order));
        let lengths = [None, Some(7), Some(40)];
        for (&jobs, slice_length) in [(&1, UNCUT)].into_iter().chain(jobs.iter().zip(lengths)) {
            let options = Options { line_size, interleave, slice_length, ..only(&["reuse"]) };
            let tables = script.analyze(jobs, &options);
            let is_shared = (slice_length == UNCUT).then_some(&is_shared[..]);
            assert_profile(&tables, "crd", &shared, is_shared);
            assert_profile(&tables, "prd", &private, is_shared);
        }
        [shared, private]
    });
    recorded
}

#[test]
fn profiles_equal_naive_stacks() {
    let mut outcomes = HashSet::new();
    for seed in 0..24 {
        let script = random(seed, [1, 2, 3, 5][seed as usize % 4], 3000, 1 + seed % 5);
        let [_, private] = check(&script, [64, 16, 4096][seed as usize % 3], &[1, 2, 5]);
        outcomes.extend(private.into_iter().map(|outcome| outcome.1));
    }
    assert_eq!(outcomes.len(), 4, "the streams must reach every outcome");
}

#[test]
fn deep_stacks_equal_naive_ones() {
    let [shared, _] = check(&random(1, 2, 20_000, 100), 64, &[2]);
    assert!(shared.iter().any(|outcome| outcome.2 > Some(4096)));
}

#[test]
fn more_threads_than_bits_in_a_word_stay_coherent() {
    check(&random(3, 150, 9000, 1), 64, &[3]);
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
        for capacity in [1, 2, 3, 5, 8, 14, 16, 20, 28, 64] {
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
            let curves = tables.rows::<ReuseCurveRow>().into_iter();
            let mut points =
                curves.filter(|row| row.profile == "prd" && row.capacity == 64 * capacity);
            let unknown =
                profile.iter().filter(|row| row.outcome == "unknown").map(|row| row.count);
            let known = order.len() as i64 - unknown.sum::<i64>();
            assert_eq!(points.next().unwrap().misses, known - hits);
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
    assert_profile(&tables, "prd", &[(0, "cold", None)], Some(&[false]));
    let tables = Script::of([vec![reference(), reference()]]).analyze(2, &only(&["reuse"]));
    assert_profile(&tables, "crd", &[(0, "cold", None), (0, "reuse", Some(0))], Some(&[false; 2]));
}

#[test]
fn a_shared_cache_wins_only_if_threads_share() {
    let capacities = |bases: [u64; 4]| {
        let sweeps = |base| {
            (0..1000).map(|line| touch(0, Load, base + 64 * (line % 100), 8, 0, 0)).collect()
        };
        let options = Options { interleave: Interleave::Uniform, ..only(&["reuse"]) };
        let row =
            Script::of(bases.map(sweeps)).analyze(1, &options).rows::<ReuseCapacityRow>().remove(0);
        (row.cores, row.cmax / 64, row.cmax_private / 64, row.cshare.map(|bytes| bytes / 64))
    };
    // Threads in step share each miss at any capacity.
    assert_eq!(capacities([0; 4]), (4, 100, 100, Some(4 * 16)));
    assert_eq!(capacities([0, 1 << 20, 2 << 20, 3 << 20]), (4, 400, 100, None));
}

#[test]
fn joined_slices_equal_the_whole() {
    for seed in 0..40 {
        let script = streams::random(seed, 1, 3000, 1 + seed % 7);
        assert_shards_equal_whole(&script, &only(&["reuse"]), 2 + seed as u32 % 3);
    }
}

#[test]
fn shards_of_threads_equal_the_whole() {
    for seed in 0..12 {
        let script = streams::random(seed, 2 + seed as usize % 5, 2000, 1 + seed % 3);
        let interleave = [Interleave::Recorded, Interleave::Uniform][seed as usize % 2];
        let options = Options { interleave, ..only(&["reuse"]) };
        assert_shards_equal_whole(&script, &options, 2 + seed as u32 % 3);
    }
}

/// Two threads that load these lines in step, with a stamp and a new batch after each hundred.
fn in_step(lines: impl Fn(u64) -> Vec<u64>) -> Script {
    let items = |thread| {
        let mut items = Vec::new();
        for (time, lines) in (1..).zip(lines(thread).chunks(100)) {
            items.extend(lines.iter().map(|line| touch(0, Load, 64 * line, 8, 0, 0)));
            items.extend([stamp(1000 * time), Item::Cut]);
        }
        items
    };
    Script::of([0, 1].map(items))
}

#[test]
fn first_touches_in_a_slice_know_their_sharing() {
    // Every other line is the thread's own, from the first on. No reuse is within a slice.
    let line = |thread: u64, turn: u64| turn % 500 + 1000 * (1 - turn % 2) * (thread + 1);
    let script = in_step(|thread| (0..1500).map(|turn| line(thread, turn)).collect());
    let profile = |slice_length| {
        let options = Options { slice_length, ..only(&["reuse"]) };
        let rows = rows(&script.analyze(2, &options), "prd").into_iter();
        Vec::from_iter(rows.map(|row| (row.sharing, row.distance_min, row.count)))
    };
    assert_eq!(profile(Some(4)), profile(UNCUT));
    assert!(profile(UNCUT).contains(&("shared".into(), Some(496), 1000)));
    assert!(profile(UNCUT).contains(&("private".into(), Some(496), 1000)));
}

#[test]
fn stacks_that_outgrow_a_worker_keep_their_distances() {
    let line = |thread: u64, turn: u64| 64 * (turn % 16_000 + 16_000 * thread);
    let script = in_step(|thread| (0..32_000).map(|turn| line(thread, turn)).collect());
    let tables = script.analyze(2, &Options { slice_length: UNCUT, ..only(&["reuse"]) });
    for (profile, distance) in [("crd", 31_744), ("prd", 15_872)] {
        let bins = rows(&tables, profile).into_iter().map(|row| (row.distance_min, row.count));
        assert_eq!(Vec::from_iter(bins), [(Some(distance), 32_000), (None, 32_000)]);
    }
}

#[test]
fn little_memory_changes_no_profile() {
    for threads in [1, 3] {
        let script = streams::random(5, threads, 3000, 4);
        let profiles = |memory| {
            let options = Options { memory, slice_length: Some(40), ..only(&["reuse"]) };
            script.analyze(2, &options).rows::<ReuseRow>()
        };
        assert_eq!(profiles(Some(4096)), profiles(None));
    }
}

#[test]
fn processes_share_the_lines_of_a_file_at_different_addresses() {
    for (seed, line_size) in [(0, 64), (1, 16), (2, 512)] {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let spaces = [0, 1, 2, 1];
        let mut script = Script::of(spaces.map(|space| {
            let start = file_address(space);
            let end = start + FILE_SIZE;
            let file = Mapping { start, end, shared: true, device: 1, inode: 7, ..<_>::default() };
            let mut items = vec![Item::Event(Event::Map(file.into()))];
            for time in 1..=20 {
                for _ in 0..rng.usize(1..30) {
                    let kind = if rng.u8(..4) == 0 { Store } else { Load };
                    let address = start - PAGE / 2 + rng.u64(..FILE_SIZE + PAGE);
                    items.push(touch(rng.u32(..6), kind, address, 8, 0, 0));
                }
                items.push(stamp(1000 * time));
            }
            items
        }));
        script.threads.iter_mut().zip(spaces).for_each(|(thread, space)| thread.space = space);
        let [_, private] = check(&script, line_size, &[1, 2]);
        assert!(private.iter().any(|outcome| outcome.1 == "coherence"));
        assert_shards_equal_whole(&script, &Options { line_size, ..only(&["reuse"]) }, 3);
    }
}

#[test]
fn shared_files_that_come_and_go_have_the_same_distances_in_slices() {
    let share = |mapping: &mut Mapping| {
        mapping.shared = true;
        mapping.inode = 7;
    };
    for seed in 0..30 {
        let script = random_with(seed, 1 + seed as usize % 3, 1500, 2, share);
        let interleave = [Interleave::Recorded, Interleave::Uniform][seed as usize % 2];
        let sites = |slice_length| {
            let options = Options { interleave, slice_length, ..only(&["reuse"]) };
            script.analyze(1, &options).rows::<ReuseSiteRow>()
        };
        assert_eq!(sites(Some(1 + seed % 9)), sites(UNCUT), "{seed}");
    }
}
