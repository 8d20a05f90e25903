//! Takes out of a trace's metadata whatever may tell of the program's input.

use rewake_formats::trace::{
    CodeRun, GENERATED, GapReason, Header, Mapping, Metadata, Module, ModuleId,
};
use rustc_hash::FxHashSet;

use super::provenance::Provenance;
use crate::playback::walk::Walks;

/// The kernel's names for its own mappings. A program can name others.
const PUBLIC_NAMES: [&[u8]; 5] = [b"[heap]", b"[stack]", b"[vdso]", b"[vvar]", b"[vsyscall]"];

/// Without the arguments and the directory.
pub fn header(header: &Header) -> Header {
    let program = header.command.first().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    Header {
        command: Vec::from_iter(program.map(Vec::from)),
        directory: Vec::new(),
        ..header.clone()
    }
}

/// Without the name of its file, which is often an argument.
pub fn mapping(mut mapping: Mapping) -> Mapping {
    if !PUBLIC_NAMES.contains(&&*mapping.name) {
        mapping.name.clear();
    }
    mapping
}

/// Says what may stay of a trace's frames, which it must be given in their order.
pub struct FrameFilter {
    provenance: Provenance,
    next_module: ModuleId,
    /// The functions and source files that the lines of public modules name.
    public_names: FxHashSet<String>,
}

impl FrameFilter {
    pub fn new(walks: &Walks) -> Self {
        let provenance = Provenance::find(walks);
        let lines = walks.trace.lines().iter();
        let public = lines.filter(|lines| !provenance.has_private_names(lines.module));
        let public_names = public.flat_map(|lines| lines.names.iter().cloned()).collect();
        Self { provenance, next_module: ModuleId(0), public_names }
    }

    pub fn keep(&mut self, mut frame: Metadata) -> Option<Metadata> {
        let has_private_names = |module| self.provenance.has_private_names(module);
        match &mut frame {
            Metadata::Outcome(_) => return None,
            Metadata::Symbols(symbols) if has_private_names(symbols.module) => return None,
            Metadata::Lines(lines) if has_private_names(lines.module) => return None,
            Metadata::Module(module) => {
                if has_private_names(self.next_module) {
                    *module = Module { path: GENERATED.into(), ..Module::default() };
                }
                self.next_module.0 += 1;
            }
            Metadata::Sources(files) => files.retain(|file| self.public_names.contains(&file.path)),
            Metadata::Code(code) => {
                code.runs = code.runs.iter().flat_map(|run| self.public_runs(run)).collect();
            }
            Metadata::Layout(layout) => {
                layout.mappings = layout.mappings.drain(..).map(mapping).collect();
            }
            Metadata::Gap(gap) if gap.reason != GapReason::OutsideWindow => {
                gap.reason = GapReason::Untraceable(String::new());
            }
            _ => {}
        }
        Some(frame)
    }

    /// The run without captures, and in parts, of which the private ones have only lengths.
    fn public_runs(&self, run: &CodeRun) -> Vec<CodeRun> {
        let mut parts: Vec<CodeRun> = Vec::new();
        let mut offset = 0;
        for &length in &run.lengths {
            let moved = |address: u64| address.wrapping_add(offset as u64);
            let module = run.module.map(|(module, address)| (module, moved(address)));
            let is_private =
                module.is_some_and(|(id, address)| self.provenance.is_private(id, address));
            let bytes = run.bytes.get(offset..offset + usize::from(length)).filter(|_| !is_private);
            let bytes = bytes.unwrap_or_default();
            if parts.last().is_none_or(|last| last.bytes.is_empty() != bytes.is_empty()) {
                let address = moved(run.address);
                let version = run.version;
                parts.push(CodeRun { address, version, module, ..CodeRun::default() });
            }
            if let Some(part) = parts.last_mut() {
                part.lengths.push(length);
                part.bytes.extend_from_slice(bytes);
            }
            offset += usize::from(length);
        }
        parts
    }
}
