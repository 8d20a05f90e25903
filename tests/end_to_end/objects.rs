//! Data objects: who owns each access, what they are called, and the advice on them.

use rewake_formats::tables::{ObjectRow, RedundancyRow, Results, Text, TrivialityRow};

use crate::support::{Sandbox, installed, line_of, metric, rows, source_path};

const ONLY: [&str; 3] = ["--force", "--only", "objects"];

/// A recorded program.
struct Case {
    sandbox: Sandbox,
    source: String,
}

impl Case {
    /// `compiler` is a command, which gets the source and `-g` too.
    fn new(source: &str, compiler: &[&str], recording: &[&str]) -> Self {
        let (sandbox, path) = (Sandbox::default(), source_path(source));
        let start = [compiler[0], path.to_str().unwrap(), "-g", "-o", "program"];
        sandbox.native(&[&start, &compiler[1..]].concat()).success();
        sandbox
            .rewake(
                &[
                    &["record", "-o", "t.rwk", "--key-frames", "20000"],
                    recording,
                    &["--", "./program"],
                ]
                .concat(),
            )
            .success();
        Self { sandbox, source: source.into() }
    }

    fn analyze(&self, flags: &[&str]) -> Results {
        self.sandbox.analyze("t.rwk", "out", flags)
    }

    /// The report on the last analysis, on one line.
    fn report(&self) -> String {
        let text = self.sandbox.rewake(&["report", "out", "--top", "30"]).success().text();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn is_at(&self, file: &Option<Text>, line: Option<i64>, marker: &str) -> bool {
        let name = self.source.rsplit('/').next().unwrap();
        file.as_ref().is_some_and(|file| file.ends_with(name))
            && line == Some(line_of(&self.source, marker))
    }

    /// The one object that a marked line allocated.
    #[track_caller]
    fn allocated<'r>(&self, rows: &'r [ObjectRow], marker: &str) -> &'r ObjectRow {
        let found = rows.iter().filter(|row| self.is_at(&row.site.file, row.site.line, marker));
        let found: Vec<_> = found.collect();
        assert_eq!(found.len(), 1, "{marker}: {found:?}");
        found[0]
    }

    /// How many findings of a kind a marked line has.
    fn count(&self, rows: &[RedundancyRow], kind: &str, exact: bool, marker: &str) -> i64 {
        let rows =
            rows.iter().filter(|row| row.kind == kind && row.class == "data" && row.exact == exact);
        rows.filter(|row| self.is_at(&row.site.file, row.site.line, marker))
            .map(|row| row.count)
            .sum()
    }
}

#[track_caller]
fn named<'r>(rows: &'r [ObjectRow], name: &str) -> &'r ObjectRow {
    rows.iter().find(|row| row.object == name).expect(name)
}

#[test]
fn each_way_to_get_memory_makes_an_object_at_the_users_line() {
    for linking in ["-pie", "-static"] {
        let case = Case::new("objects/allocators.c", &["cc", "-O2", "-pthread", linking], &[]);
        let objects: Vec<ObjectRow> = rows(&case.analyze(&ONLY));
        for (marker, size) in [
            ("// malloc", 100),
            ("// same address", 100),
            ("// calloc", 200),
            ("// aligned_alloc", 640),
            ("// posix_memalign", 500),
            ("// wrapped", 600),
            ("// large", 1_000_000),
            ("// mmap", 40_960),
            ("// handed over", 1300),
        ] {
            let row = case.allocated(&objects, marker);
            let figures = (&*row.kind, row.blocks, row.bytes, row.accesses, row.untouched_bytes);
            assert_eq!(
                figures,
                ("heap", 1, size, size / 10, size - size / 10),
                "{marker} {linking}"
            );
        }
        let line = line_of(&case.source, "// wrapped");
        let name = format!("malloc in main (allocators.c:{line})");
        assert_eq!(case.allocated(&objects, "// wrapped").object, name);
        assert_eq!(case.allocated(&objects, "// realloc").stores, 30);
        assert_eq!(case.allocated(&objects, "// filled by the kernel").untouched_bytes, 200);
        let variable = named(&objects, "variable");
        assert_eq!(
            (&*variable.kind, variable.stores, variable.untouched_bytes),
            ("static", 110, 600)
        );
        for (name, size) in [("own", 1200), ("odd", 30)] {
            let row = named(&objects, name);
            assert_eq!((&*row.source, row.blocks, row.bytes), ("thread_local", 2, 2 * size));
            // The C library may fill a new thread's copy before that thread starts.
            assert!(row.untouched_bytes <= 2 * (size - size / 10) && row.stores >= 2 * (size / 10));
        }
        assert_eq!(named(&objects, "own").dominant_count, 240, "{linking}");
        assert!(named(&objects, "stack of thread 1").accesses > 0);
        for jobs in ["1", "3"] {
            assert!(
                rows::<ObjectRow>(&case.analyze(&[&ONLY[..], &["-j", jobs]].concat())) == objects
            );
        }
        let flat = rows(&case.analyze(&[&ONLY[..], &["--no-contexts"]].concat()));
        assert_eq!(case.allocated(&flat, "// calloc").stores, 20);
        assert_eq!(case.allocated(&flat, "= malloc(size)").stores, 60);
    }
}

