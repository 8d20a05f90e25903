//! Estimates within a budget against the exact figures, by a clock that only counts instructions.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use fastrand::Rng;
use rewake_formats::{
    tables::*,
    trace::AccessKind::{self, Load, Store},
};
use tempfile::TempDir;

use super::script::{Item, Registers, Script, stamp, touch};
use crate::{
    Options, Watchers,
    driver::{Reading, analyze_by},
    engine::Spent,
};

const SLICE: u64 = 100;
const SLICES: u64 = 240;
/// The seconds for an instruction.
const SCOUTING: f64 = 0.05;
const ANALYZING: f64 = 1.0;
const EXACT_TIME: f64 = (SLICE * SLICES) as f64 * (SCOUTING + ANALYZING);

/// The sites before it access memory. This one runs `add eax, ecx`.
const ADD: u32 = 7;

/// Writes down a thread whose loads see what it has stored.
#[derive(Default)]
struct Program {
    items: Vec<Item>,
    memory: BTreeMap<u64, u8>,
    instructions: u64,
}

impl Program {
    fn access(&mut self, site: u32, kind: AccessKind, word: u64, value: u8) {
        let old = self.memory.get(&word).copied().unwrap_or(0);
        let new = if kind == Load { old } else { value };
        self.memory.insert(word, new);
        self.items.push(touch(site, kind, 0x10_0000 + 8 * word, 8, old, new));
        self.retire(site, 0);
    }

    fn retire(&mut self, site: u32, operand: u64) {
        let registers = Registers { general: [operand; 16], ..Registers::default() };
        self.items.push(Item::Retire(site, registers.into()));
        self.instructions += 1;
        self.items.extend(self.instructions.is_multiple_of(37).then(|| stamp(self.instructions)));
    }

    fn is_done(&self) -> bool {
        self.instructions >= SLICE * SLICES
    }
}

fn script(programs: impl IntoIterator<Item = Program>) -> Script {
    let mut script = Script::of(programs.into_iter().map(|program| program.items));
    script.code[ADD as usize] = vec![0x01, 0xc8];
    script
}

/// Phases that differ in their code, their footprint and their waste.
fn phased(seed: u64) -> Script {
    let rng = &mut Rng::with_seed(seed);
    let threads = 1 + seed % 2;
    script((0..threads).map(|thread| {
        let mut program = Program::default();
        while program.instructions < SLICE * SLICES / threads {
            let site = rng.u32(..ADD - 1);
            let words = *rng.choice(&[4, 16, 64, 600]).unwrap();
            let stores = 0.1 + 0.5 * rng.f64();
            let values = rng.u8(2..6);
            let left = SLICE * SLICES / threads - program.instructions;
            for _ in 0..rng.u64(2000..8000).min(left) {
                let word = 1000 * thread + rng.u64(..words);
                match rng.f64() {
                    0.8.. => program.retire(ADD, rng.u8(..values).into()),
                    draw if draw < stores => program.access(site, Store, word, rng.u8(..values)),
                    _ => program.access(site + 1, Load, word, 0),
                }
            }
        }
        program
    }))
}

fn options(budget: Option<f64>) -> Options {
    let caches = vec!["1K:2,8K:4".parse().unwrap()];
    Options { budget, caches, slice_length: Some(SLICE), ..Options::default() }
}

fn analyze(script: &Script, budget: f64, jobs: usize) -> (Results, TempDir) {
    let clock = &|Spent { scouted, analyzed, .. }| {
        let scouting = Duration::from_secs_f64(scouted as f64 * SCOUTING);
        let analyzing = Duration::from_secs_f64(analyzed as f64 * ANALYZING);
        let seconds = (scouting + analyzing).as_secs_f64();
        Reading { seconds, spent: Spent { scouting, scouted, analyzing, analyzed } }
    };
    let directory = TempDir::new().unwrap();
    let options = Options { jobs: NonZeroUsize::new(jobs).unwrap(), ..options(Some(budget)) };
    analyze_by(clock, &script.trace(), script, &options, directory.path(), Watchers::NONE).unwrap();
    (Results::open(directory.path()).unwrap(), directory)
}

fn rows<T: Table>(results: &Results) -> Vec<T> {
    results.read().unwrap().unwrap()
}

/// A figure, its part and its site.
type Key = (String, Option<String>, Option<i64>);

fn key(row: &EstimateRow) -> Key {
    (row.figure.clone(), row.part.clone(), row.site.site_id)
}

/// What the other tables say of the figures in `estimates`.
fn figures(results: &Results) -> BTreeMap<Key, i64> {
    let mut sums = BTreeMap::<Key, i64>::new();
    let mut add = |figure: &str, part: Option<&str>, site, amount| {
        *sums.entry((figure.into(), part.map(Into::into), site)).or_default() += amount;
    };
    rows::<MetricRow>(results).iter().for_each(|row| add(&row.name, None, None, row.value));
    for row in rows::<RedundancyRow>(results) {
        add(&row.kind, None, None, row.bytes);
        add(&row.kind, Some(&row.class), None, row.bytes);
        add(&row.kind, Some(&row.class), row.site.site_id, row.bytes);
    }
    for row in rows::<TrivialityRow>(results) {
        add(metric::EXPECTED_BENEFIT, None, row.site.site_id, row.expected_benefit);
        add(metric::BRANCH_BENEFIT, None, row.site.site_id, row.branch_benefit.max(0));
    }
    for row in rows::<CacheLevelRow>(results) {
        let part = estimate::level(&row.config, row.level);
        add(&format!("{}_miss", row.unit), Some(&part), None, row.counts.misses);
    }
    sums
}

