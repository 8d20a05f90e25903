//! Names sites for people: module, function, file and line, from what the trace carries.

mod demangle;
mod entries;
mod functions;
mod reused;
#[cfg(test)]
mod tests;

use rewake_formats::{
    tables::{SiteColumns, Text},
    trace::{InlineFrame, LineRow, Module, ModuleId, Site, SiteId, Trace},
};
use rewake_names::{FunctionName, Language};
use rustc_hash::FxHashMap;

use demangle::Name;
pub use demangle::shortened;
pub(crate) use entries::entries;
use functions::Functions;
pub use functions::obscurity;

/// A made-up trace could claim any number of inline frames for each call.
const MAX_INLINE_DEPTH: usize = 64;

/// Where an instruction came from. Whatever the trace does not say is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteName<'n> {
    /// The file name of its executable or library.
    pub module: Option<&'n str>,
    /// The function of its innermost inline frame.
    pub function: Option<&'n str>,
    /// The source file of that frame.
    pub file: Option<&'n str>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The function of its outermost frame: the one that the compiler emitted.
    pub outer_function: Option<&'n str>,
    /// The source file of that frame.
    pub outer_file: Option<&'n str>,
    /// The line in that file.
    pub outer_line: Option<u32>,
    /// Whether its module is the dynamic loader.
    pub in_loader: bool,
}

impl<'n> SiteName<'n> {
    /// The same as columns of a table.
    pub fn columns(self, site: Option<SiteId>) -> SiteColumns {
        self.columns_with(site, Text::from)
    }

    /// The same, with texts from a function that may share them.
    pub fn columns_with(
        self,
        site: Option<SiteId>,
        mut text: impl FnMut(&'n str) -> Text,
    ) -> SiteColumns {
        SiteColumns {
            site_id: site.map(|site| site.0.into()),
            module: self.module.map(&mut text),
            function: self.function.map(&mut text),
            file: self.file.map(&mut text),
            line: self.line.map(Into::into),
            outer_function: self.outer_function.map(&mut text),
            outer_file: self.outer_file.map(&mut text),
            outer_line: self.outer_line.map(Into::into),
        }
    }
}

/// The names of a trace's sites. A look-up is two binary searches; a name is demangled once.
pub struct Names<'t> {
    sites: &'t [Site],
    modules: Vec<ModuleNames<'t>>,
    /// The names of each entry of [`Trace::lines`].
    line_names: Vec<Vec<Name<'t>>>,
    reused: FxHashMap<SiteId, Name<'t>>,
}

struct ModuleNames<'t> {
    file_name: String,
    is_loader: bool,
    /// Whether it uses a Fortran runtime.
    has_fortran: bool,
    functions: Functions<'t>,
    /// Rows by address, each with its index in `line_names`.
    rows: Vec<(&'t LineRow, usize)>,
}

impl<'t> Names<'t> {
    /// Indexes the trace's symbols and lines.
    pub fn new(trace: &'t Trace) -> Self {
        let mut modules: Vec<_> = trace.modules().iter().map(ModuleNames::new).collect();
        let mut line_names = Vec::new();
        for (index, lines) in trace.lines().iter().enumerate() {
            modules[lines.module.index()].rows.extend(lines.rows.iter().map(|row| (row, index)));
            line_names.push(lines.names.iter().map(|name| Name::new(name)).collect());
        }
        for module in &mut modules {
            module.index_rows();
        }
        Self { sites: trace.code().sites(), modules, line_names, reused: reused::names(trace) }
    }