#[test]
fn a_stripped_static_program_still_has_its_sections_heap_and_mappings() {
    let case = Case::new("objects/allocators.c", &["cc", "-O2", "-pthread", "-static", "-s"], &[]);
    let objects: Vec<ObjectRow> = rows(&case.analyze(&ONLY));
    assert!(
        named(&objects, ".bss of program").stores >= 110 && named(&objects, "heap").stores >= 500
    );
    assert!(
        objects.iter().any(|row| (&*row.source, row.bytes, row.stores) == ("mmap", 40_960, 4096))
    );
}

#[test]
fn a_block_from_before_the_window_or_the_fork_keeps_its_line() {
    let case =
        Case::new("objects/allocators.c", &["cc", "-O2", "-pthread"], &["--function", "window"]);
    let objects: Vec<ObjectRow> = rows(&case.analyze(&ONLY));
    let row = case.allocated(&objects, "// before the window");
    assert_eq!((row.bytes, row.stores, row.complete), (1400, 140, false));
    assert!(
        !case.report().contains("never touched") && objects.iter().all(|row| row.source != "brk")
    );

    let case = Case::new("objects/forked.c", &["cc", "-O2"], &[]);
    let objects = rows(&case.analyze(&ONLY));
    let row = case.allocated(&objects, "// inherited");
    assert_eq!((row.blocks, row.stores, row.complete), (2, 100, false));
}

#[test]
fn a_block_that_another_thread_has_just_freed_still_names_its_accesses() {
    let case = Case::new("objects/late_reader.c", &["cc", "-O2", "-pthread"], &[]);
    let results = case.analyze(&["--only", "objects,spatial_load"]);
    let (objects, mut loads) = (rows(&results), rows::<RedundancyRow>(&results));
    loads.retain(|row| case.is_at(&row.site.file, row.site.line, "// late"));
    let found: Vec<_> = loads.iter().map(|row| (row.object.as_deref(), row.count)).collect();
    assert_eq!(found, [(Some(&*case.allocated(&objects, "// freed early").object), 99)]);
    assert!(case.allocated(&objects, "// the runtime's own").object.starts_with("malloc by ld-"));
}

#[test]
fn other_languages_name_the_users_line_too() {
    let check = |source, compiler: &[&str], family, blocks: &[(&str, i64)]| {
        if installed(compiler[0]) {
            let case = Case::new(source, compiler, &[]);
            let objects = rows(&case.analyze(&ONLY));
            for &(marker, size) in blocks {
                let row = case.allocated(&objects, marker);
                assert_eq!((&*row.source, row.bytes), (family, size), "{marker} {compiler:?}");
            }
        }
    };
    for level in ["-O0", "-O2"] {
        let blocks = [("// vector", 1000), ("// array", 2000), ("// unique", 3000)];
        check("objects/containers.cc", &["c++", level], "new", &blocks);
    }
    check("objects/allocate.f90", &["gfortran", "-O2"], "malloc", &[("! the block", 8000)]);
    let blocks = [("// zeroed", 5000), ("// first", 6000), ("// grown", 7000)];
    check("objects/vectors.rs", &["rustc", "-O"], "alloc", &blocks);
}

#[test]
fn each_piece_of_advice_is_given_where_it_applies_and_not_to_the_control() {
    let case = Case::new("objects/advice.c", &["cc", "-O2"], &[]);
    let objects: Vec<ObjectRow> = rows(&case.analyze(&ONLY));
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    assert_eq!(named(&objects, "roomy").untouched_bytes, 3 * 4096 * 8);
    let zero_bytes = (0..16_384)
        .flat_map(|i| if i % 16 == 0 { 1.0 / (f64::from(i) + 1.1) } else { 0.0 }.to_le_bytes());
    assert_eq!(
        named(&objects, "sparse").zero_bytes,
        zero_bytes.filter(|&byte| byte == 0).count() as i64
    );
    let weights = named(&objects, "weights");
    assert_eq!((&*text(&weights.dominant_value), weights.dominant_count), ("0.1", 2 * 16_384));
    assert_eq!(text(&named(&objects, "levels").narrower_type), "uint8");
    assert_eq!(text(&named(&objects, "exact").narrower_type), "float");
    let tables = case.allocated(&objects, "// tables");
    assert_eq!((tables.blocks, tables.replicas, tables.replica_bytes), (10, 8, 8 * 16_384));
    let grid = named(&objects, "grid");
    assert_eq!((grid.stride, grid.stride_count), (Some(2048), 255 * 256));
    let particles = named(&objects, "particles");
    assert_eq!(
        (particles.record_size, &*text(&particles.hot_fields)),
        (Some(64), "0-7, 16-23; 8-15")
    );

    let report = case.report();
    for advice in [
        "96 KiB of its 128 KiB (75%) are never touched",
        "are always zero",
        "all 32.8K elements read or written are 0.1",
        "all values fit in 8 bits",
        "exact as a float",
        "8 of its 10 blocks (128 KiB) are replicas",
        "a stride of 2048 bytes",
        "split these fields off",
    ] {
        assert!(report.contains(advice), "{advice} in {report}");
    }
    let control = Case::new("objects/advice.c", &["cc", "-O2", "-DCONTROL"], &[]);
    control.analyze(&ONLY);
    assert!(!control.report().contains("worth a look"), "{}", control.report());
}

