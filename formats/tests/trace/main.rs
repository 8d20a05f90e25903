//! The trace container, through its public interface and as bytes.

mod code;
mod frames;
mod limits;
mod round_trip;
mod wire;

use rewake_formats::trace::*;

const SPACE: Metadata = Metadata::Space(SpaceStart { copy_of: None });

const THREAD: ThreadStart = ThreadStart {
    process: ProcessId(0),
    space: SpaceId(0),
    pid: 7,
    tid: 8,
    parent: None,
    memory: Inheritance::New,
    stack_low: 0x10,
    stack_high: 0x20,
    fs_base: 0,
};

const END: Event = Event::End { reason: EndReason::Exit, digest: None };

/// A trace that has an address space and a thread.
fn writer() -> TraceWriter<Vec<u8>> {
    let mut writer = TraceWriter::new(Vec::new(), &Header::default()).unwrap();
    writer.metadata(&SPACE).unwrap();
    writer.metadata(&Metadata::Thread(THREAD)).unwrap();
    writer
}

fn key_frame(round: u32, time: u64) -> Event {
    Event::KeyFrame(Box::new(KeyFrame { round, time, mirror_bits: 12, ..KeyFrame::default() }))
}

/// A frame's bytes.
fn frame(kind: u32, payload: &[u8]) -> Vec<u8> {
    let head = [kind, payload.len() as u32].map(u32::to_le_bytes);
    let checksum = crc32fast::hash(&[head.as_flattened(), payload].concat());
    [head.as_flattened(), &checksum.to_le_bytes(), payload].concat()
}

/// Where each frame of a sound file starts, and its kind.
fn frames(file: &[u8]) -> Vec<(usize, u32)> {
    let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let next = |&at: &usize| Some(at + 12 + word(at + 4) as usize).filter(|&at| at < file.len());
    std::iter::successors(Some(12), next).map(|at| (at, word(at))).collect()
}

/// The file so far, without an index, so that more frames can follow.
fn unfinished(writer: TraceWriter<Vec<u8>>) -> Vec<u8> {
    let size = writer.size() as usize;
    writer.finish().unwrap()[..size].to_vec()
}

/// Every record of a trace, as text.
fn records(trace: &Trace) -> Result<Vec<(u64, String)>, TraceError> {
    let mut all = Vec::new();
    for segment in trace.segments() {
        let mut reader = trace.read(segment)?;
        while let Some((position, record)) = reader.current() {
            all.push((position, format!("{record:?}")));
            reader.advance()?;
        }
    }
    Ok(all)
}

/// Reads all of a file, which must fail with these words.
#[track_caller]
fn assert_refused(file: Vec<u8>, words: &str) {
    let error = Trace::from_bytes(file).and_then(|trace| records(&trace)).err();
    let message = error.expect("it is refused").to_string();
    assert!(message.contains(words), "{message}");
}
