//! Nobre et al.'s experiment: each kernel in turn is tuned with what was learned from the others.

use std::num::NonZeroUsize;

use anyhow::Result;
use rewake_tuner::Candidates;

use crate::laboratory::Tuned;

/// As many as `rewake train` keeps by default.
pub const KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const EVALUATIONS: [usize; 4] = [1, 3, 5, KEPT.get()];
const SHUFFLES: usize = 1000;

pub fn leave_one_out(all: &[Tuned]) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut gains: [Vec<_>; 3] = Default::default();
    for own in all {
        let others: Vec<_> = all.iter().filter(|other| other.directory != own.directory).collect();
        let directories: Vec<_> = others.iter().map(|other| &other.directory).collect();
        let trained = Candidates::train(&directories, KEPT)?;
        let mut flags: Vec<_> = trained.flags().collect();

        let mut tried = Vec::new();
        while let Some(next) = trained.next(&tried) {
            tried.push((next, own.speedup(flags[next])));
        }
        gains[0].push(reached(own, &tried.iter().map(|step| flags[step.0]).collect::<Vec<_>>()));

        let total = |flags| others.iter().map(|other| gain(other, flags)).sum::<f64>();
        flags.sort_by(|a, b| total(b).total_cmp(&total(a)));
        gains[1].push(reached(own, &flags));

        for _ in 0..SHUFFLES {
            random.shuffle(&mut flags);
            gains[2].push(reached(own, &flags));
        }
    }
    println!("\nGeometric mean of the speed-up, leaving each of {} kernels out", all.len());
    crate::print_row("evaluations", EVALUATIONS);
    for (name, gains) in ["heuristic", "best first", "random"].into_iter().zip(gains) {
        let mean =
            |step: usize| gains.iter().map(|own| own[step]).sum::<f64>() / gains.len() as f64;
        crate::print_row(name, [0, 1, 2, 3].map(|step| format!("{:.3}", mean(step).exp())));
    }
    let best = all.iter().map(|own| own.rows[0].speedup.map_or(0.0, f64::ln)).sum::<f64>();
    println!("All candidates reach {:.3}.", (best / all.len() as f64).exp());
    Ok(())
}

fn gain(kernel: &Tuned, flags: &str) -> f64 {
    kernel.speedup(flags).map_or(0.0, f64::ln)
}

/// The best gain after each number of evaluations. The original can always stay.
fn reached(kernel: &Tuned, order: &[&str]) -> [f64; 4] {
    let gains: Vec<_> = order.iter().map(|flags| gain(kernel, flags)).collect();
    EVALUATIONS.map(|count| gains.iter().take(count).copied().fold(0.0, f64::max))
}
