//! Carries a run's contexts to another process, so that the findings of shards can be joined.

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use super::{Contexts, tree::Step};
use crate::events::{ContextKey, PointKey};

/// What a run's keys of contexts and points mean.
#[derive(Serialize, Deserialize)]
pub struct Paths {
    /// By context key: the key of the same context as a path from the root.
    settled: Vec<ContextKey>,
    /// Each of those keys with its parent and its step, parents first.
    links: Vec<(ContextKey, ContextKey, Step)>,
    /// Every step that was taken from each. Recursion hides some from the links.
    moves: Vec<(ContextKey, Step)>,
    points: Vec<(ContextKey, SiteId)>,
}

impl Contexts<'_> {
    /// Describes all keys, once all segments that were opened are done.
    pub fn into_paths(self) -> Paths {
        let tree = &mut self.lock().tree;
        // Settling a key can add others, which are settled from the start.
        tree.keys().for_each(|key| _ = tree.settled(key));
        let settled: Vec<_> = tree.keys().map(|key| tree.settled(key)).collect();
        let link =
            |key| tree.links(key).next().map(|(parent, step)| (key, parent, tree.steps[step]));
        let links =
            tree.keys().filter(|key| settled[key.index()] == *key).filter_map(link).collect();
        let moves = tree.moves().map(|(from, step)| (from, tree.steps[step])).collect();
        Paths { settled, links, moves, points: std::mem::take(&mut tree.points) }
    }

    /// Adds another run's contexts, and returns the key here of each of its contexts and points. None
    /// if they make no sense, or are too many.
    pub fn absorb(&self, paths: Paths) -> Option<(Vec<ContextKey>, Vec<PointKey>)> {
        let (tree, mut keys) = (&mut self.lock().tree, vec![ContextKey::ROOT; paths.settled.len()]);
        for (key, parent, step) in paths.links {
            *keys.get_mut(key.index())? = tree.enter(*keys.get(parent.index())?, step);
        }
        let keys: Vec<_> = paths
            .settled
            .iter()
            .map(|key| keys.get(key.index()).copied())
            .collect::<Option<_>>()?;
        for (from, step) in paths.moves {
            tree.enter(*keys.get(from.index())?, step);
        }
        let point =
            |(context, site): (ContextKey, _)| Some(tree.point(*keys.get(context.index())?, site));
        let points = paths.points.into_iter().map(point).collect::<Option<_>>()?;
        (!tree.is_too_large()).then_some((keys, points))
    }
}
