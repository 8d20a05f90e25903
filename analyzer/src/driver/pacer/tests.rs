//! The pacer on a simulated machine.

use std::time::Duration;

use fastrand::Rng;

use super::*;

const SLICES: usize = 400;
const LENGTH: u64 = 1 << 20;

/// A pass whose costs change along the run, as does its share of the cores.
struct Machine {
    /// By slice: CPU seconds to scout and to analyze it, and the cores at hand.
    slices: Vec<(f64, f64, f64)>,
    opening: f64,
    rows: u64,
}

impl Machine {
    fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let cores = f64::from(rng.u8(1..=8));
        let mut slices = Vec::new();
        while slices.len() < SLICES {
            let phase = 0.08 + 0.06 * rng.f64();
            let free_cores = cores * (0.7 + 0.3 * rng.f64());
            for _ in 0..rng.usize(20..150) {
                slices.push((0.008, phase * (0.8 + 0.4 * rng.f64()), free_cores));
            }
        }
        slices.truncate(SLICES);
        // Start-up code is slow.
        slices[0] = (0.1, 0.5, cores);
        Self { slices, opening: 0.1 / cores, rows: rng.u64(..500_000) }
    }

    /// The roles, and the wall time.
    fn run(&self, budget: f64) -> (Vec<Role>, f64) {
        let mut pacer = Pacer::new(SLICES, LENGTH as f64, budget);
        let mut now = Reading { seconds: self.opening, spent: Spent::default() };
        let mut roles = Vec::new();
        for &(scouting, analyzing, cores) in &self.slices {
            let role = pacer.next(now, self.rows);
            let is_analyzed = role != Role::Skimmed;
            let analyzing = if is_analyzed { analyzing } else { 0.0 };
            now.seconds += (scouting + analyzing) / cores;
            now.spent.scouting += Duration::from_secs_f64(scouting);
            now.spent.scouted += LENGTH;
            now.spent.analyzing += Duration::from_secs_f64(analyzing);
            now.spent.analyzed += LENGTH * u64::from(is_analyzed);
            roles.push(role);
        }
        (roles, now.seconds + self.rows as f64 * ROW_COST / self.slices[SLICES - 1].2)
    }

    fn exact_time(&self) -> f64 {
        self.run(f64::MAX).1
    }
}

fn samples(roles: &[Role]) -> usize {
    roles.iter().filter(|role| role.weight() > 1).count()
}

#[test]
fn the_budget_is_used_and_kept_while_the_pace_changes() {
    for seed in 0..100 {
        let machine = Machine::random(seed);
        for share in [0.25, 0.5, 0.8] {
            let budget = share * machine.exact_time();
            let (roles, time) = machine.run(budget);
            assert!((0.9..1.05).contains(&(time / budget)), "seed {seed}: {time} of {budget}");
            assert!(roles.chunks(SLICES / 4).all(|part| part.iter().any(|role| role.weight() > 0)));
        }
    }
}

#[test]
fn every_slice_is_stood_for_once_and_every_counted_one_is_warm() {
    for seed in 0..100 {
        let machine = Machine::random(seed);
        let (roles, _) = machine.run(machine.exact_time() * (seed + 1) as f64 / 100.0);
        assert_eq!(roles.iter().map(|role| role.weight()).sum::<u64>(), SLICES as u64);
        assert_eq!([roles[0], roles[SLICES - 1]], [Role::Exact; 2]);
        let mut pairs = roles.array_windows();
        assert!(pairs.all(|&[before, role]| role.weight() == 0 || before != Role::Skimmed));
    }
}

#[test]
fn a_budget_that_is_enough_skims_nothing() {
    for seed in 0..100 {
        let machine = Machine::random(seed);
        let (roles, _) = machine.run(1.1 * machine.exact_time());
        assert_eq!(roles, [Role::Exact; SLICES], "seed {seed}");
    }
}

#[test]
fn a_budget_that_is_too_small_still_has_a_few_samples() {
    let (roles, _) = Machine::random(0).run(0.001);
    assert!((FEWEST_STRATA..=FEWEST_STRATA + 4).contains(&samples(&roles)), "{roles:?}");
}

#[test]
fn short_runs_have_whole_strata() {
    for slices in 1..60 {
        let mut pacer = Pacer::new(slices, 1.0, 1.0);
        let late = Reading { seconds: 2.0, spent: Spent::default() };
        let weights = (0..slices).map(|_| pacer.next(late, 0).weight());
        assert_eq!(weights.sum::<u64>(), slices as u64);
        assert!(pacer.planned.is_empty());
    }
}
