//! Importing other tools' traces. The samples and the checks of any input are the fuzz targets'.

mod binary;
#[path = "../../../fuzz/src/import/exercise.rs"]
mod exercise;
mod headerless;
mod limits;
#[path = "../../../fuzz/src/import/samples.rs"]
mod samples;
mod text;

use fastrand::Rng;
use rewake_formats::{
    exchange::import::{Format, ImportOptions, Imported, import_stream},
    trace::{AccessKind, AddressStep, Trace},
};
use samples::{COMPRESSIONS, compressed, sample};

fn import_with(input: &[u8], options: ImportOptions) -> Result<(Imported, Trace), String> {
    let mut file = Vec::new();
    let imported = import_stream(input, &options, &mut file).map_err(|error| error.to_string())?;
    Ok((imported, Trace::from_bytes(file).unwrap()))
}

#[track_caller]
fn import(input: impl AsRef<[u8]>) -> (Imported, Trace) {
    import_with(input.as_ref(), ImportOptions::default()).unwrap()
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, words: &str) {
    let error =
        import_with(input.as_ref(), ImportOptions::default()).map(|found| found.0).unwrap_err();
    assert!(error.contains(words), "{error}");
}

fn steps(trace: &Trace, thread: usize) -> Vec<AddressStep> {
    let read = |segment| {
        let mut reader = trace.read_steps(segment);
        std::iter::from_fn(move || reader.read().unwrap())
    };
    trace.threads()[thread].segments.iter().flat_map(read).collect()
}

/// The first thread's accesses: each one's instruction, kind, address and size.
fn accesses(trace: &Trace) -> Vec<(u64, AccessKind, u64, u16)> {
    let mut ip = 0;
    let mut all = Vec::new();
    for step in steps(trace, 0) {
        match step {
            AddressStep::Instruction(next) | AddressStep::At(next) => ip = next,
            AddressStep::Access { kind, address, size } => all.push((ip, kind, address, size)),
            _ => {}
        }
    }
    all
}

const SAMPLE: [(u64, AccessKind, u64, u16); 3] = [
    (0x40_a000, AccessKind::Store, 0x7f_fc10, 8),
    (0x40_a003, AccessKind::Load, 0x60_a040, 4),
    (0x40_a006, AccessKind::Modify, 0x7f_fc10, 8),
];

#[test]
fn every_format_is_detected_in_every_compression() {
    for format in Format::ALL {
        let plain = sample(format);
        let sized = |(ip, kind, address, size)| {
            (ip, kind, address, if format == Format::Champsim { 1 } else { size })
        };
        let instructions =
            if matches!(format, Format::Pinatrace | Format::Text | Format::Csv) { 0 } else { 3 };
        // In two parts, as parallel compressors write them.
        let (first, second) = plain.split_at(plain.len() / 2);
        let packed =
            COMPRESSIONS.map(|how| [compressed(first, how), compressed(second, how)].concat());
        for input in packed.iter().chain([&plain]) {
            let (imported, trace) = import(input);
            assert_eq!((imported.format, trace.instructions()), (format.name(), instructions));
            assert_eq!((imported.loads, imported.stores), (2, 2));
            assert_eq!(accesses(&trace), SAMPLE.map(sized), "{format:?}");
        }
    }
}

fn change(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..=bytes.len());
    let some = at..bytes.len().min(at + rng.usize(1..14));
    match rng.u8(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(some)),
        2 => bytes.extend_from_within(some),
        3 => bytes[some].fill(rng.choice([0, 0xff, b'9']).unwrap()),
        _ => {
            let byte = [rng.u8(..), rng.u8(..50), rng.choice(*b"\n\r\",; 0ax#").unwrap()];
            bytes.splice(at..some.end.min(at + 1), rng.choice(byte));
        }
    }
}

#[test]
fn changed_inputs_are_refused_or_give_sound_traces() {
    for format in Format::ALL {
        let plain = sample(format);
        let packed = COMPRESSIONS.map(|how| compressed(&plain, how));
        let mut accepted = 0;
        for seed in 0..400 {
            println!("{format:?}, seed {seed}");
            let mut rng = Rng::with_seed(seed);
            let mut input = if seed % 8 == 0 { &packed[rng.usize(..6)] } else { &plain }.clone();
            (0..rng.u8(1..3)).for_each(|_| change(&mut rng, &mut input));
            accepted += u32::from(exercise::exercise(rng.bool().then_some(format), &input));
        }
        assert!((20..380).contains(&accepted), "{accepted} of {format:?} are accepted");
    }
}
