//! Sites get their names from the trace alone.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use rewake_formats::tables::{RedundancyRow, Results, SiteColumns, SiteRow};

use crate::support::{
    REWAKE, Sandbox, assert_same_tables, installed, line_of, rows, run, source_path,
};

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

/// Links `inlined_waste` with a compiler of choice.
fn link(sandbox: &Sandbox, command: &[&str], sources: &[&str]) {
    let mut compiler = sandbox.command(command);
    compiler
        .args(["-O2", "-fno-unroll-loops", "-o", "inlined_waste"])
        .args(sources.iter().map(|name| source_path(name)));
    run(&mut compiler).success();
}

/// The results of `fill` alone.
fn results_of(sandbox: &Sandbox, program: &str) -> Results {
    sandbox.rewake(&["record", "--force", "-o", "t.rwk", "--function", "fill", program]).success();
    sandbox.analyze("t.rwk", "out", &["--force", "--only", "dead_store"])
}

fn compilers() -> impl Iterator<Item = &'static str> {
    ["gcc", "clang"].into_iter().filter(|compiler| installed(compiler))
}

#[test]
fn discarded_code_names_nothing() {
    let linkers = ["bfd", "gold", "lld"].iter().filter(|name| installed(&format!("ld.{name}")));
    for (linker, compiler) in linkers.flat_map(|linker| compilers().map(move |c| (linker, c))) {
        let sandbox = Sandbox::default();
        let linker = format!("-fuse-ld={linker}");
        let dropped = "names/discarded.c";
        for (flags, sources) in [
            (["-gdwarf-4", "-ffunction-sections", "-DWITH_WASTE"], &[dropped][..]),
            (["-gdwarf-5", "-ffunction-sections", "-DWITH_WASTE"], &[dropped]),
            (["-gdwarf-4", "-ffunction-sections", "-DALONE"], &[dropped, SOURCE]),
            (["-gdwarf-5", "-fno-function-sections", "-DALONE"], &[dropped, SOURCE]),
        ] {
            link(
                &sandbox,
                &[&[compiler, &linker, "-Wl,--gc-sections"], &flags[..]].concat(),
                sources,
            );
            let results = results_of(&sandbox, "./inlined_waste");
            assert_names_the_inlined_store(&results);
            for SiteRow { site, .. } in rows(&results) {
                assert!(site.file.unwrap().ends_with(SOURCE), "{compiler} {linker} {flags:?}");
            }
        }
    }
}

#[test]
fn a_call_in_a_block_is_not_taken_for_part_of_the_call_before() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("names/blocks.c", &["-O1", "-g", "-static"]);
    sandbox.record_checked("t.rwk", &[&program]);
    let site = dead_stores(&sandbox.analyze("t.rwk", "out", &["--only", "dead_store"]), 1000).site;
    assert_eq!(site.function.as_deref(), Some("late"));
    assert_eq!(site.outer_line, Some(line_of("names/blocks.c", "late(copy)")));
}

#[test]
fn split_dwarf_is_read_loose_moved_or_packed() {
    for compiler in compilers() {
        for (version, packer) in [("-gdwarf-4", "dwp"), ("-gdwarf-5", "llvm-dwp")] {
            let (built, moved) = (Sandbox::default(), Sandbox::default());
            link(&built, &[compiler, version, "-gsplit-dwarf"], &["names/discarded.c", SOURCE]);
            let mut parts = built.list(".");
            parts.retain(|name| name.ends_with(".dwo"));
            fs::copy(built.path("inlined_waste"), moved.path("inlined_waste")).unwrap();
            assert_names_the_inlined_store(&results_of(&moved, "./inlined_waste"));

            for name in &parts {
                fs::rename(built.path(name), moved.path(name)).unwrap();
            }
            assert_names_the_inlined_store(&results_of(&moved, "./inlined_waste"));
            // Without them there are lines, but no inline frames.
            let site = dead_stores(&results_of(&built, "./inlined_waste"), 20_000).site;
            assert_eq!(site.function.as_deref(), Some("fill"));
            assert_eq!(site.line, Some(line_of(SOURCE, "the dead store")));

            // Neither packer takes gcc's DWARF 5 on Debian 12.
            if (compiler, version) != ("gcc", "-gdwarf-5") && installed(packer) {
                let mut pack = moved.command(&[packer, "-o"]);
                run(pack.arg(built.path("inlined_waste.dwp")).args(&parts)).success();
                assert_names_the_inlined_store(&results_of(&built, "./inlined_waste"));
            }
        }
    }
}

/// Serves requests on loopback, each with its first line, and gives the URL.
fn serve(mut answer: impl FnMut(&str, TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            answer(request.first().map_or("", String::as_str), stream);
        }
    });
    url
}

