//! Each allocator's functions make and end blocks, inside a window and before it.

use std::fs;

use rewake_formats::tables::{ObjectRow, RedundancyRow, Text};

use crate::support::*;

const INTERFACES: &str = "objects/interfaces.cc";
const WHOLE: &[&str] = &[];
const WINDOW: &[&str] = &["--function", "window"];

/// A built program.
struct Program {
    sandbox: Sandbox,
    source: &'static str,
}

impl Program {
    /// None if the compiler or a library among the flags is missing.
    fn build(source: &'static str, flags: &[&str]) -> Option<Self> {
        let sandbox = Sandbox::default();
        let mut libraries = flags.iter().filter_map(|flag| flag.strip_prefix("-l"));
        if !installed("g++") || !libraries.all(has_library) {
            return None;
        }
        let compiler = if source.ends_with(".c") { "gcc" } else { "g++" };
        let path = source_path(source);
        let start = [compiler, "-O1", "-g", "-fno-builtin", "-w", "-o", "program", path.to_str()?];
        sandbox.native(&[&start, flags].concat()).success();
        Some(Self { sandbox, source })
    }

    fn objects(&self, recording: &[&str]) -> Vec<ObjectRow> {
        let mut record = self.sandbox.command(&[REWAKE, "record", "--force", "-o", "t.rwk"]);
        // The programs read blocks that have ended, so that memory must stay.
        record.env("MIMALLOC_ALLOW_DECOMMIT", "0").env("MIMALLOC_PURGE_DELAY", "-1");
        run(record.args(recording).args(["--", "./program"])).success();
        rows(&self.sandbox.analyze("t.rwk", "out", &["--force", "--only", "objects"]))
    }

    /// The objects that a line allocated.
    fn at<'a>(&self, objects: &'a [ObjectRow], line: i64) -> Vec<&'a ObjectRow> {
        let is_own = |file: &Text| file.ends_with(self.source);
        let is_there =
            |row: &&ObjectRow| row.site.line == Some(line) && row.site.file.iter().any(is_own);
        objects.iter().filter(is_there).collect()
    }

    fn marked<'a>(&self, objects: &'a [ObjectRow], marker: &str) -> Vec<&'a ObjectRow> {
        self.at(objects, line_of(self.source, marker))
    }
}

fn has_library(name: &str) -> bool {
    builds_with(&["g++", &format!("-l{name}")], "stdlib.h")
}

/// The numbered lines of one allocator's part of the program.
fn part(name: &str) -> Vec<(i64, String)> {
    let text = fs::read_to_string(source_path(INTERFACES)).unwrap();
    let lines = (1..).zip(text.lines().map(String::from));
    let own = lines.skip_while(|(_, line)| !line.ends_with(&format!("defined {name}"))).skip(1);
    own.take_while(|(_, line)| !line.starts_with("#elif")).collect()
}

/// Checks each marked line of a part, in a whole trace and in a window.
fn check(name: &str, flags: &[&str]) {
    let definition = format!("-D{name}");
    let all_flags = [&[&*definition, "-std=c++17", "-Wl,--no-as-needed"], flags].concat();
    let Some(program) = Program::build(INTERFACES, &all_flags) else { return };
    let [whole, window] = [WHOLE, WINDOW].map(|recording| program.objects(recording));
    let mut wrong = Vec::new();
    for (number, line) in part(name) {
        let (lives, ends) = (line.contains("MAKES("), line.contains("ENDS("));
        let size = match line.rsplit_once("// ").map(|(_, remark)| remark) {
            Some("whole pages") if flags.contains(&"-DWITHOUT_PVALLOC") => continue,
            Some("whole pages") => (number * 64 + 4095) / 4096 * 4096,
            Some("small") => number,
            Some("two bytes") => 2,
            _ => number * 64 - 32,
        };
        let figures = |objects| {
            let mut rows = program.at(objects, number);
            // `realpath` has buffers of its own.
            rows.retain(|row| !line.contains("realpath") || !row.object.contains("by libc."));
            Vec::from_iter(rows.iter().map(|row| (row.blocks, row.bytes, row.loads)))
        };
        let blocks = if line.ends_with("// twice") { 2 } else { usize::from(lives || ends) };
        // A line that resizes has made the old block in a function of its own.
        let is_right = match (lives || ends, line.contains("ALONE void *old")) {
            (true, _) => {
                figures(&whole) == vec![(1, size, i64::from(lives)); blocks]
                    && figures(&window) == vec![(1, size, 1); usize::from(lives)]
            }
            (_, true) => figures(&window).is_empty(),
            _ => true,
        };
        if !is_right {
            wrong.push(format!("{line}: {size} {:?} {:?}", figures(&whole), figures(&window)));
        }
    }
    assert!(wrong.is_empty(), "{name} {flags:?}:\n{}", wrong.join("\n"));
    // What an allocator reserves is no object.
    let is_mapping = |row: &&ObjectRow| row.source == "mmap" && row.bytes > 64 << 20;
    assert_eq!(whole.iter().find(is_mapping), None, "{name} {flags:?}");
}

#[test]
fn the_standard_functions_of_glibc() {
    check("STANDARD", &[]);
    check("STANDARD", &["-static"]);
}

#[test]
fn jemalloc() {
    check("STANDARD", &["-ljemalloc", "-DWITHOUT_PVALLOC"]);
    check("JEMALLOC", &["-ljemalloc"]);
    check("JEMALLOC", &["-static", "-Wl,--gc-sections", "-ljemalloc"]);
}

