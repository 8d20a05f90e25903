//! Tells the program's own code from the libraries that it calls, whose lines help no user.

use std::sync::OnceLock;

use iced_x86::Instruction;
use rewake_formats::trace::{SiteId, Trace};

use crate::names::Names;

/// How the file names of the system's run-time libraries start.
const RUNTIMES: &[&str] = &[
    "libc.",
    "libc-",
    "libm.",
    "libm-",
    "libmvec.",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgfortran",
    "libgomp",
    "libomp",
    "[vdso]",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Own,
    /// On the way to a function: a PLT stub or the dynamic loader.
    Linkage,
    Library,
}

pub struct Roles<'a> {
    trace: &'a Trace,
    names: &'a Names<'a>,
    /// By module.
    has_lines: Vec<bool>,
    /// By site.
    known: Vec<OnceLock<Role>>,
}

impl<'a> Roles<'a> {
    pub fn new(trace: &'a Trace, names: &'a Names<'a>) -> Self {
        let mut has_lines = vec![false; trace.modules().len()];
        for lines in trace.lines() {
            has_lines[lines.module.index()] |= !lines.rows.is_empty();
        }
        Self { trace, names, has_lines, known: vec![OnceLock::new(); trace.code().sites().len()] }
    }

    #[inline]
    pub fn of(&self, site: SiteId) -> Role {
        *self.known[site.index()].get_or_init(|| self.find(site))
    }

    fn find(&self, site: SiteId) -> Role {
        let (place, name) = (self.trace.code().sites()[site.index()], self.names.of(site));
        let (Some(module), Some(file_name)) = (place.module, name.module) else { return Role::Own };
        let section = self.section(site, place.address).unwrap_or_default();
        // In a program with lines, code without any was linked in from a static library.
        let is_linked_in = self.has_lines[module.index()] && name.file.is_none();
        if name.in_loader || section.starts_with(".plt") || section == ".iplt" {
            Role::Linkage
        } else if is_linked_in || RUNTIMES.iter().any(|start| file_name.starts_with(start)) {
            Role::Library
        } else {
            Role::Own
        }
    }

    /// Whether an instruction loads a literal: the compiler's form of a floating-point immediate.
    pub fn loads_literal(&self, site: SiteId, instruction: &Instruction) -> bool {
        instruction.is_ip_rel_memory_operand()
            && self.section(site, instruction.ip_rel_memory_address()) == Some(".rodata")
    }

    /// The section of a site's module that holds an address.
    fn section(&self, site: SiteId, address: u64) -> Option<&str> {
        let module = self.trace.code().sites()[site.index()].module?;
        let mut sections = self.trace.modules()[module.index()].sections.iter();
        let found = sections.find(|(_, start, size)| address.wrapping_sub(*start) < *size);
        found.map(|section| &section.0[..])
    }
}
