//! How close a predicted profile is to a measured one.

use rewake_formats::tables::ReuseRow;

use crate::analyses::reuse::Curve;

/// One less half the distance between two normalised histograms. Their bins are powers of two, and
/// one holds all references that are no reuse.
pub fn profile_accuracy(profiles: [&[ReuseRow]; 2], profile: &str) -> f64 {
    let [first, second] = profiles.map(|rows| {
        let mut counts = [0.0; 66];
        for row in rows.iter().filter(|row| row.profile == profile) {
            let bin = row.distance_min.map_or(65, |distance| distance.leading_zeros() as usize);
            counts[bin] += row.count as f64;
        }
        let all = counts.iter().sum::<f64>().max(1.0);
        counts.map(|count| count / all)
    });
    1.0 - first.iter().zip(second).map(|(a, b)| (a - b).abs()).sum::<f64>() / 2.0
}

/// One less the mean relative error of the misses, over the capacities that matter to the measured.
pub fn performance_accuracy(predicted: &Curve, measured: &Curve) -> f64 {
    let error = |lines| {
        let predicted = predicted.misses(lines);
        let measured = measured.misses(lines);
        predicted.abs_diff(measured) as f64 / measured.max(1) as f64
    };
    let errors: Vec<_> = Curve::capacities(measured.reach()).map(error).collect();
    (1.0 - errors.iter().sum::<f64>() / errors.len() as f64).max(0.0)
}
