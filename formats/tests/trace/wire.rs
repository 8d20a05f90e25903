//! A small trace, byte by byte. If this test must change, so must the format's version.

use super::*;

/// A zstd frame that holds bytes as they are.
fn stored(bytes: &[u8]) -> Vec<u8> {
    let size = bytes.len() as u32;
    let block = (size << 3 | 1).to_le_bytes();
    // Magic number; one segment with a size of four bytes; that size; the last block, raw.
    [&[0x28, 0xb5, 0x2f, 0xfd, 0xa0][..], &size.to_le_bytes(), &block[..3], bytes].concat()
}

/// A number in seven-bit groups, lowest first.
fn number(value: usize) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], number(value >> 7)].concat(),
    }
}

#[rustfmt::skip]
const METADATA: [(u32, &[u8]); 6] = [
    (1, &[                      // header
        1,                      // model revision
        1, b'w',                // writer
        1, 2, b'l', b's',       // command: one word
        1, b'/',                // directory
        1, b'c', 4, 0,          // CPU: name, count, features not native
        1, 1, 100, 8, 64, 2,    // one cache: level, size, ways, line, shared by
        5, 0xac, 0x02,          // clock: time 5 is 300 ns
    ]),
    (2, &[0]),                  // space: no copy
    (3, &[                      // thread
        0, 0,                   // process, space
        7, 8,                   // pid, tid
        0, 2,                   // no parent, new memory
        0x10, 0x20, 0,          // stack low and high, fs base
    ]),
    (4, &[                      // module
        1, b'm', 1, 0xbb,       // path, build id
        1, 0, 9, 3, 1, b'f',    // one symbol: function, address, size, name
        1, 9, 3,                // one function: start, size
        1, 1, b't', 8, 4,       // one section: name, start, size
    ]),
    (7, &[                      // code
        0, 1,                   // space, one run
        0x49, 0,                // address, version
        1, 0, 9,                // in module 0 at 9
        2, 1, 2,                // two lengths
        3, 0x50, 0x0f, 0x05,    // push rax; syscall
        1, 1,                   // one capture, of the second
        1, 0,                   // rax, no vectors
        0, 0, 0, 0, 0,          // no flags, MXCSR, fs base, jump or memory
    ]),
    (11, &[0, 3]),              // outcome: exited with 3
];

#[rustfmt::skip]
const CHUNK_HEADER: &[u8] = &[
    0,                          // thread
    1, 0, 1,                    // starts round 0, ends the segment
    0, 2,                       // positions
    10, 17,                     // times
    1,                          // captured instructions
];

#[rustfmt::skip]
fn columns() -> [Vec<u8>; 4] {
    let control = [
        &[36, 0, 0][..],        // event, 0 instructions on: key frame
        &[0, 10, 12, 0],        // round, time, mirror bits, code version
        &[0; 16],               // general registers
        &[0x49, 2, 3, 4],       // ip, flags, MXCSR, fs base
        &[0; 16 * 32],          // vectors
        &[3, 0],                // miss of 2^3 bytes at access 0, 0 instructions on
        &[32, 1, 6],            // periodic stamp, 1 instruction on, CPU 6
        &[0x94, 0x01],          // its ip: 0x4a more than 0, zigzag coded
        &[7 + 8 * 2, 0, 3, 5],  // miss, 0 instructions on, of 3 bytes, 5 accesses on
        &[34, 1, 6],            // stamp after a system call, 1 instruction on, CPU 6
        &[36, 0, 1, 1, 1, 99],  // event, 0 instructions on: end, by exit, with digest 99
    ];
    let stamps = [
        3, 0x34, 0x12,          // 3 ticks on, hash
        4,                      // 4 ticks on
    ];
    let misses = [1, 2, 3, 4, 5, 6, 7, 8, 21, 22, 23];
    let captures = [9, 0, 0, 0, 0, 0, 0, 0];
    [control.concat(), stamps.into(), misses.into(), captures.into()]
}

fn spelled_out() -> Vec<u8> {
    // Magic number, format version.
    let mut file = [&b"\x89REWAKE\n"[..], &[1, 0, 0, 0]].concat();
    let columns = columns().map(|column| stored(&column)).map(|z| [number(z.len()), z].concat());
    // Kind, payload, and summary in the index: none, or a chunk's header.
    let metadata = METADATA.map(|(kind, content)| (kind, stored(content), vec![0]));
    let chunk = (12, [CHUNK_HEADER, &columns.concat()].concat(), [&[1], CHUNK_HEADER].concat());
    // The number of entries.
    let mut index = vec![7];
    for (kind, payload, summary) in metadata.into_iter().chain([chunk]) {
        let frame = frame(kind, &payload);
        let checksum = u32::from_le_bytes(frame[8..12].try_into().unwrap());
        index.extend([file.len(), kind as usize, checksum as usize].map(number).concat());
        index.extend(summary);
        file.extend(frame);
    }
    index.push(0); // no earlier piece of the index
    // The trailer holds the index's offset.
    let trailer = frame(14, &(file.len() as u64).to_le_bytes());
    [file, frame(13, &stored(&index)), trailer].concat()
}

