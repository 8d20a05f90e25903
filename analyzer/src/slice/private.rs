//! Takes out of a trace's metadata whatever may tell of the program's input.

use rewake_formats::trace::{GENERATED, GapReason, Header, Mapping, Metadata, ModuleId, Trace};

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

/// What may stay of a frame.
pub fn frame(trace: &Trace, mut frame: Metadata) -> Option<Metadata> {
    // A compiler in the program builds data into its code, and names functions as the input does.
    let is_generated = |module: ModuleId| trace.modules()[module.index()].path == GENERATED;
    match &mut frame {
        Metadata::Outcome(_) => return None,
        Metadata::Symbols(symbols) if is_generated(symbols.module) => return None,
        Metadata::Module(module) if module.path == GENERATED => module.symbols.clear(),
        Metadata::Code(code) => {
            for run in &mut code.runs {
                run.captures.clear();
                if run.module.is_some_and(|(module, _)| is_generated(module)) {
                    run.bytes.clear();
                }
            }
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
