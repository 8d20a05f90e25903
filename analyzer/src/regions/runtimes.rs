//! Which code belongs to a threading runtime, and which of its functions matter.

use iced_x86::{FlowControl, Instruction};
use rewake_formats::trace::{Module, Site, SiteId, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{events::Block, subject::Subject};

pub const OPENMP_LIBRARIES: [&str; 3] = ["libgomp", "libomp", "libiomp"];
const C_LIBRARIES: [&str; 6] = ["libc.", "libc-", "libpthread", "ld-", "ld.", "[vdso]"];
/// These find a runtime that is linked statically.
pub const OPENMP_PREFIXES: [&str; 3] = ["GOMP_", "gomp_", "__kmp"];

/// Whose code a site is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Zone {
    #[default]
    Program,
    /// It works for whoever calls it.
    CLibrary,
    OpenMp,
}

/// What a function of a runtime is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Fork,
    TeamBarrier,
    DynamicSchedule,
    Task,
    CreateThread,
    StartThread,
    ThreadBarrier,
    JoinThread,
}

impl Purpose {
    fn of(symbol: &str) -> Option<Self> {
        let name = symbol.split('@').next().filter(|_| !symbol.ends_with("@plt"))?;
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        Some(match name.strip_suffix("_cancel").unwrap_or(name) {
            "pthread_create" => Self::CreateThread,
            "start_thread" => Self::StartThread,
            "pthread_barrier_wait" => Self::ThreadBarrier,
            "pthread_join" => Self::JoinThread,
            "GOMP_barrier" | "GOMP_loop_end" | "GOMP_sections_end" => Self::TeamBarrier,
            "__kmpc_barrier" | "__kmpc_cancel_barrier" | "__kmpc_copyprivate" => Self::TeamBarrier,
            "GOMP_parallel_end" => return None,
            _ if starts(&["GOMP_parallel", "__kmpc_fork_call"]) => Self::Fork,
            _ if starts(&["GOMP_task", "__kmpc_omp_task", "__kmpc_taskloop"]) => Self::Task,
            _ if starts(&["__kmpc_dispatch_next", "GOMP_sections_next"]) => Self::DynamicSchedule,
            _ if starts(&["GOMP_loop"]) && name.ends_with("_next") && !name.contains("static") => {
                Self::DynamicSchedule
            }
            _ => return None,
        })
    }
}

/// What is known of one site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub zone: Zone,
    /// That of the function that starts there.
    pub purpose: Option<Purpose>,
    /// Whether it calls or jumps through a pointer that the loader did not fill in.
    pub calls_back: bool,
    /// Whether it starts a stub that leads to a runtime.
    pub is_stub: bool,
}

impl Role {
    /// Whether a thread that works starts to wait there.
    pub fn is_runtime(self) -> bool {
        self.zone == Zone::OpenMp || self.purpose.is_some()
    }
}

/// The role of every site.
pub struct Runtimes {
    roles: Vec<Role>,
    /// Whether it is a runtime's or a stub for one. Nearly every block asks only this.
    is_near: Vec<bool>,
}

impl Runtimes {
    /// Classifies a trace's sites.
    pub fn new(subject: &Subject) -> Self {
        let modules: Vec<_> = subject.trace.modules().iter().map(ModuleRoles::new).collect();
        let stubs = runtime_stubs(subject.trace.modules(), &modules);
        let role = |(site, (_, instruction)): (&Site, (_, &Instruction))| {
            let module = site.module.map(|module| &modules[module.index()]);
            let flow = instruction.flow_control();
            Role {
                zone: module.map(|module| module.zone(site.address)).unwrap_or_default(),
                purpose: module.and_then(|module| module.purposes.get(&site.address).copied()),
                calls_back: matches!(flow, FlowControl::IndirectCall | FlowControl::IndirectBranch)
                    && !instruction.is_ip_rel_memory_operand(),
                is_stub: site.module.is_some_and(|id| stubs.contains(&(id.index(), site.address))),
            }
        };
        let sites = subject.trace.code().sites().iter();
        let roles = Vec::from_iter(sites.zip(subject.program.instructions()).map(role));
        let is_near = roles.iter().map(|role| role.is_runtime() || role.is_stub).collect();
        Self { roles, is_near }
    }

    /// Whether the program ran any code of a runtime. If not, it is all serial.
    pub fn are_used(&self) -> bool {
        self.roles.iter().any(|role| role.is_runtime())
    }

    /// By site: whether it belongs to an OpenMP runtime.
    pub fn in_openmp(&self) -> Vec<bool> {
        self.roles.iter().map(|role| role.zone == Zone::OpenMp).collect()
    }

    #[inline]
    pub(super) fn role(&self, site: SiteId) -> Role {
        self.roles[site.index()]
    }

    /// How many blocks come before the first that is in a runtime, or in a stub for one.
    #[inline(never)]
    pub(super) fn count_far(&self, blocks: &[Block]) -> usize {
        blocks.iter().take_while(|block| !self.is_near[block.first.index()]).count()
    }
}

/// The module's index and the address of each stub that leads to a runtime.
fn runtime_stubs(modules: &[Module], roles: &[ModuleRoles]) -> FxHashSet<(usize, u64)> {
    let mut in_openmp = FxHashSet::default();
    for (module, roles) in modules.iter().zip(roles) {
        let own = module.symbols.iter().filter(|symbol| {
            roles.zone(symbol.address) == Zone::OpenMp && !symbol.name.ends_with("@plt")
        });
        in_openmp.extend(own.filter_map(|symbol| symbol.name.split('@').next()));
    }
    let leads_there = |name: &str| in_openmp.contains(name) || Purpose::of(name).is_some();
    let mut stubs = FxHashSet::default();
    for (index, module) in modules.iter().enumerate() {
        let symbols = module.symbols.iter();
        let own =
            symbols.filter(|symbol| symbol.name.strip_suffix("@plt").is_some_and(leads_there));
        stubs.extend(own.map(|symbol| (index, symbol.address)));
    }
    stubs
}

struct ModuleRoles {
    zone: Zone,
    /// The start and size of each function of an OpenMP runtime, ascending.
    linked: Vec<(u64, u64)>,
    purposes: FxHashMap<u64, Purpose>,
}

impl ModuleRoles {
    fn new(module: &Module) -> Self {
        let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        // Open MPI has a `libompitrace`.
        let is_openmp = |prefix: &&str| {
            let rest = name.strip_prefix(prefix.as_bytes());
            rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphabetic))
        };
        let zone = if OPENMP_LIBRARIES.iter().any(is_openmp) {
            Zone::OpenMp
        } else if C_LIBRARIES.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
            Zone::CLibrary
        } else {
            Zone::Program
        };
        let mut linked = Vec::new();
        let mut purposes = FxHashMap::default();
        for symbol in module.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function) {
            purposes.extend(Purpose::of(&symbol.name).map(|purpose| (symbol.address, purpose)));
            let has_prefix = OPENMP_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix));
            if has_prefix && !symbol.name.ends_with("@plt") {
                linked.push((symbol.address, symbol.size));
            }
        }
        linked.sort_unstable();
        Self { zone, linked, purposes }
    }

    fn zone(&self, address: u64) -> Zone {
        match self.linked[..self.linked.partition_point(|function| function.0 <= address)].last() {
            Some(&(start, size)) if address - start < size => Zone::OpenMp,
            _ => self.zone,
        }
    }
}