/// The content of each frame before the index, whatever the compressor made of it.
fn contents(file: &[u8]) -> Vec<(u32, Vec<Vec<u8>>)> {
    let content = |pair: &[(usize, u32)]| {
        let payload = &file[pair[0].0 + 12..pair[1].0];
        let kind = pair[0].1;
        let unpack = |packed: &[u8]| zstd::decode_all(packed).unwrap();
        if kind != 12 {
            return (kind, vec![unpack(payload)]);
        }
        let (header, columns) = payload.split_at(CHUNK_HEADER.len());
        let columns = postcard::from_bytes::<[&[u8]; 4]>(columns).unwrap().map(unpack);
        (kind, [&[header.to_vec()][..], &columns].concat())
    };
    frames(file).windows(2).take(7).map(content).collect()
}

#[test]
fn the_reader_and_the_writer_agree_with_the_bytes() {
    let cache = CpuCache { level: 1, size: 100, ways: 8, line: 64, shared_by: 2 };
    let header = Header {
        model_revision: 1,
        writer: "w".into(),
        command: vec!["ls".into()],
        directory: "/".into(),
        cpu: Cpu { name: "c".into(), count: 4, native_features: false, caches: vec![cache] },
        clock: ClockTie { time: 5, unix_nanos: 300 },
    };
    let module = Module {
        path: "m".into(),
        build_id: vec![0xbb],
        symbols: vec![Symbol { kind: SymbolKind::Function, address: 9, size: 3, name: "f".into() }],
        functions: vec![(9, 3)],
        sections: vec![("t".into(), 8, 4)],
    };
    let capture = Some(Capture { general: 1, ..Capture::default() });
    let mut run = CodeRun { address: 0x49, module: Some((ModuleId(0), 9)), ..CodeRun::default() };
    run.push(&[0x50], None);
    run.push(&[0x0f, 0x05], capture);
    let registers = Registers { ip: 0x49, flags: 2, mxcsr: 3, fs_base: 4, ..Registers::default() };
    let first = KeyFrame { round: 0, time: 10, mirror_bits: 12, code_version: 0, registers };
    let stamp = |kind, time| Record::Stamp(Stamp { kind, time, cpu: 6 });
    let stream = [
        (0, Record::Event(&Event::KeyFrame(Box::new(first)))),
        (0, Record::Miss { access: 0, bytes: &[1, 2, 3, 4, 5, 6, 7, 8] }),
        (1, stamp(StampKind::Periodic { ip: 0x4a, hash: 0x1234 }, 13)),
        (1, Record::Miss { access: 5, bytes: &[21, 22, 23] }),
        (2, stamp(StampKind::SyscallExit, 17)),
        (2, Record::Event(&Event::End { reason: EndReason::Exit, digest: Some(99) })),
    ];

    let trace = Trace::from_bytes(spelled_out()).unwrap();
    trace.check_frames().unwrap();
    assert!(trace.complete());
    assert_eq!((trace.header(), &trace.modules()[0]), (&header, &module));
    assert_eq!((&trace.threads()[0].start, trace.outcome()), (&THREAD, Some(Outcome::Exited(3))));
    assert_eq!(trace.code().find(SpaceId(0), 0x4a, 0).unwrap().capture, capture);
    assert_eq!(records(&trace).unwrap(), stream.clone().map(|(at, r)| (at, format!("{r:?}"))));

    let mut writer = TraceWriter::new(Vec::new(), &header).unwrap();
    let code = Metadata::Code(CodeRuns { space: SpaceId(0), runs: vec![run] });
    let outcome = Metadata::Outcome(Outcome::Exited(3));
    for metadata in [SPACE, Metadata::Thread(THREAD), Metadata::Module(module), code, outcome] {
        writer.metadata(&metadata).unwrap();
    }
    let mut encoder = ChunkEncoder::new(ThreadId(0));
    stream.iter().for_each(|(position, record)| encoder.push(*position, record));
    encoder.capture(&9u64.to_le_bytes());
    encoder.count_captured(1);
    writer.chunk(&encoder.take()).unwrap();
    assert_eq!(contents(&writer.finish().unwrap()), contents(&spelled_out()));
}
