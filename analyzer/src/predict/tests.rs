//! Scaling, on profiles that follow a known law.

use std::path::PathBuf;

use rewake_formats::tables::{MetricRow, ResultWriter, RunInfo, metric};
use tempfile::TempDir;

use super::{
    Prediction, predict,
    profile::{Part, Profile},
    profile_accuracy,
    scaling::{Axis, Scale},
};

/// A profile with one part in one region.
fn profile(index: usize, sharing: usize, reuses: &[(f64, f64)], cold: f64) -> Profile {
    let mut profile = Profile::default();
    let parts = profile.regions.entry("loop".into()).or_default();
    // A footprint that bounds no distance.
    parts[0][0].misses[0] = 1e6;
    parts[index][sharing].reuses = reuses.into();
    parts[index][sharing].misses[0] += cold;
    profile
}

/// Asserts that a law's profiles at 2 and 4 give those at other points.
#[track_caller]
fn assert_follows(axis: Axis, law: impl Fn(f64) -> Profile) {
    for target in [2.0, 4.0, 8.0, 64.0] {
        let predicted = Scale { axis, measured: [2.0, 4.0], target }.apply([&law(2.0), &law(4.0)]);
        assert_eq!(predicted.rows(1), law(target).rows(1), "at {target}");
    }
}

#[test]
fn private_lines_shift_up_in_a_shared_cache_until_they_fill_the_footprint() {
    assert_follows(Axis::Cores, |p| {
        profile(
            0,
            0,
            &[
                (p - 1.0, 500.0),
                (3.0 * p + 5.0, 300.0),
                (900.0 * p - 1.0, 100.0),
                (999_000.0, 50.0),
            ],
            0.0,
        )
    });
    let law = |p: f64| profile(0, 0, &[(100_000.0 * p - 1.0, 10.0)], 0.0);
    let predicted = Scale { axis: Axis::Cores, measured: [2.0, 4.0], target: 64.0 }
        .apply([&law(2.0), &law(4.0)]);
    assert_eq!(predicted.rows(1), law(10.0).rows(1));
}

#[test]
fn threads_in_step_find_shared_lines_on_top() {
    assert_follows(Axis::Cores, |p| {
        profile(0, 1, &[(0.0, 6400.0 - 6400.0 / p), (500.0, 6400.0 / p)], 0.0)
    });
}

#[test]
fn private_caches_get_less_data_and_more_first_touches() {
    assert_follows(Axis::Cores, |p| profile(1, 1, &[(3.0, 9000.0 - 10.0 * p)], 10.0 * p));
    assert_follows(Axis::Cores, |p| profile(1, 0, &[(3.0, 900.0), (6400.0 / p - 1.0, 100.0)], 0.0));
}

#[test]
fn each_group_grows_with_its_own_power_of_the_size() {
    assert_follows(Axis::Size, |n| {
        profile(
            1,
            0,
            &[(2.0, 70.0 * n), (20.0 * n - 1.0, 20.0 * n), (30.0 * n * n - 1.0, 10.0 * n)],
            5.0 * n,
        )
    });
}

#[test]
fn any_two_profiles_give_sound_rows() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let random = |rng: &mut fastrand::Rng| {
        let mut part = || {
            let mut number = |bits: u32| (rng.u64(..1u64 << bits) >> rng.u32(..=bits)) as f64;
            let reuses = (0..number(3) as usize).map(|_| (number(32), 1.0 + number(20))).collect();
            let mut part = Part { reuses, misses: [number(9), number(1), number(1)] };
            part.sort();
            part
        };
        Profile {
            regions: [("loop".into(), [[part(), part()], [part(), part()]])].into(),
            instructions: 0.0,
        }
    };
    for _ in 0..2000 {
        let axis = if rng.bool() { Axis::Cores } else { Axis::Size };
        let (measured, target) = ([random(rng), random(rng)], rng.u64(1..2000) as f64);
        let predicted = Scale { axis, measured: [2.0, 5.0], target }.apply(measured.each_ref());
        for part in predicted.regions.values().flatten().flatten() {
            let mut numbers =
                part.reuses.iter().flat_map(|reuse| [reuse.0, reuse.1]).chain(part.misses);
            assert!(
                numbers.all(|number| number >= 0.0 && number.is_finite()),
                "{part:?} from {measured:?}"
            );
        }
        assert!(
            predicted
                .rows(1)
                .iter()
                .all(|row| row.count > 0 && row.distance_min <= row.distance_max)
        );
    }
}

#[test]
fn accuracy_is_the_overlap_of_two_histograms() {
    let rows = |reuses: &[(f64, f64)], cold| profile(1, 0, reuses, cold).rows(1);
    let first = rows(&[(0.0, 50.0), (4.0, 30.0)], 20.0);
    let second = rows(&[(1.0, 20.0), (7.0, 100.0)], 80.0);
    assert_eq!(profile_accuracy([&first, &first], "prd"), 1.0);
    assert!((profile_accuracy([&first, &second], "prd") - 0.5).abs() < 1e-12);
}

#[test]
fn regions_that_do_not_match_get_a_warning_or_a_refusal() {
    let outcome = |extra: f64| {
        let folder = TempDir::new().unwrap();
        let inputs: [PathBuf; 2] = [2, 4].map(|cores| {
            let mut profile = profile(0, 0, &[], 0.0);
            let parts = profile.regions.entry(format!("only at {cores}")).or_default();
            parts[0][0].misses[0] = extra;
            let path = folder.path().join(cores.to_string());
            let mut writer = ResultWriter::create(&path, "test", false).unwrap();
            writer.write(profile.rows(cores)).unwrap();
            writer.write([MetricRow { name: metric::LINE_SIZE.into(), value: 64 }]).unwrap();
            let options = [("interleave".into(), "uniform".into())].into();
            writer.finish(RunInfo { options, ..RunInfo::default() }).unwrap();
            path
        });
        let prediction = Prediction { cores: vec![8], ..Prediction::default() };
        let info = predict(&inputs, &prediction, &folder.path().join("out"));
        info.map(|info| info.warnings.concat()).map_err(|error| error.to_string())
    };
    assert_eq!(outcome(100.0), Ok(String::new()));
    assert!(outcome(250_000.0).unwrap().contains("do not all match: 20%"));
    assert!(outcome(3e6).unwrap_err().contains("do not match: 75%"));
}
