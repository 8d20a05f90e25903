//! The cache and TLB simulation against lists that are searched from the front.

use std::collections::{BTreeMap, HashMap, HashSet};

use rewake_formats::{
    caches::Geometry,
    tables::{CacheLevelRow, CacheRow, MissCounts, TlbRow},
    trace::{
        AccessKind::{Load, Store},
        Cpu, CpuCache,
    },
};

use super::{
    processes::{self, Files, Line, assert_cuts_change_nothing},
    script::{Script, Tables, only, stamp, touch},
    streams::{self, Happening, happenings},
};
use crate::Options;

/// By level and site.
type Counts = BTreeMap<(i64, i64), MissCounts>;

/// One cache, its fully associative twin, and one without bounds. The newest line is first.
#[derive(Default)]
struct Naive {
    sets: HashMap<u64, Vec<Line>>,
    twin: Vec<Line>,
    seen: HashSet<Line>,
    invalidated: HashSet<Line>,
}

impl Naive {
    fn touch(
        &mut self,
        shape: Geometry,
        line: Line,
        after_gap: bool,
        counts: &mut MissCounts,
    ) -> bool {
        let renew = |list: &mut Vec<Line>, size: u64| {
            let held = list.contains(&line);
            list.retain(|&other| other != line);
            list.insert(0, line);
            list.truncate(size as usize);
            held
        };
        let hits = renew(self.sets.entry(line.1 % shape.sets).or_default(), shape.ways);
        let twin_hits = renew(&mut self.twin, shape.entries());
        let class = match (self.seen.insert(line), self.invalidated.remove(&line)) {
            (true, _) if after_gap => &mut counts.unknown,
            (true, _) => &mut counts.cold,
            (_, true) => &mut counts.coherence,
            _ if twin_hits => &mut counts.conflict,
            _ => &mut counts.capacity,
        };
        *class += i64::from(!hits);
        counts.misses += i64::from(!hits);
        counts.accesses += 1;
        hits
    }

    fn remove(&mut self, is_gone: impl Fn(&Line) -> bool) {
        for list in self.sets.values_mut().chain([&mut self.twin]) {
            list.retain(|line| !is_gone(line));
        }
    }
}

/// How many last levels there are, and how many threads in a row use each.
type Domains = (usize, usize);

/// A TLB has no `domains`.
fn simulate(
    script: &Script,
    levels: &[Geometry],
    line_size: u64,
    domains: Option<Domains>,
) -> Counts {
    // By thread or domain, and level.
    let mut caches = HashMap::<(usize, usize), Naive>::new();
    let (mut counts, mut after_gap) = (Counts::new(), HashSet::new());
    let mut files = Files::default();
    let mut cores = HashMap::new();
    for (thread, space, happening) in happenings(script) {
        let Happening::Touch(touch) = happening else {
            after_gap.extend(matches!(happening, Happening::Window).then_some(space));
            let is_gone = &files.follow(space, &happening, line_size);
            for cache in caches.values_mut() {
                cache.remove(is_gone);
                cache.seen.retain(|line| !is_gone(line));
                cache.invalidated.retain(|line| !is_gone(line));
            }
            continue;
        };
        let next_core = cores.len();
        let core = *cores.entry(thread).or_insert(next_core);
        let own = |level: usize| match domains {
            Some((count, cores)) if level + 1 == levels.len() => core / cores % count,
            _ => thread,
        };
        for line in touch.pieces(line_size).into_iter().map(|(line, _)| (space, line)) {
            let line = if domains.is_some() { files.home(line, line_size) } else { line };
            let takes = touch.kind != Load && domains.is_some();
            for (&(owner, level), cache) in caches.iter_mut().filter(|_| takes) {
                if owner != own(level) && cache.seen.contains(&line) {
                    cache.remove(|other| *other == line);
                    cache.invalidated.insert(line);
                }
            }
            for (level, &shape) in levels.iter().enumerate() {
                let cache = caches.entry((own(level), level)).or_default();
                let counts = counts.entry((level as i64 + 1, touch.site.into())).or_default();
                if cache.touch(shape, line, after_gap.contains(&space), counts) {
                    break;
                }
            }
        }
    }
    counts
}

fn options(caches: &[&str], tlbs: &[&str]) -> Options {
    Options {
        caches: caches.iter().map(|spec| spec.parse().unwrap()).collect(),
        tlbs: tlbs.iter().map(|spec| spec.parse().unwrap()).collect(),
        ..only(&["cache"])
    }
}

