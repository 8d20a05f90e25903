//! Prices what a set of conditions makes dead in a block, and gives it to the roots.

use rewake_formats::trace::SiteId;

use super::{
    Triviality,
    findings::{Cause, Findings, Scope, Set, Tally, add_all},
    graphs::{Graphs, Marked},
    shortcuts::shortcuts,
};
use crate::{
    dataflow::{Graph, Locations, Reason, Roots, mark},
    events::Block,
    subject::Subject,
};

/// A block, ready to be marked with any set.
pub struct Appraiser<'a> {
    analysis: &'a Triviality,
    subject: &'a Subject<'a>,
    /// The sites of each graph, with what is live after it.
    pieces: Vec<(Vec<SiteId>, Graph, Locations)>,
}

/// What one root saves in one execution.
struct Gain {
    cause: Cause,
    tally: Tally,
    /// The roots that its dead nodes rely on.
    needs: Roots,
    /// Its own node.
    root: usize,
    dead: Vec<(usize, Reason)>,
}

impl<'a> Appraiser<'a> {
    pub fn new(
        analysis: &'a Triviality,
        subject: &'a Subject,
        block: Block,
        live_after: impl Fn(SiteId) -> Locations,
    ) -> Self {
        let sites: Vec<_> = subject.program.sites(block).collect();
        let piece = |sites: &[SiteId]| {
            let graph = Graph::new(sites.iter().map(|&site| subject.program.instruction(site)));
            (sites.to_vec(), graph, live_after(sites[sites.len() - 1]))
        };
        Self { analysis, subject, pieces: sites.chunks(Graph::MAX_NODES).map(piece).collect() }
    }

    /// Marks the block once, and adds the gains for each scope's number of executions.
    pub fn settle(
        &self,
        set: &Set,
        counts: &[(Scope, u64)],
        findings: &mut Findings,
        mut graphs: Option<&mut Graphs>,
    ) {
        let times: u64 = counts.iter().map(|(_, count)| count).sum();
        let mut operations = (0..).map(|index| set.held(index));
        for (sites, graph, live) in &self.pieces {
            let held = |site: &SiteId| match self.analysis.rules[site.index()] {
                Some(_) => operations.next().unwrap_or(0),
                None => 0,
            };
            let held: Vec<_> = sites.iter().map(held).collect();
            findings.trivial += times * held.iter().filter(|&&held| held != 0).count() as u64;
            for Gain { cause, tally, root, dead, .. } in self.gains(sites, graph, *live, &held) {
                for &(scope, count) in counts {
                    findings.tallies.entry((cause, scope)).or_default().add(&tally, count);
                }
                let others = dead.iter().filter(|(node, _)| *node != root);
                add_all(&mut findings.dead, others.map(|&(node, _)| ((cause, sites[node]), times)));
                if let Some(graphs) = &mut graphs {
                    let tested =
                        shortcuts(self.analysis.rule(cause.site, None), held[root])[0].tested;
                    graphs.offer(cause, times, &Marked { sites, graph, root, tested, dead: &dead });
                }
            }
        }
    }

    fn gains(&self, sites: &[SiteId], graph: &Graph, live: Locations, held: &[u8]) -> Vec<Gain> {
        let analysis = self.analysis;
        let costs = &self.subject.options.costs;
        let options = |(&site, &held)| match held {
            0 => Vec::new(),
            _ => shortcuts(analysis.rule(site, None), held),
        };
        let marking = mark(graph, &Vec::from_iter(sites.iter().zip(held).map(options)), live);
        let gain = |&node: &usize| Gain {
            cause: Cause {
                site: sites[node],
                entry: None,
                number: held[node].trailing_zeros() as u8,
            },
            tally: Tally { trivial: 1, ..Tally::default() },
            needs: Roots::default(),
            root: node,
            dead: Vec::new(),
        };
        let mut gains: Vec<_> = marking.roots.iter().map(gain).collect();
        for dead in marking.dead {
            let first = dead.roots.first().and_then(|root| marking.roots.binary_search(&root).ok());
            let gain = &mut gains[first.expect("only roots make a node dead")];
            let cost = analysis.costs[sites[dead.node].index()];
            let part = |counts: bool| if counts { cost } else { 0 };
            gain.tally += Tally {
                expected: cost,
                heavy: part(cost >= costs.heavy()),
                chained: part(dead.reason == Reason::Chain),
                sliced: part(dead.reason == Reason::Steps),
                combined: part(dead.roots.count() > 1),
                overhead: if dead.keeps_access { costs.memory() } else { 0 },
                ..Tally::default()
            };
            gain.needs = gain.needs | dead.roots;
            gain.dead.push((dead.node, dead.reason));
        }
        for gain in &mut gains {
            gain.tally.overhead += costs.guard() * gain.needs.count().saturating_sub(1);
        }
        gains
    }
}
