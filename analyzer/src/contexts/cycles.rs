//! Finds the cycles of a graph, such as that of calls, by Kosaraju's algorithm.

/// For each of `count` vertices that lies on a cycle, a number that it shares with exactly those that
/// it can reach and be reached from.
pub fn cycles(count: usize, edges: impl Iterator<Item = (usize, usize)>) -> Vec<Option<usize>> {
    let (mut forward, mut backward) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    for (from, to) in edges {
        forward[from].push(to);
        backward[to].push(from);
    }
    let (mut seen, mut finished) = (vec![false; count], Vec::new());
    for first in 0..count {
        let mut path = Vec::from_iter((!seen[first]).then_some(first));
        while let Some(&vertex) = path.last() {
            seen[vertex] = true;
            match forward[vertex].pop() {
                Some(next) => path.extend((!seen[next]).then_some(next)),
                None => finished.extend(path.pop()),
            }
        }
    }
    let (mut placed, mut cycles) = (vec![false; count], vec![None; count]);
    for first in finished.into_iter().rev() {
        let mut open = vec![first];
        while let Some(vertex) = open.pop() {
            for earlier in std::mem::take(&mut backward[vertex]) {
                // `first` is placed last, so that it gets a number only if a cycle leads back to it.
                if !std::mem::replace(&mut placed[earlier], true) {
                    cycles[earlier] = Some(first);
                    open.push(earlier);
                }
            }
        }
        placed[first] = true;
    }
    cycles
}
