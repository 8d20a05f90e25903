//! Tells the program's own code from the libraries that it calls, whose lines help no user.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use iced_x86::Instruction;
use rewake_formats::trace::{SiteId, Trace};

use crate::{
    events::Block,
    names::{self, Names},
};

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

const ROLES: [Role; 3] = [Role::Own, Role::Linkage, Role::Library];
/// In place of an index into those.
const UNKNOWN: u8 = u8::MAX;

pub struct Roles<'a> {
    trace: &'a Trace,
    names: &'a Names<'a>,
    /// By module: the role of most of its code, and whether it has lines.
    modules: Vec<(Role, bool)>,
    /// By site. The scout reads one for each block, so they are small.
    known: Vec<AtomicU8>,
}

impl<'a> Roles<'a> {
    pub fn new(trace: &'a Trace, names: &'a Names<'a>) -> Self {
        let role = |module| match names::file_name(module) {
            _ if names::is_loader(module) => Role::Linkage,
            name if RUNTIMES.iter().any(|start| name.starts_with(start)) => Role::Library,
            _ => Role::Own,
        };
        let mut modules = Vec::from_iter(trace.modules().iter().map(|it| (role(it), false)));
        for lines in trace.lines() {
            modules[lines.module.index()].1 |= !lines.rows.is_empty();
        }
        let known = trace.code().sites().iter().map(|_| UNKNOWN.into()).collect();
        Self { trace, names, modules, known }
    }

    #[inline]
    pub fn of(&self, site: SiteId) -> Role {
        let known = &self.known[site.index()];
        ROLES.get(usize::from(known.load(Relaxed))).copied().unwrap_or_else(|| {
            let role = self.find(site);
            known.store(role as u8, Relaxed);
            role
        })
    }

    /// How many blocks in a row are known to have a role.
    #[inline(never)]
    pub fn count_leading(&self, blocks: &[Block], role: Role) -> usize {
        let known = &self.known[..];
        let differs = |block: &Block| known[block.first.index()].load(Relaxed) != role as u8;
        blocks.iter().position(differs).unwrap_or(blocks.len())
    }

    #[cold]
    fn find(&self, site: SiteId) -> Role {
        let place = &self.trace.code().sites()[site.index()];
        let Some(module) = place.module else { return Role::Own };
        let section = self.section(site, place.address).unwrap_or_default();
        match self.modules[module.index()] {
            _ if section.starts_with(".plt") || section == ".iplt" => Role::Linkage,
            // In a program with lines, code without any was linked in from a static library.
            (Role::Own, true) if self.names.of(site).file.is_none() => Role::Library,
            (role, _) => role,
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