/// A server that has one debug file.
fn serve_file(build_id: &str, file: Vec<u8>) -> String {
    let wanted = format!("GET /buildid/{build_id}/debuginfo ");
    serve(move |request, mut stream| {
        let (status, body) =
            if request.starts_with(&wanted) { (200, &file[..]) } else { (404, &[][..]) };
        let length = body.len();
        let head =
            format!("HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
    })
}

#[test]
fn debuginfod_is_asked_and_may_fail() {
    // The client library comes with this tool.
    if !installed("debuginfod-find") {
        return;
    }
    const BUILD_ID: &str = "0123456789abcdef0123456789abcdef01234567";
    let sandbox = Sandbox::default();
    let unrelated = fs::read(sandbox.path(&sandbox.build(SOURCE, &["-O1", "-g"]))).unwrap();
    let program = sandbox.build(SOURCE, &["-O2", "-g", &format!("-Wl,--build-id=0x{BUILD_ID}")]);
    let whole = fs::read(sandbox.path(&program)).unwrap();
    sandbox.native(&["strip", "--strip-debug", &program]).success();
    let record = |urls: &str, cache: &str| {
        let mut command = sandbox.command(&[REWAKE, "record", "--force", "-o", "t.rwk"]);
        command.args(["--function", "fill", &program]).env("no_proxy", "127.0.0.1");
        command.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", sandbox.path(cache));
        run(command.env("DEBUGINFOD_TIMEOUT", "2")).success();
        sandbox.analyze("t.rwk", "out", &["--force", "--only", "dead_store"])
    };
    let mut held = Vec::new();
    let silent = serve(move |_, stream| held.push(stream));
    let dripping = serve(|_, mut stream| {
        let _ = stream.write_all(b"HTTP/1.1 200 -\r\nContent-Length: 99999999\r\n\r\n");
        while stream.write_all(&[0; 10_000]).is_ok() {
            thread::sleep(std::time::Duration::from_millis(150));
        }
    });
    let wrong = serve_file(BUILD_ID, unrelated);
    for (url, cache) in [(&silent, "cache"), (&dripping, "cache"), (&wrong, "other")] {
        let site = dead_stores(&record(url, cache), 20_000).site;
        assert_eq!((site.function.as_deref(), site.line), (Some("fill"), None));
    }
    let both = format!("{silent} {}", serve_file(BUILD_ID, whole));
    assert_names_the_inlined_store(&record(&both, "cache"));
    // Now it is in the cache.
    assert_names_the_inlined_store(&record(&silent, "cache"));
}

#[test]
fn a_reused_address_has_the_name_that_it_had_at_the_time() {
    let sandbox = Sandbox::default();
    let include = source_path("");
    let program =
        sandbox.build("names/jit.c", &["-O1", "-static", "-I", include.to_str().unwrap()]);
    let dead_stores_by_function = |trace| {
        let mut counts = BTreeMap::<String, i64>::new();
        let results = sandbox.analyze(trace, "out", &["--force", "--only", "dead_store"]);
        for row in rows::<RedundancyRow>(&results) {
            if row.site.module.as_deref() == Some("[generated]") {
                *counts.entry(row.site.function.unwrap().to_string()).or_default() += row.count;
            }
        }
        Vec::from_iter(counts.iter().map(|(function, count)| format!("{function} {count}")))
    };
    for arguments in [&[][..], &["unbuffered"]] {
        let record = [&["record", "--force", "-o", "t.rwk", &program], arguments].concat();
        fs::remove_file(sandbox.rewake(&record).success().text()).unwrap();
        let expected = ["first 1000", "inside 4000", "longer 3000", "second_of_the_same_size 2000"];
        assert_eq!(dead_stores_by_function("t.rwk"), expected, "{arguments:?}");

        for (name, stores) in [("first", 1000), ("longer", 3000)] {
            sandbox.rewake(&["slice", "t.rwk", "--force", "-o", "s", "--function", name]).success();
            assert_eq!(dead_stores_by_function("s"), [format!("{name} {stores}")]);
        }
    }
}

#[test]
fn a_window_opens_for_a_function_that_only_debugging_information_names() {
    let sandbox = Sandbox::default();
    let program = sandbox.build(SOURCE, &["-O2", "-g"]);
    let window = |name| {
        sandbox
            .rewake(&["record", "--force", "-o", "t.rwk", "--function", name, &program])
            .success();
        sandbox.info("t.rwk")["instructions"].as_u64().unwrap()
    };
    let size = window("fill");
    assert_eq!(window("put"), size);
    sandbox.native(&["objcopy", "--only-keep-debug", &program, "debug"]).success();
    sandbox.native(&["objcopy", "--strip-all", "--add-gnu-debuglink=debug", &program]).success();
    assert_eq!(["fill", "put"].map(window), [size; 2]);
}

#[test]
fn a_source_map_shows_the_line_or_says_why_not() {
    for built_in in ["/usr/src/project", "/build/out/../project", "./project"] {
        let sandbox = Sandbox::default();
        let here = source_path(SOURCE).parent().unwrap().display().to_string();
        let flag = format!("-fdebug-prefix-map={here}={built_in}");
        let mut cc = sandbox.command(&["cc", "-O2", "-g", &flag, SOURCE, "-o"]);
        run(cc.arg(sandbox.path("program")).current_dir(&here)).success();
        results_of(&sandbox, "./program");
        let report = |old: &str, new: &str| {
            let mut command = sandbox.command(&[REWAKE, "report", "out", "--source-map"]);
            run(command.arg(format!("{old}={new}")).env("COLUMNS", "999")).success().text()
        };
        let old = built_in.replace("out/../", "").replace("./", "");
        let text = report(&old, &here);
        assert!(text.contains("the dead store") && text.contains("may not be the one"), "{text}");
        let text = report(&old, ".");
        assert!(text.contains(&format!("{built_in}/{SOURCE} was not found where")), "{text}");
        let text = report("/elsewhere", &here);
        assert!(text.contains("starts with no OLD"), "{text}");
    }
}
