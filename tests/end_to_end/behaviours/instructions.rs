//! Instructions that are hard to translate or to replay.

use super::*;

/// `forms.h` prints addresses, and its programs reach their data with 32 bits.
const FIXED: &[&str] = &["-no-pie"];

behaviours! {
    accesses.flags(FIXED);
    accesses_fault = accesses.flags(FIXED).arguments(&["forbidden"]);
    accesses_fault_on_write = accesses.flags(FIXED).arguments(&["read-only"]);
    accesses_fault_half_way = accesses.flags(FIXED).arguments(&["forbidden", "straddling"]);
    accesses_straddle_4_gib = accesses.flags(FIXED).arguments(&["allowed", "straddling"]);
    lanes.flags(FIXED);
    lanes_fault = lanes.flags(FIXED).arguments(&["forbidden"]);
    lanes_fault_on_write = lanes.flags(FIXED).arguments(&["read-only"]);
    lanes_straddle_4_gib = lanes.flags(FIXED).arguments(&["allowed", "straddling"]);
    strings.flags(FIXED);
    strings_fault = strings.flags(FIXED).arguments(&["forbidden"]);
    strings_straddle_4_gib = strings.flags(FIXED).arguments(&["allowed", "straddling"]);
    addressing.flags(FIXED);
    control.flags(FIXED);
    between_blocks.flags(FIXED);
    between_blocks_fault = between_blocks.flags(FIXED).arguments(&["forbidden"]);
    between_blocks_fault_on_write = between_blocks.flags(FIXED).arguments(&["read-only"]);
    between_blocks_small_mirror = between_blocks.flags(FIXED).limited(&["-v 1000000"]);
    traps.flags(FIXED);
    flags.flags(FIXED);
    floating_point.flags(FIXED);
    masked_lanes_unmapped.flags(&["-mavx2"]);
    aliases_4_gib_apart;
    bit_test_far;
    random_and_time;
    vdso;
    xsave;
    avx512;
    avx512_native = avx512.options(&["--cpu", "native"]);
    avx512_not_reached;
}

#[test]
fn cpuid_shows_v3_unless_asked_for_all() {
    let sandbox = Sandbox::default();
    let program = build(&sandbox, "instructions/cpuid.c", &[]);
    let native = sandbox.native(&[&program]).success().text();
    for (cpu, hidden) in [("v3", &["tsx", "avx512", "amx", "sse4a"][..]), ("native", &["tsx"])] {
        let shown = native.lines().filter(|line| !hidden.contains(line));
        let ran = sandbox.rewake(&["record", "-o", cpu, "--cpu", cpu, &program]).success();
        assert_eq!(ran.text().lines().collect::<Vec<_>>(), shown.collect::<Vec<_>>());
        sandbox.rewake(&["verify", cpu]).success();
    }
}

#[test]
fn functions_chosen_at_load_time_have_their_names() {
    let sandbox =
        Behaviour::of("instructions/ifunc").flags(&["-fno-builtin", "-lm"]).check().unwrap();
    let results = sandbox.analyze(TRACE, "out", &["--only", "triviality"]);
    let busy = functions_run(&results, 5000);
    for names in [&["memcpy", "memmove"][..], &["strlen"], &["sin"]] {
        let is_named = |function: &String| {
            !function.contains("@plt") && names.iter().any(|name| function.contains(name))
        };
        assert!(busy.iter().any(is_named), "{names:?} in {busy:?}");
    }
}
