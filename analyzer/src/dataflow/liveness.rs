//! Which registers and flags are still read after each site, along the paths that the run took.

use iced_x86::{InstructionInfoFactory, Mnemonic, Register, Register::*};
use rewake_formats::trace::{Site, SiteId};
use rustc_hash::FxHashMap;

use super::{Locations, effects::Effects};
use crate::events::Program;

const ARGUMENTS: [Register; 16] =
    [RDI, RSI, RDX, RCX, R8, R9, R10, RAX, XMM0, XMM1, XMM2, XMM3, XMM4, XMM5, XMM6, XMM7];
const RESULTS: [Register; 4] = [RAX, RDX, XMM0, XMM1];
const PRESERVED: [Register; 7] = [RBX, RBP, RSP, R12, R13, R14, R15];

/// What is live after each site.
pub struct Liveness(Vec<Locations>);

/// What happens to the registers from some point on. The first two sum up the rest of a function,
/// so that what one caller needs does not leak through it to the others.
#[derive(Clone, Copy, Default, PartialEq)]
struct Future {
    /// May be read before the function returns.
    read: Locations,
    /// May still be unchanged when it returns.
    unchanged: Locations,
    /// May be read at any time.
    live: Locations,
}

impl Future {
    fn or(self, other: Self) -> Self {
        Self {
            read: self.read | other.read,
            unchanged: self.unchanged | other.unchanged,
            live: self.live | other.live,
        }
    }
}

/// What the solver knows of a site.
#[derive(Default)]
struct Vertex {
    reads: Locations,
    writes: Locations,
    before: Future,
    successors: Vec<SiteId>,
    /// For a call, where it was seen to come back.
    resumes_at: Option<SiteId>,
    /// The sites whose liveness follows from this one's.
    dependents: Vec<SiteId>,
}

impl Liveness {
    /// `transfers` are the pairs of a block's last site and the site that ran next.
    pub fn new(
        program: &Program,
        sites: &[Site],
        transfers: impl IntoIterator<Item = (SiteId, SiteId)>,
    ) -> Self {
        let mut vertices = link(program, sites, transfers);
        let mut after = vec![Locations::NONE; vertices.len()];
        let mut waiting: Vec<_> = program.instructions().map(|(site, _)| site).collect();
        let mut is_waiting = vec![true; vertices.len()];
        while let Some(site) = waiting.pop() {
            is_waiting[site.index()] = false;
            let Future { read, unchanged, live } = future_after(program, site, &vertices);
            after[site.index()] = live;
            let vertex = &mut vertices[site.index()];
            let [read, live] = [read, live].map(|places| (places - vertex.writes) | vertex.reads);
            let before = Future { read, unchanged: unchanged - vertex.writes, live };
            if std::mem::replace(&mut vertex.before, before) != before {
                let is_new = |d: &&SiteId| !std::mem::replace(&mut is_waiting[d.index()], true);
                waiting.extend(vertex.dependents.iter().filter(is_new));
            }
        }
        Self(after)
    }

    /// The places that some path from a site reads before it writes them.
    pub fn after(&self, site: SiteId) -> Locations {
        self.0[site.index()]
    }
}

fn link(
    program: &Program,
    sites: &[Site],
    transfers: impl IntoIterator<Item = (SiteId, SiteId)>,
) -> Vec<Vertex> {
    let mut factory = InstructionInfoFactory::new();
    let vertex = |(site, instruction)| {
        let Effects { reads, address, writes, .. } = Effects::of(instruction, &mut factory);
        let reads = (reads | address) - Locations::MEMORY;
        let successors = program.next(site);
        Vertex { reads, writes, successors: Vec::from_iter(successors), ..Vertex::default() }
    };
    let mut vertices: Vec<_> = program.instructions().map(vertex).collect();
    let mut targets = FxHashMap::default();
    // Only a signal leads elsewhere from the middle of a block, and it puts every register back.
    for (from, to) in transfers.into_iter().filter(|(from, _)| program.next(*from).is_none()) {
        vertices[from.index()].successors.push(to);
        targets.insert((sites[to.index()].module, sites[to.index()].address), to);
    }
    for (site, instruction) in program.instructions() {
        let vertex = &mut vertices[site.index()];
        if instruction.mnemonic() == Mnemonic::Call {
            let next = (sites[site.index()].module, instruction.next_ip());
            vertex.resumes_at = targets.get(&next).copied();
        }
        for next in vertex.successors.clone().into_iter().chain(vertex.resumes_at) {
            vertices[next.index()].dependents.push(site);
        }
    }
    vertices
}

fn future_after(program: &Program, site: SiteId, vertices: &[Vertex]) -> Future {
    let Vertex { successors, resumes_at, .. } = &vertices[site.index()];
    let next = successors.iter().map(|next| vertices[next.index()].before).reduce(Future::or);
    let all = Locations::REGISTERS;
    let preserved = Locations::of_all(PRESERVED);
    match (program.instruction(site).mnemonic(), next) {
        // A function also reads the registers that it saves, which is no use of their values.
        (Mnemonic::Call, Some(callee)) => {
            let later = resumes_at.map(|next| vertices[next.index()].before).unwrap_or_default();
            let arguments = callee.read & Locations::of_all(ARGUMENTS);
            let kept = callee.unchanged | preserved;
            Future {
                read: arguments | later.read & kept,
                unchanged: later.unchanged & kept,
                live: arguments | later.live & kept,
            }
        }
        (Mnemonic::Ret, callers) => Future {
            read: Locations::NONE,
            unchanged: all,
            live: callers.map_or(Locations::of_all(RESULTS) | preserved, |callers| callers.live),
        },
        (_, Some(next)) => next,
        // The thread ends here.
        (Mnemonic::Syscall, Option::None) => Future::default(),
        // Only the recording does.
        (_, Option::None) => Future { read: all, unchanged: all, live: all },
    }
}
