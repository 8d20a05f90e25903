//! The thread that finds source lines for recorded code, so that the program never waits for DWARF.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use rewake_formats::trace::{Metadata, ModuleId, MoreSymbols};
use rustc_hash::FxHashSet;

use super::{Instruction, Output};
use crate::symbols::{DebugInfo, ModuleFile, SourceFiles};

/// How long code waits for its lines: long enough to batch, short enough for a trace that gets cut.
const BATCH_TIME: Duration = Duration::from_millis(300);

pub enum Request {
    Module(ModuleId, Box<ModuleFile>),
    /// Instructions, by their addresses in their modules.
    Code(Vec<(ModuleId, Range<u64>)>),
}

impl Request {
    pub fn for_code<'a>(code: impl Iterator<Item = &'a Instruction>) -> Self {
        let range = |instruction: &Instruction| {
            let (module, address) = instruction.in_module()?;
            Some((module, address..address.saturating_add(instruction.length.into())))
        };
        Self::Code(code.filter_map(range).collect())
    }
}

/// A module that has debugging information.
struct Source {
    debug: DebugInfo,
    files: SourceFiles,
    seen: FxHashSet<u64>,
    waiting: Vec<Range<u64>>,
}

pub fn serve(requests: &Receiver<Request>, output: &Output) {
    let mut unopened = BTreeMap::new();
    let mut sources = BTreeMap::new();
    let mut due = Instant::now() + BATCH_TIME;
    loop {
        match requests.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(Request::Module(id, file)) => drop(unopened.insert(id, file)),
            Ok(Request::Code(instructions)) => {
                for (module, range) in instructions {
                    if let Some(debug) =
                        unopened.remove(&module).and_then(|file| DebugInfo::load(&file))
                    {
                        output.metadata(Metadata::Symbols(MoreSymbols {
                            module,
                            symbols: debug.symbols(),
                        }));
                        sources.insert(
                            module,
                            Source {
                                files: SourceFiles::new(debug.built),
                                debug,
                                seen: FxHashSet::default(),
                                waiting: vec![],
                            },
                        );
                    }
                    if let Some(source) = sources.get_mut(&module)
                        && source.seen.insert(range.start)
                    {
                        source.waiting.push(range);
                    }
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                write_lines(&mut sources, output);
                due = Instant::now() + BATCH_TIME;
            }
            Err(RecvTimeoutError::Disconnected) => return write_lines(&mut sources, output),
        }
    }
}

fn write_lines(sources: &mut BTreeMap<ModuleId, Source>, output: &Output) {
    for (&module, source) in sources.iter_mut().filter(|(_, source)| !source.waiting.is_empty()) {
        let mut ranges = std::mem::take(&mut source.waiting);
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, range| {
            let joins = next.start <= range.end;
            if joins {
                range.end = range.end.max(next.end);
            }
            joins
        });
        let lines = source.debug.lines(module, &ranges);
        let files = source.files.describe(&lines);
        output.metadata(Metadata::Lines(lines));
        if !files.is_empty() {
            output.metadata(Metadata::Sources(files));
        }
    }
}