    /// Names one site.
    pub fn of(&self, site: SiteId) -> SiteName<'_> {
        let place = self.sites.get(site.index());
        let name = place.map(|place| self.at(place.module, place.address)).unwrap_or_default();
        match self.reused.get(&site).map(Name::readable) {
            None => name,
            function => SiteName { function, outer_function: function, ..name },
        }
    }

    /// Names an address in a module, whether or not the trace holds the code there.
    pub fn at(&self, module: Option<ModuleId>, address: u64) -> SiteName<'_> {
        module.map(|module| self.frame(module, address, 0)).unwrap_or_default()
    }

    /// The calls that were inlined to put code at an address, outermost first.
    pub fn inlined_into(&self, module: Option<ModuleId>, address: u64) -> Vec<SiteName<'_>> {
        let Some(module) = module else { return Vec::new() };
        let row = self.modules[module.index()].row(address);
        let depths = 1..row.map_or(0, |(row, _)| row.frames.len().min(MAX_INLINE_DEPTH));
        depths.rev().map(|depth| self.frame(module, address, depth)).collect()
    }

    /// Names an address without its `skipped` innermost inline frames.
    fn frame(&self, module: ModuleId, address: u64, skipped: usize) -> SiteName<'_> {
        let module = &self.modules[module.index()];
        let (frames, names) = match module.row(address) {
            Some((row, index)) => (&row.frames[skipped..], &self.line_names[index][..]),
            None => (&[][..], &[][..]),
        };
        let known = |id: u32| Some(&names[id as usize]).filter(|name| !name.raw().is_empty());
        let function = |frame: Option<&InlineFrame>| known(frame?.function);
        let file = |frame: Option<&InlineFrame>| known(frame?.file).map(Name::raw);
        let line = |frame: Option<&InlineFrame>| Some(frame?.line).filter(|&line| line != 0);
        let inner = frames.first();
        let outer = frames.last();

        let outer_function = match (function(outer), module.functions.at(address)) {
            (Some(described), Some(symbol)) if !says_more(symbol, described) => Some(described),
            (described, symbol) => symbol.or(described),
        };
        let inner_function = if frames.len() > 1 { function(inner) } else { outer_function };
        let spelled = |frame| match file(frame).map_or(Language::Other, Language::of) {
            Language::Fortran => Name::in_fortran,
            Language::Other if module.has_fortran && file(frame).is_none_or(is_include) => {
                Name::in_fortran
            }
            _ => Name::readable,
        };
        SiteName {
            module: Some(&module.file_name),
            function: inner_function.map(spelled(inner)),
            file: file(inner),
            line: line(inner),
            outer_function: outer_function.map(spelled(outer)),
            outer_file: file(outer),
            outer_line: line(outer),
            in_loader: module.is_loader,
        }
    }
}

/// Whether a function's symbol is a better name than the one in its debugging information.
fn says_more(symbol: &Name, described: &Name) -> bool {
    // A library's DWARF has its internal names: `__GI___libc_malloc` for `malloc`.
    if described.raw().starts_with("__") {
        return true;
    }
    // gcc describes a C++ function that only its own file can see without its scopes.
    symbol.raw().starts_with("_Z") && !described.raw().starts_with("_Z") && {
        let full = FunctionName::new(symbol.readable());
        !full.is_plain() && full.own() == FunctionName::new(described.raw()).own()
    }
}

fn is_include(path: &str) -> bool {
    [".inc", ".fi", ".fh"].iter().any(|extension| path.ends_with(extension))
}

fn has_fortran(module: &Module) -> bool {
    const RUNTIMES: [&str; 4] = ["_gfortran_", "_FortranA", "for_set_reentrancy", "MAIN__"];
    module.symbols.iter().any(|symbol| RUNTIMES.iter().any(|start| symbol.name.starts_with(start)))
}

/// The last part of a module's path.
pub fn file_name(module: &Module) -> String {
    let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    shortened(&String::from_utf8_lossy(name)).to_owned()
}

/// Whether a module is the dynamic loader. musl's is its C library too, so it counts as the program's.
pub fn is_loader(module: &Module) -> bool {
    let name = file_name(module);
    name == "ld.so"
        || name.starts_with("ld-linux")
        || (name.starts_with("ld-2.") && name.ends_with(".so"))
}

impl<'t> ModuleNames<'t> {
    fn new(module: &'t Module) -> Self {
        Self {
            file_name: file_name(module),
            is_loader: is_loader(module),
            has_fortran: has_fortran(module),
            functions: Functions::new(module),
            rows: Vec::new(),
        }
    }

    /// Sorts the rows, and drops those inside another: the trace may describe code twice.
    fn index_rows(&mut self) {
        self.rows.sort_by_key(|(row, _)| row.address);
        let mut covered = 0;
        self.rows.retain(|(row, _)| {
            let end = row.address.saturating_add(row.size.into());
            let adds = end > covered;
            covered = covered.max(end);
            adds
        });
    }

    fn row(&self, address: u64) -> Option<(&'t LineRow, usize)> {
        let before = &self.rows[..self.rows.partition_point(|(row, _)| row.address <= address)];
        before.last().copied().filter(|(row, _)| address - row.address < row.size.into())
    }
}
