//! Names sites for people: module, function, file and line, from what the trace carries.

mod demangle;
mod functions;
#[cfg(test)]
mod tests;

use rewake_formats::trace::{InlineFrame, LineRow, Module, Site, SiteId, Trace};

use demangle::{Name, shortened};
use functions::Functions;

/// Where an instruction came from. Whatever the trace does not say is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// The names of a trace's sites. A look-up is two binary searches; a name is demangled once.
pub struct Names<'t> {
    sites: &'t [Site],
    modules: Vec<ModuleNames<'t>>,
    /// The names of each entry of [`Trace::lines`].
    line_names: Vec<Vec<Name<'t>>>,
}

struct ModuleNames<'t> {
    file_name: String,
    is_loader: bool,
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
        Self { sites: trace.code().sites(), modules, line_names }
    }

    /// Names one site.
    pub fn of(&self, site: SiteId) -> SiteName<'_> {
        let Some(&Site { module: Some(module), address, .. }) = self.sites.get(site.index()) else {
            return SiteName::default();
        };
        let module = &self.modules[module.index()];
        let (frames, names) = match module.row(address) {
            Some((row, index)) => (&row.frames[..], &self.line_names[index][..]),
            None => (&[][..], &[][..]),
        };
        let known = |id: u32| Some(&names[id as usize]).filter(|name| !name.raw().is_empty());
        let function = |frame: Option<&InlineFrame>| known(frame?.function);
        let file = |frame: Option<&InlineFrame>| known(frame?.file).map(Name::raw);
        let line = |frame: Option<&InlineFrame>| Some(frame?.line).filter(|&line| line != 0);
        let (inner, outer) = (frames.first(), frames.last());

        // A library's DWARF has its internal names: `__GI___libc_malloc` for `malloc`.
        let outer_function = match function(outer) {
            Some(name) if !name.raw().starts_with("__") => Some(name),
            internal => module.functions.at(address).or(internal),
        };
        let inner_function = if frames.len() > 1 { function(inner) } else { outer_function };
        SiteName {
            module: Some(&module.file_name),
            function: inner_function.map(Name::readable),
            file: file(inner),
            line: line(inner),
            outer_function: outer_function.map(Name::readable),
            outer_file: file(outer),
            outer_line: line(outer),
            in_loader: module.is_loader,
        }
    }
}

impl<'t> ModuleNames<'t> {
    fn new(module: &'t Module) -> Self {
        let file_name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let file_name = shortened(&String::from_utf8_lossy(file_name)).to_owned();
        // musl's loader is its C library too, so its findings are the program's.
        let is_loader = file_name == "ld.so"
            || file_name.starts_with("ld-linux")
            || (file_name.starts_with("ld-2.") && file_name.ends_with(".so"));
        Self { file_name, is_loader, functions: Functions::new(module), rows: Vec::new() }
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
