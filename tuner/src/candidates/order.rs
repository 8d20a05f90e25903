//! Picks the next candidate from the speed-ups seen so far, after Nobre et al., Euro-Par 2018.

use super::Candidates;
use crate::statistics::mean;

/// Gains that differ by less than this say little about how alike two programs are.
const BLUR: f64 = 0.05;

impl Candidates {
    /// The index of the candidate to try next, given those tried, each with its speed-up or `None`
    /// if it failed.
    ///
    /// It is the one that would gain most over the tried ones on the training programs, weighted by
    /// how closely each program's speed-ups match those seen. Untrained ones come last, in order.
    pub fn next(&self, tried: &[(usize, Option<f64>)]) -> Option<usize> {
        let seen: Vec<(&[f64], f64)> = (tried.iter())
            .filter_map(|&(index, speedup)| Some((&*self.0.get(index)?.gains, speedup?.ln())))
            .filter(|(gains, _)| !gains.is_empty())
            .collect();
        let programs = self.0.iter().map(|candidate| candidate.gains.len()).max()?;
        let weight_and_best = |program: usize| {
            let squares = seen.iter().map(|(gains, own)| (gains[program] - own).powi(2));
            let distance = squares.sum::<f64>() / seen.len().max(1) as f64;
            let best = seen.iter().map(|(gains, _)| gains[program]).fold(0.0, f64::max);
            (1.0 / (distance + BLUR * BLUR), best)
        };
        let programs: Vec<_> = (0..programs).map(weight_and_best).collect();
        let promise = |index: usize| match &self.0[index].gains[..] {
            [] => (-1.0, 0.0),
            gains => {
                let each = gains.iter().zip(&programs);
                let gained = each.map(|(gain, (weight, best))| weight * (gain - best).max(0.0));
                (gained.sum::<f64>(), mean(gains))
            }
        };
        (0..self.0.len())
            .filter(|index| tried.iter().all(|(done, _)| done != index))
            .map(|index| (index, promise(index)))
            .reduce(|best, other| if other.1 > best.1 { other } else { best })
            .map(|(index, _)| index)
    }
}
