use super::*;

/// Three programs like vectors, and two like unrolling.
const TRAINED: &str = "\
-vector => 2.0 2.1 1.9 1.0 1.0
-wide => 2.5 1.5 1.5 0.9 0.9
-unroll => 1.0 1.0 1.0 1.2 1.3
-almost-vector => 1.9 2.0 1.8 1.0 1.0
-untrained
";

fn name(candidates: &Candidates, tried: &[(usize, Option<f64>)]) -> Option<String> {
    candidates.next(tried).map(|index| candidates.0[index].flags.clone())
}

#[test]
fn the_next_candidate_is_what_suited_the_most_similar_programs() {
    let candidates = Candidates::parse(TRAINED).unwrap();
    let next = |tried| name(&candidates, tried).unwrap();
    assert_eq!(next(&[]), "-vector");
    assert_eq!(next(&[(0, Some(2.0))]), "-wide");
    assert_eq!(next(&[(0, Some(1.0))]), "-unroll");
    assert_eq!(next(&[(0, None)]), "-almost-vector");
    assert_eq!(next(&[(0, None), (1, None), (2, None), (3, None)]), "-untrained");
    assert_eq!(name(&candidates, &[0, 1, 2, 3, 4].map(|index| (index, None))), None);
}

#[test]
fn training_keeps_candidates_that_complement_each_other() {
    let all = Candidates::parse(TRAINED.strip_suffix("-untrained\n").unwrap()).unwrap();
    let kept = Candidates::parse(&all.best(3).to_string()).unwrap();
    assert_eq!(kept.flags().collect::<Vec<_>>(), ["-vector", "-unroll", "-wide"]);
    assert_eq!(kept.0[1].gains[4], 1.3f64.ln());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "-O3 '-DNAME=a b' => 1.5\n-Os\n";
    let messy = "# Mine\r\n\r\n  -O3\t-DNAME=\"a b\"=>1.5 # good\r-Os # small\r\n-Os";
    let utf16: Vec<_> =
        format!("\u{feff}{messy}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [format!("\u{feff}{messy}").into_bytes(), utf16] {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(Candidates::read(file.path()).unwrap(), Candidates::parse(clean).unwrap());
    }
    assert_eq!(split(&Candidates::parse(clean).unwrap().0[0].flags), ["-O3", "-DNAME=a b"]);
}

#[test]
fn a_wrong_line_is_named() {
    for (text, expected) in [
        ("-O3\r\nO2", "line 2: expected flags"),
        ("-O3 '", "line 1: a quote"),
        ("-O3 => 1,5", "line 1: \"1,5\" is no speed-up"),
        ("-O3 => 0", "line 1: \"0\" is no speed-up"),
        ("-O3 => 1\n-Os => 1 1", "line 2 has 2 speed-ups"),
        ("# nothing", "it has no candidates"),
    ] {
        let problem = Candidates::parse(text).unwrap_err();
        assert!(problem.starts_with(expected), "{problem}");
    }
}

#[test]
fn built_in_candidates_keep_floating_point_results_unless_asked() {
    for family in [Family::Gcc, Family::Clang] {
        for flags in Candidates::built_in(family, true, false).flags() {
            assert_eq!(changes_math(flags), None);
            assert!(!flags.contains("-march") || flags.contains("-ffp-contract=off"), "{flags}");
        }
        let forbids = |command| {
            let fitted = Candidates::built_in(family, true, false).fitted_to(command);
            fitted.flags().any(|flags| flags.contains("-ffp-contract=off"))
        };
        assert!(forbids("-O2 -march=x86-64") && !forbids("make CFLAGS='-march=haswell'"));
        assert!(forbids("-march=native -march=ivybridge") && forbids("-march=haswell -mno-fma"));
        assert!(!forbids("-march=x86-64 -mfma") && !forbids("make CFLAGS=-mavx512f"));
        let inexact = Candidates::built_in(family, false, true);
        assert!(inexact.flags().any(|flags| changes_math(flags).is_some()));
    }
}
