//! Lists an address-only trace as text.

use std::{fmt::Write as _, io};

use rewake_formats::trace::{AccessKind, AddressStep, Note, Trace};

use super::source::event;
use crate::{
    DumpError, DumpOptions, ReplayError,
    disassembly::Disassembler,
    names::Names,
    playback::dump::{SHOWN_ACCESSES, event_text, heading},
};

/// The line of an instruction, while its accesses are still coming.
#[derive(Default)]
struct Line {
    start: String,
    accesses: Vec<String>,
    count: u64,
}

impl Line {
    fn end(&mut self, out: &mut dyn io::Write) -> io::Result<()> {
        let Self { start, accesses, count } = std::mem::take(self);
        let mut text = start + &accesses.join("; ");
        if count > SHOWN_ACCESSES {
            _ = write!(text, "; and {} more", count - SHOWN_ACCESSES);
        }
        if text.is_empty() { Ok(()) } else { writeln!(out, "{}", text.trim_end()) }
    }
}

/// If the trace lists no instructions, each access gets a line and counts as one.
pub fn dump(
    trace: &Trace,
    options: &DumpOptions,
    out: &mut dyn io::Write,
) -> Result<(), DumpError> {
    let names = Names::new(trace);
    let disassembler = Disassembler::new(options.syntax);
    let by_access = trace.instructions() == 0;
    let mut left = options.limit.unwrap_or(u64::MAX);
    let mut line = Line::default();
    let mut last_heading = String::new();
    let is_chosen = |id| options.thread.is_none_or(|thread| thread == id);
    'all: for thread in trace.threads() {
        let mut position = 0;
        for segment in thread.segments.iter().filter(|segment| is_chosen(segment.thread)) {
            if !by_access {
                position = segment.start;
                if segment.end <= options.skip && options.skip > 0 {
                    continue;
                }
            }
            let mut reader = trace.read_steps(segment);
            let mut ip = 0;
            while let Some(step) = reader.read().map_err(ReplayError::from)? {
                let site = reader.site();
                let counts = match step {
                    AddressStep::Instruction(_) => true,
                    AddressStep::Access { .. } => by_access,
                    _ => false,
                };
                let moves = matches!(step, AddressStep::Instruction(_) | AddressStep::At(_))
                    && (counts || step != AddressStep::At(ip));
                if let AddressStep::Instruction(address) | AddressStep::At(address) = step {
                    ip = address;
                }
                position += u64::from(counts);
                if position <= options.skip && options.skip > 0 {
                    continue;
                }
                if counts && left == 0 {
                    break 'all;
                } else if counts || moves {
                    line.end(out)?;
                    left -= u64::from(counts);
                }
                if counts || matches!(step, AddressStep::Access { .. }) && line.start.is_empty() {
                    let heading = heading(&names, segment.thread, site);
                    if heading != last_heading {
                        writeln!(out, "{heading}")?;
                        last_heading = heading;
                    }
                    let assembly =
                        disassembler.text(trace.code().sites()[site.index()].bytes(), ip);
                    let number = if counts { (position - 1).to_string() } else { "-".into() };
                    line.start = format!("{number:>10} {ip:#14x}  {assembly:<36} ");
                }
                let text = match step {
                    AddressStep::Access { kind, address, size } => {
                        line.count += 1;
                        if line.count <= SHOWN_ACCESSES {
                            line.accesses.push(format!("{}{size} [{address:#x}]", verb(kind)));
                        }
                        None
                    }
                    AddressStep::Note(note) => match *note {
                        Note::Syscall(number) => Some(format!("system call {number}")),
                        note => {
                            event(note, site).and_then(|event| event_text(event, segment.thread))
                        }
                    },
                    _ => None,
                };
                if let Some(text) = text {
                    line.end(out)?;
                    writeln!(out, "# {}", text.trim_end())?;
                }
            }
        }
    }
    line.end(out)?;
    Ok(out.flush()?)
}

fn verb(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Load => "load",
        AccessKind::Store => "store",
        AccessKind::Modify => "modify",
    }
}
