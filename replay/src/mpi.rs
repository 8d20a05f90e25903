//! The functions of MPI's C interface, and the buffers that they hand to other ranks.
//!
//! The Fortran and C++ interfaces of Open MPI and MPICH call these.

use Extent::{Counted, One, PerRank, Scattered};
use Use::{Both, Received, Sent};
use rewake_formats::trace::{SiteId, SymbolKind, Trace};
use rustc_hash::FxHashMap;

/// A buffer among a function's arguments, which are counted from 0.
#[derive(Clone, Copy)]
pub struct Buffer(pub Use, pub usize, pub Extent);

/// What other ranks do with a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// They read it.
    Sent,
    /// They write it.
    Received,
    /// They read and write it.
    Both,
}

/// How far a buffer reaches, by the arguments that give a count and a type.
#[derive(Clone, Copy)]
pub enum Extent {
    /// It has so many elements of a type.
    Counted(usize, usize),
    /// It has one.
    One(usize),
    /// It has a part for each rank, or each partition.
    PerRank(usize),
    /// Each part has a displacement of its own.
    Scattered,
}

/// What a function does with memory.
#[derive(Clone, Copy)]
pub enum Action {
    /// It hands over buffers, if it has any.
    Communicates(&'static [Buffer]),
    /// It makes a persistent request.
    Prepares(&'static [Buffer]),
    /// It starts such requests.
    Starts,
    /// It makes a window of the memory that one argument points to and the next gives the size of.
    Exposes(usize),
    /// It makes a window of new memory.
    Allocates,
    /// It makes stores to a window visible.
    Publishes,
    /// It gives an address for a derived type.
    TakesAddress,
}

/// A function of MPI.
#[derive(Clone, Copy)]
pub struct Function {
    /// What it does.
    pub action: Action,
    /// Whether its counts have 64 bits.
    pub has_large_counts: bool,
}

impl Function {
    fn of(symbol: &str) -> Option<Self> {
        let name = symbol.strip_prefix('P').unwrap_or(symbol);
        let name = name.strip_prefix("MPI_").or_else(|| name.strip_prefix("MPIX_"))?;
        // Fortran's names are all in one case, or end in these ways.
        let is_c = name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
        if !is_c || name.contains(['.', '@']) || name.ends_with("_f") || name.ends_with("_f08") {
            return None;
        }
        let name = name.to_lowercase();
        let short = name.strip_suffix("_c");
        let action = action(short.unwrap_or(&name))?;
        // A program may give such a name to a function of its own, but never the library's second.
        if matches!(action, Action::Communicates([])) && !symbol.starts_with('P') {
            return None;
        }
        Some(Self { action, has_large_counts: short.is_some() })
    }
}

/// None for a function that tells no other rank anything.
fn action(name: &str) -> Option<Action> {
    Some(match name {
        "wtime" | "wtick" | "comm_rank" | "comm_size" | "aint_add" | "aint_diff" => return None,
        "pack" | "unpack" | "pack_external" | "unpack_external" | "reduce_local" => return None,
        _ if name.ends_with("_f2c") || name.ends_with("_c2f") => return None,
        "start" | "startall" | "pready" | "pready_range" | "pready_list" => Action::Starts,
        "win_create" => Action::Exposes(0),
        "win_attach" => Action::Exposes(1),
        "win_allocate" => Action::Allocates,
        "win_fence" | "win_post" | "win_sync" | "win_unlock" | "win_unlock_all" => {
            Action::Publishes
        }
        "get_address" | "address" => Action::TakesAddress,
        _ => match name.strip_suffix("_init").and_then(buffers) {
            Some(buffers) => Action::Prepares(buffers),
            // A non-blocking form has one more letter.
            None => Action::Communicates(
                buffers(name).or_else(|| buffers(name.strip_prefix(['i', 'r'])?)).unwrap_or(&[]),
            ),
        },
    })
}

fn buffers(name: &str) -> Option<&'static [Buffer]> {
    const FIRST: Extent = Counted(1, 2);
    Some(match name.strip_prefix("neighbor_").unwrap_or(name) {
        "send" | "bsend" | "ssend" | "rsend" | "put" | "accumulate" => &[Buffer(Sent, 0, FIRST)],
        "recv" | "mrecv" | "get" => &[Buffer(Received, 0, FIRST)],
        "psend" => &[Buffer(Sent, 0, PerRank(3))],
        "precv" => &[Buffer(Received, 0, PerRank(3))],
        "sendrecv" => &[Buffer(Sent, 0, FIRST), Buffer(Received, 5, Counted(6, 7))],
        "sendrecv_replace" | "bcast" => &[Buffer(Both, 0, FIRST)],
        "reduce" | "allreduce" | "scan" | "exscan" => {
            &[Buffer(Sent, 0, Counted(2, 3)), Buffer(Received, 1, Counted(2, 3))]
        }
        "reduce_scatter" | "reduce_scatter_block" => {
            &[Buffer(Sent, 0, PerRank(3)), Buffer(Received, 1, PerRank(3))]
        }
        "gather" | "allgather" => &[Buffer(Sent, 0, FIRST), Buffer(Received, 3, PerRank(5))],
        "gatherv" | "allgatherv" => &[Buffer(Sent, 0, FIRST), Buffer(Received, 3, Scattered)],
        "scatter" => &[Buffer(Sent, 0, PerRank(2)), Buffer(Received, 3, Counted(4, 5))],
        "scatterv" => &[Buffer(Sent, 0, Scattered), Buffer(Received, 4, Counted(5, 6))],
        "alltoall" => &[Buffer(Sent, 0, PerRank(2)), Buffer(Received, 3, PerRank(5))],
        "alltoallv" | "alltoallw" => &[Buffer(Sent, 0, Scattered), Buffer(Received, 4, Scattered)],
        "get_accumulate" => &[Buffer(Sent, 0, FIRST), Buffer(Received, 3, Counted(4, 5))],
        "fetch_and_op" => &[Buffer(Sent, 0, One(2)), Buffer(Received, 1, One(2))],
        "compare_and_swap" => {
            &[Buffer(Sent, 0, One(3)), Buffer(Sent, 1, One(3)), Buffer(Received, 2, One(3))]
        }
        name => return file_buffers(name.strip_prefix("file_")?),
    })
}

/// In collective I/O, one rank reads and writes the file for others.
fn file_buffers(name: &str) -> Option<&'static [Buffer]> {
    let mut words = name.strip_prefix('i').unwrap_or(name).split('_');
    Some(match (words.next()?, words.next() == Some("at")) {
        _ if name.ends_with("_end") => return None,
        ("write", false) => &[Buffer(Sent, 1, Counted(2, 3))],
        ("write", true) => &[Buffer(Sent, 2, Counted(3, 4))],
        ("read", false) => &[Buffer(Received, 1, Counted(2, 3))],
        ("read", true) => &[Buffer(Received, 2, Counted(3, 4))],
        _ => return None,
    })
}