fn found(tables: &Tables) -> BTreeMap<String, Counts> {
    let caches =
        tables.rows::<CacheRow>().into_iter().map(|r| (r.config, r.level, r.site, r.counts));
    let tlbs = tables.rows::<TlbRow>().into_iter().map(|r| (r.config, r.level, r.site, r.counts));
    let mut all = BTreeMap::<_, Counts>::new();
    for (config, level, site, counts) in caches.chain(tlbs) {
        let sum = all.entry(config).or_default().entry((level, site.site_id.unwrap())).or_default();
        *sum = MissCounts {
            accesses: sum.accesses + counts.accesses,
            misses: sum.misses + counts.misses,
            cold: sum.cold + counts.cold,
            capacity: sum.capacity + counts.capacity,
            conflict: sum.conflict + counts.conflict,
            coherence: sum.coherence + counts.coherence,
            unknown: sum.unknown + counts.unknown,
        };
    }
    for row in tables.rows::<CacheLevelRow>() {
        let sites = all.get(&row.config).into_iter().flatten().filter(|(at, _)| at.0 == row.level);
        let sums = sites.fold((0, 0), |sum, (_, c)| (sum.0 + c.accesses, sum.1 + c.misses));
        assert_eq!(sums, (row.counts.accesses, row.counts.misses));
    }
    all
}

/// Returns the counts of all sites, levels and configurations.
fn check(script: &Script, options: &Options, jobs: &[usize]) -> Vec<MissCounts> {
    let mut expected = BTreeMap::new();
    for caches in &options.caches {
        let levels = caches.levels(options.line_size).unwrap();
        expected
            .insert(caches.to_string(), simulate(script, &levels, options.line_size, Some((1, 1))));
    }
    for tlb in &options.tlbs {
        expected.insert(tlb.to_string(), simulate(script, &tlb.levels(), tlb.page_size(), None));
    }
    expected.retain(|_, counts| !counts.is_empty());
    for &jobs in jobs {
        let found = found(&script.analyze(jobs, options));
        assert!(found.keys().eq(expected.keys()));
        for (config, counts) in &expected {
            assert_eq!(&found[config], counts, "{config} with -j {jobs}");
        }
    }
    expected.into_values().flat_map(Counts::into_values).collect()
}

#[test]
fn many_hierarchies_at_once_equal_naive_caches() {
    let caches = [
        "512:2,2K:4,6K:4",
        "512:2,2K:4,4K:full",
        "512:2,2K:4,12K:1",
        "512:2,1536:full,3K:2,8K:8",
        "512:2,2K:4",
        "768:4,4K:2",
        "1K:full,4K:4",
        "64:1,128:2",
        "2K:4",
    ];
    let options = options(&caches, &["2:1,3:full", "4:2,12:3@512", "4:2,8:8@512", "1:1@2M"]);
    let mut all = Vec::new();
    for seed in 0..16 {
        let mut script = streams::random(seed, [1, 2, 3, 5][seed as usize % 4], 2500, 1 + seed % 5);
        script.lacks_values = seed % 3 == 0;
        let line_size = [64, 64, 16][seed as usize % 3];
        all.extend(check(&script, &Options { line_size, ..options.clone() }, &[1, 2, 5]));
    }
    let classes = all.iter().map(|c| [c.cold, c.capacity, c.conflict, c.coherence, c.unknown]);
    assert!((0..5).all(|class| classes.clone().any(|counts| counts[class] > 20)));
}

#[test]
fn caches_that_are_divided_by_set_equal_naive_caches() {
    let caches =
        ["1K:2,2K:2,6K:2", "1K:2,2K:2,8K:8", "1K:2,3K:1,4K:4,16K:16", "4K:4", "512:1,6K:12"];
    let options = options(&caches, &["8:1,32:2@512"]);
    let mut all = Vec::new();
    for seed in 0..8 {
        let script = streams::random(seed, [1, 2, 6, 9][seed as usize % 4], 2500, 2 + seed);
        let slice_length = [None, Some(1 << 40)][seed as usize / 4];
        let memory = (seed % 3 == 0).then_some(1 << 16);
        all.extend(check(&script, &Options { slice_length, memory, ..options.clone() }, &[3]));
    }
    let classes = all.iter().map(|c| [c.cold, c.capacity, c.conflict, c.coherence]);
    assert!((0..4).all(|class| classes.clone().any(|counts| counts[class] > 20)));
}

#[test]
fn more_last_levels_than_bits_in_a_word_equal_naive_caches() {
    let caches = Vec::from_iter((1..=34).map(|sets| format!("256:2,{}:2", sets * 256)));
    let caches = Vec::from_iter(caches.iter().map(String::as_str));
    check(&streams::random(5, 2, 1000, 3), &options(&caches, &["1:1"]), &[2]);
}

#[test]
fn lines_that_are_far_apart_equal_naive_caches() {
    let address = |index: u64| ((index % 3) << 44) + index * 7 % 40 * 64;
    let script = Script::of([(0..600).map(|it| touch(0, Load, address(it), 8, 0, 0)).collect()]);
    check(&script, &options(&["1K:2,4K:4"], &["8:1"]), &[1]);
}

