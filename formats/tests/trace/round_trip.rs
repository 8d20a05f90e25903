//! What is written is read back.

use fastrand::Rng;

use super::*;

/// A number of any length.
fn number(rng: &mut Rng) -> u64 {
    rng.u64(..) >> rng.u32(..64)
}

fn bytes(rng: &mut Rng, size: usize) -> Vec<u8> {
    (0..size).map(|_| rng.u8(..)).collect()
}

fn mapping(rng: &mut Rng) -> Mapping {
    Mapping { start: number(rng), end: number(rng), name: bytes(rng, 9), ..Mapping::default() }
}

fn event(rng: &mut Rng) -> Event {
    let a = number(rng);
    let b = number(rng);
    let kind = AccessKind::Modify;
    match rng.u8(..10) {
        0 => Event::Flags(a as u32),
        1 => Event::CodeVersion(a as u32),
        2 => {
            let general = std::array::from_fn(|_| number(rng));
            let registers = Box::new(Registers { general, ip: a, ..Registers::default() });
            Event::Registers { cause: RegistersCause::SignalEntry(b as u8), registers }
        }
        3 => Event::Interrupted { accesses: a },
        4 => Event::Listed { kind, address: a, old: bytes(rng, 5), new: bytes(rng, 5) },
        5 => Event::SyscallRange { kind, address: a, size: b },
        6 => Event::Map(Box::new(mapping(rng))),
        7 => Event::Unmap { start: a, end: b },
        8 => Event::OpenCalls(vec![OpenCall { return_address: a, stack_pointer: b }]),
        _ => Event::Protect { start: a, end: b, protection: 5 },
    }
}

/// A finished file of one thread, and the plain lists of what went into it.
pub struct Sample {
    pub file: Vec<u8>,
    pub records: Vec<(u64, String)>,
    /// For each chunk: where its frame ends, and how many records there are by then.
    pub chunks: Vec<(usize, usize)>,
    /// The captured bytes before each record.
    captures: Vec<Vec<u8>>,
}

pub fn sample(rng: &mut Rng, length: usize) -> Sample {
    let mut writer = writer();
    let mut encoder = ChunkEncoder::new(ThreadId(0));
    let mut records = Vec::new();
    let mut chunks = Vec::new();
    let mut captures = Vec::new();
    let mut position = 0;
    let mut time = 0;
    for round in 0..3 {
        position += number(rng) >> 8;
        for index in 0..length {
            let is_last = index == length - 1;
            position += [0, 0, 1, rng.u64(..300), MAX_RECORD_DISTANCE][rng.usize(..5)];
            time += number(rng) >> 16;
            let size = [1 << rng.u32(..8), rng.usize(1..20), MAX_ACCESS][rng.usize(..41) / 20];
            let data = bytes(rng, size);
            let other = event(rng);
            let first = key_frame(round, time);
            let periodic = StampKind::Periodic { ip: number(rng), hash: rng.u16(..) };
            let kinds =
                [periodic, StampKind::SyscallEntry, StampKind::SyscallExit, StampKind::Atomic];
            let record = match rng.u8(..4) {
                _ if index == 0 => Record::Event(&first),
                _ if is_last => Record::Event(&END),
                0 => Record::Event(&other),
                1 => Record::Stamp(Stamp { kind: kinds[rng.usize(..4)], time, cpu: rng.u32(..) }),
                2 => Record::Miss { access: rng.u64(..3), bytes: &data },
                _ => Record::Miss { access: number(rng), bytes: &data },
            };
            let size = if index == 0 { 0 } else { rng.usize(..6) };
            let captured = bytes(rng, size);
            encoder.capture(&captured);
            // Results may come in a chunk that has no record.
            if index > 0 && rng.u8(..8) == 0 {
                writer.chunk(&encoder.take()).unwrap();
                chunks.push((writer.size() as usize, records.len()));
            }
            encoder.push(position, &record);
            captures.push(captured);
            records.push((position, format!("{record:?}")));
            if is_last || rng.u8(..12) == 0 {
                writer.chunk(&encoder.take()).unwrap();
                chunks.push((writer.size() as usize, records.len()));
            }
        }
    }
    Sample { file: writer.finish().unwrap(), records, chunks, captures }
}

