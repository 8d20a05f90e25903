//! Small valid traces, with random instructions and most kinds of frame and record.

use fastrand::Rng;
use iced_x86::{Decoder, DecoderOptions, FlowControl, IcedError, code_asm::*};
use rewake_formats::trace::{Event, *};
use rewake_replay::{SliceOptions, slice};

use crate::flat::{self, START};

const DATA: u64 = 0x7000_0000;

/// The flat form of a trace that verifies.
pub fn flat_trace(rng: &mut Rng) -> Vec<u8> {
    let bytes = program(rng).unwrap();
    let code = flat::code_of(&bytes);
    let mut replacement = CodeRun { address: START, version: 1, ..CodeRun::default() };
    replacement.push(&bytes[..code.runs[0].lengths[0].into()], None);
    let turn = code.runs[0].lengths.len() as u64;

    let header = Header { model_revision: rewake_isa::MODEL_REVISION, ..Header::default() };
    let mut writer = TraceWriter::new(Vec::new(), &header).unwrap();
    let replacement = CodeRuns { space: SpaceId(0), runs: vec![replacement] };
    let code = [Metadata::Code(code), Metadata::Code(replacement)];
    for metadata in description().iter().chain(&code) {
        writer.metadata(metadata).unwrap();
    }
    writer.metadata(&Metadata::Space(SpaceStart { copy_of: Some(SpaceId(0)) })).unwrap();
    for thread in 0..rng.u32(1..=2) {
        let space = rng.u32(0..=thread);
        let start = ThreadStart {
            process: ProcessId(space),
            space: SpaceId(space),
            pid: 1,
            tid: 1 + thread,
            parent: (thread > 0).then_some(Parent { thread: ThreadId(0), position: 1 }),
            memory: [Inheritance::Shared, Inheritance::Copied][space as usize],
            stack_low: 0,
            stack_high: DATA,
            fs_base: 0,
        };
        writer.metadata(&Metadata::Thread(start)).unwrap();
        for chunk in stream(rng, ThreadId(thread), turn) {
            writer.chunk(&chunk).unwrap();
        }
    }
    let mut items = flat::unpack(&writer.finish().unwrap());
    *items.iter_mut().find(|item| item.0 == flat::CODE).unwrap() = (flat::MACHINE_CODE, bytes);
    flat::join(&items)
}

/// The flat form of a slice of such a trace, with preloads or with addresses only.
pub fn flat_slice(rng: &mut Rng) -> Vec<u8> {
    let trace = Trace::from_bytes(flat::pack(&flat_trace(rng))).unwrap();
    let ranges = vec![rng.u64(..4)..6, rng.u64(7..10)..u64::MAX];
    let options = SliceOptions { ranges, addresses_only: rng.u8(..3) > 0, ..Default::default() };
    let mut file = Vec::new();
    slice(&trace, &options, &mut file, &|_, _| ()).unwrap();
    flat::join(&flat::unpack(&file))
}

/// An endless loop that runs each of its instructions once in a turn.
fn program(rng: &mut Rng) -> Result<Vec<u8>, IcedError> {
    let mut a = CodeAssembler::new(64)?;
    let (mut again, mut callee) = (a.create_label(), a.create_label());
    a.set_label(&mut again)?;
    a.mov(rax, qword_ptr(rbx))?;
    a.syscall()?;
    a.call(callee)?;
    a.set_label(&mut callee)?;
    a.mov(ecx, 40)?;
    a.rep().movsb()?;
    let mut left = 8;
    while left > 0 {
        let mut bytes: [u8; 15] = std::array::from_fn(|_| rng.u8(..));
        let prefixes: [&[u8]; 6] = [&[], &[0x48], &[0x0f], &[0x66, 0x0f], &[0xc5], &[0xc4, 0xe2]];
        let prefix = prefixes[rng.usize(..prefixes.len())];
        bytes[..prefix.len()].copy_from_slice(prefix);
        let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
        if instruction.flow_control() == FlowControl::Next
            && rewake_isa::is_modelled(&instruction)
            && !rewake_isa::is_repeated(&instruction)
        {
            a.db(&bytes[..instruction.len()])?;
            left -= 1;
        }
    }
    a.jmp(again)?;
    a.assemble(START)
}

fn mapping() -> Mapping {
    Mapping { start: DATA, end: DATA + 0x2000, protection: 3, ..Mapping::default() }
}

