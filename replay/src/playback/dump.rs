//! Lists a trace's instructions with their operands' values, as text.

use std::{fmt::Write as _, io};

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess, Register};
use rewake_formats::trace::{AccessKind, SiteId, ThreadId, Trace};
use rewake_isa::{Machine, Probe};

use super::{
    ReplayError,
    blocks::{Block, ReplayPlan},
    player::{Observer, Player},
};
use crate::{
    disassembly::{Disassembler, Syntax},
    events::Event,
    names::Names,
};

/// The most accesses that one line shows. A string instruction may make billions.
pub const SHOWN_ACCESSES: u64 = 8;

const ALL_REGISTERS: Probe = Probe { general: u16::MAX, vectors: u16::MAX, vector_words: 4 };

/// Which part of a trace to list, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct DumpOptions {
    /// Only this thread; else all, one after another.
    pub thread: Option<ThreadId>,
    /// The position at which each thread's listing starts.
    pub skip: u64,
    /// The most instructions to list in all.
    pub limit: Option<u64>,
    /// How to write instructions.
    pub syntax: Syntax,
}

/// A failure to list a trace.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    /// The trace cannot be replayed.
    #[error(transparent)]
    Replay(#[from] ReplayError),
    /// The options name a thread that the trace lacks.
    #[error("the trace has no thread {0}; it has {1}, numbered from 0")]
    NoThread(u32, usize),
    /// The text cannot be written.
    #[error("cannot write the listing")]
    Output(#[from] io::Error),
}

/// Writes a line for each instruction, and lines that start with `#` for everything else.
pub fn dump(
    trace: &Trace,
    options: &DumpOptions,
    out: &mut dyn io::Write,
) -> Result<(), DumpError> {
    if let Some(thread) = options.thread.filter(|id| id.index() >= trace.threads().len()) {
        return Err(DumpError::NoThread(thread.0, trace.threads().len()));
    }
    if trace.derivation().addresses_only {
        return crate::playback::addresses::dump(trace, options, out);
    }
    let mut lister = Lister {
        trace,
        names: Names::new(trace),
        disassembler: Disassembler::new(options.syntax),
        uses: InstructionInfoFactory::new(),
        thread: ThreadId::default(),
        position: 0,
        left: options.limit.unwrap_or(u64::MAX),
        heading: String::new(),
        accesses: (0, String::new()),
        text: String::new(),
    };
    for segment in trace.segments() {
        let is_chosen = options.thread.is_none_or(|thread| thread == segment.thread);
        if !is_chosen || segment.end <= options.skip || lister.left == 0 {
            continue;
        }
        let mut player = Player::new(trace, segment, ReplayPlan::fastest())?;
        let mut more = player.play(options.skip, &mut ())?;
        let joins = Box::new(|_, _| false);
        let probe = Box::new(|_| ALL_REGISTERS);
        player.replan(ReplayPlan {
            logs_accesses: true,
            joins,
            probe,
            units: None,
            ..ReplayPlan::fastest()
        });
        lister.thread = segment.thread;
        lister.position = player.position;
        let end = player.position.saturating_add(lister.left);
        while more && player.position < end {
            let result = player.play(end, &mut lister);
            out.write_all(lister.text.as_bytes())?;
            lister.text.clear();
            more = result?;
        }
    }
    Ok(out.flush()?)
}

struct Lister<'t> {
    trace: &'t Trace,
    names: Names<'t>,
    disassembler: Disassembler,
    uses: InstructionInfoFactory,
    thread: ThreadId,
    position: u64,
    /// How many more instructions to list.
    left: u64,
    /// The last line that named a thread and a function.
    heading: String,
    /// How many accesses the current instruction has made, and the text of the first few.
    accesses: (u64, String),
    /// What is yet to be written. Writing to a `String` cannot fail.
    text: String,
}

/// Little-endian bytes as one number.
fn hexadecimal(bytes: &[u8]) -> String {
    let digits: String = bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect();
    format!("0x{:0>1}", digits.trim_start_matches('0'))
}

/// `name=value`, from the words of [`ALL_REGISTERS`].
fn register_text(register: Register, words: &[u64]) -> Option<String> {
    let number = register.full_register().number();
    let words = match register {
        _ if register.is_gpr() => &words[number..][..1],
        _ if register.is_vector_register() && number < 16 => &words[16 + 4 * number..][..4],
        _ => return None,
    };
    // Replay follows the low 256 bits, which is all that a VEX instruction's "zmm" stands for.
    let register = if register.is_zmm() { Register::YMM0 + number as u32 } else { register };
    let skip = usize::from((Register::AH..=Register::BH).contains(&register));
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).skip(skip).take(register.size());
    Some(format!("{register:?}={}", hexadecimal(&bytes.collect::<Vec<_>>())).to_lowercase())
}

/// The line that names a thread and the function that it is in.
pub fn heading(names: &Names, thread: ThreadId, site: SiteId) -> String {
    let name = names.of(site);
    let mut heading = format!("# thread {}", thread.0);
    for part in [name.module, name.outer_function].into_iter().flatten() {
        _ = write!(heading, ", {}", part.escape_debug());
    }
    heading
}

