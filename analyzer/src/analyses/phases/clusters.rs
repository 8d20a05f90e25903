//! Sorts intervals into phases by k-means, with k chosen by the Bayesian information criterion.

use crate::maps::mix;

pub const DIMENSIONS: usize = 15;
pub type Point = [f64; DIMENSIONS];

const MAX_PHASES: usize = 20;
/// How often k-means starts anew for each k, and the most steps that it then takes.
const STARTS: u64 = 5;
const STEPS: usize = 50;
/// As in SimPoint, the least k wins whose score is this far on the way from the worst to the best.
const GOOD_ENOUGH: f64 = 0.9;
/// A squared distance that means nothing: that of intervals in which 1% of the instructions differ.
const NOISE: f64 = 1e-3;
/// An interval is a mixture of its neighbours if it is this near the line between them, given as a
/// share of that line's squared length.
const OFF_LINE: f64 = 0.01;

#[derive(Debug, PartialEq)]
pub struct Clusters {
    /// By interval: its phase. Phases are numbered in the order in which they first occur.
    pub phases: Vec<usize>,
    /// By phase: the interval that stands for it.
    pub representatives: Vec<usize>,
}

impl Clusters {
    /// There must be at least one point. They are in the order of time.
    pub fn find(points: &[Point]) -> Self {
        // Where one phase gives way to another, an interval has some of each, and is no third one.
        let pure = (0..points.len()).filter(|&index| !is_transition(points, index));
        let pure: Vec<_> = pure.map(|index| points[index]).collect();
        let most = (pure.len() / 2).clamp(1, MAX_PHASES);
        let fits: Vec<_> = (1..=most).map(|k| Fit::best(&pure, k)).collect();
        let scores: Vec<_> = fits.iter().map(Fit::score).collect();
        let (worst, best) =
            scores.iter().fold((f64::MAX, f64::MIN), |(a, b), &s| (a.min(s), b.max(s)));
        let chosen = scores.iter().position(|score| score - worst >= GOOD_ENOUGH * (best - worst));
        let centres = &fits[chosen.unwrap_or(0)].centres;

        let mut order = Vec::new();
        let mut phases = Vec::new();
        for centre in points.iter().map(|point| nearest(centres, point).0) {
            phases.push(order.iter().position(|&known| known == centre).unwrap_or_else(|| {
                order.push(centre);
                order.len() - 1
            }));
        }
        let representative = |(phase, &centre): (usize, &usize)| {
            let members: Vec<_> =
                (0..points.len()).filter(|&index| phases[index] == phase).collect();
            let off = |&index: &usize| distance(&points[index], &centres[centre]);
            let least = members.iter().map(off).fold(f64::MAX, f64::min);
            // Values change with time, and caches after another phase, so middles are most typical.
            let median = members[members.len() / 2];
            let stretch =
                members.chunk_by(|a, b| a + 1 == *b).find(|stretch| stretch.contains(&median));
            let middle = stretch.map_or(median, |stretch| stretch[stretch.len() / 2]);
            let typical = members.iter().filter(|index| off(index) <= 2.0 * least + NOISE / 100.0);
            typical.copied().min_by_key(|index| index.abs_diff(middle)).unwrap_or(middle)
        };
        Self { representatives: order.iter().enumerate().map(representative).collect(), phases }
    }

    /// How many intervals a phase has.
    pub fn size(&self, phase: usize) -> usize {
        self.phases.iter().filter(|&&other| other == phase).count()
    }

    /// Intervals, each with how many it stands for: the representatives, and more up to a count.
    ///
    /// Data drifts while the code stays the same. So the largest phases are divided in the order of time,
    /// and each part without the representative gives its middle.
    pub fn samples(&self, count: usize) -> Vec<(usize, usize)> {
        let mut members = vec![Vec::new(); self.representatives.len()];
        self.phases.iter().enumerate().for_each(|(interval, &phase)| members[phase].push(interval));
        let mut parts = vec![1; members.len()];
        for _ in members.len()..count.min(self.phases.len()) {
            let longest = |&phase: &usize| members[phase].len().div_ceil(parts[phase]);
            let phase = (0..members.len()).max_by_key(longest).expect("there is a phase");
            parts[phase] += 1;
        }
        let mut samples = Vec::new();
        for ((members, parts), chosen) in members.iter().zip(parts).zip(&self.representatives) {
            let start = |part| part * members.len() / parts;
            for part in (0..parts).map(|part| &members[start(part)..start(part + 1)]) {
                let sample = if part.contains(chosen) { *chosen } else { part[part.len() / 2] };
                samples.push((sample, part.len()));
            }
        }
        samples
    }
}

