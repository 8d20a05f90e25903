//! A slice verifies and analyzes by itself, and shows what the whole trace shows of that part.

use rewake_formats::{
    tables::{ContextRow, RedundancyRow, ReuseRow},
    trace::{Site, Trace},
};

use crate::{
    exchange::{FLAGS, references},
    support::*,
};

/// Slices `from` into `s.rwk`, verifies that, and returns its instructions.
#[track_caller]
fn slice(sandbox: &Sandbox, from: &str, flags: &[&str]) -> u64 {
    sandbox.rewake(&[&["slice", from, "-o", "s.rwk", "--force"], flags].concat()).success();
    sandbox.rewake(&["verify", "s.rwk"]).success();
    sandbox.info("s.rwk")["instructions"].as_u64().unwrap()
}

/// The lines of instructions, with all their values.
fn listing(sandbox: &Sandbox, trace: &str) -> Vec<String> {
    let text = sandbox.rewake(&["dump", trace]).success().text();
    text.lines().filter(|line| !line.starts_with('#')).map(Into::into).collect()
}

#[test]
fn ranges_replay_with_the_same_values() {
    let sandbox = Sandbox::default();
    for source in
        ["signals/nested.c", "signals/fault_inside_rep_movs.c", "changing_code/rewrite_in_place.c"]
    {
        let program = sandbox.build(source, &FLAGS);
        let record = ["record", "--force", "--key-frames", "3000", "-o", "t.rwk", "--", &program];
        sandbox.rewake(&record).success();
        let whole = listing(&sandbox, "t.rwk");
        let size = whole.len();
        let ranges = [0..1, 700..701, 702..size / 2, size / 2 + 9..size - 300, size - 290..size];
        let spelled =
            ranges.each_ref().map(|range| format!("{}:{}", range.start, range.end)).join(",");
        let expected = ranges.map(|range| &whole[range]).concat();
        assert_eq!(slice(&sandbox, "t.rwk", &["--range", &spelled]), expected.len() as u64);
        assert!(listing(&sandbox, "s.rwk") == expected, "{source}");
        sandbox.analyze("s.rwk", "out", &["--force"]);

        let values = references(&sandbox, "s.rwk", &[], true);
        std::fs::rename(sandbox.path("s.rwk"), sandbox.path("first.rwk")).unwrap();
        slice(&sandbox, "first.rwk", &["--skip", "2", "--limit", "500"]);
        assert!(listing(&sandbox, "s.rwk") == expected[2..502], "{source}");

        slice(&sandbox, "t.rwk", &["--addresses-only"]);
        std::fs::rename(sandbox.path("s.rwk"), sandbox.path("bare.rwk")).unwrap();
        for from in ["t.rwk", "bare.rwk"] {
            slice(&sandbox, from, &["--range", &spelled, "--addresses-only"]);
            assert!(references(&sandbox, "s.rwk", &[], true) == values, "{source} from {from}");
        }
    }
}

#[test]
fn a_function_keeps_its_callers() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("contexts/window.c", &FLAGS);
    sandbox.record("t.rwk", &[&program]).success();
    sandbox
        .rewake(&["record", "--function", "chosen", "-o", "direct.rwk", "--", &program])
        .success();
    assert_eq!(
        slice(&sandbox, "t.rwk", &["--function", "chosen"]),
        sandbox.info("direct.rwk")["instructions"]
    );
    let results = sandbox.analyze("s.rwk", "out", &["--only", "silent_store"]);
    let contexts = rows::<ContextRow>(&results);
    let caller = |row: &RedundancyRow| {
        let call = &contexts[row.context_id as usize];
        contexts[call.parent_id? as usize].site.function.clone()
    };
    let found = rows::<RedundancyRow>(&results);
    let callers: Vec<_> = found.iter().filter_map(caller).collect();
    assert!(
        ["left", "right"].iter().all(|name| callers.iter().any(|caller| caller == name)),
        "{callers:?}"
    );
    sandbox
        .rewake(&["slice", "t.rwk", "-o", "x", "--function", "chosn"])
        .refusal(1, &["nearest names are chosen"]);
    sandbox
        .rewake(&["slice", "t.rwk", "-o", "x", "--skip", "1e12"])
        .refusal(1, &["a range starts at"]);
    assert!(!sandbox.path("x").exists());
}

#[test]
fn threads_can_be_left_out() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("contexts/openmp.c", &["-O2", "-fopenmp"]);
    let record = [REWAKE, "record", "-o", "t.rwk", "--", &program];
    run(sandbox.command(&record).env("OMP_WAIT_POLICY", "passive")).success();
    let trace = Trace::open(&sandbox.path("t.rwk")).unwrap();
    let expected: u64 =
        trace.threads()[2].segments.iter().map(|segment| segment.instructions()).sum();
    assert_eq!(slice(&sandbox, "t.rwk", &["--thread", "2"]), expected);
    assert_eq!(sandbox.info("s.rwk")["threads"], 1);
    let results = sandbox.analyze("s.rwk", "out", &["--only", "dead_store,reuse"]);
    assert!(results.info().skipped["dead_store"].contains("lacks some of the program's threads"));
    let half = (trace.instructions() / 2).to_string();
    assert_eq!(slice(&sandbox, "t.rwk", &["--skip", &half, "--limit", "300k"]), 300_000);
    slice(&sandbox, "t.rwk", &["--function", "right"]);
    assert_eq!(sandbox.info("s.rwk")["threads"], 3);
    sandbox.rewake(&["slice", "t.rwk", "-o", "x", "--thread", "3"]).refusal(1, &["no thread 3"]);
}

