//! Replays traces that are built by hand, with results worked out by hand.

mod batches;
mod checks;
mod listing;

use std::num::NonZeroUsize;

use iced_x86::{Decoder, DecoderOptions, IcedError, code_asm::CodeAssembler};
use rewake_formats::trace::*;

use super::{Mismatch, ReplayError, verify};

const START: u64 = 0x40_0000;
const DATA: u64 = 0x7000_1000;
const STACK: u64 = 0x7fff_ffff_8000;

const RAX: usize = 0;
const RCX: usize = 1;
const RBX: usize = 3;
const RSP: usize = 4;
const RSI: usize = 6;
const RDI: usize = 7;

fn assemble(write: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) -> CodeRun {
    let mut assembler = CodeAssembler::new(64).unwrap();
    write(&mut assembler).unwrap();
    let bytes = assembler.assemble(START).unwrap();
    let decoder = Decoder::new(64, &bytes, DecoderOptions::NONE);
    let lengths = decoder.into_iter().map(|instruction| instruction.len() as u8).collect();
    CodeRun { address: START, lengths, bytes, ..CodeRun::default() }
}

/// The address of a run's instruction.
fn address(run: &CodeRun, index: usize) -> u64 {
    run.address + run.lengths[..index].iter().map(|&length| u64::from(length)).sum::<u64>()
}

/// The registers at [`START`], with some changed.
fn registers(ip: u64, general: &[(usize, u64)]) -> Registers {
    let mut registers = Registers { ip, mxcsr: 0x1f80, ..Registers::default() };
    (registers.general[RBX], registers.general[RSP]) = (DATA, STACK);
    general.iter().for_each(|&(number, value)| registers.general[number] = value);
    registers
}

/// A trace in the making. Each thread has one segment.
struct Script {
    header: Header,
    runs: Vec<CodeRun>,
    threads: Vec<ChunkEncoder>,
}

impl Script {
    fn new(run: &CodeRun, general: &[(usize, u64)]) -> Self {
        let header = Header { model_revision: rewake_isa::MODEL_REVISION, ..Header::default() };
        Self { header, runs: vec![run.clone()], threads: Vec::new() }.thread(32, general)
    }

    fn thread(mut self, mirror_bits: u8, general: &[(usize, u64)]) -> Self {
        self.threads.push(ChunkEncoder::new(ThreadId(self.threads.len() as u32)));
        let registers = registers(START, general);
        self.event(
            0,
            Event::KeyFrame(Box::new(KeyFrame { mirror_bits, registers, ..KeyFrame::default() })),
        )
    }

    fn record(mut self, position: u64, record: Record) -> Self {
        self.threads.last_mut().unwrap().push(position, &record);
        self
    }

    fn event(self, position: u64, event: Event) -> Self {
        self.record(position, Record::Event(&event))
    }

    fn miss(self, position: u64, access: u64, bytes: &[u8]) -> Self {
        self.record(position, Record::Miss { access, bytes })
    }

    fn stamp(self, position: u64, kind: StampKind) -> Self {
        self.record(position, Record::Stamp(Stamp { kind, time: position, cpu: 0 }))
    }

    fn periodic(self, position: u64, expected: &Registers) -> Self {
        let (ip, hash) = (expected.ip, register_hash(&expected.general));
        self.stamp(position, StampKind::Periodic { ip, hash })
    }

    fn capture(mut self, bytes: &[u8]) -> Self {
        let encoder = self.threads.last_mut().unwrap();
        encoder.capture(bytes);
        encoder.count_captured(1);
        self
    }

    /// Ends with the digest of these registers and of these bytes at offsets in the mirror.
    fn end(self, position: u64, expected: &Registers, mirror: &[(u64, &[u8])]) -> Self {
        let mut pages = std::collections::BTreeMap::new();
        for (offset, &byte) in mirror.iter().flat_map(|&(start, bytes)| (start..).zip(bytes)) {
            let page = pages.entry(offset as usize / MIRROR_PAGE).or_insert([0; MIRROR_PAGE]);
            page[offset as usize % MIRROR_PAGE] = byte;
        }
        let mut digest = SegmentDigest::new(expected);
        pages.iter().for_each(|(&number, page)| digest.page(number as u32, page));
        self.event(position, Event::End { reason: EndReason::Exit, digest: Some(digest.finish()) })
    }

    fn killed(self, position: u64) -> Self {
        self.event(position, Event::End { reason: EndReason::Exit, digest: None })
    }

    fn trace(self) -> Trace {
        let mut writer = TraceWriter::new(Vec::new(), &self.header).unwrap();
        let space = SpaceId(0);
        writer.metadata(&Metadata::Space(SpaceStart { copy_of: None })).unwrap();
        writer.metadata(&Metadata::Code(CodeRuns { space, runs: self.runs })).unwrap();
        for mut encoder in self.threads {
            let start = ThreadStart {
                process: ProcessId(0),
                space,
                pid: 1,
                tid: 1,
                parent: None,
                memory: Inheritance::New,
                stack_low: 0,
                stack_high: STACK,
                fs_base: 0,
            };
            writer.metadata(&Metadata::Thread(start)).unwrap();
            writer.chunk(&encoder.take()).unwrap();
        }
        Trace::from_bytes(writer.finish().unwrap()).unwrap()
    }

    fn verify(self) -> Result<(), ReplayError> {
        verify(&self.trace(), NonZeroUsize::new(2).unwrap(), &|_| ())
    }

    /// Where verifying fails, which must be for the given reason.
    #[track_caller]
    fn mismatch(self, reason: &str) -> Mismatch {
        match self.verify() {
            Err(ReplayError::Mismatch(mismatch)) if mismatch.what.contains(reason) => *mismatch,
            other => panic!("expected `{reason}`, got {other:?}"),
        }
    }
}
