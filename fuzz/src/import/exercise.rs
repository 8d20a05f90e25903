//! Imports any bytes as one format, and checks that what comes out is a sound trace with those counts.

use rewake_formats::{
    exchange::import::{Format, ImportOptions, import_stream},
    trace::{AddressStep, Trace},
};

/// Says whether the input was accepted. Without a format, it is detected. Panics on any fault.
pub fn exercise(format: Option<Format>, input: &[u8]) -> bool {
    let options = ImportOptions { format, max_size: Some(1 << 20), ..ImportOptions::default() };
    let mut file = Vec::new();
    let imported = match import_stream(input, &options, &mut file) {
        Ok(imported) => imported,
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            return false;
        }
    };
    let trace = Trace::from_bytes(file).unwrap();
    trace.check_frames().unwrap();
    assert!(trace.complete());
    let (mut loads, mut stores) = (0, 0);
    for segment in trace.segments() {
        let mut reader = trace.read_steps(segment);
        while let Some(step) = reader.read().unwrap() {
            if let AddressStep::Access { kind, .. } = step {
                loads += u64::from(kind.reads());
                stores += u64::from(kind.writes());
            }
        }
    }
    assert_eq!(
        (trace.thread_count() as u64, trace.instructions(), loads, stores),
        (imported.threads, imported.instructions, imported.loads, imported.stores)
    );
    true
}