/// The file, and all that is compressed in it.
fn unpacked(file: &[u8]) -> Vec<u8> {
    let mut all = file.to_vec();
    for start in (0..file.len()).filter(|&at| file[at..].starts_with(&[0x28, 0xb5, 0x2f, 0xfd])) {
        let mut frame = zstd::Decoder::new(&file[start..]).unwrap().single_frame();
        _ = std::io::copy(&mut frame, &mut all);
    }
    all
}

#[test]
fn addresses_only_hides_the_input_and_keeps_the_locality() {
    let sandbox = Sandbox::default();
    let secrets =
        ["a-private-argument", "a-private-variable", "a-private-content", "a-private-file"];
    let program = sandbox.build("map_file.c", &FLAGS);
    std::fs::write(sandbox.path(secrets[3]), secrets[2]).unwrap();
    let record = [REWAKE, "record", "-o", "t.rwk", "--", &program, secrets[3], secrets[0]];
    run(sandbox.command(&record).env("SECRET", secrets[1])).success();
    slice(&sandbox, "t.rwk", &["--addresses-only"]);
    for (trace, has_secrets) in [("t.rwk", true), ("s.rwk", false)] {
        let text = unpacked(&std::fs::read(sandbox.path(trace)).unwrap());
        for secret in secrets {
            assert_eq!(String::from_utf8_lossy(&text).contains(secret), has_secrets, "{secret}");
        }
    }
    let [whole, bare] =
        ["t", "s"].map(|name| sandbox.analyze(&format!("{name}.rwk"), name, &["--only", "reuse"]));
    assert!(rows::<ReuseRow>(&whole) == rows::<ReuseRow>(&bare));
    sandbox.rewake(&["report", "s"]).success();
}

const SECRET: &[u8] = b"hunter22";

fn holds(sandbox: &Sandbox, file: &str, bytes: &[u8]) -> bool {
    let all = unpacked(&std::fs::read(sandbox.path(file)).unwrap());
    all.windows(bytes.len()).any(|window| window == bytes)
}

/// How many instructions of the modules whose paths have `name` have their bytes, and how many have not.
fn code_of(sandbox: &Sandbox, trace: &str, name: &str) -> (usize, usize) {
    let trace = Trace::open(&sandbox.path(trace)).unwrap();
    let path =
        |site: &Site| String::from_utf8_lossy(&trace.modules()[site.module.unwrap().index()].path);
    let sites = trace.code().sites().iter().filter(|site| path(site).contains(name));
    let (without, with): (Vec<&Site>, _) = sites.partition(|site| site.bytes().is_empty());
    (with.len(), without.len())
}

fn secret_in_code() -> (Sandbox, String) {
    let sandbox = Sandbox::default();
    let include = format!("-I{}", source_path("").display());
    sandbox.build("changing_code/secret_library.c", &["-shared", "-fPIC", "-g"]);
    let program = sandbox.build("changing_code/secret_in_code.c", &[&include]);
    std::fs::write(sandbox.path("secret"), SECRET).unwrap();
    (sandbox, program)
}

#[test]
fn addresses_only_hides_the_input_that_got_into_code() {
    for how in ["before", "after", "proc", "anonymous", "memfd", "file"] {
        let (sandbox, program) = secret_in_code();
        sandbox.record("t.rwk", &[&program, how]).success();
        assert!(holds(&sandbox, "t.rwk", &[b"\x48\xb8", SECRET].concat()), "{how}");
        slice(&sandbox, "t.rwk", &["--addresses-only"]);
        assert!(!holds(&sandbox, "s.rwk", SECRET), "{how}");
        let is_patched = ["before", "after", "proc"].contains(&how);
        assert_eq!(
            code_of(&sandbox, "s.rwk", "secret_in_code").1,
            usize::from(is_patched),
            "{how}"
        );
        assert_eq!(code_of(&sandbox, "s.rwk", "libc.so"), code_of(&sandbox, "t.rwk", "libc.so"));

        // Without the files, only the trace can tell.
        std::fs::remove_file(sandbox.path(&program)).unwrap();
        _ = std::fs::remove_file(sandbox.path("hunter22.so"));
        slice(&sandbox, "t.rwk", &["--addresses-only", "--limit", "9"]);
        assert!(!holds(&sandbox, "s.rwk", SECRET), "{how}, without the files");
        assert_eq!(code_of(&sandbox, "s.rwk", "secret_in_code").0 == 0, is_patched, "{how}");
    }
}

#[test]
fn addresses_only_hides_a_patch_from_before_the_window() {
    let (sandbox, program) = secret_in_code();
    sandbox.rewake(&["record", "-o", "t.rwk", "--function", "slot", &program, "before"]).success();
    assert!(holds(&sandbox, "t.rwk", SECRET));
    slice(&sandbox, "t.rwk", &["--addresses-only"]);
    assert!(!holds(&sandbox, "s.rwk", SECRET));
    std::fs::remove_file(sandbox.path(&program)).unwrap();
    slice(&sandbox, "t.rwk", &["--addresses-only"]);
    assert!(!holds(&sandbox, "s.rwk", SECRET));
}

#[test]
fn addresses_only_hides_relocated_text() {
    let sandbox = Sandbox::default();
    let program = sandbox.build("changing_code/relocated_text.c", &["-pie", "-Wl,-z,notext"]);
    let address: u64 = sandbox.record("t.rwk", &[&program]).success().text().parse().unwrap();
    let instruction = [&b"\x48\xb8"[..], &address.to_le_bytes()].concat();
    assert!(holds(&sandbox, "t.rwk", &instruction));
    slice(&sandbox, "t.rwk", &["--addresses-only"]);
    assert!(!holds(&sandbox, "s.rwk", &instruction));
    assert_eq!(code_of(&sandbox, "s.rwk", "relocated_text").1, 1);
}
