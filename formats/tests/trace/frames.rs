//! Files that are cut, changed, or from a later release.

use super::{
    round_trip::{Sample, sample},
    *,
};

fn small() -> Sample {
    sample(&mut fastrand::Rng::with_seed(3), 8)
}

/// Checks that `file` gives exactly the frames of the sample that end by `size`.
#[track_caller]
fn assert_holds(sample: &Sample, file: Vec<u8>, size: usize) {
    let frames = frames(&sample.file);
    let whole = frames[1..frames.len() - 1].iter().map(|frame| frame.0).rfind(|&end| end <= size);
    let trace = Trace::from_bytes(file).unwrap_or_else(|error| panic!("at {size}: {error}"));
    assert_eq!(Some(trace.whole_size() as usize), whole, "at {size}");
    assert!(!trace.complete());
    let count = sample.chunks.iter().rfind(|chunk| chunk.0 <= size).map_or(0, |chunk| chunk.1);
    assert_eq!(records(&trace).unwrap(), sample.records[..count], "at {size}");
    trace.check_frames().unwrap();
}

#[test]
fn a_cut_at_any_byte_leaves_the_whole_frames() {
    let sample = small();
    let header_end = frames(&sample.file)[1].0;
    for size in 0..sample.file.len() {
        let file = sample.file[..size].to_vec();
        match size {
            ..8 => assert_refused(file, "not a Rewake trace"),
            _ if size < header_end => assert_refused(file, "cut before its header ends"),
            _ => assert_holds(&sample, file, size),
        }
    }
}

#[test]
fn zeros_from_any_byte_on_are_a_cut() {
    let sample = small();
    for size in frames(&sample.file)[1].0..sample.file.len() {
        let mut file = sample.file[..size].to_vec();
        file.resize(sample.file.len() + 100, 0);
        let same = file.iter().zip(&sample.file).take_while(|(a, b)| a == b).count();
        assert_holds(&sample, file, same);
    }
}

#[test]
fn no_changed_byte_goes_unnoticed() {
    let sample = small();
    for at in 0..sample.file.len() {
        let mut file = sample.file.clone();
        file[at] ^= 1 << (at % 8);
        let trace = Trace::from_bytes(file);
        assert!(!trace.is_ok_and(|t| t.complete() && t.check_frames().is_ok()), "at {at}");
    }
}

#[test]
fn an_unknown_frame_is_skipped_only_if_it_is_optional() {
    let outcome = frame(11, &zstd::bulk::compress(&[0, 3], 1).unwrap());
    let with = |kind| [unfinished(writer()), frame(kind, b"new"), outcome.clone()].concat();
    let trace = Trace::from_bytes(with(1 << 31 | 99)).unwrap();
    assert_eq!(trace.outcome(), Some(Outcome::Exited(3)));
    assert_refused(with(99), "needs a newer rewake (frame kind 99)");
    assert_refused(with(1), "out of place");
}

#[test]
fn a_later_format_version_needs_a_newer_rewake() {
    let mut file = small().file;
    file[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    assert_refused(file, "needs a newer rewake (format version 2)");
}

#[test]
fn a_long_trace_has_its_index_in_pieces() {
    // With the first three frames, the middle count fills the second piece exactly.
    for count in [8188, 8189, 8190] {
        let mut writer = writer();
        (1..=count).for_each(|time| {
            writer.metadata(&Metadata::Clock(ClockTie { time, unix_nanos: 0 })).unwrap()
        });
        let file = writer.finish().unwrap();
        let pieces = frames(&file).iter().filter(|(_, kind)| *kind == 13).count();
        assert_eq!(pieces, if count == 8188 { 2 } else { 3 });
        let trace = Trace::from_bytes(file).unwrap();
        trace.check_frames().unwrap();
        assert!(trace.complete() && trace.threads().len() == 1);
        assert_eq!(trace.last_clock().time, count);
    }
}
