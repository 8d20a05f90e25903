//! Where instructions came from.

use std::fmt;

use rewake_formats::trace::Trace;
use rewake_replay::names;
use rewake_report::text::escape;

use super::Site;

/// The names of a trace's sites.
pub struct Names<'t> {
    trace: &'t Trace,
    names: names::Names<'t>,
}

/// A site's place in the program. Whatever the trace does not say is `None`.
///
/// The fields are text from the trace, as it is. `Display` makes it safe for a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The file name of its executable or library.
    pub module: Option<&'a str>,
    /// Its address there, or in memory if it has no module.
    pub address: u64,
    /// The function of its innermost inline frame.
    pub function: Option<&'a str>,
    /// The source file of that frame.
    pub file: Option<&'a str>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl<'t> Names<'t> {
    pub(super) fn new(trace: &'t Trace) -> Self {
        Self { trace, names: names::Names::new(trace) }
    }

    /// Where a site of this trace is.
    pub fn of(&self, site: Site) -> Location<'_> {
        let names::SiteName { module, function, file, line, .. } = self.names.of(site.0);
        Location {
            module,
            address: self.trace.code().sites()[site.id()].address,
            function,
            file,
            line,
        }
    }
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let place = match (self.file.zip(self.line), self.module) {
            (Some((file, line)), _) => format!("{file}:{line}"),
            (None, Some(module)) => format!("{module}+{:#x}", self.address),
            (None, None) => format!("{:#x}", self.address),
        };
        let function = self.function.map(|name| format!(" in {name}")).unwrap_or_default();
        formatter.pad(&escape(&(place + &function)))
    }
}
