//! The thread that finds source lines for recorded code, so that the program never waits for DWARF.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use rewake_formats::trace::{Metadata, ModuleId, MoreSymbols};

use super::{Output, code::NewCode};
use crate::address_map::AddressMap;
use crate::symbols::{DebugInfo, ModuleFile, SourceFiles};

/// How long code waits for its lines: long enough to batch, short enough for a trace that gets cut.
const BATCH_TIME: Duration = Duration::from_millis(300);

pub enum Request {
    Module(ModuleId, Box<ModuleFile>),
    /// Instructions, by their addresses in their modules.
    Code(Vec<(ModuleId, Range<u64>)>),
}

impl Request {
    pub fn for_code(code: &[NewCode]) -> Self {
        let range = |(module, address, encoding): (ModuleId, u64, &[u8])| {
            (module, address..address.saturating_add(encoding.len() as u64))
        };
        Self::Code(code.iter().flat_map(NewCode::in_module).map(range).collect())
    }
}

/// A module that has debugging information.
struct Source {
    debug: DebugInfo,
    files: SourceFiles,
    seen: AddressMap<()>,
    waiting: Vec<Range<u64>>,
}

/// `running` is dropped when all lines are written, before the time that freeing DWARF takes.
pub fn serve(requests: &Receiver<Request>, output: Output, running: Sender<()>) {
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
                                seen: AddressMap::default(),
                                waiting: vec![],
                            },
                        );
                    }
                    if let Some(Source { seen, waiting, .. }) = sources.get_mut(&module)
                        && !seen.contains(range.start)
                    {
                        seen.get_or_insert_with(range.start, || ());
                        waiting.push(range);
                    }
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                write_lines(&mut sources, &output);
                due = Instant::now() + BATCH_TIME;
            }
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    write_lines(&mut sources, &output);
    drop((output, running));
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
