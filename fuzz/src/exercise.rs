//! Does to a file what the commands do, and checks that they agree about it.

use std::{fmt::Display, io, num::NonZeroUsize};

use rewake_analyzer::{Options, Watchers, analyze};
use rewake_formats::{
    exchange::export::{Champsim, Drmemtrace, RecordLayout},
    trace::Trace,
};
use rewake_replay::{DumpOptions, Export, ReplayError, SliceOptions, dump, slice, source, verify};

/// A longer trace is only opened, since replaying it would take the time of many short ones.
const MAX_INSTRUCTIONS: u64 = 5000;

/// How far a file got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Unreadable,
    TooLong,
    Refused,
    Replayed,
}

/// Opens, verifies and lists a file, and perhaps analyzes, exports and slices it. Panics on any fault.
pub fn exercise(file: Vec<u8>, analyzes: bool) -> Verdict {
    let Some(trace) = checked(Trace::from_bytes(file)) else { return Verdict::Unreadable };
    assert!(trace.captured_instructions() <= trace.instructions());
    assert!(trace.whole_size() <= trace.size() && trace.thread_count() <= trace.threads().len());
    if trace.instructions() > MAX_INSTRUCTIONS {
        return Verdict::TooLong;
    }
    let jobs = NonZeroUsize::MIN;
    let verified = verify(&trace, jobs, &|_| ());
    let replays = matches!(verified, Ok(()) | Err(ReplayError::Cut { .. }));
    let mismatches = matches!(verified, Err(ReplayError::Mismatch(_)));
    checked(verified);

    let mut listing = Vec::new();
    let listed = dump(&trace, &DumpOptions::default(), &mut listing);
    assert!(listed.is_ok() || !replays, "only dump fails: {listed:?}");
    checked(listed);
    let listing = String::from_utf8(listing).unwrap();
    assert!(listing.split('\n').all(is_plain));
    // An address-only trace without instructions lists its accesses instead.
    if replays && (trace.instructions() > 0 || !trace.derivation().addresses_only) {
        let instructions =
            listing.lines().filter(|line| !line.trim().starts_with(['#', '-'])).count();
        assert_eq!(instructions as u64, trace.instructions());
    }

    if analyzes {
        let directory = tempfile::tempdir().unwrap();
        let slice_length = Some(500);
        let options =
            Options { jobs, only: vec!["all".into()], slice_length, ..Options::default() };
        let analyzed =
            analyze(&trace, &*source(&trace), &options, directory.path(), Watchers::NONE);
        assert!(analyzed.is_ok() || !replays, "only analyze fails: {analyzed:?}");
        assert!(analyzed.is_err() || !mismatches, "only verify fails");
        checked(analyzed);
        convert(&trace, replays);
    }
    if replays { Verdict::Replayed } else { Verdict::Refused }
}

/// Exports a trace and slices it. A slice of a trace that replays must verify.
fn convert(trace: &Trace, replays: bool) {
    let export = Export::new(trace);
    if let Some(threads) = checked(export.threads(&[])) {
        checked(export.write(
            &threads,
            &mut Champsim::new(io::sink(), RecordLayout::Standard),
            &mut |_| (),
        ));
        checked(export.write(&threads, &mut Drmemtrace::new(io::sink(), trace), &mut |_| ()));
    }
    for addresses_only in [false, true] {
        let options =
            SliceOptions { ranges: vec![1..3, 5..u64::MAX], addresses_only, ..Default::default() };
        let mut file = Vec::new();
        if checked(slice(trace, &options, &mut file, &|_, _| ())).is_some() && replays {
            verify(&Trace::from_bytes(file).unwrap(), NonZeroUsize::MIN, &|_| ()).unwrap();
        }
    }
}

/// An error must be one line of plain text.
fn checked<T>(result: Result<T, impl Display>) -> Option<T> {
    result.inspect_err(|error| assert!(is_plain(&error.to_string()), "{error}")).ok()
}

fn is_plain(text: &str) -> bool {
    !text.contains(char::is_control)
}
