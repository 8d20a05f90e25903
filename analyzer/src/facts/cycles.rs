//! Finds the cycles of a graph, such as that of calls.

use petgraph::{algo::kosaraju_scc, graph::DiGraph};

/// For each of `count` vertices that lies on a cycle, a number that it shares with exactly those that
/// it can reach and be reached from.
pub fn cycles(count: usize, edges: impl Iterator<Item = (usize, usize)>) -> Vec<Option<usize>> {
    let graph = DiGraph::<(), ()>::from_edges(edges.map(|(from, to)| (from as u32, to as u32)));
    let mut cycles = vec![None; count];
    // Tarjan's algorithm is recursive in petgraph, and a path through a program's code can be long.
    for component in kosaraju_scc(&graph) {
        let first = component[0];
        if component.len() > 1 || graph.contains_edge(first, first) {
            component.iter().for_each(|vertex| cycles[vertex.index()] = Some(first.index()));
        }
    }
    cycles
}