fn description() -> Vec<Metadata> {
    let module = ModuleId(0);
    let symbol = |kind, name: &str| Symbol { kind, address: 0, size: 12, name: name.into() };
    let frames = vec![InlineFrame { function: 0, file: 1, line: 7 }];
    vec![
        Metadata::Space(SpaceStart { copy_of: None }),
        Metadata::Module(Module {
            path: "/bin/a".into(),
            symbols: vec![symbol(SymbolKind::Function, "_ZN1a1bEv")],
            functions: vec![(0, 64)],
            sections: vec![(".plt".into(), 8, 4)],
            ..Module::default()
        }),
        Metadata::Symbols(MoreSymbols {
            module,
            symbols: vec![symbol(SymbolKind::Resolved, "exp")],
        }),
        Metadata::Lines(Lines {
            module,
            names: vec!["f".into(), "a.c".into()],
            rows: vec![LineRow { address: 4, size: 20, frames }],
        }),
        Metadata::Sources(vec![SourceFile {
            path: "a.c".into(),
            digest: 1,
            newer_than_module: false,
        }]),
        Metadata::Filter("only some references".into()),
        Metadata::Traits(vec![(
            CodeKey { space: SpaceId(0), address: 4, version: 0 },
            Traits { flow: Flow::Conditional, taken: Some(true), champsim: None },
        )]),
        Metadata::Layout(Layout { mappings: vec![mapping()], ..Layout::default() }),
        Metadata::Gap(Gap {
            process: ProcessId(0),
            reason: GapReason::OutsideWindow,
            start_time: 0,
            end_time: Some(1),
            instructions: None,
        }),
        Metadata::Clock(ClockTie { time: 900, unix_nanos: 300 }),
        Metadata::Outcome(Outcome::Exited(0)),
    ]
}

/// One or two segments of a few turns. They end without a digest, so most changes replay to the end.
fn stream(rng: &mut Rng, thread: ThreadId, turn: u64) -> Vec<Chunk> {
    let (mut encoder, mut chunks, mut at) = (ChunkEncoder::new(thread), Vec::new(), 0);
    let general = std::array::from_fn(|_| [0, 1, DATA, DATA + 60][rng.usize(..4)]);
    let registers = Registers { general, ip: START, mxcsr: 0x1f80, ..Registers::default() };
    let stamp = |kind, time| Record::Stamp(Stamp { kind, time, cpu: 0 });
    let rounds = rng.u32(1..=2);
    for round in 0..rounds {
        let (mirror_bits, first) = (rng.u8(12..=32), registers.clone());
        let key_frame =
            KeyFrame { round, time: at, mirror_bits, code_version: 0, registers: first };
        encoder.push(at, &Record::Event(&Event::KeyFrame(Box::new(key_frame))));
        if rng.u8(..4) == 0 {
            let kind = StampKind::Periodic { ip: START, hash: register_hash(&general) };
            encoder.push(at, &stamp(kind, at));
        }
        for _ in 0..rng.u32(1..6) {
            // This becomes the number of the system call.
            encoder.push(at, &Record::Miss { access: 0, bytes: &rng.u64(..64).to_le_bytes() });
            encoder.push(at + 1, &stamp(StampKind::SyscallEntry, at + 1));
            if rng.u8(..4) == 0 {
                let (kind, old, new) = (AccessKind::Modify, vec![1; 12], vec![2; 12]);
                encoder
                    .push(at + 1, &Record::Event(&Event::Listed { kind, address: DATA, old, new }));
            }
            encoder.capture(&rng.u64(..100).to_le_bytes());
            encoder.count_captured(1);
            encoder.push(at + 2, &stamp(StampKind::SyscallExit, at + 2));
            encoder.push(at + 2, &Record::Event(&event(rng)));
            at += turn;
            if rng.u8(..12) == 0 {
                // The signal comes in the middle of the next turn's `rep movsb`.
                encoder.capture(&[0; 8]);
                at += 4;
                let (cause, registers) = (RegistersCause::SignalEntry(2), registers.clone().into());
                encoder.push(at, &Record::Event(&Event::Interrupted { accesses: 9 }));
                encoder.push(at, &Record::Event(&Event::Registers { cause, registers }));
            }
            if rng.u8(..8) == 0 {
                chunks.push(encoder.take());
            }
        }
        let going_on = [EndReason::KeyFrame, EndReason::Gap][rng.usize(..2)];
        let reason = if round + 1 == rounds { EndReason::Exit } else { going_on };
        encoder.push(at, &Record::Event(&Event::End { reason, digest: None }));
        chunks.push(encoder.take());
    }
    chunks
}

fn event(rng: &mut Rng) -> Event {
    let Mapping { start, end, .. } = mapping();
    match rng.u8(..8) {
        0 => Event::Flags(rng.u32(..0x1000)),
        1 => Event::CodeVersion(rng.u32(..2)),
        2 => Event::SyscallRange {
            kind: AccessKind::Load,
            address: start,
            size: u64::MAX >> rng.u32(..64),
        },
        3 => Event::Map(Box::new(mapping())),
        4 => Event::Unmap { start, end: u64::MAX >> rng.u32(..64) },
        5 => Event::Protect { start, end, protection: 1 },
        6 => Event::OpenCalls(vec![OpenCall { return_address: START, stack_pointer: start }]),
        _ => {
            let live = vec![HeapBlock { address: start, size: 8, origin: 0 }];
            Event::Heap(Box::new(HeapChanges {
                freed: vec![end],
                live,
                origins: vec![vec![START]],
            }))
        }
    }
}
