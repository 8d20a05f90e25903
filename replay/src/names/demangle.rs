//! Names from the trace, demangled only when they are needed.

use std::sync::OnceLock;

use rewake_names::{demangle, fortran_procedure};

/// Each site repeats its names in the tables, so longer ones are cut.
const MAX_NAME: usize = 4096;

/// As much of a name as is shown.
pub fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME)]
}

/// A name from the trace, demangled when first asked for.
pub(super) struct Name<'t> {
    raw: &'t str,
    demangled: OnceLock<Option<Box<str>>>,
    procedure: OnceLock<Option<Box<str>>>,
}

impl<'t> Name<'t> {
    pub fn new(raw: &'t str) -> Self {
        Self { raw, demangled: OnceLock::new(), procedure: OnceLock::new() }
    }

    pub fn raw(&self) -> &'t str {
        shortened(self.raw)
    }

    pub fn readable(&self) -> &str {
        let demangled = self.demangled.get_or_init(|| demangle(self.raw).map(Box::from));
        shortened(demangled.as_deref().unwrap_or(self.raw))
    }

    /// The same, for code that is known to be Fortran.
    pub fn in_fortran(&self) -> &str {
        let procedure =
            || fortran_procedure(self.readable()).filter(|_| self.readable() == self.raw);
        self.procedure
            .get_or_init(|| procedure().map(Box::from))
            .as_deref()
            .unwrap_or(self.readable())
    }
}