#[test]
fn records_and_captures_come_back() {
    for seed in 0..60 {
        let sample = sample(&mut Rng::with_seed(seed), 80);
        let trace = Trace::from_bytes(sample.file).unwrap();
        trace.check_frames().unwrap();
        assert!(trace.complete());
        assert_eq!(records(&trace).unwrap(), sample.records, "seed {seed}");
        let spans = sample.records.chunks(80).map(|segment| segment[79].0 - segment[0].0);
        assert_eq!(trace.instructions(), spans.sum::<u64>());
        for (segment, captures) in trace.segments().zip(sample.captures.chunks(80)) {
            let mut reader = trace.read(segment).unwrap();
            for captured in captures {
                assert_eq!(reader.capture(captured.len()).unwrap(), captured);
                reader.advance().unwrap();
            }
            assert_eq!(reader.captures_left(), 0);
        }
    }
}

#[test]
fn metadata_comes_back() {
    let rng = &mut Rng::with_seed(1);
    let header = Header { command: vec![bytes(rng, 20), vec![]], ..Header::default() };
    let mut writer = TraceWriter::new(Vec::new(), &header).unwrap();
    let mut modules = Vec::<Module>::new();
    let mut lines = Vec::new();
    let mut gaps = Vec::new();
    let mut layouts = Vec::new();
    let mut threads = Vec::new();
    let mut clock = header.clock;
    writer.metadata(&SPACE).unwrap();
    for step in 0..300 {
        let a = number(rng);
        let b = number(rng);
        let name = rng.char(..).to_string();
        let module = ModuleId(rng.u32(..modules.len().max(1) as u32));
        let symbols =
            vec![Symbol { kind: SymbolKind::Data, address: a, size: b, name: name.clone() }];
        let metadata = match if step == 0 { 0 } else { rng.u8(..7) } {
            0 => {
                let new = Module { path: bytes(rng, 12), symbols, ..Module::default() };
                Metadata::Module(modules.push_mut(new).clone())
            }
            1 => {
                modules[module.index()].symbols.extend(symbols.clone());
                Metadata::Symbols(MoreSymbols { module, symbols })
            }
            2 => {
                let frames = vec![InlineFrame { function: 0, file: 0, line: b as u32 }];
                let rows = vec![LineRow { address: a, size: 3, frames }];
                Metadata::Lines(lines.push_mut(Lines { module, names: vec![name], rows }).clone())
            }
            3 => {
                let process = ProcessId(0);
                let reason = GapReason::Untraceable(name);
                let gap =
                    Gap { process, reason, start_time: a, end_time: None, instructions: Some(b) };
                Metadata::Gap(gaps.push_mut(gap).clone())
            }
            4 => {
                let layout =
                    Layout { space: SpaceId(0), round: step, mappings: vec![mapping(rng)] };
                Metadata::Layout(layouts.push_mut(layout).clone())
            }
            5 => Metadata::Thread(threads.push_mut(ThreadStart { fs_base: a, ..THREAD }).clone()),
            _ => {
                clock = ClockTie { time: a, unix_nanos: b };
                Metadata::Clock(clock)
            }
        };
        writer.metadata(&metadata).unwrap();
    }
    writer.metadata(&Metadata::Outcome(Outcome::Killed(9))).unwrap();
    let size = writer.size() as usize;
    let file = writer.finish().unwrap();
    for bytes in [&file[..], &file[..size]] {
        let trace = Trace::from_bytes(bytes.to_vec()).unwrap();
        assert_eq!((trace.header(), trace.last_clock()), (&header, clock));
        assert_eq!((trace.modules(), trace.lines(), trace.gaps()), (&*modules, &*lines, &*gaps));
        assert!(trace.threads().iter().map(|thread| &thread.start).eq(&threads));
        assert_eq!(trace.outcome(), Some(Outcome::Killed(9)));
        for layout in &layouts {
            assert_eq!(trace.layout(layout.space, layout.round).unwrap().as_ref(), Some(layout));
        }
        assert_eq!(trace.layout(SpaceId(0), 0).unwrap(), None);
    }
}
