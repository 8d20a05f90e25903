//! Sites get their names from the trace alone.

use std::fs;

use rewake_formats::tables::{RedundancyRow, Results, SiteColumns};

use crate::support::{Sandbox, assert_same_tables, installed, line_of, rows};

const SOURCE: &str = "inlined_waste.c";

/// The finding that has this many dead stores.
fn dead_stores(results: &Results, count: i64) -> RedundancyRow {
    let mut found = rows::<RedundancyRow>(results);
    found.retain(|row| row.kind == "dead_store" && row.count == count);
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

fn assert_names_the_inlined_store(results: &Results) {
    let RedundancyRow { site, other_line, .. } = dead_stores(results, 20_000);
    let SiteColumns { module, function, outer_function, .. } = site;
    assert_eq!(
        [module, function, outer_function].map(Option::unwrap),
        ["inlined_waste", "put", "fill"]
    );
    assert!(site.file == site.outer_file && site.file.unwrap().ends_with(SOURCE));
    let lines = ["the dead store", "the inlined call", "the killing store"];
    assert_eq!([site.line, site.outer_line, other_line], lines.map(|l| Some(line_of(SOURCE, l))));
}

#[test]
fn inlined_code_is_named_from_dwarf_4_and_5() {
    for flags in
        [["-gdwarf-4", "-pie"], ["-gdwarf-5", "-pie"], ["-g", "-no-pie"], ["-g", "-static"]]
    {
        let sandbox = Sandbox::default();
        let program = sandbox.build(SOURCE, &[&["-O2", "-fPIE"], &flags[..]].concat());
        sandbox.record_checked("t.rwk", &[&program]);
        assert_names_the_inlined_store(&sandbox.analyze("t.rwk", "out", &["--only", "dead_store"]));
    }
}

#[test]
fn code_is_placed_right_whichever_linker_laid_it_out() {
    for linker in ["gold", "lld"].iter().filter(|linker| installed(&format!("ld.{linker}"))) {
        let sandbox = Sandbox::default();
        let program = sandbox.build(SOURCE, &["-O2", "-g", &format!("-fuse-ld={linker}")]);
        sandbox.record_checked("t.rwk", &[&program]);
        assert_names_the_inlined_store(&sandbox.analyze("t.rwk", "out", &["--only", "dead_store"]));
    }
}

#[test]
fn names_are_found_in_a_supplement() {
    if !installed("dwz") {
        return;
    }
    for form in [&[][..], &["--dwarf-5"]] {
        let sandbox = Sandbox::default();
        let program = sandbox.build(SOURCE, &["-O2", "-g"]);
        fs::copy(sandbox.path(&program), sandbox.path("twin")).unwrap();
        sandbox.native(&[&["dwz", "-m", "common", &program, "twin"], form].concat()).success();
        assert!(sandbox.path("common").exists());
        sandbox.record_checked("t.rwk", &[&program]);
        assert_names_the_inlined_store(&sandbox.analyze("t.rwk", "out", &["--only", "dead_store"]));
    }
}

#[test]
fn without_dwarf_the_symbol_names_the_function() {
    let sandbox = Sandbox::default();
    sandbox.record_checked("t.rwk", &[&sandbox.build(SOURCE, &["-O2"])]);
    let site = dead_stores(&sandbox.analyze("t.rwk", "out", &[]), 20_000).site;
    assert_eq!((site.function.as_deref(), site.file, site.line), (Some("fill"), None, None));
}

#[test]
fn a_stripped_library_names_only_what_it_exports() {
    let sandbox = Sandbox::default();
    let flags = ["-O1", "-fno-toplevel-reorder", "-DLIBRARY", "-shared", "-fPIC", "-s"];
    let library = sandbox.build("library_waste.c", &flags);
    fs::rename(sandbox.path(&library), sandbox.path("libwaste.so")).unwrap();
    sandbox.record_checked("t.rwk", &[&sandbox.build("library_waste.c", &["./libwaste.so"])]);
    let results = sandbox.analyze("t.rwk", "out", &[]);
    // Each function's last store pairs with another instruction, or with none.
    for (count, function) in [(2999, Some("exported")), (4999, None)] {
        let site = dead_stores(&results, count).site;
        assert_eq!(site.module.as_deref(), Some("libwaste.so"));
        assert_eq!((site.function.as_deref(), site.line), (function, None));
    }
    let summary = sandbox.rewake(&["report", "out"]).success().text();
    assert!(summary.contains("libwaste.so+0x"), "{summary}");
}

#[test]
fn a_copied_trace_needs_no_binaries() {
    let (here, elsewhere) = (Sandbox::default(), Sandbox::default());
    let program = here.build(SOURCE, &["-O2", "-g"]);
    here.record_checked("t.rwk", &[&program]);
    let before = here.analyze("t.rwk", "out", &[]);
    fs::copy(here.path("t.rwk"), elsewhere.path("copy.rwk")).unwrap();
    for name in [&program, "t.rwk"] {
        fs::remove_file(here.path(name)).unwrap();
    }
    elsewhere.rewake(&["verify", "copy.rwk"]).success();
    let after = elsewhere.analyze("copy.rwk", "out", &[]);
    assert_names_the_inlined_store(&after);
    assert_same_tables(&before, &after);
}
