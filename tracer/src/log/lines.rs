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
    let mut finder = Finder::default();
    let mut due = Instant::now() + BATCH_TIME;
    loop {
        let resume = || due.min(output.lines_resume());
        let wake = if finder.unsorted.is_empty() { due } else { resume() };
        match requests.recv_timeout(wake.saturating_duration_since(Instant::now())) {
            Ok(Request::Module(id, file)) => drop(finder.unopened.insert(id, file)),
            Ok(Request::Code(instructions)) => finder.unsorted.push(instructions),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        let now = Instant::now();
        if now >= resume() {
            finder.sort_code(&output);
        }
        if now >= due {
            write_lines(&mut finder.sources, &output);
            due = Instant::now() + BATCH_TIME;
        }
    }
    finder.sort_code(&output);
    write_lines(&mut finder.sources, &output);
    drop((output, running));
}

#[derive(Default)]
struct Finder {
    unopened: BTreeMap<ModuleId, Box<ModuleFile>>,
    sources: BTreeMap<ModuleId, Source>,
    /// The requests for code that it has not looked at.
    unsorted: Vec<Vec<(ModuleId, Range<u64>)>>,
}

impl Finder {
    /// Gives new code to its sources. A module's first code opens its DWARF, which takes long.
    fn sort_code(&mut self, output: &Output) {
        for (module, range) in self.unsorted.drain(..).flatten() {
            if let Some(debug) =
                self.unopened.remove(&module).and_then(|file| DebugInfo::load(&file))
            {
                output
                    .metadata(Metadata::Symbols(MoreSymbols { module, symbols: debug.symbols() }));
                let files = SourceFiles::new(debug.built);
                let source = Source { debug, files, seen: AddressMap::default(), waiting: vec![] };
                self.sources.insert(module, source);
            }
            if let Some(Source { seen, waiting, .. }) = self.sources.get_mut(&module)
                && !seen.contains(range.start)
            {
                seen.get_or_insert_with(range.start, || ());
                waiting.push(range);
            }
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
