//! Where a module's variables lie: in its image, and below each thread's pointer.

use rewake_formats::trace::{Module, ModuleId, SymbolKind, TLS_ALIGNMENT, Trace};

use super::Description;
use crate::names::obscurity;

/// How the names of the sections start that hold the program's own data.
const DATA_SECTIONS: [&str; 7] =
    [".data", ".bss", ".rodata", ".ldata", ".lbss", ".lrodata", ".noptr"];

/// A block at a distance from some base.
pub struct Part {
    pub offset: u64,
    pub size: u64,
    pub description: Description,
}

impl Part {
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

/// A module's static variables, and the stretches of its data between them.
pub fn statics(trace: &Trace, id: ModuleId) -> Vec<Part> {
    let module = &trace.modules()[id.index()];
    let mut parts = variables(module, id, SymbolKind::Data);
    let mut rests = Vec::new();
    let mut covered = 0;
    let mut sections: Vec<_> = (0..).zip(&module.sections).collect();
    sections.retain(|(_, (name, ..))| DATA_SECTIONS.iter().any(|data| name.starts_with(data)));
    sections.sort_by_key(|(_, section)| section.1);
    for (index, &(_, start, size)) in sections {
        let mut offset = start.max(covered);
        let end = start.saturating_add(size);
        let inside = parts[parts.partition_point(|part| part.end() <= offset)..].iter();
        let taken = inside.take_while(|part| part.offset < end).map(|p| (p.offset, p.end()));
        for (from, to) in taken.chain([(end, end)]) {
            let description = Description::Section(id, index);
            rests.extend((offset < from).then(|| Part {
                offset,
                size: from - offset,
                description,
            }));
            offset = to;
        }
        covered = covered.max(end);
    }
    parts.append(&mut rests);
    parts
}

/// The thread-local variables of the modules that a program starts with, given in the order in which
/// they were loaded. Offsets are from the thread pointer, so they wrap.
///
/// Each module's block lies below the last, or in the padding that an earlier one left, as in glibc.
pub fn thread_locals(trace: &Trace, modules: impl Iterator<Item = ModuleId>) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut depth = 0u64;
    let mut padding = 0..0u64;
    for id in modules {
        let module = &trace.modules()[id.index()];
        let Some((size, alignment)) = thread_local_block(module) else { continue };
        let mut offset = (padding.start + size).next_multiple_of(alignment);
        if offset <= padding.end {
            padding.start = offset;
        } else {
            offset = (depth + size).next_multiple_of(alignment);
            if offset - size - depth > padding.end - padding.start {
                padding = depth..offset - size;
            }
            depth = offset;
        }
        let inside = variables(module, id, SymbolKind::ThreadLocal).into_iter();
        let moved = |part: Part| Part { offset: part.offset.wrapping_sub(offset), ..part };
        parts.extend(inside.filter(|part| part.end() <= size).map(moved));
    }
    parts
}

/// The size and alignment of a module's thread-local block, if it has a plausible one.
fn thread_local_block(module: &Module) -> Option<(u64, u64)> {
    let named = |names: &'static [&str]| module.sections.iter().filter(|s| names.contains(&&*s.0));
    let start = named(&[".tdata", ".tbss"]).map(|section| section.1).min()?;
    let end =
        named(&[".tdata", ".tbss"]).map(|section| section.1.saturating_add(section.2)).max()?;
    let alignment = named(&[TLS_ALIGNMENT]).next()?.1.max(1);
    (end - start < 1 << 32 && alignment < 1 << 32).then_some((end - start, alignment))
}

/// The symbols of one kind, ascending. Of those that overlap, the first and largest stays.
fn variables(module: &Module, id: ModuleId, kind: SymbolKind) -> Vec<Part> {
    let mut symbols: Vec<_> = (0..).zip(&module.symbols).collect();
    symbols.retain(|(_, symbol)| symbol.kind == kind && symbol.size > 0);
    symbols.sort_by_key(|(_, symbol)| (symbol.address, !symbol.size, obscurity(symbol)));
    let mut parts = Vec::<Part>::new();
    for (index, symbol) in symbols {
        if parts.last().is_none_or(|last| last.end() <= symbol.address) {
            let description = Description::Variable(id, index);
            parts.push(Part { offset: symbol.address, size: symbol.size, description });
        }
    }
    parts
}
