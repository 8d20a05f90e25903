//! `verify` notices when replay computes one instruction otherwise than the real CPU did.
//!
//! The trace is copied with one instruction swapped for another. To replay, that is the same as a
//! wrong model of the first, and every checksum in the file is still right.

use std::fs::File;

use rewake_formats::trace::*;

use crate::support::Sandbox;

const ROTATE_RIGHT: [u8; 3] = [0x48, 0xd1, 0xcb];
const ROTATE_LEFT: [u8; 3] = [0x48, 0xd1, 0xc3];
const ITS_POSITION: u64 = 3_000_002;

/// Copies the trace of a static program with one thread, with other bytes for its `ror`.
fn copy(sandbox: &Sandbox, from: &str, to: &str, rotation: [u8; 3]) {
    let trace = Trace::open(&sandbox.path(from)).unwrap();
    let file = File::create(sandbox.path(to)).unwrap();
    let mut writer = TraceWriter::new(file, trace.header()).unwrap();
    let thread = trace.threads()[0].start.clone();
    let space = thread.space;
    let run = |site: &Site| {
        let bytes = if site.bytes() == ROTATE_RIGHT { &rotation } else { site.bytes() }.to_vec();
        let capture = trace.code().find(space, site.address, u32::MAX).unwrap().capture;
        let captures = capture.map(|capture| (0, capture)).into_iter().collect();
        let lengths = vec![bytes.len() as u8];
        CodeRun { address: site.address, lengths, bytes, captures, ..CodeRun::default() }
    };
    let runs = trace.code().sites().iter().map(run).collect();
    writer.metadata(&Metadata::Space(SpaceStart { copy_of: None })).unwrap();
    writer.metadata(&Metadata::Thread(thread)).unwrap();
    writer.metadata(&Metadata::Code(CodeRuns { space, runs })).unwrap();
    let mut encoder = ChunkEncoder::new(ThreadId(0));
    for segment in trace.segments() {
        let mut reader = trace.read(segment).unwrap();
        while let Some((position, record)) = reader.current() {
            encoder.push(position, &record);
            encoder.capture(reader.capture(reader.captures_left()).unwrap());
            reader.advance().unwrap();
        }
        encoder.count_captured(segment.captured);
        writer.chunk(&encoder.take()).unwrap();
    }
    writer.finish().unwrap();
}

#[test]
fn verify_says_between_which_positions_a_model_went_wrong() {
    let sandbox = Sandbox::default();
    sandbox.record_checked("real.rwk", &[&sandbox.build("sum_to_a_million.s", &[])]);
    copy(&sandbox, "real.rwk", "same.rwk", ROTATE_RIGHT);
    sandbox.rewake(&["verify", "same.rwk"]).success();

    copy(&sandbox, "real.rwk", "wrong.rwk", ROTATE_LEFT);
    let failed = sandbox.rewake(&["verify", "wrong.rwk"]);
    failed.refusal(1, &["thread 0", "registers differ"]);
    let leading_number = |text: &str| text.split([' ', ';']).next().unwrap().parse().unwrap();
    let positions: Vec<u64> =
        failed.stderr.split("position ").skip(1).map(leading_number).collect();
    let [noticed, last_good] = positions[..] else { panic!("{}", failed.stderr) };
    assert!((last_good..noticed).contains(&ITS_POSITION), "{}", failed.stderr);
    assert!(noticed - last_good <= MAX_RECORD_DISTANCE, "{}", failed.stderr);
}