#[test]
fn processes_that_map_a_file_share_its_lines() {
    // No level's sets span more than a page, so a line's set is the same at each of its addresses.
    let options = options(&["512:2,2K:4,8K:4", "1K:full,4K:4", "2K:4"], &["4:2,8:8@512"]);
    for seed in 0..8 {
        let script = processes::random(seed, 2 + seed as usize % 4, 1500, 1 + seed % 3);
        let counts = check(&script, &options, &[2]);
        assert!(counts.iter().any(|counts| counts.coherence > 0));
    }
}

#[test]
fn cuts_change_nothing() {
    let options = options(&["512:2,2K:4,6K:4", "1K:full,4K:4"], &["4:2,12:3@512"]);
    assert_cuts_change_nothing::<TlbRow, CacheRow>(&options);
}

#[test]
fn the_default_has_as_many_last_levels_as_the_recording_machine() {
    // The CPUs, and how many share a first and a last level.
    let machines = [([4, 1, 2], (2, 2)), ([12, 2, 4], (3, 2)), ([2, 1, 1], (2, 1))];
    let single = [([8, 2, 8], (1, 4)), ([2, 1, 16], (1, 16)), ([8, 0, 0], (1, 1))];
    for (seed, ([count, first, last], domains)) in (0..).zip(machines.into_iter().chain(single)) {
        let cache =
            |(level, size, shared_by)| CpuCache { level, size, ways: 2, line: 64, shared_by };
        let caches = [(1, 512, first), (2, 1024, first), (3, 4096, last)].map(cache).to_vec();
        let mut script = streams::random(seed, 7, 2000, 2);
        script.cpu = Cpu { count, caches, ..Cpu::default() };
        // No thread leaves its core to another.
        for thread in &mut script.threads {
            thread.segments.last_mut().unwrap().items.push(stamp(1 << 50));
        }
        let options = options(&["512:2,1K:2,4K:2"], &["1:1"]);
        let levels = options.caches[0].levels(64).unwrap();
        let expected = simulate(&script, &levels, 64, Some(domains));
        let last_levels = expected.iter().filter(|(at, _)| at.0 == 3);
        assert_eq!(last_levels.map(|(_, counts)| counts.coherence).sum::<i64>() > 0, domains.0 > 1);
        assert_eq!(found(&script.analyze(2, &only(&["cache"])))["512:2,1K:2,4K:2"], expected);
        check(&script, &options, &[1]);
    }
}

#[test]
fn long_runs_of_hits_equal_naive_caches() {
    for (seed, threads) in [(1, 1), (2, 2)] {
        let script = streams::random(seed, threads, 30_000, 3);
        check(&script, &options(&["8K:4,16K:8", "10K:full,12K:2"], &["16:4@512"]), &[2]);
    }
}

#[test]
fn more_threads_than_bits_in_a_word_stay_coherent() {
    check(&streams::random(3, 150, 6000, 1), &options(&["512:2,1K:2,2K:4"], &["1:1"]), &[3]);
}

#[test]
fn tiny_inputs_work() {
    let options = options(&["128:1,1K:2"], &["4:2"]);
    let last = || touch(0, Store, u64::MAX - 3, 4, 0, 0);
    assert!(check(&Script::of([]), &options, &[1, 2]).is_empty());
    assert!(check(&Script::of([vec![], vec![stamp(5)]]), &options, &[1, 2]).is_empty());
    assert_eq!(check(&Script::of([vec![last()]]), &options, &[2]).len(), 3);
    check(&Script::of([vec![last(), last()], vec![last()]]), &options, &[2]);
}

#[test]
fn a_trace_that_names_no_caches_gets_typical_ones() {
    let script = Script::of([vec![touch(0, Load, 0, 8, 0, 0)]]);
    let levels = script.analyze(1, &only(&["cache"])).rows::<CacheLevelRow>();
    let mut configs = Vec::from_iter(levels.iter().map(|row| (&row.config[..], &row.source[..])));
    configs.dedup();
    assert_eq!(configs, [("32K:8,1M:16,32M:16", "default"), ("64:4,1536:12@4K", "default")]);
    let wide = script.analyze(1, &Options { line_size: 1 << 20, ..only(&["cache", "sharing"]) });
    assert!(wide.0.info().skipped.keys().eq(["cache", "sharing"]));
}

#[test]
fn it_runs_when_named_or_given_a_hierarchy() {
    let runs = |names: &[&str], caches: &[&str]| {
        let options = Options { only: only(names).only, ..options(caches, &[]) };
        Script::of([]).analyze(1, &options).0.info().analyses.contains(&"cache".into())
    };
    assert!(runs(&["cache"], &[]) && runs(&["all"], &[]) && runs(&[], &["1K:2"]));
    assert!(!runs(&[], &[]) && !runs(&["reuse"], &["1K:2"]));
}