fn of_run(results: &Results, figure: &str) -> EstimateRow {
    let is_it = |row: &EstimateRow| key(row) == (figure.into(), None, None);
    rows(results).into_iter().find(is_it).unwrap()
}

#[test]
fn intervals_hold_the_exact_figures_and_surround_what_the_tables_add_up_to() {
    let mut held = BTreeMap::<_, Vec<bool>>::new();
    let mut widths = Vec::new();
    for seed in 0..30 {
        let script = phased(seed);
        let exact = figures(&script.analyze(1, &options(None)).0);
        let (results, _directory) = analyze(&script, EXACT_TIME / 4.0, 1);
        let scaled = figures(&results);
        assert!(results.info().estimated);
        let metric = |name: &str| scaled[&(name.into(), None, None)] as f64;
        assert!((metric(metric::INSTRUCTIONS) - (SLICE * SLICES) as f64).abs() < SLICE as f64);
        let time = metric(metric::INSTRUCTIONS) * SCOUTING
            + metric(metric::SAMPLED_INSTRUCTIONS) * ANALYZING;
        assert!((0.22..=0.255).contains(&(time / EXACT_TIME)), "seed {seed}: {time}");
        for row in rows::<EstimateRow>(&results) {
            let of = |all: &BTreeMap<Key, i64>| all.get(&key(&row)).copied().unwrap_or(0);
            assert_eq!(row.estimate, of(&scaled), "seed {seed}: {row:?}");
            assert!(0 <= row.low && row.low <= row.estimate && row.estimate <= row.high, "{row:?}");
            let holds = (row.low..=row.high).contains(&of(&exact));
            held.entry(row.figure.clone()).or_default().push(holds);
        }
        let loads = of_run(&results, metric::LOADS);
        widths.push(100 * (loads.high - loads.low) / loads.estimate);
    }
    widths.sort_unstable();
    assert!(widths[widths.len() / 2] < 25, "{widths:?}");
    assert!(held.len() >= 17, "{:?}", held.keys());
    for (figure, all) in held {
        let count = all.iter().filter(|&&holds| holds).count();
        assert!(10 * count >= 9 * all.len(), "{figure}: {count} of {}", all.len());
    }
}

#[test]
fn pairs_that_are_longer_than_a_sample_widen_the_interval() {
    for (kind, figure) in [(Store, "dead_store"), (Load, "redundant_load")] {
        let sweeping = |words: u64| {
            let mut program = Program::default();
            while !program.is_done() {
                program.access(0, kind, program.instructions % words, 1);
            }
            script([program])
        };
        let all = (8 * SLICE * SLICES) as i64;
        let near = of_run(&analyze(&sweeping(50), EXACT_TIME / 4.0, 1).0, figure);
        assert_eq!(near.unknown, 0);
        assert!(near.low > all * 9 / 10, "{near:?}");
        let far = of_run(&analyze(&sweeping(6000), EXACT_TIME / 4.0, 1).0, figure);
        let exact = all * 3 / 4;
        assert!(far.high >= exact && far.unknown > all / 8, "{far:?}");
        // A run this short is all lead-in, so loads are seen even where it is skimmed.
        assert!(kind == Load || far.estimate < exact / 2, "{far:?}");
    }
}

#[test]
fn code_that_no_sample_has_met_widens_the_interval() {
    let mut missed = 0;
    for start in (5..20).map(|step| step * 11 * SLICE) {
        let mut program = Program::default();
        while !program.is_done() {
            match (start..start + SLICE).contains(&program.instructions) {
                true => program.retire(ADD, 0),
                false => program.access(0, Load, 0, 0),
            }
        }
        let script = script([program]);
        let exact = figures(&script.analyze(1, &options(None)).0);
        let (results, _directory) = analyze(&script, EXACT_TIME / 4.0, 1);
        let row = of_run(&results, metric::EXPECTED_BENEFIT);
        assert!((row.low..=row.high).contains(&exact[&key(&row)]), "{row:?}");
        missed += usize::from(row.estimate == 0);
    }
    assert!(missed > 0);
}

#[test]
fn a_budget_that_is_enough_gives_the_exact_figures() {
    for seed in 0..4 {
        let script = phased(seed);
        let exact = script.analyze(1, &options(None));
        let (results, _directory) = analyze(&script, 1.1 * EXACT_TIME, 1);
        assert_eq!(results.info(), exact.0.info());
        assert_eq!(figures(&results), figures(&exact.0));
        assert_eq!(rows::<RedundancyRow>(&results), exact.rows());
        assert_eq!(rows::<ReuseRow>(&results), exact.rows());
    }
}

#[test]
fn a_budget_that_is_too_small_says_so_and_gives_the_same_on_any_cores() {
    let script = phased(1);
    let [(one, _first), (many, _second)] = [1, 5].map(|jobs| analyze(&script, 1.0, jobs));
    assert!(one.info().warnings.iter().any(|warning| warning.contains("1 s was too small")));
    assert_eq!(rows::<EstimateRow>(&one), rows(&many));
    assert_eq!(figures(&one), figures(&many));
}
