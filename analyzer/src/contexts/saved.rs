//! Carries a run's contexts to another process, so that the findings of shards can be joined.

use rewake_formats::trace::SiteId;
use serde::{Deserialize, Serialize};

use super::{Contexts, tree::CallStep};
use crate::events::{ContextKey, PointKey};

/// What a run's keys of contexts and points mean.
#[derive(Serialize, Deserialize)]
pub struct Paths {
    /// By key, from the one after the root's: its parent and its step. Parents come first.
    links: Vec<(ContextKey, CallStep)>,
    /// Every step that was taken from each. Recursion hides some from the links.
    moves: Vec<(ContextKey, CallStep)>,
    points: Vec<(ContextKey, SiteId)>,
}

impl Contexts<'_> {
    /// Describes all keys.
    pub fn into_paths(self) -> Paths {
        let tree = self.tree.into_inner();
        let with_step = |(from, step): (ContextKey, usize)| (from, tree.steps[step]);
        let links = tree.keys().filter_map(|key| tree.links(key).next()).map(with_step).collect();
        let moves = tree.moves().map(with_step).collect();
        Paths { links, moves, points: self.points.list() }
    }

    /// Adds another run's contexts, and returns the key here of each of its contexts and points. None
    /// if they make no sense, or are too many.
    pub fn absorb(&self, paths: Paths) -> Option<(Vec<ContextKey>, Vec<PointKey>)> {
        let mut tree = self.tree.lock();
        let mut keys = vec![ContextKey::ROOT];
        for (parent, step) in paths.links {
            keys.push(tree.enter(*keys.get(parent.index())?, step));
        }
        for (from, step) in paths.moves {
            tree.enter(*keys.get(from.index())?, step);
        }
        drop(tree);
        let point = |(context, site): (ContextKey, SiteId)| {
            let context = *keys.get(context.index())?;
            (site.index() < self.subject.program.site_count())
                .then(|| self.points.key(context, site))
        };
        let points = paths.points.into_iter().map(point).collect::<Option<_>>()?;
        (!self.are_too_many()).then_some((keys, points))
    }
}