/// The squared Euclidean distance.
fn distance(a: &Point, b: &Point) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

fn nearest(centres: &[Point], point: &Point) -> (usize, f64) {
    let distances = centres.iter().map(|centre| distance(centre, point)).enumerate();
    distances.fold((0, f64::MAX), |best, next| if next.1 < best.1 { next } else { best })
}

fn is_transition(points: &[Point], index: usize) -> bool {
    let Some([before, own, after]) = points.get(index.wrapping_sub(1)..index + 2) else {
        return false;
    };
    let span = distance(before, after);
    let first = distance(before, own);
    let second = distance(own, after);
    // The foot of the perpendicular, as a share of the way.
    let along = (span + first - second) / (2.0 * span);
    span > NOISE / OFF_LINE
        && first.min(second) > NOISE / 100.0
        && (0.0..=1.0).contains(&along)
        && first - along * along * span <= OFF_LINE * span
}

/// A result of k-means.
struct Fit {
    centres: Vec<Point>,
    sizes: Vec<usize>,
    /// The sum of the points' squared distances from their centres.
    error: f64,
}

impl Fit {
    fn best(points: &[Point], k: usize) -> Self {
        let fits = (0..STARTS).map(|seed| Self::settle(points, spread(points, k, seed)));
        fits.min_by(|a, b| a.error.total_cmp(&b.error)).expect("there is a start")
    }

    /// Lloyd's algorithm.
    fn settle(points: &[Point], centres: Vec<Point>) -> Self {
        let mut fit = Self { centres, sizes: Vec::new(), error: f64::MAX };
        for _ in 0..STEPS {
            let mut sums = vec![(0, Point::default()); fit.centres.len()];
            let mut error = 0.0;
            for point in points {
                let (centre, off) = nearest(&fit.centres, point);
                let (size, sum) = &mut sums[centre];
                sum.iter_mut().zip(point).for_each(|(sum, term)| *sum += term);
                *size += 1;
                error += off;
            }
            if error >= fit.error {
                break;
            }
            let used = sums.into_iter().filter(|(size, _)| *size > 0);
            let (sizes, centres) =
                used.map(|(size, sum)| (size, sum.map(|x| x / size as f64))).unzip();
            fit = Self { centres, sizes, error };
        }
        fit
    }

    /// The criterion for spherical Gaussians of one variance, after Pelleg and Moore, less its constants.
    fn score(&self) -> f64 {
        let count = self.sizes.iter().sum::<usize>() as f64;
        let k = self.sizes.len() as f64;
        let variance = self.error / count + NOISE;
        let choices: f64 = self.sizes.iter().map(|&n| n as f64 * (n as f64 / count).ln()).sum();
        let dimensions = DIMENSIONS as f64;
        choices
            - count * dimensions / 2.0 * variance.ln()
            - k * (dimensions + 1.0) / 2.0 * count.ln()
    }
}

/// The first centres, as k-means++ draws them: each by its squared distance from the earlier ones.
fn spread(points: &[Point], k: usize, seed: u64) -> Vec<Point> {
    let mut centres = Vec::new();
    let mut weights = vec![1.0; points.len()];
    for draw in 0..k as u64 {
        let mut rest = weights.iter().sum::<f64>() * (mix(seed, draw) as f64 / u64::MAX as f64);
        let drawn = weights.iter().position(|weight| {
            rest -= weight;
            rest < 0.0
        });
        centres.push(points[drawn.unwrap_or(0)]);
        weights = points.iter().map(|point| nearest(&centres, point).1).collect();
    }
    centres
}
