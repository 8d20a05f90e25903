//! Finds the cycles of a graph, such as that of calls.

use petgraph::{algo::kosaraju_scc, graph::DiGraph};

/// For each of `count` vertices that lies on a cycle, a number that it shares with exactly those that
/// it can reach and be reached from.
pub fn cycles(count: usize, edges: impl Iterator<Item = (usize, usize)>) -> Vec<Option<usize>> {
    // Most vertices may have no edge, and those stay out of the graph.
    let mut graph = DiGraph::<u32, ()>::new();
    let mut nodes = vec![None; count];
    for (from, to) in edges {
        let [from, to] = [from, to]
            .map(|vertex| *nodes[vertex].get_or_insert_with(|| graph.add_node(vertex as u32)));
        graph.add_edge(from, to, ());
    }
    let mut cycles = vec![None; count];
    // Tarjan's algorithm is recursive in petgraph, and a path through a program's code can be long.
    for component in kosaraju_scc(&graph) {
        let first = component[0];
        if component.len() > 1 || graph.contains_edge(first, first) {
            component.iter().for_each(|&node| cycles[graph[node] as usize] = Some(first.index()));
        }
    }
    cycles
}