/// What a listing says of an event, if anything.
pub fn event_text(event: Event, thread: ThreadId) -> Option<String> {
    Some(match event {
        Event::Stamp(_) | Event::Heap(_) | Event::Clue(_) => return None,
        Event::Syscall(call) => {
            let arguments = call.arguments.map(|argument| format!("{argument:#x}")).join(", ");
            let result = match call.result.map(|result| result as i64) {
                Some(error @ -4095..0) => format!("= {error}"),
                Some(result) => format!("= {result:#x}"),
                None => "does not return".to_owned(),
            };
            format!("system call {}({arguments}) {result}", call.number)
        }
        Event::SyscallRange { kind, address, size } => {
            let verb = match kind {
                AccessKind::Load => "reads",
                AccessKind::Store => "writes",
                AccessKind::Modify => "modifies",
            };
            format!("the kernel {verb} up to {size} bytes at {address:#x}")
        }
        Event::Map(mapping) => {
            let name = String::from_utf8_lossy(&mapping.name);
            format!("map {:#x}-{:#x} {}", mapping.start, mapping.end, name.escape_debug())
        }
        Event::Unmap { start, end } => format!("unmap {start:#x}-{end:#x}"),
        Event::Protect { start, end, protection } => {
            let letter = |(bit, letter)| if protection & bit != 0 { letter } else { '-' };
            let letters = String::from_iter([(1, 'r'), (2, 'w'), (4, 'x')].map(letter));
            format!("protect {start:#x}-{end:#x} {letters}")
        }
        Event::SignalEntry { signal, .. } => format!("signal {signal}: its handler starts"),
        Event::SignalReturn { .. } => "the signal handler returns".to_owned(),
        Event::Gap => "recording pauses".to_owned(),
        Event::OpenCalls(calls) => format!("a window opens within {} calls", calls.len()),
        Event::Exit => format!("thread {} ends", thread.0),
    })
}

impl Lister<'_> {
    fn write_heading(&mut self, site: SiteId) {
        let heading = heading(&self.names, self.thread, site);
        if heading != self.heading {
            _ = writeln!(self.text, "{heading}");
            self.heading = heading;
        }
    }

    fn take_accesses(&mut self, machine: &mut Machine) {
        let log = &mut machine.log;
        let (count, text) = &mut self.accesses;
        for access in log.accesses.iter().take(SHOWN_ACCESSES.saturating_sub(*count) as usize) {
            let address = access.address;
            let size = usize::from(access.size);
            let value = |kept: u64| match size {
                ..=8 => format!("{kept:#x}"),
                _ => hexadecimal(&log.wide[kept as usize..][..size]),
            };
            let new = value(access.value);
            let old = value(access.old);
            _ = match access.kind {
                rewake_isa::AccessKind::Load => write!(text, "; load{size} [{address:#x}]={new}"),
                rewake_isa::AccessKind::Store => {
                    write!(text, "; store{size} [{address:#x}]={new} was {old}")
                }
                rewake_isa::AccessKind::Modify => {
                    write!(text, "; modify{size} [{address:#x}]={new} was {old}")
                }
            };
        }
        *count += log.accesses.len() as u64;
        log.accesses.clear();
        log.wide.clear();
    }

    /// The text of the current instruction's accesses.
    fn finish_accesses(&mut self, machine: &mut Machine) -> String {
        self.take_accesses(machine);
        match std::mem::take(&mut self.accesses) {
            (..=SHOWN_ACCESSES, text) => text,
            (count, text) => format!("{text}; and {} more", count - SHOWN_ACCESSES),
        }
    }
}

impl Observer for Lister<'_> {
    fn retired(&mut self, machine: &mut Machine, block: &Block, sites: &[SiteId]) {
        self.write_heading(sites[0]);
        let bytes = self.trace.code().sites()[sites[0].index()].bytes();
        let ip = block.ip;
        machine.probe(ALL_REGISTERS);
        let words = std::mem::take(&mut machine.log.operands);
        let (before, after) = words.split_at(words.len() / 2);
        let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        let mut read = Vec::new();
        let mut written = Vec::new();
        for used in self.uses.info(&instruction).used_registers() {
            use OpAccess::*;
            let reads = matches!(used.access(), Read | CondRead | ReadWrite | ReadCondWrite);
            let writes = matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite);
            for (applies, list, words) in
                [(reads, &mut read, before), (writes, &mut written, after)]
            {
                let text = register_text(used.register(), words);
                list.extend(text.filter(|text| applies && !list.contains(text)));
            }
        }
        if !written.is_empty() {
            read.push(format!("-> {}", written.join(" ")));
        }
        let values = read.join(" ") + &self.finish_accesses(machine);
        let assembly = self.disassembler.text(bytes, ip);
        let values = values.trim_start_matches("; ");
        let line = format!("{:>10} {ip:#14x}  {assembly:<36} {values}", self.position);
        _ = writeln!(self.text, "{}", line.trim_end());
        self.position += 1;
        self.left -= 1;
    }

    fn event(&mut self, _: &mut Machine, event: Event) {
        let Some(line) = event_text(event, self.thread) else { return };
        _ = writeln!(self.text, "# {}", line.trim_end());
    }

    fn diverted(&mut self) {
        if let (count @ 1.., _) = std::mem::take(&mut self.accesses) {
            _ = writeln!(self.text, "# an instruction is interrupted after {count} accesses");
        }
    }

    fn has_enough(&mut self, machine: &mut Machine) -> bool {
        self.take_accesses(machine);
        self.text.len() >= 1 << 14
    }
}