/// The functions that have run in a trace, by their first instruction.
#[derive(Clone)]
pub struct Functions(FxHashMap<SiteId, Function>);

impl Functions {
    /// Finds them by their symbols.
    pub fn new(trace: &Trace) -> Self {
        let mut starts = FxHashMap::default();
        for (index, module) in trace.modules().iter().enumerate() {
            for symbol in module.symbols.iter().filter(|it| it.kind == SymbolKind::Function) {
                starts.extend(Function::of(&symbol.name).map(|it| ((index, symbol.address), it)));
            }
        }
        let sites = if starts.is_empty() { &[] } else { trace.code().sites() };
        let entries = (0..).map(SiteId).zip(sites).filter_map(|(id, site)| {
            Some((id, *starts.get(&(site.module?.index(), site.address))?))
        });
        Self(entries.collect())
    }

    /// The one that starts at a site.
    pub fn at(&self, site: SiteId) -> Option<Function> {
        self.0.get(&site).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pointers(symbol: &str) -> Option<(bool, Vec<usize>)> {
        let (persists, buffers) = match Function::of(symbol)?.action {
            Action::Communicates(buffers) => (false, buffers),
            Action::Prepares(buffers) => (true, buffers),
            _ => return None,
        };
        Some((persists, buffers.iter().map(|buffer| buffer.1).collect()))
    }

    #[test]
    fn each_form_of_a_function_has_its_buffers() {
        for name in ["MPI_Send", "PMPI_Irsend", "MPI_Rsend", "MPI_Rput", "MPI_Imrecv", "MPI_Send_c"]
        {
            assert_eq!(pointers(name), Some((false, vec![0])), "{name}");
        }
        assert_eq!(pointers("MPI_Ineighbor_alltoallw"), Some((false, vec![0, 4])));
        assert_eq!(pointers("MPIX_Allreduce_init"), Some((true, vec![0, 1])));
        assert_eq!(pointers("MPI_Recv_init_c"), Some((true, vec![0])));
        assert_eq!(pointers("MPI_File_iwrite_at_all"), Some((false, vec![2])));
        assert_eq!(pointers("PMPI_Barrier"), Some((false, vec![])));
        assert_eq!(pointers("MPI_Solve_all"), None);
    }

    #[test]
    fn functions_of_fortran_are_left_to_those_that_they_call() {
        for name in ["MPI_SEND", "mpi_send_", "MPI_Send_f", "PMPI_Send_f08", "MPI_Send@plt"] {
            assert!(Function::of(name).is_none(), "{name}");
        }
    }
}