#[test]
fn mimalloc() {
    for part in ["STANDARD", "MIMALLOC", "HEAPS"] {
        check(part, &["-lmimalloc"]);
    }
}

#[test]
fn tcmalloc() {
    check("STANDARD", &["-ltcmalloc_minimal"]);
    check("TCMALLOC", &["-ltcmalloc_minimal"]);
    check("TCMALLOC", &["-static", "-Wl,--gc-sections", "-ltcmalloc_minimal"]);
}

#[test]
fn tbb() {
    check("STANDARD", &["-ltbbmalloc_proxy"]);
    check("TBB", &["-ltbbmalloc", "-ltbb"]);
}

#[test]
fn the_program_tries_every_function_in_the_headers() {
    // They give no block of the program's, or only work on Windows.
    let others = "mi_arena_area mi_register_deferred_free mi_wdupenv_s tc_version";
    let program = fs::read_to_string(source_path(INTERFACES)).unwrap();
    let sandbox = Sandbox::default();
    for (library, header, prefixes) in [
        (
            "jemalloc",
            "jemalloc/jemalloc.h",
            &["mallocx", "rallocx", "xallocx", "dallocx", "sdallocx"][..],
        ),
        ("mimalloc", "mimalloc.h", &["mi_"]),
        ("tcmalloc_minimal", "gperftools/tcmalloc.h", &["tc_"]),
        ("tbbmalloc", "oneapi/tbb/scalable_allocator.h", &["scalable_", "pool_"]),
    ] {
        if !builds_with(&["g++", &format!("-l{library}")], header) {
            continue;
        }
        let words = ["g++", "-std=c++17", "-E", "-P", "-include", header, "-xc++", "/dev/null"];
        let text = sandbox.native(&words).success().text();
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let mut checked = 0;
        for head in text.split('(') {
            let before = head.trim_end_matches(is_in_name);
            let name = &head[before.len()..];
            let result = before.replace(' ', "");
            let gives_memory = ["void*", "char*", "short*"].iter().any(|end| result.ends_with(end));
            let verbs = [
                "free",
                "delete",
                "destroy",
                "pool_reset",
                "memalign",
                "dup",
                "allocx",
                "reallocarr",
            ];
            let handles_memory = gives_memory || verbs.iter().any(|verb| name.contains(verb));
            if handles_memory
                && prefixes.iter().any(|prefix| name.starts_with(prefix))
                && !name.contains("stl_allocator")
                && !others.split(' ').any(|other| other == name)
            {
                assert!(program.contains(&format!("{name}(")), "{name} of {header} is not tried");
                checked += 1;
            }
        }
        assert!(checked >= 5, "{header}");
    }
}

#[test]
fn a_function_of_the_program_is_no_allocator_whatever_its_name() {
    for linking in ["-pie", "-static"] {
        let Some(program) = Program::build("objects/namesakes.cc", &[linking]) else { return };
        for (recording, expected) in [(WHOLE, 9), (WINDOW, 1)] {
            let objects = program.objects(recording);
            let is_own =
                |row: &&ObjectRow| row.site.file.iter().any(|file| file.ends_with(program.source));
            let own = objects.iter().filter(is_own).filter(|row| row.kind == "heap");
            let figures: Vec<_> = own.map(|row| (row.blocks, row.bytes, row.stores)).collect();
            assert_eq!(figures.len(), 9, "{linking} {recording:?} {figures:?}");
            assert!(figures.iter().all(|row| (row.0, row.1) == (1, 4096)), "{figures:?}");
            assert_eq!(figures.iter().filter(|row| row.2 == 100).count(), expected);
            assert_eq!(program.marked(&objects, "// never freed")[0].stores, 100);
        }
    }
}

#[test]
fn a_pool_takes_over_its_buffer_and_a_throw_makes_no_block() {
    let Some(program) = Program::build("objects/pools.cc", &["-ltbbmalloc", "-ltbb"]) else {
        return;
    };
    for recording in [WHOLE, WINDOW] {
        let objects = program.objects(recording);
        let pooled = program.marked(&objects, "// pooled");
        assert_eq!((pooled[0].blocks, pooled[0].bytes, pooled[0].stores), (3, 6000, 1));
        assert!(objects.iter().all(|row| row.bytes < 1 << 40), "{recording:?}");
        let buffer = objects.iter().find(|row| row.object == "buffer").unwrap();
        assert_eq!((buffer.blocks, buffer.complete), (1, false));
    }
}

#[test]
fn a_huge_reservation_is_one_object() {
    for bits in [41, 43] {
        let definition = format!("-DBITS={bits}");
        let Some(program) = Program::build("objects/reservation.c", &[&definition]) else { return };
        let objects = program.objects(WHOLE);
        let row = program.marked(&objects, "// reserved")[0];
        let size = 1i64 << bits;
        assert_eq!((row.blocks, row.bytes, row.stores), (1, size, 32));
        assert_eq!((row.untouched_bytes, row.stride), (size - 16 * 8, Some(size / 16)));

        let results = program.sandbox.analyze("t.rwk", "dead", &["--only", "dead_store"]);
        let dead = rows::<RedundancyRow>(&results).into_iter();
        let own = dead.filter(|dead| dead.object.as_deref() == Some(&row.object));
        assert_eq!(own.map(|dead| dead.count).sum::<i64>(), 16);
    }
}
