//! `rewake predict`, on a program whose profiles follow from theory.

use rewake_formats::tables::*;

use crate::{
    regions::{SWEEPS, UNIFORM, uniform},
    support::{Ran, Sandbox, rows},
};

/// Profiles of sweeps, each in the directory `THREADS-LINES`.
fn profiles(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::default();
    let program = sandbox.build(SWEEPS, &["-O1", "-g", "-fopenmp"]);
    for name in names {
        let (threads, lines) = name.split_once('-').unwrap();
        uniform(&sandbox, name, &[&program, threads, lines]);
    }
    sandbox
}

fn predict(sandbox: &Sandbox, arguments: &str) -> Ran {
    sandbox.rewake(&["predict"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

/// The least distance of the fullest bin.
fn peak(results: &Results, profile: &str, cores: i64) -> i64 {
    let all = rows::<ReuseRow>(results)
        .into_iter()
        .filter(|row| row.profile == profile && row.cores == cores);
    all.max_by_key(|row| row.count).unwrap().distance_min.unwrap()
}

#[track_caller]
fn assert_near(found: i64, expected: i64) {
    assert!((found - expected).abs() <= 1 + expected / 20, "{found} is not near {expected}");
}

#[test]
fn cores_sizes_and_both_are_predicted_and_checked() {
    let sandbox = profiles(&["2-3200", "4-3200", "2-6400", "4-6400", "16-6400", "16-25600"]);
    let open = |name: &str| Results::open(&sandbox.path(name)).unwrap();
    let accurate = |name: &str, cores, size| {
        let found = rows::<ReuseAccuracyRow>(&open(name));
        assert_eq!(found.len(), 2);
        for row in found {
            assert!(row.profile_accuracy > 0.97 && row.performance_accuracy > 0.8, "{row:?}");
            assert_eq!((row.cores, row.size), (cores, size));
        }
    };

    let ran = predict(&sandbox, "16-6400 4-6400 2-6400 --cores 64,4,16 -o cores").success();
    assert_eq!(ran.stderr, "");
    assert!(
        ["Cmax", "Ccore", "Cshare", "profile accuracy"]
            .iter()
            .all(|word| ran.text().contains(word)),
        "{}",
        ran.text()
    );
    assert_eq!(sandbox.rewake(&["report", "cores"]).success().text(), ran.text());
    accurate("cores", 16, None);
    assert_near(peak(&open("cores"), "prd", 64), 100);
    assert_near(peak(&open("cores"), "crd", 64), 6400);
    let mut same = rows::<ReuseRow>(&open("cores"));
    same.retain(|row| row.cores == 4);
    assert_eq!(same, rows::<ReuseRow>(&open("4-6400")));

    predict(&sandbox, "4-3200 4-6400 --sizes 3200,6400 --to-size 51200 -o size").success();
    assert_near(peak(&open("size"), "prd", 4), 12_800);
    assert_near(peak(&open("size"), "crd", 4), 51_200);
    assert_eq!(rows::<ReuseAccuracyRow>(&open("size")), []);

    let both =
        "2-3200 4-3200 2-6400 4-6400 16-25600 --sizes 1,1,2,2,8 --to-size 4 --cores 32 -o both";
    predict(&sandbox, both).success();
    assert_near(peak(&open("both"), "prd", 32), 400);
    accurate("both", 16, Some(8));
}

#[test]
fn profiles_that_do_not_belong_together_are_refused() {
    let sandbox = profiles(&["2-6400", "4-6400", "4-25600"]);
    let other = sandbox.build("regions/habits.c", &["-O1", "-g", "-fopenmp"]);
    uniform(&sandbox, "other", &[&other, "alternating"]);
    sandbox.analyze("4-6400.rwk", "wide", &[&UNIFORM[..], &["--line-size", "128"]].concat());
    sandbox.analyze("4-6400.rwk", "none", &["--only", "dead_store"]);
    for name in ["2-6400", "4-6400"] {
        sandbox.analyze(&format!("{name}.rwk"), &format!("{name}-recorded"), &["--only", "reuse"]);
    }
    predict(&sandbox, "2-6400 4-6400 --cores 8 -o done").success();
    for (arguments, status, words) in [
        ("2-6400 other --cores 8", 1, "different programs"),
        ("4-6400 4-6400 --cores 8", 1, "same number of cores"),
        ("2-6400 wide --cores 8", 1, "line sizes"),
        ("2-6400 4-6400-recorded --cores 8", 1, "different orders"),
        ("2-6400 none --cores 8", 1, "no reuse profile"),
        ("2-6400 done --cores 8", 1, "itself a prediction"),
        ("2-6400 absent --cores 8", 1, "holds no results"),
        ("2-6400 4-25600 --sizes 1,4 --to-size 8", 1, "same cores"),
        ("4-6400 4-25600 --sizes 1,4 --to-size 8 --cores 8", 1, "only 4 cores"),
        ("4-6400 4-25600 --sizes 1 --to-size 8", 2, "one size for each"),
        ("4-6400 4-25600 --sizes 0,1 --to-size 8", 2, "at least 1"),
        ("2-6400 4-6400 --cores 0", 2, "from 1 to"),
    ] {
        predict(&sandbox, &format!("{arguments} -o out")).refusal(status, &[words]);
        assert!(!sandbox.path("out").exists(), "{arguments}");
    }
    predict(&sandbox, "2-6400 4-6400 --cores 8 -o done").refusal(1, &["--force"]);
    predict(&sandbox, "2-6400 4-6400 --cores 8 -o 2-6400 --force").refusal(1, &["measured"]);
    for (inputs, words) in
        [("2-6400 4-25600", "inputs differ"), ("2-6400-recorded 4-6400-recorded", "recorded order")]
    {
        let ran = predict(&sandbox, &format!("{inputs} --cores 8 -o done --force")).success();
        assert!(ran.stderr.contains("warning") && ran.stderr.contains(words), "{}", ran.stderr);
    }
}
