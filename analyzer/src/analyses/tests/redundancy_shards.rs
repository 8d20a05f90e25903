//! Redundancy in time slices against the uncut run.

use fastrand::Rng;
use rewake_formats::{tables::RedundancyRow, trace::AccessKind};

use super::{
    scopes::{self, STACK_TOP},
    script::{Item, Script, only},
    shards::assert_shards_equal_whole,
    streams,
};

const KINDS: &[&str] = &["dead_store", "silent_store", "redundant_load", "redundant_zero"];

#[track_caller]
fn check(script: &Script, shards: u32) {
    assert_shards_equal_whole(script, &only(KINDS), shards);
}

#[test]
fn random_accesses_and_events_pair_across_the_cuts() {
    for seed in 0..24 {
        let mut script = streams::random(seed, 1 + seed as usize % 3, 900, 1 + seed % 2);
        (0..).zip(&mut script.threads).for_each(|(space, thread)| thread.space = space);
        check(&script, [2, 3, 9][seed as usize / 8]);
    }
}

#[test]
fn scopes_and_frames_reach_across_the_cuts() {
    let (mut cuts, mut reused) = (0, 0);
    for seed in 0..24 {
        let (mut script, rng) = (scopes::random(seed).0, &mut Rng::with_seed(seed));
        let segments = &mut script.threads[0].segments;
        cuts += segments.len() - 1;
        for item in segments.iter_mut().flat_map(|segment| &mut segment.items) {
            if let Item::Touch(touch) = item {
                touch.kind = if rng.u8(..3) == 0 { AccessKind::Store } else { AccessKind::Load };
                touch.address =
                    if rng.bool() { STACK_TOP - 18 * rng.u64(1..16) } else { rng.u64(..60) };
            }
        }
        check(&script, 2 + seed as u32 % 5);
        let rows = script.analyze(1, &only(KINDS)).rows::<RedundancyRow>();
        reused += rows.iter().filter(|row| row.class == "reused").count();
    }
    assert!(cuts > 24 && reused > 100, "{cuts} cuts and {reused} rows");
}