#[test]
fn repeats_are_counted_exactly_and_controls_have_none() {
    for flags in [["-O2", "-pie"], ["-O0", "-pie"], ["-O2", "-static"]] {
        let case = Case::new("objects/repeats.c", &["cc", flags[0], flags[1], "-lm"], &[]);
        let kinds = "spatial_load,redundant_computation,repeated_call";
        let results = case.analyze(&["--only", kinds, "--rel-tolerance", "0.001"]);
        let found: Vec<RedundancyRow> = rows(&results);
        assert_eq!(metric(&results, "math_calls"), 4000, "{flags:?}");
        for (exact, marker, count) in [
            (true, "// exp in runs", 900),
            (true, "// powf in runs", 900),
            (true, "// one argument changes", 0),
            (true, "// nearly the same", 0),
            (false, "// nearly the same", 999),
        ] {
            assert_eq!(
                case.count(&found, "repeated_call", exact, marker),
                count,
                "{marker} {flags:?}"
            );
        }
        let loads = |name: &str| {
            let rows = found.iter().filter(|row| row.object.as_deref() == Some(name));
            let rows = rows.filter(|row| row.site.function.as_deref() == Some("loads"));
            rows.map(|row| row.count).sum::<i64>()
        };
        assert_eq!(["steps", "ramp", "twin"].map(loads), [900, 0, 0], "{flags:?}");
        // Each loop counts as the one before did, so only the divisions are of interest.
        let sites: Vec<rewake_formats::tables::SiteRow> = rows(&results);
        let is_division = |row: &RedundancyRow| {
            sites.iter().any(|site| {
                site.site.site_id == row.site.site_id && site.disassembly.starts_with("div")
            })
        };
        let divisions: Vec<_> = found.into_iter().filter(is_division).collect();
        let count = |marker| case.count(&divisions, "redundant_computation", true, marker);
        assert_eq!(["// invariant", "// other operands"].map(count), [999, 0], "{flags:?}");
    }
}

#[test]
fn costly_kinds_run_only_when_named() {
    let case = Case::new("objects/repeats.c", &["cc", "-O2", "-lm"], &[]);
    for (only, expected) in [("redundancy", [false, false, true]), ("all", [true; 3])] {
        let results = case.analyze(&["--force", "--only", only]);
        let ran = |kind: &str| results.info().analyses.iter().any(|name| name == kind);
        assert_eq!(["spatial_load", "redundant_computation", "repeated_call"].map(ran), expected);
    }
}

#[test]
fn each_example_has_its_finding_until_it_is_fixed() {
    for kind in ["spatial_load", "redundant_computation", "repeated_call"] {
        let source = format!("../../datasets/{kind}/{kind}.c");
        let place = format!("{kind}.c:{}", line_of(&source, "// the finding"));
        let [before, after] = ["-DSLOW", "-DFIXED"].map(|version| {
            let case = Case::new(&source, &["cc", "-O2", version, "-lm"], &[]);
            let found = rows(&case.analyze(&["--only", kind]));
            let count = case.count(&found, kind, true, "// the finding");
            (case.sandbox.native(&["./program"]).success().stdout, count, case.report())
        });
        assert_eq!(before.0, after.0);
        assert!(before.2.split(" 2. ").next().unwrap().contains(&place), "{}", before.2);
        assert!(after.1 < before.1 / 20, "{kind}: {} of {} are left", after.1, before.1);
    }
}

#[test]
fn a_trivial_value_names_the_object_that_held_it() {
    for level in ["-O1", "-O3"] {
        let case = Case::new("objects/zero_factors.c", &["cc", level], &[]);
        let alone = case.analyze(&["--only", "triviality"]);
        let alone: Vec<TrivialityRow> = rows(&alone);
        let results = case.analyze(&["--force", "--only", "triviality,objects"]);
        let (together, objects): (Vec<TrivialityRow>, _) = (rows(&results), rows(&results));
        let object = |rows: &[TrivialityRow], marker| {
            let rows = rows.iter().filter(|row| row.operation == "multiply");
            let rows = rows.filter(|row| case.is_at(&row.site.file, row.site.line, marker));
            rows.max_by_key(|row| row.trivial).expect(marker).object.clone()
        };
        for rows in [&alone, &together] {
            assert_eq!(
                object(rows, "// hoisted").as_deref(),
                Some(&*case.allocated(&objects, "// factors").object)
            );
            assert_eq!(object(rows, "// in memory").as_deref(), Some("mask"));
            assert_eq!(object(rows, "// computed"), None);
        }
    }
}
