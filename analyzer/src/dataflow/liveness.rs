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

/// What the solver knows of a site.
#[derive(Default)]
struct Vertex {
    reads: Locations,
    writes: Locations,
    /// What is live before it.
    live: Locations,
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
            after[site.index()] = live_after(program, site, &vertices);
            let vertex = &mut vertices[site.index()];
            let live = (after[site.index()] - vertex.writes) | vertex.reads;
            if std::mem::replace(&mut vertex.live, live) != live {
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
        let (reads, successors) = ((reads | address) - Locations::MEMORY, program.next(site));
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

fn live_after(program: &Program, site: SiteId, vertices: &[Vertex]) -> Locations {
    let Vertex { successors, resumes_at, .. } = &vertices[site.index()];
    let live = successors.iter().map(|next| vertices[next.index()].live).reduce(|a, b| a | b);
    let preserved = Locations::of_all(PRESERVED);
    match (program.instruction(site).mnemonic(), live) {
        // A function reads the registers that it saves, and passes on what its other callers need.
        // Neither is a use of this caller's values.
        (Mnemonic::Call, Some(live)) => {
            let later = resumes_at.map_or(Locations::NONE, |next| vertices[next.index()].live);
            live & (Locations::of_all(ARGUMENTS) | later) | later & preserved
        }
        (_, Some(live)) => live,
        // The recording ends here.
        (Mnemonic::Syscall, _) => Locations::NONE,
        (Mnemonic::Ret, _) => Locations::of_all(RESULTS) | preserved,
        _ => Locations::REGISTERS,
    }
}
